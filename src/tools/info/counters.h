/* SPDX-License-Identifier: BSD-3-Clause */
/* The counters of a running process, read from its memory files through /proc. */
#ifndef CHIME_TOOLS_INFO_COUNTERS_H
#define CHIME_TOOLS_INFO_COUNTERS_H

/* Reports each interface of the process. `pid` is the user's text. Exits if it cannot. */
void counters_report(const char *pid);

#endif
