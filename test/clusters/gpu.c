/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Sends between buffers of a pretended GPU. Its memory faults when the host or a NIC touches it,
 * and only its own UCT transport can copy it. So data arrives only if UCP stages it. That
 * transport takes its name from the argument.
 */
#include "../../uct/compat/private.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#if UCX_SINCE(22)

#define LARGEST  (4UL << 20)
#define GPU_SIZE (2 * LARGEST)
#define GPU_TYPE UCS_MEMORY_TYPE_CUDA

static char *gpu, *backing;

static bool on_gpu(const void *address)
{
    return (uintptr_t)address - (uintptr_t)gpu < GPU_SIZE;
}

static void *reach(const void *address)
{
    return on_gpu(address) ? backing + ((const char *)address - gpu) : (void *)address;
}

static ucs_status_t succeed(void)
{
    return UCS_OK;
}

static ucs_status_t get_address(uct_iface_h iface, uct_iface_addr_t *address)
{
    memcpy(address, &(uintptr_t){(uintptr_t)iface}, sizeof(uintptr_t));
    return UCS_OK;
}

/* Like cuda_copy, it reaches only itself. */
static int is_reachable(uct_iface_h iface, const ucx_reachable_params_t *params)
{
    return params->iface_addr != NULL &&
           memcmp(params->iface_addr, &(uintptr_t){(uintptr_t)iface}, sizeof(uintptr_t)) == 0;
}

static ucs_status_t put_short(uct_ep_h ep, const void *from, unsigned length, uint64_t to,
                              uct_rkey_t rkey)
{
    memcpy(reach((void *)to), reach(from), length);
    return UCS_OK;
}

static ucs_status_t get_short(uct_ep_h ep, void *to, unsigned length, uint64_t from,
                              uct_rkey_t rkey)
{
    return put_short(ep, (void *)from, length, (uintptr_t)to, rkey);
}

static ucs_status_t put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t count, uint64_t to,
                              uct_rkey_t rkey, uct_completion_t *completion)
{
    return put_short(ep, iov->buffer, iov->length, to, rkey);
}

static ucs_status_t get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t count, uint64_t from,
                              uct_rkey_t rkey, uct_completion_t *completion)
{
    return get_short(ep, iov->buffer, iov->length, from, rkey);
}

static ucs_status_t ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    *ep_p = calloc(1, sizeof(**ep_p));
    (*ep_p)->iface = params->iface;
    return UCS_OK;
}

static ucs_status_t iface_query(uct_iface_h iface, uct_iface_attr_t *attr)
{
    *attr = (uct_iface_attr_t){
        .cap.flags = UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_PUT_SHORT |
                     UCT_IFACE_FLAG_GET_SHORT | UCT_IFACE_FLAG_PUT_ZCOPY |
                     UCT_IFACE_FLAG_GET_ZCOPY | UCT_IFACE_FLAG_PENDING,
        .cap.put = {.max_short = UINT32_MAX,
                    .max_zcopy = SIZE_MAX,
                    .opt_zcopy_align = 1,
                    .align_mtu = 1,
                    .max_iov = 1},
        .cap.get = {.max_short = UINT32_MAX,
                    .max_zcopy = SIZE_MAX,
                    .opt_zcopy_align = 1,
                    .align_mtu = 1,
                    .max_iov = 1},
        .iface_addr_len = sizeof(uintptr_t),
        .bandwidth.shared = 1e10,
        .latency.c = 8e-6,
        .max_num_eps = SIZE_MAX,
        .dev_num_paths = 1,
        .ctl_device = UCS_SYS_DEVICE_ID_UNKNOWN,
    };
    return UCS_OK;
}

/* Returns `slots`, in which all that are empty now succeed and do nothing. */
static void *filled(void *slots, size_t size)
{
    for (size_t i = 0; i < size / sizeof(ucx_slot_t); ++i) {
        if (((ucx_slot_t *)slots)[i] == NULL) {
            ((ucx_slot_t *)slots)[i] = (ucx_slot_t)succeed;
        }
    }
    return slots;
}

ucs_status_t uct_iface_base_query_v2(uct_iface_h iface, void *attr);

static ucs_status_t iface_open(uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                               const uct_iface_config_t *config, uct_iface_h *iface_p)
{
    enum {
        QUERY,
        ESTIMATE,
        IS_REACHABLE = 6,
        SLOTS = 10
    };
    static ucx_slot_t internal[SLOTS] = {[QUERY] = (ucx_slot_t)uct_iface_base_query_v2,
                                         [ESTIMATE] = (ucx_slot_t)uct_base_iface_estimate_perf,
                                         [IS_REACHABLE] = (ucx_slot_t)is_reachable};
    ucx_base_iface_t *iface = calloc(1, sizeof(*iface));

    iface->super.ops = (uct_iface_ops_t){.ep_put_short = put_short,
                                         .ep_get_short = get_short,
                                         .ep_put_zcopy = put_zcopy,
                                         .ep_get_zcopy = get_zcopy,
                                         .ep_create = ep_create,
                                         .iface_get_address = get_address,
                                         .iface_query = iface_query};
    filled(&iface->super.ops, sizeof(iface->super.ops));
    iface->internal_ops = filled(internal, sizeof(internal));
    iface->md = md;
    iface->worker = worker;
    *iface_p = &iface->super;
    return UCS_OK;
}

static ucs_status_t md_query(uct_md_h md, ucx_native_md_attr_t *attr)
{
    *attr = (ucx_native_md_attr_t){.field_mask = attr->field_mask,
                                   .detect_mem_types = CHIME_BIT(GPU_TYPE),
                                   .access_mem_types =
                                       CHIME_BIT(GPU_TYPE) | CHIME_BIT(UCS_MEMORY_TYPE_HOST),
                                   .reg_alignment = 1};
    return UCS_OK;
}

