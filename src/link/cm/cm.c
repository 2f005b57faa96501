/* SPDX-License-Identifier: BSD-3-Clause */
/* The connection manager's life, and the events that drive it. */
#include "link/cm/state.h"

#include "nic/control.h"

/* NOLINTNEXTLINE: the analyzer cannot follow khash's flags */
KHASH_IMPL(chime_cm_slots, uint64_t, chime_cm_slot_t, 1, kh_int64_hash_func, kh_int64_hash_equal)

chime_cm_slot_t *chime_cm_find_slot(chime_cm_t *cm, uint64_t id)
{
    khiter_t place = kh_get(chime_cm_slots, &cm->slots, id);

    return place == kh_end(&cm->slots) ? NULL : &kh_val(&cm->slots, place);
}

chime_cm_slot_t *chime_cm_get_slot(chime_cm_t *cm, uint64_t id)
{
    int outcome;
    khiter_t place = kh_put(chime_cm_slots, &cm->slots, id, &outcome);

    if (outcome == UCS_KH_PUT_FAILED) {
        return NULL;
    }
    if (outcome != UCS_KH_PUT_KEY_PRESENT) {
        kh_val(&cm->slots, place) = (chime_cm_slot_t){0};
    }
    return &kh_val(&cm->slots, place);
}

void chime_cm_remove_slot(chime_cm_t *cm, uint64_t id)
{
    kh_del(chime_cm_slots, &cm->slots, kh_get(chime_cm_slots, &cm->slots, id));
}

bool chime_cm_shares_port(const chime_cm_t *cm, const chime_sockaddr_t *address)
{
    const struct in6_addr own = cm->link->address.device.ip, ip = chime_sockaddr_ip(address);

    return IN6_ARE_ADDR_EQUAL(&ip, &own);
}

bool chime_cm_listens_at(const chime_cm_t *cm, const chime_sockaddr_t *address)
{
    /* The TCP port is in the same place in either family. */
    return chime_cm_shares_port(cm, address) &&
           ntohs(address->v4.sin_port) == cm->link->address.port;
}

double chime_cm_spread(chime_cm_t *cm, double seconds)
{
    return seconds * (1 + erand48(cm->random));
}

/* After anything that may have freed a slot or a QP. Incoming requests go before our own. */
static void serve_waiting(chime_cm_t *cm)
{
    const unsigned incoming = chime_accept_serve(cm);

    chime_qp_cache_want(cm, incoming, chime_connect_feed_starved(cm));
    if (incoming != 0 || !ucs_list_is_empty(&cm->starved)) {
        chime_timer_within(&cm->timer, CHIME_QP_RETRY_SECONDS);
    }
}

static void handle_rdma_cm_event(chime_cm_t *cm, const struct rdma_cm_event *event)
{
    chime_conn_t *conn = event->id->context;

    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        chime_accept_hold(cm, event);
    } else if (conn == NULL) {
        ucs_debug("%s: the listener, or a held request: %s", cm->link->nic->device.name,
                  rdma_event_str(event->event));
    } else if (conn->cm.abandoned) {
        chime_cm_tear_down(conn);
    } else if (conn->cm.request != NULL) {
        chime_connect_handle_event(conn, event);
    } else if (event->event == RDMA_CM_EVENT_DISCONNECTED) {
        chime_cm_break(conn, "the peer has closed the connection");
    } else if (event->event != RDMA_CM_EVENT_ESTABLISHED &&
               event->event != RDMA_CM_EVENT_ADDR_CHANGE) {
        chime_cm_break(conn, rdma_event_str(event->event));
    }
}

static void on_rdma_cm_events(int fd, void *arg)
{
    chime_cm_t *cm = arg;
    struct rdma_cm_event *got;

    while (rdma_get_cm_event(cm->listener.channel, &got) == 0) {
        /* A copy, because an id cannot be destroyed before its event is acknowledged. */
        struct rdma_cm_event event = *got;
        char data[UINT8_MAX];

        if (event.param.conn.private_data == NULL) {
            event.param.conn.private_data_len = 0;
        } else {
            memcpy(data, event.param.conn.private_data, event.param.conn.private_data_len);
        }
        event.param.conn.private_data = data;
        rdma_ack_cm_event(got);
        handle_rdma_cm_event(cm, &event);
    }
    serve_waiting(cm);
}

static void handle_fault(chime_cm_t *cm, chime_conn_t *conn)
{
    const char *why = ibv_event_type_str(__atomic_load_n(&conn->cm.fault_type, __ATOMIC_RELAXED));

    if (conn->cm.request != NULL) {
        chime_connect_retry(cm, conn->cm.request, why);
    } else if (!conn->cm.abandoned) {
        chime_cm_break(conn, why);
    }
}

/* The link may have seen only flushed work, which a fault and a peer's close both give. */
static void destroy(chime_cm_t *cm, chime_conn_t *conn)
{
    chime_nic_handle_events(cm->link->nic);
    if (chime_events_withdraw(&cm->link->cm_events, &conn->fault)) {
        handle_fault(cm, conn);
    }
    chime_cm_tear_down(conn);
}

