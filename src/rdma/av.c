/* SPDX-License-Identifier: BSD-3-Clause */
#include "rdma/av.h"

#include "rdma/route.h"

#include <string.h>

/* Linux puts the route's own in its place while it looks for the next hop. */
#define DEFAULT_HOP_LIMIT 64

/* A traffic class begins with its priority. */
#define PRIORITY_SHIFT 5

void chime_av_route(const chime_port_t *port, const chime_sockaddr_t *destination,
                    const chime_av_options_t *options, unsigned path, struct ibv_ah_attr *av)
{
    const struct in6_addr ip = chime_sockaddr_ip(destination);

    /* Padding too, so that address vectors compare as bytes. */
    memset(av, 0, sizeof(*av));
    memcpy(&av->grh.dgid, &ip, sizeof(ip));
    av->grh.sgid_index = chime_route_source(&port->source_gids, destination)->gid_index;
    av->grh.hop_limit = DEFAULT_HOP_LIMIT;
    av->sl = options->traffic_class >= 0 ? options->traffic_class >> PRIORITY_SHIFT : 0;
    av->is_global = 1;
    av->port_num = port->number;
    chime_av_apply(options, path, av);
}

void chime_av_apply(const chime_av_options_t *options, unsigned path, struct ibv_ah_attr *av)
{
    if (options->traffic_class >= 0) {
        av->grh.traffic_class = options->traffic_class;
    }
    if (options->service_level >= 0) {
        av->sl = options->service_level;
    }
    /* Counts round within 20 bits, and past 0, which stands for no label. */
    if (options->flow_label != 0) {
        av->grh.flow_label = (options->flow_label - 1 + path) % CHIME_MAX_FLOW_LABEL + 1;
    }
}
