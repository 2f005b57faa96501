/* SPDX-License-Identifier: BSD-3-Clause */
#include "auxiliary.h"

#include <stdlib.h>

static void on_fence_passed(uct_completion_t *fence)
{
    /* Progress resumes the waiters of the peer that has completed it. */
}

static void set_fence(chime_ep_t *ep)
{
    ep->fence_is_new = true;
    chime_user_block(&ep->user);
}

void chime_auxiliary_fence(chime_ep_t *host)
{
    set_fence(host);
    set_fence(host->auxiliary);
    if (host->auxiliary->user.peer != NULL) {
        chime_peer_fence(host->auxiliary->user.peer);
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
    chime_ep_t *auxiliary = malloc(sizeof(*auxiliary));

    if (auxiliary == NULL) {
        return false;
    }
    *auxiliary = (chime_ep_t){.super = host->super, .host = host};
    /* An endpoint with no auxiliary one keeps no record of its fences. */
    set_fence(auxiliary);
    ucs_list_add_tail(&chime_ep_iface(host)->auxiliaries, &auxiliary->in_iface);
    host->auxiliary = auxiliary;
    return true;
}

ucs_status_t chime_auxiliary_enter(chime_ep_t **ep_p)
{
    chime_ep_t *host = *ep_p, *auxiliary;
    ucs_status_t status = chime_ep_admit(host);

    if (status != UCS_OK) {
        return status;
    }
    if (host->auxiliary == NULL && !create(host)) {
        return UCS_ERR_NO_MEMORY;
    }
    auxiliary = host->auxiliary;
    if (auxiliary->user.peer == NULL &&
        !chime_user_join_auxiliary(&auxiliary->user, host->user.peer)) {
        return UCS_ERR_NO_MEMORY;
    }
    *ep_p = auxiliary;
    return UCS_OK;
}

void chime_auxiliary_destroy(chime_ep_t *auxiliary)
{
    if (auxiliary->user.peer != NULL) {
        chime_ep_abandon(auxiliary);
    }
    ucs_list_del(&auxiliary->in_iface);
    free(auxiliary);
}

bool chime_auxiliary_lose(chime_ep_t *auxiliary, const chime_failure_t *failure)
{
    chime_ep_t *host = auxiliary->host;

    /* One that could not connect would try again for ever. */
    if (host->status != UCS_OK || !failure->harmless || failure->is_gone) {
        return true;
    }
    /* If the interface has gone, the shared peer or the next call says so. */
    chime_pending_restart(host);
    return false;
}

ucs_status_t chime_auxiliary_flush(chime_ep_t *host, uct_completion_t *completion)
{
    /* What can be refused comes first, before the completion is given to either. */
    const ucs_status_t of_auxiliary = chime_ep_flush_posted(host->auxiliary, NULL);
    ucs_status_t of_host, status;

    if (UCS_STATUS_IS_ERR(of_auxiliary)) {
        return of_auxiliary;
    }
    of_host = chime_ep_flush_posted(host, completion);
    if (of_auxiliary == UCS_OK || UCS_STATUS_IS_ERR(of_host)) {
        return of_host;
    }

    status = chime_ep_flush_posted(host->auxiliary, completion);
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
