/* SPDX-License-Identifier: BSD-3-Clause */
/* The irdma data path. Its doorbells are uncached, and its push windows write-combining. */
#ifndef CHIME_NIC_IRDMA_DATA_PATH_H
#define CHIME_NIC_IRDMA_DATA_PATH_H

#include "base/barrier.h"
#include "nic/direct.h"
#include "nic/irdma/wqe.h"

/* Each ring starts on a device page, so a WQE's address tells its place in a chunk or a page. */
typedef struct {
    irdma_wqe_t *next;
    uint64_t valid;
    irdma_wqe_t *end;
    irdma_wqe_t *start;
} irdma_ring_t;

typedef struct {
    chime_qp_t base;

    irdma_ring_t send;
    volatile void *doorbell;
    uint32_t push_below; /* a shorter message may be pushed; 0 with no window */
    bool send_unrung;
    bool counts_filler;
    bool datagrams;
    uint32_t *sends_through; /* by a signalled WQE's first quantum: sends_done once it completes */

    irdma_ring_t recv;

    uint32_t push_offset;
    chime_pages_t push_windows;
    chime_pages_t push_doorbells;

    uint32_t handle;
    chime_mr_t region;
    chime_pages_t pages;
} irdma_qp_t;

typedef struct {
    chime_cq_t base;

    const char *next;
    uint64_t valid;
    const char *end;
    size_t slot_size;
    irdma_cq_shadow_t *shadow;

    uint32_t number;
    uint32_t handle;
    unsigned arm_count;
    chime_mr_t region;
    chime_mr_t shadow_region;
    chime_pages_t pages;
} irdma_cq_t;

extern const chime_nic_ops_t chime_irdma_ops;
extern const chime_datagram_ops_t chime_irdma_datagram_ops;

/* Posts that may have to pad a chunk or begin a page. */
void chime_irdma_post_inline(irdma_qp_t *qp, const chime_wr_t *wr, const chime_inline_t *data);
void chime_irdma_post_gather(irdma_qp_t *qp, const chime_wr_t *wr, const struct ibv_sge *sges,
                             unsigned count);
void chime_irdma_post_datagram(chime_qp_t *qp, const chime_destination_t *to,
                               const struct ibv_sge *sge, unsigned flags);

/* Publishes the last WQE posted, and pushes it if the queue was empty. */
void chime_irdma_publish_pushable(irdma_qp_t *qp, irdma_wqe_t *wqe, uint64_t header, bool more);

enum ibv_wc_status chime_irdma_status(uint64_t cqe_status);

CHIME_INLINE irdma_qp_t *irdma_qp(chime_qp_t *qp)
{
    return (irdma_qp_t *)qp;
}

CHIME_INLINE irdma_cq_t *irdma_cq(chime_cq_t *cq)
{
    return (irdma_cq_t *)cq;
}

CHIME_INLINE void irdma_wrap(irdma_ring_t *ring)
{
    if (chime_unlikely(ring->next == ring->end)) {
        ring->next = ring->start;
        ring->valid ^= IRDMA_VALID;
    }
}

CHIME_INLINE void irdma_publish(irdma_wqe_t *wqe, uint64_t header)
{
    /* The rest of the WQE, before the valid bit that lets the device take it. */
    chime_to_device_barrier();
    __atomic_store_n(&wqe->header, header, __ATOMIC_RELAXED);
}

CHIME_INLINE void irdma_ring_send_queue(irdma_qp_t *qp)
{
    qp->send_unrung = false;
    /* The valid bits, before the doorbell that sends the device to look for them. */
    chime_to_device_barrier();
    chime_doorbell32(qp->doorbell, qp->base.number);
}

CHIME_INLINE void irdma_send_ring(chime_qp_t *qp)
{
    if (irdma_qp(qp)->send_unrung) {
        irdma_ring_send_queue(irdma_qp(qp));
    }
}

CHIME_INLINE void irdma_ring_unless_more(irdma_qp_t *qp, bool more)
{
    if (more) {
        qp->send_unrung = true;
    } else {
        irdma_ring_send_queue(qp);
    }
}

CHIME_INLINE void irdma_commit(irdma_qp_t *qp, irdma_wqe_t *wqe, const chime_wr_t *wr,
                               uint32_t length, uint64_t header)
{
    if (chime_unlikely(length < qp->push_below)) {
        chime_irdma_publish_pushable(qp, wqe, header, wr->flags & CHIME_WR_MORE);
    } else {
        irdma_publish(wqe, header);
        irdma_ring_unless_more(qp, wr->flags & CHIME_WR_MORE);
    }
}

