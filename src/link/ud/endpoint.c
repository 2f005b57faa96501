/* SPDX-License-Identifier: BSD-3-Clause */
/* Reliable, ordered messages over datagrams that may be lost, doubled or reordered. */
#include "link/ud/message.h"

#include "base/clock.h"
#include "base/copy.h"
#include "nic/ah.h"

#include <math.h>
#include <stdlib.h>

#define WINDOW        CHIME_DATAGRAM_WINDOW
#define FIRST_PAUSE   0.012
#define LONGEST_PAUSE 0.25

/* Seconds between the probes of a circuit that has long been idle: with users, and without. */
#define USED_KEEPALIVE   64
#define UNUSED_KEEPALIVE 1024

/* The window may have grown by this much before the sender is told for that reason alone. */
#define UNTOLD_ROOM 8
static_assert(WINDOW - UNTOLD_ROOM >= CHIME_MESSAGE_ROOM, "a window could stall");

/* NOLINTNEXTLINE: the analyzer cannot follow khash's flags */
KHASH_IMPL(chime_ud_eps, uint64_t, chime_ud_ep_t *, 1, kh_int64_hash_func, kh_int64_hash_equal)

static uint64_t first_bits(unsigned count)
{
    return CHIME_BIT(count) - 1;
}

/* Knowing the bound, the compiler would make memcpy a string instruction, which starts slowly. */
CHIME_INLINE void copy_fragment(char *to, const char *from, size_t length)
{
    if (length <= 64) {
        chime_copy_short(to, from, length);
    } else {
        memcpy(to, from, length);
    }
}

/* The key's newest circuit, live or not. */
static chime_ud_ep_t *newest(chime_ud_t *all, uint64_t key)
{
    khiter_t slot = kh_get(chime_ud_eps, &all->circuits, key);

    return slot == kh_end(&all->circuits) ? NULL : kh_val(&all->circuits, slot);
}

chime_ud_ep_t *chime_ud_ep_find(chime_ud_t *all, uint64_t key)
{
    chime_ud_ep_t *circuit = newest(all, key);

    return circuit != NULL && circuit->status == UCS_OK ? circuit : NULL;
}

chime_ud_ep_t *chime_ud_ep_open(chime_ud_t *all, uint64_t key, const chime_sockaddr_t *address,
                                uint32_t qp_number)
{
    const chime_ud_ep_t *before = newest(all, key);
    chime_ud_ep_t *circuit = malloc(sizeof(*circuit));
    int outcome = UCS_KH_PUT_FAILED;
    khiter_t slot = circuit == NULL ? 0 : kh_put(chime_ud_eps, &all->circuits, key, &outcome);

    if (outcome == UCS_KH_PUT_FAILED) {
        free(circuit);
        return NULL;
    }
    *circuit = (chime_ud_ep_t){
        .key = key,
        .address = *address,
        .destination = {.qp_number = qp_number, .qkey = CHIME_DATAGRAM_QKEY},
        .epoch = ++all->last_epoch,
        .stale_epoch = before == NULL ? 0 : MAX(before->their_epoch, before->stale_epoch),
        .tx.end = WINDOW,
        .rx.told_end = WINDOW,
    };
    ucs_list_head_init(&circuit->in_ready);
    ucs_list_head_init(&circuit->in_owing);
    ucs_list_head_init(&circuit->in_timed);
    ucs_list_add_tail(&all->unrouted, &circuit->in_unrouted);
    ucs_list_add_tail(&all->live, &circuit->in_circuits);
    kh_val(&all->circuits, slot) = circuit;
    return circuit;
}

bool chime_ud_ep_may_have_lost(const chime_ud_ep_t *circuit)
{
    for (uint32_t number = circuit->tx.acknowledged; number != circuit->tx.next; ++number) {
        if (circuit->tx.messages[number % WINDOW] != NULL) {
            return true;
        }
    }
    return circuit->undelivered;
}

