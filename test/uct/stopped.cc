/* SPDX-License-Identifier: BSD-3-Clause */
/* A process that is stopped, as by a debugger or a scheduler, for longer than the time-out. */
#include "remote.h"

#include <chrono>
#include <csignal>
#include <sys/wait.h>
#include <thread>

using namespace std::chrono_literals;

CHIME_SUITE(Stopped);

static const Message hello = {1, pattern(16, 1)};
static const Settings impatient = {{"DATAGRAMS", "n"}, {"CONNECT_TIMEOUT", "1.5s"}};

TEST_P(Stopped, PeerIsWaitedForWhileConnecting)
{
    Node &node = add_node(impatient);
    Remote peer(node, GetParam().others);
    uct_ep_h ep = node.connect(peer.addresses[0]);

    peer.signal(SIGSTOP);
    ASSERT_OK(try_short(ep, hello));
    wait_for([&] { return take_log("whose host answers") == 1 || !node.errors.empty(); });
    peer.signal(SIGCONT);
    wait_for([&] { return !node.inbox.empty() || !node.errors.empty(); });
    EXPECT_EQ(node.inbox, std::deque<Message>{hello});
}

TEST_P(Stopped, TimeOfOurOwnDoesNotCount)
{
    Node &node = add_node(impatient);
    Remote peer(node, GetParam().others);
    uct_ep_h ep = node.connect(peer.addresses[0]);

    peer.signal(SIGSTOP);
    ASSERT_OK(try_short(ep, hello));
    std::this_thread::sleep_for(100ms);

    const pid_t self = getpid(), scheduler = fork();

    if (scheduler == 0) {
        kill(self, SIGSTOP);
        sleep(2);
        _exit(kill(self, SIGCONT));
    }
    waitpid(scheduler, nullptr, 0);
    std::this_thread::sleep_for(100ms);
    peer.signal(SIGCONT);
    wait_for([&] { return !node.inbox.empty() || !node.errors.empty(); });
    EXPECT_EQ(node.inbox, std::deque<Message>{hello});
}

TEST_P(Stopped, PeerThatCannotAgreeToCloseHoldsUpNoOther)
{
    Node &node = add_node({{"DATAGRAMS", "n"}, {"MAX_QPS", "2"}});
    Remote stopped(node, GetParam().others);
    uct_ep_h ep = node.connect(stopped.addresses[0]);

    ASSERT_OK(send_and_flush(ep, hello));
    wait_for_messages(node, 1);
    stopped.signal(SIGSTOP);
    for (size_t i = 0; i < 3; ++i) {
        ASSERT_OK(send_and_flush(node.connect(add_node()), hello));
    }
    ASSERT_OK(try_short(ep, hello));
    stopped.signal(SIGCONT);
    wait_for_messages(node, 2);
    EXPECT_TRUE(node.errors.empty());
}
