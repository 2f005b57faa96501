/* SPDX-License-Identifier: BSD-3-Clause */
/* Programs that sleep on the interface's descriptor once progress has returned 0. */
#include "fixture.h"

#include <poll.h>

CHIME_SUITE(Sleeping);

static const Message hello = {1, pattern(16, 1)};

static bool is_woken(const Node &node, int milliseconds)
{
    pollfd waited = {-1, POLLIN, 0};

    EXPECT_EQ(uct_iface_event_fd_get(node.iface, &waited.fd), UCS_OK);
    return poll(&waited, 1, milliseconds) == 1;
}

static bool may_sleep(const Node &node)
{
    return uct_worker_progress(node.worker) == 0 &&
           uct_iface_event_arm(node.iface, UCT_EVENT_RECV) == UCS_OK;
}

TEST_P(Sleeping, EndsForEveryMessage)
{
    Node &sender = add_node(), &sleeper = add_node();
    uct_ep_h ep = sender.connect(sleeper);

    asleep = &sleeper;
    for (size_t count = 1; count <= scaled(100); ++count) {
        /* The message comes before the arming, or after. */
        bool sent = count % 2 == 0 && try_short(ep, hello) == UCS_OK;

        while (sleeper.inbox.size() < count) {
            if (!may_sleep(sleeper)) {
                continue;
            }
            wait_for([&] {
                sent = sent || try_short(ep, hello) == UCS_OK;
                return sent || is_woken(sleeper, 0);
            });
            ASSERT_TRUE(is_woken(sleeper, 30000)) << "message " << count;
        }
    }

    /* With nothing on its way, it comes to rest. */
    wait_for([&] { return may_sleep(sleeper) && !is_woken(sleeper, 20); });
}

/* As when one thread sends while another waits for the reply. */
TEST_P(Sleeping, EndsForTheReplyToAMessageThatIsSentMeanwhile)
{
    Node &sleeper = add_node(), &peer = add_node();
    uct_ep_h out = sleeper.connect(peer), back = peer.connect(sleeper);

    ASSERT_OK(send_and_flush(out, hello));
    wait_for([&] { return may_sleep(sleeper) && !is_woken(sleeper, 20); });
    asleep = &sleeper;
    ASSERT_OK(try_short(out, hello));
    ASSERT_OK(retry([&] { return try_short(back, hello); }));
    EXPECT_TRUE(is_woken(sleeper, 30000));
}

TEST_P(Sleeping, EndsThoughAnotherThreadHasCalledProgress)
{
    Node &sender = add_node(), &sleeper = add_node();
    uct_ep_h ep = sender.connect(sleeper);

    ASSERT_OK(send_and_flush(ep, hello));
    wait_for([&] { return may_sleep(sleeper) && !is_woken(sleeper, 20); });
    ASSERT_OK(try_short(ep, hello));
    ASSERT_TRUE(is_woken(sleeper, 30000));
    wait_for_messages(sleeper, 2);
    /* The sleeper has to arm the interface again. */
    EXPECT_TRUE(is_woken(sleeper, 0));
}

/* Long bursts make a stream, whose next sends collect in a frame. */
TEST_P(Sleeping, DoesNotBeginOverQueuedSendsOrTheirEnd)
{
    Node &sender = add_node(no_datagrams), &receiver = add_node();
    uct_ep_h ep = sender.connect(receiver);
    size_t wanted = 0, sent = 0;
    Request rest([&] {
        for (; sent < wanted; ++sent) {
            if (ssize_t status = try_short(ep, hello); status != UCS_OK) {
                return ucs_status_t(status);
            }
        }
        return UCS_OK;
    });

    grow_ring(ep, receiver);
    asleep = &sender;
    for (size_t round = 0; round < scaled(200); ++round) {
        while (!may_sleep(sender)) {
        }
        wanted += round % 2 == 0 ? 200 : 10;
        while (rest.body() != UCS_OK && uct_ep_pending_add(ep, &rest, 0) != UCS_OK) {
        }
        while (sent < wanted) {
            wait_for([&] { return is_woken(sender, 0); });
            for (bool busy = true; busy && sent < wanted;) {
                busy = uct_worker_progress(sender.worker) != 0;
                ASSERT_TRUE(busy || sent < wanted) << "progress ended a request and returned 0";
                busy = busy || uct_iface_event_arm(sender.iface, UCT_EVENT_RECV) != UCS_OK;
            }
        }
    }
}
