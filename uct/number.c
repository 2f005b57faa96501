/* SPDX-License-Identifier: BSD-3-Clause */
#include "number.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <ucs/debug/log_def.h>

/* Decimal or hexadecimal, then perhaps k, m, g or t for powers of 1024, and b or ib. */
static bool parse(const char *text, unsigned long *value)
{
    static const char units[] = "kmgt";
    const char *unit;
    char *rest;

    errno = 0;
    *value = strtoul(text, &rest, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    if (!isdigit((unsigned char)text[0]) || errno != 0) {
        return false;
    }
    if (*rest != '\0' && (unit = strchr(units, tolower((unsigned char)*rest))) != NULL) {
        rest += strcasecmp(rest + 1, "ib") == 0 ? 2 : 1;
        if (__builtin_mul_overflow(*value, 1UL << (10 * (unit - units + 1)), value)) {
            return false;
        }
    }
    return (*rest == '\0' || strcasecmp(rest, "b") == 0) && *value < UCS_ULUNITS_AUTO;
}

/* UCX's own message leaves out the prefix of the name. */
static int refuse(const char *name, const char *text, void (*help)(char *, size_t, const void *),
                  const void *arg)
{
    char expected[96];

    help(expected, sizeof(expected), arg);
    ucs_error("UCX_CHIME_%s is \"%s\", and must be %s", name, text, expected);
    return 0;
}

void chime_number_help(char *text, size_t size, const void *arg)
{
    const chime_number_t *number = arg;
    const char *automatic = number->takes_auto ? ", or \"auto\"" : "";

    if (number->most == UCS_ULUNITS_INF) {
        snprintf(text, size, "a whole number such as 4096, 0x1000 or 4k, or \"inf\"%s", automatic);
    } else {
        snprintf(text, size, "a whole number from %lu to %lu%s", number->least, number->most,
                 automatic);
    }
}

int chime_number_read(const char *text, void *value_p, const void *arg)
{
    const chime_number_t *number = arg;
    unsigned long value = UCS_ULUNITS_INF;

    if (number->takes_auto && strcasecmp(text, "auto") == 0) {
        value = UCS_ULUNITS_AUTO;
    } else if ((strcasecmp(text, "inf") != 0 && !parse(text, &value)) || value < number->least ||
               value > number->most) {
        return refuse(number->name, text, chime_number_help, number);
    }
    *(unsigned long *)value_p = value;
    return 1;
}

int chime_number_write(char *text, size_t size, const void *value, const void *arg)
{
    const chime_number_t *number = arg;
    const bool is_auto = *(const unsigned long *)value == UCS_ULUNITS_AUTO;

    return ucs_config_sprintf_ulunits(
        text, size, is_auto && number->shown_for_auto != 0 ? &number->shown_for_auto : value, NULL);
}

void chime_duration_help(char *text, size_t size, const void *name)
{
    snprintf(text, size, "a time of more than 0, in m, s, ms, us or ns, or \"inf\"");
}

int chime_duration_read(const char *text, void *seconds, const void *name)
{
    char *unit;
    double value = strtod(text, &unit);

    /* UCX reads two letters of the unit, and leaves the rest. */
    if (!(value > 0) || strlen(unit) > 2 || !ucs_config_sscanf_time(text, seconds, NULL)) {
        return refuse(name, text, chime_duration_help, name);
    }
    return 1;
}
