/* SPDX-License-Identifier: BSD-3-Clause */
/* Calling a peer: resolve, connect, say hello, and try again while that may help. */
#include "link/cm/state.h"

#include "base/clock.h"
#include "link/rc/send.h"
#include "rdma/route.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucs/debug/log_def.h>

#define RESOLVE_TIMEOUT_MS 2000
#define FIRST_PAUSE        0.01
#define LONGEST_PAUSE      1.0

/* Some iWARP stacks answer a full backlog as they answer a closed port. RoCE tells them apart. */
#define MAX_IWARP_REFUSALS 5

static void end_attempt(chime_cm_t *cm, chime_dial_t *dial)
{
    chime_conn_t *conn = dial->attempt;

    dial->attempt = NULL;
    if (conn != NULL && conn->cm.calling) {
        /* On iWARP, destroying the id would block until the answer, which this thread may owe. */
        conn->cm.dial = NULL;
        conn->cm.abandoned = true;
    } else if (conn != NULL) {
        chime_cm_tear_down(cm, conn);
    }
}

void chime_call_cancel(chime_cm_t *cm, chime_dial_t *dial)
{
    end_attempt(cm, dial);
    chime_line_find(cm, dial->key)->dial = NULL;
    ucs_list_del(&dial->in_dials);
    free(dial);
}

static void report(chime_cm_t *cm, chime_dial_t *dial, ucs_status_t status, const char *why)
{
    dial->failure.status = status;
    snprintf(dial->failure.why, sizeof(dial->failure.why), "%s", why);
    chime_events_post(&cm->link->events, &dial->note, CHIME_EVENT_UNREACHABLE);
}

static void give_up(chime_cm_t *cm, chime_dial_t *dial, ucs_status_t status, const char *why)
{
    end_attempt(cm, dial);
    chime_line_remove(cm, dial->key);
    ucs_list_del(&dial->in_dials);
    report(cm, dial, status, why);
}

void chime_call_retry(chime_cm_t *cm, chime_dial_t *dial, const char *why)
{
    ucs_debug("%s: calling %s: %s", cm->link->nic->device.name,
              chime_sockaddr_name(&dial->address).text, why);
    end_attempt(cm, dial);
    snprintf(dial->failure.why, sizeof(dial->failure.why), "%s", why);

    /* Spread by the token, so that callers who were refused together do not return together. */
    dial->next_attempt =
        chime_seconds() + dial->pause * (1 + (double)(cm->link->address.token >> 56) / 256);
    dial->pause = MIN(2 * dial->pause, LONGEST_PAUSE);
}

static void refused(chime_cm_t *cm, chime_dial_t *dial)
{
    if (cm->link->nic->device.protocol == CHIME_PROTOCOL_IWARP &&
        ++dial->refusals < MAX_IWARP_REFUSALS) {
        chime_call_retry(cm, dial, "nothing listens there");
    } else {
        give_up(cm, dial, CHIME_ERR_NOBODY_LISTENS, "nothing listens there");
    }
}

static void step_failed(chime_cm_t *cm, chime_dial_t *dial, const char *step, int error)
{
    char why[sizeof(dial->failure.why)];

    if (error == ECONNREFUSED) {
        refused(cm, dial);
        return;
    }
    snprintf(why, sizeof(why), "%s: %s", step, strerror(error));
    chime_call_retry(cm, dial, why);
}

static void begin_attempt(chime_cm_t *cm, chime_dial_t *dial)
{
    const chime_link_t *link = cm->link;
    chime_conn_t *conn = chime_cm_new_conn(cm, dial->key);
    chime_sockaddr_t source = chime_route_source(&link->port->sources, &dial->address)->address;
    uint8_t traffic_class = link->config.vector.traffic_class;

    if (conn == NULL) {
        step_failed(cm, dial, "a new connection", ENOMEM);
        return;
    }
    conn->address = dial->address;
    conn->cm.dial = dial;
    dial->attempt = conn;

    if (rdma_create_id(cm->listener.channel, &conn->cm.id, conn, RDMA_PS_TCP) != 0 ||
        (link->config.vector.traffic_class >= 0 &&
         rdma_set_option(conn->cm.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class,
                         sizeof(traffic_class)) != 0) ||
        rdma_resolve_addr(conn->cm.id, &source.any, &conn->address.any, RESOLVE_TIMEOUT_MS) != 0) {
        step_failed(cm, dial, "resolving the address", errno);
    }
}

void chime_call_begin(chime_cm_t *cm, chime_dial_t *dial)
{
    chime_line_t *line;

    if (!chime_line_is_affordable(cm, dial->key, dial->optional)) {
        char why[sizeof(dial->failure.why)];

        snprintf(why, sizeof(why), "this interface has the %u QPs that UCX_CHIME_MAX_QPS allows",
                 kh_size(&cm->lines));
        dial->failure.no_qp = true;
        report(cm, dial, UCS_ERR_EXCEEDS_LIMIT, why);
        return;
    }
    if ((line = chime_line_get(cm, dial->key)) == NULL) {
        report(cm, dial, UCS_ERR_NO_MEMORY, "there is no memory for another peer");
        return;
    }
    if (line->dial != NULL || line->conn != NULL) {
        free(dial);
        return;
    }

    line->dial = dial;
    dial->deadline = chime_seconds() + cm->link->config.connect_timeout;
    dial->pause = FIRST_PAUSE;
    if (ucs_list_is_empty(&cm->dials)) {
        chime_cm_set_ticking(cm, true);
    }
    ucs_list_add_tail(&cm->dials, &dial->in_dials);
    begin_attempt(cm, dial);
}

