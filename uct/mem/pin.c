/* SPDX-License-Identifier: BSD-3-Clause */
#include "mem/pin.h"

#include "base/bits.h"
#include "mem/hooks.h"
#include "nic/budget.h"
#include "nic/control.h"
#include "nic/release.h"
#include "nic/report.h"

#include <errno.h>
#include <sys/sysinfo.h>

/* libibverbs exports these for providers. They do nothing on kernels that copy pinned pages. */
int ibv_dontfork_range(void *base, size_t size);
int ibv_dofork_range(void *base, size_t size);

/* The regions that a cache may be holding, oldest first, on all devices. */
static struct {
    pthread_mutex_t lock;
    ucs_list_link_t pins;
    size_t bytes, count;
} held = {.lock = PTHREAD_MUTEX_INITIALIZER, .pins = UCS_LIST_INITIALIZER(&held.pins, &held.pins)};

static void reset_lock(void)
{
    pthread_mutex_init(&held.lock, NULL);
}

__attribute__((constructor)) static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, reset_lock);
}

void chime_pinner_init(chime_pinner_t *pinner, chime_nic_t *nic, bool watch, bool cache_shared)
{
    /* Half of the device's keys, shared out as if each CPU ran one process. */
    const unsigned share = nic->device.attr.max_mr / 2 / get_nprocs();

    *pinner = (chime_pinner_t){.nic = nic,
                               .watches = watch,
                               .may_cache_shared = cache_shared,
                               .max_cached = MIN(MAX(share, 1), CHIME_MAX_WATCHES / 2)};
    pthread_rwlock_init(&pinner->floor_lock, NULL);
    chime_monitor_hold();
    ibv_fork_init();
}

void chime_pinner_cleanup(chime_pinner_t *pinner)
{
    chime_monitor_release();
    pthread_rwlock_destroy(&pinner->floor_lock);
}

static size_t pinned_size(const chime_pin_t *pin)
{
    size_t page = chime_page_size();

    return chime_align_up((uintptr_t)pin->address % page + pin->length, page);
}

static void unlist_locked(chime_pin_t *pin)
{
    if (!ucs_list_is_empty(&pin->by_age)) {
        ucs_list_del(&pin->by_age);
        ucs_list_head_init(&pin->by_age);
        held.bytes -= pinned_size(pin);
        --held.count;
    }
}

/* Returns the bytes that it shed, or 0 when what is held fits. */
static size_t shed_oldest_over(size_t max_bytes, size_t max_count)
{
    size_t length = 0, shed = 0;
    void *address = NULL;

    pthread_mutex_lock(&held.lock);
    if (held.bytes > max_bytes || held.count > max_count) {
        chime_pin_t *oldest = ucs_list_head(&held.pins, chime_pin_t, by_age);

        address = oldest->address;
        length = oldest->length;
        shed = pinned_size(oldest);
        unlist_locked(oldest);
    }
    pthread_mutex_unlock(&held.lock);
    chime_caches_drop(address, length);
    return shed;
}

bool chime_pins_shed(size_t bytes)
{
    size_t total = 0, shed;

    do {
        shed = shed_oldest_over(0, 0);
        total += shed;
    } while (shed != 0 && total < bytes);
    return total != 0;
}

/*
 * UCP's cache has no bound, and cannot make room during a registration. So caches get half of the
 * locked-memory limit, and leave room for another region like this one.
 */
static void admit(const chime_pinner_t *pinner, chime_pin_t *pin, size_t limit)
{
    const size_t size = pinned_size(pin), room = chime_budget_for_users();
    const size_t max_bytes = MIN(limit / 2, MAX(size, room - MIN(room, size)));

    if (size > max_bytes ||
        (pinner->watches &&
         !chime_watch_start(&pin->watch, pin->address, pin->length, pinner->may_cache_shared))) {
        chime_caches_drop(pin->address, pin->length);
        return;
    }

    pthread_mutex_lock(&held.lock);
    ucs_list_add_tail(&held.pins, &pin->by_age);
    held.bytes += pinned_size(pin);
    ++held.count;
    pthread_mutex_unlock(&held.lock);

    while (shed_oldest_over(max_bytes, pinner->max_cached) != 0) {
    }
}

