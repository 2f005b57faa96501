/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the UD files share. One lock guards all of it, and is never held over a user's callback or
 * a wait for the network.
 */
#ifndef CHIME_LINK_UD_STATE_H
#define CHIME_LINK_UD_STATE_H

#include "link/ud/ud.h"
#include "link/ud/wire.h"

/* A message cannot be refused once it is packed, so each needs room for the largest, and one more.
 */
#define CHIME_MESSAGE_ROOM ((CHIME_MAX_PAYLOAD + CHIME_FRAGMENT_SIZE - 1) / CHIME_FRAGMENT_SIZE + 1)

/* Seconds with no acknowledgement before a liveness check, and after it before giving up on UD. */
#define CHIME_UD_SILENCE 1.0

typedef enum {
    CHIME_UD_HEARD,
    CHIME_UD_WANTS_CHECK,
    CHIME_UD_CHECKING,
    CHIME_UD_CHECKED, /* its peer lives */
} chime_ud_liveness_t;

/* The datagrams to and from one peer. It may be older than the link's peer, and outlive it. */
struct chime_ud_ep {
    uint64_t id;
    chime_sockaddr_t address;
    chime_destination_t destination; /* has no handle at first */
    bool unroutable;
    bool unanswered; /* for good: nothing more is sent that needs an acknowledgement */
    chime_ud_liveness_t liveness;
    uint32_t epoch;
    uint32_t their_epoch;
    uint32_t stale_epoch; /* theirs, of the endpoint before this one */
    chime_peer_t *owner;
    unsigned idle_seconds; /* since the last message, either way */

    /* Bit N of a mask stands for the number acknowledged + N. */
    struct {
        uint32_t acknowledged;
        uint32_t next;
        uint32_t end;        /* of the window */
        uint32_t owners_end; /* past the owner's last datagram */
        uint64_t due;
        uint64_t early;
        uint64_t hurried; /* sent again because a later one has arrived */
        chime_message_t *messages[CHIME_DATAGRAM_WINDOW]; /* NULL for a keepalive */
        bool is_unwatched; /* the newest is a keepalive that the owner does not wait for */
        bool asks;         /* for an acknowledgement, once all that is due has gone */
        uint32_t last_wqe;
        double resend_at;
        double pause;
        double heard_at;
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
    char *own_why; /* if it is no constant */
    double ended_at;
    bool undelivered; /* it ended with a message not acknowledged */

    ucs_list_link_t in_eps; /* live or ended */
    ucs_list_link_t in_ready;
    ucs_list_link_t in_owing;
    ucs_list_link_t in_timed;
    ucs_list_link_t in_unrouted;
    ucs_list_link_t in_news;
};

KHASH_TYPE(chime_ud_eps, uint64_t, chime_ud_ep_t *)

struct chime_ud {
    pthread_mutex_t lock;
    chime_link_t *link;
    chime_statistics_t *statistics;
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

    chime_reader_t cq_events;
    chime_timer_t timer;
    chime_timer_t router; /* finds address handles, which can block */
    bool ticking;
    bool routing;
    bool armed;
    bool worker_polled; /* since the last tick */
    double clock;       /* the timer's, when it was last read */
    double swept_at;
    double next_resend; /* none is due before */
    double dozes_until; /* the next tick, when they are not steady */

    khash_t(chime_ud_eps) eps;
    uint32_t last_epoch;
    ucs_list_link_t live;
    ucs_list_link_t ended;
    ucs_list_link_t ready; /* have a datagram to post */
    ucs_list_link_t owing; /* an acknowledgement, which a datagram before the next tick may carry */
    ucs_list_link_t timed; /* wait for an acknowledgement, or for room */
    ucs_list_link_t unrouted; /* wait for their address handle */
    chime_spare_messages_t spares;

