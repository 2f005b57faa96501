/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Destroys a QP while another thread polls its CQ, and never makes that thread wait. Where a poll
 * could meet the freed QP, the polling thread is barred from the provider's CQ. The stopping thread
 * then fetches the completions whenever that is safe, and keeps them for it.
 */
#include "nic/verbs/data_path.h"

#include "base/bits.h"
#include "nic/report.h"

#include <time.h>

#define DRAIN_SECONDS    2
#define TOO_LONG_TO_PUSH (1U << 16)

/* No other work request has these ids. */
enum marker {
    RECV_MARKER = 1,
    SEND_MARKER = 2,
};
#define MARKER_ID(marker) ((uint64_t)(marker) << 32)

int chime_verbs_take_kept(verbs_cq_t *cq)
{
    unsigned count = MIN(cq->kept_count, VERBS_BATCH);

    memcpy(cq->fetched, cq->kept + cq->kept_first, count * sizeof(*cq->kept));
    cq->kept_first += count;
    cq->kept_count -= count;
    if (count < VERBS_BATCH && !cq->barred) {
        int fresh = ibv_poll_cq(cq->verbs, VERBS_BATCH - count, cq->fetched + count);

        count += MAX(fresh, 0);
    }
    return count;
}

static void set_bar(verbs_cq_t *cq, bool barred)
{
    verbs_lock(cq);
    cq->barred = barred;
    verbs_unlock(cq);
}

/* Fetches a batch and keeps all but the flushes of `qp`, whose markers it adds to `seen`. */
static int keep_batch(verbs_cq_t *cq, const verbs_qp_t *qp, unsigned *seen)
{
    struct ibv_wc batch[VERBS_BATCH];
    int count = 0;

    verbs_lock(cq);
    if (cq->kept_first != 0) {
        memmove(cq->kept, cq->kept + cq->kept_first, cq->kept_count * sizeof(*cq->kept));
        cq->kept_first = 0;
    }
    if (cq->kept_count + VERBS_BATCH <= cq->kept_room) {
        count = ibv_poll_cq(cq->verbs, VERBS_BATCH, batch);
    }
    for (int i = 0; i < count; ++i) {
        if (batch[i].qp_num == qp->base.number && batch[i].status == IBV_WC_WR_FLUSH_ERR) {
            *seen |= batch[i].wr_id >> 32;
        } else {
            cq->kept[cq->kept_count++] = batch[i];
        }
    }
    verbs_unlock(cq);
    return count;
}

/* Keeps all that the CQ holds now. Traffic that goes on cannot prolong it. */
static void keep_all(verbs_cq_t *cq, const verbs_qp_t *qp)
{
    unsigned seen = 0;

    for (unsigned total = 0; total < cq->kept_room; total += VERBS_BATCH) {
        if (keep_batch(cq, qp, &seen) < VERBS_BATCH) {
            break;
        }
    }
}

/* Returns the markers that are still to be posted, because their queue is full. */
static unsigned post_markers(struct ibv_qp *qp, unsigned markers)
{
    /* Flushed unread. qedr's provider would push a short one, through the polling thread's window.
     */
    struct ibv_sge unread = {.length = TOO_LONG_TO_PUSH};
    struct ibv_send_wr *bad_send, send = {.wr_id = MARKER_ID(SEND_MARKER),
                                          .sg_list = &unread,
                                          .num_sge = 1,
                                          .opcode = IBV_WR_SEND};
    struct ibv_recv_wr recv = {.wr_id = MARKER_ID(RECV_MARKER)}, *bad_recv;

    if ((markers & SEND_MARKER) && ibv_post_send(qp, &send, &bad_send) == 0) {
        markers &= ~SEND_MARKER;
    }
    if ((markers & RECV_MARKER) && ibv_post_recv(qp, &recv, &bad_recv) == 0) {
        markers &= ~RECV_MARKER;
    }
    return markers;
}

/* Flushes the QP. Returns whether the provider's CQ has seen the last of it. */
static bool drain(verbs_cq_t *cq, verbs_qp_t *qp)
{
    bool iwarp = cq->base.nic->device.protocol == CHIME_PROTOCOL_IWARP;
    /* On RoCE the firmware has the receive queue from RTR on, and the send queue from RTS on. */
    unsigned awaited = (iwarp || qp->best_state >= IBV_QPS_RTR ? RECV_MARKER : 0) |
                       (iwarp || qp->best_state >= IBV_QPS_RTS ? SEND_MARKER : 0);
    unsigned unposted = awaited, seen = 0;
    time_t limit;

    if (awaited == 0) {
        return true;
    }
    if (ibv_modify_qp(qp->verbs, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) !=
        0) {
        return false;
    }

    /* The markers must come to this thread. */
    set_bar(cq, true);
    limit = time(NULL) + DRAIN_SECONDS;
    while (seen != awaited && time(NULL) <= limit) {
        unposted = post_markers(qp->verbs, unposted);
        if (keep_batch(cq, qp, &seen) <= 0) {
            sched_yield();
        }
    }
    set_bar(cq, false);
    return seen == awaited;
}

static void destroy(verbs_qp_t *qp)
{
    chime_log_leftover(qp->base.cq->nic, "QP", ibv_destroy_qp(qp->verbs));
}

static void destroy_behind_bar(verbs_cq_t *cq, verbs_qp_t *qp)
{
    set_bar(cq, true);
    keep_all(cq, qp);
    destroy(qp);
    /* The next stop may bar the CQ at once, and must hide nothing that came before this one ended.
     */
    keep_all(cq, qp);
    set_bar(cq, false);
}

void chime_verbs_qp_stop(chime_qp_t *base)
{
    const chime_quirks_t *quirks = base->cq->nic->device.quirks;
    verbs_cq_t *cq = verbs_cq(base->cq);
    verbs_qp_t *qp = verbs_qp(base);

    if (quirks->provider_destroys_beside_polls) {
        destroy(qp);
        return;
    }
    pthread_mutex_lock(&cq->stop_lock);
    if (quirks->provider_follows_stale_cqes && drain(cq, qp)) {
        destroy(qp);
    } else {
        destroy_behind_bar(cq, qp);
    }
    pthread_mutex_unlock(&cq->stop_lock);
}
