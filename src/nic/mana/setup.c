/* SPDX-License-Identifier: BSD-3-Clause */
/* MANA: the context, CQs and QPs. */
#include "nic/mana/abi.h"
#include "nic/mana/data_path.h"

#include <sched.h>
#include <sys/mman.h>

typedef struct {
    chime_direct_t direct;
    chime_pages_t doorbells;
} mana_nic_t;

static mana_nic_t *mana_nic(chime_nic_t *nic)
{
    return (mana_nic_t *)nic;
}

static void mana_correct_caps(chime_nic_caps_t *caps)
{
    caps->max_sge = MIN(caps->max_sge, MANA_MAX_SGE);
    caps->max_send_depth = MIN(caps->max_send_depth, MANA_MAX_DEPTH);
    caps->usual_send_depth = 64;
    caps->max_recv_depth = MIN(caps->max_recv_depth, MANA_MAX_DEPTH);
    caps->max_message = MIN(caps->max_message, MANA_MAX_MESSAGE); /* older kernels do not say */
    caps->atomics = false;
}

static int mana_open(chime_nic_t *base)
{
    mana_nic_t *nic = mana_nic(base);
    int error = chime_direct_open(base, NULL, NULL);

    if (error != 0) {
        return error;
    }
    error = chime_uverbs_map(&nic->direct.uverbs, MANA_DOORBELL_KEY, MANA_PAGE_SIZE, PROT_WRITE,
                             &nic->doorbells);
    if (error != 0) {
        chime_direct_close(base);
        return error;
    }

    base->caps.max_cq_entries = chime_pow2_down(base->caps.max_cq_entries);
    return 0;
}

static void mana_close(chime_nic_t *nic)
{
    chime_pages_free(&mana_nic(nic)->doorbells);
    chime_direct_close(nic);
}

static size_t ring_size(size_t bytes)
{
    return chime_pow2_up(MAX(bytes, MANA_PAGE_SIZE));
}

static int mana_cq_create(chime_cq_t *base, chime_channel_t *channel, unsigned entries)
{
    mana_nic_t *nic = mana_nic(base->nic);
    mana_cq_t *cq = mana_cq(base);
    size_t size = ring_size(entries * sizeof(mana_cqe_t));
    struct ib_uverbs_create_cq_resp created;
    mana_cq_request_t request;
    mana_cq_reply_t reply;
    int error = chime_pages_alloc(&cq->pages, size);

    if (error != 0) {
        return error;
    }
    cq->depth = size / sizeof(mana_cqe_t);

    request = (mana_cq_request_t){.ring = (uintptr_t)cq->pages.address, .flags = MANA_CQ_FOR_RDMA};
    error = chime_uverbs_create_cq(&nic->direct.uverbs, channel->fd, cq->depth, base,
                                   CHIME_UDATA(request, reply), &created);
    if (error != 0) {
        chime_pages_free(&cq->pages);
        return error;
    }

    cq->handle = created.cq_handle;
    cq->id = reply.id;
    cq->doorbells = nic->doorbells.address;
    cq->next = cq->pages.address;
    cq->turn = cq->next + cq->depth;
    cq->lap = chime_field(MANA_CQE_LAP, 1);
    cq->lap_index = cq->depth;
    cq->rung_index = cq->lap_index - 1;
    return 0;
}

static void mana_cq_destroy(chime_cq_t *cq)
{
    chime_direct_destroy_cq(cq, mana_cq(cq)->handle);
    chime_pages_free(&mana_cq(cq)->pages);
}

/* Each ring starts a host page, since the driver maps them one by one with no offset. */
static int alloc_rings(mana_qp_t *qp, const struct ibv_qp_cap *cap, mana_qp_request_t *request)
{
    size_t largest_wqe = sizeof(mana_wqe_t) +
                         chime_align_up((cap->max_send_sge + 1) * sizeof(mana_sge_t), MANA_UNIT);
    size_t send_size = ring_size(cap->max_send_wr * largest_wqe);
    size_t total = 0;
    int error;

    request->sizes[MANA_RING_SEND] = send_size + sizeof(mana_trailer_t);
    request->sizes[MANA_RING_RESPONSE] = MANA_PAGE_SIZE;
    request->sizes[MANA_RING_READ] = ring_size(cap->max_send_wr * sizeof(mana_rqe_t));
    request->sizes[MANA_RING_RECV] = ring_size(cap->max_recv_wr * sizeof(mana_rqe_t));
    for (unsigned ring = 0; ring < MANA_RINGS; ++ring) {
        request->rings[ring] = total;
        total += chime_align_up(request->sizes[ring], chime_page_size());
    }

    error = chime_pages_alloc(&qp->pages, total);
    if (error != 0) {
        return error;
    }
    for (unsigned ring = 0; ring < MANA_RINGS; ++ring) {
        request->rings[ring] += (uintptr_t)qp->pages.address;
    }
    qp->trailer = (mana_trailer_t *)(request->rings[MANA_RING_SEND] + send_size);
    *qp->trailer = (mana_trailer_t){{'R', 'L', 'B', 'K'}, .size = sizeof(mana_trailer_t)};
    return 0;
}

