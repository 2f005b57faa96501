/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/mailbox.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

int chime_mailbox_open(chime_mailbox_t *mailbox)
{
    *mailbox = (chime_mailbox_t){.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                 .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
    ucs_list_head_init(&mailbox->notes);
    return mailbox->fd < 0 ? errno : 0;
}

void chime_mailbox_close(chime_mailbox_t *mailbox)
{
    close(mailbox->fd);
}

void chime_mailbox_hold(chime_mailbox_t *mailbox)
{
    pthread_mutex_lock(&mailbox->lock);
}

void chime_mailbox_release(chime_mailbox_t *mailbox)
{
    pthread_mutex_unlock(&mailbox->lock);
}

void chime_mailbox_post(chime_mailbox_t *mailbox, chime_note_t *note, chime_note_kind_t kind)
{
    chime_mailbox_hold(mailbox);
    if (!note->posted) {
        /* The reader may still be looking at a note that comes again. */
        if (note->kind != kind) {
            note->kind = kind;
        }
        note->posted = true;
        ucs_list_add_tail(&mailbox->notes, &note->in_mailbox);
    }
    __atomic_store_n(&mailbox->has_mail, true, __ATOMIC_RELAXED);
    chime_mailbox_signal(mailbox);
    chime_mailbox_release(mailbox);
}

void chime_mailbox_signal(chime_mailbox_t *mailbox)
{
    chime_mailbox_hold(mailbox);
    if (!__atomic_exchange_n(&mailbox->signalled, true, __ATOMIC_RELAXED)) {
        eventfd_write(mailbox->fd, 1);
    }
    chime_mailbox_release(mailbox);
}

void chime_mailbox_rest(chime_mailbox_t *mailbox)
{
    eventfd_t count;

    chime_mailbox_hold(mailbox);
    if (__atomic_exchange_n(&mailbox->signalled, false, __ATOMIC_RELAXED)) {
        eventfd_read(mailbox->fd, &count);
    }
    chime_mailbox_release(mailbox);
}

bool chime_mailbox_withdraw(chime_mailbox_t *mailbox, chime_note_t *note)
{
    bool posted;

    chime_mailbox_hold(mailbox);
    posted = note->posted;
    if (posted) {
        note->posted = false;
        ucs_list_del(&note->in_mailbox);
    }
    chime_mailbox_release(mailbox);
    return posted;
}

chime_note_t *chime_mailbox_take(chime_mailbox_t *mailbox)
{
    chime_note_t *note = NULL;

    chime_mailbox_hold(mailbox);
    if (!ucs_list_is_empty(&mailbox->notes)) {
        note = ucs_list_head(&mailbox->notes, chime_note_t, in_mailbox);
        chime_mailbox_withdraw(mailbox, note);
    } else {
        __atomic_store_n(&mailbox->has_mail, false, __ATOMIC_RELAXED);
    }
    chime_mailbox_release(mailbox);
    return note;
}
