/* SPDX-License-Identifier: BSD-3-Clause */
/* What the kernel has mapped at an address. */
#ifndef CHIME_UCT_MAPPINGS_H
#define CHIME_UCT_MAPPINGS_H

#include "base/compiler.h"

typedef struct {
    uintptr_t start, end;
    int protection; /* PROT_READ and PROT_WRITE */
    bool anonymous; /* and private, so that only this process can take its pages away */
    bool heap;      /* below the program break */
} chime_mapping_t;

/* Does the test hold for each mapping in the range? False if the range has a hole. */
bool chime_mappings_all(const void *address, size_t length,
                        bool (*test)(const chime_mapping_t *mapping, void *arg), void *arg);

bool chime_mappings_allow(const void *address, size_t length, int protection);

#endif
