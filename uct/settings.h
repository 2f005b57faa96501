/* SPDX-License-Identifier: BSD-3-Clause */
/* The UCX_CHIME_* settings. */
#ifndef CHIME_UCT_SETTINGS_H
#define CHIME_UCT_SETTINGS_H

#include "compat/private.h"

typedef struct {
    int enable;
    int backend; /* a chime_backend_t */
    ucs_ternary_auto_value_t push;
    int all_devices;
    int address_family;
    ucs_ternary_auto_value_t cache;
    unsigned long cache_max_regions;
    size_t cache_max_bytes;
    int cache_shared;
    int watch;
} chime_md_settings_t;

typedef struct {
    unsigned long send_depth;
    unsigned long recv_depth;
    unsigned long cq_depth;
    size_t recv_budget;
    unsigned long paths;
    int lazy_connect;
    ucs_ternary_auto_value_t datagrams;
    unsigned long max_qps;
    double connect_timeout;
    unsigned long traffic_class;
    unsigned long service_level;
    unsigned long flow_label;
    int report;
    int failure_level; /* a ucs_log_level_t */
} chime_iface_settings_t;

extern ucs_config_field_t chime_md_settings_table[];
extern ucs_config_field_t chime_iface_settings_table[];

/* AF_UNSPEC, AF_INET or AF_INET6. */
int chime_settings_family(const chime_md_settings_t *settings);

/* Fills in the settings' part of `config`. */
void chime_settings_apply(const chime_iface_settings_t *settings, chime_link_config_t *config);

#endif
