/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * DPM: a WQE that finds its queue empty is also written through the doorbell page, which spares
 * the device from fetching it. A device that cannot take it treats it as an ordinary doorbell.
 */
#include "nic/qedr/data_path.h"

#define WORD sizeof(uint64_t)

typedef struct {
    uint64_t header;
    uint64_t body[(sizeof(qedr_reth_t) + QEDR_MAX_INLINE) / WORD];
} burst_t;
static_assert(sizeof(burst_t) >= WORD + (QEDR_HEAD_UNITS + QEDR_MAX_SGE) * QEDR_UNIT,
              "a burst holds a WQE of SGEs");

/* The device sends these bytes as the rest of a RoCE packet. */
static void build_enhanced(const qedr_dpm_t *dpm, const qedr_wqe_t *wqe, burst_t *burst)
{
    bool write = wqe->opcode >= QEDR_OP_WRITE;
    bool signal = wqe->flags & QEDR_WQE_SIGNAL;
    char *body = (char *)burst->body;
    size_t length = 0;

    if (write) {
        qedr_reth_t reth = {htobe64(wqe->remote_address), htobe32(wqe->rkey), htobe32(wqe->length)};

        memcpy(body, &reth, sizeof(reth));
        length = sizeof(reth);
    }
    for (size_t i = 0; i * WORD < wqe->length; ++i) {
        chime_store64(body + length + i * WORD, be64toh(wqe->data[i]));
    }
    length += wqe->length;

    burst->header =
        QEDR_DPM_ENHANCED | chime_field(QEDR_DPM_WORDS, 1 + chime_div_up(length, WORD)) |
        chime_field(QEDR_DPM_OPCODE, write ? QEDR_DPM_OP_WRITE_ONLY : QEDR_DPM_OP_SEND_ONLY) |
        chime_field(QEDR_DPM_LENGTH, length) |
        chime_field(QEDR_DPM_ACK_REQUEST, dpm->always_ack || signal) |
        chime_field(QEDR_DPM_SIGNAL, signal);
}

/* The firmware gets the WQE itself, and reads it big-endian. */
static void build_legacy(const qedr_wqe_t *wqe, burst_t *burst)
{
    size_t words = wqe->units * QEDR_UNIT / WORD;

    for (size_t i = 0; i < words; ++i) {
        burst->body[i] = htobe64(chime_load64((const char *)wqe + i * WORD));
    }
    burst->header = chime_field(QEDR_DPM_WORDS, 1 + words);
}

static bool build(const qedr_qp_t *qp, const qedr_wqe_t *wqe, burst_t *burst)
{
    const qedr_dpm_t *dpm = qp->dpm;

    if ((wqe->flags & QEDR_WQE_INLINE) || wqe->length == 0) {
        if (!qp->base.pushes || wqe->length > dpm->enhanced_limit) {
            return false;
        }
        build_enhanced(dpm, wqe, burst);
    } else {
        if (!dpm->legacy || wqe->length > dpm->legacy_limit) {
            return false;
        }
        build_legacy(wqe, burst);
    }
    return true;
}

/* Fails, and never waits, while another thread is at the context's one window. */
static bool push(qedr_qp_t *qp, const burst_t *burst)
{
    qedr_dpm_t *dpm = qp->dpm;
    volatile uint64_t *window = dpm->window;
    size_t words = chime_field_get(QEDR_DPM_WORDS, burst->header);
    size_t flush_at = dpm->flush_words;
    uint64_t header;

    if (__atomic_test_and_set(&dpm->window_busy, __ATOMIC_ACQUIRE)) {
        return false;
    }
    qp->send_unrung = false;
    header = burst->header | qedr_record(&qp->send_doorbell, qp->base.sends_posted);

    chime_mmio_write64(window, header);
    for (size_t i = 1; i < words; ++i) {
        if (i == flush_at) {
            /* Each bus transaction, before the next: the device wants them in order. */
            chime_write_combining_barrier();
            flush_at += dpm->flush_words;
        }
        /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): the header counts what is set */
        chime_mmio_write64(window + i, burst->body[i - 1]);
    }
    /* The whole burst, before the next one to the same window. */
    chime_write_combining_barrier();
    chime_step_device(window, header);

    __atomic_clear(&dpm->window_busy, __ATOMIC_RELEASE);
    return true;
}

void chime_qedr_commit_first(qedr_qp_t *qp, const qedr_wqe_t *wqe, bool more)
{
    burst_t burst;

    qedr_place(qp);
    if (!build(qp, wqe, &burst) || !push(qp, &burst)) {
        qedr_announce(qp, more);
    }
}
