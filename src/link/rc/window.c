/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/rc/window.h"

#include "link/rc/send.h"

/*
 * A sender may be short of refill_batch + owed_limit - 2 credits for good. What is left, less its
 * reserved credits, must carry the largest message in small frames.
 */
#define SMALL_REFILL_BATCH 2
#define SMALL_OWED_LIMIT   4
#define FRAMES_FOR_LARGEST ((CHIME_LARGE_FRAME + CHIME_SMALL_FRAME - 1) / CHIME_SMALL_FRAME)
static_assert(CHIME_FIRST_CREDITS - (SMALL_REFILL_BATCH + SMALL_OWED_LIMIT - 2) >=
                  FRAMES_FOR_LARGEST + CHIME_RESERVED_CREDITS,
              "a small ring could stall");
static_assert(CHIME_MIN_DEPTH - (CHIME_MIN_DEPTH / 4 + CHIME_MIN_DEPTH / 2 - 2) >=
                  FRAMES_FOR_LARGEST + CHIME_RESERVED_CREDITS,
              "a window that is growing could stall");

static uint32_t window_for(const chime_conn_t *conn, uint32_t size)
{
    return size == CHIME_SMALL_FRAME ? CHIME_FIRST_CREDITS : conn->link->config.recv_depth;
}

/* Sets the size of the buffers that are posted from now on, and the pace that goes with it. */
static void set_size(chime_conn_t *conn, uint32_t size)
{
    chime_rx_t *rx = &conn->rx;
    bool small = size == CHIME_SMALL_FRAME;

    rx->size = rx->wanted_size = size;
    rx->refill_batch = small ? SMALL_REFILL_BATCH : window_for(conn, size) / 4;
    rx->owed_limit = small ? SMALL_OWED_LIMIT : window_for(conn, size) / 2;
    rx->refill_at = rx->consumed + rx->refill_batch;
}

void chime_window_start(chime_conn_t *conn)
{
    set_size(conn, CHIME_SMALL_FRAME);
    conn->rx.refill_at = conn->rx.refill_batch;
}

static void recycle(chime_rx_t *rx, chime_buffer_t *buffer)
{
    if (buffer->pool == NULL) {
        chime_buffer_push(&rx->spare_small, buffer);
    } else if (rx->size == CHIME_LARGE_FRAME) {
        chime_buffer_push(&rx->spare_large, buffer);
    } else {
        chime_pool_put(buffer);
    }
}

void chime_window_refill_resizing(chime_conn_t *conn)
{
    const chime_data_path_t *nic = conn->link->data_path;
    chime_rx_t *rx = &conn->rx;
    chime_buffer_t **spares = rx->size == CHIME_SMALL_FRAME ? &rx->spare_small : &rx->spare_large;

    while (rx->recycled != rx->consumed) {
        recycle(rx, rx->ring[rx->recycled++ & rx->mask]);
    }
    for (; rx->posted - rx->consumed < window_for(conn, rx->size); ++rx->owed) {
        chime_window_post(nic, conn, chime_buffer_pop(spares));
    }
    nic->recv_ring(conn->qp);
    rx->resizing = chime_ahead(rx->consumed, rx->resize_end) < 0;
}

static void return_spares(chime_rx_t *rx)
{
    while (rx->spare_large != NULL) {
        chime_pool_put(chime_buffer_pop(&rx->spare_large));
    }
}

static bool reserve_large_buffers(chime_conn_t *conn)
{
    chime_pool_t *pool = &conn->link->recv_buffers;

    for (unsigned missing = window_for(conn, CHIME_LARGE_FRAME); missing > 0; --missing) {
        if (pool->free == NULL &&
            (pool->max_count - pool->count < missing || !chime_pool_grow(pool, missing))) {
            return_spares(&conn->rx);
            return false;
        }
        chime_buffer_push(&conn->rx.spare_large, chime_pool_get(pool));
    }
    return true;
}

void chime_window_demote(chime_conn_t *conn)
{
    ucs_list_del(&conn->in_large_rings);
    conn->rx.wanted_size = CHIME_SMALL_FRAME;
    chime_conn_schedule(conn);
}

/* Asks for one large ring back, if its peer has been silent since that round. */
static void demote_one(chime_link_t *link, uint64_t since_round)
{
    chime_conn_t *conn, *silent = NULL;

    ucs_list_for_each(conn, &link->large_rings, in_large_rings) {
        chime_rx_t *rx = &conn->rx;

        if (rx->messages_seen != chime_window_messages(rx)) {
            rx->messages_seen = chime_window_messages(rx);
            rx->seen_in_round = link->promotion_round;
        } else if (silent == NULL && rx->seen_in_round <= since_round && !rx->resizing &&
                   rx->size == CHIME_LARGE_FRAME) {
            silent = conn;
        }
    }
    if (silent != NULL) {
        chime_window_demote(silent);
    }
}

void chime_window_consider_promotion(chime_conn_t *conn)
{
    chime_link_t *link = conn->link;
    chime_rx_t *rx = &conn->rx;
    uint64_t last_round = rx->seen_in_round;

    if (rx->wanted_size != rx->size) {
        return;
    }
    rx->messages_seen = chime_window_messages(rx);
    rx->seen_in_round = ++link->promotion_round;

    if (reserve_large_buffers(conn)) {
        rx->wanted_size = CHIME_LARGE_FRAME;
        ucs_list_add_tail(&link->large_rings, &conn->in_large_rings);
    } else {
        demote_one(link, last_round);
    }
}

/* A reserved credit goes only with a frame that returns some. */
static bool can_tell(const chime_conn_t *conn)
{
    return chime_tx_has_room(conn, 0) && chime_tx_credits(conn) >= (conn->rx.owed != 0 ? 0 : 1) &&
           !conn->tx.sent_close && !conn->tx.sent_goodbye;
}

void chime_window_tell(chime_conn_t *conn)
{
    chime_rx_t *rx = &conn->rx;

    if (rx->wanted_size != rx->size && can_tell(conn)) {
        chime_send_control(conn, CHIME_RECORD_RESIZE, rx->wanted_size);
        set_size(conn, rx->wanted_size);
        rx->resize_end = rx->posted;
        chime_window_refill_resizing(conn);
    }
    while ((rx->owed >= rx->owed_limit || chime_window_peer_shrinks(conn)) && can_tell(conn)) {
        chime_send_control(conn, CHIME_RECORD_EMPTY, 0);
    }
}

void chime_window_release(chime_conn_t *conn)
{
    chime_rx_t *rx = &conn->rx;

    if (rx->wanted_size == CHIME_LARGE_FRAME) {
        ucs_list_del(&conn->in_large_rings);
    }
    while (rx->recycled != rx->posted) {
        recycle(rx, rx->ring[rx->recycled++ & rx->mask]);
    }
    return_spares(rx);
}
