/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing the UD QP. */
#include "link/ud/state.h"

#include "base/clock.h"
#include "nic/ah.h"
#include "nic/control.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#define SEND_DEPTH 64U
#define RECV_DEPTH 256U
#define CACHE_LINE 64

#define GOODBYE_ROUNDS  6
#define GOODBYE_PAUSE   0.02
#define GOODBYE_SECONDS 1.0
#define GOODBYE_NAP_US  50

/* In the process. */
static int qp_count;
static size_t receive_bytes;

/* A UD QP outlasts its link's going down. For anything else, the link is made to poll it. */
static void on_fault(chime_qp_t *qp, enum ibv_event_type type)
{
    chime_ud_t *ud = qp->owner;

    if (type != IBV_EVENT_PORT_ERR) {
        __atomic_store_n(&ud->faulted, true, __ATOMIC_RELAXED);
        chime_events_post(&ud->link->events, &ud->event, CHIME_EVENT_DATAGRAMS);
    }
}

static int ready_qp(chime_ud_t *ud)
{
    static const int masks[] = {[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
                                [IBV_QPS_RTR] = 0,
                                [IBV_QPS_RTS] = IBV_QP_SQ_PSN};
    struct ibv_qp_attr attr = {.port_num = ud->qp->port, .qkey = CHIME_DATAGRAM_QKEY};
    int error = 0;

    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS && error == 0;
         ++attr.qp_state) {
        error = ud->link->nic->ops->qp_modify(ud->qp, &attr, IBV_QP_STATE | masks[attr.qp_state]);
    }
    return error;
}

/* Whether a driver grants handles and UD QPs can be told only by trying. */
static int open_queues(chime_ud_t *ud, const char **step)
{
    const chime_link_t *link = ud->link;
    chime_nic_t *nic = link->nic;
    chime_qp_attr_t attr = {.port = link->port->number, .datagrams = true};
    int error;

    ud->recv_stride = chime_align_up(CHIME_GRH_SIZE + link->port->mtu, CACHE_LINE);
    ud->send_depth = attr.send_depth = chime_pow2_down(
        MIN(MIN(SEND_DEPTH, nic->caps.max_send_depth), nic->caps.max_cq_entries / 2));
    ud->recv_depth = attr.recv_depth = chime_pow2_down(
        MIN(MIN(RECV_DEPTH, nic->caps.max_recv_depth), nic->caps.max_cq_entries - attr.send_depth));

    /* The receives of all workers take at most a sixth of a locked-memory limit. */
    while (ud->recv_depth != 0 &&
           __atomic_load_n(&receive_bytes, __ATOMIC_RELAXED) + ud->recv_depth * ud->recv_stride >
               chime_locked_memory_limit() / 6) {
        ud->recv_depth = attr.recv_depth /= 2;
    }
    *step = "a higher locked-memory limit";
    if (ud->recv_depth < CHIME_DATAGRAM_WINDOW) {
        return ENOMEM;
    }

    *step = "a RoCE port with an MTU of 1024 or more";
    if (nic->device.protocol != CHIME_PROTOCOL_ROCE || link->port->path_mtu < IBV_MTU_1024) {
        return EOPNOTSUPP;
    }
    /* A UD QP cannot be evicted, so those of a process leave three quarters to connections. */
    *step = "a device with more QPs";
    if (link->config.datagrams != UCS_YES &&
        __atomic_load_n(&qp_count, __ATOMIC_RELAXED) >= nic->device.attr.max_qp / 4) {
        return ENOSPC;
    }
    *step = "an address handle";
    if ((error = chime_ud_get_ah(link, &link->port->address, 0, &ud->own_ah)) != 0) {
        return error;
    }
    *step = "a UD QP";
    if ((error = nic->ops->channel_create(nic, &ud->channel)) != 0) {
        ud->channel.fd = -1;
        return error;
    }
    if ((error = chime_cq_open(nic, &ud->channel, attr.send_depth + attr.recv_depth, &ud->cq)) !=
            0 ||
        (error = chime_qp_open(ud->cq, &attr, ud, on_fault, &ud->qp)) != 0) {
        return error;
    }
    __atomic_add_fetch(&qp_count, 1, __ATOMIC_RELAXED);
    __atomic_add_fetch(&receive_bytes, ud->recv_depth * ud->recv_stride, __ATOMIC_RELAXED);
    if ((error = ready_qp(ud)) != 0) {
        return error;
    }
    *step = "locked memory";
    error = chime_region_open(&ud->region, nic,
                              attr.send_depth * sizeof(chime_datagram_t) +
                                  attr.recv_depth * ud->recv_stride,
                              IBV_ACCESS_LOCAL_WRITE, UCS_LOG_LEVEL_DIAG);
    if (error != 0) {
        return error;
    }
    for (unsigned i = 0; i < attr.recv_depth; ++i) {
        chime_ud_post_receive(ud, i);
    }
    link->data_path->recv_ring(ud->qp);
    return 0;
}

static int start_threads(chime_ud_t *ud)
{
    ud->router.reader.may_block = true;
    if (chime_timer_open(&ud->timer, chime_ud_on_tick, ud) != UCS_OK ||
        chime_timer_open(&ud->router, chime_ud_on_route, ud) != UCS_OK) {
        return EIO;
    }
    chime_ud_poll(ud);
    return chime_reader_start(&ud->cq_events, ud->channel.fd, chime_ud_on_cq_event, ud) == UCS_OK
               ? 0
               : EIO;
}

