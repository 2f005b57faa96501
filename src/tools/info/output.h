/* SPDX-License-Identifier: BSD-3-Clause */
/* One report, written as indented text or as JSON by the same calls. Items of a list have no key.
 */
#ifndef CHIME_TOOLS_INFO_OUTPUT_H
#define CHIME_TOOLS_INFO_OUTPUT_H

#include <stdbool.h>
#include <stdint.h>

#define USAGE_STATUS 2 /* the exit status for bad arguments or settings */

/* Takes standard output for the report. What libraries print there goes to standard error. */
void output_start(bool json);

/* False if the report could not be written. */
bool output_finish(void);

/* Says why on standard error, and in a JSON report under "error". Exits with that status. */
void output_fail(int status, const char *format, ...)
    __attribute__((noreturn, format(printf, 2, 3)));

void output_object(const char *key);
void output_list(const char *key);
void output_end(void);

void output_text(const char *key, const char *format, ...) __attribute__((format(printf, 2, 3)));
void output_number(const char *key, uint64_t value);
void output_flag(const char *key, bool value);

/* JSON's null, for which a reader is given a word. */
void output_null(const char *key, const char *word);

#endif
