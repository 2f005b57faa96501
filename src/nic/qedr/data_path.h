/* SPDX-License-Identifier: BSD-3-Clause */
/* The qedr data path. Its doorbells are write-combining. */
#ifndef CHIME_NIC_QEDR_DATA_PATH_H
#define CHIME_NIC_QEDR_DATA_PATH_H

#include "base/barrier.h"
#include "nic/direct.h"
#include "nic/qedr/format.h"
#include "nic/qp_table.h"

#include <endian.h>

/* What the driver grants for pushing a WQE through the doorbell page: DPM. */
typedef struct {
    bool enhanced;   /* an inline WQE goes as a finished RoCE packet */
    bool legacy;     /* any other WQE goes as it is */
    bool always_ack; /* older firmware takes the ACK request for the signal */
    unsigned enhanced_limit;
    unsigned legacy_limit;
    unsigned flush_words; /* that the device takes in one bus transaction */
    volatile uint64_t *window;
    bool window_busy;
} qedr_dpm_t;

typedef struct {
    volatile void *address;
    __le64 *record; /* the last value, which the driver rings again if the device drops one */
    uint64_t icid;  /* as wide as the record */
} qedr_doorbell_t;

typedef struct {
    chime_qp_t base;

    /*
     * The next WQE is built at `next`: in the ring, or in `spare` where it might run over the
     * ring's end. Once `next` passes `last_whole`, chime_qedr_turn_ring() must set both anew.
     */
    qedr_wqe_t *next;
    const qedr_wqe_t *last_whole;
    uint8_t previous_units;
    bool send_unrung;
    qedr_doorbell_t send_doorbell;

    uint32_t recvs_posted;
    uint32_t recv_mask;
    qedr_rqe_t *recv_ring;
    qedr_doorbell_t recv_doorbell;
    volatile void *iwarp_doorbell; /* NULL on RoCE */

    qedr_dpm_t *dpm;

    uint32_t send_size;
    uint32_t spare_offset; /* where in the ring `spare` belongs */
    qedr_wqe_t spare;

    uint32_t handle;
    chime_pages_t rings;
    chime_pages_t send_record;
    chime_pages_t recv_record;
} qedr_qp_t;

/*
 * The device need not hear of each entry that was consumed, and a doorbell costs two fences. So
 * the ring is larger by a stride, and the doorbell is rung once in each.
 */
typedef struct {
    chime_cq_t base;

    const qedr_cqe_t *next;
    const qedr_cqe_t *stride_end;
    uint8_t valid_toggle;

    unsigned stride;
    uint32_t lap_start; /* how many entries came before this lap */
    uint64_t arm_flag;  /* repeated in every doorbell until the event comes */
    qedr_doorbell_t doorbell;

    uint32_t handle;
    chime_pages_t ring;
    chime_pages_t record;
} qedr_cq_t;

extern const chime_nic_ops_t chime_qedr_ops;

/* Moves a WQE from `spare` into the ring, and chooses where the next one is built. */
void chime_qedr_turn_ring(qedr_qp_t *qp);

/* Takes over from qedr_commit() for a WQE that found the send queue empty. */
void chime_qedr_commit_first(qedr_qp_t *qp, const qedr_wqe_t *wqe, bool more);

void chime_qedr_ring_cq(qedr_cq_t *cq, const qedr_cqe_t *first_unread);
void chime_qedr_end_stride(qedr_cq_t *cq);

enum ibv_wc_status chime_qedr_status(const qedr_cqe_t *entry);

CHIME_INLINE qedr_qp_t *qedr_qp(chime_qp_t *qp)
{
    return (qedr_qp_t *)qp;
}

CHIME_INLINE qedr_cq_t *qedr_cq(chime_cq_t *cq)
{
    return (qedr_cq_t *)cq;
}

/* Returns the doorbell's value for that count of WQEs, which may be rung from then on. */
CHIME_INLINE uint64_t qedr_record(const qedr_doorbell_t *doorbell, uint32_t count)
{
    uint64_t value = doorbell->icid | chime_field(QEDR_DOORBELL_COUNT, (uint16_t)count);

    /* The queue's entries, before a record that the driver may ring at any time. */
    chime_to_device_barrier();
    *doorbell->record = value;
    /* Both, before the doorbell that sends the device to them. */
    chime_write_combining_barrier();
    return value;
}

CHIME_INLINE void qedr_ring(volatile void *address, uint64_t value)
{
    chime_mmio_write32(address, value);
    /* Out of the CPU now, or another queue's store to this address could replace it. */
    chime_write_combining_barrier();
    chime_step_device(address, value);
}

CHIME_INLINE void qedr_ring_send_queue(qedr_qp_t *qp)
{
    qp->send_unrung = false;
    qedr_ring(qp->send_doorbell.address, qedr_record(&qp->send_doorbell, qp->base.sends_posted));
}

