/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef CHIME_BASE_COMPILER_H
#define CHIME_BASE_COMPILER_H

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CHIME_INLINE   static inline __attribute__((always_inline))
#define CHIME_NOINLINE __attribute__((noinline))
#define CHIME_COLD     __attribute__((cold))
#define CHIME_PACKED   __attribute__((packed))
#define CHIME_EXPORT   __attribute__((visibility("default")))

#define chime_likely(condition)   __builtin_expect(!!(condition), 1)
#define chime_unlikely(condition) __builtin_expect(!!(condition), 0)

/* An invariant, checked in builds with --enable-debug. */
#ifdef CHIME_DEBUG
#define chime_assert(condition) assert(condition)
#else
#define chime_assert(condition) ((void)sizeof(condition))
#endif

/* The same, and the optimizer may build on it. */
#define chime_assume(condition)                                                                    \
    (chime_assert(condition), (condition) ? (void)0 : __builtin_unreachable())

#define CHIME_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define chime_container_of(pointer, type, member)                                                  \
    ((type *)((char *)(pointer)-offsetof(type, member)))

#define CHIME_ASSERT_SIZE(type, size) static_assert(sizeof(type) == (size), "size of " #type)
#define CHIME_ASSERT_OFFSET(type, member, offset)                                                  \
    static_assert(offsetof(type, member) == (offset), "offset of " #type "." #member)

#endif
