/* SPDX-License-Identifier: BSD-3-Clause */
/* Taking datagrams apart and into order. One that breaks the rules is dropped and counted. */
#include "link/ud/state.h"

#define WINDOW CHIME_DATAGRAM_WINDOW

/* The window may have grown by this much before the sender is told for that reason alone. */
#define UNTOLD_ROOM 8
static_assert(WINDOW - UNTOLD_ROOM >= CHIME_MESSAGE_ROOM, "a window could stall");

/* Returns false if the fragment does not fit the message before it, or memory is short. */
static bool assemble(chime_ud_t *ud, chime_ud_ep_t *ep, const chime_datagram_t *datagram)
{
    const chime_datagram_header_t *header = &datagram->header;
    chime_message_t *message = ep->rx.assembly;

    if (message == NULL
            ? header->fragment != 0
            : header->fragment != header->sequence - message->first ||
                  header->length != message->length || header->kind != CHIME_DATAGRAM_DATA) {
        ++ud->statistics->datagrams_malformed;
        return false;
    }
    if (header->kind == CHIME_DATAGRAM_KEEPALIVE) {
        return true;
    }
    if (message == NULL) {
        if ((message = chime_message_new(&ud->spares, header->id, header->length)) == NULL) {
            return false;
        }
        message->ep = ep;
        message->first = header->sequence;
    }

    ++ep->rx.held;
    ep->idle_seconds = 0;
    ep->rx.assembly = message;
    if (chime_message_append(message, datagram->bytes,
                             chime_fragment_length(header->length, header->fragment))) {
        ep->rx.assembly = NULL;
        ucs_list_add_tail(&ud->inbox, &message->in_list);
    }
    return true;
}

/* Takes the expected datagram and the early ones behind it. One that fails will come again. */
static void take_in_order(chime_ud_t *ud, chime_ud_ep_t *ep, const chime_datagram_t *datagram)
{
    chime_datagram_t *early = NULL;

    while (datagram != NULL && assemble(ud, ep, datagram)) {
        chime_datagram_t **slot = &ep->rx.early[++ep->rx.expected % WINDOW];

        if (ep->rx.early_mask == 0) {
            break;
        }
        free(early);
        datagram = early = *slot;
        *slot = NULL;
        ep->rx.early_mask = ep->rx.early_mask >> 1 & ~1U;
    }
    free(early);
}

static void take_numbered(chime_ud_t *ud, chime_ud_ep_t *ep, const chime_datagram_t *datagram,
                          size_t length)
{
    const int32_t ahead = chime_ahead(datagram->header.sequence, ep->rx.expected);
    chime_datagram_t **slot = &ep->rx.early[datagram->header.sequence % WINDOW];
    const bool is_routine = ahead == 0 && ep->rx.early_mask == 0 &&
                            datagram->header.kind == CHIME_DATAGRAM_DATA &&
                            ep->destination.ah != NULL;

    if (ahead >= (int32_t)(WINDOW - ep->rx.held)) {
        ++ud->statistics->datagrams_malformed;
        return;
    }
    if (ahead < 0 || *slot != NULL) {
        ++ud->statistics->datagrams_doubled;
    } else if (ahead == 0) {
        take_in_order(ud, ep, datagram);
    } else if ((*slot = malloc(sizeof(**slot))) != NULL) {
        memcpy(*slot, datagram, length);
        ep->rx.early_mask |= 1U << ahead;
    }
    /* A worker that is polling may well send something back. */
    if (is_routine && ud->worker_polled) {
        chime_enlist(&ud->owing, &ep->in_owing);
    } else {
        chime_ud_ep_answer(ud, ep);
    }
}

static bool is_well_formed(const chime_ud_t *ud, const chime_datagram_header_t *header,
                           size_t length)
{
    if (length < sizeof(*header) || header->target_token != ud->link->address.token ||
        (header->source_id & ~CHIME_ID_PATH) == 0 || header->source_epoch == 0 ||
        header->room > WINDOW) {
        return false;
    }
    length -= sizeof(*header);
    if (header->kind != CHIME_DATAGRAM_DATA) {
        return header->kind >= CHIME_DATAGRAM_KEEPALIVE && header->kind <= CHIME_DATAGRAM_RESET &&
               length == 0 && header->fragment == 0;
    }
    return header->id < CHIME_HANDLERS && header->length <= CHIME_MAX_PAYLOAD &&
           header->fragment < chime_fragment_count(header->length) &&
           length == chime_fragment_length(header->length, header->fragment);
}

