/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/common/events.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

int chime_events_open(chime_event_queue_t *queue)
{
    *queue = (chime_event_queue_t){.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                   .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
    ucs_list_head_init(&queue->events);
    return queue->fd < 0 ? errno : 0;
}

void chime_events_close(chime_event_queue_t *queue)
{
    close(queue->fd);
}

void chime_events_post(chime_event_queue_t *queue, chime_event_t *event, chime_event_kind_t kind)
{
    pthread_mutex_lock(&queue->lock);
    if (!event->posted) {
        /* The reader may still be looking at an event that comes again. */
        if (event->kind != kind) {
            event->kind = kind;
        }
        event->posted = true;
        ucs_list_add_tail(&queue->events, &event->in_queue);
    }
    chime_events_raise(queue);
    chime_events_signal(queue);
    pthread_mutex_unlock(&queue->lock);
}

void chime_events_signal(chime_event_queue_t *queue)
{
    pthread_mutex_lock(&queue->lock);
    if (!__atomic_exchange_n(&queue->signalled, true, __ATOMIC_RELAXED)) {
        eventfd_write(queue->fd, 1);
    }
    pthread_mutex_unlock(&queue->lock);
}

void chime_events_rest(chime_event_queue_t *queue)
{
    eventfd_t count;

    pthread_mutex_lock(&queue->lock);
    if (__atomic_exchange_n(&queue->signalled, false, __ATOMIC_RELAXED)) {
        eventfd_read(queue->fd, &count);
    }
    pthread_mutex_unlock(&queue->lock);
}

bool chime_events_withdraw(chime_event_queue_t *queue, chime_event_t *event)
{
    bool posted;

    pthread_mutex_lock(&queue->lock);
    posted = event->posted;
    if (posted) {
        event->posted = false;
        ucs_list_del(&event->in_queue);
    }
    pthread_mutex_unlock(&queue->lock);
    return posted;
}

chime_event_t *chime_events_take(chime_event_queue_t *queue)
{
    chime_event_t *event = NULL;

    pthread_mutex_lock(&queue->lock);
    if (!ucs_list_is_empty(&queue->events)) {
        event = ucs_list_head(&queue->events, chime_event_t, in_queue);
        chime_events_withdraw(queue, event);
    } else {
        __atomic_store_n(&queue->pending, false, __ATOMIC_RELAXED);
    }
    pthread_mutex_unlock(&queue->lock);
    return event;
}
