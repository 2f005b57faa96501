/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/common/events.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

int chime_events_open(chime_event_queue_t *mailbox)
{
    *mailbox = (chime_event_queue_t){.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                     .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
    ucs_list_head_init(&mailbox->notes);
    return mailbox->fd < 0 ? errno : 0;
}

void chime_events_close(chime_event_queue_t *mailbox)
{
    close(mailbox->fd);
}

void chime_events_hold(chime_event_queue_t *mailbox)
{
    pthread_mutex_lock(&mailbox->lock);
}

void chime_events_release(chime_event_queue_t *mailbox)
{
    pthread_mutex_unlock(&mailbox->lock);
}

void chime_events_post(chime_event_queue_t *mailbox, chime_event_t *note, chime_event_kind_t kind)
{
    chime_events_hold(mailbox);
    if (!note->posted) {
        /* The reader may still be looking at a note that comes again. */
        if (note->kind != kind) {
            note->kind = kind;
        }
        note->posted = true;
        ucs_list_add_tail(&mailbox->notes, &note->in_queue);
    }
    __atomic_store_n(&mailbox->pending, true, __ATOMIC_RELAXED);
    chime_events_signal(mailbox);
    chime_events_release(mailbox);
}

void chime_events_signal(chime_event_queue_t *mailbox)
{
    chime_events_hold(mailbox);
    if (!__atomic_exchange_n(&mailbox->signalled, true, __ATOMIC_RELAXED)) {
        eventfd_write(mailbox->fd, 1);
    }
    chime_events_release(mailbox);
}

void chime_events_rest(chime_event_queue_t *mailbox)
{
    eventfd_t count;

    chime_events_hold(mailbox);
    if (__atomic_exchange_n(&mailbox->signalled, false, __ATOMIC_RELAXED)) {
        eventfd_read(mailbox->fd, &count);
    }
    chime_events_release(mailbox);
}

bool chime_events_withdraw(chime_event_queue_t *mailbox, chime_event_t *note)
{
    bool posted;

    chime_events_hold(mailbox);
    posted = note->posted;
    if (posted) {
        note->posted = false;
        ucs_list_del(&note->in_queue);
    }
    chime_events_release(mailbox);
    return posted;
}

chime_event_t *chime_event_queue_take(chime_event_queue_t *mailbox)
{
    chime_event_t *note = NULL;

    chime_events_hold(mailbox);
    if (!ucs_list_is_empty(&mailbox->notes)) {
        note = ucs_list_head(&mailbox->notes, chime_event_t, in_queue);
        chime_events_withdraw(mailbox, note);
    } else {
        __atomic_store_n(&mailbox->pending, false, __ATOMIC_RELAXED);
    }
    chime_events_release(mailbox);
    return note;
}
