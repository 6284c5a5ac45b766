/* Stands in for the sandbox's mounts: a file that has a copy under the run's folder `covers` is opened there.
 */
#include "preload.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>

/* Covered paths are short, and this is on the stack of every thread that opens a file. */
#define LONGEST 1024

/* With a slash at its end, only a folder is found. Linking `stat` would take glibc 2.33. */
bool is_file(char *path, int rights) {
    if (access(path, rights)) return false;
    char *end = strchr(path, 0);
    join(end, 2, "/", NULL);
    bool is_folder = !access(path, F_OK);
    *end = 0;
    return !is_folder;
}

static const char *covered(const char *path, char copy[LONGEST]) {
    const struct run *run;
    if (!path || (strncmp(path, "/etc/", 5) && !strstr(path, "/.ssh/")) || *path != '/' ||
        !(run = current_run()))
        return path;
    int error = errno;
    bool is_covered = join(copy, LONGEST - 1, run->folder, "/covers", path, NULL) && is_file(copy, F_OK);
    errno = error;
    return is_covered ? copy : path;
}

#define COVERED(path) covered(path, (char[LONGEST]){0})

#define MODE(flags)                                                           \
    ({                                                                        \
        va_list rest_;                                                        \
        va_start(rest_, flags);                                               \
        bool has_mode_ = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE; \
        mode_t mode_ = has_mode_ ? va_arg(rest_, mode_t) : 0;                 \
        va_end(rest_);                                                        \
        mode_;                                                                \
    })

/* Each has a twin for large files, and _FORTIFY_SOURCE calls those that end in 2. */
#define OPENERS(size)                                                       \
    EXPORT int open##size(const char *path, int flags, ...) {               \
        return NEXT(open##size)(COVERED(path), flags, MODE(flags));         \
    }                                                                       \
    EXPORT int openat##size(int from, const char *path, int flags, ...) {   \
        return NEXT(openat##size)(from, COVERED(path), flags, MODE(flags)); \
    }                                                                       \
    EXPORT int __open##size##_2(const char *path, int flags) {              \
        return NEXT(__open##size##_2)(COVERED(path), flags);                \
    }                                                                       \
    EXPORT FILE *fopen##size(const char *path, const char *mode) {          \
        return NEXT(fopen##size)(COVERED(path), mode);                      \
    }

OPENERS()
OPENERS(64)

/* An editor that has read the copy must not replace the machine's file with it. A mount would refuse that
 * too. */
static bool is_busy(const char *path) {
    if (COVERED(path) == path) return false;
    errno = EBUSY;
    return true;
}

/* glibc has had it since 2.28. */
int renameat2(int, const char *, int, const char *, unsigned);

EXPORT int rename(const char *old, const char *new) {
    return is_busy(old) || is_busy(new) ? -1 : NEXT(rename)(old, new);
}

EXPORT int renameat(int from, const char *old, int to, const char *new) {
    return is_busy(old) || is_busy(new) ? -1 : NEXT(renameat)(from, old, to, new);
}

EXPORT int renameat2(int from, const char *old, int to, const char *new, unsigned flags) {
    return is_busy(old) || is_busy(new) ? -1 : NEXT(renameat2)(from, old, to, new, flags);
}

EXPORT int unlink(const char *path) { return is_busy(path) ? -1 : NEXT(unlink)(path); }

EXPORT int unlinkat(int from, const char *path, int flags) {
    return is_busy(path) ? -1 : NEXT(unlinkat)(from, path, flags);
}