void chime_pin_touch(chime_pin_t *pin)
{
    pthread_mutex_lock(&held.lock);
    if (!ucs_list_is_empty(&pin->by_age)) {
        ucs_list_del(&pin->by_age);
        ucs_list_add_tail(&held.pins, &pin->by_age);
    }
    pthread_mutex_unlock(&held.lock);
}

static int register_above_floor(chime_pinner_t *pinner, chime_pin_t *pin)
{
    uintptr_t start = (uintptr_t)pin->address;
    int error;

    pthread_rwlock_rdlock(&pinner->floor_lock);
    pin->shift = chime_align_up(pinner->floor - MIN(pinner->floor, start), CHIME_SHIFT_UNIT);
    error =
        chime_mr_open(pinner->nic, pin->address, pin->length, pin->access, pin->shift, &pin->mr);
    pthread_rwlock_unlock(&pinner->floor_lock);
    return error;
}

static int register_and_charge(chime_pinner_t *pinner, chime_pin_t *pin)
{
    int error;

    ucs_list_head_init(&pin->by_age);
    if (ibv_dontfork_range(pin->address, pin->length) != 0) {
        return EFAULT;
    }

    error = register_above_floor(pinner, pin);
    if (error != 0) {
        ibv_dofork_range(pin->address, pin->length);
        return error;
    }
    chime_budget_charge((ssize_t)pinned_size(pin), 1);
    return 0;
}

int chime_pin(chime_pinner_t *pinner, chime_pin_t *pin)
{
    const size_t limit = chime_budget_refresh();
    int error;

    if (!chime_budget_has_bytes(pinned_size(pin)) || !chime_budget_has_key(pinner->nic)) {
        return ENOMEM;
    }
    error = register_and_charge(pinner, pin);
    if (error == 0) {
        admit(pinner, pin, limit);
    }
    return error;
}

int chime_pin_from_reserve(chime_pinner_t *pinner, chime_pin_t *pin)
{
    const int error = register_and_charge(pinner, pin);

    if (error == 0) {
        chime_caches_drop(pin->address, pin->length);
    }
    return error;
}

/* All that concerns the addresses is done now, while they are still the region's. */
static void leave_addresses(chime_pin_t *pin)
{
    pthread_mutex_lock(&held.lock);
    unlist_locked(pin);
    pthread_mutex_unlock(&held.lock);
    chime_watch_stop(&pin->watch);
    chime_budget_charge(-(ssize_t)pinned_size(pin), -1);
    ibv_dofork_range(pin->address, pin->length);
}

void chime_unpin(chime_pinner_t *pinner, chime_pin_t *pin)
{
    leave_addresses(pin);
    chime_mr_release(pinner->nic, &pin->mr,
                     pin->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC));
}

int chime_pin_invalidate(chime_pinner_t *pinner, chime_pin_t *pin)
{
    chime_nic_t *nic = pinner->nic;
    int error;

    /* siw cannot shift a region, and draws its keys at random. */
    if (!nic->device.quirks->ignores_iova) {
        /* Waits for the registrations under way: one of them could get this key. */
        pthread_rwlock_wrlock(&pinner->floor_lock);
        pinner->floor = MAX(pinner->floor, (uintptr_t)pin->address + pin->shift + pin->length);
        pthread_rwlock_unlock(&pinner->floor_lock);
    }

    leave_addresses(pin);
    error = nic->ops->mr_deregister(nic, &pin->mr);
    chime_log_leftover(nic, "memory region", error);
    /* EIO: the device has gone, and the key with it. */
    return error == EIO ? 0 : error;
}
