/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Registered buffers of one size. Unlike libucs's pools, a get is inline, a refused registration
 * only ends the growth, and the bookkeeping is outside the memory that a device can write.
 */
#ifndef CHIME_LINK_POOL_H
#define CHIME_LINK_POOL_H

#include "base/pages.h"
#include "nic/nic.h"

#include <ucs/debug/log_def.h>
#include <uct/api/uct.h>

typedef struct chime_pool chime_pool_t;

/* iWARP places a READ's data as if the peer wrote it. The key goes only to that peer. */
CHIME_INLINE unsigned chime_read_sink_access(const chime_nic_t *nic)
{
    return IBV_ACCESS_LOCAL_WRITE |
           (nic->device.protocol == CHIME_PROTOCOL_IWARP ? IBV_ACCESS_REMOTE_WRITE : 0);
}

/* Pinned memory of chime's own. */
typedef struct {
    chime_pages_t pages;
    chime_mr_t mr;
} chime_region_t;

/* Logs a failure at that level. Returns 0 or an errno. */
int chime_region_open(chime_region_t *region, chime_nic_t *nic, size_t size, unsigned access,
                      ucs_log_level_t level);
void chime_region_unpin(chime_region_t *region, chime_nic_t *nic);
void chime_region_close(chime_region_t *region, chime_nic_t *nic);

/* A buffer, and while the send queue has it, what to do when it is done. */
typedef struct chime_buffer {
    struct chime_buffer *next;
    char *data;
    uint32_t lkey;
    uint32_t done_at; /* the QP's sends_done that completes it */
    chime_pool_t *pool;

    /* The rest is zero in a free buffer. */
    void *owner; /* set if and only if anything below is */
    uct_completion_t *completion;
    uct_unpack_callback_t unpack;
    void *unpack_arg;
    uint32_t length;
    bool canceled;
    bool is_flush;

    uct_recv_desc_t release; /* of a received message that the user keeps */
} chime_buffer_t;

struct chime_pool {
    chime_buffer_t *free;
    unsigned count;
    unsigned max_count;

    chime_nic_t *nic;
    const cpu_set_t *home; /* near which its buffers lie */
    size_t stride;         /* 0 for a pool of bookkeeping alone */
    size_t offset;         /* of a buffer's data within its stride */
    unsigned access;
    bool optional; /* its user can do with none */
    struct chime_chunk *chunks;
};

/* Adds up to `count` buffers. Returns whether it added any. */
bool chime_pool_grow(chime_pool_t *pool, unsigned count);
bool chime_pool_grow_by_default(chime_pool_t *pool);

/* Frees the buffers that are out too. */
void chime_pool_close(chime_pool_t *pool);

/* Will the next get succeed? */
CHIME_INLINE bool chime_pool_ready(chime_pool_t *pool)
{
    return chime_likely(pool->free != NULL) || chime_pool_grow_by_default(pool);
}

/* Is it only the return of a buffer that can help? */
CHIME_INLINE bool chime_pool_is_spent(chime_pool_t *pool)
{
    return pool->count != 0 && !chime_pool_ready(pool);
}

CHIME_INLINE chime_buffer_t *chime_buffer_pop(chime_buffer_t **list)
{
    chime_buffer_t *buffer = *list;

    *list = buffer->next;
    return buffer;
}

CHIME_INLINE void chime_buffer_push(chime_buffer_t **list, chime_buffer_t *buffer)
{
    buffer->next = *list;
    *list = buffer;
}

CHIME_INLINE chime_buffer_t *chime_pool_get(chime_pool_t *pool)
{
    return chime_buffer_pop(&pool->free);
}

CHIME_INLINE void chime_pool_put(chime_buffer_t *buffer)
{
    chime_buffer_push(&buffer->pool->free, buffer);
}

#endif
