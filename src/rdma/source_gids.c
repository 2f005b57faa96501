/* SPDX-License-Identifier: BSD-3-Clause */
#include "rdma/source_gids.h"

#include "base/bits.h"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

typedef struct {
    chime_source_gids_t sources;
    const struct ifaddrs *addresses; /* of this network namespace */
    int socket;                      /* for asking about netdevs */
    int family;
    unsigned own_ifindex;
} search_t;

/* Higher is better; 0 is no address. */
static int usefulness(const chime_sockaddr_t *address)
{
    switch (address->any.sa_family) {
    case AF_INET:
        return ntohl(address->v4.sin_addr.s_addr) >> 16 == 0xa9fe ? 2 : 4; /* 169.254/16 */
    case AF_INET6:
        return IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr) ? 1 : 3;
    default:
        return 0;
    }
}

/* A tunnel on top of the port's netdev is in its GID table, but the NIC does not encapsulate. */
static bool is_tunnel(const search_t *search, struct ifreq request)
{
    static const char *const drivers[] = {"vxlan", "geneve"};
    struct ethtool_drvinfo info = {.cmd = ETHTOOL_GDRVINFO};
    bool found = false;

    request.ifr_data = (void *)&info;
    ioctl(search->socket, SIOCETHTOOL, &request);
    for (size_t i = 0; i < CHIME_COUNT_OF(drivers); ++i) {
        found |= strcmp(info.driver, drivers[i]) == 0;
    }
    return found;
}

static void consider(search_t *search, struct in6_addr ip, unsigned ifindex, unsigned gid_index)
{
    chime_source_gids_t *sources = &search->sources;
    chime_source_gid_t source = {chime_sockaddr_make(&ip, 0, ifindex), ifindex, gid_index, 0};
    const int lead = usefulness(&source.address) - usefulness(&sources->list[0].address);
    const bool is_own = ifindex == search->own_ifindex;
    struct ifreq request = {.ifr_ifindex = (int)ifindex};
    unsigned place = 0;

    if (lead < 0 ||
        (search->family != AF_UNSPEC && search->family != source.address.any.sa_family) ||
        ioctl(search->socket, SIOCGIFNAME, &request) != 0 ||
        (!is_own && is_tunnel(search, request)) ||
        ioctl(search->socket, SIOCGIFMTU, &request) != 0) {
        return;
    }
    source.netdev_mtu = request.ifr_mtu;
    if (lead > 0) {
        sources->count = 0;
    }

    while (place < sources->count &&
           (!is_own || sources->list[place].ifindex == search->own_ifindex)) {
        ++place;
    }
    if (place < CHIME_MAX_SOURCE_GIDS) {
        sources->count = MIN(sources->count + 1, CHIME_MAX_SOURCE_GIDS);
        memmove(&sources->list[place + 1], &sources->list[place],
                (sources->count - 1 - place) * sizeof(source));
        sources->list[place] = source;
    }
}

/* Considers the netdev's addresses: all of them, or the one that a RoCE GID stands for. */
static void consider_netdev(search_t *search, unsigned ifindex, const struct ibv_gid_entry *only)
{
    for (const struct ifaddrs *one = search->addresses; one != NULL; one = one->ifa_next) {
        const chime_sockaddr_t *address = (const chime_sockaddr_t *)one->ifa_addr;
        struct in6_addr ip;

        if (address == NULL || usefulness(address) == 0) {
            continue;
        }
        ip = chime_sockaddr_ip(address);
        if ((only == NULL || memcmp(&ip, &only->gid, sizeof(ip)) == 0) &&
            if_nametoindex(one->ifa_name) == ifindex) {
            consider(search, ip, ifindex, only != NULL ? only->gid_index : 0);
        }
    }
}

/*
 * An iWARP GID begins with a MAC address. That alone tells the netdev on kernels whose entry names
 * none, and it finds the VLANs on top of the netdev.
 */
static void consider_iwarp(search_t *search, const struct ibv_gid_entry *entry)
{
    consider_netdev(search, entry->ndev_ifindex, NULL);
    for (const struct ifaddrs *other = search->addresses; other != NULL; other = other->ifa_next) {
        const struct sockaddr_ll *link = (const struct sockaddr_ll *)other->ifa_addr;

        if (link != NULL && link->sll_family == AF_PACKET &&
            (unsigned)link->sll_ifindex != entry->ndev_ifindex &&
            memcmp(link->sll_addr, entry->gid.raw, ETH_ALEN) == 0) {
            consider_netdev(search, link->sll_ifindex, NULL);
        }
    }
}

chime_source_gids_t chime_source_gids_find(const struct ibv_gid_entry *table, size_t count,
                                           bool iwarp, int family)
{
    search_t search = {.family = family};
    struct ifaddrs *addresses;

    if (count == 0 || getifaddrs(&addresses) != 0) {
        return search.sources;
    }
    search.addresses = addresses;
    search.socket = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    /* A table begins with the default GID, which is that of the port's own netdev. */
    search.own_ifindex = table[0].ndev_ifindex;

    for (const struct ibv_gid_entry *entry = table; entry < table + count; ++entry) {
        if (iwarp) {
            consider_iwarp(&search, entry);
        } else if (entry->gid_type == IBV_GID_TYPE_ROCE_V2) {
            /* Other namespaces' entries are there too, with netdev numbers of their own. */
            consider_netdev(&search, entry->ndev_ifindex, entry);
        }
    }
    close(search.socket);
    freeifaddrs(addresses);
    return search.sources;
}
