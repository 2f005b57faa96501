/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef CHIME_BASE_THREAD_H
#define CHIME_BASE_THREAD_H

#include <pthread.h>
#include <signal.h>

/* A background thread that leaves the program's signals to its own. Returns 0 or an errno. */
static inline int chime_thread_start(pthread_t *thread, const char *name, void *(*body)(void *),
                                     void *arg)
{
    sigset_t blocked, previous;
    int error;

    sigfillset(&blocked);
    /* A fault with its signal blocked would end the process with no handler run. */
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    error = pthread_create(thread, NULL, body, arg);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (error == 0) {
        pthread_setname_np(*thread, name);
    }
    return error;
}

#endif
