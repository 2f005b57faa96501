/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The process's locked memory and the device's keys. What chime can do without (the user's regions,
 * more buffers) leaves a reserve for what it cannot: a transfer that is pinned may yet need its
 * connection. A region whose refusal would end the program takes from the reserve too.
 */
#ifndef CHIME_NIC_BUDGET_H
#define CHIME_NIC_BUDGET_H

#include "nic/nic.h"

#include <sys/types.h>

/* Reads the locked-memory limit anew, for the functions below, and returns it. */
size_t chime_budget_refresh(void);

/* Enters a user's region, or with negative numbers its end. chime's own pages count themselves. */
void chime_budget_charge(ssize_t user_bytes, int regions);

/* What all of the user's regions may pin together. */
size_t chime_budget_for_users(void);

bool chime_budget_is_limited(void);
bool chime_budget_has_bytes(size_t bytes);
bool chime_budget_has_key(const chime_nic_t *nic);

/* Connections leave a quarter of both to buffers and regions. */
bool chime_budget_has_connection(const chime_nic_t *nic);

#endif
