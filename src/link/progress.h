/* SPDX-License-Identifier: BSD-3-Clause */
/* One progress call: take the events, poll, let waiters send, then ring and repost. */
#ifndef CHIME_LINK_PROGRESS_H
#define CHIME_LINK_PROGRESS_H

#include "link/events.h"
#include "link/ownership.h"
#include "link/rc/receive.h"
#include "link/rc/rma.h"
#include "link/rc/window.h"

/* Completions taken from one CQ before credits and replies go out. */
#define CHIME_POLL_BUDGET 32

/* After this many empty polls, a CQ that is not the only one is armed and left alone. */
#define CHIME_POLLS_UNTIL_COLD (1U << 16)

/* Returns whether the CQ has left the list of polled ones. */
bool chime_progress_cool(chime_link_t *link, chime_link_cq_t **in_list);

void chime_progress_warm(chime_link_t *link, chime_link_cq_t *link_cq);

/* Polls until the CQ is empty. */
void chime_progress_drain(chime_link_t *link, chime_link_cq_t *link_cq);

/* Returns whether every completion from now on raises an event, and none is waiting. */
bool chime_progress_arm_all(chime_link_t *link);

/* The rare turns. */
void chime_progress_failed(const chime_cqe_t *cqe);
void chime_progress_detour(chime_conn_t *conn, char *frame, uint32_t length);
void chime_progress_sent_in_background(chime_conn_t *conn);
unsigned chime_progress_datagrams(chime_link_t *link);

/* chime_progress() on the link's own data path. */
unsigned chime_progress_indirect(chime_link_t *link);

/* The signal lets us see the queue empty again, which the next push needs. */
CHIME_INLINE void chime_progress_ready_push(chime_conn_t *conn)
{
    const chime_qp_t *qp = conn->qp;

    if (qp->pushes && qp->sends_done == qp->sends_posted) {
        conn->tx.next_flags |= CHIME_WR_SIGNAL;
        conn->tx.plain_sends_end = conn->tx.plain_writes_end = qp->sends_posted;
    }
}

CHIME_INLINE void chime_progress_sent(chime_conn_t *conn)
{
    if (conn->tx.awaits_room) {
        chime_conn_schedule(conn);
    }
    chime_progress_ready_push(conn);
    chime_order_advance(conn);
}

/* Begins a round of polling. */
CHIME_INLINE bool chime_progress_finds_empty(const chime_data_path_t *nic, chime_cq_t *cq)
{
    nic->poll_begin(cq);
    return nic->is_empty != NULL && nic->is_empty(cq);
}

CHIME_INLINE unsigned chime_progress_poll(const chime_data_path_t *nic, chime_link_t *link,
                                          chime_cq_t *cq, void (*sent)(chime_conn_t *))
{
    unsigned count = 0;

    do {
        chime_cqe_t cqe;
        chime_cqe_kind_t kind = nic->poll(cq, &cqe);

        if (kind == CHIME_CQE_NONE) {
            break;
        }
        chime_events_after_completion(&link->events);
        if (chime_likely(kind == CHIME_CQE_RECEIVED)) {
            chime_receive(link, cqe.qp->owner, cqe.length, chime_progress_detour);
        } else if (chime_unlikely(kind == CHIME_CQE_FAILED)) {
            chime_cqe_t failed = {
                .qp = cqe.qp, .status = cqe.status, .vendor_status = cqe.vendor_status};

            chime_progress_failed(&failed);
        } else if (chime_conn_is_adopted(cqe.qp->owner)) {
            sent(cqe.qp->owner);
        }
    } while (++count < CHIME_POLL_BUDGET);

    if (count != 0) {
        nic->poll_end(cq);
    }
    return count;
}

CHIME_INLINE bool chime_conn_has_waiters(const chime_conn_t *conn)
{
    return !ucs_list_is_empty(&conn->peer->waiters);
}

