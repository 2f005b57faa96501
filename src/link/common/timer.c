/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/common/timer.h"

#include "base/bits.h"
#include "base/clock.h"

#include <errno.h>
#include <math.h>
#include <sys/timerfd.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

/* Any later than this, and the process has not been running. */
#define TOLERATED_LATENESS 0.1

static void on_expiry(int fd, void *arg)
{
    chime_timer_t *timer = arg;
    uint64_t expiries;
    bool expired;

    pthread_mutex_lock(&timer->lock);
    expired = read(fd, &expiries, sizeof(expiries)) == sizeof(expiries);
    if (expired) {
        timer->lost += MAX(chime_seconds() - timer->due - TOLERATED_LATENESS, 0);
        timer->due = INFINITY;
    }
    pthread_mutex_unlock(&timer->lock);
    if (expired) {
        timer->handler(timer->arg);
    }
}

ucs_status_t chime_timer_open(chime_timer_t *timer, void (*handler)(void *), void *arg)
{
    const int fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);

    if (fd < 0) {
        ucs_error("cannot create a timer: %m%s",
                  errno == EMFILE ? ". Raise the limit with \"ulimit -n\"." : "");
        return UCS_ERR_IO_ERROR;
    }
    pthread_mutex_init(&timer->lock, NULL);
    timer->handler = handler;
    timer->arg = arg;
    timer->due = INFINITY;
    return chime_reader_start(&timer->reader, fd, on_expiry, timer);
}

void chime_timer_stop(chime_timer_t *timer)
{
    chime_reader_stop(&timer->reader);
}

void chime_timer_close(chime_timer_t *timer)
{
    if (timer->handler != NULL) {
        chime_timer_stop(timer);
        close(timer->reader.fd);
    }
}

void chime_timer_within(chime_timer_t *timer, double seconds)
{
    const double due = chime_seconds() + MAX(seconds, 0);

    pthread_mutex_lock(&timer->lock);
    if (due < timer->due) {
        const time_t whole = (time_t)due;
        const struct itimerspec setting = {
            .it_value = {whole, (long)((due - (double)whole) * 1e9)}};

        timer->due = due;
        timerfd_settime(timer->reader.fd, TFD_TIMER_ABSTIME, &setting, NULL);
    }
    pthread_mutex_unlock(&timer->lock);
}

double chime_timer_clock(chime_timer_t *timer)
{
    double now;

    pthread_mutex_lock(&timer->lock);
    now = chime_seconds();
    now = MIN(now, timer->due + TOLERATED_LATENESS) - timer->lost;
    pthread_mutex_unlock(&timer->lock);
    return now;
}