/* Returns whether the datagram was part of a message. */
static bool forget_sent(chime_ud_t *all, chime_ud_ep_t *circuit, uint32_t number)
{
    chime_message_t *message = circuit->tx.messages[number % WINDOW];
    bool was_data = message != NULL;

    circuit->tx.messages[number % WINDOW] = NULL;
    if (was_data && number + 1 - message->first == chime_fragment_count(message->length)) {
        chime_message_free(all, message);
    }
    return was_data;
}

void chime_ud_ep_end(chime_ud_t *all, chime_ud_ep_t *circuit, ucs_status_t status, const char *why)
{
    if (circuit->status != UCS_OK) {
        return;
    }
    circuit->status = status;
    circuit->why = why;
    circuit->ended_at = chime_seconds();
    ucs_list_del(&circuit->in_circuits);
    ucs_list_add_tail(&all->ended, &circuit->in_circuits);
    chime_delist(&circuit->in_owing);
    chime_delist(&circuit->in_timed);

    circuit->tx.due = 0;
    for (uint32_t number = circuit->tx.acknowledged; number != circuit->tx.next; ++number) {
        circuit->undelivered |= forget_sent(all, circuit, number);
    }
    for (unsigned i = 0; i < WINDOW; ++i) {
        free(circuit->rx.early[i]);
    }
    if (circuit->rx.assembly != NULL) {
        circuit->rx.held -= circuit->rx.expected - circuit->rx.assembly->first;
        free(circuit->rx.assembly);
    }
    chime_quiet_notify(all, circuit);
}

static bool is_in_use(const chime_ud_t *all, chime_ud_ep_t *circuit)
{
    const chime_qp_t *qp = all->qp;

    return circuit->quiet != NULL || circuit->rx.held != 0 || circuit->knocking ||
           !ucs_list_is_empty(&circuit->in_unrouted) ||
           qp->sends_posted - circuit->tx.last_wqe < qp->sends_posted - qp->sends_done;
}

void chime_ud_eps_reap(chime_ud_t *all, bool every)
{
    /* By then the peer has given up sending to it. */
    const double long_ago = chime_seconds() - all->link->config.connect_timeout;
    chime_ud_ep_t *circuit, *next;

    ucs_list_for_each_safe(circuit, next, &all->ended, in_circuits) {
        if (!every && circuit->ended_at > long_ago) {
            break;
        }
        if (!every && is_in_use(all, circuit)) {
            continue;
        }
        if (newest(all, circuit->key) == circuit) {
            kh_del(chime_ud_eps, &all->circuits,
                   kh_get(chime_ud_eps, &all->circuits, circuit->key));
        }
        if (circuit->destination.ah != NULL) {
            chime_ah_put(all->link->nic, circuit->destination.ah);
        }
        ucs_list_del(&circuit->in_ready);
        ucs_list_del(&circuit->in_circuits);
        free(circuit);
    }
    if (every) {
        kh_destroy_inplace(chime_ud_eps, &all->circuits);
    }
}

static void make_ready(chime_ud_t *all, chime_ud_ep_t *circuit)
{
    if (circuit->destination.ah != NULL) {
        chime_enlist(&all->ready, &circuit->in_ready);
    } else {
        chime_enlist(&all->unrouted, &circuit->in_unrouted);
    }
}

void chime_ud_ep_answer(chime_ud_t *all, chime_ud_ep_t *circuit)
{
    circuit->rx.answer_due = true;
    make_ready(all, circuit);
}

void chime_ud_eps_acknowledge(chime_ud_t *all)
{
    while (!ucs_list_is_empty(&all->owing)) {
        chime_ud_ep_t *circuit = ucs_list_head(&all->owing, chime_ud_ep_t, in_owing);

        chime_delist(&circuit->in_owing);
        chime_ud_ep_answer(all, circuit);
    }
}

/* Spread by the token, so that senders who overran a receiver together do not return together. */
static void wait_for_answer(chime_ud_t *all, chime_ud_ep_t *circuit, double pause)
{
    const double spread = (double)(all->link->address.token >> 56) / 256;

    if (!all->ticking) {
        chime_ud_wind_clock(all);
    }
    circuit->tx.pause = MIN(pause, LONGEST_PAUSE);
    circuit->tx.resend_at = all->clock + circuit->tx.pause * (1 + spread);
    all->next_resend = MIN(all->next_resend, circuit->tx.resend_at);
}

