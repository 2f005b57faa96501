/* SPDX-License-Identifier: BSD-3-Clause */
/* The data path through libibverbs. Work requests are chained and completions fetched in batches.
 */
#ifndef CHIME_NIC_VERBS_DATA_PATH_H
#define CHIME_NIC_VERBS_DATA_PATH_H

#include "base/copy.h"
#include "nic/qp_table.h"

#include <endian.h>
#include <sched.h>

#define VERBS_BATCH      16
#define VERBS_MAX_INLINE 128

/* A send that waits for its doorbell, with a copy of all that the caller may reuse by then. */
typedef struct {
    struct ibv_send_wr wr;
    struct ibv_sge sges[CHIME_MAX_SGE];
    char data[VERBS_MAX_INLINE];
} verbs_send_t;

typedef struct {
    chime_qp_t base;
    struct ibv_qp *verbs;
    enum ibv_qp_state best_state; /* the furthest that it has come towards RTS */

    /* siw completes a SEND or a WRITE when it has left, even ahead of earlier READs. */
    bool reads_lag;
    bool reading; /* only where they lag: last_read has not completed */
    uint32_t last_read;
    uint32_t overtaker; /* the newest that completed meanwhile */

    /*
     * siw lends TCP the pages of an unsignalled WQE, and TCP reads them after later WQEs have
     * completed. It copies those of a signalled one, so there this has IBV_SEND_SIGNALED.
     */
    unsigned gather_flags;

    unsigned send_count;
    unsigned recv_count;
    struct ibv_recv_wr recvs[VERBS_BATCH]; /* chained */
    struct ibv_sge recv_sges[VERBS_BATCH];
    verbs_send_t sends[VERBS_BATCH];
} verbs_qp_t;

typedef struct {
    chime_cq_t base;
    struct ibv_cq *verbs;

    /* Held around the provider's calls on the CQ, and never while a QP is flushed or destroyed. */
    pthread_spinlock_t lock;

    /* Under that lock. */
    unsigned barred;     /* only the thread that stops a QP may poll the provider */
    unsigned kept_count; /* what it has fetched for the polling thread */
    unsigned kept_first;
    unsigned kept_room;
    struct ibv_wc *kept;

    const struct ibv_wc *next;
    const struct ibv_wc *end;
    bool may_have_more;
    struct ibv_wc fetched[VERBS_BATCH];

    pthread_mutex_t stop_lock; /* lets one thread at a time bar the CQ */
} verbs_cq_t;

extern const chime_nic_ops_t chime_verbs_ops;
extern const chime_datagram_ops_t chime_verbs_datagram_ops;

struct ibv_pd *chime_verbs_pd(chime_nic_t *nic);

void chime_verbs_qp_stop(chime_qp_t *base);

/* Under the lock of a CQ that is barred or has kept some. Returns how many are in cq->fetched. */
int chime_verbs_take_kept(verbs_cq_t *cq);

/* The provider refused a post, which it does only to a QP that has failed. */
void chime_verbs_refused(chime_qp_t *qp, int error);

CHIME_INLINE verbs_qp_t *verbs_qp(chime_qp_t *qp)
{
    return (verbs_qp_t *)qp;
}

CHIME_INLINE verbs_cq_t *verbs_cq(chime_cq_t *cq)
{
    return (verbs_cq_t *)cq;
}

CHIME_INLINE void verbs_send_ring(chime_qp_t *base)
{
    verbs_qp_t *qp = verbs_qp(base);
    struct ibv_send_wr *refused;
    int error;

    if (qp->send_count == 0) {
        return;
    }
    qp->sends[qp->send_count - 1].wr.next = NULL;
    qp->send_count = 0;
    error = ibv_post_send(qp->verbs, &qp->sends[0].wr, &refused);
    if (chime_unlikely(error != 0)) {
        chime_verbs_refused(base, error);
    }
}

