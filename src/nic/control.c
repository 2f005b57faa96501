/* SPDX-License-Identifier: BSD-3-Clause */
#include "nic/control.h"

#include "base/bits.h"
#include "nic/qp_table.h"
#include "nic/release.h"
#include "nic/report.h"
#include "nic/table.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucs/debug/log_def.h>

#define CACHE_LINE  64
#define MAX_MESSAGE (1U << 30)
#define MAX_READS   128 /* rdma_cm carries the depth in a byte, and 255 means "the most" */

#define OPS_OF(name) &chime_##name##_ops,
static const chime_nic_ops_t *const direct_backends[] = {CHIME_FOR_EACH_DIRECT_NIC(OPS_OF)};

static void *alloc_zeroed(size_t size)
{
    void *memory = aligned_alloc(CACHE_LINE, chime_align_up(size, CACHE_LINE));

    return memory == NULL ? NULL : memset(memory, 0, size);
}

bool chime_device_has_native_transport(const chime_device_t *device)
{
    return device->quirks->has_native_transport;
}

static chime_nic_caps_t reported_caps(const chime_device_t *device)
{
    const struct ibv_device_attr *attr = &device->attr;
    uint32_t max_message = device->ports[0].max_message;

    return (chime_nic_caps_t){
        .max_sge = MIN(attr->max_sge, CHIME_MAX_SGE),
        .max_send_depth = attr->max_qp_wr,
        .max_recv_depth = attr->max_qp_wr,
        .max_cq_entries = attr->max_cqe,
        .max_reads_out = MIN(attr->max_qp_init_rd_atom, MAX_READS),
        .max_reads_in = MIN(attr->max_qp_rd_atom, MAX_READS),
        .max_message = max_message != 0 ? MIN(max_message, MAX_MESSAGE) : MAX_MESSAGE,
        .atomics = attr->atomic_cap != IBV_ATOMIC_NONE,
    };
}

static const chime_nic_ops_t *direct_backend_of(const chime_device_t *device)
{
    for (size_t i = 0; i < CHIME_COUNT_OF(direct_backends); ++i) {
        if (direct_backends[i]->driver == device->driver) {
            return direct_backends[i];
        }
    }
    return NULL;
}

static int open_backend(const chime_nic_ops_t *ops, const chime_device_t *device, chime_push_t push,
                        chime_nic_t **nic_p)
{
    const chime_nic_ops_t *direct = direct_backend_of(device);
    chime_nic_t *nic = alloc_zeroed(ops->nic_size);
    int error;

    if (nic == NULL) {
        return ENOMEM;
    }
    nic->ops = ops;
    nic->device = *device;
    nic->push = push;
    nic->caps = reported_caps(device);
    if (direct != NULL && direct->correct_caps != NULL) {
        direct->correct_caps(&nic->caps);
    }
    ucs_list_head_init(&nic->qps);
    ucs_list_head_init(&nic->stopped_qps);

    error = ops->open(nic);
    if (error != 0) {
        free(nic);
        return error;
    }
    pthread_mutex_init(&nic->lock, NULL);
    *nic_p = nic;
    return 0;
}

static int open_direct(const chime_device_t *device, chime_push_t push, chime_reason_t *why_not,
                       chime_nic_t **nic_p)
{
    const chime_nic_ops_t *ops = direct_backend_of(device);
    int error;

    if (ops == NULL) {
        snprintf(why_not->text, sizeof(why_not->text),
                 "chime has no direct back end for its driver");
        return EPROTONOSUPPORT;
    }
    why_not->is_news = true;
    if (ops->abi_version != device->abi_version) {
        snprintf(why_not->text, sizeof(why_not->text),
                 "its %s driver has ABI version %d, and chime knows version %d", ops->name,
                 device->abi_version, ops->abi_version);
        return EPROTONOSUPPORT;
    }
    error = open_backend(ops, device, push, nic_p);
    if (error == EPROTONOSUPPORT) {
        snprintf(why_not->text, sizeof(why_not->text),
                 "chime does not know this %s hardware revision", ops->name);
    }
    return error;
}

