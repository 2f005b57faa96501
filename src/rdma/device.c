/* SPDX-License-Identifier: BSD-3-Clause */
#include "rdma/device.h"

#include "base/bits.h"
#include "rdma/cm.h"
#include "rdma/uverbs.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* What Linux allows for in a RoCE packet besides the payload. */
#define ROCE_HEADERS 96

static int read_abi_version(const struct ibv_device *verbs_device)
{
    char path[IBV_SYSFS_PATH_MAX + sizeof("/abi_version")];
    char text[16];
    int version = -1;
    FILE *file;

    snprintf(path, sizeof(path), "%s/abi_version", verbs_device->dev_path);
    file = fopen(path, "re");
    if (file != NULL) {
        if (fgets(text, sizeof(text), file) != NULL) {
            version = (int)strtol(text, NULL, 10);
        }
        fclose(file);
    }
    return version;
}

/* Ethernet drivers give the nearest InfiniBand speed: a bit each for the lane's and the width. */
double chime_port_speed(const struct ibv_port_attr *attr, const chime_quirks_t *quirks)
{
    static const double lane_gbits[] = {2.5, 5, 10, 10, 14, 25, 50, 100};
    static const unsigned lanes[] = {1, 4, 8, 12, 2};
    unsigned speed = __builtin_ctz(attr->active_speed | 0x100);
    unsigned width = __builtin_ctz(attr->active_width | 0x100);
    /* No NIC is that slow. Linux says so of a netdev that tells no speed, such as virtio-net. */
    bool untold = speed == 0 && width == 0 && !quirks->means_lowest_speed;

    if (untold || speed >= CHIME_COUNT_OF(lane_gbits) || width >= CHIME_COUNT_OF(lanes)) {
        return 25e9 / 8;
    }
    return lane_gbits[speed] * lanes[width] * 1e9 / 8;
}

/*
 * MANA's ports after the first carry raw Ethernet alone. Before Linux 6.15 the first has no QP
 * for rdma_cm's own packets: listening succeeds there, and every connection fails.
 */
static chime_port_state_t judge_connectability(const struct ibv_port_attr *attr)
{
    if (attr->gid_tbl_len == 0) {
        return CHIME_PORT_NO_RC;
    }
    return (attr->port_cap_flags & IBV_PORT_CM_SUP) ? CHIME_PORT_USABLE : CHIME_PORT_OLD_KERNEL;
}

static bool find_source_gids(struct ibv_context *verbs, int gid_count, int family,
                             chime_port_t *port)
{
    struct ibv_gid_entry *table = calloc(gid_count + 1, sizeof(*table));
    size_t count = 0;

    /* A table may have gaps. */
    for (int index = 0; index < gid_count && table != NULL; ++index) {
        count += ibv_query_gid_ex(verbs, port->number, index, &table[count], 0) == 0;
    }
    port->source_gids = chime_source_gids_find(
        table, count, verbs->device->transport_type == IBV_TRANSPORT_IWARP, family);
    free(table);

    /* A VLAN may take less than the port. */
    for (unsigned i = 0; i < port->source_gids.count; ++i) {
        while (port->path_mtu > IBV_MTU_256 &&
               (128U << port->path_mtu) + ROCE_HEADERS > port->source_gids.list[i].netdev_mtu) {
            --port->path_mtu;
        }
    }
    port->address = port->source_gids.list[0].address;
    return port->source_gids.count != 0;
}

static chime_port_state_t query_port(struct ibv_context *verbs, const chime_quirks_t *quirks,
                                     int family, chime_port_t *port)
{
    struct ibv_port_attr attr;

    if (ibv_query_port(verbs, port->number, &attr) != 0) {
        return CHIME_PORT_DOWN;
    }
    port->mtu = 128U << attr.active_mtu;
    port->path_mtu = MAX(attr.active_mtu, IBV_MTU_256);
    port->max_message = attr.max_msg_sz;
    port->bytes_per_second = chime_port_speed(&attr, quirks);

    if (verbs->device->transport_type != IBV_TRANSPORT_IWARP) {
        if (verbs->device->transport_type != IBV_TRANSPORT_IB) {
            return CHIME_PORT_NO_RC;
        }
        if (attr.link_layer != IBV_LINK_LAYER_ETHERNET) {
            return CHIME_PORT_NOT_ETHERNET;
        }
    }
    if (quirks->has_unconnectable_ports && judge_connectability(&attr) != CHIME_PORT_USABLE) {
        return judge_connectability(&attr);
    }
    if (attr.state != IBV_PORT_ACTIVE) {
        return CHIME_PORT_DOWN;
    }
    return find_source_gids(verbs, attr.gid_tbl_len, family, port) ? CHIME_PORT_USABLE
                                                                   : CHIME_PORT_NO_ADDRESS;
}

