/* SPDX-License-Identifier: BSD-3-Clause */
/* chime's own registration cache, seen through the soft NIC's counters. */
#include "regions.h"

#include <sys/syscall.h>
#include <thread>
#include <unistd.h>
#include <utility>

CHIME_REGION_SUITE(Cache);

static const Settings CACHED = {{"RCACHE", "y"}};
constexpr size_t SIZE = 64 << 10;

#define EXPECT_HIT(...)                                                                            \
    EXPECT_EQ(registrations_in([&] { ASSERT_OK(Region(__VA_ARGS__).status); }), 0)
#define EXPECT_MISS(...)                                                                           \
    EXPECT_EQ(registrations_in([&] { ASSERT_OK(Region(__VA_ARGS__).status); }), 1)

TEST_P(Cache, IsOffWhereUcpHasOne)
{
    Node &node = add_node();
    Pages pages(SIZE);

    EXPECT_MISS(node, pages);
    if (UCT_API >= UCT_VERSION(1, 16)) {
        EXPECT_MISS(node, pages);
    } else {
        EXPECT_HIT(node, pages);
    }
}

TEST_P(Cache, AHitGivesTheKernelNoCommand)
{
    Node &node = add_node(CACHED);
    Pages pages(SIZE);

    EXPECT_MISS(node, pages);
    int64_t commands = soft_counter("commands");
    EXPECT_HIT(node, pages);
    EXPECT_HIT(node, pages.bytes + 100, 1000);
    EXPECT_EQ(soft_counter("commands"), commands);
}

TEST_P(Cache, KeepsABufferThatIsSentFromAndReceivedInto)
{
    Node &node = add_node(CACHED);
    Pages pages(SIZE);

    EXPECT_MISS(node, pages, UCT_MD_MEM_ACCESS_LOCAL_READ);
    EXPECT_MISS(node, pages, UCT_MD_MEM_ACCESS_REMOTE_GET);
    EXPECT_HIT(node, pages, UCT_MD_MEM_ACCESS_LOCAL_WRITE);
    EXPECT_HIT(node, pages, UCT_MD_MEM_ACCESS_REMOTE_GET);
}

TEST_P(Cache, IsNotHinderedByAReadOnlyNeighbour)
{
    Node &node = add_node(CACHED);
    Pages pages(2 * SIZE);

    mprotect(pages.bytes, SIZE, PROT_READ);
    EXPECT_MISS(node, pages, UCT_MD_MEM_ACCESS_REMOTE_GET);
    EXPECT_MISS(node, pages.bytes + SIZE, SIZE);
}

TEST_P(Cache, MergesOverlappingRanges)
{
    Node &node = add_node(CACHED);
    Pages pages(3 * SIZE);
    Region first(node, pages.bytes, 2 * SIZE);

    EXPECT_MISS(node, pages.bytes + SIZE, 2 * SIZE);
    EXPECT_HIT(node, pages);
    EXPECT_TRUE(can_write(node, first.address, first.rkey, pattern(2 * SIZE, 1)));
}

TEST_P(Cache, EvictsTheLeastRecentlyUsedAtEitherLimit)
{
    for (const auto &limit :
         Settings{{"RCACHE_MAX_REGIONS", "2"}, {"RCACHE_MAX_SIZE", std::to_string(2 * SIZE)}}) {
        Node &node = add_node({{"RCACHE", "y"}, limit});
        Pages a(SIZE), b(SIZE), c(SIZE);

        EXPECT_MISS(node, a);
        EXPECT_MISS(node, b);
        EXPECT_HIT(node, a);
        EXPECT_MISS(node, c);
        EXPECT_HIT(node, a);
        EXPECT_MISS(node, b);
    }
}

