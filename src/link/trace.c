/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/trace.h"

#include <inttypes.h>

static const chime_data_path_t *data_path_of(const chime_cq_t *cq)
{
    return cq->nic->ops->data_path;
}

static void trace_wqe(const chime_qp_t *qp, const chime_wr_t *wr, const char *source, size_t length)
{
    static const char *const opcodes[] = {[CHIME_WR_SEND] = "SEND",
                                          [CHIME_WR_WRITE] = "WRITE",
                                          [CHIME_WR_READ] = "READ",
                                          [CHIME_WR_FETCH_ADD] = "FETCH_ADD",
                                          [CHIME_WR_COMPARE_SWAP] = "COMPARE_SWAP"};

    chime_trace("QP %u WQE %u: %s %zu bytes %s, remote %#" PRIx64 " rkey %#x%s%s%s", qp->number,
                qp->sends_posted + 1, opcodes[wr->opcode], length, source, wr->remote_address,
                wr->rkey, (wr->flags & CHIME_WR_SIGNAL) ? ", signalled" : "",
                (wr->flags & CHIME_WR_FENCE) ? ", fenced" : "",
                (wr->flags & CHIME_WR_MORE) ? ", no doorbell" : "");
}

/* A NIC with no inline data gives its QPs slots, and so never comes here. */
static void post_inline(chime_qp_t *qp, const chime_wr_t *wr, const chime_inline_t *data)
{
    trace_wqe(qp, wr, "inline", chime_inline_length(data));
    data_path_of(qp->cq)->post_inline(qp, wr, data);
}

static void post_gather(chime_qp_t *qp, const chime_wr_t *wr, const struct ibv_sge *sges,
                        unsigned count)
{
    size_t length = 0;

    for (unsigned i = 0; i < count; ++i) {
        length += sges[i].length;
    }
    trace_wqe(qp, wr, "gathered", length);
    data_path_of(qp->cq)->post_gather(qp, wr, sges, count);
}

static void send_ring(chime_qp_t *qp)
{
    data_path_of(qp->cq)->send_ring(qp);
}

static void post_recv(chime_qp_t *qp, void *buffer, uint32_t length, uint32_t lkey)
{
    chime_trace("QP %u receive WQE: %u bytes at %p, lkey %#x", qp->number, length, buffer, lkey);
    data_path_of(qp->cq)->post_recv(qp, buffer, length, lkey);
}

static void recv_ring(chime_qp_t *qp)
{
    data_path_of(qp->cq)->recv_ring(qp);
}

static void poll_begin(chime_cq_t *cq)
{
    data_path_of(cq)->poll_begin(cq);
}

static chime_cqe_kind_t poll_one(chime_cq_t *cq, chime_cqe_t *cqe)
{
    const chime_cqe_kind_t kind = data_path_of(cq)->poll(cq, cqe);

    if (kind == CHIME_CQE_SENT) {
        chime_trace("QP %u CQE: done up to WQE %u", cqe->qp->number, cqe->qp->sends_done);
    } else if (kind == CHIME_CQE_RECEIVED) {
        chime_trace("QP %u CQE: received %u bytes", cqe->qp->number, cqe->length);
    } else if (kind == CHIME_CQE_FAILED) {
        chime_trace("QP %u CQE: %s (device code %#x)", cqe->qp->number,
                    ibv_wc_status_str(cqe->status), cqe->vendor_status);
    }
    return kind;
}

static void poll_end(chime_cq_t *cq)
{
    data_path_of(cq)->poll_end(cq);
}

const chime_data_path_t chime_traced_data_path = {.post_inline = post_inline,
                                                  .post_gather = post_gather,
                                                  .send_ring = send_ring,
                                                  .post_recv = post_recv,
                                                  .recv_ring = recv_ring,
                                                  .poll_begin = poll_begin,
                                                  .poll = poll_one,
                                                  .poll_end = poll_end};
