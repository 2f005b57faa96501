/* SPDX-License-Identifier: BSD-3-Clause */
/* One-sided operations. None is empty. */
#ifndef CHIME_LINK_RC_RMA_H
#define CHIME_LINK_RC_RMA_H

#include "link/rc/order.h"

/* A READ longer than this goes in pieces, because several in flight fill a link better than one. */
#define CHIME_READ_PIECE (1U << 20)

/* One call may take half of the send queue. */
CHIME_INLINE unsigned chime_rma_max_pieces(const chime_link_t *link)
{
    return link->config.send_depth / 2;
}

/* For a transfer of more than one WQE. */
ucs_status_t chime_rma_in_pieces(chime_conn_t *conn, chime_wr_t wr, const struct ibv_sge *sges,
                                 size_t length, chime_finish_t finish);

/* Returns false if there is no room for that many WQEs. */
CHIME_INLINE bool chime_rma_begin(chime_conn_t *conn, chime_opcode_t opcode, unsigned wqes)
{
    if (wqes == 1 && chime_tx_is_plain(conn, conn->tx.plain_writes_end)) {
        return true;
    }
    chime_send_settle(conn);
    if (!chime_tx_has_room(conn, wqes + conn->tx.fence_writes)) {
        return false;
    }
    if (chime_unlikely(conn->tx.fence_writes) && opcode == CHIME_WR_WRITE) {
        chime_order_writes(conn);
    }
    chime_tx_mark_dirty(conn);
    return true;
}

/* The next WQE completes the user's operation. The pool of completions is ready. */
CHIME_INLINE void chime_rma_finish_with_next(chime_conn_t *conn, chime_finish_t finish)
{
    if (finish.completion != NULL) {
        conn->tx.next_flags |= CHIME_WR_SIGNAL;
        chime_queue_add_finish(&conn->tx.queue, &conn->link->completions,
                               conn->qp->sends_posted + 1, finish);
    }
}

/* The whole of the usual case, outside progress. */
CHIME_INLINE bool chime_write_plain(const chime_data_path_t *nic, chime_conn_t *conn,
                                    const chime_wr_t *wr, const void *bytes, unsigned length)
{
    if (!chime_tx_is_within(conn, conn->tx.plain_writes_end) || chime_unlikely(length == 0) ||
        !chime_tx_is_short(conn, length)) {
        return false;
    }
    ++conn->tx.credits_end;
    chime_post_plain(nic, conn, wr, &(chime_inline_t){.bytes = bytes, .byte_count = length});
    return true;
}

/* At most CHIME_LARGE_FRAME bytes. */
CHIME_INLINE ucs_status_t chime_write_short(const chime_data_path_t *nic, chime_conn_t *conn,
                                            chime_wr_t wr, const void *bytes, unsigned length)
{
    chime_pool_t *pool = &conn->link->send_buffers;

    if ((length > conn->tx.max_short && !chime_pool_ready(pool)) ||
        !chime_rma_begin(conn, wr.opcode, 1)) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (length <= conn->tx.max_short) {
        chime_post_short(nic, conn, wr, &(chime_inline_t){.bytes = bytes, .byte_count = length});
    } else {
        chime_buffer_t *buffer = chime_pool_get(pool);

        memcpy(buffer->data, bytes, length);
        chime_post_buffer(nic, conn, wr, buffer, length);
    }
    chime_tx_renew_limits(conn, conn->tx.plain_writes_end);
    return UCS_OK;
}

CHIME_INLINE ssize_t chime_write_packed(const chime_data_path_t *nic, chime_conn_t *conn,
                                        chime_wr_t wr, uct_pack_callback_t pack, void *arg)
{
    chime_pool_t *pool = &conn->link->send_buffers;
    chime_buffer_t *buffer;
    size_t length;

    if (!chime_pool_ready(pool) || !chime_rma_begin(conn, wr.opcode, 1)) {
        return UCS_ERR_NO_RESOURCE;
    }
    buffer = chime_pool_get(pool);
    length = pack(buffer->data, arg);
    if (chime_likely(length != 0)) {
        chime_post_buffer(nic, conn, wr, buffer, length);
    } else {
        chime_pool_put(buffer);
    }
    chime_tx_renew_limits(conn, conn->tx.plain_writes_end);
    return (ssize_t)length;
}

/* A READ or WRITE on the user's memory, of `length` bytes in all. */
CHIME_INLINE ucs_status_t chime_rma_gather(const chime_data_path_t *nic, chime_conn_t *conn,
                                           chime_wr_t wr, const struct ibv_sge *sges,
                                           unsigned count, size_t length, chime_finish_t finish)
{
    chime_link_t *link = conn->link;

    if (chime_unlikely(!chime_pool_ready(&link->completions))) {
        return UCS_ERR_NO_MEMORY;
    }
    if (chime_unlikely(length > link->nic->caps.max_message ||
                       (wr.opcode == CHIME_WR_READ && length > CHIME_READ_PIECE))) {
        return chime_rma_in_pieces(conn, wr, sges, length, finish);
    }
    if (!chime_rma_begin(conn, wr.opcode, 1)) {
        return UCS_ERR_NO_RESOURCE;
    }
    chime_rma_finish_with_next(conn, finish);
    chime_post_gather(nic, conn, wr, sges, count);
    chime_tx_renew_limits(conn, conn->tx.plain_writes_end);
    return UCS_INPROGRESS;
}

/* A READ or an atomic into a buffer of ours, which `unpack` is given when it is filled. */
CHIME_INLINE ucs_status_t chime_rma_fetch(const chime_data_path_t *nic, chime_conn_t *conn,
                                          chime_wr_t wr, uint32_t length,
                                          uct_unpack_callback_t unpack, void *arg,
                                          chime_finish_t finish)
{
    chime_pool_t *pool = &conn->link->read_buffers;
    chime_buffer_t *buffer;

    if (!chime_pool_ready(pool)) {
        return chime_pool_status(pool);
    }
    if (!chime_rma_begin(conn, wr.opcode, 1)) {
        return UCS_ERR_NO_RESOURCE;
    }
    buffer = chime_pool_get(pool);
    buffer->owner = finish.owner;
    buffer->completion = finish.completion;
    buffer->unpack = unpack;
    buffer->unpack_arg = arg;
    buffer->length = length;
    chime_queue_add(&conn->tx.queue, buffer, conn->qp->sends_posted + 1);

    wr.flags |= CHIME_WR_SIGNAL;
    chime_post_gather(nic, conn, wr,
                      &(struct ibv_sge){(uintptr_t)buffer->data, length, buffer->lkey}, 1);
    chime_tx_renew_limits(conn, conn->tx.plain_writes_end);
    return UCS_INPROGRESS;
}

/* An atomic whose result nobody wants. */
CHIME_INLINE ucs_status_t chime_rma_post_atomic(const chime_data_path_t *nic, chime_conn_t *conn,
                                                chime_wr_t wr)
{
    struct ibv_sge sink = chime_flush_sink(conn->link);

    if (!chime_rma_begin(conn, wr.opcode, 1)) {
        return UCS_ERR_NO_RESOURCE;
    }
    chime_post_gather(nic, conn, wr, &sink, 1);
    chime_tx_renew_limits(conn, conn->tx.plain_writes_end);
    return UCS_OK;
}

/* Would every kind of operation find room and credits? */
CHIME_INLINE bool chime_conn_takes_any(const chime_conn_t *conn)
{
    return chime_send_takes_any(conn) &&
           chime_tx_has_room(conn, chime_rma_max_pieces(conn->link) + 2);
}

#endif
