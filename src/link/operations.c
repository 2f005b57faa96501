/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/operations.h"

#include "nic/control.h"

/* With the largest message on top, a new connection's first credits carry it all. */
#define BACKLOG_BYTES 4096U

/* A peer that is sent this many datagrams within that many seconds is offered a connection. */
#define MANY_DATAGRAMS   64
#define COUNTING_SECONDS 1.0

/* The type of a message in the backlog that holds one of these, and is never sent as a record. */
#define DEFERRED_ATOMIC UINT8_MAX

typedef struct {
    chime_wr_t wr;
    chime_buffer_t *fetch; /* its entry in the peer's queue, or NULL */
} deferred_atomic_t;

/* As a QP in error does, a failed peer takes work until its users are told. */
static bool has_backlog_room(const chime_peer_t *peer)
{
    return !peer->is_reported && peer->backlog_bytes < BACKLOG_BYTES;
}

static void add_to_backlog(chime_peer_t *peer, chime_message_t *message)
{
    ucs_list_add_tail(&peer->backlog, &message->in_list);
    peer->backlog_bytes += CHIME_HEADER_SIZE + message->length;
    chime_peer_await_rc(peer);
}

static bool takes_message(const chime_peer_t *peer)
{
    return peer->state == CHIME_PEER_ON_UD ? peer->ud_view.has_room : has_backlog_room(peer);
}

CHIME_INLINE bool find_room(chime_peer_t *peer)
{
    if (peer->state == CHIME_PEER_IDLE) {
        chime_peer_choose_route(peer);
    }
    if (peer->state == CHIME_PEER_ON_UD && !peer->ud_view.has_room) {
        chime_peer_review_ud(peer);
    }
    return takes_message(peer);
}

/* NULL is a keepalive. */
static ucs_status_t send_datagrams(chime_peer_t *peer, const chime_pieces_t *pieces)
{
    const unsigned count = chime_ud_send(peer->link->ud, peer->ud_ep, pieces, &peer->ud_view);
    const double now = peer->ud_view.clock;

    peer->accepted += count;
    peer->has_asked_ud = false;
    chime_enlist(&peer->link->unflushed_peers, &peer->in_unflushed);

    if (now - peer->counting_since >= COUNTING_SECONDS) {
        peer->counting_since = now;
        peer->recent_datagrams = 0;
    }
    peer->recent_datagrams += count;
    if (peer->recent_datagrams >= MANY_DATAGRAMS && now >= peer->may_request_at) {
        chime_peer_offer_rc(peer);
    }
    return count != 0 ? UCS_OK : UCS_ERR_NO_MEMORY;
}

