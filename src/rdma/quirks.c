/* SPDX-License-Identifier: BSD-3-Clause */
#include "rdma/quirks.h"

#include "base/bits.h"
#include "rdma/uverbs.h"

static const chime_quirks_t table[] = {
    [RDMA_DRIVER_EFA] = {.has_native_transport = true},
    [RDMA_DRIVER_ERDMA] = {.resets_every_failed_connect = true},
    [RDMA_DRIVER_IRDMA] = {.provider_destroys_beside_polls = true},
    [RDMA_DRIVER_MANA] = {.has_unconnectable_ports = true,
                          .old_provider_repeats_first_sge = true,
                          .provider_ignores_inline = true,
                          .provider_numbers_span_cqs = true},
    [RDMA_DRIVER_MLX4] = {.provider_destroys_beside_polls = true},
    [RDMA_DRIVER_MLX5] = {.has_native_transport = true},
    [RDMA_DRIVER_QEDR] = {.deregisters_slowly = true,
                          .disguises_pin_failures = true,
                          .max_pages_per_tid = 8192UL * 8192, /* a page list of two levels */
                          .provider_follows_stale_cqes = true},
    [RDMA_DRIVER_RXE] = {.means_lowest_speed = true, .provider_destroys_beside_polls = true},
    [RDMA_DRIVER_SIW] = {.means_lowest_speed = true,
                         .ignores_iova = true,
                         .waits_block_answers = true,
                         .reads_lag = true,
                         .lends_unsignalled_pages = true,
                         .provider_destroys_beside_polls = true},
};

const chime_quirks_t *chime_quirks_of(unsigned driver)
{
    return &table[driver < CHIME_COUNT_OF(table) ? driver : RDMA_DRIVER_UNKNOWN];
}
