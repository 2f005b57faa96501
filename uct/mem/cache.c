/* SPDX-License-Identifier: BSD-3-Clause */
#include "mem/cache.h"

#include "base/bits.h"
#include "compat/private.h"
#include "nic/report.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucm/api/ucm.h>

#define RIGHTS                                                                                     \
    (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |                   \
     IBV_ACCESS_REMOTE_ATOMIC)

#define EVENT_PRIORITY 1000 /* that of UCX's own caches */

struct chime_cache {
    chime_pinner_t *pinner;
    ucs_rcache_ops_t ops;
    ucs_rcache_t *regions;
    pthread_mutex_t lock; /* libucs's list of idle regions is not safe between a get and a put */
    uint64_t hits, misses;
};

/* A range that libucs tracks. It is registered once for each set of rights that is asked for. */
typedef struct {
    ucs_rcache_region_t super;
    struct loan *loans[RIGHTS + 1];
} entry_t;

typedef struct loan {
    chime_pin_t pin;
    entry_t *entry;
    bool doomed;
} loan_t;

static ucs_status_t on_new_range(void *context, ucs_rcache_t *regions, void *arg,
                                 ucs_rcache_region_t *region, uint16_t flags)
{
    memset(((entry_t *)region)->loans, 0, sizeof(((entry_t *)region)->loans));
    return UCS_OK;
}

static void on_drop(void *context, ucs_rcache_t *regions, ucs_rcache_region_t *region)
{
    chime_cache_t *cache = context;

    for (unsigned access = 0; access <= RIGHTS; ++access) {
        loan_t *loan = ((entry_t *)region)->loans[access];

        if (loan != NULL && loan->doomed) {
            chime_pin_invalidate(cache->pinner, &loan->pin);
        } else if (loan != NULL) {
            chime_unpin(cache->pinner, &loan->pin);
        }
        free(loan);
    }
}

static void describe(void *context, ucs_rcache_t *regions, ucs_rcache_region_t *region, char *text,
                     size_t size)
{
    snprintf(text, size, "on %s", ((chime_cache_t *)context)->pinner->nic->device.name);
}

ucs_status_t chime_cache_open(chime_pinner_t *pinner, unsigned long max_regions, size_t max_bytes,
                              chime_cache_t **cache_p)
{
    chime_cache_t *cache = calloc(1, sizeof(*cache));
    const ucs_rcache_params_t params = {
        .region_struct_size = sizeof(entry_t),
        .ucm_events = UCM_EVENT_VM_UNMAPPED,
        .ucm_event_priority = EVENT_PRIORITY,
        .context = cache,
        .flags = ibv_is_fork_initialized() != IBV_FORK_UNNEEDED ? UCS_RCACHE_FLAG_PURGE_ON_FORK : 0,
        .max_regions = max_regions,
        .max_size = max_bytes,
        .max_unreleased = SIZE_MAX,
    };
    ucs_status_t status;

    if (cache == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    cache->pinner = pinner;
    cache->ops =
        (ucs_rcache_ops_t){.mem_reg = on_new_range, .mem_dereg = on_drop, .dump_region = describe};

    status = ucx_rcache_create(params, &cache->ops, &cache->regions);
    if (status != UCS_OK) {
        free(cache);
        return status;
    }
    pthread_mutex_init(&cache->lock, NULL);
    *cache_p = cache;
    return UCS_OK;
}

void chime_cache_close(chime_cache_t *cache)
{
    ucs_info("%s: the registration cache had %" PRIu64 " hits and %" PRIu64 " misses",
             cache->pinner->nic->device.name, cache->hits, cache->misses);
    ucs_rcache_destroy(cache->regions);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

static void on_gone(void *unused)
{
}

static void put_entry(chime_cache_t *cache, entry_t *entry, bool discard)
{
    if (discard) {
        ucs_rcache_region_invalidate(cache->regions, &entry->super, on_gone, NULL);
    }
    ucs_rcache_region_put(cache->regions, &entry->super);
}

static int add_loan(chime_cache_t *cache, entry_t *entry, unsigned access)
{
    const ucs_pgt_region_t *range = &entry->super.super;
    loan_t *loan = malloc(sizeof(*loan));
    int error;

    if (loan == NULL) {
        return ENOMEM;
    }
    *loan = (loan_t){.pin = {.address = (void *)range->start,
                             .length = range->end - range->start,
                             .access = access},
                     .entry = entry};
    error = chime_pin(cache->pinner, &loan->pin);
    if (error != 0) {
        free(loan);
        return error;
    }
    entry->loans[access] = loan;
    ++cache->misses;
    return 0;
}

static int try_get(chime_cache_t *cache, void *address, size_t length, unsigned access,
                   chime_pin_t **pin_p)
{
    ucs_rcache_region_t *region;
    entry_t *entry;
    int error;

    if (ucx_rcache_get(cache->regions, address, length, PROT_READ, NULL, &region) != UCS_OK) {
        return ENOMEM;
    }
    entry = (entry_t *)region;
    if (entry->loans[access] != NULL &&
        chime_watch_is_stale(&entry->loans[access]->pin.watch, address, length)) {
        put_entry(cache, entry, true);
        return ESTALE;
    }
    if (entry->loans[access] != NULL) {
        ++cache->hits;
        chime_pin_touch(&entry->loans[access]->pin);
    } else if ((error = add_loan(cache, entry, access)) != 0) {
        put_entry(cache, entry, true);
        return error;
    }
    *pin_p = &entry->loans[access]->pin;
    return 0;
}

int chime_cache_get(chime_cache_t *cache, void *address, size_t length, unsigned access,
                    chime_pin_t **pin_p)
{
    size_t wanted = length;
    int error;

    pthread_mutex_lock(&cache->lock);
    error = try_get(cache, address, length, access, pin_p);
    /* The range was stale, or wider than asked for. It is gone, with its other registrations. */
    if (error != 0) {
        error = try_get(cache, address, length, access, pin_p);
    }
    /* What is in use frees nothing, so each turn sheds twice as much as the last. */
    while (error != 0 && chime_may_be_shortage(cache->pinner->nic, error) &&
           chime_pins_shed(wanted)) {
        wanted = MAX(wanted, 2 * wanted);
        error = try_get(cache, address, length, access, pin_p);
    }
    pthread_mutex_unlock(&cache->lock);
    return error;
}

void chime_cache_put(chime_cache_t *cache, chime_pin_t *pin, bool invalidate)
{
    loan_t *loan = chime_container_of(pin, loan_t, pin);

    pthread_mutex_lock(&cache->lock);
    loan->doomed |= invalidate;
    put_entry(cache, loan->entry, invalidate);
    pthread_mutex_unlock(&cache->lock);
}
