/* SPDX-License-Identifier: BSD-3-Clause */
/* A UCT interface: a link, and UCT's rules on top of it. */
#ifndef CHIME_UCT_IFACE_H
#define CHIME_UCT_IFACE_H

#include "link/link.h"
#include "md.h"
#include "report.h"
#include "trace.h"

#define CHIME_MAX_AM_HEADER 128

typedef struct {
    ucx_base_iface_t base;
    chime_link_t link;
    size_t max_transfer;
    bool lazy;
    bool far; /* from the CPUs of the thread that opened it */
    unsigned paths;
    ucs_list_link_t eps;
    ucs_list_link_t auxiliaries;
    unsigned waiting_eps;      /* have pending requests */
    struct chime_ep *resuming; /* whose pending request is running */
    chime_reader_t relay;      /* in a forked child: see relay_event() */
    chime_report_t report;
    chime_message_trace_t trace;
} chime_iface_t;

CHIME_INLINE chime_iface_t *chime_iface(uct_iface_h iface)
{
    return chime_container_of(iface, chime_iface_t, base.super);
}

ucs_status_t chime_iface_open(uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                              const uct_iface_config_t *config, uct_iface_h *iface_p);

ucs_status_t chime_iface_estimate_perf(uct_iface_h iface, ucx_perf_attr_t *attr);

/* data_path.c: sets the operations that are compiled for each back end. */
void chime_iface_set_data_path(uct_iface_ops_t *ops, const chime_nic_ops_t *backend,
                               bool is_traced);

/* address.c */
ucs_status_t chime_iface_get_device_address(uct_iface_h iface, uct_device_addr_t *address);
ucs_status_t chime_iface_get_address(uct_iface_h iface, uct_iface_addr_t *address);
int chime_iface_is_reachable(uct_iface_h iface, const uct_device_addr_t *device_address,
                             const uct_iface_addr_t *iface_address);
int chime_iface_is_reachable_v2(uct_iface_h iface, const ucx_reachable_params_t *params);

#endif
