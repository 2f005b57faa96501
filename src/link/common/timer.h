/* SPDX-License-Identifier: BSD-3-Clause */
/* A one-shot timer on a background thread, with a clock that stands still while we are stopped. */
#ifndef CHIME_LINK_COMMON_TIMER_H
#define CHIME_LINK_COMMON_TIMER_H

#include "nic/reader.h"

#include <pthread.h>

/* Zero until it is opened, but for reader.may_block. */
typedef struct {
    chime_reader_t reader;
    void (*handler)(void *arg);
    void *arg;

    pthread_mutex_t lock;
    double due;  /* infinite while it is not set */
    double lost; /* seconds by which it has fired far too late */
} chime_timer_t;

/* Logs a failure. */
ucs_status_t chime_timer_open(chime_timer_t *timer, void (*handler)(void *), void *arg);

/* The handler is not running on return, and will not again. The timer may still be set. */
void chime_timer_stop(chime_timer_t *timer);

/* If it was opened. */
void chime_timer_close(chime_timer_t *timer);

/* Any thread. Has it fire after that many seconds, unless it is set to fire sooner. */
void chime_timer_within(chime_timer_t *timer, double seconds);

/* Any thread. Seconds, less those that this process stood still while the timer was set. */
double chime_timer_clock(chime_timer_t *timer);

#endif
