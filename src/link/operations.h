/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What users do with a peer, whatever its state. `nic` is a constant wherever speed matters. A user
 * that calls these has a peer, and has just been unblocked if it is not direct.
 */
#ifndef CHIME_LINK_OPERATIONS_H
#define CHIME_LINK_OPERATIONS_H

#include "link/peer.h"
#include "link/rc/rma.h"

/* For a peer that is not on RC. A message is copied, so each is complete on return. */
ucs_status_t chime_peer_send(chime_peer_t *peer, const chime_pieces_t *pieces);
ssize_t chime_peer_send_packed(chime_peer_t *peer, uint8_t id, uct_pack_callback_t pack, void *arg);

/* Likewise. It waits in the backlog. `unpack` is NULL for an atomic that fetches nothing. */
ucs_status_t chime_peer_defer_atomic(chime_peer_t *peer, chime_wr_t wr,
                                     uct_unpack_callback_t unpack, void *arg,
                                     chime_finish_t finish);

/* Empties the backlog into the peer's connection. False if that has no room for all yet. */
bool chime_peer_post_backlog(chime_peer_t *peer);

/* UCS_OK if all that users sent has arrived and completed, else UCS_INPROGRESS or an error. */
ucs_status_t chime_peer_flush(chime_peer_t *peer, chime_finish_t finish);

/* Has the peer answer, even if nothing was sent. Returns as a flush does. */
ucs_status_t chime_peer_check(chime_peer_t *peer, chime_finish_t finish);

/* Later operations act on the peer's memory after earlier ones. */
void chime_peer_fence(chime_peer_t *peer);

/* The owner's outstanding operations will end as canceled. */
void chime_peer_cancel(chime_peer_t *peer, const void *owner);

/*
 * Ends the owner's outstanding operations now, as canceled. If the device might go on to touch the
 * user's memory for one of them, the peer fails.
 */
void chime_peer_disown(chime_peer_t *peer, const void *owner);

/* Has the peer fail on both sides. False if it has no route. */
bool chime_peer_invalidate(chime_peer_t *peer);

/* Connects, and has flushes wait for that. */
void chime_peer_connect(chime_peer_t *peer);

/* Would no operation answer UCS_ERR_NO_RESOURCE, but to change the peer's state? */
bool chime_peer_takes_any(const chime_peer_t *peer);
bool chime_peer_takes_flush(const chime_peer_t *peer);

/* The user joins the waiters, who are resumed when the peer may take more. */
void chime_peer_add_waiter(chime_peer_t *peer, chime_user_t *user);

/* Somebody waits for the peer's datagrams to be acknowledged. */
void chime_peer_ask_ud(chime_peer_t *peer);

/* Counts one thing that has arrived only once a connection says so. */
CHIME_INLINE void chime_peer_await_rc(chime_peer_t *peer)
{
    ++peer->accepted;
    ++peer->backlogged;
    chime_enlist(&peer->link->unflushed_peers, &peer->in_unflushed);
}

/* Is nothing outstanding but what its connection has? */
CHIME_INLINE bool chime_peer_is_settled(const chime_peer_t *peer)
{
    return chime_peer_delivered(peer) == peer->accepted && peer->queue.oldest == NULL;
}

/* These two are the whole of the usual case, for any user. False if it is another. */
CHIME_INLINE bool chime_user_send_plain(const chime_data_path_t *nic, const chime_user_t *user,
                                        const chime_inline_t *data)
{
    return chime_send_plain(nic, user->conn, data);
}

CHIME_INLINE bool chime_user_write_plain(const chime_data_path_t *nic, const chime_user_t *user,
                                         const chime_wr_t *wr, const void *bytes, unsigned length)
{
    return chime_write_plain(nic, user->conn, wr, bytes, length);
}

/* `data` starts with the record's header. */
CHIME_INLINE ucs_status_t chime_user_send_short(const chime_data_path_t *nic, chime_user_t *user,
                                                chime_inline_t data)
{
    if (!chime_user_is_direct(user)) {
        const uint64_t header = data.words[1];
        const uct_iov_t iov = {.buffer = (void *)data.bytes, .length = data.byte_count, .count = 1};

        return chime_peer_send(
            user->peer, &(chime_pieces_t){chime_field_get(CHIME_RECORD_TYPE, data.words[0]),
                                          &header, (data.word_count - 1) * sizeof(header), &iov,
                                          chime_inline_length(&data) - CHIME_HEADER_SIZE});
    }
    return chime_send_short(nic, user->conn, data);
}

