/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Two links joined by a device in memory, with no kernel, thread or cm. The device moves only
 * when told, and aborts if a rule of the send or receive queue is broken.
 */
#ifndef CHIME_TEST_LINK_PAIR_H
#define CHIME_TEST_LINK_PAIR_H

#include "link/link.h"
#include "link/operations.h"

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                                                         \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), abort()))

typedef struct side {
    chime_link_t link;
    chime_user_t user;
    chime_conn_t *conn; /* NULL once its QP is destroyed */
    bool holds_conn;    /* until the link has released it */
    bool has_requested;
    chime_handler_t handlers[CHIME_HANDLERS];
    chime_nic_t nic;
    chime_link_cq_t cq;
    struct side *other;
    unsigned max_inline;
    unsigned failures;
} side_t;

typedef struct {
    unsigned send_depth;
    unsigned recv_depth;
    unsigned max_inline;
    size_t recv_budget;
} side_config_t;

/* Every handler gets its side as the argument. */
void pair_open(side_t sides[2], const side_config_t configs[2], uct_am_callback_t handler);
void pair_close(side_t sides[2]);

/* Does the connection manager's next job, if there is one. */
bool side_manage(side_t *side);

/* Carries out the side's oldest WQE that has had its doorbell. False if there is none. */
bool side_move(side_t *side);

/* Fills the side's next receive with bytes of the caller's, cut to fit. False if none is posted. */
bool side_inject(side_t *side, const void *frame, size_t length);

#endif
