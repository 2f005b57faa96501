/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/info/survey.h"

#include "softnic/softnic.h"
#include "tools/info/output.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

static void find_plugin(survey_t *survey)
{
    uct_component_h *components;
    unsigned count;

    if (uct_query_components(&components, &count) != UCS_OK) {
        return;
    }
    for (unsigned i = 0; i < count; ++i) {
        uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};

        if (uct_component_query(components[i], &attr) == UCS_OK &&
            strcmp(attr.name, TRANSPORT_NAME) == 0) {
            survey->plugin = components[i];
        }
    }
    uct_release_component_list(components);
}

static bool setting_is(uct_md_config_t *config, const char *name, const char *word)
{
    char value[16] = "";

    uct_config_get(config, name, value, sizeof(value));
    return strcmp(value, word) == 0;
}

/* UCX parses them, so that its configuration files count too. Without the plugin, defaults hold. */
static void read_settings(survey_t *survey)
{
    uct_md_config_t *config;

    if (survey->plugin == NULL) {
        return;
    }
    if (uct_md_config_read(survey->plugin, NULL, NULL, &config) != UCS_OK) {
        output_fail(USAGE_STATUS,
                    "a UCX_CHIME_* setting is invalid, and UCX would leave chime out");
    }
    survey->backend = setting_is(config, "BACKEND", "direct")  ? CHIME_BACKEND_DIRECT
                      : setting_is(config, "BACKEND", "verbs") ? CHIME_BACKEND_VERBS
                                                               : CHIME_BACKEND_AUTO;
    survey->push = setting_is(config, "PUSH", "y")   ? CHIME_PUSH_ON
                   : setting_is(config, "PUSH", "n") ? CHIME_PUSH_OFF
                                                     : CHIME_PUSH_AUTO;
    survey->family = setting_is(config, "ADDRESS_FAMILY", "inet")    ? AF_INET
                     : setting_is(config, "ADDRESS_FAMILY", "inet6") ? AF_INET6
                                                                     : AF_UNSPEC;
    survey->all_devices = setting_is(config, "ALL_DEVICES", "y");
    uct_config_release(config);
}

static void read_line(const char *folder, const char *name, char *line, size_t size)
{
    char path[PATH_MAX];
    FILE *file;

    snprintf(path, sizeof(path), "%s/%s", folder, name);
    file = fopen(path, "re");
    if (file == NULL || fgets(line, (int)size, file) == NULL) {
        line[0] = '\0';
    }
    line[strcspn(line, "\n")] = '\0';
    if (file != NULL) {
        fclose(file);
    }
}

static void note_error(surveyed_t *surveyed, int error)
{
    surveyed->error = error;
    surveyed->state = error == EACCES || error == EPERM ? DEVICE_FORBIDDEN : DEVICE_BROKEN;
    /* The irdma driver says so to a provider that lacks GEN3, and chime to an old one of MANA. */
    if (error == EOPNOTSUPP) {
        surveyed->state = DEVICE_OLD_PROVIDER;
    }
}

static void open_device(const survey_t *survey, struct ibv_device *verbs, surveyed_t *surveyed)
{
    int error = chime_device_query(verbs, survey->family, &surveyed->device);
    chime_nic_t *nic;

    if (error != 0) {
        note_error(surveyed, error);
        return;
    }
    if (chime_device_has_native_transport(&surveyed->device) && !survey->all_devices) {
        surveyed->state = DEVICE_LEFT_TO_UCX;
        return;
    }
    chime_device_try_ports(&surveyed->device);

    error = chime_nic_open(&surveyed->device, survey->backend, survey->push,
                           &surveyed->why_not_direct, &nic);
    if (error == EPROTONOSUPPORT && survey->backend == CHIME_BACKEND_DIRECT) {
        surveyed->state = DEVICE_NOT_DIRECT;
    } else if (error != 0) {
        note_error(surveyed, error);
    } else {
        surveyed->state = DEVICE_OPENED;
        surveyed->backend = nic->ops->name;
        surveyed->is_direct = chime_nic_is_direct(nic);
        surveyed->caps = nic->caps;
        chime_nic_close(nic);
    }
}

