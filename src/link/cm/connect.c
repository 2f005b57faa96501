/* SPDX-License-Identifier: BSD-3-Clause */
/* Connecting to a peer: get a QP, resolve, connect, and try again while that may help. */
#include "link/cm/state.h"

#include "rdma/route.h"

#include <stdio.h>

#define RESOLVE_TIMEOUT_MS 2000
#define FIRST_PAUSE        0.002
#define LONGEST_PAUSE      1.0
#define LONGEST_BUSY_PAUSE 0.03
#define TICK_SECONDS       0.05

/* Connections that are closed at once for the requests that wait. */
#define EVICTION_BATCH 32

/* Some iWARP stacks answer a full backlog as they answer a closed port. RoCE tells them apart. */
#define MAX_IWARP_RESETS  5
#define IWARP_RESET_PAUSE 0.01

static bool is_iwarp(const chime_cm_t *cm)
{
    return cm->link->nic->device.protocol == CHIME_PROTOCOL_IWARP;
}

static bool has_slot(const chime_cm_request_t *request)
{
    return request->purpose != CHIME_PURPOSE_CHECK;
}

static void end_attempt(chime_cm_request_t *request)
{
    chime_conn_t *conn = request->attempt;

    request->attempt = NULL;
    if (conn != NULL && conn->cm.is_connecting && is_iwarp(conn->link->cm)) {
        /* Destroying the id would block until the answer, which this thread may owe. */
        conn->cm.request = NULL;
        conn->cm.abandoned = true;
    } else if (conn != NULL) {
        chime_cm_tear_down(conn);
    }
}

static void unlist(chime_cm_t *cm, chime_cm_request_t *request)
{
    end_attempt(request);
    ucs_list_del(&request->in_requests);
    if (request->parent != NULL) {
        request->parent->host_check = NULL;
    }
    if (has_slot(request)) {
        chime_cm_slot_t *slot = chime_cm_find_slot(cm, request->id);

        slot->request = NULL;
        if (slot->conn == NULL) {
            chime_cm_remove_slot(cm, request->id);
        }
    }
}

static void end(chime_cm_t *cm, chime_cm_request_t *request)
{
    chime_cm_request_t *host_check = request->host_check;

    if (host_check != NULL) {
        unlist(cm, host_check);
        free(host_check);
    }
    unlist(cm, request);
}

void chime_connect_cancel(chime_cm_t *cm, chime_cm_request_t *request)
{
    end(cm, request);
    free(request);
}

static void report(chime_cm_t *cm, chime_cm_request_t *request, ucs_status_t status,
                   const char *why)
{
    request->failure.status = status;
    snprintf(request->failure.why, sizeof(request->failure.why), "%s", why);
    chime_link_post(cm->link, &request->event, CHIME_EVENT_RESULT);
}

static void conclude(chime_cm_t *cm, chime_cm_request_t *request, ucs_status_t status,
                     const char *why)
{
    if (request->parent != NULL) {
        chime_connect_cancel(cm, request);
    } else {
        end(cm, request);
        report(cm, request, status, why);
    }
}

static void conclude_no_qp(chime_cm_t *cm, chime_cm_request_t *request, ucs_status_t status,
                           const char *why)
{
    request->failure.no_qp = true;
    conclude(cm, request, status, why);
}

void chime_connect_retry(chime_cm_t *cm, chime_cm_request_t *request, const char *why)
{
    const double pause = chime_cm_spread(cm, request->pause);

    ucs_debug("%s: connecting to %s: %s", cm->link->nic->device.name,
              chime_sockaddr_name(&request->address).text, why);
    if (request->parent != NULL) {
        request->parent->host_is_silent = true;
        chime_connect_cancel(cm, request);
        return;
    }
    end_attempt(request);
    snprintf(request->failure.why, sizeof(request->failure.why), "%s", why);
    request->next_attempt = chime_timer_clock(&cm->timer) + pause;
    request->pause = MIN(2 * request->pause, LONGEST_PAUSE);
    chime_timer_within(&cm->timer, pause);
}

