/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/peer.h"

#include "link/cm/cm.h"
#include "link/progress.h"
#include "link/ud/ud.h"

#include <stdio.h>
#include <stdlib.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

#define AWAIT_SECONDS 1.0
#define AWAIT_STEP_US 100

/* NOLINTNEXTLINE: the analyzer cannot follow khash's flags */
KHASH_IMPL(chime_peers, uint64_t, chime_peer_t *, 1, kh_int64_hash_func, kh_int64_hash_equal)

static chime_peer_t *find_peer(const chime_link_t *link, uint64_t key)
{
    khiter_t slot = kh_get(chime_peers, &link->peers, key);

    return slot == kh_end(&link->peers) ? NULL : kh_val(&link->peers, slot);
}

static chime_peer_t *add_peer(chime_link_t *link, uint64_t key, const chime_sockaddr_t *address)
{
    chime_peer_t *peer = malloc(sizeof(*peer));
    int outcome = UCS_KH_PUT_FAILED;
    khiter_t slot = peer == NULL ? 0 : kh_put(chime_peers, &link->peers, key, &outcome);

    if (outcome == UCS_KH_PUT_FAILED) {
        free(peer);
        return NULL;
    }
    *peer = (chime_peer_t){.key = key, .address = *address};
    ucs_list_head_init(&peer->users);
    ucs_list_head_init(&peer->waiters);
    kh_val(&link->peers, slot) = peer;
    return peer;
}

/* From here on, a new endpoint to the same interface gets a new connection. */
static void unlist_peer(chime_link_t *link, const chime_peer_t *peer)
{
    kh_del(chime_peers, &link->peers, kh_get(chime_peers, &link->peers, peer->key));
}

chime_peer_t *chime_peer_get(chime_link_t *link, const chime_iface_address_t *iface, unsigned path,
                             bool may_be_quiet)
{
    const uint64_t key = iface->token | chime_field(CHIME_ID_PATH, path);
    const struct in6_addr ip = iface->device.ip;
    const chime_sockaddr_t address = chime_link_peer_address(link, &ip, iface->port);
    chime_peer_t *peer = find_peer(link, key);

    if (peer != NULL) {
        /* One that called us is known by the port that it called from. */
        peer->address = address;
        return peer;
    }

    peer = add_peer(link, key, &address);
    if (peer != NULL && !(may_be_quiet && chime_quiet_begin(link, peer, iface->datagram_qp)) &&
        !chime_cm_dial(link->cm, key, &address, false)) {
        unlist_peer(link, peer);
        free(peer);
        return NULL;
    }
    return peer;
}

chime_peer_t *chime_peer_open_private(chime_link_t *link, const chime_peer_t *shared)
{
    const uint64_t key = chime_private_key(link->address.token, ++link->private_peers, shared->key);
    chime_peer_t *peer = add_peer(link, key, &shared->address);

    if (peer == NULL) {
        return NULL;
    }
    peer->is_private = true;
    if (!chime_cm_dial_privately(link->cm, key, shared)) {
        unlist_peer(link, peer);
        free(peer);
        return NULL;
    }
    return peer;
}

void chime_peer_close_private(chime_peer_t *peer)
{
    if (peer->conn != NULL) {
        chime_conn_fail(peer->conn, UCS_ERR_CONNECTION_RESET, "its endpoint was destroyed");
    }
}

static void fail_peer(chime_link_t *link, chime_peer_t *peer, chime_failure_t *failure)
{
    peer->conn = NULL;
    if (link->datagrams != NULL) {
        chime_ud_lose_peer(link, peer, failure);
    }
    link->upcalls->fail(link, peer, failure);
    free(peer);
}

void chime_peer_fail(chime_link_t *link, chime_peer_t *peer, chime_failure_t *failure)
{
    if (peer->conn != NULL) {
        chime_conn_fail(peer->conn, failure->status, failure->why);
    }
    if (peer->conn == NULL) {
        unlist_peer(link, peer);
        fail_peer(link, peer, failure);
    }
}

