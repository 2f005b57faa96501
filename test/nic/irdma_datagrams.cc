/* SPDX-License-Identifier: BSD-3-Clause */
/* The same datagrams through the direct back end and through the provider, byte for byte. */
#include "datagram_qp.h"
#include "pair.h"

extern "C" {
#include "nic/ah.h"
}

#include <gtest/gtest.h>
#include <malloc.h>
#include <system_error>

namespace
{

constexpr uint32_t QKEY = 0x1234abcd;
constexpr unsigned SENDS = 2500; /* several laps of each ring */
constexpr size_t SLOT = 8192;

using Bytes = std::vector<uint8_t>;

/* A UD QP that sends to itself. */
struct Driver {
    uint32_t number;
    Pair &pair; /* lends its sender's memory and CQ */
    std::function<int(ibv_qp_attr &, int mask)> modify;
    std::function<void(const ibv_sge &)> receive;
    std::function<void(const ibv_sge &, unsigned handle, bool signal)> send;
};

/* What the device was shown. */
struct Record {
    std::vector<Bytes> rings;
    std::vector<std::tuple<std::string, uint32_t, uint64_t>> doorbells;
};

ibv_ah_attr vector_for(unsigned handle)
{
    const chime_port_t &port = soft_device().ports[0];
    const chime_av_options_t options = {-1, -1, 1};
    ibv_ah_attr vector;

    chime_av_route(&port, &port.address, &options, handle, &vector);
    return vector;
}

Record run(const Driver &driver)
{
    Record record;
    const chime_soft_nic_observer observer = {
        nullptr,
        [](void *arg, const chime_soft_nic_doorbell *doorbell) {
            static_cast<Record *>(arg)->doorbells.emplace_back(doorbell->page, doorbell->offset,
                                                               doorbell->value);
        },
        &record};
    const Region &region = driver.pair.regions[SENDER];
    uint8_t *bytes = region.bytes;

    must(start_datagram_qp(QKEY, driver.modify), "start the QP");
    chime_soft_nic_observe(&observer);
    for (unsigned i = 0; i < SENDS; ++i) {
        const uint32_t length = 1 + i * 577 % soft_device().ports[0].mtu;
        uint32_t received = 0;

        memset(bytes + i % 64, int(i), length);
        driver.receive(region.sge(SLOT, SLOT));
        driver.send(region.sge(i % 64, length), i % 2, i % 3 != 0);
        wait_until("a datagram", [&] {
            for (const Completion &one : driver.pair.poll(SENDER)) {
                received += one.kind == CHIME_CQE_RECEIVED ? one.cqe.length : 0;
            }
            return received != 0;
        });
        EXPECT_EQ(received, CHIME_GRH_SIZE + length);
        EXPECT_EQ(memcmp(bytes + SLOT + CHIME_GRH_SIZE, bytes + i % 64, length), 0);

        for (const auto &area : soft_memory(driver.number, CHIME_SOFT_NIC_QP)) {
            const auto *ring = static_cast<const uint8_t *>(area.address);

            /* Often enough to see every WQE before the next lap. */
            if (i % 50 == 49 && (!strcmp(area.name, "sq") || !strcmp(area.name, "rq"))) {
                record.rings.emplace_back(ring, ring + area.size);
            }
        }
    }
    chime_soft_nic_observe(nullptr);
    return record;
}

Record run_direct(ProviderSizes &sizes)
{
    chime_soft_nic_renumber();
    BackendPair pair(CHIME_BACKEND_DIRECT);
    chime_destination_t to[2];

    pair.qp_attr.datagrams = true;
    sizes = ProviderSizes::like(pair);
    chime_qp_t *qp = pair.open_qp(pair.cqs[SENDER]);

    for (unsigned handle : {0, 1}) {
        const ibv_ah_attr vector = vector_for(handle);

        to[handle] = {nullptr, qp->number, QKEY};
        must(chime_ah_get(pair.nic, &vector, &to[handle].ah), "create a handle");
    }
    Record record = run(
        {qp->number, pair,
         [&](ibv_qp_attr &attr, int mask) { return pair.nic->ops->qp_modify(qp, &attr, mask); },
         [&](const ibv_sge &sge) {
             pair.path->post_recv(qp, reinterpret_cast<void *>(sge.addr), sge.length, sge.lkey);
             pair.path->recv_ring(qp);
         },
         [&](const ibv_sge &sge, unsigned handle, bool signal) {
             pair.nic->ops->datagrams->post(qp, &to[handle], &sge, signal ? CHIME_WR_SIGNAL : 0);
         }});

    chime_qp_stop(qp);
    chime_qp_free(qp);
    for (const chime_destination_t &one : to) {
        chime_ah_put(pair.nic, one.ah);
    }
    return record;
}

Record run_provider(const ProviderSizes &sizes)
{
    chime_soft_nic_renumber();
    ProviderPair pair(sizes);
    ibv_qp_init_attr init{};
    ibv_ah *handles[2];

    init.send_cq = init.recv_cq = pair.cqs[SENDER];
    init.cap = sizes.cap;
    init.qp_type = IBV_QPT_UD;
    /* The provider takes its rings from the heap. This has it give zeros. */
    mallopt(M_PERTURB, UINT8_MAX);
    ibv_qp *qp = ibv_create_qp(pair.pd, &init);
    mallopt(M_PERTURB, 0);
    if (qp == nullptr) {
        throw std::system_error(errno, std::generic_category(), "create a QP");
    }

    for (unsigned handle : {0, 1}) {
        ibv_ah_attr vector = vector_for(handle);

        handles[handle] = ibv_create_ah(pair.pd, &vector);
        must(handles[handle] == nullptr ? errno : 0, "create a handle");
    }
    Record record =
        run({qp->qp_num, pair,
             [&](ibv_qp_attr &attr, int mask) { return ibv_modify_qp(qp, &attr, mask); },
             [&](ibv_sge sge) {
                 ibv_recv_wr wr = {0, nullptr, &sge, 1}, *refused;

                 must(ibv_post_recv(qp, &wr, &refused), "post a receive");
             },
             [&](ibv_sge sge, unsigned handle, bool signal) {
                 ibv_send_wr wr{}, *refused;

                 wr.sg_list = &sge;
                 wr.num_sge = 1;
                 wr.opcode = IBV_WR_SEND;
                 wr.send_flags = signal ? IBV_SEND_SIGNALED : 0;
                 wr.wr.ud = {handles[handle], qp->qp_num, QKEY};
                 must(ibv_post_send(qp, &wr, &refused), "post a datagram");
             }});

    ibv_destroy_qp(qp);
    for (ibv_ah *handle : handles) {
        ibv_destroy_ah(handle);
    }
    return record;
}

TEST(IrdmaDatagrams, MatchTheProviders)
{
    ProviderSizes sizes{};
    const Record ours = run_direct(sizes), theirs = run_provider(sizes);

    ASSERT_EQ(ours.rings.size(), 2 * SENDS / 50);
    ASSERT_EQ(theirs.rings.size(), ours.rings.size());
    for (size_t i = 0; i < ours.rings.size(); ++i) {
        const Bytes &a = ours.rings[i], &b = theirs.rings[i];
        const size_t at = std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();

        ASSERT_TRUE(a == b) << "copy " << i << " differs at byte " << at;
    }
    EXPECT_GE(ours.doorbells.size(), SENDS);
    EXPECT_TRUE(ours.doorbells == theirs.doorbells);
    EXPECT_EQ(counter("violations"), 0U);
}

/* What a poll makes of a CQE with that major error, for the second of two unsignalled sends. */
Completion poll_forged(bool datagrams, uint64_t major_error)
{
    const uint64_t valid = CHIME_BIT(63), send_queue = CHIME_BIT(62), error = CHIME_BIT(55);
    const ibv_ah_attr vector = vector_for(0);
    BackendPair pair(CHIME_BACKEND_DIRECT);
    const ibv_sge sge = pair.regions[SENDER].sge(0, 8);
    chime_destination_t to = {nullptr, 1, QKEY};

    pair.qp_attr.datagrams = datagrams;
    chime_qp_t *qp = pair.open_qp(pair.cqs[SENDER]);
    const uint64_t cqe[] = {0, reinterpret_cast<uintptr_t>(qp), 0,
                            valid | send_queue | error | CHIME_BIT(32) | major_error << 16};

    must(chime_ah_get(pair.nic, &vector, &to.ah), "create a handle");
    for (unsigned i = 0; datagrams && i < 2; ++i) {
        pair.nic->ops->datagrams->post(qp, &to, &sge, CHIME_WR_MORE);
    }
    memcpy(soft_memory(qp->number, CHIME_SOFT_NIC_SEND_CQ).at(0).address, cqe, sizeof(cqe));
    const Completion completion = pair.poll(SENDER).at(0);

    chime_qp_stop(qp);
    chime_qp_free(qp);
    chime_ah_put(pair.nic, to.ah);
    return completion;
}

/* See IRDMA_CIE_SIGNATURE in the provider's uk.c. */
TEST(IrdmaDatagrams, SurviveTheErrorsThatCostOneDatagram)
{
    const Completion lost = poll_forged(true, 0xe012);

    EXPECT_EQ(lost.kind, CHIME_CQE_SENT);
    EXPECT_EQ(lost.sends_done, 2U);
    EXPECT_EQ(poll_forged(true, 0xf012).kind, CHIME_CQE_FAILED);
    EXPECT_EQ(poll_forged(false, 0xe012).kind, CHIME_CQE_FAILED);
}

} // namespace
