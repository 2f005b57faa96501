/* SPDX-License-Identifier: BSD-3-Clause */
#include "nic/budget.h"

#include "base/bits.h"
#include "base/pages.h"

/* A quarter is kept, and no more than some 600 connections take. */
#define RESERVED_SHARE  4
#define LARGEST_RESERVE (32UL << 20)

/* On irdma a CQ and a QP each take a key, so a worker's first connection takes three. */
#define FEWEST_RESERVED_KEYS 12

static size_t limit = SIZE_MAX;
static ssize_t pinned_for_users;
static int region_count;

/* A child has none of its parent's regions. */
static void reset(void)
{
    pinned_for_users = region_count = 0;
}

__attribute__((constructor)) static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, reset);
}

size_t chime_budget_refresh(void)
{
    const size_t bytes = chime_locked_memory_limit();

    __atomic_store_n(&limit, bytes, __ATOMIC_RELAXED);
    return bytes;
}

void chime_budget_charge(ssize_t user_bytes, int regions)
{
    __atomic_add_fetch(&pinned_for_users, user_bytes, __ATOMIC_RELAXED);
    __atomic_add_fetch(&region_count, regions, __ATOMIC_RELAXED);
}

size_t chime_budget_for_users(void)
{
    const size_t all = __atomic_load_n(&limit, __ATOMIC_RELAXED);
    const size_t taken = MIN(all / RESERVED_SHARE, LARGEST_RESERVE) + chime_pages_total();

    return all - MIN(all, taken);
}

bool chime_budget_is_limited(void)
{
    return __atomic_load_n(&limit, __ATOMIC_RELAXED) != SIZE_MAX;
}

bool chime_budget_has_bytes(size_t bytes)
{
    const ssize_t pinned = __atomic_load_n(&pinned_for_users, __ATOMIC_RELAXED);
    const size_t room = chime_budget_for_users();

    return bytes <= room && (size_t)MAX(pinned, 0) <= room - bytes;
}

bool chime_budget_has_key(const chime_nic_t *nic)
{
    const int keys = nic->device.attr.max_mr;

    return __atomic_load_n(&region_count, __ATOMIC_RELAXED) + chime_pages_allocations() <
           keys - MAX(keys / RESERVED_SHARE, FEWEST_RESERVED_KEYS);
}

bool chime_budget_has_connection(const chime_nic_t *nic)
{
    const size_t all = __atomic_load_n(&limit, __ATOMIC_RELAXED);
    const int keys = nic->device.attr.max_mr;

    return chime_pages_total() < all - all / RESERVED_SHARE &&
           chime_pages_allocations() < keys - keys / RESERVED_SHARE;
}
