/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The kernel's uverbs commands, on a device file of our own. Functions that return int give 0
 * or an errno. Each takes the driver's part of the request and reply as a chime_udata_t, or NULL.
 */
#ifndef CHIME_RDMA_UVERBS_H
#define CHIME_RDMA_UVERBS_H

#include "base/pages.h"
#include "rdma/device.h"

#include <rdma/ib_user_verbs.h>

typedef struct {
    int fd;
    int async_fd; /* non-blocking */
    unsigned driver;
} chime_uverbs_t;

typedef struct {
    const void *request;
    size_t request_size;
    void *reply;
    size_t reply_size;
} chime_udata_t;

#define CHIME_UDATA(request, reply)                                                                \
    (&(const chime_udata_t){&(request), sizeof(request), &(reply), sizeof(reply)})
#define CHIME_UDATA_REQUEST(request) (&(const chime_udata_t){&(request), sizeof(request), NULL, 0})
#define CHIME_UDATA_REPLY(reply)     (&(const chime_udata_t){NULL, 0, &(reply), sizeof(reply)})

typedef struct {
    uint32_t lkey;
    uint32_t rkey;
    uintptr_t handle;
} chime_mr_t;

/* The rdma_driver_id behind an open uverbs file. */
unsigned chime_uverbs_find_driver(int fd);

/* Opens the device and gets its context. */
int chime_uverbs_open(chime_uverbs_t *uverbs, const chime_device_t *device,
                      const chime_udata_t *udata);

/* The kernel destroys whatever the context still holds. */
void chime_uverbs_close(chime_uverbs_t *uverbs);

/* Any command of the write() numbering, for those that have no function here. */
int chime_uverbs_command(const chime_uverbs_t *uverbs, unsigned command, const chime_udata_t *core,
                         const chime_udata_t *udata);

/* Maps what the driver offers under `key`. chime_pages_free() unmaps it. */
int chime_uverbs_map(const chime_uverbs_t *uverbs, uint64_t key, size_t size, int protection,
                     chime_pages_t *pages);

int chime_uverbs_alloc_pd(const chime_uverbs_t *uverbs, const chime_udata_t *udata, uint32_t *pd);

int chime_uverbs_reg_mr(const chime_uverbs_t *uverbs, uint32_t pd, void *address, size_t length,
                        unsigned access, uint64_t shift, const chime_udata_t *udata,
                        chime_mr_t *mr);

int chime_uverbs_dereg_mr(const chime_uverbs_t *uverbs, const chime_mr_t *mr);

/* The descriptor is non-blocking. */
int chime_uverbs_create_channel(const chime_uverbs_t *uverbs, int *fd);

/* `context` comes back in the CQ's events. */
int chime_uverbs_create_cq(const chime_uverbs_t *uverbs, int channel_fd, unsigned entries,
                           void *context, const chime_udata_t *udata,
                           struct ib_uverbs_create_cq_resp *reply);

int chime_uverbs_destroy_cq(const chime_uverbs_t *uverbs, uint32_t cq);

/* `context` comes back in the QP's events. */
int chime_uverbs_create_qp(const chime_uverbs_t *uverbs, uint32_t pd, uint32_t cq,
                           enum ibv_qp_type type, const struct ibv_qp_cap *cap, void *context,
                           const chime_udata_t *udata, struct ib_uverbs_create_qp_resp *reply);

/* Uses the extended command when there is a driver's part. */
int chime_uverbs_modify_qp(const chime_uverbs_t *uverbs, uint32_t qp,
                           const struct ibv_qp_attr *attr, int mask, const chime_udata_t *udata);

int chime_uverbs_destroy_qp(const chime_uverbs_t *uverbs, uint32_t qp);

int chime_uverbs_create_ah(const chime_uverbs_t *uverbs, uint32_t pd, const struct ibv_ah_attr *av,
                           const chime_udata_t *udata, uint32_t *ah);

int chime_uverbs_destroy_ah(const chime_uverbs_t *uverbs, uint32_t ah);

#endif
