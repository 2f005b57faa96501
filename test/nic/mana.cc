/* SPDX-License-Identifier: BSD-3-Clause */
/* What is particular to MANA: its data path, and the rules of its driver for memory. */
#include "witness.h"

extern "C" {
#include "nic/direct.h"
}

#include <algorithm>
#include <gtest/gtest.h>
#include <set>
#include <sys/mman.h>
#include <sys/random.h>

namespace
{

constexpr uint32_t ASK_DOORBELL = 0x408;
constexpr uint32_t CQ_DOORBELL = 0x800;
constexpr uint32_t PSN_MASK = 0xffffff;
constexpr int SOFT_NIC_QP_NUMBERS = 8192;
constexpr uint32_t MAX_MESSAGE = 16 << 20;
constexpr unsigned READ_WRITE =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

template <typename Predicate> void drop(Doorbells &doorbells, Predicate unwanted)
{
    doorbells.erase(std::remove_if(doorbells.begin(), doorbells.end(), unwanted), doorbells.end());
}

/* Every request of ours must be the provider's first, but for a PSN that ends a signalled WQE. */
class Asking
{
public:
    void excuse(const Step &step, Doorbells &provider, Doorbells &ours)
    {
        if (step.kind == Step::CONNECT) {
            first = provider.back().value; /* the sender is the last to become ready */
            next_psn = first >> 32;
            return;
        }
        for (const Request &request : step.requests) {
            next_psn += chime_div_up(request.length(), soft_device().ports[0].mtu);
            if (request.wr.flags & CHIME_WR_SIGNAL) {
                allowed.insert(uint64_t{(next_psn - 1) & PSN_MASK} << 32 | uint32_t(first));
            }
        }
        drop(provider, [](const Doorbell &rung) { return rung.offset == ASK_DOORBELL; });
        drop(ours, [this](const Doorbell &rung) {
            return rung.offset == ASK_DOORBELL && allowed.count(rung.value) != 0;
        });
        if (step.kind == Step::DRAIN) {
            allowed.clear();
        }
    }

private:
    uint64_t first = 0;
    uint32_t next_psn = 0;
    std::set<uint64_t> allowed;
};

/* The receiver's CQ gets the same CQEs from both, and its doorbells are compared whole. */
void excuse_senders_cq_index(const Step &step, Doorbells &provider, Doorbells &ours)
{
    if (step.end != SENDER) {
        return;
    }
    for (Doorbells *doorbells : {&provider, &ours}) {
        drop(*doorbells, [](const Doorbell &rung) {
            return rung.offset == CQ_DOORBELL && !(rung.value & CHIME_BIT(63));
        });
        for (Doorbell &rung : *doorbells) {
            rung.value &= rung.offset == CQ_DOORBELL ? ~CHIME_BITS(62, 32) : UINT64_MAX;
        }
    }
}

TEST(Mana, MatchesTheProvider)
{
    Description description;
    Asking asking;

    description.device_areas = {"completions"};
    description.doorbells = {
        {"chime asks for an acknowledgement only while a signalled WQE is outstanding",
         [&](const Step &step, Doorbells &provider, Doorbells &ours) {
             asking.excuse(step, provider, ours);
         }},
        {"so the sender's CQ gets fewer CQEs, and is at another index", excuse_senders_cq_index},
    };
    expect_same_as_provider(description);
}

/* Memory besides a Pair's own. */
class Registered
{
public:
    Registered(chime_nic_t *given, size_t size, unsigned access) : nic(given)
    {
        must(chime_pages_alloc(&pages, size), "allocate memory");
        must(nic->ops->mr_register(nic, pages.address, size, access, 0, &region.mr), "register");
        region.bytes = static_cast<uint8_t *>(pages.address);
    }

    Registered(const Registered &) = delete;

    ~Registered()
    {
        nic->ops->mr_deregister(nic, &region.mr);
        chime_pages_free(&pages);
    }

    Region region{};

private:
    chime_nic_t *nic;
    chime_pages_t pages{};
};

Request transfer(chime_opcode_t opcode, const Region &local, const Region &remote, uint32_t length)
{
    return {{opcode, CHIME_WR_SIGNAL, remote.sge(0, 0).addr, remote.mr.rkey, 0, 0},
            {local.sge(0, length)}};
}

class ManaPath : public testing::TestWithParam<chime_backend_t>
{
protected:
    ManaPath() : pair(GetParam())
    {
        pair.connect();
    }

