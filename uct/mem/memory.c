/* SPDX-License-Identifier: BSD-3-Clause */
#include "md.h"

#include "link/common/pool.h"
#include "mem/hooks.h"
#include "mem/mappings.h"
#include "nic/report.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#define READ_RIGHTS (UCT_MD_MEM_ACCESS_LOCAL_READ | UCT_MD_MEM_ACCESS_REMOTE_GET)

/* Packed for memory that the device cannot reach. UCP then sends its data as messages. */
#define NO_KEY UINT64_MAX

static const chime_watch_t unpinned = {.stale_end = UINTPTR_MAX};

ucs_status_t chime_memory_open(chime_memory_t *memory, chime_nic_t *nic,
                               const chime_md_settings_t *settings)
{
    chime_pinner_init(&memory->pinner, nic, settings->watch, settings->cache_shared);
    pthread_mutex_init(&memory->lock, NULL);
    memory->cache = NULL;

    if (settings->cache == UCS_YES || (settings->cache != UCS_NO && !UCX_CACHES_REGISTRATIONS)) {
        ucs_status_t status = chime_cache_open(&memory->pinner, settings->cache_max_regions,
                                               settings->cache_max_bytes, &memory->cache);

        if (status != UCS_OK && settings->cache == UCS_YES) {
            ucs_error("UCX_CHIME_RCACHE=y cannot be had: %s", ucs_status_string(status));
            chime_memory_close(memory);
            return status;
        }
    }
    return UCS_OK;
}

void chime_memory_close(chime_memory_t *memory)
{
    if (memory->cache != NULL) {
        chime_cache_close(memory->cache);
    }
    pthread_mutex_destroy(&memory->lock);
    chime_pinner_cleanup(&memory->pinner);
}

static unsigned verbs_access(const chime_nic_t *nic, uint64_t flags)
{
    unsigned access = 0;

    if (flags & UCT_MD_MEM_ACCESS_REMOTE_GET) {
        access |= IBV_ACCESS_REMOTE_READ;
    }
    if (flags & UCT_MD_MEM_ACCESS_LOCAL_WRITE) {
        access |= chime_read_sink_access(nic);
    }
    if (flags & UCT_MD_MEM_ACCESS_REMOTE_PUT) {
        access |= IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    }
    if ((flags & UCT_MD_MEM_ACCESS_REMOTE_ATOMIC) && nic->caps.atomics) {
        access |= IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    }
    return access;
}

/*
 * UCP uses a region for more than it asked. ucp_mem_map() names no rights in a context without
 * RMA, takes any region from the cache, and its handle serves either end of a rendezvous. UCP asks
 * for remote reading only along with all the rest, so a narrower request for it is taken exactly.
 */
static uint64_t rights_counted_on(uint64_t flags)
{
    return (flags & UCT_MD_MEM_ACCESS_REMOTE_GET) ? flags : flags | UCT_MD_MEM_ACCESS_RMA;
}

/* Could UCP not do without the region's key? */
static bool must_be_pinned(uint64_t flags)
{
    return !UCX_FENCES_EMULATED_RMA && (flags & UCT_MD_MEM_ACCESS_REMOTE_ATOMIC);
}

static void attach(chime_memh_t *memh, chime_pin_t *pin)
{
    memh->owns = pin == &memh->own;
    memh->cached = memh->owns ? NULL : pin;
    memh->lkey = pin->mr.lkey;
    memh->shift = pin->shift;
    memh->watch = &pin->watch;
}

static int pin_handle(chime_memory_t *memory, chime_memh_t *memh, unsigned access)
{
    chime_pin_t *pin = &memh->own;
    int error;

    pin->access = access;
    error = memory->cache == NULL
                ? chime_pin(&memory->pinner, pin)
                : chime_cache_get(memory->cache, pin->address, pin->length, access, &pin);
    if (error == 0) {
        attach(memh, pin);
    }
    return error;
}

static void report_shortage(const chime_memory_t *memory, size_t length, int error)
{
    static bool said;

    chime_log_refusal(memory->pinner.nic,
                      __atomic_exchange_n(&said, true, __ATOMIC_RELAXED) ? UCS_LOG_LEVEL_DEBUG
                                                                         : UCS_LOG_LEVEL_WARN,
                      CHIME_RESOURCE_ZERO_COPY, length, error);
    if (memory->cache == NULL) {
        chime_pins_shed(length); /* UCP's cache has then made room for the next region. */
    }
}

/* After the device has refused: makes a handle whose data is copied, if the CPU can do that. */
static bool do_without(chime_memory_t *memory, chime_memh_t *memh, uint64_t flags, int error)
{
    void *address = memh->own.address;
    const size_t length = memh->own.length;
    const uint64_t rights = flags & UCT_MD_MEM_ACCESS_ALL;
    const bool is_source = rights != 0 && (rights & ~READ_RIGHTS) == 0;
    const bool is_sink = (rights & UCT_MD_MEM_ACCESS_RMA) != 0 && (rights & READ_RIGHTS) == 0;

    if (must_be_pinned(flags) ||
        !chime_mappings_allow(address, length, is_sink ? PROT_WRITE : PROT_READ)) {
        return false;
    }
    /* Read-only pages, and a file's on a disk, can be pinned only for reading. */
    if (error == EFAULT && pin_handle(memory, memh, is_source ? IBV_ACCESS_REMOTE_READ : 0) == 0) {
        memh->only_source = !is_source;
    } else {
        report_shortage(memory, length, error);
    }
    /* A cache would take the handle to have all that it asked for, and never try again. */
    chime_caches_drop(address, length);
    return true;
}

