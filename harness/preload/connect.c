/* TCP. The cell decides each attempt, and names a loopback address at which the kernel gives that very
 * result. */
#include "preload.h"

#include <fcntl.h>
#include <poll.h>
#include <stddef.h>
#include <sys/un.h>

struct order {
    enum { PASS = 'P', DIAL = 'D', HOLD = 'H' } __attribute__((packed)) step;
    /* What a failure of this attempt is called, or zero. No unprivileged process can send an ICMP error, or
     * refuse a connection late, so the kernel's name for it may be another. */
    uint8_t error;
    struct endpoint to;
};

/* The socket ignores packets with a smaller time to live, which lets the cell close its end unheard. A value
 * just above it also holds the order's `error`. */
#define LEAST_TTL 2
static const int ERRORS[] = {0, ECONNREFUSED, EHOSTUNREACH};

static int option(int fd, int level, int name) {
    int value = 0;
    NEXT(getsockopt)(fd, level, name, &value, &(socklen_t){sizeof value});
    return value;
}

static void mark(int fd, int error) {
    int ttl = LEAST_TTL;
    for (unsigned code = 0; code < COUNT(ERRORS); code++)
        if (ERRORS[code] == error) ttl += code;
    setsockopt(fd, IPPROTO_IP, IP_MINTTL, &ttl, sizeof ttl);
}

static int renamed(int fd, int error) {
    if (error != ECONNREFUSED && error != ECONNRESET) return error;
    unsigned code = option(fd, IPPROTO_IP, IP_MINTTL) - LEAST_TTL;
    return code > 0 && code < COUNT(ERRORS) ? ERRORS[code] : error;
}

static int dial(int fd, const union address *to, socklen_t length) {
    int result = NEXT(connect)(fd, &to->any, length);
    if (result < 0) errno = renamed(fd, errno);
    return result;
}

/* The cell needs the socket's own address to end the wait, and it has none until the SYN has gone. */
static int dial_held(int fd, const struct order *order, const union address *to, socklen_t length) {
    int flags = fcntl(fd, F_GETFL);
    fcntl(fd, F_SETFL, flags | O_NONBLOCK);
    int result = dial(fd, to, length), error = errno;
    fcntl(fd, F_SETFL, flags);
    union address own;
    struct endpoint ends[2] = {order->to};
    if (error == EINPROGRESS && !getsockname(fd, &own.any, &(socklen_t){sizeof own}) &&
        read_address(&own, sizeof own, &ends[1]))
        ask(ASK_HELD, &(struct iovec){ends, sizeof ends}, 1, &(char){0}, 1);
    errno = error;
    if (result == 0 || error != EINPROGRESS || flags & O_NONBLOCK) return result;
    result = dial(fd, to, length);
    /* SO_SNDTIMEO ran out, which a first call reports otherwise. */
    if (result < 0 && errno == EALREADY) errno = EINPROGRESS;
    return result;
}

/* On loopback a refusal has come by the time that `connect` returns. Polling leaves it for the program to
 * read. */
static int pass(int fd, const struct sockaddr *address, socklen_t length, struct endpoint *to) {
    int result = NEXT(connect)(fd, address, length), error = errno;
    if (result < 0 &&
        (error == ECONNREFUSED || (error == EINPROGRESS && poll(&(struct pollfd){fd, 0, 0}, 1, 0) > 0)))
        ask(ASK_REFUSED, &(struct iovec){to, sizeof *to}, 1, &(char){0}, 1);
    errno = error;
    return result;
}

/* The report of a wrapped command names the Unix sockets that it used, since no fault reaches them. */
static int connect_otherwise(int fd, const struct sockaddr *address, socklen_t length) {
    int result = NEXT(connect)(fd, address, length);
    const char *path = ((const struct sockaddr_un *)address)->sun_path;
    size_t start = offsetof(struct sockaddr_un, sun_path);
    if (result == 0 && address->sa_family == AF_UNIX && length > start && *path && settings()->is_wrapped)
        ask(ASK_UNFAULTED, &(struct iovec){(void *)path, strnlen(path, length - start)}, 1, &(char){0}, 1);
    return result;
}

EXPORT int connect(int fd, const struct sockaddr *address, socklen_t length) {
    struct endpoint wanted;
    if (!current_run()) return NEXT(connect)(fd, address, length);
    if (!read_address(address, length, &wanted)) return connect_otherwise(fd, address, length);
    union address to;
    if (option(fd, SOL_SOCKET, SO_TYPE) != SOCK_STREAM)
        return NEXT(connect)(fd, divert_datagram(address, length, &to), length);
    sa_family_t family = address->sa_family;
    if (option(fd, SOL_SOCKET, SO_DOMAIN) != family) return NEXT(connect)(fd, address, length);

    /* Some programs call again to learn how an attempt ended. That is no new attempt. */
    socklen_t size = write_address(&wanted, family, &to);
    if (!NEXT(getsockopt)(fd, SOL_SOCKET, SO_PEERNAME, &to, &size)) return dial(fd, &to, size);

    struct order order = {DIAL, 0, wanted};
    if (!divert_to_resolver(&order.to) &&
        ask(ASK_CONNECT, &(struct iovec){&wanted, sizeof wanted}, 1, &order, sizeof order) != sizeof order) {
        if (errno != EMFILE && errno != ENFILE) errno = ENETDOWN;
        return -1;
    }
    if (order.step == PASS) return pass(fd, address, length, &wanted);
    /* The cell listens on IPv4 alone, since loopback has only one IPv6 address. */
    if (family == AF_INET6) setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    mark(fd, order.error);
    note_route(&order.to, &wanted);
    size = write_address(&order.to, family, &to);
    return order.step == HOLD ? dial_held(fd, &order, &to, size) : dial(fd, &to, size);
}

EXPORT int getsockopt(int fd, int level, int name, void *value, socklen_t *length) {
    int result = NEXT(getsockopt)(fd, level, name, value, length);
    if (result == 0 && level == SOL_SOCKET && name == SO_ERROR && *length == sizeof(int) && current_run())
        *(int *)value = renamed(fd, *(int *)value);
    return result;
}

EXPORT int getpeername(int fd, struct sockaddr *address, socklen_t *length) {
    socklen_t room = length ? *length : 0;
    int result = NEXT(getpeername)(fd, address, length);
    if (result == 0) restore_address(address, room < *length ? room : *length);
    return result;
}

/* Tells the run's own servers from the machine's. */
EXPORT int listen(int fd, int backlog) {
    int result = NEXT(listen)(fd, backlog);
    union address own;
    struct endpoint at;
    if (result == 0 && current_run() && !getsockname(fd, &own.any, &(socklen_t){sizeof own}) &&
        read_address(&own, sizeof own, &at))
        ask(ASK_LISTEN, &(struct iovec){&at, sizeof at}, 1, &(char){0}, 1);
    return result;
}
