/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A zero-copy put or get on memory that the device cannot reach. It passes through the link's
 * buffers piece by piece, and its endpoint takes nothing else until the last piece is posted.
 */
#ifndef CHIME_UCT_BOUNCE_H
#define CHIME_UCT_BOUNCE_H

#include "ep.h"

/* Returns as the zero-copy call does. At least one piece of `iov` is not empty. */
CHIME_COLD ucs_status_t chime_bounce_start(chime_ep_t *ep, const uct_iov_t *iov, size_t iov_count,
                                           chime_wr_t wr, bool revocable,
                                           uct_completion_t *completion);

/* Posts more pieces. Unless that gives UCS_ERR_NO_RESOURCE, the caller ends the transfer. */
ucs_status_t chime_bounce_advance(chime_ep_t *ep);

/* Posts no more, and completes the transfer once the pieces in flight are done. */
void chime_bounce_end(chime_ep_t *ep, ucs_status_t status);

#endif
