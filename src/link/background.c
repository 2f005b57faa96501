/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/background.h"

#include "link/progress.h"

#include <math.h>

/* While the worker answers, the watchdog asks ever more rarely. */
#define LONGEST_WATCHDOG_MS 100U

#define SOON_SECONDS     1e-3
#define LIVENESS_SECONDS 0.5

typedef struct {
    chime_link_t *link;
    uint8_t id;
} inbox_route_t;

static ucs_status_t keep_message(void *arg, void *data, size_t length, unsigned flags)
{
    const inbox_route_t *route = arg;
    chime_link_t *link = route->link;
    chime_message_t *message = chime_message_new(&link->spare_messages, route->id, length);

    if (message == NULL) {
        link->has_dropped_message = true;
        return UCS_OK;
    }
    chime_message_append(message, data, length);
    ucs_list_add_tail(&link->inbox, &message->in_list);
    __atomic_add_fetch(&link->inbox_bytes, sizeof(*message) + length, __ATOMIC_RELAXED);
    return UCS_OK;
}

unsigned chime_background_deliver(chime_link_t *link)
{
    unsigned count = 0;

    for (; !ucs_list_is_empty(&link->inbox); ++count) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not see the list's head move on */
        chime_message_t *message = ucs_list_extract_head(&link->inbox, chime_message_t, in_list);

        chime_message_deliver(link->handlers, message);
        chime_message_free(&link->spare_messages, message);
    }
    __atomic_store_n(&link->inbox_bytes, 0, __ATOMIC_RELAXED);
    return count;
}

/* The connections stay scheduled, for the worker to refill. Returns whether one must poll. */
static bool send_scheduled(chime_link_t *link)
{
    bool polls_again = false;
    chime_conn_t *conn;

    ucs_list_for_each(conn, &link->scheduled, in_scheduled) {
        if (conn->state == CHIME_CONN_SETTLING) {
            chime_peer_advance(conn->peer);
        }
        if (chime_conn_can_post(conn)) {
            chime_send_settle(conn);
            link->data_path->send_ring(conn->qp);
            chime_tx_update_limits(conn);
            polls_again |= conn->state == CHIME_CONN_SETTLING && conn->polls_again;
        }
    }
    return polls_again;
}

/* Nothing tells whose message it was. */
static void fail_all_peers(chime_link_t *link)
{
    const chime_failure_t failure = {.status = UCS_ERR_NO_MEMORY,
                                     .why = "there was no memory for a message that had arrived"};
    chime_peer_t *peer;

    ucs_error("%s: %s", link->nic->device.name, failure.why);
    kh_foreach_value(&link->peers, peer, chime_peer_fail(peer, &failure));
    link->has_dropped_message = false;
}

static bool has_work_for_worker(chime_link_t *link)
{
    return !ucs_list_is_empty(&link->inbox) || !ucs_list_is_empty(&link->deferred) ||
           !ucs_list_is_empty(&link->scheduled);
}

static void set_batching(chime_link_t *link, bool batching)
{
    /* A plain call that has just begun may be reading it. */
    __atomic_store_n(&link->batching, batching, __ATOMIC_RELAXED);
}

double chime_background_serve(chime_link_t *link)
{
    const chime_handler_t *handlers = link->handlers;
    chime_handler_t keeping[CHIME_HANDLERS];
    inbox_route_t routes[CHIME_HANDLERS];
    bool is_done = true;

    for (unsigned id = 0; id < CHIME_HANDLERS; ++id) {
        routes[id] = (inbox_route_t){link, id};
        keeping[id] = (chime_handler_t){.callback = keep_message, .arg = &routes[id]};
    }
    link->handlers = keeping;
    link->in_background = true;
    set_batching(link, true);
    chime_count(link, background_turns, 1);

    if (link->ud != NULL) {
        chime_link_take_ud_news(link);
    }
    chime_link_handle_events(link);
    for (chime_link_cq_t *link_cq = link->polled; link_cq != NULL; link_cq = link_cq->next_polled) {
        chime_progress_drain(link, link_cq);
    }
    if (link->has_dropped_message) {
        fail_all_peers(link);
    }
    chime_peers_advance(link);
    is_done &= !send_scheduled(link) && ucs_list_is_empty(&link->news);
    is_done &= chime_progress_arm_all(link);

    set_batching(link, false);
    link->in_background = false;
    link->handlers = handlers;
    chime_events_raise(&link->events);
    if (has_work_for_worker(link)) {
        link->has_advanced_unseen = true;
        chime_events_signal(&link->events);
    }
    if (!is_done) {
        return SOON_SECONDS;
    }
    return ucs_list_is_empty(&link->unheard) ? INFINITY : LIVENESS_SECONDS;
}

/* Each progress call lowers the event queue's flag, so one that stays raised shows the absence. */
static void on_watchdog(void *arg)
{
    chime_link_t *link = arg;
    const unsigned last_ms = __atomic_load_n(&link->watchdog_ms, __ATOMIC_RELAXED);
    const unsigned next_ms = MIN(2 * last_ms, LONGEST_WATCHDOG_MS);
    double pause = next_ms * 1e-3;

    __atomic_store_n(&link->watchdog_ms, next_ms, __ATOMIC_RELAXED);
    if (!chime_events_pending(&link->events)) {
        chime_events_raise(&link->events);
    } else if (chime_link_borrow(link)) {
        pause = chime_background_serve(link);
        chime_link_give_back(link);
    }
    chime_timer_within(&link->watchdog, pause);
}

static void on_frame_timer(void *arg)
{
    chime_link_t *link = arg;
    chime_conn_t *conn;

    /* The timer's state before the flag, which the worker sets before it reads that state. */
    (void)__atomic_exchange_n(&link->frame_timer_is_set, false, __ATOMIC_ACQ_REL);
    if (!__atomic_load_n(&link->holds_frames, __ATOMIC_RELAXED)) {
        return;
    }
    if (!chime_link_borrow(link)) {
        __atomic_store_n(&link->frame_timer_is_set, true, __ATOMIC_RELAXED);
        chime_timer_within(&link->frame_timer, CHIME_STREAM_SECONDS);
        return;
    }
    ucs_list_for_each(conn, &link->scheduled, in_scheduled) {
        if (conn->tx.frame != NULL) {
            chime_send_close_frame(conn);
            chime_stream_review(conn);
            chime_tx_update_limits(conn);
            chime_count(link, frames_sent_by_timer, 1);
        }
    }
    __atomic_store_n(&link->holds_frames, false, __ATOMIC_RELAXED);
    chime_link_give_back(link);
}

ucs_status_t chime_background_start(chime_link_t *link)
{
    const ucs_status_t status = chime_timer_open(&link->watchdog, on_watchdog, link);

    return status != UCS_OK ? status : chime_timer_open(&link->frame_timer, on_frame_timer, link);
}
