/* SPDX-License-Identifier: BSD-3-Clause */
/* What an irdma device of the second or third generation reads and writes. All little-endian. */
#ifndef CHIME_NIC_IRDMA_FORMAT_H
#define CHIME_NIC_IRDMA_FORMAT_H

#include "base/bits.h"

#include <linux/types.h>

#define IRDMA_PAGE_SIZE   4096 /* the device's, whatever the host's is */
#define IRDMA_QUANTUM     32   /* WQEs are made of these */
#define IRDMA_CHUNK       256  /* no WQE crosses from one into the next */
#define IRDMA_SHADOW_SIZE 64

#define IRDMA_SPARE_SEND_QUANTA 258 /* that a send ring has beyond its WQEs */
#define IRDMA_SPARE_RECV_QUANTA 1
#define IRDMA_CONNECT_QUANTA    3 /* at the start of an iWARP send ring, which the kernel fills */
#define IRDMA_MIN_CQ_SLOTS      4

/* The last bit of each quantum, fragment and CQE: set on a ring's first lap, then alternating. */
#define IRDMA_VALID CHIME_BIT(63)

enum {
    IRDMA_OP_WRITE = 0x00,
    IRDMA_OP_READ = 0x01,
    IRDMA_OP_SEND = 0x03,
    IRDMA_OP_NOP = 0x0c,
    IRDMA_OP_FETCH_ADD = 0x0f,
    IRDMA_OP_COMPARE_SWAP = 0x11,
};

#define IRDMA_WQE_SIGNAL         CHIME_BIT(62)
#define IRDMA_WQE_READ_FENCE     CHIME_BIT(60)
#define IRDMA_WQE_INLINE         CHIME_BIT(57)
#define IRDMA_WQE_PUSH           CHIME_BIT(56)
#define IRDMA_WQE_INLINE_LENGTH  CHIME_BITS(55, 48)
#define IRDMA_WQE_MORE_FRAGMENTS CHIME_BITS(41, 38)
#define IRDMA_WQE_OPCODE         CHIME_BITS(37, 32)
#define IRDMA_WQE_REMOTE_KEY     CHIME_BITS(31, 0)
#define IRDMA_WQE_AH             CHIME_BITS(16, 0) /* of a datagram */

/* What a datagram has for a remote address. */
#define IRDMA_DESTINATION_QP   CHIME_BITS(55, 32)
#define IRDMA_DESTINATION_QKEY CHIME_BITS(31, 0)

#define IRDMA_FRAGMENT_LENGTH_SHIFT 32 /* 31 bits, between the key and the valid bit */

typedef struct {
    __le64 address;
    __le64 length_and_key;
} irdma_fragment_t;
CHIME_ASSERT_SIZE(irdma_fragment_t, 16);
CHIME_ASSERT_OFFSET(irdma_fragment_t, length_and_key, 8);

/* A WQE's first quantum, and the whole of a receive. Further fragments follow it in pairs. */
typedef struct {
    union {
        irdma_fragment_t fragment;
        struct {
            __le64 immediate;
            char data[8];
        };
    };
    __le64 remote_address;
    __le64 header;
} irdma_wqe_t;
CHIME_ASSERT_SIZE(irdma_wqe_t, IRDMA_QUANTUM);
CHIME_ASSERT_OFFSET(irdma_wqe_t, data, 8);
CHIME_ASSERT_OFFSET(irdma_wqe_t, header, 24);

/* Each further quantum of an inline WQE. */
typedef struct {
    char data[31];
    uint8_t valid;
} irdma_inline_t;
CHIME_ASSERT_SIZE(irdma_inline_t, IRDMA_QUANTUM);
CHIME_ASSERT_OFFSET(irdma_inline_t, valid, 31);

/* The second quantum of an atomic. */
typedef struct {
    __le64 operand;
    __le64 compare;
    __le64 reserved;
    __le64 valid;
} irdma_atomic_t;
CHIME_ASSERT_SIZE(irdma_atomic_t, IRDMA_QUANTUM);
CHIME_ASSERT_OFFSET(irdma_atomic_t, valid, 24);

#define IRDMA_CQE_SEND_QUEUE  CHIME_BIT(62)
#define IRDMA_CQE_ERROR       CHIME_BIT(55)
#define IRDMA_CQE_EXTENDED    CHIME_BIT(50)
#define IRDMA_CQE_QUANTUM     CHIME_BITS(46, 32) /* the WQE's first */
#define IRDMA_CQE_MAJOR_ERROR CHIME_BITS(31, 16)
#define IRDMA_CQE_MINOR_ERROR CHIME_BITS(15, 0)

#define IRDMA_MAJOR_ERROR_FLUSH 1 /* the minor error is then the cause */

/* Major errors that begin with this nibble cost a UD QP one datagram, and do not stop it. */
#define IRDMA_CQE_ERROR_CLASS     CHIME_BITS(31, 28)
#define IRDMA_ERROR_CLASS_IGNORED 0xe

typedef struct {
    __le32 length;
    __le32 timestamp;
    __le64 cookie;
    __le64 source;
    __le64 status;
} irdma_cqe_t;
CHIME_ASSERT_SIZE(irdma_cqe_t, 32);
CHIME_ASSERT_OFFSET(irdma_cqe_t, cookie, 8);
CHIME_ASSERT_OFFSET(irdma_cqe_t, status, 24);

/* The second half of a wide CQE. Where CQEs are narrow, it takes the next slot. */
typedef struct {
    __le32 immediate;
    __le32 reserved[5];
    __le64 status;
} irdma_extension_t;
CHIME_ASSERT_SIZE(irdma_extension_t, 32);
CHIME_ASSERT_OFFSET(irdma_extension_t, status, 24);

#define IRDMA_ARM_SEQUENCE CHIME_BITS(17, 16)
#define IRDMA_ARM_ANY      CHIME_BITS(15, 14) /* a bit for each class of completion */

typedef struct {
    __le64 next_slot; /* that software will read */
    __le64 reserved[3];
    __le64 arm;
    __le64 padding[3];
} irdma_cq_shadow_t;
CHIME_ASSERT_SIZE(irdma_cq_shadow_t, IRDMA_SHADOW_SIZE);
CHIME_ASSERT_OFFSET(irdma_cq_shadow_t, arm, 32);

/* In the context's doorbell page. Each takes a queue's number, in 32 bits. */
#define IRDMA_SEND_DOORBELL_OFFSET 0
#define IRDMA_ARM_DOORBELL_OFFSET  64

/* A push window mirrors one chunk of the send ring, which its doorbell names beside the QP. */
#define IRDMA_PUSH_DOORBELL_CHUNK CHIME_BITS(31, 20)

#endif
