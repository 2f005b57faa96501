/* SPDX-License-Identifier: BSD-3-Clause */
/* qedr: the context, CQs and QPs. */
#include "nic/qedr/data_path.h"

#include <arpa/inet.h>
#include <errno.h>
#include <rdma/qedr-abi.h>
#include <stdio.h>
#include <sys/mman.h>

#define MAX_CQ_STRIDE 64 /* divides the entries of any page */

typedef struct {
    chime_direct_t direct;
    chime_pages_t doorbells;
    qedr_dpm_t dpm;
    unsigned cq_stride;
    uint32_t last_cookie;
} qedr_nic_t;

static qedr_nic_t *qedr_nic(chime_nic_t *nic)
{
    return (qedr_nic_t *)nic;
}

static bool is_known_part(uint32_t pci_device)
{
    switch (pci_device) {
    case 0x1629: /* FastLinQ 45000 */
    case 0x1634:
    case 0x1636:
    case 0x1644:
    case 0x1654:
    case 0x1656:
    case 0x1664:
    case 0x1666:
    case 0x8070: /* FastLinQ 41000 */
    case 0x8090:
        return true;
    default:
        return false;
    }
}

static void read_dpm_grant(qedr_nic_t *nic, const struct qedr_alloc_ucontext_resp *reply)
{
    bool roce = nic->direct.nic.device.protocol == CHIME_PROTOCOL_ROCE;
    unsigned grant = nic->direct.nic.push == CHIME_PUSH_OFF ? 0 : reply->dpm_flags;
    bool sized = grant & QEDR_DPM_SIZES_SET;

    nic->dpm = (qedr_dpm_t){
        .enhanced = roce && (grant & QEDR_DPM_TYPE_ROCE_ENHANCED),
        .legacy = grant & (roce ? QEDR_DPM_TYPE_ROCE_LEGACY : QEDR_DPM_TYPE_IWARP_LEGACY),
        .always_ack = grant & QEDR_DPM_TYPE_ROCE_EDPM_MODE,
        .enhanced_limit = reply->edpm_limit_size != 0 ? reply->edpm_limit_size : QEDR_MAX_INLINE,
        .legacy_limit = sized ? reply->ldpm_limit_size : QEDR_LDPM_MAX_SIZE,
        .flush_words = (sized ? reply->edpm_trans_size : QEDR_EDPM_TRANS_SIZE) / sizeof(uint64_t),
        .window = nic->doorbells.address};
}

static void qedr_close(chime_nic_t *nic)
{
    chime_pages_free(&qedr_nic(nic)->doorbells);
    chime_direct_close(nic);
}

static int qedr_open(chime_nic_t *base)
{
    qedr_nic_t *nic = qedr_nic(base);
    chime_nic_caps_t *caps = &base->caps;
    struct qedr_alloc_ucontext_req request = {.context_flags = QEDR_ALLOC_UCTX_EDPM_MODE |
                                                               QEDR_ALLOC_UCTX_DB_REC |
                                                               QEDR_SUPPORT_DPM_SIZES};
    struct qedr_alloc_ucontext_resp reply;
    struct qedr_alloc_pd_uresp pd;
    int error;

    if (!is_known_part(base->device.attr.vendor_part_id)) {
        return EPROTONOSUPPORT;
    }
    error = chime_direct_open(base, CHIME_UDATA(request, reply), CHIME_UDATA_REPLY(pd));
    if (error != 0) {
        return error;
    }
    error = chime_uverbs_map(&nic->direct.uverbs, reply.db_pa, reply.db_size, PROT_WRITE,
                             &nic->doorbells);
    if (error != 0) {
        qedr_close(base);
        return error;
    }

    read_dpm_grant(nic, &reply);
    nic->cq_stride = MIN(MAX_CQ_STRIDE, chime_pow2_down(caps->max_cq_entries / 8 + 1));
    caps->max_cq_entries -= nic->cq_stride;
    caps->max_sge = MIN(caps->max_sge, QEDR_MAX_SGE);
    caps->max_send_depth = MIN(caps->max_send_depth, reply.max_send_wr);
    caps->max_recv_depth = MIN(caps->max_recv_depth, reply.max_recv_wr);
    caps->push = nic->dpm.enhanced || nic->dpm.legacy;
    return 0;
}

static int attach_doorbell(qedr_nic_t *nic, uint32_t offset, uint16_t icid, uint64_t record_key,
                           chime_pages_t *record, qedr_doorbell_t *doorbell)
{
    /* Before Linux 5.5 there is no recovery, and the record goes unread. */
    int error = record_key == 0 ? chime_pages_alloc(record, sizeof(*doorbell->record))
                                : chime_uverbs_map(&nic->direct.uverbs, record_key,
                                                   chime_page_size(), PROT_WRITE, record);

    *doorbell = (qedr_doorbell_t){(char *)nic->doorbells.address + offset, record->address, icid};
    return error;
}

