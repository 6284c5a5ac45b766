/* Points glibc's own resolver at the cell, so that its queries, retries and errors are the real ones. It
 * reads resolv.conf and connects through calls that no wrapper sees, but it obeys the thread's `_res`. */
#include "preload.h"

#include <fcntl.h>
#include <nss.h>
#include <resolv.h>
#include <sys/syscall.h>

#undef res_init
#undef res_ninit
#undef res_query
#undef res_search

/* glibc's defaults, and the flag of glibc 2.36, which earlier ones ignore. */
#define TIMEOUT 5
#define ATTEMPTS 2
#define NDOTS 1
#define NO_AAAA 0x08000000
#define TRUST_AD 0x04000000

static const struct {
    const char *word;
    unsigned long flag;
} FLAGS[] = {
    {" use-vc ", RES_USEVC},
    {" single-request ", RES_SNGLKUP},
    {" single-request-reopen ", RES_SNGLKUPREOP},
    {" rotate ", RES_ROTATE},
    {" edns0 ", RES_USE_EDNS0},
    {" no-aaaa ", NO_AAAA},
    {" no-tld-query ", RES_NOTLDQUERY},
    {" trust-ad ", TRUST_AD},
};

static bool read_settings(struct settings *to) {
    const struct run *run = current_run();
    char path[PATH_MAX];
    int error = errno, file = -1;
    if (run && join(path, sizeof path, run->folder, "/settings", NULL))
        file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    /* The last two bytes stay zero, and end the texts. */
    bool is_read = file >= 0 && syscall(SYS_read, file, to, sizeof *to - 2) > 0;
    if (file >= 0) syscall(SYS_close, file);
    errno = error;
    return is_read;
}

/* Threads that read at once write the same bytes. Without the file the port is zero, and look-ups fail. */
struct settings *settings(void) {
    static struct settings known;
    static bool is_known;
    if (!__atomic_load_n(&is_known, __ATOMIC_ACQUIRE) && read_settings(&known))
        __atomic_store_n(&is_known, true, __ATOMIC_RELEASE);
    return &known;
}

bool divert_to_resolver(struct endpoint *to) {
    if (ipv4_of(to) != NAMED_RESOLVER || ntohs(to->port) != DNS_PORT) return false;
    *to = ipv4_endpoint(TRUE_RESOLVER, ntohs(settings()->port));
    return true;
}

/* While the cell holds the port at one address, nobody can have it at all of them. */
struct endpoint nowhere(void) { return ipv4_endpoint(TRUE_RESOLVER + 1, ntohs(settings()->port)); }

static int number(const char *options, const char *name, int usual) {
    const char *digit = strstr(options, name);
    if (!digit) return usual;
    int value = 0;
    for (digit += strlen(name); *digit >= '0' && *digit <= '9'; digit++) value = value * 10 + *digit - '0';
    return value;
}

static void aim(res_state state) {
    struct settings *ours = settings();
    state->nscount = 1;
    state->nsaddr_list[0] = (struct sockaddr_in){AF_INET, ours->port, {htonl(TRUE_RESOLVER)}, {0}};
    state->nsort = 0;
    state->retrans = number(ours->texts, " timeout:", TIMEOUT);
    state->retry = number(ours->texts, " attempts:", ATTEMPTS);
    state->ndots = number(ours->texts, " ndots:", NDOTS);
    state->options = RES_INIT | RES_DEFAULT | RES_NORELOAD;
    for (unsigned flag = 0; flag < COUNT(FLAGS); flag++)
        if (strstr(ours->texts, FLAGS[flag].word)) state->options |= FLAGS[flag].flag;

    char *domain = strchr(ours->texts, 0) + 1;
    join(state->defdname, sizeof state->defdname, domain, NULL);
    int count = 0;
    for (; *domain && count < MAXDNSRCH; domain = strchr(domain, 0) + 1) state->dnsrch[count++] = domain;
    state->dnsrch[count] = NULL;
}

EXPORT int __res_ninit(res_state state) {
    int result = NEXT(__res_ninit)(state);
    if (result == 0 && current_run()) aim(state);
    return result;
}

EXPORT int __res_init(void) {
    int result = NEXT(__res_init)();
    if (current_run()) aim(&_res);
    return result;
}

void aim_resolver(void) {
    if (!current_run()) return;
    /* Leaves out /etc/hosts, nscd and systemd-resolved, which know the real hosts. */
    static bool has_sources;
    if (!__atomic_load_n(&has_sources, __ATOMIC_ACQUIRE)) {
        __nss_configure_lookup("hosts", settings()->is_wrapped ? "files dns" : "dns");
        __atomic_store_n(&has_sources, true, __ATOMIC_RELEASE);
    }
    const struct sockaddr_in *server = &_res.nsaddr_list[0];
    if (!(_res.options & RES_INIT) || server->sin_addr.s_addr != htonl(TRUE_RESOLVER) || !server->sin_port)
        __res_init();
}

/* Before glibc 2.34 these had only the longer name, and were in libresolv. */
#define QUERIER(name)                                                                              \
    int __##name(const char *, int, int, unsigned char *, int);                                    \
    EXPORT int name(const char *domain, int class, int type, unsigned char *reply, int room) {     \
        aim_resolver();                                                                            \
        __typeof__(&name) next = NEXT(name) ?: NEXT(__##name);                                     \
        return next ? next(domain, class, type, reply, room) : -1;                                 \
    }                                                                                              \
    EXPORT int __##name(const char *domain, int class, int type, unsigned char *reply, int room) { \
        return name(domain, class, type, reply, room);                                             \
    }

QUERIER(res_query)
QUERIER(res_search)
