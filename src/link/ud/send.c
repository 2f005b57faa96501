/* SPDX-License-Identifier: BSD-3-Clause */
/* A quiet peer's messages, and the flushes that wait for them. */
#include "link/ud/message.h"

#include "link/rc/order.h"

#include <stdlib.h>

/* A flush or a check that waits for its acknowledgement. */
typedef struct {
    ucs_list_link_t in_flushes;
    uint32_t done_at;
    chime_finish_t finish;
    bool canceled;
} flush_t;

void chime_quiet_look_at_room(chime_quiet_t *quiet)
{
    const chime_ud_ep_t *circuit = quiet->circuit;

    quiet->has_room = circuit->status == UCS_OK && circuit->destination.ah != NULL &&
                      chime_ud_ep_room(circuit) >= CHIME_MESSAGE_ROOM;
}

static void set_unflushed(chime_quiet_t *quiet, bool unflushed)
{
    quiet->all->unflushed_quiets += unflushed - quiet->unflushed;
    quiet->unflushed = unflushed;
}

void chime_quiet_ask(chime_quiet_t *quiet)
{
    chime_ud_t *all = quiet->all;
    chime_ud_ep_t *circuit = quiet->circuit;

    if (ucs_list_is_empty(&quiet->in_unasked)) {
        return;
    }
    chime_delist(&quiet->in_unasked);

    pthread_mutex_lock(&all->lock);
    if (circuit->status == UCS_OK && circuit->tx.acknowledged != circuit->tx.next) {
        circuit->tx.asks = true;
        chime_ud_ep_answer(all, circuit);
        chime_ud_stay_warm(all);
        chime_ud_transmit(all);
    }
    pthread_mutex_unlock(&all->lock);
}

bool chime_ud_flush(chime_link_t *link)
{
    chime_ud_t *all = link->datagrams;

    while (all != NULL && !ucs_list_is_empty(&all->unasked)) {
        chime_quiet_ask(ucs_list_head(&all->unasked, chime_quiet_t, in_unasked));
    }
    return all == NULL || all->unflushed_quiets == 0;
}

/* The lock is held. NULL is a probe. On a circuit that has just ended, it is lost with the peer. */
CHIME_INLINE void push(chime_quiet_t *quiet, chime_message_t *message)
{
    chime_ud_t *all = quiet->all;
    chime_ud_ep_t *circuit = quiet->circuit;

    set_unflushed(quiet, true);
    quiet->used = true;
    if (circuit->status == UCS_OK) {
        chime_ud_ep_push(all, circuit, message);
        quiet->sent_end = circuit->tx.next;
    } else {
        circuit->undelivered |= message != NULL;
        free(message);
        quiet->sent_end = circuit->tx.next + 1;
    }
    chime_quiet_look_at_room(quiet);
    chime_ud_stay_warm(all);
    chime_ud_transmit(all);
}

ucs_status_t chime_quiet_send_gather(chime_peer_t *peer, uint8_t id, const void *header,
                                     unsigned header_length, const uct_iov_t *iov, size_t count,
                                     size_t length)
{
    chime_quiet_t *quiet = peer->quiet;
    chime_ud_t *all = quiet->all;
    chime_message_t *message;
    double now;

    pthread_mutex_lock(&all->lock);
    message = chime_message_new(all, id, length);
    if (message != NULL) {
        char *to = message->bytes + header_length;

        chime_copy_short(message->bytes, header, header_length);
        for (size_t i = 0; i < count; ++i) {
            if (iov[i].length * iov[i].count != 0) {
                to = mempcpy(to, iov[i].buffer, iov[i].length * iov[i].count);
            }
        }
        push(quiet, message);
    }
    now = all->wound_at; /* recent, with a message outstanding */
    pthread_mutex_unlock(&all->lock);

    chime_enlist(&all->unasked, &quiet->in_unasked);
    chime_quiet_count_sent(quiet, chime_fragment_count(length), now);
    return message != NULL ? UCS_OK : UCS_ERR_NO_MEMORY;
}

