/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A process that is using UCX forks. The child starts a context of its own, and first only
 * receives, with no endpoint; then it sends. The parent's own endpoints go on working.
 */
#include "payload.h"

#include <sys/socket.h>
#include <sys/wait.h>

#define SIZE         (1 << 20)
#define ADDRESS_ROOM 4096

static ucp_worker_h open_worker(ucp_context_h context)
{
    ucp_worker_h worker;

    REQUIRE(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK);
    return worker;
}

/* Sends if there is an endpoint, and otherwise receives. */
static void *begin(payload_t *payload, ucp_worker_h worker, ucp_ep_h ep, ucp_tag_t tag)
{
    payload_open(payload, SIZE, tag, CONTIGUOUS, NULL, 0);
    if (ep == NULL) {
        return ucp_tag_recv_nbx(worker, payload->bytes, SIZE, tag, UINT64_MAX, &payload->param);
    }
    payload_fill(payload);
    return ucp_tag_send_nbx(ep, payload->bytes, SIZE, tag, &payload->param);
}

static void transfer(ucp_worker_h worker, ucp_ep_h ep, ucp_tag_t tag)
{
    payload_t payload;

    REQUIRE(await(worker, worker, begin(&payload, worker, ep, tag)) == UCS_OK);
    REQUIRE(await(worker, worker, ucp_worker_flush_nbx(worker, &payload.param)) == UCS_OK);
    payload_verify_and_close(&payload, NULL);
}

static void transfer_within(ucp_worker_h from, ucp_ep_h ep, ucp_worker_h to, ucp_tag_t tag)
{
    payload_t out, in;
    void *sent = begin(&out, from, ep, tag);

    REQUIRE(await(from, to, begin(&in, to, NULL, tag)) == UCS_OK);
    REQUIRE(await(from, to, sent) == UCS_OK);
    payload_verify_and_close(&out, NULL);
    payload_verify_and_close(&in, NULL);
}

static void be_child(int socket_fd, const ucp_address_t *parent)
{
    ucp_worker_h worker = open_worker(open_context(UCP_FEATURE_TAG));
    ucp_address_t *address;
    size_t length;

    /* UCP has then left the idle interface to its event descriptor. */
    for (int i = 0; i < 100; ++i) {
        ucp_worker_progress(worker);
    }
    REQUIRE(ucp_worker_get_address(worker, &address, &length) == UCS_OK);
    REQUIRE(write(socket_fd, address, length) == (ssize_t)length);
    transfer(worker, NULL, 2);
    transfer(worker, connect_to(worker, parent, NULL), 3);
    REQUIRE(read(socket_fd, &length, 1) == 1);
    _exit(0);
}

int main(void)
{
    ucp_context_h context = open_context(UCP_FEATURE_TAG);
    ucp_worker_h worker = open_worker(context), twin = open_worker(context);
    ucp_ep_h to_twin = connect_workers(worker, twin, NULL);
    char childs[ADDRESS_ROOM];
    ucp_address_t *own;
    int ends[2], status;
    size_t length;
    pid_t child;

    transfer_within(worker, to_twin, twin, 1);
    REQUIRE(ucp_worker_get_address(worker, &own, &length) == UCS_OK);
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0 && (child = fork()) >= 0);
    close(ends[child == 0]);
    if (child == 0) {
        be_child(ends[0], own);
    }

    REQUIRE(read(ends[1], childs, sizeof(childs)) > 0);
    transfer(worker, connect_to(worker, childs, NULL), 2);
    transfer(worker, NULL, 3);
    REQUIRE(write(ends[1], "", 1) == 1);
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
    transfer_within(worker, to_twin, twin, 4);
    puts("the child and its parent are verified");
    return 0;
}