int chime_nic_open(const chime_device_t *device, chime_backend_t backend, chime_push_t push,
                   chime_reason_t *why_not_direct, chime_nic_t **nic_p)
{
    *why_not_direct = (chime_reason_t){0};
    if (backend != CHIME_BACKEND_VERBS) {
        int error = open_direct(device, push, why_not_direct, nic_p);

        if (error != EPROTONOSUPPORT || backend == CHIME_BACKEND_DIRECT) {
            return error;
        }
    }
    return open_backend(&chime_verbs_ops, device, push, nic_p);
}

void chime_nic_close(chime_nic_t *nic)
{
    chime_releases_finish(0);
    nic->ops->close(nic);
    pthread_mutex_destroy(&nic->lock);
    free(nic);
}

static bool is_lost(const chime_qp_t *qp, const chime_async_event_t *event)
{
    switch (event->type) {
    case IBV_EVENT_CQ_ERR:
        return qp->cq == event->object;
    case IBV_EVENT_PORT_ERR:
        return qp->port == event->port;
    default:
        return true;
    }
}

static void tell_lost_qps(chime_nic_t *nic, const chime_async_event_t *event)
{
    chime_qp_t *qp;
    bool told = false;

    ucs_list_for_each(qp, &nic->qps, in_nic) {
        if (!is_lost(qp, event)) {
            continue;
        }
        /* A program that only waits for messages would hear nothing else of it. */
        if (!told) {
            ucs_error("%s: its QPs are lost: %s", nic->device.name,
                      ibv_event_type_str(event->type));
            told = true;
        }
        qp->on_fault(qp, event->type);
    }
}

void chime_cq_fail(chime_cq_t *cq)
{
    pthread_mutex_lock(&cq->nic->lock);
    tell_lost_qps(cq->nic, &(chime_async_event_t){.type = IBV_EVENT_CQ_ERR, .object = cq});
    pthread_mutex_unlock(&cq->nic->lock);
}

void chime_nic_handle_events(chime_nic_t *nic)
{
    chime_async_event_t event;
    chime_qp_t *qp;

    pthread_mutex_lock(&nic->lock);
    while (nic->ops->next_async_event(nic, &event)) {
        ucs_debug("%s: %s", nic->device.name, ibv_event_type_str(event.type));
        switch (event.type) {
        case IBV_EVENT_QP_FATAL:
        case IBV_EVENT_QP_REQ_ERR:
        case IBV_EVENT_QP_ACCESS_ERR:
            qp = event.object;
            if (!qp->stopping) {
                qp->on_fault(qp, event.type);
            }
            break;
        case IBV_EVENT_CQ_ERR:
        case IBV_EVENT_PORT_ERR:
        case IBV_EVENT_DEVICE_FATAL:
            tell_lost_qps(nic, &event);
            break;
        default:
            break;
        }
    }
    pthread_mutex_unlock(&nic->lock);
}

/* Regions in the queue for release still hold locked memory and keys. */
static bool deserves_retry(const chime_nic_t *nic, int error, uint64_t mark)
{
    return error != 0 && chime_may_be_shortage(nic, error) && chime_releases_finish(mark);
}

int chime_mr_open(chime_nic_t *nic, void *address, size_t length, unsigned access, uint64_t shift,
                  chime_mr_t *mr)
{
    uint64_t mark = chime_releases_mark();
    int error = nic->ops->mr_register(nic, address, length, access, shift, mr);

    return deserves_retry(nic, error, mark)
               ? nic->ops->mr_register(nic, address, length, access, shift, mr)
               : error;
}

static int create_cq(chime_nic_t *nic, chime_channel_t *channel, unsigned entries,
                     chime_cq_t **cq_p)
{
    chime_cq_t *cq = alloc_zeroed(nic->ops->cq_size);
    int error;

    if (cq == NULL) {
        return ENOMEM;
    }
    cq->nic = nic;

    error = chime_qp_table_create(cq);
    if (error != 0) {
        goto free_cq;
    }
    error = nic->ops->cq_create(cq, channel, entries);
    if (error != 0) {
        goto destroy_table;
    }
    *cq_p = cq;
    return 0;

destroy_table:
    chime_qp_table_destroy(cq);
free_cq:
    free(cq);
    return error;
}

int chime_cq_open(chime_nic_t *nic, chime_channel_t *channel, unsigned entries, chime_cq_t **cq_p)
{
    uint64_t mark = chime_releases_mark();
    int error = create_cq(nic, channel, entries, cq_p);

    return deserves_retry(nic, error, mark) ? create_cq(nic, channel, entries, cq_p) : error;
}

