/* SPDX-License-Identifier: BSD-3-Clause */
/* Connections as a cache, and what happens while a worker calls no progress. */
#include "fixture.h"

#include <random>
#include <thread>

CHIME_SUITE(Eviction);

static Settings with_qps(unsigned count)
{
    return {{"MAX_QPS", std::to_string(count)}};
}

static Message numbered(size_t number, size_t length)
{
    return {uint8_t(number % UCT_AM_ID_MAX), pattern(length, number)};
}

TEST_P(Eviction, FirstSendsAreAcceptedAndLeaveWithoutTheSender)
{
    for (bool crosses : {false, true}) {
        Node &sender = add_node(no_datagrams), &receiver = add_node();
        uct_ep_h ep = sender.connect(receiver);
        std::deque<Message> sent;

        if (crosses) {
            ASSERT_OK(try_short(receiver.connect(sender), numbered(0, 8)));
        }
        while (sent.size() < 9) {
            sent.push_back(numbered(sent.size(), sent.size() < 8 ? 64 : 8000));
            ASSERT_OK(try_bcopy(ep, sent.back()));
        }
        asleep = &sender;
        wait_for_messages(receiver, sent.size());
        EXPECT_EQ(receiver.inbox, sent);
        EXPECT_TRUE(sender.inbox.empty());
        asleep = nullptr;
        wait_for_messages(sender, size_t(crosses));
        nodes.clear();
    }
}

TEST_P(Eviction, RmaReachesMorePeersThanEitherSideHasQps)
{
    Node &origin = add_node(with_qps(2)), &rival = add_node();
    std::deque<Memory> targets;
    std::vector<uct_ep_h> eps, rivals;

    while (eps.size() < 5) {
        Node &target = add_node(with_qps(1));

        targets.emplace_back(target, Bytes(16));
        eps.push_back(origin.connect(target));
        rivals.push_back(rival.connect(target));
    }
    const int64_t qps = live_objects("qp");
    /* No target ever calls progress. */
    const auto until_done = [&](const std::function<ucs_status_t()> &operation) {
        ucs_status_t status;

        while ((status = operation()) == UCS_ERR_NO_RESOURCE || status == UCS_INPROGRESS) {
            uct_worker_progress(origin.worker);
            uct_worker_progress(rival.worker);
            std::this_thread::yield();
        }
        return status;
    };

    for (uint64_t round = 1; round <= 3; ++round) {
        for (size_t i = 0; i < 2 * eps.size(); ++i) {
            const Memory &target = targets[i / 2];
            uct_ep_h ep = (i % 2 == 0 ? eps : rivals)[i / 2];

            ASSERT_OK(until_done([&] {
                return uct_ep_put_short(ep, &round, 8, target.address(i % 2 * 8), target.rkey);
            }));
        }
        for (Node *node : {&origin, &rival}) {
            ASSERT_OK(until_done([&] { return uct_iface_flush(node->iface, 0, nullptr); }));
        }
        for (const Memory &target : targets) {
            EXPECT_TRUE(target.bytes[0] == round && target.bytes[8] == round);
        }
        EXPECT_LE(live_objects("qp"), qps + 2 * 5 + 1);
    }
    EXPECT_TRUE(origin.errors.empty() && rival.errors.empty());
}

TEST_P(Eviction, TakesTheLeastRecentlyUsed)
{
    Node &hub = add_node({{"MAX_QPS", "3"}, {"DATAGRAMS", "n"}});
    uct_ep_h hot = hub.connect(add_node());
    std::vector<uct_ep_h> cold;

    while (cold.size() < 8) {
        cold.push_back(hub.connect(add_node()));
    }
    for (size_t i = 0; i < cold.size(); ++i) {
        ASSERT_OK(send_and_flush(hot, numbered(i, 8)));
        ASSERT_OK(send_and_flush(cold[i], numbered(i, 8)));
        /* By then, use has told them apart. Only a peer that is on RC takes a put at once. */
        if (i >= 5) {
            Memory word(*nodes[1], Bytes(8));

            ASSERT_OK(uct_ep_put_short(hot, "word", 4, word.address(), word.rkey));
            ASSERT_OK(flush(hot));
        }
    }
}

