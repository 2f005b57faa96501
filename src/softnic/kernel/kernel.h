/* SPDX-License-Identifier: BSD-3-Clause */
/* The stand-in for the kernel: its files, and the commands that they take. */
#ifndef CHIME_SOFTNIC_KERNEL_KERNEL_H
#define CHIME_SOFTNIC_KERNEL_KERNEL_H

#include "softnic/engine/engine.h"
#include "softnic/softnic.h"

#include <netinet/in.h>

#define SOFT_MAX_FDS      (1 << 20)
#define SOFT_UVERBS_MEMFD "chime-soft-uverbs"

enum soft_file_kind {
    SOFT_FILE_UVERBS,
    SOFT_FILE_EVENTS, /* a completion channel, or a context's async events */
    SOFT_FILE_CM,
    SOFT_FILE_NETLINK,
};

struct soft_event {
    TAILQ_ENTRY(soft_event) link;
    void *source;
    uint32_t *reported; /* counts the events that the program has taken */
    size_t size;
    uint64_t data[];
};

/* What stands behind one of the program's descriptors. */
struct soft_file {
    enum soft_file_kind kind;
    int fd;         /* -1 once closed */
    unsigned users; /* the descriptor is one */
    TAILQ_HEAD(, soft_event) events;
    void (*closing)(struct soft_file *file);
};

struct soft_uverbs {
    struct soft_file file;
    struct soft_device *device;
    struct soft_context *context; /* NULL before GET_CONTEXT */
    struct soft_file *async;
    uint64_t inode;
    uint64_t memory_end, doorbell_end; /* offsets in the file */
};

struct soft_mapping {
    struct soft_page page;
    uintptr_t address; /* where the program has mapped it */
    size_t mapped;     /* how much of it: 0 if that is not known */
    LIST_ENTRY(soft_mapping) link;
};

struct soft_kernel {
    pid_t pid;
    int fd_end;
    uint64_t commands, connects, pinned;
    void *shared_pages; /* a tsearch tree */
    struct chime_soft_nic_observer observer;
    struct soft_delay {
        void (*wait)(void *arg);
        void *arg;
    } qp_destroy_delay;
    LIST_HEAD(, soft_mapping) mappings;
    struct soft_mapping *recent[64];
    struct soft_table cm_ids;
};

extern struct soft_kernel soft_kernel __attribute__((visibility("hidden")));
extern struct soft_file *soft_files[SOFT_MAX_FDS] __attribute__((visibility("hidden")));

/* process.c */

/* Whether CHIME_SOFT_NIC is set. Needs no lock. */
bool soft_enabled(void);
/* The lock, for a command: with no cancellation, and errno kept. */
void soft_enter(void);
void soft_leave(void);
/* Counts a command, and says whether fail=N strikes it. */
bool soft_command_fails(struct soft_device *device);
uint64_t soft_device_guid(unsigned index);
struct in_addr soft_device_address(unsigned index);
void soft_device_gid(unsigned index, void *gid);

/* file.c */

/* Needs no lock, and is then good only for telling whether to take it. */
CHIME_INLINE struct soft_file *soft_file_of(int fd)
{
    return fd >= 0 && fd < SOFT_MAX_FDS ? soft_acquire(soft_files[fd]) : NULL;
}

/* Takes over fd. `size` is that of a struct that starts with the file. NULL and errno. */
void *soft_file_new(enum soft_file_kind kind, int fd, size_t size);
struct soft_file *soft_event_file_new(enum soft_file_kind kind);
struct soft_file *soft_file_find(int fd, enum soft_file_kind kind);
void soft_file_close(struct soft_file *file);
void soft_file_put(struct soft_file *file);

void soft_event_post(struct soft_file *file, void *source, uint32_t *reported, const void *data,
                     size_t size);
/* Waits, unlocked, unless the descriptor is non-blocking. The caller frees it. NULL and errno. */
struct soft_event *soft_event_take(int fd, enum soft_file_kind kind);
/* Moves the waiting events of a source to another file, or drops them if that is NULL. */
void soft_events_move(struct soft_file *from, const void *source, struct soft_file *to);

/* sysfs.c and netlink.c; these need no lock */

bool soft_path_is_ours(const char *path);
/* As open(2). */
int soft_path_open(const char *path, int flags);
/* The type and rights of a path, or 0 with errno set. */
mode_t soft_path_mode(const char *path);

int soft_netlink_open(void);
ssize_t soft_netlink_request(int fd, const void *message, size_t size);
ssize_t soft_netlink_reply(int fd, void *buffer, size_t size, int flags);

/* uverbs.c and cm.c; these lock for themselves, and the last two return 0 or an errno value */

int soft_uverbs_open(unsigned device);
int soft_cm_open(void);
int soft_uverbs_ioctl(int fd, unsigned long request, void *argument);
int soft_cm_write(int fd, const void *command, size_t size);

/* pages.c and trap.c */

/* Returns false if the address is in none of the NIC's pages. A width of 0 is the page's own. */
bool soft_doorbell(uintptr_t address, unsigned width, uint64_t value);
void soft_pages_remove_all(struct soft_context *context);
void soft_trap_install(void);

/* For what a sanitizer calls before it is ready. */
#define SOFT_EARLY __attribute__((no_sanitize("address", "thread")))

/* The function that a hook stands in front of. */
void *soft_next_symbol(void **cache, const char *name);
#define SOFT_NEXT(name)                                                                            \
    ({                                                                                             \
        static void *next;                                                                         \
        (__typeof__(name) *)(soft_peek(next) ?: soft_next_symbol(&next, #name));                   \
    })

#endif
