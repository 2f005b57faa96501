/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The UD QP, and who serves it: the worker while it keeps calling progress and datagrams keep
 * coming, and otherwise the event thread, which also has the timer.
 */
#include "link/ud/state.h"

#include "base/barrier.h"
#include "nic/ah.h"

#include <math.h>

#define TICK_SECONDS 0.004
#define LONGEST_DOZE 0.08 /* between two ticks, while all resends are far off */

/* After this many progress calls with no message, the worker leaves the CQ alone. */
#define POLLS_UNTIL_COLD (1U << 14)

static chime_datagram_t *send_slot(const chime_ud_t *ud, uint32_t number)
{
    return (chime_datagram_t *)ud->region.pages.address + (number & (ud->send_depth - 1));
}

static char *recv_slot(const chime_ud_t *ud, uint32_t number)
{
    return (char *)ud->region.pages.address + ud->send_depth * sizeof(chime_datagram_t) +
           (number & (ud->recv_depth - 1)) * ud->recv_stride;
}

/* As long as any packet, since on some NICs one that does not fit breaks the QP. */
void chime_ud_post_receive(const chime_ud_t *ud, uint32_t number)
{
    ud->link->data_path->post_recv(ud->qp, recv_slot(ud, number),
                                   CHIME_GRH_SIZE + ud->link->port->mtu, ud->region.mr.lkey);
}

void chime_ud_eps_end(chime_ud_t *ud, ucs_status_t status, const char *why)
{
    while (!ucs_list_is_empty(&ud->live)) {
        chime_ud_ep_end(ud, ucs_list_head(&ud->live, chime_ud_ep_t, in_eps), status, why);
    }
}

static void break_down(chime_ud_t *ud, const char *why)
{
    ucs_error("%s: the datagram QP has failed: %s", ud->link->nic->device.name, why);
    ud->broken = true;
    chime_ud_eps_end(ud, UCS_ERR_IO_ERROR, "the datagram QP has failed");
}

/* Returns false if it has stopped before the CQ was empty. */
static bool poll_cq(chime_ud_t *ud)
{
    const chime_data_path_t *nic = ud->link->data_path;
    const unsigned budget = ud->send_depth + ud->recv_depth;
    const uint32_t received = ud->received;
    unsigned count = 0;

    if (!ud->broken && __atomic_load_n(&ud->faulted, __ATOMIC_RELAXED)) {
        break_down(ud, "the device has lost it");
    }
    nic->poll_begin(ud->cq);
    for (; count < budget && !ud->broken; ++count) {
        chime_cqe_t cqe;
        chime_cqe_kind_t kind = nic->poll(ud->cq, &cqe);

        if (kind == CHIME_CQE_NONE) {
            break;
        }
        if (kind == CHIME_CQE_FAILED) {
            break_down(ud, ibv_wc_status_str(cqe.status));
        } else if (kind == CHIME_CQE_RECEIVED) {
            const char *slot = recv_slot(ud, ud->received++);

            chime_ud_receive(ud, (const chime_datagram_t *)(slot + CHIME_GRH_SIZE),
                             MAX(cqe.length, CHIME_GRH_SIZE) - CHIME_GRH_SIZE);
        }
    }
    if (count != 0) {
        nic->poll_end(ud->cq);
    }

    if (received != ud->received && !ud->broken) {
        /* What was read from the slots, before the device may write them again. */
        chime_from_device_barrier();
        for (uint32_t number = received; number != ud->received; ++number) {
            chime_ud_post_receive(ud, number);
        }
        nic->recv_ring(ud->qp);
    }
    return count < budget;
}

/* Makes sure that the event thread hears of the next completion, by an event or a tick. */
static void arm_and_poll(chime_ud_t *ud)
{
    if (!ud->armed) {
        ud->link->nic->ops->cq_arm(ud->cq);
    }
    ud->armed = poll_cq(ud);
}

void chime_ud_poll(chime_ud_t *ud)
{
    if (ud->worker_polled) {
        poll_cq(ud);
    } else {
        arm_and_poll(ud);
    }
}

static void tick_soon(chime_ud_t *ud)
{
    ud->ticking = true;
    chime_timer_within(&ud->timer, TICK_SECONDS);
}

