/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a back end provides: a data path (chime_data_path_t), compiled into the protocol code, and
 * set-up (chime_nic_ops_t), called through control.h. Functions that return int give 0 or an errno.
 *
 * Threads. A CQ and its QPs belong to one polling thread, which alone posts and polls. Set-up
 * runs on any thread, and a QP's creator may post to it until it hands the QP over. So a post
 * writes all of its own state before its doorbell, and what a back end shares between CQs it
 * guards itself.
 *
 * Errors. A back end reports that a QP failed, any number of times, and flushes nothing: the
 * caller stops the QP and completes what was outstanding.
 */
#ifndef CHIME_NIC_NIC_H
#define CHIME_NIC_NIC_H

#include "base/copy.h"
#include "rdma/uverbs.h"

#include <pthread.h>
#include <ucs/datastruct/list.h>

#define CHIME_MAX_SGE    6
#define CHIME_MAX_INLINE 256
#define CHIME_QP_KEYS    4

typedef struct chime_nic chime_nic_t;
typedef struct chime_cq chime_cq_t;
typedef struct chime_qp chime_qp_t;

typedef enum {
    CHIME_WR_SEND,
    CHIME_WR_WRITE,
    CHIME_WR_READ,         /* one SGE */
    CHIME_WR_FETCH_ADD,    /* one SGE of 8 bytes */
    CHIME_WR_COMPARE_SWAP, /* likewise */
} chime_opcode_t;

enum {
    CHIME_WR_SIGNAL = 1 << 0, /* a poll must report it; it may report others too */
    CHIME_WR_FENCE = 1 << 1,  /* starts after earlier reads and atomics are complete */
    CHIME_WR_MORE = 1 << 2,   /* no doorbell: a later post or send_ring() gives it */
};

typedef struct {
    chime_opcode_t opcode;
    unsigned flags;
    uint64_t remote_address;
    uint32_t rkey;
    uint64_t operand; /* what an atomic adds or swaps in */
    uint64_t compare;
} chime_wr_t;

/* Inline data: up to two words from registers, then bytes from memory. */
typedef struct {
    unsigned word_count; /* a constant wherever speed matters */
    uint64_t words[2];
    const void *bytes;
    unsigned byte_count;
} chime_inline_t;

CHIME_INLINE unsigned chime_inline_length(const chime_inline_t *data)
{
    return data->word_count * sizeof(uint64_t) + data->byte_count;
}

CHIME_INLINE void chime_inline_copy(char *to, const chime_inline_t *data)
{
    for (unsigned i = 0; i < data->word_count; ++i, to += sizeof(uint64_t)) {
        chime_store64(to, data->words[i]);
    }
    chime_copy_short(to, data->bytes, data->byte_count);
}

typedef enum {
    CHIME_CQE_NONE,     /* the CQ is empty */
    CHIME_CQE_SENT,     /* qp->sends_done may have grown */
    CHIME_CQE_RECEIVED, /* the QP's oldest posted receive is filled */
    CHIME_CQE_FAILED,
} chime_cqe_kind_t;

typedef struct {
    chime_qp_t *qp;
    uint32_t length;           /* RECEIVED */
    enum ibv_wc_status status; /* FAILED */
    uint32_t vendor_status;    /* FAILED: the device's own code */
} chime_cqe_t;

/*
 * No post can fail or find a ring full. The caller keeps within the depths that it asked for,
 * and a back end sizes its rings for that many of its largest WQEs.
 */
