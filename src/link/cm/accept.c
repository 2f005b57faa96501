/* SPDX-License-Identifier: BSD-3-Clause */
/* Accepting a peer's connect request. One that cannot be accepted yet is held for a moment. */
#include "link/cm/state.h"

/* Long enough for a connection to close, and short, since the initiator holds a QP meanwhile. */
#define HOLD_SECONDS 0.01

/* A new connection brings new credits. They are withheld while this much waits for its handlers. */
#define MAX_INBOX_BYTES (16UL << 20)

typedef struct {
    ucs_list_link_t in_held;
    struct rdma_cm_id *id;
    struct rdma_conn_param terms; /* but for their private data */
    chime_handshake_t handshake;
    chime_sockaddr_t listener;
    double until;
} incoming_t;

static void send_verdict(const chime_cm_t *cm, struct rdma_cm_id *id, chime_verdict_t verdict)
{
    const chime_handshake_t handshake = {
        .magic = CHIME_HANDSHAKE_MAGIC, .version = CHIME_WIRE_VERSION, .verdict = verdict};
    const bool is_routine = verdict == CHIME_VERDICT_LATER || verdict >= CHIME_VERDICT_OVER_BUDGET;

    ucs_log(is_routine ? UCS_LOG_LEVEL_DEBUG : UCS_LOG_LEVEL_DIAG,
            "%s: rejecting a request from %s with verdict %d", cm->link->nic->device.name,
            chime_sockaddr_name((chime_sockaddr_t *)rdma_get_peer_addr(id)).text, verdict);
    rdma_reject(id, &handshake, sizeof(handshake));
}

static void reject(const chime_cm_t *cm, struct rdma_cm_id *id, chime_verdict_t verdict)
{
    send_verdict(cm, id, verdict);
    rdma_destroy_id(id);
}

void chime_accept_hold(chime_cm_t *cm, const struct rdma_cm_event *event)
{
    const struct rdma_conn_param *terms = &event->param.conn;
    chime_handshake_t handshake;
    const chime_verdict_t verdict = chime_handshake_read_request(
        terms->private_data, terms->private_data_len, cm->link->address.token, &handshake);
    incoming_t *incoming = verdict == CHIME_VERDICT_ACCEPTED ? malloc(sizeof(*incoming)) : NULL;

    if (incoming == NULL) {
        reject(cm, event->id,
               verdict == CHIME_VERDICT_ACCEPTED ? CHIME_VERDICT_NO_RESOURCES : verdict);
        return;
    }
    *incoming =
        (incoming_t){.id = event->id,
                     .terms = *terms,
                     .handshake = handshake,
                     .listener = chime_link_peer_address(cm->link, &handshake.ip, handshake.port),
                     .until = chime_timer_clock(&cm->timer) + chime_cm_spread(cm, HOLD_SECONDS)};
    ucs_list_add_tail(&cm->held, &incoming->in_held);
}

/* Gives the connection its slot, in the place of a request of our own. False if memory is short. */
static bool take_slot(chime_cm_t *cm, chime_conn_t *conn)
{
    chime_cm_slot_t *slot = chime_cm_get_slot(cm, conn->id);

    if (slot == NULL) {
        return false;
    }
    slot->conn = conn;
    if (slot->request != NULL) {
        chime_connect_cancel(cm, slot->request);
    }
    return true;
}

static void accept_incoming(chime_cm_t *cm, const incoming_t *incoming, chime_conn_t *conn)
{
    chime_handshake_t handshake;
    struct rdma_conn_param ours;
    int error;

    conn->id = incoming->handshake.source_id;
    conn->address = incoming->listener;
    conn->accepted = true;
    conn->cm.id = incoming->id;
    incoming->id->context = conn;
    chime_conn_set_terms(conn, &incoming->handshake);
    ours = chime_cm_terms(conn, &handshake);

    if ((error = chime_cm_init_qp(conn)) != 0 ||
        (error = chime_cm_ready_qp(conn, &incoming->terms, &ours)) != 0 || !take_slot(cm, conn)) {
        ucs_log(chime_cm_log_level(error), "%s: cannot accept a request from %s: %s",
                cm->link->nic->device.name, chime_sockaddr_name(&conn->address).text,
                strerror(error != 0 ? error : ENOMEM));
        send_verdict(cm, conn->cm.id, CHIME_VERDICT_NO_RESOURCES);
        chime_cm_tear_down(conn);
        return;
    }

    /* The link first, since the initiator's hello may come before rdma_accept() returns. */
    chime_count(cm->link, accepted, 1);
    chime_link_post(cm->link, &conn->opened, CHIME_EVENT_OPENED);
    chime_qp_cache_add(conn, 0);
    if (rdma_accept(conn->cm.id, &ours) != 0) {
        chime_cm_break(conn, "the initiator has gone");
    }
}