/* By the peer's kernel, and not its program. */
static void refused(chime_cm_t *cm, chime_cm_request_t *request, bool nobody_listens)
{
    if (request->parent != NULL) {
        chime_liveness_host_answers(cm, request);
        chime_connect_cancel(cm, request);
    } else if (!nobody_listens) {
        /* As when requests have filled the backlog of a stopped process. */
        request->is_unanswered = true;
        chime_connect_retry(cm, request, "its kernel rejected the request");
    } else if (is_iwarp(cm) && ++request->resets < MAX_IWARP_RESETS) {
        request->pause = MAX(request->pause, IWARP_RESET_PAUSE);
        chime_connect_retry(cm, request, "nothing listens there");
    } else {
        request->failure.is_gone = true;
        conclude(cm, request, CHIME_ERR_NOBODY_LISTENS, "nothing listens there");
    }
}

static void step_failed(chime_cm_t *cm, chime_cm_request_t *request, const char *step, int error)
{
    char why[sizeof(request->failure.why)];

    if (error == ECONNREFUSED) {
        refused(cm, request, true);
        return;
    }
    request->is_unanswered = error == ETIMEDOUT;
    snprintf(why, sizeof(why), "%s: %s", step, strerror(error));
    chime_connect_retry(cm, request, why);
}

static void begin_attempt(chime_cm_t *cm, chime_cm_request_t *request, chime_conn_t *conn)
{
    const chime_link_t *link = cm->link;
    chime_sockaddr_t source =
        chime_route_source(&link->port->source_gids, &request->address)->address;
    uint8_t traffic_class = link->config.av.traffic_class;

    if (conn == NULL) {
        step_failed(cm, request, "a new connection", ENOMEM);
        return;
    }
    conn->id = request->id;
    conn->address = request->address;
    conn->cm.request = request;
    request->attempt = conn;

    if (rdma_create_id(cm->listener.channel, &conn->cm.id, conn, RDMA_PS_TCP) != 0 ||
        (link->config.av.traffic_class >= 0 &&
         rdma_set_option(conn->cm.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class,
                         sizeof(traffic_class)) != 0) ||
        rdma_resolve_addr(conn->cm.id, &source.any, &conn->address.any, RESOLVE_TIMEOUT_MS) != 0) {
        step_failed(cm, request, "resolving the address", errno);
    }
}

static void try_again(chime_cm_t *cm, chime_cm_request_t *request)
{
    chime_conn_t *conn;

    /* iWARP cannot connect without a QP. */
    if (request->purpose == CHIME_PURPOSE_CHECK && !is_iwarp(cm)) {
        begin_attempt(cm, request, chime_cm_new_conn(cm));
    } else if (request->purpose != CHIME_PURPOSE_OPTIONAL) {
        request->awaits_qp = true;
        request->awaits_qp_since = chime_timer_clock(&cm->timer);
        ucs_list_del(&request->in_requests);
        ucs_list_add_tail(&cm->starved, &request->in_requests);
    } else if (chime_qp_cache_has_spare(cm) && (conn = chime_qp_cache_take(cm, true)) != NULL) {
        begin_attempt(cm, request, conn);
    } else {
        conclude_no_qp(cm, request, UCS_ERR_EXCEEDS_LIMIT, "no QP is spare");
    }
}

unsigned chime_connect_feed_starved(chime_cm_t *cm)
{
    const double now = chime_timer_clock(&cm->timer);
    chime_cm_request_t *request;
    chime_conn_t *conn;
    unsigned count = 0;

    while (!ucs_list_is_empty(&cm->starved)) {
        request = ucs_list_head(&cm->starved, chime_cm_request_t, in_requests);
        if (now < cm->calm_until || chime_qp_cache_owes_qp(cm)) {
            return 0;
        }
        if ((conn = chime_qp_cache_take(cm, has_slot(request))) != NULL) {
            request->awaits_qp = false;
            request->heard_at += now - request->awaits_qp_since;
            ucs_list_del(&request->in_requests);
            ucs_list_add_tail(&cm->requests, &request->in_requests);
            begin_attempt(cm, request, conn);
        } else if (!chime_qp_cache_has_hope(cm, NULL) &&
                   now - cm->refusal.hopeless_since >= CHIME_SHORTAGE_SECONDS) {
            chime_qp_cache_log_refusal(cm);
            conclude_no_qp(cm, request, UCS_ERR_NO_MEMORY, "no QP could be set up for it");
        } else {
            break;
        }
    }
    ucs_list_for_each(request, &cm->starved, in_requests) {
        if (++count == EVICTION_BATCH) {
            break;
        }
    }
    return count;
}