TEST_P(Eviction, KeepsMessagesInOrderAndCompletesEverything)
{
    struct Stream {
        uct_ep_h ep;
        Memory *source;
        uint32_t sent = 0, received = 0;
    };
    const size_t count = 4;
    std::mt19937 random(GTEST_FLAG_GET(random_seed));
    std::deque<Memory> sources;
    std::deque<Stream> streams;
    std::deque<Completion> completions;
    std::deque<std::pair<Bytes, const Bytes *>> fetched;

    while (nodes.size() < count) {
        add_node(with_qps(1)).on_message = [&](uint8_t, void *data, size_t, unsigned) {
            uint32_t words[2];

            memcpy(words, data, sizeof(words));
            EXPECT_EQ(words[1], streams.at(words[0]).received++);
            return UCS_OK;
        };
        sources.emplace_back(*nodes.back(), pattern(64, nodes.size()));
    }
    for (size_t i = 0; i < count * count; ++i) {
        streams.push_back({nodes[i / count]->connect(*nodes[i % count]), &sources[i % count]});
    }

    for (size_t step = 0; step < scaled(400); ++step) {
        const uint32_t index = random() % streams.size();
        Stream &stream = streams[index];
        const unsigned choice = random() % 10;

        asleep = random() % 4 == 0 && choice >= 8 ? nodes[index % count].get() : nullptr;
        asleep = asleep == nodes[index / count].get() ? nullptr : asleep;
        if (choice < 8) {
            Message message = {0, Bytes(choice == 0 ? 5000 : 8)};
            const uint32_t words[] = {index, stream.sent++};

            memcpy(message.data.data(), words, sizeof(words));
            ASSERT_OK(retry([&] { return try_bcopy(stream.ep, message); }));
        } else {
            Completion &done = completions.emplace_back();
            Bytes &got = fetched.emplace_back(Bytes(), &stream.source->bytes).first;

            ASSERT_EQ(retry([&] {
                          return uct_ep_get_bcopy(stream.ep, unpack_bytes, &got, 64,
                                                  stream.source->address(), stream.source->rkey,
                                                  &done);
                      }),
                      UCS_INPROGRESS);
        }
    }

    asleep = nullptr;
    for (const Stream &stream : streams) {
        ASSERT_OK(flush(stream.ep));
        wait_for([&] { return stream.received == stream.sent; });
    }
    for (size_t i = 0; i < completions.size(); ++i) {
        EXPECT_TRUE(completions[i].done && completions[i].status == UCS_OK);
        EXPECT_EQ(fetched[i].first, *fetched[i].second);
    }
    for (const auto &node : nodes) {
        EXPECT_TRUE(node->errors.empty());
    }
}

TEST_P(Eviction, APeerThatLeavesWhileItHasNoConnectionIsMissed)
{
    Node &node = add_node({{"MAX_QPS", "1"}, {"DATAGRAMS", "n"}});
    Node &first = add_node(), &second = add_node();
    uct_ep_h ep = node.connect(first);

    ASSERT_OK(send_and_flush(ep, numbered(1, 8)));
    ASSERT_OK(send_and_flush(node.connect(second), numbered(2, 8)));
    remove_node(first);
    wait_for([&] { return !node.errors.empty(); });
    EXPECT_EQ(node.errors, (decltype(node.errors){{ep, UCS_ERR_CONNECTION_RESET}}));
    EXPECT_EQ(uct_ep_flush(ep, 0, nullptr), UCS_OK);
}

TEST_P(Eviction, AFailureAtThePeerIsNotTakenForItsAgreement)
{
    Node &node = add_node({{"MAX_QPS", "1"}, {"DATAGRAMS", "n"}});
    Node &failing = add_node(no_datagrams), &other = add_node();
    uct_ep_h ep = node.connect(failing), back = failing.connect(node);
    Memory source(node, Bytes(8)), sink(failing, Bytes(8));
    Completion got;

    ASSERT_OK(send_and_flush(back, numbered(0, 8)));
    /* While its handler runs, the peer cannot answer the CLOSE that this send brings about. */
    failing.on_message = [&](uint8_t, void *, size_t, unsigned) {
        const uct_iov_t iov = sink.iov();

        EXPECT_EQ(try_short(node.connect(other), numbered(2, 8)), UCS_OK);
        std::this_thread::sleep_for(std::chrono::milliseconds(200));
        EXPECT_EQ(uct_ep_get_zcopy(back, &iov, 1, source.address(), source.rkey, &got),
                  UCS_INPROGRESS);
        uct_ep_destroy(back);
        return UCS_OK;
    };
    ASSERT_OK(try_short(ep, numbered(1, 8)));
    wait_for([&] { return !node.errors.empty() && !other.inbox.empty(); });
    EXPECT_EQ(node.errors, (decltype(node.errors){{ep, UCS_ERR_CONNECTION_RESET}}));
}
