/* SPDX-License-Identifier: BSD-3-Clause */
/* Answering a peer's call. */
#include "link/cm/state.h"

#include <errno.h>
#include <ucs/debug/log_def.h>

static void reject(const chime_cm_t *cm, struct rdma_cm_id *id, chime_verdict_t verdict)
{
    const chime_handshake_t handshake = {
        .magic = CHIME_HANDSHAKE_MAGIC, .version = CHIME_WIRE_VERSION, .verdict = verdict};

    ucs_log(verdict == CHIME_VERDICT_LATER ? UCS_LOG_LEVEL_DEBUG : UCS_LOG_LEVEL_DIAG,
            "%s: rejecting a call from %s with verdict %d", cm->link->nic->device.name,
            chime_sockaddr_name((chime_sockaddr_t *)rdma_get_peer_addr(id)).text, verdict);
    rdma_reject(id, &handshake, sizeof(handshake));
}

/* Of two calls that cross, the one from the lower token goes through. */
static bool must_wait(chime_cm_t *cm, uint64_t key)
{
    const chime_line_t *line = chime_line_find(cm, key);

    return line != NULL && (line->conn != NULL || cm->link->address.token < key);
}

/* Gives the connection its line, in the place of a dial of our own. False if memory is short. */
static bool take_line(chime_cm_t *cm, chime_conn_t *conn)
{
    chime_line_t *line;

    if (conn->key == 0) {
        return true;
    }
    line = chime_line_get(cm, conn->key);
    if (line == NULL) {
        return false;
    }
    if (line->dial != NULL) {
        chime_call_cancel(cm, line->dial);
    }
    line->conn = conn;
    return true;
}

static void accept_call(chime_cm_t *cm, chime_conn_t *conn, const struct rdma_conn_param *peers)
{
    chime_handshake_t handshake;
    struct rdma_conn_param ours;
    int error = chime_cm_equip(cm, conn);

    if (error == 0) {
        ours = chime_cm_terms(conn, &handshake);
        error = chime_cm_ready(conn, peers, &ours);
    }
    if (error != 0 || !take_line(cm, conn)) {
        ucs_log(chime_cm_log_level(error), "%s: cannot take a call from %s: %s",
                cm->link->nic->device.name, chime_sockaddr_name(&conn->address).text,
                strerror(error != 0 ? error : ENOMEM));
        reject(cm, conn->cm.id, CHIME_VERDICT_NO_RESOURCES);
        chime_cm_tear_down(cm, conn);
        return;
    }

    /* The worker first, since the caller's hello may come before rdma_accept() returns. */
    chime_events_post(&cm->link->events, &conn->opened, CHIME_EVENT_OPENED);
    if (rdma_accept(conn->cm.id, &ours) != 0) {
        chime_cm_break(cm, conn, "the caller has gone");
    }
}

void chime_answer(chime_cm_t *cm, const struct rdma_cm_event *request)
{
    const struct rdma_conn_param *peers = &request->param.conn;
    const uint64_t token = cm->link->address.token;
    chime_handshake_t handshake;
    chime_verdict_t verdict = chime_handshake_read_request(
        peers->private_data, peers->private_data_len, token, &handshake);
    /* When the link calls itself, the line belongs to the calling half. */
    uint64_t key = (handshake.source_id & ~CHIME_ID_PATH) == token ? 0 : handshake.source_id;
    chime_conn_t *conn = NULL;

    if (verdict == CHIME_VERDICT_ACCEPTED && must_wait(cm, key)) {
        verdict = CHIME_VERDICT_LATER;
    }
    if (verdict == CHIME_VERDICT_ACCEPTED && key != 0 &&
        !chime_line_is_affordable(cm, key, handshake.optional != 0)) {
        verdict = CHIME_VERDICT_OVER_BUDGET;
    }
    if (verdict == CHIME_VERDICT_ACCEPTED && (conn = chime_cm_new_conn(cm, key)) == NULL) {
        verdict = CHIME_VERDICT_NO_RESOURCES;
    }
    if (conn == NULL) {
        reject(cm, request->id, verdict);
        rdma_destroy_id(request->id);
        return;
    }

    conn->accepted = true;
    conn->cm.id = request->id;
    request->id->context = conn;
    memcpy(&conn->address, rdma_get_peer_addr(request->id), sizeof(conn->address));
    chime_conn_set_terms(conn, &handshake);
    accept_call(cm, conn, peers);
}
