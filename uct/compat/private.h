/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The layouts and functions of UCT that UCX does not install. Only this file and compat.c know how
 * releases differ: the rest of the plugin is written for the newest.
 */
#ifndef CHIME_UCT_PRIVATE_H
#define CHIME_UCT_PRIVATE_H

#include "link/common/state.h"

#include <ucs/async/async_fwd.h>
#include <ucs/config/parser.h>
#include <ucs/datastruct/linear_func.h>
#include <ucs/memory/rcache.h>
#include <uct/api/uct.h>
#include <uct/api/version.h>

#define UCX_SINCE(minor) (UCT_VERNO_MINOR >= (minor))

/* Before, UCP registers a rendezvous buffer anew each time, and leaves caching to the transport. */
#define UCX_CACHES_REGISTRATIONS UCX_SINCE(16)

/* Before, UCP's fence lets a put overtake an earlier one that it has emulated by messages. */
#define UCX_FENCES_EMULATED_RMA UCX_SINCE(16)

/* Before, UCX's hook loses the last argument of mremap, and MREMAP_FIXED lands anywhere. */
#define UCX_KEEPS_MREMAP_FIXED UCX_SINCE(15)
#if UCX_KEEPS_MREMAP_FIXED
#define UCX_MREMAP_DESTINATION(event) ((event)->mremap.new_address)
#else
#define UCX_MREMAP_DESTINATION(event) NULL
#endif

#if !UCX_SINCE(18)
#define UCT_IFACE_FLAG_INTER_NODE 0 /* every network device was taken to have it */
#endif

/* A setting's type has a function that adds to its help from 1.17 on. */
#if UCX_SINCE(17)
#define UCX_PARSER_WITHOUT_DOC .doc = ucs_config_doc_nop,
#else
#define UCX_PARSER_WITHOUT_DOC
#endif

/* An entry in a table of operations. */
typedef void (*ucx_slot_t)(void);

/* For slots that chime fills with a stub. */
typedef ucs_status_t (*chime_stub_t)(void);

#if UCX_SINCE(14)
typedef struct {
    uint64_t field_mask;
    uint64_t max_alloc;
    size_t max_reg;
    uint64_t flags;
    uint64_t reg_mem_types;
#if UCX_SINCE(15)
    uint64_t reg_nonblock_mem_types;
#endif
    uint64_t cache_mem_types;
#if UCX_SINCE(18)
    uint64_t gva_mem_types;
#endif
    uint64_t detect_mem_types;
    uint64_t alloc_mem_types;
    uint64_t access_mem_types;
    uint64_t dmabuf_mem_types;
    ucs_linear_func_t reg_cost;
    char component_name[UCT_COMPONENT_NAME_MAX];
    size_t rkey_packed_size;
    ucs_cpu_set_t local_cpus;
    size_t exported_mkey_packed_size;
    char global_id[256];
#if UCX_SINCE(16)
    size_t reg_alignment;
#endif
#if UCX_SINCE(22)
    uint8_t required_mem_flags;
#endif
} ucx_native_md_attr_t;
#else
typedef uct_md_attr_t ucx_native_md_attr_t;
#endif

/* What chime says of a memory domain. compat.c puts it into each release's own layout. */
typedef struct {
    uint64_t flags;
    size_t max_reg;
    uint64_t mem_types; /* that it registers and can reach */
    ucs_linear_func_t reg_cost;
    size_t rkey_packed_size;
    ucs_cpu_set_t local_cpus;
} ucx_md_attr_t;

#define UCX_MD_FLAG_INVALIDATE_RMA CHIME_BIT(11)
#define UCX_MD_FLAG_INVALIDATE_AMO CHIME_BIT(12)

#define UCX_MEM_REG_FIELD_FLAGS CHIME_BIT(0)

typedef struct {
    uint64_t field_mask;
    uint64_t flags;
} ucx_mem_reg_params_t;

