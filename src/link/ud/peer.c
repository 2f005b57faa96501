/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The worker's side of datagrams: quiet peers, and their move to a connection. A sender moves
 * once all its datagrams are acknowledged, which puts them in the receiver's inbox. The receiver
 * empties its inbox before a connection's first message. So nothing overtakes.
 */
#include "link/ud/state.h"

#include "base/clock.h"
#include "link/cm/cm.h"
#include "link/peer.h"

#include <stdio.h>
#include <stdlib.h>

/* A peer is busy if it is sent this many datagrams within that many seconds. */
#define BUSY_DATAGRAMS 64
#define BUSY_SECONDS   1.0

/* How long a refused QP is not asked for again: for a busy peer, and for an operation. */
#define BUSY_RETRY_SECONDS 10.0
#define NEED_RETRY_SECONDS 1.0

void chime_quiet_notify(chime_ud_t *all, const chime_ud_ep_t *circuit)
{
    if (circuit->quiet != NULL) {
        chime_enlist(&all->news, &circuit->quiet->in_news);
    }
}

static void look_again_soon(chime_quiet_t *quiet)
{
    pthread_mutex_lock(&quiet->all->lock);
    chime_enlist(&quiet->all->news, &quiet->in_news);
    chime_ud_stay_warm(quiet->all);
    pthread_mutex_unlock(&quiet->all->lock);
}

static void look(chime_quiet_t *quiet)
{
    if (quiet->circuit != NULL) {
        chime_quiet_look_at_room(quiet);
        quiet->ended = quiet->circuit->status != UCS_OK;
        quiet->unroutable = quiet->circuit->unroutable;
        quiet->acknowledged = quiet->circuit->tx.acknowledged;
    }
}

bool chime_quiet_begin(chime_link_t *link, chime_peer_t *peer, uint32_t qp_number)
{
    chime_quiet_t *quiet;

    if (link->datagrams == NULL || qp_number == 0 || (quiet = malloc(sizeof(*quiet))) == NULL) {
        return false;
    }
    *quiet = (chime_quiet_t){.all = link->datagrams, .peer = peer, .qp_number = qp_number};
    ucs_list_head_init(&quiet->in_news);
    ucs_list_head_init(&quiet->flushes);
    ucs_list_head_init(&quiet->in_unasked);
    ucs_list_add_tail(&link->datagrams->quiets, &quiet->in_quiets);
    peer->quiet = quiet;
    return true;
}

static void end(chime_quiet_t *quiet)
{
    chime_ud_t *all = quiet->all;

    pthread_mutex_lock(&all->lock);
    ucs_list_del(&quiet->in_news);
    if (quiet->circuit != NULL) {
        quiet->circuit->quiet = NULL;
        /* Nobody knows of it. */
        if (!quiet->used && quiet->circuit->their_epoch == 0) {
            chime_ud_ep_end(all, quiet->circuit, UCS_ERR_CANCELED, "it was never used");
        }
    }
    pthread_mutex_unlock(&all->lock);

    chime_quiet_drop_flushes(quiet);
    ucs_list_del(&quiet->in_unasked);
    ucs_list_del(&quiet->in_quiets);
    quiet->peer->quiet = NULL;
    free(quiet->refusal);
    free(quiet);
}

void chime_quiets_discard(chime_ud_t *all)
{
    chime_quiet_t *quiet, *next;

    ucs_list_for_each_safe(quiet, next, &all->quiets, in_quiets) {
        end(quiet);
    }
}

/* Returns false if memory is short. */
static bool dial(chime_quiet_t *quiet, chime_quiet_dial_t kind)
{
    const chime_peer_t *peer = quiet->peer;

    if (quiet->dial != CHIME_DIAL_NONE || peer->conn != NULL) {
        return true;
    }
    if (!chime_cm_dial(quiet->all->link->cm, peer->key, &peer->address,
                       kind == CHIME_DIAL_OPTIONAL)) {
        return false;
    }
    quiet->dial = kind;
    return true;
}

static ucs_status_t need_qp(chime_quiet_t *quiet)
{
    if (quiet->refusal != NULL && chime_seconds() - quiet->refused_at < NEED_RETRY_SECONDS) {
        if (quiet->refusal[0] != '\0') {
            ucs_error("%s: a put, get or atomic needs a connection to %s, but %s. Messages still "
                      "pass; UCX_RNDV_SCHEME=am sends large ones that way too.",
                      quiet->all->link->nic->device.name,
                      chime_sockaddr_name(&quiet->peer->address).text, quiet->refusal);
            quiet->refusal[0] = '\0';
        }
        return UCS_ERR_EXCEEDS_LIMIT;
    }
    quiet->needs_qp = dial(quiet, CHIME_DIAL_REQUIRED);
    return quiet->needs_qp ? UCS_ERR_NO_RESOURCE : UCS_ERR_NO_MEMORY;
}

