/* SPDX-License-Identifier: BSD-3-Clause */
/* The Pair that the vendor's provider drives. */
#include "pair.h"

#include <fcntl.h>
#include <malloc.h>

namespace
{

template <typename Object> Object *made(Object *object, const char *what)
{
    if (object == nullptr) {
        fail(format("the provider cannot %s: %s", what, strerror(errno)));
    }
    return object;
}

ibv_send_wr translate(const Request &request)
{
    const chime_wr_t &wr = request.wr;
    ibv_send_wr out{};

    out.sg_list = const_cast<ibv_sge *>(request.sges.data());
    out.num_sge = request.sges.size();
    out.send_flags = (request.is_inline ? IBV_SEND_INLINE : 0) |
                     (wr.flags & CHIME_WR_SIGNAL ? IBV_SEND_SIGNALED : 0) |
                     (wr.flags & CHIME_WR_FENCE ? IBV_SEND_FENCE : 0);

    switch (wr.opcode) {
    case CHIME_WR_SEND:
        out.opcode = IBV_WR_SEND;
        break;
    case CHIME_WR_WRITE:
        out.opcode = IBV_WR_RDMA_WRITE;
        out.wr.rdma = {wr.remote_address, wr.rkey};
        break;
    case CHIME_WR_READ:
        out.opcode = IBV_WR_RDMA_READ;
        out.wr.rdma = {wr.remote_address, wr.rkey};
        break;
    case CHIME_WR_FETCH_ADD:
        out.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
        out.wr.atomic = {wr.remote_address, wr.operand, 0, wr.rkey};
        break;
    case CHIME_WR_COMPARE_SWAP:
        out.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
        out.wr.atomic = {wr.remote_address, wr.compare, wr.operand, wr.rkey};
        break;
    }
    return out;
}

Completion translate(const ibv_wc &wc)
{
    Completion out{};

    if (wc.status != IBV_WC_SUCCESS) {
        out.kind = CHIME_CQE_FAILED;
        out.cqe.status = wc.status;
        out.cqe.vendor_status = wc.vendor_err;
    } else if (wc.opcode & IBV_WC_RECV) {
        out.kind = CHIME_CQE_RECEIVED;
        out.cqe.length = wc.byte_len;
    } else {
        out.kind = CHIME_CQE_SENT;
        out.sends_done = wc.wr_id;
    }
    return out;
}

template <typename WorkRequest> WorkRequest *link(std::vector<WorkRequest> &chain)
{
    for (size_t i = 1; i < chain.size(); ++i) {
        chain[i - 1].next = &chain[i];
    }
    return chain.data();
}

} // namespace

ProviderSizes ProviderSizes::like(const BackendPair &pair)
{
    return {{pair.qp_attr.send_depth, pair.qp_attr.recv_depth, pair.nic->caps.max_sge, 1,
             pair.qps[SENDER]->max_inline},
            static_cast<int>(pair.cq_entries)};
}

ProviderPair::ProviderPair(const ProviderSizes &sizes)
    : context(made(chime_device_open_verbs(&soft_device()), "open the device")),
      pd(made(ibv_alloc_pd(context), "allocate a PD")),
      channel(made(ibv_create_comp_channel(context), "create a channel"))
{
    fcntl(channel->fd, F_SETFL, O_NONBLOCK);
    for (End end : ENDS) {
        mrs[end] = made((ibv_reg_mr)(pd, regions[end].bytes, Region::SIZE, full_access()),
                        "register memory");
        regions[end].mr = {mrs[end]->lkey, mrs[end]->rkey, 0};
    }
    for (End end : ENDS) {
        ibv_qp_init_attr init{};

        cqs[end] =
            made(ibv_create_cq(context, sizes.cq_entries, nullptr, channel, 0), "create a CQ");
        init.send_cq = init.recv_cq = cqs[end];
        init.cap = sizes.cap;
        init.qp_type = IBV_QPT_RC;
        /* Some take their rings from the heap uncleared. This has it give zeros. */
        mallopt(M_PERTURB, UINT8_MAX);
        qps[end] = made(ibv_create_qp(pd, &init), "create a QP");
        mallopt(M_PERTURB, 0);
    }
}

ProviderPair::~ProviderPair()
{
    connection.reset();
    for (End end : ENDS) {
        ibv_destroy_qp(qps[end]);
        ibv_destroy_cq(cqs[end]);
        ibv_dereg_mr(mrs[end]);
    }
    ibv_destroy_comp_channel(channel);
    ibv_dealloc_pd(pd);
    ibv_close_device(context);
}

void ProviderPair::send(const std::vector<Request> &chain)
{
    std::vector<ibv_send_wr> wrs;
    ibv_send_wr *refused;

    for (const Request &request : chain) {
        wrs.push_back(translate(request));
        wrs.back().wr_id = ++sends_posted;
    }
    must(ibv_post_send(qps[SENDER], link(wrs), &refused), "post a send");
}

void ProviderPair::receive(const std::vector<ibv_sge> &buffers)
{
    std::vector<ibv_recv_wr> wrs;
    ibv_recv_wr *refused;

    wrs.reserve(buffers.size());
    for (const ibv_sge &sge : buffers) {
        wrs.push_back({0, nullptr, const_cast<ibv_sge *>(&sge), 1});
    }
    must(ibv_post_recv(qps[RECEIVER], link(wrs), &refused), "post a receive");
}

std::vector<Completion> ProviderPair::poll(End end)
{
    std::vector<Completion> found;
    ibv_wc wcs[CQ_ENTRIES];
    int count = ibv_poll_cq(cqs[end], CQ_ENTRIES, wcs);

    must(MIN(count, 0), "poll a CQ");
    found.reserve(count);
    for (int i = 0; i < count; ++i) {
        found.push_back(translate(wcs[i]));
    }
    return found;
}

bool ProviderPair::arm(End end)
{
    must(ibv_req_notify_cq(cqs[end], 0), "arm a CQ");
    return true;
}

std::optional<End> ProviderPair::take_event()
{
    ibv_cq *cq;
    void *unused;

    if (ibv_get_cq_event(channel, &cq, &unused) != 0) {
        return {};
    }
    ibv_ack_cq_events(cq, 1);
    return cq == cqs[SENDER] ? SENDER : RECEIVER;
}

uint32_t ProviderPair::number(End end) const
{
    return qps[end]->qp_num;
}

int ProviderPair::modify(End end, const ibv_qp_attr &attr, int mask)
{
    ibv_qp_attr copy = attr;

    return ibv_modify_qp(qps[end], &copy, mask);
}
