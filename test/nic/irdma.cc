/* SPDX-License-Identifier: BSD-3-Clause */
/* What is particular to irdma. test/cases/irdma.sh gives each suite its model and options. */
#include "witness.h"

#include <algorithm>
#include <gtest/gtest.h>

namespace
{

constexpr size_t DEVICE_PAGE = 4096;

void zero_in(Commands &commands, uint32_t number, size_t offset, size_t size)
{
    for (Command &command : commands) {
        if (command.number == number) {
            memset(&command.vendor.at(offset), 0, size);
        }
    }
}

void hide_cookies(Commands &provider, Commands &ours)
{
    zero_in(provider, IB_USER_VERBS_CMD_CREATE_QP, 8, 8);
    zero_in(ours, IB_USER_VERBS_CMD_CREATE_QP, 8, 8);
}

void hide_unset_page_counts(Commands &provider, Commands &)
{
    for (Command &command : provider) {
        if (command.number == IB_USER_VERBS_CMD_REG_MR && command.vendor.at(0) == 0) {
            std::fill(command.vendor.begin() + 2, command.vendor.end(), 0);
        }
    }
}

bool is_cleared_for_an_atomic(const Mismatch &byte)
{
    const uint8_t *page = &byte.ours[byte.offset & ~(DEVICE_PAGE - 1)];

    return byte.area == "sq" &&
           std::any_of(byte.step.requests.begin(), byte.step.requests.end(),
                       [](const Request &one) { return one.wr.opcode >= CHIME_WR_FETCH_ADD; }) &&
           (*page == 0 || *page == 0xff) && memcmp(page, page + 1, DEVICE_PAGE - 1) == 0;
}

bool is_push(const Doorbell &doorbell)
{
    return doorbell.page == "push doorbells";
}

void keep_one_way_of_ringing(const Step &step, Doorbells &provider, Doorbells &ours)
{
    bool pushed = std::any_of(ours.begin(), ours.end(), is_push);

    provider.erase(std::remove_if(provider.begin(), provider.end(),
                                  [&](const Doorbell &one) { return is_push(one) != pushed; }),
                   provider.end());
}

TEST(Irdma, MatchesTheProvider)
{
    Description description;
    uint64_t pushed = counter("pushed_wqes");

    description.device_areas = {"cq"};
    description.commands = {
        {"a QP's cookie is the address of its owner's struct", hide_cookies},
        {"the provider leaves a data region's page counts unset", hide_unset_page_counts}};
    description.bytes = {
        {"the provider invalidates no page ahead of an atomic", is_cleared_for_an_atomic}};
    description.doorbells = {
        {"the provider pushes every WQE, and then rings as well", keep_one_way_of_ringing}};
    expect_same_as_provider(description);
    EXPECT_EQ(counter("pushed_wqes") > pushed, soft_nic_has("push"));
}

/* CQEs that the model never shows a poll, written into the ring by hand. */
class IrdmaNarrowCqe : public testing::Test
{
protected:
    static constexpr uint64_t VALID = CHIME_BIT(63), SEND_QUEUE = CHIME_BIT(62);
    static constexpr uint64_t EXTENDED = CHIME_BIT(50), IMMEDIATE = CHIME_BIT(62);

    void write(size_t slot, uint64_t first, uint64_t last)
    {
        const uint64_t words[] = {first, reinterpret_cast<uintptr_t>(pair.qps[SENDER]), 0, last};

        memcpy(static_cast<char *>(ring.address) + slot * sizeof(words), words, sizeof(words));
    }

    BackendPair pair{CHIME_BACKEND_DIRECT};
    chime_soft_nic_area ring = soft_memory(pair.number(SENDER), CHIME_SOFT_NIC_SEND_CQ).at(0);
};

TEST_F(IrdmaNarrowCqe, WaitsForAnExtensionBeyondTheWrap)
{
    size_t last = ring.size / 32 - 1;

    for (size_t slot = 0; slot < last; ++slot) {
        write(slot, 1, VALID);
    }
    write(last, 5, VALID | EXTENDED);
    EXPECT_EQ(pair.poll(SENDER).size(), last);

    write(0, 0x1234, IMMEDIATE);
    write(1, 6, 0);
    std::vector<Completion> found = pair.poll(SENDER);
    ASSERT_EQ(found.size(), 2U);
    EXPECT_EQ(found[0].cqe.length, 5U);
    EXPECT_EQ(found[1].cqe.length, 6U);
}

TEST_F(IrdmaNarrowCqe, SkipsTheKernelsOwnSends)
{
    for (uint64_t quantum = 0; quantum < 3; ++quantum) {
        write(quantum, 0, VALID | SEND_QUEUE | quantum << 32);
    }
    write(3, 7, VALID);

    std::vector<Completion> found = pair.poll(SENDER);
    ASSERT_EQ(found.size(), 1U);
    EXPECT_EQ(found[0].kind, CHIME_CQE_RECEIVED);
    EXPECT_EQ(found[0].sends_done, 0U);
}

TEST(IrdmaUnknownRevision, FallsBackToVerbs)
{
    chime_reason_t why_not;
    chime_nic_t *nic = nullptr;

    EXPECT_EQ(chime_nic_open(&soft_device(), CHIME_BACKEND_DIRECT, CHIME_PUSH_AUTO, &why_not, &nic),
              EPROTONOSUPPORT);
    EXPECT_STREQ(why_not.text, "chime does not know this irdma hardware revision");
    ASSERT_EQ(chime_nic_open(&soft_device(), CHIME_BACKEND_AUTO, CHIME_PUSH_AUTO, &why_not, &nic),
              0);
    EXPECT_STREQ(nic->ops->name, "verbs");
    chime_nic_close(nic);
}

} // namespace
