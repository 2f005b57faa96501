/* SPDX-License-Identifier: BSD-3-Clause */
/* erdma: the context, CQs and QPs. */
#include "nic/erdma/abi.h"
#include "nic/erdma/data_path.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

typedef struct {
    chime_pages_t mapping;
    char *start;
} doorbell_page_t;

typedef struct {
    chime_direct_t direct;
    erdma_context_reply_t context;
    doorbell_page_t send_doorbells;
    doorbell_page_t recv_doorbells;
    doorbell_page_t cq_doorbells;
    uint32_t free_direct_slots; /* a bit each, changed atomically */
} erdma_nic_t;

static erdma_nic_t *erdma_nic(chime_nic_t *nic)
{
    return (erdma_nic_t *)nic;
}

static void erdma_close(chime_nic_t *base)
{
    erdma_nic_t *nic = erdma_nic(base);

    chime_pages_free(&nic->send_doorbells.mapping);
    chime_pages_free(&nic->recv_doorbells.mapping);
    chime_pages_free(&nic->cq_doorbells.mapping);
    chime_direct_close(base);
}

static int map_doorbells(erdma_nic_t *nic, uint64_t key, uint32_t offset, doorbell_page_t *page)
{
    int error = chime_uverbs_map(&nic->direct.uverbs, key, offset + ERDMA_PAGE_SIZE, PROT_WRITE,
                                 &page->mapping);

    if (error == 0) {
        page->start = (char *)page->mapping.address + offset;
    }
    return error;
}

/*
 * Linux's driver says PAGE of any doorbell page, even one that all processes share, and does not
 * ask whether the device takes direct WQEs. Only Alibaba's module has parameters.
 */
static bool is_alibabas_driver(const chime_device_t *device)
{
    char path[sizeof(device->sysfs_path) + sizeof(ERDMA_VENDOR_PARAMETER)];

    snprintf(path, sizeof(path), "%s" ERDMA_VENDOR_PARAMETER, device->sysfs_path);
    return access(path, F_OK) == 0;
}

static uint32_t direct_slots(const erdma_nic_t *nic)
{
    const chime_device_t *device = &nic->direct.nic.device;

    if (nic->direct.nic.push != CHIME_PUSH_ON || !chime_erdma_cpu_can_push()) {
        return 0;
    }
    if (!is_alibabas_driver(device)) {
        ucs_diag("%s: UCX_CHIME_PUSH has no effect: only Alibaba's driver grants direct WQEs",
                 device->name);
        return 0;
    }
    switch (nic->context.send_doorbell_type) {
    case ERDMA_SEND_DOORBELL_PAGE:
        return CHIME_BITS(ERDMA_PAGE_SIZE / ERDMA_SEND_SLOT_SIZE - 1, 1);
    case ERDMA_SEND_DOORBELL_ENTRY:
        return CHIME_BIT(1);
    default:
        return 0;
    }
}

static void erdma_correct_caps(chime_nic_caps_t *caps)
{
    caps->max_sge = ERDMA_MAX_SGE; /* uverbs reports the receive limit, which is 1 */
}

static int erdma_open(chime_nic_t *base)
{
    erdma_nic_t *nic = erdma_nic(base);
    const erdma_context_reply_t *context = &nic->context;
    int error = chime_direct_open(base, CHIME_UDATA_REPLY(nic->context), NULL);

    if (error != 0) {
        return error;
    }
    if ((error = map_doorbells(nic, context->send_doorbell_key, context->send_doorbell_offset,
                               &nic->send_doorbells)) != 0 ||
        (error = map_doorbells(nic, context->recv_doorbell_key, context->recv_doorbell_offset,
                               &nic->recv_doorbells)) != 0 ||
        (error = map_doorbells(nic, context->cq_doorbell_key, context->cq_doorbell_offset,
                               &nic->cq_doorbells)) != 0) {
        erdma_close(base);
        return error;
    }

    base->caps.max_cq_entries = chime_pow2_down(base->caps.max_cq_entries);
    nic->free_direct_slots = direct_slots(nic);
    base->caps.push = nic->free_direct_slots != 0;
    return 0;
}

static volatile void *doorbell_slot(const doorbell_page_t *page, uint32_t number, size_t slot_size)
{
    return page->start + (number * slot_size) % ERDMA_PAGE_SIZE;
}

static uint64_t cq_doorbell_value(const erdma_cq_t *cq, uint8_t arm_count, uint8_t event_count)
{
    return chime_field(ERDMA_CQ_DOORBELL_CQN, cq->number) |
           chime_field(ERDMA_CQ_DOORBELL_ARM_COUNT, arm_count) |
           chime_field(ERDMA_CQ_DOORBELL_EVENT_COUNT, event_count);
}