bool chime_quiet_outlives(chime_peer_t *peer, const chime_failure_t *failure)
{
    chime_quiet_t *quiet = peer->quiet;
    const chime_quiet_dial_t failed = quiet->dial;

    quiet->dial = CHIME_DIAL_NONE;
    if (!quiet->needs_qp) {
        quiet->refused_at = chime_seconds();
        return true;
    }
    if (!failure->no_qp || quiet->needs_qp_for_all) {
        return false;
    }
    if (failed == CHIME_DIAL_OPTIONAL) {
        return dial(quiet, CHIME_DIAL_REQUIRED);
    }

    free(quiet->refusal);
    quiet->refusal = strdup(failure->why);
    quiet->refused_at = chime_seconds();
    quiet->needs_qp = false;
    look_again_soon(quiet);
    return quiet->refusal != NULL;
}

/* Returns false if the peer can have no circuit, or an earlier peer of that key still holds it. */
static bool attach(chime_quiet_t *quiet)
{
    chime_ud_t *all = quiet->all;
    const chime_peer_t *peer = quiet->peer;
    chime_ud_ep_t *circuit;

    pthread_mutex_lock(&all->lock);
    circuit = chime_ud_ep_find(all, peer->key);
    if (circuit == NULL && !all->broken) {
        circuit = chime_ud_ep_open(all, peer->key, &peer->address, quiet->qp_number);
    }
    if (circuit != NULL && circuit->quiet == NULL && !circuit->unroutable) {
        circuit->quiet = quiet;
        quiet->circuit = circuit;
        look(quiet);
        chime_ud_transmit(all);
    }
    pthread_mutex_unlock(&all->lock);
    return quiet->circuit != NULL;
}

/* For a peer that datagrams cannot reach, and that has been sent none. */
static ucs_status_t fall_back(chime_quiet_t *quiet)
{
    quiet->needs_qp_for_all = true;
    free(quiet->refusal);
    quiet->refusal = NULL;
    return need_qp(quiet);
}

static bool is_connected(const chime_peer_t *peer)
{
    return peer->conn != NULL && peer->conn->state == CHIME_CONN_OPEN;
}

static void move(chime_quiet_t *quiet)
{
    chime_link_t *link = quiet->all->link;

    chime_conn_schedule_and_wake(quiet->peer->conn);
    end(quiet);
    chime_ud_cool(link);
}

ucs_status_t chime_quiet_admit(chime_peer_t *peer, bool is_message)
{
    chime_quiet_t *quiet = peer->quiet;

    if (is_connected(peer) && !quiet->unflushed) {
        move(quiet);
        return UCS_OK;
    }
    if (quiet->needs_qp || (peer->conn != NULL && peer->conn->state != CHIME_CONN_GREETING)) {
        chime_quiet_ask(quiet);
        return UCS_ERR_NO_RESOURCE;
    }
    if (!is_message) {
        return need_qp(quiet);
    }
    if (quiet->circuit == NULL && !attach(quiet)) {
        return fall_back(quiet);
    }
    return quiet->has_room ? CHIME_BY_DATAGRAM : UCS_ERR_NO_RESOURCE;
}

void chime_quiet_count_sent(chime_quiet_t *quiet, unsigned datagrams, double now)
{
    if (now - quiet->busy_since >= BUSY_SECONDS) {
        quiet->busy_since = now;
        quiet->busy_count = 0;
    }
    quiet->busy_count += datagrams;
    if (quiet->busy_count >= BUSY_DATAGRAMS &&
        (quiet->refused_at == 0 || now - quiet->refused_at >= BUSY_RETRY_SECONDS)) {
        dial(quiet, CHIME_DIAL_OPTIONAL);
    }
}

bool chime_quiet_invalidate(chime_peer_t *peer)
{
    chime_quiet_t *quiet = peer->quiet;

    if (!quiet->used) {
        return false;
    }
    pthread_mutex_lock(&quiet->all->lock);
    chime_ud_ep_end(quiet->all, quiet->circuit, UCS_ERR_CONNECTION_RESET,
                    "an endpoint was invalidated");
    chime_ud_ep_answer(quiet->all, quiet->circuit);
    chime_ud_stay_warm(quiet->all);
    chime_ud_transmit(quiet->all);
    pthread_mutex_unlock(&quiet->all->lock);
    return true;
}

