/* SPDX-License-Identifier: BSD-3-Clause */
/* Pending requests, flush and fence. */
#include "fixture.h"

#include <list>
#include <thread>

CHIME_SUITE(Ordering);

static Message numbered(size_t number, uint8_t id = 0)
{
    return {id, pattern(8 + number % 50, number)};
}

static Request &add_send(std::list<Request> &requests, uct_ep_h ep, const Message &message)
{
    return requests.emplace_back([=] { return ucs_status_t(try_short(ep, message)); });
}

/* A put has to wait for the connection, so the endpoint takes pending requests until then. */
static void refuse_a_put(uct_ep_h ep)
{
    ASSERT_EQ(uct_ep_put_short(ep, "word", 4, 0, 0), UCS_ERR_NO_RESOURCE);
}

TEST_P(Ordering, PendingIsRefusedWhileASendWouldSucceed)
{
    Node &sender = add_node(), &receiver = add_node();
    uct_ep_h ep = sender.connect(receiver);
    Request request([] { return UCS_OK; });

    grow_ring(ep, receiver);
    ASSERT_OK(flush(ep));
    EXPECT_EQ(uct_ep_pending_add(ep, &request, 0), UCS_ERR_BUSY);
}

TEST_P(Ordering, NothingOvertakesPendingRequests)
{
    Node &sender = add_node(), &receiver = add_node();
    uct_ep_h ep = sender.connect(receiver);
    std::list<Request> requests;
    std::deque<Message> sent;

    for (size_t i = 0; i < scaled(4000); ++i) {
        sent.push_back(numbered(i));
        if (try_short(ep, sent.back()) == UCS_ERR_NO_RESOURCE) {
            ASSERT_OK(uct_ep_pending_add(ep, &add_send(requests, ep, sent.back()), 0));
            ASSERT_EQ(uct_ep_flush(ep, 0, nullptr), UCS_ERR_NO_RESOURCE);
            ASSERT_EQ(uct_iface_flush(sender.iface, 0, nullptr), UCS_INPROGRESS);
        }
        if (i % 500 == 499) {
            wait_for_messages(receiver, i - 100);
        }
    }
    wait_for_messages(receiver, sent.size());
    EXPECT_FALSE(requests.empty());
    EXPECT_EQ(receiver.inbox, sent);
}

TEST_P(Ordering, PendingMessagesShareWqes)
{
    const ptrdiff_t in_one_frame = 19 * 16;
    ptrdiff_t spread = 0;

    /* Where the event thread is the first to receive them, the handler gets copies. */
    for (int attempt = 0; attempt < 10 && spread != in_one_frame; ++attempt) {
        Node &sender = add_node(no_datagrams), &receiver = add_node();
        uct_ep_h ep = sender.connect(receiver);
        std::list<Request> requests;
        std::vector<uint8_t *> places;

        receiver.on_message = [&](uint8_t, void *data, size_t, unsigned) {
            places.push_back(static_cast<uint8_t *>(data));
            return UCS_OK;
        };
        refuse_a_put(ep);
        for (size_t i = 0; i < 20; ++i) {
            ASSERT_OK(uct_ep_pending_add(ep, &add_send(requests, ep, {0, Bytes(8)}), 0));
        }
        wait_for([&] { return places.size() == 20; });
        spread = places.back() - places.front();
        ASSERT_OK(flush(ep));
        nodes.clear();
    }
    EXPECT_EQ(spread, in_one_frame);
}

TEST_P(Ordering, AStreamThatStopsQueueingIsNoLongerHeld)
{
    Node &sender = add_node(no_datagrams), &receiver = add_node({{"RX_QUEUE_LEN", "128"}});
    uct_ep_h ep = sender.connect(receiver);
    std::list<Request> requests;
    size_t sent = 0;

    grow_ring(ep, receiver);
    while (requests.size() < 100) {
        if (try_short(ep, numbered(sent++)) == UCS_ERR_NO_RESOURCE) {
            ASSERT_OK(uct_ep_pending_add(ep, &add_send(requests, ep, numbered(sent - 1)), 0));
        }
    }
    wait_for_messages(receiver, sent);
    ASSERT_OK(flush(ep));

    /* As after a phase of computing. The window always has this many credits. */
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    progress();
    for (size_t i = 0; i < 30; ++i) {
        ASSERT_OK(try_short(ep, numbered(i)));
    }
}