void chime_conn_fail(chime_conn_t *conn, ucs_status_t status, const char *why)
{
    chime_link_t *link = conn->link;
    chime_peer_t *peer = conn->peer;

    if (conn->state == CHIME_CONN_CLOSING) {
        return;
    }
    ucs_debug("%s: closing QP %u to %s: %s", link->nic->device.name, conn->qp->number,
              chime_sockaddr_name(&conn->address).text, why);

    /* A call that came to nothing has cost our own users nothing, so they try in their turn. */
    if (peer != NULL && conn->state == CHIME_CONN_GREETING && !ucs_list_is_empty(&peer->users) &&
        chime_cm_dial(link->cm, peer->key, &peer->address, false)) {
        peer->conn = NULL;
        conn->peer = NULL;
    } else if (peer != NULL) {
        unlist_peer(link, peer);
    }

    if (conn->tx.frame != NULL) {
        chime_pool_put(conn->tx.frame);
        conn->tx.frame = NULL;
    }
    conn->state = CHIME_CONN_CLOSING;
    conn->failure.status = status;
    conn->failure.harmless = status == UCS_ERR_CONNECTION_RESET && chime_order_is_flushed(conn);
    snprintf(conn->failure.why, sizeof(conn->failure.why), "%s", why);
    chime_tx_update_limits(conn);
    chime_cm_stop(link->cm, conn);
}

static void adopt(chime_conn_t *conn)
{
    chime_link_t *link = conn->link;
    chime_peer_t *peer;

    conn->state = conn->accepted ? CHIME_CONN_GREETING : CHIME_CONN_OPEN;
    chime_progress_warm(link, conn->link_cq);
    chime_conn_schedule(conn);
    if (conn->key == 0) {
        return;
    }

    /* The dialer opens a second connection for a key only after the first is broken. */
    peer = find_peer(link, conn->key);
    if (peer != NULL && peer->conn != NULL) {
        chime_conn_fail(peer->conn, UCS_ERR_CONNECTION_RESET, "the peer has connected anew");
        peer = find_peer(link, conn->key);
    }
    if (peer == NULL && (peer = add_peer(link, conn->key, &conn->address)) == NULL) {
        chime_conn_fail(conn, UCS_ERR_NO_MEMORY, "there is no memory for another peer");
        return;
    }
    peer->conn = conn;
    conn->peer = peer;
    if (peer->is_private && ucs_list_is_empty(&peer->users)) {
        chime_peer_close_private(peer);
    }
}

bool chime_conn_adopt_early(chime_conn_t *conn)
{
    if (!chime_events_withdraw(&conn->link->events, &conn->opened)) {
        return false;
    }
    adopt(conn);
    return true;
}

/* The note that ends the dial for that key, or NULL. It stays in the mailbox. */
static chime_event_t *find_answer(chime_link_t *link, uint64_t key)
{
    chime_event_t *note, *answer = NULL;

    chime_events_hold(&link->events);
    ucs_list_for_each(note, &link->events.notes, in_queue) {
        if (answer == NULL &&
            (note->kind == CHIME_EVENT_OPENED
                 ? chime_container_of(note, chime_conn_t, opened)->key == key
                 : note->kind == CHIME_EVENT_UNREACHABLE &&
                       chime_container_of(note, chime_dial_t, note)->key == key)) {
            answer = note;
        }
    }
    chime_events_release(&link->events);
    return answer;
}

void chime_peer_await(chime_link_t *link, const chime_peer_t *peer)
{
    const double deadline = chime_seconds() + AWAIT_SECONDS;
    chime_event_t *answer = NULL;

    while (peer->conn == NULL && (answer = find_answer(link, peer->key)) == NULL &&
           chime_seconds() < deadline) {
        usleep(AWAIT_STEP_US);
    }
    if (answer != NULL && answer->kind == CHIME_EVENT_OPENED) {
        chime_conn_adopt_early(chime_container_of(answer, chime_conn_t, opened));
    }
}

