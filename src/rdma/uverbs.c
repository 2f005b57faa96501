/* SPDX-License-Identifier: BSD-3-Clause */
#include "rdma/uverbs.h"

#include "base/bits.h"

#include <errno.h>
#include <fcntl.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_DRIVER_ID     63
#define NO_SUCH_OBJECT    0x0fff
#define WRITE_ATTRIBUTES  5
#define ATTRIBUTES_LENGTH (WRITE_ATTRIBUTES * sizeof(struct ib_uverbs_attr))

typedef union {
    struct ib_uverbs_ioctl_hdr header;
    char bytes[sizeof(struct ib_uverbs_ioctl_hdr) + ATTRIBUTES_LENGTH];
} ioctl_request_t;

unsigned chime_uverbs_find_driver(int fd)
{
    /* The kernel checks the driver before it looks for the object, and says which was wrong. */
    for (unsigned driver = 1; driver <= MAX_DRIVER_ID; ++driver) {
        struct ib_uverbs_ioctl_hdr header = {
            .length = sizeof(header), .object_id = NO_SUCH_OBJECT, .driver_id = driver};

        if (ioctl(fd, RDMA_VERBS_IOCTL, &header) != 0 && errno == EPROTONOSUPPORT) {
            return driver;
        }
    }
    return RDMA_DRIVER_UNKNOWN;
}

static void add_attribute(ioctl_request_t *request, uint16_t id, uint64_t data, size_t size)
{
    if (size != 0) {
        request->header.attrs[request->header.num_attrs++] = (struct ib_uverbs_attr){
            .attr_id = id, .len = size, .flags = UVERBS_ATTR_F_MANDATORY, .data = data};
        request->header.length += sizeof(struct ib_uverbs_attr);
    }
}

static void add_part(ioctl_request_t *request, uint16_t in, uint16_t out, const chime_udata_t *part)
{
    uint64_t data = (uintptr_t)part->request;

    /* An input that fits the pointer's place travels there. */
    if (part->request_size != 0 && part->request_size <= sizeof(data)) {
        data = 0;
        memcpy(&data, part->request, part->request_size);
    }
    add_attribute(request, in, data, part->request_size);

    /* An older kernel leaves the newer fields alone. */
    if (part->reply_size != 0) {
        memset(part->reply, 0, part->reply_size);
    }
    add_attribute(request, out, (uintptr_t)part->reply, part->reply_size);
}

int chime_uverbs_command(const chime_uverbs_t *uverbs, unsigned command, const chime_udata_t *core,
                         const chime_udata_t *udata)
{
    ioctl_request_t request = {.header = {.length = sizeof(request.header),
                                          .object_id = UVERBS_OBJECT_DEVICE,
                                          .method_id = UVERBS_METHOD_INVOKE_WRITE,
                                          .driver_id = uverbs->driver}};

    add_attribute(&request, UVERBS_ATTR_WRITE_CMD, command, sizeof(uint64_t));
    add_part(&request, UVERBS_ATTR_CORE_IN, UVERBS_ATTR_CORE_OUT, core);
    if (udata != NULL) {
        add_part(&request, UVERBS_ATTR_UHW_IN, UVERBS_ATTR_UHW_OUT, udata);
    }
    return ioctl(uverbs->fd, RDMA_VERBS_IOCTL, &request) == 0 ? 0 : errno;
}

int chime_uverbs_open(chime_uverbs_t *uverbs, const chime_device_t *device,
                      const chime_udata_t *udata)
{
    char path[sizeof("/dev/infiniband/") + sizeof(device->uverbs_name)];
    struct ib_uverbs_get_context request = {0};
    struct ib_uverbs_get_context_resp reply;
    int error;

    snprintf(path, sizeof(path), "/dev/infiniband/%s", device->uverbs_name);
    uverbs->driver = device->driver;
    uverbs->fd = open(path, O_RDWR | O_CLOEXEC);
    if (uverbs->fd < 0) {
        return errno;
    }

    error = chime_uverbs_command(uverbs, IB_USER_VERBS_CMD_GET_CONTEXT, CHIME_UDATA(request, reply),
                                 udata);
    if (error != 0) {
        close(uverbs->fd);
        return error;
    }

    uverbs->async_fd = (int)reply.async_fd;
    fcntl(uverbs->async_fd, F_SETFL, O_NONBLOCK);
    return 0;
}

void chime_uverbs_close(chime_uverbs_t *uverbs)
{
    close(uverbs->async_fd);
    close(uverbs->fd);
}

