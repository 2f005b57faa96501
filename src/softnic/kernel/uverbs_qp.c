/* SPDX-License-Identifier: BSD-3-Clause */
/* The uverbs commands for QPs, and the rules for changing their state. */
#include "softnic/kernel/uverbs.h"

#include <errno.h>
#include <string.h>

#define STANDARD_ATTRIBUTES ((IBV_QP_DEST_QPN << 1) - 1)

#define INIT_ATTRIBUTES (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define RTR_ATTRIBUTES                                                                             \
    (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |   \
     IBV_QP_MIN_RNR_TIMER)
#define RTS_ATTRIBUTES                                                                             \
    (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC)
#define LIVE_ATTRIBUTES                                                                            \
    (IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH | IBV_QP_MIN_RNR_TIMER |             \
     IBV_QP_PATH_MIG_STATE)

#define UD_INIT_ATTRIBUTES (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)
#define UD_LIVE_ATTRIBUTES (IBV_QP_CUR_STATE | IBV_QP_QKEY)

/* From the InfiniBand specification. Any state may also go to RESET or ERR. */
static const struct {
    enum ibv_qp_type type;
    enum ibv_qp_state from, to;
    uint32_t required, optional;
} transitions[] = {
    {IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT, INIT_ATTRIBUTES, 0},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_INIT, 0, INIT_ATTRIBUTES},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_RTR, RTR_ATTRIBUTES,
     IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPT_RC, IBV_QPS_RTR, IBV_QPS_RTS, RTS_ATTRIBUTES, LIVE_ATTRIBUTES},
    {IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_RTS, 0, LIVE_ATTRIBUTES},
    {IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
    {IBV_QPT_RC, IBV_QPS_SQD, IBV_QPS_RTS, 0, LIVE_ATTRIBUTES},
    {IBV_QPT_UD, IBV_QPS_RESET, IBV_QPS_INIT, UD_INIT_ATTRIBUTES, 0},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_INIT, 0, UD_INIT_ATTRIBUTES},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, UD_LIVE_ATTRIBUTES},
    {IBV_QPT_UD, IBV_QPS_RTS, IBV_QPS_RTS, 0, UD_LIVE_ATTRIBUTES},
};

#define FIELD(bit, name)                                                                           \
    {                                                                                              \
        bit, offsetof(struct ib_uverbs_modify_qp, name),                                           \
            sizeof(((struct ib_uverbs_modify_qp *)NULL)->name)                                     \
    }

static const struct {
    uint32_t bit;
    uint8_t offset, size;
} fields[] = {
    FIELD(IBV_QP_ACCESS_FLAGS, qp_access_flags),
    FIELD(IBV_QP_PKEY_INDEX, pkey_index),
    FIELD(IBV_QP_PORT, port_num),
    FIELD(IBV_QP_QKEY, qkey),
    FIELD(IBV_QP_AV, dest),
    FIELD(IBV_QP_PATH_MTU, path_mtu),
    FIELD(IBV_QP_TIMEOUT, timeout),
    FIELD(IBV_QP_RETRY_CNT, retry_cnt),
    FIELD(IBV_QP_RNR_RETRY, rnr_retry),
    FIELD(IBV_QP_RQ_PSN, rq_psn),
    FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic),
    FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer),
    FIELD(IBV_QP_SQ_PSN, sq_psn),
    FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
    FIELD(IBV_QP_DEST_QPN, dest_qp_num),
};

static struct soft_qp *find_qp(const struct soft_call *call, uint32_t handle)
{
    return soft_object_find(&soft.qps, call->context, handle);
}

