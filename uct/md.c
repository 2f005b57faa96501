/* SPDX-License-Identifier: BSD-3-Clause */
/* Which devices chime offers, and opening one. */
#include "md.h"

#include "nic/control.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucs/debug/log_def.h>

/* UCX's own figures for a verbs device, by which it weighs a copy against a registration. */
#define REGISTRATION_SECONDS          16e-6
#define REGISTRATION_SECONDS_PER_BYTE 0.06e-9

static uct_md_resource_desc_t resource_of(struct ibv_device *device, unsigned position)
{
    uct_md_resource_desc_t resource = {0};

    chime_device_short_name(device, position, resource.md_name, sizeof(resource.md_name));
    return resource;
}

static chime_push_t push_of(const chime_md_settings_t *settings)
{
    return settings->push == UCS_YES  ? CHIME_PUSH_ON
           : settings->push == UCS_NO ? CHIME_PUSH_OFF
                                      : CHIME_PUSH_AUTO;
}

/* UCX lists the devices several times, and a warning is worth one line. */
static ucs_log_level_t once(ucs_log_level_t level)
{
    static int said;

    return __atomic_exchange_n(&said, 1, __ATOMIC_RELAXED) ? UCS_LOG_LEVEL_DEBUG : level;
}

/* NULL, with the reason in the log, if the device is not for chime or will not open. */
static chime_nic_t *open_nic(struct ibv_device *verbs_device, const chime_md_settings_t *settings)
{
    const char *name = verbs_device->name;
    chime_reason_t why_not_direct;
    chime_device_t device;
    chime_nic_t *nic;
    int error = chime_device_query(verbs_device, chime_settings_family(settings), &device);

    if (error != 0) {
        ucs_diag("chime leaves out %s: it will not open: %s", name, strerror(error));
        return NULL;
    }
    if (chime_device_has_native_transport(&device) && !settings->all_devices) {
        ucs_debug("chime leaves %s to UCX's own transports (UCX_CHIME_ALL_DEVICES)", name);
        return NULL;
    }
    if (chime_device_try_ports(&device) == 0) {
        ucs_diag("chime leaves out %s: %s", name, chime_port_state_text(device.ports[0].state));
        return NULL;
    }

    error = chime_nic_open(&device, settings->backend, push_of(settings), &why_not_direct, &nic);
    if (error == EPROTONOSUPPORT && settings->backend == CHIME_BACKEND_DIRECT) {
        ucs_log(once(UCS_LOG_LEVEL_ERROR), "UCX_CHIME_BACKEND=direct cannot be had on %s: %s", name,
                why_not_direct.text);
    } else if (error != 0) {
        ucs_diag("chime leaves out %s: it will not open: %s", name, strerror(error));
    } else if (why_not_direct.text[0] != '\0') {
        ucs_log(why_not_direct.is_news ? once(UCS_LOG_LEVEL_WARN) : UCS_LOG_LEVEL_DEBUG,
                "chime drives %s through verbs: %s", name, why_not_direct.text);
    }
    return error == 0 ? nic : NULL;
}

ucs_status_t chime_md_list(uct_component_h component, uct_md_resource_desc_t **resources_p,
                           unsigned *count_p)
{
    struct ibv_device **devices;
    uct_md_config_t *config;
    int count = 0;

    *resources_p = NULL;
    *count_p = 0;

    /* UCX has named the bad setting, and its other transports should still run. */
    if (uct_md_config_read(component, NULL, NULL, &config) != UCS_OK) {
        return UCS_OK;
    }
    devices = ((const chime_md_settings_t *)config)->enable ? ibv_get_device_list(&count) : NULL;
    if (devices != NULL) {
        *resources_p = calloc(count + 1, sizeof(**resources_p));
        for (int i = 0; i < count && *resources_p != NULL; ++i) {
            chime_nic_t *nic = open_nic(devices[i], (const chime_md_settings_t *)config);

            if (nic != NULL) {
                (*resources_p)[(*count_p)++] = resource_of(devices[i], i);
                chime_nic_close(nic);
            }
        }
        ibv_free_device_list(devices);
    }
    uct_config_release(config);
    return UCS_OK;
}

