/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Operations that wait for a counter to reach their number, in order: a connection's for its WQEs,
 * a peer's for its messages. Flush, cancel and failure act on either through this.
 */
#ifndef CHIME_LINK_COMMON_QUEUE_H
#define CHIME_LINK_COMMON_QUEUE_H

#include "link/common/pool.h"

typedef struct {
    chime_buffer_t *oldest;
    chime_buffer_t **newest_link;
} chime_queue_t;

/* What to do when a user's operation is done. */
typedef struct {
    void *owner;
    uct_completion_t *completion;
} chime_finish_t;

/* The owner's operations will end as canceled. */
void chime_queue_cancel(chime_queue_t *queue, const void *owner);

/* Ends the owner's operations now, as canceled. Their entries stay until they are done. */
void chime_queue_disown(chime_queue_t *queue, const void *owner);

/* Might the device yet touch the memory of that owner, or (NULL) of any, after those done? */
bool chime_queue_uses_memory(const chime_queue_t *queue, const void *owner, uint32_t done);

/* Takes out an entry that is in the queue. */
void chime_queue_remove(chime_queue_t *queue, const chime_buffer_t *entry);

/* Frees the oldest entries while they are done and have no owner. True if a done one has one. */
bool chime_queue_release(chime_queue_t *queue, uint32_t done);

/* How far counter `a` is ahead of `b`. */
CHIME_INLINE int32_t chime_ahead(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b);
}

CHIME_INLINE void chime_queue_init(chime_queue_t *queue)
{
    *queue = (chime_queue_t){.newest_link = &queue->oldest};
}

CHIME_INLINE void chime_queue_add(chime_queue_t *queue, chime_buffer_t *entry, uint32_t done_at)
{
    entry->done_at = done_at;
    entry->next = NULL;
    *queue->newest_link = entry;
    queue->newest_link = &entry->next;
}

/* The pool is ready. */
CHIME_INLINE chime_buffer_t *chime_queue_add_finish(chime_queue_t *queue, chime_pool_t *pool,
                                                    uint32_t done_at, chime_finish_t finish)
{
    chime_buffer_t *entry = chime_pool_get(pool);

    entry->owner = finish.owner;
    entry->completion = finish.completion;
    chime_queue_add(queue, entry, done_at);
    return entry;
}

CHIME_INLINE chime_buffer_t *chime_queue_pop(chime_queue_t *queue)
{
    chime_buffer_t *entry = chime_buffer_pop(&queue->oldest);

    if (queue->oldest == NULL) {
        queue->newest_link = &queue->oldest;
    }
    return entry;
}

CHIME_INLINE bool chime_queue_has_done(const chime_queue_t *queue, uint32_t done)
{
    return queue->oldest != NULL && chime_ahead(done, queue->oldest->done_at) >= 0;
}

CHIME_INLINE void chime_complete(uct_completion_t *completion, ucs_status_t status)
{
    if (completion != NULL) {
        uct_completion_update_status(completion, status);
        if (--completion->count == 0) {
            completion->func(completion);
        }
    }
}

CHIME_INLINE void chime_queue_free_entry(chime_buffer_t *entry)
{
    entry->owner = NULL;
    entry->completion = NULL;
    entry->unpack = NULL;
    entry->canceled = entry->is_flush = false;
    chime_pool_put(entry);
}

/* The user's callbacks may post. */
CHIME_INLINE void chime_queue_finish_oldest(chime_queue_t *queue, ucs_status_t status)
{
    chime_buffer_t *entry = chime_queue_pop(queue);
    uct_completion_t *completion = entry->completion;

    if (entry->owner == NULL) {
        chime_pool_put(entry);
        return;
    }

    if (chime_unlikely(entry->canceled)) {
        status = UCS_ERR_CANCELED;
    } else if (entry->unpack != NULL && status == UCS_OK) {
        entry->unpack(entry->unpack_arg, entry->data, entry->length);
    }
    chime_queue_free_entry(entry);

    chime_complete(completion, status);
}

#endif