/* libibverbs lets SYSFS_PATH stand for /sys, and so does this. */
static char *class_folder(char *path, const char *name)
{
    const char *root = secure_getenv("SYSFS_PATH");

    snprintf(path, IBV_SYSFS_PATH_MAX, "%s/class/%s", root != NULL ? root : "/sys", name);
    return path;
}

static bool has_device_file(const char *name)
{
    char uverbs[IBV_SYSFS_PATH_MAX];
    DIR *folder = opendir(class_folder(uverbs, "infiniband_verbs"));
    const struct dirent *entry;
    bool found = false;

    while (folder != NULL && !found && (entry = readdir(folder)) != NULL) {
        char path[PATH_MAX / 2], owner[IBV_SYSFS_NAME_MAX];

        snprintf(path, sizeof(path), "%s/ibdev", entry->d_name);
        read_line(uverbs, path, owner, sizeof(owner));
        snprintf(path, sizeof(path), "/dev/infiniband/%s", entry->d_name);
        found = strcmp(owner, name) == 0 && access(path, F_OK) == 0;
    }
    if (folder != NULL) {
        closedir(folder);
    }
    return found;
}

static void keep_port(surveyed_t *surveyed, const char *name)
{
    chime_device_t *device = &surveyed->device;

    for (unsigned i = 0; i < device->port_count; ++i) {
        if (strcmp(survey_port_name(surveyed, &device->ports[i]).text, name) == 0) {
            device->ports[0] = device->ports[i];
            device->port_count = 1;
            return;
        }
    }
    if (device->port_count != 0) {
        output_fail(USAGE_STATUS, "this host has no port \"%s\"", name);
    }
}

static surveyed_t *add_device(survey_t *survey)
{
    survey->devices = reallocarray(survey->devices, survey->device_count + 1, sizeof(surveyed_t));
    if (survey->devices == NULL) {
        output_fail(EXIT_FAILURE, "listing the devices: %m");
    }
    return memset(&survey->devices[survey->device_count++], 0, sizeof(surveyed_t));
}

static bool is_wanted(const survey_t *survey, const char *wanted, const char *name)
{
    for (unsigned i = 0; i < survey->device_count; ++i) {
        if (strcmp(survey->devices[i].device.name, name) == 0) {
            return false;
        }
    }
    return wanted == NULL || strcmp(wanted, name) == 0;
}

static void add_known_devices(survey_t *survey, const char *wanted)
{
    struct ibv_device **known = ibv_get_device_list(NULL);

    if (known == NULL) {
        return;
    }
    for (unsigned i = 0; known[i] != NULL; ++i) {
        if (is_wanted(survey, wanted, known[i]->name)) {
            surveyed_t *surveyed = add_device(survey);

            chime_device_short_name(known[i], i, surveyed->md_name, sizeof(surveyed->md_name));
            open_device(survey, known[i], surveyed);
        }
    }
    ibv_free_device_list(known);
}

/* libibverbs passes in silence over a device that has no file or no provider. */
static void add_hidden_devices(survey_t *survey, const char *wanted)
{
    char devices[IBV_SYSFS_PATH_MAX];
    DIR *folder = opendir(class_folder(devices, "infiniband"));
    const struct dirent *entry;

    if (folder == NULL) {
        return;
    }
    while ((entry = readdir(folder)) != NULL) {
        chime_device_t device = {.quirks = chime_quirks_of(RDMA_DRIVER_UNKNOWN)};

        snprintf(device.name, sizeof(device.name), "%.63s", entry->d_name);
        snprintf(device.sysfs_path, sizeof(device.sysfs_path), "%.191s/%s", devices, device.name);
        /* The soft NIC hides the real devices, but not from a listing. */
        if (device.name[0] != '.' && is_wanted(survey, wanted, device.name) &&
            access(device.sysfs_path, F_OK) == 0) {
            *add_device(survey) = (surveyed_t){
                .device = device,
                .state = has_device_file(device.name) ? DEVICE_NO_PROVIDER : DEVICE_NO_FILE};
        }
    }
    closedir(folder);
}

static void find_devices(survey_t *survey, const char *only)
{
    const char *wanted = only == NULL ? NULL : strndupa(only, strcspn(only, ":"));

    add_known_devices(survey, wanted);
    add_hidden_devices(survey, wanted);
    if (only != NULL && survey->device_count == 0) {
        output_fail(USAGE_STATUS, "this host has no device \"%s\"", wanted);
    }
    if (only != NULL && strcmp(only, wanted) != 0) {
        keep_port(&survey->devices[0], only);
    }
}

