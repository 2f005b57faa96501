/* SPDX-License-Identifier: BSD-3-Clause */
/* irdma: the context, CQs, QPs and push windows. */
#include "nic/irdma/abi.h"
#include "nic/irdma/data_path.h"
#include "nic/report.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

/*
 * Our largest WQE. The driver sizes a ring for a power of two, and the next would double the
 * memory that a peer pins. Padding included, such WQEs still go two to a chunk.
 */
#define WQE_QUANTA 4
#define MAX_INLINE (IRDMA_FIRST_INLINE + (WQE_QUANTA - 1) * IRDMA_MORE_INLINE)
static_assert(CHIME_MAX_SGE / 2 + 1 == WQE_QUANTA, "the SGEs fill a WQE");

typedef struct {
    chime_direct_t direct;
    irdma_context_reply_t context;
    chime_pages_t doorbells;
} irdma_nic_t;

static irdma_nic_t *irdma_nic(chime_nic_t *nic)
{
    return (irdma_nic_t *)nic;
}

static bool is_known(const irdma_context_reply_t *context)
{
    const uint64_t features = IRDMA_FEATURE_CONNECT_EVENT | IRDMA_FEATURE_CQ_RESIZE;

    return (context->generation == 2 || context->generation == 3) &&
           (context->features & features) == features &&
           context->chunk_quanta == IRDMA_CHUNK / IRDMA_QUANTUM &&
           context->max_inline >= MAX_INLINE && context->max_fragments >= CHIME_MAX_SGE;
}

/* A narrow CQE takes two slots if it is extended, which is up to the peer. */
static unsigned slots_per_cqe(const irdma_nic_t *nic)
{
    return (nic->context.features & IRDMA_FEATURE_WIDE_CQES) ? 1 : 2;
}

static int map_page(irdma_nic_t *nic, uint64_t key, chime_pages_t *page)
{
    return chime_uverbs_map(&nic->direct.uverbs, key, IRDMA_PAGE_SIZE, PROT_WRITE, page);
}

static void irdma_close(chime_nic_t *nic)
{
    chime_pages_free(&irdma_nic(nic)->doorbells);
    chime_direct_close(nic);
}

static int irdma_open(chime_nic_t *base)
{
    irdma_nic_t *nic = irdma_nic(base);
    irdma_context_reply_t *context = &nic->context;
    const irdma_context_request_t request = {.version = IRDMA_ABI_VERSION,
                                             .mask = IRDMA_CONTEXT_RAW_DEPTHS |
                                                     IRDMA_CONTEXT_WQE_FORMAT_2};
    irdma_pd_reply_t pd;
    int error = chime_direct_open(base, CHIME_UDATA(request, *context), CHIME_UDATA_REPLY(pd));

    if (error != 0) {
        return error;
    }
    error =
        is_known(context) ? map_page(nic, context->doorbell_key, &nic->doorbells) : EPROTONOSUPPORT;
    if (error != 0) {
        irdma_close(base);
        return error;
    }

    if (!(context->mask & IRDMA_CONTEXT_MIN_DEPTH)) {
        context->min_depth = IRDMA_DEFAULT_MIN_DEPTH;
    }
    if (!(context->mask & IRDMA_CONTEXT_PUSH_LIMIT)) {
        context->push_limit = IRDMA_DEFAULT_PUSH_LIMIT;
    }

    /* What the smallest ring holds beside its spare quanta. */
    base->caps.usual_send_depth =
        (chime_pow2_up(IRDMA_SPARE_SEND_QUANTA) - IRDMA_SPARE_SEND_QUANTA) / WQE_QUANTA;
    base->caps.max_cq_entries =
        (MIN(base->caps.max_cq_entries, context->max_cq_slots) & ~1U) / slots_per_cqe(nic) - 1;
    base->caps.atomics &= !!(context->features & IRDMA_FEATURE_ATOMICS);
    /* The driver maps whole host pages, and does not say where in a larger one a push page is. */
    base->caps.push = base->push != CHIME_PUSH_OFF && chime_page_size() == IRDMA_PAGE_SIZE;
    return 0;
}