ucs_status_t chime_quiet_send_short(chime_peer_t *peer, uint8_t id, uint64_t header,
                                    const void *payload, unsigned length)
{
    const uct_iov_t iov = {.buffer = (void *)payload, .length = length, .count = 1};

    return chime_quiet_send_gather(peer, id, &header, sizeof(header), &iov, 1,
                                   sizeof(header) + length);
}

ssize_t chime_quiet_send_packed(chime_peer_t *peer, uint8_t id, uct_pack_callback_t pack, void *arg)
{
    uint64_t packed[CHIME_MAX_PAYLOAD / sizeof(uint64_t)];
    const uct_iov_t iov = {.buffer = packed, .length = pack(packed, arg), .count = 1};
    ucs_status_t status = chime_quiet_send_gather(peer, id, NULL, 0, &iov, 1, iov.length);

    return status == UCS_OK ? (ssize_t)iov.length : status;
}

ucs_status_t chime_quiet_flush(chime_peer_t *peer, chime_finish_t finish)
{
    chime_quiet_t *quiet = peer->quiet;
    flush_t *flush;

    if (!quiet->unflushed) {
        return UCS_OK;
    }
    if (finish.completion != NULL) {
        if ((flush = malloc(sizeof(*flush))) == NULL) {
            return UCS_ERR_NO_MEMORY;
        }
        *flush = (flush_t){.done_at = quiet->sent_end, .finish = finish};
        ucs_list_add_tail(&quiet->flushes, &flush->in_flushes);
    }
    chime_quiet_ask(quiet);
    return UCS_INPROGRESS;
}

ucs_status_t chime_quiet_check(chime_peer_t *peer, chime_finish_t finish)
{
    pthread_mutex_lock(&peer->quiet->all->lock);
    push(peer->quiet, NULL);
    pthread_mutex_unlock(&peer->quiet->all->lock);
    return chime_quiet_flush(peer, finish);
}

void chime_quiet_cancel(chime_peer_t *peer, const void *owner)
{
    flush_t *flush;

    ucs_list_for_each(flush, &peer->quiet->flushes, in_flushes) {
        flush->canceled |= flush->finish.owner == owner;
    }
}

void chime_quiet_disown(chime_peer_t *peer, const void *owner)
{
    flush_t *flush;

    ucs_list_for_each(flush, &peer->quiet->flushes, in_flushes) {
        uct_completion_t *completion = flush->finish.completion;

        if (flush->finish.owner == owner) {
            flush->finish.completion = NULL;
            chime_complete(completion, UCS_ERR_CANCELED);
        }
    }
}

bool chime_quiet_finish_oldest(chime_quiet_t *quiet, ucs_status_t failure)
{
    const bool caught_up = chime_ahead(quiet->acknowledged, quiet->sent_end) >= 0;
    ucs_status_t status = UCS_OK;
    flush_t *flush = NULL;
    uct_completion_t *completion;

    if (!ucs_list_is_empty(&quiet->flushes)) {
        flush = ucs_list_head(&quiet->flushes, flush_t, in_flushes);
        if (chime_ahead(quiet->acknowledged, flush->done_at) < 0 && (status = failure) == UCS_OK) {
            return false;
        }
        ucs_list_del(&flush->in_flushes);
    }
    if (caught_up && ucs_list_is_empty(&quiet->flushes)) {
        set_unflushed(quiet, false);
    }
    if (flush == NULL) {
        return false;
    }

    completion = flush->finish.completion;
    status = flush->canceled ? UCS_ERR_CANCELED : status;
    free(flush);
    chime_complete(completion, status);
    return true;
}

void chime_quiet_drop_flushes(chime_quiet_t *quiet)
{
    flush_t *flush, *next;

    ucs_list_for_each_safe(flush, next, &quiet->flushes, in_flushes) {
        free(flush);
    }
    set_unflushed(quiet, false);
}
