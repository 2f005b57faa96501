/* SPDX-License-Identifier: BSD-3-Clause */
#include "iface.h"

#include "auxiliary.h"
#include "link/trace.h"

#include <stdio.h>
#include <stdlib.h>
#include <ucs/debug/log_def.h>

/*
 * UCP ranks transports by these. They are on UCX's own scale, where a verbs send costs 75 ns, a
 * direct one 40 ns, and a fast Ethernet link 600 ns.
 */
#define VERBS_OVERHEAD       75e-9
#define DIRECT_OVERHEAD      40e-9
#define WIRE_LATENCY         600e-9
#define OTHER_SOCKET_LATENCY 200e-9
/* A completion of its own, and a WQE that no other message can share. */
#define ZERO_COPY_OVERHEAD 150e-9
#define PACKET_HEADERS     82 /* bytes on the wire besides a RoCEv2 packet's payload */

static double bandwidth_of(const chime_port_t *port, const chime_locality_t *locality)
{
    double wire = port->bytes_per_second * port->mtu / (port->mtu + PACKET_HEADERS);

    return locality->pci_bytes_per_second > 0 ? MIN(wire, locality->pci_bytes_per_second) : wire;
}

static ucs_status_t iface_query(uct_iface_h tl_iface, uct_iface_attr_t *attr)
{
    const chime_iface_t *iface = chime_iface(tl_iface);
    const chime_nic_t *nic = iface->link.nic;
    const chime_port_t *port = iface->link.port;

    ucx_iface_attr_init(attr);
    /* With CONNECT_TO_EP as well, UCP would wire up over the last path, at a second QP per peer. */
    attr->cap.flags =
        UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_AM_ZCOPY |
        UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_PUT_ZCOPY |
        UCT_IFACE_FLAG_GET_BCOPY | UCT_IFACE_FLAG_GET_ZCOPY | UCT_IFACE_FLAG_PENDING |
        UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_CB_SYNC | UCT_IFACE_FLAG_EP_CHECK |
        UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE | UCT_IFACE_FLAG_INTER_NODE;
    attr->cap.event_flags =
        UCT_IFACE_FLAG_EVENT_SEND_COMP | UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD;

    attr->cap.am.max_short = attr->cap.put.max_short = CHIME_MAX_SHORT;
    attr->cap.am.max_bcopy = attr->cap.am.max_zcopy = CHIME_MAX_PAYLOAD;
    attr->cap.am.max_hdr = CHIME_MAX_AM_HEADER;
    attr->cap.am.max_iov = nic->caps.max_sge - 1;
    if (attr->cap.am.max_iov == 0) {
        attr->cap.flags &= ~UCT_IFACE_FLAG_AM_ZCOPY;
    }

    attr->cap.put.max_bcopy = attr->cap.get.max_bcopy = CHIME_LARGE_FRAME;
    attr->cap.put.max_zcopy = attr->cap.get.max_zcopy = iface->max_transfer;
    attr->cap.put.max_iov = nic->caps.max_sge;
    attr->cap.get.max_iov = 1;
    attr->cap.am.opt_zcopy_align = attr->cap.put.opt_zcopy_align = attr->cap.get.opt_zcopy_align =
        1;
    attr->cap.am.align_mtu = attr->cap.put.align_mtu = attr->cap.get.align_mtu = 1;

    if (nic->caps.atomics) {
        attr->cap.flags |= UCT_IFACE_FLAG_ATOMIC_DEVICE;
        attr->cap.atomic64.op_flags = CHIME_BIT(UCT_ATOMIC_OP_ADD);
        attr->cap.atomic64.fop_flags =
            CHIME_BIT(UCT_ATOMIC_OP_ADD) | CHIME_BIT(UCT_ATOMIC_OP_CSWAP);
    }

    attr->device_addr_len = sizeof(chime_device_address_t);
    attr->iface_addr_len = sizeof(chime_iface_address_t);
    attr->overhead = chime_nic_is_direct(nic) ? DIRECT_OVERHEAD : VERBS_OVERHEAD;
    attr->latency.c = WIRE_LATENCY + (iface->far ? OTHER_SOCKET_LATENCY : 0);
    attr->bandwidth.shared = bandwidth_of(port, &chime_md(iface->base.md)->locality);
    attr->max_num_eps = SIZE_MAX;
    attr->dev_num_paths = iface->paths;
    return UCS_OK;
}

ucs_status_t chime_iface_estimate_perf(uct_iface_h iface, ucx_perf_attr_t *attr)
{
    const uint64_t fields = UCX_PERF_FIELD_OPERATION | UCX_PERF_FIELD_SEND_POST_OVERHEAD;
    ucs_status_t status = uct_base_iface_estimate_perf(iface, attr);

    if ((attr->field_mask & fields) != fields) {
        return status;
    }
    if (attr->operation == UCX_OP_AM_ZCOPY || attr->operation == UCX_OP_PUT_ZCOPY) {
        attr->send_post_overhead += ZERO_COPY_OVERHEAD;
    }
    return status;
}

