/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The UD QP, and who serves it: the worker while it keeps calling progress and datagrams keep
 * coming, and otherwise the dialer's thread, which also has the timer.
 */
#include "link/ud/state.h"

#include "base/barrier.h"
#include "base/clock.h"
#include "nic/ah.h"

#include <math.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define TICK_NS      (4 * 1000 * 1000)
#define LONGEST_DOZE 0.08 /* in seconds, between two ticks while all resends are far off */
#define LONGEST_TICK 0.1  /* after a longer one, it was this side that stood still */

/* After this many progress calls with no message, the worker leaves the CQ alone. */
#define POLLS_UNTIL_COLD (1U << 14)

static chime_datagram_t *send_slot(const chime_ud_t *all, uint32_t number)
{
    return (chime_datagram_t *)all->region.pages.address + (number & (all->send_depth - 1));
}

static char *recv_slot(const chime_ud_t *all, uint32_t number)
{
    return (char *)all->region.pages.address + all->send_depth * sizeof(chime_datagram_t) +
           (number & (all->recv_depth - 1)) * all->recv_stride;
}

/* As long as any packet, since on some NICs one that does not fit breaks the QP. */
void chime_ud_post_receive(const chime_ud_t *all, uint32_t number)
{
    all->link->path->post_recv(all->qp, recv_slot(all, number),
                               CHIME_GRH_SIZE + all->link->port->mtu, all->region.mr.lkey);
}

void chime_ud_eps_end(chime_ud_t *all, ucs_status_t status, const char *why)
{
    while (!ucs_list_is_empty(&all->live)) {
        chime_ud_ep_end(all, ucs_list_head(&all->live, chime_ud_ep_t, in_circuits), status, why);
    }
}

static void break_down(chime_ud_t *all, const char *why)
{
    ucs_error("%s: the datagram QP has failed: %s", all->link->nic->device.name, why);
    all->broken = true;
    chime_ud_eps_end(all, UCS_ERR_IO_ERROR, "the datagram QP has failed");
}

/* Returns false if it has stopped before the CQ was empty. */
static bool poll_cq(chime_ud_t *all)
{
    const chime_nic_path_t *nic = all->link->path;
    const unsigned budget = all->send_depth + all->recv_depth;
    const uint32_t received = all->received;
    unsigned count = 0;

    if (!all->broken && __atomic_load_n(&all->faulted, __ATOMIC_RELAXED)) {
        break_down(all, "the device has lost it");
    }
    nic->poll_begin(all->cq);
    for (; count < budget && !all->broken; ++count) {
        chime_cqe_t cqe;
        chime_cqe_kind_t kind = nic->poll(all->cq, &cqe);

        if (kind == CHIME_CQE_NONE) {
            break;
        }
        if (kind == CHIME_CQE_FAILED) {
            break_down(all, ibv_wc_status_str(cqe.status));
        } else if (kind == CHIME_CQE_RECEIVED) {
            const char *slot = recv_slot(all, all->received++);

            chime_ud_ep_receive(all, (const chime_datagram_t *)(slot + CHIME_GRH_SIZE),
                                MAX(cqe.length, CHIME_GRH_SIZE) - CHIME_GRH_SIZE);
        }
    }
    if (count != 0) {
        nic->poll_end(all->cq);
    }

    if (received != all->received && !all->broken) {
        /* What was read from the slots, before the device may write them again. */
        chime_from_device_barrier();
        for (uint32_t number = received; number != all->received; ++number) {
            chime_ud_post_receive(all, number);
        }
        nic->recv_ring(all->qp);
    }
    return count < budget;
}

/* Makes sure that the dialer's thread hears of the next completion, by an event or a tick. */
static void arm_and_poll(chime_ud_t *all)
{
    if (!all->armed) {
        all->link->nic->ops->cq_arm(all->cq);
    }
    all->armed = poll_cq(all);
}

void chime_ud_poll(chime_ud_t *all)
{
    if (all->worker_polled) {
        poll_cq(all);
    } else {
        arm_and_poll(all);
    }
}

void chime_ud_wind_clock(chime_ud_t *all)
{
    const double now = chime_seconds();

    all->clock += MIN(now - all->wound_at, LONGEST_TICK);
    all->wound_at = now;
}

static void start_ticking(chime_ud_t *all, long first_ns)
{
    const struct itimerspec setting = {{.tv_nsec = TICK_NS}, {.tv_nsec = first_ns}};

    all->ticking = true;
    timerfd_settime(all->timer_fd, 0, &setting, NULL);
}