TEST_P(Ordering, EndpointsOfOnePeerTakeTurns)
{
    Node &sender = add_node(), &receiver = add_node();
    uct_ep_h greedy = sender.connect(receiver), modest = sender.connect(receiver);
    bool modest_has_sent = false;
    Request endless([&] {
        ssize_t status = try_bcopy(greedy, {0, Bytes(4000)});

        return status != UCS_OK ? ucs_status_t(status) : modest_has_sent ? UCS_OK : UCS_INPROGRESS;
    });
    Request single([&] {
        ssize_t status = try_bcopy(modest, {1, Bytes(4000)});

        modest_has_sent = status == UCS_OK;
        return ucs_status_t(status);
    });

    refuse_a_put(greedy);
    ASSERT_OK(uct_ep_pending_add(greedy, &endless, 0));
    ASSERT_OK(uct_ep_pending_add(modest, &single, 0));
    wait_for([&] { return uct_iface_flush(sender.iface, 0, nullptr) == UCS_OK; });
    EXPECT_TRUE(modest_has_sent);
    EXPECT_LT(receiver.inbox.size(), 40U);
}

TEST_P(Ordering, PurgeReturnsEveryRequestUnrun)
{
    Node &sender = add_node(), &receiver = add_node();
    uct_ep_h ep = sender.connect(receiver);
    std::vector<uct_pending_req_t *> added, purged;
    std::list<Request> requests;

    refuse_a_put(ep);
    for (size_t i = 0; i < 5; ++i) {
        added.push_back(&add_send(requests, ep, numbered(i)));
        ASSERT_OK(uct_ep_pending_add(ep, added.back(), 0));
    }
    uct_ep_pending_purge(
        ep,
        [](uct_pending_req_t *request, void *list) {
            static_cast<std::vector<uct_pending_req_t *> *>(list)->push_back(request);
        },
        &purged);
    EXPECT_EQ(purged, added);

    ASSERT_OK(retry([&] { return try_short(ep, numbered(9)); }));
    wait_for_messages(receiver, 1);
    EXPECT_EQ(receiver.inbox.front(), numbered(9));
}

TEST_P(Ordering, FlushWorksAsAPendingRequest)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target);
    Memory remote(target, Bytes(8));
    const Bytes data = pattern(8, 1);
    Completion flushed;
    Request put(
        [&] { return uct_ep_put_short(ep, data.data(), 8, remote.address(), remote.rkey); });
    Request flush_request([&] {
        ucs_status_t status = uct_ep_flush(ep, 0, &flushed);

        return status == UCS_INPROGRESS ? UCS_OK : UCS_ERR_NO_RESOURCE;
    });

    asleep = &target;
    refuse_a_put(ep);
    ASSERT_OK(uct_ep_pending_add(ep, &put, 0));
    ASSERT_OK(uct_ep_pending_add(ep, &flush_request, 0));
    wait_for(flushed);
    ASSERT_OK(flushed.status);
    EXPECT_EQ(remote.bytes, data);
}

TEST_P(Ordering, FlushOfNothingIsImmediate)
{
    Node &sender = add_node(), &receiver = add_node();
    uct_ep_h ep = sender.connect(receiver);

    EXPECT_EQ(uct_ep_flush(ep, 0, nullptr), UCS_OK);
    grow_ring(ep, receiver);
    /* One with no progress after it: a pushed WQE is signalled, and so may be complete by now. */
    ASSERT_OK(ucs_status_t(retry([&] { return uct_ep_am_short(ep, 0, 0, nullptr, 0); })));
    EXPECT_EQ(uct_ep_flush(ep, 0, nullptr), UCS_INPROGRESS);
    ASSERT_OK(flush(ep));
    EXPECT_EQ(uct_ep_flush(ep, 0, nullptr), UCS_OK);
    /* Credits are not the user's traffic. */
    EXPECT_EQ(uct_iface_flush(receiver.iface, 0, nullptr), UCS_OK);
}

