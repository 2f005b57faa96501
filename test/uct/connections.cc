/* SPDX-License-Identifier: BSD-3-Clause */
/* Making and ending connections, and waiting for events. */
#include "fixture.h"

#include "softnic/softnic.h"

#include <chrono>
#include <fstream>
#include <malloc.h>

CHIME_SUITE(Connections);

static const Message hello = {1, pattern(16, 1)};

/* Offsets in an interface address. */
static const size_t VERSION = 0, TOKEN_TOP = 10, PROTOCOL = 11;

TEST_P(Connections, BothSidesAtOnceEndWithOne)
{
    for (size_t round = 0; round < scaled(10); ++round) {
        Node &a = add_node(no_datagrams), &b = add_node(no_datagrams);
        uct_ep_h eps[] = {a.connect(b), b.connect(a), a.connect(b)};
        const int64_t before = live_objects("qp");

        for (uct_ep_h ep : eps) {
            ASSERT_OK(try_short(ep, hello));
        }
        wait_for_messages(a, 1);
        wait_for_messages(b, 2);
        wait_for([&] { return live_objects("qp") == before + 2; });
        EXPECT_TRUE(a.errors.empty() && b.errors.empty());
        nodes.clear();
    }
}

TEST_P(Connections, AnUnusedEndpointCostsNoQp)
{
    Node &a = add_node(), &b = add_node();
    const int64_t before = live_objects("qp");
    uct_ep_h ep = a.connect(b);

    ASSERT_OK(uct_ep_fence(ep, 0));
    ASSERT_OK(flush(ep));
    /* By the end of a later connection's set-up, an earlier one would have its QP. */
    grow_ring(a.connect(a), a);
    EXPECT_EQ(live_objects("qp"), before + 2);
}

TEST_P(Connections, MadeEarlyOnRequest)
{
    Node &a = add_node({{"LAZY_CONNECT", "n"}}), &b = add_node();
    uct_ep_h ep = a.connect(b);

    wait_for([&] { return uct_iface_flush(a.iface, 0, nullptr) == UCS_OK; });
    ASSERT_OK(try_short(ep, hello));
    wait_for_messages(b, 1);
}

TEST_P(Connections, ToItsOwnInterface)
{
    Node &node = add_node();
    uct_ep_h ep = node.connect(node);
    Memory source(node, pattern(5000, 1)), copy(node, Bytes(5000));
    uct_iov_t iov = copy.iov();

    grow_ring(ep, node);
    ASSERT_OK(retry([&] { return try_bcopy(ep, {2, source.bytes}); }));
    ASSERT_OK(complete([&](uct_completion_t *done) {
        return uct_ep_get_zcopy(ep, &iov, 1, source.address(), source.rkey, done);
    }));
    wait_for_messages(node, 1);
    EXPECT_EQ(node.inbox.front().data, source.bytes);
    EXPECT_EQ(copy.bytes, source.bytes);
}

TEST_P(Connections, ManyPeersOverSeveralCqs)
{
    Node &hub = add_node({{"CQ_LEN", "400"}, {"DATAGRAMS", "n"}});
    std::vector<uct_ep_h> out, in;

    for (size_t i = 0; i < 7; ++i) {
        Node &spoke = add_node();

        out.push_back(hub.connect(spoke));
        in.push_back(spoke.connect(hub));
    }
    for (size_t round = 1; round <= 2; ++round) {
        for (size_t i = 0; i < out.size(); ++i) {
            ASSERT_OK(retry([&] { return try_short(in[i], hello); }));
            ASSERT_OK(retry([&] { return try_short(out[i], hello); }));
            wait_for_messages(*nodes[i + 1], round);
        }
        wait_for_messages(hub, round * in.size());

        /* Long enough for all but one CQ to be armed and left alone. */
        for (size_t i = 0; i < 140000; ++i) {
            uct_worker_progress(hub.worker);
        }
    }
    EXPECT_EQ(hub.inbox.size(), 2 * in.size());
}

TEST_P(Connections, WhatWasSentBeforeClosingArrives)
{
    Node &sender = add_node(), &receiver = add_node();
    uct_ep_h ep = sender.connect(receiver);

    asleep = &receiver;
    for (size_t i = 0; i < 10; ++i) {
        ASSERT_OK(retry([&] { return try_short(ep, hello); }));
    }
    remove_node(sender);
    asleep = nullptr;
    wait_for_messages(receiver, 10);
    EXPECT_EQ(receiver.inbox, std::deque<Message>(10, hello));
}

