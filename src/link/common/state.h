/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A link is one interface's means to reach its peers. Its state belongs to its owner: the worker,
 * or the event thread while the worker is away (see ownership.h). The exceptions are marked.
 */
#ifndef CHIME_LINK_COMMON_STATE_H
#define CHIME_LINK_COMMON_STATE_H

#include "link/common/events.h"
#include "link/common/message.h"
#include "link/common/queue.h"
#include "link/common/statistics.h"
#include "link/common/timer.h"
#include "link/common/wire.h"
#include "rdma/av.h"

#include <ucs/datastruct/khash.h>
#include <ucs/sys/string.h>

#define CHIME_MIN_DEPTH        32U
#define CHIME_MAX_DEPTH        4096U
#define CHIME_USUAL_SEND_DEPTH 128U

/* How long the worker has to take an event before the event thread does. */
#define CHIME_WORKER_GRACE_MS 1U

/* For a peer that is gone before the first contact. UCXX and UCX's own tests both take this one. */
#define CHIME_ERR_NOBODY_LISTENS UCS_ERR_ENDPOINT_TIMEOUT

typedef struct chime_link chime_link_t;
typedef struct chime_conn chime_conn_t;
typedef struct chime_peer chime_peer_t;

typedef struct {
    ucs_status_t status;
    bool is_gone;     /* the peer's kernel, or its successor, says so */
    bool no_qp;       /* the peer may be there, but one side can have no QP */
    bool harmless;    /* the peer left, and nothing was on its way to it */
    bool undelivered; /* something that users sent is not known to have arrived */
    char why[160];
} chime_failure_t;

/* Into the layer above. Both are called from progress. */
typedef struct {
    /* The peer has waiters, and may take more. Returns how many requests have advanced. */
    unsigned (*resume)(chime_link_t *link, chime_peer_t *peer);
    /* Its operations have been completed. It is freed on return, so its users must leave. */
    void (*fail)(chime_link_t *link, chime_peer_t *peer, const chime_failure_t *failure);
} chime_upcalls_t;

typedef struct {
    unsigned send_depth; /* 0 for what suits the device */
    unsigned recv_depth;
    unsigned cq_depth;
    size_t recv_budget; /* bytes of large receive buffers, for all peers */
    double connect_timeout;
    cpu_set_t home; /* rings and buffers belong on the NUMA nodes of these */
    chime_av_options_t av;
    ucs_ternary_auto_value_t datagrams;
    unsigned long max_qps; /* or UCS_ULUNITS_AUTO */

    /* For messages that the user keeps. */
    size_t headroom;
    size_t alignment;
    size_t alignment_offset;
} chime_link_config_t;

/* A CQ that serves several connections. It is either polled or armed, and at times both. */
typedef struct chime_link_cq {
    chime_cq_t *cq;
    struct chime_link_cq *next_polled;
    unsigned empty_polls;
    bool polled;
    bool armed;
    chime_event_t event;

    /* Owned by the CM thread; the link's owner only returns free places. */
    unsigned places;
    struct chime_link_cq *next;
} chime_link_cq_t;

KHASH_TYPE(chime_peers, uint64_t, chime_peer_t *)

struct chime_link {
    /* One load tells a plain call that it must take the long way. */
    union {
        struct {
            bool batching;        /* inside progress, where doorbells wait for its end */
            bool revoked;         /* the event thread has had the link, or wants it */
            bool polls_datagrams; /* written under the UD lock */
        };
        uint16_t post_detours;
        uint32_t progress_detours;
    };
    bool in_plain_call;
    uint8_t depth; /* of the worker's other calls */

    chime_link_cq_t *polled;
    ucs_list_link_t scheduled; /* connections to look at before progress returns */
    const chime_handler_t *handlers;
    unsigned signal_interval;
    chime_event_queue_t events; /* any thread posts; its descriptor is the interface's */

    chime_pool_t send_buffers;
    chime_pool_t read_buffers;
    chime_pool_t recv_buffers;
    chime_pool_t completions;
    unsigned unsignalled_buffers;
    bool lends_buffers; /* they can have the alignment that the user wants */

    /* Constant once open, so any thread reads these. */
    chime_nic_t *nic;
    const chime_data_path_t *data_path;
    const chime_port_t *port;
    const chime_upcalls_t *upcalls;
    chime_link_config_t config; /* fitted to the device */
    chime_iface_address_t address;
    chime_region_t flush_word; /* what a peer's flush READ reads, and where ours lands */
    struct chime_cm *cm;
    struct chime_ud *ud; /* NULL if datagrams are off */
    chime_statistics_t *statistics;
    int statistics_fd;
    /* Takes a datagram that has come over a connection. False if it cannot. */
    bool (*take_datagram)(chime_link_t *link, const void *datagram, size_t length);

    /* Any thread uses these. */
    chime_event_queue_t cm_events;
    pthread_mutex_t background_lock; /* held by the event thread while it owns the link */
    chime_timer_t watchdog;          /* finds out that the worker is away */
    unsigned watchdog_ms;
    chime_timer_t frame_timer; /* sends the frames that a stream has left open */
    bool frame_timer_is_set;
    bool holds_frames;
    size_t inbox_bytes;

    bool in_background;
    ucs_list_link_t inbox; /* messages that the event thread has received, for their handlers */
    bool has_dropped_message;
    bool has_advanced_unseen; /* in the background, since the last progress call */
    chime_spare_messages_t spare_messages;

    khash_t(chime_peers) peers;
    ucs_list_link_t news;            /* peers to advance */
    ucs_list_link_t deferred;        /* peers that only the worker can advance */
    ucs_list_link_t unflushed_peers; /* have had messages on no connection */
    ucs_list_link_t unheard;         /* peers whose death nothing else would show */
    double next_liveness_sweep;
    uint64_t auxiliary_peers; /* so far */

    ucs_list_link_t unflushed;   /* connections */
    ucs_list_link_t large_rings; /* connections */
    uint64_t promotion_round;
};

/* Any thread. There is work for the link's owner, which the event thread does if need be. */
CHIME_INLINE void chime_link_nudge(chime_link_t *link)
{
    chime_events_raise(&link->events);
    __atomic_store_n(&link->watchdog_ms, CHIME_WORKER_GRACE_MS, __ATOMIC_RELAXED);
    chime_timer_within(&link->watchdog, CHIME_WORKER_GRACE_MS * 1e-3);
}

CHIME_INLINE void chime_link_post(chime_link_t *link, chime_event_t *event, chime_event_kind_t kind)
{
    chime_events_post(&link->events, event, kind);
    chime_link_nudge(link);
}

CHIME_INLINE chime_sockaddr_t chime_link_peer_address(const chime_link_t *link,
                                                      const struct in6_addr *ip, uint16_t port)
{
    const chime_sockaddr_t *own = &link->port->address;

    return chime_sockaddr_make(ip, port,
                               own->any.sa_family == AF_INET6 ? own->v6.sin6_scope_id : 0);
}

#endif
