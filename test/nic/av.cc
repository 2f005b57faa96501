/* SPDX-License-Identifier: BSD-3-Clause */
/* Address vectors on erdma, and address handles where a driver grants them. */
#include "pair.h"

extern "C" {
#include "nic/ah.h"
#include "nic/direct.h"
}

#include <gtest/gtest.h>

namespace
{

ibv_ah_attr own_vector(const chime_av_options_t &options, unsigned path = 0)
{
    const chime_port_t &port = soft_device().ports[0];
    ibv_ah_attr vector;

    chime_av_route(&port, &port.address, &options, path, &vector);
    return vector;
}

/* Takes the sender's QP to RTR with that vector. */
int aim(BackendPair &pair, const ibv_ah_attr &vector)
{
    ibv_qp_attr attr{};

    attr.port_num = 1;
    attr.qp_state = IBV_QPS_INIT;
    must(pair.modify(SENDER, attr,
                     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
         "initialize the QP");
    attr.qp_state = IBV_QPS_RTR;
    attr.ah_attr = vector;
    attr.path_mtu = IBV_MTU_1024;
    attr.dest_qp_num = pair.number(RECEIVER);
    return pair.modify(SENDER, attr,
                       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                           IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
}

TEST(ErdmaVector, TheFlowLabelSetsTheSourcePort)
{
    const struct {
        uint32_t label;
        unsigned path;
        uint16_t port;
    } cases[] = {{1, 0, 0xc001}, {1, 3, 0xc004}, {0x12345, 0, 0xe341}, {0xfffff, 1, 0xc001}};

    for (chime_backend_t backend : {CHIME_BACKEND_DIRECT, CHIME_BACKEND_VERBS}) {
        for (const auto &one : cases) {
            BackendPair pair(backend);

            ASSERT_EQ(aim(pair, own_vector({-1, -1, one.label}, one.path)), 0);
            EXPECT_EQ(chime_soft_nic_source_port(pair.number(SENDER)), one.port);
        }
    }
}

TEST(ErdmaVector, AWrongOneIsRefused)
{
    BackendPair pair(CHIME_BACKEND_DIRECT);
    ibv_ah_attr wide = own_vector({-1, -1, 0}), other_gid = wide, local = wide;

    wide.grh.flow_label = CHIME_MAX_FLOW_LABEL + 1;
    other_gid.grh.sgid_index = 1;
    local.is_global = 0;
    for (const ibv_ah_attr &vector : {wide, other_gid, local}) {
        EXPECT_EQ(aim(pair, vector), EINVAL);
    }
    ASSERT_EQ(aim(pair, own_vector({-1, -1, 0})), 0);
    EXPECT_GE(chime_soft_nic_source_port(pair.number(SENDER)), 0xc000);
}

TEST(ErdmaVector, NoProgramGetsAHandle)
{
    BackendPair direct(CHIME_BACKEND_DIRECT), verbs(CHIME_BACKEND_VERBS);
    const ibv_ah_attr vector = own_vector({-1, -1, 0});
    const auto *commands = reinterpret_cast<const chime_direct_t *>(direct.nic);
    chime_ah_t *ah;
    uint32_t handle;

    EXPECT_GT(soft_device().attr.max_ah, 0);
    EXPECT_EQ(chime_ah_get(verbs.nic, &vector, &ah), EOPNOTSUPP);
    EXPECT_EQ(chime_uverbs_create_ah(&commands->uverbs, commands->pd, &vector, nullptr, &handle),
              EOPNOTSUPP);
}

TEST(Handles, AreSharedCountedAndDestroyed)
{
    for (chime_backend_t backend : {CHIME_BACKEND_DIRECT, CHIME_BACKEND_VERBS}) {
        BackendPair pair(backend);
        const ibv_ah_attr vectors[] = {own_vector({-1, -1, 1}), own_vector({-1, -1, 2}),
                                       own_vector({-1, -1, 3})};
        chime_ah_t *first, *again, *second, *third;

        pair.nic->device.attr.max_ah = 2;
        ASSERT_EQ(chime_ah_get(pair.nic, &vectors[0], &first), 0);
        ASSERT_EQ(chime_ah_get(pair.nic, &vectors[1], &second), 0);
        ASSERT_EQ(chime_ah_get(pair.nic, &vectors[0], &again), 0);
        EXPECT_EQ(again, first);
        EXPECT_EQ(counter("ahs_live"), 2U);

        chime_ah_put(pair.nic, again);
        EXPECT_EQ(chime_ah_get(pair.nic, &vectors[2], &third), ENOSPC);
        chime_ah_put(pair.nic, first);
        ASSERT_EQ(chime_ah_get(pair.nic, &vectors[2], &third), 0);
        chime_ah_put(pair.nic, second);
        chime_ah_put(pair.nic, third);
        EXPECT_EQ(counter("ahs_live"), 0U);
    }
}

} // namespace
