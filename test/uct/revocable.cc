/* SPDX-License-Identifier: BSD-3-Clause */
/* Transfers with keys that may be revoked, which an endpoint keeps off its shared connection. */
#include "regions.h"

#include <list>

CHIME_SUITE(Revocable);

constexpr size_t SIZE = 64 << 10;
static const Message hello = {1, pattern(16, 1)};

/* Memory of a target's with such a key, and as much at the origin. */
struct Buffers {
    Buffers(Node &origin, Node &target)
        : local(origin, Bytes(SIZE)), remote(target, pages, UCT_MD_MEM_ACCESS_ALL, true)
    {
    }

    ucs_status_t move(decltype(uct_ep_get_zcopy) *operation, uct_ep_h ep, uct_completion_t *done)
    {
        const uct_iov_t iov = local.iov();

        return operation(ep, &iov, 1, remote.address, remote.rkey, done);
    }

    ucs_status_t get(uct_ep_h ep, uct_completion_t *done = nullptr)
    {
        return move(uct_ep_get_zcopy, ep, done);
    }

    ucs_status_t put(uct_ep_h ep, uct_completion_t *done = nullptr)
    {
        return move(uct_ep_put_zcopy, ep, done);
    }

    Pages pages{SIZE};
    Memory local;
    Region remote;
};

TEST_P(Revocable, ADeadKeyCostsItsEndpointOnly)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target), twin = origin.connect(target);
    uct_ep_h back = target.connect(origin);
    Buffers dead(origin, target), live(origin, target);

    grow_ring(ep, target);
    grow_ring(twin, target);
    grow_ring(back, origin);
    ASSERT_OK(complete([&](uct_completion_t *done) { return live.get(twin, done); }));

    ASSERT_OK(dead.remote.invalidate());
    EXPECT_NE(complete([&](uct_completion_t *done) { return dead.get(ep, done); }), UCS_OK);
    wait_for([&] { return !origin.errors.empty(); });
    EXPECT_EQ(try_short(ep, hello), origin.errors[0].second);
    EXPECT_EQ(flush(ep), origin.errors[0].second);

    ASSERT_OK(complete([&](uct_completion_t *done) { return live.get(twin, done); }));
    ASSERT_OK(send_and_flush(twin, hello));
    ASSERT_OK(send_and_flush(back, hello));
    ASSERT_EQ(origin.errors.size(), 1U);
    EXPECT_EQ(origin.errors[0].first, ep);
    EXPECT_TRUE(target.errors.empty());
    take_log("lost the peer");
}

TEST_P(Revocable, DestroyingAnEndpointSparesItsTwinAndLeavesNoQp)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h twin = origin.connect(target);
    Buffers buffers(origin, target);

    grow_ring(twin, target);
    const int64_t qps = soft_counter("qps_live");

    for (bool connected : {false, true}) {
        uct_ep_h ep = origin.connect(target);
        Completion got;

        if (connected) {
            ASSERT_EQ(retry([&] { return buffers.get(ep, &got); }), UCS_INPROGRESS);
        } else {
            ASSERT_EQ(buffers.get(ep, &got), UCS_ERR_NO_RESOURCE);
        }
        uct_ep_destroy(ep);
        EXPECT_EQ(got.done, connected);
        ASSERT_OK(send_and_flush(twin, hello));
    }
    wait_for([&] { return soft_counter("qps_live") == qps; });
    EXPECT_TRUE(origin.errors.empty());
    take_log("lost the peer");
}