static void send_request(chime_cm_t *cm, chime_conn_t *conn)
{
    chime_handshake_t handshake;
    struct rdma_conn_param terms;

    if (chime_cm_equip(cm, conn) != 0) {
        conn->cm.dial->failure.no_qp = true;
        give_up(cm, conn->cm.dial, UCS_ERR_NO_MEMORY, "no QP could be set up for it");
        return;
    }
    terms = chime_cm_terms(conn, &handshake);
    conn->cm.calling = rdma_connect(conn->cm.id, &terms) == 0;
    if (!conn->cm.calling) {
        step_failed(cm, conn->cm.dial, "connecting", errno);
    }
}

static void hand_over(chime_cm_t *cm, chime_conn_t *conn)
{
    chime_event_queue_t *mailbox = &cm->link->events;
    const chime_inline_t hello = {.word_count = 1,
                                  .words = {chime_record_header(CHIME_RECORD_EMPTY, 0)}};

    conn->cm.dial->attempt = NULL;
    chime_call_cancel(cm, conn->cm.dial);
    conn->cm.dial = NULL;
    chime_line_find(cm, conn->key)->conn = conn;

    /* A worker that polls the peer's reply to the hello must find the note. */
    chime_events_hold(mailbox);
    --conn->tx.message_credits;
    chime_post_plain(cm->link->path, conn, &CHIME_SEND, &hello);
    chime_events_post(mailbox, &conn->opened, CHIME_EVENT_OPENED);
    chime_events_release(mailbox);
}

static void accepted(chime_cm_t *cm, chime_conn_t *conn, const struct rdma_cm_event *event)
{
    const struct rdma_conn_param *peers = &event->param.conn;
    chime_handshake_t handshake;
    chime_verdict_t verdict =
        chime_handshake_read_answer(peers->private_data, peers->private_data_len, &handshake);

    if (verdict != CHIME_VERDICT_ACCEPTED) {
        give_up(cm, conn->cm.dial, UCS_ERR_UNREACHABLE, chime_verdict_text(verdict));
        return;
    }
    chime_conn_set_terms(conn, &handshake);

    /* On iWARP the event is ESTABLISHED, and the kernel has done all this. */
    if (event->event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
        struct rdma_conn_param ours = chime_cm_terms(conn, &handshake);
        int error = chime_cm_ready(conn, peers, &ours);

        if (error != 0 || rdma_establish(conn->cm.id) != 0) {
            step_failed(cm, conn->cm.dial, "readying the QP", error != 0 ? error : errno);
            return;
        }
    }
    hand_over(cm, conn);
}

static void rejected(chime_cm_t *cm, chime_dial_t *dial, const struct rdma_cm_event *event)
{
    chime_handshake_t handshake;
    chime_verdict_t verdict = chime_handshake_read_answer(
        event->param.conn.private_data, event->param.conn.private_data_len, &handshake);

    if (handshake.magic != CHIME_HANDSHAKE_MAGIC) {
        /* erdma's driver has this one status for every call that the peer's kernel ends. */
        if (chime_cm_nobody_listens(event) ||
            (cm->link->nic->device.quirks->resets_every_failed_connect && event->status == -ECONNRESET)) {
            refused(cm, dial);
        } else {
            chime_call_retry(cm, dial, "its kernel rejected the call");
        }
    } else if (verdict == CHIME_VERDICT_LATER) {
        chime_call_retry(cm, dial, chime_verdict_text(verdict));
    } else {
        dial->failure.no_qp =
            verdict == CHIME_VERDICT_NO_RESOURCES || verdict == CHIME_VERDICT_OVER_BUDGET;
        give_up(cm, dial, UCS_ERR_UNREACHABLE, chime_verdict_text(verdict));
    }
}

void chime_call_handle_event(chime_cm_t *cm, chime_conn_t *conn, const struct rdma_cm_event *event)
{
    chime_dial_t *dial = conn->cm.dial;

    conn->cm.calling = false;
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (rdma_resolve_route(conn->cm.id, RESOLVE_TIMEOUT_MS) != 0) {
            step_failed(cm, dial, "resolving the route", errno);
        }
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        send_request(cm, conn);
        break;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED:
        accepted(cm, conn, event);
        break;
    case RDMA_CM_EVENT_REJECTED:
        rejected(cm, dial, event);
        break;
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        give_up(cm, dial, UCS_ERR_NO_DEVICE, "the device has been removed");
        break;
    default:
        step_failed(cm, dial, rdma_event_str(event->event),
                    event->status < 0 ? -event->status : ECONNRESET);
        break;
    }
}

void chime_call_tick(chime_cm_t *cm)
{
    const double now = chime_seconds();
    chime_dial_t *dial, *next;

    ucs_list_for_each_safe(dial, next, &cm->dials, in_dials) {
        if (now >= dial->deadline) {
            char why[sizeof(dial->failure.why)];

            snprintf(why, sizeof(why),
                     "no connection after %g s (UCX_CHIME_CONNECT_TIMEOUT): %.90s",
                     cm->link->config.connect_timeout,
                     dial->failure.why[0] != '\0' ? dial->failure.why : "no answer");
            give_up(cm, dial, UCS_ERR_UNREACHABLE, why);
        } else if (dial->attempt == NULL && now >= dial->next_attempt) {
            begin_attempt(cm, dial);
        }
    }
    if (ucs_list_is_empty(&cm->dials)) {
        chime_cm_set_ticking(cm, false);
    }
}
