/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The send queue's books: room, credits, signalling, and what waits for a completion. `nic` is a
 * constant wherever speed matters, and the link's data path elsewhere.
 */
#ifndef CHIME_LINK_RC_POST_H
#define CHIME_LINK_RC_POST_H

#include "link/common/conn.h"

/* Buffers that may sit behind unsignalled WQEs: on one connection, and on all. */
#define CHIME_UNSIGNALLED_BUFFERS      8
#define CHIME_LINK_UNSIGNALLED_BUFFERS 16

/* Compared as distances, since a counter that was last set 2^31 WQEs ago looks new again. */
CHIME_INLINE bool chime_is_outstanding(const chime_qp_t *qp, uint32_t number)
{
    return qp->sends_posted - number < qp->sends_posted - qp->sends_done;
}

/* Users leave one WQE for a flush or for credits. */
CHIME_INLINE int chime_tx_room(const chime_conn_t *conn)
{
    if (chime_unlikely(conn->tx.awaits_reads) &&
        chime_is_outstanding(conn->qp, conn->tx.last_read)) {
        return -1;
    }
    return (int)conn->link->config.send_depth - 1 -
           chime_ahead(conn->qp->sends_posted, conn->qp->sends_done);
}

/*
 * Users leave two credits. Only a frame that returns credits may spend the first, so two sides can
 * never both be without: the last frame of each has given the other some. The second is for the
 * connection's last frame, a close or a goodbye.
 */
#define CHIME_RESERVED_CREDITS 2

CHIME_INLINE int chime_tx_credits(const chime_conn_t *conn)
{
    return chime_ahead(conn->tx.credits_end, conn->qp->sends_posted) - CHIME_RESERVED_CREDITS;
}

CHIME_INLINE bool chime_tx_has_room(const chime_conn_t *conn, unsigned wqes)
{
    return chime_conn_can_post(conn) && chime_tx_room(conn) >= (int)wqes;
}

CHIME_INLINE bool chime_tx_has_frames(const chime_conn_t *conn, unsigned frames)
{
    return chime_tx_has_room(conn, frames) && chime_tx_credits(conn) >= (int)frames;
}

CHIME_INLINE bool chime_tx_next_is_old(const chime_conn_t *conn)
{
    return chime_tx_credits(conn) + CHIME_RESERVED_CREDITS > (int)conn->tx.new_credits;
}

CHIME_INLINE uint32_t chime_tx_next_size(const chime_conn_t *conn)
{
    return chime_tx_next_is_old(conn) ? conn->tx.old_size : conn->tx.size;
}

/* At most how many frames a message of `length` bytes takes, header included. */
CHIME_INLINE unsigned chime_tx_frames_for(const chime_conn_t *conn, size_t length)
{
    return length <= chime_tx_next_size(conn) ? 1 : chime_div_up(length, CHIME_SMALL_FRAME);
}

/* Works out how many short operations may go before anything else has to be considered. */
CHIME_INLINE void chime_tx_update_limits(chime_conn_t *conn)
{
    chime_tx_t *tx = &conn->tx;
    uint32_t posted = conn->qp->sends_posted;
    int plain = 0;

    chime_assert(tx->frame == NULL || conn->link->batching);
    if (tx->dirty && tx->next_flags == 0 && chime_conn_can_post(conn)) {
        int before_signal =
            chime_ahead(tx->last_signalled + conn->link->signal_interval, posted) - 1;

        plain = MIN(before_signal, chime_tx_room(conn));
    }
    tx->plain_writes_end = posted + (tx->fence_writes ? 0 : plain);
    if (tx->streaming) {
        plain = MIN(plain, chime_ahead(tx->burst_end, posted));
    }
    tx->plain_sends_end = posted + (conn->rx.owed != 0 ? 0 : MIN(plain, chime_tx_credits(conn)));
}

/* Is the next WQE within such a limit? Posting never makes a limit wrong, only out of date. */
CHIME_INLINE bool chime_tx_is_within(const chime_conn_t *conn, uint32_t end)
{
    return chime_likely(chime_ahead(conn->qp->sends_posted, end) < 0);
}

/* May one WQE be posted with no other check? */
CHIME_INLINE bool chime_tx_is_plain(const chime_conn_t *conn, uint32_t end)
{
    return chime_tx_is_within(conn, end) && chime_likely(!conn->link->batching);
}

/* After a post, with the limit that the next of its kind will look at. */
CHIME_INLINE void chime_tx_renew_limits(chime_conn_t *conn, uint32_t end)
{
    if (!chime_tx_is_within(conn, end)) {
        chime_tx_update_limits(conn);
    }
}

/* Every user's operation calls this first, unless it is plain. */
CHIME_INLINE void chime_tx_mark_dirty(chime_conn_t *conn)
{
    if (chime_likely(conn->tx.dirty)) {
        return;
    }
    conn->tx.dirty = conn->tx.was_used = true;
    conn->tx.only_checks = false;
    /* One operation and a flush is a common pattern, which this spares a second WQE on RoCE. */
    conn->tx.next_flags |= CHIME_WR_SIGNAL;
    if (!conn->tx.in_unflushed_list) {
        conn->tx.in_unflushed_list = true;
        ucs_list_add_tail(&conn->link->unflushed, &conn->in_unflushed);
    }
}