CHIME_INLINE ucs_status_t send_with_room(chime_peer_t *peer, const chime_pieces_t *pieces)
{
    chime_message_t *message;

    chime_assert(peer->state != CHIME_PEER_ON_RC);
    if (peer->state == CHIME_PEER_ON_UD) {
        return send_datagrams(peer, pieces);
    }
    if ((message = chime_message_gather(&peer->link->spare_messages, pieces)) == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    add_to_backlog(peer, message);
    return UCS_OK;
}

ucs_status_t chime_peer_send(chime_peer_t *peer, const chime_pieces_t *pieces)
{
    return find_room(peer) ? send_with_room(peer, pieces) : UCS_ERR_NO_RESOURCE;
}

ssize_t chime_peer_send_packed(chime_peer_t *peer, uint8_t id, uct_pack_callback_t pack, void *arg)
{
    uint64_t packed[CHIME_MAX_PAYLOAD / sizeof(uint64_t)];
    chime_pieces_t pieces = {.id = id, .header = packed};
    ucs_status_t status;

    if (!find_room(peer)) {
        return UCS_ERR_NO_RESOURCE;
    }
    pieces.length = pieces.header_length = pack(packed, arg);
    status = send_with_room(peer, &pieces);
    return status == UCS_OK ? (ssize_t)pieces.length : status;
}

ucs_status_t chime_peer_defer_atomic(chime_peer_t *peer, chime_wr_t wr,
                                     uct_unpack_callback_t unpack, void *arg, chime_finish_t finish)
{
    chime_link_t *link = peer->link;
    deferred_atomic_t atomic = {.wr = wr};
    chime_message_t *message;

    chime_peer_need_rc(peer);
    if (!has_backlog_room(peer)) {
        return UCS_ERR_NO_RESOURCE;
    }
    /* A fetch takes its buffer when it is posted, from a pool that must have some by then. */
    if (unpack != NULL && !chime_pool_ready(&link->read_buffers)) {
        return chime_pool_status(&link->read_buffers);
    }
    if (!chime_pool_ready(&link->completions) ||
        (message = chime_message_new(&link->spare_messages, DEFERRED_ATOMIC, sizeof(atomic))) ==
            NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    add_to_backlog(peer, message);
    if (unpack != NULL) {
        atomic.fetch =
            chime_queue_add_finish(&peer->queue, &link->completions, peer->accepted, finish);
        atomic.fetch->unpack = unpack;
        atomic.fetch->unpack_arg = arg;
    }
    chime_message_append(message, &atomic, sizeof(atomic));
    return unpack != NULL ? UCS_INPROGRESS : UCS_OK;
}

static bool post_deferred_atomic(chime_peer_t *peer, const chime_message_t *message)
{
    chime_conn_t *conn = peer->conn;
    deferred_atomic_t atomic;
    chime_buffer_t *fetch;

    memcpy(&atomic, message->bytes, sizeof(atomic));
    fetch = atomic.fetch;
    if (fetch == NULL || fetch->canceled || fetch->unpack == NULL) {
        if (chime_rma_post_atomic(peer->link->data_path, conn, atomic.wr) != UCS_OK) {
            return false;
        }
    } else if (chime_rma_fetch(peer->link->data_path, conn, atomic.wr, sizeof(uint64_t),
                               fetch->unpack, fetch->unpack_arg,
                               (chime_finish_t){fetch->owner, fetch->completion}) ==
               UCS_INPROGRESS) {
        chime_queue_remove(&peer->queue, fetch);
        chime_queue_free_entry(fetch);
    } else {
        conn->polls_again = true;
        return false;
    }
    /* The backlog does not say where the user's fences were. */
    chime_order_fence(conn);
    return true;
}

bool chime_peer_post_backlog(chime_peer_t *peer)
{
    while (!ucs_list_is_empty(&peer->backlog)) {
        chime_message_t *message = ucs_list_head(&peer->backlog, chime_message_t, in_list);
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not see the list's head move on */
        const bool is_atomic = message->type == DEFERRED_ATOMIC;

        if (!(is_atomic ? post_deferred_atomic(peer, message)
                        : chime_send_message(peer->conn, message))) {
            return false;
        }
        if (is_atomic || message->type < CHIME_HANDLERS) {
            peer->backlog_bytes -= CHIME_HEADER_SIZE + message->length;
        }
        ucs_list_del(&message->in_list);
        chime_message_free(&peer->link->spare_messages, message);
    }
    return true;
}

void chime_peer_ask_ud(chime_peer_t *peer)
{
    if (peer->ud_view.unacknowledged != 0 && !peer->has_asked_ud) {
        peer->has_asked_ud = true;
        chime_ud_ask(peer->link->ud, peer->ud_ep);
    }
}

ucs_status_t chime_peer_flush(chime_peer_t *peer, chime_finish_t finish)
{
    chime_pool_t *pool = &peer->link->completions;

    if (chime_likely(peer->state == CHIME_PEER_ON_RC) || chime_peer_is_settled(peer)) {
        return peer->conn != NULL ? chime_order_flush(peer->conn, finish) : UCS_OK;
    }
    if (peer->is_reported) {
        return peer->failure.status;
    }
    if (finish.completion != NULL) {
        if (!chime_pool_ready(pool)) {
            return UCS_ERR_NO_MEMORY;
        }
        chime_queue_add_finish(&peer->queue, pool, peer->accepted, finish)->is_flush = true;
    }
    chime_peer_ask_ud(peer);
    return UCS_INPROGRESS;
}

ucs_status_t chime_peer_check(chime_peer_t *peer, chime_finish_t finish)
{
    if (peer->state == CHIME_PEER_ON_RC) {
        return chime_order_check(peer->conn, finish);
    }
    if (!find_room(peer) || peer->state == CHIME_PEER_FAILED) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (peer->state == CHIME_PEER_ON_UD) {
        send_datagrams(peer, NULL);
    } else {
        chime_peer_await_rc(peer);
    }
    return chime_peer_flush(peer, finish);
}

void chime_peer_fence(chime_peer_t *peer)
{
    if (peer->state == CHIME_PEER_ON_RC) {
        chime_order_fence(peer->conn);
    } else {
        peer->is_fenced = peer->backlogged != 0;
    }
}

void chime_peer_cancel(chime_peer_t *peer, const void *owner)
{
    chime_queue_cancel(&peer->queue, owner);
    if (peer->conn != NULL) {
        chime_queue_cancel(&peer->conn->tx.queue, owner);
    }
}

void chime_peer_disown(chime_peer_t *peer, const void *owner)
{
    chime_conn_t *conn = peer->conn;

    if (conn != NULL) {
        /* The user takes the completion as leave to reuse the memory. */
        if (chime_queue_uses_memory(&conn->tx.queue, owner, conn->qp->sends_done)) {
            chime_conn_end(conn, UCS_ERR_CONNECTION_RESET,
                           "an endpoint was destroyed with zero-copy operations in flight");
        }
        chime_queue_disown(&conn->tx.queue, owner);
    }
    chime_queue_disown(&peer->queue, owner);
}

bool chime_peer_invalidate(chime_peer_t *peer)
{
    const chime_failure_t failure = {
        .status = UCS_ERR_CONNECTION_RESET, .harmless = true, .why = "an endpoint was invalidated"};

    if (peer->state == CHIME_PEER_IDLE && !peer->was_reached) {
        return false;
    }
    if (peer->ud_ep != NULL) {
        chime_ud_reset(peer->link->ud, peer->ud_ep, "an endpoint was invalidated");
    }
    chime_peer_fail(peer, &failure);
    return true;
}

void chime_peer_connect(chime_peer_t *peer)
{
    if (peer->state != CHIME_PEER_ON_RC) {
        chime_peer_need_rc(peer);
        chime_peer_await_rc(peer);
    }
}

bool chime_peer_takes_any(const chime_peer_t *peer)
{
    chime_link_t *link = peer->link;

    if (peer->state != CHIME_PEER_ON_RC) {
        return peer->state != CHIME_PEER_FAILED && !peer->needs_rc && takes_message(peer) &&
               chime_peer_takes_flush(peer);
    }
    return chime_conn_takes_any(peer->conn) && !chime_pool_is_spent(&link->send_buffers) &&
           !chime_pool_is_spent(&link->read_buffers);
}

bool chime_peer_takes_flush(const chime_peer_t *peer)
{
    const chime_conn_t *conn = peer->conn;

    return conn == NULL || !chime_conn_can_post(conn) || chime_tx_has_room(conn, 0);
}

void chime_peer_add_waiter(chime_peer_t *peer, chime_user_t *user)
{
    ucs_list_add_tail(&peer->waiters, &user->in_waiters);
    if (peer->conn != NULL) {
        chime_conn_schedule_and_wake(peer->conn);
    }
}
