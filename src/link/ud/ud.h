/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Messages to quiet peers, over one UD QP for all. A peer is quiet from its first use until it has
 * a connection and all its datagrams are acknowledged; it never goes back. The worker calls all
 * of these.
 */
#ifndef CHIME_LINK_DATAGRAM_H
#define CHIME_LINK_DATAGRAM_H

#include "link/rc/send.h"

/* Leaves link->datagrams NULL where they are off. The dialer is open. */
ucs_status_t chime_ud_open(chime_link_t *link);

/* Tells the peers, and frees every quiet peer's state. */
void chime_ud_close(chime_link_t *link);

/* Has progress poll the datagrams' CQ. Otherwise the dialer's thread does, and sends a note. */
void chime_ud_warm(chime_link_t *link);
unsigned chime_ud_progress(chime_link_t *link);

/* Leaves the CQ to the dialer's thread. Returns false if progress has work to do first. */
bool chime_ud_cool(chime_link_t *link);

/* From progress, before a connection's first message: runs the handlers of earlier ones. */
void chime_ud_catch_up(chime_link_t *link);

/* Returns whether all that was sent is acknowledged. */
bool chime_ud_flush(chime_link_t *link);

/* Makes a new peer a quiet one. Returns false if it has to be dialed instead. */
bool chime_quiet_begin(chime_link_t *link, chime_peer_t *peer, uint32_t qp_number);

/* What chime_quiet_admit() answers for a message that is to go as datagrams. */
#define CHIME_BY_DATAGRAM UCS_INPROGRESS

/* May an operation start? UCS_OK if the peer is quiet no more; else the above, or an error. */
ucs_status_t chime_quiet_admit(chime_peer_t *peer, bool is_message);

/* A message is copied, so each of these is complete on return. */
ucs_status_t chime_quiet_send_short(chime_peer_t *peer, uint8_t id, uint64_t header,
                                    const void *payload, unsigned length);
ssize_t chime_quiet_send_packed(chime_peer_t *peer, uint8_t id, uct_pack_callback_t pack,
                                void *arg);
ucs_status_t chime_quiet_send_gather(chime_peer_t *peer, uint8_t id, const void *header,
                                     unsigned header_length, const uct_iov_t *iov, size_t count,
                                     size_t length);

/* As their namesakes in order.h. A check has been admitted as a message. */
ucs_status_t chime_quiet_flush(chime_peer_t *peer, chime_finish_t finish);
ucs_status_t chime_quiet_check(chime_peer_t *peer, chime_finish_t finish);
void chime_quiet_cancel(chime_peer_t *peer, const void *owner);
void chime_quiet_disown(chime_peer_t *peer, const void *owner);

/* Ends its circuit, on both sides. Returns false if it has none. */
bool chime_quiet_invalidate(chime_peer_t *peer);

/* A dial for it has failed. Returns whether it goes on without. */
bool chime_quiet_outlives(chime_peer_t *peer, const chime_failure_t *failure);

/* For any peer that fails, before its users are told. Notes in `failure` if a message is lost. */
void chime_ud_lose_peer(chime_link_t *link, chime_peer_t *peer, chime_failure_t *failure);

#endif
