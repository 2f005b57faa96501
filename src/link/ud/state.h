/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the datagram files share. One lock guards all that both threads touch, and is never held
 * over a user's callback or a wait for the network.
 */
#ifndef CHIME_LINK_DATAGRAM_STATE_H
#define CHIME_LINK_DATAGRAM_STATE_H

#include "link/ud/ud.h"
#include "link/ud/wire.h"
#include "nic/reader.h"

/* A message cannot be refused once it is packed, so each needs room for the largest and a probe. */
#define CHIME_MESSAGE_ROOM ((CHIME_MAX_PAYLOAD + CHIME_FRAGMENT_SIZE - 1) / CHIME_FRAGMENT_SIZE + 1)

/* After this many seconds without an acknowledgement, a peer's kernel is asked about it. */
#define CHIME_KNOCK_AFTER 1.0

typedef struct chime_ud chime_ud_t;
typedef struct chime_quiet chime_quiet_t;
typedef struct chime_ud_ep chime_ud_ep_t;

/* In ordinary memory, so that a slow peer holds nothing that others need. */
typedef struct {
    ucs_list_link_t in_inbox;
    chime_ud_ep_t *circuit;
    uint32_t first; /* the number of its first fragment */
    uint16_t length;
    uint8_t id;
    _Alignas(uint64_t) char bytes[];
} chime_message_t;

/* The datagrams to and from one peer. It may be older than the worker's peer, and outlive it. */
struct chime_ud_ep {
    uint64_t key;
    chime_sockaddr_t address;
    chime_destination_t destination; /* has no handle at first */
    bool unroutable;
    uint32_t epoch;
    uint32_t their_epoch;
    uint32_t stale_epoch; /* theirs, of the circuit before this one */
    chime_quiet_t *quiet;
    unsigned idle_seconds; /* since the last message, either way */

    /* Bit N of a mask stands for the number acknowledged + N. */
    struct {
        uint32_t acknowledged;
        uint32_t next;
        uint32_t end; /* of the window */
        uint64_t due;
        uint64_t early;
        uint64_t hurried; /* sent again because a later one has arrived */
        chime_message_t *messages[CHIME_DATAGRAM_WINDOW]; /* NULL for a probe */
        bool is_keepalive; /* the newest is a probe that no user waits for */
        bool asks;         /* for an acknowledgement, once all that is due has gone */
        uint32_t last_wqe;
        double resend_at;
        double pause;
        double heard_at;
        double excused_at; /* when its kernel last said that it is only stopped */
    } tx;

    struct {
        uint32_t expected;
        uint32_t held; /* fragments that no handler has seen */
        uint32_t told_end;
        bool answer_due;
        uint32_t early_mask;
        chime_datagram_t *early[CHIME_DATAGRAM_WINDOW];
        chime_message_t *assembly;
    } rx;

    /* Once it has ended, it stays for a while to turn late datagrams away. */
    ucs_status_t status;
    const char *why;
    double ended_at;
    bool undelivered; /* it ended with a message not acknowledged */
    bool knocking;

    ucs_list_link_t in_circuits; /* live or ended */
    ucs_list_link_t in_ready;
    ucs_list_link_t in_owing;
    ucs_list_link_t in_timed;
    ucs_list_link_t in_unrouted;
};

typedef enum {
    CHIME_DIAL_NONE,
    CHIME_DIAL_OPTIONAL,
    CHIME_DIAL_REQUIRED,
} chime_quiet_dial_t;

/* The worker's. */
struct chime_quiet {
    chime_ud_t *all;
    chime_peer_t *peer;
    uint32_t qp_number;
    chime_ud_ep_t *circuit;  /* from its first message on */
    ucs_list_link_t in_news; /* under the lock */
    ucs_list_link_t in_quiets;

    /* The circuit as it was at the last look, so that only progress changes what a call answers. */
    bool has_room;
    bool ended;
    bool unroutable;
    uint32_t acknowledged;

