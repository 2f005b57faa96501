/* SPDX-License-Identifier: BSD-3-Clause */
/* Notes from one thread to another, in order. A note is part of what it is about, so none fails. */
#ifndef CHIME_LINK_EVENTS_H
#define CHIME_LINK_EVENTS_H

#include "base/compiler.h"

#include <pthread.h>
#include <ucs/datastruct/list.h>

typedef enum {
    /* To the cm. */
    CHIME_EVENT_DIAL,  /* a dial: connect to this peer */
    CHIME_EVENT_FAULT, /* a connection: the device has lost its QP */
    CHIME_EVENT_STOP,  /* a connection: nothing posts to it any more */

    /* To the worker. */
    CHIME_EVENT_UNREACHABLE, /* a dial: given up */
    CHIME_EVENT_OPENED,      /* a connection: it is the worker's now */
    CHIME_EVENT_BROKEN,      /* a connection that was opened: it will carry no more */
    CHIME_EVENT_STOPPED,     /* a connection: its QP is gone. The last note about it. */
    CHIME_EVENT_CQ_EVENT,    /* a CQ that was armed */
    CHIME_EVENT_DATAGRAMS,   /* messages or acknowledgements have come */
} chime_event_kind_t;

typedef struct {
    ucs_list_link_t in_queue;
    chime_event_kind_t kind;
    bool posted;
} chime_event_t;

typedef struct {
    bool pending;
    bool signalled;
    int fd;               /* readable from a post or a wake until the next rest */
    pthread_mutex_t lock; /* recursive */
    ucs_list_link_t notes;
} chime_event_queue_t;

/* Returns 0 or an errno. */
int chime_events_open(chime_event_queue_t *mailbox);
void chime_events_close(chime_event_queue_t *mailbox);

/* Does nothing if the note is still there from an earlier post. */
void chime_events_post(chime_event_queue_t *mailbox, chime_event_t *note, chime_event_kind_t kind);

/* Makes the descriptor readable, for work that comes with no note. */
void chime_events_signal(chime_event_queue_t *mailbox);

/* Makes the descriptor wait for the next post or wake. The reader then looks for earlier ones. */
void chime_events_rest(chime_event_queue_t *mailbox);

/* NULL if there is none. */
chime_event_t *chime_event_queue_take(chime_event_queue_t *mailbox);

/* Takes one note out of turn. Returns whether it was there. */
bool chime_events_withdraw(chime_event_queue_t *mailbox, chime_event_t *note);

/* Between these two, the reader waits. */
void chime_events_hold(chime_event_queue_t *mailbox);
void chime_events_release(chime_event_queue_t *mailbox);

/*
 * A completion may overtake the note about its QP. It is the device that then orders it after the
 * dialer's work, and ThreadSanitizer sees no device. These two tell it.
 */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define chime_events_before_completions(mailbox) __tsan_release(mailbox)
#define chime_events_after_completion(mailbox)   __tsan_acquire(mailbox)
#else
#define chime_events_before_completions(mailbox) ((void)0)
#define chime_events_after_completion(mailbox)   ((void)0)
#endif

/* On the thread that rests. A reader that never does pays for one test. */
CHIME_INLINE void chime_events_wake(chime_event_queue_t *mailbox)
{
    if (chime_unlikely(!__atomic_load_n(&mailbox->signalled, __ATOMIC_RELAXED))) {
        chime_events_signal(mailbox);
    }
}

CHIME_INLINE bool chime_events_pending(const chime_event_queue_t *mailbox)
{
    return __atomic_load_n(&mailbox->pending, __ATOMIC_RELAXED);
}

#endif
