/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The MANA data path. Software numbers the packets, and a send has no CQE: the device reports how
 * far the peer has acknowledged, once for each time that it is asked.
 */
#ifndef CHIME_NIC_MANA_DATA_PATH_H
#define CHIME_NIC_MANA_DATA_PATH_H

#include "base/barrier.h"
#include "nic/direct.h"
#include "nic/mana/format.h"
#include "nic/qp_table.h"

/* A WQE has room for one SGE more, so five make 128 bytes. A sixth would double the send ring. */
#define MANA_MAX_SGE 5

/* As many as the page for the sinks of READs holds, and as one doorbell can count. */
#define MANA_MAX_DEPTH (MANA_PAGE_SIZE / MANA_UNIT)

typedef struct {
    char *ring;
    uint32_t mask;     /* in bytes */
    uint64_t doorbell; /* the value that would announce all that is written */
} mana_queue_t;

/* A signalled WQE that is not yet acknowledged. PSNs are kept shifted, and so wrap unaided. */
typedef struct {
    uint32_t last_psn;
    uint32_t sends_done;
    uint32_t end_position;
} mana_signal_t;

typedef struct {
    chime_qp_t base;

    mana_queue_t send;
    volatile mana_doorbells_t *doorbells;
    mana_trailer_t *trailer;
    uint64_t send_dma; /* what the first word of all WQEs has in common */
    uint32_t next_psn;
    uint8_t mtu_shift;
    bool send_unrung;

    mana_queue_t recv;
    uint32_t recv_done; /* the position of the oldest receive */

    bool asked;   /* the device owes a CQE for an acknowledgement */
    bool ask_bar; /* held by a poll while it asks, and for good once the QP is stopped */
    uint8_t signals_posted;
    uint8_t signals_done;
    uint32_t read_id;
    mana_queue_t read;

    uint32_t handle;
    chime_pages_t pages;
    mana_signal_t signals[MANA_MAX_DEPTH];
} mana_qp_t;

typedef struct {
    chime_cq_t base;

    const mana_cqe_t *next;
    const mana_cqe_t *turn; /* the ring's end, or the entry at which a doorbell is due */
    uint32_t lap;           /* in its field */

    uint32_t depth;
    uint32_t lap_index;  /* of the ring's first entry */
    uint32_t rung_index; /* what the last doorbell said */
    uint32_t id;
    uint32_t handle;
    bool overflowed;
    volatile mana_doorbells_t *doorbells;
    chime_pages_t pages;
} mana_cq_t;

extern const chime_nic_ops_t chime_mana_ops;

/* Asks for a CQE once the peer has acknowledged that PSN. */
void chime_mana_ask(mana_qp_t *qp, uint32_t shifted_psn);

/* Returns whether sends_done has grown. */
bool chime_mana_acknowledged(mana_qp_t *qp, const mana_cqe_t *entry);

enum ibv_wc_status chime_mana_status(uint32_t error_code);

void chime_mana_cq_turn(mana_cq_t *cq);
void chime_mana_cq_overflowed(mana_cq_t *cq) CHIME_COLD;
bool chime_mana_cq_arm(chime_cq_t *base);

CHIME_INLINE mana_qp_t *mana_qp(chime_qp_t *qp)
{
    return (mana_qp_t *)qp;
}

CHIME_INLINE mana_cq_t *mana_cq(chime_cq_t *cq)
{
    return (mana_cq_t *)cq;
}

CHIME_INLINE uint32_t mana_position(const mana_queue_t *queue)
{
    return chime_field_get(MANA_DOORBELL_POSITION, queue->doorbell);
}

CHIME_INLINE void *mana_at(const mana_queue_t *queue, uint32_t position)
{
    return queue->ring + (position & queue->mask);
}

/* Two doorbells that lingered together could merge into one, as they share their addresses. */
CHIME_INLINE void mana_ring_now(volatile __le64 *doorbell, uint64_t value)
{
    chime_mmio_write64(doorbell, value);
    /* The doorbell, out of the write-combining buffer before the next one. */
    chime_write_combining_barrier();
    chime_step_device(doorbell, value);
}

CHIME_INLINE void mana_ring(volatile __le64 *doorbell, uint64_t value)
{
    /* The queue's entries, before the doorbell that sends the device to them. */
    chime_write_combining_barrier();
    mana_ring_now(doorbell, value);
}

CHIME_INLINE void mana_ring_send_queue(mana_qp_t *qp)
{
    qp->send_unrung = false;
    mana_ring(&qp->doorbells->send, qp->send.doorbell);
}

CHIME_INLINE void mana_send_ring(chime_qp_t *qp)
{
    if (mana_qp(qp)->send_unrung) {
        mana_ring_send_queue(mana_qp(qp));
    }
}