void chime_ud_ep_push(chime_ud_t *all, chime_ud_ep_t *circuit, chime_message_t *message)
{
    if (circuit->tx.acknowledged == circuit->tx.next) {
        wait_for_answer(all, circuit, FIRST_PAUSE);
        circuit->tx.heard_at = all->clock;
    }
    if (message != NULL) {
        message->first = circuit->tx.next;
        circuit->idle_seconds = 0;
    }
    circuit->tx.is_keepalive = false;
    for (unsigned left = message != NULL ? chime_fragment_count(message->length) : 1; left > 0;
         --left) {
        circuit->tx.due |= CHIME_BIT(circuit->tx.next - circuit->tx.acknowledged);
        circuit->tx.messages[circuit->tx.next++ % WINDOW] = message;
    }
    chime_enlist(&all->timed, &circuit->in_timed);
    make_ready(all, circuit);
}

static void resend(chime_ud_t *all, chime_ud_ep_t *circuit, uint64_t mask)
{
    all->count.resent += __builtin_popcountll(mask & ~circuit->tx.due);
    circuit->tx.due |= mask;
    make_ready(all, circuit);
}

static void time_out(chime_ud_t *all, chime_ud_ep_t *circuit)
{
    const uint32_t outstanding = circuit->tx.next - circuit->tx.acknowledged;
    const double pause = circuit->tx.pause;

    if (outstanding == 0) {
        /* The word that there is room again may have been lost. */
        if (chime_ud_ep_room(circuit) != 0) {
            chime_ud_ep_push(all, circuit, NULL);
        }
    } else if (pause == FIRST_PAUSE) {
        resend(all, circuit, (first_bits(outstanding) & ~circuit->tx.early) | 1);
    } else {
        /* The receiver may be overrun, so the rest wait until it has taken one. */
        resend(all, circuit, 1);
    }
    wait_for_answer(all, circuit, 2 * pause);
}

void chime_ud_eps_tick(chime_ud_t *all)
{
    chime_ud_ep_t *circuit, *next;

    all->next_resend = INFINITY;
    ucs_list_for_each_safe(circuit, next, &all->timed, in_timed) {
        if (circuit->tx.acknowledged != circuit->tx.next &&
            all->clock - MAX(circuit->tx.heard_at, circuit->tx.excused_at) >=
                all->link->config.connect_timeout) {
            chime_ud_ep_end(all, circuit, UCS_ERR_ENDPOINT_TIMEOUT,
                            "it has acknowledged no datagram within UCX_CHIME_CONNECT_TIMEOUT");
            continue;
        }
        if (all->clock >= circuit->tx.resend_at) {
            time_out(all, circuit);
        }
        all->next_resend = MIN(all->next_resend, circuit->tx.resend_at);
        if (!circuit->knocking && chime_ud_ep_is_silent(all, circuit)) {
            chime_knock_begin(all, circuit);
        }
    }
}

void chime_ud_ep_keep_alive(chime_ud_t *all, chime_ud_ep_t *circuit)
{
    if (circuit->destination.ah != NULL && ucs_list_is_empty(&circuit->in_timed)) {
        chime_ud_ep_push(all, circuit, NULL);
        circuit->tx.is_keepalive = chime_ud_ep_room(circuit) >= CHIME_MESSAGE_ROOM;
    }
}

/* No connection tells of a peer's death, and UCP checks no endpoint that waits for its wire-up. */
void chime_ud_eps_sweep(chime_ud_t *all)
{
    chime_ud_ep_t *circuit;

    ucs_list_for_each(circuit, &all->live, in_circuits) {
        const unsigned idle = ++circuit->idle_seconds;

        if (circuit->quiet != NULL ? __builtin_popcount(idle) == 1 || idle % USED_KEEPALIVE == 0
                                   : idle % UNUSED_KEEPALIVE == 0) {
            chime_ud_ep_keep_alive(all, circuit);
        }
    }
}

