/* SPDX-License-Identifier: BSD-3-Clause */
/* The table of models, and the options that all of them take. */
#include "base/pages.h"
#include "softnic/erdma/erdma.h"
#include "softnic/irdma/irdma.h"
#include "softnic/mana/mana.h"
#include "softnic/model.h"
#include "softnic/qedr/qedr.h"
#include "softnic/softnic.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define FROM_MODEL      (UINT64_MAX - 1) /* a preset that the model or the system supplies */
#define MAX_FABRIC_NAME 48

static const struct soft_model *const models[] = {
    &soft_erdma,      &soft_erdma_roce, &soft_irdma_iwarp, &soft_irdma_gen2,
    &soft_irdma_gen3, &soft_mana,       &soft_qedr,        &soft_qedr_iwarp,
};

static const struct soft_option common[SOFT_COMMON_OPTIONS + 1] = {
    {"strict", SOFT_OPTION_FLAG, NULL, "trap doorbells, work late and out of order", 0, 0, 1},
    {"push", SOFT_OPTION_FLAG, NULL, "be the driver that grants push or direct WQEs", 0, 0, 1},
    {"seed", SOFT_OPTION_NUMBER, "N", "of all that is random", 1, 0, UINT64_MAX},
    {"wqe-ns", SOFT_OPTION_NUMBER, "N", "nanoseconds that a QP takes per WQE", 0, 0, 1000000000},
    {"devices", SOFT_OPTION_NUMBER, "N", "soft0 at 127.0.0.1, soft1 at 127.0.0.2, ...", 1, 1,
     SOFT_MAX_DEVICES},
    {"memlock", SOFT_OPTION_SIZE, "SIZE|unlimited", "in place of the locked-memory limit",
     FROM_MODEL, 0, UINT64_MAX},
    {"max-qp", SOFT_OPTION_NUMBER, "N", "QPs of a process", FROM_MODEL, 0, SOFT_MAX_QPS - 1},
    {"max-cqe", SOFT_OPTION_NUMBER, "N", "entries of a CQ", FROM_MODEL, 1, 1 << 24},
    {"max-mr", SOFT_OPTION_NUMBER, "N", "memory regions of a process", FROM_MODEL, 0,
     SOFT_MAX_KEYS - 1},
    {"max-msg", SOFT_OPTION_SIZE, "SIZE", "longest message", FROM_MODEL, 1, UINT32_MAX},
    {"abi", SOFT_OPTION_NUMBER, "N", "report this driver ABI version", FROM_MODEL, 0, INT32_MAX},
    {"fail", SOFT_OPTION_NUMBER, "N", "fail the Nth uverbs or rdma_cm command", 0, 0, UINT64_MAX},
    {"connect-timeouts", SOFT_OPTION_NUMBER, "N", "time out the first N connects", 0, 0,
     UINT32_MAX},
    {"connect-refusals", SOFT_OPTION_NUMBER, "N", "refuse the next N connects", 0, 0, UINT32_MAX},
    {"ud-drop", SOFT_OPTION_NUMBER, "N", "lose N percent of the datagrams", 0, 0, 100},
    {"ud-double", SOFT_OPTION_NUMBER, "N", "deliver N percent of them twice", 0, 0, 100},
    {"ud-reorder", SOFT_OPTION_NUMBER, "N", "let others overtake N percent of them", 0, 0, 100},
    {"host", SOFT_OPTION_CHOICE, "sound|down|no-gid|small-mtu|no-cm|no-access",
     "misconfigure the last device", 0, 0, SOFT_HOST_NO_ACCESS},
};

struct soft_options soft_options;

static bool is_word(const char *word, size_t length, const char *text)
{
    return strlen(text) == length && memcmp(word, text, length) == 0;
}

static bool parse_choice(const char *choices, const char *text, uint64_t *value)
{
    for (*value = 0; *choices != '\0'; ++*value) {
        size_t length = strcspn(choices, "|");

        if (is_word(choices, length, text)) {
            return true;
        }
        choices += length + (choices[length] == '|');
    }
    return false;
}

static bool parse_number(const char *text, bool is_size, uint64_t *value)
{
    static const char units[] = "KMGT";
    const char *unit;
    char *end;

    if (is_size && (strcasecmp(text, "unlimited") == 0 || strcasecmp(text, "inf") == 0)) {
        *value = UINT64_MAX;
        return true;
    }
    errno = 0;
    *value = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    if (!isdigit((unsigned char)*text) || errno != 0) {
        return false;
    }
    if (is_size && *end != '\0' && (unit = strchr(units, toupper((unsigned char)*end))) != NULL) {
        if (__builtin_mul_overflow(*value, CHIME_BIT(10 * (unit - units + 1)), value)) {
            return false;
        }
        end += strcasecmp(end + 1, "iB") == 0 ? 2 : 1;
    }
    return *end == '\0' || (is_size && strcasecmp(end, "B") == 0);
}