void chime_md_query(uct_md_h md, ucx_md_attr_t *attr)
{
    *attr = (ucx_md_attr_t){
        .flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_MEMH | UCT_MD_FLAG_NEED_RKEY |
                 UCT_MD_FLAG_INVALIDATE | UCX_MD_FLAG_INVALIDATE_RMA | UCX_MD_FLAG_INVALIDATE_AMO,
        .max_reg = SIZE_MAX,
        .mem_types = CHIME_BIT(UCS_MEMORY_TYPE_HOST),
        .reg_cost = {REGISTRATION_SECONDS, REGISTRATION_SECONDS_PER_BYTE},
        .rkey_packed_size = sizeof(uint64_t),
    };
    for (int cpu = 0; cpu < MIN(CPU_SETSIZE, UCS_CPU_SETSIZE); ++cpu) {
        if (CPU_ISSET(cpu, &chime_md(md)->locality.cpus)) {
            UCS_CPU_SET(cpu, &attr->local_cpus);
        }
    }
}

void chime_md_close(uct_md_h tl_md)
{
    chime_md_t *md = chime_md(tl_md);

    chime_reader_stop(&md->device_events);
    chime_memory_close(&md->memory);
    chime_nic_close(md->nic);
    free(md);
}

static void on_device_events(int fd, void *nic)
{
    chime_nic_handle_events(nic);
}

static chime_nic_t *open_nic_named(const char *name, const chime_md_settings_t *settings)
{
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    chime_nic_t *nic = NULL;

    if (devices == NULL) {
        return NULL;
    }
    for (int i = 0; i < count && nic == NULL; ++i) {
        if (strcmp(resource_of(devices[i], i).md_name, name) == 0) {
            nic = open_nic(devices[i], settings);
        }
    }
    ibv_free_device_list(devices);
    return nic;
}

ucs_status_t chime_md_open(uct_component_h component, const char *name,
                           const uct_md_config_t *config, uct_md_h *md_p)
{
    chime_md_t *md = calloc(1, sizeof(*md));
    ucs_status_t status = UCS_ERR_NO_DEVICE;

    if (md == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    md->super = (struct uct_md){.ops = chime_md_ops, .component = component};

    md->nic = open_nic_named(name, (const chime_md_settings_t *)config);
    if (md->nic == NULL) {
        goto free_md;
    }
    md->locality = chime_locality_of(md->nic->device.name);
    status = chime_memory_open(&md->memory, md->nic, (const chime_md_settings_t *)config);
    if (status != UCS_OK) {
        goto close_nic;
    }
    md->device_events.may_block = true;
    status = chime_reader_start(&md->device_events, md->nic->async_fd, on_device_events, md->nic);
    if (status != UCS_OK) {
        goto close_memory;
    }
    *md_p = &md->super;
    return UCS_OK;

close_memory:
    chime_memory_close(&md->memory);
close_nic:
    chime_nic_close(md->nic);
free_md:
    free(md);
    return status;
}

static ucx_tl_device_t tl_device_of(const chime_device_t *device, const chime_port_t *port)
{
    ucx_tl_device_t tl_device = {.type = UCT_DEVICE_TYPE_NET};

    snprintf(tl_device.name, sizeof(tl_device.name), "%.*s:%u",
             (int)(sizeof(tl_device.name) - sizeof(":255")), device->name, port->number);
    return tl_device;
}

/* By this UCP knows the distance to a GPU, and that a netdev or a stock transport is the same NIC.
 */
static ucs_sys_device_t sys_device_of(const chime_locality_t *at)
{
    const ucs_sys_bus_id_t bus_id = {at->domain, at->bus, at->slot, at->function};
    ucs_sys_device_t device;

    return at->on_pci && ucs_topo_find_device_by_bus_id(&bus_id, &device) == UCS_OK
               ? device
               : UCS_SYS_DEVICE_ID_UNKNOWN;
}

ucs_status_t chime_md_list_ports(uct_md_h md, ucx_tl_device_t **devices_p, unsigned *count_p)
{
    const chime_device_t *device = &chime_md(md)->nic->device;

    *count_p = 0;
    *devices_p = calloc(CHIME_MAX_PORTS, sizeof(**devices_p));
    if (*devices_p == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    for (unsigned i = 0; i < device->port_count; ++i) {
        if (device->ports[i].state == CHIME_PORT_USABLE) {
            (*devices_p)[*count_p] = tl_device_of(device, &device->ports[i]);
            (*devices_p)[(*count_p)++].sys_device = sys_device_of(&chime_md(md)->locality);
        }
    }
    return UCS_OK;
}

const chime_port_t *chime_md_find_port(const chime_md_t *md, const char *name)
{
    const chime_device_t *device = &md->nic->device;

    for (const chime_port_t *port = device->ports; port < device->ports + device->port_count;
         ++port) {
        if (port->state == CHIME_PORT_USABLE &&
            strcmp(tl_device_of(device, port).name, name) == 0) {
            return port;
        }
    }
    return NULL;
}
