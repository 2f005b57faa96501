/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: random FIRST_SEED COUNT [listener]
 * For each seed, two threads with a context each run a program that the seed draws: its features,
 * error mode, way of connecting and of waiting, and each step's operation, datatypes, buffers and
 * sizes. Every byte is checked. With "listener", all connect by socket address.
 */
#include "payload.h"

#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>

#define STEPS   12
#define BURST   24
#define LARGEST (4 << 20)
#define AM_ID   7

/* Earlier releases put and get contiguous buffers only. */
#define RMA_LAYOUTS (UCP_API_MINOR >= 16 ? GENERIC : IN_PIECES)

typedef enum {
    BY_POLLING,
    BY_WORKER_WAIT,
    BY_DESCRIPTOR,
} waiting_t;

typedef struct side {
    struct side *other;
    uint64_t draws; /* the same on both sides */
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
    unsigned errors;
    unsigned meetings;

    /* The step's buffers, and for active messages how many have begun to arrive. */
    payload_t payloads[BURST];
    void *requests[BURST];
    unsigned headers[BURST];
    unsigned arrived;

    /* For the other side, after a meeting. */
    ucp_address_t *address;
    struct sockaddr_storage listening;
    void *key;
} side_t;

static struct {
    uint64_t features;
    bool peer_errors, by_listener;
    waiting_t waiting;
} program;

static side_t sides[2];

static void wait_a_turn(side_t *side)
{
    struct pollfd waited = {.events = POLLIN};

    if (ucp_worker_progress(side->worker) != 0) {
        return;
    }
    if (program.waiting == BY_POLLING) {
        sched_yield();
    } else if (program.waiting == BY_WORKER_WAIT) {
        REQUIRE(ucp_worker_wait(side->worker) == UCS_OK);
    } else if (ucp_worker_arm(side->worker) == UCS_OK) {
        REQUIRE(ucp_worker_get_efd(side->worker, &waited.fd) == UCS_OK);
        poll(&waited, 1, -1);
    }
}

static ucs_status_t outcome_of(side_t *side, void *request)
{
    ucs_status_t status;

    while ((status = reap(&request)) == UCS_INPROGRESS) {
        wait_a_turn(side);
    }
    return status;
}

static void finish(side_t *side, void *request)
{
    const ucs_status_t status = outcome_of(side, request);

    if (status != UCS_OK) {
        fprintf(stderr, "side %td: %s\n", side - sides, ucs_status_string(status));
    }
    REQUIRE(status == UCS_OK);
}

/* A barrier, in which the worker goes on serving the other side. */
static void meet(side_t *side)
{
    const unsigned count = __atomic_add_fetch(&side->meetings, 1, __ATOMIC_SEQ_CST);

    if (program.waiting != BY_POLLING) {
        ucp_worker_signal(side->other->worker);
    }
    while (__atomic_load_n(&side->other->meetings, __ATOMIC_SEQ_CST) < count) {
        wait_a_turn(side);
    }
}

static ucs_status_t on_active_message(void *arg, const void *header, size_t header_length,
                                      void *data, size_t length, const ucp_am_recv_param_t *param)
{
    side_t *side = arg;
    unsigned index;
    payload_t *payload;

    memcpy(&index, header, sizeof(index));
    payload = &side->payloads[index];
    REQUIRE(header_length == sizeof(index) && length == payload->size);
    ++side->arrived;
    if (!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        memcpy(payload->bytes, data, length);
        return UCS_OK;
    }
    side->requests[index] =
        ucp_am_recv_data_nbx(side->worker, data, payload->buffer, payload->count, &payload->param);
    return UCS_INPROGRESS;
}

static void *send_one(side_t *side, uint64_t feature, unsigned index)
{
    const payload_t *out = &side->payloads[index];

    if (feature == UCP_FEATURE_TAG) {
        return ucp_tag_send_nbx(side->ep, out->buffer, out->count, 0, &out->param);
    }
    if (feature == UCP_FEATURE_STREAM) {
        return ucp_stream_send_nbx(side->ep, out->buffer, out->count, &out->param);
    }
    side->headers[index] = index;
    return ucp_am_send_nbx(side->ep, AM_ID, &side->headers[index], sizeof(index), out->buffer,
                           out->count, &out->param);
}

static void *receive_one(side_t *side, uint64_t feature, unsigned index)
{
    payload_t *in = &side->payloads[index];
    size_t length;

    if (feature == UCP_FEATURE_TAG) {
        return ucp_tag_recv_nbx(side->worker, in->buffer, in->count, 0, 0, &in->param);
    }
    in->param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    in->param.flags = UCP_STREAM_RECV_FLAG_WAITALL;
    return ucp_stream_recv_nbx(side->ep, in->buffer, in->count, &length, &in->param);
}

