/* SPDX-License-Identifier: BSD-3-Clause */
/* Rights, invalidation and fork, with chime's own cache and without. On any device. */
#include "regions.h"

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

CHIME_REGION_SUITE(Rights);

static const Settings EACH_CACHE[] = {{{"RCACHE", "n"}}, {{"RCACHE", "y"}}};
constexpr size_t SIZE = 64 << 10;

TEST_P(Rights, ForRemoteReadingAloneAreNoWiderEvenAfterWiderOnes)
{
    for (const Settings &settings : EACH_CACHE) {
        Node &target = add_node(settings);
        Pages pages(SIZE);

        {
            Region all(target, pages);
            EXPECT_TRUE(can_write(target, all.address, all.rkey, pattern(SIZE, 1)));
        }
        Region readable(target, pages, UCT_MD_MEM_ACCESS_REMOTE_GET);

        EXPECT_TRUE(can_read(target, readable.address, readable.rkey, pages.contents()));
        EXPECT_FALSE(can_write(target, readable.address, readable.rkey, pattern(SIZE, 2)));
    }
}

/* In a context without RMA, ucp_mem_map() takes a region with any of these from the cache. */
TEST_P(Rights, ThatUcpAsksForServeARendezvous)
{
    Node &target = add_node();

    for (unsigned access : std::initializer_list<unsigned>{
             0, UCT_MD_MEM_ACCESS_REMOTE_ATOMIC, UCT_MD_MEM_ACCESS_LOCAL_READ,
             UCT_MD_MEM_ACCESS_LOCAL_WRITE, UCT_MD_MEM_ACCESS_REMOTE_PUT}) {
        /* Before 1.15, UCT itself refuses a registration without rights. */
        if (access == 0 && UCT_API < UCT_VERSION(1, 15)) {
            continue;
        }
        Pages pages(SIZE);
        Region region(target, pages, access);

        EXPECT_TRUE(can_write(target, region.address, region.rkey, pattern(SIZE, 1)));
        EXPECT_TRUE(can_read(target, region.address, region.rkey, pattern(SIZE, 1)));
    }
}

/* UCP asks the same for the source of a rendezvous, and for the target of one that is put. */
TEST_P(Rights, NoKeyIsGivenWithFewerThanWereAskedFor)
{
    Node &node = add_node(), &peer = add_node();
    uct_ep_h ep = node.connect(peer);
    Memory remote(peer, pattern(SIZE, 1));
    Pages pages(2 * SIZE);

    /* As when a cache has merged a buffer with a constant neighbour. */
    mprotect(pages.bytes + SIZE, SIZE, PROT_READ);
    Region region(node, pages, UCT_MD_MEM_ACCESS_RMA | UCT_MD_MEM_FLAG_HIDE_ERRORS);

    ASSERT_OK(region.status);
    EXPECT_FALSE(region.reachable);
    region.iov.length = SIZE;
    ASSERT_OK(complete([&](uct_completion_t *done) {
        return uct_ep_get_zcopy(ep, &region.iov, 1, remote.address(), remote.rkey, done);
    }));
    EXPECT_TRUE(Bytes(pages.bytes, pages.bytes + SIZE) == remote.bytes);
}

/* UCP's cache can lend a handle before it has heard that the pages are gone. */
TEST_P(Rights, AHandleOfReplacedPagesMovesTheNewOnes)
{
    Node &node = add_node(), &peer = add_node();
    uct_ep_h ep = node.connect(peer);
    Memory remote(peer, Bytes(SIZE));
    Pages pages(SIZE);

    grow_ring(ep, peer);
    for (size_t round = 0; round < scaled(200); ++round) {
        Region region(node, pages);
        const int64_t writes = soft_counter("writes");

        syscall(SYS_madvise, pages.bytes, SIZE, MADV_DONTNEED);
        pages.bytes[0] = round;
        retry([&] {
            return uct_ep_put_zcopy(ep, &region.iov, 1, remote.address(), remote.rkey, {});
        });
        ASSERT_OK(flush(ep));
        ASSERT_EQ(remote.bytes[0], uint8_t(round));
        /* The soft NIC follows addresses, so there the copy shows as pieces. */
        ASSERT_TRUE(writes < 0 || soft_counter("writes") > writes + 1);
    }
}