    bool used;
    bool unflushed;
    uint32_t sent_end; /* past the users' last datagram */
    ucs_list_link_t flushes;
    ucs_list_link_t in_unasked;

    unsigned busy_count;
    double busy_since;
    chime_quiet_dial_t dial;
    bool needs_qp; /* an operation waits for the dial, and all others with it */
    bool needs_qp_for_all;
    double refused_at;
    char *refusal; /* why operations that need a QP fail */
};

KHASH_TYPE(chime_ud_eps, uint64_t, chime_ud_ep_t *)

struct chime_ud {
    pthread_mutex_t lock;
    chime_link_t *link;
    chime_datagram_header_t own; /* what all that is sent has in common */

    chime_ah_t *own_ah;
    chime_channel_t channel;
    chime_cq_t *cq;
    chime_qp_t *qp;
    chime_region_t region;
    unsigned send_depth;
    unsigned recv_depth;
    size_t recv_stride;
    uint32_t received;
    bool faulted; /* set with no lock */
    bool broken;
    bool closing;

    int timer_fd;
    chime_reader_t ticks, cq_events;
    bool ticking;
    bool routing; /* the next tick is due at once, to find routes */
    bool armed;
    bool worker_polled; /* since the last tick */
    double wound_at;
    double swept_at;
    double clock;       /* seconds of ticking: it stands still while this process is stopped */
    double next_resend; /* on that clock: none is due before */
    double dozes_until; /* likewise: the next tick, when they are not steady */

    khash_t(chime_ud_eps) circuits;
    uint32_t last_epoch;
    ucs_list_link_t live;
    ucs_list_link_t ended;
    ucs_list_link_t ready; /* have a datagram to post */
    ucs_list_link_t owing; /* an acknowledgement, which a datagram before the next tick may carry */
    ucs_list_link_t timed; /* wait for an acknowledgement, or for room */
    ucs_list_link_t unrouted; /* wait for their address handle */

    ucs_list_link_t spares; /* messages */
    unsigned spare_count;

    /* For the worker. */
    ucs_list_link_t inbox;
    ucs_list_link_t news; /* quiet peers */
    chime_event_t note;

    /* The worker's own. */
    ucs_list_link_t quiets;
    ucs_list_link_t unasked; /* quiet peers that may take their time to acknowledge */
    unsigned unflushed_quiets;
    unsigned idle_polls;

    /* The dialer thread's own. */
    struct rdma_event_channel *knock_channel;
    ucs_list_link_t knocks;
    unsigned knock_calls;

    struct {
        uint64_t sent, resent, received, doubled, stale, malformed;
    } count;
};

/* For a node that points to itself while it is on no list. */
CHIME_INLINE void chime_enlist(ucs_list_link_t *list, ucs_list_link_t *node)
{
    if (ucs_list_is_empty(node)) {
        ucs_list_add_tail(list, node);
    }
}

CHIME_INLINE void chime_delist(ucs_list_link_t *node)
{
    ucs_list_del(node);
    ucs_list_head_init(node);
}

CHIME_INLINE uint32_t chime_ud_ep_room(const chime_ud_ep_t *circuit)
{
    return circuit->tx.end - circuit->tx.next;
}

CHIME_INLINE bool chime_ud_ep_is_silent(const chime_ud_t *all, const chime_ud_ep_t *circuit)
{
    return circuit->status == UCS_OK && circuit->tx.acknowledged != circuit->tx.next &&
           all->clock - circuit->tx.heard_at >= CHIME_KNOCK_AFTER;
}

/* datagram.c */

void chime_ud_on_tick(int fd, void *arg);
void chime_ud_on_cq_event(int fd, void *arg);
void chime_ud_post_receive(const chime_ud_t *all, uint32_t number);
int chime_ud_get_ah(const chime_link_t *link, const chime_sockaddr_t *address, uint64_t key,
                    chime_ah_t **ah_p);

