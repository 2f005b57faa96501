/* SPDX-License-Identifier: BSD-3-Clause */
/* Any RC device, through libibverbs and its provider. */
#include "nic/verbs/data_path.h"

#include "base/bits.h"
#include "nic/report.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

typedef struct {
    chime_nic_t base;
    struct ibv_context *context;
    struct ibv_pd *pd;
    unsigned max_inline; /* the most that may still work */
} verbs_nic_t;

static verbs_nic_t *verbs_nic(chime_nic_t *nic)
{
    return (verbs_nic_t *)nic;
}

struct ibv_pd *chime_verbs_pd(chime_nic_t *nic)
{
    return verbs_nic(nic)->pd;
}

/* Not every provider sets errno when it fails. */
static int last_error(void)
{
    return errno != 0 ? errno : ENOMEM;
}

/* A release can be told only by its functions: 62 is the first sound one to have a new one. */
static bool provider_corrupts_data(const chime_nic_t *nic)
{
    return nic->device.quirks->old_provider_repeats_first_sge &&
           dlsym(RTLD_DEFAULT, "ibv_query_port_speed") == NULL;
}

static int verbs_open(chime_nic_t *base)
{
    verbs_nic_t *nic = verbs_nic(base);
    const chime_quirks_t *quirks = base->device.quirks;

    if (provider_corrupts_data(base)) {
        ucs_error("%s: the verbs back end needs rdma-core 62 or later on MANA", base->device.name);
        return EOPNOTSUPP;
    }
    nic->context = chime_device_open_verbs(&base->device);
    if (nic->context == NULL) {
        return last_error();
    }
    nic->pd = ibv_alloc_pd(nic->context);
    if (nic->pd == NULL) {
        int error = last_error();

        ibv_close_device(nic->context);
        return error;
    }

    base->async_fd = nic->context->async_fd;
    fcntl(base->async_fd, F_SETFL, O_NONBLOCK);

    /* Providers add spare entries to a CQ, or double it, and then check the limit. */
    base->caps.max_cq_entries = chime_pow2_down(base->caps.max_cq_entries) / 2;
    nic->max_inline = quirks->provider_ignores_inline ? 0 : VERBS_MAX_INLINE;
    base->numbers_span_cqs = quirks->provider_numbers_span_cqs;
    if (quirks->waits_block_answers) {
        base->caps.waits_block_answers = true;
        base->caps.max_send_depth = MIN(base->caps.max_send_depth, base->caps.max_reads_out);
    }
    return 0;
}

static void verbs_close(chime_nic_t *nic)
{
    ibv_dealloc_pd(verbs_nic(nic)->pd);
    ibv_close_device(verbs_nic(nic)->context);
}

static bool verbs_next_async_event(chime_nic_t *nic, chime_async_event_t *event)
{
    struct ibv_async_event got;

    if (ibv_get_async_event(verbs_nic(nic)->context, &got) != 0) {
        return false;
    }
    *event = (chime_async_event_t){.type = got.event_type};
    switch (got.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        event->object = got.element.qp->qp_context;
        break;
    case IBV_EVENT_CQ_ERR:
        event->object = got.element.cq->cq_context;
        break;
    default:
        event->port = got.element.port_num;
        break;
    }
    ibv_ack_async_event(&got);
    return true;
}

static int verbs_mr_register(chime_nic_t *nic, void *address, size_t length, unsigned access,
                             uint64_t shift, chime_mr_t *mr)
{
    struct ibv_mr *region =
        ibv_reg_mr_iova2(verbs_nic(nic)->pd, address, length, (uintptr_t)address + shift, access);

    if (region == NULL) {
        return last_error();
    }
    *mr = (chime_mr_t){.lkey = region->lkey, .rkey = region->rkey, .handle = (uintptr_t)region};
    return 0;
}

static int verbs_mr_deregister(chime_nic_t *nic, const chime_mr_t *mr)
{
    return ibv_dereg_mr((struct ibv_mr *)mr->handle);
}

static int verbs_channel_create(chime_nic_t *nic, chime_channel_t *channel)
{
    channel->verbs = ibv_create_comp_channel(verbs_nic(nic)->context);
    if (channel->verbs == NULL) {
        return last_error();
    }
    channel->fd = channel->verbs->fd;
    fcntl(channel->fd, F_SETFL, O_NONBLOCK);
    return 0;
}

static void verbs_channel_destroy(chime_channel_t *channel)
{
    ibv_destroy_comp_channel(channel->verbs);
}

static chime_cq_t *verbs_channel_next(chime_channel_t *channel)
{
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(channel->verbs, &cq, &context) != 0) {
        return NULL;
    }
    ibv_ack_cq_events(cq, 1);
    return context;
}

static int verbs_cq_create(chime_cq_t *base, chime_channel_t *channel, unsigned entries)
{
    verbs_cq_t *cq = verbs_cq(base);

    cq->kept_room = entries + VERBS_BATCH;
    cq->kept = reallocarray(NULL, cq->kept_room, sizeof(*cq->kept));
    if (cq->kept == NULL) {
        return ENOMEM;
    }
    cq->verbs = ibv_create_cq(verbs_nic(base->nic)->context, (int)entries, base, channel->verbs, 0);
    if (cq->verbs == NULL) {
        int error = last_error();

        free(cq->kept);
        return error;
    }
    pthread_spin_init(&cq->lock, PTHREAD_PROCESS_PRIVATE);
    pthread_mutex_init(&cq->stop_lock, NULL);
    return 0;
}

