/* SPDX-License-Identifier: BSD-3-Clause */
/* The dialer's events, and what calling and answering have in common. */
#include "link/cm/state.h"

#include "nic/control.h"
#include "rdma/locality.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysinfo.h>
#include <sys/timerfd.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

#define TICK_NS (10 * 1000 * 1000)

/* rxe takes 7 retries for no limit, as every device does for those of a receiver not ready. */
#define RETRIES     6
#define RNR_RETRIES 7

/* NOLINTNEXTLINE: the analyzer cannot follow khash's flags */
KHASH_IMPL(chime_lines, uint64_t, chime_line_t, 1, kh_int64_hash_func, kh_int64_hash_equal)

chime_line_t *chime_line_find(chime_cm_t *cm, uint64_t key)
{
    khiter_t slot = kh_get(chime_lines, &cm->lines, key);

    return slot == kh_end(&cm->lines) ? NULL : &kh_val(&cm->lines, slot);
}

chime_line_t *chime_line_get(chime_cm_t *cm, uint64_t key)
{
    int outcome;
    khiter_t slot = kh_put(chime_lines, &cm->lines, key, &outcome);

    if (outcome == UCS_KH_PUT_FAILED) {
        return NULL;
    }
    if (outcome != UCS_KH_PUT_KEY_PRESENT) {
        kh_val(&cm->lines, slot) = (chime_line_t){0};
    }
    return &kh_val(&cm->lines, slot);
}

void chime_line_remove(chime_cm_t *cm, uint64_t key)
{
    kh_del(chime_lines, &cm->lines, kh_get(chime_lines, &cm->lines, key));
}

bool chime_line_is_affordable(chime_cm_t *cm, uint64_t key, bool optional)
{
    const chime_link_t *link = cm->link;
    unsigned long limit = link->config.max_qps;

    if (optional) {
        /* The device's QPs are shared out as if each CPU ran one interface. */
        if (limit == UCS_ULUNITS_AUTO) {
            limit = MAX(link->nic->device.attr.max_qp / get_nprocs(), 1);
        }
        /* A quarter is kept for operations that cannot do without. */
        limit -= limit / 4;
    }
    return kh_size(&cm->lines) < limit || chime_line_find(cm, key) != NULL;
}

static void leave_line(chime_cm_t *cm, const chime_conn_t *conn)
{
    const chime_line_t *line = chime_line_find(cm, conn->key);

    if (line != NULL && line->conn == conn) {
        chime_line_remove(cm, conn->key);
    }
}

void chime_cm_set_ticking(const chime_cm_t *cm, bool ticking)
{
    const struct timespec tick = {.tv_nsec = ticking ? TICK_NS : 0};

    timerfd_settime(cm->timer_fd, 0, &(struct itimerspec){tick, tick}, NULL);
}

chime_conn_t *chime_cm_new_conn(chime_cm_t *cm, uint64_t key)
{
    chime_conn_t *conn = calloc(1, sizeof(*conn));

    if (conn != NULL) {
        conn->link = cm->link;
        conn->key = key;
        ucs_list_add_tail(&cm->live, &conn->cm.in_live);
    }
    return conn;
}

static void on_fault(chime_qp_t *qp, enum ibv_event_type type)
{
    chime_conn_t *conn = qp->owner;

    __atomic_store_n(&conn->cm.fault_type, type, __ATOMIC_RELAXED);
    chime_events_post(&conn->link->cm->events, &conn->fault, CHIME_EVENT_FAULT);
}

static int move_qp(chime_conn_t *conn, enum ibv_qp_state state, const struct rdma_conn_param *ours)
{
    const chime_link_t *link = conn->link;
    const chime_cm_qp_params_t params = {.reads_out = ours->initiator_depth,
                                         .reads_in = ours->responder_resources,
                                         .mtu = conn->mtu,
                                         .vector = link->config.vector,
                                         .path = chime_field_get(CHIME_ID_PATH, conn->key)};
    struct ibv_qp_attr attr;
    int mask;
    int error = chime_cm_qp_attr(conn->cm.id, &params, state, &attr, &mask);

    return error != 0 ? error : link->nic->ops->qp_modify(conn->qp, &attr, mask);
}