static int register_region(irdma_nic_t *nic, void *address, size_t length, unsigned access,
                           uint64_t shift, irdma_region_request_t request, chime_mr_t *mr)
{
    return chime_uverbs_reg_mr(&nic->direct.uverbs, nic->direct.pd, address, length, access, shift,
                               CHIME_UDATA_REQUEST(request), mr);
}

static int irdma_mr_register(chime_nic_t *nic, void *address, size_t length, unsigned access,
                             uint64_t shift, chime_mr_t *mr)
{
    return register_region(irdma_nic(nic), address, length, access, shift,
                           (irdma_region_request_t){.type = IRDMA_REGION_DATA}, mr);
}

static size_t device_pages(size_t size)
{
    return chime_div_up(size, IRDMA_PAGE_SIZE);
}

static int register_cq_memory(irdma_nic_t *nic, void *address, size_t size, chime_mr_t *mr)
{
    const irdma_region_request_t request = {.type = IRDMA_REGION_CQ,
                                            .cq_pages = device_pages(size)};

    return register_region(nic, address, size, IBV_ACCESS_LOCAL_WRITE, 0, request, mr);
}

static void deregister_ring(chime_nic_t *nic, const chime_mr_t *mr)
{
    chime_log_leftover(nic, "ring's region", chime_direct_mr_deregister(nic, mr));
}

static int irdma_cq_create(chime_cq_t *base, chime_channel_t *channel, unsigned entries)
{
    irdma_nic_t *nic = irdma_nic(base->nic);
    irdma_cq_t *cq = irdma_cq(base);
    /* One entry stays free, and the device wants an even number of slots. */
    size_t slots = MAX(chime_align_up((entries + 1) * slots_per_cqe(nic), 2), IRDMA_MIN_CQ_SLOTS);
    size_t slot_size = (sizeof(irdma_cqe_t) + sizeof(irdma_extension_t)) / slots_per_cqe(nic);
    size_t ring_size = chime_align_up(slots * slot_size, IRDMA_PAGE_SIZE);
    size_t shadow_offset = chime_align_up(ring_size, chime_page_size());
    struct ib_uverbs_create_cq_resp created;
    irdma_cq_request_t request;
    irdma_cq_reply_t reply;
    int error = chime_pages_alloc(&cq->pages, shadow_offset + sizeof(*cq->shadow));

    if (error != 0) {
        return error;
    }
    cq->shadow = (irdma_cq_shadow_t *)((char *)cq->pages.address + shadow_offset);

    error = register_cq_memory(nic, cq->pages.address, ring_size, &cq->region);
    if (error != 0) {
        goto free_pages;
    }
    error = register_cq_memory(nic, cq->shadow, sizeof(*cq->shadow), &cq->shadow_region);
    if (error != 0) {
        goto deregister;
    }
    request = (irdma_cq_request_t){(uintptr_t)cq->pages.address, (uintptr_t)cq->shadow};
    error = chime_uverbs_create_cq(&nic->direct.uverbs, channel->fd, slots, base,
                                   CHIME_UDATA(request, reply), &created);
    if (error != 0) {
        goto deregister_shadow;
    }

    cq->handle = created.cq_handle;
    cq->number = reply.number;
    cq->slot_size = slot_size;
    cq->next = cq->pages.address;
    cq->end = cq->next + slots * slot_size;
    cq->valid = IRDMA_VALID;
    return 0;

deregister_shadow:
    deregister_ring(base->nic, &cq->shadow_region);
deregister:
    deregister_ring(base->nic, &cq->region);
free_pages:
    chime_pages_free(&cq->pages);
    return error;
}

static void irdma_cq_destroy(chime_cq_t *base)
{
    irdma_cq_t *cq = irdma_cq(base);

    chime_direct_destroy_cq(base, cq->handle);
    deregister_ring(base->nic, &cq->region);
    deregister_ring(base->nic, &cq->shadow_region);
    chime_pages_free(&cq->pages);
}

static volatile void *doorbell_at(const irdma_nic_t *nic, size_t offset)
{
    return (char *)nic->doorbells.address + offset;
}

