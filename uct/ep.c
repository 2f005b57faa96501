/* SPDX-License-Identifier: BSD-3-Clause */
#include "ep.h"

#include "auxiliary.h"
#include "bounce.h"

#include <stdlib.h>
#include <ucs/debug/log_def.h>

static void connect_now(chime_ep_t *ep)
{
    CHIME_INSIDE(chime_ep_link(ep));

    if (chime_ep_admit(ep) == UCS_OK) {
        chime_peer_connect(ep->user.peer);
        chime_link_await(chime_ep_link(ep), ep->user.peer);
    }
}

ucs_status_t chime_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    const uint64_t addresses = UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
    chime_iface_t *iface = chime_iface(params->iface);
    char why[160] = "";
    chime_ep_t *ep;

    if ((params->field_mask & addresses) != addresses || params->iface_addr == NULL) {
        ucs_error("a chime endpoint needs the peer's device and interface addresses");
        return UCS_ERR_INVALID_PARAM;
    }
    if (!chime_iface_is_reachable_v2(
            params->iface,
            &(ucx_reachable_params_t){.field_mask = UCX_REACHABLE_FIELD_DEVICE_ADDR |
                                                    UCX_REACHABLE_FIELD_IFACE_ADDR |
                                                    UCX_REACHABLE_FIELD_INFO_STRING |
                                                    UCX_REACHABLE_FIELD_INFO_STRING_LENGTH,
                                      .device_addr = params->dev_addr,
                                      .iface_addr = params->iface_addr,
                                      .info_string = why,
                                      .info_string_length = sizeof(why)})) {
        ucs_error("%s: cannot create an endpoint: %s", iface->link.nic->device.name, why);
        return UCS_ERR_UNREACHABLE;
    }

    ep = malloc(sizeof(*ep));
    if (ep == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    *ep = (chime_ep_t){
        .super.iface = params->iface,
        .iface_address = *(const chime_iface_address_t *)params->iface_addr,
        .path = (params->field_mask & UCT_EP_PARAM_FIELD_PATH_INDEX) ? params->path_index : 0,
    };
    ucs_list_add_tail(&iface->eps, &ep->in_iface);
    chime_user_block(&ep->user);
    if (!iface->lazy) {
        connect_now(ep);
    }
    *ep_p = &ep->super;
    return UCS_OK;
}

static void leave_peer(chime_ep_t *ep)
{
    chime_pending_stop_waiting(ep);
    chime_user_leave(&ep->user);
}

void chime_ep_abandon(chime_ep_t *ep)
{
    chime_peer_t *peer = ep->user.peer;

    leave_peer(ep);
    chime_peer_disown(peer, &ep->user);
}

void chime_ep_destroy(uct_ep_h tl_ep)
{
    chime_ep_t *ep = chime_ep(tl_ep);
    chime_iface_t *iface = chime_ep_iface(ep);
    CHIME_INSIDE(&iface->link);

    if (ep->first_pending != NULL) {
        ucs_warn("chime endpoint %p is destroyed with pending requests", ep);
    }
    ep->status = UCS_ERR_CANCELED;
    chime_bounce_end(ep, UCS_ERR_CANCELED);
    chime_pending_stop_waiting(ep);
    if (ep->user.peer != NULL) {
        chime_ep_abandon(ep);
    }
    if (ep->auxiliary != NULL) {
        chime_auxiliary_destroy(ep->auxiliary);
    }
    if (iface->resuming == ep) {
        iface->resuming = NULL;
    }
    ucs_list_del(&ep->in_iface);
    free(ep);
}

static bool is_behind_pending(const chime_ep_t *ep)
{
    return ep->bounce != NULL || (ep->first_pending != NULL && chime_ep_iface(ep)->resuming != ep);
}

ucs_status_t chime_ep_admit(chime_ep_t *ep)
{
    if (ep->status != UCS_OK) {
        return ep->status;
    }
    if (ep->user.peer == NULL &&
        !chime_user_join(&ep->user, chime_ep_link(ep), &ep->iface_address, ep->path)) {
        return UCS_ERR_NO_MEMORY;
    }
    return is_behind_pending(ep) ? UCS_ERR_NO_RESOURCE : UCS_OK;
}

ucs_status_t chime_ep_unblock(chime_ep_t *ep)
{
    ucs_status_t status = chime_ep_admit(ep);

    if (status == UCS_OK && chime_ep_is_fenced(ep)) {
        status = chime_auxiliary_pass_fence(ep);
    }
    if (status == UCS_OK) {
        chime_user_unblock(&ep->user);
    }
    return status;
}

ucs_status_t chime_ep_flush_posted(chime_ep_t *ep, uct_completion_t *completion)
{
    return ep->user.peer == NULL
               ? UCS_OK
               : chime_peer_flush(ep->user.peer, (chime_finish_t){&ep->user, completion});
}

/* Others share the peer, so it goes on, and canceled work ends when the device says. */
static void cancel(chime_ep_t *ep)
{
    ep->status = ep->status != UCS_OK ? ep->status : UCS_ERR_CANCELED;
    chime_user_block(&ep->user);
    ep->told = false;
    chime_bounce_end(ep, UCS_ERR_CANCELED);
    if (ep->first_pending == NULL) {
        chime_pending_stop_waiting(ep);
    }
    if (ep->user.peer != NULL) {
        chime_peer_cancel(ep->user.peer, &ep->user);
    }
}