int chime_cm_equip(chime_cm_t *cm, chime_conn_t *conn)
{
    chime_link_cq_t *link_cq;
    int error;

    /* This thread serves every interface, and may run anywhere. */
    chime_locality_allocate_near(&cm->link->config.home);
    link_cq = chime_cq_set_take_place(&cm->cqs);
    error = link_cq == NULL ? ENOMEM : chime_conn_equip(conn, link_cq, on_fault);
    chime_locality_allocate_anywhere();
    if (error != 0) {
        return error;
    }
    error = move_qp(conn, IBV_QPS_INIT, &(struct rdma_conn_param){0});
    if (error != 0) {
        ucs_log(chime_cm_log_level(error), "%s: cannot initialize a QP: %s",
                cm->link->nic->device.name, strerror(error));
        return error;
    }
    chime_conn_post_first_receives(conn);
    chime_events_before_completions(&cm->link->events);
    return 0;
}

int chime_cm_ready(chime_conn_t *conn, const struct rdma_conn_param *peers,
                   struct rdma_conn_param *ours)
{
    /* INIT once more, because only now does rdma_cm know the access rights. */
    static const enum ibv_qp_state states[] = {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
    int error = 0;

    /* rdma_cm has turned the peer's two numbers round to our point of view. */
    ours->initiator_depth = MIN(ours->initiator_depth, peers->initiator_depth);
    ours->responder_resources = MIN(ours->responder_resources, peers->responder_resources);

    for (size_t i = 0; i < CHIME_COUNT_OF(states) && error == 0; ++i) {
        error = move_qp(conn, states[i], ours);
    }
    return error;
}

struct rdma_conn_param chime_cm_terms(const chime_conn_t *conn, chime_handshake_t *handshake)
{
    const chime_link_t *link = conn->link;
    const chime_dial_t *dial = conn->cm.dial;

    *handshake = (chime_handshake_t){
        .magic = CHIME_HANDSHAKE_MAGIC,
        .version = CHIME_WIRE_VERSION,
        .verdict = CHIME_VERDICT_ACCEPTED,
        .recv_depth = link->config.recv_depth,
        .target_token = conn->key & ~CHIME_ID_PATH,
        .source_id = link->address.token | (conn->key & CHIME_ID_PATH),
        .probe_address = (uintptr_t)link->probe.pages.address,
        .probe_rkey = link->probe.mr.rkey,
        .optional = dial != NULL && dial->optional,
        .mtu = link->port->path_mtu,
    };
    if (dial != NULL && dial->callee != 0) {
        handshake->target_token = dial->callee;
        handshake->source_id = conn->key + CHIME_NEXT_TOKEN;
    }
    /* One depth for both directions, since drivers disagree on which limit is which. */
    uint8_t reads = MIN(link->nic->caps.max_reads_out, link->nic->caps.max_reads_in);