/* However far opening has come. */
static void destroy(chime_ud_t *ud)
{
    chime_nic_t *nic = ud->link->nic;

    chime_reader_stop(&ud->cq_events);
    chime_timer_stop(&ud->timer);
    chime_timer_close(&ud->router);
    chime_timer_close(&ud->timer);
    if (ud->qp != NULL) {
        __atomic_sub_fetch(&qp_count, 1, __ATOMIC_RELAXED);
        __atomic_sub_fetch(&receive_bytes, ud->recv_depth * ud->recv_stride, __ATOMIC_RELAXED);
        chime_qp_stop(ud->qp);
    }
    chime_events_withdraw(&ud->link->events, &ud->event);

    chime_ud_eps_end(ud, UCS_ERR_CANCELED, "the interface is closed");
    chime_ud_eps_reap(ud, true);
    chime_messages_discard(&ud->inbox);
    chime_messages_discard(&ud->spares.list);

    if (ud->qp != NULL) {
        chime_qp_free(ud->qp);
    }
    if (ud->cq != NULL) {
        chime_cq_close(ud->cq);
    }
    if (ud->channel.fd >= 0) {
        nic->ops->channel_destroy(&ud->channel);
    }
    if (ud->own_ah != NULL) {
        chime_ah_put(nic, ud->own_ah);
    }
    chime_region_close(&ud->region, nic);
    free(ud);
}

static chime_ud_t *create(chime_link_t *link)
{
    chime_ud_t *ud = malloc(sizeof(*ud));

    if (ud != NULL) {
        *ud = (chime_ud_t){.lock = PTHREAD_MUTEX_INITIALIZER,
                           .link = link,
                           .statistics = link->statistics,
                           .channel.fd = -1,
                           .next_resend = INFINITY,
                           .dozes_until = INFINITY,
                           .swept_at = chime_seconds(),
                           .own = {.source_id = link->address.token,
                                   .source_ip = chime_sockaddr_ip(&link->port->address),
                                   .source_port = link->address.port}};
        chime_lists_init(&ud->live, &ud->ended, &ud->ready, &ud->timed, &ud->unrouted, &ud->inbox,
                         &ud->news, &ud->owing, &ud->spares.list);
    }
    return ud;
}

ucs_status_t chime_ud_open(chime_link_t *link)
{
    const bool required = link->config.datagrams == UCS_YES;
    const char *step = NULL;
    chime_ud_t *ud;
    int error;

    if (link->config.datagrams == UCS_NO) {
        return UCS_OK;
    }
    ud = create(link);
    if (ud == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    error = open_queues(ud, &step);
    if (error == 0) {
        ud->own.source_qp = ud->qp->number;
        step = "its timers";
        error = start_threads(ud);
    }
    if (error != 0) {
        ucs_log(required ? UCS_LOG_LEVEL_ERROR : UCS_LOG_LEVEL_DEBUG,
                "%s: UCX_CHIME_DATAGRAMS needs %s: %s", link->nic->device.name, step,
                strerror(error));
        destroy(ud);
        return required ? UCS_ERR_UNSUPPORTED : UCS_OK;
    }
    link->ud = ud;
    link->address.datagram_qp = ud->own.source_qp;
    return UCS_OK;
}

/* A peer that missed our last acknowledgement would take its message for lost. */
static void say_goodbye(chime_ud_t *ud)
{
    const double deadline = chime_seconds() + GOODBYE_SECONDS;
    double next_round = 0;
    unsigned rounds = 0;
    chime_ud_ep_t *ep;

    pthread_mutex_lock(&ud->lock);
    ud->closing = ud->worker_polled = true;
    for (double now; !ucs_list_is_empty(&ud->live) && (now = chime_seconds()) < deadline;) {
        if (now >= next_round && ucs_list_is_empty(&ud->ready)) {
            if (++rounds > GOODBYE_ROUNDS) {
                break;
            }
            next_round = now + GOODBYE_PAUSE;
            ucs_list_for_each(ep, &ud->live, in_eps) {
                chime_ud_ep_answer(ud, ep);
            }
        }
        chime_ud_transmit(ud);
        pthread_mutex_unlock(&ud->lock);
        usleep(GOODBYE_NAP_US);
        pthread_mutex_lock(&ud->lock);
        chime_ud_poll(ud);
    }
    chime_ud_transmit(ud);

    ucs_log(ud->statistics->datagrams_malformed != 0 ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_INFO,
            "%s: datagrams: %" PRIu64 " sent, %" PRIu64 " resent, %" PRIu64 " received, %" PRIu64
            " doubled, %" PRIu64 " stale, %" PRIu64 " malformed",
            ud->link->nic->device.name, ud->statistics->datagrams_sent,
            ud->statistics->datagrams_resent, ud->statistics->datagrams_received,
            ud->statistics->datagrams_doubled, ud->statistics->datagrams_stale,
            ud->statistics->datagrams_malformed);
    pthread_mutex_unlock(&ud->lock);
}

void chime_ud_close(chime_link_t *link)
{
    if (link->ud != NULL) {
        say_goodbye(link->ud);
        destroy(link->ud);
        link->ud = NULL;
    }
}
