/* SPDX-License-Identifier: BSD-3-Clause */
/* A data path that logs each WQE and CQE at UCX's level "data", and passes it on to the NIC's. */
#ifndef CHIME_LINK_TRACE_H
#define CHIME_LINK_TRACE_H

#include "nic/nic.h"

#include <ucs/debug/log_def.h>

extern const chime_data_path_t chime_traced_data_path;

/* Whatever level UCX's headers were built for, as an interface reads this only when it opens. */
CHIME_INLINE bool chime_trace_is_on(void)
{
    return ucs_global_opts.log_component.log_level >= UCS_LOG_LEVEL_TRACE_DATA;
}

/* A release build of UCX drops any line that has that level. */
#define chime_trace(format, ...)                                                                   \
    ucs_log_dispatch(__FILE__, __LINE__, __func__, UCS_LOG_LEVEL_PRINT,                            \
                     &ucs_global_opts.log_component, format, __VA_ARGS__)

#endif
