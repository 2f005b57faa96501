/* SPDX-License-Identifier: BSD-3-Clause */
/* What a MANA device reads and writes. All of it is little-endian. */
#ifndef CHIME_NIC_MANA_FORMAT_H
#define CHIME_NIC_MANA_FORMAT_H

#include "base/bits.h"

#include <linux/types.h>

#define MANA_PAGE_SIZE   4096 /* the device's, and its smallest ring */
#define MANA_UNIT        32   /* of every work queue */
#define MANA_MAX_MESSAGE (16U << 20)

typedef struct {
    __le64 address;
    __le32 key;
    __le32 length;
} mana_sge_t;
CHIME_ASSERT_SIZE(mana_sge_t, 16);
CHIME_ASSERT_OFFSET(mana_sge_t, length, 12);

/* The first word of any WQE tells the DMA engine how the rest is laid out. */
#define MANA_DMA_PADDING_SGES CHIME_BITS(4, 0)
#define MANA_DMA_SGES         CHIME_BITS(39, 32) /* with the padding */
#define MANA_DMA_HEAD_WORDS   CHIME_BITS(42, 40) /* 32-bit words between this one and the SGEs */
#define MANA_DMA_MTU          CHIME_BITS(61, 48)
#define MANA_DMA_CHECK_NUMBER CHIME_BIT(62) /* of a send: it takes a receive; of a READ's sink */

#define MANA_RECV_HEAD_WORDS 2
#define MANA_SEND_HEAD_WORDS 6

enum {
    MANA_OP_SEND = 2,
    MANA_OP_WRITE = 5,
    MANA_OP_READ = 7,
};

#define MANA_SEND_FENCE     CHIME_BIT(5)
#define MANA_SEND_SIGNAL    CHIME_BIT(6)
#define MANA_SEND_PSN_SHIFT 8

#define MANA_SEQUENCE_NUMBER CHIME_BITS(23, 0) /* of a packet or of a message */

/* A send's first unit. Its SGEs follow, two to a unit. */
typedef struct {
    __le64 dma;
    __le32 control; /* opcode, flags and first PSN */
    __le32 message_number;
    union {
        struct {
            __le64 immediate;
            __le64 reserved;
        } send;
        struct {
            __le32 address_high;
            __le32 address_low;
            __le32 key;
            __le32 length;
        } remote;
    };
} mana_wqe_t;
CHIME_ASSERT_SIZE(mana_wqe_t, MANA_UNIT);
CHIME_ASSERT_OFFSET(mana_wqe_t, message_number, 12);
CHIME_ASSERT_OFFSET(mana_wqe_t, remote.key, 24);

/* A receive, or the sink of a READ. */
typedef struct {
    __le32 reserved;
    __le32 dma_high;
    __le32 first_psn; /* of a READ */
    __le32 psn_range;
    mana_sge_t buffer;
} mana_rqe_t;
CHIME_ASSERT_SIZE(mana_rqe_t, MANA_UNIT);
CHIME_ASSERT_OFFSET(mana_rqe_t, buffer, 16);

/* Follows the send ring. It tells the firmware where to look for a WQE that it must send again. */
typedef struct {
    char signature[4];
    __le32 size;
    __le32 oldest; /* in units; what lies before is acknowledged */
    __le32 newest;
} mana_trailer_t;
CHIME_ASSERT_SIZE(mana_trailer_t, 16);
CHIME_ASSERT_OFFSET(mana_trailer_t, oldest, 8);

enum {
    MANA_CQE_SEND = 3,
    MANA_CQE_ACKNOWLEDGED = 7,
    MANA_CQE_ERROR = 34,
};

#define MANA_CQE_TYPE       CHIME_BITS(7, 0)
#define MANA_CQE_ERROR_CODE CHIME_BITS(17, 8)
#define MANA_CQE_NAK        CHIME_BITS(31, 29)

/* A QP's send rings differ in the id's low two bits only, and so do its receive rings. */
#define MANA_CQE_QUEUE_GROUP CHIME_BITS(23, 2)
#define MANA_CQE_SEND_QUEUE  CHIME_BIT(24)
#define MANA_CQE_LAP         CHIME_BITS(31, 29) /* counted from 1 */
#define MANA_CQ_LAPS         8

typedef struct {
    __le32 header;
    union {
        __le32 length;   /* of a receive */
        __le32 syndrome; /* of an acknowledgement */
    };
    __le32 psn;
    __le32 immediate;
    __le32 position; /* of the receive in its ring, in bytes and never wrapped */
    __le32 reserved[10];
    __le32 origin;
} mana_cqe_t;
CHIME_ASSERT_SIZE(mana_cqe_t, 64);
CHIME_ASSERT_OFFSET(mana_cqe_t, position, 16);
CHIME_ASSERT_OFFSET(mana_cqe_t, origin, 60);

/* One page serves all of a context's queues. Each doorbell has the queue's id in its low bits. */
typedef struct {
    __le64 send;
    char reserved1[0x3f8];
    __le64 recv;
    __le64 acknowledge; /* asks for one CQE, once a PSN is acknowledged */
    char reserved2[0x3f0];
    __le64 cq;
} mana_doorbells_t;
CHIME_ASSERT_SIZE(mana_doorbells_t, 0x808);
CHIME_ASSERT_OFFSET(mana_doorbells_t, recv, 0x400);
CHIME_ASSERT_OFFSET(mana_doorbells_t, acknowledge, 0x408);

#define MANA_DOORBELL_COUNT    CHIME_BITS(31, 24) /* of new receives; 1 to ask for a CQE */
#define MANA_DOORBELL_POSITION CHIME_BITS(63, 32) /* in bytes and never wrapped */
#define MANA_DOORBELL_PSN      CHIME_BITS(55, 32)
#define MANA_DOORBELL_CQ_INDEX CHIME_BITS(62, 32) /* modulo MANA_CQ_LAPS laps */
#define MANA_DOORBELL_CQ_ARM   CHIME_BIT(63)

#endif
