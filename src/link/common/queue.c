/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/common/queue.h"

void chime_queue_cancel(chime_queue_t *queue, const void *owner)
{
    for (chime_buffer_t *entry = queue->oldest; entry != NULL; entry = entry->next) {
        entry->canceled |= entry->owner == owner;
    }
}

void chime_queue_disown(chime_queue_t *queue, const void *owner)
{
    for (chime_buffer_t *entry = queue->oldest; entry != NULL; entry = entry->next) {
        uct_completion_t *completion = entry->completion;

        if (entry->owner == owner) {
            entry->completion = NULL;
            entry->unpack = NULL;
            chime_complete(completion, UCS_ERR_CANCELED);
        }
    }
}

bool chime_queue_uses_memory(const chime_queue_t *queue, const void *owner, uint32_t done)
{
    for (const chime_buffer_t *entry = queue->oldest; entry != NULL; entry = entry->next) {
        if ((owner == NULL || entry->owner == owner) && entry->completion != NULL &&
            entry->unpack == NULL && !entry->is_flush && chime_ahead(done, entry->done_at) < 0) {
            return true;
        }
    }
    return false;
}

void chime_queue_remove(chime_queue_t *queue, const chime_buffer_t *entry)
{
    chime_buffer_t **link = &queue->oldest;

    while (*link != entry) {
        link = &(*link)->next;
    }
    if ((*link = entry->next) == NULL) {
        queue->newest_link = link;
    }
}

bool chime_queue_release(chime_queue_t *queue, uint32_t done)
{
    while (chime_queue_has_done(queue, done)) {
        if (queue->oldest->owner != NULL) {
            return true;
        }
        chime_pool_put(chime_queue_pop(queue));
    }
    return false;
}
