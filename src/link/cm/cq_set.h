/* SPDX-License-Identifier: BSD-3-Clause */
/* The connections' CQs. Few devices resize one, so more are added as connections grow. */
#ifndef CHIME_LINK_CM_CQ_SET_H
#define CHIME_LINK_CM_CQ_SET_H

#include "link/common/state.h"

typedef struct {
    chime_link_t *link;
    chime_channel_t channel;
    chime_link_cq_t *all;
} chime_cq_set_t;

/* Returns 0 or an errno. */
int chime_cq_set_open(chime_cq_set_t *set, chime_link_t *link);
void chime_cq_set_close(chime_cq_set_t *set);

/* A CQ with room for every completion of one more QP. Returns 0 or an errno. */
int chime_cq_set_take_place(chime_cq_set_t *set, chime_link_cq_t **link_cq_p);

/* Call when the channel is readable. Tells the link which CQs have had their event. */
void chime_cq_set_forward_events(chime_cq_set_t *set);

#endif
