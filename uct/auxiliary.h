/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A transfer with a key that the peer has revoked ends its QP, and UCP revokes keys whenever an
 * endpoint is closed by force. So such transfers keep off the connection that endpoints share.
 * They go through a hidden, auxiliary endpoint, whose peer and connection are its own.
 */
#ifndef CHIME_UCT_AUXILIARY_H
#define CHIME_UCT_AUXILIARY_H

#include "ep.h"

/* Replaces an endpoint by the one that is to carry such a transfer. Returns an error, or UCS_OK. */
ucs_status_t chime_auxiliary_enter(chime_ep_t **ep_p);

/* For a host that is being destroyed. */
void chime_auxiliary_destroy(chime_ep_t *auxiliary);

/* Its peer has failed, and it has left that. Returns whether its host has to fail. */
bool chime_auxiliary_lose(chime_ep_t *auxiliary, const chime_failure_t *failure);

/* Flushes a host and its auxiliary endpoint. */
ucs_status_t chime_auxiliary_flush(chime_ep_t *host, uct_completion_t *completion);

/* Later operations of either of the two wait for the earlier ones of the other. */
void chime_auxiliary_fence(chime_ep_t *host);

/* For either of the two, if it is fenced. UCS_OK once it may go on. */
ucs_status_t chime_auxiliary_pass_fence(chime_ep_t *ep);

CHIME_INLINE bool chime_ep_is_fenced(const chime_ep_t *ep)
{
    return ep->fence_is_new || ep->fence.count != 0;
}

CHIME_INLINE chime_ep_t *chime_ep_other_half(const chime_ep_t *ep)
{
    return ep->host != NULL ? ep->host : ep->auxiliary;
}

#endif
