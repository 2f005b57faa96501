/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/rc/receive.h"

#include "link/rc/post.h"

#include <stdlib.h>

/* Stops new_credits from growing for ever. Far more than any window. */
#define MANY_CREDITS (1U << 20)

static bool stop_listening(chime_conn_t *conn, ucs_status_t status, const char *why)
{
    conn->rx.deaf = conn->rx.detour = true;
    chime_conn_end(conn, status, why);
    return false;
}

static bool refuse(chime_conn_t *conn, const char *why)
{
    return stop_listening(conn, UCS_ERR_IO_ERROR, why);
}

static ucs_status_t deliver(const chime_link_t *link, uint64_t header, void *payload,
                            unsigned flags)
{
    const chime_handler_t *handler = &link->handlers[chime_field_get(CHIME_RECORD_TYPE, header)];

    return handler->callback(handler->arg, payload, chime_field_get(CHIME_RECORD_LENGTH, header),
                             flags);
}

static void release_kept(uct_recv_desc_t *release, void *descriptor)
{
    chime_pool_put(chime_container_of(release, chime_buffer_t, release));
}

/* A message that has a large buffer to itself may be kept, while another can take its place. */
static void deliver_alone(chime_conn_t *conn, chime_buffer_t **slot, uint64_t header)
{
    chime_link_t *link = conn->link;
    chime_buffer_t *buffer = *slot;
    char *payload = buffer->data + CHIME_HEADER_SIZE;
    uct_recv_desc_t *release = &buffer->release;

    if (!link->lends_buffers || !chime_pool_ready(&link->recv_buffers)) {
        deliver(link, header, payload, 0);
        return;
    }

    /* Ready beforehand, since the handler may release the message before it returns. */
    release->cb = release_kept;
    memcpy(payload - link->config.headroom - sizeof(uct_recv_desc_t *), &release,
           sizeof(uct_recv_desc_t *));
    if (deliver(link, header, payload, UCT_CB_PARAM_FLAG_DESC) == UCS_INPROGRESS) {
        *slot = chime_pool_get(&link->recv_buffers);
    }
}

static bool take_credits(chime_conn_t *conn, uint32_t credits)
{
    chime_tx_t *tx = &conn->tx;

    if (chime_tx_credits(conn) + CHIME_RESERVED_CREDITS + credits > tx->max_credits) {
        return refuse(conn, "it gave more credits than it has buffers");
    }
    tx->credits_end += credits;
    tx->message_credits += credits;
    tx->new_credits = MIN(tx->new_credits + credits, MANY_CREDITS);
    chime_conn_schedule(conn);
    return true;
}

static bool take_resize(chime_conn_t *conn, uint64_t size)
{
    if ((size != CHIME_SMALL_FRAME && size != CHIME_LARGE_FRAME) || chime_tx_next_is_old(conn)) {
        return refuse(conn, "it announced an impossible buffer size");
    }
    conn->tx.old_size = conn->tx.size;
    conn->tx.size = size;
    conn->tx.new_credits = 0;
    chime_conn_schedule(conn);
    return true;
}

static bool assemble(chime_conn_t *conn, const char *bytes, size_t count)
{
    chime_rx_t *rx = &conn->rx;
    chime_message_t *message = rx->assembly;

    if (count > (size_t)message->length - message->filled) {
        return refuse(conn, "it sent a fragment past the end of its message");
    }
    rx->detour = !chime_message_append(message, bytes, count);
    if (!rx->detour) {
        rx->assembly = NULL;
        chime_message_deliver(conn->link->handlers, message);
        chime_message_free(&conn->link->spare_messages, message);
    }
    return false;
}

static bool begin_assembly(chime_conn_t *conn, uint64_t header, const char *bytes, size_t count)
{
    conn->rx.assembly =
        chime_message_new(&conn->link->spare_messages, chime_field_get(CHIME_RECORD_TYPE, header),
                          chime_field_get(CHIME_RECORD_LENGTH, header));
    if (conn->rx.assembly == NULL) {
        return stop_listening(conn, UCS_ERR_NO_MEMORY, "there is no memory to join its fragments");
    }
    return assemble(conn, bytes, count);
}