/* But for one tick before the next resend, or one a second while there are endpoints to sweep. */
static void stop_ticking(chime_ud_t *ud)
{
    ud->ticking = false;
    ud->dozes_until = INFINITY;
    if (!ucs_list_is_empty(&ud->timed)) {
        const double doze = MIN(MAX(ud->next_resend - ud->clock, TICK_SECONDS), LONGEST_DOZE);

        ud->dozes_until = MIN(ud->clock + doze, ud->next_resend);
        chime_timer_within(&ud->timer, doze);
    } else if (!ucs_list_is_empty(&ud->live)) {
        chime_timer_within(&ud->timer, 1);
    }
}

static bool needs_ticks(chime_ud_t *ud)
{
    return !ud->armed || !ucs_list_is_empty(&ud->owing);
}

void chime_ud_transmit(chime_ud_t *ud)
{
    const chime_link_t *link = ud->link;
    chime_qp_t *qp = ud->qp;
    const uint32_t posted = qp->sends_posted;

    while (!ucs_list_is_empty(&ud->ready) && qp->sends_posted - qp->sends_done < ud->send_depth &&
           !ud->broken) {
        chime_ud_ep_t *ep = ucs_list_head(&ud->ready, chime_ud_ep_t, in_ready);
        chime_datagram_t *slot = send_slot(ud, qp->sends_posted);
        const struct ibv_sge sge = {(uintptr_t)slot, chime_ud_ep_compose(ud, ep, slot),
                                    ud->region.mr.lkey};
        const bool signals = qp->pushes || (qp->sends_posted & (ud->send_depth / 4 - 1)) == 0;

        link->nic->ops->datagrams->post(qp, &ep->destination, &sge,
                                        (signals ? CHIME_WR_SIGNAL : 0) | CHIME_WR_MORE);
        ep->tx.last_wqe = qp->sends_posted;
    }
    if (qp->sends_posted != posted) {
        ud->statistics->datagrams_sent += qp->sends_posted - posted;
        link->data_path->send_ring(qp);
    }

    if (!ucs_list_is_empty(&ud->unrouted) && !ud->routing) {
        ud->routing = true;
        chime_timer_within(&ud->router, 0);
    }
    if (!ud->ticking && (needs_ticks(ud) || ud->next_resend < ud->dozes_until)) {
        tick_soon(ud);
    }
}

static bool has_work_for_worker(chime_ud_t *ud)
{
    return !ucs_list_is_empty(&ud->inbox) || !ucs_list_is_empty(&ud->news);
}

static void end_background_turn(chime_ud_t *ud)
{
    chime_ud_transmit(ud);
    if (has_work_for_worker(ud) && !ud->link->polls_datagrams) {
        chime_link_post(ud->link, &ud->event, CHIME_EVENT_DATAGRAMS);
    } else if (!ucs_list_is_empty(&ud->news)) {
        chime_link_nudge(ud->link);
    }
    pthread_mutex_unlock(&ud->lock);
}

/* Every waiting endpoint to that host shares the failure, rather than take as long again. */
static void give_up_route(chime_ud_t *ud, const chime_sockaddr_t *address, int error)
{
    const chime_device_t *device = &ud->link->nic->device;
    const struct in6_addr ip = chime_sockaddr_ip(address);
    chime_ud_ep_t *ep, *next;

    ucs_list_for_each_safe(ep, next, &ud->unrouted, in_unrouted) {
        const struct in6_addr other = chime_sockaddr_ip(&ep->address);

        if (!IN6_ARE_ADDR_EQUAL(&ip, &other)) {
            continue;
        }
        /* A sender falls back to a connection, but a receiver has no other way to answer. */
        ucs_log(ep->their_epoch != 0 && !ep->unroutable ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DIAG,
                "%s: no address handle for %s: %s. The device holds %d for all processes.",
                device->name, chime_sockaddr_name(&ep->address).text, strerror(error),
                device->attr.max_ah);
        chime_delist(&ep->in_unrouted);
        ep->unroutable = true;
        chime_ud_ep_notify(ud, ep);
    }
}

