/* SPDX-License-Identifier: BSD-3-Clause */
/* The rare turns of the erdma data path. */
#include "nic/erdma/data_path.h"

void chime_erdma_copy_wrapped(erdma_qp_t *qp, uint32_t offset, const void *bytes, unsigned count)
{
    unsigned before_end = MIN(count, qp->send_mask + 1 - (offset & qp->send_mask));

    chime_copy_short(erdma_send_at(qp, offset), bytes, before_end);
    if (count > before_end) {
        chime_copy_short(qp->send_ring, (const char *)bytes + before_end, count - before_end);
    }
}

enum ibv_wc_status chime_erdma_status(uint8_t syndrome)
{
    switch (syndrome) {
    case 0:
        return IBV_WC_SUCCESS;
    case 3 ... 7: /* at the target: key, range, rights, PD, address wrap */
        return IBV_WC_REM_ACCESS_ERR;
    case 8: /* a malformed WQE */
        return IBV_WC_LOC_QP_OP_ERR;
    case 10 ... 14: /* here: key, range, rights, PD, address wrap */
        return IBV_WC_LOC_ACCESS_ERR;
    case 15:
        return IBV_WC_WR_FLUSH_ERR;
    case 16:
        return IBV_WC_RETRY_EXC_ERR;
    default: /* 1: general, 2: a malformed receive, 9: too many reads in flight */
        return IBV_WC_GENERAL_ERR;
    }
}
