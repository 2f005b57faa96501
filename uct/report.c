/* SPDX-License-Identifier: BSD-3-Clause */
#include "iface.h"

#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef enum {
    AM_SHORT,
    AM_BCOPY,
    AM_ZCOPY,
    PUT_SHORT,
    PUT_BCOPY,
    PUT_ZCOPY,
    GET_BCOPY,
    GET_ZCOPY,
    ATOMIC,
    KINDS
} kind_t;

static const char *const kind_names[KINDS] = {"am_short",  "am_bcopy",  "am_zcopy",
                                              "put_short", "put_bcopy", "put_zcopy",
                                              "get_bcopy", "get_zcopy", "atomic"};

typedef struct chime_totals {
    uint64_t operations[KINDS];
    uint64_t bytes[KINDS];
    pid_t process; /* a forked child has sent none of this */
    int64_t rank;
    struct chime_totals *next;
    char route[];
} totals_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static totals_t *all_totals;

static const uct_iface_ops_t *counted(uct_ep_h ep)
{
    return &chime_iface(ep->iface)->report.counted;
}

static ucs_status_t count(uct_ep_h ep, kind_t kind, size_t bytes, ucs_status_t status)
{
    totals_t *totals = chime_iface(ep->iface)->report.totals;

    if (!UCS_STATUS_IS_ERR(status)) {
        __atomic_add_fetch(&totals->operations[kind], 1, __ATOMIC_RELAXED);
        __atomic_add_fetch(&totals->bytes[kind], bytes, __ATOMIC_RELAXED);
        chime_count(&chime_iface(ep->iface)->link, operations, 1);
        chime_count(&chime_iface(ep->iface)->link, bytes, bytes);
    }
    return status;
}

static ssize_t count_packed(uct_ep_h ep, kind_t kind, ssize_t result)
{
    count(ep, kind, result, (ucs_status_t)MIN(result, UCS_OK));
    return result;
}

static size_t length_of(const uct_iov_t *iov, size_t iov_count)
{
    size_t length = 0;

    for (size_t i = 0; i < iov_count; ++i) {
        length += iov[i].length * iov[i].count;
    }
    return length;
}

static ucs_status_t am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload,
                             unsigned length)
{
    return count(ep, AM_SHORT, sizeof(header) + length,
                 counted(ep)->ep_am_short(ep, id, header, payload, length));
}

static ucs_status_t am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t *iov, size_t iov_count)
{
    return count(ep, AM_SHORT, length_of(iov, iov_count),
                 counted(ep)->ep_am_short_iov(ep, id, iov, iov_count));
}

static ssize_t am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack, void *arg,
                        unsigned flags)
{
    return count_packed(ep, AM_BCOPY, counted(ep)->ep_am_bcopy(ep, id, pack, arg, flags));
}

static ucs_status_t am_zcopy(uct_ep_h ep, uint8_t id, const void *header, unsigned header_length,
                             const uct_iov_t *iov, size_t iov_count, unsigned flags,
                             uct_completion_t *completion)
{
    return count(
        ep, AM_ZCOPY, header_length + length_of(iov, iov_count),
        counted(ep)->ep_am_zcopy(ep, id, header, header_length, iov, iov_count, flags, completion));
}

static ucs_status_t put_short(uct_ep_h ep, const void *buffer, unsigned length, uint64_t address,
                              uct_rkey_t rkey)
{
    return count(ep, PUT_SHORT, length,
                 counted(ep)->ep_put_short(ep, buffer, length, address, rkey));
}

static ssize_t put_bcopy(uct_ep_h ep, uct_pack_callback_t pack, void *arg, uint64_t address,
                         uct_rkey_t rkey)
{
    return count_packed(ep, PUT_BCOPY, counted(ep)->ep_put_bcopy(ep, pack, arg, address, rkey));
}

static ucs_status_t put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iov_count, uint64_t address,
                              uct_rkey_t rkey, uct_completion_t *completion)
{
    return count(ep, PUT_ZCOPY, length_of(iov, iov_count),
                 counted(ep)->ep_put_zcopy(ep, iov, iov_count, address, rkey, completion));
}

static ucs_status_t get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack, void *arg, size_t length,
                              uint64_t address, uct_rkey_t rkey, uct_completion_t *completion)
{
    return count(ep, GET_BCOPY, length,
                 counted(ep)->ep_get_bcopy(ep, unpack, arg, length, address, rkey, completion));
}

