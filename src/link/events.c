/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/events.h"

#include "base/clock.h"
#include "link/background.h"
#include "link/cm/cm.h"
#include "link/progress.h"
#include "link/rc/lifetime.h"

/* How long a refused optional connection is not asked for again. */
#define OPTIONAL_RETRY_SECONDS 10.0

static void adopt(chime_conn_t *conn)
{
    chime_link_t *link = conn->link;
    chime_peer_t *peer = chime_peer_find(link, conn->id);

    chime_count(link, connections, 1);
    conn->adopted_at = chime_seconds();
    chime_rc_start(conn);
    chime_progress_warm(link, conn->link_cq);
    chime_conn_schedule(conn);

    /* An early completion has also overtaken the last event of the connection before. */
    if (peer != NULL && peer->conn != NULL) {
        chime_assert(peer->conn->state == CHIME_CONN_ENDED);
        chime_peer_lose_conn(peer);
    }
    if (peer == NULL && (peer = chime_peer_add(link, conn->id, &conn->address)) == NULL) {
        chime_conn_end(conn, UCS_ERR_NO_MEMORY, "there is no memory for another peer");
        return;
    }
    chime_peer_take_conn(peer, conn);
}

bool chime_conn_adopt_early(chime_conn_t *conn)
{
    if (!chime_events_withdraw(&conn->link->events, &conn->opened)) {
        return false;
    }
    adopt(conn);
    return true;
}

static void evict(chime_conn_t *conn)
{
    conn->is_evicted = true;
    chime_conn_unsettle(conn);
}

static void end_broken(chime_conn_t *conn)
{
    /* What arrived before the end is delivered. */
    chime_progress_drain(conn->link, conn->link_cq);
    chime_conn_end(conn, UCS_ERR_CONNECTION_RESET, conn->cm.why_broken);
}

static void release(chime_conn_t *conn)
{
    if (conn->peer != NULL) {
        chime_peer_lose_conn(conn->peer);
    }
    chime_queue_release(&conn->tx.queue, conn->qp->sends_posted + 1);
    chime_count(conn->link, connections, -(conn->state != CHIME_CONN_UNCLAIMED));
    chime_rc_release(conn);
    chime_cm_release(conn);
}

static void retire(chime_conn_t *conn)
{
    chime_progress_drain(conn->link, conn->link_cq);
    release(conn);
}

static void take_result(chime_link_t *link, const chime_cm_request_t *request)
{
    chime_peer_t *peer = chime_peer_find(link, request->id);

    if (request->purpose == CHIME_PURPOSE_CHECK) {
        if (link->ud != NULL) {
            chime_ud_take_result(link->ud, request->id, &request->failure);
        }
        if (peer != NULL) {
            chime_peer_take_check(peer, &request->failure);
        }
    } else if (peer != NULL && peer->has_requested && peer->requested == request->purpose) {
        peer->has_requested = false;
        if (request->purpose == CHIME_PURPOSE_REQUIRED) {
            chime_peer_fail(peer, &request->failure);
        } else {
            peer->may_request_at = peer->ud_view.clock + OPTIONAL_RETRY_SECONDS;
            chime_peer_notify(peer);
        }
    }
}

static void take_cq_event(chime_link_t *link, chime_link_cq_t *link_cq)
{
    link_cq->armed = false;
    chime_progress_warm(link, link_cq);
}

static void handle(chime_link_t *link, chime_event_t *event)
{
    switch (event->kind) {
    case CHIME_EVENT_OPENED:
        adopt(chime_container_of(event, chime_conn_t, opened));
        break;
    case CHIME_EVENT_EVICT:
        evict(chime_container_of(event, chime_conn_t, evict));
        break;
    case CHIME_EVENT_BROKEN:
        end_broken(chime_container_of(event, chime_conn_t, broken));
        break;
    case CHIME_EVENT_DESTROYED:
        retire(chime_container_of(event, chime_conn_t, destroyed));
        break;
    case CHIME_EVENT_RESULT:
        take_result(link, chime_container_of(event, chime_cm_request_t, event));
        free(chime_container_of(event, chime_cm_request_t, event));
        break;
    case CHIME_EVENT_DATAGRAMS:
        chime_ud_warm(link->ud);
        break;
    default:
        take_cq_event(link, chime_container_of(event, chime_link_cq_t, event));
        break;
    }
}

void chime_link_take_ud_news(chime_link_t *link)
{
    chime_ud_news_t news;

    while (chime_ud_next_news(link->ud, &news)) {
        if (news.owner != NULL) {
            ucs_list_del(&news.owner->in_news);
            ucs_list_add_tail(&link->news, &news.owner->in_news);
        }
        if (news.is_silent && !chime_cm_request(link, CHIME_PURPOSE_CHECK, news.id,
                                                chime_id_token(news.id), &news.address)) {
            chime_ud_take_result(link->ud, news.id, &(chime_failure_t){.no_qp = true});
        }
    }
}

unsigned chime_link_handle_events(chime_link_t *link)
{
    unsigned count = link->in_background ? 0 : chime_background_deliver(link);

    link->has_advanced_unseen &= link->in_background;
    for (chime_event_t *event; (event = chime_events_take(&link->events)) != NULL; ++count) {
        handle(link, event);
    }
    chime_peers_check(link);
    return count + chime_peers_advance(link);
}

void chime_link_discard_events(chime_link_t *link)
{
    chime_event_t *event;

    while ((event = chime_events_take(&link->events)) != NULL) {
        if (event->kind == CHIME_EVENT_RESULT) {
            free(chime_container_of(event, chime_cm_request_t, event));
        } else if (event->kind == CHIME_EVENT_DESTROYED) {
            chime_conn_t *conn = chime_container_of(event, chime_conn_t, destroyed);

            if (conn->peer != NULL) {
                conn->peer->conn = NULL;
                chime_peer_notify(conn->peer);
            }
            chime_cm_release(conn);
        }
    }
}
