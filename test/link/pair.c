/* SPDX-License-Identifier: BSD-3-Clause */
#include "pair.h"

#include "link/cm/cm.h"
#include "link/progress.h"
#include "nic/control.h"

#define RING 256U

typedef struct {
    chime_wr_t wr;
    unsigned count;
    struct ibv_sge sges[CHIME_MAX_SGE];
    char data[CHIME_MAX_INLINE];
} wqe_t;

typedef struct {
    chime_qp_t base;
    chime_qp_attr_t attr;
    wqe_t wqes[RING];
    uint32_t sends_rung, sends_moved;
    struct ibv_sge recvs[RING];
    uint32_t recvs_posted, recvs_rung, recvs_filled, recvs_polled;
} qp_t;

typedef struct {
    chime_cq_t base;
    qp_t *qp;
    struct {
        chime_cqe_kind_t kind;
        uint32_t value;
    } entries[2 * RING];
    uint32_t written, read;
} cq_t;

static void send_ring(chime_qp_t *qp)
{
    ((qp_t *)qp)->sends_rung = qp->sends_posted;
}

static void post_gather(chime_qp_t *base, const chime_wr_t *wr, const struct ibv_sge *sges,
                        unsigned count)
{
    qp_t *qp = (qp_t *)base;
    wqe_t *wqe = &qp->wqes[base->sends_posted++ % RING];

    REQUIRE(base->sends_posted - base->sends_done <= qp->attr.send_depth);
    wqe->wr = *wr;
    wqe->count = count;
    memcpy(wqe->sges, sges, count * sizeof(*sges));
    if (!(wr->flags & CHIME_WR_MORE)) {
        send_ring(base);
    }
}

static void post_inline(chime_qp_t *qp, const chime_wr_t *wr, const chime_inline_t *data)
{
    char *copy = ((qp_t *)qp)->wqes[qp->sends_posted % RING].data;

    REQUIRE(chime_inline_length(data) <= qp->max_inline);
    chime_inline_copy(copy, data);
    post_gather(qp, wr, &(struct ibv_sge){(uintptr_t)copy, chime_inline_length(data), 0}, 1);
}

static void post_recv(chime_qp_t *base, void *buffer, uint32_t length, uint32_t lkey)
{
    qp_t *qp = (qp_t *)base;

    qp->recvs[qp->recvs_posted++ % RING] = (struct ibv_sge){(uintptr_t)buffer, length, lkey};
    REQUIRE(qp->recvs_posted - qp->recvs_polled <= qp->attr.recv_depth);
}

static void recv_ring(chime_qp_t *qp)
{
    ((qp_t *)qp)->recvs_rung = ((qp_t *)qp)->recvs_posted;
}

static void complete(const qp_t *qp, chime_cqe_kind_t kind, uint32_t value)
{
    cq_t *cq = (cq_t *)qp->base.cq;

    cq->entries[cq->written % (2 * RING)].kind = kind;
    cq->entries[cq->written++ % (2 * RING)].value = value;
}

static chime_cqe_kind_t poll_one(chime_cq_t *base, chime_cqe_t *cqe)
{
    cq_t *cq = (cq_t *)base;
    unsigned index = cq->read % (2 * RING);

    if (cq->read == cq->written) {
        return CHIME_CQE_NONE;
    }
    ++cq->read;
    *cqe = (chime_cqe_t){.qp = &cq->qp->base, .length = cq->entries[index].value};
    if (cq->entries[index].kind == CHIME_CQE_SENT) {
        cqe->qp->sends_done = cq->entries[index].value;
    } else {
        ++cq->qp->recvs_polled;
    }
    return cq->entries[index].kind;
}

static void leave_cq(chime_cq_t *cq)
{
}

static void leave_qp(chime_qp_t *qp)
{
}

static int cq_create(chime_cq_t *cq, chime_channel_t *channel, unsigned entries)
{
    return 0;
}

static bool cq_arm(chime_cq_t *cq)
{
    return ((cq_t *)cq)->read == ((cq_t *)cq)->written;
}

static int qp_create(chime_qp_t *qp, const chime_qp_attr_t *attr)
{
    REQUIRE(attr->send_depth <= RING && attr->recv_depth <= RING);
    ((qp_t *)qp)->attr = *attr;
    ((cq_t *)qp->cq)->qp = (qp_t *)qp;
    qp->max_inline = chime_container_of(qp->cq->nic, side_t, nic)->max_inline;
    return 0;
}

