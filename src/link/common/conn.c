/* SPDX-License-Identifier: BSD-3-Clause */
/* A connection's resources, from first to last. */
#include "link/common/conn.h"

#include "nic/control.h"

#include <errno.h>
#include <stdio.h>

int chime_conn_equip(chime_conn_t *conn, chime_link_cq_t *link_cq,
                     void (*on_fault)(chime_qp_t *, enum ibv_event_type))
{
    const chime_link_t *link = conn->link;
    const chime_qp_attr_t attr = {.port = link->port->number,
                                  .send_depth = link->config.send_depth,
                                  .recv_depth = link->config.recv_depth};
    const size_t buffers_size = (size_t)CHIME_FIRST_CREDITS * CHIME_SMALL_FRAME;
    const size_t slots = chime_pow2_up(attr.send_depth);
    bool needs_slots;
    char *memory;
    int error;

    conn->link_cq = link_cq;
    chime_queue_init(&conn->tx.queue);
    conn->rx.detour = true;
    conn->rx.mask = attr.recv_depth - 1;
    conn->rx.ring = calloc(attr.recv_depth, sizeof(chime_buffer_t *));

    error = conn->rx.ring == NULL ? ENOMEM
                                  : chime_qp_open(link_cq->cq, &attr, conn, on_fault, &conn->qp);
    if (error != 0) {
        return error;
    }

    needs_slots = conn->qp->max_inline < CHIME_SLOT_SIZE;
    error = chime_region_open(&conn->region, link->nic,
                              buffers_size + (needs_slots ? slots * CHIME_SLOT_SIZE : 0),
                              IBV_ACCESS_LOCAL_WRITE, UCS_LOG_LEVEL_DEBUG);
    if (error != 0) {
        return error;
    }
    memory = conn->region.pages.address;

    for (unsigned i = 0; i < CHIME_FIRST_CREDITS; ++i) {
        conn->small_buffers[i].data = memory + i * CHIME_SMALL_FRAME;
        conn->small_buffers[i].lkey = conn->region.mr.lkey;
    }
    conn->tx.max_short = needs_slots ? CHIME_SLOT_SIZE : conn->qp->max_inline;
    if (needs_slots) {
        conn->tx.slots = memory + buffers_size;
        conn->tx.slot_mask = slots - 1;
        conn->tx.slot_lkey = conn->region.mr.lkey;
    }
    return 0;
}

void chime_conn_post_first_receives(chime_conn_t *conn)
{
    const chime_data_path_t *nic = conn->link->data_path;

    for (unsigned i = 0; i < CHIME_FIRST_CREDITS; ++i) {
        chime_buffer_t *buffer = conn->rx.ring[conn->rx.posted++] = &conn->small_buffers[i];

        nic->post_recv(conn->qp, buffer->data, CHIME_SMALL_FRAME, buffer->lkey);
    }
    nic->recv_ring(conn->qp);
}

void chime_conn_set_terms(chime_conn_t *conn, const chime_handshake_t *handshake)
{
    conn->flush_address = handshake->flush_address;
    conn->flush_rkey = handshake->flush_rkey;
    conn->tx.max_credits = handshake->recv_depth;
    conn->tx.credits_end = conn->tx.new_credits = conn->tx.message_credits = CHIME_FIRST_CREDITS;
    conn->mtu = MIN(conn->link->port->path_mtu, handshake->mtu);
    conn->tx.size = conn->tx.old_size = CHIME_SMALL_FRAME;
}

void chime_conn_end(chime_conn_t *conn, ucs_status_t status, const char *why)
{
    if (conn->state == CHIME_CONN_ENDED) {
        return;
    }
    ucs_debug("%s: ending QP %u to %s: %s", conn->link->nic->device.name, conn->qp->number,
              chime_sockaddr_name(&conn->address).text, why);

    /* A user may take that memory back before the connection manager has come to the QP. */
    if (chime_queue_uses_memory(&conn->tx.queue, NULL, conn->qp->sends_done)) {
        chime_qp_halt(conn->qp);
    }
    if (conn->tx.frame != NULL) {
        chime_pool_put(conn->tx.frame);
        conn->tx.frame = NULL;
    }
    conn->tx.plain_sends_end = conn->tx.plain_writes_end = conn->qp->sends_posted;
    conn->was_greeting = conn->state == CHIME_CONN_GREETING;
    conn->state = CHIME_CONN_ENDED;
    conn->failure.status = status;
    snprintf(conn->failure.why, sizeof(conn->failure.why), "%s", why);
    chime_events_post(&conn->link->cm_events, &conn->destroy, CHIME_EVENT_DESTROY);
}

void chime_conn_free(chime_conn_t *conn)
{
    if (conn->qp != NULL) {
        chime_qp_free(conn->qp);
    }
    if (conn->link_cq != NULL) {
        __atomic_add_fetch(&conn->link_cq->places, 1, __ATOMIC_RELEASE);
    }
    chime_pages_free(&conn->region.pages);
    free(conn->rx.assembly);
    free(conn->rx.ring);
    free(conn);
}