/* Returns false if the request has been dealt with. */
static bool claim_slot(chime_cm_t *cm, chime_cm_request_t *request)
{
    chime_cm_slot_t *slot = chime_cm_get_slot(cm, request->id);

    if (slot == NULL) {
        report(cm, request, UCS_ERR_NO_MEMORY, "there is no memory for another peer");
        return false;
    }
    if (slot->request == NULL && slot->conn == NULL) {
        slot->request = request;
        return true;
    }
    if (slot->request != NULL && request->purpose == CHIME_PURPOSE_REQUIRED) {
        slot->request->purpose = CHIME_PURPOSE_REQUIRED;
    }
    free(request);
    return false;
}

void chime_connect_begin(chime_cm_t *cm, chime_cm_request_t *request)
{
    if (has_slot(request) && !claim_slot(cm, request)) {
        return;
    }
    chime_timer_within(&cm->timer, TICK_SECONDS);
    request->heard_at = chime_timer_clock(&cm->timer);
    request->is_unanswered = true;
    request->pause = FIRST_PAUSE;
    ucs_list_add_tail(&cm->requests, &request->in_requests);
    try_again(cm, request);
}

static void send_request(chime_cm_t *cm, chime_conn_t *conn)
{
    chime_handshake_t handshake;
    struct rdma_conn_param terms = chime_cm_terms(conn, &handshake);
    const int error = conn->qp != NULL ? chime_cm_init_qp(conn) : 0;

    if (error != 0) {
        step_failed(cm, conn->cm.request, "initializing the QP", error);
    } else if (rdma_connect(conn->cm.id, &terms) != 0) {
        step_failed(cm, conn->cm.request, "connecting", errno);
    } else {
        conn->cm.is_connecting = conn->cm.request->is_unanswered = true;
    }
}

static void hand_over(chime_cm_t *cm, chime_conn_t *conn)
{
    chime_cm_request_t *request = conn->cm.request;
    const uint64_t auxiliary_to = request->token != chime_id_token(conn->id) ? request->token : 0;

    chime_cm_find_slot(cm, conn->id)->conn = conn;
    conn->cm.request = NULL;
    request->attempt = NULL;
    chime_connect_cancel(cm, request);
    chime_count(cm->link, connected, 1);
    chime_link_post(cm->link, &conn->opened, CHIME_EVENT_OPENED);
    chime_qp_cache_add(conn, auxiliary_to);
}

static void accepted(chime_cm_t *cm, chime_conn_t *conn, const struct rdma_cm_event *event)
{
    const struct rdma_conn_param *peers = &event->param.conn;
    chime_handshake_t handshake;
    chime_verdict_t verdict =
        chime_handshake_read_answer(peers->private_data, peers->private_data_len, &handshake);

    if (verdict == CHIME_VERDICT_ACCEPTED && !has_slot(conn->cm.request)) {
        verdict = CHIME_VERDICT_MALFORMED;
    }
    if (verdict != CHIME_VERDICT_ACCEPTED) {
        conclude(cm, conn->cm.request, UCS_ERR_UNREACHABLE, chime_verdict_text(verdict));
        return;
    }
    chime_conn_set_terms(conn, &handshake);

    /* On iWARP the event is ESTABLISHED, and the kernel has done all this. */
    if (event->event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
        struct rdma_conn_param ours = chime_cm_terms(conn, &handshake);
        int error = chime_cm_ready_qp(conn, peers, &ours);

        if (error != 0 || rdma_establish(conn->cm.id) != 0) {
            step_failed(cm, conn->cm.request, "readying the QP", error != 0 ? error : errno);
            return;
        }
    }
    hand_over(cm, conn);
}

/* The peer lives, and is short of QPs. It may be sharing the device, so ours is left for it. */
static void wait_for_room(chime_cm_t *cm, chime_cm_request_t *request, chime_verdict_t verdict)
{
    const double now = request->heard_at = chime_timer_clock(&cm->timer);

    if (verdict != CHIME_VERDICT_NO_RESOURCES || request->refused_since == 0) {
        request->refused_since = verdict == CHIME_VERDICT_NO_RESOURCES ? now : 0;
    } else if (now - request->refused_since >= CHIME_SHORTAGE_SECONDS) {
        conclude_no_qp(cm, request, UCS_ERR_UNREACHABLE, chime_verdict_text(verdict));
        return;
    }
    if (verdict == CHIME_VERDICT_NO_RESOURCES && chime_cm_shares_port(cm, &request->address)) {
        chime_qp_cache_yield(cm);
    }
    cm->calm_until = now + chime_cm_spread(cm, CHIME_QP_RETRY_SECONDS);
    request->pause = MIN(request->pause, LONGEST_BUSY_PAUSE);
    chime_connect_retry(cm, request, chime_verdict_text(verdict));
}

