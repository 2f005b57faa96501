/* SPDX-License-Identifier: BSD-3-Clause */
/* Sending active messages. A call that does not return an error has taken the whole message. */
#ifndef CHIME_LINK_RC_SEND_H
#define CHIME_LINK_RC_SEND_H

#include "link/rc/post.h"
#include "link/rc/stream.h"

/* A short message always fits one frame. */
#define CHIME_MAX_SHORT (CHIME_SMALL_FRAME - CHIME_HEADER_SIZE)

#define CHIME_SEND ((chime_wr_t){.opcode = CHIME_WR_SEND})

/* Posts the frame that has been collecting messages. */
void chime_send_close_frame(chime_conn_t *conn);

/* Sends a message that the peer's next buffer cannot hold, and takes its buffer over. */
void chime_send_fragments(chime_conn_t *conn, chime_buffer_t *buffer, uint32_t length);

/* A record of chime's own, with what credits are owed. The caller has checked for room. */
void chime_send_control(chime_conn_t *conn, unsigned type, uint64_t word);

/* Copies a message that has waited for the connection. False if there is no room for it yet. */
bool chime_send_message(chime_conn_t *conn, const chime_message_t *message);

CHIME_INLINE void chime_send_post_frame(const chime_data_path_t *nic, chime_conn_t *conn,
                                        chime_buffer_t *frame, uint32_t length)
{
    chime_store64(frame->data, chime_load64(frame->data) | chime_tx_take_credits(conn));
    chime_post_buffer(nic, conn, CHIME_SEND, frame, length);
}

/* Whatever is posted next must come after the messages collected so far. */
CHIME_INLINE void chime_send_settle(chime_conn_t *conn)
{
    if (chime_unlikely(conn->tx.frame != NULL)) {
        chime_send_close_frame(conn);
    }
}

/* A place for a record in the open frame, or NULL. */
CHIME_INLINE char *chime_send_claim(chime_tx_t *tx, uint32_t length)
{
    uint32_t offset = chime_align_up(tx->frame_length, CHIME_HEADER_SIZE);

    if (tx->frame == NULL || offset + length > tx->frame_capacity) {
        return NULL;
    }
    tx->frame_length = offset + length;
    ++tx->joined;
    return tx->frame->data + offset;
}

CHIME_INLINE void chime_send_open_frame(chime_conn_t *conn, chime_buffer_t *buffer, uint32_t length,
                                        uint32_t capacity)
{
    conn->tx.frame = buffer;
    conn->tx.frame_length = length;
    conn->tx.frame_capacity = capacity;
    chime_conn_schedule(conn);
}

/* Sends the record in a send buffer, and takes the buffer over. The caller has the frames. */
CHIME_INLINE void chime_send_buffer(const chime_data_path_t *nic, chime_conn_t *conn,
                                    chime_buffer_t *buffer, uint32_t length)
{
    uint32_t capacity = chime_tx_next_size(conn);

    chime_tx_mark_dirty(conn);
    if (chime_unlikely(length > capacity)) {
        chime_send_fragments(conn, buffer, length);
    } else if (conn->link->batching) {
        chime_send_open_frame(conn, buffer, length, capacity);
        return;
    } else {
        chime_send_post_frame(nic, conn, buffer, length);
    }
    chime_tx_update_limits(conn);
}

/* The whole of the usual case, outside progress. `data` starts with the record's header. */
CHIME_INLINE bool chime_send_plain(const chime_data_path_t *nic, chime_conn_t *conn,
                                   const chime_inline_t *data)
{
    if (!chime_tx_is_within(conn, conn->tx.plain_sends_end) ||
        !chime_tx_is_short(conn, data->word_count * sizeof(uint64_t) + data->byte_count)) {
        return false;
    }
    chime_post_plain(nic, conn, &CHIME_SEND, data);
    return true;
}

CHIME_INLINE void chime_send_copy(char *to, const chime_inline_t *data)
{
    if (data->byte_count <= CHIME_SLOT_SIZE) {
        chime_inline_copy(to, data);
    } else {
        memcpy(to, data->words, data->word_count * sizeof(uint64_t));
        memcpy(to + data->word_count * sizeof(uint64_t), data->bytes, data->byte_count);
    }
}

/* At most CHIME_MAX_SHORT bytes after the header. */
CHIME_INLINE ucs_status_t chime_send_short(const chime_data_path_t *nic, chime_conn_t *conn,
                                           chime_inline_t data)
{
    chime_link_t *link = conn->link;
    uint32_t length = chime_inline_length(&data);
    char *place = chime_send_claim(&conn->tx, length);
    chime_buffer_t *buffer;

    if (place != NULL) {
        chime_send_copy(place, &data);
        return UCS_OK;
    }

    chime_send_settle(conn);
    if (!chime_tx_has_frames(conn, 1)) {
        return UCS_ERR_NO_RESOURCE;
    }

    if (length <= conn->tx.max_short && !link->batching && !chime_stream_collects(conn)) {
        chime_tx_mark_dirty(conn);
        data.words[0] |= chime_tx_take_credits(conn);
        chime_post_short(nic, conn, CHIME_SEND, &data);
        chime_tx_update_limits(conn);
        return UCS_OK;
    }

    if (!chime_pool_ready(&link->send_buffers)) {
        return UCS_ERR_NO_RESOURCE;
    }
    buffer = chime_pool_get(&link->send_buffers);
    chime_send_copy(buffer->data, &data);
    if (!link->batching && chime_stream_collects(conn)) {
        chime_tx_mark_dirty(conn);
        chime_send_open_frame(conn, buffer, length, chime_tx_next_size(conn));
        chime_stream_hold(conn);
    } else {
        chime_send_buffer(nic, conn, buffer, length);
    }
    return UCS_OK;
}

