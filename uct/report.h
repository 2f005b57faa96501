/* SPDX-License-Identifier: BSD-3-Clause */
/* UCX_CHIME_REPORT: what the process has sent on each port, printed when it exits. */
#ifndef CHIME_UCT_REPORT_H
#define CHIME_UCT_REPORT_H

#include <uct/api/uct.h>

typedef struct {
    struct chime_totals *totals;
    uct_iface_ops_t counted;
} chime_report_t;

/*
 * Puts counting operations in front of the interface's own, so one that is not counted pays
 * nothing. Interfaces with the same `route` share their totals.
 */
ucs_status_t chime_report_start(uct_iface_h iface, const char *route);

#endif