static void rejected(chime_cm_t *cm, chime_cm_request_t *request, const struct rdma_cm_event *event)
{
    chime_handshake_t handshake;
    chime_verdict_t verdict = chime_handshake_read_answer(
        event->param.conn.private_data, event->param.conn.private_data_len, &handshake);

    if (handshake.magic != CHIME_HANDSHAKE_MAGIC) {
        refused(cm, request,
                chime_cm_nobody_listens(event) ||
                    (cm->link->nic->device.quirks->resets_every_failed_connect &&
                     event->status == -ECONNRESET));
        return;
    }
    request->is_unanswered = false;
    request->resets = 0;
    if (request->purpose == CHIME_PURPOSE_CHECK &&
        verdict == (request->token != 0 ? CHIME_VERDICT_ALIVE : CHIME_VERDICT_WRONG_TOKEN)) {
        conclude(cm, request, UCS_OK, "");
    } else if (verdict == CHIME_VERDICT_LATER || (verdict == CHIME_VERDICT_OVER_BUDGET &&
                                                  request->purpose == CHIME_PURPOSE_REQUIRED)) {
        chime_connect_retry(cm, request, chime_verdict_text(verdict));
    } else if (verdict == CHIME_VERDICT_BUSY || verdict == CHIME_VERDICT_NO_RESOURCES) {
        wait_for_room(cm, request, verdict);
    } else {
        request->failure.is_gone = verdict == CHIME_VERDICT_WRONG_TOKEN;
        conclude(cm, request, UCS_ERR_UNREACHABLE, chime_verdict_text(verdict));
    }
}

void chime_connect_handle_event(chime_conn_t *conn, const struct rdma_cm_event *event)
{
    chime_cm_t *cm = conn->link->cm;
    chime_cm_request_t *request = conn->cm.request;

    conn->cm.is_connecting = false;
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (rdma_resolve_route(conn->cm.id, RESOLVE_TIMEOUT_MS) != 0) {
            step_failed(cm, request, "resolving the route", errno);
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
        rejected(cm, request, event);
        break;
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        conclude(cm, request, UCS_ERR_NO_DEVICE, "the device has been removed");
        break;
    default:
        step_failed(cm, request, rdma_event_str(event->event),
                    event->status < 0 ? -event->status : ECONNRESET);
        break;
    }
}

static void time_out(chime_cm_t *cm, chime_cm_request_t *request)
{
    char why[sizeof(request->failure.why)];

    snprintf(why, sizeof(why), "no %s after %g s (UCX_CHIME_CONNECT_TIMEOUT): %.90s",
             has_slot(request) ? "connection" : "sign of life", cm->link->config.connect_timeout,
             request->failure.why[0] != '\0' ? request->failure.why : "no answer");
    conclude(cm, request, has_slot(request) ? UCS_ERR_UNREACHABLE : UCS_ERR_ENDPOINT_TIMEOUT, why);
}

void chime_connect_tick(chime_cm_t *cm)
{
    const double now = chime_timer_clock(&cm->timer);
    double wait = TICK_SECONDS;
    ucs_list_link_t rest;

    /* One at a time, since a request that ends takes its host check along. */
    ucs_list_head_init(&rest);
    chime_list_move(&rest, &cm->requests);
    while (!ucs_list_is_empty(&rest)) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not see the list's head move on */
        chime_cm_request_t *request = ucs_list_extract_head(&rest, chime_cm_request_t, in_requests);

        ucs_list_add_tail(&cm->requests, &request->in_requests);
        if (!chime_liveness_tick(cm, request, now)) {
            time_out(cm, request);
        } else if (request->attempt == NULL && now >= request->next_attempt) {
            try_again(cm, request);
        } else if (request->attempt == NULL) {
            wait = MIN(wait, request->next_attempt - now);
        }
    }
    if (!ucs_list_is_empty(&cm->requests) || !ucs_list_is_empty(&cm->starved)) {
        chime_timer_within(&cm->timer, wait);
    }
}
