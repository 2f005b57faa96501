/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The worker owns its link, but the event thread may borrow it between the worker's calls. The
 * worker pays two stores and a load for that: it marks itself inside, then looks whether it has
 * been revoked. The event thread revokes, then looks whether the worker is inside, and its
 * membarrier() between the two stands in for the fence that the worker leaves out.
 */
#ifndef CHIME_LINK_OWNERSHIP_H
#define CHIME_LINK_OWNERSHIP_H

#include "link/common/state.h"

/* Logs a failure. */
ucs_status_t chime_ownership_init(chime_link_t *link);

/* The event thread. False if the worker is inside. */
bool chime_link_borrow(chime_link_t *link);
void chime_link_give_back(chime_link_t *link);

/* The worker, once it is marked inside. Waits until the link is given back. */
CHIME_COLD void chime_link_reclaim(chime_link_t *link);

CHIME_INLINE void chime_link_leave_plain(chime_link_t *link)
{
    /* The call's accesses, before the event thread may see that it has ended. */
    __atomic_store_n(&link->in_plain_call, false, __ATOMIC_RELEASE);
}

/* Between two signal fences a plain read is as good, and the compiler folds it into the test. */
#ifdef __SANITIZE_THREAD__
#define CHIME_PEEK(flags) __atomic_load_n(&(flags), __ATOMIC_RELAXED)
#else
#define CHIME_PEEK(flags) (flags)
#endif

/* For a call that runs no callback. False if it must take the long way. */
CHIME_INLINE bool chime_link_enter_plain(chime_link_t *link, bool is_progress)
{
    __atomic_store_n(&link->in_plain_call, true, __ATOMIC_RELEASE);
    /* The mark before the look, and the look before the call's accesses, for the compiler. */
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (chime_unlikely(is_progress ? CHIME_PEEK(link->progress_detours) != 0 ||
                                         CHIME_PEEK(link->events.pending)
                                   : CHIME_PEEK(link->post_detours) != 0)) {
        chime_link_leave_plain(link);
        return false;
    }
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return true;
}

/* The call's accesses, before the event thread may see a depth of 0. */
CHIME_INLINE void chime_link_set_depth(chime_link_t *link, uint8_t depth)
{
    __atomic_store_n(&link->depth, depth, __ATOMIC_RELEASE);
}

/* For any other call. These nest. */
CHIME_INLINE chime_link_t *chime_link_enter(chime_link_t *link)
{
    chime_link_set_depth(link, link->depth + 1);
    __atomic_signal_fence(__ATOMIC_SEQ_CST); /* as above */
    if (chime_unlikely(CHIME_PEEK(link->revoked))) {
        chime_link_reclaim(link);
    }
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return link;
}

CHIME_INLINE void chime_link_leave(chime_link_t *const *link)
{
    chime_link_set_depth(*link, (*link)->depth - 1);
}

/* The worker is inside the link until the end of the enclosing block. */
#define CHIME_INSIDE(link)                                                                         \
    chime_link_t *const entered_link __attribute__((cleanup(chime_link_leave), unused)) =          \
        chime_link_enter(link)

CHIME_INLINE bool chime_link_is_owned(const chime_link_t *link)
{
    return link->in_background || link->depth != 0;
}

#endif
