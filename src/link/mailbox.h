/* SPDX-License-Identifier: BSD-3-Clause */
/* Notes from one thread to another, in order. A note is part of what it is about, so none fails. */
#ifndef CHIME_LINK_MAILBOX_H
#define CHIME_LINK_MAILBOX_H

#include "base/compiler.h"

#include <pthread.h>
#include <ucs/datastruct/list.h>

typedef enum {
    /* To the dialer. */
    CHIME_NOTE_DIAL,  /* a dial: connect to this peer */
    CHIME_NOTE_FAULT, /* a connection: the device has lost its QP */
    CHIME_NOTE_STOP,  /* a connection: nothing posts to it any more */

    /* To the worker. */
    CHIME_NOTE_UNREACHABLE, /* a dial: given up */
    CHIME_NOTE_OPENED,      /* a connection: it is the worker's now */
    CHIME_NOTE_BROKEN,      /* a connection that was opened: it will carry no more */
    CHIME_NOTE_STOPPED,     /* a connection: its QP is gone. The last note about it. */
    CHIME_NOTE_CQ_EVENT,    /* a CQ that was armed */
    CHIME_NOTE_DATAGRAMS,   /* messages or acknowledgements have come */
} chime_note_kind_t;

typedef struct {
    ucs_list_link_t in_mailbox;
    chime_note_kind_t kind;
    bool posted;
} chime_note_t;

typedef struct {
    bool has_mail;
    bool signalled;
    int fd;               /* readable from a post or a wake until the next rest */
    pthread_mutex_t lock; /* recursive */
    ucs_list_link_t notes;
} chime_mailbox_t;

/* Returns 0 or an errno. */
int chime_mailbox_open(chime_mailbox_t *mailbox);
void chime_mailbox_close(chime_mailbox_t *mailbox);

/* Does nothing if the note is still there from an earlier post. */
void chime_mailbox_post(chime_mailbox_t *mailbox, chime_note_t *note, chime_note_kind_t kind);

/* Makes the descriptor readable, for work that comes with no note. */
void chime_mailbox_signal(chime_mailbox_t *mailbox);

/* Makes the descriptor wait for the next post or wake. The reader then looks for earlier ones. */
void chime_mailbox_rest(chime_mailbox_t *mailbox);

/* NULL if there is none. */
chime_note_t *chime_mailbox_take(chime_mailbox_t *mailbox);

/* Takes one note out of turn. Returns whether it was there. */
bool chime_mailbox_withdraw(chime_mailbox_t *mailbox, chime_note_t *note);

/* Between these two, the reader waits. */
void chime_mailbox_hold(chime_mailbox_t *mailbox);
void chime_mailbox_release(chime_mailbox_t *mailbox);

/*
 * A completion may overtake the note about its QP. It is the device that then orders it after the
 * dialer's work, and ThreadSanitizer sees no device. These two tell it.
 */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define chime_mailbox_before_completions(mailbox) __tsan_release(mailbox)
#define chime_mailbox_after_completion(mailbox)   __tsan_acquire(mailbox)
#else
#define chime_mailbox_before_completions(mailbox) ((void)0)
#define chime_mailbox_after_completion(mailbox)   ((void)0)
#endif

/* On the thread that rests. A reader that never does pays for one test. */
CHIME_INLINE void chime_mailbox_wake(chime_mailbox_t *mailbox)
{
    if (chime_unlikely(!__atomic_load_n(&mailbox->signalled, __ATOMIC_RELAXED))) {
        chime_mailbox_signal(mailbox);
    }
}

CHIME_INLINE bool chime_mailbox_has_mail(const chime_mailbox_t *mailbox)
{
    return __atomic_load_n(&mailbox->has_mail, __ATOMIC_RELAXED);
}

#endif
