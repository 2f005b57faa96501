/* SPDX-License-Identifier: BSD-3-Clause */
/* The rare turns of sending. */
#include "link/rc/send.h"

void chime_send_close_frame(chime_conn_t *conn)
{
    chime_buffer_t *frame = conn->tx.frame;

    chime_assume(frame->data != NULL);
    conn->tx.frame = NULL;
    chime_send_post_frame(conn->link->data_path, conn, frame, conn->tx.frame_length);
}

void chime_send_fragments(chime_conn_t *conn, chime_buffer_t *buffer, uint32_t length)
{
    chime_store64(buffer->data, chime_load64(buffer->data) | chime_tx_take_credits(conn));

    for (uint32_t offset = 0; offset < length;) {
        struct ibv_sge sge = {(uintptr_t)buffer->data + offset,
                              MIN(length - offset, chime_tx_next_size(conn)), buffer->lkey};
        chime_wr_t wr = CHIME_SEND;

        offset += sge.length;
        if (offset < length) {
            wr.flags = CHIME_WR_MORE;
        } else {
            chime_tx_lend(conn, buffer);
        }
        chime_post_gather(conn->link->data_path, conn, wr, &sge, 1);
    }
}

void chime_send_control(chime_conn_t *conn, unsigned type, uint64_t word)
{
    uint32_t length = type == CHIME_RECORD_EMPTY ? 0 : sizeof(word);
    chime_inline_t data = {
        .word_count = 1,
        .words = {chime_record_header(type, length) | chime_tx_take_credits(conn)},
        .bytes = &word,
        .byte_count = length,
    };

    --conn->tx.message_credits;
    chime_post_short(conn->link->data_path, conn, CHIME_SEND, &data);
}

bool chime_send_message(chime_conn_t *conn, const chime_message_t *message)
{
    const uint32_t length = CHIME_HEADER_SIZE + message->length;
    chime_pool_t *pool = &conn->link->send_buffers;
    char *place = chime_send_claim(&conn->tx, length);
    chime_buffer_t *buffer = NULL;

    if (place == NULL) {
        chime_send_settle(conn);
        if (!chime_tx_has_frames(conn, chime_tx_frames_for(conn, length))) {
            return false;
        }
        if (!chime_pool_ready(pool)) {
            conn->polls_again = true;
            return false;
        }
        buffer = chime_pool_get(pool);
        place = buffer->data;
    }
    chime_store64(place, chime_record_header(message->type, message->length));
    memcpy(place + CHIME_HEADER_SIZE, message->bytes, message->length);
    if (buffer != NULL) {
        chime_send_buffer(conn->link->data_path, conn, buffer, length);
    }
    return true;
}

void chime_stream_hold(chime_conn_t *conn)
{
    chime_link_t *link = conn->link;

    conn->tx.held = true;
    conn->tx.plain_sends_end = conn->tx.plain_writes_end = conn->qp->sends_posted;
    chime_events_wake(&link->events);

    /* The flag before the timer's state, which the timer clears before it reads the flag. */
    __atomic_store_n(&link->holds_frames, true, __ATOMIC_RELAXED);
    if (!__atomic_exchange_n(&link->frame_timer_is_set, true, __ATOMIC_ACQ_REL)) {
        chime_timer_within(&link->frame_timer, CHIME_STREAM_SECONDS);
    }
}
