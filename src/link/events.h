/* SPDX-License-Identifier: BSD-3-Clause */
/* What the link's owner does with the events of the connection manager, the CQs and UD. */
#ifndef CHIME_LINK_EVENTS_H
#define CHIME_LINK_EVENTS_H

#include "link/peer.h"

/* Takes them all, and advances the peers that have news. Returns how much has happened. */
unsigned chime_link_handle_events(chime_link_t *link);

/* Passes the UD endpoints' news on to their peers. */
void chime_link_take_ud_news(chime_link_t *link);

/* Frees what the events are about. The connection manager is halted. */
void chime_link_discard_events(chime_link_t *link);

/* For a completion that has overtaken the event. Returns false if there is no such event. */
bool chime_conn_adopt_early(chime_conn_t *conn);

CHIME_INLINE bool chime_conn_is_adopted(chime_conn_t *conn)
{
    return chime_likely(conn->state != CHIME_CONN_UNCLAIMED) || chime_conn_adopt_early(conn);
}

#endif
