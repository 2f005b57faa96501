/* SPDX-License-Identifier: BSD-3-Clause */
#include "mem/hooks.h"

#include "base/bits.h"
#include "base/pages.h"
#include "compat/private.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <ucm/api/ucm.h>

/* Newer than some of the C libraries that chime builds with. */
#define ADVICE_DONTNEED_LOCKED 24
#define ADVICE_GUARD_INSTALL   102

/* UCX makes the call itself at priority 0. */
#define BEFORE_THE_CALL (-1)

typedef struct {
    char *page;
    bool reported;
} trial_t;

static chime_hooks_sight_t sight;

void chime_caches_drop(void *address, size_t length)
{
    if (length != 0) {
        ucm_vm_munmap(address, length);
    }
}

/* The kernel rounds a length up to pages, and UCX does not. */
static void drop_pages(uintptr_t address, size_t length)
{
    chime_caches_drop((void *)address, chime_align_up(length, chime_page_size()));
}

static bool discards_pages(int advice)
{
    return advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_REMOVE ||
           advice == ADVICE_DONTNEED_LOCKED || advice == ADVICE_GUARD_INSTALL;
}

/* UCX's hooks miss the destination of mremap, the rest of a last page, and newer advice. */
static void on_ucx_hook(ucm_event_type_t type, ucm_event_t *event, void *unused)
{
    if (type == UCM_EVENT_MREMAP) {
        drop_pages((uintptr_t)event->mremap.address, event->mremap.old_size);
        if (event->mremap.flags & MREMAP_FIXED) {
            drop_pages((uintptr_t)UCX_MREMAP_DESTINATION(event), event->mremap.new_size);
        }
    } else if (type == UCM_EVENT_MADVISE && discards_pages(event->madvise.advice)) {
        drop_pages((uintptr_t)event->madvise.addr, event->madvise.length);
    } else if (type == UCM_EVENT_MMAP && (event->mmap.flags & MAP_FIXED)) {
        drop_pages((uintptr_t)event->mmap.address, event->mmap.size);
    } else if (type == UCM_EVENT_MUNMAP) {
        drop_pages((uintptr_t)event->munmap.address, event->munmap.size);
    }
}

static void add_handler(void)
{
    ucm_set_event_handler(UCM_EVENT_MMAP | UCM_EVENT_MUNMAP | UCM_EVENT_MREMAP | UCM_EVENT_MADVISE |
                              UCM_EVENT_FLAG_NO_INSTALL,
                          BEFORE_THE_CALL, on_ucx_hook, NULL);
}

void chime_hooks_extend(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, add_handler);
}

static void on_trial_report(ucm_event_type_t type, ucm_event_t *event, void *arg)
{
    trial_t *trial = arg;

    if ((uintptr_t)trial->page - (uintptr_t)event->vm_unmapped.address < event->vm_unmapped.size) {
        __atomic_store_n(&trial->reported, true, __ATOMIC_RELAXED);
    }
}

static bool was_reported(trial_t *trial)
{
    return __atomic_exchange_n(&trial->reported, false, __ATOMIC_RELAXED);
}

static void on_trial_mremap(ucm_event_type_t type, ucm_event_t *event, void *arg)
{
    trial_t *trial = arg;

    if (event->mremap.address == trial->page) {
        __atomic_store_n(&trial->reported, true, __ATOMIC_RELAXED);
    }
}

/* Only UCX's own hook raises this event. Open MPI's reports nothing but unmapped ranges. */
static bool ucx_hooks_mremap(__typeof__(mremap) *remap, char *page)
{
    trial_t trial = {.page = page};

    if (ucm_set_event_handler(UCM_EVENT_MREMAP | UCM_EVENT_FLAG_NO_INSTALL, BEFORE_THE_CALL,
                              on_trial_mremap, &trial) != UCS_OK) {
        return false;
    }
    remap(page, chime_page_size(), chime_page_size(), 0);
    ucm_unset_event_handler(UCM_EVENT_MREMAP, on_trial_mremap, &trial);
    return was_reported(&trial);
}

static void run_trials(void)
{
    /* By its address, as the C library calls its own functions: hooks in tables miss that. */
    __typeof__(mremap) *remap = dlsym(RTLD_DEFAULT, "mremap");
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    size_t size = chime_page_size();
    char *source = mmap(NULL, 2 * size, PROT_READ, flags, -1, 0);
    trial_t trial = {.page = source + size};
    bool sees_malloc, sees_all;

    if (source == MAP_FAILED) {
        return;
    }
    if (ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, 0, on_trial_report, &trial) != UCS_OK) {
        munmap(source, 2 * size);
        return;
    }

    sees_malloc = madvise(trial.page, size, MADV_DONTNEED) == 0 && was_reported(&trial);
    sees_all = mmap(trial.page, size, PROT_READ, flags | MAP_FIXED, -1, 0) != MAP_FAILED &&
               was_reported(&trial);
    if (!UCX_KEEPS_MREMAP_FIXED && ucx_hooks_mremap(remap, source)) {
        /* Under that hook no program can move pages onto a buffer, and neither can the trial. */
        munmap(source, size);
    } else if (remap(source, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, trial.page) == MAP_FAILED) {
        munmap(source, size);
        sees_all = false;
    } else {
        sees_all &= was_reported(&trial);
    }
    sees_malloc &= munmap(trial.page, size) == 0 && was_reported(&trial);

    ucm_unset_event_handler(UCM_EVENT_VM_UNMAPPED, on_trial_report, &trial);
    if (sees_malloc) {
        sight = sees_all ? CHIME_HOOKS_SEE_ALL : CHIME_HOOKS_SEE_MALLOC;
    }
}

chime_hooks_sight_t chime_hooks_sight(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, run_trials);
    return sight;
}
