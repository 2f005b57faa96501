/* SPDX-License-Identifier: BSD-3-Clause */
/* What a qedr device reads and writes. Little-endian unless marked. */
#ifndef CHIME_NIC_QEDR_FORMAT_H
#define CHIME_NIC_QEDR_FORMAT_H

#include "base/bits.h"

#include <linux/types.h>

#define QEDR_UNIT    16 /* of the send queue, which a WQE may wrap around between any two */
#define QEDR_MAX_SGE 4

/* iWARP's limit. RoCE takes twice as much, for which every send ring would be nearly doubled. */
#define QEDR_MAX_INLINE 128

enum {
    QEDR_OP_SEND = 0,
    QEDR_OP_WRITE = 3,
    QEDR_OP_READ = 5,
    QEDR_OP_COMPARE_SWAP = 6,
    QEDR_OP_FETCH_ADD = 7,
};

#define QEDR_WQE_SIGNAL 0x01
#define QEDR_WQE_FENCE  0x02
#define QEDR_WQE_INLINE 0x10

typedef struct CHIME_PACKED {
    __le32 length;
    __le64 address;
    __le32 key;
} qedr_sge_t;
CHIME_ASSERT_SIZE(qedr_sge_t, QEDR_UNIT);
CHIME_ASSERT_OFFSET(qedr_sge_t, key, 12);

typedef struct {
    __le32 immediate;
    __le32 length;
    __le32 xrc_srq;
    uint8_t opcode;
    uint8_t flags;
    uint8_t units;
    uint8_t previous_units; /* by which the device walks back to resend */
    __le64 remote_address;
    __le32 rkey;
    __le32 reserved;
    union {
        __be64 data[QEDR_MAX_INLINE / sizeof(__be64)]; /* each word has its bytes reversed */
        qedr_sge_t sges[QEDR_MAX_SGE];
        struct {
            __le64 compare;
            __le64 operand;
            qedr_sge_t result;
        } atomic;
    };
} qedr_wqe_t;
CHIME_ASSERT_SIZE(qedr_wqe_t, 160);
CHIME_ASSERT_OFFSET(qedr_wqe_t, opcode, 12);
CHIME_ASSERT_OFFSET(qedr_wqe_t, rkey, 24);
CHIME_ASSERT_OFFSET(qedr_wqe_t, atomic.result, 48);

#define QEDR_HEAD_UNITS   2
#define QEDR_ATOMIC_UNITS 4

typedef struct {
    __le64 address;
    __le32 length;
    __le32 key_and_count; /* a key has 26 bits, and the number of SGEs follows */
} qedr_rqe_t;
CHIME_ASSERT_SIZE(qedr_rqe_t, 16);
CHIME_ASSERT_OFFSET(qedr_rqe_t, key_and_count, 12);

#define QEDR_RQE_SGE_COUNT CHIME_BITS(28, 26)

typedef struct {
    __le16 sends_done; /* of a send: a running count of WQEs */
    __le16 reserved1[3];
    __le32 cookie;
    __le32 cookie_high;
    __le32 immediate;
    __le32 length;
    __le16 reserved2[3];
    uint8_t flags;
    uint8_t status;
} qedr_cqe_t;
CHIME_ASSERT_SIZE(qedr_cqe_t, 32);
CHIME_ASSERT_OFFSET(qedr_cqe_t, cookie, 8);
CHIME_ASSERT_OFFSET(qedr_cqe_t, length, 20);
CHIME_ASSERT_OFFSET(qedr_cqe_t, flags, 30);

#define QEDR_CQE_TOGGLE    0x01 /* set on the first lap, then alternating */
#define QEDR_CQE_RESPONDER 0x06 /* the type, which is 0 for a send */

/* All of a context's queues share one doorbell of each kind, so the value names the queue. */
#define QEDR_DOORBELL_ICID  CHIME_BITS(15, 0)
#define QEDR_DOORBELL_COUNT CHIME_BITS(31, 16) /* a running count of WQEs */

/* In the second doorbell that iWARP wants for receives, in place of a count. */
#define QEDR_DOORBELL_IWARP_POSTED CHIME_BIT(17)

#define QEDR_CQ_DOORBELL_ARM      CHIME_BIT(20)
#define QEDR_CQ_DOORBELL_SET      CHIME_BIT(24)
#define QEDR_CQ_DOORBELL_CONSUMED CHIME_BITS(63, 32)

/* A pushed WQE (DPM) starts with the send doorbell's value and these. */
#define QEDR_DPM_WORDS       CHIME_BITS(37, 32) /* this one included */
#define QEDR_DPM_ENHANCED    CHIME_BIT(38)      /* the rest are for enhanced DPM only */
#define QEDR_DPM_OPCODE      CHIME_BITS(47, 40) /* InfiniBand's */
#define QEDR_DPM_LENGTH      CHIME_BITS(58, 48)
#define QEDR_DPM_ACK_REQUEST CHIME_BIT(60)
#define QEDR_DPM_SIGNAL      CHIME_BIT(62)

#define QEDR_DPM_OP_SEND_ONLY  0x04
#define QEDR_DPM_OP_WRITE_ONLY 0x0a

/* InfiniBand's header of a WRITE. */
typedef struct {
    __be64 address;
    __be32 key;
    __be32 length;
} qedr_reth_t;
CHIME_ASSERT_SIZE(qedr_reth_t, 16);
CHIME_ASSERT_OFFSET(qedr_reth_t, length, 12);

#endif
