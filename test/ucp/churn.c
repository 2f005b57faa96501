/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: churn COUNT
 * A client makes that many endpoints in peer-error mode, one after the other, and closes each by
 * force after one rendezvous. The server's UCP keeps its ends, which must not keep their QPs.
 */
#include "payload.h"

#include <dlfcn.h>

#define SIZE 200000

/* Both ends of the shared connection, and of the auxiliary ones that may wait to be closed. */
#define MOST_QPS 80

static ucp_worker_h open_worker(void)
{
    ucp_worker_h worker;

    REQUIRE(ucp_worker_create(open_context(UCP_FEATURE_TAG), &(ucp_worker_params_t){0}, &worker) ==
            UCS_OK);
    return worker;
}

static uint64_t live_qps(void)
{
    bool (*counter)(const char *, const char *, uint64_t *) =
        dlsym(RTLD_DEFAULT, "chime_soft_nic_counter");
    uint64_t count;

    REQUIRE(counter != NULL && counter(NULL, "qps_live", &count));
    return count;
}

static void visit(ucp_worker_h client, ucp_worker_h server, ucp_tag_t tag)
{
    const ucp_request_param_t by_force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                          .flags = UCP_EP_CLOSE_FLAG_FORCE};
    unsigned errors = 0;
    ucp_ep_h ep = connect_workers(client, server, &errors);
    payload_t out, in;
    void *received;

    payload_open(&out, SIZE, tag, CONTIGUOUS, NULL, 0);
    payload_open(&in, SIZE, tag, CONTIGUOUS, NULL, 0);
    payload_fill(&out);
    received = ucp_tag_recv_nbx(server, in.bytes, SIZE, tag, UINT64_MAX, &in.param);
    REQUIRE(await(client, server, ucp_tag_send_nbx(ep, out.bytes, SIZE, tag, &out.param)) ==
            UCS_OK);
    REQUIRE(await(client, server, received) == UCS_OK);
    await(client, server, ucp_ep_close_nbx(ep, &by_force));
    REQUIRE(errors == 0);
    payload_verify_and_close(&out, NULL);
    payload_verify_and_close(&in, NULL);
}

int main(int argc, char **argv)
{
    ucp_worker_h server = open_worker(), client = open_worker();
    const uint64_t at_first = live_qps();
    double start;

    REQUIRE(argc == 2);
    for (long i = 0; i < strtol(argv[1], NULL, 10); ++i) {
        visit(client, server, i);
        REQUIRE(live_qps() <= at_first + MOST_QPS);
    }
    for (start = chime_seconds(); live_qps() > at_first + 2; usleep(1000)) {
        ucp_worker_progress(client);
        ucp_worker_progress(server);
        REQUIRE(chime_seconds() - start < HANG);
    }
    visit(open_worker(), server, 0);
    puts("the endpoints have left nothing behind");
    return 0;
}
