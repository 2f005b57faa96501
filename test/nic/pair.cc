/* SPDX-License-Identifier: BSD-3-Clause */
/* What both kinds of Pair share, and the kind that a back end drives. */
#include "pair.h"

uint32_t Request::length() const
{
    uint32_t sum = 0;

    for (const ibv_sge &sge : sges) {
        sum += sge.length;
    }
    return sum;
}

ibv_sge Region::sge(size_t offset, uint32_t length) const
{
    return {reinterpret_cast<uintptr_t>(bytes + offset), length, mr.lkey};
}

Pair::Pair()
{
    static chime_pages_t pages[2];

    for (End end : ENDS) {
        if (pages[end].address == nullptr) {
            must(chime_pages_alloc(&pages[end], Region::SIZE), "allocate memory");
        }
        regions[end] = {static_cast<uint8_t *>(pages[end].address), {}};
    }
}

unsigned Pair::full_access()
{
    return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
           (soft_device().attr.atomic_cap != IBV_ATOMIC_NONE ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

void Pair::connect(const std::function<void(ibv_qp_attr &)> &edit_attr)
{
    auto qp_of = [&](End end) {
        return Connection::Qp{number(end), [&, end](ibv_qp_attr attr, int mask) {
                                  if (edit_attr) {
                                      edit_attr(attr);
                                  }
                                  return modify(end, attr, mask);
                              }};
    };

    connection = std::make_unique<Connection>(qp_of(SENDER), qp_of(RECEIVER));
}

BackendPair::BackendPair(chime_backend_t backend, chime_push_t push)
{
    chime_reason_t why_not;

    must(chime_nic_open(&soft_device(), backend, push, &why_not, &nic), "open the NIC");
    path = nic->ops->data_path;
    qp_attr.port = 1;
    qp_attr.send_depth = MIN(SEND_DEPTH, chime_pow2_down(nic->caps.max_send_depth));
    qp_attr.recv_depth = MIN(RECV_DEPTH, chime_pow2_down(nic->caps.max_recv_depth));
    cq_entries = MIN(CQ_ENTRIES, nic->caps.max_cq_entries);

    for (Region &region : regions) {
        must(chime_mr_open(nic, region.bytes, Region::SIZE, full_access(), 0, &region.mr),
             "register memory");
    }
    must(nic->ops->channel_create(nic, &channel), "create a channel");
    for (End end : ENDS) {
        must(chime_cq_open(nic, &channel, cq_entries, &cqs[end]), "create a CQ");
        qps[end] = open_qp(cqs[end]);
    }
}

BackendPair::~BackendPair()
{
    connection.reset();
    for (End end : ENDS) {
        chime_qp_stop(qps[end]);
        chime_qp_free(qps[end]);
        chime_cq_close(cqs[end]);
        nic->ops->mr_deregister(nic, &regions[end].mr);
    }
    nic->ops->channel_destroy(&channel);
    chime_nic_close(nic);
}

chime_qp_t *BackendPair::open_qp(chime_cq_t *cq)
{
    auto on_fault = [](chime_qp_t *qp, ibv_event_type) {
        static_cast<BackendPair *>(qp->owner)->faulted.push_back(qp);
    };
    chime_qp_t *qp = nullptr;

    must(chime_qp_open(cq, &qp_attr, this, on_fault, &qp), "create a QP");
    return qp;
}

chime_qp_t *BackendPair::replace_qp(End end, const std::function<void()> &between)
{
    chime_qp_t *stopped = qps[end];

    connection.reset();
    chime_qp_stop(stopped);
    between();
    qps[end] = open_qp(cqs[end]);
    return stopped;
}

void BackendPair::send(const std::vector<Request> &chain)
{
    for (const Request &request : chain) {
        if (!request.is_inline) {
            path->post_gather(qps[SENDER], &request.wr, request.sges.data(), request.sges.size());
            continue;
        }

        /* A copy that is spoiled at once, as a caller may do. */
        char copy[CHIME_MAX_INLINE];
        size_t word_bytes = request.word_count * sizeof(uint64_t);
        chime_inline_t data{request.word_count,
                            {},
                            copy + word_bytes,
                            static_cast<unsigned>(request.length() - word_bytes)};

        for (const ibv_sge &sge : request.sges) {
            memcpy(copy, reinterpret_cast<const void *>(sge.addr), sge.length);
        }
        memcpy(data.words, copy, word_bytes);
        memset(copy, 0, word_bytes);
        path->post_inline(qps[SENDER], &request.wr, &data);
        explicit_bzero(copy, sizeof(copy));
    }
    /* After a post that rang, this must add no doorbell. */
    if ((chain.back().wr.flags & CHIME_WR_MORE) || qps[SENDER]->sends_posted % 2 == 0) {
        path->send_ring(qps[SENDER]);
    }
}

void BackendPair::receive(const std::vector<ibv_sge> &buffers)
{
    for (const ibv_sge &sge : buffers) {
        path->post_recv(qps[RECEIVER], reinterpret_cast<void *>(sge.addr), sge.length, sge.lkey);
    }
    path->recv_ring(qps[RECEIVER]);
}

std::vector<Completion> BackendPair::poll(End end)
{
    std::vector<Completion> found;
    Completion next{};

    path->poll_begin(cqs[end]);
    while ((next.kind = path->poll(cqs[end], &next.cqe)) != CHIME_CQE_NONE) {
        next.sends_done = next.cqe.qp->sends_done;
        found.push_back(next);
    }
    if (!found.empty()) {
        path->poll_end(cqs[end]);
    }
    return found;
}

bool BackendPair::arm(End end)
{
    return nic->ops->cq_arm(cqs[end]);
}

std::optional<End> BackendPair::take_event()
{
    chime_cq_t *cq = nic->ops->channel_next(&channel);

    if (cq == nullptr) {
        return {};
    }
    return cq == cqs[SENDER] ? SENDER : RECEIVER;
}

uint32_t BackendPair::number(End end) const
{
    return qps[end]->number;
}

int BackendPair::modify(End end, const ibv_qp_attr &attr, int mask)
{
    return nic->ops->qp_modify(qps[end], &attr, mask);
}
