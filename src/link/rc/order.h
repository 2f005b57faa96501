/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Completions, flush and fence. On iWARP a completed SEND or WRITE has only left; a flush READ, of
 * a word that every link offers, returns after they are placed.
 */
#ifndef CHIME_LINK_RC_ORDER_H
#define CHIME_LINK_RC_ORDER_H

#include "link/rc/send.h"

/* UCS_OK if all that users posted is placed and completed, else UCS_INPROGRESS or an error. */
ucs_status_t chime_order_flush(chime_conn_t *conn, chime_finish_t finish);

/* Is all that users posted placed? Their completions may have yet to run. */
bool chime_order_is_placed(const chime_conn_t *conn);

/* The same, and begins a flush if none is under way. */
bool chime_order_place(chime_conn_t *conn);

/* Has the peer's device answer, even if nothing was sent. Returns as a flush does. */
ucs_status_t chime_order_check(chime_conn_t *conn, chime_finish_t finish);

/* Empties a queue of the peer's: its entries end with a flush. False if there is no room yet. */
bool chime_order_take_over(chime_conn_t *conn, chime_queue_t *queue);

/* Those with messages. */
uint32_t chime_order_frames_sent(const chime_conn_t *conn);

/* Has the peer said that it took every message that was sent to it? */
bool chime_order_all_taken(const chime_conn_t *conn);

/* For a connection that has ended: is some user's data not known to have arrived? */
bool chime_order_may_have_lost(const chime_conn_t *conn);

/* Later operations act on the peer's memory after earlier ones. */
void chime_order_fence(chime_conn_t *conn);

/* Carries out a fence for the WRITE that comes next. Takes one WQE. */
void chime_order_writes(chime_conn_t *conn);

CHIME_INLINE struct ibv_sge chime_flush_sink(const chime_link_t *link)
{
    return (struct ibv_sge){(uintptr_t)link->flush_word.pages.address + CHIME_SLOT_SIZE,
                            sizeof(uint64_t), link->flush_word.mr.lkey};
}

/* The QP's sends_done has grown. Runs the users' completions. */
CHIME_INLINE void chime_order_advance(chime_conn_t *conn)
{
    while (chime_queue_has_done(&conn->tx.queue, conn->qp->sends_done)) {
        chime_queue_finish_oldest(&conn->tx.queue, UCS_OK);
    }
}

#endif
