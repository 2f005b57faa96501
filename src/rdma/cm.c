/* SPDX-License-Identifier: BSD-3-Clause */
#include "rdma/cm.h"

#include "base/bits.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>

/* The InfiniBand CM's reason for rejecting a request to a port with no listener. */
#define REJECT_INVALID_SERVICE_ID 8

int chime_listener_open(chime_listener_t *listener, const char *device_name,
                        const chime_sockaddr_t *address)
{
    chime_sockaddr_t local = *address;
    int error;

    *listener = (chime_listener_t){.channel = rdma_create_event_channel()};
    if (listener->channel == NULL) {
        return errno;
    }

    if (fcntl(listener->channel->fd, F_SETFL, O_NONBLOCK) != 0 ||
        rdma_create_id(listener->channel, &listener->id, NULL, RDMA_PS_TCP) != 0 ||
        rdma_bind_addr(listener->id, &local.any) != 0 ||
        rdma_listen(listener->id, SOMAXCONN) != 0) {
        error = errno;
        goto close_listener;
    }

    /* Two RDMA devices can share a netdev, and rdma_cm then serves only the first. */
    if (listener->id->verbs == NULL ||
        strcmp(listener->id->verbs->device->name, device_name) != 0) {
        error = EADDRNOTAVAIL;
        goto close_listener;
    }

    listener->port = ntohs(rdma_get_src_port(listener->id));
    return 0;

close_listener:
    chime_listener_close(listener);
    return error;
}

void chime_listener_stop(chime_listener_t *listener)
{
    if (listener->id != NULL) {
        rdma_destroy_id(listener->id);
        listener->id = NULL;
    }
}

void chime_listener_close(chime_listener_t *listener)
{
    chime_listener_stop(listener);
    rdma_destroy_event_channel(listener->channel);
}

int chime_cm_qp_attr(struct rdma_cm_id *id, const chime_cm_qp_params_t *params,
                     enum ibv_qp_state state, struct ibv_qp_attr *attr, int *mask)
{
    *attr = (struct ibv_qp_attr){.qp_state = state};
    if (rdma_init_qp_attr(id, attr, mask) != 0) {
        /* The InfiniBand CM has none for a connection that the peer has just given up. */
        return errno == EINVAL ? ECONNABORTED : errno;
    }

    attr->max_rd_atomic = params->reads_out;
    attr->max_dest_rd_atomic = params->reads_in;

    /* rdma_cm gives both ends the caller's MTU. */
    if (*mask & IBV_QP_PATH_MTU) {
        attr->path_mtu = MIN(attr->path_mtu, params->mtu);
    }
    /* rdma_cm takes no service level, and a flow label from IPv6 addresses only. */
    if (*mask & IBV_QP_AV) {
        chime_av_apply(&params->av, params->path, &attr->ah_attr);
    }
    return 0;
}

bool chime_cm_nobody_listens(const struct rdma_cm_event *event)
{
    return event->event == RDMA_CM_EVENT_REJECTED &&
           (event->status == REJECT_INVALID_SERVICE_ID || event->status == -ECONNREFUSED);
}