CHIME_INLINE void qedr_send_ring(chime_qp_t *qp)
{
    if (qedr_qp(qp)->send_unrung) {
        qedr_ring_send_queue(qedr_qp(qp));
    }
}

CHIME_INLINE void qedr_place(qedr_qp_t *qp)
{
    if (chime_unlikely((uintptr_t)qp->next > (uintptr_t)qp->last_whole)) {
        chime_qedr_turn_ring(qp);
    }
}

CHIME_INLINE void qedr_announce(qedr_qp_t *qp, bool more)
{
    if (more) {
        qp->send_unrung = true;
    } else {
        qedr_ring_send_queue(qp);
    }
}

CHIME_INLINE uint8_t qedr_opcode(const chime_wr_t *wr)
{
    switch (wr->opcode) {
    case CHIME_WR_SEND:
        return QEDR_OP_SEND;
    case CHIME_WR_WRITE:
        return QEDR_OP_WRITE;
    case CHIME_WR_READ:
        return QEDR_OP_READ;
    case CHIME_WR_FETCH_ADD:
        return QEDR_OP_FETCH_ADD;
    default:
        return QEDR_OP_COMPARE_SWAP;
    }
}

CHIME_INLINE void qedr_set_head(qedr_qp_t *qp, qedr_wqe_t *wqe, const chime_wr_t *wr,
                                uint32_t length, uint8_t flags)
{
    bool remote = wr->opcode != CHIME_WR_SEND;
    uint32_t opcode_and_flags;

    flags |= ((wr->flags & CHIME_WR_SIGNAL) ? QEDR_WQE_SIGNAL : 0) |
             ((wr->flags & CHIME_WR_FENCE) ? QEDR_WQE_FENCE : 0);
    opcode_and_flags = qedr_opcode(wr) | flags << 8;

    wqe->length = length;
    /* With the two counts of units after them: x86 stores a 16-bit constant in two steps. */
    memcpy((char *)wqe + offsetof(qedr_wqe_t, opcode), &opcode_and_flags, sizeof(opcode_and_flags));
    wqe->previous_units = qp->previous_units;
    wqe->remote_address = remote ? wr->remote_address : 0;
    wqe->rkey = remote ? wr->rkey : 0;
    wqe->reserved = 0;
}

CHIME_INLINE void qedr_commit(qedr_qp_t *qp, qedr_wqe_t *wqe, const chime_wr_t *wr, size_t units)
{
    uint32_t earlier = qp->base.sends_posted++;

    wqe->units = qp->previous_units = units;
    qp->next = (qedr_wqe_t *)((char *)wqe + units * QEDR_UNIT);

    if (chime_unlikely(earlier == qp->base.sends_done) && qp->base.cq->nic->caps.push) {
        chime_qedr_commit_first(qp, wqe, wr->flags & CHIME_WR_MORE);
    } else {
        qedr_place(qp);
        qedr_announce(qp, wr->flags & CHIME_WR_MORE);
    }
}

/* One to seven bytes, as the start of a word of zeros. */
CHIME_INLINE uint64_t qedr_load_partial(const uint8_t *from, unsigned count)
{
    uint32_t first, last;

    if (count < sizeof(first)) {
        return from[0] | from[count / 2] << (count / 2 * 8) | from[count - 1] << ((count - 1) * 8);
    }
    memcpy(&first, from, sizeof(first));
    memcpy(&last, from + count - sizeof(last), sizeof(last));
    return first | (uint64_t)last << ((count - sizeof(last)) * 8);
}

CHIME_INLINE void qedr_post_inline(chime_qp_t *base, const chime_wr_t *wr,
                                   const chime_inline_t *data)
{
    qedr_qp_t *qp = qedr_qp(base);
    qedr_wqe_t *wqe = qp->next;
    unsigned length = chime_inline_length(data);
    const uint8_t *bytes = (const uint8_t *)data->bytes;
    __be64 *rest = wqe->data + data->word_count;
    size_t whole = data->byte_count / sizeof(uint64_t);
    unsigned partial = data->byte_count % sizeof(uint64_t);

    qedr_set_head(qp, wqe, wr, length, data->word_count != 0 || length != 0 ? QEDR_WQE_INLINE : 0);
    for (unsigned i = 0; i < data->word_count; ++i) {
        wqe->data[i] = htobe64(data->words[i]);
    }
    for (size_t i = 0; i < whole; ++i) {
        rest[i] = htobe64(chime_load64(bytes + i * sizeof(uint64_t)));
    }
    if (partial != 0) {
        rest[whole] = htobe64(qedr_load_partial(bytes + whole * sizeof(uint64_t), partial));
    }
    qedr_commit(qp, wqe, wr, (length + (QEDR_HEAD_UNITS + 1) * QEDR_UNIT - 1) / QEDR_UNIT);
}