/* For all but a whole, small message with no credits. False if the frame has no more to read. */
static CHIME_NOINLINE bool receive_record(chime_conn_t *conn, char *record, const char *end)
{
    chime_buffer_t **slot = &conn->rx.ring[(conn->rx.consumed - 1) & conn->rx.mask];
    uint64_t header = chime_load64(record);
    unsigned type = chime_field_get(CHIME_RECORD_TYPE, header);
    uint32_t credits = chime_field_get(CHIME_RECORD_CREDITS, header);
    ptrdiff_t size = (ptrdiff_t)chime_field_get(CHIME_RECORD_LENGTH, header);
    char *payload = record + CHIME_HEADER_SIZE;
    bool is_first = record == (*slot)->data;

    if (payload > end || size > CHIME_MAX_PAYLOAD) {
        return refuse(conn, "it sent a malformed frame");
    }
    if (credits != 0 && !take_credits(conn, credits)) {
        return false;
    }

    if (type < CHIME_HANDLERS && size <= end - payload) {
        if (is_first && size == end - payload && (*slot)->pool != NULL && size > CHIME_NEVER_KEPT) {
            deliver_alone(conn, slot, header);
        } else {
            deliver(conn->link, header, payload, 0);
        }
        return true;
    }
    if (type < CHIME_HANDLERS && is_first) {
        return begin_assembly(conn, header, payload, end - payload);
    }

    if (type == CHIME_RECORD_DATAGRAM && size <= end - payload) {
        return conn->link->take_datagram(conn->link, payload, size) ||
               refuse(conn, "it sent a datagram that cannot be taken");
    }

    ++conn->rx.control_frames;
    if (type == CHIME_RECORD_EMPTY && size == 0) {
        return true;
    }
    if (type == CHIME_RECORD_RESIZE && size == sizeof(uint64_t) && size <= end - payload) {
        return take_resize(conn, chime_load64(payload));
    }
    if ((type == CHIME_RECORD_GOODBYE || type == CHIME_RECORD_CLOSE) && size == sizeof(uint64_t) &&
        size <= end - payload) {
        conn->rx.said_goodbye |= type == CHIME_RECORD_GOODBYE;
        conn->rx.said_close |= type == CHIME_RECORD_CLOSE;
        conn->rx.frames_taken = chime_load64(payload);
        chime_conn_unsettle(conn);
        return true;
    }
    return refuse(conn, "it sent a malformed frame");
}

void chime_receive_frame(chime_conn_t *conn, char *frame, uint32_t length)
{
    if (conn->rx.deaf) {
        return;
    }
    if (conn->rx.assembly != NULL) {
        assemble(conn, frame, length);
    } else {
        chime_receive_records(conn, frame, length);
    }
}

void chime_receive_records(chime_conn_t *conn, char *frame, uint32_t length)
{
    /* One test finds no credits, a handler's type, and a length that is never kept. */
    const uint64_t unusual = ~chime_record_header(CHIME_HANDLERS - 1, CHIME_NEVER_KEPT - 1);
    const chime_handler_t *handlers = conn->link->handlers;
    const char *end = frame + length;
    char *record = frame;

    do {
        uint64_t header = chime_load64(record);
        size_t size = chime_field_get(CHIME_RECORD_LENGTH, header);
        char *payload = record + CHIME_HEADER_SIZE;

        if (chime_likely((header & unusual) == 0 && payload + size <= end)) {
            const chime_handler_t *handler = &handlers[(uint32_t)header];

            handler->callback(handler->arg, payload, size, 0);
        } else if (!receive_record(conn, record, end)) {
            return;
        }
        record = payload + chime_align_up(size, CHIME_HEADER_SIZE);
    } while (record < end);
}