void chime_cq_close(chime_cq_t *cq)
{
    cq->nic->ops->cq_destroy(cq);
    chime_qp_table_destroy(cq);
    free(cq);
}

static int create_qp(chime_cq_t *cq, const chime_qp_attr_t *attr, void *owner,
                     void (*on_fault)(chime_qp_t *, enum ibv_event_type), chime_qp_t **qp_p)
{
    chime_nic_t *nic = cq->nic;
    chime_qp_t *qp = alloc_zeroed(nic->ops->qp_size);
    int error;

    if (qp == NULL) {
        return ENOMEM;
    }
    *qp = (chime_qp_t){.owner = owner, .cq = cq, .port = attr->port, .on_fault = on_fault};

    error = nic->ops->qp_create(qp, attr);
    if (error != 0) {
        free(qp);
        return error;
    }

    pthread_mutex_lock(&nic->lock);
    ucs_list_add_tail(&nic->qps, &qp->in_nic);
    pthread_mutex_unlock(&nic->lock);
    *qp_p = qp;
    return 0;
}

static void release_qp(chime_qp_t *qp)
{
    chime_nic_t *nic = qp->cq->nic;

    if (nic->numbers_span_cqs) {
        pthread_mutex_lock(&nic->lock);
        ucs_list_del(&qp->in_nic);
        pthread_mutex_unlock(&nic->lock);
    }
    nic->ops->qp_free(qp);
    free(qp);
}

static bool number_lingers(chime_nic_t *nic, uint32_t number)
{
    const chime_qp_t *stopped;
    bool found = false;

    pthread_mutex_lock(&nic->lock);
    ucs_list_for_each(stopped, &nic->stopped_qps, in_nic) {
        found |= stopped->number == number;
    }
    pthread_mutex_unlock(&nic->lock);
    return found;
}

static int create_unique_qp(chime_cq_t *cq, const chime_qp_attr_t *attr, void *owner,
                            void (*on_fault)(chime_qp_t *, enum ibv_event_type), chime_qp_t **qp_p)
{
    chime_qp_t *qp, *next;
    ucs_list_link_t held;
    int error;

    /*
     * A driver reuses a number at once, while the CQ may still hold completions of its last
     * owner. Holding on to such a QP makes the driver pick another number.
     */
    ucs_list_head_init(&held);
    while ((error = create_qp(cq, attr, owner, on_fault, &qp)) == 0) {
        if (!number_lingers(cq->nic, qp->number) && chime_qp_table_announce(qp)) {
            *qp_p = qp;
            break;
        }
        ucs_list_add_tail(&held, &qp->in_arrivals);
    }

    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it loses the list */
    ucs_list_for_each_safe(qp, next, &held, in_arrivals) {
        chime_qp_stop(qp);
        release_qp(qp);
    }
    return error;
}

int chime_qp_open(chime_cq_t *cq, const chime_qp_attr_t *attr, void *owner,
                  void (*on_fault)(chime_qp_t *, enum ibv_event_type), chime_qp_t **qp_p)
{
    uint64_t mark = chime_releases_mark();
    int error = create_unique_qp(cq, attr, owner, on_fault, qp_p);

    return deserves_retry(cq->nic, error, mark) ? create_unique_qp(cq, attr, owner, on_fault, qp_p)
                                                : error;
}

void chime_qp_halt(chime_qp_t *qp)
{
    /* It fails only for a QP that is there already, or a device that has gone. */
    qp->cq->nic->ops->qp_modify(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}

void chime_qp_stop(chime_qp_t *qp)
{
    chime_nic_t *nic = qp->cq->nic;

    pthread_mutex_lock(&nic->lock);
    qp->stopping = true;
    ucs_list_del(&qp->in_nic);
    if (nic->numbers_span_cqs) {
        ucs_list_add_tail(&nic->stopped_qps, &qp->in_nic);
    }
    pthread_mutex_unlock(&nic->lock);

    nic->ops->qp_stop(qp);

    /* The kernel has dropped the QP's unread events. This waits for one that was read before. */
    pthread_mutex_lock(&nic->lock);
    pthread_mutex_unlock(&nic->lock);
}

void chime_qp_free(chime_qp_t *qp)
{
    chime_qp_table_forget(qp);
    release_qp(qp);
}