#define UCX_MEM_DEREG_FIELD_MEMH       CHIME_BIT(0)
#define UCX_MEM_DEREG_FIELD_FLAGS      CHIME_BIT(1)
#define UCX_MEM_DEREG_FIELD_COMPLETION CHIME_BIT(2)
#define UCX_MEM_DEREG_FLAG_INVALIDATE  CHIME_BIT(0)

typedef struct {
    uint64_t field_mask;
    unsigned flags;
    uct_mem_h memh;
    uct_completion_t *comp;
} ucx_mem_dereg_params_t;

#define UCX_MKEY_PACK_FIELD_FLAGS      CHIME_BIT(0)
#define UCX_MKEY_PACK_FLAGS_INVALIDATE CHIME_BITS(1, 0) /* for RMA, and for atomics */

typedef struct {
    uint64_t field_mask;
    unsigned flags;
} ucx_mkey_pack_params_t;

extern const ucx_slot_t chime_md_ops[];

struct uct_md {
    const ucx_slot_t *ops;
    uct_component_h component;
};

#if UCX_SINCE(19)
ucs_status_t ucx_rkey_unpack(uct_component_h component, const void *buffer, const void *params,
                             uct_rkey_t *rkey_p, void **handle_p);
#else
ucs_status_t ucx_rkey_unpack(uct_component_h component, const void *buffer, uct_rkey_t *rkey_p,
                             void **handle_p);
#endif

typedef ucs_status_t (*ucx_rkey_compare_t)(uct_component_h component, uct_rkey_t a, uct_rkey_t b,
                                           const void *params, int *result);

struct uct_component {
    char name[UCT_COMPONENT_NAME_MAX];
    ucs_status_t (*query_md_resources)(uct_component_h component,
                                       uct_md_resource_desc_t **resources_p, unsigned *count_p);
    ucs_status_t (*md_open)(uct_component_h component, const char *name,
                            const uct_md_config_t *config, uct_md_h *md_p);
    chime_stub_t cm_open;
    __typeof__(ucx_rkey_unpack) *rkey_unpack;
    chime_stub_t rkey_ptr;
    chime_stub_t rkey_release;
#if UCX_SINCE(16)
    ucx_rkey_compare_t rkey_compare;
#endif
    ucs_config_global_list_entry_t md_config;
    ucs_config_global_list_entry_t cm_config;
    ucs_list_link_t tl_list;
    ucs_list_link_t list;
    uint64_t flags;
    void (*md_vfs_init)(uct_md_h md);
#if !UCX_SINCE(16)
    ucx_rkey_compare_t rkey_compare; /* past the end of what UCX reads */
#endif
};
CHIME_ASSERT_OFFSET(struct uct_component, list, UCX_SINCE(16) ? 200 : UCX_SINCE(15) ? 192 : 176);

typedef struct {
    char name[UCT_DEVICE_NAME_MAX];
    uct_device_type_t type;
    ucs_sys_device_t sys_device;
} ucx_tl_device_t;

typedef struct {
    char name[UCT_TL_NAME_MAX];
    ucs_status_t (*query_devices)(uct_md_h md, ucx_tl_device_t **devices_p, unsigned *count_p);
    ucs_status_t (*iface_open)(uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                               const uct_iface_config_t *config, uct_iface_h *iface_p);
    ucs_config_global_list_entry_t config;
    ucs_list_link_t list;
} ucx_tl_t;
CHIME_ASSERT_SIZE(ucx_tl_t, UCX_SINCE(15) ? 104 : 96);

#define UCX_PERF_FIELD_OPERATION          CHIME_BIT(0)
#define UCX_PERF_FIELD_SEND_POST_OVERHEAD CHIME_BIT(6)

enum {
    UCX_OP_AM_ZCOPY = 2,
    UCX_OP_PUT_ZCOPY = 5
};

/* The start of it, which is the same in every release. */
typedef struct {
    uint64_t field_mask;
    unsigned operation;
    ucs_memory_type_t memory_types[2];
    ucs_sys_device_t sys_devices[2];
    double send_pre_overhead;
    double send_post_overhead;
} ucx_perf_attr_t;

