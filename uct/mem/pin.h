/* SPDX-License-Identifier: BSD-3-Clause */
/* One registration of the user's memory with a device. Functions that return int give an errno. */
#ifndef CHIME_UCT_PIN_H
#define CHIME_UCT_PIN_H

#include "mem/monitor.h"
#include "nic/nic.h"

/* A shift is a multiple of this, so that it travels in the upper bits of a remote key. */
#define CHIME_SHIFT_UNIT CHIME_BIT(33)

/* What the registrations of one memory domain share. */
typedef struct {
    chime_nic_t *nic;
    bool watches;
    bool may_cache_shared;
    unsigned max_cached; /* regions */

    /*
     * Drivers hand out a freed key again at once. So every later region is shifted, in the
     * device's view, to addresses above all that an invalidated key was good for.
     */
    pthread_rwlock_t floor_lock;
    uint64_t floor;
} chime_pinner_t;

typedef struct {
    chime_mr_t mr;
    uint64_t shift; /* added to an address that goes to the device with either key */
    void *address;
    size_t length;
    unsigned access;
    chime_watch_t watch;
    ucs_list_link_t by_age; /* empty once the caches have been told to drop it */
} chime_pin_t;

void chime_pinner_init(chime_pinner_t *pinner, chime_nic_t *nic, bool watch, bool cache_shared);
void chime_pinner_cleanup(chime_pinner_t *pinner);

/* Takes the pin's address, length and access. The rest is zero, and is set. */
int chime_pin(chime_pinner_t *pinner, chime_pin_t *pin);

/* Likewise, but may take what the budget keeps for connections. So no cache keeps the region. */
int chime_pin_from_reserve(chime_pinner_t *pinner, chime_pin_t *pin);

/* Does not stall. The keys may outlast the call, and may come to life again. */
void chime_unpin(chime_pinner_t *pinner, chime_pin_t *pin);

/* Stalls until the device has let go. The keys are never again good for their addresses. */
int chime_pin_invalidate(chime_pinner_t *pinner, chime_pin_t *pin);

void chime_pin_touch(chime_pin_t *pin);

/* Has the caches drop the oldest regions, of that many bytes. Returns false if there are none. */
bool chime_pins_shed(size_t bytes);

#endif
