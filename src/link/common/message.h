/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A message in ordinary memory, where it holds nothing that other peers need: one that waits for a
 * connection, an acknowledgement, the rest of its fragments or its handler.
 */
#ifndef CHIME_LINK_COMMON_MESSAGE_H
#define CHIME_LINK_COMMON_MESSAGE_H

#include "base/bits.h"
#include "base/copy.h"
#include "link/common/list.h"

#include <stdlib.h>
#include <uct/api/uct.h>

#define CHIME_SMALL_MESSAGE  128U
#define CHIME_SPARE_MESSAGES 256U

typedef struct {
    uct_am_callback_t callback;
    void *arg;
    uint32_t flags;
} chime_handler_t;

typedef struct {
    ucs_list_link_t in_list;
    struct chime_ud_ep *ep; /* as datagrams: whence it came */
    uint32_t first;         /* and the number of its first fragment */
    uint16_t length;
    uint16_t filled;
    uint8_t type; /* of its record */
    _Alignas(uint64_t) char bytes[];
} chime_message_t;

/* Small messages are kept for the next, as most are small. */
typedef struct {
    ucs_list_link_t list;
    unsigned count;
} chime_spare_messages_t;

/* An active message as the user gives it: a header, then pieces. */
typedef struct {
    uint8_t id;
    const void *header;
    unsigned header_length;
    const uct_iov_t *iov;
    size_t length; /* of all */
} chime_pieces_t;

/* It is not filled yet. NULL if memory is short. */
CHIME_INLINE chime_message_t *chime_message_new(chime_spare_messages_t *spares, uint8_t type,
                                                size_t length)
{
    chime_message_t *message;

    if (length <= CHIME_SMALL_MESSAGE && spares->count != 0) {
        --spares->count;
        message = ucs_list_extract_head(&spares->list, chime_message_t, in_list);
    } else if ((message = malloc(sizeof(*message) + MAX(length, CHIME_SMALL_MESSAGE))) == NULL) {
        return NULL;
    }
    message->type = type;
    message->length = length;
    message->filled = 0;
    return message;
}

CHIME_INLINE void chime_message_free(chime_spare_messages_t *spares, chime_message_t *message)
{
    if (message->length <= CHIME_SMALL_MESSAGE && spares->count < CHIME_SPARE_MESSAGES) {
        ++spares->count;
        ucs_list_add_head(&spares->list, &message->in_list);
    } else {
        free(message);
    }
}

/* Knowing a bound, the compiler would make memcpy a string instruction, which starts slowly. */
CHIME_INLINE void chime_copy_fragment(char *to, const void *from, size_t length)
{
    if (length <= 64) {
        chime_copy_short(to, from, length);
    } else {
        memcpy(to, from, length);
    }
}

/* Adds the next fragment, which fits. Returns whether the message is whole. */
CHIME_INLINE bool chime_message_append(chime_message_t *message, const void *bytes, size_t count)
{
    chime_assert(message->filled + count <= message->length);
    chime_copy_fragment(message->bytes + message->filled, bytes, count);
    message->filled += count;
    return message->filled == message->length;
}

/* NULL if memory is short. */
CHIME_INLINE chime_message_t *chime_message_gather(chime_spare_messages_t *spares,
                                                   const chime_pieces_t *pieces)
{
    chime_message_t *message = chime_message_new(spares, pieces->id, pieces->length);

    if (message != NULL) {
        chime_message_append(message, pieces->header, pieces->header_length);
        for (const uct_iov_t *iov = pieces->iov; iov != NULL && message->filled < message->length;
             ++iov) {
            chime_message_append(message, iov->buffer, iov->length * iov->count);
        }
    }
    return message;
}

CHIME_INLINE void chime_message_deliver(const chime_handler_t *handlers, chime_message_t *message)
{
    const chime_handler_t *handler = &handlers[message->type];

    handler->callback(handler->arg, message->bytes, message->length, 0);
}

CHIME_INLINE void chime_messages_discard(ucs_list_link_t *list)
{
    chime_message_t *message, *next;

    ucs_list_for_each_safe(message, next, list, in_list) {
        free(message);
    }
    ucs_list_head_init(list);
}

#endif
