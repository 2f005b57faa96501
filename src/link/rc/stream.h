/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A program that sends faster than its messages leave queues them, and queued messages share
 * WQEs. While that keeps paying, the link holds back all but the first few sends of each burst,
 * by answering NO_RESOURCE. It never delays what it has accepted.
 */
#ifndef CHIME_LINK_STREAM_H
#define CHIME_LINK_STREAM_H

#include "base/clock.h"
#include "link/common/conn.h"

/* Holding pays if this many messages join a frame in one progress call. */
#define CHIME_STREAM_BATCH 8
/* Sends that go alone between two progress calls. */
#define CHIME_STREAM_BURST 4
/* After this long the program is doing something else, and may not call progress soon. */
#define CHIME_STREAM_SECONDS 0.5e-3

/* Must a short message wait for the next progress call? */
CHIME_INLINE bool chime_stream_holds(chime_conn_t *conn)
{
    chime_tx_t *tx = &conn->tx;

    if (chime_likely(!tx->streaming) || conn->link->batching ||
        chime_ahead(conn->qp->sends_posted, tx->burst_end) < 0) {
        return false;
    }
    if (!tx->held) {
        tx->streaming = tx->held = chime_seconds() - tx->streamed_at < CHIME_STREAM_SECONDS;
        chime_conn_schedule_and_wake(conn);
    }
    return tx->held;
}

/* At the end of a progress call. */
CHIME_INLINE void chime_stream_review(chime_conn_t *conn)
{
    chime_tx_t *tx = &conn->tx;

    if (tx->joined >= CHIME_STREAM_BATCH) {
        tx->streaming = true;
        tx->streamed_at = chime_seconds();
    } else if (tx->held) {
        tx->streaming = false;
    }
    tx->joined = 0;
    tx->held = false;
    tx->burst_end = conn->qp->sends_posted + CHIME_STREAM_BURST;
}

#endif
