/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/rc/order.h"

static bool is_iwarp(const chime_conn_t *conn)
{
    return conn->link->nic->device.protocol == CHIME_PROTOCOL_IWARP;
}

static void post_flush_read(chime_conn_t *conn, unsigned flags)
{
    const chime_wr_t wr = {.opcode = CHIME_WR_READ,
                           .flags = flags,
                           .remote_address = conn->flush_address,
                           .rkey = conn->flush_rkey};
    const struct ibv_sge sink = chime_flush_sink(conn->link);

    chime_post_gather(conn->link->data_path, conn, wr, &sink, 1);
}

/* Will the newest WQE's completion show that everything is placed? */
static bool newest_proves_placement(const chime_conn_t *conn)
{
    uint32_t newest = conn->qp->sends_posted;

    return conn->tx.last_signalled == newest && (!is_iwarp(conn) || conn->tx.last_read == newest);
}

static ucs_status_t begin_flush(chime_conn_t *conn, bool must_read)
{
    chime_send_settle(conn);
    if (must_read || !newest_proves_placement(conn)) {
        if (!chime_tx_has_room(conn, 0)) {
            return UCS_ERR_NO_RESOURCE;
        }
        post_flush_read(conn, CHIME_WR_SIGNAL);
    }
    conn->tx.flushed_at = conn->qp->sends_posted;
    conn->tx.dirty = false;
    chime_tx_update_limits(conn);
    return UCS_OK;
}

CHIME_INLINE bool is_placed(const chime_conn_t *conn)
{
    const chime_tx_t *tx = &conn->tx;

    return !tx->in_unflushed_list ||
           (!tx->dirty && !chime_is_outstanding(conn->qp, tx->flushed_at));
}

/* A callback may ask while later completions of the same batch have yet to run. */
static bool is_flushed(const chime_conn_t *conn)
{
    return is_placed(conn) && conn->tx.queue.oldest == NULL;
}

bool chime_order_is_placed(const chime_conn_t *conn)
{
    return is_placed(conn);
}

bool chime_order_place(chime_conn_t *conn)
{
    return (!conn->tx.dirty || begin_flush(conn, false) == UCS_OK) && is_placed(conn);
}

static ucs_status_t flush(chime_conn_t *conn, bool must_read, chime_finish_t finish)
{
    chime_tx_t *tx = &conn->tx;
    ucs_status_t status;

    if (!chime_pool_ready(&conn->link->completions)) {
        return UCS_ERR_NO_MEMORY;
    }
    if (tx->dirty && conn->state != CHIME_CONN_ENDED &&
        (status = begin_flush(conn, must_read)) != UCS_OK) {
        return status;
    }

    if (is_flushed(conn)) {
        tx->in_unflushed_list = false;
        ucs_list_del(&conn->in_unflushed);
        return UCS_OK;
    }

    /* Work that can no longer be flushed waits for a WQE that never comes, and so fails. */
    if (finish.completion != NULL) {
        uint32_t done_at = tx->dirty ? conn->qp->sends_posted + 1 : tx->flushed_at;

        chime_queue_add_finish(&tx->queue, &conn->link->completions, done_at, finish)->is_flush =
            true;
    }
    return UCS_INPROGRESS;
}

ucs_status_t chime_order_flush(chime_conn_t *conn, chime_finish_t finish)
{
    return conn->tx.in_unflushed_list ? flush(conn, false, finish) : UCS_OK;
}

ucs_status_t chime_order_check(chime_conn_t *conn, chime_finish_t finish)
{
    const bool only_checks = conn->tx.only_checks || chime_order_is_placed(conn);

    chime_tx_mark_dirty(conn);
    /* Users' later work finds the connection clean, unless there is no room for the check. */
    conn->tx.only_checks = only_checks && chime_tx_has_room(conn, 0);
    return flush(conn, true, finish);
}

bool chime_order_take_over(chime_conn_t *conn, chime_queue_t *queue)
{
    chime_tx_mark_dirty(conn);
    if (begin_flush(conn, false) != UCS_OK) {
        return false;
    }
    while (queue->oldest != NULL) {
        chime_buffer_t *entry = chime_queue_pop(queue);

        entry->is_flush = true;
        chime_queue_add(&conn->tx.queue, entry, conn->tx.flushed_at);
    }
    return true;
}

uint32_t chime_order_frames_sent(const chime_conn_t *conn)
{
    return conn->tx.message_credits - (chime_tx_credits(conn) + CHIME_RESERVED_CREDITS);
}

bool chime_order_all_taken(const chime_conn_t *conn)
{
    return (conn->rx.said_goodbye || conn->rx.said_close) &&
           conn->rx.frames_taken == chime_order_frames_sent(conn);
}

bool chime_order_may_have_lost(const chime_conn_t *conn)
{
    if (conn->tx.only_checks || is_placed(conn) ||
        (newest_proves_placement(conn) && conn->qp->sends_done == conn->qp->sends_posted)) {
        return false;
    }
    return !chime_order_all_taken(conn);
}

void chime_order_fence(chime_conn_t *conn)
{
    if (!chime_conn_can_post(conn) || !conn->tx.in_unflushed_list) {
        return;
    }
    chime_send_settle(conn);
    if (conn->link->nic->caps.waits_block_answers) {
        /* That is siw, which places in order. */
        conn->tx.awaits_reads = true;
    } else {
        if (chime_is_outstanding(conn->qp, conn->tx.last_read)) {
            conn->tx.next_flags |= CHIME_WR_FENCE;
        }
        /* iWARP places segments as they come, so a WRITE may overtake; nothing else can. */
        conn->tx.fence_writes = is_iwarp(conn);
    }
    chime_tx_update_limits(conn);
}

void chime_order_writes(chime_conn_t *conn)
{
    post_flush_read(conn, 0);
    conn->tx.next_flags |= CHIME_WR_FENCE;
    conn->tx.fence_writes = false;
}
