/* SPDX-License-Identifier: BSD-3-Clause */
/* Sets up UCX and the MPI library for chime, then executes a command. */
#include "config.h"

#include "softnic/softnic.h"

#include <dlfcn.h>
#include <err.h>
#include <errno.h>
#include <fnmatch.h>
#include <getopt.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SOFT_NIC_LIBRARY "libchime-softnic.so"
#define PRELOAD_LIBRARY  "libchime-preload.so"

#define EXIT_USAGE      2
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND  127

static __attribute__((format(printf, 1, 2))) char *format(const char *pattern, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, pattern);
    if (vasprintf(&text, pattern, arguments) < 0) {
        err(EXIT_FAILURE, NULL);
    }
    va_end(arguments);
    return text;
}

static void set(const char *name, const char *value, bool overwrite)
{
    if (setenv(name, value, overwrite) != 0) {
        err(EXIT_FAILURE, "cannot set %s", name);
    }
}

static bool has_item(const char *list, const char *separators, const char *item)
{
    while (list != NULL && *list != '\0') {
        size_t length = strcspn(list, separators);

        if (length == strlen(item) && strncmp(list, item, length) == 0) {
            return true;
        }
        list += length + (list[length] != '\0');
    }
    return false;
}

static void add_to_path(const char *name, const char *item, bool first)
{
    const char *list = getenv(name);
    char *longer;

    if (list == NULL || *list == '\0') {
        set(name, item, true);
    } else if (!has_item(list, ":", item)) {
        longer = first ? format("%s:%s", item, list) : format("%s:%s", list, item);
        set(name, longer, true);
        free(longer);
    }
}

/* Found from where this program is, so that the installed tree may be moved. */
static char *library_folder(const char *name)
{
    char *self = realpath("/proc/self/exe", NULL), *path, *folder;

    if (self == NULL) {
        err(EXIT_FAILURE, "cannot find itself through /proc/self/exe");
    }
    path = format("%s/" LIBDIR_FROM_BINDIR "/%s", dirname(self), name);
    folder = realpath(path, NULL);
    if (folder == NULL) {
        err(EXIT_FAILURE, "chime is not fully installed: %s", path);
    }
    if (strpbrk(folder, ":;") != NULL) {
        errx(EXIT_FAILURE, "a search path cannot hold %s; install chime where there is no : or ;",
             folder);
    }
    free(path);
    free(self);
    return folder;
}

static void preload(const char *folder, const char *library)
{
    char *path = format("%s/%s", folder, library);

    /* LD_PRELOAD splits at spaces, and LD_LIBRARY_PATH does not. */
    if (strchr(folder, ' ') == NULL) {
        add_to_path("LD_PRELOAD", path, false);
    } else {
        add_to_path("LD_LIBRARY_PATH", folder, true);
        add_to_path("LD_PRELOAD", library, false);
    }
    free(path);
}

/* The library judges its own options, so that there is one table of models. */
static void *soft_nic_function(const char *name)
{
    char *folder = library_folder("chime"), *path = format("%s/" SOFT_NIC_LIBRARY, folder);
    void *library, *function;

    unsetenv("CHIME_SOFT_NIC");
    library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    function = library != NULL ? dlsym(library, name) : NULL;
    if (function == NULL) {
        errx(EXIT_FAILURE, "cannot load the soft NIC: %s", dlerror());
    }
    free(path);
    free(folder);
    return function;
}

static void help(void)
{
    __typeof__(chime_soft_nic_usage) *usage = soft_nic_function("chime_soft_nic_usage");

    puts("Usage: chime-run [--soft-nic MODEL[,OPTION...]] [--] COMMAND...\n"
         "Puts chime's site settings in force, then executes COMMAND.\n"
         "Variables that are already set are kept.\n"
         "\n"
         "  --soft-nic MODEL[,OPTION...]  use a software NIC in place of the host's,\n"
         "                                and leave out shared memory\n"
         "  --help\n"
         "  --version\n");
    usage(stdout);
}

/* A sanitized build's libraries need the runtime to be loaded first, in any program. */
static void preload_sanitizer(void)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    Dl_info runtime;

    if (dladdr(dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path"), &runtime) != 0) {
        add_to_path("LD_PRELOAD", runtime.dli_fname, true);
    }
#endif
}

static void use_soft_nic(const char *setting)
{
    __typeof__(chime_soft_nic_check) *check = soft_nic_function("chime_soft_nic_check");
    char *folder = library_folder("chime");

    if (!check(setting)) {
        exit(EXIT_USAGE);
    }
    set("CHIME_SOFT_NIC", setting, true);
    preload(folder, SOFT_NIC_LIBRARY);
    free(folder);
}

/* All ranks are on one host, and would pass chime by. */
static void leave_out_shared_memory(void)
{
    const char *transports = getenv("UCX_TLS");

    if (transports != NULL && strcmp(transports, SITE_UCX_TLS) == 0) {
        set("UCX_TLS", SITE_UCX_TLS ",sm", true);
    }
    set("MPIR_CVAR_NOLOCAL", "1", false);
}

