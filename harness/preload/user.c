/* Containers often run as a user whom /etc/passwd does not know, and `ssh` does not start without an entry.
 */
#include "preload.h"

#include <pwd.h>
#include <stdlib.h>

/* The name is the one that the run's inventory logs in with. */
static struct passwd *stand_in(struct passwd *entry) {
    *entry = (struct passwd){getenv("USER") ?: "flakeline", "*",      geteuid(), getegid(), "",
                             getenv("HOME") ?: "/",         "/bin/sh"};
    return entry;
}

static bool is_us(uid_t uid) { return uid == geteuid() && current_run(); }

EXPORT struct passwd *getpwuid(uid_t uid) {
    static struct passwd entry;
    return NEXT(getpwuid)(uid) ?: is_us(uid) ? stand_in(&entry) : NULL;
}

EXPORT int getpwuid_r(uid_t uid, struct passwd *entry, char *buffer, size_t room, struct passwd **found) {
    int error = NEXT(getpwuid_r)(uid, entry, buffer, room, found);
    if (*found || error == ERANGE || !is_us(uid)) return error;
    *found = stand_in(entry);
    return 0;
}

/* For a real sshd, and for `~NAME`. */
EXPORT struct passwd *getpwnam(const char *name) {
    static struct passwd entry;
    struct passwd *found = NEXT(getpwnam)(name);
    if (found || !current_run() || strcmp(name, stand_in(&entry)->pw_name)) return found;
    return NEXT(getpwuid)(entry.pw_uid) ? NULL : &entry;
}
