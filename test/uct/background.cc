/* SPDX-License-Identifier: BSD-3-Clause */
/* What chime's own threads do for a worker, and what they must not hold up. */
#include "fixture.h"

#include <atomic>
#include <dlfcn.h>
#include <future>
#include <rdma/rdma_cma.h>
#include <sys/eventfd.h>
#include <thread>
#include <ucs/async/async_fwd.h>

using namespace std::chrono_literals;

CHIME_SUITE(Background);

static std::atomic<std::function<void()> *> before_accept;

/* irdma's can block for 12 s. */
extern "C" int rdma_accept(rdma_cm_id *id, rdma_conn_param *terms)
{
    if (const auto *delay = before_accept.exchange(nullptr)) {
        (*delay)();
    }
    return reinterpret_cast<decltype(&rdma_accept)>(dlsym(RTLD_NEXT, "rdma_accept"))(id, terms);
}

/* Fills the window and queues more, so that the sends after these collect in frames. */
static void start_stream(uct_ep_h ep, std::deque<Request> &requests, size_t &sent)
{
    while (requests.size() < 100) {
        if (uct_ep_am_short(ep, 0, sent++, nullptr, 0) == UCS_ERR_NO_RESOURCE) {
            Request &request = requests.emplace_back(
                [ep, number = sent - 1] { return uct_ep_am_short(ep, 0, number, nullptr, 0); });

            ASSERT_OK(uct_ep_pending_add(ep, &request, 0));
        }
    }
}

TEST_P(Background, AStreamIsNeverRefusedAndLeavesWithoutItsSender)
{
    Node &sender = add_node(no_datagrams), &receiver = add_node({{"RX_QUEUE_LEN", "128"}});
    uct_ep_h ep = sender.connect(receiver);
    std::deque<Request> requests;
    size_t sent = 0;

    grow_ring(ep, receiver);
    start_stream(ep, requests, sent);
    wait_for_messages(receiver, sent);
    ASSERT_OK(flush(ep));

    for (size_t i = 0; i < 26; ++i) {
        ASSERT_OK(uct_ep_am_short(ep, 0, sent++, nullptr, 0));
    }
    asleep = &sender;
    wait_for_messages(receiver, sent);
    for (uint64_t i = 0; i < sent; ++i) {
        ASSERT_EQ(memcmp(receiver.inbox[i].data.data(), &i, sizeof(i)), 0);
    }
}

TEST_P(Background, ARefusedOperationCanBeQueuedThoughItsConnectionHasComeUp)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target);
    Memory remote(target, Bytes(4));
    Request put([&] { return uct_ep_put_short(ep, "word", 4, remote.address(), remote.rkey); });

    ASSERT_EQ(put.body(), UCS_ERR_NO_RESOURCE);
    std::this_thread::sleep_for(200ms);
    ASSERT_OK(uct_ep_pending_add(ep, &put, 0));
    ASSERT_OK(flush(ep));
    EXPECT_EQ(remote.bytes, (Bytes{'w', 'o', 'r', 'd'}));
}

TEST_P(Background, ABlockedAcceptHoldsUpNeitherUcxNorTraffic)
{
    Node &node = add_node(no_datagrams), &known = add_node(), &newcomer = add_node();
    uct_ep_h ep = node.connect(known);
    const Message message = {1, pattern(16, 1)};
    std::promise<void> entered, released, handled;
    std::function<void()> delay = [&] {
        entered.set_value();
        EXPECT_EQ(released.get_future().wait_for(30s), std::future_status::ready);
    };
    const int ready = eventfd(1, EFD_NONBLOCK);
    const auto on_ready = [](int fd, ucs_event_set_types_t, void *promise) {
        eventfd_t count;

        if (eventfd_read(fd, &count) == 0) {
            static_cast<std::promise<void> *>(promise)->set_value();
        }
    };

    ASSERT_OK(send_and_flush(ep, message));
    before_accept = &delay;
    ASSERT_OK(try_short(node.connect(newcomer), message));
    EXPECT_EQ(entered.get_future().wait_for(30s), std::future_status::ready);

    EXPECT_EQ(ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_SPINLOCK, ready,
                                          UCS_EVENT_SET_EVREAD, on_ready, &handled, nullptr),
              UCS_OK);
    EXPECT_EQ(handled.get_future().wait_for(10s), std::future_status::ready);
    ucs_async_remove_handler(ready, 1);
    close(ready);
    EXPECT_EQ(send_and_flush(ep, message), UCS_OK);

    released.set_value();
    wait_for_messages(newcomer, 1);
}
