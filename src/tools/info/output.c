/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/info/output.h"

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_DEPTH 8

static FILE *stream;
static bool as_json;
static unsigned depth;
static struct level {
    bool is_list;
    bool is_item;
    unsigned entries;
} levels[MAX_DEPTH];

void output_start(bool json)
{
    stream = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "w");
    if (stream == NULL) {
        err(EXIT_FAILURE, "standard output");
    }
    dup2(STDERR_FILENO, STDOUT_FILENO);
    as_json = json;
    fputs(json ? "{" : "", stream);
}

bool output_finish(void)
{
    fputs(as_json ? "\n}\n" : "\n", stream);
    return !ferror(stream) && fclose(stream) == 0;
}

static void start_entry(const char *key)
{
    struct level *level = &levels[depth];
    bool first = level->entries++ == 0;

    if (as_json) {
        fprintf(stream, "%s\n%*s", first ? "" : ",", 2 * (int)depth + 2, "");
        if (key != NULL) {
            fprintf(stream, "\"%s\": ", key);
        }
        return;
    }

    if (!first || (depth != 0 && !level->is_item)) {
        fprintf(stream, "\n%*s", 2 * (int)depth, "");
    }
    if (key == NULL) {
        fputs("- ", stream);
        return;
    }
    for (; *key != '\0'; ++key) {
        fputc(*key == '_' ? ' ' : *key, stream);
    }
    fputc(':', stream);
}

static void open_level(const char *key, bool is_list)
{
    start_entry(key);
    if (as_json) {
        fputc(is_list ? '[' : '{', stream);
    }
    levels[++depth] = (struct level){.is_list = is_list, .is_item = key == NULL};
}

void output_object(const char *key)
{
    open_level(key, false);
}

void output_list(const char *key)
{
    open_level(key, true);
}

void output_end(void)
{
    const struct level *level = &levels[depth--];

    if (!as_json) {
        fputs(level->entries == 0 ? " none" : "", stream);
        return;
    }
    if (level->entries != 0) {
        fprintf(stream, "\n%*s", 2 * (int)depth + 2, "");
    }
    fputc(level->is_list ? ']' : '}', stream);
}

static void output_word(const char *key, const char *json, const char *text)
{
    start_entry(key);
    fprintf(stream, "%s%s", as_json || key == NULL ? "" : " ", as_json ? json : text);
}

void output_text(const char *key, const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0) {
        err(EXIT_FAILURE, "writing the report");
    }
    va_end(arguments);

    /* Names and a peer's words can hold any byte, and must harm neither JSON nor a terminal. */
    output_word(key, "\"", "");
    for (const unsigned char *at = (const unsigned char *)text; *at != '\0'; ++at) {
        if (*at < ' ' || *at > '~') {
            fprintf(stream, as_json ? "\\u%04x" : "\\x%02x", *at);
        } else {
            fprintf(stream, as_json && (*at == '"' || *at == '\\') ? "\\%c" : "%c", *at);
        }
    }
    fputs(as_json ? "\"" : "", stream);
    free(text);
}

void output_number(const char *key, uint64_t value)
{
    char digits[sizeof("18446744073709551615")];

    snprintf(digits, sizeof(digits), "%" PRIu64, value);
    output_word(key, digits, digits);
}

void output_flag(const char *key, bool value)
{
    output_word(key, value ? "true" : "false", value ? "yes" : "no");
}

void output_null(const char *key, const char *word)
{
    output_word(key, "null", word);
}

void output_fail(int status, const char *format, ...)
{
    va_list arguments;
    char why[512];

    va_start(arguments, format);
    vsnprintf(why, sizeof(why), format, arguments);
    va_end(arguments);

    if (as_json) {
        while (depth != 0) {
            output_end();
        }
        output_text("error", "%s", why);
        output_finish();
    }
    errx(status, "%s", why);
}
