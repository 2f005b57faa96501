/* SPDX-License-Identifier: BSD-3-Clause */
/* An endpoint. It has no peer until it is used, and then shares it with the others to there. */
#ifndef CHIME_UCT_EP_H
#define CHIME_UCT_EP_H

#include "iface.h"
#include "link/operations.h"

typedef struct chime_ep {
    uct_ep_t super;
    chime_user_t user; /* blocked while it is behind pending requests, fenced or finished */

    ucs_status_t status;         /* why it is finished, or UCS_OK */
    ucs_status_t flush_status;   /* once it is finished: whether anything may have been lost */
    struct chime_bounce *bounce; /* comes before the pending requests: see bounce.h */
    uct_pending_req_t *first_pending;
    uct_pending_req_t *last_pending;

    ucs_list_link_t in_iface;
    bool waiting; /* it is among a peer's waiters */
    bool told;    /* of its failure, and it has not been flushed with cancel since */

    /* See auxiliary.h. */
    struct chime_ep *auxiliary;
    struct chime_ep *host;  /* in an auxiliary endpoint */
    uct_completion_t fence; /* of the other half's work before a fence */
    bool fence_is_new;      /* that flush has yet to begin */

    chime_iface_address_t iface_address;
    uint8_t path;
} chime_ep_t;
static_assert(sizeof(chime_ep_t) <= 256, "an unused endpoint is small");

CHIME_INLINE chime_ep_t *chime_ep(uct_ep_h ep)
{
    return chime_container_of(ep, chime_ep_t, super);
}

CHIME_INLINE chime_iface_t *chime_ep_iface(const chime_ep_t *ep)
{
    return chime_iface(ep->super.iface);
}

CHIME_INLINE chime_link_t *chime_ep_link(const chime_ep_t *ep)
{
    return &chime_ep_iface(ep)->link;
}

/* Gives it its peer. UCS_OK unless it is finished, or its pending requests come first. */
ucs_status_t chime_ep_admit(chime_ep_t *ep);

/* Leaves its peer, and ends its operations there as canceled. */
void chime_ep_abandon(chime_ep_t *ep);

/* Flushes what has gone to its own peer, if it has one. */
ucs_status_t chime_ep_flush_posted(chime_ep_t *ep, uct_completion_t *completion);

/* UCS_OK if its next operation may go to its peer. */
ucs_status_t chime_ep_unblock(chime_ep_t *ep);

CHIME_INLINE ucs_status_t chime_ep_ready(chime_ep_t *ep)
{
    return chime_user_is_direct(&ep->user) ? UCS_OK : chime_ep_unblock(ep);
}

ucs_status_t chime_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p);
void chime_ep_destroy(uct_ep_h ep);
ucs_status_t chime_ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t *completion);
ucs_status_t chime_ep_fence(uct_ep_h ep, unsigned flags);
ucs_status_t chime_ep_check(uct_ep_h ep, unsigned flags, uct_completion_t *completion);
ucs_status_t chime_ep_invalidate(uct_ep_h ep, const void *params);
int chime_ep_is_connected(uct_ep_h ep, const ucx_is_connected_params_t *params);
void chime_ep_fail_all(chime_link_t *link, chime_peer_t *peer, const chime_failure_t *failure);

/* pending.c */
ucs_status_t chime_pending_add(uct_ep_h ep, uct_pending_req_t *request, unsigned flags);
void chime_pending_purge(uct_ep_h ep, uct_pending_purge_callback_t callback, void *arg);
unsigned chime_pending_resume(chime_link_t *link, chime_peer_t *peer);

/* For an endpoint whose bounced transfer has just run out of room. */
void chime_pending_wait(chime_ep_t *ep);

/* Takes the endpoint off its peer's waiters, if it is there. Its requests stay, to be purged. */
void chime_pending_stop_waiting(chime_ep_t *ep);

/* From progress, for an endpoint that may have been waiting for its auxiliary one. */
void chime_pending_restart(chime_ep_t *ep);

#endif