ucs_status_t chime_memory_register(uct_md_h md, void *address, size_t length,
                                   const ucx_mem_reg_params_t *params, uct_mem_h *memh_p)
{
    chime_memory_t *memory = &chime_md(md)->memory;
    const chime_nic_t *nic = memory->pinner.nic;
    uint64_t flags = (params->field_mask & UCX_MEM_REG_FIELD_FLAGS) ? params->flags : 0;
    chime_memh_t *memh = malloc(sizeof(*memh));
    int error;

    if (memh == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    *memh = (chime_memh_t){.watch = &unpinned, .own = {.address = address, .length = length}};
    error = pin_handle(memory, memh, verbs_access(nic, rights_counted_on(flags)));
    if (error == ENOMEM && must_be_pinned(flags) &&
        (error = chime_pin_from_reserve(&memory->pinner, &memh->own)) == 0) {
        attach(memh, &memh->own);
    }

    if (error != 0 && (length == 0 || !do_without(memory, memh, flags, error))) {
        chime_log_refusal(
            nic, (flags & UCT_MD_MEM_FLAG_HIDE_ERRORS) ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR,
            CHIME_RESOURCE_MR, length, error);
        free(memh);
        return UCS_ERR_IO_ERROR;
    }
    *memh_p = memh;
    return UCS_OK;
}

ucs_status_t chime_memory_deregister(uct_md_h md, const ucx_mem_dereg_params_t *params)
{
    chime_memory_t *memory = &chime_md(md)->memory;
    chime_memh_t *memh = (params->field_mask & UCX_MEM_DEREG_FIELD_MEMH) ? params->memh : NULL;
    bool invalidate = (params->field_mask & UCX_MEM_DEREG_FIELD_FLAGS) &&
                      (params->flags & UCX_MEM_DEREG_FLAG_INVALIDATE);
    uct_completion_t *completion =
        (params->field_mask & UCX_MEM_DEREG_FIELD_COMPLETION) ? params->comp : NULL;
    int error = 0;

    if (memh == NULL || (invalidate && completion == NULL)) {
        return UCS_ERR_INVALID_PARAM;
    }

    if (memh->cached != NULL) {
        chime_cache_put(memory->cache, memh->cached, invalidate && !memh->owns);
    }
    if (memh->owns && invalidate) {
        error = chime_pin_invalidate(&memory->pinner, &memh->own);
    } else if (memh->owns) {
        chime_unpin(&memory->pinner, &memh->own);
    }
    free(memh);

    if (error != 0) {
        return UCS_ERR_IO_ERROR;
    }
    /* Before returning: UCP keeps the completion on its stack. */
    if (invalidate && --completion->count == 0) {
        completion->func(completion);
    }
    return UCS_OK;
}

/* A cached region has other users, so its key could not be revoked at once. */
static int make_own_region(chime_memory_t *memory, chime_memh_t *memh)
{
    int error = 0;

    pthread_mutex_lock(&memory->lock);
    if (!memh->owns) {
        error = chime_pin(&memory->pinner, &memh->own);
        memh->owns = error == 0;
    }
    pthread_mutex_unlock(&memory->lock);
    return error;
}

ucs_status_t chime_key_pack(uct_md_h md, uct_mem_h tl_memh, void *address, size_t length,
                            const ucx_mkey_pack_params_t *params, void *buffer)
{
    chime_memory_t *memory = &chime_md(md)->memory;
    chime_memh_t *memh = tl_memh;
    unsigned flags = (params->field_mask & UCX_MKEY_PACK_FIELD_FLAGS) ? params->flags : 0;
    const chime_pin_t *pin = memh->cached != NULL && flags == 0 ? memh->cached : &memh->own;
    int error;

    if (flags & ~UCX_MKEY_PACK_FLAGS_INVALIDATE) {
        return UCS_ERR_UNSUPPORTED;
    }
    if (address == NULL) {
        address = memh->own.address;
        length = memh->own.length;
    }

    chime_store64(buffer, NO_KEY);
    if (chime_memh_needs_copy(memh, address, length, true)) {
        return UCS_OK;
    }
    if (flags != 0 && memh->cached != NULL && (error = make_own_region(memory, memh)) != 0) {
        report_shortage(memory, memh->own.length, error);
        return UCS_OK;
    }
    chime_store64(buffer, pin->shift + (flags != 0 ? CHIME_RKEY_REVOCABLE : 0) + pin->mr.rkey);
    return UCS_OK;
}

ucs_status_t chime_key_unpack(uct_component_h component, const void *buffer, const void *params,
                              uct_rkey_t *rkey_p, void **handle_p)
{
    *rkey_p = chime_load64(buffer);
    *handle_p = NULL;
    return *rkey_p != NO_KEY ? UCS_OK : UCS_ERR_UNREACHABLE;
}

ucs_status_t chime_key_compare(uct_component_h component, uct_rkey_t a, uct_rkey_t b,
                               const void *params, int *result)
{
    /* The parameters start with a mask, of which no field is known. */
    if (chime_load64(params) != 0 || result == NULL) {
        return UCS_ERR_INVALID_PARAM;
    }
    *result = (a > b) - (a < b);
    return UCS_OK;
}
