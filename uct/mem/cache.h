/* SPDX-License-Identifier: BSD-3-Clause */
/* chime's own registration cache, for programs that have none above UCT. */
#ifndef CHIME_UCT_CACHE_H
#define CHIME_UCT_CACHE_H

#include "mem/pin.h"

#include <ucs/type/status.h>

typedef struct chime_cache chime_cache_t;

ucs_status_t chime_cache_open(chime_pinner_t *pinner, unsigned long max_regions, size_t max_bytes,
                              chime_cache_t **cache_p);
void chime_cache_close(chime_cache_t *cache);

/* Lends a region that covers the range, with exactly those rights. Returns 0 or an errno. */
int chime_cache_get(chime_cache_t *cache, void *address, size_t length, unsigned access,
                    chime_pin_t **pin_p);

/* With `invalidate` it is lent no more, and is invalidated as soon as nobody has it. */
void chime_cache_put(chime_cache_t *cache, chime_pin_t *pin, bool invalidate);

#endif