static void qedr_cq_destroy(chime_cq_t *cq)
{
    chime_direct_destroy_cq(cq, qedr_cq(cq)->handle);
    chime_pages_free(&qedr_cq(cq)->record);
    chime_pages_free(&qedr_cq(cq)->ring);
}

static int qedr_cq_create(chime_cq_t *base, chime_channel_t *channel, unsigned entries)
{
    qedr_nic_t *nic = qedr_nic(base->nic);
    qedr_cq_t *cq = qedr_cq(base);
    unsigned depth = entries + nic->cq_stride;
    struct ib_uverbs_create_cq_resp created;
    struct qedr_create_cq_ureq request;
    struct qedr_create_cq_uresp reply;
    /* The device keeps one entry free. The driver works out the same size from the depth. */
    int error = chime_pages_alloc(&cq->ring, (depth + 1) * sizeof(qedr_cqe_t));

    if (error != 0) {
        return error;
    }
    request = (struct qedr_create_cq_ureq){(uintptr_t)cq->ring.address, cq->ring.size};
    error = chime_uverbs_create_cq(&nic->direct.uverbs, channel->fd, depth, base,
                                   CHIME_UDATA(request, reply), &created);
    if (error != 0) {
        chime_pages_free(&cq->ring);
        return error;
    }

    cq->handle = created.cq_handle;
    cq->stride = nic->cq_stride;
    cq->next = cq->ring.address;
    cq->stride_end = cq->next + cq->stride;
    cq->valid_toggle = QEDR_CQE_TOGGLE;
    error = attach_doorbell(nic, reply.db_offset, reply.icid, reply.db_rec_addr, &cq->record,
                            &cq->doorbell);
    if (error != 0) {
        qedr_cq_destroy(base);
    }
    return error;
}

static bool qedr_cq_arm(chime_cq_t *base)
{
    qedr_cq_t *cq = qedr_cq(base);

    __atomic_store_n(&cq->arm_flag, QEDR_CQ_DOORBELL_ARM, __ATOMIC_RELAXED);
    chime_qedr_ring_cq(cq, cq->next);
    /* The arming, before the look for an entry that came too early to raise an event. */
    chime_store_load_barrier();
    return !qedr_cqe_is_ready(cq);
}

static chime_cq_t *qedr_channel_next(chime_channel_t *channel)
{
    chime_cq_t *cq = chime_direct_channel_next(channel);

    if (cq != NULL) {
        __atomic_store_n(&qedr_cq(cq)->arm_flag, 0, __ATOMIC_RELAXED);
    }
    return cq;
}

static void qedr_qp_stop(chime_qp_t *qp)
{
    chime_direct_destroy_qp(qp, qedr_qp(qp)->handle);
}

static void qedr_qp_free(chime_qp_t *qp)
{
    chime_pages_free(&qedr_qp(qp)->send_record);
    chime_pages_free(&qedr_qp(qp)->recv_record);
    chime_pages_free(&qedr_qp(qp)->rings);
}

static int attach_qp_doorbells(qedr_nic_t *nic, qedr_qp_t *qp,
                               const struct qedr_create_qp_uresp *reply)
{
    int error = attach_doorbell(nic, reply->sq_db_offset, reply->sq_icid, reply->sq_db_rec_addr,
                                &qp->send_record, &qp->send_doorbell);

    if (error != 0) {
        return error;
    }
    if (nic->direct.nic.device.protocol == CHIME_PROTOCOL_IWARP) {
        qp->iwarp_doorbell = (char *)nic->doorbells.address + reply->rq_db2_offset;
    }
    return attach_doorbell(nic, reply->rq_db_offset, reply->rq_icid, reply->rq_db_rec_addr,
                           &qp->recv_record, &qp->recv_doorbell);
}

