/* SPDX-License-Identifier: BSD-3-Clause */
/* A link as a whole: opening, closing, and what concerns all of its connections. */
#include "link/link.h"

#include "base/clock.h"
#include "link/background.h"
#include "link/cm/cm.h"
#include "link/operations.h"
#include "link/progress.h"
#include "link/rc/lifetime.h"
#include "nic/budget.h"
#include "rdma/locality.h"

#include <errno.h>
#include <sched.h>
#include <sys/random.h>
#include <unistd.h>

#define MAX_BOUNCE_BUFFERS 1024
#define MIN_BOUNCE_BUFFERS (2 * CHIME_LINK_UNSIGNALLED_BUFFERS)
#define MAX_TRANSFER       (1U << 30)
#define CACHE_LINE         64
#define LINGER_SECONDS     1.0
#define AWAIT_SECONDS      1.0
#define AWAIT_STEP_US      100

static bool fit_to_device(chime_link_config_t *config, const chime_nic_t *nic)
{
    const chime_nic_caps_t *caps = &nic->caps;
    const unsigned usual =
        caps->usual_send_depth != 0 ? caps->usual_send_depth : CHIME_USUAL_SEND_DEPTH;

    config->send_depth = config->send_depth != 0 ? chime_pow2_down(config->send_depth) : usual;
    config->send_depth = MIN(config->send_depth, chime_pow2_down(MAX(caps->max_send_depth, 1)));
    config->recv_depth = chime_pow2_down(MIN(config->recv_depth, MAX(caps->max_recv_depth, 1)));
    while (config->send_depth + config->recv_depth > caps->max_cq_entries &&
           MAX(config->send_depth, config->recv_depth) >= CHIME_MIN_DEPTH) {
        unsigned *larger =
            config->send_depth >= config->recv_depth ? &config->send_depth : &config->recv_depth;

        *larger = chime_pow2_up(*larger) / 2;
    }
    config->cq_depth =
        MIN(MAX(config->cq_depth, config->send_depth + config->recv_depth), caps->max_cq_entries);

    if (MIN(config->send_depth, config->recv_depth) < CHIME_MIN_DEPTH) {
        ucs_error("%s: chime needs queues of %u entries and CQs of %u; the device has %u and %u",
                  nic->device.name, CHIME_MIN_DEPTH, 2 * CHIME_MIN_DEPTH,
                  MIN(caps->max_send_depth, caps->max_recv_depth), caps->max_cq_entries);
        return false;
    }
    return true;
}

/* Before a frame, room for the user's headroom and the release pointer; the header is part of it.
 */
static bool lay_out_recv_buffers(chime_pool_t *pool, const chime_link_config_t *config)
{
    size_t alignment = CACHE_LINE;
    size_t aligned_at = 0; /* within the frame */

    if (config->alignment != 0 && config->alignment <= chime_page_size()) {
        alignment = MAX(config->alignment, CACHE_LINE);
        aligned_at = CHIME_HEADER_SIZE + config->alignment_offset;
    }
    pool->offset = chime_align_up(config->headroom + aligned_at, alignment) - aligned_at;
    pool->stride = chime_align_up(pool->offset + CHIME_LARGE_FRAME, alignment);
    return config->alignment <= alignment;
}

/* Of a locked-memory limit, the pools take at most half. The rest is for the user's memory. */
static void set_up_pools(chime_link_t *link)
{
    const size_t memlock = chime_budget_refresh();
    const size_t bounce_count = memlock / 8 / CHIME_LARGE_FRAME;
    const chime_pool_t bounce = {
        .nic = link->nic,
        .home = &link->config.home,
        .stride = CHIME_LARGE_FRAME,
        .max_count = MAX(MIN(bounce_count, MAX_BOUNCE_BUFFERS), MIN_BOUNCE_BUFFERS)};

    link->send_buffers = link->read_buffers = bounce;
    link->read_buffers.access = chime_read_sink_access(link->nic);
    link->completions = (chime_pool_t){.nic = link->nic, .max_count = UINT_MAX};

    link->recv_buffers =
        (chime_pool_t){.nic = link->nic, .access = IBV_ACCESS_LOCAL_WRITE, .optional = true};
    link->recv_buffers.home = bounce.home;
    link->lends_buffers = lay_out_recv_buffers(&link->recv_buffers, &link->config);
    link->recv_buffers.max_count =
        MIN(MIN(link->config.recv_budget, memlock / 4) / link->recv_buffers.stride, UINT_MAX);
}

