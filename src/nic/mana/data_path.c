/* SPDX-License-Identifier: BSD-3-Clause */
/* The rare turns of the MANA data path. */
#include "nic/mana/data_path.h"

#include "nic/control.h"

#include <ucs/debug/log_def.h>

void chime_mana_ask(mana_qp_t *qp, uint32_t shifted_psn)
{
    mana_ring_now(&qp->doorbells->acknowledge,
                  qp->read_id | chime_field(MANA_DOORBELL_COUNT, 1) |
                      chime_field(MANA_DOORBELL_PSN, shifted_psn >> MANA_SEND_PSN_SHIFT));
}

/*
 * The provider asks again at once, for the very next packet if nothing signalled is outstanding.
 * Waiting for a signalled WQE saves a CQE and a doorbell for each message of a ping-pong, and
 * looks to the device like a provider that polls late.
 */
bool chime_mana_acknowledged(mana_qp_t *qp, const mana_cqe_t *entry)
{
    uint32_t psn = entry->psn << MANA_SEND_PSN_SHIFT;
    const mana_signal_t *done = NULL, *oldest = NULL;

    if (entry->syndrome & MANA_CQE_NAK) {
        return false;
    }
    for (; qp->signals_done != qp->signals_posted; ++qp->signals_done) {
        oldest = &qp->signals[qp->signals_done % MANA_MAX_DEPTH];
        if ((int32_t)(psn - oldest->last_psn) < 0) {
            break;
        }
        done = oldest;
    }
    if (done != NULL) {
        qp->base.sends_done = done->sends_done;
        qp->trailer->oldest = done->end_position / MANA_UNIT;
    }

    qp->asked = oldest != done;
    /* Once the QP is stopped, its queue's id may be another's. */
    if (qp->asked && !__atomic_test_and_set(&qp->ask_bar, __ATOMIC_ACQUIRE)) {
        chime_mana_ask(qp, oldest->last_psn);
        __atomic_clear(&qp->ask_bar, __ATOMIC_RELEASE);
    }
    return done != NULL;
}

enum ibv_wc_status chime_mana_status(uint32_t error_code)
{
    switch (error_code) {
    case 0x005: /* a packet's length */
    case 0x102: /* more than the receive holds */
    case 0x10f: /* not what the READ asked for */
        return IBV_WC_LOC_LEN_ERR;
    case 0x109: /* a malformed receive */
    case 0x201: /* a WQE that is corrupt, cannot be fetched, or comes in the wrong state */
    case 0x205:
    case 0x209 ... 0x20b:
    case 0x210 ... 0x211: /* a WQE's size, fields, opcode, length or MTU */
    case 0x215 ... 0x217:
        return IBV_WC_LOC_QP_OP_ERR;
    case 0x143: /* a receive's key or range */
    case 0x1c3:
    case 0x202 ... 0x204: /* rights, range or key of a WQE, then of its data */
    case 0x206 ... 0x208:
    case 0x220 ... 0x227: /* address translation */
        return IBV_WC_LOC_PROT_ERR;
    case 0x10b:
    case 0x183: /* a receive's rights */
        return IBV_WC_LOC_ACCESS_ERR;
    case 0x003:
        return IBV_WC_REM_INV_REQ_ERR;
    case 0x043: /* a peer's use of our key, rights or range */
    case 0x083:
    case 0x0c3:
    case 0x162: /* our use of a peer's */
        return IBV_WC_REM_ACCESS_ERR;
    case 0x161:
    case 0x163:
        return IBV_WC_REM_OP_ERR;
    case 0x164:
        return IBV_WC_RNR_RETRY_EXC_ERR;
    case 0x1c6:
        return IBV_WC_RETRY_EXC_ERR;
    case 0x1c7: /* disabled with work outstanding */
        return IBV_WC_WR_FLUSH_ERR;
    case 0x108: /* the receiving engine's own faults */
    case 0x10a:
    case 0x10c:
    case 0x111:
    case 0x145:
    case 0x185:
    case 0x1c5:
    case 0x212 ... 0x214: /* the sending engine's */
    case 0x218:
        return IBV_WC_FATAL_ERR;
    default:
        return IBV_WC_GENERAL_ERR;
    }
}

static uint32_t next_index(const mana_cq_t *cq)
{
    return cq->lap_index + (cq->next - (const mana_cqe_t *)cq->pages.address);
}

/*
 * The device ignores a doorbell that repeats the last one's index, and indices wrap. A doorbell
 * halfway round keeps a later arming from being mistaken for an old one.
 */
static uint32_t due_index(const mana_cq_t *cq)
{
    return cq->rung_index + cq->depth * (MANA_CQ_LAPS / 2);
}

static void set_turn(mana_cq_t *cq)
{
    cq->turn =
        (const mana_cqe_t *)cq->pages.address + MIN(cq->depth, due_index(cq) - cq->lap_index);
}

static void ring_cq(mana_cq_t *cq, uint32_t index, uint64_t flags)
{
    cq->rung_index = index;
    mana_ring_now(&cq->doorbells->cq,
                  cq->id | flags |
                      chime_field(MANA_DOORBELL_CQ_INDEX, index & (cq->depth * MANA_CQ_LAPS - 1)));
}

void chime_mana_cq_turn(mana_cq_t *cq)
{
    uint32_t index = next_index(cq);

    if (index == due_index(cq)) {
        ring_cq(cq, index - 1, 0);
    }
    if (index == cq->lap_index + cq->depth) {
        cq->next = cq->pages.address;
        cq->lap_index = index;
        cq->lap += chime_field(MANA_CQE_LAP, 1);
    }
    set_turn(cq);
}

bool chime_mana_cq_arm(chime_cq_t *base)
{
    mana_cq_t *cq = mana_cq(base);
    uint32_t index = next_index(cq);

    /* With no entry since, the last arming still stands. */
    if (index != cq->rung_index) {
        ring_cq(cq, index, MANA_DOORBELL_CQ_ARM);
        set_turn(cq);
    }
    /* The arming, before the look for an entry that came too early to raise an event. */
    chime_store_load_barrier();
    return (mana_next_origin(cq) & MANA_CQE_LAP) != 0;
}

/* The driver has no event for this. */
void chime_mana_cq_overflowed(mana_cq_t *cq)
{
    if (!cq->overflowed) {
        cq->overflowed = true;
        ucs_error("%s: CQ %u has overflowed", cq->base.nic->device.name, cq->id);
        chime_cq_fail(&cq->base);
    }
}
