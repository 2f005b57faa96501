/* SPDX-License-Identifier: BSD-3-Clause */
/* The peer's state machine. */
#include "link/peer.h"

#include "base/clock.h"
#include "link/cm/cm.h"
#include "link/operations.h"
#include "link/ownership.h"
#include "link/rc/lifetime.h"

#include <inttypes.h>
#include <stdio.h>

/* A connection is kept this long for the operation that it was made for. */
#define FIRST_USE_SECONDS 0.1

/* Until the first liveness check: of a peer that owes a record, and of one with no connection. */
#define REPLY_SECONDS 1.0
#define IDLE_SECONDS  2.0

static void set_state(chime_peer_t *peer, chime_peer_state_t state)
{
    static const char *const names[] = {"idle",  "on UD",   "connecting",
                                        "on RC", "closing", "failed"};
    chime_user_t *user;

    if (state == peer->state) {
        return;
    }
    /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it takes a list's head for a peer */
    ucs_debug("%s: peer %#" PRIx64 " at %s: %s -> %s", peer->link->nic->device.name, peer->id,
              chime_sockaddr_name(&peer->address).text, names[peer->state], names[state]);
    chime_assert(peer->state != CHIME_PEER_FAILED && chime_link_is_owned(peer->link));
    if (peer->state == CHIME_PEER_ON_RC) {
        ucs_list_for_each(user, &peer->users, in_users) {
            chime_user_block(user);
        }
    }
    peer->state = state;
}

void chime_peer_notify(chime_peer_t *peer)
{
    ucs_list_del(&peer->in_news);
    ucs_list_add_tail(&peer->link->news, &peer->in_news);
    chime_events_raise(&peer->link->events);
    chime_events_wake(&peer->link->events);
}

static void fail_for(chime_peer_t *peer, ucs_status_t status, const char *why)
{
    chime_failure_t failure = {.status = status, .harmless = status == UCS_ERR_CONNECTION_RESET};

    snprintf(failure.why, sizeof(failure.why), "%s", why);
    chime_peer_fail(peer, &failure);
}

static void request(chime_peer_t *peer, chime_purpose_t purpose)
{
    if (peer->conn != NULL || (peer->has_requested &&
                               (peer->requested == purpose || purpose == CHIME_PURPOSE_OPTIONAL))) {
        return;
    }
    if (chime_cm_request(peer->link, purpose, peer->id, peer->token, &peer->address)) {
        peer->has_requested = true;
        peer->requested = purpose;
    } else if (purpose == CHIME_PURPOSE_REQUIRED) {
        fail_for(peer, UCS_ERR_NO_MEMORY, "there is no memory to connect to it");
    }
}

static void begin_connecting(chime_peer_t *peer)
{
    set_state(peer, CHIME_PEER_CONNECTING);
    request(peer, CHIME_PURPOSE_REQUIRED);
}

void chime_peer_choose_route(chime_peer_t *peer)
{
    chime_ud_t *ud = peer->link->ud;

    if (ud != NULL && peer->datagram_qp != 0 && peer->may_use_ud) {
        peer->ud_ep =
            chime_ud_attach(ud, peer->id, &peer->address, peer->datagram_qp, peer, &peer->ud_view);
    }
    if (peer->ud_ep != NULL) {
        set_state(peer, CHIME_PEER_ON_UD);
    } else {
        begin_connecting(peer);
    }
}

void chime_peer_need_rc(chime_peer_t *peer)
{
    peer->needs_rc = peer->state != CHIME_PEER_ON_RC;
    if (peer->state == CHIME_PEER_IDLE || peer->state == CHIME_PEER_ON_UD) {
        chime_peer_ask_ud(peer);
        begin_connecting(peer);
    }
}

void chime_peer_offer_rc(chime_peer_t *peer)
{
    request(peer, CHIME_PURPOSE_OPTIONAL);
}

/* Returns whether a message is not known to have arrived. */
static bool leave_ud(chime_peer_t *peer)
{
    const bool may_have_lost = chime_ud_detach(peer->link->ud, peer->ud_ep);

    peer->backlogged += peer->ud_view.unacknowledged;
    peer->ud_view = (chime_ud_view_t){0};
    peer->ud_ep = NULL;
    return may_have_lost;
}

