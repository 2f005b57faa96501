/* SPDX-License-Identifier: BSD-3-Clause */
#include "base/pages.h"

#include "base/bits.h"

#include <errno.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* The C library has it, but no header of its own does. */
int capget(cap_user_header_t header, cap_user_data_t data);

static ssize_t total;
static int allocations;

static void forget_total(void)
{
    total = allocations = 0;
}

__attribute__((constructor)) static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, forget_total);
}

size_t chime_pages_total(void)
{
    const ssize_t bytes = __atomic_load_n(&total, __ATOMIC_RELAXED);

    return MAX(bytes, 0);
}

int chime_pages_allocations(void)
{
    return __atomic_load_n(&allocations, __ATOMIC_RELAXED);
}

size_t chime_page_size(void)
{
    return (size_t)getpagesize();
}

int chime_pages_alloc(chime_pages_t *pages, size_t size)
{
    size_t rounded = chime_align_up(size, chime_page_size());
    void *address = mmap(NULL, rounded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (address == MAP_FAILED) {
        return errno;
    }

    /* Before Linux 5.12, copy-on-write would move the parent away from the pinned pages. */
    if (madvise(address, rounded, MADV_DONTFORK) != 0) {
        int error = errno;

        munmap(address, rounded);
        return error;
    }

    *pages = (chime_pages_t){address, rounded, .is_memory = true};
    __atomic_add_fetch(&total, rounded, __ATOMIC_RELAXED);
    __atomic_add_fetch(&allocations, 1, __ATOMIC_RELAXED);
    return 0;
}

void chime_pages_free(chime_pages_t *pages)
{
    if (pages->is_memory) {
        __atomic_sub_fetch(&total, pages->size, __ATOMIC_RELAXED);
        __atomic_sub_fetch(&allocations, 1, __ATOMIC_RELAXED);
    }
    if (pages->address != NULL) {
        munmap(pages->address, pages->size);
        *pages = (chime_pages_t){0};
    }
}

size_t chime_locked_memory_limit(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = {0};
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

    capget(&header, held);
    if (!(held[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK))) {
        getrlimit(RLIMIT_MEMLOCK, &limit);
    }
    return limit.rlim_cur == RLIM_INFINITY ? SIZE_MAX : limit.rlim_cur;
}