static size_t compose_numbered(chime_ud_ep_t *circuit, chime_datagram_t *out)
{
    const uint32_t number = circuit->tx.acknowledged + __builtin_ctzll(circuit->tx.due);
    const chime_message_t *message = circuit->tx.messages[number % WINDOW];
    chime_datagram_header_t *header = &out->header;
    size_t length;

    circuit->tx.due &= circuit->tx.due - 1;
    header->sequence = number;
    if (message == NULL) {
        header->kind = CHIME_DATAGRAM_PROBE;
        return 0;
    }
    header->kind = CHIME_DATAGRAM_DATA;
    header->id = message->id;
    header->length = message->length;
    header->fragment = number - message->first;
    length = chime_fragment_length(message->length, header->fragment);
    copy_fragment(out->bytes, message->bytes + header->fragment * CHIME_FRAGMENT_SIZE, length);
    return length;
}

size_t chime_ud_ep_compose(chime_ud_t *all, chime_ud_ep_t *circuit, chime_datagram_t *out)
{
    chime_datagram_header_t *header = &out->header;
    size_t length = 0;

    *header = all->own;
    header->target_token = circuit->key & ~CHIME_ID_PATH;
    header->source_id |= circuit->key & CHIME_ID_PATH;
    header->source_epoch = circuit->epoch;
    header->target_epoch = circuit->their_epoch;
    header->expected = circuit->rx.expected;
    header->early = circuit->rx.early_mask;
    header->room = WINDOW - circuit->rx.held;
    circuit->rx.told_end = header->expected + header->room;
    circuit->rx.answer_due = false;

    chime_delist(&circuit->in_ready);
    chime_delist(&circuit->in_owing);
    if (circuit->status != UCS_OK) {
        header->kind = CHIME_DATAGRAM_RESET;
    } else if (all->closing) {
        header->kind = CHIME_DATAGRAM_CLOSE;
    } else if (circuit->tx.due == 0) {
        header->kind = circuit->tx.asks ? CHIME_DATAGRAM_ASK : CHIME_DATAGRAM_ACK;
        circuit->tx.asks = false;
    } else {
        length = compose_numbered(circuit, out);
        if (circuit->tx.due != 0 || circuit->tx.asks) {
            make_ready(all, circuit);
        }
    }
    return sizeof(*header) + length;
}

static void advance(chime_ud_t *all, chime_ud_ep_t *circuit, uint32_t count)
{
    bool was_data = false;

    for (uint32_t i = 0; i < count; ++i) {
        was_data |= forget_sent(all, circuit, circuit->tx.acknowledged++);
    }
    circuit->tx.due >>= count;
    circuit->tx.early >>= count;
    circuit->tx.hurried >>= count;
    /* Probes alone go ever more slowly, for a receiver that computes. */
    wait_for_answer(all, circuit, was_data ? FIRST_PAUSE : circuit->tx.pause);
    circuit->tx.heard_at = all->clock;
}

static void take_acknowledgement(chime_ud_t *all, chime_ud_ep_t *circuit,
                                 const chime_datagram_header_t *header)
{
    const uint32_t count = header->expected - circuit->tx.acknowledged;
    const bool widens = chime_ahead(header->expected + header->room, circuit->tx.end) > 0;
    uint64_t missing;

    /* It tells nothing new, or a later one has overtaken it. */
    if ((count == 0 && !widens && header->early == 0) ||
        count > circuit->tx.next - circuit->tx.acknowledged) {
        return;
    }
    if (count != 0) {
        advance(all, circuit, count);
    }
    if (widens) {
        circuit->tx.end = header->expected + header->room;
    }
    if ((count != 0 || widens) && !circuit->tx.is_keepalive) {
        chime_quiet_notify(all, circuit);
    }
    if (circuit->tx.acknowledged == circuit->tx.next &&
        chime_ud_ep_room(circuit) >= CHIME_MESSAGE_ROOM) {
        chime_delist(&circuit->in_timed);
    }

    circuit->tx.early |= header->early & first_bits(circuit->tx.next - circuit->tx.acknowledged);
    missing = circuit->tx.early == 0 ? 0
                                     : first_bits(63 - __builtin_clzll(circuit->tx.early)) &
                                           ~(circuit->tx.early | circuit->tx.hurried);
    if (missing != 0) {
        circuit->tx.hurried |= missing;
        resend(all, circuit, missing);
    }
}

