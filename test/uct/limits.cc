/* SPDX-License-Identifier: BSD-3-Clause */
/* A host, a device or a network that has too little to give. Each suite needs its soft NIC. */
#include "regions.h"

#include <fstream>

static const Message hello = {1, pattern(16, 1)};

/* Needs memlock=64K. */
CHIME_SUITE(TinyLock);

TEST_P(TinyLock, OpeningNamesTheLimitTheNeedAndTheRemedy)
{
    EXPECT_EQ(Node({{"BACKEND", GetParam().first}}).status, UCS_ERR_NO_MEMORY);
    EXPECT_EQ(take_log("The device holds"), 0U);
    EXPECT_EQ(take_log("The locked-memory limit is 64 KiB: raise it with \"ulimit -l\""), 1U);
    EXPECT_EQ(soft_counter("pinned_bytes"), 0);
}

/* Needs erdma, with no locked-memory limit. */
CHIME_SUITE(Exhausted);

TEST_P(Exhausted, ARegionOverTheLargestIsRefusedByThatLimit)
{
    Node &node = add_node();
    Pages pages((64ULL << 30) + MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE);

    EXPECT_NE(Region(node, pages).status, UCS_OK);
    EXPECT_EQ(take_log("largest region has 68719476736 bytes"), 1U);
}

TEST_P(Exhausted, MappingsAreNotTakenForLockedMemory)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target);
    Memory remote(target, Bytes(8));
    std::vector<void *> singles;
    size_t limit = 0;
    Completion done;
    Bytes got;

    std::ifstream("/proc/sys/vm/max_map_count") >> limit;
    if (limit == 0 || limit > 2 * MIB) {
        GTEST_SKIP() << "vm.max_map_count is out of reach";
    }
    ASSERT_OK(send_and_flush(ep, hello));
    wait_for_messages(target, 1);

    /* Neighbours with other rights do not merge. The first get has to map its buffers. */
    singles.reserve(limit + 1);
    do {
        singles.push_back(mmap(nullptr, 1, singles.size() % 2 == 0 ? PROT_NONE : PROT_READ,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    } while (singles.back() != MAP_FAILED);
    singles.pop_back();
    const ucs_status_t status =
        uct_ep_get_bcopy(ep, unpack_bytes, &got, 8, remote.address(), remote.rkey, &done);

    for (void *single : singles) {
        munmap(single, 1);
    }
    EXPECT_EQ(status, UCS_ERR_NO_MEMORY);
    EXPECT_GE(take_log("vm.max_map_count"), 1U);
    ASSERT_OK(send_and_flush(ep, hello));
}

/* Needs max-cqe=256, and a CQ that overflows is fatal. */
CHIME_SUITE(ShortCqs);

TEST_P(ShortCqs, TakeAllThatManySendersMaySend)
{
    Node &hub = add_node(no_datagrams);
    std::vector<uct_ep_h> eps;
    size_t sent = 0;

    while (eps.size() < 8) {
        eps.push_back(add_node().connect(hub));
        grow_ring(eps.back(), hub);
    }
    asleep = &hub;
    for (uct_ep_h ep : eps) {
        ASSERT_OK(flush(ep));
        while (try_short(ep, hello) == UCS_OK) {
            ++sent;
            ASSERT_OK(flush(ep));
        }
    }
    asleep = nullptr;
    wait_for_messages(hub, sent);
    EXPECT_GT(sent, 8 * 8U);
    EXPECT_EQ(soft_counter("errors"), 0);
}

/* Needs connect-timeouts=2,connect-refusals=2. */
CHIME_SUITE(BadCalls);

TEST_P(BadCalls, AreTriedAgain)
{
    Node &caller = add_node(no_datagrams), &callee = add_node();

    ASSERT_OK(send_and_flush(caller.connect(callee), hello));
    wait_for_messages(callee, 1);
    EXPECT_EQ(soft_counter("faults"), 4);
}

/* Needs more connect-timeouts than are tried. */
CHIME_SUITE(NoAnswer);

TEST_P(NoAnswer, EndsAtTheTimeout)
{
    Node &caller = add_node({{"DATAGRAMS", "n"}, {"CONNECT_TIMEOUT", "200ms"}});

    EXPECT_EQ(send_and_flush(caller.connect(add_node()), hello), UCS_ERR_UNREACHABLE);
    EXPECT_EQ(caller.errors.size(), 1U);
    EXPECT_EQ(take_log("no connection after 0.2 s (UCX_CHIME_CONNECT_TIMEOUT)"), 1U);
}

/* On iWARP the call and the check of its host take turns at the QP. */
TEST_P(NoAnswer, EndsAtTheTimeoutWithOneQp)
{
    Node &caller = add_node({{"DATAGRAMS", "n"}, {"MAX_QPS", "1"}, {"CONNECT_TIMEOUT", "1s"}});

    EXPECT_EQ(send_and_flush(caller.connect(add_node()), hello), UCS_ERR_UNREACHABLE);
    EXPECT_EQ(take_log("no connection after 1 s"), 1U);
}

/* Needs max-qp=1, where two interfaces of one process can never be connected. */
CHIME_SUITE(OneQp);

TEST_P(OneQp, EndsWithAnErrorThatNamesTheLimit)
{
    Node &caller = add_node();

    EXPECT_EQ(send_and_flush(caller.connect(add_node()), hello), UCS_ERR_UNREACHABLE);
    EXPECT_EQ(take_log("The device holds 1 QPs"), 1U);
    EXPECT_EQ(take_log("its log says which"), 1U);
}
