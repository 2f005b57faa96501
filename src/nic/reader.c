/* SPDX-License-Identifier: BSD-3-Clause */
#include "nic/reader.h"

#include "base/compiler.h"
#include "base/thread.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <ucs/datastruct/khash.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

/* NOLINTNEXTLINE: the analyzer cannot follow khash's flags */
KHASH_MAP_INIT_INT(readers, chime_reader_t *)

/* A thread runs while it has readers. */
typedef struct {
    pthread_mutex_t changing; /* held over a whole start or stop */
    pthread_t thread;
    int epoll_fd, quit_fd;

    pthread_mutex_t lock;
    pthread_cond_t returned;
    khash_t(readers) readers; /* by descriptor, since an event may outlive its reader */
    const chime_reader_t *running;
} event_thread_t;

/* The first never blocks. */
static event_thread_t threads[2];

static void reset(void)
{
    for (size_t i = 0; i < CHIME_COUNT_OF(threads); ++i) {
        threads[i] = (event_thread_t){.changing = PTHREAD_MUTEX_INITIALIZER,
                                      .lock = PTHREAD_MUTEX_INITIALIZER,
                                      .returned = PTHREAD_COND_INITIALIZER};
    }
}

/* A child starts afresh: its parent's readers are not for it to serve. */
__attribute__((constructor)) static void set_up(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

static int set_interest(event_thread_t *events, int operation, int fd, bool on_edges)
{
    struct epoll_event event = {.events = EPOLLIN | (on_edges ? EPOLLET : 0), .data.fd = fd};

    return epoll_ctl(events->epoll_fd, operation, fd, &event) == 0 ? 0 : errno;
}

static void dispatch(event_thread_t *events, const struct epoll_event *event)
{
    khiter_t slot;

    pthread_mutex_lock(&events->lock);
    slot = kh_get(readers, &events->readers, event->data.fd);
    if (slot != kh_end(&events->readers)) {
        const chime_reader_t *reader = events->running = kh_val(&events->readers, slot);

        /* A device that has gone leaves its descriptor ready for ever. */
        if (event->events & EPOLLERR) {
            set_interest(events, EPOLL_CTL_MOD, reader->fd, true);
        }
        pthread_mutex_unlock(&events->lock);
        reader->handler(reader->fd, reader->arg);
        pthread_mutex_lock(&events->lock);
        events->running = NULL;
        pthread_cond_broadcast(&events->returned);
    }
    pthread_mutex_unlock(&events->lock);
}

static void *serve(void *arg)
{
    event_thread_t *events = arg;

    for (struct epoll_event event;;) {
        if (epoll_wait(events->epoll_fd, &event, 1, -1) != 1) {
            continue;
        }
        if (event.data.fd == events->quit_fd) {
            return NULL;
        }
        dispatch(events, &event);
    }
}

static void close_descriptors(event_thread_t *events)
{
    close(events->epoll_fd);
    close(events->quit_fd);
}

static int start_thread(event_thread_t *events)
{
    int error;

    events->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    events->quit_fd = eventfd(0, EFD_CLOEXEC);
    error = events->epoll_fd < 0 || events->quit_fd < 0
                ? errno
                : set_interest(events, EPOLL_CTL_ADD, events->quit_fd, false);
    if (error != 0 || (error = chime_thread_start(&events->thread,
                                                  events == threads ? "chime-events" : "chime-cm",
                                                  serve, events)) != 0) {
        close_descriptors(events);
    }
    return error;
}

static void stop_thread_if_idle(event_thread_t *events)
{
    if (kh_size(&events->readers) == 0) {
        eventfd_write(events->quit_fd, 1);
        pthread_join(events->thread, NULL);
        close_descriptors(events);
        kh_destroy_inplace(readers, &events->readers);
        kh_init_inplace(readers, &events->readers);
    }
}

static int add(event_thread_t *events, chime_reader_t *reader)
{
    khiter_t slot;
    int outcome, error = ENOMEM;

    pthread_mutex_lock(&events->lock);
    slot = kh_put(readers, &events->readers, reader->fd, &outcome);
    if (outcome != UCS_KH_PUT_FAILED) {
        kh_val(&events->readers, slot) = reader;
        if ((error = set_interest(events, EPOLL_CTL_ADD, reader->fd, reader->on_edges)) != 0) {
            kh_del(readers, &events->readers, slot);
        }
    }
    pthread_mutex_unlock(&events->lock);
    return error;
}

ucs_status_t chime_reader_start(chime_reader_t *reader, int fd, chime_reader_handler_t handler,
                                void *arg)
{
    event_thread_t *events = &threads[reader->may_block];
    int error;

    reader->fd = fd;
    reader->handler = handler;
    reader->arg = arg;

    pthread_mutex_lock(&events->changing);
    error = kh_size(&events->readers) == 0 ? start_thread(events) : 0;
    if (error == 0 && (error = add(events, reader)) != 0) {
        stop_thread_if_idle(events);
    }
    pthread_mutex_unlock(&events->changing);

    if (error != 0) {
        ucs_error("chime's event thread cannot watch a descriptor: %s", strerror(error));
        return UCS_ERR_IO_ERROR;
    }
    reader->started = true;
    return UCS_OK;
}

void chime_reader_stop(chime_reader_t *reader)
{
    event_thread_t *events = &threads[reader->may_block];
    khiter_t slot;

    if (!reader->started) {
        return;
    }
    reader->started = false;

    pthread_mutex_lock(&events->changing);
    pthread_mutex_lock(&events->lock);
    slot = kh_get(readers, &events->readers, reader->fd);
    /* In a child, its parent's readers are not there. */
    if (slot == kh_end(&events->readers)) {
        pthread_mutex_unlock(&events->lock);
    } else {
        kh_del(readers, &events->readers, slot);
        set_interest(events, EPOLL_CTL_DEL, reader->fd, false);
        while (events->running == reader) {
            pthread_cond_wait(&events->returned, &events->lock);
        }
        pthread_mutex_unlock(&events->lock);
        stop_thread_if_idle(events);
    }
    pthread_mutex_unlock(&events->changing);
}
