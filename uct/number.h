/* SPDX-License-Identifier: BSD-3-Clause */
/* Settings that are numbers. UCX's own types read "0x68" as 0 and "4k" as 4, and say nothing. */
#ifndef CHIME_UCT_NUMBER_H
#define CHIME_UCT_NUMBER_H

#include "compat/private.h"

typedef struct {
    const char *name;          /* after UCX_CHIME_ */
    unsigned long least, most; /* "inf" is taken if the most is UCS_ULUNITS_INF */
    bool takes_auto;
    unsigned long shown_for_auto; /* or 0 to show the word */
} chime_number_t;

int chime_number_read(const char *text, void *value, const void *number);
int chime_number_write(char *text, size_t size, const void *value, const void *number);
void chime_number_help(char *text, size_t size, const void *number);

/* The type of a field that is an unsigned long. It takes the members of a chime_number_t. */
#define CHIME_NUMBER(...)                                                                          \
    {                                                                                              \
        .read = chime_number_read, .write = chime_number_write, .clone = ucs_config_clone_ulong,   \
        .release = ucs_config_release_nop, .help = chime_number_help,                              \
        UCX_PARSER_WITHOUT_DOC.arg = &(const chime_number_t)                                       \
        {                                                                                          \
            .name = __VA_ARGS__                                                                    \
        }                                                                                          \
    }

int chime_duration_read(const char *text, void *seconds, const void *name);
void chime_duration_help(char *text, size_t size, const void *name);

/* The type of a field that is a double, of more than 0 seconds. */
#define CHIME_DURATION(name)                                                                       \
    {                                                                                              \
        .read = chime_duration_read, .write = ucs_config_sprintf_time,                             \
        .clone = ucs_config_clone_double, .release = ucs_config_release_nop,                       \
        .help = chime_duration_help, UCX_PARSER_WITHOUT_DOC.arg = (name)                           \
    }

#endif