static int mr_register(chime_nic_t *nic, void *address, size_t length, unsigned access,
                       uint64_t shift, chime_mr_t *mr)
{
    *mr = (chime_mr_t){0};
    return 0;
}

static int mr_deregister(chime_nic_t *nic, const chime_mr_t *mr)
{
    return 0;
}

static const chime_data_path_t path = {.post_inline = post_inline,
                                       .post_gather = post_gather,
                                       .send_ring = send_ring,
                                       .post_recv = post_recv,
                                       .recv_ring = recv_ring,
                                       .poll_begin = leave_cq,
                                       .poll = poll_one,
                                       .poll_end = leave_cq};

static const chime_nic_ops_t ops = {.name = "memory",
                                    .data_path = &path,
                                    .cq_size = sizeof(cq_t),
                                    .qp_size = sizeof(qp_t),
                                    .mr_register = mr_register,
                                    .mr_deregister = mr_deregister,
                                    .cq_create = cq_create,
                                    .cq_destroy = leave_cq,
                                    .cq_arm = cq_arm,
                                    .qp_create = qp_create,
                                    .qp_stop = leave_qp,
                                    .qp_free = leave_qp};

bool side_inject(side_t *side, const void *frame, size_t length)
{
    qp_t *qp = side->conn != NULL ? (qp_t *)side->conn->qp : NULL;
    const struct ibv_sge *buffer;

    if (qp == NULL || qp->recvs_filled == qp->recvs_rung) {
        return false;
    }
    buffer = &qp->recvs[qp->recvs_filled++ % RING];
    length = MIN(length, buffer->length);
    memcpy((void *)(uintptr_t)buffer->addr, frame, length);
    complete(qp, CHIME_CQE_RECEIVED, length);
    return true;
}

bool side_move(side_t *side)
{
    qp_t *qp = side->conn != NULL ? (qp_t *)side->conn->qp : NULL;
    const qp_t *peer = side->other->conn != NULL ? (const qp_t *)side->other->conn->qp : NULL;
    char frame[CHIME_LARGE_FRAME];
    const wqe_t *wqe;
    size_t length = 0;

    if (qp == NULL || peer == NULL || qp->sends_moved == qp->sends_rung) {
        return false;
    }
    wqe = &qp->wqes[qp->sends_moved % RING];
    if (wqe->wr.opcode == CHIME_WR_SEND) {
        for (unsigned i = 0; i < wqe->count; length += wqe->sges[i++].length) {
            REQUIRE(length + wqe->sges[i].length <= peer->recvs[peer->recvs_filled % RING].length);
            memcpy(frame + length, (const void *)(uintptr_t)wqe->sges[i].addr, wqe->sges[i].length);
        }
        REQUIRE(side_inject(side->other, frame, length));
    }
    ++qp->sends_moved;
    if (wqe->wr.flags & CHIME_WR_SIGNAL) {
        complete(qp, CHIME_CQE_SENT, qp->sends_moved);
    }
    return true;
}

/* In the connection manager's place. Its handle is the side. */

ucs_status_t chime_cm_open(chime_link_t *link)
{
    link->cm = (chime_cm_t *)chime_container_of(link, side_t, link);
    chime_timer_stop(&link->watchdog);
    chime_timer_stop(&link->frame_timer);
    return UCS_OK;
}

bool chime_cm_request(chime_link_t *link, chime_purpose_t purpose, uint64_t id, uint64_t token,
                      const chime_sockaddr_t *address)
{
    ((side_t *)link->cm)->has_requested |= purpose != CHIME_PURPOSE_CHECK;
    return true;
}

void chime_cm_release(chime_conn_t *conn)
{
    ((side_t *)conn->link->cm)->holds_conn = false;
    chime_conn_free(conn);
}

static void destroy_qp(side_t *side)
{
    chime_conn_t *conn = side->conn, *other = side->other->conn;

    side->conn = NULL;
    chime_qp_stop(conn->qp);
    chime_events_post(&side->link.events, &conn->destroyed, CHIME_EVENT_DESTROYED);
    if (other != NULL) {
        other->cm.why_broken = "the peer has closed the connection";
        chime_events_post(&other->link->events, &other->broken, CHIME_EVENT_BROKEN);
    }
}