/* But for one tick before the next resend, or one a second while there are circuits to sweep. */
static void stop_ticking(chime_ud_t *all)
{
    struct itimerspec setting = {.it_value.tv_sec = ucs_list_is_empty(&all->live) ? 0 : 1};

    all->dozes_until = INFINITY;
    if (!ucs_list_is_empty(&all->timed) || !ucs_list_is_empty(&all->knocks)) {
        const double doze = MIN(MAX(all->next_resend - all->clock, TICK_NS / 1e9), LONGEST_DOZE);

        all->dozes_until = MIN(all->clock + doze, all->next_resend);
        setting.it_value = (struct timespec){.tv_nsec = (long)(doze * 1e9)};
    }
    all->ticking = false;
    timerfd_settime(all->timer_fd, 0, &setting, NULL);
}

static bool needs_ticks(chime_ud_t *all)
{
    return !all->armed || !ucs_list_is_empty(&all->owing) || !ucs_list_is_empty(&all->unrouted);
}

void chime_ud_transmit(chime_ud_t *all)
{
    const chime_link_t *link = all->link;
    chime_qp_t *qp = all->qp;
    const uint32_t posted = qp->sends_posted;

    while (!ucs_list_is_empty(&all->ready) && qp->sends_posted - qp->sends_done < all->send_depth &&
           !all->broken) {
        chime_ud_ep_t *circuit = ucs_list_head(&all->ready, chime_ud_ep_t, in_ready);
        chime_datagram_t *slot = send_slot(all, qp->sends_posted);
        const struct ibv_sge sge = {(uintptr_t)slot, chime_ud_ep_compose(all, circuit, slot),
                                    all->region.mr.lkey};
        const bool signals = qp->pushes || (qp->sends_posted & (all->send_depth / 4 - 1)) == 0;

        link->nic->ops->datagrams->post(qp, &circuit->destination, &sge,
                                        (signals ? CHIME_WR_SIGNAL : 0) | CHIME_WR_MORE);
        circuit->tx.last_wqe = qp->sends_posted;
    }
    if (qp->sends_posted != posted) {
        all->count.sent += qp->sends_posted - posted;
        link->path->send_ring(qp);
    }

    if (!ucs_list_is_empty(&all->unrouted) && !all->routing) {
        all->routing = true;
        start_ticking(all, 1);
    } else if (!all->ticking && (needs_ticks(all) || all->next_resend < all->dozes_until)) {
        start_ticking(all, TICK_NS);
    }
}

static bool has_work_for_worker(chime_ud_t *all)
{
    return !ucs_list_is_empty(&all->inbox) || !ucs_list_is_empty(&all->news);
}

static void end_dialers_turn(chime_ud_t *all)
{
    chime_ud_transmit(all);
    if (has_work_for_worker(all) && !all->link->polls_datagrams) {
        chime_events_post(&all->link->events, &all->note, CHIME_EVENT_DATAGRAMS);
    }
    pthread_mutex_unlock(&all->lock);
}

/* Every waiting circuit to that host shares the failure, rather than take as long again. */
static void give_up_route(chime_ud_t *all, const chime_sockaddr_t *address, int error)
{
    const chime_device_t *device = &all->link->nic->device;
    const struct in6_addr ip = chime_sockaddr_ip(address);
    chime_ud_ep_t *circuit, *next;

    ucs_list_for_each_safe(circuit, next, &all->unrouted, in_unrouted) {
        const struct in6_addr other = chime_sockaddr_ip(&circuit->address);

        if (!IN6_ARE_ADDR_EQUAL(&ip, &other)) {
            continue;
        }
        /* A sender falls back to a connection, but a receiver has no other way to answer. */
        ucs_log(circuit->their_epoch != 0 && !circuit->unroutable ? UCS_LOG_LEVEL_WARN
                                                                  : UCS_LOG_LEVEL_DIAG,
                "%s: no address handle for %s: %s. The device holds %d for all processes.",
                device->name, chime_sockaddr_name(&circuit->address).text, strerror(error),
                device->attr.max_ah);
        chime_delist(&circuit->in_unrouted);
        circuit->unroutable = true;
        chime_quiet_notify(all, circuit);
    }
}