static bool irdma_cq_arm(chime_cq_t *base)
{
    irdma_cq_t *cq = irdma_cq(base);

    cq->shadow->arm = chime_field(IRDMA_ARM_SEQUENCE, ++cq->arm_count) | IRDMA_ARM_ANY;
    /* The shadow, before the doorbell that sends the device to read it. */
    chime_to_device_barrier();
    chime_doorbell32(doorbell_at(irdma_nic(base->nic), IRDMA_ARM_DOORBELL_OFFSET), cq->number);
    /* The arming, before the look for an entry that came too early to raise an event. */
    chime_store_load_barrier();
    return !irdma_is_valid(irdma_next_status(cq), cq->valid);
}

/* As the driver works it out. */
static size_t ring_quanta(const irdma_nic_t *nic, unsigned depth, unsigned wqe_quanta,
                          unsigned spare)
{
    return MAX(chime_pow2_up(depth * wqe_quanta + spare), nic->context.min_depth * wqe_quanta);
}

static irdma_ring_t ring_at(void *start, size_t quanta)
{
    return (irdma_ring_t){
        .next = start, .valid = IRDMA_VALID, .end = (irdma_wqe_t *)start + quanta, .start = start};
}

static int create_rings(irdma_nic_t *nic, irdma_qp_t *qp, const chime_qp_attr_t *attr)
{
    size_t send_quanta = ring_quanta(nic, attr->send_depth, WQE_QUANTA, IRDMA_SPARE_SEND_QUANTA);
    size_t recv_quanta = ring_quanta(nic, attr->recv_depth, 1, IRDMA_SPARE_RECV_QUANTA);
    const irdma_region_request_t request = {.type = IRDMA_REGION_QP,
                                            .send_pages = device_pages(send_quanta * IRDMA_QUANTUM),
                                            .recv_pages =
                                                device_pages(recv_quanta * IRDMA_QUANTUM)};
    size_t size = (request.send_pages + request.recv_pages) * IRDMA_PAGE_SIZE + IRDMA_SHADOW_SIZE;
    int error;

    qp->sends_through = calloc(send_quanta, sizeof(*qp->sends_through));
    error = qp->sends_through == NULL ? ENOMEM : chime_pages_alloc(&qp->pages, size);
    if (error != 0) {
        return error;
    }
    qp->send = ring_at(qp->pages.address, send_quanta);
    qp->recv = ring_at(qp->send.end, recv_quanta);
    return register_region(nic, qp->pages.address, size, IBV_ACCESS_LOCAL_WRITE, 0, request,
                           &qp->region);
}

static struct ibv_qp_cap qp_cap(const irdma_nic_t *nic, const irdma_qp_t *qp,
                                const chime_qp_attr_t *attr)
{
    struct ibv_qp_cap cap = {.max_send_wr = attr->send_depth,
                             .max_recv_wr = attr->recv_depth,
                             .max_send_sge = nic->direct.nic.caps.max_sge,
                             .max_recv_sge = 1,
                             .max_inline_data = MAX_INLINE};

    /* An older driver takes the depths for the rings' sizes. */
    if (!(nic->context.mask & IRDMA_CONTEXT_RAW_DEPTHS)) {
        cap.max_send_wr = (qp->send.end - qp->send.start) / WQE_QUANTA;
        cap.max_recv_wr = qp->recv.end - qp->recv.start;
    }
    return cap;
}

static void irdma_qp_free(chime_qp_t *qp)
{
    chime_pages_free(&irdma_qp(qp)->pages);
    free(irdma_qp(qp)->sends_through);
}

