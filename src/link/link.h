/* SPDX-License-Identifier: BSD-3-Clause */
/* A link as a whole. The worker calls all of these. */
#ifndef CHIME_LINK_LINK_H
#define CHIME_LINK_LINK_H

#include "link/ownership.h"
#include "link/peer.h"

/* `path` is the NIC's data path, or one that stands in front of it. */
ucs_status_t chime_link_open(chime_link_t *link, chime_nic_t *nic, const chime_data_path_t *path,
                             const chime_port_t *port, const chime_link_config_t *config,
                             const chime_handler_t *handlers, const chime_upcalls_t *upcalls);

/* No peer has users. Gives what was sent a moment to arrive. */
void chime_link_close(chime_link_t *link);

/* The most that one READ or WRITE call may move. */
size_t chime_link_max_transfer(const chime_link_t *link);

/* UCS_OK if the descriptor will tell of the next event, UCS_ERR_BUSY to progress first. */
ucs_status_t chime_link_arm(chime_link_t *link);

/* UCS_OK or UCS_INPROGRESS. */
ucs_status_t chime_link_flush(chime_link_t *link);
void chime_link_fence(chime_link_t *link);

/* Waits a moment for a peer that has a user to finish connecting. Calls no user's code. */
void chime_link_await(chime_link_t *link, const chime_peer_t *peer);

#endif
