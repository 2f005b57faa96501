/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the event thread does for a worker that calls no progress: it sends what has been accepted,
 * and opens and closes connections. It runs no user's code, and returns no credits. Messages wait
 * in the link's inbox, and completions in their queues.
 */
#ifndef CHIME_LINK_BACKGROUND_H
#define CHIME_LINK_BACKGROUND_H

#include "link/common/state.h"

/* Opens the link's two timers. */
ucs_status_t chime_background_start(chime_link_t *link);

/* One turn, for the link's owner. Returns the seconds until another is due, or infinity. */
double chime_background_serve(chime_link_t *link);

/* The worker. Runs the handlers of the inbox, and returns how many. */
unsigned chime_background_deliver(chime_link_t *link);

#endif