int chime_ud_get_ah(const chime_link_t *link, const chime_sockaddr_t *address, uint64_t id,
                    chime_ah_t **ah_p)
{
    struct ibv_ah_attr av;

    chime_av_route(link->port, address, &link->config.av, chime_field_get(CHIME_ID_PATH, id), &av);
    return chime_ah_get(link->nic, &av, ah_p);
}

/* Lets go of the lock while the kernel looks for the next hop. */
void chime_ud_on_route(void *arg)
{
    chime_ud_t *ud = arg;

    pthread_mutex_lock(&ud->lock);
    while (!ucs_list_is_empty(&ud->unrouted)) {
        chime_ud_ep_t *ep = ucs_list_head(&ud->unrouted, chime_ud_ep_t, in_unrouted);
        chime_ah_t *ah;
        int error;

        pthread_mutex_unlock(&ud->lock);
        error = chime_ud_get_ah(ud->link, &ep->address, ep->id, &ah);
        pthread_mutex_lock(&ud->lock);

        if (error != 0) {
            give_up_route(ud, &ep->address, error);
            break;
        }
        chime_delist(&ep->in_unrouted);
        ep->destination.ah = ah;
        ep->unroutable = false;
        if (ep->rx.answer_due || ep->tx.due != 0) {
            chime_ud_ep_make_ready(ud, ep);
        }
    }
    ud->routing = false;
    end_background_turn(ud);
}

void chime_ud_on_tick(void *arg)
{
    chime_ud_t *ud = arg;

    pthread_mutex_lock(&ud->lock);
    ud->clock = chime_timer_clock(&ud->timer);
    chime_ud_poll(ud);
    ud->worker_polled = false;
    chime_ud_eps_acknowledge(ud);
    if (ud->clock - ud->swept_at >= 1) {
        ud->swept_at = ud->clock;
        chime_ud_eps_sweep(ud);
    }
    chime_ud_eps_tick(ud);
    if (needs_ticks(ud)) {
        tick_soon(ud);
    } else {
        stop_ticking(ud);
    }
    end_background_turn(ud);
}

void chime_ud_on_cq_event(int fd, void *arg)
{
    chime_ud_t *ud = arg;

    pthread_mutex_lock(&ud->lock);
    while (ud->link->nic->ops->channel_next(&ud->channel) != NULL) {
        ud->armed = false;
    }
    chime_ud_poll(ud);
    end_background_turn(ud);
}

void chime_ud_warm(chime_ud_t *ud)
{
    pthread_mutex_lock(&ud->lock);
    __atomic_store_n(&ud->link->polls_datagrams, true, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&ud->lock);
}

bool chime_ud_cool(chime_ud_t *ud)
{
    chime_link_t *link = ud->link;

    pthread_mutex_lock(&ud->lock);
    ud->idle_polls = POLLS_UNTIL_COLD;
    ud->worker_polled = false;
    chime_ud_poll(ud);
    chime_ud_eps_acknowledge(ud);
    chime_ud_transmit(ud);
    __atomic_store_n(&link->polls_datagrams, has_work_for_worker(ud), __ATOMIC_RELAXED);
    pthread_mutex_unlock(&ud->lock);
    if (link->polls_datagrams) {
        chime_events_wake(&link->events);
    }
    return !link->polls_datagrams;
}

void chime_ud_catch_up(chime_ud_t *ud)
{
    pthread_mutex_lock(&ud->lock);
    chime_ud_deliver(ud);
    pthread_mutex_unlock(&ud->lock);
    chime_ud_cool(ud);
}

unsigned chime_ud_progress(chime_ud_t *ud, bool *has_news)
{
    unsigned count = 0;

    pthread_mutex_lock(&ud->lock);
    ud->worker_polled = true;
    chime_ud_poll(ud);
    if (has_work_for_worker(ud)) {
        count = chime_ud_deliver(ud);
        *has_news = !ucs_list_is_empty(&ud->news);
        if (!ucs_list_is_empty(&ud->ended)) {
            chime_ud_eps_reap(ud, false);
        }
    }
    chime_ud_transmit(ud);
    pthread_mutex_unlock(&ud->lock);

    if (++ud->idle_polls >= POLLS_UNTIL_COLD) {
        chime_ud_cool(ud);
    }
    return count;
}