    Request small(chime_opcode_t opcode)
    {
        return transfer(opcode, pair.regions[SENDER], pair.regions[RECEIVER], 8);
    }

    /* The device's error code, or 0. */
    uint32_t outcome(const std::vector<Request> &chain)
    {
        const chime_qp_t *qp = pair.qps[SENDER];
        uint32_t code = 0;

        pair.send(chain);
        wait_until("the sends", [&] {
            for (const Completion &completion : pair.poll(SENDER)) {
                code |= completion.kind == CHIME_CQE_FAILED ? completion.cqe.vendor_status : 0;
            }
            return code != 0 || qp->sends_done == qp->sends_posted;
        });
        return code;
    }

    void deliver(unsigned count)
    {
        for (unsigned i = 0; i < count; ++i) {
            pair.receive({pair.regions[RECEIVER].sge(0, 8)});
            ASSERT_EQ(outcome({small(CHIME_WR_SEND)}), 0U);
            ASSERT_EQ(pair.poll(RECEIVER).size(), 1U);
        }
    }

    BackendPair pair;
};

TEST_P(ManaPath, MovesTheLargestMessageAndNoMore)
{
    Registered from(pair.nic, MAX_MESSAGE + 1, READ_WRITE),
        to(pair.nic, MAX_MESSAGE + 1, READ_WRITE);

    ASSERT_EQ(pair.nic->caps.max_message, MAX_MESSAGE);
    std::generate_n(from.region.bytes, MAX_MESSAGE, [n = 0U]() mutable { return ++n % 251; });
    EXPECT_EQ(outcome({transfer(CHIME_WR_WRITE, from.region, to.region, MAX_MESSAGE)}), 0U);
    EXPECT_EQ(memcmp(from.region.bytes, to.region.bytes, MAX_MESSAGE), 0);
    EXPECT_EQ(outcome({transfer(CHIME_WR_WRITE, from.region, to.region, MAX_MESSAGE + 1)}), 0x216U);
}

TEST_P(ManaPath, HasASinkForAWholeQueueOfReads)
{
    std::vector<Request> chain(pair.nic->caps.max_send_depth, small(CHIME_WR_READ));

    ASSERT_EQ(chain.size(), pair.qp_attr.send_depth);
    EXPECT_EQ(outcome(chain), 0U);
    EXPECT_TRUE(pair.faulted.empty());
}

TEST_P(ManaPath, TakesNoRemoteKeyForALocalOne)
{
    Request request = small(CHIME_WR_WRITE);

    request.sges[0].lkey = pair.regions[SENDER].mr.rkey;
    EXPECT_EQ(outcome({request}), 0x208U);
}

TEST_P(ManaPath, TakesNoLocalKeyForARemoteOne)
{
    Request request = small(CHIME_WR_WRITE);

    request.wr.rkey = pair.regions[RECEIVER].mr.lkey;
    EXPECT_EQ(outcome({request}), 0x162U);
}

TEST_P(ManaPath, GrantsLocalReadingAndNothingElseUnasked)
{
    Registered bare(pair.nic, 8, 0);

    EXPECT_EQ(outcome({transfer(CHIME_WR_WRITE, bare.region, pair.regions[RECEIVER], 8)}), 0U);
    EXPECT_EQ(outcome({transfer(CHIME_WR_READ, bare.region, pair.regions[RECEIVER], 8)}), 0x183U);
}

TEST_P(ManaPath, KeepsRemoteReadingAndWritingApart)
{
    Registered readable(pair.nic, 8, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);

    EXPECT_EQ(outcome({transfer(CHIME_WR_READ, pair.regions[SENDER], readable.region, 8)}), 0U);
    EXPECT_EQ(outcome({transfer(CHIME_WR_WRITE, pair.regions[SENDER], readable.region, 8)}),
              0x162U);
}

TEST_P(ManaPath, ChecksALocalRange)
{
    Registered few(pair.nic, 7, 0);

    EXPECT_EQ(outcome({transfer(CHIME_WR_WRITE, few.region, pair.regions[RECEIVER], 8)}), 0x207U);
}

TEST_P(ManaPath, ChecksTheProtectionDomain)
{
    BackendPair stranger(GetParam());

    EXPECT_EQ(
        outcome({transfer(CHIME_WR_READ, pair.regions[SENDER], stranger.regions[RECEIVER], 8)}),
        0x162U);
}

TEST_P(ManaPath, GivesNoQpTheCompletionsLeftInAnotherCq)
{
    pair.receive({pair.regions[RECEIVER].sge(0, 8)});
    ASSERT_EQ(outcome({small(CHIME_WR_SEND)}), 0U);

    /* The provider would take that CQE for a receive of any QP with the same number. */
    chime_qp_t *old_receiver = pair.qps[RECEIVER];
    chime_qp_stop(old_receiver);
    pair.qps[RECEIVER] = pair.open_qp(pair.cqs[RECEIVER]);

    /* The soft NIC gives out every other number first. */
    for (int i = 0; GetParam() == CHIME_BACKEND_VERBS && i < SOFT_NIC_QP_NUMBERS; ++i) {
        chime_qp_t *heir = pair.open_qp(pair.cqs[SENDER]);

        EXPECT_NE(heir->number, old_receiver->number);
        chime_qp_stop(heir);
        chime_qp_free(heir);
    }

    for (const Completion &completion : pair.poll(RECEIVER)) {
        EXPECT_EQ(completion.cqe.qp, old_receiver);
    }
    chime_qp_free(old_receiver);
}

/* The index in a doorbell comes round after eight laps, and the device ignores a repeated one. */
TEST_P(ManaPath, WakesWhenArmedAtTheSameIndexAgain)
{
    for (int round = 0; round < 2; ++round) {
        ASSERT_TRUE(pair.arm(RECEIVER));
        ASSERT_TRUE(pair.arm(RECEIVER));
        deliver(8 * pair.cq_entries);
        EXPECT_EQ(pair.take_event(), RECEIVER);
    }
}

INSTANTIATE_TEST_SUITE_P(Mana, ManaPath,
                         testing::Values(CHIME_BACKEND_DIRECT, CHIME_BACKEND_VERBS));

class ManaDirect : public ManaPath
{
protected:
    /* Until the device has dealt with all that was posted, but with no CQE taken. */
    void wait_for_cqes(uint64_t total)
    {
        wait_until("CQEs", [&] {
            pair.path->poll_begin(pair.cqs[SENDER]);
            return counter("cqes") >= total;
        });
    }
};

TEST_P(ManaDirect, GetsNoCqeForUnsignalledSends)
{
    Request request = small(CHIME_WR_WRITE);

    ASSERT_EQ(outcome({request}), 0U);
    uint64_t before = counter("cqes");

    request.wr.flags = 0;
    for (int i = 0; i < 31; ++i) {
        pair.send({request});
        pair.poll(SENDER);
    }
    ASSERT_EQ(outcome({small(CHIME_WR_WRITE)}), 0U);
    EXPECT_EQ(counter("cqes") - before, 1U);
}

TEST_P(ManaDirect, AsksNothingOfAStoppedQp)
{
    uint64_t cqes = counter("cqes"), violations = counter("violations");

    pair.send({small(CHIME_WR_WRITE)});
    wait_for_cqes(cqes + 1);
    pair.send({small(CHIME_WR_WRITE)});

    chime_qp_t *stopped = pair.replace_qp(SENDER);
    EXPECT_EQ(pair.poll(SENDER).size(), 1U);
    EXPECT_EQ(stopped->sends_done, 1U);
    EXPECT_EQ(counter("violations"), violations);
    chime_qp_free(stopped);
}

TEST_P(ManaDirect, FailsTheQpsOfACqThatOverflowed)
{
    for (unsigned i = 0; i <= pair.cq_entries; ++i) {
        pair.receive({pair.regions[RECEIVER].sge(0, 8)});
        ASSERT_EQ(outcome({small(CHIME_WR_SEND)}), 0U);
    }
    EXPECT_TRUE(pair.poll(RECEIVER).empty());
    EXPECT_EQ(pair.faulted, std::vector<chime_qp_t *>{pair.qps[RECEIVER]});
}

INSTANTIATE_TEST_SUITE_P(Mana, ManaDirect, testing::Values(CHIME_BACKEND_DIRECT));

/* These need no connection, and run under both kernels' rules. */
class ManaDriver : public testing::Test
{
protected:
    int try_access(unsigned access)
    {
        chime_mr_t mr;
        int error =
            pair.nic->ops->mr_register(pair.nic, pair.regions[SENDER].bytes, 8, access, 0, &mr);

        return error != 0 ? error : pair.nic->ops->mr_deregister(pair.nic, &mr);
    }