TEST_P(Cache, ForgetsPagesThatWereReplaced)
{
    if (UCT_API < UCT_VERSION(1, 15)) {
        GTEST_SKIP() << "this UCX's hook breaks mremap with MREMAP_FIXED";
    }
    const int fixed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, move = MREMAP_MAYMOVE | MREMAP_FIXED;
    Node &node = add_node(CACHED);
    Pages pages(SIZE);
    void *place = pages.bytes;
    auto fresh = [](void *address, int flags) {
        return mmap(address, SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
    };
    const std::function<void()> replacements[] = {
        [&] { fresh(place, fixed); },
        [&] { madvise(place, SIZE, MADV_DONTNEED); },
        [&] { madvise(place, 1, MADV_DONTNEED); }, /* the whole page goes */
        [&] { mremap(fresh(nullptr, fixed & ~MAP_FIXED), SIZE, SIZE, move, place); },
        [&] { syscall(SYS_madvise, place, SIZE, MADV_DONTNEED); },
    };

    EXPECT_MISS(node, pages.bytes + 1024, 1024);
    for (const auto &replace : replacements) {
        SCOPED_TRACE(&replace - replacements);
        EXPECT_HIT(node, pages.bytes + 1024, 1024);
        replace();
        EXPECT_MISS(node, pages.bytes + 1024, 1024);
    }
}

TEST_P(Cache, IsNotOvertakenByTheThreadThatReplacesPages)
{
    Node &node = add_node(CACHED);
    Pages pages(SIZE);

    for (int round = 0; round < 2000 && !HasFailure(); ++round) {
        EXPECT_MISS(node, pages);
        syscall(SYS_madvise, pages.bytes, SIZE, MADV_DONTNEED);
    }
}

TEST_P(Cache, LeavesAMappingWholeForMremap)
{
    if (UCT_API < UCT_VERSION(1, 15)) {
        GTEST_SKIP() << "this UCX's hook breaks mremap";
    }
    Node &node = add_node(CACHED);
    Pages pages(3 * SIZE);

    EXPECT_MISS(node, pages.bytes + SIZE, SIZE);
    pages.bytes = static_cast<uint8_t *>(mremap(pages.bytes, 3 * SIZE, 64 * SIZE, MREMAP_MAYMOVE));
    pages.size = 64 * SIZE;
    EXPECT_NE(pages.bytes, MAP_FAILED);
}

TEST_P(Cache, KeepsSharedPagesOnlyIfToldTo)
{
    Node &wary = add_node(CACHED);
    Node &trusting = add_node({{"RCACHE", "y"}, {"RCACHE_SHARED", "y"}});
    Pages pages(SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS);

    memset(pages.bytes, 1, SIZE);
    EXPECT_MISS(wary, pages);
    EXPECT_MISS(wary, pages);
    EXPECT_MISS(trusting, pages);
    EXPECT_HIT(trusting, pages);
}

TEST_P(Cache, ServesThreadsAndLeavesNothingBehind)
{
    int64_t live = soft_counter("mrs_live"), pinned = soft_counter("pinned_bytes");
    Node &node = add_node({{"RCACHE", "y"}, {"RCACHE_MAX_REGIONS", "4"}});
    std::vector<std::thread> threads;
    Pages pages(16 * SIZE);

    threads.reserve(4);
    for (size_t seed = 0; seed < 4; ++seed) {
        threads.emplace_back([&, seed] {
            for (uint8_t draw : pattern(200, seed)) {
                uint8_t *start = pages.bytes + draw % 15 * SIZE;
                Region region(node, start, SIZE + draw, UCT_MD_MEM_ACCESS_ALL, draw % 8 == 0);

                ASSERT_OK(region.status);
                if (draw % 16 == 0) {
                    ASSERT_OK(region.invalidate());
                } else if (draw % 16 == 1) {
                    madvise(start, SIZE, MADV_DONTNEED);
                }
            }
        });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
    remove_node(node);
    EXPECT_EQ(soft_counter("mrs_live"), live);
    EXPECT_EQ(soft_counter("pinned_bytes"), pinned);
}

/* The process says only once that zero-copy is lost. */
static size_t first_shortage()
{
    static size_t first = 1;

    return std::exchange(first, 0);
}

/* Needs memlock=8M. */
CHIME_REGION_SUITE(LockedMemory);

TEST_P(LockedMemory, TheCacheMakesRoomAndTriesAgain)
{
    Node &node = add_node(CACHED);
    Pages old(MIB), recent(MIB), large(4 * MIB + MIB / 2), too_large(9 * MIB);

    EXPECT_MISS(node, old);
    EXPECT_MISS(node, recent);
    EXPECT_MISS(node, large);
    EXPECT_MISS(node, old);

    Region copied(node, too_large, UCT_MD_MEM_ACCESS_RMA);

    ASSERT_OK(copied.status);
    EXPECT_FALSE(copied.reachable);
    EXPECT_EQ(take_log("cannot register 9437184 bytes"), first_shortage());
    EXPECT_MISS(node, recent);
}

TEST_P(LockedMemory, RegionsLeaveRoomForConnections)
{
    Node &node = add_node(), &peer = add_node();
    std::deque<Region> held;
    Pages pages(8 * MIB);

    do {
        held.emplace_back(node, pages.bytes + held.size() * SIZE, SIZE, UCT_MD_MEM_ACCESS_RMA);
    } while (held.back().reachable);
    EXPECT_GT(held.size() * SIZE, 4 * MIB);
    EXPECT_EQ(take_log("zero-copy is lost"), first_shortage());
    grow_ring(node.connect(peer), peer);
}

/* Needs max-mr=32. */
CHIME_REGION_SUITE(Keys);

TEST_P(Keys, TheCacheMakesRoomUntilAllAreInUse)
{
    Node &node = add_node(CACHED);
    std::deque<Region> held;
    Pages pages(80 * SIZE);

    for (size_t i = 0; i < 40; ++i) {
        EXPECT_MISS(node, pages.bytes + i * SIZE, SIZE);
    }
    do {
        held.emplace_back(node, pages.bytes + (40 + held.size()) * SIZE, SIZE,
                          UCT_MD_MEM_ACCESS_RMA);
    } while (held.back().reachable);

    /* A quarter is left for connections. */
    EXPECT_LE(soft_counter("mrs_live"), 24);
    EXPECT_GT(held.size(), 16U);
    EXPECT_EQ(take_log("The device holds 32 regions"), first_shortage());
    held.pop_front();
    EXPECT_MISS(node, pages.bytes, SIZE);
}
