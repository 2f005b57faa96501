/* SPDX-License-Identifier: BSD-3-Clause */
/* An interface's address, and which addresses it can reach. */
#include "iface.h"

#include "rdma/route.h"

#include <stdarg.h>
#include <stdio.h>

ucs_status_t chime_iface_get_device_address(uct_iface_h iface, uct_device_addr_t *address)
{
    *(chime_device_address_t *)address = chime_iface(iface)->link.address.device;
    return UCS_OK;
}

ucs_status_t chime_iface_get_address(uct_iface_h iface, uct_iface_addr_t *address)
{
    *(chime_iface_address_t *)address = chime_iface(iface)->link.address;
    return UCS_OK;
}

static bool has(const ucx_reachable_params_t *params, uint64_t fields)
{
    return (params->field_mask & fields) == fields;
}

__attribute__((format(printf, 2, 3))) static int unreachable(const ucx_reachable_params_t *params,
                                                             const char *format, ...)
{
    va_list args;

    if (has(params, UCX_REACHABLE_FIELD_INFO_STRING | UCX_REACHABLE_FIELD_INFO_STRING_LENGTH) &&
        params->info_string != NULL) {
        va_start(args, format);
        vsnprintf(params->info_string, params->info_string_length, format, args);
        va_end(args);
    }
    return 0;
}

static int reaches_device(const chime_link_t *link, const chime_device_address_t *theirs,
                          const ucx_reachable_params_t *params)
{
    const chime_device_address_t ours = link->address.device;
    const struct in6_addr ip = theirs->ip;
    const chime_sockaddr_t address = chime_sockaddr_make(&ip, 0, 0);

    if (theirs->protocol != ours.protocol) {
        return unreachable(params, "the peer's device is not %s",
                           chime_protocol_name(ours.protocol));
    }
    if (address.any.sa_family != link->port->address.any.sa_family) {
        return unreachable(params, "%s cannot reach %s: set UCX_CHIME_ADDRESS_FAMILY on both",
                           chime_sockaddr_name(&link->port->address).text,
                           chime_sockaddr_name(&address).text);
    }
    if (has(params, UCX_REACHABLE_FIELD_SCOPE) && params->scope == UCX_REACHABLE_SCOPE_DEVICE &&
        memcmp(theirs, &ours, sizeof(ours)) != 0) {
        return unreachable(params, "the peer is on another device");
    }
    if (chime_route_is_elsewhere(&link->port->source_gids, &address)) {
        return unreachable(params, "the route to %s is through another netdev",
                           chime_sockaddr_name(&address).text);
    }
    return 1;
}

static int reaches_iface(const chime_link_t *link, const ucx_reachable_params_t *params)
{
    const chime_iface_address_t *address = (const chime_iface_address_t *)params->iface_addr;
    const size_t length = has(params, UCX_REACHABLE_FIELD_IFACE_ADDR_LENGTH)
                              ? params->iface_addr_length
                              : sizeof(*address);

    if (length != 0 && *(const uint8_t *)address != CHIME_WIRE_VERSION) {
        return unreachable(params, "the peer speaks version %u of chime's protocol, not %u",
                           *(const uint8_t *)address, CHIME_WIRE_VERSION);
    }
    if (length < sizeof(*address)) {
        return unreachable(params, "the interface address is short");
    }
    if (address->port == 0 || address->token == 0 || (address->token & CHIME_ID_PATH) != 0) {
        return unreachable(params, "the interface address is damaged");
    }
    return reaches_device(link, &address->device, params);
}

int chime_iface_is_reachable_v2(uct_iface_h iface, const ucx_reachable_params_t *params)
{
    const chime_link_t *link = &chime_iface(iface)->link;

    if (has(params, UCX_REACHABLE_FIELD_IFACE_ADDR) && params->iface_addr != NULL) {
        return reaches_iface(link, params);
    }
    if (!has(params, UCX_REACHABLE_FIELD_DEVICE_ADDR) || params->device_addr == NULL ||
        (has(params, UCX_REACHABLE_FIELD_DEVICE_ADDR_LENGTH) &&
         params->device_addr_length < sizeof(chime_device_address_t))) {
        return unreachable(params, "the device address is missing or short");
    }
    return reaches_device(link, (const chime_device_address_t *)params->device_addr, params);
}

int chime_iface_is_reachable(uct_iface_h iface, const uct_device_addr_t *device_address,
                             const uct_iface_addr_t *iface_address)
{
    const ucx_reachable_params_t params = {.field_mask = UCX_REACHABLE_FIELD_DEVICE_ADDR |
                                                         UCX_REACHABLE_FIELD_IFACE_ADDR,
                                           .device_addr = device_address,
                                           .iface_addr = iface_address};

    return chime_iface_is_reachable_v2(iface, &params);
}