TEST_P(Ordering, CancelEndsOneEndpointAndSparesItsTwin)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target), twin = origin.connect(target);
    Memory local(origin, Bytes(4096)), remote(target, pattern(4096, 1));
    uct_iov_t iov = local.iov();
    Completion got;

    ASSERT_EQ(
        retry([&] { return uct_ep_get_zcopy(ep, &iov, 1, remote.address(), remote.rkey, &got); }),
        UCS_INPROGRESS);
    ASSERT_OK(flush(ep, UCT_FLUSH_FLAG_CANCEL));
    EXPECT_TRUE(got.done);
    EXPECT_EQ(got.status, UCS_ERR_CANCELED);
    EXPECT_EQ(try_short(ep, numbered(1)), UCS_ERR_CANCELED);

    ASSERT_OK(retry([&] { return try_short(twin, numbered(2)); }));
    wait_for_messages(target, 1);
    EXPECT_TRUE(origin.errors.empty());
}

TEST_P(Ordering, DestroyingAnEndpointCancelsWhatIsInFlight)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h copying = origin.connect(target), ep = origin.connect(target);
    Memory local(origin, Bytes(1 << 20)), remote(target, pattern(1 << 20, 1));
    uct_iov_t iov = local.iov();
    Completion flushed, got;

    /* What was copied still arrives. */
    ASSERT_OK(retry([&] { return try_short(copying, numbered(1)); }));
    ASSERT_EQ(uct_ep_flush(copying, 0, &flushed), UCS_INPROGRESS);
    uct_ep_destroy(copying);
    EXPECT_TRUE(flushed.done);
    EXPECT_EQ(flushed.status, UCS_ERR_CANCELED);
    wait_for_messages(target, 1);

    /* The user's memory is left alone from the completion on. */
    ASSERT_EQ(
        retry([&] { return uct_ep_get_zcopy(ep, &iov, 1, remote.address(), remote.rkey, &got); }),
        UCS_INPROGRESS);
    uct_ep_destroy(ep);
    EXPECT_TRUE(got.done);
    EXPECT_EQ(got.status, UCS_ERR_CANCELED);
    std::fill(local.bytes.begin(), local.bytes.end(), 0);
    wait_for([&] { return uct_iface_flush(origin.iface, 0, nullptr) == UCS_OK; });
    EXPECT_TRUE(local.bytes == Bytes(1 << 20));
}

TEST_P(Ordering, FenceKeepsAMessageAndAPutBehindEarlierWork)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target);
    const size_t size = 1 << 16;
    Memory first(origin, Bytes(size)), seen(origin, Bytes(size)), remote(target, Bytes(size));
    uct_iov_t put = first.iov(), get = seen.iov();
    size_t announced = 0;

    target.on_message = [&](uint8_t, void *, size_t, unsigned) {
        EXPECT_TRUE(remote.bytes == first.bytes);
        ++announced;
        return UCS_OK;
    };
    for (size_t round = 1; round <= scaled(30); ++round) {
        const Bytes data = pattern(size, round), mark = pattern(8, ~round);
        auto put_all = [&] {
            return uct_ep_put_zcopy(ep, &put, 1, remote.address(), remote.rkey, nullptr);
        };
        auto put_mark = [&] {
            return uct_ep_put_short(ep, mark.data(), 8, remote.address(size - 8), remote.rkey);
        };

        std::copy(data.begin(), data.end(), first.bytes.begin());
        ASSERT_EQ(retry(put_all), UCS_INPROGRESS);
        ASSERT_OK(uct_ep_fence(ep, 0));
        ASSERT_OK(retry([&] { return try_short(ep, numbered(round)); }));
        wait_for([&] { return announced == round; });

        /* A get must not see the put behind its fence, nor a put undo the one behind its own. */
        ASSERT_EQ(retry([&] {
                      return uct_ep_get_zcopy(ep, &get, 1, remote.address(), remote.rkey, nullptr);
                  }),
                  UCS_INPROGRESS);
        ASSERT_OK(uct_iface_fence(origin.iface, 0));
        ASSERT_OK(retry(put_mark));
        ASSERT_OK(uct_ep_fence(ep, 0));
        ASSERT_EQ(retry(put_all), UCS_INPROGRESS);
        ASSERT_OK(uct_ep_fence(ep, 0));
        ASSERT_OK(retry(put_mark));
        ASSERT_OK(flush(ep));
        EXPECT_TRUE(seen.bytes == data);
        EXPECT_EQ(Bytes(remote.bytes.end() - 8, remote.bytes.end()), mark);
    }
}
