/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Direct WQEs: a WQE is stored into the QP's doorbell slot, which spares the device from fetching
 * it. The only known user is Alibaba's provider ("providers/erdma: Using direct wqe to psot WR if
 * applicable"). It stores whole units with AVX and rings afterwards, and so do we.
 */
#include "nic/erdma/data_path.h"

#if defined(__x86_64__)

#include <immintrin.h>

bool chime_erdma_cpu_can_push(void)
{
    return __builtin_cpu_supports("avx");
}

/* In assembly, because a compiler may split the store. */
__attribute__((target("avx"))) static void store_unit(volatile char *slot, const void *unit)
{
    __asm__ volatile("vmovdqa %1, %0"
                     : "=m"(*(volatile __m256i *)slot)
                     : "x"(_mm256_load_si256(unit)));
}

static void push_lone_wqe(erdma_qp_t *qp)
{
    /* It starts where the last doorbell said that the queue ends. */
    uint32_t start = chime_field_get(ERDMA_WQE_END_INDEX, qp->record->send) * ERDMA_UNIT;
    erdma_wqe_t *wqe = erdma_send_at(qp, start);
    uint64_t header = wqe->header | ERDMA_WQE_DIRECT;
    unsigned size = (chime_field_get(ERDMA_WQE_MORE_UNITS, header) + 1) * ERDMA_UNIT;

    wqe->header = header;
    qp->record->send = header;
    /* The WQE, its data and the record, before the stores that make the device act on them. */
    chime_to_device_barrier();
    for (unsigned offset = 0; offset < size; offset += ERDMA_UNIT) {
        store_unit((volatile char *)qp->send_doorbell + offset, erdma_send_at(qp, start + offset));
    }
    /* The units leave, before the doorbell that overwrites the first. */
    chime_write_combining_barrier();
    chime_step_device(qp->send_doorbell, header);
}

void chime_erdma_push_and_ring(erdma_qp_t *qp)
{
    if (qp->base.sends_posted - qp->base.sends_done == 1) {
        push_lone_wqe(qp);
    }
    erdma_ring_send_index(qp);
}

#else

bool chime_erdma_cpu_can_push(void)
{
    return false;
}

void chime_erdma_push_and_ring(erdma_qp_t *qp)
{
    erdma_ring_send_index(qp);
}

#endif
