/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/common/pool.h"

#include "base/bits.h"
#include "nic/budget.h"
#include "nic/control.h"
#include "nic/report.h"
#include "rdma/locality.h"

#include <stdlib.h>

#define DEFAULT_GROWTH 32

struct chime_chunk {
    struct chime_chunk *next;
    chime_region_t region;
    chime_buffer_t buffers[];
};

int chime_region_open(chime_region_t *region, chime_nic_t *nic, size_t size, unsigned access,
                      ucs_log_level_t level)
{
    int error = chime_pages_alloc(&region->pages, size);

    if (error == 0) {
        error =
            chime_mr_open(nic, region->pages.address, region->pages.size, access, 0, &region->mr);
    }
    if (error != 0) {
        chime_log_refusal(nic, level, CHIME_RESOURCE_MR, size, error);
        chime_pages_free(&region->pages);
    }
    return error;
}

void chime_region_unpin(chime_region_t *region, chime_nic_t *nic)
{
    if (region->pages.address != NULL) {
        chime_log_leftover(nic, "memory region", nic->ops->mr_deregister(nic, &region->mr));
    }
}

void chime_region_close(chime_region_t *region, chime_nic_t *nic)
{
    chime_region_unpin(region, nic);
    chime_pages_free(&region->pages);
}

static int open_chunk(const chime_pool_t *pool, struct chime_chunk *chunk, unsigned count,
                      ucs_log_level_t level)
{
    int error;

    chime_locality_allocate_near(pool->home);
    error = chime_region_open(&chunk->region, pool->nic, count * pool->stride, pool->access, level);
    chime_locality_allocate_anywhere();
    return error;
}

static bool is_within_budget(const chime_pool_t *pool, unsigned count)
{
    return pool->stride == 0 || (pool->count == 0 && !pool->optional) ||
           (chime_budget_has_bytes(count * pool->stride) && chime_budget_has_key(pool->nic));
}

static bool grow(chime_pool_t *pool, unsigned count, ucs_log_level_t level)
{
    struct chime_chunk *chunk;

    count = MIN(count, pool->max_count - pool->count);
    if (count == 0 || !is_within_budget(pool, count)) {
        return false;
    }
    chunk = calloc(1, sizeof(*chunk) + count * sizeof(chime_buffer_t));
    if (chunk == NULL) {
        return false;
    }

    if (pool->stride != 0 && open_chunk(pool, chunk, count, level) != 0) {
        /* Make do with what there is, rather than ask the kernel at every turn. */
        if (pool->count != 0) {
            pool->max_count = pool->count;
        }
        free(chunk);
        return false;
    }

    for (unsigned i = count; i-- > 0;) {
        chime_buffer_t *buffer = &chunk->buffers[i];

        if (pool->stride != 0) {
            buffer->data = (char *)chunk->region.pages.address + i * pool->stride + pool->offset;
            buffer->lkey = chunk->region.mr.lkey;
        }
        buffer->pool = pool;
        chime_pool_put(buffer);
    }
    pool->count += count;
    chunk->next = pool->chunks;
    pool->chunks = chunk;
    return true;
}

bool chime_pool_grow(chime_pool_t *pool, unsigned count)
{
    return grow(pool, count,
                pool->count == 0 && !pool->optional ? UCS_LOG_LEVEL_ERROR : UCS_LOG_LEVEL_DIAG);
}

bool chime_pool_grow_by_default(chime_pool_t *pool)
{
    /* With one buffer, work at least goes on. */
    return grow(pool, DEFAULT_GROWTH, UCS_LOG_LEVEL_DIAG) ||
           (pool->count == 0 && chime_pool_grow(pool, 1));
}

void chime_pool_close(chime_pool_t *pool)
{
    while (pool->chunks != NULL) {
        struct chime_chunk *chunk = pool->chunks;

        pool->chunks = chunk->next;
        chime_region_close(&chunk->region, pool->nic);
        free(chunk);
    }
}