/* UCX reads an interface's settings only for a memory domain. */
static void read_iface_settings(const survey_t *survey, const surveyed_t *surveyed)
{
    uct_iface_config_t *iface_config;
    uct_md_config_t *md_config;
    uct_md_h md;

    if (survey->plugin == NULL || surveyed->state != DEVICE_OPENED ||
        uct_md_config_read(survey->plugin, NULL, NULL, &md_config) != UCS_OK) {
        return;
    }
    if (uct_md_open(survey->plugin, surveyed->md_name, md_config, &md) == UCS_OK) {
        if (uct_md_iface_config_read(md, TRANSPORT_NAME, NULL, NULL, &iface_config) != UCS_OK) {
            output_fail(USAGE_STATUS,
                        "a UCX_CHIME_* setting is invalid, and no worker would start");
        }
        uct_config_release(iface_config);
        uct_md_close(md);
    }
    uct_config_release(md_config);
}

static int by_name(const void *first, const void *second)
{
    return strverscmp(((const surveyed_t *)first)->device.name,
                      ((const surveyed_t *)second)->device.name);
}

void survey_take(survey_t *survey, const char *only)
{
    *survey =
        (survey_t){.soft_nic = chime_soft_nic_check != NULL ? getenv("CHIME_SOFT_NIC") : NULL};
    survey->locked_memory = chime_locked_memory_limit();
    ucp_get_version(&survey->ucx_version[0], &survey->ucx_version[1], &survey->ucx_version[2]);
    find_plugin(survey);
    read_settings(survey);
    find_devices(survey, only);
    if (survey->device_count > 1) {
        qsort(survey->devices, survey->device_count, sizeof(surveyed_t), by_name);
    }

    for (unsigned i = 0; i < survey->device_count; ++i) {
        const surveyed_t *surveyed = &survey->devices[i];

        read_iface_settings(survey, surveyed);
        for (unsigned j = 0; j < surveyed->device.port_count; ++j) {
            survey->usable_ports += survey_port_is_usable(surveyed, &surveyed->device.ports[j]);
        }
    }
}

void survey_free(survey_t *survey)
{
    free(survey->devices);
}

port_name_t survey_port_name(const surveyed_t *surveyed, const chime_port_t *port)
{
    port_name_t name;

    snprintf(name.text, sizeof(name.text), "%s:%u", surveyed->device.name, port->number);
    return name;
}

bool survey_port_is_usable(const surveyed_t *surveyed, const chime_port_t *port)
{
    return surveyed->state == DEVICE_OPENED && port->state == CHIME_PORT_USABLE;
}

static ucs_log_func_rc_t say_nothing(const char *file, unsigned line, const char *function,
                                     ucs_log_level_t level,
                                     const ucs_log_component_config_t *component,
                                     const char *format, va_list arguments)
{
    return UCS_LOG_FUNC_RC_STOP;
}

bool survey_lacks_verbs(const surveyed_t *surveyed)
{
    chime_reason_t unused;
    chime_nic_t *nic;
    int error;

    ucs_log_push_handler(say_nothing);
    error = chime_nic_open(&surveyed->device, CHIME_BACKEND_VERBS, CHIME_PUSH_OFF, &unused, &nic);
    ucs_log_pop_handler();
    if (error == 0) {
        chime_nic_close(nic);
    }
    return error == EOPNOTSUPP;
}

const char *survey_state_text(const surveyed_t *surveyed)
{
    switch (surveyed->state) {
    case DEVICE_LEFT_TO_UCX:
        return "UCX drives it directly itself, and UCX_CHIME_ALL_DEVICES is not set";
    case DEVICE_NO_FILE:
        return "it has no file in /dev/infiniband";
    case DEVICE_NO_PROVIDER:
        return "libibverbs has no provider for it";
    case DEVICE_OLD_PROVIDER:
        return "the installed rdma-core is too old for it";
    case DEVICE_NOT_DIRECT:
        return surveyed->why_not_direct.text;
    default:
        return strerror(surveyed->error);
    }
}
