/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/info/counters.h"

#include "link/common/statistics.h"
#include "tools/info/output.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LINK_TARGET "/memfd:" CHIME_STATISTICS_FILE " (deleted)"

static int parse_pid(const char *text)
{
    char *end;
    const long pid = strtol(text, &end, 10);

    if (!isdigit((unsigned char)text[0]) || *end != '\0' || pid < 1 || pid > INT_MAX) {
        output_fail(USAGE_STATUS, "\"%s\" is not a process id", text);
    }
    return (int)pid;
}

__attribute__((noreturn)) static void fail_to_read(int pid)
{
    const int error = errno;

    if (error == ENOENT || error == ESRCH) {
        output_fail(EXIT_FAILURE, "there is no process %d", pid);
    }
    output_fail(EXIT_FAILURE, "cannot read the descriptors of process %d: %s%s", pid,
                strerror(error),
                error == EACCES || error == EPERM ? ". Run chime-info as its owner." : "");
}

/* The process may close a descriptor at any moment, which is no error. */
static bool is_still_open(ssize_t result, int pid)
{
    if (result < 0 && errno != ENOENT) {
        fail_to_read(pid);
    }
    return result >= 0;
}

/* False if the descriptor is not that of an open interface. */
static bool read_statistics(int pid, int folder, const char *name, chime_statistics_t *statistics)
{
    char target[sizeof(LINK_TARGET) + 1] = "", bytes[sizeof(*statistics) + 1];
    ssize_t size;
    int fd;

    if (!is_still_open(readlinkat(folder, name, target, sizeof(target) - 1), pid) ||
        strcmp(target, LINK_TARGET) != 0) {
        return false;
    }
    /* The number may belong to a pipe or a terminal by now. */
    fd = openat(folder, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (!is_still_open(fd, pid)) {
        return false;
    }
    size = pread(fd, bytes, sizeof(bytes), 0);
    close(fd);

    /* An interface that is being opened has an empty file, and then no route. */
    if (size <= 0) {
        return false;
    }
    if (size != sizeof(*statistics)) {
        output_fail(EXIT_FAILURE,
                    "process %d runs another version of chime: use that version's chime-info", pid);
    }
    memcpy(statistics, bytes, sizeof(*statistics));
    return statistics->route[0] != '\0';
}

static void report_interface(const chime_statistics_t *statistics)
{
    output_object(NULL);
    output_text("route", "%.*s", (int)sizeof(statistics->route), statistics->route);
    if (statistics->rank >= 0) {
        output_number("rank", statistics->rank);
    } else {
        output_null("rank", "unknown");
    }
#define REPORT_COUNTER(name) output_number(#name, statistics->name);
    CHIME_FOR_EACH_COUNTER(REPORT_COUNTER)
#undef REPORT_COUNTER
    output_end();
}

void counters_report(const char *pid_text)
{
    const int pid = parse_pid(pid_text);
    char path[sizeof("/proc/2147483647/fd")];
    chime_statistics_t statistics;
    unsigned count = 0;
    DIR *folder;

    snprintf(path, sizeof(path), "/proc/%d/fd", pid);
    if ((folder = opendir(path)) == NULL) {
        fail_to_read(pid);
    }
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        if (entry->d_name[0] != '.' &&
            read_statistics(pid, dirfd(folder), entry->d_name, &statistics)) {
            if (count++ == 0) {
                output_list("interfaces");
            }
            report_interface(&statistics);
        }
    }
    closedir(folder);

    if (count == 0) {
        output_fail(EXIT_FAILURE, "process %d has no chime interface open", pid);
    }
    output_end();
}
