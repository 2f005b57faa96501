/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A peer is another interface, over one path. It outlives its connections, and alone chooses how
 * its messages go. docs/protocol.md has its states as a table. The link's owner calls all of these.
 */
#ifndef CHIME_LINK_PEER_H
#define CHIME_LINK_PEER_H

#include "link/common/conn.h"
#include "link/ud/ud.h"

typedef enum {
    CHIME_PEER_IDLE,       /* has no route, and needs none */
    CHIME_PEER_ON_UD,      /* messages go as datagrams */
    CHIME_PEER_CONNECTING, /* messages wait for a connection, or for earlier datagrams to arrive */
    CHIME_PEER_ON_RC,      /* everything goes over its connection */
    CHIME_PEER_CLOSING,    /* messages wait for its connection to close, and for the next */
    CHIME_PEER_FAILED,     /* its users are told once its QP is destroyed */
} chime_peer_state_t;

struct chime_peer {
    chime_link_t *link;
    chime_peer_state_t state;
    chime_conn_t *conn;
    chime_ud_ep_t *ud_ep;
    chime_ud_view_t ud_view;

    uint64_t id;
    uint64_t token; /* 0 while it has only connected to us, perhaps under an alias */
    chime_sockaddr_t address;
    uint32_t datagram_qp;
    bool may_use_ud; /* a datagram could overtake nothing */
    bool is_auxiliary;
    bool was_reached;

    ucs_list_link_t users;
    ucs_list_link_t waiters; /* users */

    /* What is sent on no connection, counted in datagrams or messages. */
    uint32_t accepted;
    uint32_t backlogged; /* of those, since it was last on RC */
    chime_queue_t queue; /* by chime_peer_delivered() */
    ucs_list_link_t backlog;
    size_t backlog_bytes;
    bool is_fenced;
    bool has_asked_ud; /* for an acknowledgement of its last datagram */

    bool needs_rc; /* an operation has been refused for want of a connection */
    bool has_requested;
    chime_purpose_t requested;
    unsigned recent_datagrams;
    double counting_since;
    double may_request_at; /* an optional connection */

    bool awaits_replies; /* it has been sent messages over a connection */
    bool is_being_checked;
    double check_at;
    double check_pause;

    chime_failure_t failure;
    bool is_reported;        /* its users are being told, and nothing more would be completed */
    ucs_list_link_t in_news; /* or in the link's deferred */
    ucs_list_link_t in_unflushed;
    ucs_list_link_t in_unheard;
};

/* What the layer above has in each endpoint. */
typedef struct {
    /*
     * The peer's connection, or chime_no_conn unless the peer is on RC and the user may send. So
     * the fast path tests nothing else.
     */
    chime_conn_t *conn;
    chime_peer_t *peer; /* NULL until it joins one, and after that has failed */
    ucs_list_link_t in_users;
    ucs_list_link_t in_waiters;
} chime_user_t;

/* Has no room for anything. */
extern chime_conn_t chime_no_conn __attribute__((visibility("hidden")));

CHIME_INLINE bool chime_user_is_direct(const chime_user_t *user)
{
    return chime_likely(user->conn != &chime_no_conn);
}

/* Takes the user off the fast path, until the next call below. */
CHIME_INLINE void chime_user_block(chime_user_t *user)
{
    user->conn = &chime_no_conn;
}

CHIME_INLINE void chime_user_unblock(chime_user_t *user)
{
    user->conn = user->peer->state == CHIME_PEER_ON_RC ? user->peer->conn : &chime_no_conn;
}

/* Of `accepted`, how many are known to have arrived. */
CHIME_INLINE uint32_t chime_peer_delivered(const chime_peer_t *peer)
{
    return peer->accepted - peer->backlogged - peer->ud_view.unacknowledged;
}

/* peer_table.c */

/* Finds the peer or adds it. These two return false if memory is short. */
bool chime_user_join(chime_user_t *user, chime_link_t *link, const chime_iface_address_t *iface,
                     unsigned path);
/* A further peer for the same interface, whose connection nobody shares on either side. */
bool chime_user_join_auxiliary(chime_user_t *user, const chime_peer_t *shared);
/* It is not among the waiters. */
void chime_user_leave(chime_user_t *user);

/* NULL if there is none, or it has failed. */
chime_peer_t *chime_peer_find(chime_link_t *link, uint64_t id);
/* The id has none. NULL if memory is short. */
chime_peer_t *chime_peer_add(chime_link_t *link, uint64_t id, const chime_sockaddr_t *address);
/* From here on, a new endpoint to the same interface gets a new peer. */
void chime_peer_unlist(const chime_peer_t *peer);
void chime_peer_free(chime_peer_t *peer);
/* At closing, once no peer has a connection. */
void chime_peers_discard(chime_link_t *link);

/* peer.c: the state machine. Only the last two run users' code, and only on the worker. */

/* Has the peer advanced soon. */
void chime_peer_notify(chime_peer_t *peer);
/* For a peer that is idle. */
void chime_peer_choose_route(chime_peer_t *peer);
/* An operation waits for a connection. */
void chime_peer_need_rc(chime_peer_t *peer);
/* For a peer on UD that would gain by a connection. */
void chime_peer_offer_rc(chime_peer_t *peer);
/* Acts on the end of its UD endpoint, or on datagrams that get no answer. */
void chime_peer_review_ud(chime_peer_t *peer);
void chime_peer_fail(chime_peer_t *peer, const chime_failure_t *failure);
/* Acts on the end of its connection, if that has come. */
void chime_peer_notice_end(chime_peer_t *peer);
void chime_peer_take_conn(chime_peer_t *peer, chime_conn_t *conn);
/* Its connection has ended, and has had its last completion polled. */
void chime_peer_lose_conn(chime_peer_t *peer);
/* Takes every step that is due. It may free a peer that has no connection. Counts users' work. */
unsigned chime_peer_advance(chime_peer_t *peer);
/* Those with news. */
unsigned chime_peers_advance(chime_link_t *link);

/* liveness.c */

/* Checks that the peer lives after that many seconds, and ever more rarely, while it is unheard. */
void chime_peer_expect(chime_peer_t *peer, double seconds);
void chime_peers_check(chime_link_t *link);
void chime_peer_take_check(chime_peer_t *peer, const chime_failure_t *failure);

#endif