static void on_link_events(int fd, void *arg)
{
    chime_cm_t *cm = arg;
    chime_event_t *event;

    chime_events_rest(&cm->link->cm_events);
    while ((event = chime_events_take(&cm->link->cm_events)) != NULL) {
        if (event->kind == CHIME_EVENT_REQUEST) {
            chime_connect_begin(cm, chime_container_of(event, chime_cm_request_t, event));
        } else if (event->kind == CHIME_EVENT_FAULT) {
            handle_fault(cm, chime_container_of(event, chime_conn_t, fault));
        } else {
            destroy(cm, chime_container_of(event, chime_conn_t, destroy));
        }
    }
    serve_waiting(cm);
}

static void on_timer(void *arg)
{
    chime_cm_t *cm = arg;
    const double now = chime_timer_clock(&cm->timer);

    chime_connect_tick(cm);
    serve_waiting(cm);
    if (now - cm->swept_at < 1) {
        chime_timer_within(&cm->timer, 1);
        return;
    }
    cm->swept_at = now;
    if (chime_qp_cache_sweep(cm)) {
        chime_timer_within(&cm->timer, 1);
    }
}

static void on_cq_events(int fd, void *arg)
{
    chime_cq_set_forward_events(&((chime_cm_t *)arg)->cqs);
}

static ucs_status_t start(chime_cm_t *cm)
{
    const int fds[] = {cm->cqs.channel.fd, cm->link->cm_events.fd, cm->listener.channel->fd};
    const chime_reader_handler_t handlers[] = {on_cq_events, on_link_events, on_rdma_cm_events};
    ucs_status_t status;

    cm->timer.reader.may_block = true;
    status = chime_timer_open(&cm->timer, on_timer, cm);
    chime_qp_cache_join(cm);
    for (size_t i = 0; i < CHIME_COUNT_OF(cm->readers) && status == UCS_OK; ++i) {
        cm->readers[i].may_block = handlers[i] != on_cq_events;
        status = chime_reader_start(&cm->readers[i], fds[i], handlers[i], cm);
    }
    return status;
}

ucs_status_t chime_cm_open(chime_link_t *link)
{
    const char *name = link->nic->device.name;
    const uint64_t seed = link->address.token / CHIME_NEXT_TOKEN;
    chime_cm_t *cm = calloc(1, sizeof(*cm));
    ucs_status_t status;
    int error;

    if (cm == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    cm->link = link;
    memcpy(cm->random, &seed, sizeof(cm->random));
    chime_lists_init(&cm->requests, &cm->starved, &cm->held, &cm->live);

    if ((error = chime_cq_set_open(&cm->cqs, link)) != 0) {
        goto free_cm;
    }
    if ((error = chime_listener_open(&cm->listener, name, &link->port->address)) != 0) {
        goto close_cqs;
    }
    link->address.port = cm->listener.port;
    link->cm = cm;

    if ((status = start(cm)) != UCS_OK) {
        chime_cm_halt(cm);
        chime_cm_close(cm);
        link->cm = NULL;
    }
    return status;

close_cqs:
    chime_cq_set_close(&cm->cqs);
free_cm:
    ucs_error("%s: cannot listen on %s: %s%s", name, chime_sockaddr_name(&link->port->address).text,
              strerror(error), error == EMFILE ? ". Raise the limit with \"ulimit -n\"." : "");
    free(cm);
    return UCS_ERR_IO_ERROR;
}

static void cancel_all(chime_cm_t *cm, ucs_list_link_t *requests)
{
    while (!ucs_list_is_empty(requests)) {
        chime_connect_cancel(cm, ucs_list_head(requests, chime_cm_request_t, in_requests));
    }
}

void chime_cm_halt(chime_cm_t *cm)
{
    chime_event_t *event;

    for (size_t i = CHIME_COUNT_OF(cm->readers); i > 0; --i) {
        chime_reader_stop(&cm->readers[i - 1]);
    }
    chime_timer_stop(&cm->timer);
    chime_qp_cache_leave(cm);
    /* First, so that peers' requests are refused: those peers may be waiting here as well. */
    chime_accept_discard(cm);
    chime_listener_stop(&cm->listener);

    cancel_all(cm, &cm->starved);
    cancel_all(cm, &cm->requests);
    while (!ucs_list_is_empty(&cm->live)) {
        chime_cm_tear_down(ucs_list_head(&cm->live, chime_conn_t, cm.in_live));
    }
    while ((event = chime_events_take(&cm->link->cm_events)) != NULL) {
        free(chime_container_of(event, chime_cm_request_t, event));
    }
    chime_listener_close(&cm->listener);
}

void chime_cm_close(chime_cm_t *cm)
{
    chime_cq_set_close(&cm->cqs);
    chime_timer_close(&cm->timer);
    kh_destroy_inplace(chime_cm_slots, &cm->slots);
    free(cm);
}

bool chime_cm_request(chime_link_t *link, chime_purpose_t purpose, uint64_t id, uint64_t token,
                      const chime_sockaddr_t *address)
{
    chime_cm_request_t *request = malloc(sizeof(*request));

    if (request != NULL) {
        *request =
            (chime_cm_request_t){.purpose = purpose, .id = id, .token = token, .address = *address};
        chime_count(link, liveness_checks, purpose == CHIME_PURPOSE_CHECK);
        chime_events_post(&link->cm_events, &request->event, CHIME_EVENT_REQUEST);
    }
    return request != NULL;
}
