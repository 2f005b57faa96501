/* SPDX-License-Identifier: BSD-3-Clause */
/* What the dialer's three files share: cm.c runs it, call.c calls out, answer.c answers. */
#ifndef CHIME_LINK_DIALER_STATE_H
#define CHIME_LINK_DIALER_STATE_H

#include "link/cm/cm.h"
#include "link/cm/cq_set.h"
#include "nic/reader.h"
#include "rdma/cm.h"

/* What there is for a key: a dial, or a connection that the worker has been given. */
typedef struct {
    chime_dial_t *dial;
    chime_conn_t *conn;
} chime_line_t;

KHASH_TYPE(chime_lines, uint64_t, chime_line_t)

struct chime_cm {
    chime_link_t *link;
    chime_event_queue_t events;
    chime_listener_t listener;
    chime_cq_set_t cqs;
    int timer_fd; /* ticks while there are dials */
    chime_reader_t readers[4];

    khash_t(chime_lines) lines;
    ucs_list_link_t dials;
    ucs_list_link_t live; /* connections that are not stopped */
};

/* NULL if there is none. Valid until the next line is added. */
chime_line_t *chime_line_find(chime_cm_t *cm, uint64_t key);

/* Finds it, or adds an empty one. NULL if memory is short. */
chime_line_t *chime_line_get(chime_cm_t *cm, uint64_t key);
void chime_line_remove(chime_cm_t *cm, uint64_t key);

/* Has the key a line, or does the QP budget allow one more? */
bool chime_line_is_affordable(chime_cm_t *cm, uint64_t key, bool optional);

void chime_cm_set_ticking(const chime_cm_t *cm, bool ticking);

/* A connection with no id or QP yet. NULL if memory is short. */
chime_conn_t *chime_cm_new_conn(chime_cm_t *cm, uint64_t key);

/* Gives it a QP in INIT, with receives posted. Logs a failure. These three return 0 or an errno. */
int chime_cm_equip(chime_cm_t *cm, chime_conn_t *conn);

/* Takes its QP to RTS, as far as that is not the kernel's job. */
int chime_cm_ready(chime_conn_t *conn, const struct rdma_conn_param *peers,
                   struct rdma_conn_param *ours);

/* Our handshake, and the parameters that carry it. */
struct rdma_conn_param chime_cm_terms(const chime_conn_t *conn, chime_handshake_t *handshake);

/* For a connection that the worker has been given. */
void chime_cm_break(chime_cm_t *cm, chime_conn_t *conn, const char *why);

/* Destroys its id and QP, and leaves the rest to the worker. */
void chime_cm_tear_down(chime_cm_t *cm, chime_conn_t *conn);

void chime_call_begin(chime_cm_t *cm, chime_dial_t *dial);
void chime_call_handle_event(chime_cm_t *cm, chime_conn_t *conn, const struct rdma_cm_event *event);
void chime_call_retry(chime_cm_t *cm, chime_dial_t *dial, const char *why);
void chime_call_tick(chime_cm_t *cm);

/* Ends the dial and its attempt without a word to the worker. Its line stays. */
void chime_call_cancel(chime_cm_t *cm, chime_dial_t *dial);

void chime_answer(chime_cm_t *cm, const struct rdma_cm_event *request);

#endif