static bool take_datagram(chime_link_t *link, const void *datagram, size_t length)
{
    return link->ud != NULL && chime_ud_take_record(link->ud, datagram, length);
}

/* However far opening has come. */
static void destroy(chime_link_t *link)
{
    chime_timer_stop(&link->watchdog);
    chime_timer_close(&link->frame_timer);
    if (link->cm != NULL) {
        chime_cm_halt(link->cm);
        chime_link_discard_events(link);
        chime_peers_discard(link);
        chime_ud_close(link);
        chime_cm_close(link->cm);
    }
    chime_timer_close(&link->watchdog);
    chime_events_close(&link->events);
    chime_events_close(&link->cm_events);
    if (link->statistics != NULL) {
        chime_statistics_close(link->statistics, link->statistics_fd);
    }

    chime_messages_discard(&link->inbox);
    chime_messages_discard(&link->spare_messages.list);
    chime_pool_close(&link->send_buffers);
    chime_pool_close(&link->read_buffers);
    chime_pool_close(&link->recv_buffers);
    chime_pool_close(&link->completions);
    chime_region_close(&link->flush_word, link->nic);
}

static ucs_status_t choose_address(chime_link_t *link)
{
    uint64_t token;

    if (getrandom(&token, sizeof(token), 0) != sizeof(token)) {
        ucs_error("cannot get a random token: %m");
        return UCS_ERR_IO_ERROR;
    }
    /* Never zero, which is the id of no peer. */
    link->address.token = chime_id_token(token) | CHIME_NEXT_TOKEN;
    link->address.version = CHIME_WIRE_VERSION;
    link->address.device = (chime_device_address_t){.protocol = link->nic->device.protocol,
                                                    .ip = chime_sockaddr_ip(&link->port->address)};
    return UCS_OK;
}

static ucs_status_t open_descriptors(chime_link_t *link)
{
    if (chime_events_open(&link->events) != 0 || chime_events_open(&link->cm_events) != 0 ||
        (link->statistics = chime_statistics_open(&link->statistics_fd)) == NULL) {
        ucs_error("cannot create a descriptor: %m%s",
                  errno == EMFILE ? ". Raise the limit with \"ulimit -n\"." : "");
        return UCS_ERR_IO_ERROR;
    }
    return UCS_OK;
}

static ucs_status_t open_link(chime_link_t *link)
{
    CHIME_INSIDE(link);
    ucs_status_t status;

    if (!fit_to_device(&link->config, link->nic)) {
        return UCS_ERR_UNSUPPORTED;
    }
    link->signal_interval = chime_pow2_up(link->config.send_depth) / 4;

    set_up_pools(link);
    if (!chime_pool_grow(&link->send_buffers, MIN_BOUNCE_BUFFERS) ||
        chime_region_open(&link->flush_word, link->nic, 2 * CHIME_SLOT_SIZE,
                          chime_read_sink_access(link->nic) | IBV_ACCESS_REMOTE_READ,
                          UCS_LOG_LEVEL_ERROR) != 0) {
        return UCS_ERR_NO_MEMORY;
    }
    if ((status = choose_address(link)) != UCS_OK || (status = open_descriptors(link)) != UCS_OK ||
        (status = chime_ownership_init(link)) != UCS_OK ||
        (status = chime_background_start(link)) != UCS_OK ||
        (status = chime_cm_open(link)) != UCS_OK) {
        return status;
    }
    return chime_ud_open(link);
}

