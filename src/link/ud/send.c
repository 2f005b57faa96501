/* SPDX-License-Identifier: BSD-3-Clause */
/* Sending, resending and acknowledgements, over datagrams that may be lost or reordered. */
#include "link/ud/state.h"

#include <math.h>

#define WINDOW        CHIME_DATAGRAM_WINDOW
#define FIRST_PAUSE   0.012
#define LONGEST_PAUSE 0.25

/* Seconds between the keepalives of an endpoint that has long been idle: owned, and not. */
#define USED_KEEPALIVE   64
#define UNUSED_KEEPALIVE 1024

static uint64_t first_bits(unsigned count)
{
    return CHIME_BIT(count) - 1;
}

bool chime_ud_ep_may_have_lost(const chime_ud_ep_t *ep)
{
    for (uint32_t number = ep->tx.acknowledged; number != ep->tx.next; ++number) {
        if (ep->tx.messages[number % WINDOW] != NULL) {
            return true;
        }
    }
    return ep->undelivered;
}

/* Spread by the token, so that senders who overran a receiver together do not return together. */
static void wait_for_answer(chime_ud_t *ud, chime_ud_ep_t *ep, double pause)
{
    const double spread = (double)(ud->link->address.token >> 56) / 256;

    if (!ud->ticking) {
        ud->clock = chime_timer_clock(&ud->timer);
    }
    ep->tx.pause = MIN(pause, LONGEST_PAUSE);
    ep->tx.resend_at = ud->clock + ep->tx.pause * (1 + spread);
    ud->next_resend = MIN(ud->next_resend, ep->tx.resend_at);
}

void chime_ud_ep_push(chime_ud_t *ud, chime_ud_ep_t *ep, chime_message_t *message)
{
    if (ep->tx.acknowledged == ep->tx.next) {
        wait_for_answer(ud, ep, FIRST_PAUSE);
        ep->tx.heard_at = ud->clock;
    }
    if (message != NULL) {
        message->first = ep->tx.next;
        ep->idle_seconds = 0;
    }
    ep->tx.is_unwatched = false;
    for (unsigned left = message != NULL ? chime_fragment_count(message->length) : 1; left > 0;
         --left) {
        ep->tx.due |= CHIME_BIT(ep->tx.next - ep->tx.acknowledged);
        ep->tx.messages[ep->tx.next++ % WINDOW] = message;
    }
    chime_enlist(&ud->timed, &ep->in_timed);
    chime_ud_ep_make_ready(ud, ep);
}

static void resend(chime_ud_t *ud, chime_ud_ep_t *ep, uint64_t mask)
{
    ud->statistics->datagrams_resent += __builtin_popcountll(mask & ~ep->tx.due);
    ep->tx.due |= mask;
    chime_ud_ep_make_ready(ud, ep);
}

static void time_out(chime_ud_t *ud, chime_ud_ep_t *ep)
{
    const uint32_t outstanding = ep->tx.next - ep->tx.acknowledged;
    const double pause = ep->tx.pause;

    if (outstanding == 0) {
        /* The word that there is room again may have been lost. */
        if (chime_ud_ep_room(ep) != 0) {
            chime_ud_ep_push(ud, ep, NULL);
        }
    } else if (pause == FIRST_PAUSE) {
        resend(ud, ep, (first_bits(outstanding) & ~ep->tx.early) | 1);
    } else {
        /* The receiver may be overrun, so the rest wait until it has taken one. */
        resend(ud, ep, 1);
    }
    wait_for_answer(ud, ep, 2 * pause);
}

static void stop_resending(chime_ud_ep_t *ep)
{
    ep->unanswered = true;
    ep->tx.due = 0;
    chime_delist(&ep->in_timed);
}

static void note_silence(chime_ud_t *ud, chime_ud_ep_t *ep)
{
    if (ep->liveness == CHIME_UD_HEARD) {
        ep->liveness = CHIME_UD_WANTS_CHECK;
        chime_enlist(&ud->news, &ep->in_news);
    } else if (ep->liveness == CHIME_UD_CHECKED) {
        stop_resending(ep);
        chime_ud_ep_notify(ud, ep);
    }
}

void chime_ud_eps_tick(chime_ud_t *ud)
{
    chime_ud_ep_t *ep, *next;

    ud->next_resend = INFINITY;
    ucs_list_for_each_safe(ep, next, &ud->timed, in_timed) {
        if (ud->clock >= ep->tx.resend_at) {
            time_out(ud, ep);
        }
        ud->next_resend = MIN(ud->next_resend, ep->tx.resend_at);
        if (chime_ud_ep_is_silent(ud, ep)) {
            note_silence(ud, ep);
        }
    }
}

void chime_ud_ep_keep_alive(chime_ud_t *ud, chime_ud_ep_t *ep)
{
    if (ep->destination.ah != NULL && !ep->unanswered && ucs_list_is_empty(&ep->in_timed)) {
        chime_ud_ep_push(ud, ep, NULL);
        ep->tx.is_unwatched = chime_ud_ep_room(ep) >= CHIME_MESSAGE_ROOM;
    }
}

/* No connection tells of a peer's death, and UCP checks no endpoint that waits for its wire-up. */
void chime_ud_eps_sweep(chime_ud_t *ud)
{
    chime_ud_ep_t *ep;

    ucs_list_for_each(ep, &ud->live, in_eps) {
        const unsigned idle = ++ep->idle_seconds;

        if (ep->owner != NULL ? __builtin_popcount(idle) == 1 || idle % USED_KEEPALIVE == 0
                              : idle % UNUSED_KEEPALIVE == 0) {
            chime_ud_ep_keep_alive(ud, ep);
        }
    }
}

