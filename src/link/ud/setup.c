/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and closing the UD QP. */
#include "link/ud/message.h"

#include "base/clock.h"
#include "nic/ah.h"
#include "nic/control.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define SEND_DEPTH 64U
#define RECV_DEPTH 256U
#define CACHE_LINE 64

#define GOODBYE_ROUNDS  6
#define GOODBYE_PAUSE   0.02
#define GOODBYE_SECONDS 1.0
#define GOODBYE_NAP_US  50

/* A UD QP outlasts its link's going down. The next poll acts on anything else. */
static void on_fault(chime_qp_t *qp, enum ibv_event_type type)
{
    chime_ud_t *all = qp->owner;

    if (type != IBV_EVENT_PORT_ERR) {
        __atomic_store_n(&all->faulted, true, __ATOMIC_RELAXED);
    }
}

static int ready_qp(chime_ud_t *all)
{
    static const int masks[] = {[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
                                [IBV_QPS_RTR] = 0,
                                [IBV_QPS_RTS] = IBV_QP_SQ_PSN};
    struct ibv_qp_attr attr = {.port_num = all->qp->port, .qkey = CHIME_DATAGRAM_QKEY};
    int error = 0;

    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS && error == 0;
         ++attr.qp_state) {
        error = all->link->nic->ops->qp_modify(all->qp, &attr, IBV_QP_STATE | masks[attr.qp_state]);
    }
    return error;
}

/* Whether a driver grants handles and UD QPs can be told only by trying. */
static int open_queues(chime_ud_t *all, const char **step)
{
    const chime_link_t *link = all->link;
    chime_nic_t *nic = link->nic;
    chime_qp_attr_t attr = {.port = link->port->number, .datagrams = true};
    int error;

    all->recv_stride = chime_align_up(CHIME_GRH_SIZE + link->port->mtu, CACHE_LINE);
    all->send_depth = attr.send_depth = chime_pow2_down(
        MIN(MIN(SEND_DEPTH, nic->caps.max_send_depth), nic->caps.max_cq_entries / 2));
    all->recv_depth = attr.recv_depth = chime_pow2_down(
        MIN(MIN(RECV_DEPTH, nic->caps.max_recv_depth), nic->caps.max_cq_entries - attr.send_depth));

    /* Receives take at most a sixth of a locked-memory limit. */
    while (all->recv_depth * all->recv_stride > chime_locked_memory_limit() / 6) {
        all->recv_depth = attr.recv_depth /= 2;
    }
    *step = "a higher locked-memory limit";
    if (all->recv_depth < CHIME_DATAGRAM_WINDOW) {
        return ENOMEM;
    }

    *step = "a RoCE port with an MTU of 1024 or more";
    if (nic->device.protocol != CHIME_PROTOCOL_ROCE || link->port->path_mtu < IBV_MTU_1024) {
        return EOPNOTSUPP;
    }
    *step = "an address handle";
    if ((error = chime_ud_get_ah(link, &link->port->address, 0, &all->own_ah)) != 0) {
        return error;
    }
    *step = "a UD QP";
    if ((error = nic->ops->channel_create(nic, &all->channel)) != 0) {
        all->channel.fd = -1;
        return error;
    }
    if ((error = chime_cq_open(nic, &all->channel, attr.send_depth + attr.recv_depth, &all->cq)) !=
            0 ||
        (error = chime_qp_open(all->cq, &attr, all, on_fault, &all->qp)) != 0 ||
        (error = ready_qp(all)) != 0) {
        return error;
    }
    *step = "locked memory";
    error = chime_region_open(&all->region, nic,
                              attr.send_depth * sizeof(chime_datagram_t) +
                                  attr.recv_depth * all->recv_stride,
                              IBV_ACCESS_LOCAL_WRITE, UCS_LOG_LEVEL_DIAG);
    if (error != 0) {
        return error;
    }
    for (unsigned i = 0; i < attr.recv_depth; ++i) {
        chime_ud_post_receive(all, i);
    }
    link->path->recv_ring(all->qp);

    *step = "a timer";
    all->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    return all->timer_fd < 0 ? errno : 0;
}

static int start_watching(chime_ud_t *all)
{
    chime_ud_poll(all);
    if (chime_reader_start(&all->ticks, all->timer_fd, chime_ud_on_tick, all) != UCS_OK ||
        chime_reader_start(&all->cq_events, all->channel.fd, chime_ud_on_cq_event, all) != UCS_OK) {
        return EIO;
    }
    return 0;
}

