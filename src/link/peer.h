/* SPDX-License-Identifier: BSD-3-Clause */
/* The worker's side of a connection's life: taking it over, giving it up, and telling its users. */
#ifndef CHIME_LINK_PEER_H
#define CHIME_LINK_PEER_H

#include "link/common/conn.h"

/* Acts on the dialer's notes. Returns how many there were. */
unsigned chime_link_read_mail(chime_link_t *link);

/* Tells each connected peer what has arrived, so that it knows whether anything was lost. */
void chime_link_say_goodbye(chime_link_t *link);

/* Frees what the notes are about, and every peer. The dialer has stopped every connection. */
void chime_link_discard_peers(chime_link_t *link);

/* For a completion that has overtaken the note. Returns false if there is no such note. */
bool chime_conn_adopt_early(chime_conn_t *conn);

/* Waits a moment for the peer's dial to end, and takes its connection over. Calls no user's code.
 */
void chime_peer_await(chime_link_t *link, const chime_peer_t *peer);

/* A further connection to that peer, which nobody shares on either side. NULL if memory is short.
 */
chime_peer_t *chime_peer_open_private(chime_link_t *link, const chime_peer_t *shared);

/* Its user has left. It is freed later. */
void chime_peer_close_private(chime_peer_t *peer);

/* Stops sending. Its operations end and its users are told once the dialer has stopped the QP. */
void chime_conn_fail(chime_conn_t *conn, ucs_status_t status, const char *why);

/* From progress. Tells its users now, or once its connection has stopped. */
void chime_peer_fail(chime_link_t *link, chime_peer_t *peer, chime_failure_t *failure);

CHIME_INLINE bool chime_conn_is_workers(chime_conn_t *conn)
{
    return chime_likely(conn->state != CHIME_CONN_DIALERS) || chime_conn_adopt_early(conn);
}

#endif
