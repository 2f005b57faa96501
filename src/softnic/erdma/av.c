/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An address vector on RoCEv2. The driver has address handles for the kernel alone, so a program's
 * vector reaches the device through its QP. See "RDMA/erdma: Add address handle implementation".
 */
#include "softnic/erdma/erdma.h"

#include <errno.h>

#define FLOW_LABEL        CHIME_BITS(19, 0)
#define PORT_BITS         14
#define FIRST_SOURCE_PORT 0xc000

/* What both ends come to, from their QPs' numbers. */
static uint32_t own_flow_label(uint64_t product)
{
    product ^= product >> 20;
    return (product ^ product >> 40) & FLOW_LABEL;
}

/* The kernel's core has seen to it that the source is a RoCEv2 GID, and that there is a route. */
int soft_erdma_take_vector(struct soft_qp *qp, const struct ib_uverbs_modify_qp *change)
{
    uint32_t label = change->dest.flow_label;

    /* The driver would cut it for the header, but not for the source port. */
    if (label > FLOW_LABEL) {
        return EINVAL;
    }
    if (label == 0) {
        label = own_flow_label((uint64_t)qp->number * change->dest_qp_num);
    }
    qp->source_port =
        FIRST_SOURCE_PORT | ((label ^ label >> PORT_BITS) & (CHIME_BIT(PORT_BITS) - 1));
    return 0;
}
