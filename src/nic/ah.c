/* SPDX-License-Identifier: BSD-3-Clause */
#include "nic/ah.h"

#include "nic/report.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>

/* A handle begins with its address vector, so either can be the key. */
static int compare_avs(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct ibv_ah_attr));
}

static void destroy(chime_nic_t *nic, chime_ah_t *ah)
{
    chime_log_leftover(nic, "address handle", nic->ops->datagrams->ah_destroy(nic, ah));
    free(ah);
}

static int create(chime_nic_t *nic, const struct ibv_ah_attr *av, chime_ah_t **ah_p)
{
    chime_ah_t *ah = calloc(1, sizeof(*ah));
    chime_ah_t **listed;
    int error;

    if (ah == NULL) {
        return ENOMEM;
    }
    memcpy(&ah->av, av, sizeof(*av));
    error = nic->ops->datagrams->ah_create(nic, ah);
    if (error != 0) {
        free(ah);
        return error;
    }

    /* Another thread may have been faster. */
    pthread_mutex_lock(&nic->lock);
    listed = tsearch(ah, &nic->ahs, compare_avs);
    *ah_p = listed != NULL ? *listed : NULL;
    if (listed != NULL && (*listed)->users++ == 0) {
        ++nic->ah_count;
    }
    pthread_mutex_unlock(&nic->lock);

    if (*ah_p != ah) {
        destroy(nic, ah);
    }
    return listed != NULL ? 0 : ENOMEM;
}

int chime_ah_get(chime_nic_t *nic, const struct ibv_ah_attr *av, chime_ah_t **ah_p)
{
    chime_ah_t **listed;
    bool full;

    if (nic->ops->datagrams == NULL || nic->device.attr.max_ah <= 0) {
        return EOPNOTSUPP;
    }

    pthread_mutex_lock(&nic->lock);
    listed = tfind(av, &nic->ahs, compare_avs);
    if (listed != NULL) {
        *ah_p = *listed;
        ++(*listed)->users;
    }
    full = nic->ah_count >= nic->device.attr.max_ah;
    pthread_mutex_unlock(&nic->lock);

    if (listed != NULL) {
        return 0;
    }
    return full ? ENOSPC : create(nic, av, ah_p);
}

void chime_ah_put(chime_nic_t *nic, chime_ah_t *ah)
{
    bool unused;

    pthread_mutex_lock(&nic->lock);
    unused = --ah->users == 0;
    if (unused) {
        tdelete(ah, &nic->ahs, compare_avs);
        --nic->ah_count;
    }
    pthread_mutex_unlock(&nic->lock);

    if (unused) {
        destroy(nic, ah);
    }
}
