/* SPDX-License-Identifier: BSD-3-Clause */
/* Put, get and atomics. */
#include "fixture.h"

CHIME_SUITE(Rma);

static const size_t GUARD = 64;

static Bytes slice(const Bytes &bytes, size_t offset, size_t length)
{
    return {bytes.begin() + long(offset), bytes.begin() + long(offset + length)};
}

TEST_P(Rma, CopiedPutsLandOnASleepingTarget)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target);
    const auto &cap = origin.attr.cap.put;
    Memory remote(target, Bytes(200000));
    Bytes expected = remote.bytes;
    size_t offset = 0;

    asleep = &target;
    for (size_t length = 0; length <= cap.max_bcopy;
         length = length < 280 ? length + 1 : std::min(length * 2, cap.max_bcopy + length / 8256)) {
        for (bool is_short : {true, false}) {
            Bytes data = pattern(is_short ? std::min(length, cap.max_short) : length, offset);

            ASSERT_EQ(retry([&]() -> ssize_t {
                          return is_short ? (ssize_t)uct_ep_put_short(ep, data.data(), data.size(),
                                                                      remote.address(offset),
                                                                      remote.rkey)
                                          : uct_ep_put_bcopy(ep, pack_bytes, &data,
                                                             remote.address(offset), remote.rkey);
                      }),
                      is_short ? 0 : ssize_t(length));
            std::copy(data.begin(), data.end(), expected.begin() + long(offset));
            offset += data.size() + 1;
        }
    }
    ASSERT_OK(flush(ep));
    EXPECT_EQ(remote.bytes, expected);
}

TEST_P(Rma, CopiedGets)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target);
    const size_t most = origin.attr.cap.get.max_bcopy, count = 300;
    Memory remote(target, pattern(most + count, 1), UCT_MD_MEM_ACCESS_REMOTE_GET);
    std::vector<Bytes> results(count);
    Completion all(count);
    auto length = [&](size_t i) { return i % 10 == 0 ? most - i : i; };

    asleep = &target;
    for (size_t i = 0; i < count; ++i) {
        ASSERT_EQ(retry([&] {
                      return uct_ep_get_bcopy(ep, unpack_bytes, &results[i], length(i),
                                              remote.address(i), remote.rkey, &all);
                  }),
                  UCS_INPROGRESS);
    }
    wait_for(all);
    ASSERT_OK(all.status);
    for (size_t i = 0; i < count; ++i) {
        ASSERT_EQ(results[i], slice(remote.bytes, i, length(i)));
    }
}

/* Past a READ's pieces, and past the smallest of the NICs' largest messages. */
static std::vector<size_t> zero_copy_lengths()
{
    return {0, 1, 4097, (1 << 20) + 1, scaled(17 << 20) + 3};
}

TEST_P(Rma, ZeroCopyPutsFromSeveralPieces)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target);
    const size_t count = origin.attr.cap.put.max_iov;

    asleep = &target;
    for (size_t length : zero_copy_lengths()) {
        Memory local(origin, pattern(length + 1, length), UCT_MD_MEM_ACCESS_LOCAL_READ);
        Memory remote(target, Bytes(length + 2 * GUARD), UCT_MD_MEM_ACCESS_REMOTE_PUT);
        Bytes expected = remote.bytes;
        std::vector<uct_iov_t> iov;

        for (size_t i = 0; i < count; ++i) {
            size_t from = length * i / count;

            iov.push_back(local.iov(from, length * (i + 1) / count - from));
        }
        std::copy_n(local.bytes.begin(), length, expected.begin() + GUARD);
        ASSERT_OK(complete([&](uct_completion_t *done) {
            return uct_ep_put_zcopy(ep, iov.data(), count, remote.address(GUARD), remote.rkey,
                                    done);
        }));
        std::fill(local.bytes.begin(), local.bytes.end(), 0xee);
        ASSERT_OK(flush(ep));
        EXPECT_TRUE(remote.bytes == expected) << length;
    }
}

TEST_P(Rma, ZeroCopyGets)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target);

    asleep = &target;
    for (size_t length : zero_copy_lengths()) {
        Memory local(origin, Bytes(length + 2 * GUARD), UCT_MD_MEM_ACCESS_LOCAL_WRITE);
        Memory remote(target, pattern(length + 1, length), UCT_MD_MEM_ACCESS_REMOTE_GET);
        Bytes expected = local.bytes;
        uct_iov_t iov = local.iov(GUARD, length);

        std::copy_n(remote.bytes.begin(), length, expected.begin() + GUARD);
        ASSERT_OK(complete([&](uct_completion_t *done) {
            return uct_ep_get_zcopy(ep, &iov, 1, remote.address(), remote.rkey, done);
        }));
        EXPECT_TRUE(local.bytes == expected) << length;
    }
}

