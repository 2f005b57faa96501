/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/rc/order.h"

#include "link/peer.h"
#include "nic/control.h"

static bool is_iwarp(const chime_conn_t *conn)
{
    return conn->link->nic->device.protocol == CHIME_PROTOCOL_IWARP;
}

static void post_probe(chime_conn_t *conn, unsigned flags)
{
    const chime_wr_t wr = {.opcode = CHIME_WR_READ,
                           .flags = flags,
                           .remote_address = conn->probe_address,
                           .rkey = conn->probe_rkey};
    const struct ibv_sge sink = chime_probe_sink(conn->link);

    chime_post_gather(conn->link->path, conn, wr, &sink, 1);
}

/* Will the newest WQE's completion show that everything is placed? */
static bool newest_proves_placement(const chime_conn_t *conn)
{
    uint32_t newest = conn->qp->sends_posted;

    return conn->tx.last_signalled == newest && (!is_iwarp(conn) || conn->tx.last_read == newest);
}

static ucs_status_t begin_flush(chime_conn_t *conn, bool must_probe)
{
    chime_send_settle(conn);
    if (must_probe || !newest_proves_placement(conn)) {
        if (!chime_tx_has_room(conn, 0)) {
            return UCS_ERR_NO_RESOURCE;
        }
        post_probe(conn, CHIME_WR_SIGNAL);
    }
    conn->tx.flushed_at = conn->qp->sends_posted;
    conn->tx.dirty = false;
    chime_tx_update_limits(conn);
    return UCS_OK;
}

bool chime_order_is_flushed(const chime_conn_t *conn)
{
    const chime_tx_t *tx = &conn->tx;

    /* A callback may ask while later completions of the same batch have yet to run. */
    return !tx->in_unflushed_list ||
           (!tx->dirty && !chime_is_outstanding(conn->qp, tx->flushed_at) && tx->oldest == NULL);
}

static ucs_status_t flush(chime_conn_t *conn, bool must_probe, chime_finish_t finish)
{
    chime_tx_t *tx = &conn->tx;
    bool closing = conn->state == CHIME_CONN_CLOSING;
    ucs_status_t status;

    if (!chime_pool_ready(&conn->link->completions)) {
        return UCS_ERR_NO_MEMORY;
    }
    if (tx->dirty && !closing && (status = begin_flush(conn, must_probe)) != UCS_OK) {
        return status;
    }

    if (chime_order_is_flushed(conn)) {
        tx->in_unflushed_list = false;
        ucs_list_del(&conn->in_unflushed);
        return UCS_OK;
    }

    /* Work that can no longer be flushed waits for a WQE that never comes, and so fails. */
    if (finish.completion != NULL) {
        uint32_t done_at = tx->dirty ? conn->qp->sends_posted + 1 : tx->flushed_at;

        chime_order_finish_at(conn, done_at, finish)->is_flush = true;
    }
    return UCS_INPROGRESS;
}

ucs_status_t chime_order_flush(chime_conn_t *conn, chime_finish_t finish)
{
    return conn->tx.in_unflushed_list ? flush(conn, false, finish) : UCS_OK;
}

ucs_status_t chime_order_check(chime_conn_t *conn, chime_finish_t finish)
{
    const bool only_checks = conn->tx.only_checks || chime_order_is_flushed(conn);

    chime_tx_mark_dirty(conn);
    /* Users' later work finds the connection clean, unless there is no room for the check. */
    conn->tx.only_checks = only_checks && chime_tx_has_room(conn, 0);
    return flush(conn, true, finish);
}

bool chime_order_may_have_lost(const chime_conn_t *conn)
{
    const uint32_t frames_sent = conn->tx.message_credits - (chime_tx_credits(conn) + 1);

    if (conn->tx.only_checks || chime_order_is_flushed(conn) ||
        (newest_proves_placement(conn) && conn->qp->sends_done == conn->qp->sends_posted)) {
        return false;
    }
    return !conn->rx.said_goodbye || conn->rx.frames_taken != frames_sent;
}

void chime_order_fence(chime_conn_t *conn)
{
    if (conn->state != CHIME_CONN_OPEN || !conn->tx.in_unflushed_list) {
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
    post_probe(conn, 0);
    conn->tx.next_flags |= CHIME_WR_FENCE;
    conn->tx.fence_writes = false;
}

void chime_order_cancel(chime_conn_t *conn, const void *owner)
{
    for (chime_buffer_t *buffer = conn->tx.oldest; buffer != NULL; buffer = buffer->next) {
        buffer->canceled |= buffer->owner == owner;
    }
}

void chime_order_disown(chime_conn_t *conn, const void *owner)
{
    for (chime_buffer_t *buffer = conn->tx.oldest; buffer != NULL; buffer = buffer->next) {
        uct_completion_t *completion = buffer->completion;

        if (buffer->owner != owner) {
            continue;
        }
        /* The user takes the completion as leave to reuse the memory. */
        if (completion != NULL && buffer->unpack == NULL && !buffer->is_flush &&
            conn->state != CHIME_CONN_CLOSING) {
            chime_qp_halt(conn->qp);
            chime_conn_fail(conn, UCS_ERR_CONNECTION_RESET,
                            "an endpoint was destroyed with zero-copy operations in flight");
        }
        buffer->completion = NULL;
        buffer->unpack = NULL;
        chime_complete(completion, UCS_ERR_CANCELED);
    }
}

void chime_order_abort(chime_conn_t *conn, ucs_status_t status)
{
    while (conn->tx.oldest != NULL) {
        chime_order_finish_oldest(&conn->tx, status);
    }
    conn->link->unsignalled_buffers -= conn->tx.unsignalled_buffers;
    conn->tx.unsignalled_buffers = 0;
}