static ucs_status_t iface_flush(uct_iface_h tl_iface, unsigned flags, uct_completion_t *completion)
{
    chime_iface_t *iface = chime_iface(tl_iface);

    if (completion != NULL) {
        return UCS_ERR_UNSUPPORTED;
    }
    return iface->waiting_eps != 0 ? UCS_INPROGRESS : chime_link_flush(&iface->link);
}

static ucs_status_t iface_fence(uct_iface_h iface, unsigned flags)
{
    const chime_ep_t *auxiliary;
    CHIME_INSIDE(&chime_iface(iface)->link);

    chime_link_fence(&chime_iface(iface)->link);
    ucs_list_for_each(auxiliary, &chime_iface(iface)->auxiliaries, in_iface) {
        chime_auxiliary_fence(auxiliary->host);
    }
    return UCS_OK;
}

static bool is_forked_child;

static void note_fork(void)
{
    is_forked_child = true;
}

__attribute__((constructor)) static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, note_fork);
}

/* UCP leaves an idle interface to UCX's event thread, which a forked child may not have. */
static void relay_event(int fd, void *unused)
{
    ucs_async_dispatch_handlers(&fd, 1, UCS_EVENT_SET_EVREAD);
}

static ucs_status_t iface_event_fd_get(uct_iface_h tl_iface, int *fd_p)
{
    chime_iface_t *iface = chime_iface(tl_iface);

    *fd_p = iface->link.events.fd;
    if (!is_forked_child || iface->relay.started) {
        return UCS_OK;
    }
    iface->relay.on_edges = true;
    return chime_reader_start(&iface->relay, *fd_p, relay_event, NULL);
}

/* Sends and receives share their CQs, so any event may wake the caller. */
static ucs_status_t iface_event_arm(uct_iface_h iface, unsigned events)
{
    return chime_link_arm(&chime_iface(iface)->link);
}