static ucs_status_t mem_query(uct_md_h md, const void *address, size_t length,
                              uct_md_mem_attr_t *attr)
{
    if (!on_gpu(address)) {
        return UCS_ERR_INVALID_ADDR;
    }
    attr->mem_type = GPU_TYPE;
    attr->sys_dev = UCS_SYS_DEVICE_ID_UNKNOWN;
    attr->base_address = gpu;
    attr->alloc_length = GPU_SIZE;
    return UCS_OK;
}

static ucs_status_t md_open(uct_component_h component, const char *name,
                            const uct_md_config_t *config, uct_md_h *md_p)
{
    enum {
        QUERY = 1,
        MEM_QUERY = 7,
        SLOTS = 12
    };
    static ucx_slot_t ops[SLOTS] = {
        [QUERY] = (ucx_slot_t)md_query, [MEM_QUERY] = (ucx_slot_t)mem_query};
    static struct uct_md md;

    md = (struct uct_md){.ops = filled(ops, sizeof(ops)), .component = component};
    *md_p = &md;
    return UCS_OK;
}

static ucs_status_t list_mds(uct_component_h component, uct_md_resource_desc_t **mds_p,
                             unsigned *count_p)
{
    *mds_p = malloc(sizeof(**mds_p));
    **mds_p = (uct_md_resource_desc_t){"gpu"};
    *count_p = 1;
    return UCS_OK;
}

static ucs_status_t list_devices(uct_md_h md, ucx_tl_device_t **devices_p, unsigned *count_p)
{
    *devices_p = malloc(sizeof(**devices_p));
    **devices_p = (ucx_tl_device_t){"gpu", UCT_DEVICE_TYPE_ACC, UCS_SYS_DEVICE_ID_UNKNOWN};
    *count_p = 1;
    return UCS_OK;
}

static void plug_in_gpu(const char *name)
{
    static ucs_config_field_t no_settings[] = {{NULL}};
    static struct uct_component component = {
        .name = "gpu",
        .query_md_resources = list_mds,
        .md_open = md_open,
        .md_config = {.name = "gpu", .prefix = "GPU_", .table = no_settings, .size = 1},
        .cm_config = UCS_CONFIG_EMPTY_GLOBAL_LIST_ENTRY,
        .tl_list = UCS_LIST_INITIALIZER(&component.tl_list, &component.tl_list),
        .md_vfs_init = (void (*)(uct_md_h))(ucx_slot_t)succeed};
    static ucx_tl_t transport = {
        .query_devices = list_devices,
        .iface_open = iface_open,
        .config = {.name = "gpu", .prefix = "GPU_", .table = no_settings, .size = 1}};

    snprintf(transport.name, sizeof(transport.name), "%s", name);
    gpu = mmap(NULL, GPU_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    backing = malloc(GPU_SIZE);
    uct_component_register(&component);
    uct_tl_register(&component, &transport);
}

static void check(ucs_status_t status, const char *what)
{
    if (status != UCS_OK) {
        errx(EXIT_FAILURE, "%s: %s", what, ucs_status_string(status));
    }
}

static void finish(ucp_worker_h workers[2], ucs_status_ptr_t request, const char *what)
{
    if (!UCS_PTR_IS_PTR(request)) {
        check(UCS_PTR_STATUS(request), what);
        return;
    }
    while (ucp_request_check_status(request) == UCS_INPROGRESS) {
        ucp_worker_progress(workers[0]);
        ucp_worker_progress(workers[1]);
    }
    check(ucp_request_check_status(request), what);
    ucp_request_free(request);
}

static void transfer(ucp_worker_h workers[2], ucp_ep_h ep, char *from, char *to, size_t size)
{
    const ucp_request_param_t plain = {0};
    ucs_status_ptr_t received;

    for (size_t i = 0; i < size; ++i) {
        ((char *)reach(from))[i] = (char)(i + i / 251 + size);
    }
    memset(reach(to), 0, size);
    received = ucp_tag_recv_nbx(workers[1], to, size, 1, UINT64_MAX, &plain);
    finish(workers, ucp_tag_send_nbx(ep, from, size, 1, &plain), "send");
    finish(workers, received, "receive");
    if (memcmp(reach(from), reach(to), size) != 0) {
        errx(EXIT_FAILURE, "wrong data in %zu bytes", size);
    }
}

int main(int argc, char **argv)
{
    const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_TAG};
    ucp_worker_attr_t peer = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    static char host[LARGEST];
    ucp_worker_h workers[2];
    ucp_context_h context;
    ucp_ep_h ep;

    plug_in_gpu(argc > 1 ? argv[1] : "gpu");
    check(ucp_init(&params, NULL, &context), "context");
    for (int i = 0; i < 2; ++i) {
        check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &workers[i]), "worker");
    }
    check(ucp_worker_query(workers[1], &peer), "address");
    check(ucp_ep_create(workers[0],
                        &(ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                           .address = peer.address},
                        &ep),
          "endpoint");

    for (size_t size = 1; size <= LARGEST; size *= 4) {
        transfer(workers, ep, gpu, gpu + LARGEST, size);
        transfer(workers, ep, gpu, host, size);
        transfer(workers, ep, host, gpu, size);
    }
    puts("GPU buffers verified");
    return EXIT_SUCCESS;
}

#else

int main(void)
{
    puts("skipped: the pretended GPU is written for UCX 1.22");
    return 77;
}

#endif
