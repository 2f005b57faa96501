/* SPDX-License-Identifier: BSD-3-Clause */
/* qedr against its provider and its driver's rules. Offsets are from qelr_hsi_rdma.h. */
#include "witness.h"

#include <algorithm>
#include <gtest/gtest.h>

namespace
{

constexpr size_t ELEMENT = 16, PROVIDER_WQE_SIZE = 288, OUR_WQE_SIZE = 160;
constexpr uint32_t CQ_DOORBELL = 0x260;
constexpr uint64_t ENHANCED_PUSH = CHIME_BIT(38);
constexpr uint32_t CQ_STRIDE = 64;

bool is_roce()
{
    return soft_device().protocol == CHIME_PROTOCOL_ROCE;
}

size_t send_ring_size()
{
    return chime_align_up(SEND_DEPTH * OUR_WQE_SIZE, chime_page_size());
}

/* The bytes of a WQE that the provider leaves as it finds them. */
std::vector<bool> unset_bytes(const Request &request)
{
    bool atomic = request.wr.opcode >= CHIME_WR_FETCH_ADD;
    size_t payload = atomic              ? 2 * ELEMENT
                     : request.is_inline ? chime_align_up(request.length(), ELEMENT)
                                         : request.sges.size() * ELEMENT;
    std::vector<bool> unset(2 * ELEMENT + payload);
    auto mark = [&](size_t offset, size_t size) {
        std::fill_n(unset.begin() + offset, size, true);
    };

    mark(0, 4);
    mark(8, 4);
    if (atomic) {
        mark(4, 4);
        mark(28, request.wr.opcode == CHIME_WR_FETCH_ADD ? 12 : 4);
    }
    for (size_t i = request.length(); request.is_inline && i < payload; ++i) {
        unset[2 * ELEMENT + (i ^ 7)] = true;
    }
    return unset;
}

/* Follows the send ring through the steps. */
struct SendRing {
    void follow(const Step &step)
    {
        for (const Request &request : step.requests) {
            for (bool byte : unset_bytes(request)) {
                unset[position++ % unset.size()] = byte;
            }
            ++posted;
        }
    }

    std::vector<bool> unset = std::vector<bool>(send_ring_size());
    size_t position = 0;
    uint16_t posted = 0;
};

void blank_unset_in_legacy_push(const Step &step, Doorbells &stores)
{
    if (step.kind != Step::SEND || stores.empty() || stores[0].offset != 0 ||
        (stores[0].value & ENHANCED_PUSH)) {
        return;
    }
    std::vector<bool> unset = unset_bytes(step.requests[0]);

    for (size_t i = 0; i < unset.size(); ++i) {
        if (unset[i]) {
            stores.at(1 + i / 8).value &= ~(UINT64_C(0xff) << (7 - i % 8) * 8);
        }
    }
}

/* The provider rings for all that it has consumed. chime may be up to a stride behind that. */
void excuse_lagging_cq_doorbell(const Step &step, Doorbells &provider, Doorbells &ours)
{
    if (step.kind != Step::DRAIN || provider.size() != 1 || provider[0].offset != CQ_DOORBELL) {
        return;
    }
    if (ours.empty()) {
        provider.clear();
    } else if (uint32_t((provider[0].value >> 32) - (ours[0].value >> 32)) <= CQ_STRIDE) {
        /* Whether an arming is still repeated depends on when its event was read. */
        const uint64_t timed = CHIME_BITS(63, 32) | CHIME_BITS(20, 19);

        provider[0].value = (provider[0].value & ~timed) | (ours[0].value & timed);
    }
}

Description describe(SendRing &ring)
{
    Description description;

    description.device_areas = {"CQ"};
    description.follow = [&ring](const Step &step) { ring.follow(step); };

    /* The provider makes room for WQEs of 256 inline bytes, so the same ring holds fewer. */
    description.size_provider = [](ProviderSizes &sizes) {
        sizes.cap.max_send_wr = send_ring_size() / PROVIDER_WQE_SIZE;
    };
    description.plan = [](TrafficPlan &plan) {
        plan.depths.send_depth = MIN(SEND_DEPTH, send_ring_size() / PROVIDER_WQE_SIZE);
    };

    description.commands = {
        {"a QP's cookie is a number, not a pointer", [](Commands &provider, Commands &ours) {
             for (Commands *commands : {&provider, &ours}) {
                 for (Command &command : *commands) {
                     if (command.number == IB_USER_VERBS_CMD_CREATE_QP) {
                         std::fill_n(command.vendor.begin(), 8, 0);
                     }
                 }
             }
         }}};

    description.doorbells = {
        {"one doorbell stands for a run of receives",
         [](const Step &step, Doorbells &provider, Doorbells &) {
             if (step.kind == Step::RECEIVE) {
                 provider.erase(provider.begin(), provider.end() - (is_roce() ? 1 : 2));
             }
         }},
        {"the CQ doorbell is rung once in a stride", excuse_lagging_cq_doorbell},
        {"a legacy push carries the bytes that the provider leaves unset",
         [](const Step &step, Doorbells &provider, Doorbells &ours) {
             blank_unset_in_legacy_push(step, provider);
             blank_unset_in_legacy_push(step, ours);
         }},
    };

    description.bytes = {
        {"the provider leaves the byte unset",
         [&ring](const Mismatch &at) { return at.area == "SQ" && ring.unset[at.offset]; }},
        {"a push is recorded for recovery too",
         [&ring](const Mismatch &at) {
             return at.area == "SQ record" && soft_nic_has("push") &&
                    chime_load64(at.ours.data()) >> 16 == ring.posted &&
                    (at.provider[0] == at.ours[0] || chime_load64(at.provider.data()) == 0);
         }},
        {"so is the doorbell at RTR",
         [](const Mismatch &at) {
             return at.area == "RQ record" && at.step.kind == Step::CONNECT && at.offset < 2;
         }},
        {"the CQ's record follows its doorbell",
         [](const Mismatch &at) { return at.area == "CQ record" && at.step.kind == Step::DRAIN; }},
    };
    return description;
}

/* The soft NIC delivers by QP number, so the peer's GID may as well be soft1's. */
void pretend_another_port(ibv_qp_attr &attr)
{
    attr.ah_attr.grh.dgid.raw[15] = 2;
}

struct Pushes {
    size_t legacy = 0, enhanced = 0;
    uint64_t taken, dropped;
};

/* The traffic checks that each message comes once, in order and intact. */
Pushes count_pushes(chime_push_t push, bool loopback)
{
    BackendPair pair(CHIME_BACKEND_DIRECT, push);
    Pushes pushes = {0, 0, counter("pushed_wqes"), counter("faults")};
    chime_soft_nic_observer observer = {nullptr,
                                        [](void *arg, const chime_soft_nic_doorbell *store) {
                                            if (store->offset == 0) {
                                                auto *seen = static_cast<Pushes *>(arg);

                                                ++((store->value & ENHANCED_PUSH) ? seen->enhanced
                                                                                  : seen->legacy);
                                            }
                                        },
                                        &pushes};

    pair.connect(loopback ? nullptr : pretend_another_port);
    chime_soft_nic_observe(&observer);
    run_traffic(pair, TrafficPlan::of(pair, 3000));
    chime_soft_nic_observe(nullptr);

    pushes.taken = counter("pushed_wqes") - pushes.taken;
    pushes.dropped = counter("faults") - pushes.dropped;
    printf("%zu legacy and %zu enhanced pushes; %lu taken; %lu doorbells or pushes dropped\n",
           pushes.legacy, pushes.enhanced, pushes.taken, pushes.dropped);
    EXPECT_EQ(counter("violations"), 0U);
    return pushes;
}

} // namespace

