/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A link is one interface's connections to its peers. Two threads serve it: the worker, which
 * posts and polls, and the cm, which connects and tears down. They share no state but their
 * mailboxes. Everything here is the worker's.
 */
#ifndef CHIME_LINK_LINK_H
#define CHIME_LINK_LINK_H

#include "link/common/events.h"
#include "link/common/pool.h"
#include "link/common/wire.h"
#include "rdma/vector.h"

#include <ucs/datastruct/khash.h>
#include <ucs/sys/string.h>

#define CHIME_MIN_DEPTH 32U
#define CHIME_MAX_DEPTH 4096U

typedef struct chime_link chime_link_t;
typedef struct chime_conn chime_conn_t;

/* Another interface, over one path. */
typedef struct {
    uint64_t key;
    chime_conn_t *conn;        /* NULL while it is being dialed, or is quiet and has none */
    struct chime_quiet *quiet; /* while its messages go as datagrams */
    chime_sockaddr_t address;
    bool is_private; /* it lasts as long as its one user */

    /* The layer above keeps its endpoints on these. */
    ucs_list_link_t users;
    ucs_list_link_t waiters;
} chime_peer_t;

typedef struct {
    uct_am_callback_t callback;
    void *arg;
    uint32_t flags;
} chime_handler_t;

/* For a peer that is gone before the first contact. UCXX and UCX's own tests both take this one. */
#define CHIME_ERR_NOBODY_LISTENS UCS_ERR_ENDPOINT_TIMEOUT

typedef struct {
    ucs_status_t status;
    bool harmless;    /* the peer left, and nothing was on its way to it */
    bool undelivered; /* something that users sent is not known to have arrived */
    bool no_qp;       /* the peer is there, but one side can have no more QPs */
    char why[160];
} chime_failure_t;

/* All are called from progress. */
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
    chime_vector_options_t vector;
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

    /* The dialer's, but that the worker gives places back. */
    unsigned places;
    struct chime_link_cq *next;
} chime_link_cq_t;

KHASH_TYPE(chime_peers, uint64_t, chime_peer_t *)

struct chime_link {
    bool batching; /* inside progress, where doorbells wait for its end */
    bool polls_datagrams;
    chime_link_cq_t *polled;
    ucs_list_link_t scheduled; /* connections to look at before progress returns */
    const chime_handler_t *handlers;
    unsigned signal_interval;
    chime_event_queue_t events;

    chime_pool_t send_buffers;
    chime_pool_t read_buffers;
    chime_pool_t recv_buffers;
    chime_pool_t completions;
    unsigned unsignalled_buffers;
    bool lends_buffers; /* they can have the alignment that the user wants */

    chime_nic_t *nic;
    const chime_nic_path_t *path;
    const chime_port_t *port;
    const chime_upcalls_t *upcalls;
    chime_link_config_t config; /* fitted to the device */

    /* Constant once open, so the dialer reads these and the four above. */
    chime_iface_address_t address;
    chime_region_t probe;
    struct chime_cm *cm;
    struct chime_ud *datagrams; /* NULL if they are off */

    khash_t(chime_peers) peers;
    ucs_list_link_t unflushed; /* connections */
    ucs_list_link_t busy;      /* connections that have large buffers */
    uint64_t promotion_round;
    uint64_t private_peers; /* so far */
};

ucs_status_t chime_link_open(chime_link_t *link, chime_nic_t *nic, const chime_port_t *port,
                             const chime_link_config_t *config, const chime_handler_t *handlers,
                             const chime_upcalls_t *upcalls);

/* No peer has users. Gives what was sent a moment to arrive. */
void chime_link_close(chime_link_t *link);

chime_sockaddr_t chime_link_peer_address(const chime_link_t *link, const struct in6_addr *ip,
                                         uint16_t port);

/* The most that one READ or WRITE call may move. */
size_t chime_link_max_transfer(const chime_link_t *link);

/* UCS_OK if the mailbox's descriptor will tell of the next event, UCS_ERR_BUSY to progress first.
 */
ucs_status_t chime_link_arm(chime_link_t *link);

/* UCS_OK or UCS_INPROGRESS. */
ucs_status_t chime_link_flush(chime_link_t *link);
void chime_link_fence(chime_link_t *link);

/* Finds the peer, or adds it: as a quiet one if it may be, else dialing. NULL if memory is short.
 */
chime_peer_t *chime_peer_get(chime_link_t *link, const chime_iface_address_t *iface, unsigned path,
                             bool may_be_quiet);

#endif
