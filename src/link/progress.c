/* SPDX-License-Identifier: BSD-3-Clause */
/* Which CQs are polled and which are armed, and the rare turns of progress. */
#include "link/progress.h"

#include "link/link.h"

#include <stdio.h>

CHIME_DEFINE_PROGRESS(any_link, link->data_path)

unsigned chime_progress_indirect(chime_link_t *link)
{
    return any_link_progress(link);
}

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

void chime_progress_sent_in_background(chime_conn_t *conn)
{
    conn->link->has_advanced_unseen |= conn->link->in_background;
    if (conn->tx.awaits_room) {
        chime_conn_schedule(conn);
    }
    if (chime_queue_release(&conn->tx.queue, conn->qp->sends_done)) {
        chime_enlist(&conn->link->deferred, &conn->peer->in_news);
    }
}

void chime_progress_drain(chime_link_t *link, chime_link_cq_t *link_cq)
{
    chime_cq_t *cq = link_cq->cq;

    /* No receive is posted again meanwhile, so the peers run out of credits. */
    while (!chime_progress_finds_empty(link->data_path, cq) &&
           (link->in_background
                ? chime_progress_poll(link->data_path, link, cq, chime_progress_sent_in_background)
                : any_link_poll(link, cq)) == CHIME_POLL_BUDGET) {
    }
    link_cq->empty_polls = 1;
}

void chime_progress_detour(chime_conn_t *conn, char *frame, uint32_t length)
{
    chime_rx_t *rx = &conn->rx;

    if (!chime_conn_is_adopted(conn)) {
        return;
    }
    if (conn->state == CHIME_CONN_GREETING) {
        conn->state = CHIME_CONN_SETTLING;
        chime_conn_schedule(conn);
    }
    /* The peer's datagrams come before its first message here, whenever that is. */
    if (!rx->deaf && rx->assembly == NULL &&
        chime_field_get(CHIME_RECORD_TYPE, chime_load64(frame)) < CHIME_HANDLERS) {
        if (conn->link->ud != NULL) {
            chime_ud_catch_up(conn->link->ud);
        }
        rx->detour = false;
    }
    chime_receive_frame(conn, frame, length);
}

unsigned chime_progress_datagrams(chime_link_t *link)
{
    bool has_news = false;
    const unsigned count = chime_ud_progress(link->ud, &has_news);

    if (!has_news) {
        return count;
    }
    chime_link_take_ud_news(link);
    /* A flush of the interface may be over, which has no completion to count. */
    return count + 1 + chime_peers_advance(link);
}

void chime_progress_failed(const chime_cqe_t *cqe)
{
    chime_conn_t *conn = cqe->qp->owner;
    char why[sizeof(conn->failure.why)];
    ucs_status_t status;

    if (!chime_conn_is_adopted(conn) || conn->state == CHIME_CONN_ENDED) {
        return;
    }
    switch (cqe->status) {
    case IBV_WC_WR_FLUSH_ERR:
        chime_conn_end(conn, UCS_ERR_CONNECTION_RESET, "the connection has ended");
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
    chime_conn_end(conn, status, why);
}

bool chime_progress_arm_all(chime_link_t *link)
{
    bool is_armed = true;

    for (chime_link_cq_t *link_cq = link->polled; is_armed && link_cq != NULL;
         link_cq = link_cq->next_polled) {
        is_armed = arm(link, link_cq);
    }
    return is_armed;
}

ucs_status_t chime_link_arm(chime_link_t *link)
{
    CHIME_INSIDE(link);

    /* Not in progress: another thread may sleep on the descriptor, and has yet to see it. */
    chime_events_rest(&link->events);
    if ((!link->polls_datagrams || chime_ud_cool(link->ud)) &&
        !chime_events_pending(&link->events) && ucs_list_is_empty(&link->scheduled) &&
        chime_progress_arm_all(link)) {
        return UCS_OK;
    }
    chime_events_signal(&link->events);
    return UCS_ERR_BUSY;
}
