/* SPDX-License-Identifier: BSD-3-Clause */
/* Address handles and UD sends, through libibverbs. */
#include "nic/verbs/data_path.h"

#include <errno.h>

static int verbs_ah_create(chime_nic_t *nic, chime_ah_t *ah)
{
    struct ibv_ah_attr av = ah->av;

    errno = 0;
    ah->handle = (uintptr_t)ibv_create_ah(chime_verbs_pd(nic), &av);
    if (ah->handle != 0) {
        return 0;
    }
    return errno != 0 ? errno : ENOMEM;
}

static int verbs_ah_destroy(chime_nic_t *nic, const chime_ah_t *ah)
{
    return ibv_destroy_ah((struct ibv_ah *)ah->handle);
}

static void verbs_post_datagram(chime_qp_t *qp, const chime_destination_t *to,
                                const struct ibv_sge *sge, unsigned flags)
{
    struct ibv_send_wr *next = &verbs_qp(qp)->sends[verbs_qp(qp)->send_count].wr;

    next->wr.ud.ah = (struct ibv_ah *)to->ah->handle;
    next->wr.ud.remote_qpn = to->qp_number;
    next->wr.ud.remote_qkey = to->qkey;
    verbs_post_gather(qp, &(chime_wr_t){.opcode = CHIME_WR_SEND, .flags = flags}, sge, 1);
}

const chime_datagram_ops_t chime_verbs_datagram_ops = {
    .ah_create = verbs_ah_create,
    .ah_destroy = verbs_ah_destroy,
    .post = verbs_post_datagram,
};