CHIME_INLINE qedr_sge_t qedr_sge(const struct ibv_sge *sge)
{
    return (qedr_sge_t){sge->length, sge->addr, sge->lkey};
}

CHIME_INLINE void qedr_post_gather(chime_qp_t *base, const chime_wr_t *wr,
                                   const struct ibv_sge *sges, unsigned count)
{
    qedr_qp_t *qp = qedr_qp(base);
    qedr_wqe_t *wqe = qp->next;
    uint32_t length = 0;

    if (wr->opcode == CHIME_WR_FETCH_ADD || wr->opcode == CHIME_WR_COMPARE_SWAP) {
        if (wr->opcode == CHIME_WR_COMPARE_SWAP) {
            wqe->atomic.compare = wr->compare;
        }
        wqe->atomic.operand = wr->operand;
        wqe->atomic.result = qedr_sge(sges);
        qedr_set_head(qp, wqe, wr, sizeof(uint64_t), 0);
        qedr_commit(qp, wqe, wr, QEDR_ATOMIC_UNITS);
        return;
    }

    for (unsigned i = 0; i < count; ++i) {
        wqe->sges[i] = qedr_sge(&sges[i]);
        length += sges[i].length;
    }
    qedr_set_head(qp, wqe, wr, length, 0);
    qedr_commit(qp, wqe, wr, QEDR_HEAD_UNITS + count);
}

CHIME_INLINE void qedr_post_recv(chime_qp_t *base, void *buffer, uint32_t length, uint32_t lkey)
{
    qedr_qp_t *qp = qedr_qp(base);

    qp->recv_ring[qp->recvs_posted++ & qp->recv_mask] = (qedr_rqe_t){
        (uintptr_t)buffer, length, lkey | (uint32_t)chime_field(QEDR_RQE_SGE_COUNT, 1)};
}

/* One doorbell may stand for many receives, as the one after INIT to RTR does in any driver. */
CHIME_INLINE void qedr_recv_ring(chime_qp_t *base)
{
    qedr_qp_t *qp = qedr_qp(base);

    qedr_ring(qp->recv_doorbell.address, qedr_record(&qp->recv_doorbell, qp->recvs_posted));
    if (qp->iwarp_doorbell != NULL) {
        qedr_ring(qp->iwarp_doorbell, qp->recv_doorbell.icid | QEDR_DOORBELL_IWARP_POSTED);
    }
}

CHIME_INLINE bool qedr_cqe_is_ready(const qedr_cq_t *cq)
{
    return !((__atomic_load_n(&cq->next->flags, __ATOMIC_RELAXED) ^ cq->valid_toggle) &
             QEDR_CQE_TOGGLE);
}

CHIME_INLINE bool qedr_is_empty(chime_cq_t *cq)
{
    return !qedr_cqe_is_ready(qedr_cq(cq));
}

CHIME_INLINE chime_cqe_kind_t qedr_poll(chime_cq_t *base, chime_cqe_t *cqe)
{
    qedr_cq_t *cq = qedr_cq(base);
    const qedr_cqe_t *entry;

    do {
        if (!qedr_cqe_is_ready(cq)) {
            return CHIME_CQE_NONE;
        }
        /* The toggle bit, before the rest of the entry and the data that it announces. */
        chime_from_device_barrier();

        entry = cq->next++;
        if (chime_unlikely(cq->next == cq->stride_end)) {
            chime_qedr_end_stride(cq);
        }
        cqe->qp = chime_cq_find_qp(base, entry->cookie);
    } while (chime_unlikely(cqe->qp == NULL));

    if (chime_unlikely(entry->status != 0)) {
        cqe->status = chime_qedr_status(entry);
        cqe->vendor_status = entry->status;
        return CHIME_CQE_FAILED;
    }

    if (!(entry->flags & QEDR_CQE_RESPONDER)) {
        cqe->qp->sends_done += (uint16_t)(entry->sends_done - cqe->qp->sends_done);
        return CHIME_CQE_SENT;
    }

    cqe->length = entry->length;
    return CHIME_CQE_RECEIVED;
}

CHIME_INLINE void qedr_poll_end(chime_cq_t *cq)
{
}

static const chime_data_path_t chime_qedr_data_path = {
    .always_inlines = true,
    .post_inline = qedr_post_inline,
    .post_gather = qedr_post_gather,
    .send_ring = qedr_send_ring,
    .post_recv = qedr_post_recv,
    .recv_ring = qedr_recv_ring,
    .poll_begin = chime_direct_poll_begin,
    .is_empty = qedr_is_empty,
    .poll = qedr_poll,
    .poll_end = qedr_poll_end,
};

#endif