static void give_up(chime_conn_t *conn)
{
    /* What arrived before the end is delivered. */
    chime_progress_drain(conn->link, conn->link_cq);
    chime_conn_fail(conn, UCS_ERR_CONNECTION_RESET, conn->cm.why_broken);
}

static void retire(chime_conn_t *conn)
{
    if (conn->qp != NULL) {
        chime_progress_drain(conn->link, conn->link_cq);
    }
    conn->failure.undelivered = conn->peer != NULL && !ucs_list_is_empty(&conn->peer->users) &&
                                chime_order_may_have_lost(conn);
    chime_order_abort(conn, conn->failure.status);
    if (conn->peer != NULL) {
        fail_peer(conn->link, conn->peer, &conn->failure);
    }

    chime_window_release(conn);
    if (conn->scheduled) {
        ucs_list_del(&conn->in_scheduled);
    }
    if (conn->tx.in_unflushed_list) {
        ucs_list_del(&conn->in_unflushed);
    }
    chime_conn_free(conn);
}

static void fail_dial(chime_link_t *link, chime_dial_t *dial)
{
    chime_peer_t *peer = find_peer(link, dial->key);

    if (peer != NULL && peer->conn == NULL &&
        !(peer->quiet != NULL && chime_quiet_outlives(peer, &dial->failure))) {
        chime_peer_fail(link, peer, &dial->failure);
    }
    free(dial);
}

static void take_cq_event(chime_link_t *link, chime_link_cq_t *link_cq)
{
    link_cq->armed = false;
    chime_progress_warm(link, link_cq);
}

unsigned chime_link_read_mail(chime_link_t *link)
{
    unsigned count = 0;

    for (chime_event_t *note; (note = chime_event_queue_take(&link->events)) != NULL; ++count) {
        switch (note->kind) {
        case CHIME_EVENT_OPENED:
            adopt(chime_container_of(note, chime_conn_t, opened));
            break;
        case CHIME_EVENT_BROKEN:
            give_up(chime_container_of(note, chime_conn_t, broken));
            break;
        case CHIME_EVENT_STOPPED:
            retire(chime_container_of(note, chime_conn_t, stopped));
            break;
        case CHIME_EVENT_UNREACHABLE:
            fail_dial(link, chime_container_of(note, chime_dial_t, note));
            break;
        case CHIME_EVENT_DATAGRAMS:
            chime_ud_warm(link);
            break;
        default:
            take_cq_event(link, chime_container_of(note, chime_link_cq_t, event));
            break;
        }
    }
    return count;
}

void chime_link_say_goodbye(chime_link_t *link)
{
    chime_peer_t *peer;

    kh_foreach_value(&link->peers, peer, {
        chime_conn_t *conn = peer->conn;

        /* The last credit is kept for returning others, which no longer matters. */
        if (conn != NULL && chime_tx_has_room(conn, 1) && chime_tx_credits(conn) >= 0) {
            chime_send_control(conn, CHIME_RECORD_GOODBYE, chime_window_messages(&conn->rx));
            chime_order_check(conn, (chime_finish_t){0});
        }
    });
}

void chime_link_discard_peers(chime_link_t *link)
{
    chime_event_t *note;
    chime_peer_t *peer;

    while ((note = chime_event_queue_take(&link->events)) != NULL) {
        if (note->kind == CHIME_EVENT_UNREACHABLE) {
            free(chime_container_of(note, chime_dial_t, note));
        } else if (note->kind == CHIME_EVENT_STOPPED) {
            chime_conn_t *conn = chime_container_of(note, chime_conn_t, stopped);

            if (conn->state == CHIME_CONN_CLOSING) {
                free(conn->peer);
            }
            chime_conn_free(conn);
        }
    }
    kh_foreach_value(&link->peers, peer, free(peer));
    kh_destroy_inplace(chime_peers, &link->peers);
}