void chime_peer_fail(chime_peer_t *peer, const chime_failure_t *failure)
{
    chime_link_t *link = peer->link;

    if (peer->state == CHIME_PEER_FAILED) {
        return;
    }
    chime_peer_unlist(peer);
    set_state(peer, CHIME_PEER_FAILED);
    chime_count(link, lost_peers, 1);
    peer->failure = *failure;
    if (failure->is_gone && peer->was_reached) {
        peer->failure.status = UCS_ERR_CONNECTION_RESET;
        peer->failure.harmless = true;
    }

    if (link->ud != NULL) {
        /* If the whole interface has gone, this is how its UD endpoint finds out. */
        chime_ud_keep_alive(link->ud, peer->id);
    }
    if (peer->ud_ep != NULL) {
        chime_ud_look(link->ud, peer->ud_ep, &peer->ud_view);
        peer->failure.undelivered |= leave_ud(peer);
    }
    if (peer->conn != NULL) {
        chime_conn_end(peer->conn, failure->status, failure->why);
    } else {
        chime_peer_notify(peer);
    }
}

void chime_peer_notice_end(chime_peer_t *peer)
{
    const chime_conn_t *conn = peer->conn;

    if (conn == NULL || conn->state != CHIME_CONN_ENDED || peer->state == CHIME_PEER_FAILED) {
        return;
    }
    if (!chime_rc_ended_cleanly(conn)) {
        fail_for(peer, conn->failure.status, conn->failure.why);
    } else if (peer->state != CHIME_PEER_ON_UD) {
        set_state(peer, CHIME_PEER_CLOSING);
    }
}

void chime_peer_take_conn(chime_peer_t *peer, chime_conn_t *conn)
{
    chime_assert(peer->conn == NULL);
    peer->conn = conn;
    conn->peer = peer;
    peer->has_requested = false;
    peer->was_reached = true;
    if (peer->state == CHIME_PEER_IDLE) {
        set_state(peer, CHIME_PEER_CONNECTING);
    }
    if (conn->accepted) {
        chime_peer_expect(peer, REPLY_SECONDS);
    }
}

/* The connection's operations go before the peer's own. Those not done will end with its failure.
 */
static void inherit_operations(chime_peer_t *peer, chime_conn_t *conn, bool all_done)
{
    const uint32_t delivered = chime_peer_delivered(peer);
    chime_queue_t own;

    chime_queue_init(&own);
    while (peer->queue.oldest != NULL) {
        chime_buffer_t *entry = chime_queue_pop(&peer->queue);

        chime_queue_add(&own, entry, entry->done_at);
    }
    while (conn->tx.queue.oldest != NULL) {
        const bool is_done =
            all_done || chime_queue_has_done(&conn->tx.queue, conn->qp->sends_done);
        chime_buffer_t *entry = chime_queue_pop(&conn->tx.queue);

        if (entry->owner == NULL) {
            chime_pool_put(entry);
        } else {
            chime_queue_add(&peer->queue, entry, delivered + !is_done);
        }
    }
    while (own.oldest != NULL) {
        chime_buffer_t *entry = chime_queue_pop(&own);

        chime_queue_add(&peer->queue, entry, entry->done_at);
    }
    chime_enlist(&peer->link->unflushed_peers, &peer->in_unflushed);
}

/* The link may have seen only flushed work, and the connection manager the reason. */
static void complete_failure(chime_peer_t *peer, const chime_conn_t *conn)
{
    chime_failure_t *failure = &peer->failure;
    const size_t length = strlen(failure->why);

    if (conn->cm.why_broken != NULL && strcmp(failure->why, conn->cm.why_broken) != 0) {
        snprintf(failure->why + length, sizeof(failure->why) - length, ": %s", conn->cm.why_broken);
    }
    failure->undelivered |= chime_order_may_have_lost(conn);
    if (!conn->tx.sent_close && !chime_order_is_placed(conn)) {
        chime_peer_await_rc(peer);
    }
}

static void end_closing(chime_peer_t *peer, const chime_conn_t *conn)
{
    if (!conn->was_greeting) {
        chime_count(peer->link, closed_by_agreement, 1);
        peer->may_use_ud = chime_order_all_taken(conn);
        peer->awaits_replies |= chime_order_frames_sent(conn) != 0;
        if (ucs_list_is_empty(&peer->backlog)) {
            peer->backlogged = 0;
        }
    }
    /* Whoever still needs a connection will say so again. */
    peer->needs_rc = false;
    if (peer->backlogged != 0) {
        begin_connecting(peer);
    } else {
        set_state(peer, peer->ud_ep != NULL ? CHIME_PEER_ON_UD : CHIME_PEER_IDLE);
        chime_peer_expect(peer, IDLE_SECONDS);
    }
}

