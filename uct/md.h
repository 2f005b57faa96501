/* SPDX-License-Identifier: BSD-3-Clause */
/* A memory domain: one device, its protection domain, and the memory registered with it. */
#ifndef CHIME_UCT_MD_H
#define CHIME_UCT_MD_H

#include "mem/memory.h"
#include "nic/reader.h"
#include "rdma/locality.h"

typedef struct {
    struct uct_md super;
    chime_nic_t *nic;
    chime_memory_t memory;
    chime_locality_t locality;
    chime_reader_t device_events;
} chime_md_t;

CHIME_INLINE chime_md_t *chime_md(uct_md_h md)
{
    return chime_container_of(md, chime_md_t, super);
}

ucs_status_t chime_md_list(uct_component_h component, uct_md_resource_desc_t **resources_p,
                           unsigned *count_p);

ucs_status_t chime_md_open(uct_component_h component, const char *name,
                           const uct_md_config_t *config, uct_md_h *md_p);

void chime_md_close(uct_md_h md);
void chime_md_query(uct_md_h md, ucx_md_attr_t *attr);

/* A transport device is a usable port, named DEVICE:PORT. */
ucs_status_t chime_md_list_ports(uct_md_h md, ucx_tl_device_t **devices_p, unsigned *count_p);

/* NULL if there is none of that name. */
const chime_port_t *chime_md_find_port(const chime_md_t *md, const char *name);

#endif