CHIME_INLINE bool irdma_fits_chunk(const irdma_wqe_t *wqe, unsigned quanta)
{
    return quanta == 1 || (uintptr_t)wqe % IRDMA_CHUNK <= IRDMA_CHUNK - quanta * IRDMA_QUANTUM;
}

CHIME_INLINE bool irdma_is_plain(const irdma_wqe_t *wqe, unsigned quanta)
{
    return chime_likely((uintptr_t)wqe % IRDMA_PAGE_SIZE != 0) &&
           chime_likely(irdma_fits_chunk(wqe, quanta));
}

/* Comes before the header, since the device may complete the WQE with no doorbell. */
CHIME_INLINE void irdma_take_quanta(irdma_qp_t *qp, irdma_wqe_t *wqe, const chime_wr_t *wr,
                                    unsigned quanta)
{
    qp->send.next = wqe + quanta;
    if (wr->flags & CHIME_WR_SIGNAL) {
        qp->sends_through[wqe - qp->send.start] = qp->base.sends_posted;
    }
}

CHIME_INLINE void irdma_post_quanta(irdma_qp_t *qp, const chime_wr_t *wr,
                                    const chime_inline_t *data, unsigned quanta)
{
    irdma_wqe_t *wqe = qp->send.next;

    if (irdma_is_plain(wqe, quanta)) {
        ++qp->base.sends_posted;
        irdma_take_quanta(qp, wqe, wr, quanta);
        irdma_commit(qp, wqe, wr, chime_inline_length(data),
                     irdma_build_inline(wqe, qp->send.valid, wr, data));
    } else {
        /* Passing copies lets the caller's own stay in registers. */
        const chime_wr_t wr_copy = *wr;
        const chime_inline_t data_copy = *data;

        chime_irdma_post_inline(qp, &wr_copy, &data_copy);
    }
}

CHIME_INLINE void irdma_post_inline(chime_qp_t *qp, const chime_wr_t *wr,
                                    const chime_inline_t *data)
{
    /* Short messages get code of their own, in which the size is a constant. */
    if (data->word_count == 2 &&
        chime_likely(data->byte_count <= IRDMA_MORE_INLINE - sizeof(uint64_t))) {
        irdma_post_quanta(irdma_qp(qp), wr, data, 2);
    } else {
        irdma_post_quanta(irdma_qp(qp), wr, data, irdma_inline_quanta(chime_inline_length(data)));
    }
}

CHIME_INLINE void irdma_post_gather(chime_qp_t *base, const chime_wr_t *wr,
                                    const struct ibv_sge *sges, unsigned count)
{
    irdma_qp_t *qp = irdma_qp(base);
    irdma_wqe_t *wqe = qp->send.next;
    unsigned quanta = irdma_gather_quanta(wr, count);

    if (irdma_is_plain(wqe, quanta)) {
        ++qp->base.sends_posted;
        irdma_take_quanta(qp, wqe, wr, quanta);
        irdma_commit(qp, wqe, wr, irdma_gather_length(sges, count),
                     irdma_build_gather(wqe, qp->send.valid, wr, sges, count, qp->counts_filler));
    } else {
        const chime_wr_t wr_copy = *wr;

        chime_irdma_post_gather(qp, &wr_copy, sges, count);
    }
}

CHIME_INLINE void irdma_post_recv(chime_qp_t *qp, void *buffer, uint32_t length, uint32_t lkey)
{
    irdma_ring_t *ring = &irdma_qp(qp)->recv;
    irdma_wqe_t *wqe = ring->next;
    uint64_t valid = ring->valid;

    ring->next = wqe + 1;
    irdma_wrap(ring);
    wqe->fragment = irdma_fragment(valid, (uintptr_t)buffer, length, lkey);
    irdma_publish(wqe, valid);
}

/* There is no doorbell: the device looks for a valid receive when a message comes. */
CHIME_INLINE void irdma_recv_ring(chime_qp_t *qp)
{
}

CHIME_INLINE bool irdma_is_valid(uint64_t status, uint64_t valid)
{
    return !((status ^ valid) & IRDMA_VALID);
}

CHIME_INLINE uint64_t irdma_next_status(const irdma_cq_t *cq)
{
    return __atomic_load_n(&((const irdma_cqe_t *)cq->next)->status, __ATOMIC_RELAXED);
}