static int erdma_cq_create(chime_cq_t *base, chime_channel_t *channel, unsigned entries)
{
    erdma_nic_t *nic = erdma_nic(base->nic);
    erdma_cq_t *cq = erdma_cq(base);
    unsigned depth = chime_pow2_up(MAX(entries, ERDMA_MIN_CQES));
    size_t ring_size = chime_align_up(depth * sizeof(erdma_cqe_t), ERDMA_PAGE_SIZE);
    struct ib_uverbs_create_cq_resp created;
    erdma_queue_request_t request;
    erdma_cq_reply_t reply;
    int error = chime_pages_alloc(&cq->pages, ring_size + sizeof(*cq->record));

    if (error != 0) {
        return error;
    }
    cq->record = (__le64 *)((char *)cq->pages.address + ring_size);

    request = (erdma_queue_request_t){.record = (uintptr_t)cq->record,
                                      .buffer = (uintptr_t)cq->pages.address,
                                      .buffer_size = ring_size};
    error = chime_uverbs_create_cq(&nic->direct.uverbs, channel->fd, depth, base,
                                   CHIME_UDATA(request, reply), &created);
    if (error != 0) {
        chime_pages_free(&cq->pages);
        return error;
    }

    cq->handle = created.cq_handle;
    cq->number = reply.number;
    cq->next = cq->pages.address;
    cq->end = cq->next + reply.entries;
    cq->valid_owner = ERDMA_CQE_OWNER;
    cq->doorbell = doorbell_slot(&nic->cq_doorbells, cq->number, ERDMA_CQ_SLOT_SIZE);
    /* Counts of -1, or a recovery from the record would take the first arming as seen. */
    *cq->record = cq_doorbell_value(cq, UINT8_MAX, UINT8_MAX);
    return 0;
}

static void erdma_cq_destroy(chime_cq_t *cq)
{
    chime_direct_destroy_cq(cq, erdma_cq(cq)->handle);
    chime_pages_free(&erdma_cq(cq)->pages);
}

static bool erdma_cq_arm(chime_cq_t *base)
{
    erdma_cq_t *cq = erdma_cq(base);
    const erdma_cqe_t *ring = cq->pages.address;
    uint32_t consumed = cq->laps * (cq->end - ring) + (cq->next - ring);

    erdma_ring(cq->doorbell, cq->record,
               cq_doorbell_value(cq, cq->arm_count++, cq->event_count) | ERDMA_CQ_DOORBELL_ARM |
                   chime_field(ERDMA_CQ_DOORBELL_INDEX, consumed));
    /* The arming, before the look for an entry that came too early to raise an event. */
    chime_store_load_barrier();
    return !erdma_cqe_is_ready(cq);
}

static chime_cq_t *erdma_channel_next(chime_channel_t *channel)
{
    chime_cq_t *cq = chime_direct_channel_next(channel);

    if (cq != NULL) {
        ++erdma_cq(cq)->event_count;
    }
    return cq;
}