int chime_device_query(struct ibv_device *verbs_device, int family, chime_device_t *device)
{
    struct ibv_context *verbs;
    int error;

    *device = (chime_device_t){
        .abi_version = read_abi_version(verbs_device),
        .quirks = chime_quirks_of(RDMA_DRIVER_UNKNOWN),
        .protocol = verbs_device->transport_type == IBV_TRANSPORT_IWARP ? CHIME_PROTOCOL_IWARP
                                                                        : CHIME_PROTOCOL_ROCE,
    };
    memcpy(device->name, verbs_device->name, sizeof(device->name));
    memcpy(device->uverbs_name, verbs_device->dev_name, sizeof(device->uverbs_name));
    memcpy(device->sysfs_path, verbs_device->ibdev_path, sizeof(device->sysfs_path));

    verbs = ibv_open_device(verbs_device);
    if (verbs == NULL) {
        return errno != 0 ? errno : ENODEV;
    }

    error = ibv_query_device(verbs, &device->attr);
    if (error == 0) {
        device->driver = chime_uverbs_find_driver(verbs->cmd_fd);
        device->quirks = chime_quirks_of(device->driver);
        device->port_count = MIN(device->attr.phys_port_cnt, CHIME_MAX_PORTS);
        for (unsigned i = 0; i < device->port_count; ++i) {
            device->ports[i].number = i + 1;
            device->ports[i].state = query_port(verbs, device->quirks, family, &device->ports[i]);
        }
    }
    ibv_close_device(verbs);
    return error;
}

/* Keeps the source GIDs that rdma_cm takes for this device's. */
static chime_port_state_t try_source_gids(const char *device_name, chime_port_t *port)
{
    chime_source_gids_t *sources = &port->source_gids;
    unsigned kept = 0;

    for (unsigned i = 0; i < sources->count; ++i) {
        chime_listener_t listener;

        if (chime_listener_open(&listener, device_name, &sources->list[i].address) == 0) {
            chime_listener_close(&listener);
            sources->list[kept++] = sources->list[i];
        }
    }
    sources->count = kept;
    port->address = sources->list[0].address;
    return kept != 0 ? CHIME_PORT_USABLE : CHIME_PORT_NO_CM;
}

unsigned chime_device_try_ports(chime_device_t *device)
{
    unsigned usable = 0;

    for (chime_port_t *port = device->ports; port < device->ports + device->port_count; ++port) {
        if (port->state == CHIME_PORT_USABLE) {
            port->state = try_source_gids(device->name, port);
        }
        usable += port->state == CHIME_PORT_USABLE;
    }
    return usable;
}

struct ibv_context *chime_device_open_verbs(const chime_device_t *device)
{
    struct ibv_device **list = ibv_get_device_list(NULL);
    struct ibv_context *verbs = NULL;
    int error = ENODEV;

    if (list == NULL) {
        return NULL;
    }
    for (struct ibv_device **entry = list; *entry != NULL; ++entry) {
        if (strcmp((*entry)->name, device->name) == 0) {
            verbs = ibv_open_device(*entry);
            error = errno;
        }
    }
    ibv_free_device_list(list);
    errno = error;
    return verbs;
}

void chime_device_short_name(const struct ibv_device *device, unsigned position, char *name,
                             size_t size)
{
    if ((size_t)snprintf(name, size, "%s", device->name) >= size) {
        snprintf(name, size, "chime%u", position);
    }
}

const char *chime_protocol_name(chime_protocol_t protocol)
{
    return protocol == CHIME_PROTOCOL_IWARP ? "iWARP" : "RoCEv2";
}

const char *chime_port_state_text(chime_port_state_t state)
{
    static const char *const texts[] = {
        [CHIME_PORT_USABLE] = "usable",
        [CHIME_PORT_NO_RC] = "it has no reliable connections",
        [CHIME_PORT_NOT_ETHERNET] = "it is InfiniBand, not RoCE or iWARP",
        [CHIME_PORT_DOWN] = "its link is down",
        [CHIME_PORT_NO_ADDRESS] = "it has no IP address (on RoCE, no RoCEv2 GID)",
        [CHIME_PORT_NO_CM] = "rdma_cm cannot listen on it",
        [CHIME_PORT_OLD_KERNEL] = "rdma_cm cannot connect through MANA before Linux 6.15",
    };

    return texts[state];
}
