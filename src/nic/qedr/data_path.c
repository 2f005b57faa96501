/* SPDX-License-Identifier: BSD-3-Clause */
/* The rare turns of the qedr data path. */
#include "nic/qedr/data_path.h"

void chime_qedr_turn_ring(qedr_qp_t *qp)
{
    char *ring = qp->rings.address;
    uint32_t last_whole = qp->send_size - sizeof(qedr_wqe_t);
    uint32_t offset;

    if (qp->last_whole != NULL) {
        offset = (char *)qp->next - ring;
    } else {
        offset = qp->spare_offset;
        for (const char *unit = (char *)&qp->spare; unit < (char *)qp->next; unit += QEDR_UNIT) {
            offset = offset == qp->send_size ? 0 : offset;
            memcpy(ring + offset, unit, QEDR_UNIT);
            offset += QEDR_UNIT;
        }
    }

    offset = offset == qp->send_size ? 0 : offset;
    if (offset <= last_whole) {
        qp->next = (qedr_wqe_t *)(ring + offset);
        qp->last_whole = (qedr_wqe_t *)(ring + last_whole);
    } else {
        qp->next = &qp->spare;
        qp->last_whole = NULL;
        qp->spare_offset = offset;
    }
}

void chime_qedr_ring_cq(qedr_cq_t *cq, const qedr_cqe_t *first_unread)
{
    uint32_t consumed = cq->lap_start + (first_unread - (qedr_cqe_t *)cq->ring.address);
    uint64_t value = cq->doorbell.icid | __atomic_load_n(&cq->arm_flag, __ATOMIC_RELAXED) |
                     QEDR_CQ_DOORBELL_SET | chime_field(QEDR_CQ_DOORBELL_CONSUMED, consumed);

    /* The reads of the entries, before the stores that give them back to the device. */
    chime_from_device_barrier();
    *cq->doorbell.record = value;
    /* The record, before the doorbell: a recovery must not ring an older value. */
    chime_write_combining_barrier();
    chime_mmio_write64(cq->doorbell.address, value);
    /* Out of the CPU now, or another CQ's store to this address could replace it. */
    chime_write_combining_barrier();
    chime_step_device(cq->doorbell.address, value);
}

void chime_qedr_end_stride(qedr_cq_t *cq)
{
    const qedr_cqe_t *ring = cq->ring.address;
    uint32_t entries = cq->ring.size / sizeof(*ring);

    /* The poll has yet to read the stride's last entry. */
    chime_qedr_ring_cq(cq, cq->next - 1);

    if (cq->next == ring + entries) {
        cq->next = ring;
        cq->lap_start += entries;
        cq->valid_toggle ^= QEDR_CQE_TOGGLE;
    }
    cq->stride_end = cq->next + cq->stride;
}

enum ibv_wc_status chime_qedr_status(const qedr_cqe_t *entry)
{
    static const enum ibv_wc_status of_send[] = {
        IBV_WC_SUCCESS,           IBV_WC_BAD_RESP_ERR,   IBV_WC_LOC_LEN_ERR,
        IBV_WC_LOC_QP_OP_ERR,     IBV_WC_LOC_PROT_ERR,   IBV_WC_MW_BIND_ERR,
        IBV_WC_REM_INV_REQ_ERR,   IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_OP_ERR,
        IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_RETRY_EXC_ERR,  IBV_WC_WR_FLUSH_ERR,
    };
    static const enum ibv_wc_status of_receive[] = {
        IBV_WC_SUCCESS,      IBV_WC_LOC_ACCESS_ERR, IBV_WC_LOC_LEN_ERR,        IBV_WC_LOC_QP_OP_ERR,
        IBV_WC_LOC_PROT_ERR, IBV_WC_MW_BIND_ERR,    IBV_WC_REM_INV_RD_REQ_ERR, IBV_WC_WR_FLUSH_ERR,
    };
    uint8_t status = entry->status;

    if (entry->flags & QEDR_CQE_RESPONDER) {
        return status < CHIME_COUNT_OF(of_receive) ? of_receive[status] : IBV_WC_GENERAL_ERR;
    }
    return status < CHIME_COUNT_OF(of_send) ? of_send[status] : IBV_WC_GENERAL_ERR;
}