void chime_peer_lose_conn(chime_peer_t *peer)
{
    chime_conn_t *conn = peer->conn;

    chime_peer_notice_end(peer);
    /* Only now is it certain that the peer's agreement is not among the last completions. */
    if (conn->tx.sent_close && !conn->rx.said_close) {
        fail_for(peer, conn->failure.status, conn->failure.why);
    }
    if (peer->state == CHIME_PEER_FAILED) {
        complete_failure(peer, conn);
    }
    inherit_operations(peer, conn, conn->tx.sent_close);
    peer->conn = NULL;
    conn->peer = NULL;
    if (peer->state != CHIME_PEER_FAILED) {
        end_closing(peer, conn);
    }
    chime_peer_notify(peer);
}

/* What UD has not delivered goes over a connection, before anything newer. */
static void fall_back_from_ud(chime_peer_t *peer)
{
    ucs_list_link_t records;

    ucs_diag("%s: datagrams do not reach %s, so it gets a connection", peer->link->nic->device.name,
             chime_sockaddr_name(&peer->address).text);
    ucs_list_head_init(&records);
    if (!chime_ud_withdraw(peer->link->ud, peer->ud_ep, &records)) {
        chime_messages_discard(&records);
        fail_for(peer, UCS_ERR_IO_ERROR, "its datagrams could not be moved to a connection");
        return;
    }
    chime_count(peer->link, fallbacks_from_ud, 1);
    chime_list_move(&records, &peer->backlog);
    chime_list_move(&peer->backlog, &records);
    leave_ud(peer);
    chime_peer_await_rc(peer);
    if (peer->state != CHIME_PEER_CLOSING) {
        begin_connecting(peer);
    }
}

void chime_peer_review_ud(chime_peer_t *peer)
{
    chime_ud_look(peer->link->ud, peer->ud_ep, &peer->ud_view);
    if (peer->ud_view.status != UCS_OK) {
        fail_for(peer, peer->ud_view.status, peer->ud_view.why);
    } else if (peer->ud_view.unreachable) {
        fall_back_from_ud(peer);
    }
}

/*
 * Datagrams that are acknowledged are in the receiver's inbox, which it empties before a
 * connection's first message. So nothing overtakes them.
 */
static void move_to_rc(chime_peer_t *peer)
{
    set_state(peer, CHIME_PEER_CONNECTING);
    if (peer->ud_view.unacknowledged != 0) {
        chime_peer_ask_ud(peer);
        return;
    }
    if (peer->ud_ep != NULL) {
        leave_ud(peer);
        chime_ud_cool(peer->link->ud);
    }
    if (!chime_peer_post_backlog(peer) ||
        (peer->queue.oldest != NULL && !chime_order_take_over(peer->conn, &peer->queue))) {
        return;
    }
    if (peer->is_fenced) {
        chime_order_fence(peer->conn);
    }
    peer->backlogged = 0;
    peer->is_fenced = false;
    set_state(peer, CHIME_PEER_ON_RC);
}

/* Or a shortage could close every connection before it has carried anything. */
static bool awaits_first_use(const chime_peer_t *peer)
{
    return (peer->needs_rc || peer->backlogged != 0) && !peer->conn->tx.was_used &&
           chime_seconds() - peer->conn->adopted_at < FIRST_USE_SECONDS;
}

static void close_if_asked(chime_peer_t *peer)
{
    chime_conn_t *conn = peer->conn;

    if (!conn->is_evicted && !conn->rx.said_close) {
        conn->state = peer->state == CHIME_PEER_ON_RC ? CHIME_CONN_OPEN : CHIME_CONN_SETTLING;
        return;
    }
    if (peer->state != CHIME_PEER_CLOSING) {
        if (awaits_first_use(peer)) {
            conn->polls_again = true;
            return;
        }
        set_state(peer, CHIME_PEER_CLOSING);
        chime_peer_expect(peer, REPLY_SECONDS);
    }
    chime_rc_close(conn);
}

static bool has_settling_conn(const chime_peer_t *peer)
{
    return peer->conn != NULL && peer->conn->state == CHIME_CONN_SETTLING;
}

