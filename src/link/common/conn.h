/* SPDX-License-Identifier: BSD-3-Clause */
/* One QP to a peer, and the protocol's state on it. Counters run freely and wrap. */
#ifndef CHIME_LINK_COMMON_CONN_H
#define CHIME_LINK_COMMON_CONN_H

#include "link/common/state.h"

#define CHIME_SLOT_SIZE 64U

/* The last two can post. */
typedef enum {
    CHIME_CONN_UNCLAIMED, /* the connection manager's: not the link's yet, or never */
    CHIME_CONN_GREETING,  /* accepted; iWARP forbids sending before the initiator's first frame */
    CHIME_CONN_ENDED,     /* its QP is being destroyed */
    CHIME_CONN_SETTLING,  /* its peer is moving onto it or off it, so progress looks closer */
    CHIME_CONN_OPEN,
} chime_conn_state_t;

typedef struct {
    /* While the QP's sends_posted is below these, a short send or write needs no other check. */
    uint32_t plain_sends_end;
    uint32_t plain_writes_end;
    uint32_t max_short;   /* inline, or through a slot */
    uint32_t credits_end; /* sends_posted when the credits are gone, if only frames are sent */
    char *slots;          /* one per WQE, on a QP with little or no inline data */
    uint32_t slot_mask;
    uint32_t slot_lkey;

    unsigned next_flags;
    uint32_t last_signalled;
    uint32_t last_read; /* or atomic */
    unsigned unsignalled_buffers;
    chime_queue_t queue; /* by the QP's sends_done */

    /* Collects the messages of one progress call, or of a stream. */
    chime_buffer_t *frame;
    uint32_t frame_length;
    uint32_t frame_capacity;
    unsigned joined; /* messages that have joined a frame since the last review */

    /* See stream.h. */
    bool streaming;
    bool held;
    uint32_t burst_end;

    /* The peer's buffers: the newest `new_credits` credits have `size`, any before `old_size`. */
    uint32_t size;
    uint32_t old_size;
    uint32_t new_credits;
    uint32_t max_credits;
    uint32_t message_credits; /* all that the peer has given, less those of control records */

    bool awaits_room; /* waiters or news are left over, so a completion has it scheduled */
    bool dirty;       /* users have posted since the last flush began */
    bool only_checks; /* what is not flushed is liveness checks, and no user's data */
    bool in_unflushed_list;
    bool fence_writes;
    bool awaits_reads; /* a fence that the NIC cannot keep: nothing goes before last_read is done */
    uint32_t flushed_at;
    bool was_used;
    bool sent_close; /* either of these is its last frame */
    bool sent_goodbye;
} chime_tx_t;

typedef struct {
    /* ring[consumed..posted) are with the device; ring[recycled..consumed) wait to go back. */
    chime_buffer_t **ring;
    uint32_t mask;
    uint32_t consumed;
    uint32_t refill_at;
    bool detour; /* the next frame is not simply records to deliver */
    uint32_t recycled;
    uint32_t posted;

    uint32_t owed; /* credits not yet told */
    uint32_t owed_limit;
    uint32_t refill_batch;

    /* A change of size: wanted, then told, then over when `resize_end` frames are consumed. */
    uint32_t size;
    uint32_t wanted_size;
    bool resizing;
    uint32_t resize_end;
    chime_buffer_t *spare_small;
    chime_buffer_t *spare_large;

    /* How much the peer sends. */
    uint32_t control_frames;
    uint32_t messages_seen;
    uint64_t seen_in_round;

    chime_message_t *assembly; /* a message that comes in several frames */
    bool deaf;

    bool said_goodbye;
    bool said_close;
    uint32_t frames_taken; /* of those with our messages, by either of these records */
} chime_rx_t;

struct chime_conn {
    chime_qp_t *qp;
    chime_link_t *link;
    chime_conn_state_t state;
    bool scheduled;
    chime_tx_t tx;
    chime_rx_t rx;

    chime_peer_t *peer; /* NULL only before it is adopted, or once it has ended */
    ucs_list_link_t in_scheduled;
    ucs_list_link_t in_unflushed;
    ucs_list_link_t in_large_rings;
    bool is_evicted;
    bool was_greeting; /* when it ended */
    bool polls_again;  /* it waits for something that gives no completion */
    double adopted_at;
    chime_failure_t failure;

    /* Constant from the hand-over on. */
    uint64_t id;
    chime_sockaddr_t address; /* of the peer's listener */
    bool accepted;
    uint64_t flush_address;
    uint32_t flush_rkey;
    enum ibv_mtu mtu; /* the smaller of the two ports' */
    chime_link_cq_t *link_cq;
    chime_region_t region;
    chime_buffer_t small_buffers[CHIME_FIRST_CREDITS];
    chime_event_t opened, evict, broken, destroyed, fault, destroy;

    /* Owned by the CM thread. */
    struct {
        struct rdma_cm_id *id;
        struct chime_cm_request *request; /* until the hand-over */
        bool is_connecting;               /* rdma_connect() has had no answer */
        bool abandoned;                   /* and no request waits for one */
        const char *why_broken;
        enum ibv_event_type fault_type;
        ucs_list_link_t in_live;
    } cm;

    /* Under the lock of the process's QP cache. */
    struct {
        ucs_list_link_t in_cache;
        bool holds_qp;
        bool is_counted;       /* against UCX_CHIME_MAX_QPS */
        uint64_t auxiliary_to; /* the peer's token, if we made it as an auxiliary one */
        uint32_t activity;     /* at the last look */
        double active_at;
        double leaving_since; /* or 0 */
    } cache;
};

/* The connection manager calls these three. This one creates the QP, and returns 0 or an errno. */
int chime_conn_equip(chime_conn_t *conn, chime_link_cq_t *link_cq,
                     void (*on_fault)(chime_qp_t *, enum ibv_event_type));
/* Once the QP takes receives. */
void chime_conn_post_first_receives(chime_conn_t *conn);
void chime_conn_set_terms(chime_conn_t *conn, const chime_handshake_t *handshake);

/* Stops posting, and has the connection manager destroy the QP. Only the first call counts. */
void chime_conn_end(chime_conn_t *conn, ucs_status_t status, const char *why);

/* Once its QP is destroyed, and its CQ has been found empty. */
void chime_conn_free(chime_conn_t *conn);

CHIME_INLINE bool chime_conn_can_post(const chime_conn_t *conn)
{
    return conn->state >= CHIME_CONN_SETTLING;
}

/* Has the connection looked at before this progress call, or the next, returns. */
CHIME_INLINE void chime_conn_schedule(chime_conn_t *conn)
{
    if (!conn->scheduled) {
        conn->scheduled = true;
        ucs_list_add_tail(&conn->link->scheduled, &conn->in_scheduled);
    }
}

/* The same outside progress, where another thread may be asleep on the link's descriptor. */
CHIME_INLINE void chime_conn_schedule_and_wake(chime_conn_t *conn)
{
    chime_conn_schedule(conn);
    chime_events_wake(&conn->link->events);
}

/* Has progress advance its peer. */
CHIME_INLINE void chime_conn_unsettle(chime_conn_t *conn)
{
    if (conn->state == CHIME_CONN_OPEN) {
        conn->state = CHIME_CONN_SETTLING;
    }
    chime_conn_schedule(conn);
}

#endif
