/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The connection manager makes and destroys a link's connections, and checks that peers live. It
 * runs on the CM thread and needs nothing of the worker, so a peer can connect to a program that
 * never calls progress. The link's owner calls all of these.
 */
#ifndef CHIME_LINK_CM_CM_H
#define CHIME_LINK_CM_CM_H

#include "link/common/conn.h"

typedef struct chime_cm chime_cm_t;

/* The wish for a connection or a sign of life, through as many attempts as it takes. */
typedef struct chime_cm_request {
    chime_event_t event;
    chime_purpose_t purpose;
    uint64_t id;
    uint64_t token; /* the peer's. A check may have 0, and then takes any chime at that address. */
    chime_sockaddr_t address;
    chime_failure_t failure; /* in the result: its status is UCS_OK for a peer that lives */

    /* Owned by the CM thread. Times are on its timer's clock. */
    ucs_list_link_t in_requests;
    chime_conn_t *attempt; /* NULL between two */
    bool awaits_qp;
    double awaits_qp_since;
    double heard_at; /* the last sign of life, from which the time-out runs */
    double next_attempt;
    double pause;
    double refused_since; /* for want of resources at the peer; or 0 */
    unsigned resets;

    /* See liveness.c. */
    bool is_unanswered;
    bool host_is_silent; /* its last host check got no answer */
    unsigned host_answers;
    double host_checked_at;
    struct chime_cm_request *host_check;
    struct chime_cm_request *parent; /* of a host check */
} chime_cm_request_t;

/* Sets link->cm and the port in link->address. */
ucs_status_t chime_cm_open(chime_link_t *link);

/* Destroys every QP, on the caller's thread, and leaves the events for the link. */
void chime_cm_halt(chime_cm_t *cm);

/* Once it is halted and the connections are released. */
void chime_cm_close(chime_cm_t *cm);

/* The link gets an OPENED for the id, or a RESULT, which it frees. False if memory is short. */
bool chime_cm_request(chime_link_t *link, chime_purpose_t purpose, uint64_t id, uint64_t token,
                      const chime_sockaddr_t *address);

/* Frees a connection whose DESTROYED has come. Its place goes to whoever waits for one. */
void chime_cm_release(chime_conn_t *conn);

#endif