static chime_ud_ep_t *open_for(chime_ud_t *ud, const chime_datagram_header_t *header)
{
    const chime_sockaddr_t address =
        chime_link_peer_address(ud->link, &header->source_ip, header->source_port);

    return chime_ud_ep_open(ud, header->source_id, &address, header->source_qp);
}

/* Finds or opens the ep, live or ended, that a datagram belongs to. NULL if it is stale. */
static chime_ud_ep_t *ep_of(chime_ud_t *ud, const chime_datagram_header_t *header)
{
    chime_ud_ep_t *ep = chime_ud_ep_newest(ud, header->source_id);
    const uint32_t theirs = header->source_epoch, ours = header->target_epoch;

    if (ep != NULL) {
        if (theirs <= ep->stale_epoch || theirs < ep->their_epoch) {
            return NULL;
        }
        if (theirs == ep->their_epoch ||
            (ep->their_epoch == 0 && (ep->status == UCS_OK || ours != 0))) {
            return ours == 0 || ours == ep->epoch ? ep : NULL;
        }
        chime_ud_ep_end(ud, ep, UCS_ERR_CONNECTION_RESET, "the peer has begun anew");
    }

    if (header->kind == CHIME_DATAGRAM_RESET || (ep = open_for(ud, header)) == NULL) {
        return NULL;
    }
    /* It is for an endpoint that is forgotten, so this one stands in to say so. */
    if (ours != 0) {
        ep->epoch = ours;
        chime_ud_ep_end(ud, ep, UCS_ERR_CONNECTION_RESET, "it is forgotten");
    }
    return ep;
}

chime_ud_ep_t *chime_ud_receive(chime_ud_t *ud, const chime_datagram_t *datagram, size_t length)
{
    const chime_datagram_header_t *header = &datagram->header;
    chime_ud_ep_t *ep;

    ++ud->statistics->datagrams_received;
    if (!is_well_formed(ud, header, length)) {
        ++ud->statistics->datagrams_malformed;
        return NULL;
    }
    ep = ep_of(ud, header);
    if (ep == NULL) {
        ++ud->statistics->datagrams_stale;
        return NULL;
    }
    ep->their_epoch = header->source_epoch;

    if (ep->status == UCS_OK) {
        chime_ud_ep_take_acknowledgement(ud, ep, header);
    }
    if (header->kind == CHIME_DATAGRAM_RESET) {
        chime_ud_ep_end(ud, ep, UCS_ERR_CONNECTION_RESET, "the peer has ended the endpoint");
    } else if (header->kind == CHIME_DATAGRAM_CLOSE || ep->status != UCS_OK) {
        chime_ud_ep_end(ud, ep, UCS_ERR_CONNECTION_RESET, "the peer has closed");
        chime_ud_ep_answer(ud, ep);
    } else if (header->kind == CHIME_DATAGRAM_ASK) {
        chime_ud_ep_answer(ud, ep);
    } else if (header->kind != CHIME_DATAGRAM_ACK) {
        take_numbered(ud, ep, datagram, length);
    }
    return ep;
}

static void release(chime_ud_t *ud, chime_message_t *message)
{
    chime_ud_ep_t *ep = message->ep;

    ep->rx.held -= chime_fragment_count(message->length);
    chime_message_free(&ud->spares, message);
    if (ep->status == UCS_OK &&
        ep->rx.expected + WINDOW - ep->rx.held - ep->rx.told_end >= UNTOLD_ROOM) {
        chime_ud_ep_answer(ud, ep);
    }
}

unsigned chime_ud_deliver(chime_ud_t *ud)
{
    chime_message_t *message, *next;
    ucs_list_link_t taken;
    unsigned count = 0;

    if (ucs_list_is_empty(&ud->inbox)) {
        return 0;
    }
    ucs_list_head_init(&taken);
    chime_list_move(&taken, &ud->inbox);

    pthread_mutex_unlock(&ud->lock);
    ucs_list_for_each(message, &taken, in_list) {
        chime_message_deliver(ud->link->handlers, message);
        ++count;
    }

    pthread_mutex_lock(&ud->lock);
    ucs_list_for_each_safe(message, next, &taken, in_list) {
        release(ud, message);
    }
    chime_ud_stay_warm(ud);
    return count;
}
