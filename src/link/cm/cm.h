/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Makes and ends a link's connections on UCX's event thread, with no lock of the worker's, so a
 * peer can connect to a program that never calls progress.
 */
#ifndef CHIME_LINK_DIALER_H
#define CHIME_LINK_DIALER_H

#include "link/common/conn.h"

typedef struct chime_cm chime_cm_t;

/* The wish for a connection, through as many attempts as it takes. */
typedef struct chime_dial {
    chime_event_t note;
    uint64_t key;
    chime_sockaddr_t address;
    bool optional;   /* the caller can do without */
    uint64_t callee; /* the peer's token if the connection is private, else 0 */

    chime_conn_t *attempt; /* NULL between two */
    double deadline;
    double next_attempt;
    double pause;
    unsigned refusals;
    ucs_list_link_t in_dials;

    chime_failure_t failure; /* of the last attempt */
} chime_dial_t;

/* The worker calls all of these. This one sets link->dialer and the port in link->address. */
ucs_status_t chime_cm_open(chime_link_t *link);

/* Stops every connection, on the caller's thread, and leaves the notes for the worker. */
void chime_cm_halt(chime_cm_t *cm);

/* Once it is halted and the connections are freed. */
void chime_cm_close(chime_cm_t *cm);

/* The worker gets an OPENED for the key, or an UNREACHABLE. False if memory is short. */
bool chime_cm_dial(chime_cm_t *cm, uint64_t key, const chime_sockaddr_t *address, bool optional);

/*
 * The key of a link's nth private connection, on the path of a shared one. The link calls under
 * the next token, so the peer takes it for another interface, even if it is the link itself.
 */
#define CHIME_NEXT_TOKEN (CHIME_ID_PATH + 1)

CHIME_INLINE uint64_t chime_private_key(uint64_t token, uint64_t nth, uint64_t shared_key)
{
    return (token + 2 * nth * CHIME_NEXT_TOKEN) | (shared_key & CHIME_ID_PATH);
}

/* As chime_cm_dial(), for such a key. */
bool chime_cm_dial_privately(chime_cm_t *cm, uint64_t key, const chime_peer_t *shared);

/* The worker gets a STOPPED. */
void chime_cm_stop(chime_cm_t *cm, chime_conn_t *conn);

#endif
