/* Starting programs. Each child gets this library whatever environment its parent gives it, and the cell
 * first checks that it will load it. All of this may run after vfork, so it uses only the stack. */
#include "preload.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define PRELOAD "LD_PRELOAD"
#define OFFLINE "FLAKELINE_OFFLINE"
#define KERBEROS "KRB5_CONFIG"

/* glibc has had it since 2.34. */
int execveat(int, const char *, char *const[], char *const[], int);

/* As NAME=VALUE. A child that lacks one gets it. */
static const char *carried[3];

static const char *find(char *const env[], const char *name) {
    size_t length = strcspn(name, "=");
    for (; env && *env; env++)
        if (!strncmp(*env, name, length) && (*env)[length] == '=') return *env;
    return NULL;
}

static const char *value_of(const char *variable) { return variable ? strchr(variable, '=') + 1 : ""; }

struct spawn {
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

/* Found in advance, since looking up a symbol is not safe after vfork. */
static struct {
    __typeof__(&execve) execve;
    __typeof__(&execvpe) execvpe;
    __typeof__(&fexecve) fexecve;
    __typeof__(&execveat) execveat;
    __typeof__(&posix_spawn) posix_spawn, posix_spawnp;
} next;

__attribute__((constructor)) static void find_next(void) {
    next.execve = NEXT(execve);
    next.execvpe = NEXT(execvpe);
    next.fexecve = NEXT(fexecve);
    next.execveat = NEXT(execveat);
    next.posix_spawn = NEXT(posix_spawn);
    next.posix_spawnp = NEXT(posix_spawnp);
}

void remember_variables(const struct run *run) {
    /* Copies, because a program may write its title over the originals. */
    static char offline[PATH_MAX], kerberos[PATH_MAX];
    const char *variable = find(environ, OFFLINE);
    carried[0] = run->variable;
    carried[1] = variable && join(offline, sizeof offline, variable, NULL) ? offline : NULL;
    /* Ansible runs kinit with an empty environment.
     */
    variable = find(environ, KERBEROS);
    bool is_ours = variable && strstr(variable, run->folder);
    carried[2] = is_ours && join(kerberos, sizeof kerberos, variable, NULL) ? kerberos : NULL;
}

/* Asks the cell about a program, which is at `path` from the folder or descriptor `from`. False with errno.
 */
static bool may_start(const struct run *run, int from, const char *path, char *const env[]) {
    if (*path && faccessat(from, path, X_OK, 0)) return true;
    char link[32] = "/proc/self/fd/", folder[PATH_MAX] = "";
    if (*path != '/' && from == AT_FDCWD) {
        if (!getcwd(folder, sizeof folder)) *folder = 0;
    } else if (*path != '/') {
        char digits[12] = "", *first = digits + sizeof digits - 1;
        for (unsigned rest = from; first == digits + sizeof digits - 1 || rest; rest /= 10)
            *--first = '0' + rest % 10;
        join(link, sizeof link, "/proc/self/fd/", first, NULL);
        if (readlink(link, folder, sizeof folder - 1) < 0) *folder = 0;
    }
    const char *offline = value_of(find(env, OFFLINE) ?: carried[1]);
    bool can_read_library = !access(run->library, R_OK), is_allowed = false;
    struct iovec parts[] = {
        {&can_read_library, 1},
        {(void *)offline, strlen(offline) + 1},
        {folder, strlen(folder) + 1},
        {(void *)path, strlen(path)},
    };
    /* Nobody listens in a network namespace that the program made for itself, and nothing can be reached from
     * it. */
    if (ask(ASK_EXEC, parts, COUNT(parts), &is_allowed, 1) < 0) return errno == ECONNREFUSED;
    if (!is_allowed) errno = EACCES;
    return is_allowed;
}

/* The file that a search of PATH will find, or `name`. */
static const char *search(const char *name, char found[PATH_MAX]) {
    const char *folder = getenv("PATH") ?: "/bin:/usr/bin";
    for (size_t length; !strchr(name, '/'); folder += length + 1) {
        length = strcspn(folder, ":");
        if (length < PATH_MAX - 1 &&
            join(stpncpy(found, folder, length), PATH_MAX - length - 1, length ? "/" : "", name, NULL) &&
            is_file(found, X_OK))
            return found;
        if (!folder[length]) break;
    }
    return name;
}

/* Ours goes last, so that it sees what the user's own libraries make of a call. */
static bool add_library(const struct run *run, const char *theirs, char *variable, size_t room) {
    return !strstr(theirs, run->library) &&
           join(variable, room, PRELOAD "=", theirs, *theirs ? ":" : "", run->library, NULL);
}

static void complete(const struct run *run, char *const env[], const char *ours[], char *preload,
                     size_t room) {
    const char *theirs = find(env, PRELOAD);
    *ours++ = add_library(run, value_of(theirs), preload, room) ? preload : theirs;
    for (unsigned each = 0; each < COUNT(carried); each++)
        if (carried[each] && !find(env, carried[each])) *ours++ = carried[each];
    for (; env && *env; env++)
        if (strncmp(*env, PRELOAD "=", sizeof PRELOAD)) *ours++ = *env;
    *ours = NULL;
}

struct start {
    enum { EXEC, EXEC_AT, EXEC_DESCRIPTOR, SPAWN } how;
    bool searches;
    int from, flags;
    struct spawn spawn;
};

static int call(const struct start *start, const char *path, char *const words[], char *const env[]) {
    const struct spawn *spawn = &start->spawn;
    switch (start->how) {
        case EXEC: return (start->searches ? next.execvpe : next.execve)(path, words, env);
        case EXEC_AT:
            return next.execveat ? next.execveat(start->from, path, words, env, start->flags)
                                 : (errno = ENOSYS, -1);
        case EXEC_DESCRIPTOR: return next.fexecve(start->from, words, env);
        case SPAWN: break;
    }
    return (start->searches ? next.posix_spawnp : next.posix_spawn)(spawn->pid, path, spawn->actions,
                                                                    spawn->attributes, words, env);
}

static int launch(struct start start, const char *path, char *const words[], char *const env[]) {
    if (!next.execve) find_next();
    const struct run *run = current_run();
    if (!run || !path) return call(&start, path, words, env);
    char found[PATH_MAX];
    if (!may_start(run, start.from, start.searches ? search(path, found) : path, env))
        return start.how == SPAWN ? errno : -1;

    size_t count = 0;
    while (env && env[count]) count++;
    const char *ours[count + COUNT(carried) + 2];
    char preload[sizeof PRELOAD + strlen(value_of(find(env, PRELOAD))) + strlen(run->library) + 2];
    complete(run, env, ours, preload, sizeof preload);
    return call(&start, path, words, (char *const *)ours);
}

EXPORT int execve(const char *path, char *const words[], char *const env[]) {
    return launch((struct start){.how = EXEC, .from = AT_FDCWD}, path, words, env);
}

EXPORT int execvpe(const char *name, char *const words[], char *const env[]) {
    return launch((struct start){.how = EXEC, .searches = true, .from = AT_FDCWD}, name, words, env);
}

EXPORT int execveat(int from, const char *path, char *const words[], char *const env[], int flags) {
    return launch((struct start){.how = EXEC_AT, .from = from, .flags = flags}, path, words, env);
}

EXPORT int fexecve(int fd, char *const words[], char *const env[]) {
    return launch((struct start){.how = EXEC_DESCRIPTOR, .from = fd}, "", words, env);
}

#define SPAWNER(name, searches_)                                                                   \
    EXPORT int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,       \
                    const posix_spawnattr_t *attributes, char *const words[], char *const env[]) { \
        struct start start = {SPAWN, searches_, AT_FDCWD, 0, {pid, actions, attributes}};          \
        return launch(start, path, words, env);                                                    \
    }

