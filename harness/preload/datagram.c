/* Calls that name an address with each message. Resolvers such as c-ares reach the fleet's DNS server through
 * them, and no other datagram gets past loopback. */
#include "preload.h"

static bool is_loopback(const struct endpoint *to) {
    return ipv4_of(to) >> 24 == 127 || !memcmp(to->ip, &in6addr_loopback, 16) ||
           !memcmp(to->ip, &in6addr_any, 16) || !memcmp(to->ip, ipv4_endpoint(INADDR_ANY, 0).ip, 16);
}

const struct sockaddr *divert_datagram(const struct sockaddr *address, socklen_t length,
                                       union address *other) {
    struct endpoint to;
    if (length > sizeof(struct sockaddr_storage) || !read_address(address, length, &to) || !current_run())
        return address;
    if (!divert_to_resolver(&to)) {
        static bool has_told;
        if (!__atomic_exchange_n(&has_told, true, __ATOMIC_RELAXED) && settings()->is_wrapped)
            ask(ASK_UNFAULTED, NULL, 0, &(char){0}, 1);
        if (is_loopback(&to)) return address;
        bool is_ipv6 = !ipv4_of(&to);
        to = nowhere();
        /* Such a socket may not be able to send to an IPv4 address. */
        if (is_ipv6) memcpy(to.ip, &in6addr_loopback, 16);
    }
    write_address(&to, address->sa_family, other);
    return &other->any;
}

/* TCP Fast Open connects as it sends. Without a cookie the kernel does the same in two steps. */
static bool opens(int flags, const void *address) { return flags & MSG_FASTOPEN && address && current_run(); }

EXPORT ssize_t sendto(int fd, const void *data, size_t size, int flags, const struct sockaddr *to,
                      socklen_t length) {
    if (opens(flags, to))
        return connect(fd, to, length) < 0 ? -1 : send(fd, data, size, flags & ~MSG_FASTOPEN);
    union address other;
    return NEXT(sendto)(fd, data, size, flags, divert_datagram(to, length, &other), length);
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
    if (!message || !message->msg_name) return NEXT(sendmsg)(fd, message, flags);
    struct msghdr copy = *message;
    union address other;
    if (opens(flags, copy.msg_name)) {
        if (connect(fd, (struct sockaddr *)copy.msg_name, copy.msg_namelen) < 0) return -1;
        flags &= ~MSG_FASTOPEN;
    }
    copy.msg_name = (void *)divert_datagram(copy.msg_name, copy.msg_namelen, &other);
    return NEXT(sendmsg)(fd, &copy, flags);
}

EXPORT int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags) {
    if (!current_run()) return NEXT(sendmmsg)(fd, messages, count, flags);
    for (unsigned sent = 0; sent < count; sent++) {
        ssize_t size = sendmsg(fd, &messages[sent].msg_hdr, flags);
        if (size < 0) return sent ? (int)sent : -1;
        messages[sent].msg_len = size;
    }
    return count;
}

/* A resolver drops a reply that does not come from the server that it asked. */
EXPORT ssize_t recvfrom(int fd, void *data, size_t size, int flags, struct sockaddr *from,
                        socklen_t *length) {
    socklen_t room = from && length ? *length : 0;
    ssize_t got = NEXT(recvfrom)(fd, data, size, flags, from, length);
    if (got >= 0 && room) restore_address(from, room < *length ? room : *length);
    return got;
}

/* What _FORTIFY_SOURCE makes of a call of `recvfrom`. */
EXPORT ssize_t __recvfrom_chk(int fd, void *data, size_t size, size_t room, int flags, struct sockaddr *from,
                              socklen_t *length) {
    if (size > room) return NEXT(__recvfrom_chk)(fd, data, size, room, flags, from, length);
    return recvfrom(fd, data, size, flags, from, length);
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags) {
    socklen_t room = message ? message->msg_namelen : 0;
    ssize_t got = NEXT(recvmsg)(fd, message, flags);
    if (got >= 0 && room)
        restore_address(message->msg_name, room < message->msg_namelen ? room : message->msg_namelen);
    return got;
}
