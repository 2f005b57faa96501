/* SPDX-License-Identifier: BSD-3-Clause */
/* What the connection manager's files share. All of it runs on the CM thread. */
#ifndef CHIME_LINK_CM_STATE_H
#define CHIME_LINK_CM_STATE_H

#include "link/cm/cm.h"
#include "link/cm/cq_set.h"
#include "nic/report.h"
#include "rdma/cm.h"

/* How often whatever waits for a QP tries again, if none has been freed. */
#define CHIME_QP_RETRY_SECONDS 0.01

/* How long a shortage lasts that closing connections cannot cure, before it is an error. */
#define CHIME_SHORTAGE_SECONDS 5.0

/* What there is for a connection id: a request, or a connection that the link has been given. */
typedef struct {
    chime_cm_request_t *request;
    chime_conn_t *conn;
} chime_cm_slot_t;

KHASH_TYPE(chime_cm_slots, uint64_t, chime_cm_slot_t)

/* Which connections could make room by closing. */
typedef enum {
    CHIME_SHORT_OF_NOTHING,
    CHIME_SHORT_IN_LINK, /* UCX_CHIME_MAX_QPS */
    CHIME_SHORT_IN_DEVICE,
    CHIME_SHORT_IN_PROCESS, /* locked memory */
} chime_shortage_t;

struct chime_cm {
    chime_link_t *link;
    chime_listener_t listener;
    chime_cq_set_t cqs;
    chime_timer_t timer;
    chime_reader_t readers[3];
    unsigned short random[3];

    khash_t(chime_cm_slots) slots;
    ucs_list_link_t requests; /* have an attempt, or pause between two */
    ucs_list_link_t starved;  /* requests that wait for a QP */
    ucs_list_link_t held;     /* peers' requests that cannot be accepted yet */
    ucs_list_link_t live;     /* connections whose QP is not destroyed */
    double calm_until;        /* the starved leave a freed QP to others until then */

    /* The last refusal of a QP. */
    struct {
        chime_shortage_t shortage;
        chime_resource_t resource;
        int error;
        double at;
        uint64_t releases; /* of the QP cache, by then */
        double hopeless_since;
        bool was_logged;
    } refusal;
    double swept_at;

    /* Under the QP cache's lock. */
    ucs_list_link_t in_cache;
    unsigned qp_count;
    bool wants_qp;
    bool holds_incoming; /* that wants one */
};

/* cm.c */

/* NULL if there is none. Valid until the next slot is added. */
chime_cm_slot_t *chime_cm_find_slot(chime_cm_t *cm, uint64_t id);
/* Finds it, or adds an empty one. NULL if memory is short. */
chime_cm_slot_t *chime_cm_get_slot(chime_cm_t *cm, uint64_t id);
void chime_cm_remove_slot(chime_cm_t *cm, uint64_t id);

/* Is that listener on our own port of the device? */
bool chime_cm_shares_port(const chime_cm_t *cm, const chime_sockaddr_t *address);
bool chime_cm_listens_at(const chime_cm_t *cm, const chime_sockaddr_t *address);

/* Between that many seconds and twice as many, so that those who wait together part. */
double chime_cm_spread(chime_cm_t *cm, double seconds);

/* qp.c: one connection's QP. Functions that return int give 0 or an errno. */

/* A connection with no rdma_cm id or QP yet. NULL if memory is short. */
chime_conn_t *chime_cm_new_conn(chime_cm_t *cm);
/* The same with a QP and buffers. Notes a refusal in cm->refusal, and returns NULL. */
chime_conn_t *chime_cm_create_qp(chime_cm_t *cm);
/* Takes its QP to INIT, with receives posted. */
int chime_cm_init_qp(chime_conn_t *conn);
/* Takes its QP to RTS, as far as that is not the kernel's job. */
int chime_cm_ready_qp(chime_conn_t *conn, const struct rdma_conn_param *peers,
                      struct rdma_conn_param *ours);
/* Our handshake, and the parameters that carry it. */
struct rdma_conn_param chime_cm_terms(const chime_conn_t *conn, chime_handshake_t *handshake);
/* For a connection that the link has been given. */
void chime_cm_break(chime_conn_t *conn, const char *why);
/* Destroys its rdma_cm id and QP, and leaves the rest to the link. */
void chime_cm_tear_down(chime_conn_t *conn);

/* qp_cache.c: which connections the process keeps. */

void chime_qp_cache_join(chime_cm_t *cm);
void chime_qp_cache_leave(chime_cm_t *cm);
/* As chime_cm_create_qp(), within the limits. */
chime_conn_t *chime_qp_cache_take(chime_cm_t *cm, bool is_counted);
/* May a peer that can do without have a connection? */
bool chime_qp_cache_has_spare(chime_cm_t *cm);
/* It has been handed over, and may be evicted. */
void chime_qp_cache_add(chime_conn_t *conn, uint64_t auxiliary_to);
/* Its QP will soon be free. */
void chime_qp_cache_retire(chime_conn_t *conn);
/* Says for how many QPs the CM waits, and evicts as many. A freed one sets off its timer. */
void chime_qp_cache_want(chime_cm_t *cm, unsigned for_incoming, unsigned for_requests);
/* Closes a connection for the sake of another process on the device. */
void chime_qp_cache_yield(chime_cm_t *cm);
/* Does an incoming request, to any link, wait for a QP? It comes before our own requests. */
bool chime_qp_cache_owes_qp(const chime_cm_t *cm);
/* Can waiting cure the last refusal, for a request of that listener's or (NULL) of our own? */
bool chime_qp_cache_has_hope(chime_cm_t *cm, const chime_sockaddr_t *initiator);
/* Once a second, while it returns true: closes what the process should not keep. */
bool chime_qp_cache_sweep(chime_cm_t *cm);
/* Names the limit that the last refusal hit, once. */
void chime_qp_cache_log_refusal(chime_cm_t *cm);

/* connect.c */

void chime_connect_begin(chime_cm_t *cm, chime_cm_request_t *request);
void chime_connect_handle_event(chime_conn_t *conn, const struct rdma_cm_event *event);
void chime_connect_retry(chime_cm_t *cm, chime_cm_request_t *request, const char *why);
/* Starts the attempts that can have a QP. Returns how many more wait, up to a batch. */
unsigned chime_connect_feed_starved(chime_cm_t *cm);
void chime_connect_tick(chime_cm_t *cm);
/* Ends the request and its attempt without a word to the link. */
void chime_connect_cancel(chime_cm_t *cm, chime_cm_request_t *request);

/* liveness.c */

/* Returns false once the request has had no sign of life for the whole time-out. */
bool chime_liveness_tick(chime_cm_t *cm, chime_cm_request_t *request, double now);
/* The peer's kernel has refused that host check. */
void chime_liveness_host_answers(chime_cm_t *cm, const chime_cm_request_t *host_check);

/* accept.c */

void chime_accept_hold(chime_cm_t *cm, const struct rdma_cm_event *incoming);
/* Accepts or rejects the held requests that are due. Returns how many wait for a QP. */
unsigned chime_accept_serve(chime_cm_t *cm);
void chime_accept_discard(chime_cm_t *cm);

#endif