    return (struct rdma_conn_param){.private_data = handshake,
                                    .private_data_len = sizeof(*handshake),
                                    .initiator_depth = reads,
                                    .responder_resources = reads,
                                    .retry_count = RETRIES,
                                    .rnr_retry_count = RNR_RETRIES,
                                    .qp_num = conn->qp->number};
}

/* rdma_cm does not know the QP, so on RoCE it would stay live. */
static void hang_up(chime_conn_t *conn)
{
    if (conn->qp != NULL) {
        rdma_disconnect(conn->cm.id);
        chime_qp_halt(conn->qp);
    }
}

void chime_cm_break(chime_cm_t *cm, chime_conn_t *conn, const char *why)
{
    if (conn->cm.why_broken == NULL) {
        conn->cm.why_broken = why;
        leave_line(cm, conn);
        chime_events_post(&cm->link->events, &conn->broken, CHIME_EVENT_BROKEN);
        hang_up(conn);
    }
}

void chime_cm_tear_down(chime_cm_t *cm, chime_conn_t *conn)
{
    leave_line(cm, conn);
    if (conn->cm.why_broken == NULL) {
        hang_up(conn);
    }
    if (conn->qp != NULL) {
        chime_qp_stop(conn->qp);
    }
    if (conn->cm.id != NULL) {
        rdma_destroy_id(conn->cm.id);
    }
    chime_region_unpin(&conn->region, cm->link->nic);

    chime_events_withdraw(&cm->events, &conn->fault);
    chime_events_withdraw(&cm->events, &conn->stop);
    ucs_list_del(&conn->cm.in_live);
    chime_events_post(&cm->link->events, &conn->stopped, CHIME_EVENT_STOPPED);
}

static void handle_cm_event(chime_cm_t *cm, const struct rdma_cm_event *event)
{
    chime_conn_t *conn = event->id->context;

    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        chime_answer(cm, event);
    } else if (conn == NULL) {
        ucs_diag("%s: listener: %s", cm->link->nic->device.name, rdma_event_str(event->event));
    } else if (conn->cm.abandoned) {
        chime_cm_tear_down(cm, conn);
    } else if (conn->cm.dial != NULL) {
        chime_call_handle_event(cm, conn, event);
    } else if (event->event == RDMA_CM_EVENT_DISCONNECTED) {
        chime_cm_break(cm, conn, "the peer has closed the connection");
    } else if (event->event != RDMA_CM_EVENT_ESTABLISHED &&
               event->event != RDMA_CM_EVENT_ADDR_CHANGE) {
        chime_cm_break(cm, conn, rdma_event_str(event->event));
    }
}

static void on_cm_events(int fd, void *arg)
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
        handle_cm_event(cm, &event);
    }
}

static void handle_fault(chime_cm_t *cm, chime_conn_t *conn)
{
    const char *why = ibv_event_type_str(__atomic_load_n(&conn->cm.fault_type, __ATOMIC_RELAXED));

    if (conn->cm.dial != NULL) {
        chime_call_retry(cm, conn->cm.dial, why);
    } else if (!conn->cm.abandoned) {
        chime_cm_break(cm, conn, why);
    }
}

/* The worker may have seen no more than flushed work, which a fault and a peer's close both give.
 */
static void stop(chime_cm_t *cm, chime_conn_t *conn)
{
    chime_failure_t *failure = &conn->failure;
    const size_t length = strlen(failure->why);

    chime_nic_handle_events(cm->link->nic);
    if (chime_events_withdraw(&cm->events, &conn->fault)) {
        handle_fault(cm, conn);
    }
    if (conn->cm.why_broken != NULL && strcmp(failure->why, conn->cm.why_broken) != 0) {
        snprintf(failure->why + length, sizeof(failure->why) - length, ": %s", conn->cm.why_broken);
    }
    chime_cm_tear_down(cm, conn);
}

static void on_mail(int fd, void *arg)
{
    chime_cm_t *cm = arg;
    chime_event_t *note;

    chime_events_rest(&cm->events);
    while ((note = chime_event_queue_take(&cm->events)) != NULL) {
        if (note->kind == CHIME_EVENT_DIAL) {
            chime_call_begin(cm, chime_container_of(note, chime_dial_t, note));
        } else if (note->kind == CHIME_EVENT_FAULT) {
            handle_fault(cm, chime_container_of(note, chime_conn_t, fault));
        } else {
            stop(cm, chime_container_of(note, chime_conn_t, stop));
        }
    }
}

static void on_tick(int fd, void *arg)
{
    uint64_t ticks;

    if (read(fd, &ticks, sizeof(ticks)) == sizeof(ticks)) {
        chime_call_tick(arg);
    }
}

static void on_cq_events(int fd, void *arg)
{
    chime_cq_set_forward_events(&((chime_cm_t *)arg)->cqs);
}

static ucs_status_t start_reading(chime_cm_t *cm)
{
    const int fds[] = {cm->timer_fd, cm->cqs.channel.fd, cm->events.fd, cm->listener.channel->fd};
    const chime_reader_handler_t handlers[] = {on_tick, on_cq_events, on_mail, on_cm_events};
    ucs_status_t status = UCS_OK;

    for (size_t i = 0; i < CHIME_COUNT_OF(cm->readers) && status == UCS_OK; ++i) {
        status = chime_reader_start(&cm->readers[i], fds[i], handlers[i], cm);
    }
    return status;
}

