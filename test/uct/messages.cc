/* SPDX-License-Identifier: BSD-3-Clause */
/* Active messages: every form, size and order, into the small ring and the large one. */
#include "fixture.h"

#include <random>

CHIME_SUITE(Messages);

/* Every length around the inline limits, and then those around each frame's end. */
static std::vector<size_t> lengths(size_t least, size_t most)
{
    std::vector<size_t> list;

    for (size_t length = least; length <= most; ++length) {
        if (length <= 280 || (length + 10) % 1088 < 5 || length + 2 >= most || length / 2 == 512 ||
            length == 1023) {
            list.push_back(length);
        }
    }
    return list;
}

/* With no budget, a peer keeps its small buffers however much it sends. */
static const Settings small_ring_only = {{"RX_BUDGET", "0"}};

TEST_P(Messages, ShortAndBufferedOfEveryLength)
{
    Node &sender = add_node();

    for (const Settings &settings : {Settings{}, small_ring_only}) {
        Node &receiver = add_node(settings);
        uct_ep_h ep = sender.connect(receiver);
        std::deque<Message> sent;

        for (size_t length : lengths(8, sender.attr.cap.am.max_short)) {
            sent.push_back({uint8_t(length % UCT_AM_ID_MAX), pattern(length, length)});
            ASSERT_OK(retry([&] { return try_short(ep, sent.back()); }));
        }
        for (size_t length : lengths(0, sender.attr.cap.am.max_bcopy)) {
            sent.push_back({uint8_t(length % UCT_AM_ID_MAX), pattern(length, ~length)});
            ASSERT_OK(retry([&] { return try_bcopy(ep, sent.back()); }));
        }
        wait_for_messages(receiver, sent.size());
        EXPECT_EQ(receiver.inbox, sent);
    }
}

TEST_P(Messages, ShortFromSeveralPieces)
{
    Node &sender = add_node(), &receiver = add_node();
    uct_ep_h ep = sender.connect(receiver);
    std::deque<Message> sent;

    for (size_t length : lengths(0, sender.attr.cap.am.max_short)) {
        Bytes data = pattern(length, length);
        const uct_iov_t iov[] = {{data.data(), length / 3, nullptr, 0, 1},
                                 {nullptr, 0, nullptr, 0, 1},
                                 {data.data() + length / 3, length - length / 3, nullptr, 0, 1}};

        ASSERT_OK(retry([&] { return uct_ep_am_short_iov(ep, 3, iov, 3); }));
        sent.push_back({3, data});
    }
    wait_for_messages(receiver, sent.size());
    EXPECT_EQ(receiver.inbox, sent);
}

TEST_P(Messages, ZeroCopyBufferIsFreeOnCompletion)
{
    Node &sender = add_node();
    const auto &cap = sender.attr.cap.am;
    Memory memory(sender, Bytes(cap.max_zcopy), UCT_MD_MEM_ACCESS_LOCAL_READ);

    for (const Settings &settings : {Settings{}, small_ring_only}) {
        Node &receiver = add_node(settings);
        uct_ep_h ep = sender.connect(receiver);
        std::deque<Message> sent;

        for (size_t length : lengths(240, cap.max_zcopy)) {
            const size_t header = length % 2 != 0 ? length % cap.max_hdr + 1 : 0;
            const size_t count = length % cap.max_iov + 1, piece = (length - header) / count;
            std::vector<uct_iov_t> iov;

            sent.push_back({7, pattern(length, length)});
            std::copy(sent.back().data.begin(), sent.back().data.end(), memory.bytes.begin());
            for (size_t i = 0, at = header; i < count; ++i, at += piece) {
                iov.push_back(memory.iov(at, i + 1 < count ? piece : length - at));
            }
            ASSERT_OK(complete([&](uct_completion_t *done) {
                return uct_ep_am_zcopy(ep, 7, sent.back().data.data(), header, iov.data(), count, 0,
                                       done);
            }));
            std::fill(memory.bytes.begin(), memory.bytes.end(), 0xee);
        }
        wait_for_messages(receiver, sent.size());
        EXPECT_EQ(receiver.inbox, sent);
    }
}

