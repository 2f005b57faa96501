/* SPDX-License-Identifier: BSD-3-Clause */
/* What the UCP programs share. */
#ifndef CHIME_TEST_UCP_REQUIRE_H
#define CHIME_TEST_UCP_REQUIRE_H

#include "base/clock.h"

#include <ucp/api/ucp.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "line %d: not so: %s\n", __LINE__, #condition), abort()))

/* Seconds after which a wait is taken to be for ever. */
#define HANG 30.0

static inline ucp_context_h open_context(uint64_t features)
{
    const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
    ucp_context_h context;

    REQUIRE(ucp_init(&params, NULL, &context) == UCS_OK);
    return context;
}

static inline ucp_mem_h map_memory(ucp_context_h context, void *address, size_t length)
{
    const ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                       UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                         .address = address,
                                         .length = length};
    ucp_mem_h memh;

    REQUIRE(ucp_mem_map(context, &params, &memh) == UCS_OK);
    return memh;
}

/* Returns the status of a request, and forgets one that is over. */
static inline ucs_status_t reap(void **request)
{
    ucs_status_t status =
        UCS_PTR_IS_PTR(*request) ? ucp_request_check_status(*request) : UCS_PTR_STATUS(*request);

    if (status != UCS_INPROGRESS) {
        if (UCS_PTR_IS_PTR(*request)) {
            ucp_request_free(*request);
        }
        *request = NULL;
    }
    return status;
}

static inline void count_error(void *count, ucp_ep_h ep, ucs_status_t status)
{
    ++*(unsigned *)count;
}

/* In peer-error mode if there is a place to count the errors. */
static inline ucp_ep_h connect_to(ucp_worker_h from, const void *address, unsigned *errors)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = address,
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER};
    ucp_ep_h ep;

    if (errors != NULL) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.err_handler.cb = count_error;
        params.err_handler.arg = errors;
    }
    REQUIRE(ucp_ep_create(from, &params, &ep) == UCS_OK);
    return ep;
}

/* For a worker of the same process. */
static inline ucp_ep_h connect_workers(ucp_worker_h from, ucp_worker_h to, unsigned *errors)
{
    ucp_address_t *address;
    size_t length;
    ucp_ep_h ep;

    REQUIRE(ucp_worker_get_address(to, &address, &length) == UCS_OK);
    ep = connect_to(from, address, errors);
    ucp_worker_release_address(to, address);
    return ep;
}

/* Progresses both workers until the request is over, and returns its status. */
static inline ucs_status_t await(ucp_worker_h a, ucp_worker_h b, void *request)
{
    const double start = chime_seconds();
    ucs_status_t status;

    while ((status = reap(&request)) == UCS_INPROGRESS) {
        if (ucp_worker_progress(a) + ucp_worker_progress(b) == 0) {
            usleep(20);
        }
        REQUIRE(chime_seconds() - start < HANG);
    }
    return status;
}

#endif
