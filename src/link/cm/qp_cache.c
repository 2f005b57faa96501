/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Connections are a cache. When a QP or its memory cannot be had, the least recently used ones are
 * asked to close, whichever link of the process has them.
 */
#include "link/cm/state.h"

#include "base/clock.h"
#include "nic/budget.h"

#include <sys/sysinfo.h>

/* After this long, a connection that is closing may be waiting for a stopped peer. */
#define CLOSING_SECONDS 0.05

/* Locked memory is left to connections until there are enough for two links to reach themselves. */
#define FEWEST_CONNECTIONS 4

/* UCP keeps an endpoint long after its peer has closed the other end, so these go by themselves. */
#define AUXILIARY_IDLE_SECONDS 3.0
#define AUXILIARIES_TO_A_PEER  32

/* For messages only: the back end knows the true size. */
#define TYPICAL_CONNECTION_SIZE (52UL << 10)

static struct {
    pthread_mutex_t lock;
    ucs_list_link_t cms;
    ucs_list_link_t by_use;  /* connections, the least recently used first */
    ucs_list_link_t leaving; /* connections that are closing, or not yet freed */
    unsigned qp_count;       /* those of attempts too */
    unsigned being_freed;    /* in neither list, and not yet among the releases */
    uint64_t releases;
} cache;

static void reset(void)
{
    memset(&cache, 0, sizeof(cache));
    pthread_mutex_init(&cache.lock, NULL);
    chime_lists_init(&cache.cms, &cache.by_use, &cache.leaving);
}

