/* SPDX-License-Identifier: BSD-3-Clause */
#include "ep.h"

#include "auxiliary.h"
#include "bounce.h"
#include "link/peer.h"
#include "link/rc/order.h"

#include <stdlib.h>
#include <ucs/debug/log_def.h>

static chime_qp_t no_qp;
chime_conn_t chime_no_conn = {.qp = &no_qp};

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
        .conn = &chime_no_conn,
        .iface_address = *(const chime_iface_address_t *)params->iface_addr,
        .path = (params->field_mask & UCT_EP_PARAM_FIELD_PATH_INDEX) ? params->path_index : 0,
    };
    ucs_list_add_tail(&iface->eps, &ep->in_iface);
    if (!iface->lazy && chime_ep_unblock(ep) == UCS_ERR_NO_RESOURCE) {
        chime_peer_await(&iface->link, ep->peer);
    }
    *ep_p = &ep->super;
    return UCS_OK;
}

/* The connection that may hold the endpoint's operations, or NULL. */
static chime_conn_t *conn_in_use(const chime_ep_t *ep)
{
    return ep->peer != NULL ? ep->peer->conn : NULL;
}

static bool is_quiet(const chime_ep_t *ep)
{
    return ep->peer != NULL && ep->peer->quiet != NULL;
}

static void leave_peer(chime_ep_t *ep)
{
    chime_pending_stop_waiting(ep);
    ucs_list_del(&ep->in_users);
    ep->peer = NULL;
    ep->conn = &chime_no_conn;
}

void chime_ep_abandon(chime_ep_t *ep)
{
    chime_peer_t *peer = ep->peer;

    leave_peer(ep);
    if (peer->quiet != NULL) {
        chime_quiet_disown(peer, ep);
    } else if (peer->conn != NULL) {
        chime_order_disown(peer->conn, ep);
    }
}

