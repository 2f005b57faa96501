/* SPDX-License-Identifier: BSD-3-Clause */
/* What the link's owner does with a UD endpoint. */
#include "link/ud/state.h"

CHIME_INLINE void look(const chime_ud_t *ud, const chime_ud_ep_t *ep, chime_ud_view_t *view)
{
    *view = (chime_ud_view_t){.status = ep->status,
                              .has_room = ep->status == UCS_OK && !ep->unanswered &&
                                          chime_ud_ep_room(ep) >= CHIME_MESSAGE_ROOM,
                              .unreachable = ep->unroutable || ep->unanswered,
                              .unacknowledged =
                                  MAX(chime_ahead(ep->tx.owners_end, ep->tx.acknowledged), 0),
                              .why = ep->why,
                              .clock = ud->clock};
}

static chime_ud_ep_t *find_live(chime_ud_t *ud, uint64_t id)
{
    chime_ud_ep_t *ep = chime_ud_ep_newest(ud, id);

    return ep != NULL && ep->status == UCS_OK ? ep : NULL;
}

CHIME_INLINE void transmit_and_unlock(chime_ud_t *ud)
{
    chime_ud_stay_warm(ud);
    chime_ud_transmit(ud);
    pthread_mutex_unlock(&ud->lock);
}

bool chime_ud_next_news(chime_ud_t *ud, chime_ud_news_t *news)
{
    bool has_news;

    pthread_mutex_lock(&ud->lock);
    has_news = !ucs_list_is_empty(&ud->news);
    if (has_news) {
        chime_ud_ep_t *ep = ucs_list_head(&ud->news, chime_ud_ep_t, in_news);

        chime_delist(&ep->in_news);
        news->owner = ep->owner;
        news->is_silent = ep->liveness == CHIME_UD_WANTS_CHECK && ep->status == UCS_OK;
        if (news->is_silent) {
            ep->liveness = CHIME_UD_CHECKING;
            news->id = ep->id;
            news->address = ep->address;
        }
    }
    pthread_mutex_unlock(&ud->lock);
    return has_news;
}

static void judge(chime_ud_t *ud, chime_ud_ep_t *ep, const chime_failure_t *failure)
{
    ep->liveness = CHIME_UD_HEARD;
    if (!chime_ud_ep_is_silent(ud, ep) || failure->no_qp) {
        return;
    }
    if (failure->status == UCS_OK) {
        ep->liveness = CHIME_UD_CHECKED;
        ep->tx.heard_at = ud->clock;
        return;
    }
    ep->own_why = strdup(failure->why);
    chime_ud_ep_end(ud, ep,
                    failure->is_gone && ep->their_epoch != 0 ? UCS_ERR_CONNECTION_RESET
                                                             : failure->status,
                    ep->own_why != NULL ? ep->own_why : "it gives no sign of life");
}

void chime_ud_take_result(chime_ud_t *ud, uint64_t id, const chime_failure_t *failure)
{
    chime_ud_ep_t *ep;

    pthread_mutex_lock(&ud->lock);
    /* The peer's last acknowledgement may have come meanwhile. */
    chime_ud_poll(ud);
    ep = find_live(ud, id);
    if (ep != NULL && ep->liveness == CHIME_UD_CHECKING) {
        judge(ud, ep, failure);
    }
    transmit_and_unlock(ud);
}

void chime_ud_keep_alive(chime_ud_t *ud, uint64_t id)
{
    chime_ud_ep_t *ep;

    pthread_mutex_lock(&ud->lock);
    chime_ud_poll(ud);
    if ((ep = find_live(ud, id)) != NULL) {
        chime_ud_ep_keep_alive(ud, ep);
    }
    transmit_and_unlock(ud);
}

