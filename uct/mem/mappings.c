/* SPDX-License-Identifier: BSD-3-Clause */
#include "mem/mappings.h"

#include "base/bits.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

/* Linux 6.11's lookup of one mapping, which is newer than some headers that chime builds with. */
typedef struct {
    uint64_t size, query_flags, address;
    uint64_t start, end, flags, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
} map_query_t;
CHIME_ASSERT_SIZE(map_query_t, 104);

#define MAP_QUERY        _IOWR('f', 17, map_query_t)
#define MAP_QUERY_SHARED CHIME_BIT(3) /* the bits below it are those of PROT_READ and so on */

#define NAME_ROOM 4096

static void classify(chime_mapping_t *mapping, bool shared, uint64_t inode, const char *name)
{
    /* Anonymous huge pages have a file, but nobody can open it. */
    mapping->anonymous = !shared && (inode == 0 || strcmp(name, "/anon_hugepage (deleted)") == 0);
    mapping->heap = strcmp(name, "[heap]") == 0;
}

static int look_up(FILE *maps, uintptr_t address, chime_mapping_t *mapping)
{
    char name[NAME_ROOM];
    map_query_t query = {.size = sizeof(query),
                         .address = address,
                         .name_size = sizeof(name),
                         .name = (uintptr_t)name};

    name[0] = '\0';
    if (ioctl(fileno(maps), MAP_QUERY, &query) != 0) {
        return errno;
    }
    *mapping = (chime_mapping_t){.start = query.start,
                                 .end = query.end,
                                 .protection = (int)query.flags & (PROT_READ | PROT_WRITE)};
    classify(mapping, query.flags & MAP_QUERY_SHARED, query.inode, name);
    return 0;
}

/* Reads on, in lines of "start-end rights offset device inode name". */
static int scan_for(FILE *maps, uintptr_t address, chime_mapping_t *mapping)
{
    char line[NAME_ROOM + 128], *rights, *rest;
    uint64_t inode;

    do {
        if (fgets(line, sizeof(line), maps) == NULL) {
            return ENOENT;
        }
        mapping->start = strtoul(line, &rights, 16);
        mapping->end = strtoul(rights + 1, &rights, 16);
    } while (mapping->end <= address);

    mapping->protection = (rights[1] == 'r' ? PROT_READ : 0) | (rights[2] == 'w' ? PROT_WRITE : 0);
    inode = strtoul(strchrnul(strchrnul(rights, ':'), ' '), &rest, 10);
    *strchrnul(rest, '\n') = '\0';
    classify(mapping, rights[4] == 's', inode, rest + strspn(rest, " "));
    return mapping->start <= address ? 0 : ENOENT;
}

bool chime_mappings_all(const void *address, size_t length,
                        bool (*test)(const chime_mapping_t *mapping, void *arg), void *arg)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    chime_mapping_t mapping = {.end = (uintptr_t)address};
    bool holds = true;

    if (maps == NULL) {
        return false;
    }
    while (holds && mapping.end - (uintptr_t)address < length) {
        int error = look_up(maps, mapping.end, &mapping);

        if (error == ENOTTY) {
            error = scan_for(maps, mapping.end, &mapping);
        }
        holds = error == 0 && test(&mapping, arg);
    }
    fclose(maps);
    return holds;
}

static bool allows(const chime_mapping_t *mapping, void *protection)
{
    return (*(int *)protection & ~mapping->protection) == 0;
}

bool chime_mappings_allow(const void *address, size_t length, int protection)
{
    return chime_mappings_all(address, length, allows, &protection);
}
