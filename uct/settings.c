/* SPDX-License-Identifier: BSD-3-Clause */
#include "settings.h"

#include "nic/control.h"
#include "number.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/string.h>

#define MAX_CQ_DEPTH (1U << 20)

static const char *backend_names[] = {[CHIME_BACKEND_AUTO] = "auto",
                                      [CHIME_BACKEND_DIRECT] = "direct",
                                      [CHIME_BACKEND_VERBS] = "verbs",
                                      NULL};

static const char *family_names[] = {"auto", "inet", "inet6", NULL};
static const int families[] = {AF_UNSPEC, AF_INET, AF_INET6};

ucs_config_field_t chime_md_settings_table[] = {
    {"ENABLE", "y", "With \"n\", chime offers no device and opens none.",
     offsetof(chime_md_settings_t, enable), UCS_CONFIG_TYPE_BOOL},

    {"BACKEND", "auto",
     "How chime drives a device:\n"
     " auto   - direct on a driver, ABI version and hardware revision that it knows, else verbs.\n"
     " direct - write WQEs and doorbells itself. Any other device is an error.\n"
     " verbs  - through libibverbs.",
     offsetof(chime_md_settings_t, backend), UCS_CONFIG_TYPE_ENUM(backend_names)},

    {"PUSH", "auto",
     "Write a WQE to the device along with its doorbell, where the driver allows it. \"auto\"\n"
     "leaves out erdma, where \"y\" does so with Alibaba's own driver.",
     offsetof(chime_md_settings_t, push), UCS_CONFIG_TYPE_TERNARY_AUTO},

    {"ALL_DEVICES", "n", "Also offer the devices that UCX drives directly itself (mlx5, efa).",
     offsetof(chime_md_settings_t, all_devices), UCS_CONFIG_TYPE_BOOL},

    {"ADDRESS_FAMILY", "auto",
     "The IP version by which peers reach a port. \"auto\" takes IPv4 if the port has it. All\n"
     "hosts of a job must use the same.",
     offsetof(chime_md_settings_t, address_family), UCS_CONFIG_TYPE_ENUM(family_names)},

    {"RCACHE", "auto",
     "Cache registrations in chime, for programs that use UCT itself. \"auto\" leaves it to UCP\n"
     "from UCX 1.16, and caches before.",
     offsetof(chime_md_settings_t, cache), UCS_CONFIG_TYPE_TERNARY_AUTO},

    {"RCACHE_MAX_REGIONS", "inf",
     "The most regions in chime's own cache. No cache keeps over its share of the device's.",
     offsetof(chime_md_settings_t, cache_max_regions),
     CHIME_NUMBER("RCACHE_MAX_REGIONS", 0, UCS_ULUNITS_INF, true)},

    {"RCACHE_MAX_SIZE", "inf",
     "The most bytes in chime's own cache. No cache keeps over half of the locked-memory limit.",
     offsetof(chime_md_settings_t, cache_max_bytes),
     CHIME_NUMBER("RCACHE_MAX_SIZE", 0, UCS_ULUNITS_INF, true)},

    {"RCACHE_SHARED", "n",
     "Let a cache, UCP's too, keep regions of files and shared memory. That is safe only if\n"
     "nobody truncates them or punches holes in them.",
     offsetof(chime_md_settings_t, cache_shared), UCS_CONFIG_TYPE_BOOL},

    {"RCACHE_WATCH", "y",
     "Have the kernel report replaced pages, and cache only what is watched. Without it, a\n"
     "transfer moves wrong bytes after a change that UCX's hooks miss, such as dlclose.",
     offsetof(chime_md_settings_t, watch), UCS_CONFIG_TYPE_BOOL},

    {NULL}};

/* In a table of its own, so that UCX_FAILURE sets it too, as for UCX's own transports. */
static ucs_config_field_t failure_table[] = {
    {"FAILURE", "diag",
     "The log level for a peer that has gone, if the program handles that and no data is lost.\n"
     "Any other failure is an error.",
     0, UCS_CONFIG_TYPE_ENUM(ucs_log_level_names)},

    {NULL}};

