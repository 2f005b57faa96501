/* SPDX-License-Identifier: BSD-3-Clause */
#include "mem/monitor.h"

#include "base/bits.h"
#include "base/thread.h"
#include "base/userfault.h"
#include "mem/hooks.h"
#include "mem/mappings.h"

#include <link.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <ucs/debug/log_def.h>

typedef struct {
    uintptr_t start, end;
    chime_watch_t *watch;
} entry_t;

bool chime_monitor_is_busy;

/* A thread that unmaps watched pages waits for the monitor, so no holder of this lock calls free.
 */
static pthread_mutex_t entries_lock = PTHREAD_MUTEX_INITIALIZER;
static entry_t entries[CHIME_MAX_WATCHES];
static unsigned entry_count;

static struct {
    pthread_mutex_t lock;
    unsigned holders;
    bool tried;
    int fd, quit_fd; /* -1 without the thread */
    pthread_t thread;
} monitor = {.lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1, .quit_fd = -1};

static void forget_thread(void)
{
    close(monitor.quit_fd);
    monitor.fd = monitor.quit_fd = -1;
    monitor.tried = false;
}

/* The descriptor tells of the parent's pages. */
static void reset_in_child(void)
{
    pthread_mutex_init(&entries_lock, NULL);
    pthread_mutex_init(&monitor.lock, NULL);
    chime_monitor_is_busy = false;
    close(monitor.fd);
    forget_thread();
}

__attribute__((constructor)) static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

/* Returns whether any watch has the range. */
static bool mark(uintptr_t start, uintptr_t end)
{
    bool found = false;

    for (const entry_t *entry = entries; entry < entries + entry_count; ++entry) {
        if (entry->start < end && start < entry->end) {
            chime_watch_t *watch = entry->watch;

            watch->stale_start = watch->stale_end == 0 ? start : MIN(watch->stale_start, start);
            __atomic_store_n(&watch->stale_end, MAX(watch->stale_end, end), __ATOMIC_RELAXED);
            found = true;
        }
    }
    return found;
}

static void take_report(void)
{
    uintptr_t start = 0, end = 0;
    struct uffd_msg report;
    bool found;

    pthread_mutex_lock(&entries_lock);
    /* Before the read, which lets the unmapping thread go on. */
    __atomic_store_n(&chime_monitor_is_busy, true, __ATOMIC_SEQ_CST);
    if (read(monitor.fd, &report, sizeof(report)) == sizeof(report)) {
        const bool moved = report.event == UFFD_EVENT_REMAP;

        start = moved ? report.arg.remap.from : report.arg.remove.start;
        end = moved ? start + report.arg.remap.len : report.arg.remove.end;
    }
    found = mark(start, end);
    __atomic_store_n(&chime_monitor_is_busy, false, __ATOMIC_RELEASE);
    pthread_mutex_unlock(&entries_lock);

    if (found) {
        chime_caches_drop((void *)start, end - start);
    }
}

static void *take_reports(void *unused)
{
    struct pollfd waited[] = {{.fd = monitor.quit_fd, .events = POLLIN},
                              {.fd = monitor.fd, .events = POLLIN}};

    while (poll(waited, CHIME_COUNT_OF(waited), -1) < 0 || waited[0].revents == 0) {
        take_report();
    }
    /* Here, since a thread that ends gives up its stack's pages, which may be watched. */
    close(monitor.fd);
    return NULL;
}

static int start_thread(void)
{
    int error;

    if ((monitor.fd = chime_userfault_open()) < 0) {
        return errno;
    }
    monitor.quit_fd = eventfd(0, EFD_CLOEXEC);
    error = monitor.quit_fd < 0
                ? errno
                : chime_thread_start(&monitor.thread, "chime-monitor", take_reports, NULL);
    if (error != 0) {
        close(monitor.fd);
        forget_thread();
    }
    return error;
}

/* Returns the descriptor, or -1 where the kernel does not report. */
static int get_reports(void)
{
    static const char *const outcomes[] = {
        [CHIME_HOOKS_SEE_NOTHING] = "no registration is cached",
        [CHIME_HOOKS_SEE_MALLOC] = "only registrations of the heap are cached",
        [CHIME_HOOKS_SEE_ALL] = "caches rely on UCX's memory hooks",
    };
    int fd, error;

    pthread_mutex_lock(&monitor.lock);
    if (!monitor.tried) {
        chime_hooks_extend();
        if ((error = start_thread()) != 0) {
            ucs_diag("chime cannot use userfaultfd (%s), so %s", strerror(error),
                     outcomes[chime_hooks_sight()]);
        }
        monitor.tried = true;
    }
    fd = monitor.fd;
    pthread_mutex_unlock(&monitor.lock);
    return fd;
}