static bool ucx_has(const char *trait)
{
    return has_item(UCX_TRAITS, " ", trait);
}

static void load_plugin(void)
{
    char *folder = library_folder("ucx");

    if (ucx_has("scan")) {
        add_to_path("UCX_PLUGIN_PATH", folder, false);
    } else {
        preload(folder, PRELOAD_LIBRARY);
    }
    free(folder);
}

/* The site settings: contrib/site/ucx.conf.in says why. */
static void set_up_ucx(void)
{
    set("UCX_TLS", SITE_UCX_TLS, false);
    set("UCX_SOCKADDR_TLS_PRIORITY", "tcp", false);
    if (ucx_has("warns")) {
        set("UCX_WARN_INVALID_CONFIG", "n", false);
    }
}

static bool is_forwarded(const char *name, const char *patterns)
{
    char *rest = strdupa(patterns);

    for (const char *pattern; (pattern = strsep(&rest, ",")) != NULL;) {
        if (fnmatch(pattern, name, 0) == 0) {
            return true;
        }
    }
    return false;
}

/* Open MPI gives ranks on other hosts only its own variables. MPICH and Slurm give them all. */
static void forward_to_other_hosts(char **command)
{
    /*
     * Open MPI 4.1 takes names, in two lists. The one for "-x" lines in a file mixes with -x, and
     * the public one mixes with neither.
     */
    const char *list = getenv("OMPI_MCA_mca_base_env_list") != NULL
                           ? "OMPI_MCA_mca_base_env_list"
                           : "OMPI_MCA_mca_base_env_list_internal";
    const char *patterns = has_item(getenv("LD_PRELOAD"), ":", SOFT_NIC_LIBRARY) ||
                                   has_item(getenv("LD_PRELOAD"), ":", PRELOAD_LIBRARY)
                               ? SITE_FORWARDED ",LD_LIBRARY_PATH"
                               : SITE_FORWARDED;
    char *names = format("%s", getenv(list) != NULL ? getenv(list) : "");

    set("PMIX_MCA_pmdl_ompi_include_envars", patterns, false);

    for (char **variable = environ; *variable != NULL; ++variable) {
        char *name = format("%.*s", (int)strcspn(*variable, "="), *variable);
        const char *value = getenv(name);
        /* It would split a value that it looks up itself at an equals sign. */
        const char *item = value != NULL && strchr(value, '=') != NULL && strchr(value, ';') == NULL
                               ? *variable
                               : name;

        if (is_forwarded(name, patterns) && strncmp(name, "OMPI_", strlen("OMPI_")) != 0 &&
            !has_item(names, ";", item)) {
            char *longer = format("%s%s%s", names, *names != '\0' ? ";" : "", item);

            free(names);
            names = longer;
        }
        free(name);
    }
    while (*command != NULL && strcmp(*command, "mca_base_env_list") != 0) {
        ++command;
    }
    if (*command == NULL) {
        set(list, names, true);
    }
    free(names);
}

/* The site settings: contrib/site/openmpi-mca-params.conf.in says why. */
static void set_up_open_mpi(void)
{
    set("OMPI_MCA_pml", "", false);
    set("OMPI_MCA_osc", "", false);
    /* Each has an older name, and Open MPI warns when both are set. */
    if (getenv("OMPI_MCA_pml_ucx_tls") == NULL) {
        set("OMPI_MCA_opal_common_ucx_tls", SITE_OMPI_TLS, false);
    }
    if (getenv("OMPI_MCA_pml_ucx_devices") == NULL) {
        set("OMPI_MCA_opal_common_ucx_devices", "any", false);
    }
    set("OMPI_MCA_oshmem_enable_mcs_lock", "0", false);
}

int main(int argc, char **argv)
{
    static const struct option options[] = {{"soft-nic", required_argument, NULL, 's'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'V'},
                                            {0}};
    /* One that is inherited stands for the host's own NIC. */
    const char *soft_nic = getenv("CHIME_SOFT_NIC");
    bool is_one_host = false;

    for (int option; (option = getopt_long(argc, argv, "+hV", options, NULL)) != -1;) {
        switch (option) {
        case 's':
            soft_nic = optarg;
            is_one_host = true;
            break;
        case 'h':
            help();
            return 0;
        case 'V':
            puts("chime-run " PACKAGE_VERSION);
            return 0;
        default:
            errx(EXIT_USAGE, "see chime-run --help");
        }
    }
    if (optind == argc) {
        errx(EXIT_USAGE, "no command to run; see chime-run --help");
    }

    if (soft_nic != NULL) {
        use_soft_nic(soft_nic);
    }
    set_up_ucx();
    if (is_one_host) {
        leave_out_shared_memory();
    }
    load_plugin();
    set_up_open_mpi();
    preload_sanitizer();
    forward_to_other_hosts(argv + optind);

    execvp(argv[optind], argv + optind);
    err(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run %s", argv[optind]);
}
