/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/rc/lifetime.h"

#include "link/rc/order.h"
#include "link/rc/window.h"

void chime_rc_start(chime_conn_t *conn)
{
    chime_window_start(conn);
    conn->state = conn->accepted ? CHIME_CONN_GREETING : CHIME_CONN_SETTLING;
    if (!conn->accepted) {
        chime_send_control(conn, CHIME_RECORD_EMPTY, 0);
    }
}

/* Spends the credit that is reserved for it. False if the send queue has no room yet. */
static bool send_last_record(chime_conn_t *conn, unsigned type)
{
    chime_send_settle(conn);
    if (!chime_tx_has_room(conn, 1)) {
        return false;
    }
    conn->tx.next_flags |= CHIME_WR_SIGNAL;
    chime_send_control(conn, type, chime_window_messages(&conn->rx));
    chime_order_check(conn, (chime_finish_t){0});
    return true;
}

void chime_rc_close(chime_conn_t *conn)
{
    if (!conn->tx.sent_close && !conn->tx.sent_goodbye) {
        conn->tx.sent_close = chime_order_place(conn) && send_last_record(conn, CHIME_RECORD_CLOSE);
    }
    /* Our own record must have arrived, or the peer takes the disconnect for a failure. */
    if (conn->tx.sent_close && chime_order_place(conn) && conn->rx.said_close) {
        chime_conn_end(conn, UCS_ERR_CONNECTION_RESET, "both sides have agreed to close it");
    }
}

void chime_rc_say_goodbye(chime_conn_t *conn)
{
    if (chime_conn_can_post(conn) && !conn->tx.sent_close) {
        conn->tx.sent_goodbye = send_last_record(conn, CHIME_RECORD_GOODBYE);
    }
}

bool chime_rc_ended_cleanly(const chime_conn_t *conn)
{
    return (conn->tx.sent_close || conn->was_greeting) && !conn->rx.said_goodbye && !conn->rx.deaf;
}

void chime_rc_release(chime_conn_t *conn)
{
    chime_assert(conn->tx.queue.oldest == NULL);
    chime_window_release(conn);
    conn->link->unsignalled_buffers -= conn->tx.unsignalled_buffers;
    if (conn->scheduled) {
        ucs_list_del(&conn->in_scheduled);
    }
    if (conn->tx.in_unflushed_list) {
        ucs_list_del(&conn->in_unflushed);
    }
}
