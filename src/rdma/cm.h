/* SPDX-License-Identifier: BSD-3-Clause */
/* librdmacm, for connections whose QP it knows by number only. */
#ifndef CHIME_RDMA_CM_H
#define CHIME_RDMA_CM_H

#include "rdma/av.h"

#include <errno.h>
#include <rdma/rdma_cma.h>
#include <ucs/config/types.h>

typedef struct {
    struct rdma_event_channel *channel; /* non-blocking; outgoing connections use it too */
    struct rdma_cm_id *id;
    uint16_t port; /* host order */
} chime_listener_t;

/* Listens on a free port of that address, which must be the named device's. 0 or an errno. */
int chime_listener_open(chime_listener_t *listener, const char *device_name,
                        const chime_sockaddr_t *address);

/* Takes no more calls, and refuses those that wait. */
void chime_listener_stop(chime_listener_t *listener);

/* Every other id on its channel has been destroyed. */
void chime_listener_close(chime_listener_t *listener);

/* What a connection asks of its QP beyond what rdma_cm gives. */
typedef struct {
    uint8_t reads_out;
    uint8_t reads_in;
    enum ibv_mtu mtu;
    chime_av_options_t av;
    unsigned path;
} chime_cm_qp_params_t;

/* The attributes that take the connection's QP to `state`. Returns 0 or an errno. */
int chime_cm_qp_attr(struct rdma_cm_id *id, const chime_cm_qp_params_t *params,
                     enum ibv_qp_state state, struct ibv_qp_attr *attr, int *mask);

/* A peer that gives up a call, which gives ECONNABORTED above, is no error of ours. */
static inline ucs_log_level_t chime_cm_log_level(int error)
{
    return error == ECONNABORTED ? UCS_LOG_LEVEL_DEBUG : UCS_LOG_LEVEL_ERROR;
}

/* Did the peer's kernel, not its program, answer that nothing listens there? */
bool chime_cm_nobody_listens(const struct rdma_cm_event *event);

#endif
