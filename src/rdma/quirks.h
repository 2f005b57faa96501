/* SPDX-License-Identifier: BSD-3-Clause */
/* How drivers and their providers depart from the usual. All zeros is a driver with no quirk. */
#ifndef CHIME_RDMA_QUIRKS_H
#define CHIME_RDMA_QUIRKS_H

#include <stdbool.h>

typedef struct {
    /* Stock UCX drives the device directly. */
    bool has_native_transport;
    /* A port's 2.5 Gb/s is meant, and does not stand for a netdev that tells no speed. */
    bool means_lowest_speed;
    /* A port may be active without GIDs, or without the QP that rdma_cm needs. */
    bool has_unconnectable_ports;
    /* Every connect that the peer's kernel ends has the status ECONNRESET. */
    bool resets_every_failed_connect;

    /* A region's addresses cannot be shifted. */
    bool ignores_iova;
    /* Deregistering a region may wait for the device to drain. */
    bool deregisters_slowly;
    /* A failure to pin comes as EFAULT for a region, and as EINVAL for a CQ. */
    bool disguises_pin_failures;
    /* If not 0, EINVAL for a region of at most this many pages says that no TID is left. */
    unsigned long max_pages_per_tid;

    /* Two ends deadlock if each has a WQE that is fenced, or past the READ depth. */
    bool waits_block_answers;
    /* A SEND or a WRITE completes when it has left, even ahead of earlier READs. */
    bool reads_lag;
    /* The pages of an unsignalled WQE may be read after later WQEs have completed. */
    bool lends_unsignalled_pages;

    /* Until rdma-core 61, the provider sends a list's first SGE in place of each of the others. */
    bool old_provider_repeats_first_sge;
    /* The provider grants any inline size and sends none. */
    bool provider_ignores_inline;
    /* The provider finds a CQE's QP among all of the context's, and purges none of a dead one's. */
    bool provider_numbers_span_cqs;
    /* The provider's poll follows a CQE's pointer to its QP, even to one that it has freed. */
    bool provider_follows_stale_cqes;
    /* The provider's poll touches no QP, or it purges a QP's CQEs under its own lock of the CQ. */
    bool provider_destroys_beside_polls;
} chime_quirks_t;

/* Of any rdma_driver_id. Never NULL. */
const chime_quirks_t *chime_quirks_of(unsigned driver);

#endif
