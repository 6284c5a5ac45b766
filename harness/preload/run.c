/* Which run this process belongs to, and how to ask its cell. */
#include "preload.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/un.h>

/* The only function here whose usual version is newer than the first glibc of its architecture. */
#if defined __x86_64__ && !defined __ILP32__
__asm__(".symver dlsym, dlsym@GLIBC_2.2.5");
#elif defined __aarch64__
__asm__(".symver dlsym, dlsym@GLIBC_2.17");
#endif

static struct run run;
static bool has_started;
static __thread __attribute__((tls_model("initial-exec"))) bool is_exempt;

void *next_symbol(void **found, const char *name) {
    void *symbol = __atomic_load_n(found, __ATOMIC_RELAXED);
    if (!symbol) {
        symbol = dlsym(RTLD_NEXT, name);
        __atomic_store_n(found, symbol, __ATOMIC_RELAXED);
    }
    return symbol;
}

bool join(char *to, size_t room, ...) {
    va_list texts;
    va_start(texts, room);
    size_t used = 0;
    for (const char *text; (text = va_arg(texts, const char *));)
        while (*text && used < room) to[used++] = *text++;
    va_end(texts);
    to[used < room ? used : 0] = 0;
    return used < room;
}

static void start(void) {
    const char *value = getenv(RUN_VARIABLE), *colon = value ? strchr(value, ':') : NULL;
    if (colon && colon - value < PATH_MAX && strchr(colon, '/') &&
        join(run.variable, sizeof run.variable, RUN_VARIABLE "=", value, NULL)) {
        *stpncpy(run.library, value, colon - value) = 0;
        run.folder = strchr(run.variable, ':') + 1;
        remember_variables(&run);
    }
    has_started = true;
}

/* Before `main` can clear the environment or start a thread. Another library's constructor may call a wrapper
 * earlier still. */
__attribute__((constructor)) static void load(void) { current_run(); }

const struct run *current_run(void) {
    if (!has_started) start();
    return run.folder && !is_exempt ? &run : NULL;
}

/* For the cell itself, which sets RUN_VARIABLE once it has a folder. */
EXPORT void flakeline_start(void) { start(); }

/* For the cell's thread that answers the questions and dials the real servers. */
EXPORT void flakeline_exempt_thread(void) { is_exempt = true; }

/* Plain system calls, because the wrappers would ask again, and a cancelled thread would leave the socket
 * open. */
#define CALL(...)                                                       \
    ({                                                                  \
        long result_;                                                   \
        while ((result_ = syscall(__VA_ARGS__)) < 0 && errno == EINTR); \
        result_;                                                        \
    })

static ssize_t converse(int line, char question, const struct iovec *parts, int count, char *answer,
                        size_t room) {
    /* An abstract name, which no length or permission of the folder's path can spoil. */
    struct sockaddr_un cell = {.sun_family = AF_UNIX};
    join(cell.sun_path + 1, sizeof cell.sun_path - 1, strrchr(run.folder, '/') + 1, NULL);
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(cell.sun_path + 1);

    struct iovec all[count + 1];
    all[0] = (struct iovec){&question, 1};
    for (int part = 0; part < count; part++) all[part + 1] = parts[part];
    struct msghdr message = {.msg_iov = all, .msg_iovlen = count + 1};
    if (CALL(SYS_connect, line, &cell, length) < 0 || CALL(SYS_sendmsg, line, &message, MSG_NOSIGNAL) < 0 ||
        CALL(SYS_shutdown, line, SHUT_WR) < 0)
        return -1;
    /* An answer is small, and is written whole. */
    ssize_t got = CALL(SYS_read, line, answer, room);
    if (got == 0) errno = ECONNRESET;
    return got > 0 ? got : -1;
}

ssize_t ask(enum question question, const struct iovec *parts, int count, void *answer, size_t room) {
    int error = errno, line = syscall(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (line < 0) return -1;
    ssize_t got = converse(line, question, parts, count, answer, room);
    if (got < 0) error = errno;
    syscall(SYS_close, line);
    errno = error;
    return got;
}
