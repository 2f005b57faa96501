/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory that a device reads or writes. */
#ifndef CHIME_BASE_PAGES_H
#define CHIME_BASE_PAGES_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    void *address;
    size_t size;    /* whole pages */
    bool is_memory; /* from chime_pages_alloc(), and not a mapping of the device */
} chime_pages_t;

size_t chime_page_size(void);

/* Zeroed and page-aligned; a child of fork() does not inherit it. Returns 0 or an errno. */
int chime_pages_alloc(chime_pages_t *pages, size_t size);

/* Unmaps. Does nothing to a zeroed chime_pages_t. */
void chime_pages_free(chime_pages_t *pages);

/* What this process has from chime_pages_alloc(). A device pins it all, and may need a key each. */
size_t chime_pages_total(void);
int chime_pages_allocations(void);

/* How much this process may pin, or SIZE_MAX. */
size_t chime_locked_memory_limit(void);

#endif
