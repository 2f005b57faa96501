/* SPDX-License-Identifier: BSD-3-Clause */
/* A datagram on the wire. Little-endian. See docs/datagrams.md. */
#ifndef CHIME_LINK_UD_WIRE_H
#define CHIME_LINK_UD_WIRE_H

#include "link/common/wire.h"

/* Fits RoCE's MTU on any Ethernet of 1500 bytes, so the two ports need not agree on theirs. */
#define CHIME_DATAGRAM_SIZE 1024U

#define CHIME_DATAGRAM_QKEY 0x656d6863U

/* Datagrams of one endpoint that may be on their way, or wait for the receiver's handlers. */
#define CHIME_DATAGRAM_WINDOW 32U

typedef enum {
    CHIME_DATAGRAM_DATA = 1,  /* a fragment of a message */
    CHIME_DATAGRAM_KEEPALIVE, /* numbered like data, so it has to be acknowledged */
    CHIME_DATAGRAM_ACK,
    CHIME_DATAGRAM_ASK,   /* an acknowledgement that wants one at once */
    CHIME_DATAGRAM_CLOSE, /* the interface is closing. RESET answers it. */
    CHIME_DATAGRAM_RESET, /* the endpoint has ended here */
} chime_datagram_kind_t;

typedef struct {
    uint64_t target_token;
    uint64_t source_id;

    /* Each side numbers its endpoints from 1, so that none takes an earlier one's datagrams. */
    uint32_t source_epoch;
    uint32_t target_epoch; /* 0 until something has come from there */

    uint32_t sequence; /* DATA and KEEPALIVE */
    uint32_t expected; /* all before this number have arrived */
    uint32_t early;    /* bit N: so has expected + N */

    /* Where answers go. NICs do not agree on what they leave of a packet's own headers. */
    uint32_t source_qp;
    struct in6_addr source_ip;
    uint16_t source_port; /* of its listener */

    uint16_t length; /* DATA: of the whole message */
    uint8_t kind;
    uint8_t id;       /* DATA: the handler */
    uint8_t fragment; /* DATA: counted from 0. All but the last are full. */
    uint8_t room;     /* how many may be sent, from `expected` on */
} chime_datagram_header_t;
CHIME_ASSERT_SIZE(chime_datagram_header_t, 64);
CHIME_ASSERT_OFFSET(chime_datagram_header_t, source_ip, 40);
CHIME_ASSERT_OFFSET(chime_datagram_header_t, room, 63);

#define CHIME_FRAGMENT_SIZE (CHIME_DATAGRAM_SIZE - sizeof(chime_datagram_header_t))

typedef struct {
    chime_datagram_header_t header;
    char bytes[CHIME_FRAGMENT_SIZE];
} chime_datagram_t;
CHIME_ASSERT_SIZE(chime_datagram_t, CHIME_DATAGRAM_SIZE);

CHIME_INLINE unsigned chime_fragment_count(size_t length)
{
    return chime_likely(length <= CHIME_FRAGMENT_SIZE) ? 1
                                                       : chime_div_up(length, CHIME_FRAGMENT_SIZE);
}

CHIME_INLINE size_t chime_fragment_length(size_t length, unsigned fragment)
{
    return MIN(length - fragment * CHIME_FRAGMENT_SIZE, CHIME_FRAGMENT_SIZE);
}

#endif