CHIME_INLINE enum ibv_wr_opcode verbs_opcode(const chime_wr_t *wr)
{
    switch (wr->opcode) {
    case CHIME_WR_SEND:
        return IBV_WR_SEND;
    case CHIME_WR_WRITE:
        return IBV_WR_RDMA_WRITE;
    case CHIME_WR_READ:
        return IBV_WR_RDMA_READ;
    case CHIME_WR_FETCH_ADD:
        return IBV_WR_ATOMIC_FETCH_AND_ADD;
    default:
        return IBV_WR_ATOMIC_CMP_AND_SWP;
    }
}

/* Completes the next send, whose SGEs are filled. */
CHIME_INLINE void verbs_commit(verbs_qp_t *qp, const chime_wr_t *wr, unsigned sge_count,
                               unsigned flags)
{
    verbs_send_t *send = &qp->sends[qp->send_count++];
    struct ibv_send_wr *out = &send->wr;

    out->wr_id = ++qp->base.sends_posted;
    out->next = &send[1].wr;
    out->num_sge = (int)sge_count;
    out->opcode = verbs_opcode(wr);
    out->send_flags = flags | ((wr->flags & CHIME_WR_SIGNAL) ? IBV_SEND_SIGNALED : 0) |
                      ((wr->flags & CHIME_WR_FENCE) ? IBV_SEND_FENCE : 0);

    if (wr->opcode == CHIME_WR_READ && chime_unlikely(qp->reads_lag)) {
        out->send_flags |= IBV_SEND_SIGNALED;
        qp->reading = true;
        qp->last_read = qp->overtaker = out->wr_id;
    }

    if (wr->opcode == CHIME_WR_WRITE || wr->opcode == CHIME_WR_READ) {
        out->wr.rdma.remote_addr = wr->remote_address;
        out->wr.rdma.rkey = wr->rkey;
    } else if (wr->opcode != CHIME_WR_SEND) {
        out->wr.atomic.remote_addr = wr->remote_address;
        out->wr.atomic.rkey = wr->rkey;
        out->wr.atomic.compare_add = wr->opcode == CHIME_WR_FETCH_ADD ? wr->operand : wr->compare;
        out->wr.atomic.swap = wr->opcode == CHIME_WR_FETCH_ADD ? 0 : wr->operand;
    }

    if (!(wr->flags & CHIME_WR_MORE) || qp->send_count == VERBS_BATCH) {
        verbs_send_ring(&qp->base);
    }
}

/* Gathers the data here: a provider's loop over a second SGE costs more than the copy. */
CHIME_INLINE void verbs_post_inline(chime_qp_t *base, const chime_wr_t *wr,
                                    const chime_inline_t *data)
{
    verbs_qp_t *qp = verbs_qp(base);
    verbs_send_t *send = &qp->sends[qp->send_count];
    unsigned length = chime_inline_length(data);

    chime_inline_copy(send->data, data);
    send->sges[0] = (struct ibv_sge){.addr = (uintptr_t)send->data, .length = length};
    verbs_commit(qp, wr, length != 0, IBV_SEND_INLINE);
}

CHIME_INLINE void verbs_post_gather(chime_qp_t *base, const chime_wr_t *wr,
                                    const struct ibv_sge *sges, unsigned count)
{
    verbs_qp_t *qp = verbs_qp(base);

    for (unsigned i = 0; i < count; ++i) {
        qp->sends[qp->send_count].sges[i] = sges[i];
    }
    verbs_commit(qp, wr, count, qp->gather_flags);
}

CHIME_INLINE void verbs_recv_ring(chime_qp_t *base)
{
    verbs_qp_t *qp = verbs_qp(base);
    struct ibv_recv_wr *last, *refused;
    int error;

    if (qp->recv_count == 0) {
        return;
    }
    last = &qp->recvs[qp->recv_count - 1];
    last->next = NULL;
    qp->recv_count = 0;
    error = ibv_post_recv(qp->verbs, qp->recvs, &refused);
    last->next = last + 1;
    if (chime_unlikely(error != 0)) {
        chime_verbs_refused(base, error);
    }
}