TEST_P(Rights, AReadOnlyFileIsASourceButNoTarget)
{
    const Bytes bytes = pattern(SIZE, 3);
    std::unique_ptr<FILE, int (*)(FILE *)> file(tmpfile(), fclose);

    ASSERT_EQ(write(fileno(file.get()), bytes.data(), SIZE), ssize_t(SIZE));
    for (const Settings &settings : EACH_CACHE) {
        Node &node = add_node(settings), &peer = add_node();
        Pages pages(SIZE, PROT_READ, MAP_SHARED, fileno(file.get()));
        Region source(node, pages, UCT_MD_MEM_ACCESS_LOCAL_READ | UCT_MD_MEM_ACCESS_REMOTE_GET);
        Memory sink(peer, Bytes(SIZE));
        uct_ep_h ep = node.connect(peer);

        ASSERT_OK(source.status);
        EXPECT_TRUE(can_read(node, source.address, source.rkey, bytes));
        retry([&] { return uct_ep_put_zcopy(ep, &source.iov, 1, sink.address(), sink.rkey, {}); });
        ASSERT_OK(flush(ep));
        EXPECT_TRUE(sink.bytes == bytes);

        EXPECT_NE(Region(node, pages, UCT_MD_MEM_ACCESS_REMOTE_PUT).status, UCS_OK);
        EXPECT_EQ(take_log("not mapped with the rights asked for"), 1U);
    }
}

TEST_P(Rights, AnInvalidatedKeyStaysDeadWhenTheBufferIsRegisteredAgain)
{
    for (const Settings &settings : EACH_CACHE) {
        Node &target = add_node(settings);
        Pages pages(SIZE);
        std::vector<uct_rkey_t> dead;

        for (uint64_t round = 0; round < 3; ++round) {
            Region region(target, pages, UCT_MD_MEM_ACCESS_ALL, true);

            for (uct_rkey_t rkey : dead) {
                EXPECT_FALSE(can_write(target, region.address, rkey, pattern(SIZE, 9)));
            }
            EXPECT_TRUE(can_write(target, region.address, region.rkey, pattern(SIZE, round)));
            ASSERT_OK(region.invalidate());
            dead.push_back(region.rkey);
        }
        EXPECT_FALSE(can_read(target, uintptr_t(pages.bytes), dead.back(), pages.contents()));
    }
}

TEST_P(Rights, InvalidationSparesOtherHandlesOfTheBuffer)
{
    for (const Settings &settings : EACH_CACHE) {
        Node &target = add_node(settings);
        Pages pages(SIZE);
        Region kept(target, pages), revoked(target, pages, UCT_MD_MEM_ACCESS_ALL, true);

        ASSERT_OK(revoked.invalidate());
        EXPECT_FALSE(can_write(target, revoked.address, revoked.rkey, pattern(SIZE, 1)));
        EXPECT_TRUE(can_write(target, kept.address, kept.rkey, pattern(SIZE, 2)));
    }
}

TEST_P(Rights, RegionsMadeAfterAnInvalidationWorkAtBothEnds)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target);
    Pages spare(SIZE);

    for (Node *node : {&origin, &origin, &target, &target, &target}) {
        ASSERT_OK(Region(*node, spare, UCT_MD_MEM_ACCESS_ALL, true).invalidate());
    }
    Memory source(origin, pattern(2 * MIB, 1)), sink(origin, Bytes(2 * MIB));
    Memory remote(target, Bytes(2 * MIB));
    uct_iov_t out = source.iov(), in = sink.iov();
    const uint64_t word = 0x0123456789abcdef;

    retry([&] { return uct_ep_put_zcopy(ep, &out, 1, remote.address(), remote.rkey, {}); });
    ASSERT_OK(flush(ep));
    retry([&] { return uct_ep_get_zcopy(ep, &in, 1, remote.address(), remote.rkey, {}); });
    ASSERT_OK(flush(ep));
    EXPECT_TRUE(sink.bytes == source.bytes);

    retry([&] { return uct_ep_put_short(ep, &word, sizeof(word), remote.address(), remote.rkey); });
    ASSERT_OK(flush(ep));
    EXPECT_EQ(memcmp(remote.bytes.data(), &word, sizeof(word)), 0);
}

TEST_P(Rights, AForkLeavesTheParentsRegionsWorking)
{
    for (const Settings &settings : EACH_CACHE) {
        Node &target = add_node(settings);
        Pages pages(SIZE);
        Region region(target, pages);
        int hold[2], status = -1;

        ASSERT_EQ(pipe(hold), 0);
        pid_t child = fork();
        if (child == 0) {
            close(hold[1]);
            _exit(int(read(hold[0], &status, 1)));
        }
        /* With the child alive, this would move the parent to copies of the pinned pages. */
        memset(pages.bytes, 1, SIZE);
        EXPECT_TRUE(can_read(target, region.address, region.rkey, Bytes(SIZE, 1)));
        EXPECT_TRUE(can_write(target, region.address, region.rkey, pattern(SIZE, 1)));

        close(hold[0]);
        close(hold[1]);
        EXPECT_EQ(waitpid(child, &status, 0), child);
        EXPECT_EQ(status, 0);
    }
}
