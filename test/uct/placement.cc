/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The memory policy under which chime has the kernel pin its rings and buffers. It runs on a
 * made-up machine, whose node 0 is the right one: that is the node which every real machine has.
 */
#include "fixture.h"

#include "softnic/softnic.h"

#include <infiniband/verbs.h>
#include <linux/mempolicy.h>
#include <rdma/ib_user_verbs.h>
#include <set>
#include <sys/syscall.h>

namespace
{

/* Whether it interleaves, and over which nodes. */
using Policy = std::pair<bool, unsigned long>;

Policy own_policy()
{
    unsigned long nodes[16] = {};
    int mode = -1;

    EXPECT_EQ(syscall(SYS_get_mempolicy, &mode, nodes, 8 * sizeof(nodes), nullptr, 0), 0);
    return {mode == MPOL_INTERLEAVE, nodes[0]};
}

/* On RoCE, a peer may write to the user's regions alone. */
bool pins_own_memory(const chime_soft_nic_command &command)
{
    if (command.number == IB_USER_VERBS_CMD_REG_MR) {
        return !(static_cast<const ib_uverbs_reg_mr *>(command.core)->access_flags &
                 IBV_ACCESS_REMOTE_WRITE);
    }
    return command.number == IB_USER_VERBS_CMD_CREATE_CQ ||
           command.number == IB_USER_VERBS_CMD_CREATE_QP;
}

class Placement : public Transport
{
protected:
    /* Those of every thread that pins memory for small rings, large rings and reads. */
    std::set<Policy> policies_when_pinning()
    {
        std::set<Policy> seen;
        const chime_soft_nic_observer observer = {
            [](void *arg, const chime_soft_nic_command *command) {
                if (pins_own_memory(*command)) {
                    static_cast<std::set<Policy> *>(arg)->insert(own_policy());
                }
            },
            nullptr, &seen};
        Node &target = add_node();
        Memory exposed(target, pattern(100, 1));
        Bytes fetched(100);

        chime_soft_nic_observe(&observer);
        uct_ep_h ep = add_node().connect(target);

        grow_ring(ep, target);
        EXPECT_EQ(complete([&](uct_completion_t *done) {
                      return uct_ep_get_bcopy(ep, unpack_bytes, &fetched, fetched.size(),
                                              exposed.address(), exposed.rkey, done);
                  }),
                  UCS_OK);
        chime_soft_nic_observe(nullptr);
        return seen;
    }
};
INSTANTIATE_TEST_SUITE_P(, Placement, testing::ValuesIn(backends_to_test()),
                         testing::PrintToStringParamName());

TEST_P(Placement, IsOnTheRightNodeAndLeavesNoPolicyBehind)
{
    const std::set<Policy> node_0 = {{false, 1}};

    EXPECT_EQ(policies_when_pinning(), node_0);
    EXPECT_EQ(own_policy(), Policy(false, 0));
}

/* UCX's thread starts with the first interface, and inherits the policy. */
TEST_P(Placement, FollowsTheUsersPolicy)
{
    const std::set<Policy> interleaved = {{true, 1}};
    const unsigned long node_0 = 1;

    ASSERT_EQ(syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, &node_0, 2), 0);
    EXPECT_EQ(policies_when_pinning(), interleaved);
    EXPECT_EQ(own_policy(), *interleaved.begin());
}

} // namespace