/* Of two requests that cross, the one from the lower token goes through. */
static bool loses_crossing(chime_cm_t *cm, uint64_t id)
{
    const chime_cm_slot_t *slot = chime_cm_find_slot(cm, id);

    return slot != NULL && slot->request != NULL && slot->request->attempt != NULL &&
           cm->link->address.token < id;
}

/* The verdict that the request gets if it is still held at its deadline, or ACCEPTED. */
static chime_verdict_t find_obstacle(chime_cm_t *cm, uint64_t id)
{
    const chime_cm_slot_t *slot = chime_cm_find_slot(cm, id);

    if (slot != NULL && slot->conn != NULL) {
        return slot->conn->cm.why_broken != NULL ? CHIME_VERDICT_BUSY : CHIME_VERDICT_LATER;
    }
    return __atomic_load_n(&cm->link->inbox_bytes, __ATOMIC_RELAXED) > MAX_INBOX_BYTES
               ? CHIME_VERDICT_BUSY
               : CHIME_VERDICT_ACCEPTED;
}

static chime_verdict_t judge_shortage(chime_cm_t *cm, const incoming_t *incoming, double now)
{
    if (chime_qp_cache_has_hope(cm, &incoming->listener)) {
        return CHIME_VERDICT_BUSY;
    }
    /* Before the initiator gives up, and sends its user to our log. */
    if (now - cm->refusal.hopeless_since >= CHIME_SHORTAGE_SECONDS / 2) {
        chime_qp_cache_log_refusal(cm);
    }
    return CHIME_VERDICT_NO_RESOURCES;
}

/* Returns false if the request stays held. */
static bool serve(chime_cm_t *cm, const incoming_t *incoming, double now, unsigned *waiting)
{
    const uint64_t id = incoming->handshake.source_id;
    const bool is_optional = incoming->handshake.purpose == CHIME_PURPOSE_OPTIONAL;
    /* A link's connection to itself counts once. */
    const bool is_counted = !chime_cm_listens_at(cm, &incoming->listener);
    chime_verdict_t verdict = find_obstacle(cm, id);
    chime_conn_t *conn = NULL;

    if (loses_crossing(cm, id)) {
        reject(cm, incoming->id, CHIME_VERDICT_LATER);
        return true;
    }
    if (verdict == CHIME_VERDICT_ACCEPTED) {
        if (!is_optional || !is_counted || chime_cm_find_slot(cm, id) != NULL ||
            chime_qp_cache_has_spare(cm)) {
            conn = chime_qp_cache_take(cm, is_counted);
        }
        if (conn != NULL) {
            accept_incoming(cm, incoming, conn);
            return true;
        }
        if (is_optional) {
            reject(cm, incoming->id, CHIME_VERDICT_OVER_BUDGET);
            return true;
        }
    }
    if (now < incoming->until) {
        *waiting += verdict == CHIME_VERDICT_ACCEPTED;
        chime_timer_within(&cm->timer, incoming->until - now);
        return false;
    }
    reject(cm, incoming->id,
           verdict == CHIME_VERDICT_ACCEPTED ? judge_shortage(cm, incoming, now) : verdict);
    return true;
}

unsigned chime_accept_serve(chime_cm_t *cm)
{
    const double now = chime_timer_clock(&cm->timer);
    unsigned waiting = 0;
    incoming_t *incoming, *next;

    ucs_list_for_each_safe(incoming, next, &cm->held, in_held) {
        if (serve(cm, incoming, now, &waiting)) {
            ucs_list_del(&incoming->in_held);
            free(incoming);
        }
    }
    return waiting;
}

void chime_accept_discard(chime_cm_t *cm)
{
    incoming_t *incoming, *next;

    ucs_list_for_each_safe(incoming, next, &cm->held, in_held) {
        reject(cm, incoming->id, CHIME_VERDICT_LATER);
        free(incoming);
    }
}