TEST_P(Rma, FlushCoversOperationsWithNoCompletion)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target);
    const size_t count = 500, piece = 100;
    Memory source(origin, pattern(count * piece, 1)), copy(origin, Bytes(count * piece));
    Memory remote(target, Bytes(count * piece));

    for (bool put : {true, false}) {
        for (size_t at = 0; at < count * piece; at += piece) {
            uct_iov_t iov = (put ? source : copy).iov(at, piece);

            ASSERT_EQ(retry([&] {
                          return (put ? uct_ep_put_zcopy : uct_ep_get_zcopy)(
                              ep, &iov, 1, remote.address(at), remote.rkey, nullptr);
                      }),
                      UCS_INPROGRESS);
        }
        wait_for([&] { return uct_iface_flush(origin.iface, 0, nullptr) == UCS_OK; });
        EXPECT_EQ((put ? remote : copy).bytes, source.bytes);
    }
}

/* siw reports a SEND or a WRITE as soon as it has left, ahead of earlier READs. */
TEST_P(Rma, ALaterPutDoesNotCompleteAGet)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target);
    const size_t length = 3 << 20;
    Memory remote(target, pattern(length, 1)), note(origin, Bytes(8)), board(target, Bytes(8));

    for (size_t round = 0; round < 5; ++round) {
        Memory copy(origin, Bytes(length));
        uct_iov_t got = copy.iov(), put = note.iov();
        Completion get_done, put_done;

        ASSERT_EQ(retry([&] {
                      return uct_ep_get_zcopy(ep, &got, 1, remote.address(), remote.rkey,
                                              &get_done);
                  }),
                  UCS_INPROGRESS);
        ASSERT_EQ(retry([&] {
                      return uct_ep_put_zcopy(ep, &put, 1, board.address(), board.rkey, &put_done);
                  }),
                  UCS_INPROGRESS);
        /* Without yielding, or a NIC that shares this core would finish first. */
        while (!get_done.done && origin.errors.empty()) {
            uct_worker_progress(origin.worker);
        }
        EXPECT_TRUE(std::equal(copy.bytes.rbegin(), copy.bytes.rend(), remote.bytes.rbegin()));
        wait_for(put_done);
    }
}

TEST_P(Rma, BothSidesFenceBehindAGet)
{
    Node &a = add_node(), &b = add_node();
    uct_ep_h eps[] = {a.connect(b), b.connect(a)};
    const size_t length = 3 << 20;
    Memory sources[] = {{b, pattern(length, 1)}, {a, pattern(length, 2)}};
    Memory copies[] = {{a, Bytes(length)}, {b, Bytes(length)}};
    const Message message = {1, Bytes(8)};

    grow_ring(eps[0], b);
    grow_ring(eps[1], a);
    for (size_t round = 1; round <= 5; ++round) {
        Completion gets(2);

        for (size_t side : {0, 1}) {
            uct_iov_t iov = copies[side].iov();

            ASSERT_EQ(retry([&] {
                          return uct_ep_get_zcopy(eps[side], &iov, 1, sources[side].address(),
                                                  sources[side].rkey, &gets);
                      }),
                      UCS_INPROGRESS);
            ASSERT_OK(uct_ep_fence(eps[side], 0));
            ASSERT_OK(retry([&] { return try_short(eps[side], message); }));
        }
        wait_for(gets);
        wait_for_messages(a, round);
        wait_for_messages(b, round);
    }
    EXPECT_TRUE(copies[0].bytes == sources[0].bytes && copies[1].bytes == sources[1].bytes);
}