/* A child has none of its parent's connections. */
__attribute__((constructor)) static void set_up(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

void chime_qp_cache_join(chime_cm_t *cm)
{
    pthread_mutex_lock(&cache.lock);
    ucs_list_add_tail(&cache.cms, &cm->in_cache);
    pthread_mutex_unlock(&cache.lock);
}

void chime_qp_cache_leave(chime_cm_t *cm)
{
    pthread_mutex_lock(&cache.lock);
    chime_delist(&cm->in_cache);
    pthread_mutex_unlock(&cache.lock);
}

/* The device's QPs are shared out as if each CPU ran one process. */
static unsigned fair_share(const chime_cm_t *cm)
{
    static int cpus;

    cpus = cpus != 0 ? cpus : get_nprocs();
    return MAX(cm->link->nic->device.attr.max_qp / cpus, 1);
}

static bool is_within(const chime_cm_t *cm, chime_shortage_t shortage, const chime_link_t *link)
{
    return shortage == CHIME_SHORT_IN_PROCESS || link == cm->link ||
           (shortage == CHIME_SHORT_IN_DEVICE &&
            strcmp(link->nic->device.name, cm->link->nic->device.name) == 0);
}

static chime_shortage_t find_shortage(const chime_cm_t *cm, bool is_counted)
{
    if (is_counted && cm->qp_count >= MAX(cm->link->config.max_qps, 1)) {
        return CHIME_SHORT_IN_LINK;
    }
    return cache.qp_count >= FEWEST_CONNECTIONS && !chime_budget_has_connection(cm->link->nic)
               ? CHIME_SHORT_IN_PROCESS
               : CHIME_SHORT_OF_NOTHING;
}

chime_conn_t *chime_qp_cache_take(chime_cm_t *cm, bool is_counted)
{
    const double now = chime_timer_clock(&cm->timer);
    chime_conn_t *conn = NULL;
    chime_shortage_t shortage;
    uint64_t releases;

    pthread_mutex_lock(&cache.lock);
    shortage = find_shortage(cm, is_counted);
    releases = cache.releases;
    pthread_mutex_unlock(&cache.lock);

    if (shortage == CHIME_SHORT_OF_NOTHING) {
        /* Each refusal costs system calls. */
        if (cm->refusal.shortage == CHIME_SHORT_IN_DEVICE && releases == cm->refusal.releases &&
            now - cm->refusal.at < CHIME_QP_RETRY_SECONDS) {
            return NULL;
        }
        if ((conn = chime_cm_create_qp(cm)) == NULL) {
            shortage = CHIME_SHORT_IN_DEVICE;
            chime_count(cm->link, qp_refusals, 1);
        }
    }
    cm->refusal.shortage = shortage;
    cm->refusal.at = now;
    cm->refusal.releases = releases;
    if (conn == NULL) {
        return NULL;
    }
    cm->refusal.hopeless_since = 0;
    cm->refusal.was_logged = false;

    pthread_mutex_lock(&cache.lock);
    conn->cache.holds_qp = true;
    conn->cache.is_counted = is_counted;
    cm->qp_count += is_counted;
    ++cache.qp_count;
    pthread_mutex_unlock(&cache.lock);
    return conn;
}

bool chime_qp_cache_has_spare(chime_cm_t *cm)
{
    const unsigned long wanted = cm->link->config.max_qps;
    const unsigned long limit = wanted != UCS_ULUNITS_AUTO ? wanted : fair_share(cm);
    bool has_spare;

    pthread_mutex_lock(&cache.lock);
    /* A quarter is kept for operations that cannot do without. */
    has_spare = cm->qp_count < limit - limit / 4 && !cm->wants_qp;
    pthread_mutex_unlock(&cache.lock);
    return has_spare;
}

/* Reads the owner's counters with no lock, to spare its fast path. A stale value is only a hint. */
__attribute__((no_sanitize("thread"))) static uint32_t activity_of(const chime_conn_t *conn)
{
    return __atomic_load_n(&conn->qp->sends_posted, __ATOMIC_RELAXED) +
           __atomic_load_n(&conn->rx.consumed, __ATOMIC_RELAXED) -
           __atomic_load_n(&conn->rx.control_frames, __ATOMIC_RELAXED);
}

static bool has_been_used(chime_conn_t *conn, double now)
{
    const uint32_t activity = activity_of(conn);

    if (activity == conn->cache.activity) {
        return false;
    }
    conn->cache.activity = activity;
    conn->cache.active_at = now;
    return true;
}

static void mark_leaving(chime_conn_t *conn)
{
    conn->cache.leaving_since = chime_seconds();
    ucs_list_del(&conn->cache.in_cache);
    ucs_list_add_tail(&cache.leaving, &conn->cache.in_cache);
}

static void evict(chime_conn_t *conn)
{
    mark_leaving(conn);
    chime_link_post(conn->link, &conn->evict, CHIME_EVENT_EVICT);
}

/* One that has been used since the last look goes to the back. False if there is none to evict. */
static bool evict_oldest(const chime_cm_t *cm, chime_shortage_t shortage)
{
    const double now = chime_seconds();
    chime_conn_t *conn, *next, *victim = NULL;
    ucs_list_link_t used;

    ucs_list_head_init(&used);
    ucs_list_for_each_safe(conn, next, &cache.by_use, cache.in_cache) {
        if (!is_within(cm, shortage, conn->link) ||
            (shortage == CHIME_SHORT_IN_LINK && !conn->cache.is_counted)) {
            continue;
        }
        if (!has_been_used(conn, now)) {
            victim = conn;
            break;
        }
        victim = victim != NULL ? victim : conn;
        ucs_list_del(&conn->cache.in_cache);
        ucs_list_add_tail(&used, &conn->cache.in_cache);
    }
    ucs_list_splice_tail(&cache.by_use, &used);
    if (victim != NULL) {
        evict(victim);
    }
    return victim != NULL;
}

static void limit_auxiliaries(const chime_link_t *link, uint64_t token)
{
    const double now = chime_seconds();
    chime_conn_t *conn, *oldest = NULL;
    unsigned count = 0;

    ucs_list_for_each(conn, &cache.by_use, cache.in_cache) {
        if (conn->link == link && conn->cache.auxiliary_to == token) {
            ++count;
            has_been_used(conn, now);
            if (oldest == NULL || conn->cache.active_at < oldest->cache.active_at) {
                oldest = conn;
            }
        }
    }
    if (count >= AUXILIARIES_TO_A_PEER) {
        evict(oldest);
    }
}

void chime_qp_cache_add(chime_conn_t *conn, uint64_t auxiliary_to)
{
    pthread_mutex_lock(&cache.lock);
    if (auxiliary_to != 0) {
        limit_auxiliaries(conn->link, auxiliary_to);
    }
    conn->cache.auxiliary_to = auxiliary_to;
    conn->cache.active_at = chime_seconds();
    ucs_list_add_tail(&cache.by_use, &conn->cache.in_cache);
    pthread_mutex_unlock(&cache.lock);
    chime_timer_within(&conn->link->cm->timer, 1);
}

void chime_qp_cache_retire(chime_conn_t *conn)
{
    pthread_mutex_lock(&cache.lock);
    if (conn->cache.holds_qp) {
        mark_leaving(conn);
    }
    pthread_mutex_unlock(&cache.lock);
}

void chime_cm_release(chime_conn_t *conn)
{
    chime_cm_t *own = conn->link->cm, *cm;
    const bool held_qp = conn->cache.holds_qp, was_counted = conn->cache.is_counted;

    pthread_mutex_lock(&cache.lock);
    ucs_list_del(&conn->cache.in_cache);
    cache.being_freed += held_qp;
    pthread_mutex_unlock(&cache.lock);
    chime_conn_free(conn);
    if (!held_qp) {
        return;
    }

    pthread_mutex_lock(&cache.lock);
    own->qp_count -= was_counted;
    --cache.qp_count;
    --cache.being_freed;
    ++cache.releases;
    ucs_list_for_each(cm, &cache.cms, in_cache) {
        if (cm->wants_qp) {
            chime_timer_within(&cm->timer, 0);
        }
    }
    pthread_mutex_unlock(&cache.lock);
}

void chime_qp_cache_want(chime_cm_t *cm, unsigned for_incoming, unsigned for_requests)
{
    const chime_shortage_t shortage = cm->refusal.shortage;
    const double recently = chime_seconds() - CLOSING_SECONDS;
    int missing = (int)(for_incoming + for_requests);
    const chime_conn_t *conn;

    pthread_mutex_lock(&cache.lock);
    cm->wants_qp = missing != 0;
    cm->holds_incoming = for_incoming != 0;
    if (missing != 0 && shortage != CHIME_SHORT_OF_NOTHING) {
        if (cache.releases != cm->refusal.releases) {
            missing = 0;
            chime_timer_within(&cm->timer,
                               MAX(cm->calm_until - chime_timer_clock(&cm->timer), 1e-4));
        }
        missing -= (int)cache.being_freed;
        ucs_list_for_each(conn, &cache.leaving, cache.in_cache) {
            missing -= is_within(cm, shortage, conn->link) && conn->cache.leaving_since > recently;
        }
        /* A refusal does not say whether it was for the device's limit or the process's. */
        while (missing-- > 0 && (evict_oldest(cm, shortage) ||
                                 (shortage == CHIME_SHORT_IN_DEVICE && chime_budget_is_limited() &&
                                  evict_oldest(cm, CHIME_SHORT_IN_PROCESS)))) {
        }
    }
    pthread_mutex_unlock(&cache.lock);
}

void chime_qp_cache_yield(chime_cm_t *cm)
{
    pthread_mutex_lock(&cache.lock);
    evict_oldest(cm, CHIME_SHORT_IN_DEVICE);
    pthread_mutex_unlock(&cache.lock);
}

bool chime_qp_cache_owes_qp(const chime_cm_t *own)
{
    const chime_cm_t *cm;
    bool owes = false;

    pthread_mutex_lock(&cache.lock);
    ucs_list_for_each(cm, &cache.cms, in_cache) {
        owes |= cm != own && cm->holds_incoming && is_within(cm, cm->refusal.shortage, own->link);
    }
    pthread_mutex_unlock(&cache.lock);
    return owes;
}

bool chime_qp_cache_has_hope(chime_cm_t *own, const chime_sockaddr_t *initiator)
{
    const double now = chime_timer_clock(&own->timer);
    const chime_cm_t *cm;
    bool is_local = false, has_hope;

    pthread_mutex_lock(&cache.lock);
    ucs_list_for_each(cm, &cache.cms, in_cache) {
        is_local |= initiator != NULL && chime_cm_listens_at(cm, initiator);
    }
    /* An initiator in this process holds a QP itself, which is no help. */
    has_hope = cache.qp_count > (is_local ? 1 : 0);
    pthread_mutex_unlock(&cache.lock);

    if (has_hope || own->refusal.hopeless_since == 0) {
        own->refusal.hopeless_since = has_hope ? 0 : now;
    }
    return has_hope;
}

void chime_qp_cache_log_refusal(chime_cm_t *cm)
{
    if (!cm->refusal.was_logged) {
        cm->refusal.was_logged = true;
        chime_log_refusal(cm->link->nic, UCS_LOG_LEVEL_ERROR, cm->refusal.resource,
                          TYPICAL_CONNECTION_SIZE, cm->refusal.error);
    }
}

/* Another process that has no QP cannot ask for ours. So we look whether the device has any. */
static bool device_is_full(chime_cm_t *cm)
{
    chime_conn_t *conn = chime_cm_create_qp(cm);

    if (conn != NULL) {
        chime_cm_tear_down(conn);
    }
    return conn == NULL;
}

bool chime_qp_cache_sweep(chime_cm_t *cm)
{
    const double now = chime_seconds();
    bool has_auxiliaries = false, is_over_share;
    chime_conn_t *conn, *next;

    pthread_mutex_lock(&cache.lock);
    ucs_list_for_each_safe(conn, next, &cache.by_use, cache.in_cache) {
        if (conn->link == cm->link && conn->cache.auxiliary_to != 0) {
            has_auxiliaries = true;
            if (!has_been_used(conn, now) &&
                now - conn->cache.active_at >= AUXILIARY_IDLE_SECONDS) {
                evict(conn);
            }
        }
    }
    is_over_share = cm->qp_count != 0 && cache.qp_count > fair_share(cm);
    pthread_mutex_unlock(&cache.lock);

    if (is_over_share && device_is_full(cm)) {
        chime_qp_cache_yield(cm);
    }
    return has_auxiliaries || is_over_share;
}
