/* SPDX-License-Identifier: BSD-3-Clause */
/* The rare turns of sending. */
#include "link/rc/send.h"

void chime_send_close_frame(chime_conn_t *conn)
{
    chime_buffer_t *frame = conn->tx.frame;

    conn->tx.frame = NULL;
    chime_send_post_frame(conn->link->path, conn, frame, conn->tx.frame_length);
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
        chime_post_gather(conn->link->path, conn, wr, &sge, 1);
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
    chime_post_short(conn->link->path, conn, CHIME_SEND, &data);
}
