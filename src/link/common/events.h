/* SPDX-License-Identifier: BSD-3-Clause */
/* Events from one thread to another, in order. Each is part of its subject, so no post fails. */
#ifndef CHIME_LINK_COMMON_EVENTS_H
#define CHIME_LINK_COMMON_EVENTS_H

#include "link/common/list.h"

#include <pthread.h>

typedef enum {
    /* To the connection manager. */
    CHIME_EVENT_REQUEST, /* a request: connect to this peer, or check that it lives */
    CHIME_EVENT_FAULT,   /* a connection: the device has lost its QP */
    CHIME_EVENT_DESTROY, /* a connection: nothing posts to it any more */

    /* To the link's owner. */
    CHIME_EVENT_RESULT,    /* a request: it has ended, with no connection */
    CHIME_EVENT_OPENED,    /* a connection: it is the link's now */
    CHIME_EVENT_EVICT,     /* a connection: its QP or memory is needed */
    CHIME_EVENT_BROKEN,    /* a connection that was opened: it will carry no more */
    CHIME_EVENT_DESTROYED, /* a connection: its QP is gone. The last event about it. */
    CHIME_EVENT_CQ,        /* a CQ that was armed */
    CHIME_EVENT_DATAGRAMS, /* messages or acknowledgements have come */
} chime_event_kind_t;

typedef struct {
    ucs_list_link_t in_queue;
    chime_event_kind_t kind;
    bool posted;
} chime_event_t;

typedef struct {
    bool pending; /* from a post or a raise until the reader has found the queue empty */
    bool signalled;
    int fd;               /* readable from a post or a wake until the next rest */
    pthread_mutex_t lock; /* recursive */
    ucs_list_link_t events;
} chime_event_queue_t;

/* Returns 0 or an errno. */
int chime_events_open(chime_event_queue_t *queue);
void chime_events_close(chime_event_queue_t *queue);

/* Does nothing if the event is still there from an earlier post. */
void chime_events_post(chime_event_queue_t *queue, chime_event_t *event, chime_event_kind_t kind);

/* Makes the descriptor readable, for work that comes with no event. */
void chime_events_signal(chime_event_queue_t *queue);

/* Makes the descriptor wait for the next post or wake. The reader then looks for earlier ones. */
void chime_events_rest(chime_event_queue_t *queue);

/* NULL if there is none. */
chime_event_t *chime_events_take(chime_event_queue_t *queue);

/* Takes one event out of turn. Returns whether it was there. */
bool chime_events_withdraw(chime_event_queue_t *queue, chime_event_t *event);

/*
 * A completion may overtake the event about its QP. It is the device that then orders it after the
 * CM thread's work, and ThreadSanitizer sees no device. These two tell it.
 */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define chime_events_before_completions(queue) __tsan_release(queue)
#define chime_events_after_completion(queue)   __tsan_acquire(queue)
#else
#define chime_events_before_completions(queue) ((void)0)
#define chime_events_after_completion(queue)   ((void)0)
#endif

/* On the thread that rests. A reader that never does pays for one test. */
CHIME_INLINE void chime_events_wake(chime_event_queue_t *queue)
{
    if (chime_unlikely(!__atomic_load_n(&queue->signalled, __ATOMIC_RELAXED))) {
        chime_events_signal(queue);
    }
}

/* Has the reader look at the queue when it next polls, and does not wake it. */
CHIME_INLINE void chime_events_raise(chime_event_queue_t *queue)
{
    __atomic_store_n(&queue->pending, true, __ATOMIC_RELAXED);
}

CHIME_INLINE bool chime_events_pending(const chime_event_queue_t *queue)
{
    return __atomic_load_n(&queue->pending, __ATOMIC_RELAXED);
}

#endif
