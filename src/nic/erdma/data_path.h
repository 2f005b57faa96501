/* SPDX-License-Identifier: BSD-3-Clause */
/* The erdma data path. Its doorbell pages are uncached. */
#ifndef CHIME_NIC_ERDMA_DATA_PATH_H
#define CHIME_NIC_ERDMA_DATA_PATH_H

#include "base/barrier.h"
#include "base/copy.h"
#include "nic/direct.h"
#include "nic/erdma/format.h"
#include "nic/qp_table.h"

#include <endian.h>

typedef struct {
    chime_qp_t base;

    char *send_ring;
    uint32_t send_mask;  /* in bytes */
    uint16_t send_index; /* in units */
    bool send_unrung;
    uint64_t qpn_field; /* the same bits in a WQE's header and a receive's */
    volatile void *send_doorbell;
    erdma_qp_record_t *record;
    uint32_t *sends_through;   /* by a signalled WQE's first unit: sends_done once it completes */
    uint16_t unreported_index; /* the first unit that a new CQE can name */

    erdma_rqe_t *recv_ring;
    uint32_t recv_mask;
    uint16_t recv_index;
    volatile void *recv_doorbell;

    uint32_t handle;
    unsigned direct_slot; /* among the context's own; 0 for none */
    chime_pages_t pages;
} erdma_qp_t;

typedef struct {
    chime_cq_t base;

    const erdma_cqe_t *next;
    const erdma_cqe_t *end;
    uint8_t valid_owner;
    uint32_t laps;

    uint32_t number;
    uint32_t handle;
    uint8_t arm_count;
    uint8_t event_count;
    volatile void *doorbell;
    __le64 *record;
    chime_pages_t pages;
} erdma_cq_t;

extern const chime_nic_ops_t chime_erdma_ops;

enum ibv_wc_status chime_erdma_status(uint8_t syndrome);

/* Inline data for a WQE that runs over the end of the ring. */
void chime_erdma_copy_wrapped(erdma_qp_t *qp, uint32_t offset, const void *bytes, unsigned count);

bool chime_erdma_cpu_can_push(void);

/* Rings, after handing the device the newest WQE directly if it is the only one outstanding. */
void chime_erdma_push_and_ring(erdma_qp_t *qp);

CHIME_INLINE erdma_qp_t *erdma_qp(chime_qp_t *qp)
{
    return (erdma_qp_t *)qp;
}

CHIME_INLINE erdma_cq_t *erdma_cq(chime_cq_t *cq)
{
    return (erdma_cq_t *)cq;
}

CHIME_INLINE uint32_t erdma_next_offset(const erdma_qp_t *qp)
{
    return (qp->send_index * ERDMA_UNIT) & qp->send_mask;
}

CHIME_INLINE void *erdma_send_at(const erdma_qp_t *qp, uint32_t offset)
{
    return qp->send_ring + (offset & qp->send_mask);
}

CHIME_INLINE void erdma_ring(volatile void *doorbell, __le64 *record, uint64_t value)
{
    *record = value;
    /* The queue's entries and the record, before the doorbell that sends the device to them. */
    chime_to_device_barrier();
    chime_doorbell64(doorbell, value);
}

CHIME_INLINE void erdma_ring_send_index(erdma_qp_t *qp)
{
    erdma_ring(qp->send_doorbell, &qp->record->send, qp->qpn_field | qp->send_index);
}

CHIME_INLINE void erdma_ring_send_queue(erdma_qp_t *qp)
{
    qp->send_unrung = false;
    if (chime_unlikely(qp->base.pushes)) {
        chime_erdma_push_and_ring(qp);
    } else {
        erdma_ring_send_index(qp);
    }
}

CHIME_INLINE void erdma_send_ring(chime_qp_t *qp)
{
    if (erdma_qp(qp)->send_unrung) {
        erdma_ring_send_queue(erdma_qp(qp));
    }
}

CHIME_INLINE uint64_t erdma_opcode(const chime_wr_t *wr)
{
    switch (wr->opcode) {
    case CHIME_WR_SEND:
        return ERDMA_OP_SEND;
    case CHIME_WR_WRITE:
        return ERDMA_OP_WRITE;
    case CHIME_WR_READ:
        return ERDMA_OP_READ;
    case CHIME_WR_FETCH_ADD:
        return ERDMA_OP_FETCH_ADD;
    default:
        return ERDMA_OP_COMPARE_SWAP;
    }
}

