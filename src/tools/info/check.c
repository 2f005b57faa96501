/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/info/check.h"

#include "base/userfault.h"
#include "tools/info/output.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Rings and buffers for a few hundred peers, and room to register some large messages. */
#define LEAST_LOCKED_MEMORY (64UL << 20)

/* What an Ethernet MTU of 1500 gives. */
#define USUAL_MTU 1024

static unsigned errors;

void check_report(severity_t severity, const char *name, const char *remedy, const char *format,
                  ...)
{
    char problem[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(problem, sizeof(problem), format, arguments);
    va_end(arguments);

    errors += severity == FAULT_ERROR;
    output_object(NULL);
    output_text("fault", "%s", name);
    output_text("severity", "%s", severity == FAULT_ERROR ? "error" : "warning");
    output_text("problem", "%s", problem);
    output_text("remedy", "%s", remedy);
    output_end();
}

static void check_locked_memory(size_t limit)
{
    if (limit < LEAST_LOCKED_MEMORY) {
        check_report(FAULT_ERROR, "locked-memory",
                     "set memlock to unlimited in /etc/security/limits.conf, LimitMEMLOCK=infinity "
                     "for the batch system's service, or --ulimit memlock=-1 for a container",
                     "a process may lock %zu KiB, and a job needs %lu KiB or more", limit >> 10,
                     LEAST_LOCKED_MEMORY >> 10);
    }
}

static void check_memory_monitor(void)
{
    int fd = chime_userfault_open();

    if (fd >= 0) {
        close(fd);
        return;
    }
    check_report(FAULT_WARNING, "no-userfaultfd",
                 "allow userfaultfd in the container's seccomp profile, on Linux 5.11 or later",
                 "userfaultfd fails (%s), so many buffers are registered anew for each transfer",
                 strerror(errno));
}

typedef struct {
    const char *name;
    const char *remedy;
} advice_t;

static void check_port(const surveyed_t *surveyed, const chime_port_t *port, severity_t severity)
{
    static const advice_t advice[] = {
        [CHIME_PORT_DOWN] = {"port-down", "bring its network interface up, and check the cable"},
        [CHIME_PORT_NO_ADDRESS] = {"no-address", "give its network interface an IP address; "
                                                 "\"rdma link\" names the interface"},
        [CHIME_PORT_NO_CM] = {"no-rdma-cm", "run \"modprobe rdma_ucm\", and let this user or "
                                            "container open /dev/infiniband/rdma_cm"},
        [CHIME_PORT_OLD_KERNEL] = {"old-kernel", "boot Linux 6.15 or later, or a kernel with its "
                                                 "mana_ib driver backported"},
    };
    port_name_t name = survey_port_name(surveyed, port);

    if (advice[port->state].name != NULL) {
        check_report(severity, advice[port->state].name, advice[port->state].remedy, "%s: %s",
                     name.text, chime_port_state_text(port->state));
    } else if (port->state == CHIME_PORT_USABLE && port->mtu < USUAL_MTU) {
        check_report(FAULT_ERROR, "small-mtu", "set its network interface's MTU to 1500 or more",
                     "%s: its MTU of %u bytes is too small for datagrams, and slows every peer",
                     name.text, port->mtu);
    }
}

/* Is any port of a kind that chime could use, once it is mended? */
static bool check_device(const surveyed_t *surveyed, severity_t severity)
{
    static const advice_t advice[] = {
        [DEVICE_NO_FILE] = {"no-device-file", "run \"modprobe ib_uverbs\", or pass "
                                              "/dev/infiniband into the container"},
        [DEVICE_NO_PROVIDER] = {"no-provider", "install rdma-core's providers (ibverbs-providers), "
                                               "of a release that knows this NIC and kernel"},
        [DEVICE_OLD_PROVIDER] = {"old-provider", "update rdma-core: irdma GEN3 needs release 64, "
                                                 "and the verbs back end on MANA needs 62"},
        [DEVICE_FORBIDDEN] = {"device-permissions",
                              "let this user read and write /dev/infiniband/*, as rdma-core's udev "
                              "rules do; some erdma devices also want CAP_SYS_RAWIO"},
        [DEVICE_BROKEN] = {"device-error", "see the kernel's log for what the driver says"},
        [DEVICE_NOT_DIRECT] = {"no-direct-back-end", "unset UCX_CHIME_BACKEND, or update chime"},
    };
    const chime_device_t *device = &surveyed->device;
    bool suitable = false;

    if (surveyed->state == DEVICE_LEFT_TO_UCX) {
        return false;
    }
    if (surveyed->state != DEVICE_OPENED) {
        check_report(severity, advice[surveyed->state].name, advice[surveyed->state].remedy,
                     "%s: %s", device->name, survey_state_text(surveyed));
        return true;
    }
    for (unsigned i = 0; i < device->port_count; ++i) {
        check_port(surveyed, &device->ports[i], severity);
        suitable |= device->ports[i].state != CHIME_PORT_NO_RC &&
                    device->ports[i].state != CHIME_PORT_NOT_ETHERNET;
    }
    return suitable;
}

static void check_devices(const survey_t *survey)
{
    /* A spare port with no cable breaks no job. */
    severity_t severity = survey->usable_ports == 0 ? FAULT_ERROR : FAULT_WARNING;
    bool any = false;

    for (unsigned i = 0; i < survey->device_count; ++i) {
        any |= check_device(&survey->devices[i], severity);
    }
    if (!any) {
        check_report(FAULT_ERROR, "no-device",
                     "load the NIC's RDMA driver (erdma, irdma, mana_ib, qedr), or try chime on "
                     "the soft NIC with \"chime-run --soft-nic MODEL\"",
                     "this host has no RoCE or iWARP device for chime");
    }
}

static bool check_plugin(const survey_t *survey)
{
    if (survey->ucx_version[0] != UCP_API_MAJOR || survey->ucx_version[1] != UCP_API_MINOR) {
        check_report(FAULT_ERROR, "ucx-version",
                     "build chime against this UCX, or put the other first in LD_LIBRARY_PATH",
                     "chime was built for UCX %d.%d, and programs here load UCX %u.%u",
                     UCP_API_MAJOR, UCP_API_MINOR, survey->ucx_version[0], survey->ucx_version[1]);
        return false;
    }
    if (survey->plugin == NULL) {
        check_report(FAULT_ERROR, "plugin-not-loaded",
                     CHECK_SETTINGS_REMEDY ", and see that UCX_MODULES leaves chime in",
                     "UCX has not loaded libuct_chime.so.0");
    }
    return survey->plugin != NULL;
}

/* UCP has no call that lists its transports, and Open MPI too reads this text. */
static char *list_resources(ucp_context_h context)
{
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);

    if (stream != NULL) {
        ucp_context_print_info(context, stream);
        fclose(stream);
    }
    return text;
}