void chime_cm_halt(chime_cm_t *cm)
{
    if (((side_t *)cm)->conn != NULL) {
        destroy_qp((side_t *)cm);
    }
}

void chime_cm_close(chime_cm_t *cm)
{
    chime_cq_close(((side_t *)cm)->cq.cq);
}

static void connect_sides(side_t *caller)
{
    for (side_t *side = caller; side != NULL; side = side == caller ? caller->other : NULL) {
        chime_conn_t *conn = side->conn = calloc(1, sizeof(*conn));

        REQUIRE(conn != NULL);
        conn->link = &side->link;
        conn->id = side->other->link.address.token;
        conn->accepted = side != caller;
        side->holds_conn = true;
        side->has_requested = false;
        REQUIRE(chime_conn_equip(conn, &side->cq, NULL) == 0);
        chime_conn_post_first_receives(conn);
        chime_conn_set_terms(
            conn, &(chime_handshake_t){.recv_depth = side->other->link.config.recv_depth});
        chime_events_post(&side->link.events, &conn->opened, CHIME_EVENT_OPENED);
    }
}

bool side_manage(side_t *side)
{
    if (chime_events_take(&side->link.cm_events) != NULL) {
        destroy_qp(side);
        return true;
    }
    if (side->has_requested && !side->holds_conn && !side->other->holds_conn) {
        connect_sides(side);
        return true;
    }
    return false;
}

static void count_failure(chime_link_t *link, chime_peer_t *peer, const chime_failure_t *failure)
{
    side_t *side = chime_container_of(link, side_t, link);

    ++side->failures;
    if (side->user.peer != NULL) {
        chime_user_leave(&side->user);
    }
}

static void open_side(side_t *side, const side_config_t *config, uct_am_callback_t handler)
{
    static const chime_upcalls_t upcalls = {.fail = count_failure};
    static const chime_port_t port = {.number = 1};

    for (unsigned id = 0; id < CHIME_HANDLERS; ++id) {
        side->handlers[id] = (chime_handler_t){.callback = handler, .arg = side};
    }
    side->nic = (chime_nic_t){
        .ops = &ops,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .device = {.quirks = chime_quirks_of(RDMA_DRIVER_UNKNOWN), .attr.max_mr = 1 << 20},
        .caps = {.max_sge = CHIME_MAX_SGE,
                 .max_send_depth = RING,
                 .max_recv_depth = RING,
                 .max_cq_entries = 2 * RING,
                 .max_message = 1 << 20}};
    ucs_list_head_init(&side->nic.qps);
    ucs_list_head_init(&side->nic.stopped_qps);
    REQUIRE(chime_link_open(&side->link, &side->nic, &path, &port,
                            &(chime_link_config_t){.send_depth = config->send_depth,
                                                   .recv_depth = config->recv_depth,
                                                   .recv_budget = config->recv_budget},
                            side->handlers, &upcalls) == UCS_OK);
    REQUIRE(chime_cq_open(&side->nic, NULL, 2 * RING, &side->cq.cq) == 0);
    side->max_inline = config->max_inline;
}

void pair_open(side_t sides[2], const side_config_t configs[2], uct_am_callback_t handler)
{
    for (unsigned i = 0; i < 2; ++i) {
        sides[i] = (side_t){.other = &sides[1 - i]};
        open_side(&sides[i], &configs[i], handler);
    }
    for (side_t *side = sides; side < sides + 2; ++side) {
        chime_user_block(&side->user);
        REQUIRE(chime_user_join(&side->user, &side->link, &side->other->link.address, 0));
    }
    connect_sides(sides);
}

void pair_close(side_t sides[2])
{
    /* Or a link would wait for this device to carry its goodbye. */
    for (side_t *side = sides; side < sides + 2; ++side) {
        CHIME_INSIDE(&side->link);

        if (side->user.peer != NULL) {
            chime_peer_invalidate(side->user.peer);
            chime_user_leave(&side->user);
        }
    }
    for (side_t *side = sides; side < sides + 2; ++side) {
        chime_progress_indirect(&side->link);
        side->has_requested = false;
        side_manage(side);
        chime_progress_indirect(&side->link);
    }
    chime_link_close(&sides[0].link);
    chime_link_close(&sides[1].link);
}
