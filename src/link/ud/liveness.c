/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A process that is stopped acknowledges no datagrams, just like one that is dead. Its kernel knows
 * which, and tells whoever calls through rdma_cm: it refuses a call to a listener that is gone, and
 * keeps one to a stopped listener waiting. A second call, to port 0, which nobody can have, then
 * tells a waiting call from a host that is gone. Neither call can be accepted, or needs a QP.
 */
#include "link/ud/state.h"

#include "rdma/cm.h"
#include "rdma/route.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#define RESOLVE_TIMEOUT_MS 2000

/*
 * A kernel takes a second call that names the same QP for a stale one. So each names another, from
 * the top of the 24 bits, far above the numbers that devices give out.
 */
#define FIRST_UNUSED_QP 0xff0000U
#define UNUSED_QPS      0xffffU

typedef struct {
    ucs_list_link_t in_knocks;
    chime_ud_ep_t *circuit;
    struct rdma_cm_id *process;
    struct rdma_cm_id *host;
    bool waiting; /* the call to the process has left */
    double next_call;
} knock_t;

void chime_knock_begin(chime_ud_t *all, chime_ud_ep_t *circuit)
{
    knock_t *knock = calloc(1, sizeof(*knock));

    if (knock != NULL) {
        knock->circuit = circuit;
        circuit->knocking = true;
        ucs_list_add_tail(&all->knocks, &knock->in_knocks);
    }
}

static void hang_up(knock_t *knock, struct rdma_cm_id **id)
{
    knock->waiting &= id != &knock->process;
    if (*id != NULL) {
        rdma_destroy_id(*id);
        *id = NULL;
    }
}

static void forget(knock_t *knock)
{
    hang_up(knock, &knock->process);
    hang_up(knock, &knock->host);
    ucs_list_del(&knock->in_knocks);
    free(knock);
}

void chime_knocks_discard(chime_ud_t *all)
{
    knock_t *knock, *next;

    ucs_list_for_each_safe(knock, next, &all->knocks, in_knocks) {
        forget(knock);
    }
    if (all->knock_channel != NULL) {
        rdma_destroy_event_channel(all->knock_channel);
        all->knock_channel = NULL;
    }
}

static void call(chime_ud_t *all, knock_t *knock, struct rdma_cm_id **id)
{
    const struct in6_addr ip = chime_sockaddr_ip(&knock->circuit->address);
    chime_sockaddr_t source =
        chime_route_source(&all->link->port->sources, &knock->circuit->address)->address;
    chime_sockaddr_t target = id == &knock->process ? knock->circuit->address
                                                    : chime_link_peer_address(all->link, &ip, 0);

    if (*id == NULL &&
        (rdma_create_id(all->knock_channel, id, knock, RDMA_PS_TCP) != 0 ||
         rdma_resolve_addr(*id, &source.any, &target.any, RESOLVE_TIMEOUT_MS) != 0)) {
        hang_up(knock, id);
    }
}

/* With no terms, the handshake is refused, but only after its token has been judged. */
static int request(chime_ud_t *all, const knock_t *knock, struct rdma_cm_id *id)
{
    const chime_handshake_t handshake = {.magic = CHIME_HANDSHAKE_MAGIC,
                                         .version = CHIME_WIRE_VERSION,
                                         .target_token = knock->circuit->key & ~CHIME_ID_PATH};
    const uint32_t qp_number =
        FIRST_UNUSED_QP + (all->own.source_id + ++all->knock_calls) % UNUSED_QPS;

    return rdma_connect(id, &(struct rdma_conn_param){.private_data = &handshake,
                                                      .private_data_len = sizeof(handshake),
                                                      .qp_num = qp_number});
}

/* The lock is held. A process that answers but takes no datagrams is left to time out. */
static void judge(chime_ud_t *all, const knock_t *knock, const struct rdma_cm_event *event)
{
    chime_ud_ep_t *circuit = knock->circuit;
    chime_handshake_t handshake;
    chime_verdict_t verdict = chime_handshake_read_answer(
        event->param.conn.private_data,
        event->param.conn.private_data != NULL ? event->param.conn.private_data_len : 0,
        &handshake);

    if (event->id == knock->host) {
        circuit->tx.excused_at = knock->waiting ? all->clock : circuit->tx.excused_at;
    } else if (handshake.magic == CHIME_HANDSHAKE_MAGIC) {
        if (verdict == CHIME_VERDICT_WRONG_TOKEN || verdict == CHIME_VERDICT_WRONG_VERSION) {
            chime_ud_ep_end(all, circuit, UCS_ERR_UNREACHABLE, chime_verdict_text(verdict));
        }
    } else if (chime_cm_nobody_listens(event)) {
        chime_ud_ep_end(all, circuit,
                        circuit->their_epoch != 0 ? UCS_ERR_CONNECTION_RESET
                                                  : CHIME_ERR_NOBODY_LISTENS,
                        "nothing listens there");
    } else {
        circuit->tx.excused_at = all->clock; /* as when calls have filled its backlog */
    }
}

static void handle_event(chime_ud_t *all, struct rdma_cm_event *event)
{
    knock_t *knock = event->id->context;
    struct rdma_cm_id **id = event->id == knock->process ? &knock->process : &knock->host;
    bool goes_on = false;

    if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED) {
        goes_on = rdma_resolve_route(*id, RESOLVE_TIMEOUT_MS) == 0;
    } else if (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
        goes_on = request(all, knock, *id) == 0;
        knock->waiting |= id == &knock->process;
    } else if (event->event == RDMA_CM_EVENT_REJECTED) {
        pthread_mutex_lock(&all->lock);
        /* The peer's last acknowledgement may have come meanwhile. */
        chime_ud_poll(all);
        judge(all, knock, event);
        pthread_mutex_unlock(&all->lock);
    }
    rdma_ack_cm_event(event);
    if (!goes_on) {
        hang_up(knock, id);
    }
}

static bool open_channel(chime_ud_t *all)
{
    if (all->knock_channel == NULL && (all->knock_channel = rdma_create_event_channel()) != NULL) {
        fcntl(all->knock_channel->fd, F_SETFL, O_NONBLOCK);
    }
    return all->knock_channel != NULL;
}

void chime_knocks_tick(chime_ud_t *all)
{
    struct rdma_cm_event *event;
    knock_t *knock, *next;

    ucs_list_for_each_safe(knock, next, &all->knocks, in_knocks) {
        bool silent;

        pthread_mutex_lock(&all->lock);
        silent = knock->circuit->knocking = chime_ud_ep_is_silent(all, knock->circuit);
        pthread_mutex_unlock(&all->lock);

        if (!silent) {
            forget(knock);
        } else if (all->clock >= knock->next_call && open_channel(all)) {
            knock->next_call = all->clock + CHIME_KNOCK_AFTER;
            call(all, knock, knock->waiting ? &knock->host : &knock->process);
        }
    }

    if (ucs_list_is_empty(&all->knocks)) {
        chime_knocks_discard(all);
    }
    while (all->knock_channel != NULL && rdma_get_cm_event(all->knock_channel, &event) == 0) {
        handle_event(all, event);
    }
}