CHIME_INLINE void verbs_post_recv(chime_qp_t *base, void *buffer, uint32_t length, uint32_t lkey)
{
    verbs_qp_t *qp = verbs_qp(base);

    qp->recv_sges[qp->recv_count++] = (struct ibv_sge){(uintptr_t)buffer, length, lkey};
    if (qp->recv_count == VERBS_BATCH) {
        verbs_recv_ring(base);
    }
}

CHIME_INLINE void verbs_poll_begin(chime_cq_t *cq)
{
    verbs_cq(cq)->may_have_more = true;
}

CHIME_INLINE void verbs_lock(verbs_cq_t *cq)
{
    while (chime_unlikely(pthread_spin_trylock(&cq->lock) != 0)) {
        sched_yield();
    }
}

CHIME_INLINE void verbs_unlock(verbs_cq_t *cq)
{
    pthread_spin_unlock(&cq->lock);
}

/* Under the CQ's lock, once the last batch is used up. Returns whether there is another. */
CHIME_INLINE bool verbs_refill(verbs_cq_t *cq)
{
    int count = chime_unlikely((cq->barred | cq->kept_count) != 0)
                    ? chime_verbs_take_kept(cq)
                    : ibv_poll_cq(cq->verbs, VERBS_BATCH, cq->fetched);

    if (count <= 0) {
        return false;
    }
    cq->may_have_more = count == VERBS_BATCH;
    cq->next = cq->fetched;
    cq->end = cq->fetched + count;
    return true;
}

/* Returns whether a completion is at hand. */
CHIME_INLINE bool verbs_fetch(verbs_cq_t *cq)
{
    bool found;

    if (cq->next != cq->end) {
        return true;
    }
    if (!cq->may_have_more) {
        return false;
    }

    verbs_lock(cq);
    found = verbs_refill(cq);
    verbs_unlock(cq);
    return found;
}

/* A READ's completion vouches for all before it. Any other waits for the READs in flight. */
CHIME_INLINE uint32_t verbs_done_in_order(verbs_qp_t *qp, const struct ibv_wc *wc)
{
    uint32_t number = wc->wr_id;

    if (wc->opcode != IBV_WC_RDMA_READ) {
        qp->overtaker = (int32_t)(number - qp->last_read) > 0 ? number : qp->overtaker;
        return qp->base.sends_done;
    }
    qp->reading = number != qp->last_read;
    return qp->reading ? number : qp->overtaker;
}

CHIME_INLINE chime_cqe_kind_t verbs_poll(chime_cq_t *base, chime_cqe_t *cqe)
{
    verbs_cq_t *cq = verbs_cq(base);
    const struct ibv_wc *wc;

    do {
        if (!verbs_fetch(cq)) {
            return CHIME_CQE_NONE;
        }
        wc = cq->next++;
        cqe->qp = chime_cq_find_qp(base, wc->qp_num);
    } while (chime_unlikely(cqe->qp == NULL));

    if (chime_unlikely(wc->status != IBV_WC_SUCCESS)) {
        cqe->status = wc->status;
        cqe->vendor_status = wc->vendor_err;
        return CHIME_CQE_FAILED;
    }
    if (!(wc->opcode & IBV_WC_RECV)) {
        verbs_qp_t *qp = verbs_qp(cqe->qp);

        qp->base.sends_done = chime_unlikely(qp->reading) ? verbs_done_in_order(qp, wc) : wc->wr_id;
        return CHIME_CQE_SENT;
    }
    cqe->length = wc->byte_len;
    return CHIME_CQE_RECEIVED;
}

CHIME_INLINE void verbs_poll_end(chime_cq_t *cq)
{
}

static const chime_data_path_t chime_verbs_data_path = {
    .always_inlines = false,
    .post_inline = verbs_post_inline,
    .post_gather = verbs_post_gather,
    .send_ring = verbs_send_ring,
    .post_recv = verbs_post_recv,
    .recv_ring = verbs_recv_ring,
    .poll_begin = verbs_poll_begin,
    .poll = verbs_poll,
    .poll_end = verbs_poll_end,
};

#endif
