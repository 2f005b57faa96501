/* SPDX-License-Identifier: BSD-3-Clause */
/* The link's peers by connection id, and their users. */
#include "link/peer.h"

/* NOLINTNEXTLINE: the analyzer cannot follow khash's flags */
KHASH_IMPL(chime_peers, uint64_t, chime_peer_t *, 1, kh_int64_hash_func, kh_int64_hash_equal)

static chime_qp_t no_qp;
chime_conn_t chime_no_conn = {.qp = &no_qp};

chime_peer_t *chime_peer_find(chime_link_t *link, uint64_t id)
{
    const khiter_t slot = kh_get(chime_peers, &link->peers, id);
    chime_peer_t *peer;

    if (slot == kh_end(&link->peers)) {
        return NULL;
    }
    peer = kh_val(&link->peers, slot);
    chime_peer_notice_end(peer);
    return peer->state != CHIME_PEER_FAILED ? peer : NULL;
}

chime_peer_t *chime_peer_add(chime_link_t *link, uint64_t id, const chime_sockaddr_t *address)
{
    chime_peer_t *peer = malloc(sizeof(*peer));
    int outcome = UCS_KH_PUT_FAILED;
    khiter_t slot = peer == NULL ? 0 : kh_put(chime_peers, &link->peers, id, &outcome);

    if (outcome == UCS_KH_PUT_FAILED) {
        free(peer);
        return NULL;
    }
    *peer = (chime_peer_t){.link = link, .id = id, .address = *address, .may_use_ud = true};
    chime_lists_init(&peer->users, &peer->waiters, &peer->backlog, &peer->in_news,
                     &peer->in_unflushed, &peer->in_unheard);
    chime_queue_init(&peer->queue);
    kh_val(&link->peers, slot) = peer;
    chime_count(link, peers, 1);
    return peer;
}

void chime_peer_unlist(const chime_peer_t *peer)
{
    kh_del(chime_peers, &peer->link->peers, kh_get(chime_peers, &peer->link->peers, peer->id));
}

void chime_peer_free(chime_peer_t *peer)
{
    chime_assert(peer->conn == NULL && ucs_list_is_empty(&peer->users));
    if (peer->state != CHIME_PEER_FAILED) {
        chime_peer_unlist(peer);
    }
    if (peer->ud_ep != NULL) {
        chime_ud_detach(peer->link->ud, peer->ud_ep);
    }
    chime_messages_discard(&peer->backlog);
    ucs_list_del(&peer->in_news);
    ucs_list_del(&peer->in_unflushed);
    ucs_list_del(&peer->in_unheard);
    chime_count(peer->link, peers, -1);
    free(peer);
}

void chime_peers_discard(chime_link_t *link)
{
    chime_peer_t *peer, *next;

    /* Those that have failed are no longer in the table. */
    chime_list_move(&link->news, &link->deferred);
    ucs_list_for_each_safe(peer, next, &link->news, in_news) {
        chime_peer_free(peer);
    }
    kh_foreach_value(&link->peers, peer, chime_peer_free(peer));
    kh_destroy_inplace(chime_peers, &link->peers);
}

static void join(chime_user_t *user, chime_peer_t *peer)
{
    user->peer = peer;
    ucs_list_add_tail(&peer->users, &user->in_users);
}

bool chime_user_join(chime_user_t *user, chime_link_t *link, const chime_iface_address_t *iface,
                     unsigned path)
{
    const uint64_t id = iface->token | chime_field(CHIME_ID_PATH, path);
    const struct in6_addr ip = iface->device.ip;
    const chime_sockaddr_t address = chime_link_peer_address(link, &ip, iface->port);
    chime_peer_t *peer = chime_peer_find(link, id);

    if (peer == NULL && (peer = chime_peer_add(link, id, &address)) == NULL) {
        return false;
    }
    peer->token = iface->token;
    peer->datagram_qp = iface->datagram_qp;
    join(user, peer);
    return true;
}

bool chime_user_join_auxiliary(chime_user_t *user, const chime_peer_t *shared)
{
    chime_link_t *link = shared->link;
    /* Every second alias: the callee knows the connection by the next. */
    const uint64_t alias = link->address.token + 2 * ++link->auxiliary_peers * CHIME_NEXT_TOKEN;
    chime_peer_t *peer =
        chime_peer_add(link, alias | (shared->id & CHIME_ID_PATH), &shared->address);

    if (peer == NULL) {
        return false;
    }
    peer->token = shared->token;
    peer->is_auxiliary = true;
    peer->was_reached = shared->was_reached;
    join(user, peer);
    return true;
}

void chime_user_leave(chime_user_t *user)
{
    chime_peer_t *peer = user->peer;

    ucs_list_del(&user->in_users);
    user->peer = NULL;
    chime_user_block(user);
    if (ucs_list_is_empty(&peer->users) && (peer->conn == NULL || peer->is_auxiliary) &&
        peer->state != CHIME_PEER_FAILED) {
        chime_peer_notify(peer);
    }
}