/* Returns false if the fragment does not fit the message before it, or memory is short. */
static bool assemble(chime_ud_t *all, chime_ud_ep_t *circuit, const chime_datagram_t *datagram)
{
    const chime_datagram_header_t *header = &datagram->header;
    chime_message_t *message = circuit->rx.assembly;

    if (message == NULL ? header->fragment != 0
                        : header->fragment != header->sequence - message->first ||
                              header->length != message->length) {
        ++all->count.malformed;
        return false;
    }
    if (header->kind == CHIME_DATAGRAM_PROBE) {
        return true;
    }
    if (message == NULL) {
        if ((message = chime_message_new(all, header->id, header->length)) == NULL) {
            return false;
        }
        message->circuit = circuit;
        message->first = header->sequence;
    }

    copy_fragment(message->bytes + header->fragment * CHIME_FRAGMENT_SIZE, datagram->bytes,
                  chime_fragment_length(header->length, header->fragment));
    ++circuit->rx.held;
    circuit->idle_seconds = 0;
    circuit->rx.assembly = message;
    if (header->fragment + 1U == chime_fragment_count(header->length)) {
        circuit->rx.assembly = NULL;
        ucs_list_add_tail(&all->inbox, &message->in_inbox);
    }
    return true;
}

/* Takes the expected datagram and the early ones behind it. One that fails will come again. */
static void take_in_order(chime_ud_t *all, chime_ud_ep_t *circuit, const chime_datagram_t *datagram)
{
    chime_datagram_t *early = NULL;

    while (datagram != NULL && assemble(all, circuit, datagram)) {
        chime_datagram_t **slot = &circuit->rx.early[++circuit->rx.expected % WINDOW];

        if (circuit->rx.early_mask == 0) {
            break;
        }
        free(early);
        datagram = early = *slot;
        *slot = NULL;
        circuit->rx.early_mask = circuit->rx.early_mask >> 1 & ~1U;
    }
    free(early);
}

static void take_numbered(chime_ud_t *all, chime_ud_ep_t *circuit, const chime_datagram_t *datagram,
                          size_t length)
{
    const int32_t ahead = chime_ahead(datagram->header.sequence, circuit->rx.expected);
    chime_datagram_t **slot = &circuit->rx.early[datagram->header.sequence % WINDOW];
    const bool is_routine = ahead == 0 && circuit->rx.early_mask == 0 &&
                            datagram->header.kind == CHIME_DATAGRAM_DATA &&
                            circuit->destination.ah != NULL;

    if (ahead >= (int32_t)(WINDOW - circuit->rx.held)) {
        ++all->count.malformed;
        return;
    }
    if (ahead < 0 || *slot != NULL) {
        ++all->count.doubled;
    } else if (ahead == 0) {
        take_in_order(all, circuit, datagram);
    } else if ((*slot = malloc(sizeof(**slot))) != NULL) {
        memcpy(*slot, datagram, length);
        circuit->rx.early_mask |= 1U << ahead;
    }
    /* A worker that is polling may well send something back. */
    if (is_routine && all->worker_polled) {
        chime_enlist(&all->owing, &circuit->in_owing);
    } else {
        chime_ud_ep_answer(all, circuit);
    }
}

void chime_ud_ep_release(chime_ud_t *all, chime_message_t *message)
{
    chime_ud_ep_t *circuit = message->circuit;

    circuit->rx.held -= chime_fragment_count(message->length);
    chime_message_free(all, message);
    if (circuit->status == UCS_OK &&
        circuit->rx.expected + WINDOW - circuit->rx.held - circuit->rx.told_end >= UNTOLD_ROOM) {
        chime_ud_ep_answer(all, circuit);
    }
}

