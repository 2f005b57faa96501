/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * irdma's push windows, held to the patch "RDMA/irdma: Add Push Page Support for GEN3". The model
 * compares each pushed byte with the ring. test/cases/irdma.sh gives each suite its options.
 */
#include "traffic.h"

#include <gtest/gtest.h>
#include <list>
#include <set>

namespace
{

constexpr int NOT_PUSHED = -1;
constexpr int WINDOW_SIZE = 256;

class IrdmaPush : public testing::Test
{
protected:
    /* Two more QPs in the pair's PD. */
    class Link
    {
    public:
        explicit Link(BackendPair &given, uint8_t traffic_class = 0) : pair(given)
        {
            for (End end : ENDS) {
                qps[end] = pair.open_qp(pair.cqs[end]);
            }
            connection = std::make_unique<Connection>(end_of(qps[SENDER], traffic_class),
                                                      end_of(qps[RECEIVER], traffic_class));
        }

        ~Link()
        {
            connection.reset();
            for (End end : ENDS) {
                chime_qp_stop(qps[end]);
                pair.poll(end);
                chime_qp_free(qps[end]);
            }
        }

        /* Sends one message, and returns the offset of the push doorbell that it rang. */
        int send(End from, uint32_t length = 8)
        {
            End to = from == SENDER ? RECEIVER : SENDER;
            ibv_sge source = pair.regions[from].sge(0, length);
            chime_wr_t wr{CHIME_WR_SEND, CHIME_WR_SIGNAL, 0, 0, 0, 0};
            uint64_t pushed = counter("pushed_wqes"), rung = counter("send_doorbells");
            int offset = NOT_PUSHED;
            chime_soft_nic_observer observer{nullptr, on_doorbell, &offset};
            size_t completions = 0;

            memset(pair.regions[from].bytes, ++fill, length);
            pair.path->post_recv(qps[to], pair.regions[to].bytes, length, pair.regions[to].mr.lkey);
            chime_soft_nic_observe(&observer);
            pair.path->post_gather(qps[from], &wr, &source, 1);
            chime_soft_nic_observe(nullptr);
            wait_until("both completions", [&] {
                return (completions += pair.poll(from).size() + pair.poll(to).size()) == 2;
            });

            EXPECT_EQ(memcmp(pair.regions[from].bytes, pair.regions[to].bytes, length), 0);
            EXPECT_EQ(counter("pushed_wqes") - pushed, offset == NOT_PUSHED ? 0U : 1U);
            EXPECT_EQ(counter("send_doorbells") - rung, 1U);
            return offset;
        }

        /* The passive end of an iWARP connection may not send first. */
        std::multiset<int> offsets()
        {
            return {send(SENDER), send(RECEIVER)};
        }

        chime_qp_t *qps[2];

    private:
        static void on_doorbell(void *offset, const chime_soft_nic_doorbell *doorbell)
        {
            if (strcmp(doorbell->page, "push doorbells") == 0) {
                *static_cast<int *>(offset) = doorbell->offset;
            }
        }

        Connection::Qp end_of(chime_qp_t *qp, uint8_t traffic_class)
        {
            return {qp->number, [this, qp, traffic_class](ibv_qp_attr attr, int mask) {
                        attr.ah_attr.grh.traffic_class = traffic_class;
                        return pair.nic->ops->qp_modify(qp, &attr, mask);
                    }};
        }

        BackendPair &pair;
        std::unique_ptr<Connection> connection;
        uint8_t fill = 0;
    };

    static std::multiset<int> windows(int first, int second)
    {
        return {first * WINDOW_SIZE, second * WINDOW_SIZE};
    }

    static void expect_ordinary_doorbells(Link &&link)
    {
        EXPECT_FALSE(link.qps[SENDER]->pushes);
        EXPECT_FALSE(link.qps[RECEIVER]->pushes);
        EXPECT_EQ(link.offsets(), std::multiset<int>({NOT_PUSHED, NOT_PUSHED}));
    }

    void TearDown() override
    {
        EXPECT_EQ(counter("violations"), 0U);
    }

