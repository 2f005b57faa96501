/* SPDX-License-Identifier: BSD-3-Clause */
/* What nic.h and control.h promise, of any back end on any model. */
#include "traffic.h"

#include <algorithm>
#include <future>
#include <gtest/gtest.h>
#include <map>
#include <set>
#include <thread>

namespace
{

Request send_of(const Pair &pair, uint32_t length, unsigned flags = CHIME_WR_SIGNAL)
{
    Request request;

    request.wr.opcode = CHIME_WR_SEND;
    request.wr.flags = flags;
    request.sges = {pair.regions[SENDER].sge(0, length)};
    return request;
}

Request read_of(const Pair &pair, size_t offset, uint32_t length)
{
    Request request = send_of(pair, length);

    request.wr.opcode = CHIME_WR_READ;
    request.wr.remote_address = pair.regions[RECEIVER].sge(offset, length).addr;
    request.wr.rkey = pair.regions[RECEIVER].mr.rkey;
    return request;
}

/* Stops a QP on another thread, which stays in the system call until finish(). */
class SlowStop
{
public:
    explicit SlowStop(chime_qp_t *qp)
    {
        chime_soft_nic_delay_qp_destroy([](void *self) { static_cast<SlowStop *>(self)->wait(); },
                                        this);
        thread = std::thread(chime_qp_stop, qp);
        EXPECT_EQ(entered.get_future().wait_for(LIMIT), std::future_status::ready);
    }

    ~SlowStop()
    {
        finish();
    }

    void finish()
    {
        if (thread.joinable()) {
            released.set_value();
            thread.join();
            chime_soft_nic_delay_qp_destroy(nullptr, nullptr);
            EXPECT_FALSE(timed_out) << "the polling thread waited for the system call";
        }
    }

private:
    static constexpr std::chrono::seconds LIMIT{10};

    void wait()
    {
        entered.set_value();
        timed_out = released.get_future().wait_for(LIMIT) != std::future_status::ready;
    }

    std::promise<void> entered, released;
    std::thread thread;
    bool timed_out = false;
};

class Backend : public testing::TestWithParam<chime_backend_t>
{
protected:
    /* Each test's QPs get the lowest numbers. */
    static chime_backend_t renumbered()
    {
        soft_device();
        chime_soft_nic_renumber();
        return GetParam();
    }

    Backend() : pair(renumbered())
    {
        pair.connect();
    }

    void post_receives(unsigned count, uint32_t length = 64)
    {
        pair.receive(std::vector<ibv_sge>(count, pair.regions[RECEIVER].sge(0, length)));
    }

    void finish_sends()
    {
        wait_until("the sends", [this] {
            for (const Completion &completion : pair.poll(SENDER)) {
                EXPECT_EQ(completion.kind, CHIME_CQE_SENT);
            }
            return pair.qps[SENDER]->sends_done == pair.qps[SENDER]->sends_posted;
        });
    }

    /* On iWARP a send may be complete before it has arrived. */
    void send_and_deliver(unsigned flags)
    {
        uint64_t before = counter("receives");

        pair.send({send_of(pair, 8, flags)});
        finish_sends();
        wait_until("the delivery", [&] {
            pair.poll(SENDER);
            return counter("receives") > before;
        });
    }

    void wait_for_event(End end)
    {
        std::optional<End> woken;

        wait_until("an event", [&] { return (woken = pair.take_event()).has_value(); });
        EXPECT_EQ(woken, end);
    }

    /* A QP fails by a completion or by an event. Returns the completions that came before. */
    std::vector<Completion> wait_for_failure(End end)
    {
        std::vector<Completion> good;
        bool failed = false;

        wait_until("the QP to fail", [&] {
            for (const Completion &completion : pair.poll(end)) {
                EXPECT_EQ(completion.cqe.qp, pair.qps[end]);
                if (completion.kind == CHIME_CQE_FAILED) {
                    EXPECT_NE(completion.cqe.status, IBV_WC_SUCCESS);
                    failed = true;
                } else {
                    good.push_back(completion);
                }
            }
            chime_nic_handle_events(pair.nic);
            return failed || std::count(pair.faulted.begin(), pair.faulted.end(), pair.qps[end]);
        });
        return good;
    }

    void expect_refusal(const Request &request)
    {
        pair.send({request});
        wait_for_failure(SENDER);
        EXPECT_EQ(pair.qps[SENDER]->sends_done, 0U);
    }

    Connection::Qp end_of(chime_qp_t *qp)
    {
        return {qp->number, [this, qp](const ibv_qp_attr &attr, int mask) {
                    return pair.nic->ops->qp_modify(qp, &attr, mask);
                }};
    }

