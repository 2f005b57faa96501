/* SPDX-License-Identifier: BSD-3-Clause */
/* Can a UCP client connect by socket address, as UCXX and Dask do? Found by trying. */
#include "tools/info/check.h"

#include "base/clock.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>

#define TRIAL_SECONDS 5.0

#define LISTENER_REMEDY                                                                            \
    CHECK_SETTINGS_REMEDY ", which set UCX_SOCKADDR_TLS_PRIORITY=tcp; keep tcp in UCX_TLS, and "   \
                          "the listener's network interface in UCX_NET_DEVICES"

/* The server is the first of each pair. */
typedef struct {
    ucp_worker_h workers[2];
    ucp_ep_h eps[2];
    ucs_status_t failure;
} attempt_t;

static void on_error(void *attempt, ucp_ep_h ep, ucs_status_t status)
{
    ((attempt_t *)attempt)->failure = status;
}

static void create_ep(attempt_t *attempt, unsigned side, ucp_ep_params_t params)
{
    ucs_status_t status;

    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = (ucp_err_handler_t){on_error, attempt};
    status = ucp_ep_create(attempt->workers[side], &params, &attempt->eps[side]);
    if (status != UCS_OK) {
        attempt->failure = status;
    }
}

static void on_request(ucp_conn_request_h request, void *attempt)
{
    create_ep(
        attempt, 0,
        (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request});
}

static ucs_status_t await(attempt_t *attempt, ucs_status_ptr_t request)
{
    const double deadline = chime_seconds() + TRIAL_SECONDS;
    ucs_status_t status;

    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS &&
           chime_seconds() < deadline) {
        ucp_worker_progress(attempt->workers[0]);
        ucp_worker_progress(attempt->workers[1]);
        sched_yield();
    }
    ucp_request_free(request);
    return status == UCS_INPROGRESS ? UCS_ERR_TIMED_OUT : status;
}

/* A flush ends only when the two sides have agreed on their lanes. */
static ucs_status_t connect_to(attempt_t *attempt, ucp_listener_h listener)
{
    const ucp_request_param_t by_force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                          .flags = UCP_EP_CLOSE_FLAG_FORCE};
    ucp_listener_attr_t at = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    ucs_status_t status = ucp_listener_query(listener, &at);

    if (status != UCS_OK) {
        return status;
    }
    create_ep(
        attempt, 1,
        (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
                          .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                          .sockaddr = {(struct sockaddr *)&at.sockaddr, sizeof(at.sockaddr)}});
    if (attempt->failure == UCS_OK) {
        status = await(attempt, ucp_ep_flush_nbx(attempt->eps[1], &(ucp_request_param_t){0}));
    }
    status = attempt->failure != UCS_OK ? attempt->failure : status;

    for (unsigned side = 0; side < 2; ++side) {
        if (attempt->eps[side] != NULL) {
            await(attempt, ucp_ep_close_nbx(attempt->eps[side], &by_force));
        }
    }
    return status;
}

static ucs_status_t try_listener(ucp_context_h context, const chime_sockaddr_t *address)
{
    attempt_t attempt = {0};
    const ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                        UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                          .sockaddr = {&address->any, sizeof(*address)},
                                          .conn_handler = {on_request, &attempt}};
    ucs_status_t status = UCS_OK;
    ucp_listener_h listener;
    unsigned count = 0;

    while (count < 2 && (status = ucp_worker_create(context, &(ucp_worker_params_t){0},
                                                    &attempt.workers[count])) == UCS_OK) {
        ++count;
    }
    if (status == UCS_OK &&
        (status = ucp_listener_create(attempt.workers[0], &params, &listener)) == UCS_OK) {
        status = connect_to(&attempt, listener);
        ucp_listener_destroy(listener);
    }
    while (count > 0) {
        ucp_worker_destroy(attempt.workers[--count]);
    }
    return status;
}

static bool is_port_address(const survey_t *survey, const chime_sockaddr_t *address)
{
    const struct in6_addr ip = chime_sockaddr_ip(address);

    for (const surveyed_t *one = survey->devices; one < survey->devices + survey->device_count;
         ++one) {
        for (unsigned i = 0; i < one->device.port_count; ++i) {
            const struct in6_addr own = chime_sockaddr_ip(&one->device.ports[i].address);

            if (IN6_ARE_ADDR_EQUAL(&ip, &own)) {
                return true;
            }
        }
    }
    return false;
}

/* Of a netdev that UCX's tcp has. A port's own is best, since rdmacm goes wrong only there. */
static bool choose_address(const survey_t *survey, const char *resources, chime_sockaddr_t *chosen)
{
    struct ifaddrs *list = NULL;
    bool found = false;

    getifaddrs(&list);
    for (const struct ifaddrs *one = list; one != NULL; one = one->ifa_next) {
        const chime_sockaddr_t *address = (const chime_sockaddr_t *)one->ifa_addr;
        char resource[sizeof(" tcp/\n") + IF_NAMESIZE];

        snprintf(resource, sizeof(resource), " tcp/%s\n", one->ifa_name);
        if (address != NULL && strstr(resources, resource) != NULL &&
            (address->any.sa_family == AF_INET || address->any.sa_family == AF_INET6) &&
            (!found || (is_port_address(survey, address) && !is_port_address(survey, chosen)))) {
            const struct in6_addr ip = chime_sockaddr_ip(address);

            *chosen = chime_sockaddr_make(&ip, 0, if_nametoindex(one->ifa_name));
            found = true;
        }
    }
    freeifaddrs(list);
    return found;
}

void check_listeners(const survey_t *survey, ucp_context_h context, const char *resources)
{
    chime_sockaddr_t address;
    ucs_status_t status;

    /* MPI needs no listener, and a site may leave tcp out on purpose. */
    if (!choose_address(survey, resources, &address)) {
        check_report(FAULT_WARNING, "no-listeners", LISTENER_REMEDY,
                     "UCX's settings leave out tcp, so no client can connect by socket address");
    } else if ((status = try_listener(context, &address)) != UCS_OK) {
        check_report(FAULT_ERROR, "no-listeners", LISTENER_REMEDY,
                     "a client cannot connect to a listener on %s: %s",
                     chime_sockaddr_name(&address).text, ucs_status_string(status));
    }
}