static int qedr_qp_create(chime_qp_t *base, const chime_qp_attr_t *attr)
{
    qedr_nic_t *nic = qedr_nic(base->cq->nic);
    qedr_qp_t *qp = qedr_qp(base);
    /* The device takes all the pages that it is given as the ring. */
    size_t send_size = chime_align_up(attr->send_depth * sizeof(qedr_wqe_t), chime_page_size());
    size_t recv_size = chime_align_up(attr->recv_depth * sizeof(qedr_rqe_t), chime_page_size());
    /* Unlike a pointer or a QPN, it is not reused while old completions may still carry it. */
    uint32_t cookie = __atomic_add_fetch(&nic->last_cookie, 1, __ATOMIC_RELAXED);
    const struct ibv_qp_cap cap = {.max_send_wr = attr->send_depth,
                                   .max_recv_wr = attr->recv_depth,
                                   .max_send_sge = nic->direct.nic.caps.max_sge,
                                   .max_recv_sge = 1,
                                   .max_inline_data = QEDR_MAX_INLINE};
    struct ib_uverbs_create_qp_resp created;
    struct qedr_create_qp_ureq request;
    struct qedr_create_qp_uresp reply;
    int error = chime_pages_alloc(&qp->rings, send_size + recv_size);

    if (error != 0) {
        return error;
    }
    qp->send_size = send_size;
    qp->next = qp->rings.address;
    qp->last_whole = (qedr_wqe_t *)((char *)qp->rings.address + send_size) - 1;
    qp->recv_ring = (qedr_rqe_t *)(qp->last_whole + 1);
    qp->recv_mask = recv_size / sizeof(qedr_rqe_t) - 1;

    request = (struct qedr_create_qp_ureq){.qp_handle_lo = cookie,
                                           .sq_addr = (uintptr_t)qp->next,
                                           .sq_len = send_size,
                                           .rq_addr = (uintptr_t)qp->recv_ring,
                                           .rq_len = recv_size};
    error = chime_uverbs_create_qp(&nic->direct.uverbs, nic->direct.pd, qedr_cq(base->cq)->handle,
                                   IBV_QPT_RC, &cap, base, CHIME_UDATA(request, reply), &created);
    if (error != 0) {
        goto free_qp;
    }
    qp->handle = created.qp_handle;
    error = attach_qp_doorbells(nic, qp, &reply);
    if (error != 0) {
        goto stop_qp;
    }

    base->number = reply.qp_id;
    base->max_inline = QEDR_MAX_INLINE;
    base->keys[base->key_count++] = cookie;
    qp->dpm = &nic->dpm;
    return 0;

stop_qp:
    qedr_qp_stop(base);
free_qp:
    qedr_qp_free(base);
    return error;
}

/* In doubt, yes: that only costs the push. */
static bool is_loopback(const chime_device_t *device, const struct ibv_ah_attr *av)
{
    char path[sizeof(device->sysfs_path) + sizeof("/ports/255/gids/255")];
    char text[INET6_ADDRSTRLEN];
    struct in6_addr source;
    bool differs = false;
    FILE *file;

    snprintf(path, sizeof(path), "%s/ports/%u/gids/%u", device->sysfs_path, av->port_num,
             av->grh.sgid_index);
    file = fopen(path, "re");
    if (file != NULL) {
        differs = fscanf(file, "%45s", text) == 1 && inet_pton(AF_INET6, text, &source) == 1 &&
                  memcmp(&source, av->grh.dgid.raw, sizeof(source)) != 0;
        fclose(file);
    }
    return !differs;
}

static int qedr_qp_modify(chime_qp_t *base, const struct ibv_qp_attr *attr, int mask)
{
    chime_nic_t *nic = base->cq->nic;
    qedr_qp_t *qp = qedr_qp(base);
    int error = chime_uverbs_modify_qp(&chime_direct(nic)->uverbs, qp->handle, attr, mask, NULL);

    if (error != 0 || nic->device.protocol != CHIME_PROTOCOL_ROCE) {
        return error;
    }
    if ((mask & IBV_QP_AV) && qp->dpm->enhanced) {
        /*
         * An enhanced push goes straight to the wire, and so cannot turn back to this port. Legacy
         * ones alone, which short messages cannot use, do not repay a completion for each message.
         */
        base->pushes = !is_loopback(&nic->device, &attr->ah_attr);
    }
    /* The device has known the QP only since now, and dropped the earlier doorbells. */
    if ((mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_RTR) {
        qedr_recv_ring(base);
    }
    return 0;
}

const chime_nic_ops_t chime_qedr_ops = {
    .name = "qedr",
    .driver = RDMA_DRIVER_QEDR,
    .abi_version = QEDR_ABI_VERSION,
    .data_path = &chime_qedr_data_path,
    .nic_size = sizeof(qedr_nic_t),
    .cq_size = sizeof(qedr_cq_t),
    .qp_size = sizeof(qedr_qp_t),
    .open = qedr_open,
    .close = qedr_close,
    .next_async_event = chime_direct_next_async_event,
    .mr_register = chime_direct_mr_register,
    .mr_deregister = chime_direct_mr_deregister,
    .channel_create = chime_direct_channel_create,
    .channel_destroy = chime_direct_channel_destroy,
    .channel_next = qedr_channel_next,
    .cq_create = qedr_cq_create,
    .cq_destroy = qedr_cq_destroy,
    .cq_arm = qedr_cq_arm,
    .qp_create = qedr_qp_create,
    .qp_modify = qedr_qp_modify,
    .qp_stop = qedr_qp_stop,
    .qp_free = qedr_qp_free,
};
