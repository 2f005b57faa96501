/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * UCX's memory hooks, or Open MPI's in their place. UCP's cache and chime's both drop a region when
 * these report its range as unmapped.
 */
#ifndef CHIME_UCT_HOOKS_H
#define CHIME_UCT_HOOKS_H

#include "base/compiler.h"

/* Of the calls that a program makes through the C library. */
typedef enum {
    CHIME_HOOKS_SEE_NOTHING,
    CHIME_HOOKS_SEE_MALLOC, /* all that malloc() does to the heap */
    CHIME_HOOKS_SEE_ALL,
} chime_hooks_sight_t;

/* Adds the reports that UCX's hooks leave out, for the rest of the process's life. */
void chime_hooks_extend(void);

/* The first call finds out, by replacing a page of its own in each way. */
chime_hooks_sight_t chime_hooks_sight(void);

/* Makes every cache drop what overlaps the range, even a region that it is just registering. */
void chime_caches_drop(void *address, size_t length);

#endif