static int create_qp(const struct soft_call *call, const struct ib_uverbs_ex_create_qp *request)
{
    struct ib_uverbs_create_qp_resp *reply = call->reply;
    struct soft_qp wanted = {
        .object.context = call->context,
        .object.user_handle = request->user_handle,
        .type = request->qp_type,
        .pd = soft_object_find(&soft.pds, call->context, request->pd_handle),
        .send_cq = soft_cq_find(call->context, request->send_cq_handle),
        .recv_cq = soft_cq_find(call->context, request->recv_cq_handle),
        .srq = request->is_srq ? soft_object_find(&soft.srqs, call->context, request->srq_handle)
                               : NULL,
        .cap = {request->max_send_wr, request->max_recv_wr, request->max_send_sge,
                request->max_recv_sge, request->max_inline_data},
        .signal_all = request->sq_sig_all};
    struct soft_qp *qp;
    int error;

    if (wanted.pd == NULL || wanted.send_cq == NULL || wanted.recv_cq == NULL ||
        (request->is_srq && wanted.srq == NULL)) {
        return EINVAL;
    }
    if (wanted.type != IBV_QPT_RC &&
        (wanted.type != IBV_QPT_UD || soft_options.model->ah_create == NULL)) {
        return EOPNOTSUPP;
    }
    error = soft_qp_create(&wanted, &call->udata, &qp);
    if (error != 0) {
        return error;
    }
    reply->qp_handle = qp->object.index;
    reply->qpn = qp->number;
    memcpy(&reply->max_send_wr, &qp->cap, sizeof(qp->cap));
    return 0;
}

int soft_create_qp(const struct soft_call *call)
{
    const struct ib_uverbs_create_qp *plain = call->request;
    struct ib_uverbs_ex_create_qp request = {0};

    /* It is the start of the extended form, after a reply address. */
    memcpy(&request, (const char *)plain + sizeof(plain->response),
           sizeof(*plain) - sizeof(plain->response));
    return create_qp(call, &request);
}

int soft_create_qp_ex(const struct soft_call *call)
{
    const struct ib_uverbs_ex_create_qp *request = call->request;

    return request->comp_mask != 0 || request->create_flags != 0 ? EOPNOTSUPP
                                                                 : create_qp(call, request);
}

static bool is_allowed(const struct soft_qp *qp, enum ibv_qp_state to, uint32_t mask)
{
    enum ibv_qp_state from = qp->attr.qp_state;

    mask &= ~IBV_QP_STATE;
    if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) {
        return mask == 0 && (from != IBV_QPS_RESET || to == IBV_QPS_RESET);
    }
    for (unsigned i = 0; i < CHIME_COUNT_OF(transitions); i++) {
        if (transitions[i].type == qp->type && transitions[i].from == from &&
            transitions[i].to == to) {
            return (mask & ~transitions[i].optional) == transitions[i].required;
        }
    }
    return false;
}

int soft_check_path(const struct ib_uverbs_qp_dest *path)
{
    uint8_t gid[sizeof(path->dgid)];

    if (!path->is_global || path->port_num != 1 || path->sgid_index != 0) {
        return EINVAL;
    }
    /* The kernel resolves the peer's MAC address here. */
    for (unsigned i = 0; i < SOFT_MAX_DEVICES; i++) {
        soft_device_gid(i, gid);
        if (memcmp(gid, path->dgid, sizeof(gid)) == 0) {
            return 0;
        }
    }
    return ENETUNREACH;
}

static int check_roce(const struct soft_qp *qp, const struct ib_uverbs_modify_qp *change)
{
    const struct ib_uverbs_query_device_resp *device = &soft_options.model->attr;
    uint32_t mask = change->attr_mask;

    if (!is_allowed(qp, change->qp_state, mask) ||
        ((mask & IBV_QP_PKEY_INDEX) && change->pkey_index != 0) ||
        ((mask & IBV_QP_PATH_MTU) && change->path_mtu - 1U >= IBV_MTU_4096) ||
        ((mask & IBV_QP_MAX_QP_RD_ATOMIC) && change->max_rd_atomic > device->max_qp_init_rd_atom) ||
        ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) &&
         change->max_dest_rd_atomic > device->max_qp_rd_atom)) {
        return EINVAL;
    }
    return mask & IBV_QP_AV ? soft_check_path(&change->dest) : 0;
}

/* An iWARP QP gets its connection, and with it RTS, from the connection manager alone. */
static int check_iwarp(const struct soft_qp *qp, struct ib_uverbs_modify_qp *change)
{
    enum ibv_qp_state from = qp->attr.qp_state, to = change->qp_state;

    if (to == IBV_QPS_RTS && from < IBV_QPS_RTS) {
        return EINVAL;
    }
    if (from == IBV_QPS_SQD && (to == IBV_QPS_RTR || to == IBV_QPS_RTS || to == IBV_QPS_SQE)) {
        return ECONNABORTED;
    }
    /* Other changes that make no sense are accepted, and do nothing. */
    if (to == IBV_QPS_RESET ||
        (to != IBV_QPS_ERR && (from >= IBV_QPS_RTS ? from > to : to > IBV_QPS_RTS))) {
        change->qp_state = from;
    }
    change->attr_mask &= IBV_QP_STATE | IBV_QP_PORT;
    return 0;
}