CHIME_INLINE mana_rqe_t *mana_add_receive(mana_queue_t *queue, uint64_t flags, mana_sge_t buffer)
{
    mana_rqe_t *rqe = (mana_rqe_t *)mana_at(queue, mana_position(queue));

    queue->doorbell +=
        chime_field(MANA_DOORBELL_POSITION, sizeof(*rqe)) + chime_field(MANA_DOORBELL_COUNT, 1);
    /* The fields that are not written stay zero from lap to lap. */
    rqe->dma_high = (flags | chime_field(MANA_DMA_SGES, 1) |
                     chime_field(MANA_DMA_HEAD_WORDS, MANA_RECV_HEAD_WORDS)) >>
                    32;
    rqe->buffer = buffer;
    return rqe;
}

CHIME_INLINE void mana_ring_receives(const mana_qp_t *qp, mana_queue_t *queue)
{
    uint64_t value = queue->doorbell;

    queue->doorbell = value & ~MANA_DOORBELL_COUNT;
    mana_ring(&qp->doorbells->recv, value);
}

CHIME_INLINE void mana_post_recv(chime_qp_t *qp, void *buffer, uint32_t length, uint32_t lkey)
{
    mana_add_receive(&mana_qp(qp)->recv, 0, (mana_sge_t){(uintptr_t)buffer, lkey, length});
}

CHIME_INLINE void mana_recv_ring(chime_qp_t *base)
{
    mana_qp_t *qp = mana_qp(base);

    if (qp->recv.doorbell & MANA_DOORBELL_COUNT) {
        mana_ring_receives(qp, &qp->recv);
    }
}

CHIME_INLINE uint32_t mana_control(const chime_wr_t *wr)
{
    uint32_t opcode = MANA_OP_READ;

    if (wr->opcode == CHIME_WR_SEND) {
        opcode = MANA_OP_SEND;
    } else if (wr->opcode == CHIME_WR_WRITE) {
        opcode = MANA_OP_WRITE;
    }
    return opcode | ((wr->flags & CHIME_WR_FENCE) ? MANA_SEND_FENCE : 0) |
           ((wr->flags & CHIME_WR_SIGNAL) ? MANA_SEND_SIGNAL : 0);
}

/* Takes `size` bytes of the ring and PSNs for `length`, and rings unless more are coming. */
CHIME_INLINE void mana_commit(mana_qp_t *qp, const chime_wr_t *wr, unsigned size, uint32_t length)
{
    uint32_t start = mana_position(&qp->send);
    uint32_t last_psn = qp->next_psn + ((length - 1) >> qp->mtu_shift << MANA_SEND_PSN_SHIFT);
    bool must_ask = false;

    qp->next_psn = last_psn + (1 << MANA_SEND_PSN_SHIFT);
    qp->send.doorbell += chime_field(MANA_DOORBELL_POSITION, size);
    if (wr->flags & CHIME_WR_SIGNAL) {
        qp->signals[qp->signals_posted++ % MANA_MAX_DEPTH] =
            (mana_signal_t){last_psn, qp->base.sends_posted, start + size};
        must_ask = !qp->asked;
        qp->asked = true;
    }

    /* The WQE, before the trailer that lets the firmware read it. */
    chime_to_device_barrier();
    qp->trailer->newest = start / MANA_UNIT;

    if (wr->flags & CHIME_WR_MORE) {
        qp->send_unrung = true;
    } else {
        mana_ring_send_queue(qp);
    }
    if (must_ask) {
        chime_mana_ask(qp, last_psn);
    }
}

CHIME_INLINE mana_sge_t *mana_sge_slot(const mana_qp_t *qp, uint32_t start, unsigned slot)
{
    return (mana_sge_t *)mana_at(&qp->send, start + sizeof(mana_wqe_t) + slot * sizeof(mana_sge_t));
}

