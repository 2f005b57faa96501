/* SPDX-License-Identifier: BSD-3-Clause */
/* What one chime says to another. All of it is little-endian. See docs/protocol.md. */
#ifndef CHIME_LINK_WIRE_H
#define CHIME_LINK_WIRE_H

#include "base/bits.h"

#include <netinet/in.h>

#define CHIME_WIRE_VERSION 2

/*
 * A frame is one SEND and costs one credit. It holds records, each a header word and a payload
 * padded to 8 bytes. A first record that is longer than its frame goes on in the next frames,
 * which have no header.
 */
#define CHIME_RECORD_TYPE    CHIME_BITS(15, 0)
#define CHIME_RECORD_CREDITS CHIME_BITS(31, 16) /* receives posted since the last were told */
#define CHIME_RECORD_LENGTH  CHIME_BITS(63, 32) /* of the payload */
#define CHIME_HEADER_SIZE    8U

enum {
    /* Types below this are active messages, and give the handler. */
    CHIME_HANDLERS = 32,
    /* No payload: a hello, credits alone, or a credit spent to give a buffer back. */
    CHIME_RECORD_EMPTY = CHIME_HANDLERS,
    /* One word: the size of the buffers behind every later credit. */
    CHIME_RECORD_RESIZE,
    /* One word: the interface is closing, and has taken that many frames with messages. */
    CHIME_RECORD_GOODBYE,
    /* The same word: all that the sender has posted is placed, and it will post no more. */
    CHIME_RECORD_CLOSE,
    /* A whole datagram, for which UD has brought no acknowledgement. */
    CHIME_RECORD_DATAGRAM,
};

/* Both are odd multiples of a cache line, so that buffers in a row spread over the cache. */
#define CHIME_SMALL_FRAME 1088U
#define CHIME_LARGE_FRAME 8256U
#define CHIME_MAX_PAYLOAD (CHIME_LARGE_FRAME - CHIME_HEADER_SIZE)

/* Small buffers that each side has posted when the connection is made. */
#define CHIME_FIRST_CREDITS 16U

CHIME_INLINE uint64_t chime_record_header(unsigned type, uint32_t length)
{
    return type | chime_field(CHIME_RECORD_LENGTH, length);
}

/* An interface's token is random but for these bits, where a connection id has its path. */
#define CHIME_ID_PATH CHIME_BITS(3, 0)

/*
 * The ids that follow an interface's own token are its aliases. It uses one when it connects to
 * itself, and for each auxiliary connection, so that the listener takes it for another interface.
 */
#define CHIME_NEXT_TOKEN (CHIME_ID_PATH + 1)

CHIME_INLINE uint64_t chime_id_token(uint64_t id)
{
    return id & ~CHIME_ID_PATH;
}

typedef struct {
    uint8_t protocol; /* a chime_protocol_t */
    struct in6_addr ip;
} CHIME_PACKED chime_device_address_t;
CHIME_ASSERT_SIZE(chime_device_address_t, 17);

/*
 * It repeats the device's address, since UCP puts that of its own connection manager in that place
 * when a client connects by socket address.
 */
typedef struct {
    uint8_t version;
    uint16_t port;
    uint64_t token;
    chime_device_address_t device;
    uint32_t datagram_qp; /* 0 if it takes no datagrams */
} CHIME_PACKED chime_iface_address_t;
CHIME_ASSERT_SIZE(chime_iface_address_t, 32);

typedef enum {
    CHIME_VERDICT_ACCEPTED = 1,
    CHIME_VERDICT_LATER, /* a connection with this id exists, or is on its way to the initiator */
    CHIME_VERDICT_WRONG_TOKEN,
    CHIME_VERDICT_WRONG_VERSION,
    CHIME_VERDICT_MALFORMED,
    CHIME_VERDICT_NO_RESOURCES,
    CHIME_VERDICT_OVER_BUDGET, /* for an optional connection */
    CHIME_VERDICT_BUSY,        /* it is closing a connection to make room, and will be ready */
    CHIME_VERDICT_ALIVE,       /* the answer to a liveness check */
} chime_verdict_t;

typedef enum {
    CHIME_PURPOSE_REQUIRED,
    CHIME_PURPOSE_OPTIONAL, /* the initiator can do with datagrams */
    CHIME_PURPOSE_CHECK,    /* a liveness check, which is never accepted */
} chime_purpose_t;

#define CHIME_HANDSHAKE_MAGIC 0x656d6863U /* "chme" */

/* rdma_cm's private data. A rejection fills in no more than the verdict. */
typedef struct {
    /* These three stay where they are in every version. */
    uint32_t magic;
    uint8_t version;
    uint8_t verdict;

    uint16_t recv_depth; /* the most credits that the sender of this will ever have given */
    uint64_t target_token;
    uint64_t source_id;
    uint64_t flush_address; /* 8 bytes that may be read, to learn that earlier work is placed */
    uint32_t flush_rkey;
    uint8_t purpose;
    uint8_t mtu; /* an ibv_mtu: the largest packet that the sender's port takes */

    /* The sender's listener. */
    uint16_t port;
    struct in6_addr ip;
} chime_handshake_t;
CHIME_ASSERT_SIZE(chime_handshake_t, 56); /* all that a RoCE request has room for */
CHIME_ASSERT_OFFSET(chime_handshake_t, verdict, 5);
CHIME_ASSERT_OFFSET(chime_handshake_t, flush_rkey, 32);
CHIME_ASSERT_OFFSET(chime_handshake_t, mtu, 37);
CHIME_ASSERT_OFFSET(chime_handshake_t, ip, 40);

/* Private data may be padded, short or absent. Each returns ACCEPTED or what is wrong with it. */
chime_verdict_t chime_handshake_read_request(const void *data, size_t length, uint64_t own_token,
                                             chime_handshake_t *handshake);
chime_verdict_t chime_handshake_read_answer(const void *data, size_t length,
                                            chime_handshake_t *handshake);

const char *chime_verdict_text(chime_verdict_t verdict);

#endif