static void verbs_cq_destroy(chime_cq_t *cq)
{
    chime_log_leftover(cq->nic, "CQ", ibv_destroy_cq(verbs_cq(cq)->verbs));
    pthread_mutex_destroy(&verbs_cq(cq)->stop_lock);
    pthread_spin_destroy(&verbs_cq(cq)->lock);
    free(verbs_cq(cq)->kept);
}

static bool verbs_cq_arm(chime_cq_t *base)
{
    verbs_cq_t *cq = verbs_cq(base);
    bool is_armed;

    verbs_lock(cq);
    is_armed = ibv_req_notify_cq(cq->verbs, 0) == 0 && !cq->barred && cq->next == cq->end &&
               !verbs_refill(cq);
    verbs_unlock(cq);
    return is_armed;
}

static int verbs_qp_create(chime_qp_t *base, const chime_qp_attr_t *attr)
{
    verbs_nic_t *nic = verbs_nic(base->cq->nic);
    verbs_qp_t *qp = verbs_qp(base);
    unsigned max_inline = __atomic_load_n(&nic->max_inline, __ATOMIC_RELAXED);

    /* Verbs has no query for the inline limit. */
    for (;; max_inline -= 32) {
        struct ibv_qp_init_attr init = {.qp_context = base,
                                        .send_cq = verbs_cq(base->cq)->verbs,
                                        .recv_cq = verbs_cq(base->cq)->verbs,
                                        .cap = {.max_send_wr = attr->send_depth,
                                                .max_recv_wr = attr->recv_depth,
                                                .max_send_sge = nic->base.caps.max_sge,
                                                .max_recv_sge = 1,
                                                .max_inline_data = max_inline},
                                        .qp_type = attr->datagrams ? IBV_QPT_UD : IBV_QPT_RC};

        errno = 0;
        qp->verbs = ibv_create_qp(nic->pd, &init);
        if (qp->verbs != NULL) {
            break;
        }
        if (max_inline == 0 || errno == ENOMEM) {
            return last_error();
        }
    }
    __atomic_store_n(&nic->max_inline, max_inline, __ATOMIC_RELAXED);

    qp->reads_lag = nic->base.device.quirks->reads_lag;
    qp->gather_flags = nic->base.device.quirks->lends_unsignalled_pages ? IBV_SEND_SIGNALED : 0;
    base->max_inline = max_inline;
    base->number = qp->verbs->qp_num;
    base->keys[base->key_count++] = base->number;
    for (unsigned i = 0; i < VERBS_BATCH; ++i) {
        qp->sends[i].wr.sg_list = qp->sends[i].sges;
        qp->recvs[i] = (struct ibv_recv_wr){
            .next = &qp->recvs[i + 1], .sg_list = &qp->recv_sges[i], .num_sge = 1};
    }
    return 0;
}

static int verbs_qp_modify(chime_qp_t *qp, const struct ibv_qp_attr *attr, int mask)
{
    struct ibv_qp_attr copy = *attr;
    int error = ibv_modify_qp(verbs_qp(qp)->verbs, &copy, mask);

    if (error == 0 && (mask & IBV_QP_STATE) && attr->qp_state <= IBV_QPS_RTS) {
        verbs_qp(qp)->best_state = attr->qp_state;
    }
    return error;
}

static void verbs_qp_free(chime_qp_t *qp)
{
}

void chime_verbs_refused(chime_qp_t *qp, int error)
{
    ucs_debug("%s: QP %u refused a post: %s", qp->cq->nic->device.name, qp->number,
              strerror(error < 0 ? -error : error));
    qp->on_fault(qp, IBV_EVENT_QP_FATAL);
}

const chime_nic_ops_t chime_verbs_ops = {
    .name = "verbs",
    .driver = RDMA_DRIVER_UNKNOWN,
    .data_path = &chime_verbs_data_path,
    .datagrams = &chime_verbs_datagram_ops,
    .nic_size = sizeof(verbs_nic_t),
    .cq_size = sizeof(verbs_cq_t),
    .qp_size = sizeof(verbs_qp_t),
    .open = verbs_open,
    .close = verbs_close,
    .next_async_event = verbs_next_async_event,
    .mr_register = verbs_mr_register,
    .mr_deregister = verbs_mr_deregister,
    .channel_create = verbs_channel_create,
    .channel_destroy = verbs_channel_destroy,
    .channel_next = verbs_channel_next,
    .cq_create = verbs_cq_create,
    .cq_destroy = verbs_cq_destroy,
    .cq_arm = verbs_cq_arm,
    .qp_create = verbs_qp_create,
    .qp_modify = verbs_qp_modify,
    .qp_stop = chime_verbs_qp_stop,
    .qp_free = verbs_qp_free,
};