#define UCX_REACHABLE_FIELD_DEVICE_ADDR        CHIME_BIT(0)
#define UCX_REACHABLE_FIELD_IFACE_ADDR         CHIME_BIT(1)
#define UCX_REACHABLE_FIELD_INFO_STRING        CHIME_BIT(2)
#define UCX_REACHABLE_FIELD_INFO_STRING_LENGTH CHIME_BIT(3)
#define UCX_REACHABLE_FIELD_SCOPE              CHIME_BIT(4)
#define UCX_REACHABLE_FIELD_DEVICE_ADDR_LENGTH CHIME_BIT(5)
#define UCX_REACHABLE_FIELD_IFACE_ADDR_LENGTH  CHIME_BIT(6)
#define UCX_REACHABLE_SCOPE_DEVICE             0

typedef struct {
    uint64_t field_mask;
    const uct_device_addr_t *device_addr;
    const uct_iface_addr_t *iface_addr;
    char *info_string;
    size_t info_string_length;
    unsigned scope;
    size_t device_addr_length;
    size_t iface_addr_length;
} ucx_reachable_params_t;

/* Its first two mask bits are those of ucx_reachable_params_t. */
typedef struct {
    uint64_t field_mask;
    const uct_device_addr_t *device_addr;
    const uct_iface_addr_t *iface_addr;
} ucx_is_connected_params_t;

extern const ucx_slot_t chime_internal_ops[];

/* What every transport's interface begins with. */
typedef struct {
    uct_iface_t super;
    const ucx_slot_t *internal_ops;
    uct_md_h md;
    uct_worker_h worker;
    chime_handler_t handlers[CHIME_HANDLERS];
    uct_am_tracer_t tracer;
    void *tracer_arg;
    uct_error_handler_t error_handler;
    void *error_handler_arg;
    uint32_t error_handler_flags;
    uct_worker_cb_id_t progress_id;
    uint32_t progress_refcount;
    unsigned progress_flags;
    unsigned alloc_method_count;
    uct_alloc_method_t alloc_methods[UCT_ALLOC_METHOD_LAST];
    ucs_log_level_t failure_level;
    size_t max_num_eps;
    void *stats; /* in builds that keep them */
} ucx_base_iface_t;
static_assert(CHIME_HANDLERS == UCT_AM_ID_MAX, "a record's type is an active message's id");
CHIME_ASSERT_OFFSET(ucx_base_iface_t, internal_ops, 400);
CHIME_ASSERT_OFFSET(ucx_base_iface_t, tracer, 1192);
CHIME_ASSERT_OFFSET(ucx_base_iface_t, progress_id, 1228);
CHIME_ASSERT_OFFSET(ucx_base_iface_t, alloc_method_count, 1240);

void uct_component_register(uct_component_h component);
void uct_component_unregister(uct_component_h component);
void uct_tl_register(uct_component_h component, ucx_tl_t *tl);
void uct_tl_unregister(ucx_tl_t *tl);
void uct_base_iface_progress_enable(uct_iface_h iface, unsigned flags);
void uct_base_iface_progress_disable(uct_iface_h iface, unsigned flags);
ucs_status_t uct_base_iface_estimate_perf(uct_iface_h iface, void *attr);
ucs_status_t ucs_async_dispatch_handlers(int *fds, size_t count, ucs_event_set_types_t events);

/* Marks the attributes that only some releases have as not known. */
void ucx_iface_attr_init(uct_iface_attr_t *attr);

/* libucs's registration cache, with the least alignment. Fills in what only some releases have. */
ucs_status_t ucx_rcache_create(ucs_rcache_params_t params, ucs_rcache_ops_t *ops,
                               ucs_rcache_t **rcache_p);
ucs_status_t ucx_rcache_get(ucs_rcache_t *rcache, void *address, size_t length, int protection,
                            void *arg, ucs_rcache_region_t **region_p);

/* Is the UCX that has loaded us the one that these layouts describe? Logs why not. */
bool chime_ucx_matches(void);

ucs_status_t chime_stub_unsupported(void);
ucs_status_t chime_stub_success(void);

#endif
