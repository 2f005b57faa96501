/* SPDX-License-Identifier: BSD-3-Clause */
/* What the kernel's routing tables say of the way from a port to an address of its own family. */
#ifndef CHIME_RDMA_ROUTE_H
#define CHIME_RDMA_ROUTE_H

#include "rdma/source_gids.h"

/* The source with the best route, or else the first. */
const chime_source_gid_t *chime_route_source(const chime_source_gids_t *sources,
                                             const chime_sockaddr_t *destination);

/*
 * The port has no route there, and another netdev has one that is not a mere default: the address
 * is on another rail. Short of that, Linux tries the port's own link, and so do we.
 */
bool chime_route_is_elsewhere(const chime_source_gids_t *sources,
                              const chime_sockaddr_t *destination);

#endif
