/* SPDX-License-Identifier: BSD-3-Clause */
#include "rdma/route.h"

#include <linux/rtnetlink.h>
#include <string.h>
#include <unistd.h>

#define NO_ROUTE (-1)

typedef struct {
    struct nlmsghdr header;
    struct rtmsg route;
    char attributes[2048];
} message_t;

static size_t ip_size(const chime_sockaddr_t *address)
{
    return address->any.sa_family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

static bool is_address(const chime_sockaddr_t *address, const void *ip)
{
    return memcmp(chime_sockaddr_bytes(address), ip, ip_size(address)) == 0;
}

static void add_attribute(message_t *message, unsigned type, const void *data, size_t size)
{
    const struct rtattr head = {.rta_len = RTA_LENGTH(size), .rta_type = type};
    char *end = (char *)message + message->header.nlmsg_len;

    memcpy(end, &head, sizeof(head));
    memcpy(end + RTA_LENGTH(0), data, size);
    message->header.nlmsg_len += RTA_SPACE(size);
}

/* Puts the reply in the request's place. */
static bool ask_kernel(message_t *message)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    ssize_t size = -1;

    if (fd < 0) {
        return false;
    }
    if (send(fd, message, message->header.nlmsg_len, 0) > 0) {
        size = recv(fd, message, sizeof(*message), MSG_DONTWAIT);
    }
    close(fd);
    return size >= message->header.nlmsg_len && message->header.nlmsg_type == RTM_NEWROUTE;
}

/* Twice the length of the route's prefix, and one more if it prefers the source, if one is given.
 */
static int rate_route(const chime_source_gid_t *source, const chime_sockaddr_t *destination)
{
    message_t message = {
        .header = {NLMSG_LENGTH(sizeof(struct rtmsg)), RTM_GETROUTE, NLM_F_REQUEST, 0, 0},
        .route = {.rtm_family = destination->any.sa_family, .rtm_flags = RTM_F_FIB_MATCH}};
    int rating, left;

    add_attribute(&message, RTA_DST, chime_sockaddr_bytes(destination), ip_size(destination));
    if (source != NULL) {
        add_attribute(&message, RTA_SRC, chime_sockaddr_bytes(&source->address),
                      ip_size(destination));
        add_attribute(&message, RTA_OIF, &source->ifindex, sizeof(source->ifindex));
    }
    if (!ask_kernel(&message)) {
        return NO_ROUTE;
    }

    rating = 2 * message.route.rtm_dst_len;
    left = (int)RTM_PAYLOAD(&message.header);
    for (struct rtattr *one = RTM_RTA(&message.route); source != NULL && RTA_OK(one, left);
         one = RTA_NEXT(one, left)) {
        /* On IPv6 a longer prefix wins over the netdev that is asked for, for RDMA too. */
        if (one->rta_type == RTA_OIF &&
            memcmp(RTA_DATA(one), &source->ifindex, sizeof(source->ifindex)) != 0) {
            return NO_ROUTE;
        }
        rating += one->rta_type == RTA_PREFSRC && is_address(&source->address, RTA_DATA(one));
    }
    return rating;
}

/* NULL if none has a route. */
static const chime_source_gid_t *best_source(const chime_source_gids_t *sources,
                                             const chime_sockaddr_t *destination)
{
    const chime_source_gid_t *best = NULL;
    int best_rating = NO_ROUTE;

    for (const chime_source_gid_t *one = sources->list; one < sources->list + sources->count;
         ++one) {
        int rating;

        if (is_address(&one->address, chime_sockaddr_bytes(destination))) {
            return one;
        }
        rating = rate_route(one, destination);
        if (rating > best_rating) {
            best = one;
            best_rating = rating;
        }
    }
    return best;
}

const chime_source_gid_t *chime_route_source(const chime_source_gids_t *sources,
                                             const chime_sockaddr_t *destination)
{
    const chime_source_gid_t *best = sources->count > 1 ? best_source(sources, destination) : NULL;

    return best != NULL ? best : sources->list;
}

bool chime_route_is_elsewhere(const chime_source_gids_t *sources,
                              const chime_sockaddr_t *destination)
{
    return best_source(sources, destination) == NULL && rate_route(NULL, destination) > 0;
}