/* Starts UCP as an MPI library would. */
static void check_ucp(const survey_t *survey)
{
    const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_TAG};
    ucp_context_h context = NULL;
    ucs_status_t status = ucp_init(&params, NULL, &context);
    char *resources = status == UCS_OK ? list_resources(context) : NULL;
    ucp_worker_h worker;

    if (resources == NULL || strstr(resources, " " TRANSPORT_NAME "/") == NULL) {
        check_report(FAULT_ERROR, "not-selected",
                     "add chime to UCX_TLS and its port to UCX_NET_DEVICES, or unset them",
                     "UCX's settings leave out chime, or all of its ports");
    } else if ((status = ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker)) !=
               UCS_OK) {
        check_report(FAULT_ERROR, "no-worker",
                     CHECK_SETTINGS_REMEDY
                     ", and keep ud_verbs out of UCX_TLS: it cannot open erdma, "
                     "MANA or qedr, and one failed transport fails the worker",
                     "UCP cannot create a worker: %s", ucs_status_string(status));
    } else {
        ucp_worker_destroy(worker);
        check_listeners(survey, context, resources);
    }
    free(resources);
    if (context != NULL) {
        ucp_cleanup(context);
    }
}

bool check_host(const survey_t *survey)
{
    output_list("faults");
    check_locked_memory(survey->locked_memory);
    check_memory_monitor();
    check_devices(survey);
    /* Any error so far could fail UCP too, and be blamed on its settings. */
    if (check_plugin(survey) && errors == 0) {
        check_ucp(survey);
    }
    check_open_mpi(survey);
    output_end();
    return errors == 0;
}
