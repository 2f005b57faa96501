/* SPDX-License-Identifier: BSD-3-Clause */
/* UCT's handles and keys for the user's memory. */
#ifndef CHIME_UCT_MEMORY_H
#define CHIME_UCT_MEMORY_H

#include "mem/cache.h"
#include "settings.h"

/* A memory domain's part. */
typedef struct {
    chime_pinner_t pinner;
    chime_cache_t *cache; /* NULL when it is left to UCP */
    pthread_mutex_t lock; /* for giving a cached handle a region of its own */
} chime_memory_t;

/* What a uct_mem_h points to. */
typedef struct {
    uint32_t lkey;
    uint64_t shift;
    const chime_watch_t *watch; /* of the region behind lkey. With no region, all is stale. */
    bool only_source;           /* the device may not write it, though that was asked for */
    chime_pin_t *cached;
    chime_pin_t own; /* beside a cached region, made only for a key that may be invalidated */
    bool owns;
} chime_memh_t;

/* Must these bytes pass through chime's own buffers? */
CHIME_INLINE bool chime_memh_needs_copy(const chime_memh_t *memh, const void *address,
                                        size_t length, bool is_written)
{
    return chime_unlikely(is_written && memh->only_source) ||
           chime_watch_is_stale(memh->watch, address, length);
}

/* A remote key is the device's, plus this if it was packed for invalidation, plus the shift. */
#define CHIME_RKEY_REVOCABLE CHIME_BIT(32)

CHIME_INLINE uint64_t chime_rkey_shift(uct_rkey_t rkey)
{
    return rkey & ~(CHIME_SHIFT_UNIT - 1);
}

ucs_status_t chime_memory_open(chime_memory_t *memory, chime_nic_t *nic,
                               const chime_md_settings_t *settings);
void chime_memory_close(chime_memory_t *memory);

ucs_status_t chime_memory_register(uct_md_h md, void *address, size_t length,
                                   const ucx_mem_reg_params_t *params, uct_mem_h *memh_p);
ucs_status_t chime_memory_deregister(uct_md_h md, const ucx_mem_dereg_params_t *params);
ucs_status_t chime_key_pack(uct_md_h md, uct_mem_h memh, void *address, size_t length,
                            const ucx_mkey_pack_params_t *params, void *buffer);
ucs_status_t chime_key_unpack(uct_component_h component, const void *buffer, const void *params,
                              uct_rkey_t *rkey_p, void **handle_p);
ucs_status_t chime_key_compare(uct_component_h component, uct_rkey_t a, uct_rkey_t b,
                               const void *params, int *result);

#endif
