/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reliable, ordered messages over one UD QP for all peers. The event thread resends and
 * acknowledges. The link's owner calls all of these, and each takes the UD lock.
 */
#ifndef CHIME_LINK_UD_UD_H
#define CHIME_LINK_UD_UD_H

#include "link/common/state.h"

typedef struct chime_ud chime_ud_t;
typedef struct chime_ud_ep chime_ud_ep_t;

/* An endpoint as it was at the last look. Only a send or news calls for another. */
typedef struct {
    ucs_status_t status;     /* why it has ended, or UCS_OK */
    bool has_room;           /* for the largest message */
    bool unreachable;        /* datagrams cannot be sent, or get no answer from a peer that lives */
    uint32_t unacknowledged; /* datagrams, up to the last that the owner has sent */
    const char *why;
    double clock; /* seconds, recent while any is unacknowledged */
} chime_ud_view_t;

typedef struct {
    chime_peer_t *owner; /* who should look again, or NULL */

    /* The peer acknowledges nothing, so the link should check that it lives. */
    bool is_silent;
    uint64_t id;
    chime_sockaddr_t address;
} chime_ud_news_t;

/* Leaves link->ud NULL where datagrams are off. The link has its port. */
ucs_status_t chime_ud_open(chime_link_t *link);

/* Tells the peers, and frees every endpoint. */
void chime_ud_close(chime_link_t *link);

/* Has progress poll the UD CQ. Otherwise the event thread does, and posts an event. */
void chime_ud_warm(chime_ud_t *ud);

/* Polls and runs handlers. Returns how many. */
unsigned chime_ud_progress(chime_ud_t *ud, bool *has_news);

/* Leaves the CQ to the event thread. Returns false if progress has work to do first. */
bool chime_ud_cool(chime_ud_t *ud);

/* Runs the handlers of all that has come, so that nothing later overtakes it. */
void chime_ud_catch_up(chime_ud_t *ud);

/* False if there is none. */
bool chime_ud_next_news(chime_ud_t *ud, chime_ud_news_t *news);

/* The outcome of the liveness check that news has asked for. */
void chime_ud_take_result(chime_ud_t *ud, uint64_t id, const chime_failure_t *failure);

/* Has the endpoint with that id, if there is one, find out whether its peer is gone. */
void chime_ud_keep_alive(chime_ud_t *ud, uint64_t id);

/* Finds or opens the peer's endpoint. NULL if datagrams cannot serve. */
chime_ud_ep_t *chime_ud_attach(chime_ud_t *ud, uint64_t id, const chime_sockaddr_t *address,
                               uint32_t qp_number, chime_peer_t *owner, chime_ud_view_t *view);

/* Returns whether a message is not known to have arrived. */
bool chime_ud_detach(chime_ud_t *ud, chime_ud_ep_t *ep);

void chime_ud_look(chime_ud_t *ud, const chime_ud_ep_t *ep, chime_ud_view_t *view);

/* The view shows room. NULL is a keepalive. Returns the number of datagrams, or 0 for no memory. */
unsigned chime_ud_send(chime_ud_t *ud, chime_ud_ep_t *ep, const chime_pieces_t *pieces,
                       chime_ud_view_t *view);

/* Asks the peer to acknowledge at once. */
void chime_ud_ask(chime_ud_t *ud, chime_ud_ep_t *ep);

/* Ends the endpoint on both sides. */
void chime_ud_reset(chime_ud_t *ud, chime_ud_ep_t *ep, const char *why);

/*
 * Stops resending. Appends each datagram that is not acknowledged to `list`, as a record for a
 * connection, whose receiver drops those that it has. False if memory is short.
 */
bool chime_ud_withdraw(chime_ud_t *ud, chime_ud_ep_t *ep, ucs_list_link_t *list);

/* Takes such a record. Returns whether its datagram has now arrived, this way or before. */
bool chime_ud_take_record(chime_ud_t *ud, const void *bytes, size_t length);

#endif