typedef struct {
    /* True if every QP takes at least 64 bytes inline, false if some may take less. */
    bool always_inlines;

    /* At most qp->max_inline bytes, for SEND and WRITE. NULL if there is no inline data. */
    void (*post_inline)(chime_qp_t *qp, const chime_wr_t *wr, const chime_inline_t *data);

    /* 1 to caps.max_sge entries, none of them empty. */
    void (*post_gather)(chime_qp_t *qp, const chime_wr_t *wr, const struct ibv_sge *sges,
                        unsigned count);

    /* One doorbell for what was posted with CHIME_WR_MORE, if it has had none. */
    void (*send_ring)(chime_qp_t *qp);

    /* The device is sure to know of a receive only after recv_ring(). */
    void (*post_recv)(chime_qp_t *qp, void *buffer, uint32_t length, uint32_t lkey);
    void (*recv_ring)(chime_qp_t *qp);

    /* A round of polling is poll_begin(), poll() until NONE or enough, and poll_end() if any. */
    void (*poll_begin)(chime_cq_t *cq);
    bool (*is_empty)(chime_cq_t *cq); /* a cheap look after poll_begin(); may be NULL */
    chime_cqe_kind_t (*poll)(chime_cq_t *cq, chime_cqe_t *cqe);
    void (*poll_end)(chime_cq_t *cq);
} chime_data_path_t;

typedef enum {
    CHIME_PUSH_AUTO, /* wherever the driver's grant can be trusted */
    CHIME_PUSH_ON,   /* wherever the driver seems to grant it */
    CHIME_PUSH_OFF,
} chime_push_t;

typedef struct {
    unsigned max_sge;
    unsigned max_send_depth;
    unsigned
        usual_send_depth; /* with which a peer with the small ring pins at most 64 KiB; 0 for 128 */
    unsigned max_recv_depth;
    unsigned max_cq_entries; /* as cq_create() counts them */
    unsigned max_reads_out;
    unsigned max_reads_in;
    size_t max_message;
    bool atomics;
    bool push; /* some QP may get a push path */
    /* A WQE that waits for READs also holds up the answers to the peer's. Every READ is reported.
     */
    bool waits_block_answers;
} chime_nic_caps_t;

typedef struct {
    int fd; /* readable when an armed CQ has had its event */
    struct ibv_comp_channel *verbs;
} chime_channel_t;

typedef struct {
    uint8_t port;
    unsigned send_depth; /* WQEs: a power of two, or caps.usual_send_depth */
    unsigned recv_depth; /* a power of two */
    bool datagrams;      /* UD, on a back end that has chime_datagram_ops_t */
} chime_qp_attr_t;

typedef struct {
    enum ibv_event_type type;
    void *object; /* the chime_qp_t or chime_cq_t, for their events */
    uint8_t port; /* for a port's events */
} chime_async_event_t;

/* A UD receive begins with this much room for the packet's headers, which its length includes. */
#define CHIME_GRH_SIZE 40U

typedef struct {
    struct ibv_ah_attr av;
    uintptr_t handle;
    uint32_t number; /* by which a WQE names it */
    unsigned users;
} chime_ah_t;

typedef struct {
    chime_ah_t *ah;
    uint32_t qp_number;
    uint32_t qkey;
} chime_destination_t;

/* All else on a UD QP is as on a connected one. */
typedef struct {
    int (*ah_create)(chime_nic_t *nic, chime_ah_t *ah); /* from its av */
    int (*ah_destroy)(chime_nic_t *nic, const chime_ah_t *ah);
    /* At most the port's MTU. `flags` may have SIGNAL and MORE. */
    void (*post)(chime_qp_t *qp, const chime_destination_t *to, const struct ibv_sge *sge,
                 unsigned flags);
} chime_datagram_ops_t;

