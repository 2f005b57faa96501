/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The receive window: which buffers a connection has posted, and the credits for them. It begins
 * with a small ring of its own. A peer that sends much earns a large ring, of the link's buffers.
 */
#ifndef CHIME_LINK_RC_WINDOW_H
#define CHIME_LINK_RC_WINDOW_H

#include "base/barrier.h"
#include "link/rc/post.h"

/* A small ring is considered for promotion each time it has taken this many frames. */
#define CHIME_PROMOTION_FRAMES 32

/* For a connection whose first receives are posted. Some may be consumed already. */
void chime_window_start(chime_conn_t *conn);

/* Refills while buffers of the old size are still coming back. */
void chime_window_refill_resizing(chime_conn_t *conn);

void chime_window_consider_promotion(chime_conn_t *conn);

/* Asks for the large buffers back. They are all posted, and no change is under way. */
void chime_window_demote(chime_conn_t *conn);

/* Sends what the peer should know, as far as room and credits allow. */
void chime_window_tell(chime_conn_t *conn);

/* Gives the link its large buffers back. The QP is stopped. */
void chime_window_release(chime_conn_t *conn);

CHIME_INLINE void chime_window_post(const chime_data_path_t *nic, chime_conn_t *conn,
                                    chime_buffer_t *buffer)
{
    chime_rx_t *rx = &conn->rx;

    rx->ring[rx->posted++ & rx->mask] = buffer;
    nic->post_recv(conn->qp, buffer->data, rx->size, buffer->lkey);
}

CHIME_INLINE uint32_t chime_window_messages(const chime_rx_t *rx)
{
    return rx->consumed - rx->control_frames;
}

/* Posts the consumed buffers again. */
CHIME_INLINE void chime_window_refill(const chime_data_path_t *nic, chime_conn_t *conn)
{
    chime_rx_t *rx = &conn->rx;

    /* What handlers read from the buffers, before the device may write them again. */
    chime_from_device_barrier();

    if (chime_unlikely(rx->resizing)) {
        chime_window_refill_resizing(conn);
    } else {
        chime_buffer_t **ring = rx->ring;
        chime_qp_t *qp = conn->qp;
        const uint32_t mask = rx->mask, size = rx->size, end = rx->consumed;
        const uint32_t window = rx->posted - rx->recycled;

        /* In a full ring, each buffer's place comes round again by itself. */
        for (uint32_t index = rx->recycled; window <= mask && index != end; ++index) {
            ring[(index + window) & mask] = ring[index & mask];
        }
        for (uint32_t index = rx->recycled; index != end; ++index) {
            const chime_buffer_t *buffer = ring[index & mask];

            nic->post_recv(qp, buffer->data, size, buffer->lkey);
        }
        nic->recv_ring(qp);
        rx->owed += end - rx->recycled;
        rx->recycled = end;
        rx->posted = end + window;

        if (size == CHIME_SMALL_FRAME &&
            chime_window_messages(rx) - rx->messages_seen >= CHIME_PROMOTION_FRAMES) {
            chime_window_consider_promotion(conn);
        }
    }
    rx->refill_at = rx->consumed + rx->refill_batch;
}

/* The peer wants its large buffers back, and only a frame for each can give them. */
CHIME_INLINE bool chime_window_peer_shrinks(const chime_conn_t *conn)
{
    return conn->tx.old_size > conn->tx.size && chime_tx_next_is_old(conn);
}

CHIME_INLINE bool chime_window_has_news(const chime_conn_t *conn)
{
    return conn->rx.owed >= conn->rx.owed_limit || conn->rx.wanted_size != conn->rx.size ||
           chime_window_peer_shrinks(conn);
}

#endif
