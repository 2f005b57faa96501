/* SPDX-License-Identifier: BSD-3-Clause */
/* With memlock=, the process sees that limit as its own, and no capability that would lift it. */
#include "softnic/kernel/kernel.h"

#include <linux/capability.h>
#include <sys/resource.h>

int capget(cap_user_header_t header, cap_user_data_t data);

static bool has_own_limit(void)
{
    return soft_enabled() && soft_options_has_memlock(&soft_options);
}

SOFT_EARLY CHIME_EXPORT int getrlimit(__rlimit_resource_t resource, struct rlimit *limit)
{
    int outcome = SOFT_NEXT(getrlimit)(resource, limit);

    if (outcome == 0 && resource == RLIMIT_MEMLOCK && has_own_limit()) {
        limit->rlim_cur = limit->rlim_max = soft_option(SOFT_MEMLOCK);
    }
    return outcome;
}

CHIME_EXPORT int capget(cap_user_header_t header, cap_user_data_t data)
{
    int outcome = SOFT_NEXT(capget)(header, data);

    if (outcome == 0 && data != NULL && has_own_limit() &&
        soft_option(SOFT_MEMLOCK) != UINT64_MAX) {
        data[CAP_TO_INDEX(CAP_IPC_LOCK)].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    }
    return outcome;
}
