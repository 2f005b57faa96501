/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/info/partner.h"

#include "tools/info/output.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CONNECT_SECONDS 10
#define TRADE_SECONDS   90 /* longer than the partner waits for its NIC */

partner_t partner_fork(void)
{
    int ends[2];
    pid_t child;

    fflush(NULL);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0 || (child = fork()) < 0) {
        err(EXIT_FAILURE, "cannot start a second process");
    }
    close(ends[child != 0]);
    if (child == 0) {
        dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
    }
    return (partner_t){
        .socket = ends[child == 0], .leads = child != 0, .is_child = child == 0, .child = child};
}

static struct addrinfo *resolve(const char *place)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    char *host = strdupa(place), *port = strrchr(host, ':'), *end = NULL;
    struct addrinfo *list;
    int error;

    if (port == NULL || port == host || port[1] < '0' || port[1] > '9' ||
        strtoul(port + 1, &end, 10) > UINT16_MAX || *end != '\0') {
        output_fail(USAGE_STATUS, "\"%s\" is not HOST:PORT", place);
    }
    *port = '\0';
    if (host[0] == '[' && port[-1] == ']') {
        ++host;
        port[-1] = '\0';
    }
    error = getaddrinfo(host, port + 1, &hints, &list);
    if (error != 0) {
        output_fail(EXIT_FAILURE, "%s: %s", host, gai_strerror(error));
    }
    return list;
}

static int bind_and_listen(int fd, const struct sockaddr *address, socklen_t size)
{
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return bind(fd, address, size) != 0 ? -1 : listen(fd, 1);
}

static int connect_in_time(int fd, const struct sockaddr *address, socklen_t size)
{
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = CONNECT_SECONDS},
               sizeof(struct timeval));
    return connect(fd, address, size);
}

static int open_socket(const char *action, const char *place,
                       int (*attach)(int fd, const struct sockaddr *address, socklen_t size))
{
    struct addrinfo *list = resolve(place);
    int error = 0;

    for (const struct addrinfo *entry = list; entry != NULL; entry = entry->ai_next) {
        int fd = socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

        if (fd >= 0 && attach(fd, entry->ai_addr, entry->ai_addrlen) == 0) {
            setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
            freeaddrinfo(list);
            return fd;
        }
        error = errno == EINPROGRESS ? ETIMEDOUT : errno;
        close(fd);
    }
    output_fail(EXIT_FAILURE, "cannot %s %s: %s", action, place, strerror(error));
}

partner_t partner_listen(const char *place)
{
    int listener = open_socket("listen on", place, bind_and_listen), fd;
    struct sockaddr_storage address;
    socklen_t size = sizeof(address);
    char port[NI_MAXSERV] = "";

    getsockname(listener, (struct sockaddr *)&address, &size);
    getnameinfo((struct sockaddr *)&address, size, NULL, 0, port, sizeof(port), NI_NUMERICSERV);
    warnx("waiting on port %s", port);

    fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0) {
        output_fail(EXIT_FAILURE, "cannot accept on %s: %m", place);
    }
    close(listener);
    return (partner_t){.socket = fd};
}

partner_t partner_connect(const char *place)
{
    return (partner_t){.socket = open_socket("connect to", place, connect_in_time), .leads = true};
}

bool partner_trade(partner_t *partner, uct_worker_h worker, const void *mine, void *theirs,
                   size_t size)
{
    static const char gone[] = "the other process has gone";
    struct pollfd readable = {.fd = partner->socket, .events = POLLIN};
    time_t deadline = time(NULL) + TRADE_SECONDS;

    if (partner->lost == NULL && send(partner->socket, mine, size, MSG_NOSIGNAL) != (ssize_t)size) {
        partner->lost = gone;
    }
    for (size_t got = 0; partner->lost == NULL && got < size;) {
        bool busy = worker != NULL && uct_worker_progress(worker) != 0;

        if (poll(&readable, 1, busy ? 0 : 1) > 0) {
            ssize_t count = recv(partner->socket, (char *)theirs + got, size - got, 0);

            partner->lost = count <= 0 ? gone : NULL;
            got += count;
        } else if (time(NULL) > deadline) {
            partner->lost = "the other process does not answer";
        }
    }
    return partner->lost == NULL;
}

char partner_peek(const partner_t *partner)
{
    char byte = 0;

    recv(partner->socket, &byte, 1, MSG_PEEK | MSG_DONTWAIT);
    return byte;
}

bool partner_leave(partner_t *partner)
{
    int status = 0;

    close(partner->socket);
    if (partner->child != 0) {
        if (partner->lost != NULL) {
            kill(partner->child, SIGKILL);
        }
        waitpid(partner->child, &status, 0);
        if (WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL) {
            warnx("the second process died: %s", strsignal(WTERMSIG(status)));
        }
    }
    return status == 0;
}