chime_ud_ep_t *chime_ud_attach(chime_ud_t *ud, uint64_t id, const chime_sockaddr_t *address,
                               uint32_t qp_number, chime_peer_t *owner, chime_ud_view_t *view)
{
    chime_ud_ep_t *ep;

    pthread_mutex_lock(&ud->lock);
    ep = find_live(ud, id);
    if (ep == NULL && !ud->broken) {
        ep = chime_ud_ep_open(ud, id, address, qp_number);
    }
    if (ep != NULL && (ep->unroutable || ep->unanswered)) {
        ep = NULL;
    }
    if (ep != NULL) {
        chime_assert(ep->owner == NULL);
        ep->owner = owner;
        ep->tx.owners_end = ep->tx.acknowledged;
        ep->tx.is_unwatched = false;
        look(ud, ep, view);
    }
    pthread_mutex_unlock(&ud->lock);
    return ep;
}

bool chime_ud_detach(chime_ud_t *ud, chime_ud_ep_t *ep)
{
    bool may_have_lost;

    pthread_mutex_lock(&ud->lock);
    ep->owner = NULL;
    may_have_lost = chime_ud_ep_may_have_lost(ep);
    pthread_mutex_unlock(&ud->lock);
    return may_have_lost;
}

void chime_ud_look(chime_ud_t *ud, const chime_ud_ep_t *ep, chime_ud_view_t *view)
{
    pthread_mutex_lock(&ud->lock);
    look(ud, ep, view);
    pthread_mutex_unlock(&ud->lock);
}

unsigned chime_ud_send(chime_ud_t *ud, chime_ud_ep_t *ep, const chime_pieces_t *pieces,
                       chime_ud_view_t *view)
{
    const unsigned count = pieces != NULL ? chime_fragment_count(pieces->length) : 1;
    chime_message_t *message = NULL;

    pthread_mutex_lock(&ud->lock);
    if (pieces != NULL && (message = chime_message_gather(&ud->spares, pieces)) == NULL) {
        pthread_mutex_unlock(&ud->lock);
        return 0;
    }
    if (chime_likely(ep->status == UCS_OK)) {
        chime_ud_ep_push(ud, ep, message);
        ep->tx.owners_end = ep->tx.next;
    } else {
        /* It has just ended, and the message is lost with the peer. */
        ep->undelivered |= message != NULL;
        ep->tx.owners_end = ep->tx.next + count;
        free(message);
    }
    look(ud, ep, view);
    transmit_and_unlock(ud);
    return count;
}

void chime_ud_ask(chime_ud_t *ud, chime_ud_ep_t *ep)
{
    pthread_mutex_lock(&ud->lock);
    if (ep->status == UCS_OK && ep->tx.acknowledged != ep->tx.next) {
        ep->tx.asks = true;
        chime_ud_ep_answer(ud, ep);
    }
    transmit_and_unlock(ud);
}

void chime_ud_reset(chime_ud_t *ud, chime_ud_ep_t *ep, const char *why)
{
    pthread_mutex_lock(&ud->lock);
    chime_ud_ep_end(ud, ep, UCS_ERR_CONNECTION_RESET, why);
    chime_ud_ep_answer(ud, ep);
    transmit_and_unlock(ud);
}

bool chime_ud_withdraw(chime_ud_t *ud, chime_ud_ep_t *ep, ucs_list_link_t *list)
{
    bool is_whole;

    pthread_mutex_lock(&ud->lock);
    is_whole = ep->status == UCS_OK && chime_ud_ep_withdraw(ud, ep, list);
    pthread_mutex_unlock(&ud->lock);
    return is_whole;
}

bool chime_ud_take_record(chime_ud_t *ud, const void *bytes, size_t length)
{
    const chime_datagram_t *datagram = bytes;
    const chime_ud_ep_t *ep;
    bool has_arrived;

    pthread_mutex_lock(&ud->lock);
    ep = chime_ud_receive(ud, datagram, length);
    has_arrived = ep != NULL && chime_ahead(ep->rx.expected, datagram->header.sequence) > 0;
    pthread_mutex_unlock(&ud->lock);
    chime_ud_catch_up(ud);
    return has_arrived;
}