int chime_uverbs_map(const chime_uverbs_t *uverbs, uint64_t key, size_t size, int protection,
                     chime_pages_t *pages)
{
    void *address = mmap(NULL, size, protection, MAP_SHARED, uverbs->fd, (off_t)key);

    if (address == MAP_FAILED) {
        return errno;
    }
    *pages = (chime_pages_t){.address = address, .size = chime_align_up(size, chime_page_size())};
    return 0;
}

int chime_uverbs_alloc_pd(const chime_uverbs_t *uverbs, const chime_udata_t *udata, uint32_t *pd)
{
    struct ib_uverbs_alloc_pd request = {0};
    struct ib_uverbs_alloc_pd_resp reply;
    int error = chime_uverbs_command(uverbs, IB_USER_VERBS_CMD_ALLOC_PD,
                                     CHIME_UDATA(request, reply), udata);

    *pd = reply.pd_handle;
    return error;
}

int chime_uverbs_reg_mr(const chime_uverbs_t *uverbs, uint32_t pd, void *address, size_t length,
                        unsigned access, uint64_t shift, const chime_udata_t *udata, chime_mr_t *mr)
{
    struct ib_uverbs_reg_mr request = {.start = (uintptr_t)address,
                                       .length = length,
                                       .hca_va = (uintptr_t)address + shift,
                                       .pd_handle = pd,
                                       .access_flags = access};
    struct ib_uverbs_reg_mr_resp reply;
    int error =
        chime_uverbs_command(uverbs, IB_USER_VERBS_CMD_REG_MR, CHIME_UDATA(request, reply), udata);

    *mr = (chime_mr_t){.lkey = reply.lkey, .rkey = reply.rkey, .handle = reply.mr_handle};
    return error;
}

int chime_uverbs_dereg_mr(const chime_uverbs_t *uverbs, const chime_mr_t *mr)
{
    struct ib_uverbs_dereg_mr request = {.mr_handle = mr->handle};

    return chime_uverbs_command(uverbs, IB_USER_VERBS_CMD_DEREG_MR, CHIME_UDATA_REQUEST(request),
                                NULL);
}

int chime_uverbs_create_channel(const chime_uverbs_t *uverbs, int *fd)
{
    struct ib_uverbs_create_comp_channel request = {0};
    struct ib_uverbs_create_comp_channel_resp reply;
    int error = chime_uverbs_command(uverbs, IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL,
                                     CHIME_UDATA(request, reply), NULL);

    if (error == 0) {
        *fd = (int)reply.fd;
        fcntl(*fd, F_SETFL, O_NONBLOCK);
    }
    return error;
}

int chime_uverbs_create_cq(const chime_uverbs_t *uverbs, int channel_fd, unsigned entries,
                           void *context, const chime_udata_t *udata,
                           struct ib_uverbs_create_cq_resp *reply)
{
    struct ib_uverbs_create_cq request = {
        .user_handle = (uintptr_t)context, .cqe = entries, .comp_channel = channel_fd};

    return chime_uverbs_command(uverbs, IB_USER_VERBS_CMD_CREATE_CQ, CHIME_UDATA(request, *reply),
                                udata);
}

int chime_uverbs_destroy_cq(const chime_uverbs_t *uverbs, uint32_t cq)
{
    struct ib_uverbs_destroy_cq request = {.cq_handle = cq};
    struct ib_uverbs_destroy_cq_resp reply;

    return chime_uverbs_command(uverbs, IB_USER_VERBS_CMD_DESTROY_CQ, CHIME_UDATA(request, reply),
                                NULL);
}

int chime_uverbs_create_qp(const chime_uverbs_t *uverbs, uint32_t pd, uint32_t cq,
                           enum ibv_qp_type type, const struct ibv_qp_cap *cap, void *context,
                           const chime_udata_t *udata, struct ib_uverbs_create_qp_resp *reply)
{
    struct ib_uverbs_create_qp request = {.user_handle = (uintptr_t)context,
                                          .pd_handle = pd,
                                          .send_cq_handle = cq,
                                          .recv_cq_handle = cq,
                                          .max_send_wr = cap->max_send_wr,
                                          .max_recv_wr = cap->max_recv_wr,
                                          .max_send_sge = cap->max_send_sge,
                                          .max_recv_sge = cap->max_recv_sge,
                                          .max_inline_data = cap->max_inline_data,
                                          .qp_type = type};

    return chime_uverbs_command(uverbs, IB_USER_VERBS_CMD_CREATE_QP, CHIME_UDATA(request, *reply),
                                udata);
}