int chime_ud_get_ah(const chime_link_t *link, const chime_sockaddr_t *address, uint64_t key,
                    chime_ah_t **ah_p)
{
    struct ibv_ah_attr vector;

    chime_vector_route(link->port, address, &link->config.vector,
                       chime_field_get(CHIME_ID_PATH, key), &vector);
    return chime_ah_get(link->nic, &vector, ah_p);
}

/* Lets go of the lock while the kernel looks for the next hop. */
static void find_routes(chime_ud_t *all)
{
    while (!ucs_list_is_empty(&all->unrouted)) {
        chime_ud_ep_t *circuit = ucs_list_head(&all->unrouted, chime_ud_ep_t, in_unrouted);
        chime_ah_t *ah;
        int error;

        pthread_mutex_unlock(&all->lock);
        error = chime_ud_get_ah(all->link, &circuit->address, circuit->key, &ah);
        pthread_mutex_lock(&all->lock);

        if (error != 0) {
            give_up_route(all, &circuit->address, error);
            break;
        }
        chime_delist(&circuit->in_unrouted);
        circuit->destination.ah = ah;
        circuit->unroutable = false;
        if (circuit->rx.answer_due) {
            chime_ud_ep_answer(all, circuit);
        }
        chime_quiet_notify(all, circuit);
    }
    all->routing = false;
}

void chime_ud_on_tick(int fd, void *arg)
{
    chime_ud_t *all = arg;
    uint64_t ticks;

    if (read(fd, &ticks, sizeof(ticks)) != sizeof(ticks)) {
        return;
    }
    chime_knocks_tick(all);

    pthread_mutex_lock(&all->lock);
    chime_ud_wind_clock(all);

    chime_ud_poll(all);
    all->worker_polled = false;
    chime_ud_eps_acknowledge(all);
    if (all->wound_at - all->swept_at >= 1) {
        all->swept_at = all->wound_at;
        chime_ud_eps_sweep(all);
    }
    chime_ud_eps_tick(all);
    find_routes(all);
    if (!needs_ticks(all)) {
        stop_ticking(all);
    }
    end_dialers_turn(all);
}

void chime_ud_on_cq_event(int fd, void *arg)
{
    chime_ud_t *all = arg;

    pthread_mutex_lock(&all->lock);
    while (all->link->nic->ops->channel_next(&all->channel) != NULL) {
        all->armed = false;
    }
    chime_ud_poll(all);
    end_dialers_turn(all);
}

void chime_ud_stay_warm(chime_ud_t *all)
{
    /* The dialer's thread sends no more notes, so a thread that sleeps must come and poll. */
    if (!all->link->polls_datagrams) {
        all->link->polls_datagrams = true;
        chime_events_wake(&all->link->events);
    }
    all->idle_polls = 0;
}

void chime_ud_warm(chime_link_t *link)
{
    pthread_mutex_lock(&link->datagrams->lock);
    link->polls_datagrams = true;
    pthread_mutex_unlock(&link->datagrams->lock);
}

bool chime_ud_cool(chime_link_t *link)
{
    chime_ud_t *all = link->datagrams;

    pthread_mutex_lock(&all->lock);
    all->idle_polls = POLLS_UNTIL_COLD;
    all->worker_polled = false;
    chime_ud_poll(all);
    chime_ud_eps_acknowledge(all);
    chime_ud_transmit(all);
    link->polls_datagrams = has_work_for_worker(all);
    pthread_mutex_unlock(&all->lock);
    if (link->polls_datagrams) {
        chime_events_wake(&link->events);
    }
    return !link->polls_datagrams;
}

void chime_ud_catch_up(chime_link_t *link)
{
    pthread_mutex_lock(&link->datagrams->lock);
    chime_ud_deliver(link->datagrams);
    pthread_mutex_unlock(&link->datagrams->lock);
    chime_ud_cool(link);
}

unsigned chime_ud_progress(chime_link_t *link)
{
    chime_ud_t *all = link->datagrams;
    unsigned count = 0;

    pthread_mutex_lock(&all->lock);
    all->worker_polled = true;
    chime_ud_poll(all);
    if (has_work_for_worker(all)) {
        count = chime_ud_deliver(all);
        count += chime_quiets_advance(all);
        if (!ucs_list_is_empty(&all->ended)) {
            chime_ud_eps_reap(all, false);
        }
    }
    chime_ud_transmit(all);
    pthread_mutex_unlock(&all->lock);

    if (++all->idle_polls >= POLLS_UNTIL_COLD) {
        chime_ud_cool(link);
    }
    return count;
}