CHIME_INLINE void compose_header(const chime_ud_t *ud, const chime_ud_ep_t *ep,
                                 chime_datagram_header_t *header)
{
    *header = ud->own;
    header->target_token = chime_id_token(ep->id);
    header->source_id |= ep->id & CHIME_ID_PATH;
    header->source_epoch = ep->epoch;
    header->target_epoch = ep->their_epoch;
    header->expected = ep->rx.expected;
    header->early = ep->rx.early_mask;
    header->room = WINDOW - ep->rx.held;
}

CHIME_INLINE size_t compose_numbered(const chime_ud_ep_t *ep, uint32_t number,
                                     chime_datagram_t *out)
{
    const chime_message_t *message = ep->tx.messages[number % WINDOW];
    chime_datagram_header_t *header = &out->header;
    size_t length;

    header->sequence = number;
    if (message == NULL) {
        header->kind = CHIME_DATAGRAM_KEEPALIVE;
        return 0;
    }
    header->kind = CHIME_DATAGRAM_DATA;
    header->id = message->type;
    header->length = message->length;
    header->fragment = number - message->first;
    length = chime_fragment_length(message->length, header->fragment);
    chime_copy_fragment(out->bytes, message->bytes + header->fragment * CHIME_FRAGMENT_SIZE,
                        length);
    return length;
}

size_t chime_ud_ep_compose(chime_ud_t *ud, chime_ud_ep_t *ep, chime_datagram_t *out)
{
    chime_datagram_header_t *header = &out->header;
    size_t length = 0;

    compose_header(ud, ep, header);
    ep->rx.told_end = header->expected + header->room;
    ep->rx.answer_due = false;

    chime_delist(&ep->in_ready);
    chime_delist(&ep->in_owing);
    if (ep->status != UCS_OK) {
        header->kind = CHIME_DATAGRAM_RESET;
    } else if (ud->closing) {
        header->kind = CHIME_DATAGRAM_CLOSE;
    } else if (ep->tx.due == 0) {
        header->kind = ep->tx.asks ? CHIME_DATAGRAM_ASK : CHIME_DATAGRAM_ACK;
        ep->tx.asks = false;
    } else {
        length = compose_numbered(ep, ep->tx.acknowledged + __builtin_ctzll(ep->tx.due), out);
        ep->tx.due &= ep->tx.due - 1;
        if (ep->tx.due != 0 || ep->tx.asks) {
            chime_ud_ep_make_ready(ud, ep);
        }
    }
    return sizeof(*header) + length;
}

static void advance(chime_ud_t *ud, chime_ud_ep_t *ep, uint32_t count)
{
    bool was_data = false;

    for (uint32_t i = 0; i < count; ++i) {
        was_data |= chime_ud_ep_forget_sent(ud, ep, ep->tx.acknowledged++);
    }
    ep->tx.due >>= count;
    ep->tx.early >>= count;
    ep->tx.hurried >>= count;
    /* Keepalives alone go ever more slowly, for a receiver that computes. */
    wait_for_answer(ud, ep, was_data ? FIRST_PAUSE : ep->tx.pause);
    ep->tx.heard_at = ud->clock;
    if (ep->liveness != CHIME_UD_CHECKING) {
        ep->liveness = CHIME_UD_HEARD;
    }
}

void chime_ud_ep_take_acknowledgement(chime_ud_t *ud, chime_ud_ep_t *ep,
                                      const chime_datagram_header_t *header)
{
    const uint32_t count = header->expected - ep->tx.acknowledged;
    const bool widens = chime_ahead(header->expected + header->room, ep->tx.end) > 0;
    uint64_t missing;

    /* It tells nothing new, or a later one has overtaken it. */
    if ((count == 0 && !widens && header->early == 0) ||
        count > ep->tx.next - ep->tx.acknowledged) {
        return;
    }
    if (count != 0) {
        advance(ud, ep, count);
    }
    if (widens) {
        ep->tx.end = header->expected + header->room;
    }
    if ((count != 0 || widens) && !ep->tx.is_unwatched) {
        chime_ud_ep_notify(ud, ep);
    }
    if (ep->tx.acknowledged == ep->tx.next && chime_ud_ep_room(ep) >= CHIME_MESSAGE_ROOM) {
        chime_delist(&ep->in_timed);
    }

    ep->tx.early |= header->early & first_bits(ep->tx.next - ep->tx.acknowledged);
    missing = ep->tx.early == 0 ? 0
                                : first_bits(63 - __builtin_clzll(ep->tx.early)) &
                                      ~(ep->tx.early | ep->tx.hurried);
    if (missing != 0 && !ep->unanswered) {
        ep->tx.hurried |= missing;
        resend(ud, ep, missing);
    }
}

bool chime_ud_ep_withdraw(chime_ud_t *ud, chime_ud_ep_t *ep, ucs_list_link_t *list)
{
    stop_resending(ep);
    for (uint32_t number = ep->tx.acknowledged; number != ep->tx.next; ++number) {
        chime_datagram_t datagram;
        chime_message_t *record;
        size_t length;

        compose_header(ud, ep, &datagram.header);
        length = sizeof(datagram.header) + compose_numbered(ep, number, &datagram);
        if ((record = chime_message_new(&ud->spares, CHIME_RECORD_DATAGRAM, length)) == NULL) {
            return false;
        }
        chime_message_append(record, &datagram, length);
        ucs_list_add_tail(list, &record->in_list);
    }
    while (ep->tx.acknowledged != ep->tx.next) {
        chime_ud_ep_forget_sent(ud, ep, ep->tx.acknowledged++);
    }
    ep->tx.early = ep->tx.hurried = 0;
    return true;
}
