/* SPDX-License-Identifier: BSD-3-Clause */
/* The formats here are spelled out anew, from providers/erdma/erdma_hw.h in rdma-core. */
#include "witness.h"

#include <algorithm>
#include <csignal>
#include <fstream>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>

namespace
{

constexpr size_t UNIT = 32;
constexpr size_t SLOT = 128;
constexpr uint64_t DIRECT = CHIME_BIT(26);
constexpr unsigned STATUSES = 17;

Description erdma()
{
    Description description;

    description.device_areas = {"ring"};
    return description;
}

unsigned direct_slots_granted()
{
    return soft_nic_has("sdb=shared") ? 0 : soft_nic_has("sdb=entry") ? 1 : 31;
}

TEST(Erdma, MatchesTheProvider)
{
    expect_same_as_provider(erdma());
}

/* Fills the first CQE of the receiver's CQ, as the device would for its first receive. */
Completion poll_forged(Pair &pair, uint32_t status)
{
    const uint32_t owner = 1U << 31, opcode_receive = 4 << 16, receive_queue = 1 << 8;
    const uint32_t cqe[UNIT / 4] = {htobe32(owner | opcode_receive | receive_queue | status), 0,
                                    htobe32(pair.number(RECEIVER)), 0, htobe32(5)};

    memcpy(soft_memory(pair.number(RECEIVER), CHIME_SOFT_NIC_RECV_CQ).at(0).address, cqe, UNIT);
    return pair.poll(RECEIVER).at(0);
}

/* See ERDMA_POLLCQ_WRONG_IDX in the provider. The QP is not connected, so the device is idle. */
TEST(ErdmaStatus, ALateOrRepeatedSendCqeChangesNothing)
{
    BackendPair pair(CHIME_BACKEND_DIRECT);
    chime_qp_t *qp = pair.qps[SENDER];
    const chime_wr_t wr = {CHIME_WR_SEND, CHIME_WR_SIGNAL | CHIME_WR_MORE, 0, 0, 0, 0};
    const chime_inline_t nothing = {};
    auto *ring = static_cast<char *>(soft_memory(qp->number, CHIME_SOFT_NIC_SEND_CQ).at(0).address);

    for (unsigned i = 0; i < 4; ++i) {
        pair.path->post_inline(qp, &wr, &nothing);
    }
    for (auto [index, done] : {std::pair{0U, 1U}, {2U, 3U}, {1U, 3U}, {2U, 3U}, {3U, 4U}}) {
        const uint32_t cqe[UNIT / 4] = {htobe32(1U << 31), htobe32(index), htobe32(qp->number)};

        memcpy(ring, cqe, UNIT);
        ring += UNIT;
        EXPECT_EQ(pair.poll(SENDER).at(0).sends_done, done) << index;
    }
}

TEST(ErdmaStatus, IsTheProvidersForEveryCode)
{
    /* Two more, which neither knows. */
    for (uint32_t status = 0; status < STATUSES + 2; ++status) {
        BackendPair backend(CHIME_BACKEND_DIRECT);
        ProviderPair provider(ProviderSizes::like(backend));
        uint32_t code = status <= STATUSES ? status : UINT8_MAX;
        Completion ours = poll_forged(backend, code), theirs = poll_forged(provider, code);

        SCOPED_TRACE(code);
        EXPECT_EQ(ours.kind, code == 0 ? CHIME_CQE_RECEIVED : CHIME_CQE_FAILED);
        EXPECT_EQ(ours.kind, theirs.kind);
        EXPECT_EQ(ours.cqe.status, theirs.cqe.status);
        EXPECT_EQ(ours.cqe.length, theirs.cqe.length);
        EXPECT_EQ(ours.cqe.vendor_status, code);
    }
}

/*
 * rdma-core has no direct WQEs. So the expected stores are made from its provider's WQE, in the way
 * of Alibaba's patch: the header with bit 26, the rest unit by unit, and then the usual doorbell.
 */
class DirectWqes
{
public:
    Description describe()
    {
        Description description = erdma();

        description.push = CHIME_PUSH_ON;
        description.follow = [this](const Step &) { expected.clear(); };
        description.inspect = [this](const Mismatch &area) { foresee(area); };
        description.bytes = {
            {"a lone WQE to an empty queue is marked direct", [this](const Mismatch &byte) {
                 return !expected.empty() && byte.area == "send ring" && byte.offset == start + 3;
             }}};
        description.doorbells = {
            {"a direct WQE is stored before its doorbell",
             [this](const Step &, Doorbells &provider, Doorbells &) { add_stores(provider); }},
            {"a QP rings its own direct slot", [](const Step &step, Doorbells &provider,
                                                  Doorbells &) { move_to_slot(step, provider); }}};
        return description;
    }

    uint64_t pushed = 0;

private:
    void foresee(const Mismatch &area)
    {
        const std::vector<uint8_t> &ring = area.provider;

        if (area.area != "send ring" || area.step.kind != Step::SEND) {
            is_empty |= area.step.kind == Step::DRAIN;
            return;
        }
        bool pushes = is_empty && area.step.requests.size() == 1 && direct_slots_granted() != 0;
        size_t size = 0;

        for (size_t i = 0; i < area.step.requests.size(); ++i) {
            start = end;
            size = (chime_field_get(CHIME_BITS(54, 52), chime_load64(&ring[start])) + 1) * UNIT;
            end = (start + size) % ring.size();
        }
        for (size_t at = 0; pushes && at < size; at += 8) {
            expected.push_back(chime_load64(&ring[(start + at) % ring.size()]) | (at ? 0 : DIRECT));
        }
        if (pushes && chime_load64(&area.ours[start]) != expected[0]) {
            fail("a lone WQE to an empty queue is not marked direct");
        }
        pushed += pushes;
        is_empty = false;
    }