/* However far opening has come. */
static void destroy(chime_ud_t *all)
{
    chime_nic_t *nic = all->link->nic;

    chime_reader_stop(&all->cq_events);
    chime_reader_stop(&all->ticks);
    chime_events_withdraw(&all->link->events, &all->note);
    chime_knocks_discard(all);
    if (all->qp != NULL) {
        chime_qp_stop(all->qp);
    }

    chime_ud_eps_end(all, UCS_ERR_CANCELED, "the interface is closed");
    chime_quiets_discard(all);
    chime_ud_eps_reap(all, true);
    chime_messages_discard(&all->inbox);
    chime_messages_discard(&all->spares);

    if (all->qp != NULL) {
        chime_qp_free(all->qp);
    }
    if (all->cq != NULL) {
        chime_cq_close(all->cq);
    }
    if (all->channel.fd >= 0) {
        nic->ops->channel_destroy(&all->channel);
    }
    if (all->own_ah != NULL) {
        chime_ah_put(nic, all->own_ah);
    }
    if (all->timer_fd >= 0) {
        close(all->timer_fd);
    }
    chime_region_close(&all->region, nic);
    free(all);
}

static chime_ud_t *create(chime_link_t *link)
{
    chime_ud_t *all = malloc(sizeof(*all));

    if (all != NULL) {
        ucs_list_link_t *const lists[] = {&all->live,     &all->ended, &all->ready,  &all->timed,
                                          &all->unrouted, &all->inbox, &all->news,   &all->quiets,
                                          &all->knocks,   &all->owing, &all->spares, &all->unasked};

        *all = (chime_ud_t){.lock = PTHREAD_MUTEX_INITIALIZER,
                            .link = link,
                            .channel.fd = -1,
                            .timer_fd = -1,
                            .next_resend = INFINITY,
                            .dozes_until = INFINITY,
                            .swept_at = chime_seconds(),
                            .own = {.source_id = link->address.token,
                                    .source_ip = chime_sockaddr_ip(&link->port->address),
                                    .source_port = link->address.port}};
        for (size_t i = 0; i < CHIME_COUNT_OF(lists); ++i) {
            ucs_list_head_init(lists[i]);
        }
    }
    return all;
}

ucs_status_t chime_ud_open(chime_link_t *link)
{
    const bool required = link->config.datagrams == UCS_YES;
    const char *step = NULL;
    chime_ud_t *all;
    int error;

    if (link->config.datagrams == UCS_NO) {
        return UCS_OK;
    }
    all = create(link);
    if (all == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    error = open_queues(all, &step);
    if (error == 0) {
        all->own.source_qp = all->qp->number;
        error = start_watching(all);
    }
    if (error != 0) {
        ucs_log(required ? UCS_LOG_LEVEL_ERROR : UCS_LOG_LEVEL_DEBUG,
                "%s: UCX_CHIME_DATAGRAMS needs %s: %s", link->nic->device.name, step,
                strerror(error));
        destroy(all);
        return required ? UCS_ERR_UNSUPPORTED : UCS_OK;
    }
    link->datagrams = all;
    link->address.datagram_qp = all->own.source_qp;
    return UCS_OK;
}

/* A peer that missed our last acknowledgement would take its message for lost. */
static void say_goodbye(chime_ud_t *all)
{
    const double deadline = chime_seconds() + GOODBYE_SECONDS;
    double next_round = 0;
    unsigned rounds = 0;
    chime_ud_ep_t *circuit;

    pthread_mutex_lock(&all->lock);
    all->closing = all->worker_polled = true;
    for (double now; !ucs_list_is_empty(&all->live) && (now = chime_seconds()) < deadline;) {
        if (now >= next_round && ucs_list_is_empty(&all->ready)) {
            if (++rounds > GOODBYE_ROUNDS) {
                break;
            }
            next_round = now + GOODBYE_PAUSE;
            ucs_list_for_each(circuit, &all->live, in_circuits) {
                chime_ud_ep_answer(all, circuit);
            }
        }
        chime_ud_transmit(all);
        pthread_mutex_unlock(&all->lock);
        usleep(GOODBYE_NAP_US);
        pthread_mutex_lock(&all->lock);
        chime_ud_poll(all);
    }
    chime_ud_transmit(all);

    ucs_log(all->count.malformed != 0 ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_INFO,
            "%s: datagrams: %" PRIu64 " sent, %" PRIu64 " resent, %" PRIu64 " received, %" PRIu64
            " doubled, %" PRIu64 " stale, %" PRIu64 " malformed",
            all->link->nic->device.name, all->count.sent, all->count.resent, all->count.received,
            all->count.doubled, all->count.stale, all->count.malformed);
    pthread_mutex_unlock(&all->lock);
}

void chime_ud_close(chime_link_t *link)
{
    if (link->datagrams != NULL) {
        say_goodbye(link->datagrams);
        destroy(link->datagrams);
        link->datagrams = NULL;
    }
}
