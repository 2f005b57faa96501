/* SPDX-License-Identifier: BSD-3-Clause */
#include "rig.h"

#include <chrono>
#include <cstdarg>
#include <sched.h>
#include <stdexcept>

namespace
{

constexpr uint32_t FIRST_PSN = 0xffff00; /* wraps soon */
constexpr int RESOLVE_MS = 2000;
constexpr chime_cm_qp_params_t QP_PARAMS = {8, 8, IBV_MTU_4096, {-1, -1, 0x12345}, 0};

void move_through(rdma_cm_id *id, const Connection::Qp &qp,
                  std::initializer_list<ibv_qp_state> states)
{
    for (ibv_qp_state state : states) {
        ibv_qp_attr attr;
        int mask;

        must(chime_cm_qp_attr(id, &QP_PARAMS, state, &attr, &mask), "get QP attributes");
        attr.sq_psn = attr.rq_psn = FIRST_PSN;
        must(qp.modify(attr, mask), "modify a QP");
    }
}

rdma_conn_param offer_of(const Connection::Qp &qp)
{
    rdma_conn_param offer{};

    offer.initiator_depth = QP_PARAMS.reads_out;
    offer.responder_resources = QP_PARAMS.reads_in;
    offer.retry_count = 7;
    offer.qp_num = qp.number;
    return offer;
}

void must_cm(int result, const char *what)
{
    must(result == 0 ? 0 : errno, what);
}

chime_device_t query_soft_device()
{
    ibv_device **list = chime_soft_nic_counter != nullptr ? ibv_get_device_list(nullptr) : nullptr;
    chime_device_t device;

    if (list == nullptr || list[0] == nullptr) {
        fail("these tests run under chime-run --soft-nic");
    }
    must(chime_device_query(list[0], AF_UNSPEC, &device), "query the device");
    ibv_free_device_list(list);
    return device;
}

} // namespace

std::string format(const char *pattern, ...)
{
    char text[512];
    va_list arguments;

    va_start(arguments, pattern);
    vsnprintf(text, sizeof(text), pattern, arguments); /* NOLINT: the analyzer misses va_start */
    va_end(arguments);
    return text;
}

void fail(const std::string &why)
{
    throw std::runtime_error(why);
}

void must(int error, const char *what)
{
    if (error != 0) {
        fail(format("cannot %s: %s", what, strerror(abs(error))));
    }
}

void wait_until(const char *what, const std::function<bool()> &done)
{
    auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);

    while (!done()) {
        if (std::chrono::steady_clock::now() > deadline) {
            fail(format("timed out waiting for %s", what));
        }
        sched_yield();
    }
}

const chime_device_t &soft_device()
{
    static const chime_device_t device = query_soft_device();

    return device;
}

uint64_t counter(const char *name)
{
    uint64_t value = 0;

    if (!chime_soft_nic_counter(soft_device().name, name, &value)) {
        fail(format("the soft NIC has no counter %s", name));
    }
    return value;
}

bool soft_nic_has(const std::string &option)
{
    const char *setting = getenv("CHIME_SOFT_NIC");

    return setting != nullptr &&
           format(",%s,", setting).find("," + option + ",") != std::string::npos;
}

std::vector<chime_soft_nic_area> soft_memory(uint32_t qp_number, chime_soft_nic_queue queue)
{
    std::vector<chime_soft_nic_area> list(16);

    list.resize(chime_soft_nic_memory(qp_number, queue, list.data(), list.size()));
    return list;
}

rdma_cm_event Connection::next_event()
{
    rdma_cm_event *event = nullptr;

    wait_until("rdma_cm", [&] { return rdma_get_cm_event(listener.channel, &event) == 0; });
    rdma_cm_event copy = *event;
    rdma_ack_cm_event(event);
    if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        passive_id = copy.id;
    }
    return copy;
}

void Connection::expect_event(rdma_cm_event_type type)
{
    rdma_cm_event event = next_event();

    if (event.event != type) {
        fail(format("expected %s, got %s with status %d", rdma_event_str(type),
                    rdma_event_str(event.event), event.status));
    }
}

Connection::Connection(const Qp &active, const Qp &passive)
{
    chime_sockaddr_t source = soft_device().ports[0].address;
    in6_addr ip = chime_sockaddr_ip(&source);
    rdma_conn_param request = offer_of(active), reply = offer_of(passive);

    must(chime_listener_open(&listener, soft_device().name, &source), "listen");
    chime_sockaddr_t target = chime_sockaddr_make(&ip, listener.port, source.v6.sin6_scope_id);

    must_cm(rdma_create_id(listener.channel, &active_id, nullptr, RDMA_PS_TCP), "create an id");
    must_cm(rdma_resolve_addr(active_id, &source.any, &target.any, RESOLVE_MS), "resolve");
    expect_event(RDMA_CM_EVENT_ADDR_RESOLVED);
    must_cm(rdma_resolve_route(active_id, RESOLVE_MS), "find a route");
    expect_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
    move_through(active_id, active, {IBV_QPS_INIT});
    must_cm(rdma_connect(active_id, &request), "connect");

    expect_event(RDMA_CM_EVENT_CONNECT_REQUEST);
    move_through(passive_id, passive, {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS});
    must_cm(rdma_accept(passive_id, &reply), "accept");

    if (soft_device().protocol == CHIME_PROTOCOL_ROCE) {
        expect_event(RDMA_CM_EVENT_CONNECT_RESPONSE);
        move_through(active_id, active, {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS});
        must_cm(rdma_establish(active_id), "establish");
    } else {
        expect_event(RDMA_CM_EVENT_ESTABLISHED);
    }
    expect_event(RDMA_CM_EVENT_ESTABLISHED);
}

Connection::~Connection()
{
    rdma_destroy_id(active_id);
    rdma_destroy_id(passive_id);
    chime_listener_close(&listener);
}