/*
 * Calls no user's code. What was sent goes first, since somebody may be waiting for it. Returns
 * whether the next progress call must look at the connection too.
 */
CHIME_INLINE bool chime_progress_finish(const chime_data_path_t *nic,
                                        void (*refill)(chime_conn_t *), chime_conn_t *conn)
{
    chime_buffer_t *frame = conn->tx.frame;
    chime_qp_t *qp = conn->qp;
    bool again = false;

    if (frame != NULL) {
        conn->tx.frame = NULL;
        chime_send_post_frame(nic, conn, frame, conn->tx.frame_length);
    } else {
        nic->send_ring(qp);
    }

    if (chime_ahead(conn->rx.consumed, conn->rx.refill_at) >= 0) {
        refill(conn);
    }
    conn->tx.awaits_room = chime_conn_has_waiters(conn) || conn->state != CHIME_CONN_OPEN;
    if (chime_unlikely(conn->tx.awaits_room)) {
        /* With room and credits, waiters lack a shared buffer, which any connection may free. */
        again = conn->state == CHIME_CONN_OPEN ? chime_conn_takes_any(conn) : conn->polls_again;
    }
    if (chime_window_has_news(conn)) {
        chime_window_tell(conn);
        conn->tx.awaits_room |= chime_window_has_news(conn);
    }

    chime_stream_review(conn);
    chime_progress_ready_push(conn);
    chime_tx_update_limits(conn);
    return again;
}

/* Adds the requests that have advanced to `count`: a program sleeps if progress returns 0. */
CHIME_INLINE unsigned chime_progress_scheduled(const chime_data_path_t *nic,
                                               void (*refill)(chime_conn_t *), chime_link_t *link,
                                               unsigned count)
{
    ucs_list_link_t again;
    chime_conn_t *conn;

    /* What waiters do may add to the end of the list. */
    ucs_list_for_each(conn, &link->scheduled, in_scheduled) {
        if (chime_likely(conn->state == CHIME_CONN_OPEN)) {
            if (chime_conn_has_waiters(conn)) {
                count += link->upcalls->resume(link, conn->peer);
            }
        } else if (conn->state == CHIME_CONN_SETTLING) {
            count += chime_peer_advance(conn->peer);
        }
    }
    link->batching = false;

    ucs_list_head_init(&again);
    do {
        conn = ucs_list_extract_head(&link->scheduled, chime_conn_t, in_scheduled);
        if (chime_likely(chime_conn_can_post(conn)) && chime_progress_finish(nic, refill, conn)) {
            ucs_list_add_tail(&again, &conn->in_scheduled);
        } else {
            conn->scheduled = false;
        }
    } while (!ucs_list_is_empty(&link->scheduled));
    ucs_list_splice_tail(&link->scheduled, &again);
    return count;
}

typedef unsigned (*chime_progress_scheduled_t)(chime_link_t *link, unsigned count);

CHIME_INLINE unsigned chime_progress_end(chime_progress_scheduled_t scheduled, chime_link_t *link,
                                         unsigned count)
{
    if (!ucs_list_is_empty(&link->scheduled)) {
        return scheduled(link, count);
    }
    link->batching = false;
    return count;
}

CHIME_INLINE unsigned chime_progress_any(const chime_data_path_t *nic,
                                         unsigned (*poll)(chime_link_t *, chime_cq_t *),
                                         chime_progress_scheduled_t scheduled, chime_link_t *link)
{
    CHIME_INSIDE(link);
    chime_link_cq_t **in_list = &link->polled;
    unsigned count = 0;

    /* UCT forbids progress from a callback, and the buffer being read must stay ours. */
    if (chime_unlikely(link->batching)) {
        return 0;
    }
    link->batching = true;

    if (chime_unlikely(chime_events_pending(&link->events))) {
        count = chime_link_handle_events(link);
    }
    if (chime_unlikely(link->polls_datagrams)) {
        count += chime_progress_datagrams(link);
    }

    for (chime_link_cq_t *link_cq; (link_cq = *in_list) != NULL;) {
        unsigned polled =
            chime_progress_finds_empty(nic, link_cq->cq) ? 0 : poll(link, link_cq->cq);

        if (polled != 0) {
            count += polled;
            link_cq->empty_polls = 0;
        } else if (chime_unlikely(++link_cq->empty_polls >= CHIME_POLLS_UNTIL_COLD) &&
                   chime_progress_cool(link, in_list)) {
            continue;
        }
        in_list = &link_cq->next_polled;
    }
    return chime_progress_end(scheduled, link, count);
}

