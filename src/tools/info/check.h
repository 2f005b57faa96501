/* SPDX-License-Identifier: BSD-3-Clause */
/* What would break a job on this host. */
#ifndef CHIME_TOOLS_INFO_CHECK_H
#define CHIME_TOOLS_INFO_CHECK_H

#include "tools/info/survey.h"

#include <ucp/api/ucp.h>

/* Returns whether it found no error. */
bool check_host(const survey_t *survey);

#define CHECK_SETTINGS_REMEDY "use chime-run or chime's site settings (share/chime/chime.sh)"

typedef enum {
    FAULT_WARNING,
    FAULT_ERROR,
} severity_t;

/* `name` is for scripts, and never changes. */
void check_report(severity_t severity, const char *name, const char *remedy, const char *format,
                  ...) __attribute__((format(printf, 4, 5)));

/* `resources` is what ucp_context_print_info() says of the context. */
void check_listeners(const survey_t *survey, ucp_context_h context, const char *resources);

void check_open_mpi(const survey_t *survey);

#endif