/* Writes the header of a WQE of `size` bytes, and rings unless more are coming. */
CHIME_INLINE void erdma_commit(erdma_qp_t *qp, erdma_wqe_t *wqe, const chime_wr_t *wr,
                               unsigned size, uint64_t header)
{
    uint64_t more_units = (size - 1) / ERDMA_UNIT;

    chime_assume(more_units <= chime_field_get(ERDMA_WQE_MORE_UNITS, UINT64_MAX));
    ++qp->base.sends_posted;
    if (wr->flags & CHIME_WR_SIGNAL) {
        qp->sends_through[erdma_next_offset(qp) / ERDMA_UNIT] = qp->base.sends_posted;
        header |= ERDMA_WQE_SIGNAL;
    }
    header |= (wr->flags & CHIME_WR_FENCE) ? ERDMA_WQE_FENCE : 0;

    qp->send_index += more_units + 1;
    wqe->header = header | chime_field(ERDMA_WQE_OPCODE, erdma_opcode(wr)) |
                  chime_field(ERDMA_WQE_MORE_UNITS, more_units) | qp->qpn_field | qp->send_index;

    if (wr->flags & CHIME_WR_MORE) {
        qp->send_unrung = true;
    } else {
        erdma_ring_send_queue(qp);
    }
}

CHIME_INLINE void erdma_set_sink(erdma_wqe_t *wqe, uint64_t address, uint32_t key)
{
    wqe->sink.key = key;
    wqe->sink.address_low = (uint32_t)address;
    wqe->sink.address_high = address >> 32;
}

/* Fills the start of a SEND or a WRITE, and returns its size. */
CHIME_INLINE unsigned erdma_set_head(erdma_wqe_t *wqe, const chime_wr_t *wr, uint32_t length)
{
    wqe->immediate = 0;
    wqe->length = length;
    if (wr->opcode == CHIME_WR_SEND) {
        return ERDMA_SEND_HEAD_SIZE;
    }
    erdma_set_sink(wqe, wr->remote_address, wr->rkey);
    return sizeof(*wqe);
}

CHIME_INLINE void erdma_post_inline(chime_qp_t *base, const chime_wr_t *wr,
                                    const chime_inline_t *data)
{
    erdma_qp_t *qp = erdma_qp(base);
    unsigned length = chime_inline_length(data);
    uint32_t start = erdma_next_offset(qp);
    erdma_wqe_t *wqe = (erdma_wqe_t *)(qp->send_ring + start);
    unsigned size = erdma_set_head(wqe, wr, length);

    for (unsigned i = 0; i < data->word_count; ++i, size += sizeof(uint64_t)) {
        chime_store64(size < ERDMA_UNIT ? (char *)wqe + size : erdma_send_at(qp, start + size),
                      data->words[i]);
    }
    if (chime_likely(start + size + data->byte_count <= qp->send_mask)) {
        chime_copy_short((char *)wqe + size, data->bytes, data->byte_count);
    } else {
        chime_erdma_copy_wrapped(qp, start + size, data->bytes, data->byte_count);
    }
    erdma_commit(qp, wqe, wr, size + data->byte_count,
                 ERDMA_WQE_INLINE | chime_field(ERDMA_WQE_COUNT, length));
}

CHIME_INLINE void erdma_post_gather(chime_qp_t *base, const chime_wr_t *wr,
                                    const struct ibv_sge *sges, unsigned count)
{
    erdma_qp_t *qp = erdma_qp(base);
    uint32_t start = erdma_next_offset(qp);
    erdma_wqe_t *wqe = (erdma_wqe_t *)(qp->send_ring + start);
    erdma_sge_t *entry = (erdma_sge_t *)erdma_send_at(qp, start + ERDMA_UNIT);
    uint32_t length = 0;
    unsigned size;

    if (wr->opcode == CHIME_WR_READ) {
        wqe->length = sges->length;
        erdma_set_sink(wqe, sges->addr, sges->lkey);
        *entry = (erdma_sge_t){wr->remote_address, sges->length, wr->rkey};
        erdma_commit(qp, wqe, wr, sizeof(*wqe) + sizeof(*entry), 0);
        return;
    }

    if (wr->opcode == CHIME_WR_FETCH_ADD || wr->opcode == CHIME_WR_COMPARE_SWAP) {
        wqe->atomic.operand = wr->operand;
        if (wr->opcode == CHIME_WR_COMPARE_SWAP) {
            wqe->atomic.compare = wr->compare;
        }
        entry[0].address = wr->remote_address;
        entry[0].key = wr->rkey;
        entry[1] = (erdma_sge_t){sges->addr, sges->length, sges->lkey};
        erdma_commit(qp, wqe, wr, sizeof(*wqe) + 2 * sizeof(*entry), 0);
        return;
    }

    for (unsigned i = 0; i < count; ++i) {
        length += sges[i].length;
    }
    size = erdma_set_head(wqe, wr, length);
    for (unsigned i = 0; i < count; ++i, size += sizeof(*entry)) {
        entry = (erdma_sge_t *)erdma_send_at(qp, start + size);
        *entry = (erdma_sge_t){sges[i].addr, sges[i].length, sges[i].lkey};
    }
    /* A half-filled unit ends in the QPN. The vendor's provider does this, and gives no reason. */
    if (size % ERDMA_UNIT != 0) {
        entry[1].key = base->number;
    }
    erdma_commit(qp, wqe, wr, size, chime_field(ERDMA_WQE_COUNT, count));
}

