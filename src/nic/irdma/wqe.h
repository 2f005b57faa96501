/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Builds irdma send WQEs. Each builder fills all but the header, which it returns: the device may
 * read a WQE at any time, and takes it once the header is valid. `valid` is IRDMA_VALID or 0.
 */
#ifndef CHIME_NIC_IRDMA_WQE_H
#define CHIME_NIC_IRDMA_WQE_H

#include "nic/irdma/format.h"
#include "nic/nic.h"

#define IRDMA_FIRST_INLINE ((unsigned)sizeof(((irdma_wqe_t *)0)->data))
#define IRDMA_MORE_INLINE  ((unsigned)sizeof(((irdma_inline_t *)0)->data))

CHIME_INLINE bool irdma_is_atomic(const chime_wr_t *wr)
{
    return wr->opcode == CHIME_WR_FETCH_ADD || wr->opcode == CHIME_WR_COMPARE_SWAP;
}

CHIME_INLINE unsigned irdma_inline_quanta(unsigned length)
{
    return (length + 2 * IRDMA_MORE_INLINE - IRDMA_FIRST_INLINE - 1) / IRDMA_MORE_INLINE;
}

CHIME_INLINE unsigned irdma_fragment_count(const chime_wr_t *wr, unsigned sge_count)
{
    return sge_count + irdma_is_atomic(wr);
}

CHIME_INLINE unsigned irdma_gather_quanta(const chime_wr_t *wr, unsigned sge_count)
{
    return irdma_fragment_count(wr, sge_count) / 2 + 1;
}

CHIME_INLINE uint32_t irdma_gather_length(const struct ibv_sge *sges, unsigned count)
{
    uint32_t length = 0;

    for (unsigned i = 0; i < count; ++i) {
        length += sges[i].length;
    }
    return length;
}

CHIME_INLINE uint64_t irdma_opcode(const chime_wr_t *wr)
{
    switch (wr->opcode) {
    case CHIME_WR_SEND:
        return IRDMA_OP_SEND;
    case CHIME_WR_WRITE:
        return IRDMA_OP_WRITE;
    case CHIME_WR_READ:
        return IRDMA_OP_READ;
    case CHIME_WR_FETCH_ADD:
        return IRDMA_OP_FETCH_ADD;
    default:
        return IRDMA_OP_COMPARE_SWAP;
    }
}

/* What inline and gathered WQEs have in common. */
CHIME_INLINE uint64_t irdma_build_head(irdma_wqe_t *wqe, uint64_t valid, const chime_wr_t *wr)
{
    uint64_t header = chime_field(IRDMA_WQE_OPCODE, irdma_opcode(wr));

    if (wr->opcode == CHIME_WR_SEND) {
        wqe->remote_address = 0;
    } else {
        wqe->remote_address = wr->remote_address;
        header |= chime_field(IRDMA_WQE_REMOTE_KEY, wr->rkey);
    }
    header |= (wr->flags & CHIME_WR_SIGNAL) ? IRDMA_WQE_SIGNAL : 0;
    header |= (wr->flags & CHIME_WR_FENCE) ? IRDMA_WQE_READ_FENCE : 0;
    return header | valid;
}

CHIME_INLINE void irdma_copy_inline(irdma_wqe_t *wqe, uint8_t valid, const chime_inline_t *data)
{
    irdma_inline_t *quantum = (irdma_inline_t *)(wqe + 1);
    const char *from = (const char *)data->bytes;
    size_t left = data->byte_count;
    size_t used = 0;

    if (data->word_count != 0) {
        chime_store64(wqe->data, data->words[0]);
    } else if (left >= IRDMA_FIRST_INLINE) {
        memcpy(wqe->data, from, IRDMA_FIRST_INLINE);
        from += IRDMA_FIRST_INLINE;
        left -= IRDMA_FIRST_INLINE;
    } else {
        chime_copy_short(wqe->data, from, left);
        return;
    }

    if (data->word_count == 2) {
        chime_store64(quantum->data, data->words[1]);
        used = sizeof(uint64_t);
    } else if (left == 0) {
        return;
    }

    if (left > IRDMA_MORE_INLINE - used) {
        chime_copy_short(quantum->data + used, from, IRDMA_MORE_INLINE - used);
        from += IRDMA_MORE_INLINE - used;
        left -= IRDMA_MORE_INLINE - used;
        used = 0;
        for (quantum++->valid = valid; left > IRDMA_MORE_INLINE; quantum++->valid = valid) {
            chime_copy_ends(quantum->data, from, IRDMA_MORE_INLINE, 16);
            from += IRDMA_MORE_INLINE;
            left -= IRDMA_MORE_INLINE;
        }
    }
    chime_copy_short(quantum->data + used, from, left);
    quantum->valid = valid;
}

CHIME_INLINE uint64_t irdma_build_inline(irdma_wqe_t *wqe, uint64_t valid, const chime_wr_t *wr,
                                         const chime_inline_t *data)
{
    irdma_copy_inline(wqe, valid >> 56, data);
    return irdma_build_head(wqe, valid, wr) | IRDMA_WQE_INLINE |
           chime_field(IRDMA_WQE_INLINE_LENGTH, chime_inline_length(data));
}

CHIME_INLINE irdma_fragment_t irdma_fragment(uint64_t valid, uint64_t address, uint32_t length,
                                             uint32_t key)
{
    return (irdma_fragment_t){address,
                              ((uint64_t)length << IRDMA_FRAGMENT_LENGTH_SHIFT | key) | valid};
}

/* An even number of fragments is rounded up with an empty one, which only GEN2 counts. */
CHIME_INLINE uint64_t irdma_build_gather(irdma_wqe_t *wqe, uint64_t valid, const chime_wr_t *wr,
                                         const struct ibv_sge *sges, unsigned count,
                                         bool counts_filler)
{
    irdma_fragment_t *fragment = (irdma_fragment_t *)(wqe + 1);
    unsigned more = irdma_fragment_count(wr, count) - 1;

    if (irdma_is_atomic(wr)) {
        /* Its result's fragment has neither a length nor a valid bit. */
        wqe->fragment = irdma_fragment(0, sges->addr, 0, sges->lkey);
        *(irdma_atomic_t *)fragment =
            (irdma_atomic_t){.operand = wr->operand,
                             .compare = wr->opcode == CHIME_WR_COMPARE_SWAP ? wr->compare : 0,
                             .valid = valid};
        return irdma_build_head(wqe, valid, wr) | chime_field(IRDMA_WQE_MORE_FRAGMENTS, more);
    }

    wqe->fragment = irdma_fragment(valid, sges->addr, sges->length, sges->lkey);
    ++sges;
    for (unsigned i = 0; i + 1 < count; ++i) {
        fragment[i] = irdma_fragment(valid, sges[i].addr, sges[i].length, sges[i].lkey);
    }
    if (more % 2 != 0) {
        fragment[more] = irdma_fragment(valid, 0, 0, 0);
        more += counts_filler;
    }
    return irdma_build_head(wqe, valid, wr) | chime_field(IRDMA_WQE_MORE_FRAGMENTS, more);
}

#endif
