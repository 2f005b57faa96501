/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Messages on their way through datagrams. Small ones are kept for the next, as most are small.
 * The lock is held.
 */
#ifndef CHIME_LINK_DATAGRAM_MESSAGE_H
#define CHIME_LINK_DATAGRAM_MESSAGE_H

#include "link/ud/state.h"

#include <stdlib.h>

#define CHIME_SMALL_MESSAGE  128U
#define CHIME_SPARE_MESSAGES 256U

/* NULL if memory is short. */
CHIME_INLINE chime_message_t *chime_message_new(chime_ud_t *all, uint8_t id, size_t length)
{
    chime_message_t *message;

    if (length <= CHIME_SMALL_MESSAGE && all->spare_count != 0) {
        --all->spare_count;
        message = ucs_list_extract_head(&all->spares, chime_message_t, in_inbox);
    } else if ((message = malloc(sizeof(*message) + MAX(length, CHIME_SMALL_MESSAGE))) == NULL) {
        return NULL;
    }
    message->id = id;
    message->length = length;
    return message;
}

CHIME_INLINE void chime_message_free(chime_ud_t *all, chime_message_t *message)
{
    if (message->length <= CHIME_SMALL_MESSAGE && all->spare_count < CHIME_SPARE_MESSAGES) {
        ++all->spare_count;
        ucs_list_add_head(&all->spares, &message->in_inbox);
    } else {
        free(message);
    }
}

CHIME_INLINE void chime_messages_discard(ucs_list_link_t *list)
{
    chime_message_t *message, *next;

    ucs_list_for_each_safe(message, next, list, in_inbox) {
        free(message);
    }
}

#endif
