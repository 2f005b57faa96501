/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A program that sends faster than its messages leave queues them, and queued messages share
 * WQEs. While that keeps paying, all but the first few sends of each burst collect in a frame. The
 * frame leaves when it is full, at the next progress call or other operation, or by the timer.
 */
#ifndef CHIME_LINK_RC_STREAM_H
#define CHIME_LINK_RC_STREAM_H

#include "link/common/conn.h"

/* Collecting pays if this many messages join frames between two reviews. */
#define CHIME_STREAM_BATCH 8
/* Sends that go alone after a review. */
#define CHIME_STREAM_BURST 4
/* Leaves the event thread some time to wake, within the 200 us that a frame may wait. */
#define CHIME_STREAM_SECONDS 180e-6

/* Should a short message open a frame, outside progress? */
CHIME_INLINE bool chime_stream_collects(const chime_conn_t *conn)
{
    return chime_unlikely(conn->tx.streaming) &&
           chime_ahead(conn->qp->sends_posted, conn->tx.burst_end) >= 0;
}

/* Sees to it that the frame just opened leaves, and that nothing overtakes it. */
void chime_stream_hold(chime_conn_t *conn);

/* Once the open frame is posted, at the end of a progress call or by the timer. */
CHIME_INLINE void chime_stream_review(chime_conn_t *conn)
{
    chime_tx_t *tx = &conn->tx;

    if (chime_unlikely(tx->held)) {
        tx->streaming = tx->held = false;
        __atomic_store_n(&conn->link->holds_frames, false, __ATOMIC_RELAXED);
    }
    if (tx->joined >= CHIME_STREAM_BATCH) {
        tx->streaming = true;
    }
    tx->joined = 0;
    tx->burst_end = conn->qp->sends_posted + CHIME_STREAM_BURST;
}

#endif