ucs_config_field_t chime_iface_settings_table[] = {
    {"REPORT", "n",
     "Count what the process sends, writes and reads, and print a line for each port to standard\n"
     "error when it exits. \"chime-info --counters\" shows the totals while it runs.",
     offsetof(chime_iface_settings_t, report), UCS_CONFIG_TYPE_BOOL},

    {"", "", NULL, offsetof(chime_iface_settings_t, failure_level),
     UCS_CONFIG_TYPE_TABLE(failure_table)},

    /* UCT programs read this setting back as a number, to size their windows. */
    {"TX_QUEUE_LEN", "auto",
     "WQEs in a connection's send queue: 32 to 4096, rounded down to a power of two and to the\n"
     "device's limit. Unset or \"auto\", it is 128, but half of that on irdma and MANA.",
     offsetof(chime_iface_settings_t, send_depth),
     CHIME_NUMBER("TX_QUEUE_LEN", CHIME_MIN_DEPTH, CHIME_MAX_DEPTH, true, CHIME_USUAL_SEND_DEPTH)},

    {"RX_QUEUE_LEN", "64",
     "Receive buffers of 8 KiB in a large ring: 32 to 4096, rounded likewise. A connection\n"
     "begins with a small ring, of 16 buffers of 1 KiB, and earns a large one by its traffic.",
     offsetof(chime_iface_settings_t, recv_depth),
     CHIME_NUMBER("RX_QUEUE_LEN", CHIME_MIN_DEPTH, CHIME_MAX_DEPTH, false)},

    {"RX_BUDGET", "16m",
     "Memory for all large receive rings of an interface. At most a quarter of the\n"
     "locked-memory limit is used.",
     offsetof(chime_iface_settings_t, recv_budget),
     CHIME_NUMBER("RX_BUDGET", 0, UCS_ULUNITS_INF, true)},

    {"CQ_LEN", "8192",
     "Entries in a completion queue. A connection takes as many as its two queues have, and\n"
     "completion queues are added as they fill.",
     offsetof(chime_iface_settings_t, cq_depth),
     CHIME_NUMBER("CQ_LEN", 2UL * CHIME_MIN_DEPTH, MAX_CQ_DEPTH, false)},

    {"PATHS", "2",
     "Connections to a peer that UCP may spread a large transfer over: 1 to 16. Each has its own\n"
     "flow label or TCP port, and is made only when it is used. UCX_MAX_RNDV_LANES caps them.",
     offsetof(chime_iface_settings_t, paths), CHIME_NUMBER("PATHS", 1, CHIME_ID_PATH + 1, false)},

    {"LAZY_CONNECT", "y",
     "Connect when an endpoint is first used. With \"n\", creating it connects, and waits up to\n"
     "a second for that; a flush waits for the rest.",
     offsetof(chime_iface_settings_t, lazy_connect), UCS_CONFIG_TYPE_BOOL},

    {"DATAGRAMS", "auto",
     "Send messages over one UD QP, and connect only to peers that are sent many or that\n"
     "need RMA. \"auto\" does so where the device allows it.",
     offsetof(chime_iface_settings_t, datagrams), UCS_CONFIG_TYPE_TERNARY_AUTO},

    {"MAX_QPS", "auto",
     "The most connections of an interface. To make another, chime closes the least recently used\n"
     "one, and reopens that on its next use. \"auto\" is as many as the device and locked memory\n"
     "allow. Traffic alone moves a peer from UD to RC only while a quarter of this is free; with\n"
     "\"auto\", a quarter of the device's QPs per CPU.",
     offsetof(chime_iface_settings_t, max_qps), CHIME_NUMBER("MAX_QPS", 0, UCS_ULUNITS_INF, true)},

    {"CONNECT_TIMEOUT", "60s",
     "How long a connect or a liveness check goes on while the peer's host does not answer. A\n"
     "stopped peer is waited for without limit.",
     offsetof(chime_iface_settings_t, connect_timeout), CHIME_DURATION("CONNECT_TIMEOUT")},

    {"TRAFFIC_CLASS", "auto",
     "The IP traffic class (DSCP times four) of this side's datagrams and connections: 0 to\n"
     "255. \"auto\" leaves that of connections to rdma_cm.",
     offsetof(chime_iface_settings_t, traffic_class),
     CHIME_NUMBER("TRAFFIC_CLASS", 0, UINT8_MAX, true)},

    {"SERVICE_LEVEL", "auto",
     "On RoCEv2, the Ethernet priority of what this side sends: 0 to 7. \"auto\" follows the\n"
     "traffic class. Some drivers, such as irdma, always do.",
     offsetof(chime_iface_settings_t, service_level),
     CHIME_NUMBER("SERVICE_LEVEL", 0, CHIME_MAX_SERVICE_LEVEL, true)},

    {"FLOW_LABEL", "auto",
     "On RoCEv2, the flow label of the first path to a peer, which sets the UDP source port: 1 to\n"
     "1048575. Further paths count up from it. \"auto\" gives each connection its own.",
     offsetof(chime_iface_settings_t, flow_label),
     CHIME_NUMBER("FLOW_LABEL", 1, CHIME_MAX_FLOW_LABEL, true)},

    {NULL}};

int chime_settings_family(const chime_md_settings_t *settings)
{
    return families[settings->address_family];
}

void chime_settings_apply(const chime_iface_settings_t *settings, chime_link_config_t *config)
{
    bool own_depth = settings->send_depth != UCS_ULUNITS_AUTO;
    bool own_class = settings->traffic_class != UCS_ULUNITS_AUTO;
    bool own_level = settings->service_level != UCS_ULUNITS_AUTO;
    bool own_label = settings->flow_label != UCS_ULUNITS_AUTO;

    config->send_depth = own_depth ? settings->send_depth : 0;
    config->recv_depth = settings->recv_depth;
    config->cq_depth = settings->cq_depth;
    config->recv_budget = settings->recv_budget;
    config->datagrams = settings->datagrams;
    config->max_qps = settings->max_qps;
    config->connect_timeout = settings->connect_timeout;
    config->av.traffic_class = own_class ? (int)settings->traffic_class : -1;
    config->av.service_level = own_level ? (int)settings->service_level : -1;
    config->av.flow_label = own_label ? settings->flow_label : 0;
}
