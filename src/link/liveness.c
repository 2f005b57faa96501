/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Peers whose death nothing else would show: one that owes a connection's first or last record,
 * and one that may owe a reply but has no connection.
 */
#include "link/peer.h"

#include "base/clock.h"
#include "link/cm/cm.h"
#include "link/rc/order.h"

#define SWEEP_SECONDS 0.25

static bool is_unheard(const chime_peer_t *peer)
{
    if (peer->conn != NULL) {
        return peer->conn->state == CHIME_CONN_GREETING || peer->state == CHIME_PEER_CLOSING;
    }
    /* UCP checks no endpoint that waits for its wire-up. */
    return peer->state == CHIME_PEER_IDLE && peer->awaits_replies &&
           !chime_list_is_empty(&peer->users);
}

void chime_peer_expect(chime_peer_t *peer, double seconds)
{
    peer->check_pause = seconds;
    peer->check_at = chime_seconds() + seconds;
    chime_enlist(&peer->link->unheard, &peer->in_unheard);
}

void chime_peers_check(chime_link_t *link)
{
    chime_peer_t *peer, *next;
    double now;

    if (ucs_list_is_empty(&link->unheard) || (now = chime_seconds()) < link->next_liveness_sweep) {
        return;
    }
    link->next_liveness_sweep = now + SWEEP_SECONDS;
    ucs_list_for_each_safe(peer, next, &link->unheard, in_unheard) {
        if (!is_unheard(peer)) {
            chime_delist(&peer->in_unheard);
        } else if (now >= peer->check_at && !peer->is_being_checked) {
            peer->is_being_checked =
                chime_cm_request(link, CHIME_PURPOSE_CHECK, peer->id, peer->token, &peer->address);
            /* On iWARP that check needs a QP, and this connection may have the last. */
            if (peer->conn != NULL && chime_conn_can_post(peer->conn)) {
                chime_order_check(peer->conn, (chime_finish_t){0});
                chime_conn_schedule(peer->conn);
            }
        }
    }
}

void chime_peer_take_check(chime_peer_t *peer, const chime_failure_t *failure)
{
    if (!peer->is_being_checked) {
        return;
    }
    peer->is_being_checked = false;
    if (!is_unheard(peer)) {
        return;
    }
    if (failure->status == UCS_OK || failure->no_qp) {
        chime_peer_expect(peer, 2 * peer->check_pause);
    } else {
        chime_peer_fail(peer, failure);
    }
}