TEST_P(Connections, AClosedPeerFailsEachEndpointOnce)
{
    Node &node = add_node(), &peer = add_node();
    const Address address = peer.address();
    uct_ep_h eps[] = {node.connect(peer), node.connect(peer)};

    for (uct_ep_h ep : eps) {
        ASSERT_OK(complete([&](uct_completion_t *done) { return uct_ep_check(ep, 0, done); }));
    }
    remove_node(peer);
    wait_for([&] { return node.errors.size() == 2; });
    EXPECT_NE(node.errors[0].first, node.errors[1].first);
    EXPECT_EQ(try_short(eps[0], hello), UCS_ERR_CONNECTION_RESET);
    /* Nothing of it was lost. */
    EXPECT_EQ(uct_ep_flush(eps[0], 0, nullptr), UCS_OK);

    uct_ep_h late = node.connect(address);

    EXPECT_EQ(send_and_flush(late, hello), UCS_ERR_ENDPOINT_TIMEOUT);
    EXPECT_EQ(node.errors.size(), 3U);
    EXPECT_EQ(take_log("may not have arrived"), 1U);
}

/* UCP does so for a client that connects by socket address. */
TEST_P(Connections, TheDeviceAddressMayBeAnotherManagers)
{
    Node &client = add_node(), &server = add_node();
    Address address = server.address();

    address.device = pattern(address.device.size(), 1);
    ASSERT_OK(send_and_flush(client.connect(address), hello));
    wait_for_messages(server, 1);
}

TEST_P(Connections, AWrongTokenCostsThatCallOnly)
{
    Node &caller = add_node(), &callee = add_node();
    Address wrong = callee.address();

    wrong.iface[TOKEN_TOP] ^= 1;
    uct_ep_h bad = caller.connect(wrong), good = caller.connect(callee);

    EXPECT_EQ(send_and_flush(bad, hello), UCS_ERR_UNREACHABLE);
    EXPECT_EQ(take_log("another interface listens"), 1U);
    ASSERT_OK(retry([&] { return try_short(good, hello); }));
    wait_for_messages(callee, 1);
}

TEST_P(Connections, ADamagedAddressIsRefused)
{
    Node &node = add_node();
    Address version = node.address(), protocol = node.address(), empty = node.address();

    ++version.iface[VERSION];
    protocol.iface[PROTOCOL] ^= 1;
    std::fill(empty.iface.begin() + 1, empty.iface.end(), 0);
    for (const Address &address : {version, protocol, empty}) {
        EXPECT_EQ(node.connect(address), nullptr);
    }
    EXPECT_EQ(take_log("speaks version"), 1U);
    EXPECT_EQ(take_log("device is not"), 1U);
    EXPECT_EQ(take_log("damaged"), 1U);
}

static int64_t pinned_bytes()
{
    std::ifstream status("/proc/self/status");
    int64_t kibibytes = 0;

    for (std::string word; status >> word && word != "VmPin:";) {
    }
    EXPECT_TRUE(status >> kibibytes);
    return std::max(soft_counter("pinned_bytes"), kibibytes * 1024);
}

TEST_P(Connections, ComingAndGoingLeavesNothing)
{
    /* The cache that serves before UCX 1.16 would keep the test's own buffers. */
    Node &server = add_node({{"RCACHE", "n"}});
    std::vector<int64_t> settled;

    const char *soak = getenv("CHIME_SOAK");
    const size_t rounds = 2 + scaled(20) * (soak != nullptr ? std::stoul(soak) : 1);
    size_t heap = 0, descriptors = 0;

    for (size_t round = 0; round < rounds; ++round) {
        /* Or the soft NIC's own tables would grow, until its numbers wrap. */
        if (chime_soft_nic_renumber != nullptr) {
            chime_soft_nic_renumber();
        }
        Node &client = add_node();
        uct_ep_h ep = server.connect(client);

        grow_ring(client.connect(server), server);
        ASSERT_OK(complete([&](uct_completion_t *done) { return uct_ep_check(ep, 0, done); }));
        remove_node(client);
        wait_for([&] { return server.errors.size() == 1; });
        server.errors.clear();
        uct_ep_destroy(ep);

        /* Another thread may have a descriptor open for a moment. */
        descriptors = round == 0 ? open_descriptors() : descriptors;
        wait_for([&] { return open_descriptors() <= descriptors; });

        const std::vector<int64_t> now = {live_objects("qp"), live_objects("mr"), pinned_bytes()};

        settled = round == 0 ? now : settled;
        ASSERT_EQ(now, settled) << "round " << round;
        heap = round == rounds / 2 ? mallinfo2().uordblks : heap;
    }
    /* rdma-core's erdma provider never frees a context's page of doorbell records. */
    const char *model = getenv("CHIME_SOFT_NIC");

    if (model != nullptr && strstr(model, "erdma") == model && GetParam().others == "verbs") {
        heap += rounds / 2 * (4096 + 256);
    }
    /* Allocators keep a little for each thread. */
    EXPECT_LT(mallinfo2().uordblks, heap + 65536);
}