TEST_P(Revocable, PendingRequestsFencesAndFlushesSpanBothConnections)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target);
    Buffers buffers(origin, target);
    Region plain(target, buffers.pages);
    std::list<Request> requests;
    size_t announced = 0;
    auto post = [&](const std::function<ssize_t()> &operation) {
        Request &request = requests.emplace_back(
            [=] { return ucs_status_t(std::min<ssize_t>(operation(), UCS_OK)); });

        while (request.body() == UCS_ERR_NO_RESOURCE &&
               uct_ep_pending_add(ep, &request, 0) == UCS_ERR_BUSY) {
        }
    };
    auto post_fenced = [&](bool all, const std::function<ssize_t()> &operation) {
        post([=, &origin] {
            const ssize_t status = operation();

            if (status < 0) {
                return ucs_status_t(status);
            }
            return all ? uct_iface_fence(origin.iface, 0) : uct_ep_fence(ep, 0);
        });
    };

    target.on_message = [&](uint8_t, void *, size_t, unsigned) {
        EXPECT_TRUE(buffers.pages.contents() == buffers.local.bytes);
        ++announced;
        return UCS_OK;
    };
    for (size_t round = 1; round <= scaled(20); ++round) {
        const Bytes data = pattern(SIZE, round), mark = pattern(8, ~round);

        std::copy(data.begin(), data.end(), buffers.local.bytes.begin());
        post_fenced(round % 2 == 0, [&] { return buffers.put(ep); });
        post([&] { return try_short(ep, hello); });
        wait_for([&] { return announced == round; });

        post_fenced(round % 2 == 0, [&] {
            return uct_ep_put_short(ep, mark.data(), 8, plain.address + SIZE - 8, plain.rkey);
        });
        post([&] { return buffers.get(ep); });
        post([&] { return uct_ep_put_short(ep, data.data(), 8, plain.address, plain.rkey); });
        ASSERT_OK(flush(ep));
        EXPECT_EQ(Bytes(buffers.local.bytes.end() - 8, buffers.local.bytes.end()), mark);
        EXPECT_EQ(uct_iface_flush(origin.iface, 0, nullptr), UCS_OK);
    }
}

TEST_P(Revocable, WithOneQpTheSharedConnectionMakesRoom)
{
    Node &origin = add_node({{"MAX_QPS", "1"}, {"DATAGRAMS", "n"}}), &target = add_node();
    uct_ep_h ep = origin.connect(target);
    Buffers buffers(origin, target);
    Completion got;
    Request get([&] { return std::min(buffers.get(ep, &got), UCS_OK); });

    memset(buffers.pages.bytes, 7, SIZE);
    grow_ring(ep, target);
    ASSERT_EQ(get.body(), UCS_ERR_NO_RESOURCE);
    ASSERT_OK(uct_ep_pending_add(ep, &get, 0));
    wait_for(got);
    ASSERT_OK(got.status);
    EXPECT_TRUE(buffers.local.bytes == Bytes(SIZE, 7));
    EXPECT_TRUE(origin.errors.empty());
}

TEST_P(Revocable, AClosedPeerFailsTheEndpointOnce)
{
    for (bool in_flight : {false, true}) {
        Node &origin = add_node(), &target = add_node();
        uct_ep_h ep = origin.connect(target);
        Buffers buffers(origin, target);

        grow_ring(ep, target);
        ASSERT_OK(complete([&](uct_completion_t *done) { return buffers.get(ep, done); }));
        ASSERT_OK(flush(ep));
        ASSERT_OK(buffers.remote.invalidate());
        remove_node(target);
        if (in_flight) {
            EXPECT_NE(complete([&](uct_completion_t *done) { return buffers.get(ep, done); }),
                      UCS_OK);
        }
        wait_for([&] { return !origin.errors.empty(); });
        ASSERT_OK(flush(ep, UCT_FLUSH_FLAG_CANCEL));
        grow_ring(origin.connect(origin), origin);
        EXPECT_EQ(origin.errors.size(), 1U);
    }
}

TEST_P(Revocable, ToItsOwnInterface)
{
    Node &node = add_node();
    uct_ep_h ep = node.connect(node);
    Buffers buffers(node, node);

    memset(buffers.pages.bytes, 7, SIZE);
    ASSERT_OK(complete([&](uct_completion_t *done) { return buffers.get(ep, done); }));
    EXPECT_TRUE(buffers.local.bytes == Bytes(SIZE, 7));
}