    void add_stores(Doorbells &provider) const
    {
        for (uint32_t i = expected.size(); i-- > 0;) {
            provider.insert(provider.begin(),
                            {"send", provider.back().offset + 8 * i, 8, expected[i]});
        }
    }

    /* The sender is its context's first QP, and so gets the second of its slots. */
    static void move_to_slot(const Step &step, Doorbells &provider)
    {
        if (step.kind == Step::SEND && direct_slots_granted() != 0) {
            for (Doorbell &store : provider) {
                store.offset =
                    SLOT + (soft_nic_has("sdb=entry") ? store.offset : store.offset % SLOT);
            }
        }
    }

    bool is_empty = true;
    size_t start = 0, end = 0; /* of the newest WQE */
    std::vector<uint64_t> expected;
};

TEST(ErdmaDirect, MatchesTheProviderButForTheDirectWqes)
{
    DirectWqes direct;
    uint64_t before = counter("pushed_wqes");

    expect_same_as_provider(direct.describe());
    EXPECT_EQ(counter("pushed_wqes") - before, direct.pushed);
    EXPECT_EQ(direct.pushed != 0, direct_slots_granted() != 0);
}

TEST(ErdmaSlots, AreUnusedUnlessAskedFor)
{
    for (chime_push_t push : {CHIME_PUSH_AUTO, CHIME_PUSH_OFF}) {
        BackendPair pair(CHIME_BACKEND_DIRECT, push);
        uint64_t before = counter("pushed_wqes");

        pair.connect();
        run_traffic(pair, TrafficPlan::of(pair, 1000));
        EXPECT_FALSE(pair.nic->caps.push);
        EXPECT_EQ(counter("pushed_wqes"), before);
    }
}

TEST(ErdmaSlots, RunOutAndComeBack)
{
    BackendPair pair(CHIME_BACKEND_DIRECT, CHIME_PUSH_ON);
    bool granted = direct_slots_granted() != 0;
    std::vector<chime_qp_t *> others(40);
    auto pushes = [](const chime_qp_t *qp) { return qp->pushes; };
    auto expect_traffic_pushed = [&](bool pushed) {
        uint64_t before = counter("pushed_wqes");

        pair.connect();
        run_traffic(pair, TrafficPlan::of(pair, 2000));
        EXPECT_EQ(counter("pushed_wqes") > before, pushed);
    };
    auto renew_pair = [&](const std::function<void()> &between) {
        chime_qp_free(pair.replace_qp(RECEIVER));
        chime_qp_free(pair.replace_qp(SENDER, between));
    };

    EXPECT_EQ(pair.nic->caps.push, granted);
    expect_traffic_pushed(granted);

    /* Others take every slot, the sender's too. */
    renew_pair([&] {
        std::generate(others.begin(), others.end(), [&] { return pair.open_qp(pair.cqs[SENDER]); });
    });
    EXPECT_EQ(std::count_if(others.begin(), others.end(), pushes) + pushes(pair.qps[RECEIVER]),
              direct_slots_granted());
    expect_traffic_pushed(false);

    renew_pair([&] {
        for (chime_qp_t *qp : others) {
            chime_qp_stop(qp);
            chime_qp_free(qp);
        }
    });
    expect_traffic_pushed(granted);
    EXPECT_EQ(counter("violations"), 0U);
}

TEST(ErdmaDrops, LoseAndDoubleNothing)
{
    BackendPair pair(CHIME_BACKEND_DIRECT, CHIME_PUSH_ON);

    pair.connect();
    run_traffic(pair, TrafficPlan::of(pair, 10000));
    EXPECT_GT(counter("faults"), 10U);
    EXPECT_GT(counter("pushed_wqes"), 10U);
    EXPECT_EQ(counter("violations"), 0U);
}

TEST(ErdmaLargePages, HoldTheDoorbellsAtAnOffset)
{
    BackendPair pair(CHIME_BACKEND_DIRECT, CHIME_PUSH_ON);

    pair.connect();
    run_traffic(pair, TrafficPlan::of(pair, 1000));
    EXPECT_EQ(counter("violations"), 0U);
}

/* The provider knows of no offset, and so maps less than the driver offers. */
void store_behind_the_providers_page()
{
    const size_t page = getpagesize();
    auto *place = static_cast<char *>(
        mmap(nullptr, 2 * page, PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0));
    ibv_context *context = ibv_open_device(ibv_get_device_list(nullptr)[0]);
    std::ifstream maps("/proc/self/maps");
    struct stat file = {};
    std::string line;

    fstat(context->cmd_fd, &file);
    while (getline(maps, line) && (line.find(" -w-s ") == std::string::npos ||
                                   line.find(format(" %lu ", file.st_ino)) == std::string::npos)) {
    }
    mremap(reinterpret_cast<void *>(std::stoul(line, nullptr, 16)), page, page,
           MREMAP_MAYMOVE | MREMAP_FIXED, place);
    signal(SIGBUS, [](int) { _exit(0); });
    *reinterpret_cast<volatile uint64_t *>(place + page) = 1;
}

TEST(ErdmaLargePages, EndWhereTheMappingEnds)
{
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    EXPECT_EXIT(store_behind_the_providers_page(), testing::ExitedWithCode(0), "");
}

} // namespace
