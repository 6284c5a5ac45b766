/* The functions that look up hosts. Each aims the resolver, and makes up for what the sandbox's own
 * /etc/hosts and interfaces would give. */
#include "preload.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <signal.h>
#include <strings.h>

/* The cell's DNS server knows it. The dot keeps it from the search domains. */
static const char LOCALHOST[] = "localhost.";

static bool is_numeric(const char *name) {
    return strchr(name, ':') || inet_pton(AF_INET, name, &(struct in_addr){0}) == 1;
}

/* The name to ask for. A number needs no resolver, and may come from a process that can open no socket. */
static const char *prepare(const char *name) {
    if (!name || !current_run() || is_numeric(name)) return name;
    aim_resolver();
    char own[HOST_NAME_MAX + 1] = "";
    gethostname(own, HOST_NAME_MAX);
    bool is_local = strcasecmp(name, own) ? !strcasecmp(name, "localhost") && !settings()->is_wrapped
                                          : !settings()->lists_machine;
    return is_local ? LOCALHOST : name;
}

/* glibc puts last the addresses that it has no route to, which here are the fleet's IPv6 ones. */
static void put_ipv6_first(struct addrinfo **list) {
    char *canonical = (*list)->ai_canonname;
    (*list)->ai_canonname = NULL;
    struct addrinfo *rest = NULL, **end_of_rest = &rest, **end = list;
    for (struct addrinfo *entry = *list; entry; entry = entry->ai_next) {
        const struct sockaddr_in6 *v6 = (void *)entry->ai_addr;
        bool is_ipv6 = entry->ai_family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr);
        struct addrinfo ***tail = is_ipv6 ? &end : &end_of_rest;
        **tail = entry;
        *tail = &entry->ai_next;
    }
    *end_of_rest = NULL;
    *end = rest;
    (*list)->ai_canonname = canonical;
}

EXPORT int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                       struct addrinfo **found) {
    if (!name || !current_run()) return NEXT(getaddrinfo)(name, service, hints, found);
    /* The fleet can be reached in both families, whatever addresses the machine has. */
    struct addrinfo ours = hints ? *hints : (struct addrinfo){.ai_flags = AI_V4MAPPED};
    ours.ai_flags &= ~AI_ADDRCONFIG;
    if (ours.ai_flags & AI_NUMERICHOST || is_numeric(name))
        return NEXT(getaddrinfo)(name, service, &ours, found);
    name = prepare(name);
    if (settings()->is_wrapped) return NEXT(getaddrinfo)(name, service, hints, found);
    int result = NEXT(getaddrinfo)(name, service, &ours, found);
    if (result == 0 && name != LOCALHOST) put_ipv6_first(found);
    return result;
}

/* glibc's own threads would ask the machine's name server, so the look-ups are done before this returns. */
EXPORT int getaddrinfo_a(int mode, struct gaicb *requests[], int count, struct sigevent *event) {
    for (; count > 0 && current_run(); requests++, count--) {
        struct gaicb *request = *requests;
        if (request)
            request->__return =
                getaddrinfo(request->ar_name, request->ar_service, request->ar_request, &request->ar_result);
    }
    return NEXT(getaddrinfo_a)(mode, requests, count, event);
}

EXPORT struct hostent *gethostbyname(const char *name) { return NEXT(gethostbyname)(prepare(name)); }

EXPORT struct hostent *gethostbyname2(const char *name, int family) {
    return NEXT(gethostbyname2)(prepare(name), family);
}

EXPORT int gethostbyname_r(const char *name, struct hostent *host, char *buffer, size_t room,
                           struct hostent **found, int *error) {
    return NEXT(gethostbyname_r)(prepare(name), host, buffer, room, found, error);
}

EXPORT int gethostbyname2_r(const char *name, int family, struct hostent *host, char *buffer, size_t room,
                            struct hostent **found, int *error) {
    return NEXT(gethostbyname2_r)(prepare(name), family, host, buffer, room, found, error);
}

/* Aims the resolver for a reverse look-up, and says whether its answer is localhost. */
static bool prepare_reverse(const void *ip, socklen_t length) {
    aim_resolver();
    const void *own = length == 4 ? (const void *)"\177\0\0\1" : &in6addr_loopback;
    return current_run() && (length == 4 || length == 16) && !memcmp(ip, own, length);
}

EXPORT struct hostent *gethostbyaddr(const void *ip, socklen_t length, int family) {
    return prepare_reverse(ip, length) ? gethostbyname2(LOCALHOST, family)
                                       : NEXT(gethostbyaddr)(ip, length, family);
}

EXPORT int gethostbyaddr_r(const void *ip, socklen_t length, int family, struct hostent *host, char *buffer,
                           size_t room, struct hostent **found, int *error) {
    if (prepare_reverse(ip, length))
        return gethostbyname2_r(LOCALHOST, family, host, buffer, room, found, error);
    return NEXT(gethostbyaddr_r)(ip, length, family, host, buffer, room, found, error);
}

EXPORT int getnameinfo(const struct sockaddr *address, socklen_t length, char *host, socklen_t host_room,
                       char *service, socklen_t service_room, int flags) {
    struct endpoint asked;
    if (host && host_room && !(flags & NI_NUMERICHOST) && read_address(address, length, &asked) &&
        (ipv4_of(&asked) ? prepare_reverse(asked.ip + 12, 4) : prepare_reverse(asked.ip, 16))) {
        if (!join(host, host_room, "localhost", NULL)) return EAI_OVERFLOW;
        if (!service) return 0;
        return NEXT(getnameinfo)(address, length, NULL, 0, service, service_room, flags & ~NI_NAMEREQD);
    }
    return NEXT(getnameinfo)(address, length, host, host_room, service, service_room, flags);
}