static int irdma_qp_create(chime_qp_t *base, const chime_qp_attr_t *attr)
{
    irdma_nic_t *nic = irdma_nic(base->cq->nic);
    irdma_qp_t *qp = irdma_qp(base);
    struct ib_uverbs_create_qp_resp created;
    irdma_qp_request_t request;
    irdma_qp_reply_t reply;
    struct ibv_qp_cap cap;
    int error = create_rings(nic, qp, attr);

    if (error != 0) {
        goto free_qp;
    }
    cap = qp_cap(nic, qp, attr);
    request = (irdma_qp_request_t){.rings = (uintptr_t)qp->send.start, .cookie = (uintptr_t)base};
    error = chime_uverbs_create_qp(&nic->direct.uverbs, nic->direct.pd, irdma_cq(base->cq)->handle,
                                   attr->datagrams ? IBV_QPT_UD : IBV_QPT_RC, &cap, base,
                                   CHIME_UDATA(request, reply), &created);
    if (error != 0) {
        goto deregister;
    }

    base->number = reply.number;
    base->max_inline = MAX_INLINE;
    base->keys[base->key_count++] = reply.number; /* keeps it from a new QP; a poll needs none */
    qp->handle = created.qp_handle;
    qp->send.next += reply.kernel_sends_first ? IRDMA_CONNECT_QUANTA : 0;
    qp->doorbell = doorbell_at(nic, IRDMA_SEND_DOORBELL_OFFSET);
    qp->datagrams = attr->datagrams;
    qp->counts_filler = nic->context.generation == 2;
    return 0;

deregister:
    deregister_ring(base->cq->nic, &qp->region);
free_qp:
    irdma_qp_free(base);
    return error;
}

static void unmap_push_pages(irdma_qp_t *qp)
{
    chime_pages_free(&qp->push_windows);
    chime_pages_free(&qp->push_doorbells);
}

/* If that fails, the ordinary doorbell serves. */
static void take_push_window(irdma_nic_t *nic, irdma_qp_t *qp, const irdma_modify_reply_t *grant)
{
    if (grant->push_offset > IRDMA_PAGE_SIZE - IRDMA_CHUNK ||
        map_page(nic, grant->push_window_key, &qp->push_windows) != 0 ||
        map_page(nic, grant->push_doorbell_key, &qp->push_doorbells) != 0) {
        ucs_debug("%s: cannot map the push window of QP %u", nic->direct.nic.device.name,
                  qp->base.number);
        unmap_push_pages(qp);
        return;
    }
    qp->push_offset = grant->push_offset;
    qp->push_below = nic->context.push_limit + 1;
    qp->base.pushes = true;
}

static int irdma_qp_modify(chime_qp_t *base, const struct ibv_qp_attr *attr, int mask)
{
    irdma_nic_t *nic = irdma_nic(base->cq->nic);
    irdma_qp_t *qp = irdma_qp(base);
    const irdma_modify_request_t request = {0};
    irdma_modify_reply_t reply = {0};
    int error = chime_uverbs_modify_qp(&nic->direct.uverbs, qp->handle, attr, mask,
                                       (mask & IBV_QP_STATE) ? CHIME_UDATA(request, reply) : NULL);

    if (error == 0 && reply.push_granted && nic->direct.nic.caps.push && !base->pushes) {
        take_push_window(nic, qp, &reply);
    }
    return error;
}

static void irdma_qp_stop(chime_qp_t *base)
{
    irdma_qp_t *qp = irdma_qp(base);

    /* The window goes to another QP once this one is destroyed. */
    unmap_push_pages(qp);
    chime_direct_destroy_qp(base, qp->handle);
    deregister_ring(base->cq->nic, &qp->region);
}

const chime_nic_ops_t chime_irdma_ops = {
    .name = "irdma",
    .driver = RDMA_DRIVER_IRDMA,
    .abi_version = IRDMA_ABI_VERSION,
    .data_path = &chime_irdma_data_path,
    .datagrams = &chime_irdma_datagram_ops,
    .nic_size = sizeof(irdma_nic_t),
    .cq_size = sizeof(irdma_cq_t),
    .qp_size = sizeof(irdma_qp_t),
    .open = irdma_open,
    .close = irdma_close,
    .next_async_event = chime_direct_next_async_event,
    .mr_register = irdma_mr_register,
    .mr_deregister = chime_direct_mr_deregister,
    .channel_create = chime_direct_channel_create,
    .channel_destroy = chime_direct_channel_destroy,
    .channel_next = chime_direct_channel_next,
    .cq_create = irdma_cq_create,
    .cq_destroy = irdma_cq_destroy,
    .cq_arm = irdma_cq_arm,
    .qp_create = irdma_qp_create,
    .qp_modify = irdma_qp_modify,
    .qp_stop = irdma_qp_stop,
    .qp_free = irdma_qp_free,
};
