/* SPDX-License-Identifier: BSD-3-Clause */
/* One connection's QP, from its creation through its states to its destruction. */
#include "link/cm/state.h"

#include "nic/control.h"
#include "rdma/locality.h"

/* rxe takes 7 retries for no limit, as every device does for those of a receiver not ready. */
#define RETRIES     6
#define RNR_RETRIES 7

/*
 * On RoCE a liveness check has no QP. A kernel takes a second request that names the same QP for a
 * stale one, so each names another, far above the numbers that devices give out.
 */
#define FIRST_UNUSED_QP 0xff0000U
#define UNUSED_QPS      0xffffU

chime_conn_t *chime_cm_new_conn(chime_cm_t *cm)
{
    chime_conn_t *conn = calloc(1, sizeof(*conn));

    if (conn != NULL) {
        conn->link = cm->link;
        ucs_list_head_init(&conn->cache.in_cache);
        ucs_list_add_tail(&cm->live, &conn->cm.in_live);
    }
    return conn;
}

static void on_fault(chime_qp_t *qp, enum ibv_event_type type)
{
    chime_conn_t *conn = qp->owner;

    __atomic_store_n(&conn->cm.fault_type, type, __ATOMIC_RELAXED);
    chime_events_post(&conn->link->cm_events, &conn->fault, CHIME_EVENT_FAULT);
}

chime_conn_t *chime_cm_create_qp(chime_cm_t *cm)
{
    chime_conn_t *conn = chime_cm_new_conn(cm);
    chime_link_cq_t *link_cq = NULL;
    int error = ENOMEM;

    if (conn != NULL) {
        /* This thread serves every interface, and may run anywhere. */
        chime_locality_allocate_near(&cm->link->config.home);
        if ((error = chime_cq_set_take_place(&cm->cqs, &link_cq)) == 0) {
            error = chime_conn_equip(conn, link_cq, on_fault);
        }
        chime_locality_allocate_anywhere();
    }
    if (error == 0) {
        return conn;
    }
    cm->refusal.error = error;
    cm->refusal.resource = link_cq == NULL    ? CHIME_RESOURCE_CQ
                           : conn->qp == NULL ? CHIME_RESOURCE_QP
                                              : CHIME_RESOURCE_MR;
    if (conn != NULL) {
        chime_cm_tear_down(conn);
    }
    return NULL;
}

static int move_qp(chime_conn_t *conn, enum ibv_qp_state state, const struct rdma_conn_param *ours)
{
    const chime_link_t *link = conn->link;
    const chime_cm_qp_params_t params = {.reads_out = ours->initiator_depth,
                                         .reads_in = ours->responder_resources,
                                         .mtu = conn->mtu,
                                         .av = link->config.av,
                                         .path = chime_field_get(CHIME_ID_PATH, conn->id)};
    struct ibv_qp_attr attr;
    int mask;
    int error = chime_cm_qp_attr(conn->cm.id, &params, state, &attr, &mask);

    return error != 0 ? error : link->nic->ops->qp_modify(conn->qp, &attr, mask);
}

int chime_cm_init_qp(chime_conn_t *conn)
{
    const int error = move_qp(conn, IBV_QPS_INIT, &(struct rdma_conn_param){0});

    if (error == 0) {
        chime_conn_post_first_receives(conn);
        chime_events_before_completions(&conn->link->events);
    }
    return error;
}

int chime_cm_ready_qp(chime_conn_t *conn, const struct rdma_conn_param *peers,
                      struct rdma_conn_param *ours)
{
    /* INIT once more, because only now does rdma_cm know the access rights. */
    static const enum ibv_qp_state states[] = {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
    int error = 0;

    /* rdma_cm has turned the peer's two numbers round to our point of view. */
    ours->initiator_depth = MIN(ours->initiator_depth, peers->initiator_depth);
    ours->responder_resources = MIN(ours->responder_resources, peers->responder_resources);

    for (size_t i = 0; i < CHIME_COUNT_OF(states) && error == 0; ++i) {
        error = move_qp(conn, states[i], ours);
    }
    return error;
}

struct rdma_conn_param chime_cm_terms(const chime_conn_t *conn, chime_handshake_t *handshake)
{
    const chime_link_t *link = conn->link;
    const chime_cm_request_t *request = conn->cm.request;
    const uint64_t token = chime_id_token(conn->id);
    const bool has_alias =
        request != NULL && (request->token != token || token == link->address.token);
    /* One depth for both directions, since drivers disagree on which limit is which. */
    const uint8_t reads = MIN(link->nic->caps.max_reads_out, link->nic->caps.max_reads_in);

    *handshake = (chime_handshake_t){
        .magic = CHIME_HANDSHAKE_MAGIC,
        .version = CHIME_WIRE_VERSION,
        .verdict = CHIME_VERDICT_ACCEPTED,
        .recv_depth = link->config.recv_depth,
        .target_token = request != NULL ? request->token : token,
        .source_id = has_alias ? conn->id + CHIME_NEXT_TOKEN
                               : link->address.token | (conn->id & CHIME_ID_PATH),
        .flush_address = (uintptr_t)link->flush_word.pages.address,
        .flush_rkey = link->flush_word.mr.rkey,
        .purpose = request != NULL ? request->purpose : CHIME_PURPOSE_REQUIRED,
        .mtu = link->port->path_mtu,
        .port = link->address.port,
        .ip = link->address.device.ip,
    };
    return (struct rdma_conn_param){
        .private_data = handshake,
        .private_data_len = sizeof(*handshake),
        .initiator_depth = reads,
        .responder_resources = reads,
        .retry_count = RETRIES,
        .rnr_retry_count = RNR_RETRIES,
        .qp_num = conn->qp != NULL ? conn->qp->number
                                   : FIRST_UNUSED_QP + nrand48(link->cm->random) % UNUSED_QPS};
}

/* rdma_cm does not know the QP, so on RoCE it would stay live. */
static void disconnect(chime_conn_t *conn)
{
    if (conn->qp != NULL && conn->cm.id != NULL) {
        rdma_disconnect(conn->cm.id);
        chime_qp_halt(conn->qp);
    }
}

void chime_cm_break(chime_conn_t *conn, const char *why)
{
    if (conn->cm.why_broken == NULL) {
        conn->cm.why_broken = why;
        chime_qp_cache_retire(conn);
        chime_link_post(conn->link, &conn->broken, CHIME_EVENT_BROKEN);
        disconnect(conn);
    }
}

void chime_cm_tear_down(chime_conn_t *conn)
{
    chime_link_t *link = conn->link;
    const chime_cm_slot_t *slot = chime_cm_find_slot(link->cm, conn->id);

    /* Only now, so that the link has taken this connection's frames before it gets the next. */
    if (slot != NULL && slot->conn == conn) {
        chime_cm_remove_slot(link->cm, conn->id);
    }
    chime_qp_cache_retire(conn);
    if (conn->cm.why_broken == NULL) {
        disconnect(conn);
    }
    if (conn->qp != NULL) {
        chime_qp_stop(conn->qp);
    }
    if (conn->cm.id != NULL) {
        rdma_destroy_id(conn->cm.id);
    }
    chime_region_unpin(&conn->region, link->nic);

    chime_events_withdraw(&link->cm_events, &conn->fault);
    chime_events_withdraw(&link->cm_events, &conn->destroy);
    ucs_list_del(&conn->cm.in_live);
    if (conn->qp != NULL) {
        chime_link_post(link, &conn->destroyed, CHIME_EVENT_DESTROYED);
    } else {
        chime_conn_free(conn);
    }
}
