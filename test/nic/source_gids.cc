/* SPDX-License-Identifier: BSD-3-Clause */
/* Which address and GID a port sends from: made-up GID tables, and Linux's own routing. */
#include "rig.h"

extern "C" {
#include "rdma/route.h"
}

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <net/if.h>
#include <sched.h>

namespace
{

using Names = std::vector<std::string>;

struct Gid {
    std::string ip;
    const char *netdev;
    ibv_gid_type type = IBV_GID_TYPE_ROCE_V2;
};

in6_addr parse(const std::string &text)
{
    in6_addr ip;

    if (inet_pton(AF_INET6, text.c_str(), &ip) != 1 &&
        inet_pton(AF_INET6, ("::ffff:" + text).c_str(), &ip) != 1) {
        fail(text + " is no address");
    }
    return ip;
}

chime_sockaddr_t address(const std::string &text)
{
    const in6_addr ip = parse(text);

    return chime_sockaddr_make(&ip, 0, 0);
}

chime_source_gids_t sources_of(const std::vector<Gid> &table, int family = AF_UNSPEC,
                               bool iwarp = false)
{
    std::vector<ibv_gid_entry> entries;

    for (uint32_t index = 0; index < table.size(); ++index) {
        const Gid &gid = table[index];
        const in6_addr ip = parse(gid.ip);
        ibv_gid_entry entry = {{}, index, 1, gid.type, if_nametoindex(gid.netdev)};

        memcpy(&entry.gid, &ip, sizeof(ip));
        entries.push_back(entry);
    }
    return chime_source_gids_find(entries.data(), entries.size(), iwarp, family);
}

Names names(const chime_source_gids_t &sources)
{
    Names found;

    for (unsigned i = 0; i < sources.count; ++i) {
        found.emplace_back(chime_sockaddr_name(&sources.list[i].address).text);
    }
    return found;
}

void ip(const std::string &commands)
{
    /* NOLINTNEXTLINE(cert-env33-c): the commands are this file's own */
    FILE *batch = popen("ip -batch -", "w");

    if (batch == nullptr || fputs(commands.c_str(), batch) < 0 || pclose(batch) != 0) {
        fail("ip refused: " + commands);
    }
}

/* A network of its own, with two netdevs for RDMA and one that has the default routes. */
class Sources : public testing::Test
{
    void SetUp() override
    {
        ASSERT_EQ(unshare(CLONE_NEWNET), 0);
        ip("link set lo up\n");
        for (const char *name : {"rail0", "rail1", "office"}) {
            ip(format("link add %1$s type veth peer name %1$s-far\n"
                      "link set %1$s addrgenmode none\n"
                      "link set %1$s-far addrgenmode none\n"
                      "link set %1$s-far up\n"
                      "link set %1$s up\n",
                      name));
        }
        ip("address add 10.0.0.1/24 dev rail0\n"
           "address add 10.1.0.1/24 dev rail1\n"
           "address add 192.0.2.1/24 dev office\n"
           "address add fd00::1/64 dev rail0 nodad\n"
           "address add fd01::1/64 dev rail1 nodad\n"
           "address add 2001:db8::1/64 dev office nodad\n"
           "route add default via 192.0.2.254\n"
           "route add default via 2001:db8::fe\n");
    }
};

TEST_F(Sources, AreTheRoceV2GidsOfTheBestKind)
{
    std::vector<Gid> table = {{"fe80::1", "rail0", IBV_GID_TYPE_ROCE_V1},
                              {"fe80::1", "rail0"},
                              {"10.0.0.1", "rail0", IBV_GID_TYPE_ROCE_V1},
                              {"10.9.0.1", "in-a-container"}};

    ip("address add fe80::1/64 dev rail0 nodad\n"
       "address add 169.254.0.1/16 dev rail0\n");
    EXPECT_EQ(names(sources_of(table)), Names{"fe80::1"});
    EXPECT_EQ(sources_of(table).list[0].address.v6.sin6_scope_id, if_nametoindex("rail0"));
    EXPECT_EQ(names(sources_of(table, AF_INET)), Names{});
    table.push_back({"169.254.0.1", "rail0"});
    table.push_back({"fd00::1", "rail0"});
    EXPECT_EQ(names(sources_of(table)), Names{"fd00::1"});
    table.push_back({"10.0.0.1", "rail0"});
    table.push_back({"10.1.0.1", "rail1"});
    EXPECT_EQ(names(sources_of(table)), (Names{"10.0.0.1", "10.1.0.1"}));
    EXPECT_EQ(names(sources_of(table, AF_INET6)), Names{"fd00::1"});
    EXPECT_EQ(sources_of(std::vector<Gid>(100, table.back())).count, CHIME_MAX_SOURCE_GIDS);
}

/* Linux lists them with their own namespace's netdev numbers, which mean something else here. */
TEST_F(Sources, LeaveOutOtherNamespacesHoweverMany)
{
    std::vector<Gid> table(2 * CHIME_MAX_SOURCE_GIDS, {"10.9.0.1", "rail0"});

    table.push_back({"fd00::1", "rail0"});
    EXPECT_EQ(names(sources_of(table)), Names{"fd00::1"});
    table.push_back({"10.0.0.1", "rail0"});
    EXPECT_EQ(names(sources_of(table)), Names{"10.0.0.1"});
}

TEST_F(Sources, BeginWithThePortsOwnNetdevAndLeaveOutOverlays)
{
    ip("link add overlay type vxlan id 1 dev rail0 dstport 4789\n"
       "address add 10.244.0.0/32 dev overlay\n");
    EXPECT_EQ(names(sources_of({{"fd00::1", "rail0"},
                                {"10.244.0.0", "overlay"},
                                {"10.1.0.1", "rail1"},
                                {"10.0.0.1", "rail0"}})),
              (Names{"10.0.0.1", "10.1.0.1"}));
    EXPECT_EQ(names(sources_of({{"fd00::1", "rail0"}, {"10.244.0.0", "overlay"}})),
              Names{"fd00::1"});
}

TEST_F(Sources, OfIwarpAreFoundByNetdevOrMac)
{
    const char *gid = "201:203:405::";

    ip("link set rail0 address 02:01:02:03:04:05\n");
    EXPECT_EQ(names(sources_of({{gid, "rail0"}}, AF_UNSPEC, true)), Names{"10.0.0.1"});
    EXPECT_EQ(names(sources_of({{gid, "unnamed"}}, AF_UNSPEC, true)), Names{"10.0.0.1"});
    EXPECT_EQ(names(sources_of({{gid, "unnamed"}}, AF_INET6, true)), Names{"fd00::1"});
    EXPECT_EQ(names(sources_of({{"2ff::", "unnamed"}}, AF_UNSPEC, true)), Names{});

    /* As a VLAN has its parent's. */
    ip("link set rail1 address 02:01:02:03:04:05\n");
    EXPECT_EQ(names(sources_of({{gid, "rail1"}}, AF_UNSPEC, true)),
              (Names{"10.1.0.1", "10.0.0.1"}));
}

TEST_F(Sources, GiveAVectorTheGidWithTheBestRoute)
{
    const std::vector<Gid> table = {{"10.0.0.1", "rail0"},
                                    {"10.0.5.1", "rail0"},
                                    {"10.1.0.1", "rail1"},
                                    {"fd00::1", "rail0"},
                                    {"fd01::1", "rail1"}};
    const std::pair<const char *, unsigned> expected[] = {
        {"10.0.0.9", 0}, {"10.0.5.9", 1}, {"10.1.0.9", 2},     {"10.1.0.1", 2},
        {"10.7.0.9", 2}, {"10.8.0.9", 0}, {"198.51.100.9", 0}, {"fd00::9", 3},
        {"fd01::9", 4},  {"fd07::9", 4},  {"fd08::9", 3}};
    const chime_av_options_t options = {0x68, -1, 5};

    ip("address add 10.0.5.1/24 dev rail0\n"
       "route add 10.0.0.0/8 via 10.0.0.254\n"
       "route add 10.7.0.0/16 via 10.1.0.254\n"
       "route add fd07::/16 via fd01::fe\n");
    for (auto [text, gid_index] : expected) {
        const chime_sockaddr_t destination = address(text);
        const in6_addr gid = parse(text);
        chime_port_t port{};
        ibv_ah_attr vector;

        SCOPED_TRACE(text);
        port.source_gids = sources_of(table, destination.any.sa_family);
        chime_av_route(&port, &destination, &options, 1, &vector);
        EXPECT_EQ(vector.grh.sgid_index, gid_index);
        EXPECT_EQ(memcmp(&vector.grh.dgid, &gid, sizeof(gid)), 0);
        EXPECT_EQ(vector.grh.flow_label, 6U);
        EXPECT_EQ(vector.sl, 3);
    }
}

TEST_F(Sources, DoNotReachAnotherRail)
{
    const auto is_elsewhere = [](const char *text) {
        const chime_sockaddr_t destination = address(text);
        const chime_source_gids_t sources =
            sources_of({{"10.0.0.1", "rail0"}, {"fd00::1", "rail0"}}, destination.any.sa_family);

        return chime_route_is_elsewhere(&sources, &destination);
    };

    for (const char *text : {"10.1.0.9", "10.1.0.1", "192.0.2.9", "fd01::9"}) {
        EXPECT_TRUE(is_elsewhere(text)) << text;
    }
    for (const char *text : {"10.0.0.1", "10.0.0.9", "198.51.100.9", "fd00::9", "fd08::9"}) {
        EXPECT_FALSE(is_elsewhere(text)) << text;
    }

    /* A router between the rails, and a route that only this source takes. */
    ip("route add 10.0.0.0/8 via 10.0.0.254\n"
       "route add default via 10.0.0.254 table 7\n"
       "route add fd01::/64 via fd00::fe metric 1\n"
       "rule add from 10.0.0.1 to 192.0.2.0/24 table 7\n");
    for (const char *text : {"10.1.0.9", "192.0.2.9", "fd01::9"}) {
        EXPECT_FALSE(is_elsewhere(text)) << text;
    }
}

TEST(PortSpeed, IsTheLinksUnlessItsNetdevTellsNone)
{
    const auto gigabits = [](uint8_t speed, uint8_t width, unsigned driver) {
        ibv_port_attr attr{};

        attr.active_speed = speed;
        attr.active_width = width;
        return chime_port_speed(&attr, chime_quirks_of(driver)) * 8 / 1e9;
    };

    EXPECT_EQ(gigabits(32, 2, RDMA_DRIVER_IRDMA), 100);
    EXPECT_EQ(gigabits(32, 16, RDMA_DRIVER_IRDMA), 50);
    EXPECT_EQ(gigabits(8, 1, RDMA_DRIVER_QEDR), 10);
    EXPECT_EQ(gigabits(1, 1, RDMA_DRIVER_ERDMA), 25);
    EXPECT_EQ(gigabits(0, 0, RDMA_DRIVER_ERDMA), 25);
    EXPECT_EQ(gigabits(1, 1, RDMA_DRIVER_RXE), 2.5);
}

} // namespace
