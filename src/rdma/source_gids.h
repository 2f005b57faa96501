/* SPDX-License-Identifier: BSD-3-Clause */
/* The IP addresses that a port can send from. */
#ifndef CHIME_RDMA_SOURCE_GIDS_H
#define CHIME_RDMA_SOURCE_GIDS_H

#include "rdma/address.h"

#include <infiniband/verbs.h>

#define CHIME_MAX_SOURCE_GIDS 8

typedef struct {
    chime_sockaddr_t address;
    unsigned ifindex;
    unsigned gid_index; /* on RoCE */
    unsigned netdev_mtu;
} chime_source_gid_t;

/*
 * All of the best kind that the port has: IPv4, else routable IPv6, else link-local. Those of the
 * port's own netdev come first.
 */
typedef struct {
    unsigned count;
    chime_source_gid_t list[CHIME_MAX_SOURCE_GIDS];
} chime_source_gids_t;

/* From a port's GID table. `family` is AF_UNSPEC or the only one wanted. */
chime_source_gids_t chime_source_gids_find(const struct ibv_gid_entry *table, size_t count,
                                           bool iwarp, int family);

#endif