/* Rings for each receive: no driver or provider lets one doorbell stand for several. */
CHIME_INLINE void erdma_post_recv(chime_qp_t *base, void *buffer, uint32_t length, uint32_t lkey)
{
    erdma_qp_t *qp = erdma_qp(base);
    erdma_rqe_t *rqe = &qp->recv_ring[qp->recv_index & qp->recv_mask];
    uint64_t header = qp->qpn_field | ++qp->recv_index;

    rqe->header = header;
    rqe->buffer = (erdma_sge_t){(uintptr_t)buffer, length, lkey};
    erdma_ring(qp->recv_doorbell, &qp->record->recv, header);
}

CHIME_INLINE void erdma_recv_ring(chime_qp_t *qp)
{
}

CHIME_INLINE bool erdma_cqe_is_ready(const erdma_cq_t *cq)
{
    return (__atomic_load_n(&cq->next->owner, __ATOMIC_RELAXED) & ERDMA_CQE_OWNER) ==
           cq->valid_owner;
}

CHIME_INLINE bool erdma_is_empty(chime_cq_t *cq)
{
    return !erdma_cqe_is_ready(erdma_cq(cq));
}

CHIME_INLINE chime_cqe_kind_t erdma_poll(chime_cq_t *base, chime_cqe_t *cqe)
{
    erdma_cq_t *cq = erdma_cq(base);
    const erdma_cqe_t *entry;

    do {
        if (!erdma_cqe_is_ready(cq)) {
            return CHIME_CQE_NONE;
        }
        /* The owner bit, before the rest of the entry and the data that it announces. */
        chime_from_device_barrier();

        entry = cq->next++;
        if (chime_unlikely(cq->next == cq->end)) {
            cq->next = (const erdma_cqe_t *)cq->pages.address;
            cq->valid_owner ^= ERDMA_CQE_OWNER;
            ++cq->laps;
        }
        /* The QP's key is its number as the entry has it, unconverted. */
        cqe->qp = chime_cq_find_qp(base, entry->qpn);
    } while (chime_unlikely(cqe->qp == NULL));

    if (chime_unlikely(entry->syndrome != 0)) {
        cqe->status = chime_erdma_status(entry->syndrome);
        cqe->vendor_status = entry->syndrome;
        return CHIME_CQE_FAILED;
    }

    if (entry->queue == ERDMA_CQE_SEND_QUEUE) {
        erdma_qp_t *qp = erdma_qp(cqe->qp);
        uint16_t index = be32toh(entry->index);

        /* Like the vendor's provider, believe no CQE that repeats an earlier one or lags it. */
        if (chime_likely((int16_t)(index - qp->unreported_index) >= 0)) {
            qp->unreported_index = index + 1;
            qp->base.sends_done = qp->sends_through[index & qp->send_mask / ERDMA_UNIT];
        }
        return CHIME_CQE_SENT;
    }

    cqe->length = be32toh(entry->length);
    return CHIME_CQE_RECEIVED;
}

/* The device is never told what was consumed: it trusts that the CQ is large enough. */
CHIME_INLINE void erdma_poll_end(chime_cq_t *cq)
{
}

static const chime_data_path_t chime_erdma_data_path = {
    .always_inlines = true,
    .post_inline = erdma_post_inline,
    .post_gather = erdma_post_gather,
    .send_ring = erdma_send_ring,
    .post_recv = erdma_post_recv,
    .recv_ring = erdma_recv_ring,
    .poll_begin = chime_direct_poll_begin,
    .is_empty = erdma_is_empty,
    .poll = erdma_poll,
    .poll_end = erdma_poll_end,
};

#endif