TEST_P(Messages, OverALimitIsRefusedByName)
{
    Node &sender = add_node(), &receiver = add_node();
    uct_ep_h ep = sender.connect(receiver);
    Memory memory(sender, Bytes(sender.attr.cap.am.max_zcopy + 1));
    uct_iov_t iov = memory.iov();

    grow_ring(ep, receiver);
    EXPECT_EQ(try_short(ep, {0, Bytes(sender.attr.cap.am.max_short + 1)}), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(uct_ep_am_short(ep, 0, 0, &iov, UINT_MAX - 7), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(uct_ep_am_short_iov(ep, 0, &iov, 1), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(take_log("short message's length"), 3U);
    EXPECT_EQ(try_short(ep, {UCT_AM_ID_MAX, Bytes(8)}), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(take_log("id is 32"), 1U);
    EXPECT_EQ(uct_ep_am_zcopy(ep, 0, nullptr, 0, &iov, 1, 0, nullptr), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(take_log("message's length"), 1U);
}

TEST_P(Messages, LoneMessageNeedsNoFurtherCall)
{
    Node &sender = add_node(), &receiver = add_node();
    uct_ep_h ep = sender.connect(receiver);

    grow_ring(ep, receiver);
    for (size_t length : {8, 200, 5000}) {
        const Message message = {1, pattern(length, 1)};

        ASSERT_OK(flush(ep));
        ASSERT_OK(retry([&] { return (length < 1000 ? try_short : try_bcopy)(ep, message); }));
        asleep = &sender;
        wait_for_messages(receiver, 1);
        asleep = nullptr;
        EXPECT_EQ(receiver.inbox.front(), message);
        receiver.inbox.clear();
    }
}

TEST_P(Messages, RepliesFromHandlersLeaveWithTheProgressCall)
{
    Node &client = add_node(), &server = add_node();
    uct_ep_h ep = client.connect(server), back = server.connect(client);
    std::deque<Message> replies;

    grow_ring(back, client);
    server.on_message = [&](uint8_t, void *, size_t, unsigned) {
        for (size_t i = 0; i < 40; ++i) {
            replies.push_back({2, pattern(i == 20 ? 3000 : 8 + i, i)});
            EXPECT_EQ((i % 2 == 0 ? try_bcopy : try_short)(back, replies.back()), UCS_OK);
        }
        asleep = &server;
        return UCS_OK;
    };
    ASSERT_OK(retry([&] { return try_short(ep, {1, Bytes(8)}); }));
    wait_for_messages(client, 40);
    EXPECT_EQ(client.inbox, replies);
}

/* Bursts in both directions, with either side stalling at random: credits must never deadlock. */
TEST_P(Messages, RandomTrafficBothWaysKeepsItsOrder)
{
    std::mt19937 random(GTEST_FLAG_GET(random_seed));
    const Settings smallest = {{"TX_QUEUE_LEN", "32"}, {"RX_QUEUE_LEN", "32"}, {"CQ_LEN", "64"}};

    for (const Settings &settings : {Settings{}, small_ring_only, smallest}) {
        Node *node[2] = {&add_node(settings), &add_node(settings)};
        uct_ep_h ep[2] = {node[0]->connect(*node[1]), node[1]->connect(*node[0])};
        std::deque<Message> sent[2];

        while (sent[0].size() + sent[1].size() < scaled(3000)) {
            const unsigned side = random() % 2;
            const size_t most = random() % 4 == 0 ? node[0]->attr.cap.am.max_bcopy : 100;

            for (unsigned burst = random() % 100; burst > 0; --burst) {
                Message message = {uint8_t(side), pattern(8 + random() % (most - 7), random())};
                ssize_t status = (most > 100 ? try_bcopy : try_short)(ep[side], message);

                if (status == UCS_ERR_NO_RESOURCE) {
                    sched_yield();
                    break;
                }
                ASSERT_OK(status);
                sent[side].push_back(message);
            }
            uct_worker_progress(node[random() % 2]->worker);
        }

        for (unsigned side : {0, 1}) {
            sent[side].push_back({9, pattern(node[0]->attr.cap.am.max_bcopy, side)});
            ASSERT_OK(retry([&] { return try_bcopy(ep[side], sent[side].back()); }));
            wait_for_messages(*node[1 - side], sent[side].size());
            EXPECT_EQ(node[1 - side]->inbox, sent[side]);
            EXPECT_TRUE(node[side]->errors.empty());
        }
    }
}

TEST_P(Messages, StalledReceiverStopsTheSenderInTime)
{
    Node &sender = add_node(), &receiver = add_node();
    uct_ep_h ep = sender.connect(receiver);
    size_t sent = 0;

    grow_ring(ep, receiver);
    asleep = &receiver;
    /* A flush shows that all so far has landed, so only credits can be what is missing. */
    do {
        while (try_short(ep, {0, pattern(8, sent)}) == UCS_OK) {
            ++sent;
        }
        ASSERT_OK(flush(ep));
    } while (try_short(ep, {0, pattern(8, sent)}) == UCS_OK && ++sent < 1000);
    EXPECT_GE(sent, 16U);
    EXPECT_LT(sent, 64U);

    asleep = nullptr;
    wait_for_messages(receiver, sent);
    EXPECT_EQ(receiver.inbox.back(), (Message{0, pattern(8, sent - 1)}));
    EXPECT_TRUE(sender.errors.empty());
}

TEST_P(Messages, KeptMessagesStayIntactAndAligned)
{
    const size_t headroom = 40, alignment = 256, offset = 24;
    uct_iface_params_t params = {};

    params.field_mask = UCT_IFACE_PARAM_FIELD_RX_HEADROOM | UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT |
                        UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET;
    params.rx_headroom = headroom;
    params.am_alignment = alignment;
    params.am_align_offset = offset;

    /* More messages than the budget has buffers, so the later ones cannot be kept. */
    Node &sender = add_node(), &receiver = add_node({{"RX_BUDGET", "1m"}}, params);
    uct_ep_h ep = sender.connect(receiver);
    std::map<size_t, uint8_t *> kept;
    size_t received = 0;

    grow_ring(ep, receiver);
    receiver.on_message = [&](uint8_t, void *data, size_t length, unsigned flags) {
        auto *bytes = static_cast<uint8_t *>(data);

        EXPECT_EQ(Bytes(bytes, bytes + length), pattern(4000, received));
        if (!(flags & UCT_CB_PARAM_FLAG_DESC)) {
            ++received;
            return UCS_OK;
        }
        memset(bytes - headroom, 0xaa, headroom);
        kept[received++] = bytes;
        return UCS_INPROGRESS;
    };
    for (size_t i = 0; i < 200; ++i) {
        ASSERT_OK(retry([&] { return try_bcopy(ep, {0, pattern(4000, i)}); }));
    }
    wait_for([&] { return received == 200; });

    EXPECT_GT(kept.size(), 0U);
    EXPECT_LT(kept.size(), 200U);
    for (const auto &[index, bytes] : kept) {
        EXPECT_EQ((reinterpret_cast<uintptr_t>(bytes) + offset) % alignment, 0U);
        EXPECT_EQ(Bytes(bytes, bytes + 4000), pattern(4000, index));
        uct_iface_release_desc(bytes - headroom);
    }
}

/* The budget holds one busy peer, and only a busy peer's messages can be kept. */
TEST_P(Messages, PeersTakeTurnsWithTheLargeBuffers)
{
    Node &receiver = add_node({{"RX_BUDGET", "800k"}, {"DATAGRAMS", "n"}});
    uct_ep_h eps[3];

    for (uct_ep_h &ep : eps) {
        ep = add_node().connect(receiver);
    }
    for (unsigned turn = 0; turn < 6; ++turn) {
        const Message message = {0, pattern(4000, turn)};
        size_t sent = 0, received = 0;
        bool large = false;

        receiver.on_message = [&](uint8_t, void *data, size_t length, unsigned flags) {
            EXPECT_TRUE(length == 4000 && memcmp(data, message.data.data(), length) == 0);
            large = flags & UCT_CB_PARAM_FLAG_DESC;
            ++received;
            return UCS_OK;
        };
        for (; !large && sent < 1000; ++sent) {
            ASSERT_OK(retry([&] { return try_bcopy(eps[turn % 3], message); }));
            wait_for([&] { return received > sent; });
        }
        EXPECT_TRUE(large) << "turn " << turn;
    }
}

/* siw reads the buffer of an unsignalled send after later ones have completed. */
TEST_P(Messages, AStreamOfLargeOnesKeepsItsBytes)
{
    Node &sender = add_node(), &receiver = add_node();
    uct_ep_h ep = sender.connect(receiver);
    const size_t count = 400, length = sender.attr.cap.am.max_bcopy;

    grow_ring(ep, receiver);
    for (size_t i = 0; i < count; ++i) {
        ASSERT_OK(retry([&] { return try_bcopy(ep, {1, pattern(length, i)}); }));
    }
    wait_for_messages(receiver, count);
    for (size_t i = 0; i < count; ++i) {
        ASSERT_TRUE(receiver.inbox[i].data == pattern(length, i)) << "message " << i;
    }
}
