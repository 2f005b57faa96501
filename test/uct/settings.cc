/* SPDX-License-Identifier: BSD-3-Clause */
/* Settings are read as they are typed, or refused by name. */
#include "fixture.h"

#include "config.h"

using Setting = Logged;

TEST_F(Setting, OutOfRangeOrGarbledIsRefusedByName)
{
    const std::pair<std::string, std::string> bad[] = {
        {"TX_QUEUE_LEN", "31"},      {"PATHS", "17"},
        {"PATHS", "auto"},           {"PATHS", "2x"},
        {"RX_QUEUE_LEN", "5000"},    {"CQ_LEN", "0"},
        {"CQ_LEN", "4294967424"},    {"CONNECT_TIMEOUT", "0s"},
        {"CONNECT_TIMEOUT", "1msx"}, {"TRAFFIC_CLASS", "256"},
        {"TRAFFIC_CLASS", "0x168"},  {"TRAFFIC_CLASS", ""},
        {"SERVICE_LEVEL", "8"},      {"FLOW_LABEL", "1048576"},
        {"MAX_QPS", "-1"},           {"MAX_QPS", "1e3"},
        {"MAX_QPS", "99999999999t"}, {"RX_BUDGET", "1.5m"}};

    for (const auto &[name, value] : bad) {
        EXPECT_EQ(Node(Settings{{name, value}}).status, UCS_ERR_INVALID_PARAM) << value;
        EXPECT_EQ(take_log(("UCX_CHIME_" + name).append(" is \"").append(value).append("\"")), 1U);
        take_log("Invalid value for " + name);
    }
}

CHIME_SUITE(FailureLevel);

TEST_P(FailureLevel, DecidesWhetherAHandledFailureIsLogged)
{
    for (const std::string level : {"diag", "warn"}) {
        Node &node = add_node({{"FAILURE", level}, {"DATAGRAMS", "n"}}), &peer = add_node();

        ASSERT_OK(send_and_flush(node.connect(peer), {1, pattern(16, 1)}));
        remove_node(peer);
        wait_for([&] { return !node.errors.empty(); });
        EXPECT_EQ(take_log("lost the peer"), level == "warn" ? 1U : 0U);
    }
}

TEST_F(Setting, IsReadInHexadecimalAndWithAUnit)
{
    const std::string typed[][3] = {
        {"TRAFFIC_CLASS", "0x68", "104"}, {"TRAFFIC_CLASS", "010", "10"},
        {"MAX_QPS", "4k", "4096"},        {"MAX_QPS", "inf", "inf"},
        {"RX_BUDGET", "2MiB", "2097152"}, {"RX_BUDGET", "1gb", "1073741824"},
        {"TX_QUEUE_LEN", "auto", "128"}};
    Node node({});
    uct_iface_config_t *config;

    ASSERT_OK(uct_md_iface_config_read(node.md, "chime", nullptr, nullptr, &config));
    for (const auto &[name, text, value] : typed) {
        char read[32] = "";

        EXPECT_EQ(uct_config_modify(config, (UCX_SETTING_PREFIX + name).c_str(), text.c_str()),
                  UCS_OK);
        uct_config_get(config, name.c_str(), read, sizeof(read));
        EXPECT_EQ(read, value);
    }
    uct_config_release(config);
}