ucs_status_t chime_cm_open(chime_link_t *link)
{
    const char *name = link->nic->device.name;
    chime_cm_t *cm = calloc(1, sizeof(*cm));
    ucs_status_t status;
    int error;

    if (cm == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    cm->link = link;
    ucs_list_head_init(&cm->dials);
    ucs_list_head_init(&cm->live);

    cm->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (cm->timer_fd < 0) {
        error = errno;
        goto free_dialer;
    }
    if ((error = chime_events_open(&cm->events)) != 0) {
        goto close_timer;
    }
    if ((error = chime_cq_set_open(&cm->cqs, link)) != 0) {
        goto close_mailbox;
    }
    if ((error = chime_listener_open(&cm->listener, name, &link->port->address)) != 0) {
        goto close_cqs;
    }
    link->address.port = cm->listener.port;
    link->cm = cm;

    if ((status = start_reading(cm)) != UCS_OK) {
        chime_cm_halt(cm);
        chime_cm_close(cm);
    }
    return status;

close_cqs:
    chime_cq_set_close(&cm->cqs);
close_mailbox:
    chime_events_close(&cm->events);
close_timer:
    close(cm->timer_fd);
free_dialer:
    ucs_error("%s: cannot listen on %s: %s%s", name, chime_sockaddr_name(&link->port->address).text,
              strerror(error), error == EMFILE ? ". Raise the limit with \"ulimit -n\"." : "");
    free(cm);
    return UCS_ERR_IO_ERROR;
}

void chime_cm_halt(chime_cm_t *cm)
{
    chime_event_t *note;

    for (size_t i = CHIME_COUNT_OF(cm->readers); i > 0; --i) {
        chime_reader_stop(&cm->readers[i - 1]);
    }
    /* First, so that calls to us are refused: their callers may be waiting here as well. */
    chime_listener_stop(&cm->listener);

    while (!ucs_list_is_empty(&cm->dials)) {
        chime_call_cancel(cm, ucs_list_head(&cm->dials, chime_dial_t, in_dials));
    }
    while (!ucs_list_is_empty(&cm->live)) {
        chime_cm_tear_down(cm, ucs_list_head(&cm->live, chime_conn_t, cm.in_live));
    }
    while ((note = chime_event_queue_take(&cm->events)) != NULL) {
        free(chime_container_of(note, chime_dial_t, note));
    }
    chime_listener_close(&cm->listener);
}

void chime_cm_close(chime_cm_t *cm)
{
    chime_cq_set_close(&cm->cqs);
    chime_events_close(&cm->events);
    close(cm->timer_fd);
    kh_destroy_inplace(chime_lines, &cm->lines);
    free(cm);
}

static bool post_dial(chime_cm_t *cm, const chime_dial_t *wish)
{
    chime_dial_t *dial = malloc(sizeof(*dial));

    if (dial != NULL) {
        *dial = *wish;
        chime_events_post(&cm->events, &dial->note, CHIME_EVENT_DIAL);
    }
    return dial != NULL;
}

bool chime_cm_dial(chime_cm_t *cm, uint64_t key, const chime_sockaddr_t *address, bool optional)
{
    return post_dial(cm, &(chime_dial_t){.key = key, .address = *address, .optional = optional});
}

bool chime_cm_dial_privately(chime_cm_t *cm, uint64_t key, const chime_peer_t *shared)
{
    /* Under a budget of the user's, it leaves room for the connections that must be. */
    return post_dial(cm, &(chime_dial_t){.key = key,
                                         .address = shared->address,
                                         .optional = cm->link->config.max_qps != UCS_ULUNITS_AUTO,
                                         .callee = shared->key & ~CHIME_ID_PATH});
}

void chime_cm_stop(chime_cm_t *cm, chime_conn_t *conn)
{
    chime_events_post(&cm->events, &conn->stop, CHIME_EVENT_STOP);
}