/* A callback may give the peer a connection's worth of work, but cannot free it. */
static unsigned complete_operations(chime_peer_t *peer)
{
    unsigned count = 0;

    for (; peer->conn != NULL &&
           chime_queue_has_done(&peer->conn->tx.queue, peer->conn->qp->sends_done);
         ++count) {
        chime_queue_finish_oldest(&peer->conn->tx.queue, UCS_OK);
    }
    for (; chime_queue_has_done(&peer->queue, chime_peer_delivered(peer)); ++count) {
        chime_queue_finish_oldest(&peer->queue, UCS_OK);
    }
    return count;
}

static unsigned serve_users(chime_peer_t *peer)
{
    unsigned count = complete_operations(peer);

    if (!ucs_list_is_empty(&peer->waiters) && peer->state != CHIME_PEER_FAILED) {
        count += peer->link->upcalls->resume(peer->link, peer);
        /* A request has stopped for a reason of its own, and no news would come for it. */
        if (!ucs_list_is_empty(&peer->waiters) && peer->state != CHIME_PEER_ON_RC &&
            chime_peer_takes_any(peer)) {
            chime_peer_notify(peer);
        }
    }
    return count;
}

static void report_failure(chime_peer_t *peer)
{
    chime_link_t *link = peer->link;

    /* What arrived before the end is delivered. */
    if (link->ud != NULL) {
        chime_ud_catch_up(link->ud);
    }
    complete_operations(peer);
    while (peer->queue.oldest != NULL) {
        chime_queue_finish_oldest(&peer->queue, peer->failure.status);
    }
    peer->is_reported = true;
    peer->failure.harmless &= peer->backlogged == 0;
    peer->failure.undelivered |= !ucs_list_is_empty(&peer->backlog);
    peer->failure.undelivered &= !ucs_list_is_empty(&peer->users);
    link->upcalls->fail(link, peer, &peer->failure);
    chime_peer_free(peer);
}

static bool is_spent(const chime_peer_t *peer)
{
    return chime_list_is_empty(&peer->users) && peer->conn == NULL && !peer->has_requested &&
           chime_peer_is_settled(peer);
}

static bool needs_worker(const chime_peer_t *peer)
{
    return !chime_list_is_empty(&peer->users) || peer->queue.oldest != NULL ||
           peer->state == CHIME_PEER_FAILED ||
           (peer->conn != NULL && peer->conn->tx.queue.oldest != NULL);
}

unsigned chime_peer_advance(chime_peer_t *peer)
{
    chime_link_t *link = peer->link;
    unsigned count = 0;

    chime_peer_notice_end(peer);
    if (peer->is_auxiliary && ucs_list_is_empty(&peer->users) && peer->conn != NULL) {
        fail_for(peer, UCS_ERR_CONNECTION_RESET, "its endpoint was destroyed");
    }
    if (peer->ud_ep != NULL) {
        chime_peer_review_ud(peer);
    }
    if (has_settling_conn(peer)) {
        peer->conn->polls_again = false;
        chime_conn_schedule(peer->conn);
        if (peer->state == CHIME_PEER_ON_UD || peer->state == CHIME_PEER_CONNECTING) {
            move_to_rc(peer);
        }
    }

    if (link->in_background) {
        if (needs_worker(peer)) {
            chime_enlist(&link->deferred, &peer->in_news);
        }
    } else if (peer->state == CHIME_PEER_FAILED && peer->conn == NULL) {
        report_failure(peer);
        return 1;
    } else {
        count = serve_users(peer);
    }

    if (has_settling_conn(peer)) {
        close_if_asked(peer);
    } else if (peer->state != CHIME_PEER_FAILED && is_spent(peer)) {
        chime_peer_free(peer);
    }
    return count;
}

unsigned chime_peers_advance(chime_link_t *link)
{
    ucs_list_link_t taken;
    unsigned count = 0;

    ucs_list_head_init(&taken);
    if (!link->in_background) {
        chime_list_move(&taken, &link->deferred);
    }
    chime_list_move(&taken, &link->news);
    while (!ucs_list_is_empty(&taken)) {
        chime_peer_t *peer = ucs_list_head(&taken, chime_peer_t, in_news);

        chime_delist(&peer->in_news);
        count += chime_peer_advance(peer);
    }
    return count;
}
