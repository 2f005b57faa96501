/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The memory monitor. Through userfaultfd, the kernel reports each way in which this process gives
 * up pages, and the monitor's thread has the caches drop them.
 *
 * The kernel lets the thread that gave them up go on as soon as the report is read, so that thread
 * can reach a cache first. Whoever uses a cached region therefore asks chime_watch_is_stale().
 */
#ifndef CHIME_UCT_MONITOR_H
#define CHIME_UCT_MONITOR_H

#include "base/compiler.h"

#define CHIME_MAX_WATCHES 32768U

typedef struct {
    uintptr_t stale_start, stale_end; /* all replaced pages lie between; the end is 0 for none */
    unsigned place;                   /* counted from 1, or 0 while it is not watching */
} chime_watch_t;

/* Its thread runs from the first watch until the last holder lets go. */
void chime_monitor_hold(void);
void chime_monitor_release(void);

/*
 * Returns whether caches will hear of it when any of these pages is replaced. `trusts_files` says
 * that nobody truncates files or shared memory.
 */
bool chime_watch_start(chime_watch_t *watch, void *address, size_t length, bool trusts_files);
void chime_watch_stop(chime_watch_t *watch);

/* Set from before a report is read until its watches are marked. */
extern bool chime_monitor_is_busy __attribute__((visibility("hidden")));

CHIME_COLD bool chime_watch_overlaps(const chime_watch_t *watch, const void *address,
                                     size_t length);

/* Has any page of the range been replaced since the watch began? */
CHIME_INLINE bool chime_watch_is_stale(const chime_watch_t *watch, const void *address,
                                       size_t length)
{
    /* The flag before the mark, which the monitor writes before it clears the flag. */
    return chime_unlikely(__atomic_load_n(&chime_monitor_is_busy, __ATOMIC_ACQUIRE) ||
                          __atomic_load_n(&watch->stale_end, __ATOMIC_RELAXED) != 0) &&
           chime_watch_overlaps(watch, address, length);
}

#endif
