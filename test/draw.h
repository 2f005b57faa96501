/* SPDX-License-Identifier: BSD-3-Clause */
/* Numbers that a seed decides, the same in every process. */
#ifndef CHIME_TEST_DRAW_H
#define CHIME_TEST_DRAW_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

/* From 0 to below `bound`. */
static inline uint64_t draw(uint64_t *state, uint64_t bound)
{
    uint64_t mixed = *state += 0x9e3779b97f4a7c15;

    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    assert(bound != 0);
    return (mixed ^ mixed >> 31) % bound;
}

/* Below `bound`, with each order of magnitude as likely as any other. */
static inline size_t draw_size(uint64_t *state, size_t bound)
{
    return draw(state, bound >> draw(state, 64 - __builtin_clzl(bound)));
}

#endif