    BackendPair pair{CHIME_BACKEND_DIRECT};
};

TEST_F(IrdmaPush, SharesAPageAmongSixteenQps)
{
    std::list<Link> links;

    for (int window = 0; window < 16; window += 2) {
        EXPECT_EQ(links.emplace_back(pair).offsets(), windows(window, window + 1));
    }
    expect_ordinary_doorbells(Link(pair));

    links.erase(std::next(links.begin(), 5));
    links.erase(std::next(links.begin(), 2));
    EXPECT_EQ(links.emplace_back(pair).offsets(), windows(4, 5));
    EXPECT_EQ(links.emplace_back(pair).offsets(), windows(10, 11));
    for (Link &link : links) {
        EXPECT_EQ(link.offsets().count(NOT_PUSHED), 0U);
    }
}

TEST_F(IrdmaPush, StopsAtTheDevicesLength)
{
    uint32_t limit = soft_nic_has("push-len=100") ? 100 : 8192;
    uint64_t dropped = counter("dropped_pushes");
    Link link(pair);

    EXPECT_NE(link.send(SENDER, limit), NOT_PUSHED);
    EXPECT_EQ(link.send(SENDER, limit + 1), NOT_PUSHED);
    EXPECT_NE(link.send(SENDER, 1), NOT_PUSHED);
    EXPECT_EQ(counter("dropped_pushes"), dropped);
}

TEST_F(IrdmaPush, PushesEverySizeFromEveryPlaceInAChunk)
{
    Link first(pair); /* so that the pair's windows are not at offset 0 */
    uint64_t pushed = counter("pushed_wqes"), sent = 0;

    pair.connect();
    for (unsigned step = 0; step < 8 * pair.qps[SENDER]->max_inline; ++step, ++sent) {
        Request request;

        request.wr.flags = CHIME_WR_SIGNAL;
        request.is_inline = true;
        request.sges = {pair.regions[SENDER].sge(0, step * 37 % pair.qps[SENDER]->max_inline + 1)};
        memset(pair.regions[SENDER].bytes, step, request.length());
        pair.receive({pair.regions[RECEIVER].sge(0, request.length())});
        pair.send({request});
        wait_until("the send", [&] { return !pair.poll(SENDER).empty(); });
        wait_until("the receive", [&] { return !pair.poll(RECEIVER).empty(); });
        ASSERT_EQ(
            memcmp(pair.regions[SENDER].bytes, pair.regions[RECEIVER].bytes, request.length()), 0);
    }
    EXPECT_EQ(counter("pushed_wqes") - pushed, sent);
}

TEST_F(IrdmaPush, IsLeftAloneWhenTurnedOff)
{
    BackendPair off(CHIME_BACKEND_DIRECT, CHIME_PUSH_OFF);

    EXPECT_TRUE(pair.nic->caps.push);
    EXPECT_FALSE(off.nic->caps.push);
    expect_ordinary_doorbells(Link(off));
}

using IrdmaPushRoce = IrdmaPush;

TEST_F(IrdmaPushRoce, KeepsAPageToOneQueueSetUntilItIsFreed)
{
    constexpr uint8_t OTHER_PRIORITY = 0x10;
    {
        Link first(pair);

        expect_ordinary_doorbells(Link(pair, OTHER_PRIORITY));
    }
    EXPECT_EQ(Link(pair, OTHER_PRIORITY).offsets(), windows(0, 1));
}

using IrdmaPushPagePerQp = IrdmaPush;

TEST_F(IrdmaPushPagePerQp, GivesEveryQpOffsetZero)
{
    std::list<Link> links;

    for (int count = 0; count < 9; ++count) {
        EXPECT_EQ(links.emplace_back(pair).offsets(), windows(0, 0));
    }
}

using IrdmaNoWindow = IrdmaPush;

TEST_F(IrdmaNoWindow, RingsTheOrdinaryDoorbell)
{
    expect_ordinary_doorbells(Link(pair));
}

using IrdmaPushDrops = IrdmaPush;

TEST_F(IrdmaPushDrops, LoseAndDoubleNothing)
{
    constexpr unsigned BURSTS = 400;
    auto *sent = reinterpret_cast<uint64_t *>(pair.regions[SENDER].bytes);
    auto *got = reinterpret_cast<uint64_t *>(pair.regions[RECEIVER].bytes);
    uint64_t number = 0;

    pair.connect();
    /* The first of each burst is pushed, and a dropped one must come before those behind it. */
    for (unsigned burst = 0; burst < BURSTS; ++burst) {
        size_t count = 1 + burst % 4, received = 0;

        for (size_t i = 0; i < count; ++i) {
            Request request;

            sent[i] = ++number;
            request.wr.flags = i + 1 == count ? CHIME_WR_SIGNAL : 0;
            request.is_inline = burst % 3 == 0;
            request.sges = {pair.regions[SENDER].sge(i * sizeof(number), sizeof(number))};
            pair.receive({pair.regions[RECEIVER].sge(i * sizeof(number), sizeof(number))});
            pair.send({request});
        }
        wait_until("the sends", [&] { return !pair.poll(SENDER).empty(); });
        wait_until("the receives",
                   [&] { return (received += pair.poll(RECEIVER).size()) == count; });
        ASSERT_TRUE(std::equal(sent, sent + count, got));
    }
    EXPECT_EQ(counter("receives"), number);
    EXPECT_EQ(counter("pushed_wqes") + counter("dropped_pushes"), BURSTS);
    EXPECT_GT(counter("dropped_pushes"), BURSTS / 5);
    EXPECT_GT(counter("pushed_wqes"), BURSTS / 2);
}

} // namespace