    /* For the link's owner. */
    ucs_list_link_t inbox;
    ucs_list_link_t news; /* endpoints */
    chime_event_t event;
    unsigned idle_polls;
};

CHIME_INLINE uint32_t chime_ud_ep_room(const chime_ud_ep_t *ep)
{
    return ep->tx.end - ep->tx.next;
}

CHIME_INLINE bool chime_ud_ep_is_silent(const chime_ud_t *ud, const chime_ud_ep_t *ep)
{
    return ep->status == UCS_OK && ep->tx.acknowledged != ep->tx.next &&
           ud->clock - ep->tx.heard_at >= CHIME_UD_SILENCE;
}

/* Has its owner look at it, if it has one. */
CHIME_INLINE void chime_ud_ep_notify(chime_ud_t *ud, chime_ud_ep_t *ep)
{
    if (ep->owner != NULL) {
        chime_enlist(&ud->news, &ep->in_news);
    }
}

/* It has a datagram to post. */
CHIME_INLINE void chime_ud_ep_make_ready(chime_ud_t *ud, chime_ud_ep_t *ep)
{
    if (ep->destination.ah != NULL) {
        chime_enlist(&ud->ready, &ep->in_ready);
    } else {
        chime_enlist(&ud->unrouted, &ep->in_unrouted);
    }
}

/* The worker has sent or received, and may soon again. */
CHIME_INLINE void chime_ud_stay_warm(chime_ud_t *ud)
{
    /* The event thread posts no more events, so a thread that sleeps must come and poll. */
    if (!ud->link->polls_datagrams) {
        __atomic_store_n(&ud->link->polls_datagrams, true, __ATOMIC_RELAXED);
        chime_events_wake(&ud->link->events);
    }
    ud->idle_polls = 0;
}

/* qp.c */

void chime_ud_on_tick(void *arg);
void chime_ud_on_route(void *arg);
void chime_ud_on_cq_event(int fd, void *arg);
void chime_ud_post_receive(const chime_ud_t *ud, uint32_t number);
int chime_ud_get_ah(const chime_link_t *link, const chime_sockaddr_t *address, uint64_t id,
                    chime_ah_t **ah_p);

/* For the rest of this file, the lock is held. */
void chime_ud_eps_end(chime_ud_t *ud, ucs_status_t status, const char *why);
/* Takes what has arrived. */
void chime_ud_poll(chime_ud_t *ud);
/* Posts what is due, as far as the send queue has room, and sees to the timers. */
void chime_ud_transmit(chime_ud_t *ud);

/* endpoint.c */

/* The newest endpoint with that id, live or not, or NULL. */
chime_ud_ep_t *chime_ud_ep_newest(chime_ud_t *ud, uint64_t id);
/* The id has no live endpoint. NULL if memory is short. */
chime_ud_ep_t *chime_ud_ep_open(chime_ud_t *ud, uint64_t id, const chime_sockaddr_t *address,
                                uint32_t qp_number);
void chime_ud_ep_end(chime_ud_t *ud, chime_ud_ep_t *ep, ucs_status_t status, const char *why);
/* Frees the endpoints that ended long ago, or at closing every one. */
void chime_ud_eps_reap(chime_ud_t *ud, bool every);
/* Has a datagram go to the peer, even if none is due. */
void chime_ud_ep_answer(chime_ud_t *ud, chime_ud_ep_t *ep);
/* Sends the acknowledgements that have waited for a datagram to carry them. */
void chime_ud_eps_acknowledge(chime_ud_t *ud);
/* Frees the message behind a number once that is its last. Returns whether there was one. */
bool chime_ud_ep_forget_sent(chime_ud_t *ud, chime_ud_ep_t *ep, uint32_t number);

/* send.c */

/* Takes the message over; NULL is a keepalive. The endpoint has room. */
void chime_ud_ep_push(chime_ud_t *ud, chime_ud_ep_t *ep, chime_message_t *message);
/* Writes a ready endpoint's next datagram, and returns its length. */
size_t chime_ud_ep_compose(chime_ud_t *ud, chime_ud_ep_t *ep, chime_datagram_t *out);
void chime_ud_ep_take_acknowledgement(chime_ud_t *ud, chime_ud_ep_t *ep,
                                      const chime_datagram_header_t *header);
bool chime_ud_ep_may_have_lost(const chime_ud_ep_t *ep);
bool chime_ud_ep_withdraw(chime_ud_t *ud, chime_ud_ep_t *ep, ucs_list_link_t *list);
void chime_ud_eps_tick(chime_ud_t *ud);
/* Once a second: sends keepalives on idle endpoints, ever more rarely. */
void chime_ud_eps_sweep(chime_ud_t *ud);
void chime_ud_ep_keep_alive(chime_ud_t *ud, chime_ud_ep_t *ep);

/* receive.c */

/* Returns its endpoint, live or ended, or NULL if it is malformed or stale. */
chime_ud_ep_t *chime_ud_receive(chime_ud_t *ud, const chime_datagram_t *datagram, size_t length);
/* Lets go of the lock to run the handlers of the inbox. Returns how many. */
unsigned chime_ud_deliver(chime_ud_t *ud);

#endif
