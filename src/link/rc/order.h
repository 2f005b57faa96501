/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Completions, flush and fence. On iWARP a completed SEND or WRITE has only left; a probe, which
 * is a READ of a word that every link offers, returns after they are placed.
 */
#ifndef CHIME_LINK_ORDER_H
#define CHIME_LINK_ORDER_H

#include "link/rc/send.h"

/* UCS_OK if all that users posted is placed, else UCS_INPROGRESS or an error. */
ucs_status_t chime_order_flush(chime_conn_t *conn, chime_finish_t finish);

bool chime_order_is_flushed(const chime_conn_t *conn);

/* Has the peer's device answer, even if nothing was sent. Returns as a flush does. */
ucs_status_t chime_order_check(chime_conn_t *conn, chime_finish_t finish);

/* For a connection that has ended: is some user's data not known to have arrived? */
bool chime_order_may_have_lost(const chime_conn_t *conn);

/* Later operations act on the peer's memory after earlier ones. */
void chime_order_fence(chime_conn_t *conn);

/* Carries out a fence for the WRITE that comes next. Takes one WQE. */
void chime_order_writes(chime_conn_t *conn);

/* The owner's outstanding operations will end as canceled. */
void chime_order_cancel(chime_conn_t *conn, const void *owner);

/*
 * Ends the owner's outstanding operations now, as canceled. If the device might go on to touch
 * the user's memory for one of them, that ends the connection.
 */
void chime_order_disown(chime_conn_t *conn, const void *owner);

/* Ends every outstanding operation with that status. The QP is stopped. */
void chime_order_abort(chime_conn_t *conn, ucs_status_t status);

CHIME_INLINE struct ibv_sge chime_probe_sink(const chime_link_t *link)
{
    return (struct ibv_sge){(uintptr_t)link->probe.pages.address + CHIME_SLOT_SIZE,
                            sizeof(uint64_t), link->probe.mr.lkey};
}

/* The pool of completions is ready. */
CHIME_INLINE chime_buffer_t *chime_order_finish_at(chime_conn_t *conn, uint32_t done_at,
                                                   chime_finish_t finish)
{
    chime_buffer_t *waiter = chime_pool_get(&conn->link->completions);

    waiter->owner = finish.owner;
    waiter->completion = finish.completion;
    chime_tx_await(conn, waiter, done_at);
    return waiter;
}

CHIME_INLINE void chime_complete(uct_completion_t *completion, ucs_status_t status)
{
    if (completion != NULL) {
        uct_completion_update_status(completion, status);
        if (--completion->count == 0) {
            completion->func(completion);
        }
    }
}

/* Ends the oldest outstanding operation. The user's callbacks may post. */
CHIME_INLINE void chime_order_finish_oldest(chime_tx_t *tx, ucs_status_t status)
{
    chime_buffer_t *buffer = chime_buffer_pop(&tx->oldest);
    uct_completion_t *completion = buffer->completion;

    if (tx->oldest == NULL) {
        tx->newest_link = &tx->oldest;
    }
    if (buffer->owner == NULL) {
        chime_pool_put(buffer);
        return;
    }

    if (chime_unlikely(buffer->canceled)) {
        status = UCS_ERR_CANCELED;
    } else if (buffer->unpack != NULL && status == UCS_OK) {
        buffer->unpack(buffer->unpack_arg, buffer->data, buffer->length);
    }
    buffer->owner = NULL;
    buffer->completion = NULL;
    buffer->unpack = NULL;
    buffer->canceled = buffer->is_flush = false;
    chime_pool_put(buffer);

    chime_complete(completion, status);
}

/* The QP's sends_done has grown. */
CHIME_INLINE void chime_order_advance(chime_conn_t *conn)
{
    chime_tx_t *tx = &conn->tx;

    while (tx->oldest != NULL && chime_ahead(conn->qp->sends_done, tx->oldest->done_at) >= 0) {
        chime_order_finish_oldest(tx, UCS_OK);
    }
}

#endif
