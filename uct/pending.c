/* SPDX-License-Identifier: BSD-3-Clause */
/* Requests that wait until an endpoint can send. The endpoints of a peer take turns. */
#include "ep.h"

#include "auxiliary.h"
#include "bounce.h"

/* Requests that one endpoint runs before the next has its turn. */
#define TURN 16

static uct_pending_req_t *next_of(const uct_pending_req_t *request)
{
    uct_pending_req_t *next;

    memcpy(&next, request->priv, sizeof(uct_pending_req_t *));
    return next;
}

static void set_next(uct_pending_req_t *request, uct_pending_req_t *next)
{
    memcpy(request->priv, &next, sizeof(uct_pending_req_t *));
}

static uct_pending_req_t *pop(chime_ep_t *ep)
{
    uct_pending_req_t *request = ep->first_pending;

    ep->first_pending = next_of(request);
    return request;
}

static void push_front(chime_ep_t *ep, uct_pending_req_t *request)
{
    if (ep->first_pending == NULL) {
        ep->last_pending = request;
    }
    set_next(request, ep->first_pending);
    ep->first_pending = request;
}

static void start_waiting(chime_ep_t *ep, chime_peer_t *peer)
{
    chime_user_block(&ep->user);
    if (ep->waiting || peer == NULL) {
        return;
    }
    ep->waiting = true;
    ++chime_ep_iface(ep)->waiting_eps;
    chime_peer_add_waiter(peer, &ep->user);
}

void chime_pending_stop_waiting(chime_ep_t *ep)
{
    if (ep->waiting) {
        ep->waiting = false;
        --chime_ep_iface(ep)->waiting_eps;
        ucs_list_del(&ep->user.in_waiters);
    }
}

/* True only if no operation could answer NO_RESOURCE, or the caller would try for ever. */
static bool can_send(chime_ep_t *ep)
{
    const ucs_status_t status = chime_ep_ready(ep);

    if (status == UCS_OK) {
        return chime_peer_takes_any(ep->user.peer);
    }
    /* A finished endpoint has an error for the sender, but may have to wait with its flush. */
    return status != UCS_ERR_NO_RESOURCE &&
           (ep->user.peer == NULL || chime_peer_takes_flush(ep->user.peer));
}

/* The peer from which the endpoint has to hear before it can send, or NULL. */
static chime_peer_t *obstacle_of(chime_ep_t *ep)
{
    if (can_send(ep)) {
        return NULL;
    }
    return ep->status == UCS_OK && chime_ep_is_fenced(ep) ? chime_ep_other_half(ep)->user.peer
                                                          : ep->user.peer;
}

static chime_peer_t *find_obstacle(chime_ep_t *ep)
{
    struct chime_bounce *bounce = ep->bounce;
    chime_peer_t *peer;

    /* What a bounced transfer waits for is found as for any other operation. */
    ep->bounce = NULL;
    peer = obstacle_of(ep);
    if (peer == NULL && ep->auxiliary != NULL && ep->auxiliary->user.peer != NULL) {
        peer = obstacle_of(ep->auxiliary);
    }
    ep->bounce = bounce;
    return peer;
}

void chime_pending_wait(chime_ep_t *ep)
{
    chime_peer_t *obstacle = find_obstacle(ep);

    start_waiting(ep, obstacle != NULL ? obstacle : ep->user.peer);
}

static bool has_work(const chime_ep_t *ep)
{
    return ep->bounce != NULL || ep->first_pending != NULL;
}