CHIME_INLINE ssize_t chime_user_send_packed(const chime_data_path_t *nic, chime_user_t *user,
                                            uint8_t id, uct_pack_callback_t pack, void *arg)
{
    return chime_user_is_direct(user) ? chime_send_packed(nic, user->conn, id, pack, arg)
                                      : chime_peer_send_packed(user->peer, id, pack, arg);
}

/* As chime_send_gather(). */
CHIME_INLINE ucs_status_t chime_user_send_gather(const chime_data_path_t *nic, chime_user_t *user,
                                                 chime_pieces_t pieces, struct ibv_sge *sges,
                                                 unsigned count, uct_completion_t *completion)
{
    if (!chime_user_is_direct(user)) {
        const chime_pieces_t copy = pieces;

        return chime_peer_send(user->peer, &copy);
    }
    return chime_send_gather(nic, user->conn, pieces.id, pieces.header, pieces.header_length,
                             pieces.iov, sges, count, pieces.length,
                             (chime_finish_t){user, completion});
}

/* If not, the peer begins to connect. */
CHIME_INLINE bool chime_user_has_rc(const chime_user_t *user)
{
    if (!chime_user_is_direct(user)) {
        chime_peer_need_rc(user->peer);
        return false;
    }
    return true;
}

/* The rest are as their namesakes in rc/rma.h. */

CHIME_INLINE ucs_status_t chime_user_write_short(const chime_data_path_t *nic, chime_user_t *user,
                                                 chime_wr_t wr, const void *bytes, unsigned length)
{
    return chime_user_has_rc(user) ? chime_write_short(nic, user->conn, wr, bytes, length)
                                   : UCS_ERR_NO_RESOURCE;
}

CHIME_INLINE ssize_t chime_user_write_packed(const chime_data_path_t *nic, chime_user_t *user,
                                             chime_wr_t wr, uct_pack_callback_t pack, void *arg)
{
    return chime_user_has_rc(user) ? chime_write_packed(nic, user->conn, wr, pack, arg)
                                   : UCS_ERR_NO_RESOURCE;
}

CHIME_INLINE ucs_status_t chime_user_rma_gather(const chime_data_path_t *nic, chime_user_t *user,
                                                chime_wr_t wr, const struct ibv_sge *sges,
                                                unsigned count, size_t length,
                                                uct_completion_t *completion)
{
    return chime_user_has_rc(user) ? chime_rma_gather(nic, user->conn, wr, sges, count, length,
                                                      (chime_finish_t){user, completion})
                                   : UCS_ERR_NO_RESOURCE;
}

CHIME_INLINE ucs_status_t chime_user_rma_fetch(const chime_data_path_t *nic, chime_user_t *user,
                                               chime_wr_t wr, uint32_t length,
                                               uct_unpack_callback_t unpack, void *arg,
                                               uct_completion_t *completion)
{
    return chime_user_has_rc(user) ? chime_rma_fetch(nic, user->conn, wr, length, unpack, arg,
                                                     (chime_finish_t){user, completion})
                                   : UCS_ERR_NO_RESOURCE;
}

/* `unpack` is NULL for an atomic that fetches nothing. */
CHIME_INLINE ucs_status_t chime_user_atomic(const chime_data_path_t *nic, chime_user_t *user,
                                            chime_wr_t wr, uct_unpack_callback_t unpack, void *arg,
                                            uct_completion_t *completion)
{
    const chime_finish_t finish = {user, completion};

    if (!chime_user_is_direct(user)) {
        return chime_peer_defer_atomic(user->peer, wr, unpack, arg, finish);
    }
    return unpack == NULL
               ? chime_rma_post_atomic(nic, user->conn, wr)
               : chime_rma_fetch(nic, user->conn, wr, sizeof(uint64_t), unpack, arg, finish);
}

#endif
