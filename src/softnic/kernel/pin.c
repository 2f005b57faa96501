/* SPDX-License-Identifier: BSD-3-Clause */
/* Pinning, as far as a process can do it: the checks and the accounts of ib_umem_get(). */
#include "base/pages.h"
#include "softnic/engine/host.h"
#include "softnic/kernel/kernel.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct shared_page {
    uintptr_t address;
    unsigned users;
};

static uintptr_t first_page(const struct soft_area *area)
{
    return area->address & -(uintptr_t)getpagesize();
}

static size_t span(const struct soft_area *area)
{
    return chime_align_up(area->address + area->size, getpagesize()) - first_page(area);
}

static int compare_pages(const void *one, const void *other)
{
    const struct shared_page *a = one, *b = other;

    return (a->address > b->address) - (a->address < b->address);
}

static struct shared_page *find_shared(const struct soft_area *area)
{
    struct shared_page key = {first_page(area), 0};
    struct shared_page **node = area->pinning == SOFT_PIN_SHARED
                                    ? tfind(&key, &soft_kernel.shared_pages, compare_pages)
                                    : NULL;

    return node != NULL ? *node : NULL;
}

static int add_shared(const struct soft_area *area)
{
    struct shared_page *page = malloc(sizeof(*page));

    if (page == NULL) {
        return ENOMEM;
    }
    *page = (struct shared_page){first_page(area), 1};
    if (tsearch(page, &soft_kernel.shared_pages, compare_pages) == NULL) {
        free(page);
        return ENOMEM;
    }
    return 0;
}

static bool fault_in(void *start, size_t size, bool writable)
{
    int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

    if (madvise(start, size, advice) == 0) {
        return true;
    }
    /* Before Linux 5.14 the advice is unknown, and all that can be seen is a hole. */
    return madvise(start, 0, advice) != 0 && msync(start, size, MS_ASYNC) == 0;
}

static void account(struct soft_context *context, int64_t bytes)
{
    soft_kernel.pinned += bytes;
    context->device->count.pinned_bytes += bytes;
}

int soft_host_pin(struct soft_context *context, struct soft_area *area, bool writable)
{
    struct shared_page *shared = find_shared(area);
    uint64_t limit;

    area->bytes = (void *)area->address;
    if (area->pinning == SOFT_PIN_NONE) {
        return 0;
    }
    if (shared != NULL) {
        shared->users++;
        return 0;
    }
    if (area->size == 0 || area->address + area->size < area->address ||
        first_page(area) + span(area) < area->address) {
        return EINVAL;
    }

    limit = soft_options_has_memlock(&soft_options) ? soft_option(SOFT_MEMLOCK)
                                                    : chime_locked_memory_limit();
    if (limit == 0) {
        return EPERM;
    }
    if (span(area) > limit || soft_kernel.pinned > limit - span(area)) {
        return ENOMEM;
    }
    if (!fault_in((void *)first_page(area), span(area), writable)) {
        return EFAULT;
    }
    if (area->pinning == SOFT_PIN_SHARED && add_shared(area) != 0) {
        return ENOMEM;
    }
    account(context, span(area));
    return 0;
}

void soft_host_unpin(struct soft_context *context, const struct soft_area *area)
{
    struct shared_page *shared = find_shared(area);

    if (area->pinning == SOFT_PIN_NONE || (shared != NULL && --shared->users != 0)) {
        return;
    }
    if (shared != NULL) {
        tdelete(shared, &soft_kernel.shared_pages, compare_pages);
        free(shared);
    }
    account(context, -(int64_t)span(area));
}