void chime_monitor_hold(void)
{
    pthread_mutex_lock(&monitor.lock);
    ++monitor.holders;
    pthread_mutex_unlock(&monitor.lock);
}

void chime_monitor_release(void)
{
    pthread_mutex_lock(&monitor.lock);
    if (--monitor.holders == 0 && monitor.fd >= 0) {
        eventfd_write(monitor.quit_fd, 1);
        pthread_join(monitor.thread, NULL);
        forget_thread();
    }
    pthread_mutex_unlock(&monitor.lock);
}

typedef enum {
    IN_NO_OBJECT,
    IN_PROGRAM, /* which is never unloaded, and cannot be truncated while it runs */
    IN_LIBRARY,
} object_t;

static int find_object(struct dl_phdr_info *object, size_t size, void *arg)
{
    const chime_mapping_t *mapping = arg;

    for (const ElfW(Phdr) *segment = object->dlpi_phdr;
         segment < object->dlpi_phdr + object->dlpi_phnum; ++segment) {
        const uintptr_t start = object->dlpi_addr + segment->p_vaddr;

        if (segment->p_type == PT_LOAD && start < mapping->end &&
            mapping->start < start + segment->p_memsz) {
            return object->dlpi_name[0] == '\0' ? IN_PROGRAM : IN_LIBRARY;
        }
    }
    return IN_NO_OBJECT;
}

static object_t object_of(chime_mapping_t mapping)
{
    return (object_t)dl_iterate_phdr(find_object, &mapping);
}

typedef struct {
    int fd;
    uintptr_t start, end;
    bool trusts_files;
} request_t;

/* The whole mapping: a part would be split off, and mremap() fails across such a border. */
static bool have_reported(int fd, const chime_mapping_t *mapping)
{
    struct uffdio_register range = {.range = {mapping->start, mapping->end - mapping->start},
                                    .mode = UFFDIO_REGISTER_MODE_WP};

    return ioctl(fd, UFFDIO_REGISTER, &range) == 0;
}

static bool can_watch(const chime_mapping_t *mapping, void *arg)
{
    const request_t *request = arg;
    object_t object;

    if (request->fd >= 0 && (mapping->anonymous || request->trusts_files) &&
        have_reported(request->fd, mapping)) {
        return true;
    }

    /* Only hooks are left, and the loader passes them by when it unmaps a library. */
    object = object_of((chime_mapping_t){.start = MAX(mapping->start, request->start),
                                         .end = MIN(mapping->end, request->end)});
    if (object == IN_LIBRARY || chime_hooks_sight() == CHIME_HOOKS_SEE_NOTHING) {
        return false;
    }
    if (mapping->heap || object == IN_PROGRAM) {
        return true;
    }
    return mapping->anonymous ? request->fd < 0 && chime_hooks_sight() == CHIME_HOOKS_SEE_ALL
                              : request->trusts_files;
}

bool chime_watch_start(chime_watch_t *watch, void *address, size_t length, bool trusts_files)
{
    request_t request = {get_reports(), (uintptr_t)address, (uintptr_t)address + length,
                         trusts_files};
    bool has_room;

    if (!chime_mappings_all(address, length, can_watch, &request)) {
        return false;
    }
    pthread_mutex_lock(&entries_lock);
    has_room = entry_count < CHIME_MAX_WATCHES;
    if (has_room) {
        entries[entry_count++] = (entry_t){request.start, request.end, watch};
        watch->place = entry_count;
    }
    pthread_mutex_unlock(&entries_lock);
    return has_room;
}

void chime_watch_stop(chime_watch_t *watch)
{
    pthread_mutex_lock(&entries_lock);
    if (watch->place != 0) {
        const entry_t *last = &entries[--entry_count];

        entries[watch->place - 1] = *last;
        last->watch->place = watch->place;
        watch->place = 0;
    }
    pthread_mutex_unlock(&entries_lock);
}

bool chime_watch_overlaps(const chime_watch_t *watch, const void *address, size_t length)
{
    bool overlaps;

    pthread_mutex_lock(&entries_lock);
    overlaps =
        (uintptr_t)address < watch->stale_end && watch->stale_start < (uintptr_t)address + length;
    pthread_mutex_unlock(&entries_lock);
    return overlaps;
}
