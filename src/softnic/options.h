/* SPDX-License-Identifier: BSD-3-Clause */
/* The meaning of CHIME_SOFT_NIC=MODEL[,OPTION...]. */
#ifndef CHIME_SOFTNIC_OPTIONS_H
#define CHIME_SOFTNIC_OPTIONS_H

#include "base/compiler.h"

#define SOFT_MAX_DEVICES       4
#define SOFT_MAX_QPS           8192 /* a process has one fewer of each: index 0 is not used */
#define SOFT_MAX_KEYS          131072
#define SOFT_MAX_MODEL_OPTIONS 8

enum soft_option_kind {
    SOFT_OPTION_FLAG,
    SOFT_OPTION_NUMBER,
    SOFT_OPTION_SIZE,   /* takes K, M and G, and "unlimited" for UINT64_MAX */
    SOFT_OPTION_CHOICE, /* the value is the position of a word in `argument` */
};

struct soft_option {
    const char *name; /* NULL ends a table */
    enum soft_option_kind kind;
    const char *argument; /* as shown in help: "N", "SIZE" or "one|two" */
    const char *help;
    uint64_t preset, least, most;
};

/* In the order of the table in options.c. */
enum soft_common_option {
    SOFT_STRICT,
    SOFT_PUSH,
    SOFT_SEED,
    SOFT_WQE_NS,
    SOFT_DEVICES,
    SOFT_MEMLOCK,
    SOFT_MAX_QP,
    SOFT_MAX_CQE,
    SOFT_MAX_MR,
    SOFT_MAX_MSG,
    SOFT_ABI,
    SOFT_FAIL,
    SOFT_CONNECT_TIMEOUTS,
    SOFT_CONNECT_REFUSALS,
    SOFT_UD_DROP,
    SOFT_UD_DOUBLE,
    SOFT_UD_REORDER,
    SOFT_HOST,
    SOFT_COMMON_OPTIONS
};

/* The values of SOFT_HOST. */
enum soft_host_fault {
    SOFT_HOST_SOUND,
    SOFT_HOST_PORT_DOWN,
    SOFT_HOST_NO_GID,
    SOFT_HOST_SMALL_MTU,
    SOFT_HOST_NO_CM,
    SOFT_HOST_NO_ACCESS,
};

struct soft_options {
    const struct soft_model *model; /* NULL when the soft NIC is off */
    uint64_t common[SOFT_COMMON_OPTIONS];
    uint64_t own[SOFT_MAX_MODEL_OPTIONS]; /* in the order of model->options */
};

/* Constant once the first device is open. Limits and the ABI hold the model's unless given. */
extern struct soft_options soft_options __attribute__((visibility("hidden")));

/* Says on stderr what is wrong. */
bool soft_options_parse(const char *setting, struct soft_options *options);
/* In bytes, now; UINT64_MAX for no limit. */
bool soft_options_has_memlock(const struct soft_options *options);

CHIME_INLINE uint64_t soft_option(enum soft_common_option option)
{
    return soft_options.common[option];
}

CHIME_INLINE bool soft_host_has(enum soft_host_fault fault, unsigned device)
{
    return soft_option(SOFT_HOST) == fault && device == soft_option(SOFT_DEVICES) - 1;
}

#endif