/* Is there one CQ to poll, and nothing else to do? */
CHIME_INLINE bool chime_progress_is_plain(const chime_link_t *link)
{
    return link->polled != NULL && link->polled->next_polled == NULL &&
           link->scheduled.next == &link->scheduled;
}

/* That CQ may have completions. */
CHIME_INLINE unsigned chime_progress_plain(const chime_data_path_t *nic,
                                           chime_progress_scheduled_t scheduled, chime_link_t *link)
{
    const uint8_t depth = link->depth;
    unsigned count;

    /* Handlers make plain calls of their own, which end by dropping the mark. */
    chime_link_set_depth(link, depth + 1);
    chime_link_leave_plain(link);
    link->batching = true;
    count = chime_progress_poll(nic, link, link->polled->cq, chime_progress_sent);
    link->polled->empty_polls = count == 0;
    count = chime_progress_end(scheduled, link, count);
    chime_link_set_depth(link, depth);
    return count;
}

CHIME_INLINE unsigned chime_progress(const chime_data_path_t *nic, unsigned (*any)(chime_link_t *),
                                     unsigned (*plain)(chime_link_t *), chime_link_t *link)
{
    if (!chime_link_enter_plain(link, true)) {
        return any(link);
    }
    if (chime_unlikely(!chime_progress_is_plain(link))) {
        chime_link_leave_plain(link);
        return any(link);
    }
    if (!chime_progress_finds_empty(nic, link->polled->cq)) {
        return plain(link);
    }
    link->polled->empty_polls = 1;
    chime_link_leave_plain(link);
    return 0;
}

/*
 * Defines NAME_poll() and NAME_progress() for a NIC's data path, which may be an expression in
 * `link`. Each loop is a function of its own, and so has the registers to itself.
 */
#define CHIME_DEFINE_PROGRESS(name, path)                                                          \
    static CHIME_NOINLINE unsigned name##_poll(chime_link_t *link, chime_cq_t *cq)                 \
    {                                                                                              \
        return chime_progress_poll(path, link, cq, chime_progress_sent);                           \
    }                                                                                              \
                                                                                                   \
    static CHIME_NOINLINE void name##_refill(chime_conn_t *conn)                                   \
    {                                                                                              \
        __attribute__((unused)) const chime_link_t *link = conn->link;                             \
                                                                                                   \
        chime_window_refill(path, conn);                                                           \
    }                                                                                              \
                                                                                                   \
    static CHIME_NOINLINE unsigned name##_scheduled(chime_link_t *link, unsigned count)            \
    {                                                                                              \
        return chime_progress_scheduled(path, name##_refill, link, count);                         \
    }                                                                                              \
                                                                                                   \
    static CHIME_NOINLINE unsigned name##_any(chime_link_t *link)                                  \
    {                                                                                              \
        return chime_progress_any(path, name##_poll, name##_scheduled, link);                      \
    }                                                                                              \
                                                                                                   \
    static CHIME_NOINLINE unsigned name##_plain(chime_link_t *link)                                \
    {                                                                                              \
        return chime_progress_plain(path, name##_scheduled, link);                                 \
    }                                                                                              \
                                                                                                   \
    CHIME_INLINE unsigned name##_progress(chime_link_t *link)                                      \
    {                                                                                              \
        return chime_progress(path, name##_any, name##_plain, link);                               \
    }

#endif
