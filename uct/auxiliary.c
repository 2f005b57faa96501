/* SPDX-License-Identifier: BSD-3-Clause */
#include "auxiliary.h"

#include "link/peer.h"
#include "link/rc/order.h"

#include <stdlib.h>
#include <ucs/debug/log_def.h>

static void on_fence_passed(uct_completion_t *fence)
{
    /* Progress resumes the waiters of the connection that has completed it. */
}

static void set_fence(chime_ep_t *ep)
{
    ep->fence_is_new = true;
    ep->conn = &chime_no_conn;
}

void chime_auxiliary_fence(chime_ep_t *host)
{
    set_fence(host);
    set_fence(host->annex);
    if (host->annex->peer != NULL && host->annex->peer->conn != NULL) {
        chime_order_fence(host->annex->peer->conn);
    }
}

ucs_status_t chime_auxiliary_pass_fence(chime_ep_t *ep)
{
    ucs_status_t status;

    if (ep->fence.count != 0) {
        return UCS_ERR_NO_RESOURCE;
    }
    status = chime_ep_flush_posted(chime_ep_other_half(ep), &ep->fence);
    if (UCS_STATUS_IS_ERR(status)) {
        return status;
    }
    ep->fence_is_new = false;
    ep->fence = (uct_completion_t){.func = on_fence_passed, .count = status == UCS_INPROGRESS};
    return status == UCS_OK ? UCS_OK : UCS_ERR_NO_RESOURCE;
}

static bool create(chime_ep_t *host)
{
    chime_ep_t *annex = malloc(sizeof(*annex));

    if (annex == NULL) {
        return false;
    }
    *annex = (chime_ep_t){.super = host->super, .host = host};
    /* An endpoint with no annex keeps no record of its fences. */
    set_fence(annex);
    ucs_list_add_tail(&chime_ep_iface(host)->annexes, &annex->in_iface);
    host->annex = annex;
    return true;
}

ucs_status_t chime_auxiliary_enter(chime_ep_t **ep_p)
{
    chime_ep_t *host = *ep_p, *annex;
    ucs_status_t status = chime_ep_admit(host);

    if (status != UCS_OK) {
        return status;
    }
    if (host->annex == NULL && !create(host)) {
        return UCS_ERR_NO_MEMORY;
    }
    annex = host->annex;
    if (annex->status != UCS_OK) {
        return UCS_OK;
    }
    if (annex->peer == NULL) {
        annex->peer = chime_peer_open_private(&chime_ep_iface(host)->link, host->peer);
        if (annex->peer == NULL) {
            return UCS_ERR_NO_MEMORY;
        }
        ucs_list_add_tail(&annex->peer->users, &annex->in_users);
    }
    *ep_p = annex;
    return UCS_OK;
}

void chime_auxiliary_destroy(chime_ep_t *annex)
{
    chime_peer_t *peer = annex->peer;

    if (peer != NULL) {
        chime_ep_abandon(annex);
        chime_peer_close_private(peer);
    }
    ucs_list_del(&annex->in_iface);
    free(annex);
}

bool chime_auxiliary_lose(chime_ep_t *annex, const chime_failure_t *failure)
{
    chime_ep_t *host = annex->host;

    if (failure->no_qp) {
        ucs_diag("%s: an endpoint's rendezvous transfers use the connection that it shares: %s",
                 chime_ep_iface(host)->link.nic->device.name, failure->why);
        annex->status = failure->status;
    }
    if (host->status != UCS_OK || !(failure->no_qp || failure->harmless)) {
        return true;
    }
    /* If the peer has gone, the shared connection says so. */
    chime_pending_restart(host);
    return false;
}

ucs_status_t chime_auxiliary_flush(chime_ep_t *host, uct_completion_t *completion)
{
    /* What can be refused comes first, before the completion is given to either. */
    const ucs_status_t of_annex = chime_ep_flush_posted(host->annex, NULL);
    ucs_status_t of_host, status;

    if (UCS_STATUS_IS_ERR(of_annex)) {
        return of_annex;
    }
    of_host = chime_ep_flush_posted(host, completion);
    if (of_annex == UCS_OK || UCS_STATUS_IS_ERR(of_host)) {
        return of_host;
    }

    status = chime_ep_flush_posted(host->annex, completion);
    if (of_host == UCS_OK || completion == NULL) {
        return status;
    }
    if (status == UCS_INPROGRESS) {
        ++completion->count;
    } else {
        uct_completion_update_status(completion, status);
    }
    return UCS_INPROGRESS;
}
