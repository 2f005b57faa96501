/* SPDX-License-Identifier: BSD-3-Clause */
/* UCT's private tables as each release of UCX lays them out, and the check that it is that one. */
#include "ep.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <ucs/debug/log_def.h>

static ucs_status_t md_query(uct_md_h md, ucx_native_md_attr_t *attr)
{
    ucx_md_attr_t ours;

    chime_md_query(md, &ours);
    *attr = (ucx_native_md_attr_t)
    {
#if UCX_SINCE(14)
        .field_mask = attr->field_mask, .flags = ours.flags, .max_reg = ours.max_reg,
        .reg_mem_types = ours.mem_types, .cache_mem_types = ours.mem_types,
        .access_mem_types = ours.mem_types,
#else
        .cap.flags = ours.flags, .cap.max_reg = ours.max_reg, .cap.reg_mem_types = ours.mem_types,
        .cap.access_mem_types = ours.mem_types,
#endif
#if UCX_SINCE(16)
        .reg_alignment = 1,
#endif
        .reg_cost = ours.reg_cost, .rkey_packed_size = ours.rkey_packed_size,
        .local_cpus = ours.local_cpus,
    };
    return UCS_OK;
}

#if UCX_SINCE(14)
#define md_register chime_memory_register
#else
static ucs_status_t md_register(uct_md_h md, void *address, size_t length, unsigned flags,
                                uct_mem_h *memh_p)
{
    const ucx_mem_reg_params_t params = {.field_mask = UCX_MEM_REG_FIELD_FLAGS, .flags = flags};

    return chime_memory_register(md, address, length, &params, memh_p);
}
#endif

#if UCX_SINCE(16)
#define md_pack_key chime_key_pack
#else
static ucs_status_t md_pack_key(uct_md_h md, uct_mem_h memh, const ucx_mkey_pack_params_t *params,
                                void *buffer)
{
    return chime_key_pack(md, memh, NULL, 0, params, buffer);
}

static int md_reaches_no_sockaddr(void)
{
    return 0;
}
#endif

#if UCX_SINCE(19)
ucs_status_t ucx_rkey_unpack(uct_component_h component, const void *buffer, const void *params,
                             uct_rkey_t *rkey_p, void **handle_p)
#else
ucs_status_t ucx_rkey_unpack(uct_component_h component, const void *buffer, uct_rkey_t *rkey_p,
                             void **handle_p)
#endif
{
    return chime_key_unpack(component, buffer, NULL, rkey_p, handle_p);
}

/* UCX calls each slot with the arguments of its own release, so only their order is kept here. */
#define SLOT(name, function) ((ucx_slot_t)(function))
#define UNSUPPORTED(name)    SLOT(name, chime_stub_unsupported)

const ucx_slot_t chime_md_ops[] = {
    SLOT(close, chime_md_close),
    SLOT(query, md_query),
    UNSUPPORTED(mem_alloc),
    UNSUPPORTED(mem_free),
    UNSUPPORTED(mem_advise),
    SLOT(mem_reg, md_register),
    SLOT(mem_dereg, chime_memory_deregister),
    UNSUPPORTED(mem_query),
    SLOT(mkey_pack, md_pack_key),
#if UCX_SINCE(14)
    UNSUPPORTED(mem_attach),
#endif
#if !UCX_SINCE(16)
    SLOT(is_sockaddr_accessible, md_reaches_no_sockaddr),
#endif
    UNSUPPORTED(detect_memory_type),
#if UCX_SINCE(21)
    UNSUPPORTED(mem_elem_pack),
#endif
};

/* Weak, so that a release without it can still load the plugin and be told that it is wrong. */
__attribute__((weak)) ucs_status_t uct_iface_base_query_v2(uct_iface_h iface, void *attr);