    /* Two more QPs of the receiver's CQ, whose connection has ended with receives posted. */
    std::vector<chime_qp_t *> used_qps()
    {
        std::vector<chime_qp_t *> qps = {pair.open_qp(pair.cqs[RECEIVER]),
                                         pair.open_qp(pair.cqs[RECEIVER])};
        Connection connection(end_of(qps[0]), end_of(qps[1]));

        for (chime_qp_t *qp : qps) {
            pair.path->post_recv(qp, pair.regions[RECEIVER].bytes, 64,
                                 pair.regions[RECEIVER].mr.lkey);
            pair.path->recv_ring(qp);
        }
        return qps;
    }

    /* Polls once, and counts the messages for the pair's own receiver. */
    size_t poll_messages()
    {
        size_t count = 0;

        for (const Completion &completion : pair.poll(RECEIVER)) {
            count +=
                completion.kind == CHIME_CQE_RECEIVED && completion.cqe.qp == pair.qps[RECEIVER];
        }
        return count;
    }

    BackendPair pair;
};

TEST_P(Backend, MovesRandomTraffic)
{
    run_traffic(pair, TrafficPlan::of(pair, 1500));
    EXPECT_EQ(counter("violations"), 0U);
}

TEST_P(Backend, GathersAHeaderAndAPayload)
{
    EXPECT_GE(pair.nic->caps.max_sge, 2U);
}

TEST_P(Backend, RingsOnceForAChain)
{
    std::vector<Request> chain(8, send_of(pair, 8, CHIME_WR_MORE));
    uint64_t before = counter("send_doorbells");

    chain.back().wr.flags |= CHIME_WR_SIGNAL;
    post_receives(chain.size());
    pair.send(chain);
    finish_sends();
    /* qedr's provider pushes the first WQE to an empty queue by itself. */
    EXPECT_LE(counter("send_doorbells") - before, soft_nic_has("push") ? 2U : 1U);
}

TEST_P(Backend, CountsUnsignalledSendsWithTheNextSignalledOne)
{
    post_receives(5);
    for (unsigned flags : {0, 0, 0, 0, int(CHIME_WR_SIGNAL)}) {
        pair.send({send_of(pair, 8, flags)});
    }
    finish_sends();
    EXPECT_EQ(pair.qps[SENDER]->sends_done, 5U);
}

TEST_P(Backend, FailsOnAWrongLocalKey)
{
    Request request = send_of(pair, 8);

    post_receives(1);
    request.sges[0].lkey ^= 0x4000;
    expect_refusal(request);
}

TEST_P(Backend, FailsOnAWrongRemoteKey)
{
    Request request = read_of(pair, 0, 8);

    request.wr.rkey ^= 0x4000;
    expect_refusal(request);
}

TEST_P(Backend, FailsBeyondTheRemoteRegion)
{
    expect_refusal(read_of(pair, Region::SIZE - 4, 8));
}

TEST_P(Backend, FailsAReceiveThatIsTooShort)
{
    post_receives(1, 8);
    pair.send({send_of(pair, 9)});
    EXPECT_TRUE(wait_for_failure(RECEIVER).empty());
}

TEST_P(Backend, RaisesOneEventForEachArming)
{
    post_receives(12);
    for (int round = 0; round < 6; ++round) {
        ASSERT_TRUE(pair.arm(RECEIVER));
        send_and_deliver(CHIME_WR_SIGNAL);
        wait_for_event(RECEIVER);
        send_and_deliver(CHIME_WR_SIGNAL);
        EXPECT_FALSE(pair.take_event());
        EXPECT_EQ(pair.poll(RECEIVER).size(), 2U);
    }
}

TEST_P(Backend, DoesNotSleepOnAWaitingCompletion)
{
    post_receives(1);
    send_and_deliver(CHIME_WR_SIGNAL);
    if (pair.arm(RECEIVER)) {
        wait_for_event(RECEIVER);
    }
    EXPECT_EQ(pair.poll(RECEIVER).size(), 1U);
}

TEST_P(Backend, NeverGivesANewQpTheCompletionsOfAnOldOne)
{
    post_receives(1);
    send_and_deliver(CHIME_WR_SIGNAL);

    /* The driver offers the old numbers again at once. */
    chime_qp_t *old_sender = pair.replace_qp(SENDER, chime_soft_nic_renumber);
    chime_qp_t *old_receiver = pair.replace_qp(RECEIVER, chime_soft_nic_renumber);
    EXPECT_NE(pair.qps[SENDER]->keys[0], old_sender->keys[0]);
    EXPECT_NE(pair.qps[RECEIVER]->keys[0], old_receiver->keys[0]);

    for (const Completion &completion : pair.poll(SENDER)) {
        EXPECT_EQ(completion.cqe.qp, old_sender);
    }
    for (const Completion &completion : pair.poll(RECEIVER)) {
        EXPECT_EQ(completion.cqe.qp, old_receiver);
    }
    chime_qp_free(old_sender);
    chime_qp_free(old_receiver);

    pair.connect();
    run_traffic(pair, TrafficPlan::of(pair, 100));
}

TEST_P(Backend, LosesNoCompletionAroundTheEndOfAnotherQp)
{
    chime_qp_t *others[] = {pair.open_qp(pair.cqs[SENDER]), pair.open_qp(pair.cqs[RECEIVER])};
    size_t received = 0;

    {
        Connection connection(end_of(others[0]), end_of(others[1]));

        post_receives(2);
        send_and_deliver(CHIME_WR_SIGNAL);
    }
    chime_qp_stop(others[0]);
    chime_qp_stop(others[1]);
    send_and_deliver(CHIME_WR_SIGNAL);

    for (const Completion &completion : pair.poll(RECEIVER)) {
        received +=
            completion.kind == CHIME_CQE_RECEIVED && completion.cqe.qp == pair.qps[RECEIVER];
    }
    EXPECT_EQ(received, 2U);
    pair.poll(SENDER);
    chime_qp_free(others[0]);
    chime_qp_free(others[1]);
}

TEST_P(Backend, PollsWhileAnotherQpIsDestroyed)
{
    /* These providers may free a QP under a poll, whatever the CQ holds. */
    bool may_hold_up =
        GetParam() == CHIME_BACKEND_VERBS &&
        (soft_device().driver == RDMA_DRIVER_ERDMA || soft_device().driver == RDMA_DRIVER_MANA);
    std::vector<chime_qp_t *> others = used_qps();

    post_receives(others.size());
    for (chime_qp_t *other : others) {
        SlowStop stop(other);

        send_and_deliver(CHIME_WR_SIGNAL);
        size_t received = poll_messages();
        if (received == 0) {
            EXPECT_TRUE(may_hold_up);
            EXPECT_FALSE(pair.arm(RECEIVER));
        }
        stop.finish();
        EXPECT_EQ(received + poll_messages(), 1U);
        chime_qp_free(other);
    }
    EXPECT_TRUE(pair.arm(RECEIVER));
}

TEST_P(Backend, FindsTheCqEmptyAfterOneStopDuringTheNext)
{
    std::vector<chime_qp_t *> others = used_qps();

    post_receives(40);
    {
        SlowStop first(others[0]);

        for (int i = 0; i < 40; ++i) {
            send_and_deliver(CHIME_WR_SIGNAL);
        }
    }
    SlowStop second(others[1]);

    EXPECT_EQ(poll_messages(), 40U);
    chime_qp_free(others[0]);
    second.finish();
    EXPECT_EQ(poll_messages(), 0U);
    chime_qp_free(others[1]);
}

TEST_P(Backend, WakesForACompletionThatComesDuringAStop)
{
    chime_qp_t *idle = pair.open_qp(pair.cqs[RECEIVER]);

    post_receives(1);
    ASSERT_TRUE(pair.arm(RECEIVER));
    {
        SlowStop stop(idle);

        send_and_deliver(CHIME_WR_SIGNAL);
        wait_for_event(RECEIVER);
    }
    EXPECT_FALSE(pair.arm(RECEIVER));
    EXPECT_EQ(poll_messages(), 1U);
    chime_qp_free(idle);
}

TEST_P(Backend, HandlesEventsWhileAQpIsDestroyed)
{
    chime_qp_t *other = pair.open_qp(pair.cqs[RECEIVER]);
    {
        SlowStop stop(other);

        chime_soft_nic_announce(IBV_EVENT_PORT_ERR);
        chime_nic_handle_events(pair.nic);
    }
    EXPECT_EQ(pair.faulted, (std::vector<chime_qp_t *>{pair.qps[SENDER], pair.qps[RECEIVER]}));
    pair.poll(RECEIVER);
    chime_qp_free(other);
}

TEST_P(Backend, LosesNoCompletionWhileQpsAreStopped)
{
    std::vector<chime_qp_t *> others;
    size_t sent = 0, received = 0;

    for (int i = 0; i < 8; ++i) {
        for (chime_qp_t *qp : used_qps()) {
            others.push_back(qp);
        }
    }
    /* Two threads, so that stops also meet each other. */
    auto stop_half = [&](size_t first) {
        for (size_t i = first; i < others.size(); i += 2) {
            chime_qp_stop(others[i]);
        }
    };
    std::future<void> stops[] = {std::async(std::launch::async, stop_half, 0),
                                 std::async(std::launch::async, stop_half, 1)};

    for (std::future<void> &stop : stops) {
        do {
            post_receives(1);
            send_and_deliver(CHIME_WR_SIGNAL);
            ++sent;
            wait_until("the message", [&] { return (received += poll_messages()) >= sent; });
        } while (stop.wait_for(std::chrono::seconds(0)) != std::future_status::ready);
    }
    EXPECT_EQ(received + poll_messages(), sent);
    EXPECT_EQ(counter("violations"), 0U);
    std::for_each(others.begin(), others.end(), chime_qp_free);
}

TEST_P(Backend, TellsTheQpsOfOneCqApart)
{
    std::vector<std::unique_ptr<Connection>> connections;
    std::map<chime_qp_t *, uint32_t> awaited; /* the length that each receiver is sent */
    std::vector<chime_qp_t *> senders;
    ibv_sge buffer = pair.regions[RECEIVER].sge(0, 64);

    for (uint32_t length = 1; length <= 6; ++length) {
        chime_qp_t *receiver = pair.open_qp(pair.cqs[SENDER]);

        senders.push_back(pair.open_qp(pair.cqs[SENDER]));
        awaited[receiver] = length;
        connections.push_back(
            std::make_unique<Connection>(end_of(senders.back()), end_of(receiver)));
        pair.path->post_recv(receiver, pair.regions[RECEIVER].bytes, buffer.length, buffer.lkey);
        pair.path->recv_ring(receiver);
    }
    for (size_t i = 0; i < senders.size(); ++i) {
        Request request = send_of(pair, i + 1);

        pair.path->post_gather(senders[i], &request.wr, request.sges.data(), 1);
    }

    std::vector<chime_qp_t *> seen;
    wait_until("a completion on every QP", [&] {
        for (const Completion &completion : pair.poll(SENDER)) {
            bool is_receiver = awaited.count(completion.cqe.qp) != 0;

            EXPECT_EQ(completion.kind, is_receiver ? CHIME_CQE_RECEIVED : CHIME_CQE_SENT);
            EXPECT_EQ(is_receiver ? completion.cqe.length : completion.sends_done,
                      is_receiver ? awaited[completion.cqe.qp] : 1);
            seen.push_back(completion.cqe.qp);
        }
        return seen.size() == 2 * senders.size();
    });
    ASSERT_EQ(std::set<chime_qp_t *>(seen.begin(), seen.end()).size(), seen.size());

    connections.clear();
    for (chime_qp_t *qp : seen) {
        chime_qp_stop(qp);
        chime_qp_free(qp);
    }
}

TEST_P(Backend, LeavesNothingBehind)
{
    auto census = [] {
        std::map<std::string, uint64_t> live;

        for (const char *name :
             {"contexts_live", "pds_live", "cqs_live", "qps_live", "mrs_live", "pinned_bytes"}) {
            live[name] = counter(name);
        }
        return live;
    };
    auto before = census();

    BackendPair(GetParam()).connect();
    EXPECT_EQ(census(), before);
}

INSTANTIATE_TEST_SUITE_P(Nic, Backend, testing::Values(CHIME_BACKEND_DIRECT, CHIME_BACKEND_VERBS),
                         [](const testing::TestParamInfo<chime_backend_t> &backend) {
                             return backend.param == CHIME_BACKEND_DIRECT ? "direct" : "verbs";
                         });

void expect_verbs_only(const chime_device_t &device, const std::string &reason)
{
    chime_reason_t why_not;
    chime_nic_t *nic = nullptr;

    EXPECT_EQ(chime_nic_open(&device, CHIME_BACKEND_DIRECT, CHIME_PUSH_AUTO, &why_not, &nic),
              EPROTONOSUPPORT);
    EXPECT_NE(std::string(why_not.text).find(reason), std::string::npos) << why_not.text;

    ASSERT_EQ(chime_nic_open(&device, CHIME_BACKEND_AUTO, CHIME_PUSH_AUTO, &why_not, &nic), 0);
    EXPECT_STREQ(nic->ops->name, "verbs");
    EXPECT_FALSE(chime_nic_is_direct(nic));
    EXPECT_NE(std::string(why_not.text).find(reason), std::string::npos) << why_not.text;
    chime_nic_close(nic);
}

TEST(NicChoice, GoesDirectOnAKnownDevice)
{
    BackendPair pair(CHIME_BACKEND_AUTO);

    EXPECT_EQ(pair.nic->ops->driver, soft_device().driver);
    EXPECT_TRUE(chime_nic_is_direct(pair.nic));
}

TEST(NicChoice, FallsBackOnAnUnknownAbiVersion)
{
    chime_device_t device = soft_device();

    ++device.abi_version;
    expect_verbs_only(device, format("ABI version %d", device.abi_version));
}

TEST(NicChoice, FallsBackOnAnUnknownDriver)
{
    chime_device_t device = soft_device();

    device.driver = RDMA_DRIVER_HNS;
    device.quirks = chime_quirks_of(device.driver);
    expect_verbs_only(device, "no direct back end");
}

} // namespace