static void iface_close(uct_iface_h tl_iface)
{
    chime_iface_t *iface = chime_iface(tl_iface);

    chime_reader_stop(&iface->relay);
    uct_base_iface_progress_disable(tl_iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    while (!ucs_list_is_empty(&iface->eps)) {
        chime_ep_destroy(&ucs_list_head(&iface->eps, chime_ep_t, in_iface)->super);
    }
    chime_link_close(&iface->link);
    free(iface);
}

static const uct_iface_ops_t common_ops = {
    .ep_pending_add = chime_pending_add,
    .ep_pending_purge = chime_pending_purge,
    .ep_flush = chime_ep_flush,
    .ep_fence = chime_ep_fence,
    .ep_check = chime_ep_check,
    .ep_create = chime_ep_create,
    .ep_destroy = chime_ep_destroy,
    .iface_flush = iface_flush,
    .iface_fence = iface_fence,
    .iface_progress_enable = uct_base_iface_progress_enable,
    .iface_progress_disable = uct_base_iface_progress_disable,
    .iface_event_fd_get = iface_event_fd_get,
    .iface_event_arm = iface_event_arm,
    .iface_close = iface_close,
    .iface_query = iface_query,
    .iface_get_device_address = chime_iface_get_device_address,
    .iface_get_address = chime_iface_get_address,
    .iface_is_reachable = chime_iface_is_reachable,
};

static const chime_upcalls_t upcalls = {.resume = chime_pending_resume, .fail = chime_ep_fail_all};

static void fill_empty_ops(uct_iface_ops_t *ops)
{
    chime_stub_t slots[sizeof(*ops) / sizeof(chime_stub_t)];

    memcpy(slots, ops, sizeof(slots));
    for (size_t i = 0; i < CHIME_COUNT_OF(slots); ++i) {
        slots[i] = slots[i] != NULL ? slots[i] : chime_stub_unsupported;
    }
    memcpy(ops, slots, sizeof(slots));
}

#define PARAM(params, field, bit, fallback)                                                        \
    (((params)->field_mask & UCT_IFACE_PARAM_FIELD_##bit) ? (params)->field : (fallback))

/* By hand, since the arguments of UCX's constructor depend on how UCX was built. */
static void init_base(ucx_base_iface_t *base, chime_md_t *md, uct_worker_h worker,
                      const uct_iface_params_t *params, bool is_traced)
{
    *base = (ucx_base_iface_t){
        .super.ops = common_ops,
        .internal_ops = chime_internal_ops,
        .md = &md->super,
        .worker = worker,
        .error_handler = PARAM(params, err_handler, ERR_HANDLER, NULL),
        .error_handler_arg = PARAM(params, err_handler_arg, ERR_HANDLER_ARG, NULL),
        .progress_id = UCS_CALLBACKQ_ID_NULL,
        .alloc_method_count = 3,
        .alloc_methods = {UCT_ALLOC_METHOD_THP, UCT_ALLOC_METHOD_MMAP, UCT_ALLOC_METHOD_HEAP},
        .max_num_eps = SIZE_MAX,
    };
    chime_iface_set_data_path(&base->super.ops, md->nic->ops, is_traced);
    fill_empty_ops(&base->super.ops);

    /* No callback gives UCX's own, which warns. */
    for (unsigned id = 0; id < CHIME_HANDLERS; ++id) {
        uct_iface_set_am_handler(&base->super, id, NULL, NULL, 0);
    }
}

static ucs_status_t read_layout(const uct_iface_params_t *params, chime_link_config_t *config)
{
    bool aligned = params->field_mask & UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT;

    config->headroom = PARAM(params, rx_headroom, RX_HEADROOM, 0);
    config->alignment = PARAM(params, am_alignment, AM_ALIGNMENT, 0);
    config->alignment_offset = PARAM(params, am_align_offset, AM_ALIGN_OFFSET, 0);

    if (aligned && __builtin_popcountl(config->alignment) != 1) {
        ucs_error("the alignment of active messages, %zu, is not a power of two",
                  config->alignment);
        return UCS_ERR_INVALID_PARAM;
    }
    if (!aligned && (params->field_mask & UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET)) {
        ucs_error("an alignment offset needs an alignment");
        return UCS_ERR_INVALID_PARAM;
    }
    /* As in UCX's own transports. */
    if (config->alignment_offset >= CHIME_LARGE_FRAME) {
        ucs_diag("ignoring an alignment offset of %zu, which no message reaches",
                 config->alignment_offset);
        config->alignment_offset = 0;
    }
    return UCS_OK;
}

/* Says how the interface reaches its peers: in the log, and at exit if the user has asked. */
static ucs_status_t announce(chime_iface_t *iface, const char *port_name,
                             const chime_iface_settings_t *settings)
{
    const chime_nic_t *nic = iface->link.nic;
    char *route = iface->link.statistics->route;

    snprintf(route, sizeof(iface->link.statistics->route), "%s: %s back end %s, %s, address %s",
             port_name, chime_nic_is_direct(nic) ? "direct" : "library", nic->ops->name,
             chime_protocol_name(nic->device.protocol),
             chime_sockaddr_name(&iface->link.port->address).text);
    ucs_info("chime on %s", route);
    return settings->report ? chime_report_start(&iface->base.super, route) : UCS_OK;
}

ucs_status_t chime_iface_open(uct_md_h tl_md, uct_worker_h worker, const uct_iface_params_t *params,
                              const uct_iface_config_t *settings, uct_iface_h *iface_p)
{
    chime_md_t *md = chime_md(tl_md);
    const bool is_traced = chime_trace_is_on();
    const chime_port_t *port;
    chime_link_config_t config;
    chime_iface_t *iface;
    ucs_status_t status;

    if (!(params->open_mode & UCT_IFACE_OPEN_MODE_DEVICE)) {
        return UCS_ERR_UNSUPPORTED;
    }
    port = chime_md_find_port(md, params->mode.device.dev_name);
    if (port == NULL) {
        ucs_error("%s has no usable port %s", md->nic->device.name, params->mode.device.dev_name);
        return UCS_ERR_NO_DEVICE;
    }
    chime_settings_apply((const chime_iface_settings_t *)settings, &config);
    if ((status = read_layout(params, &config)) != UCS_OK) {
        return status;
    }

    iface = calloc(1, sizeof(*iface));
    if (iface == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    init_base(&iface->base, md, worker, params, is_traced);
    ucs_list_head_init(&iface->eps);
    ucs_list_head_init(&iface->auxiliaries);
    iface->base.failure_level = ((const chime_iface_settings_t *)settings)->failure_level;
    iface->lazy = ((const chime_iface_settings_t *)settings)->lazy_connect;
    iface->paths = ((const chime_iface_settings_t *)settings)->paths;
    iface->far = chime_locality_is_far(&md->locality);
    config.home = chime_locality_home(&md->locality);

    status = chime_link_open(
        &iface->link, md->nic, is_traced ? &chime_traced_data_path : md->nic->ops->data_path, port,
        &config, is_traced ? chime_message_trace_start(&iface->base.super) : iface->base.handlers,
        &upcalls);
    if (status != UCS_OK) {
        free(iface);
        return status;
    }
    iface->max_transfer = chime_link_max_transfer(&iface->link);

    status =
        announce(iface, params->mode.device.dev_name, (const chime_iface_settings_t *)settings);
    if (status != UCS_OK) {
        iface_close(&iface->base.super);
        return status;
    }
    *iface_p = &iface->base.super;
    return UCS_OK;
}