TEST_P(Rma, AtomicsAreAdvertisedExactlyWhereTheyWork)
{
    Node &origin = add_node(), &rival = add_node(), &target = add_node();
    uct_ep_h eps[] = {origin.connect(target), rival.connect(target)};
    Memory remote(target, Bytes(8));
    const uint64_t rounds = scaled(300);
    uint64_t fetched = 0;

    EXPECT_EQ(origin.attr.cap.atomic32.op_flags | origin.attr.cap.atomic32.fop_flags, 0U);
    EXPECT_EQ(uct_ep_atomic64_post(eps[0], UCT_ATOMIC_OP_XOR, 1, remote.address(), remote.rkey),
              UCS_ERR_UNSUPPORTED);
    if (origin.attr.cap.atomic64.op_flags == 0) {
        EXPECT_EQ(uct_ep_atomic64_post(eps[0], UCT_ATOMIC_OP_ADD, 1, remote.address(), remote.rkey),
                  UCS_ERR_UNSUPPORTED);
        return;
    }

    for (uint64_t i = 0; i < 2 * rounds; ++i) {
        ASSERT_OK(retry([&] {
            return uct_ep_atomic64_post(eps[i % 2], UCT_ATOMIC_OP_ADD, 1 + i % 2 * (1ULL << 40),
                                        remote.address(), remote.rkey);
        }));
    }
    ASSERT_OK(flush(eps[0]));
    ASSERT_OK(flush(eps[1]));

    const uint64_t total = 2 * rounds + (rounds << 40);
    auto swap = [&](uint64_t compare, uint64_t value) {
        EXPECT_EQ(complete([&](uct_completion_t *done) {
                      return uct_ep_atomic_cswap64(eps[0], compare, value, remote.address(),
                                                   remote.rkey, &fetched, done);
                  }),
                  UCS_OK);
        return fetched;
    };
    EXPECT_EQ(swap(total + 1, 5), total);
    EXPECT_EQ(swap(total, 7), total);
    ASSERT_OK(complete([&](uct_completion_t *done) {
        return uct_ep_atomic64_fetch(eps[1], UCT_ATOMIC_OP_ADD, 3, &fetched, remote.address(),
                                     remote.rkey, done);
    }));
    EXPECT_EQ(fetched, 7U);
    EXPECT_EQ(remote.bytes, (Bytes{10, 0, 0, 0, 0, 0, 0, 0}));
}

TEST_P(Rma, AtomicsAreAcceptedWhileConnecting)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target), doomed = origin.connect(target);
    Memory remote(target, Bytes(8));
    Completion both(2), canceled;
    uint64_t fetched[3] = {};
    auto add = [&](uct_ep_h by, uint64_t value, uint64_t *result, Completion &done) {
        return uct_ep_atomic64_fetch(by, UCT_ATOMIC_OP_ADD, value, result, remote.address(),
                                     remote.rkey, &done);
    };

    if (origin.attr.cap.atomic64.op_flags == 0) {
        GTEST_SKIP() << "the device has no atomics";
    }
    ASSERT_OK(uct_ep_atomic64_post(ep, UCT_ATOMIC_OP_ADD, 5, remote.address(), remote.rkey));
    ASSERT_EQ(add(ep, 2, &fetched[0], both), UCS_INPROGRESS);
    ASSERT_EQ(add(doomed, 0, &fetched[2], canceled), UCS_INPROGRESS);
    ASSERT_OK(try_short(ep, {1, pattern(16, 1)}));
    ASSERT_EQ(add(ep, 1, &fetched[1], both), UCS_INPROGRESS);
    uct_ep_destroy(doomed);
    EXPECT_EQ(canceled.status, UCS_ERR_CANCELED);

    ASSERT_OK(flush(ep));
    EXPECT_TRUE(both.done && both.status == UCS_OK);
    EXPECT_EQ(std::vector(fetched, fetched + 3), (std::vector<uint64_t>{5, 7, 0}));
    EXPECT_EQ(remote.bytes[0], 8);
    wait_for_messages(target, 1);
}

TEST_P(Rma, AccessBeyondItsRightsFailsThatConnectionOnly)
{
    Node &origin = add_node(), &bystander = add_node();
    uct_ep_h healthy = origin.connect(bystander);
    Memory local(origin, pattern(64, 1));
    uct_iov_t iov = local.iov();

    for (bool beyond_range : {true, false}) {
        Node &target = add_node();
        Memory remote(target, Bytes(64),
                      beyond_range ? UCT_MD_MEM_ACCESS_ALL : UCT_MD_MEM_ACCESS_REMOTE_GET);
        uct_ep_h ep = origin.connect(target);

        ASSERT_EQ(retry([&] {
                      return uct_ep_put_zcopy(ep, &iov, 1, remote.address(beyond_range ? 1 : 0),
                                              remote.rkey, nullptr);
                  }),
                  UCS_INPROGRESS);
        EXPECT_LT(flush(ep), UCS_OK);
        wait_for([&] { return !origin.errors.empty(); });
        ASSERT_EQ(origin.errors.size(), 1U);
        EXPECT_EQ(origin.errors[0].first, ep);
        EXPECT_EQ(remote.bytes, Bytes(64));
        origin.errors.clear();

        ASSERT_OK(retry([&] { return try_short(healthy, {0, Bytes(8)}); }));
        ASSERT_OK(flush(healthy));
    }
    /* Whether the code is one of a peer that is gone depends on the NIC. */
    take_log("lost the peer");
}

/* To reach a minimum, UCP would stretch a short piece of an iov beyond its registration. */
TEST_P(Rma, ZeroCopyHasNoMinimum)
{
    const uct_iface_attr_t &attr = add_node().attr;

    EXPECT_EQ(attr.cap.get.min_zcopy, 0U);
    EXPECT_EQ(attr.cap.put.min_zcopy, 0U);
}