SPAWNER(posix_spawn, false)
SPAWNER(posix_spawnp, true)

/* glibc makes the others from those above, through calls that no wrapper sees. */

EXPORT int execv(const char *path, char *const words[]) { return execve(path, words, environ); }

EXPORT int execvp(const char *name, char *const words[]) { return execvpe(name, words, environ); }

static int exec_list(__typeof__(&execve) exec, bool has_env, const char *path, const char *first,
                     va_list rest) {
    va_list again;
    va_copy(again, rest);
    size_t count = 0;
    for (const char *word = first; word; word = va_arg(again, const char *)) count++;
    va_end(again);
    const char *words[count + 1];
    words[0] = first;
    for (size_t word = 1; word <= count; word++) words[word] = va_arg(rest, const char *);
    return exec(path, (char *const *)words, has_env ? va_arg(rest, char *const *) : environ);
}

#define LISTER(name, exec, has_env)                               \
    EXPORT int name(const char *path, const char *first, ...) {   \
        va_list rest;                                             \
        va_start(rest, first);                                    \
        int result = exec_list(exec, has_env, path, first, rest); \
        va_end(rest);                                             \
        return result;                                            \
    }

LISTER(execl, execve, false)
LISTER(execlp, execvpe, false)
LISTER(execle, execve, true)

/* `system` and `popen` give their shell this process's own environment, so that is mended. */
static void mend_environment(void) {
    const struct run *run = current_run();
    if (!run) return;
    const char *theirs = value_of(find(environ, PRELOAD));
    char preload[sizeof PRELOAD + strlen(theirs) + strlen(run->library) + 2];
    if (add_library(run, theirs, preload, sizeof preload)) setenv(PRELOAD, value_of(preload), true);
    for (unsigned each = 0; each < COUNT(carried); each++)
        if (carried[each] && !find(environ, carried[each])) putenv((char *)carried[each]);
}

EXPORT int system(const char *command) {
    mend_environment();
    return NEXT(system)(command);
}

EXPORT FILE *popen(const char *command, const char *mode) {
    mend_environment();
    return NEXT(popen)(command, mode);
}
