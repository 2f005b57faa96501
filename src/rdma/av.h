/* SPDX-License-Identifier: BSD-3-Clause */
/* Address vectors on RoCEv2: where a QP's packets go, or those sent with an address handle. */
#ifndef CHIME_RDMA_AV_H
#define CHIME_RDMA_AV_H

#include "rdma/device.h"

#define CHIME_MAX_FLOW_LABEL    0xfffffU
#define CHIME_MAX_SERVICE_LEVEL 7U /* Ethernet has eight priorities */

/* What the user asks of every address vector. */
typedef struct {
    int traffic_class;   /* negative for the route's */
    int service_level;   /* likewise */
    uint32_t flow_label; /* of path 0; it sets the UDP source port. 0 for the route's. */
} chime_av_options_t;

/* For a handle, from the GID that has the best route. A QP's comes from rdma_cm. */
void chime_av_route(const chime_port_t *port, const chime_sockaddr_t *destination,
                    const chime_av_options_t *options, unsigned path, struct ibv_ah_attr *av);

/* Turns a route into the address vector of one path. */
void chime_av_apply(const chime_av_options_t *options, unsigned path, struct ibv_ah_attr *av);

#endif