    const bool old_kernel = soft_nic_has("linux=6.12");
    BackendPair pair{CHIME_BACKEND_DIRECT};
    const chime_direct_t *direct = chime_direct(pair.nic);
};

TEST_F(ManaDriver, JudgesAccessFlagsAsItsKernelDoes)
{
    EXPECT_EQ(try_access(READ_WRITE | IBV_ACCESS_RELAXED_ORDERING), 0);
    EXPECT_EQ(try_access(IBV_ACCESS_REMOTE_WRITE), EINVAL);
    EXPECT_EQ(try_access(READ_WRITE | IBV_ACCESS_HUGETLB), EINVAL);
    for (unsigned newer : {IBV_ACCESS_REMOTE_ATOMIC, IBV_ACCESS_MW_BIND, IBV_ACCESS_ZERO_BASED}) {
        EXPECT_EQ(try_access(READ_WRITE | newer), old_kernel ? EINVAL : 0) << newer;
    }
}

TEST_F(ManaDriver, HasTheSameLimitsWhetherItReportsThemOrNot)
{
    EXPECT_EQ(soft_device().ports[0].max_message, old_kernel ? 0 : MAX_MESSAGE);
    EXPECT_EQ(soft_device().attr.page_size_cap, CHIME_BITS(21, 12));
    for (chime_backend_t backend : {CHIME_BACKEND_DIRECT, CHIME_BACKEND_VERBS}) {
        BackendPair other(backend);

        EXPECT_EQ(other.nic->caps.max_message, MAX_MESSAGE);
        EXPECT_FALSE(other.nic->caps.atomics);
        EXPECT_EQ(other.qps[SENDER]->max_inline, 0U);
    }
}

TEST_F(ManaDriver, IsUsableOnlyWhereRdmaCmConnects)
{
    chime_device_t device = soft_device();

    EXPECT_EQ(chime_device_try_ports(&device), old_kernel ? 0U : 1U);
    if (old_kernel) {
        EXPECT_EQ(device.ports[0].state, CHIME_PORT_OLD_KERNEL);
    }
}

TEST_F(ManaDriver, WantsTheSamePageOffsetInAddressAndIova)
{
    for (uint64_t skew : {0, 8}) {
        ib_uverbs_reg_mr request{0, pair.regions[SENDER].sge(0, 0).addr, 8, skew, direct->pd, 0};
        ib_uverbs_reg_mr_resp reply;
        chime_udata_t core{&request, sizeof(request), &reply, sizeof(reply)};

        EXPECT_EQ(chime_uverbs_command(&direct->uverbs, IB_USER_VERBS_CMD_REG_MR, &core, nullptr),
                  skew == 0 ? 0 : EINVAL);
    }
}

TEST_F(ManaDriver, FreesAPdOnlyAfterItsRegions)
{
    ib_uverbs_dealloc_pd request;
    chime_udata_t core{&request, sizeof(request), nullptr, 0};
    auto free_pd = [&] {
        return chime_uverbs_command(&direct->uverbs, IB_USER_VERBS_CMD_DEALLOC_PD, &core, nullptr);
    };
    chime_mr_t mr;

    ASSERT_EQ(chime_uverbs_alloc_pd(&direct->uverbs, nullptr, &request.pd_handle), 0);
    ASSERT_EQ(chime_uverbs_reg_mr(&direct->uverbs, request.pd_handle, pair.regions[SENDER].bytes, 8,
                                  0, 0, nullptr, &mr),
              0);
    EXPECT_EQ(free_pd(), EBUSY);
    ASSERT_EQ(chime_uverbs_dereg_mr(&direct->uverbs, &mr), 0);
    EXPECT_EQ(free_pd(), 0);
}

/* The soft NIC cannot refuse an mmap as the driver does, but has nothing behind it. */
TEST_F(ManaDriver, OffersNothingButItsDoorbells)
{
    chime_pages_t page;

    ASSERT_EQ(chime_uverbs_map(&direct->uverbs, chime_page_size(), 1, PROT_WRITE, &page), 0);
    EXPECT_EQ(getrandom(page.address, 1, 0), -1);
    EXPECT_EQ(errno, EFAULT);
    chime_pages_free(&page);
}

} // namespace