static bool is_well_formed(const chime_ud_t *all, const chime_datagram_header_t *header,
                           size_t length)
{
    if (length < sizeof(*header) || header->target_token != all->link->address.token ||
        (header->source_id & ~CHIME_ID_PATH) == 0 || header->source_epoch == 0 ||
        header->room > WINDOW) {
        return false;
    }
    length -= sizeof(*header);
    if (header->kind != CHIME_DATAGRAM_DATA) {
        return header->kind >= CHIME_DATAGRAM_PROBE && header->kind <= CHIME_DATAGRAM_RESET &&
               length == 0 && header->fragment == 0;
    }
    return header->id < CHIME_HANDLERS && header->length <= CHIME_MAX_PAYLOAD &&
           header->fragment < chime_fragment_count(header->length) &&
           length == chime_fragment_length(header->length, header->fragment);
}

static chime_ud_ep_t *open_for(chime_ud_t *all, const chime_datagram_header_t *header)
{
    const chime_sockaddr_t address =
        chime_link_peer_address(all->link, &header->source_ip, header->source_port);

    return chime_ud_ep_open(all, header->source_id, &address, header->source_qp);
}

/* Finds or opens the circuit, live or ended, that a datagram belongs to. NULL if it is stale. */
static chime_ud_ep_t *circuit_of(chime_ud_t *all, const chime_datagram_header_t *header)
{
    chime_ud_ep_t *circuit = newest(all, header->source_id);
    const uint32_t theirs = header->source_epoch, ours = header->target_epoch;

    if (circuit != NULL) {
        if (theirs <= circuit->stale_epoch || theirs < circuit->their_epoch) {
            return NULL;
        }
        if (theirs == circuit->their_epoch ||
            (circuit->their_epoch == 0 && (circuit->status == UCS_OK || ours != 0))) {
            return ours == 0 || ours == circuit->epoch ? circuit : NULL;
        }
        chime_ud_ep_end(all, circuit, UCS_ERR_CONNECTION_RESET, "the peer has begun anew");
    }

    if (header->kind == CHIME_DATAGRAM_RESET || (circuit = open_for(all, header)) == NULL) {
        return NULL;
    }
    /* It is for a circuit that is forgotten, so this one stands in to say so. */
    if (ours != 0) {
        circuit->epoch = ours;
        chime_ud_ep_end(all, circuit, UCS_ERR_CONNECTION_RESET, "it is forgotten");
    }
    return circuit;
}

void chime_ud_ep_receive(chime_ud_t *all, const chime_datagram_t *datagram, size_t length)
{
    const chime_datagram_header_t *header = &datagram->header;
    chime_ud_ep_t *circuit;

    ++all->count.received;
    if (!is_well_formed(all, header, length)) {
        ++all->count.malformed;
        return;
    }
    circuit = circuit_of(all, header);
    if (circuit == NULL) {
        ++all->count.stale;
        return;
    }
    circuit->their_epoch = header->source_epoch;

    if (circuit->status == UCS_OK) {
        take_acknowledgement(all, circuit, header);
    }
    if (header->kind == CHIME_DATAGRAM_RESET) {
        chime_ud_ep_end(all, circuit, UCS_ERR_CONNECTION_RESET, "the peer has ended the circuit");
    } else if (header->kind == CHIME_DATAGRAM_CLOSE || circuit->status != UCS_OK) {
        chime_ud_ep_end(all, circuit, UCS_ERR_CONNECTION_RESET, "the peer has closed");
        chime_ud_ep_answer(all, circuit);
    } else if (header->kind == CHIME_DATAGRAM_ASK) {
        chime_ud_ep_answer(all, circuit);
    } else if (header->kind != CHIME_DATAGRAM_ACK) {
        take_numbered(all, circuit, datagram, length);
    }
}