/* For the rest, the lock is held. */
void chime_ud_eps_end(chime_ud_t *all, ucs_status_t status, const char *why);
void chime_ud_wind_clock(chime_ud_t *all);
/* Takes what has arrived. */
void chime_ud_poll(chime_ud_t *all);
/* Posts what is due, as far as the send queue has room, and sees to the timer. */
void chime_ud_transmit(chime_ud_t *all);
/* The worker has sent or received, and may soon again. */
void chime_ud_stay_warm(chime_ud_t *all);

/* datagram_circuit.c. The lock is held. */

/* The live circuit of that key, or NULL. */
chime_ud_ep_t *chime_ud_ep_find(chime_ud_t *all, uint64_t key);
/* The key has no live circuit. NULL if memory is short. */
chime_ud_ep_t *chime_ud_ep_open(chime_ud_t *all, uint64_t key, const chime_sockaddr_t *address,
                                uint32_t qp_number);
void chime_ud_ep_end(chime_ud_t *all, chime_ud_ep_t *circuit, ucs_status_t status, const char *why);
bool chime_ud_ep_may_have_lost(const chime_ud_ep_t *circuit);
/* The worker frees the circuits that ended long ago, or at closing every one. */
void chime_ud_eps_reap(chime_ud_t *all, bool every);

/* Takes the message over; NULL is a probe. The circuit has room. */
void chime_ud_ep_push(chime_ud_t *all, chime_ud_ep_t *circuit, chime_message_t *message);
/* Has a datagram go to the peer, even if none is due. */
void chime_ud_ep_answer(chime_ud_t *all, chime_ud_ep_t *circuit);
/* Sends the acknowledgements that have waited for a datagram to carry them. */
void chime_ud_eps_acknowledge(chime_ud_t *all);
/* Writes a ready circuit's next datagram, and returns its length. */
size_t chime_ud_ep_compose(chime_ud_t *all, chime_ud_ep_t *circuit, chime_datagram_t *out);
void chime_ud_ep_receive(chime_ud_t *all, const chime_datagram_t *datagram, size_t length);
/* Frees a message of the inbox that a handler has seen. */
void chime_ud_ep_release(chime_ud_t *all, chime_message_t *message);
void chime_ud_eps_tick(chime_ud_t *all);
/* Once a second: probes idle circuits, ever more rarely. */
void chime_ud_eps_sweep(chime_ud_t *all);
/* Has an idle circuit's peer answer, or be found dead. */
void chime_ud_ep_keep_alive(chime_ud_t *all, chime_ud_ep_t *circuit);

/* datagram_peer.c */

/* The lock is held. Has the worker look at the circuit's quiet peer, if it has one. */
void chime_quiet_notify(chime_ud_t *all, const chime_ud_ep_t *circuit);
/* The worker's. They let go of the lock to run handlers or act on the news, and count those. */
unsigned chime_ud_deliver(chime_ud_t *all);
unsigned chime_quiets_advance(chime_ud_t *all);
void chime_quiets_discard(chime_ud_t *all);
/* Dials the peer if that many more datagrams make it a busy one. */
void chime_quiet_count_sent(chime_quiet_t *quiet, unsigned datagrams, double now);

/* datagram_send.c. Only the first is called with the lock. */
void chime_quiet_look_at_room(chime_quiet_t *quiet);
/* Somebody waits for what was sent to be acknowledged. */
void chime_quiet_ask(chime_quiet_t *quiet);
/* With a `failure`, every flush is due. False if none is. Its callback may end the quiet peer. */
bool chime_quiet_finish_oldest(chime_quiet_t *quiet, ucs_status_t failure);
void chime_quiet_drop_flushes(chime_quiet_t *quiet);

/* datagram_knock.c, on the dialer's thread. Only the first is called with the lock. */
void chime_knock_begin(chime_ud_t *all, chime_ud_ep_t *circuit);
void chime_knocks_tick(chime_ud_t *all);
void chime_knocks_discard(chime_ud_t *all);

#endif