ucs_status_t chime_pending_add(uct_ep_h tl_ep, uct_pending_req_t *request, unsigned flags)
{
    chime_ep_t *ep = chime_ep(tl_ep);
    chime_peer_t *obstacle = NULL;
    CHIME_INSIDE(chime_ep_link(ep));

    set_next(request, NULL);
    if (ep->first_pending != NULL) {
        set_next(ep->last_pending, request);
        ep->last_pending = request;
        return UCS_OK;
    }

    if (ep->bounce == NULL && (obstacle = find_obstacle(ep)) == NULL) {
        /* With UCX's own transports, what a send has lacked comes back only in progress. */
        if (!chime_ep_link(ep)->has_advanced_unseen || ep->status != UCS_OK ||
            ep->user.peer == NULL) {
            return UCS_ERR_BUSY;
        }
        obstacle = ep->user.peer;
        chime_peer_notify(obstacle);
    }
    ep->first_pending = ep->last_pending = request;
    start_waiting(ep, obstacle);
    return UCS_OK;
}

void chime_pending_purge(uct_ep_h tl_ep, uct_pending_purge_callback_t callback, void *arg)
{
    chime_ep_t *ep = chime_ep(tl_ep);
    uct_pending_req_t *request = ep->first_pending;
    CHIME_INSIDE(chime_ep_link(ep));

    /* A callback may add its request again. */
    ep->first_pending = NULL;
    if (ep->bounce == NULL) {
        chime_pending_stop_waiting(ep);
    }
    while (request != NULL) {
        uct_pending_req_t *next = next_of(request);

        if (callback != NULL) {
            callback(request, arg);
        }
        request = next;
    }
}

/* Goes on with the endpoint's oldest work. A callback may destroy the endpoint. */
static ucs_status_t run_oldest(const chime_iface_t *iface, chime_ep_t *ep)
{
    uct_pending_req_t *request;
    ucs_status_t status;

    if (ep->bounce != NULL) {
        if ((status = chime_bounce_advance(ep)) == UCS_ERR_NO_RESOURCE) {
            return status;
        }
        chime_bounce_end(ep, status);
        return UCS_OK;
    }

    /* Off the queue first, since a request that succeeds may be freed by then. */
    request = pop(ep);
    status = request->func(request);
    if (status != UCS_OK && iface->resuming != NULL) {
        push_front(ep, request);
    }
    return status;
}

/* Returns whether the endpoint has stopped for want of that peer's resources. */
static bool take_turn(chime_iface_t *iface, chime_peer_t *peer, chime_ep_t *ep, unsigned *advanced)
{
    ucs_status_t status = UCS_OK;
    chime_peer_t *obstacle = NULL;

    iface->resuming = ep;
    for (unsigned i = 0; i < TURN && has_work(ep) && !UCS_STATUS_IS_ERR(status); ++i) {
        status = run_oldest(iface, ep);
        *advanced += !UCS_STATUS_IS_ERR(status);
        if (iface->resuming == NULL) {
            return false; /* the callback has destroyed the endpoint */
        }
    }
    if (ep->auxiliary != NULL && UCS_STATUS_IS_ERR(status)) {
        obstacle = find_obstacle(ep);
    }
    obstacle = obstacle != NULL ? obstacle : peer;
    iface->resuming = NULL;

    chime_pending_stop_waiting(ep);
    if (has_work(ep)) {
        start_waiting(ep, obstacle);
    }
    return UCS_STATUS_IS_ERR(status) && obstacle == peer;
}

unsigned chime_pending_resume(chime_link_t *link, chime_peer_t *peer)
{
    chime_iface_t *iface = chime_container_of(link, chime_iface_t, link);
    unsigned advanced = 0;
    bool stopped = false;

    /* Whoever stopped has gone to the back, so the next starts first when resources return. */
    while (!stopped && !ucs_list_is_empty(&peer->waiters)) {
        stopped = take_turn(iface, peer, ucs_list_head(&peer->waiters, chime_ep_t, user.in_waiters),
                            &advanced);
    }
    return advanced;
}

void chime_pending_restart(chime_ep_t *ep)
{
    if (ep->waiting) {
        chime_pending_stop_waiting(ep);
        start_waiting(ep, ep->user.peer);
        chime_pending_resume(chime_ep_link(ep), ep->user.peer);
    }
}
