/* SPDX-License-Identifier: BSD-3-Clause */
/* A patterned buffer, as one of UCP's datatypes, mapped or plain. */
#ifndef CHIME_TEST_UCP_PAYLOAD_H
#define CHIME_TEST_UCP_PAYLOAD_H

#include "../draw.h"
#include "require.h"

#define PIECES 5

typedef enum {
    CONTIGUOUS,
    IN_PIECES,
    GENERIC,
    LAYOUTS,
} layout_t;

typedef struct {
    char *allocation, *bytes;
    size_t size;
    uint64_t pattern;
    ucp_mem_h memh;
    layout_t layout;
    ucp_dt_iov_t pieces[PIECES];

    /* What a call is given. */
    void *buffer;
    size_t count;
    ucp_request_param_t param;
} payload_t;

static inline void *start_packing(void *context, const void *payload, size_t count)
{
    return (void *)payload;
}

static inline void *start_unpacking(void *context, void *payload, size_t count)
{
    return payload;
}

static inline size_t packed_size(void *payload)
{
    return ((payload_t *)payload)->size;
}

static inline size_t pack_part(void *payload, size_t offset, void *to, size_t room)
{
    const size_t left = packed_size(payload) - offset, length = left < room ? left : room;

    memcpy(to, ((payload_t *)payload)->bytes + offset, length);
    return length;
}

static inline ucs_status_t unpack_part(void *payload, size_t offset, const void *from,
                                       size_t length)
{
    REQUIRE(offset + length <= packed_size(payload));
    memcpy(((payload_t *)payload)->bytes + offset, from, length);
    return UCS_OK;
}

static inline void end_packing(void *payload)
{
}

static inline void payload_describe(payload_t *payload)
{
    static const ucp_generic_dt_ops_t ops = {start_packing, start_unpacking, packed_size,
                                             pack_part,     unpack_part,     end_packing};
    uint64_t draws = payload->pattern;

    payload->param.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
    if (payload->layout == GENERIC) {
        payload->buffer = payload;
        payload->count = 1;
        REQUIRE(ucp_dt_create_generic(&ops, NULL, &payload->param.datatype) == UCS_OK);
    } else if (payload->layout == IN_PIECES) {
        for (size_t i = 0, at = 0; i < PIECES; at += payload->pieces[i++].length) {
            const size_t left = payload->size - at;

            payload->pieces[i] =
                (ucp_dt_iov_t){payload->bytes + at, i + 1 < PIECES ? draw(&draws, left + 1) : left};
        }
        payload->buffer = payload->pieces;
        payload->count = PIECES;
        payload->param.datatype = ucp_dt_make_iov();
    } else {
        payload->buffer = payload->bytes;
        payload->count = payload->size;
        payload->param.datatype = ucp_dt_make_contig(1);
        payload->param.op_attr_mask |= payload->memh != NULL ? UCP_OP_ATTR_FIELD_MEMH : 0;
        payload->param.memh = payload->memh;
    }
}

/* Zeroed. It is mapped if there is a context. */
static inline void payload_open(payload_t *payload, size_t size, uint64_t pattern, layout_t layout,
                                ucp_context_h mapped_in, size_t misalignment)
{
    *payload = (payload_t){.allocation = calloc(1, misalignment + size),
                           .size = size,
                           .pattern = pattern,
                           .layout = layout};
    REQUIRE(payload->allocation != NULL);
    payload->bytes = payload->allocation + misalignment;
    if (mapped_in != NULL) {
        payload->memh = map_memory(mapped_in, payload->bytes, size);
    }
    payload_describe(payload);
}

static inline char payload_byte(const payload_t *payload, size_t offset)
{
    return (char)((uint32_t)((offset + payload->pattern) * 0x9e3779b1U) >> 24);
}

static inline void payload_fill(payload_t *payload)
{
    for (size_t i = 0; i < payload->size; ++i) {
        payload->bytes[i] = payload_byte(payload, i);
    }
}

static inline void payload_verify_and_close(payload_t *payload, ucp_context_h context)
{
    for (size_t i = 0; i < payload->size; ++i) {
        REQUIRE(payload->bytes[i] == payload_byte(payload, i));
    }
    if (payload->memh != NULL) {
        REQUIRE(ucp_mem_unmap(context, payload->memh) == UCS_OK);
    }
    if (payload->layout == GENERIC) {
        ucp_dt_destroy(payload->param.datatype);
    }
    free(payload->allocation);
}

#endif
