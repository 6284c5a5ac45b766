/* The library that intercept mode preloads into clients. It decides nothing: it asks the cell, whose side of
 * each question is in src/network/intercept/wire.rs.
 *
 * It runs inside other people's programs, so it keeps no descriptor, takes no lock and starts no thread.
 * Whatever it must remember about a socket is stored on the socket, and so follows it through dup, fork and
 * exec. */
#pragma once

#include <errno.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The function that a wrapper stands in front of. */
#define NEXT(name)                                      \
    ({                                                  \
        static void *found_;                            \
        (__typeof__(&name))next_symbol(&found_, #name); \
    })
void *next_symbol(void **found, const char *name);

/* run.c */

#define RUN_VARIABLE "FLAKELINE_INTERCEPT"

struct run {
    /* RUN_VARIABLE=LIBRARY:FOLDER, as it goes into a child's environment. */
    char variable[2 * PATH_MAX];
    char library[PATH_MAX];
    /* The cell's scratch folder. */
    const char *folder;
};

/* Null where nothing is to be intercepted. */
const struct run *current_run(void);

enum question {
    ASK_CONNECT = 'C',
    ASK_HELD = 'H',
    ASK_REFUSED = 'R',
    ASK_LISTEN = 'L',
    ASK_PEER = 'P',
    ASK_UNFAULTED = 'U',
    ASK_EXEC = 'X',
};

/* The length of the cell's answer, or -1 with errno. It is safe after vfork. */
ssize_t ask(enum question question, const struct iovec *parts, int count, void *answer, size_t room);

/* Joins the texts up to a null pointer. False if they do not fit. */
__attribute__((sentinel)) bool join(char *to, size_t room, ...);

/* address.c */

/* An IPv4 address is in its mapped form. Both fields are in network order. */
struct endpoint {
    uint8_t ip[16];
    uint16_t port;
};

/* It has room for any length that the kernel accepts. */
union address {
    struct sockaddr_storage room;
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* The sandbox's name server, which resolv.conf names, and where the cell really answers. */
#define NAMED_RESOLVER 0x7f000035
#define TRUE_RESOLVER 0x7fef0035
#define DNS_PORT 53

struct endpoint ipv4_endpoint(uint32_t ip, uint16_t port);
/* Zero for an IPv6 address. */
uint32_t ipv4_of(const struct endpoint *endpoint);
/* False for anything but a whole IP address. */
bool read_address(const void *address, socklen_t length, struct endpoint *endpoint);
socklen_t write_address(const struct endpoint *endpoint, sa_family_t family, union address *address);
/* Saves a question for `getpeername` on the latest connection. */
void note_route(const struct endpoint *actual, const struct endpoint *asked);
/* Changes an address that the kernel gave into the one that the program asked for. */
void restore_address(struct sockaddr *address, socklen_t length);

/* resolver.c */

/* The file `settings` in the run's folder. */
struct settings {
    /* The DNS server's, in network order. */
    uint16_t port;
    /* The hosts are the real ones that the command dials, and /etc/hosts counts. */
    bool is_wrapped;
    /* That file counts, and has the machine's own name. */
    bool lists_machine;
    /* The words of resolv.conf's `options`, each between spaces, and then the search domains. Each ends with
     * a zero. */
    char texts[2048];
};

struct settings *settings(void);

/* Where a packet for `to` goes, if that is the name server. */
bool divert_to_resolver(struct endpoint *to);
/* A loopback port on which nothing listens. */
struct endpoint nowhere(void);
/* Makes this thread's look-ups go to the cell. */
void aim_resolver(void);

/* datagram.c */

/* Where a datagram for `address` goes: that very address, or `other`. */
const struct sockaddr *divert_datagram(const struct sockaddr *address, socklen_t length,
                                       union address *other);

/* files.c */

/* `path` must have room for one more character. */
bool is_file(char *path, int rights);

/* exec.c */

/* Notes the variables that children must get. */
void remember_variables(const struct run *run);
