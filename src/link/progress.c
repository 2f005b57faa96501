/* SPDX-License-Identifier: BSD-3-Clause */
/* Which CQs are polled and which are armed, and the rare turns of progress. */
#include "link/progress.h"

#include <stdio.h>

CHIME_DEFINE_PROGRESS(any_link, link->path)

unsigned chime_progress_indirect(chime_link_t *link)
{
    return any_link_progress(link);
}

/* Returns whether every completion from now on raises an event, and none is waiting. */
static bool arm(chime_link_t *link, chime_link_cq_t *link_cq)
{
    if (!link_cq->armed) {
        link_cq->armed = link->nic->ops->cq_arm(link_cq->cq);
        link_cq->empty_polls = link_cq->armed ? 1 : 0;
    }
    return link_cq->empty_polls != 0;
}

bool chime_progress_cool(chime_link_t *link, chime_link_cq_t **in_list)
{
    chime_link_cq_t *link_cq = *in_list;

    link_cq->empty_polls = 1;
    if (link->polled->next_polled == NULL || !arm(link, link_cq)) {
        return false;
    }
    link_cq->polled = false;
    *in_list = link_cq->next_polled;
    return true;
}

void chime_progress_warm(chime_link_t *link, chime_link_cq_t *link_cq)
{
    if (!link_cq->polled) {
        link_cq->polled = true;
        link_cq->next_polled = link->polled;
        link->polled = link_cq;
    }
}

void chime_progress_drain(chime_link_t *link, chime_link_cq_t *link_cq)
{
    /* Nothing is posted again meanwhile, so the peers run out of credits. */
    while (!chime_progress_finds_empty(link->path, link_cq->cq) &&
           any_link_poll(link, link_cq->cq) == CHIME_POLL_BUDGET) {
    }
}

void chime_progress_failed(const chime_cqe_t *cqe)
{
    chime_conn_t *conn = cqe->qp->owner;
    char why[sizeof(conn->failure.why)];
    ucs_status_t status;

    if (!chime_conn_is_workers(conn) || conn->state == CHIME_CONN_CLOSING) {
        return;
    }
    switch (cqe->status) {
    case IBV_WC_WR_FLUSH_ERR:
        chime_conn_fail(conn, UCS_ERR_CONNECTION_RESET, "the connection has ended");
        return;
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RNR_RETRY_EXC_ERR:
        status = UCS_ERR_ENDPOINT_TIMEOUT;
        break;
    case IBV_WC_REM_ACCESS_ERR:
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_OP_ERR:
        status = UCS_ERR_CONNECTION_RESET;
        break;
    default:
        status = UCS_ERR_IO_ERROR;
        break;
    }
    snprintf(why, sizeof(why), "%s (device code %#x)", ibv_wc_status_str(cqe->status),
             cqe->vendor_status);
    chime_conn_fail(conn, status, why);
}

ucs_status_t chime_link_arm(chime_link_t *link)
{
    bool quiet;

    /* Not in progress: another thread may sleep on the descriptor, and has yet to see it. */
    chime_events_rest(&link->events);
    quiet = (!link->polls_datagrams || chime_ud_cool(link)) &&
            !chime_events_pending(&link->events) && ucs_list_is_empty(&link->scheduled);
    for (chime_link_cq_t *link_cq = link->polled; quiet && link_cq != NULL;
         link_cq = link_cq->next_polled) {
        quiet = arm(link, link_cq);
    }
    if (!quiet) {
        chime_events_signal(&link->events);
    }
    return quiet ? UCS_OK : UCS_ERR_BUSY;
}
