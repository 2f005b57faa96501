/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A connection's first and last records. To close by agreement, each side waits until all its own
 * work is placed, and then says so. A side that has said so can lose nothing by the connection's
 * end, whatever its cause.
 */
#ifndef CHIME_LINK_RC_LIFETIME_H
#define CHIME_LINK_RC_LIFETIME_H

#include "link/common/conn.h"

/* Takes a connection over from the connection manager. The caller says hello. */
void chime_rc_start(chime_conn_t *conn);

/* The next step of closing, once users post no more. Ends the connection when both have agreed. */
void chime_rc_close(chime_conn_t *conn);

/* Tells the peer that the interface is closing, and what has arrived. */
void chime_rc_say_goodbye(chime_conn_t *conn);

/* For one that has ended: could its peer go on over another, with nothing lost? */
bool chime_rc_ended_cleanly(const chime_conn_t *conn);

/* Gives the link back what the connection has of it. The QP is destroyed. */
void chime_rc_release(chime_conn_t *conn);

#endif
