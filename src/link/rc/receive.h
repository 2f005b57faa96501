/* SPDX-License-Identifier: BSD-3-Clause */
/* Taking frames apart. Whatever a peer sends, the worst outcome is that its connection ends. */
#ifndef CHIME_LINK_RC_RECEIVE_H
#define CHIME_LINK_RC_RECEIVE_H

#include "link/common/conn.h"

/* Up to this length, a copy is cheaper for the user than keeping the buffer. */
#define CHIME_NEVER_KEPT 2048U

/* For the connection's newest frame. The first is for any, the second needs rx.detour clear. */
void chime_receive_frame(chime_conn_t *conn, char *frame, uint32_t length);
void chime_receive_records(chime_conn_t *conn, char *frame, uint32_t length);

/* While rx.detour is set, the frame goes to `detour`, which may pass it to the first above. */
CHIME_INLINE void chime_receive(const chime_link_t *link, chime_conn_t *conn, uint32_t length,
                                void (*detour)(chime_conn_t *, char *, uint32_t))
{
    chime_rx_t *rx = &conn->rx;
    char *frame = rx->ring[rx->consumed & rx->mask]->data;
    const size_t size = (size_t)length - CHIME_HEADER_SIZE;
    /* A handler's id, if the frame is one whole message with no credits. */
    const uint64_t id = chime_load64(frame) - chime_record_header(0, size);

    chime_assert(rx->consumed != rx->posted);
    if (chime_unlikely(++rx->consumed == rx->refill_at)) {
        chime_conn_schedule(conn);
    }
    if (chime_unlikely(rx->detour)) {
        detour(conn, frame, length);
    } else if (chime_likely(id < CHIME_HANDLERS && size <= CHIME_NEVER_KEPT)) {
        const chime_handler_t *handler = &link->handlers[id];

        handler->callback(handler->arg, frame + CHIME_HEADER_SIZE, size, 0);
    } else {
        chime_receive_records(conn, frame, length);
    }
}

#endif
