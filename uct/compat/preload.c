/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Brings the plugin into a UCX that does not look for plugins. This library is preloaded instead
 * of the plugin itself, which would pull its own UCX into every process: it needs only libc, and
 * does nothing until a program asks UCT for its components.
 */
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <uct/api/uct.h>
#include <uct/api/version.h>

#define QUERY "uct_query_components"

typedef ucs_status_t (*query_t)(uct_component_h **components_p, unsigned *count_p);

/* As a library that is already loaded sees it, or NULL. */
static query_t query_of(const char *library)
{
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    query_t query;

    if (handle == NULL) {
        return NULL;
    }
    query = (query_t)dlsym(handle, QUERY);
    dlclose(handle);
    return query;
}

static void load_plugin(void)
{
    char path[PATH_MAX];
    Dl_info self;

    dladdr((void *)load_plugin, &self);
    snprintf(path, sizeof(path), "%.*s/libuct_chime.so.0",
             (int)(strrchr(self.dli_fname, '/') - self.dli_fname), self.dli_fname);
    if (dlopen(path, RTLD_LAZY) == NULL) {
        fprintf(stderr, "chime was built for UCX %d.%d and stays out of this one: %s\n",
                UCT_VERNO_MAJOR, UCT_VERNO_MINOR, dlerror());
    }
}

__attribute__((visibility("default"))) ucs_status_t
uct_query_components(uct_component_h **components_p, unsigned *num_components_p)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    query_t query = (query_t)dlsym(RTLD_NEXT, QUERY);
    Dl_info caller;

    /* Python loads its modules, and so their UCX, out of RTLD_NEXT's sight. */
    if (query == NULL && dladdr(__builtin_return_address(0), &caller) != 0) {
        query = query_of(caller.dli_fname);
    }
    if (query == NULL) {
        return UCS_ERR_NO_ELEM;
    }
    /* A wheel's private UCX has another name, and the plugin would load a second one beside it. */
    if (query == query_of("libuct.so.0")) {
        pthread_once(&once, load_plugin);
    }
    return query(components_p, num_components_p);
}
