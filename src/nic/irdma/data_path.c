/* SPDX-License-Identifier: BSD-3-Clause */
/* The rarer turns of the irdma data path: padding, new pages, pushing and errors. */
#include "nic/irdma/data_path.h"

#define PAGE_QUANTA  (IRDMA_PAGE_SIZE / IRDMA_QUANTUM)
#define CHUNK_QUANTA (IRDMA_CHUNK / IRDMA_QUANTUM)

/*
 * Only to an empty queue, where it saves the device a read. A device that drops a push reads the
 * WQE from the ring, and wants ordinary doorbells until the queue is empty: as it then gets.
 */
static bool pushes_now(const irdma_qp_t *qp, bool more)
{
    /* The WQE has been counted. */
    return qp->base.sends_posted - qp->base.sends_done == 1 && !more;
}

CHIME_INLINE void push(irdma_qp_t *qp, const irdma_wqe_t *wqe, unsigned quanta)
{
    char *to = (char *)qp->push_windows.address + qp->push_offset + (uintptr_t)wqe % IRDMA_CHUNK;
    uint32_t chunk = (wqe - qp->send.start) / CHUNK_QUANTA;
    uint32_t value = chime_field(IRDMA_PUSH_DOORBELL_CHUNK, chunk) | qp->base.number;
    volatile void *doorbell = (char *)qp->push_doorbells.address + qp->push_offset;

    /* The ring's copy and the data that it points to, before stores that could overtake them. */
    chime_write_combining_barrier();
    for (const irdma_wqe_t *end = wqe + quanta; wqe != end; ++wqe, to += sizeof(*wqe)) {
#pragma GCC unroll 4
        for (size_t offset = 0; offset < sizeof(*wqe); offset += sizeof(uint64_t)) {
            chime_mmio_write64(to + offset, chime_load64((const char *)wqe + offset));
        }
    }
    /* The window's bytes, before the doorbell that tells the device to take them. */
    chime_write_combining_barrier();
    chime_doorbell32(doorbell, value);
}

void chime_irdma_publish_pushable(irdma_qp_t *qp, irdma_wqe_t *wqe, uint64_t header, bool more)
{
    irdma_publish(wqe, header | IRDMA_WQE_PUSH);
    if (pushes_now(qp, more)) {
        push(qp, wqe, qp->send.next - wqe);
    } else {
        irdma_ring_unless_more(qp, more);
    }
}

static void pad_chunk(irdma_qp_t *qp, bool pushing)
{
    irdma_wqe_t *first = qp->send.next;
    unsigned count = CHUNK_QUANTA - (uintptr_t)first % IRDMA_CHUNK / IRDMA_QUANTUM;

    qp->send.next += count;
    for (irdma_wqe_t *nop = first; nop != qp->send.next; ++nop) {
        memset(nop, 0, offsetof(irdma_wqe_t, header));
        irdma_publish(nop, chime_field(IRDMA_WQE_OPCODE, IRDMA_OP_NOP) | qp->send.valid);
    }
    if (pushing) {
        push(qp, first, count);
    }
}

/* The device reads ahead, and could take the last lap's inline data for valid bits. */
static void invalidate_page_ahead(irdma_ring_t *ring)
{
    irdma_ring_t ahead = *ring;

    ahead.next += PAGE_QUANTA;
    irdma_wrap(&ahead);
    memset(ahead.next, ahead.valid ? 0 : UINT8_MAX, IRDMA_PAGE_SIZE);
}

static irdma_wqe_t *place_wqe(irdma_qp_t *qp, const chime_wr_t *wr, unsigned quanta,
                              uint32_t length)
{
    irdma_wqe_t *wqe;

    ++qp->base.sends_posted;
    if (!irdma_fits_chunk(qp->send.next, quanta)) {
        pad_chunk(qp, length < qp->push_below && pushes_now(qp, wr->flags & CHIME_WR_MORE));
    }
    if ((uintptr_t)qp->send.next % IRDMA_PAGE_SIZE == 0) {
        irdma_wrap(&qp->send);
        invalidate_page_ahead(&qp->send);
    }
    wqe = qp->send.next;
    irdma_take_quanta(qp, wqe, wr, quanta);
    return wqe;
}

void chime_irdma_post_inline(irdma_qp_t *qp, const chime_wr_t *wr, const chime_inline_t *data)
{
    unsigned length = chime_inline_length(data);
    irdma_wqe_t *wqe = place_wqe(qp, wr, irdma_inline_quanta(length), length);

    irdma_commit(qp, wqe, wr, length, irdma_build_inline(wqe, qp->send.valid, wr, data));
}

void chime_irdma_post_gather(irdma_qp_t *qp, const chime_wr_t *wr, const struct ibv_sge *sges,
                             unsigned count)
{
    uint32_t length = irdma_gather_length(sges, count);
    irdma_wqe_t *wqe = place_wqe(qp, wr, irdma_gather_quanta(wr, count), length);

    irdma_commit(qp, wqe, wr, length,
                 irdma_build_gather(wqe, qp->send.valid, wr, sges, count, qp->counts_filler));
}

void chime_irdma_post_datagram(chime_qp_t *base, const chime_destination_t *to,
                               const struct ibv_sge *sge, unsigned flags)
{
    const chime_wr_t wr = {.opcode = CHIME_WR_SEND, .flags = flags};
    irdma_qp_t *qp = irdma_qp(base);
    irdma_wqe_t *wqe = place_wqe(qp, &wr, 1, sge->length);
    uint64_t header = irdma_build_gather(wqe, qp->send.valid, &wr, sge, 1, qp->counts_filler);

    /* One that is lost has a CQE, signalled or not. */
    qp->sends_through[wqe - qp->send.start] = base->sends_posted;
    wqe->remote_address = chime_field(IRDMA_DESTINATION_QP, to->qp_number) |
                          chime_field(IRDMA_DESTINATION_QKEY, to->qkey);
    irdma_commit(qp, wqe, &wr, sge->length, header | chime_field(IRDMA_WQE_AH, to->ah->number));
}

enum ibv_wc_status chime_irdma_status(uint64_t cqe_status)
{
    static const enum ibv_wc_status causes[] = {
        IBV_WC_FATAL_ERR,     IBV_WC_WR_FLUSH_ERR, IBV_WC_LOC_PROT_ERR,    IBV_WC_REM_ACCESS_ERR,
        IBV_WC_LOC_QP_OP_ERR, IBV_WC_REM_OP_ERR,   IBV_WC_LOC_LEN_ERR,     IBV_WC_FATAL_ERR,
        IBV_WC_RETRY_EXC_ERR, IBV_WC_MW_BIND_ERR,  IBV_WC_REM_INV_REQ_ERR, IBV_WC_RNR_RETRY_EXC_ERR,
    };
    uint64_t cause = chime_field_get(IRDMA_CQE_MINOR_ERROR, cqe_status);

    if (chime_field_get(IRDMA_CQE_MAJOR_ERROR, cqe_status) != IRDMA_MAJOR_ERROR_FLUSH) {
        return IBV_WC_GENERAL_ERR;
    }
    return cause < CHIME_COUNT_OF(causes) ? causes[cause] : IBV_WC_FATAL_ERR;
}
