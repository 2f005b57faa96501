/* SPDX-License-Identifier: BSD-3-Clause */
/* irdma: address handles, which a UD WQE names by the number that the driver gives. */
#include "nic/irdma/abi.h"
#include "nic/irdma/data_path.h"

static int irdma_ah_create(chime_nic_t *nic, chime_ah_t *ah)
{
    const chime_direct_t *direct = chime_direct(nic);
    irdma_ah_reply_t reply;
    uint32_t handle;
    int error = chime_uverbs_create_ah(&direct->uverbs, direct->pd, &ah->av,
                                       CHIME_UDATA_REPLY(reply), &handle);

    ah->handle = handle;
    ah->number = reply.number;
    return error;
}

static int irdma_ah_destroy(chime_nic_t *nic, const chime_ah_t *ah)
{
    return chime_uverbs_destroy_ah(&chime_direct(nic)->uverbs, ah->handle);
}

const chime_datagram_ops_t chime_irdma_datagram_ops = {
    .ah_create = irdma_ah_create,
    .ah_destroy = irdma_ah_destroy,
    .post = chime_irdma_post_datagram,
};
