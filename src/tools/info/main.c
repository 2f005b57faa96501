/* SPDX-License-Identifier: BSD-3-Clause */
#include "config.h"
#include "tools/info/check.h"
#include "tools/info/counters.h"
#include "tools/info/output.h"
#include "tools/info/trial.h"

#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    bool json, check, selftest;
    const char *device, *listen, *connect, *counters;
} options_t;

static const char usage[] =
    "Usage: chime-info [OPTION...]\n"
    "Shows the RDMA devices that chime sees, and how it would drive them.\n"
    "\n"
    "  --check               find what would break a job on this host, and give the remedy\n"
    "  --selftest            send verified traffic through each back end and push path\n"
    "  --listen HOST:PORT    with --selftest: wait there for another host's chime-info\n"
    "  --connect HOST:PORT   with --selftest: test against the one that waits there\n"
    "  --device NAME[:PORT]  consider this device or port alone\n"
    "  --counters PID        show the counters of a running process instead\n"
    "  --json                write JSON\n"
    "  --help, --version\n"
    "\n"
    "The exit status is 1 if a check finds an error, a test fails or a process has no counters to\n"
    "read, and 2 for bad usage.\n";

static options_t parse_options(int argc, char **argv)
{
    static const struct option known[] = {
        {"check", no_argument, NULL, 'k'},        {"selftest", no_argument, NULL, 's'},
        {"listen", required_argument, NULL, 'l'}, {"connect", required_argument, NULL, 'c'},
        {"device", required_argument, NULL, 'd'}, {"counters", required_argument, NULL, 'p'},
        {"json", no_argument, NULL, 'j'},         {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},      {0},
    };
    options_t options = {0};

    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        switch (option) {
        case 'k':
            options.check = true;
            break;
        case 's':
            options.selftest = true;
            break;
        case 'l':
            options.listen = optarg;
            break;
        case 'c':
            options.connect = optarg;
            break;
        case 'd':
            options.device = optarg;
            break;
        case 'p':
            options.counters = optarg;
            break;
        case 'j':
            options.json = true;
            break;
        case 'h':
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        case 'V':
            puts("chime-info " PACKAGE_VERSION);
            exit(EXIT_SUCCESS);
        default:
            errx(USAGE_STATUS, "see --help");
        }
    }

    if (optind < argc) {
        errx(USAGE_STATUS, "unexpected argument \"%s\"; see --help", argv[optind]);
    }
    if (options.listen != NULL && options.connect != NULL) {
        errx(USAGE_STATUS, "--listen and --connect exclude each other");
    }
    if ((options.listen != NULL || options.connect != NULL) && !options.selftest) {
        errx(USAGE_STATUS, "--listen and --connect need --selftest");
    }
    if (options.counters != NULL && (options.check || options.selftest || options.device != NULL)) {
        errx(USAGE_STATUS, "--counters goes with no other option than --json");
    }
    return options;
}

/* Returns whether all is well. */
static bool report_host(const options_t options)
{
    bool alone = options.listen == NULL && options.connect == NULL;
    partner_t partner = {0};
    bool well = true;
    survey_t survey;

    if (options.selftest && alone) {
        partner = partner_fork();
    }
    output_start(options.json);
    survey_take(&survey, options.device);
    if (!alone) {
        partner = options.listen != NULL ? partner_listen(options.listen)
                                         : partner_connect(options.connect);
    }

    /* A self-test's report is for a bug, and so says all. */
    if (options.selftest || !options.check) {
        describe_host(&survey);
    }
    if (options.check && !partner.is_child) {
        well = check_host(&survey);
    }
    if (options.selftest) {
        well &= selftest_run(&survey, &partner);
        well &= partner_leave(&partner);
    }
    survey_free(&survey);
    return well;
}

int main(int argc, char **argv)
{
    const options_t options = parse_options(argc, argv);
    bool well = true;

    if (options.counters != NULL) {
        output_start(options.json);
        counters_report(options.counters);
    } else {
        well = report_host(options);
    }
    if (!output_finish()) {
        err(EXIT_FAILURE, "cannot write the report");
    }
    return well ? EXIT_SUCCESS : EXIT_FAILURE;
}
