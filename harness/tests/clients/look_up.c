/* look_up NAME TIMES: looks the name up that often, and prints + for each success and - for each failure.
 * With -DARES it uses c-ares, and otherwise the C library that it was linked with. */
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef ARES
#include <ares.h>
#include <sys/select.h>

static void note(void *found, int status, int timeouts, struct ares_addrinfo *result) {
    (void)timeouts;
    *(int *)found = status == ARES_SUCCESS;
    if (result) ares_freeaddrinfo(result);
}

static int look_up(const char *name) {
    /* A channel for each look-up, since later versions cache the replies in it. */
    ares_channel channel;
    struct ares_options options = {.timeout = 1000, .tries = 2};
    if (ares_init_options(&channel, &options, ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES) != ARES_SUCCESS) exit(2);
    int found = -1;
    ares_getaddrinfo(channel, name, NULL, &(struct ares_addrinfo_hints){.ai_family = AF_UNSPEC}, note, &found);
    while (found < 0) {
        fd_set readers, writers;
        struct timeval wait;
        FD_ZERO(&readers);
        FD_ZERO(&writers);
        int sockets = ares_fds(channel, &readers, &writers);
        select(sockets, &readers, &writers, NULL, ares_timeout(channel, NULL, &wait));
        ares_process(channel, &readers, &writers);
    }
    ares_destroy(channel);
    return found;
}
#else
static int look_up(const char *name) {
    struct addrinfo *result;
    if (getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &result) != 0) return 0;
    freeaddrinfo(result);
    return 1;
}
#endif

int main(int count, char **arguments) {
    if (count != 3) return 2;
    for (int left = atoi(arguments[2]); left > 0; left--) putchar(look_up(arguments[1]) ? '+' : '-');
    return 0;
}
