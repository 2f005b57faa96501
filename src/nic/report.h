/* SPDX-License-Identifier: BSD-3-Clause */
/* Words for what a device refused. */
#ifndef CHIME_NIC_REPORT_H
#define CHIME_NIC_REPORT_H

#include "nic/nic.h"

#include <ucs/debug/log_def.h>

typedef enum {
    CHIME_RESOURCE_MR,
    CHIME_RESOURCE_ZERO_COPY, /* a region of the user's, whose data is copied instead */
    CHIME_RESOURCE_CQ,
    CHIME_RESOURCE_QP,
} chime_resource_t;

/* Could the device or the locked-memory limit have refused for want of room? */
bool chime_may_be_shortage(const chime_nic_t *nic, int error);

/* Names the device, what was needed, the limit that it probably hit, and the remedy. */
void chime_log_refusal(const chime_nic_t *nic, ucs_log_level_t level, chime_resource_t resource,
                       size_t bytes, int error);

/* Warns if an object could not be destroyed. It then goes with the context. */
void chime_log_leftover(const chime_nic_t *nic, const char *what, int error);

#endif
