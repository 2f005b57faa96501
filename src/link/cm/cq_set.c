/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/cm/cq_set.h"

#include "nic/control.h"

#include <errno.h>

int chime_cq_set_open(chime_cq_set_t *set, chime_link_t *link)
{
    *set = (chime_cq_set_t){.link = link};
    return link->nic->ops->channel_create(link->nic, &set->channel);
}

void chime_cq_set_close(chime_cq_set_t *set)
{
    while (set->all != NULL) {
        chime_link_cq_t *link_cq = set->all;

        set->all = link_cq->next;
        chime_cq_close(link_cq->cq);
        free(link_cq);
    }
    set->link->nic->ops->channel_destroy(&set->channel);
}

static int add_cq(chime_cq_set_t *set)
{
    const chime_link_t *link = set->link;
    const chime_link_config_t *config = &link->config;
    /* An error completes every WQE, signalled or not. */
    const unsigned per_qp = config->send_depth + config->recv_depth;
    chime_link_cq_t *link_cq = calloc(1, sizeof(*link_cq));
    unsigned places = config->cq_depth / per_qp;
    int error = link_cq == NULL
                    ? ENOMEM
                    : chime_cq_open(link->nic, &set->channel, places * per_qp, &link_cq->cq);

    if (error != 0) {
        free(link_cq);
        return error;
    }
    link_cq->cq->owner = link_cq;
    link_cq->places = places;
    link_cq->next = set->all;
    set->all = link_cq;
    return 0;
}

int chime_cq_set_take_place(chime_cq_set_t *set, chime_link_cq_t **link_cq_p)
{
    chime_link_cq_t *link_cq = set->all;
    int error;

    while (link_cq != NULL && __atomic_load_n(&link_cq->places, __ATOMIC_ACQUIRE) == 0) {
        link_cq = link_cq->next;
    }
    if (link_cq == NULL && (error = add_cq(set)) != 0) {
        return error;
    }
    *link_cq_p = link_cq != NULL ? link_cq : set->all;
    __atomic_sub_fetch(&(*link_cq_p)->places, 1, __ATOMIC_RELAXED);
    return 0;
}

void chime_cq_set_forward_events(chime_cq_set_t *set)
{
    chime_link_t *link = set->link;
    chime_cq_t *cq;

    while ((cq = link->nic->ops->channel_next(&set->channel)) != NULL) {
        chime_link_cq_t *link_cq = cq->owner;

        chime_link_post(link, &link_cq->event, CHIME_EVENT_CQ);
    }
}