/* Completes the flags of the WQE that is posted next, and enters it in the books. */
CHIME_INLINE void chime_tx_prepare(chime_conn_t *conn, chime_wr_t *wr)
{
    chime_link_t *link = conn->link;
    chime_tx_t *tx = &conn->tx;
    uint32_t number = conn->qp->sends_posted + 1;
    /* READs keep their order anyway. */
    unsigned kept = wr->opcode == CHIME_WR_READ ? CHIME_WR_FENCE : 0;

    chime_assert(chime_conn_can_post(conn) && tx->frame == NULL);
    chime_assert(chime_ahead(number, conn->qp->sends_done) <= (int)link->config.send_depth);
    chime_assert(wr->opcode != CHIME_WR_SEND ||
                 (chime_ahead(tx->credits_end, number) >= 0 && !tx->sent_close));

    wr->flags |= tx->next_flags & ~kept;
    tx->next_flags &= kept;
    if ((wr->flags & CHIME_WR_SIGNAL) || number - tx->last_signalled >= link->signal_interval) {
        wr->flags |= CHIME_WR_SIGNAL;
        tx->last_signalled = number;
        link->unsignalled_buffers -= tx->unsignalled_buffers;
        tx->unsignalled_buffers = 0;
    }
    if (wr->opcode != CHIME_WR_SEND) {
        ++tx->credits_end;
        if (wr->opcode != CHIME_WR_WRITE) {
            tx->last_read = number;
            tx->awaits_reads = false;
        }
    }
    if (link->batching) {
        wr->flags |= CHIME_WR_MORE;
        chime_conn_schedule(conn);
    }
}

/* At most tx.max_short bytes, and at least one. Keeps no books. */
CHIME_INLINE void chime_post_plain(const chime_data_path_t *nic, chime_conn_t *conn,
                                   const chime_wr_t *wr, const chime_inline_t *data)
{
    const chime_tx_t *tx = &conn->tx;

    if (nic->post_inline != NULL && (nic->always_inlines || tx->slots == NULL)) {
        nic->post_inline(conn->qp, wr, data);
    } else {
        char *slot = tx->slots + (size_t)(conn->qp->sends_posted & tx->slot_mask) * CHIME_SLOT_SIZE;
        struct ibv_sge sge = {(uintptr_t)slot, chime_inline_length(data), tx->slot_lkey};

        chime_inline_copy(slot, data);
        nic->post_gather(conn->qp, wr, &sge, 1);
    }
}

/* Every connection takes a slot's worth, so a constant length needs no test. */
CHIME_INLINE bool chime_tx_is_short(const chime_conn_t *conn, size_t length)
{
    return (__builtin_constant_p(length) && length <= CHIME_SLOT_SIZE) ||
           chime_likely(length <= conn->tx.max_short);
}

CHIME_INLINE void chime_post_short(const chime_data_path_t *nic, chime_conn_t *conn, chime_wr_t wr,
                                   const chime_inline_t *data)
{
    chime_tx_prepare(conn, &wr);
    chime_post_plain(nic, conn, &wr, data);
}

CHIME_INLINE void chime_post_gather(const chime_data_path_t *nic, chime_conn_t *conn, chime_wr_t wr,
                                    const struct ibv_sge *sges, unsigned count)
{
    chime_tx_prepare(conn, &wr);
    nic->post_gather(conn->qp, &wr, sges, count);
}

/* For a send buffer that the next WQE will hold. A few may wait for a later WQE's signal. */
CHIME_INLINE void chime_tx_lend(chime_conn_t *conn, chime_buffer_t *buffer)
{
    ++conn->link->unsignalled_buffers;
    if (++conn->tx.unsignalled_buffers >= CHIME_UNSIGNALLED_BUFFERS ||
        conn->link->unsignalled_buffers >= CHIME_LINK_UNSIGNALLED_BUFFERS) {
        conn->tx.next_flags |= CHIME_WR_SIGNAL;
    }
    chime_queue_add(&conn->tx.queue, buffer, conn->qp->sends_posted + 1);
}

/* Posts the start of a send buffer, and takes the buffer over. */
CHIME_INLINE void chime_post_buffer(const chime_data_path_t *nic, chime_conn_t *conn, chime_wr_t wr,
                                    chime_buffer_t *buffer, uint32_t length)
{
    if (nic->post_inline != NULL && length <= conn->tx.max_short) {
        chime_post_short(nic, conn, wr,
                         &(chime_inline_t){.bytes = buffer->data, .byte_count = length});
        chime_pool_put(buffer);
    } else {
        chime_tx_lend(conn, buffer);
        chime_post_gather(nic, conn, wr,
                          &(struct ibv_sge){(uintptr_t)buffer->data, length, buffer->lkey}, 1);
    }
}

/* The credits that are owed, as the field of a record that is about to be sent. */
CHIME_INLINE uint64_t chime_tx_take_credits(chime_conn_t *conn)
{
    uint64_t field = chime_field(CHIME_RECORD_CREDITS, conn->rx.owed);

    conn->rx.owed = 0;
    return field;
}

/* What a caller answers when a pool has no buffer: some come back, unless it never had any. */
CHIME_INLINE ucs_status_t chime_pool_status(const chime_pool_t *pool)
{
    return pool->count != 0 ? UCS_ERR_NO_RESOURCE : UCS_ERR_NO_MEMORY;
}

#endif