ucs_status_t chime_link_open(chime_link_t *link, chime_nic_t *nic, const chime_data_path_t *path,
                             const chime_port_t *port, const chime_link_config_t *config,
                             const chime_handler_t *handlers, const chime_upcalls_t *upcalls)
{
    ucs_status_t status;

    *link = (chime_link_t){.nic = nic,
                           .data_path = path,
                           .port = port,
                           .handlers = handlers,
                           .upcalls = upcalls,
                           .config = *config,
                           .take_datagram = take_datagram,
                           .events.fd = -1,
                           .cm_events.fd = -1};
    chime_lists_init(&link->scheduled, &link->unflushed, &link->large_rings, &link->inbox,
                     &link->spare_messages.list, &link->news, &link->deferred,
                     &link->unflushed_peers, &link->unheard);

    chime_locality_allocate_near(&config->home);
    status = open_link(link);
    chime_locality_allocate_anywhere();
    if (status != UCS_OK) {
        destroy(link);
    }
    return status;
}

static ucs_status_t drop_message(void *arg, void *data, size_t length, unsigned flags)
{
    return UCS_OK;
}

static void flush_until(chime_link_t *link, double deadline)
{
    while (chime_link_flush(link) != UCS_OK && chime_seconds() < deadline) {
        chime_progress_indirect(link);
        sched_yield();
    }
}

/* A program may close right after a send, as it can where the kernel holds the data. */
static void linger(chime_link_t *link)
{
    const double deadline = chime_seconds() + LINGER_SECONDS;
    chime_handler_t dropping[CHIME_HANDLERS];
    chime_peer_t *peer;

    for (unsigned id = 0; id < CHIME_HANDLERS; ++id) {
        dropping[id] = (chime_handler_t){.callback = drop_message};
    }
    link->handlers = dropping;
    flush_until(link, deadline);
    kh_foreach_value(&link->peers, peer, {
        if (peer->state == CHIME_PEER_ON_RC) {
            chime_rc_say_goodbye(peer->conn);
        }
    });
    flush_until(link, deadline);
    link->handlers = NULL;
}

void chime_link_close(chime_link_t *link)
{
    CHIME_INSIDE(link);

    linger(link);
    destroy(link);
}

size_t chime_link_max_transfer(const chime_link_t *link)
{
    return MIN(link->nic->caps.max_message * chime_rma_max_pieces(link), MAX_TRANSFER);
}

ucs_status_t chime_link_flush(chime_link_t *link)
{
    CHIME_INSIDE(link);
    chime_peer_t *peer, *next_peer;
    chime_conn_t *conn, *next_conn;

    ucs_list_for_each_safe(peer, next_peer, &link->unflushed_peers, in_unflushed) {
        if (chime_peer_is_settled(peer)) {
            chime_delist(&peer->in_unflushed);
        } else {
            chime_peer_ask_ud(peer);
        }
    }
    ucs_list_for_each_safe(conn, next_conn, &link->unflushed, in_unflushed) {
        chime_order_flush(conn, (chime_finish_t){0});
    }
    return ucs_list_is_empty(&link->unflushed_peers) && ucs_list_is_empty(&link->unflushed)
               ? UCS_OK
               : UCS_INPROGRESS;
}

void chime_link_fence(chime_link_t *link)
{
    CHIME_INSIDE(link);
    chime_peer_t *peer;
    chime_conn_t *conn;

    ucs_list_for_each(peer, &link->unflushed_peers, in_unflushed) {
        chime_peer_fence(peer);
    }
    ucs_list_for_each(conn, &link->unflushed, in_unflushed) {
        chime_order_fence(conn);
    }
}

void chime_link_await(chime_link_t *link, const chime_peer_t *peer)
{
    const double deadline = chime_seconds() + AWAIT_SECONDS;

    /* Inside progress, the CQs are being read already. */
    while (!link->batching && peer->state == CHIME_PEER_CONNECTING && chime_seconds() < deadline) {
        usleep(AWAIT_STEP_US);
        chime_background_serve(link);
    }
}