static bool parse_value(const struct soft_option *option, const char *text, uint64_t *value)
{
    if (option->kind == SOFT_OPTION_FLAG) {
        *value = 1;
        if (text == NULL) {
            return true;
        }
        fprintf(stderr, "chime: soft-NIC option '%s' takes no value\n", option->name);
        return false;
    }
    if (option->kind == SOFT_OPTION_CHOICE
            ? text != NULL && parse_choice(option->argument, text, value)
            : text != NULL && parse_number(text, option->kind == SOFT_OPTION_SIZE, value) &&
                  *value >= option->least && *value <= option->most) {
        return true;
    }
    fprintf(stderr, "chime: soft-NIC option '%s' cannot be '%s'; give %s=%s", option->name,
            text != NULL ? text : "", option->name, option->argument);
    if (option->kind != SOFT_OPTION_CHOICE && option->most != UINT64_MAX) {
        fprintf(stderr, ", from %" PRIu64 " to %" PRIu64, option->least, option->most);
    }
    fputc('\n', stderr);
    return false;
}

static bool parse_option(char *text, struct soft_options *options)
{
    const struct soft_option *tables[] = {common, options->model->options};
    uint64_t *values[] = {options->common, options->own};
    const char *name = strsep(&text, "=");

    for (unsigned t = 0; t < CHIME_COUNT_OF(tables); t++) {
        for (unsigned i = 0; tables[t] != NULL && tables[t][i].name != NULL; i++) {
            if (strcmp(tables[t][i].name, name) == 0) {
                return parse_value(&tables[t][i], text, &values[t][i]);
            }
        }
    }
    fprintf(stderr, "chime: the soft NIC %s has no option '%s'; it has:", options->model->name,
            name);
    for (unsigned t = 0; t < CHIME_COUNT_OF(tables); t++) {
        for (unsigned i = 0; tables[t] != NULL && tables[t][i].name != NULL; i++) {
            fprintf(stderr, " %s", tables[t][i].name);
        }
    }
    fputc('\n', stderr);
    return false;
}

static const struct soft_model *find_model(const char *name)
{
    for (unsigned i = 0; i < CHIME_COUNT_OF(models); i++) {
        if (strcmp(models[i]->name, name) == 0) {
            return models[i];
        }
    }
    fprintf(stderr, "chime: there is no soft-NIC model '%s'; there are:", name);
    for (unsigned i = 0; i < CHIME_COUNT_OF(models); i++) {
        fprintf(stderr, " %s", models[i]->name);
    }
    fputc('\n', stderr);
    return NULL;
}

static void preset(struct soft_options *options, const struct soft_model *model)
{
    *options = (struct soft_options){.model = model};
    for (unsigned i = 0; i < SOFT_COMMON_OPTIONS; i++) {
        options->common[i] = common[i].preset;
    }
    for (unsigned i = 0; model->options != NULL && model->options[i].name != NULL; i++) {
        options->own[i] = model->options[i].preset;
    }
    options->common[SOFT_MAX_QP] = MIN(model->attr.max_qp, SOFT_MAX_QPS - 1);
    options->common[SOFT_MAX_CQE] = model->attr.max_cqe;
    options->common[SOFT_MAX_MR] = MIN(model->attr.max_mr, SOFT_MAX_KEYS - 1);
    options->common[SOFT_MAX_MSG] = model->max_message != 0 ? model->max_message : UINT32_MAX;
    options->common[SOFT_ABI] = model->abi_version;
}

bool soft_options_parse(const char *setting, struct soft_options *options)
{
    const char *fabric = getenv("CHIME_SOFT_NIC_FABRIC");
    char copy[1024], *rest = copy;
    const struct soft_model *model;

    if (fabric != NULL && strlen(fabric) > MAX_FABRIC_NAME) {
        fprintf(stderr, "chime: CHIME_SOFT_NIC_FABRIC is longer than %d bytes\n", MAX_FABRIC_NAME);
        return false;
    }
    if (snprintf(copy, sizeof(copy), "%s", setting) >= (int)sizeof(copy)) {
        fprintf(stderr, "chime: the soft-NIC setting is longer than %zu bytes\n", sizeof(copy) - 1);
        return false;
    }
    model = find_model(strsep(&rest, ","));
    if (model == NULL) {
        return false;
    }
    preset(options, model);
    while (rest != NULL) {
        if (!parse_option(strsep(&rest, ","), options)) {
            return false;
        }
    }
    return true;
}

bool soft_options_has_memlock(const struct soft_options *options)
{
    return options->common[SOFT_MEMLOCK] != FROM_MODEL;
}

bool chime_soft_nic_check(const char *setting)
{
    struct soft_options options;

    return soft_options_parse(setting, &options);
}

static void print_options(FILE *stream, const struct soft_option *option)
{
    for (; option != NULL && option->name != NULL; option++) {
        int width = fprintf(stream, "    %s%s%s", option->name, option->argument != NULL ? "=" : "",
                            option->argument != NULL ? option->argument : "");

        fprintf(stream, "%*s%s\n", MAX(30 - width, 1), "", option->help);
    }
}

void chime_soft_nic_usage(FILE *stream)
{
    fputs("Options of every model:\n", stream);
    print_options(stream, common);
    fputs("\nModels, and their own options:\n", stream);
    for (unsigned i = 0; i < CHIME_COUNT_OF(models); i++) {
        fprintf(stream, "  %s (%s)\n", models[i]->name, models[i]->iwarp ? "iWARP" : "RoCEv2");
        print_options(stream, models[i]->options);
    }
}