static void pass_messages(side_t *side, uint64_t feature, bool leads, unsigned count)
{
    side->arrived = 0;
    meet(side);
    for (unsigned i = 0; i < count && (leads || feature != UCP_FEATURE_AM); ++i) {
        side->requests[i] = leads ? send_one(side, feature, i) : receive_one(side, feature, i);
    }
    while (!leads && feature == UCP_FEATURE_AM && side->arrived < count) {
        wait_a_turn(side);
    }
    for (unsigned i = 0; i < count; ++i) {
        finish(side, side->requests[i]);
        side->requests[i] = NULL;
    }
}

/* Adds the local word to the remote one, and checks both. Each has the same pattern. */
static void add_words(side_t *side, const payload_t *local, uint64_t address, ucp_rkey_h rkey)
{
    uint64_t word, before;
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |
                                                       UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                       .datatype = ucp_dt_make_contig(sizeof(word)),
                                       .reply_buffer = &before};

    memcpy(&word, local->bytes, sizeof(word));
    finish(side, ucp_atomic_op_nbx(side->ep, UCP_ATOMIC_OP_ADD, &word, 1, address, rkey, &param));
    REQUIRE(before == 0);
}

/* The target's payloads are mapped. After a get, `local` has what they had. */
static void access_memory(side_t *side, uint64_t feature, bool leads, bool gets, unsigned count)
{
    for (unsigned i = 0; i < count; ++i) {
        const payload_t *local = &side->payloads[i];
        ucp_rkey_h rkey;
        size_t size;

        if (!leads) {
            REQUIRE(ucp_rkey_pack(side->context, local->memh, &side->key, &size) == UCS_OK);
        }
        meet(side);
        if (leads) {
            const uint64_t address = (uintptr_t)side->other->payloads[i].bytes;

            REQUIRE(ucp_ep_rkey_unpack(side->ep, side->other->key, &rkey) == UCS_OK);
            if (feature == UCP_FEATURE_AMO64) {
                add_words(side, local, address, rkey);
            } else if (gets) {
                finish(side, ucp_get_nbx(side->ep, local->buffer, local->count, address, rkey,
                                         &local->param));
            } else {
                finish(side, ucp_put_nbx(side->ep, local->buffer, local->count, address, rkey,
                                         &local->param));
            }
            finish(side, ucp_ep_flush_nbx(side->ep, &(ucp_request_param_t){0}));
            ucp_rkey_destroy(rkey);
        }
        meet(side);
        if (!leads) {
            ucp_rkey_buffer_release(side->key);
        }
    }
}

static uint64_t draw_feature(uint64_t *draws, uint64_t among)
{
    static const uint64_t features[] = {UCP_FEATURE_TAG, UCP_FEATURE_AM, UCP_FEATURE_STREAM,
                                        UCP_FEATURE_RMA, UCP_FEATURE_AMO64};
    uint64_t feature;

    do {
        feature = features[draw(draws, sizeof(features) / sizeof(*features))];
    } while (!(feature & among));
    return feature;
}

static void take_step(side_t *side)
{
    const uint64_t feature = draw_feature(&side->draws, program.features);
    const bool one_sided = feature & (UCP_FEATURE_RMA | UCP_FEATURE_AMO64);
    const bool leads = side == &sides[draw(&side->draws, 2)];
    const bool gets = feature == UCP_FEATURE_RMA && draw(&side->draws, 2);
    const unsigned count = 1 + draw(&side->draws, one_sided ? 3 : BURST);
    const size_t largest = 1 + draw_size(&side->draws, LARGEST / count);

    for (unsigned i = 0; i < count; ++i) {
        const size_t size =
            feature == UCP_FEATURE_AMO64 ? sizeof(uint64_t) : largest - draw(&side->draws, largest);
        const uint64_t pattern = draw(&side->draws, UINT32_MAX);
        uint64_t own_draws = pattern + leads;
        const layout_t layout = (layout_t)draw(&own_draws, one_sided ? RMA_LAYOUTS : LAYOUTS);
        const bool mapped = (one_sided && !leads) || draw(&own_draws, 3) == 0;

        payload_open(&side->payloads[i], size, pattern, layout, mapped ? side->context : NULL,
                     one_sided && !leads ? 0 : draw(&own_draws, 64));
        if (leads != gets) {
            payload_fill(&side->payloads[i]);
        }
    }
    if (one_sided) {
        access_memory(side, feature, leads, gets, count);
    } else {
        pass_messages(side, feature, leads, count);
    }
    for (unsigned i = 0; i < count; ++i) {
        payload_verify_and_close(&side->payloads[i], side->context);
    }
}

static void create_ep(side_t *side, ucp_ep_params_t params)
{
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = program.peer_errors ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE;
    params.err_handler = (ucp_err_handler_t){count_error, &side->errors};
    REQUIRE(ucp_ep_create(side->worker, &params, &side->ep) == UCS_OK);
}

static void on_request(ucp_conn_request_h request, void *side)
{
    create_ep(side, (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                                      .conn_request = request});
}