TEST(Qedr, MatchesTheProvider)
{
    SendRing ring;
    Description description = describe(ring);

    description.edit_attr = pretend_another_port;
    expect_same_as_provider(description);
}

TEST(QedrPush, TakesEveryKindThatIsGranted)
{
    Pushes pushes = count_pushes(CHIME_PUSH_AUTO, false);

    EXPECT_GT(pushes.legacy, 0U);
    EXPECT_EQ(pushes.enhanced != 0, is_roce());
    EXPECT_EQ(pushes.taken, pushes.legacy + pushes.enhanced);
}

TEST(QedrPush, IsNeverEnhancedToTheSamePort)
{
    Pushes pushes = count_pushes(CHIME_PUSH_AUTO, true);

    EXPECT_GT(pushes.legacy, 0U);
    EXPECT_EQ(pushes.enhanced, 0U);
}

TEST(QedrPush, CanBeTurnedOff)
{
    Pushes pushes = count_pushes(CHIME_PUSH_OFF, false);

    EXPECT_EQ(pushes.legacy + pushes.enhanced + pushes.taken, 0U);
}

TEST(QedrDrop, IsMadeGoodFromTheRecord)
{
    Pushes pushes = count_pushes(CHIME_PUSH_AUTO, false);

    EXPECT_GT(pushes.dropped, 0U);
    EXPECT_GT(pushes.taken, 0U);
    EXPECT_LT(pushes.taken, pushes.legacy + pushes.enhanced);
}

TEST(QedrTids, AreTakenLowestFirstAndReusedAtOnce)
{
    BackendPair pair(CHIME_BACKEND_DIRECT);
    uint8_t *bytes = pair.regions[SENDER].bytes;
    chime_mr_t local, remote, again;

    must(chime_mr_open(pair.nic, bytes, 1, IBV_ACCESS_LOCAL_WRITE, 0, &local), "register");
    must(chime_mr_open(pair.nic, bytes, 1, IBV_ACCESS_REMOTE_READ, 0, &remote), "register");
    must(pair.nic->ops->mr_deregister(pair.nic, &local), "deregister");
    must(chime_mr_open(pair.nic, bytes, 1, IBV_ACCESS_REMOTE_READ, 0, &again), "register");

    EXPECT_EQ(pair.regions[SENDER].mr.lkey, 1U << 8);
    EXPECT_EQ(local.lkey, 3U << 8);
    EXPECT_EQ(local.rkey, 0U);
    EXPECT_EQ(remote.rkey, 4U << 8);
    EXPECT_EQ(again.rkey, local.lkey);
}

TEST(QedrTids, HaveTwoLevelsOfPagesAbove8192)
{
    const size_t one_level = 8192 * chime_page_size();
    BackendPair pair(CHIME_BACKEND_DIRECT);
    uint64_t before = counter("two_level_mrs");
    chime_pages_t pages;
    chime_mr_t mr;

    must(chime_pages_alloc(&pages, one_level + 1), "allocate");
    for (size_t extra : {0, 1}) {
        must(chime_mr_open(pair.nic, pages.address, one_level + extra, 0, 0, &mr), "register");
        EXPECT_EQ(counter("two_level_mrs"), before + extra);
        must(pair.nic->ops->mr_deregister(pair.nic, &mr), "deregister");
    }
    chime_pages_free(&pages);
}