int soft_modify_qp(const struct soft_call *call)
{
    const struct soft_model *model = soft_options.model;
    struct ib_uverbs_modify_qp change = *(const struct ib_uverbs_modify_qp *)call->request;
    struct soft_qp *qp = find_qp(call, change.qp_handle);
    enum ibv_qp_state before;
    int error;

    if (change.attr_mask & ~STANDARD_ATTRIBUTES) {
        return EOPNOTSUPP;
    }
    if (qp == NULL || ((change.attr_mask & IBV_QP_PORT) && change.port_num != 1) ||
        ((change.attr_mask & IBV_QP_STATE) && change.qp_state > IBV_QPS_ERR)) {
        return EINVAL;
    }
    before = qp->attr.qp_state;
    if (!(change.attr_mask & IBV_QP_STATE)) {
        change.qp_state = before;
    }
    error = model->iwarp ? check_iwarp(qp, &change) : check_roce(qp, &change);
    if (error != 0 ||
        (model->qp_modify != NULL && (error = model->qp_modify(qp, &change, &call->udata)) != 0)) {
        return error;
    }

    for (unsigned i = 0; i < CHIME_COUNT_OF(fields); i++) {
        if (change.attr_mask & fields[i].bit) {
            memcpy((char *)&qp->attr + fields[i].offset, (char *)&change + fields[i].offset,
                   fields[i].size);
        }
    }
    qp->attr.qp_state = change.qp_state;
    if (!model->iwarp) {
        soft_qp_entered(qp, before);
    } else if (change.qp_state > IBV_QPS_RTS) {
        soft_qp_stop(qp, change.qp_state);
    }
    return 0;
}

int soft_query_qp(const struct soft_call *call)
{
    const struct ib_uverbs_query_qp *request = call->request;
    struct ib_uverbs_query_qp_resp *reply = call->reply;
    const struct soft_qp *qp = find_qp(call, request->qp_handle);

    if (qp == NULL) {
        return EINVAL;
    }
    reply->dest = qp->attr.dest;
    memcpy(&reply->max_send_wr, &qp->cap, sizeof(qp->cap));
    reply->qkey = qp->attr.qkey;
    reply->rq_psn = qp->attr.rq_psn;
    reply->sq_psn = qp->attr.sq_psn;
    reply->dest_qp_num = qp->attr.dest_qp_num;
    reply->qp_access_flags = qp->attr.qp_access_flags;
    reply->qp_state = reply->cur_qp_state = qp->attr.qp_state;
    reply->path_mtu = qp->attr.path_mtu;
    reply->max_rd_atomic = qp->attr.max_rd_atomic;
    reply->max_dest_rd_atomic = qp->attr.max_dest_rd_atomic;
    reply->min_rnr_timer = qp->attr.min_rnr_timer;
    reply->port_num = qp->attr.port_num;
    reply->timeout = qp->attr.timeout;
    reply->retry_cnt = qp->attr.retry_cnt;
    reply->rnr_retry = qp->attr.rnr_retry;
    reply->sq_sig_all = qp->signal_all;
    if (soft_options.model->qp_query != NULL) {
        soft_options.model->qp_query(qp, reply);
    }
    return 0;
}

int soft_destroy_qp(const struct soft_call *call)
{
    const struct ib_uverbs_destroy_qp *request = call->request;
    struct ib_uverbs_destroy_qp_resp *reply = call->reply;
    struct soft_delay delay = soft_kernel.qp_destroy_delay;
    struct soft_qp *qp;

    if (delay.wait != NULL) {
        soft_leave();
        delay.wait(delay.arg);
        soft_enter();
    }
    qp = find_qp(call, request->qp_handle);
    if (qp == NULL) {
        return EINVAL;
    }
    reply->events_reported = soft_forget_events(&qp->object);
    soft_qp_destroy(qp);
    return 0;
}