/* Gives 0, the slot that all may ring, when no other is free. */
static unsigned take_direct_slot(erdma_nic_t *nic)
{
    uint32_t slots = __atomic_load_n(&nic->free_direct_slots, __ATOMIC_RELAXED);

    while (slots != 0) {
        if (__atomic_compare_exchange_n(&nic->free_direct_slots, &slots, slots & (slots - 1), false,
                                        __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
            return __builtin_ctz(slots);
        }
    }
    return 0;
}

static unsigned send_slot_of(const erdma_nic_t *nic, const erdma_qp_t *qp)
{
    if (nic->context.send_doorbell_type == ERDMA_SEND_DOORBELL_ENTRY) {
        return nic->context.send_doorbell_entry * ERDMA_SLOTS_PER_ENTRY + qp->direct_slot;
    }
    /* Where slots take direct WQEs, another QP's doorbell would land in the middle of one. */
    return nic->direct.nic.caps.push ? qp->direct_slot : qp->base.number;
}

static void erdma_qp_free(chime_qp_t *qp)
{
    chime_pages_free(&erdma_qp(qp)->pages);
    free(erdma_qp(qp)->sends_through);
}

static int erdma_qp_create(chime_qp_t *base, const chime_qp_attr_t *attr)
{
    erdma_nic_t *nic = erdma_nic(base->cq->nic);
    erdma_qp_t *qp = erdma_qp(base);
    size_t units = attr->send_depth * ERDMA_MAX_UNITS;
    size_t rings_size = chime_align_up(units * ERDMA_UNIT, ERDMA_PAGE_SIZE) +
                        attr->recv_depth * sizeof(erdma_rqe_t);
    const struct ibv_qp_cap cap = {.max_send_wr = attr->send_depth,
                                   .max_recv_wr = attr->recv_depth,
                                   .max_send_sge = nic->direct.nic.caps.max_sge,
                                   .max_recv_sge = 1,
                                   .max_inline_data = ERDMA_MAX_INLINE};
    struct ib_uverbs_create_qp_resp created;
    erdma_queue_request_t request;
    erdma_qp_reply_t reply;
    int error;

    qp->sends_through = calloc(units, sizeof(*qp->sends_through));
    error = qp->sends_through == NULL
                ? ENOMEM
                : chime_pages_alloc(&qp->pages, rings_size + sizeof(*qp->record));
    if (error != 0) {
        goto free_qp;
    }
    qp->send_ring = qp->pages.address;
    qp->record = (erdma_qp_record_t *)(qp->send_ring + rings_size);

    request = (erdma_queue_request_t){.record = (uintptr_t)qp->record,
                                      .buffer = (uintptr_t)qp->send_ring,
                                      .buffer_size = chime_align_up(rings_size, ERDMA_PAGE_SIZE)};
    error = chime_uverbs_create_qp(&nic->direct.uverbs, nic->direct.pd, erdma_cq(base->cq)->handle,
                                   IBV_QPT_RC, &cap, base, CHIME_UDATA(request, reply), &created);
    if (error != 0) {
        goto free_qp;
    }

    base->number = reply.number;
    base->max_inline = ERDMA_MAX_INLINE;
    base->keys[base->key_count++] = htobe32(reply.number);
    qp->handle = created.qp_handle;
    qp->qpn_field = chime_field(ERDMA_WQE_QPN, reply.number);
    qp->send_mask = reply.send_units * ERDMA_UNIT - 1;
    qp->direct_slot = take_direct_slot(nic);
    base->pushes = qp->direct_slot != 0;
    qp->send_doorbell =
        doorbell_slot(&nic->send_doorbells, send_slot_of(nic, qp), ERDMA_SEND_SLOT_SIZE);
    qp->recv_ring = (erdma_rqe_t *)(qp->send_ring + reply.recv_offset);
    qp->recv_mask = reply.recv_entries - 1;
    qp->recv_doorbell = doorbell_slot(&nic->recv_doorbells, reply.number, ERDMA_RECV_SLOT_SIZE);
    return 0;

free_qp:
    erdma_qp_free(base);
    return error;
}

static int erdma_qp_modify(chime_qp_t *qp, const struct ibv_qp_attr *attr, int mask)
{
    return chime_uverbs_modify_qp(&chime_direct(qp->cq->nic)->uverbs, erdma_qp(qp)->handle, attr,
                                  mask, NULL);
}

static void erdma_qp_stop(chime_qp_t *qp)
{
    chime_direct_destroy_qp(qp, erdma_qp(qp)->handle);
    if (qp->pushes) {
        __atomic_fetch_or(&erdma_nic(qp->cq->nic)->free_direct_slots,
                          CHIME_BIT(erdma_qp(qp)->direct_slot), __ATOMIC_RELEASE);
    }
}

const chime_nic_ops_t chime_erdma_ops = {
    .name = "erdma",
    .driver = RDMA_DRIVER_ERDMA,
    .abi_version = ERDMA_ABI_VERSION,
    .data_path = &chime_erdma_data_path,
    .nic_size = sizeof(erdma_nic_t),
    .cq_size = sizeof(erdma_cq_t),
    .qp_size = sizeof(erdma_qp_t),
    .correct_caps = erdma_correct_caps,
    .open = erdma_open,
    .close = erdma_close,
    .next_async_event = chime_direct_next_async_event,
    .mr_register = chime_direct_mr_register,
    .mr_deregister = chime_direct_mr_deregister,
    .channel_create = chime_direct_channel_create,
    .channel_destroy = chime_direct_channel_destroy,
    .channel_next = erdma_channel_next,
    .cq_create = erdma_cq_create,
    .cq_destroy = erdma_cq_destroy,
    .cq_arm = erdma_cq_arm,
    .qp_create = erdma_qp_create,
    .qp_modify = erdma_qp_modify,
    .qp_stop = erdma_qp_stop,
    .qp_free = erdma_qp_free,
};