CHIME_INLINE bool irdma_is_empty(chime_cq_t *cq)
{
    return !irdma_is_valid(irdma_next_status(irdma_cq(cq)), irdma_cq(cq)->valid);
}

CHIME_INLINE void irdma_consume_slot(irdma_cq_t *cq)
{
    cq->next += cq->slot_size;
    if (chime_unlikely(cq->next == cq->end)) {
        cq->next = (const char *)cq->pages.address;
        cq->valid ^= IRDMA_VALID;
    }
}

/* A peer's immediate extends a CQE. Returns false if the device has yet to write that half. */
CHIME_INLINE bool irdma_skip_extension(irdma_cq_t *cq)
{
    const char *after = cq->next + sizeof(irdma_cqe_t);
    bool wraps = after == cq->end;
    const irdma_extension_t *extension =
        (const irdma_extension_t *)(wraps ? cq->pages.address : after);
    uint64_t status = __atomic_load_n(&extension->status, __ATOMIC_RELAXED);

    if (!irdma_is_valid(status, wraps ? ~cq->valid : cq->valid)) {
        return false;
    }
    if (cq->slot_size == sizeof(irdma_cqe_t)) {
        irdma_consume_slot(cq);
    }
    return true;
}

CHIME_INLINE bool irdma_is_lost_datagram(const irdma_qp_t *qp, uint64_t status)
{
    return qp->datagrams && (status & IRDMA_CQE_SEND_QUEUE) &&
           chime_field_get(IRDMA_CQE_ERROR_CLASS, status) == IRDMA_ERROR_CLASS_IGNORED;
}

/*
 * A CQE's cookie is the QP's address: a QP is freed only after its CQ has been found empty. A CQE
 * that tells of a dropped push needs nothing, see pushes_now() in data_path.c.
 */
CHIME_INLINE chime_cqe_kind_t irdma_poll(chime_cq_t *base, chime_cqe_t *cqe)
{
    irdma_cq_t *cq = irdma_cq(base);

    for (;;) {
        const irdma_cqe_t *entry = (const irdma_cqe_t *)cq->next;
        uint64_t status = irdma_next_status(cq);
        uint32_t done;

        if (!irdma_is_valid(status, cq->valid)) {
            return CHIME_CQE_NONE;
        }
        /* The valid bit, before the rest of the entry and the data that it announces. */
        chime_from_device_barrier();

        if (chime_unlikely(status & IRDMA_CQE_EXTENDED) && !irdma_skip_extension(cq)) {
            return CHIME_CQE_NONE;
        }
        irdma_consume_slot(cq);
        cqe->qp = (chime_qp_t *)(uintptr_t)entry->cookie;

        if (chime_unlikely(status & IRDMA_CQE_ERROR) &&
            !irdma_is_lost_datagram(irdma_qp(cqe->qp), status)) {
            cqe->status = chime_irdma_status(status);
            cqe->vendor_status = (uint32_t)status;
            return CHIME_CQE_FAILED;
        }
        if (!(status & IRDMA_CQE_SEND_QUEUE)) {
            cqe->length = entry->length;
            return CHIME_CQE_RECEIVED;
        }

        /* It is no news if the WQE was one of the kernel's, which connect an iWARP QP. */
        done = irdma_qp(cqe->qp)->sends_through[chime_field_get(IRDMA_CQE_QUANTUM, status)];
        if (chime_likely(done != cqe->qp->sends_done)) {
            cqe->qp->sends_done = done;
            return CHIME_CQE_SENT;
        }
    }
}

CHIME_INLINE void irdma_poll_end(chime_cq_t *base)
{
    irdma_cq_t *cq = irdma_cq(base);
    size_t offset = cq->next - (const char *)cq->pages.address;

    /* Our reads of the slots, before the store that lets the device write them again. */
    chime_from_device_barrier();
    __atomic_store_n(&cq->shadow->next_slot, offset >> __builtin_ctzl(cq->slot_size),
                     __ATOMIC_RELAXED);
}

static const chime_data_path_t chime_irdma_data_path = {
    .always_inlines = true,
    .post_inline = irdma_post_inline,
    .post_gather = irdma_post_gather,
    .send_ring = irdma_send_ring,
    .post_recv = irdma_post_recv,
    .recv_ring = irdma_recv_ring,
    .poll_begin = chime_direct_poll_begin,
    .is_empty = irdma_is_empty,
    .poll = irdma_poll,
    .poll_end = irdma_poll_end,
};

#endif
