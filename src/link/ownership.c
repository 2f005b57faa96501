/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/ownership.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

ucs_status_t chime_ownership_init(chime_link_t *link)
{
    pthread_mutex_init(&link->background_lock, NULL);
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) != 0) {
        ucs_error("chime needs the system call membarrier(), of Linux 4.14: %m");
        return UCS_ERR_UNSUPPORTED;
    }
    return UCS_OK;
}

bool chime_link_borrow(chime_link_t *link)
{
    pthread_mutex_lock(&link->background_lock);
    /* Only the worker clears this, so while it is away one barrier serves. */
    if (!__atomic_exchange_n(&link->revoked, true, __ATOMIC_RELAXED)) {
        syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
    }
    /* In this order, since a plain progress call raises the depth before it drops its mark. */
    if (__atomic_load_n(&link->in_plain_call, __ATOMIC_ACQUIRE) ||
        __atomic_load_n(&link->depth, __ATOMIC_ACQUIRE) != 0) {
        pthread_mutex_unlock(&link->background_lock);
        return false;
    }
    return true;
}

void chime_link_give_back(chime_link_t *link)
{
    pthread_mutex_unlock(&link->background_lock);
}

void chime_link_reclaim(chime_link_t *link)
{
    pthread_mutex_lock(&link->background_lock);
    __atomic_store_n(&link->revoked, false, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&link->background_lock);
}