const ucx_slot_t chime_internal_ops[] = {
#if UCT_VERNO_MINOR == 20 || UCX_SINCE(22)
    SLOT(iface_query_v2, uct_iface_base_query_v2),
#endif
    SLOT(iface_estimate_perf, chime_iface_estimate_perf),
    SLOT(iface_vfs_refresh, chime_stub_success),
#if UCT_VERNO_MINOR == 20
    UNSUPPORTED(iface_mem_element_pack),
#endif
    UNSUPPORTED(ep_query),
    SLOT(ep_invalidate, chime_ep_invalidate),
    /* Releases have only added to the end from here, and an older one stops reading sooner. */
    UNSUPPORTED(ep_connect_to_ep_v2),
    SLOT(iface_is_reachable_v2, chime_iface_is_reachable_v2),
    SLOT(ep_is_connected, chime_ep_is_connected),
    UNSUPPORTED(ep_get_device_ep),
    UNSUPPORTED(ep_put_sgl_zcopy),
};

void ucx_iface_attr_init(uct_iface_attr_t *attr)
{
    memset(attr, 0, sizeof(*attr));
#if UCX_SINCE(22)
    attr->ctl_device = UCS_SYS_DEVICE_ID_UNKNOWN;
#endif
}

#define RCACHE_FLAG_NEED_LRU_LOCK CHIME_BIT(3) /* from 1.20.1, and ignored before */

ucs_status_t ucx_rcache_create(ucs_rcache_params_t params, ucs_rcache_ops_t *ops,
                               ucs_rcache_t **rcache_p)
{
    params.ops = ops;
#if !UCX_SINCE(17)
    params.alignment = params.max_alignment = UCS_RCACHE_MIN_ALIGNMENT;
#endif
#if UCX_SINCE(18)
    ops->merge = (__typeof__(ops->merge))(ucx_slot_t)chime_stub_success;
#endif
    params.flags |= RCACHE_FLAG_NEED_LRU_LOCK;
    return ucs_rcache_create(&params, "chime", NULL, rcache_p);
}

ucs_status_t ucx_rcache_get(ucs_rcache_t *rcache, void *address, size_t length, int protection,
                            void *arg, ucs_rcache_region_t **region_p)
{
#if UCX_SINCE(17)
    return ucs_rcache_get(rcache, address, length, UCS_RCACHE_MIN_ALIGNMENT, protection, arg,
                          region_p);
#else
    return ucs_rcache_get(rcache, address, length, protection, arg, region_p);
#endif
}

typedef void (*get_version_t)(unsigned *major, unsigned *minor, unsigned *release);

/* Only libucp tells its version. A raw UCT program has not loaded it, but it is beside libuct. */
static get_version_t find_get_version(void)
{
    char path[PATH_MAX];
    const char *name;
    Dl_info libuct;
    void *libucp;

    if (dladdr((void *)uct_component_register, &libuct) == 0 ||
        (name = strrchr(libuct.dli_fname, '/')) == NULL) {
        return NULL;
    }
    snprintf(path, sizeof(path), "%.*s/libucp.so.0", (int)(name - libuct.dli_fname),
             libuct.dli_fname);
    libucp = dlopen(path, RTLD_LAZY);
    return libucp != NULL ? (get_version_t)dlsym(libucp, "ucp_get_version") : NULL;
}

bool chime_ucx_matches(void)
{
    get_version_t get_version = find_get_version();
    unsigned major, minor, release;

    if (get_version == NULL) {
        ucs_warn(
            "chime stays out of this UCX: there is no libucp beside libuct to tell its version");
        return false;
    }
    get_version(&major, &minor, &release);
    if (major != UCT_VERNO_MAJOR || minor != UCT_VERNO_MINOR) {
        ucs_warn("chime was built for UCX %d.%d and stays out of UCX %u.%u", UCT_VERNO_MAJOR,
                 UCT_VERNO_MINOR, major, minor);
        return false;
    }
    return true;
}

ucs_status_t chime_stub_unsupported(void)
{
    return UCS_ERR_UNSUPPORTED;
}

ucs_status_t chime_stub_success(void)
{
    return UCS_OK;
}