typedef struct {
    const char *name;
    unsigned driver; /* an rdma_driver_id, or RDMA_DRIVER_UNKNOWN for any */
    int abi_version;
    const chime_data_path_t *data_path;
    const chime_datagram_ops_t *datagrams; /* NULL if user space can send none */

    /* The back end's own structs, which begin with ours. They are given zeroed and aligned. */
    size_t nic_size;
    size_t cq_size;
    size_t qp_size;

    /* Mends what the device reports, before any back end opens it, `verbs` too. May be NULL. */
    void (*correct_caps)(chime_nic_caps_t *caps);

    /*
     * Gets a context and a PD, sets async_fd, and corrects the caps, which come filled from what
     * the device reports. EPROTONOSUPPORT says that the hardware revision is unknown.
     */
    int (*open)(chime_nic_t *nic);
    void (*close)(chime_nic_t *nic);
    bool (*next_async_event)(chime_nic_t *nic, chime_async_event_t *event);

    /* To the device, the region's addresses are higher by `shift`, which is whole pages. */
    int (*mr_register)(chime_nic_t *nic, void *address, size_t length, unsigned access,
                       uint64_t shift, chime_mr_t *mr);
    int (*mr_deregister)(chime_nic_t *nic, const chime_mr_t *mr);

    int (*channel_create)(chime_nic_t *nic, chime_channel_t *channel);
    void (*channel_destroy)(chime_channel_t *channel);
    chime_cq_t *(*channel_next)(chime_channel_t *channel); /* takes one event, or gives NULL */

    /* Has room for a completion of each of `entries` WQEs and receives. */
    int (*cq_create)(chime_cq_t *cq, chime_channel_t *channel, unsigned entries);
    void (*cq_destroy)(chime_cq_t *cq);
    /*
     * Asks for one event. Returns false if completions may be waiting that will raise none. A poll
     * need not find them while a QP is being stopped, so the caller sleeps only after a true.
     */
    bool (*cq_arm)(chime_cq_t *cq);

    /* Sets number, keys and max_inline. */
    int (*qp_create)(chime_qp_t *qp, const chime_qp_attr_t *attr);
    int (*qp_modify)(chime_qp_t *qp, const struct ibv_qp_attr *attr, int mask);
    /*
     * Destroys the device's QP. Its completions may still be polled, and ring no doorbell of it.
     * No poll waits for it. One may find NONE meanwhile, but not ahead of any completion of a QP
     * that is stopped already.
     */
    void (*qp_stop)(chime_qp_t *qp);
    void (*qp_free)(chime_qp_t *qp);
} chime_nic_ops_t;

struct chime_nic {
    const chime_nic_ops_t *ops;
    chime_device_t device;
    chime_push_t push;
    chime_nic_caps_t caps;
    int async_fd;

    pthread_mutex_t lock; /* keeps a QP from being freed while its event is handled */
    ucs_list_link_t qps;

    /* Set by a back end if a CQE left in one CQ would be taken for a new QP's on another. */
    bool numbers_span_cqs;
    ucs_list_link_t stopped_qps; /* not yet freed; kept only then */
    void *ahs;                   /* a tsearch() tree, under the same lock */
    int ah_count;
};

CHIME_INLINE bool chime_nic_is_direct(const chime_nic_t *nic)
{
    return nic->ops->driver != RDMA_DRIVER_UNKNOWN;
}

struct chime_cq {
    /* The last answer of chime_cq_find_qp(). */
    uint64_t cached_key;
    chime_qp_t *cached_qp;

    void *owner;
    chime_nic_t *nic;
    struct chime_qp_table *table;
};

struct chime_qp {
    /* Counted in work requests, by the back end. */
    uint32_t sends_posted;
    uint32_t sends_done;
    uint32_t max_inline;

    /* A WQE to an empty send queue is pushed, so the caller signals it, to see it empty again. */
    bool pushes;

    void *owner;
    chime_cq_t *cq;
    uint32_t number;
    uint8_t port;

    /* By which its completions name it. */
    unsigned key_count;
    uint32_t keys[CHIME_QP_KEYS];

    /* Called on any thread when the device reports the QP, its CQ or its port as lost. */
    void (*on_fault)(chime_qp_t *qp, enum ibv_event_type type);
    bool stopping; /* under the NIC's lock: on_fault is called no more */
    ucs_list_link_t in_nic;
    ucs_list_link_t in_arrivals;
};

#endif
