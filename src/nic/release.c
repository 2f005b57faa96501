/* SPDX-License-Identifier: BSD-3-Clause */
#include "nic/release.h"

#include "base/thread.h"
#include "nic/report.h"

#include <stdlib.h>
#include <time.h>

/* Many times what a deregistration takes without a drain. */
#define BRIEF_WAIT_NS 2000000
#define NS_PER_SECOND 1000000000

typedef struct {
    ucs_list_link_t link;
    chime_nic_t *nic;
    chime_mr_t mr;
} release_t;

/* One queue for the process, as it has one locked-memory limit. A thread runs until it is empty. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t advanced;
    ucs_list_link_t waiting;
    uint64_t begun, ended;
} queue;

static void reset_queue(void)
{
    pthread_condattr_t attr;

    pthread_condattr_init(&attr);
    pthread_condattr_setclock(&attr, CLOCK_MONOTONIC);
    pthread_cond_init(&queue.advanced, &attr);
    pthread_condattr_destroy(&attr);
    pthread_mutex_init(&queue.lock, NULL);
    ucs_list_head_init(&queue.waiting);
    queue.ended = queue.begun;
}

/* A child has neither the thread nor the right to release its parent's regions. */
__attribute__((constructor)) static void set_up_queue(void)
{
    reset_queue();
    pthread_atfork(NULL, NULL, reset_queue);
}

static void deregister(chime_nic_t *nic, const chime_mr_t *mr)
{
    chime_log_leftover(nic, "memory region", nic->ops->mr_deregister(nic, mr));
}

static void *empty_queue(void *unused)
{
    pthread_mutex_lock(&queue.lock);
    while (queue.ended != queue.begun) {
        release_t *release = ucs_list_extract_head(&queue.waiting, release_t, link);

        pthread_mutex_unlock(&queue.lock);
        deregister(release->nic, &release->mr);
        free(release);
        pthread_mutex_lock(&queue.lock);
        ++queue.ended;
        pthread_cond_broadcast(&queue.advanced);
    }
    pthread_mutex_unlock(&queue.lock);
    return NULL;
}

static bool start_thread(void)
{
    pthread_t thread;

    return chime_thread_start(&thread, "chime-release", empty_queue, NULL) == 0 &&
           pthread_detach(thread) == 0;
}

static void wait_briefly(void)
{
    uint64_t last = queue.begun;
    struct timespec limit;

    clock_gettime(CLOCK_MONOTONIC, &limit);
    limit.tv_sec += (limit.tv_nsec + BRIEF_WAIT_NS) / NS_PER_SECOND;
    limit.tv_nsec = (limit.tv_nsec + BRIEF_WAIT_NS) % NS_PER_SECOND;
    while (queue.ended < last &&
           pthread_cond_timedwait(&queue.advanced, &queue.lock, &limit) == 0) {
    }
}

static bool hand_over(chime_nic_t *nic, const chime_mr_t *mr, bool remotely_writable)
{
    release_t *release = malloc(sizeof(*release));
    bool idle;

    if (release == NULL) {
        return false;
    }
    *release = (release_t){.nic = nic, .mr = *mr};

    pthread_mutex_lock(&queue.lock);
    idle = queue.ended == queue.begun;
    if (idle && !start_thread()) {
        pthread_mutex_unlock(&queue.lock);
        free(release);
        return false;
    }
    ucs_list_add_tail(&queue.waiting, &release->link);
    ++queue.begun;
    /* Behind a drain, each wait would be in vain, and together they would be the stall. */
    if (idle && remotely_writable) {
        wait_briefly();
    }
    pthread_mutex_unlock(&queue.lock);
    return true;
}

void chime_mr_release(chime_nic_t *nic, const chime_mr_t *mr, bool remotely_writable)
{
    if (!nic->device.quirks->deregisters_slowly || !hand_over(nic, mr, remotely_writable)) {
        deregister(nic, mr);
    }
}

uint64_t chime_releases_mark(void)
{
    uint64_t ended;

    pthread_mutex_lock(&queue.lock);
    ended = queue.ended;
    pthread_mutex_unlock(&queue.lock);
    return ended;
}

bool chime_releases_finish(uint64_t mark)
{
    uint64_t last;

    pthread_mutex_lock(&queue.lock);
    last = queue.begun;
    while (queue.ended < last) {
        pthread_cond_wait(&queue.advanced, &queue.lock);
    }
    pthread_mutex_unlock(&queue.lock);
    return last != mark;
}
