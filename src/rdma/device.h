/* SPDX-License-Identifier: BSD-3-Clause */
/* What RDMA devices this host has, and which of their ports can carry connections. */
#ifndef CHIME_RDMA_DEVICE_H
#define CHIME_RDMA_DEVICE_H

#include "rdma/quirks.h"
#include "rdma/source_gids.h"

#define CHIME_MAX_PORTS 4

typedef enum {
    CHIME_PROTOCOL_IWARP,
    CHIME_PROTOCOL_ROCE,
} chime_protocol_t;

typedef enum {
    CHIME_PORT_USABLE,
    CHIME_PORT_NO_RC,
    CHIME_PORT_NOT_ETHERNET,
    CHIME_PORT_DOWN,
    CHIME_PORT_NO_ADDRESS,
    CHIME_PORT_NO_CM,
    CHIME_PORT_OLD_KERNEL,
} chime_port_state_t;

typedef struct {
    uint8_t number;
    chime_port_state_t state;
    chime_sockaddr_t address; /* that peers are given: the first source's */
    chime_source_gids_t source_gids;
    unsigned mtu;
    enum ibv_mtu path_mtu; /* that all of its source GIDs can carry */
    uint32_t max_message;  /* 0 if the driver does not say */
    double bytes_per_second;
} chime_port_t;

typedef struct {
    char name[IBV_SYSFS_NAME_MAX];
    char uverbs_name[IBV_SYSFS_NAME_MAX];
    char sysfs_path[IBV_SYSFS_PATH_MAX];
    unsigned driver;              /* an rdma_driver_id */
    int abi_version;              /* of the driver's own part of the commands; -1 if unknown */
    const chime_quirks_t *quirks; /* never NULL */
    chime_protocol_t protocol;
    struct ibv_device_attr attr;
    unsigned port_count;
    chime_port_t ports[CHIME_MAX_PORTS];
} chime_device_t;

/* `family` is AF_UNSPEC, or the only address family wanted. Returns 0 or an errno. */
int chime_device_query(struct ibv_device *verbs_device, int family, chime_device_t *device);

/* In bytes a second. */
double chime_port_speed(const struct ibv_port_attr *attr, const chime_quirks_t *quirks);

/* Tries rdma_cm on each port that looks usable. Returns how many still are. */
unsigned chime_device_try_ports(chime_device_t *device);

/* Returns NULL and sets errno on failure. */
struct ibv_context *chime_device_open_verbs(const chime_device_t *device);

/* The device's name if it fits, or else one made from its position in libibverbs' list. */
void chime_device_short_name(const struct ibv_device *device, unsigned position, char *name,
                             size_t size);

const char *chime_protocol_name(chime_protocol_t protocol);

const char *chime_port_state_text(chime_port_state_t state);

#endif
