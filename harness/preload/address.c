/* Socket addresses, and the ones that a program is shown in place of the cell's. */
#include "preload.h"

/* 127.240.0.0/12, in which the cell gives each destination an address. See faults/src/switchboard/routes.rs.
 */
#define IS_ROUTE(ip) ((ip) >> 20 == 0x7ff)

struct endpoint ipv4_endpoint(uint32_t ip, uint16_t port) {
    return (struct endpoint){{[10] = 0xff, 0xff, ip >> 24, ip >> 16, ip >> 8, ip}, htons(port)};
}

uint32_t ipv4_of(const struct endpoint *endpoint) {
    const uint8_t *ip = endpoint->ip;
    if (memcmp(ip, ipv4_endpoint(0, 0).ip, 12)) return 0;
    return (uint32_t)ip[12] << 24 | ip[13] << 16 | ip[14] << 8 | ip[15];
}

bool read_address(const void *address, socklen_t length, struct endpoint *endpoint) {
    const union address *given = address;
    if (!given || length < sizeof given->v4) return false;
    if (given->any.sa_family == AF_INET) {
        *endpoint = ipv4_endpoint(ntohl(given->v4.sin_addr.s_addr), ntohs(given->v4.sin_port));
        return true;
    }
    /* The kernel does not need the scope. */
    if (given->any.sa_family != AF_INET6 || length < sizeof given->v6 - sizeof given->v6.sin6_scope_id)
        return false;
    memcpy(endpoint->ip, &given->v6.sin6_addr, 16);
    endpoint->port = given->v6.sin6_port;
    return true;
}

socklen_t write_address(const struct endpoint *endpoint, sa_family_t family, union address *address) {
    if (family == AF_INET) {
        address->v4 = (struct sockaddr_in){AF_INET, endpoint->port, {htonl(ipv4_of(endpoint))}, {0}};
        return sizeof address->v4;
    }
    address->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = endpoint->port};
    memcpy(&address->v6.sin6_addr, endpoint->ip, 16);
    return sizeof address->v6;
}

/* A route never changes its meaning. */
static __thread __attribute__((tls_model("initial-exec"))) struct endpoint latest[2];

void note_route(const struct endpoint *actual, const struct endpoint *asked) {
    latest[0] = *actual;
    latest[1] = *asked;
}

void restore_address(struct sockaddr *address, socklen_t length) {
    struct endpoint actual, asked;
    if (!read_address(address, length, &actual) || !current_run()) return;
    if (ipv4_of(&actual) == TRUE_RESOLVER)
        asked = ipv4_endpoint(NAMED_RESOLVER, DNS_PORT);
    else if (IS_ROUTE(ipv4_of(&actual)) && ipv4_of(&actual) == ipv4_of(&latest[0]))
        asked = latest[1];
    else if (!IS_ROUTE(ipv4_of(&actual)) ||
             ask(ASK_PEER, &(struct iovec){&actual, sizeof actual}, 1, &asked, sizeof asked) != sizeof asked)
        return;
    union address restored;
    socklen_t size = write_address(&asked, address->sa_family, &restored);
    memmove(address, &restored, size < length ? size : length);
}