CHIME_INLINE void mana_post_gather(chime_qp_t *base, const chime_wr_t *wr,
                                   const struct ibv_sge *sges, unsigned count)
{
    mana_qp_t *qp = mana_qp(base);
    uint32_t length = 0, start;
    unsigned slots = 0;
    mana_sge_t *last;
    mana_wqe_t *wqe;

    if (wr->opcode == CHIME_WR_READ) {
        length = sges->length;
        mana_add_receive(&qp->read, MANA_DMA_CHECK_NUMBER,
                         (mana_sge_t){sges->addr, sges->lkey, length})
            ->first_psn = qp->next_psn >> MANA_SEND_PSN_SHIFT;
        mana_ring_receives(qp, &qp->read);
    }

    start = mana_position(&qp->send);
    last = mana_sge_slot(qp, start, 0);
    if (wr->opcode == CHIME_WR_READ) {
        /* No list may be empty, and an address may not be zero. */
        *last = (mana_sge_t){.address = 1};
        slots = 1;
    } else {
        for (unsigned i = 0; i < count; ++i) {
            last = mana_sge_slot(qp, start, slots++);
            *last = (mana_sge_t){sges[i].addr, sges[i].lkey, sges[i].length};
            length += sges[i].length;
        }
    }
    if (slots % 2 != 0) {
        last[1] = (mana_sge_t){0};
    }

    wqe = (mana_wqe_t *)mana_at(&qp->send, start);
    wqe->dma = qp->send_dma | chime_field(MANA_DMA_PADDING_SGES, slots % 2) |
               chime_field(MANA_DMA_SGES, slots + slots % 2) |
               chime_field(MANA_DMA_HEAD_WORDS, MANA_SEND_HEAD_WORDS) |
               (wr->opcode == CHIME_WR_SEND ? MANA_DMA_CHECK_NUMBER : 0);
    wqe->control = qp->next_psn | mana_control(wr);
    wqe->message_number = ++base->sends_posted & MANA_SEQUENCE_NUMBER;
    if (wr->opcode == CHIME_WR_SEND) {
        wqe->send.immediate = 0;
        wqe->send.reserved = 0;
    } else {
        wqe->remote.address_high = wr->remote_address >> 32;
        wqe->remote.address_low = (uint32_t)wr->remote_address;
        wqe->remote.key = wr->rkey;
        wqe->remote.length = length;
    }
    mana_commit(qp, wr, sizeof(*wqe) + (slots + slots % 2) * sizeof(mana_sge_t), length);
}

/* The lap's field is made relative to ours: 0 once the entry is written, and -1 until then. */
CHIME_INLINE uint32_t mana_next_origin(const mana_cq_t *cq)
{
    return __atomic_load_n(&cq->next->origin, __ATOMIC_RELAXED) - cq->lap;
}

CHIME_INLINE bool mana_is_empty(chime_cq_t *cq)
{
    return mana_next_origin(mana_cq(cq)) >= MANA_CQE_LAP;
}

CHIME_INLINE chime_cqe_kind_t mana_poll(chime_cq_t *base, chime_cqe_t *cqe)
{
    mana_cq_t *cq = mana_cq(base);

    for (;;) {
        const mana_cqe_t *entry = cq->next;
        uint32_t origin = mana_next_origin(cq);
        mana_qp_t *qp;
        uint8_t type;

        if (origin & MANA_CQE_LAP) {
            if (chime_unlikely(origin < MANA_CQE_LAP)) {
                chime_mana_cq_overflowed(cq);
            }
            return CHIME_CQE_NONE;
        }
        /* The lap, before the rest of the entry and the data that it announces. */
        chime_from_device_barrier();

        cq->next = entry + 1;
        if (chime_unlikely(entry + 1 == cq->turn)) {
            chime_mana_cq_turn(cq);
        }
        cqe->qp = chime_cq_find_qp(base, origin & (MANA_CQE_SEND_QUEUE | MANA_CQE_QUEUE_GROUP));
        if (chime_unlikely(cqe->qp == NULL)) {
            continue;
        }
        qp = mana_qp(cqe->qp);

        type = chime_field_get(MANA_CQE_TYPE, entry->header);
        if (chime_unlikely(type >= MANA_CQE_ACKNOWLEDGED)) {
            if (type == MANA_CQE_ERROR) {
                cqe->vendor_status = chime_field_get(MANA_CQE_ERROR_CODE, entry->header);
                cqe->status = chime_mana_status(cqe->vendor_status);
                return CHIME_CQE_FAILED;
            }
            if (type == MANA_CQE_ACKNOWLEDGED && chime_mana_acknowledged(qp, entry)) {
                return CHIME_CQE_SENT;
            }
        } else if (chime_likely(entry->position - qp->recv_done < MANA_UNIT)) {
            /* Like the vendor's provider, believe only a CQE for the oldest receive. */
            qp->recv_done += sizeof(mana_rqe_t);
            cqe->length = entry->length;
            return CHIME_CQE_RECEIVED;
        }
    }
}

/* The device does not wait for room in a CQ: it trusts that the CQ is large enough. */
CHIME_INLINE void mana_poll_end(chime_cq_t *cq)
{
}

static const chime_data_path_t chime_mana_data_path = {
    .always_inlines = false,
    .post_inline = NULL,
    .post_gather = mana_post_gather,
    .send_ring = mana_send_ring,
    .post_recv = mana_post_recv,
    .recv_ring = mana_recv_ring,
    .poll_begin = chime_direct_poll_begin,
    .is_empty = mana_is_empty,
    .poll = mana_poll,
    .poll_end = mana_poll_end,
};

#endif
