/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A handler that a background thread calls while a descriptor is readable. The threads are chime's
 * own: UCX's is missing in a forked child, which would still share its epoll set with the parent.
 */
#ifndef CHIME_NIC_READER_H
#define CHIME_NIC_READER_H

#include <stdbool.h>
#include <ucs/type/status.h>

typedef void (*chime_reader_handler_t)(int fd, void *arg);

/* Zero until it is started, but for the two options. */
typedef struct {
    int fd;
    chime_reader_handler_t handler;
    void *arg;
    bool on_edges;  /* the handler is called once for each new event, and need not read */
    bool may_block; /* it runs on the CM thread, and so never delays the event thread */
    bool started;
} chime_reader_t;

ucs_status_t chime_reader_start(chime_reader_t *reader, int fd, chime_reader_handler_t handler,
                                void *arg);

/*
 * If it was started. The handler is not running on return, and the caller sees all that it did.
 * No handler may call this.
 */
void chime_reader_stop(chime_reader_t *reader);

#endif
