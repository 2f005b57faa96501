/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A link's counters. They live in a memory file, so that chime-info can read those of a running
 * process through /proc. The fast path counts only for UCX_CHIME_REPORT.
 */
#ifndef CHIME_LINK_COMMON_STATISTICS_H
#define CHIME_LINK_COMMON_STATISTICS_H

#include "base/compiler.h"

#define CHIME_STATISTICS_FILE "chime-statistics"

/* clang-format off */
#define CHIME_FOR_EACH_COUNTER(X) \
    X(peers) X(connections) X(connected) X(accepted) X(closed_by_agreement) X(lost_peers) \
    X(qp_refusals) X(liveness_checks) X(fallbacks_from_ud) X(background_turns) \
    X(frames_sent_by_timer) X(datagrams_sent) X(datagrams_resent) X(datagrams_received) \
    X(datagrams_doubled) X(datagrams_stale) X(datagrams_malformed) X(operations) X(bytes)
/* clang-format on */

typedef struct {
    char route[160]; /* the port, the back end and the address */
    int64_t rank;    /* as the launcher has it, or -1 */
#define CHIME_COUNTER_FIELD(name) uint64_t name;
    CHIME_FOR_EACH_COUNTER(CHIME_COUNTER_FIELD)
#undef CHIME_COUNTER_FIELD
} chime_statistics_t;

/* NULL, with errno set, if it fails. */
chime_statistics_t *chime_statistics_open(int *fd_p);
void chime_statistics_close(chime_statistics_t *statistics, int fd);

/* Any thread. */
#define chime_count(link, counter, amount)                                                         \
    __atomic_add_fetch(&(link)->statistics->counter, amount, __ATOMIC_RELAXED)

#endif