/* May a frame of any length be posted with no other check? */
CHIME_INLINE bool chime_send_frame_is_plain(const chime_conn_t *conn)
{
    return chime_tx_is_plain(conn, conn->tx.plain_sends_end) &&
           chime_likely(conn->tx.size == CHIME_LARGE_FRAME && !chime_tx_next_is_old(conn));
}

/* A message cannot be refused once it is packed, so this asks for what the largest would need. */
CHIME_INLINE bool chime_send_takes_any(const chime_conn_t *conn)
{
    unsigned frames = chime_tx_frames_for(conn, CHIME_LARGE_FRAME);

    /* The open frame has yet to take its credit, and the one after may be for a small buffer. */
    if (conn->tx.frame != NULL) {
        frames = 1 + (conn->tx.size == CHIME_LARGE_FRAME
                          ? frames
                          : chime_div_up(CHIME_LARGE_FRAME, CHIME_SMALL_FRAME));
    }
    return chime_tx_has_frames(conn, frames);
}

CHIME_INLINE ssize_t chime_send_packed(const chime_data_path_t *nic, chime_conn_t *conn, uint8_t id,
                                       uct_pack_callback_t pack, void *arg)
{
    const bool plain = chime_send_frame_is_plain(conn);
    chime_buffer_t *buffer;
    uint32_t length;
    char *place;
    size_t payload;

    if ((!plain && !chime_send_takes_any(conn)) || !chime_pool_ready(&conn->link->send_buffers)) {
        return UCS_ERR_NO_RESOURCE;
    }
    buffer = chime_pool_get(&conn->link->send_buffers);
    payload = pack(buffer->data + CHIME_HEADER_SIZE, arg);
    length = CHIME_HEADER_SIZE + payload;
    chime_store64(buffer->data, chime_record_header(id, payload));

    if (plain) {
        chime_post_buffer(nic, conn, CHIME_SEND, buffer, length);
        return (ssize_t)payload;
    }
    /* Beyond a small frame, the copy costs more than a WQE. */
    if (length <= CHIME_SMALL_FRAME && (place = chime_send_claim(&conn->tx, length)) != NULL) {
        memcpy(place, buffer->data, length);
        chime_pool_put(buffer);
    } else {
        chime_send_settle(conn);
        chime_send_buffer(nic, conn, buffer, length);
    }
    return (ssize_t)payload;
}

/*
 * Sends `header` and the user's `sges[1..count)`, `payload` bytes in all; sges[0] is for this
 * function. With a `count` of 0, or to a peer with small buffers, it copies them and returns
 * UCS_OK. It does so from `iov`, since an SGE's address means something to the device alone.
 */
CHIME_INLINE ucs_status_t chime_send_gather(const chime_data_path_t *nic, chime_conn_t *conn,
                                            uint8_t id, const void *header, unsigned header_length,
                                            const uct_iov_t *iov, struct ibv_sge *sges,
                                            unsigned count, uint32_t payload, chime_finish_t finish)
{
    uint32_t length = CHIME_HEADER_SIZE + header_length;
    chime_buffer_t *buffer;
    unsigned frames;

    chime_send_settle(conn);
    frames = chime_tx_frames_for(conn, CHIME_HEADER_SIZE + payload);
    if (!chime_tx_has_frames(conn, frames) || !chime_pool_ready(&conn->link->send_buffers)) {
        return UCS_ERR_NO_RESOURCE;
    }
    buffer = chime_pool_get(&conn->link->send_buffers);
    chime_store64(buffer->data, chime_record_header(id, payload));
    chime_copy_short(buffer->data + CHIME_HEADER_SIZE, header, header_length);

    if (chime_unlikely(frames > 1 || count == 0)) {
        for (; length < CHIME_HEADER_SIZE + payload; ++iov) {
            if (iov->length * iov->count != 0) {
                memcpy(buffer->data + length, iov->buffer, iov->length * iov->count);
                length += iov->length * iov->count;
            }
        }
        chime_send_buffer(nic, conn, buffer, length);
        return UCS_OK;
    }

    chime_store64(buffer->data, chime_record_header(id, payload) | chime_tx_take_credits(conn));
    sges[0] = (struct ibv_sge){(uintptr_t)buffer->data, length, buffer->lkey};
    if (finish.completion != NULL) {
        buffer->owner = finish.owner;
        buffer->completion = finish.completion;
        conn->tx.next_flags |= CHIME_WR_SIGNAL;
    }
    chime_tx_mark_dirty(conn);
    chime_tx_lend(conn, buffer);
    chime_post_gather(nic, conn, CHIME_SEND, sges, count);
    chime_tx_renew_limits(conn, conn->tx.plain_sends_end);
    return UCS_INPROGRESS;
}

#endif