static void listen_for_client(side_t *side)
{
    const char *ip = getenv("CHIME_TEST_ADDRESS");
    const struct sockaddr_in at = {AF_INET, 0, {inet_addr(ip != NULL ? ip : "127.0.0.1")}, {0}};
    const ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                        UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                          .sockaddr = {(const struct sockaddr *)&at, sizeof(at)},
                                          .conn_handler = {on_request, side}};
    ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    ucp_listener_h listener;

    REQUIRE(ucp_listener_create(side->worker, &params, &listener) == UCS_OK);
    REQUIRE(ucp_listener_query(listener, &attr) == UCS_OK);
    side->listening = attr.sockaddr;
    meet(side);
    while (side->ep == NULL) {
        wait_a_turn(side);
    }
    meet(side);
    ucp_listener_destroy(listener);
}

static void connect_sides(side_t *side)
{
    if (!program.by_listener) {
        create_ep(side, (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                          .address = side->other->address});
    } else if (side == sides) {
        listen_for_client(side);
    } else {
        meet(side);
        create_ep(side, (ucp_ep_params_t){
                            .field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
                            .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                            .sockaddr = {(const struct sockaddr *)&side->other->listening,
                                         sizeof(struct sockaddr_in)}});
        /* Keys fit an endpoint only once it has its final lanes. */
        finish(side, ucp_ep_flush_nbx(side->ep, &(ucp_request_param_t){0}));
        meet(side);
    }
}

static pthread_barrier_t before_closing;

static void *run_side(void *arg)
{
    side_t *side = arg;

    connect_sides(side);
    for (unsigned step = 0; step < STEPS; ++step) {
        take_step(side);
    }
    finish(side, ucp_ep_flush_nbx(side->ep, &(ucp_request_param_t){0}));
    REQUIRE(side->errors == 0);
    meet(side);
    /* With no progress in between: UCP logs an error if it has seen the other's close before ours.
     */
    pthread_barrier_wait(&before_closing);
    outcome_of(side, ucp_ep_close_nbx(side->ep, &(ucp_request_param_t){0}));
    meet(side);
    return NULL;
}

static void open_side(side_t *side, uint64_t draws)
{
    const ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                          UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                          UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                            .id = AM_ID,
                                            .cb = on_active_message,
                                            .arg = side};
    size_t length;

    *side = (side_t){.other = &sides[side == sides], .draws = draws};
    side->context =
        open_context(program.features | (program.waiting != BY_POLLING ? UCP_FEATURE_WAKEUP : 0));
    REQUIRE(
        ucp_worker_create(side->context,
                          &(ucp_worker_params_t){.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                                 .thread_mode = UCS_THREAD_MODE_SERIALIZED},
                          &side->worker) == UCS_OK);
    REQUIRE(ucp_worker_get_address(side->worker, &side->address, &length) == UCS_OK);
    if (program.features & UCP_FEATURE_AM) {
        REQUIRE(ucp_worker_set_am_recv_handler(side->worker, &handler) == UCS_OK);
    }
}

static void run(uint64_t seed, bool by_listener)
{
    uint64_t draws = seed;
    pthread_t thread;

    program.peer_errors = draw(&draws, 2);
    program.features = 0;
    for (uint64_t count = 1 + draw(&draws, 4); count > 0; --count) {
        /* In peer-error mode UCP does not emulate atomics, over tcp or chime. */
        program.features |=
            draw_feature(&draws, program.peer_errors ? ~(uint64_t)UCP_FEATURE_AMO64 : UINT64_MAX);
    }
    program.by_listener = draw(&draws, 2) || by_listener;
    program.waiting = (waiting_t)draw(&draws, BY_DESCRIPTOR + 1);
    printf("seed %lu: features %#lx, peer errors %d, listener %d, waiting %d\n", seed,
           program.features, program.peer_errors, program.by_listener, program.waiting);
    fflush(stdout);

    alarm(4 * (unsigned)HANG);
    open_side(&sides[0], draws);
    open_side(&sides[1], draws);
    REQUIRE(pthread_create(&thread, NULL, run_side, &sides[1]) == 0);
    run_side(&sides[0]);
    pthread_join(thread, NULL);
    for (side_t *side = sides; side < sides + 2; ++side) {
        ucp_worker_release_address(side->worker, side->address);
        ucp_worker_destroy(side->worker);
        ucp_cleanup(side->context);
    }
}

int main(int argc, char **argv)
{
    uint64_t first, count;

    REQUIRE(argc >= 3);
    pthread_barrier_init(&before_closing, NULL, 2);
    first = strtoul(argv[1], NULL, 0);
    count = strtoul(argv[2], NULL, 0);
    for (uint64_t seed = first; seed < first + count; ++seed) {
        run(seed, argc > 3);
    }
    printf("%lu seeds verified\n", count);
    return 0;
}