void chime_ep_destroy(uct_ep_h tl_ep)
{
    chime_ep_t *ep = chime_ep(tl_ep);
    chime_iface_t *iface = chime_ep_iface(ep);

    if (ep->first_pending != NULL) {
        ucs_warn("chime endpoint %p is destroyed with pending requests", ep);
    }
    ep->status = UCS_ERR_CANCELED;
    chime_bounce_end(ep, UCS_ERR_CANCELED);
    chime_pending_stop_waiting(ep);
    if (ep->peer != NULL) {
        chime_ep_abandon(ep);
    }
    if (ep->annex != NULL) {
        chime_auxiliary_destroy(ep->annex);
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
    chime_iface_t *iface = chime_ep_iface(ep);

    if (ep->status != UCS_OK) {
        return ep->status;
    }
    if (ep->peer == NULL) {
        ep->peer = chime_peer_get(&iface->link, &ep->iface_address, ep->path, iface->lazy);
        if (ep->peer == NULL) {
            return UCS_ERR_NO_MEMORY;
        }
        ucs_list_add_tail(&ep->peer->users, &ep->in_users);
    }
    return is_behind_pending(ep) ? UCS_ERR_NO_RESOURCE : UCS_OK;
}

static ucs_status_t unblock(chime_ep_t *ep, bool for_message)
{
    ucs_status_t status = chime_ep_admit(ep);
    chime_conn_t *conn;

    if (status != UCS_OK ||
        (chime_ep_is_fenced(ep) && (status = chime_auxiliary_pass_fence(ep)) != UCS_OK)) {
        return status;
    }
    if (is_quiet(ep) && (status = chime_quiet_admit(ep->peer, for_message)) != UCS_OK) {
        return status;
    }
    conn = ep->peer->conn;
    if (conn == NULL || conn->state != CHIME_CONN_OPEN) {
        return UCS_ERR_NO_RESOURCE;
    }
    ep->conn = conn;
    return UCS_OK;
}

ucs_status_t chime_ep_unblock(chime_ep_t *ep)
{
    return unblock(ep, false);
}

ucs_status_t chime_ep_unblock_message(chime_ep_t *ep)
{
    return unblock(ep, true);
}

bool chime_ep_connects_early(const chime_ep_t *ep)
{
    return !chime_ep_iface(ep)->lazy && ep->peer != NULL &&
           (ep->peer->conn == NULL || ep->peer->conn->state == CHIME_CONN_GREETING);
}

ucs_status_t chime_ep_flush_posted(chime_ep_t *ep, uct_completion_t *completion)
{
    chime_conn_t *conn = conn_in_use(ep);

    if (is_quiet(ep)) {
        return chime_quiet_flush(ep->peer, (chime_finish_t){ep, completion});
    }
    return conn == NULL ? UCS_OK : chime_order_flush(conn, (chime_finish_t){ep, completion});
}

/* Others share the connection, so it goes on, and canceled work ends when the device says. */
static void cancel(chime_ep_t *ep)
{
    ep->status = ep->status != UCS_OK ? ep->status : UCS_ERR_CANCELED;
    ep->conn = &chime_no_conn;
    ep->told = false;
    chime_bounce_end(ep, UCS_ERR_CANCELED);
    if (ep->first_pending == NULL) {
        chime_pending_stop_waiting(ep);
    }
    if (is_quiet(ep)) {
        chime_quiet_cancel(ep->peer, ep);
    } else if (conn_in_use(ep) != NULL) {
        chime_order_cancel(conn_in_use(ep), ep);
    }
}

ucs_status_t chime_ep_flush(uct_ep_h tl_ep, unsigned flags, uct_completion_t *completion)
{
    chime_ep_t *ep = chime_ep(tl_ep);

    if (flags & UCT_FLUSH_FLAG_CANCEL) {
        cancel(ep);
        if (ep->annex != NULL) {
            cancel(ep->annex);
        }
    } else if (ep->flush_status != UCS_OK) {
        return ep->flush_status;
    } else if (is_behind_pending(ep) || chime_ep_connects_early(ep)) {
        return UCS_ERR_NO_RESOURCE;
    }
    return ep->annex != NULL ? chime_auxiliary_flush(ep, completion)
                             : chime_ep_flush_posted(ep, completion);
}

ucs_status_t chime_ep_fence(uct_ep_h tl_ep, unsigned flags)
{
    chime_ep_t *ep = chime_ep(tl_ep);

    if (conn_in_use(ep) != NULL) {
        chime_order_fence(conn_in_use(ep));
    }
    if (ep->annex != NULL) {
        chime_auxiliary_fence(ep);
    }
    return UCS_OK;
}

ucs_status_t chime_ep_check(uct_ep_h tl_ep, unsigned flags, uct_completion_t *completion)
{
    chime_ep_t *ep = chime_ep(tl_ep);
    ucs_status_t status;

    if (flags != 0) {
        return UCS_ERR_UNSUPPORTED;
    }
    status = chime_ep_ready_for_message(ep);
    if (status == UCS_OK) {
        status = chime_order_check(ep->conn, (chime_finish_t){ep, completion});
    } else if (status == CHIME_BY_DATAGRAM) {
        status = chime_quiet_check(ep->peer, (chime_finish_t){ep, completion});
    }
    /* Connecting, or a queue full of work, shows a dead peer just as well. */
    if (completion == NULL && (status == UCS_ERR_NO_RESOURCE || status == UCS_INPROGRESS)) {
        return UCS_OK;
    }
    return status;
}

ucs_status_t chime_ep_invalidate(uct_ep_h ep, const void *params)
{
    chime_conn_t *conn = conn_in_use(chime_ep(ep));

    if (conn == NULL) {
        return is_quiet(chime_ep(ep)) && chime_quiet_invalidate(chime_ep(ep)->peer)
                   ? UCS_OK
                   : UCS_ERR_NOT_CONNECTED;
    }
    chime_conn_fail(conn, UCS_ERR_CONNECTION_RESET, "an endpoint was invalidated");
    return UCS_OK;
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
    ep->conn = &chime_no_conn;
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
    bool handled = true;

    /* One at a time, since a handler may destroy any of them. */
    while (!ucs_list_is_empty(&peer->users)) {
        chime_ep_t *ep = ucs_list_head(&peer->users, chime_ep_t, in_users);

        leave_peer(ep);
        if (ep->host != NULL && !chime_auxiliary_lose(ep, failure)) {
            return;
        }
        handled &= fail(ep->host != NULL ? ep->host : ep, failure);
    }

    ucs_log(handled && peer_is_gone && !failure->undelivered ? UCS_LOG_LEVEL_DIAG
                                                             : UCS_LOG_LEVEL_ERROR,
            "%s: lost the peer at %s%s: %s", link->nic->device.name,
            chime_sockaddr_name(&peer->address).text,
            failure->undelivered ? ", and data sent to it may not have arrived" : "", failure->why);
}
