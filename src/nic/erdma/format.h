/* SPDX-License-Identifier: BSD-3-Clause */
/* What an erdma device reads and writes. Little-endian unless marked. */
#ifndef CHIME_NIC_ERDMA_FORMAT_H
#define CHIME_NIC_ERDMA_FORMAT_H

#include "base/bits.h"

#include <linux/types.h>

#define ERDMA_PAGE_SIZE  4096 /* the device's, whatever the host's is */
#define ERDMA_UNIT       32   /* of the send queue */
#define ERDMA_MAX_UNITS  4    /* in a WQE */
#define ERDMA_MAX_INLINE 96
#define ERDMA_MAX_SGE    6
#define ERDMA_MIN_CQES   64

enum {
    ERDMA_OP_WRITE = 0,
    ERDMA_OP_READ = 1,
    ERDMA_OP_SEND = 2,
    ERDMA_OP_COMPARE_SWAP = 17,
    ERDMA_OP_FETCH_ADD = 18,
};

/* A WQE's header. The send doorbell is the QPN and the index alone. */
#define ERDMA_WQE_COUNT      CHIME_BITS(63, 56) /* of SGEs, or of inline bytes */
#define ERDMA_WQE_MORE_UNITS CHIME_BITS(54, 52)
#define ERDMA_WQE_QPN        CHIME_BITS(51, 32)
#define ERDMA_WQE_OPCODE     CHIME_BITS(31, 27)
#define ERDMA_WQE_DIRECT     CHIME_BIT(26)
#define ERDMA_WQE_INLINE     CHIME_BIT(25)
#define ERDMA_WQE_FENCE      CHIME_BIT(24)
#define ERDMA_WQE_SIGNAL     CHIME_BIT(22)
#define ERDMA_WQE_END_INDEX  CHIME_BITS(15, 0) /* the unit after the WQE */

typedef struct {
    __le64 address;
    __le32 length;
    __le32 key;
} erdma_sge_t;
CHIME_ASSERT_SIZE(erdma_sge_t, 16);
CHIME_ASSERT_OFFSET(erdma_sge_t, key, 12);

/* A WQE's first unit. A SEND's SGEs or data start at `key`, the others' in the next unit. */
typedef struct {
    __le64 header;
    __be32 immediate;
    __le32 length;
    union {
        struct { /* where the data goes: remote for a WRITE, local for a READ */
            __le32 key;
            __le32 address_low;
            __le32 address_high;
            __le32 reserved;
        } sink;
        struct {
            __le64 operand;
            __le64 compare;
        } atomic;
    };
} erdma_wqe_t;
CHIME_ASSERT_SIZE(erdma_wqe_t, ERDMA_UNIT);
CHIME_ASSERT_OFFSET(erdma_wqe_t, length, 12);
CHIME_ASSERT_OFFSET(erdma_wqe_t, sink.address_low, 20);
CHIME_ASSERT_OFFSET(erdma_wqe_t, atomic.compare, 24);

#define ERDMA_SEND_HEAD_SIZE 16

/* A receive's header, which is its doorbell too. */
#define ERDMA_RQE_QPN       CHIME_BITS(63, 32)
#define ERDMA_RQE_END_INDEX CHIME_BITS(15, 0)

typedef struct {
    __le64 header;
    __le64 reserved;
    erdma_sge_t buffer;
} erdma_rqe_t;
CHIME_ASSERT_SIZE(erdma_rqe_t, 32);
CHIME_ASSERT_OFFSET(erdma_rqe_t, buffer, 16);

/* The header is big-endian, so its fields are given as the bytes that they are. */
typedef struct {
    uint8_t owner;
    uint8_t opcode;
    uint8_t queue;
    uint8_t syndrome;
    __be32 index; /* the WQE's first unit */
    __be32 qpn;
    __le32 immediate;
    __be32 length;
    __be32 reserved[3];
} erdma_cqe_t;
CHIME_ASSERT_SIZE(erdma_cqe_t, 32);
CHIME_ASSERT_OFFSET(erdma_cqe_t, syndrome, 3);
CHIME_ASSERT_OFFSET(erdma_cqe_t, qpn, 8);
CHIME_ASSERT_OFFSET(erdma_cqe_t, length, 16);

#define ERDMA_CQE_OWNER      0x80 /* set on the first lap, then alternating */
#define ERDMA_CQE_SEND_QUEUE 0

#define ERDMA_CQ_DOORBELL_ARM_COUNT   CHIME_BITS(63, 56)
#define ERDMA_CQ_DOORBELL_CQN         CHIME_BITS(55, 32)
#define ERDMA_CQ_DOORBELL_ARM         CHIME_BIT(31)
#define ERDMA_CQ_DOORBELL_EVENT_COUNT CHIME_BITS(29, 28)
#define ERDMA_CQ_DOORBELL_INDEX       CHIME_BITS(23, 0)

/* Each doorbell page is divided into slots of this size, chosen by the queue's number. */
#define ERDMA_SEND_SLOT_SIZE 128
#define ERDMA_RECV_SLOT_SIZE 32
#define ERDMA_CQ_SLOT_SIZE   8

/*
 * How much of the send doorbell page is the context's own. Of its own slots the first is for any
 * QP's doorbells, and each other can take one QP's direct WQEs. Mainline Linux always says PAGE.
 */
enum {
    ERDMA_SEND_DOORBELL_PAGE,
    ERDMA_SEND_DOORBELL_ENTRY,
    ERDMA_SEND_DOORBELL_SHARED,
};
#define ERDMA_SLOTS_PER_ENTRY 2

/* The last value of each doorbell, from which the device recovers one that it dropped. */
typedef struct {
    __le64 send;
    __le64 recv;
} erdma_qp_record_t;
CHIME_ASSERT_SIZE(erdma_qp_record_t, 16);
CHIME_ASSERT_OFFSET(erdma_qp_record_t, recv, 8);

#endif
