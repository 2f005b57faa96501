/* SPDX-License-Identifier: BSD-3-Clause */
/* Address handles: one for each address vector, shared by all that send through a NIC. Any thread.
 */
#ifndef CHIME_NIC_AH_H
#define CHIME_NIC_AH_H

#include "nic/nic.h"

/*
 * Finds or creates one, which can take the kernel a second. Returns 0 or an errno: EOPNOTSUPP
 * where the driver grants none, ENOSPC at the device's limit.
 */
int chime_ah_get(chime_nic_t *nic, const struct ibv_ah_attr *av, chime_ah_t **ah_p);

/* Once the caller's last WQE that names it is done. */
void chime_ah_put(chime_nic_t *nic, chime_ah_t *ah);

#endif