void chime_ud_lose_peer(chime_link_t *link, chime_peer_t *peer, chime_failure_t *failure)
{
    chime_ud_t *all = link->datagrams;
    chime_quiet_t *quiet = peer->quiet;
    chime_ud_ep_t *circuit;

    pthread_mutex_lock(&all->lock);
    chime_ud_poll(all);
    /* If the whole interface has gone, this is how its circuit finds out. */
    circuit = chime_ud_ep_find(all, peer->key);
    if (circuit != NULL) {
        chime_ud_ep_keep_alive(all, circuit);
    }
    if (quiet != NULL) {
        look(quiet);
        failure->undelivered |= quiet->circuit != NULL && chime_ud_ep_may_have_lost(quiet->circuit);
        quiet->needs_qp = true; /* the callbacks below may start nothing */
    }
    chime_ud_stay_warm(all);
    chime_ud_transmit(all);
    /* What arrived before the end is delivered. */
    chime_ud_deliver(all);
    pthread_mutex_unlock(&all->lock);

    if (quiet != NULL) {
        while (chime_quiet_finish_oldest(quiet, failure->status)) {
        }
        failure->harmless &= !quiet->unflushed;
        end(quiet);
    }
}

unsigned chime_ud_deliver(chime_ud_t *all)
{
    chime_message_t *message, *next;
    ucs_list_link_t taken;
    unsigned count = 0;

    if (ucs_list_is_empty(&all->inbox)) {
        return 0;
    }
    ucs_list_head_init(&taken);
    ucs_list_splice_tail(&taken, &all->inbox);
    ucs_list_head_init(&all->inbox);

    pthread_mutex_unlock(&all->lock);
    ucs_list_for_each(message, &taken, in_inbox) {
        const chime_handler_t *handler = &all->link->handlers[message->id];

        handler->callback(handler->arg, message->bytes, message->length, 0);
        ++count;
    }

    pthread_mutex_lock(&all->lock);
    ucs_list_for_each_safe(message, next, &taken, in_inbox) {
        chime_ud_ep_release(all, message);
    }
    chime_ud_stay_warm(all);
    return count;
}

static void fail(chime_quiet_t *quiet)
{
    const chime_ud_ep_t *circuit = quiet->circuit;
    chime_failure_t failure = {.status = circuit->status,
                               .harmless = circuit->status == UCS_ERR_CONNECTION_RESET};

    snprintf(failure.why, sizeof(failure.why), "%s", circuit->why);
    chime_peer_fail(quiet->all->link, quiet->peer, &failure);
}

static void act_on_news(chime_link_t *link, chime_peer_t *peer)
{
    chime_quiet_t *quiet;

    while (peer->quiet != NULL && chime_quiet_finish_oldest(peer->quiet, UCS_OK)) {
    }
    if ((quiet = peer->quiet) == NULL) {
        return;
    }

    if (is_connected(peer) && !quiet->unflushed) {
        move(quiet);
    } else if (!quiet->used && (quiet->ended || quiet->unroutable)) {
        if (fall_back(quiet) != UCS_ERR_NO_RESOURCE) {
            look_again_soon(quiet);
        }
    } else if (quiet->ended) {
        fail(quiet);
    } else if (!ucs_list_is_empty(&peer->waiters)) {
        link->upcalls->resume(link, peer);
        /* A request has stopped for a reason of its own, and no news would come for it. */
        if (!ucs_list_is_empty(&peer->waiters) && peer->quiet != NULL &&
            chime_quiet_admit(peer, true) == CHIME_BY_DATAGRAM) {
            look_again_soon(peer->quiet);
        }
    }
}

unsigned chime_quiets_advance(chime_ud_t *all)
{
    ucs_list_link_t taken;
    unsigned count = 0;

    ucs_list_head_init(&taken);
    ucs_list_splice_tail(&taken, &all->news);
    ucs_list_head_init(&all->news);

    for (; !ucs_list_is_empty(&taken); ++count) {
        chime_quiet_t *quiet = ucs_list_head(&taken, chime_quiet_t, in_news);
        chime_peer_t *peer = quiet->peer;

        chime_delist(&quiet->in_news);
        look(quiet);
        /* What came before a circuit's end is delivered before its users hear of that. */
        if (quiet->ended) {
            chime_ud_deliver(all);
        }
        pthread_mutex_unlock(&all->lock);
        act_on_news(all->link, peer);
        pthread_mutex_lock(&all->lock);
    }
    return count;
}