static mana_queue_t queue_of(const mana_qp_request_t *request, const mana_qp_reply_t *reply,
                             mana_ring_t ring)
{
    return (mana_queue_t){.ring = (char *)request->rings[ring],
                          .mask = chime_pow2_down(request->sizes[ring]) - 1,
                          .doorbell = reply->ids[ring]};
}

static int mana_qp_create(chime_qp_t *base, const chime_qp_attr_t *attr)
{
    mana_nic_t *nic = mana_nic(base->cq->nic);
    mana_qp_t *qp = mana_qp(base);
    const struct ibv_qp_cap cap = {.max_send_wr = attr->send_depth,
                                   .max_recv_wr = attr->recv_depth,
                                   .max_send_sge = nic->direct.nic.caps.max_sge,
                                   .max_recv_sge = 1};
    struct ib_uverbs_create_qp_resp created;
    mana_qp_request_t request;
    mana_qp_reply_t reply;
    int error = alloc_rings(qp, &cap, &request);

    if (error != 0) {
        return error;
    }
    error = chime_uverbs_create_qp(&nic->direct.uverbs, nic->direct.pd, mana_cq(base->cq)->handle,
                                   IBV_QPT_RC, &cap, base, CHIME_UDATA(request, reply), &created);
    if (error != 0) {
        chime_pages_free(&qp->pages);
        return error;
    }

    base->number = reply.ids[MANA_RING_RECV];
    base->keys[base->key_count++] = reply.ids[MANA_RING_RECV] & MANA_CQE_QUEUE_GROUP;
    base->keys[base->key_count++] =
        (reply.ids[MANA_RING_SEND] & MANA_CQE_QUEUE_GROUP) | MANA_CQE_SEND_QUEUE;
    qp->handle = created.qp_handle;
    qp->doorbells = nic->doorbells.address;
    qp->send = queue_of(&request, &reply, MANA_RING_SEND);
    qp->read = queue_of(&request, &reply, MANA_RING_READ);
    qp->recv = queue_of(&request, &reply, MANA_RING_RECV);
    qp->read_id = reply.ids[MANA_RING_READ];
    return 0;
}

static int mana_qp_modify(chime_qp_t *base, const struct ibv_qp_attr *attr, int mask)
{
    mana_qp_t *qp = mana_qp(base);
    int error =
        chime_uverbs_modify_qp(&chime_direct(base->cq->nic)->uverbs, qp->handle, attr, mask, NULL);

    if (error != 0) {
        return error;
    }
    if (mask & IBV_QP_PATH_MTU) {
        qp->mtu_shift = 8 + attr->path_mtu - IBV_MTU_256;
        qp->send_dma = chime_field(MANA_DMA_MTU, CHIME_BIT(qp->mtu_shift));
    }
    /* The provider asks for the first acknowledgement here, and the firmware may count on it. */
    if (mask & IBV_QP_SQ_PSN) {
        qp->next_psn = attr->sq_psn << MANA_SEND_PSN_SHIFT;
        qp->asked = true;
        chime_mana_ask(qp, qp->next_psn);
    }
    return 0;
}

static void mana_qp_stop(chime_qp_t *qp)
{
    while (__atomic_test_and_set(&mana_qp(qp)->ask_bar, __ATOMIC_ACQUIRE)) {
        sched_yield();
    }
    chime_direct_destroy_qp(qp, mana_qp(qp)->handle);
}

static void mana_qp_free(chime_qp_t *qp)
{
    chime_pages_free(&mana_qp(qp)->pages);
}

const chime_nic_ops_t chime_mana_ops = {
    .name = "mana",
    .driver = RDMA_DRIVER_MANA,
    .abi_version = MANA_ABI_VERSION,
    .data_path = &chime_mana_data_path,
    .nic_size = sizeof(mana_nic_t),
    .cq_size = sizeof(mana_cq_t),
    .qp_size = sizeof(mana_qp_t),
    .correct_caps = mana_correct_caps,
    .open = mana_open,
    .close = mana_close,
    .next_async_event = chime_direct_next_async_event,
    .mr_register = chime_direct_mr_register,
    .mr_deregister = chime_direct_mr_deregister,
    .channel_create = chime_direct_channel_create,
    .channel_destroy = chime_direct_channel_destroy,
    .channel_next = chime_direct_channel_next,
    .cq_create = mana_cq_create,
    .cq_destroy = mana_cq_destroy,
    .cq_arm = chime_mana_cq_arm,
    .qp_create = mana_qp_create,
    .qp_modify = mana_qp_modify,
    .qp_stop = mana_qp_stop,
    .qp_free = mana_qp_free,
};
