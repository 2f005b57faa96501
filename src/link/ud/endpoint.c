/* SPDX-License-Identifier: BSD-3-Clause */
/* The UD endpoints: their table, their beginning and their end. */
#include "link/ud/state.h"

#include "base/clock.h"
#include "nic/ah.h"

#define WINDOW CHIME_DATAGRAM_WINDOW

/* NOLINTNEXTLINE: the analyzer cannot follow khash's flags */
KHASH_IMPL(chime_ud_eps, uint64_t, chime_ud_ep_t *, 1, kh_int64_hash_func, kh_int64_hash_equal)

chime_ud_ep_t *chime_ud_ep_newest(chime_ud_t *ud, uint64_t id)
{
    khiter_t slot = kh_get(chime_ud_eps, &ud->eps, id);

    return slot == kh_end(&ud->eps) ? NULL : kh_val(&ud->eps, slot);
}

chime_ud_ep_t *chime_ud_ep_open(chime_ud_t *ud, uint64_t id, const chime_sockaddr_t *address,
                                uint32_t qp_number)
{
    const chime_ud_ep_t *before = chime_ud_ep_newest(ud, id);
    chime_ud_ep_t *ep = malloc(sizeof(*ep));
    int outcome = UCS_KH_PUT_FAILED;
    khiter_t slot = ep == NULL ? 0 : kh_put(chime_ud_eps, &ud->eps, id, &outcome);

    if (outcome == UCS_KH_PUT_FAILED) {
        free(ep);
        return NULL;
    }
    *ep = (chime_ud_ep_t){
        .id = id,
        .address = *address,
        .destination = {.qp_number = qp_number, .qkey = CHIME_DATAGRAM_QKEY},
        .epoch = ++ud->last_epoch,
        .stale_epoch = before == NULL ? 0 : MAX(before->their_epoch, before->stale_epoch),
        .tx.end = WINDOW,
        .rx.told_end = WINDOW,
    };
    chime_lists_init(&ep->in_ready, &ep->in_owing, &ep->in_timed, &ep->in_news);
    ucs_list_add_tail(&ud->unrouted, &ep->in_unrouted);
    ucs_list_add_tail(&ud->live, &ep->in_eps);
    kh_val(&ud->eps, slot) = ep;
    return ep;
}

bool chime_ud_ep_forget_sent(chime_ud_t *ud, chime_ud_ep_t *ep, uint32_t number)
{
    chime_message_t *message = ep->tx.messages[number % WINDOW];
    bool was_data = message != NULL;

    ep->tx.messages[number % WINDOW] = NULL;
    if (was_data && number + 1 - message->first == chime_fragment_count(message->length)) {
        chime_message_free(&ud->spares, message);
    }
    return was_data;
}

void chime_ud_ep_end(chime_ud_t *ud, chime_ud_ep_t *ep, ucs_status_t status, const char *why)
{
    if (ep->status != UCS_OK) {
        return;
    }
    ep->status = status;
    ep->why = why;
    ep->ended_at = chime_seconds();
    ucs_list_del(&ep->in_eps);
    ucs_list_add_tail(&ud->ended, &ep->in_eps);
    chime_delist(&ep->in_owing);
    chime_delist(&ep->in_timed);

    ep->tx.due = 0;
    for (uint32_t number = ep->tx.acknowledged; number != ep->tx.next; ++number) {
        ep->undelivered |= chime_ud_ep_forget_sent(ud, ep, number);
    }
    for (unsigned i = 0; i < WINDOW; ++i) {
        free(ep->rx.early[i]);
    }
    if (ep->rx.assembly != NULL) {
        ep->rx.held -= ep->rx.expected - ep->rx.assembly->first;
        free(ep->rx.assembly);
    }
    chime_ud_ep_notify(ud, ep);
}

static bool is_in_use(const chime_ud_t *ud, chime_ud_ep_t *ep)
{
    const chime_qp_t *qp = ud->qp;

    return ep->owner != NULL || ep->rx.held != 0 || !ucs_list_is_empty(&ep->in_news) ||
           !ucs_list_is_empty(&ep->in_unrouted) ||
           qp->sends_posted - ep->tx.last_wqe < qp->sends_posted - qp->sends_done;
}

void chime_ud_eps_reap(chime_ud_t *ud, bool every)
{
    /* By then the peer has given up sending to it. */
    const double long_ago = chime_seconds() - ud->link->config.connect_timeout;
    chime_ud_ep_t *ep, *next;

    ucs_list_for_each_safe(ep, next, &ud->ended, in_eps) {
        if (!every && ep->ended_at > long_ago) {
            break;
        }
        if (!every && is_in_use(ud, ep)) {
            continue;
        }
        if (chime_ud_ep_newest(ud, ep->id) == ep) {
            kh_del(chime_ud_eps, &ud->eps, kh_get(chime_ud_eps, &ud->eps, ep->id));
        }
        if (ep->destination.ah != NULL) {
            chime_ah_put(ud->link->nic, ep->destination.ah);
        }
        ucs_list_del(&ep->in_ready);
        ucs_list_del(&ep->in_eps);
        free(ep->own_why);
        free(ep);
    }
    if (every) {
        kh_destroy_inplace(chime_ud_eps, &ud->eps);
    }
}

void chime_ud_ep_answer(chime_ud_t *ud, chime_ud_ep_t *ep)
{
    ep->rx.answer_due = true;
    chime_ud_ep_make_ready(ud, ep);
}

void chime_ud_eps_acknowledge(chime_ud_t *ud)
{
    while (!ucs_list_is_empty(&ud->owing)) {
        chime_ud_ep_t *ep = ucs_list_head(&ud->owing, chime_ud_ep_t, in_owing);

        chime_delist(&ep->in_owing);
        chime_ud_ep_answer(ud, ep);
    }
}