static struct ib_uverbs_qp_dest destination_of(const struct ibv_ah_attr *av)
{
    struct ib_uverbs_qp_dest destination = {.flow_label = av->grh.flow_label,
                                            .dlid = av->dlid,
                                            .sgid_index = av->grh.sgid_index,
                                            .hop_limit = av->grh.hop_limit,
                                            .traffic_class = av->grh.traffic_class,
                                            .sl = av->sl,
                                            .src_path_bits = av->src_path_bits,
                                            .static_rate = av->static_rate,
                                            .is_global = av->is_global,
                                            .port_num = av->port_num};

    memcpy(destination.dgid, &av->grh.dgid, sizeof(destination.dgid));
    return destination;
}

int chime_uverbs_modify_qp(const chime_uverbs_t *uverbs, uint32_t qp,
                           const struct ibv_qp_attr *attr, int mask, const chime_udata_t *udata)
{
/* Older kernels read some fields whatever the mask says, so the others must be zero. */
#define IF_SET(bit, field) .field = (mask & IBV_QP_##bit) ? attr->field : 0
    struct ib_uverbs_ex_modify_qp request = {
        .base = {.qp_handle = qp,
                 .attr_mask = mask,
                 IF_SET(STATE, qp_state),
                 IF_SET(CUR_STATE, cur_qp_state),
                 IF_SET(ACCESS_FLAGS, qp_access_flags),
                 IF_SET(PKEY_INDEX, pkey_index),
                 IF_SET(PORT, port_num),
                 IF_SET(QKEY, qkey),
                 IF_SET(PATH_MTU, path_mtu),
                 IF_SET(TIMEOUT, timeout),
                 IF_SET(RETRY_CNT, retry_cnt),
                 IF_SET(RNR_RETRY, rnr_retry),
                 IF_SET(RQ_PSN, rq_psn),
                 IF_SET(MAX_QP_RD_ATOMIC, max_rd_atomic),
                 IF_SET(MIN_RNR_TIMER, min_rnr_timer),
                 IF_SET(SQ_PSN, sq_psn),
                 IF_SET(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
                 IF_SET(DEST_QPN, dest_qp_num)}};
#undef IF_SET
    struct ib_uverbs_ex_modify_qp_resp reply;

    if (mask & IBV_QP_AV) {
        request.base.dest = destination_of(&attr->ah_attr);
    }
    if (udata == NULL) {
        return chime_uverbs_command(uverbs, IB_USER_VERBS_CMD_MODIFY_QP,
                                    CHIME_UDATA_REQUEST(request.base), NULL);
    }
    return chime_uverbs_command(uverbs,
                                IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_MODIFY_QP,
                                CHIME_UDATA(request, reply), udata);
}

int chime_uverbs_destroy_qp(const chime_uverbs_t *uverbs, uint32_t qp)
{
    struct ib_uverbs_destroy_qp request = {.qp_handle = qp};
    struct ib_uverbs_destroy_qp_resp reply;

    return chime_uverbs_command(uverbs, IB_USER_VERBS_CMD_DESTROY_QP, CHIME_UDATA(request, reply),
                                NULL);
}

int chime_uverbs_create_ah(const chime_uverbs_t *uverbs, uint32_t pd, const struct ibv_ah_attr *av,
                           const chime_udata_t *udata, uint32_t *ah)
{
    const struct ib_uverbs_qp_dest destination = destination_of(av);
    struct ib_uverbs_create_ah request = {
        .pd_handle = pd,
        .attr = {.grh = {.flow_label = destination.flow_label,
                         .sgid_index = destination.sgid_index,
                         .hop_limit = destination.hop_limit,
                         .traffic_class = destination.traffic_class},
                 .sl = destination.sl,
                 .is_global = destination.is_global,
                 .port_num = destination.port_num}};
    struct ib_uverbs_create_ah_resp reply;
    int error;

    memcpy(request.attr.grh.dgid, destination.dgid, sizeof(destination.dgid));
    error = chime_uverbs_command(uverbs, IB_USER_VERBS_CMD_CREATE_AH, CHIME_UDATA(request, reply),
                                 udata);
    *ah = reply.ah_handle;
    return error;
}

int chime_uverbs_destroy_ah(const chime_uverbs_t *uverbs, uint32_t ah)
{
    struct ib_uverbs_destroy_ah request = {.ah_handle = ah};

    return chime_uverbs_command(uverbs, IB_USER_VERBS_CMD_DESTROY_AH, CHIME_UDATA_REQUEST(request),
                                NULL);
}