ucs_status_t chime_ep_flush(uct_ep_h tl_ep, unsigned flags, uct_completion_t *completion)
{
    chime_ep_t *ep = chime_ep(tl_ep);
    CHIME_INSIDE(chime_ep_link(ep));

    if (flags & UCT_FLUSH_FLAG_CANCEL) {
        cancel(ep);
        if (ep->auxiliary != NULL) {
            cancel(ep->auxiliary);
        }
    } else if (ep->flush_status != UCS_OK) {
        return ep->flush_status;
    } else if (is_behind_pending(ep)) {
        return UCS_ERR_NO_RESOURCE;
    }
    return ep->auxiliary != NULL ? chime_auxiliary_flush(ep, completion)
                                 : chime_ep_flush_posted(ep, completion);
}

ucs_status_t chime_ep_fence(uct_ep_h tl_ep, unsigned flags)
{
    chime_ep_t *ep = chime_ep(tl_ep);
    CHIME_INSIDE(chime_ep_link(ep));

    if (ep->user.peer != NULL) {
        chime_peer_fence(ep->user.peer);
    }
    if (ep->auxiliary != NULL) {
        chime_auxiliary_fence(ep);
    }
    return UCS_OK;
}

ucs_status_t chime_ep_check(uct_ep_h tl_ep, unsigned flags, uct_completion_t *completion)
{
    chime_ep_t *ep = chime_ep(tl_ep);
    CHIME_INSIDE(chime_ep_link(ep));
    ucs_status_t status;

    if (flags != 0) {
        return UCS_ERR_UNSUPPORTED;
    }
    if ((status = chime_ep_ready(ep)) == UCS_OK) {
        status = chime_peer_check(ep->user.peer, (chime_finish_t){&ep->user, completion});
    }
    /* A queue full of work shows a dead peer just as well. */
    if (completion == NULL && (status == UCS_ERR_NO_RESOURCE || status == UCS_INPROGRESS)) {
        return UCS_OK;
    }
    return status;
}

ucs_status_t chime_ep_invalidate(uct_ep_h tl_ep, const void *params)
{
    chime_ep_t *ep = chime_ep(tl_ep);
    CHIME_INSIDE(chime_ep_link(ep));

    return ep->user.peer != NULL && chime_peer_invalidate(ep->user.peer) ? UCS_OK
                                                                         : UCS_ERR_NOT_CONNECTED;
}

int chime_ep_is_connected(uct_ep_h tl_ep, const ucx_is_connected_params_t *params)
{
    const chime_ep_t *ep = chime_ep(tl_ep);

    return (params->field_mask & UCX_REACHABLE_FIELD_IFACE_ADDR) && params->iface_addr != NULL &&
           memcmp(params->iface_addr, &ep->iface_address, sizeof(ep->iface_address)) == 0;
}

/* Returns whether the endpoint has lost no request, and the program knows or need not. */
static bool fail(chime_ep_t *ep, const chime_failure_t *failure)
{
    chime_iface_t *iface = chime_ep_iface(ep);
    const bool is_finished = ep->status != UCS_OK, has_requests = ep->first_pending != NULL;
    bool handled;

    chime_pending_stop_waiting(ep);
    chime_user_block(&ep->user);
    if (!failure->harmless || has_requests || ep->bounce != NULL) {
        ep->flush_status = failure->status;
    }
    /* A canceled endpoint hears only so that its last flush is taken off the pending queue. */
    if (ep->told || (is_finished && !has_requests)) {
        return true;
    }
    ep->status = failure->status;
    ep->told = true;
    chime_bounce_end(ep, failure->status);
    handled =
        iface->base.error_handler != NULL &&
        iface->base.error_handler(iface->base.error_handler_arg, &ep->super, ep->status) == UCS_OK;
    return !has_requests && (handled || failure->harmless);
}

void chime_ep_fail_all(chime_link_t *link, chime_peer_t *peer, const chime_failure_t *failure)
{
    const bool peer_is_gone =
        failure->status == UCS_ERR_CONNECTION_RESET || failure->status == UCS_ERR_ENDPOINT_TIMEOUT;
    const ucs_log_level_t level = chime_container_of(link, chime_iface_t, link)->base.failure_level;
    bool handled = true;

    /* One at a time, since a handler may destroy any of them. */
    while (!ucs_list_is_empty(&peer->users)) {
        chime_ep_t *ep = ucs_list_head(&peer->users, chime_ep_t, user.in_users);

        leave_peer(ep);
        if (ep->host != NULL && !chime_auxiliary_lose(ep, failure)) {
            return;
        }
        handled &= fail(ep->host != NULL ? ep->host : ep, failure);
    }

    ucs_log(handled && peer_is_gone && !failure->undelivered ? level : UCS_LOG_LEVEL_ERROR,
            "%s: lost the peer at %s%s: %s", link->nic->device.name,
            chime_sockaddr_name(&peer->address).text,
            failure->undelivered ? ", and data sent to it may not have arrived" : "", failure->why);
}
