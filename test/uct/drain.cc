/* SPDX-License-Identifier: BSD-3-Clause */
/* Deregistration on a qedr whose firmware asks for a drain, or refuses. */
#include "regions.h"

/* Needs drain=1 and memlock=8M. Each deregistration then sleeps, and counts as a fault first. */
CHIME_REGION_SUITE(Drain);

constexpr size_t SIZE = 64 << 10;

TEST_P(Drain, MessagesFlowWhileTheDriverSleeps)
{
    Node &sender = add_node(), &receiver = add_node();
    uct_ep_h ep = sender.connect(receiver);
    const Message message = {1, pattern(16, 1)};
    auto pages = std::make_unique<Pages>(SIZE);

    ASSERT_OK(retry([&] { return try_short(ep, message); }));
    wait_for_messages(receiver, 1);
    int64_t live = soft_counter("mrs_live"), drains = soft_counter("faults");

    ASSERT_OK(Region(sender, *pages).status);
    pages.reset();
    wait_for([&] { return soft_counter("faults") > drains; });
    ASSERT_OK(retry([&] { return try_short(ep, message); }));
    wait_for_messages(receiver, 2);

    EXPECT_EQ(soft_counter("mrs_live"), live + 1);
    wait_for([&] { return soft_counter("mrs_live") == live; });
}

/* The same, with a shorter drain-ms. */
CHIME_REGION_SUITE(ShortDrain);

TEST_P(ShortDrain, InvalidationWaitsForIt)
{
    Node &node = add_node();
    int64_t live = soft_counter("mrs_live");
    Pages pages(SIZE);

    ASSERT_OK(Region(node, pages, UCT_MD_MEM_ACCESS_ALL, true).invalidate());
    EXPECT_EQ(soft_counter("mrs_live"), live);
}

TEST_P(ShortDrain, ARefusedRegistrationWaitsForThePagesThatAreOnTheirWay)
{
    Node &node = add_node();
    Pages pages(4 * MIB + MIB / 2);

    for (int i = 0; i < 3; ++i) {
        ASSERT_OK(Region(node, pages).status);
    }
}

TEST_P(ShortDrain, SoDoNewInterfaces)
{
    Node &node = add_node();
    Pages pages(5 * MIB);

    ASSERT_OK(Region(node, pages).status);
    while (nodes.size() < 12) {
        ASSERT_OK(add_node(no_datagrams).status);
    }
}

TEST_P(ShortDrain, ClosingTheDomainWaitsForAll)
{
    int64_t drains = soft_counter("faults");
    Node &node = add_node();
    Pages pages(SIZE);

    for (int i = 0; i < 3; ++i) {
        ASSERT_OK(Region(node, pages).status);
    }
    remove_node(node);
    EXPECT_GE(soft_counter("faults"), drains + 3);
    EXPECT_EQ(soft_counter("pinned_bytes"), 0);
}

/* Needs bad-state=1. */
CHIME_REGION_SUITE(BadState);

TEST_P(BadState, FailsAnInvalidationAndIsReportedOtherwise)
{
    Node &node = add_node();
    Pages pages(SIZE);

    EXPECT_EQ(Region(node, pages, UCT_MD_MEM_ACCESS_ALL, true).invalidate(), UCS_ERR_IO_ERROR);
    EXPECT_EQ(take_log("cannot destroy a memory region: Invalid argument"), 1U);

    ASSERT_OK(Region(node, pages).status);
    wait_for([] { return take_log("cannot destroy a memory region") == 1; });

    remove_node(node);
    take_log("cannot destroy a memory region");
    EXPECT_EQ(soft_counter("pinned_bytes"), 0);
}