static ucs_status_t get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iov_count, uint64_t address,
                              uct_rkey_t rkey, uct_completion_t *completion)
{
    return count(ep, GET_ZCOPY, length_of(iov, iov_count),
                 counted(ep)->ep_get_zcopy(ep, iov, iov_count, address, rkey, completion));
}

static ucs_status_t atomic_post(uct_ep_h ep, unsigned opcode, uint64_t value, uint64_t address,
                                uct_rkey_t rkey)
{
    return count(ep, ATOMIC, sizeof(value),
                 counted(ep)->ep_atomic64_post(ep, opcode, value, address, rkey));
}

static ucs_status_t atomic_fetch(uct_ep_h ep, uct_atomic_op_t opcode, uint64_t value,
                                 uint64_t *result, uint64_t address, uct_rkey_t rkey,
                                 uct_completion_t *completion)
{
    return count(
        ep, ATOMIC, sizeof(value),
        counted(ep)->ep_atomic64_fetch(ep, opcode, value, result, address, rkey, completion));
}

static ucs_status_t compare_swap(uct_ep_h ep, uint64_t compare, uint64_t swap, uint64_t address,
                                 uct_rkey_t rkey, uint64_t *result, uct_completion_t *completion)
{
    return count(
        ep, ATOMIC, sizeof(swap),
        counted(ep)->ep_atomic_cswap64(ep, compare, swap, address, rkey, result, completion));
}

static totals_t *totals_of(const char *route)
{
    const size_t route_size = strlen(route) + 1;
    totals_t *totals;

    pthread_mutex_lock(&lock);
    for (totals = all_totals; totals != NULL; totals = totals->next) {
        if (totals->process == getpid() && strcmp(totals->route, route) == 0) {
            break;
        }
    }
    if (totals == NULL && (totals = malloc(sizeof(*totals) + route_size)) != NULL) {
        *totals = (totals_t){.process = getpid(), .next = all_totals};
        memcpy(totals->route, route, route_size);
        all_totals = totals;
    }
    pthread_mutex_unlock(&lock);
    return totals;
}

ucs_status_t chime_report_start(uct_iface_h iface, const char *route)
{
    chime_report_t *report = &chime_iface(iface)->report;
    uct_iface_ops_t *ops = &iface->ops;

    *report = (chime_report_t){.totals = totals_of(route), .counted = *ops};
    if (report->totals == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    report->totals->rank = chime_iface(iface)->link.statistics->rank;
    ops->ep_am_short = am_short;
    ops->ep_am_short_iov = am_short_iov;
    ops->ep_am_bcopy = am_bcopy;
    ops->ep_am_zcopy = am_zcopy;
    ops->ep_put_short = put_short;
    ops->ep_put_bcopy = put_bcopy;
    ops->ep_put_zcopy = put_zcopy;
    ops->ep_get_bcopy = get_bcopy;
    ops->ep_get_zcopy = get_zcopy;
    ops->ep_atomic64_post = atomic_post;
    ops->ep_atomic64_fetch = atomic_fetch;
    ops->ep_atomic_cswap64 = compare_swap;
    return UCS_OK;
}

/* In one write, since the ranks of a job share their standard error. */
static void print(const totals_t *totals)
{
    char host[HOST_NAME_MAX + 1] = "", rank[32] = "", kinds[KINDS * 64] = "";
    uint64_t bytes = 0;
    int length = 0;

    for (kind_t kind = 0; kind < KINDS; ++kind) {
        if (totals->operations[kind] != 0) {
            length += snprintf(kinds + length, sizeof(kinds) - length, " %s=%" PRIu64 "/%" PRIu64,
                               kind_names[kind], totals->operations[kind], totals->bytes[kind]);
            bytes += totals->bytes[kind];
        }
    }
    if (totals->rank >= 0) {
        snprintf(rank, sizeof(rank), "; rank %" PRId64, totals->rank);
    }
    gethostname(host, sizeof(host) - 1);
    dprintf(STDERR_FILENO, "chime: %s:%d moved %" PRIu64 " bytes on %s%s%s%s\n", host,
            (int)totals->process, bytes, totals->route, rank, length != 0 ? "; calls/bytes:" : "",
            kinds);
}

__attribute__((destructor)) static void print_all(void)
{
    for (const totals_t *totals = all_totals; totals != NULL; totals = totals->next) {
        if (totals->process == getpid()) {
            print(totals);
        }
    }
}
