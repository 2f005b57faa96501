/* SPDX-License-Identifier: BSD-3-Clause */
/* UCT's data operations in terms of the link's, for any NIC. data_path.c compiles them for each. */
#ifndef CHIME_UCT_OPERATIONS_H
#define CHIME_UCT_OPERATIONS_H

#include "auxiliary.h"
#include "bounce.h"

/* Logs that `what` is over its limit, and returns UCS_ERR_INVALID_PARAM. */
CHIME_COLD ucs_status_t chime_over_limit(const char *what, size_t value, size_t limit);

#define CHIME_CHECK_LIMIT(what, value, limit)                                                      \
    do {                                                                                           \
        if (chime_unlikely((value) > (limit))) {                                                   \
            return chime_over_limit(what, value, limit);                                           \
        }                                                                                          \
    } while (0)

/* Enters the link for the rest of the function, and returns unless the endpoint may go on. */
#define CHIME_BEGIN(ep)                                                                            \
    CHIME_INSIDE(chime_ep_link(ep));                                                               \
    CHIME_CHECK_READY(ep)

#define CHIME_CHECK_READY(ep)                                                                      \
    do {                                                                                           \
        ucs_status_t ready = chime_ep_ready(ep);                                                   \
        if (chime_unlikely(ready != UCS_OK)) {                                                     \
            return ready;                                                                          \
        }                                                                                          \
    } while (0)

#define CHIME_CHECK_ID(id) CHIME_CHECK_LIMIT("the active message id", id, CHIME_HANDLERS - 1)

CHIME_INLINE size_t chime_iov_length(const uct_iov_t *iov)
{
    return iov->length * iov->count;
}

typedef struct {
    unsigned count; /* of SGEs: empty entries have none */
    size_t length;
    bool needs_copy;
} chime_gathered_t;

CHIME_INLINE chime_gathered_t chime_iov_to_sges(const uct_iov_t *iov, size_t iov_count,
                                                bool is_written, struct ibv_sge *sges)
{
    chime_gathered_t all = {0};

    for (const uct_iov_t *end = iov + iov_count; iov < end; ++iov) {
        const size_t length = chime_iov_length(iov);
        const chime_memh_t *memh = iov->memh;

        if (length == 0) {
            continue;
        }
        all.length += length;
        if (chime_unlikely(memh == NULL) ||
            chime_memh_needs_copy(memh, iov->buffer, length, is_written)) {
            all.needs_copy = true;
        } else {
            sges[all.count++] =
                (struct ibv_sge){(uintptr_t)iov->buffer + memh->shift, length, memh->lkey};
        }
    }
    return all;
}

CHIME_INLINE chime_wr_t chime_remote(chime_opcode_t opcode, uint64_t address, uct_rkey_t rkey)
{
    return (chime_wr_t){
        .opcode = opcode, .remote_address = address + chime_rkey_shift(rkey), .rkey = rkey};
}

CHIME_INLINE chime_inline_t chime_short_message(uint8_t id, uint64_t header, const void *payload,
                                                unsigned length)
{
    return (chime_inline_t){.word_count = 2,
                            .words = {chime_record_header(id, sizeof(header) + length), header},
                            .bytes = payload,
                            .byte_count = length};
}

CHIME_INLINE bool chime_ep_send_plain(const chime_data_path_t *nic, chime_ep_t *ep,
                                      const chime_inline_t *message)
{
    chime_link_t *link = chime_ep_link(ep);
    bool is_sent;

    if (!chime_link_enter_plain(link, false)) {
        return false;
    }
    is_sent = chime_user_send_plain(nic, &ep->user, message);
    chime_link_leave_plain(link);
    return is_sent;
}

CHIME_INLINE bool chime_put_short_plain(const chime_data_path_t *nic, chime_ep_t *ep,
                                        const chime_wr_t *wr, const void *buffer, unsigned length)
{
    chime_link_t *link = chime_ep_link(ep);
    bool is_sent;

    if (!chime_link_enter_plain(link, false)) {
        return false;
    }
    is_sent = chime_user_write_plain(nic, &ep->user, wr, buffer, length);
    chime_link_leave_plain(link);
    return is_sent;
}

CHIME_INLINE bool chime_am_short_plain(const chime_data_path_t *nic, chime_ep_t *ep, uint8_t id,
                                       uint64_t header, const void *payload, unsigned length)
{
    chime_inline_t message = chime_short_message(id, header, payload, length);

    return chime_likely(id < CHIME_HANDLERS) && chime_ep_send_plain(nic, ep, &message);
}

CHIME_INLINE ucs_status_t chime_am_short(const chime_data_path_t *nic, chime_ep_t *ep, uint8_t id,
                                         uint64_t header, const void *payload, unsigned length)
{
    if (chime_am_short_plain(nic, ep, id, header, payload, length)) {
        return UCS_OK;
    }
    CHIME_CHECK_ID(id);
    CHIME_CHECK_LIMIT("a short message's length", sizeof(header) + length, CHIME_MAX_SHORT);
    CHIME_BEGIN(ep);
    return chime_user_send_short(nic, &ep->user, chime_short_message(id, header, payload, length));
}

CHIME_INLINE ucs_status_t chime_am_short_iov(const chime_data_path_t *nic, chime_ep_t *ep,
                                             uint8_t id, const uct_iov_t *iov, size_t iov_count)
{
    char payload[CHIME_MAX_SHORT];
    chime_inline_t message = {.word_count = 1, .bytes = payload};
    size_t length = 0;

    CHIME_CHECK_ID(id);
    for (const uct_iov_t *end = iov + iov_count; iov < end; length += chime_iov_length(iov++)) {
        CHIME_CHECK_LIMIT("a short message's length", length + chime_iov_length(iov),
                          CHIME_MAX_SHORT);
        chime_copy_short(payload + length, iov->buffer, chime_iov_length(iov));
    }
    message.words[0] = chime_record_header(id, length);
    message.byte_count = length;

    if (chime_ep_send_plain(nic, ep, &message)) {
        return UCS_OK;
    }
    CHIME_BEGIN(ep);
    return chime_user_send_short(nic, &ep->user, message);
}

CHIME_INLINE ssize_t chime_am_bcopy(const chime_data_path_t *nic, chime_ep_t *ep, uint8_t id,
                                    uct_pack_callback_t pack, void *arg)
{
    CHIME_CHECK_ID(id);
    CHIME_BEGIN(ep);
    return chime_user_send_packed(nic, &ep->user, id, pack, arg);
}

CHIME_INLINE ucs_status_t chime_am_zcopy(const chime_data_path_t *nic, chime_ep_t *ep, uint8_t id,
                                         const void *header, unsigned header_length,
                                         const uct_iov_t *iov, size_t iov_count,
                                         uct_completion_t *completion)
{
    struct ibv_sge sges[CHIME_MAX_SGE];
    chime_gathered_t payload;
    size_t length;

    CHIME_CHECK_ID(id);
    CHIME_CHECK_LIMIT("a message's header length", header_length, CHIME_MAX_AM_HEADER);
    CHIME_CHECK_LIMIT("the iov count", iov_count, chime_ep_iface(ep)->link.nic->caps.max_sge - 1);
    payload = chime_iov_to_sges(iov, iov_count, false, sges + 1);
    length = header_length + payload.length;
    CHIME_CHECK_LIMIT("a message's length", length, CHIME_MAX_PAYLOAD);
    CHIME_BEGIN(ep);
    return chime_user_send_gather(nic, &ep->user,
                                  (chime_pieces_t){id, header, header_length, iov, length}, sges,
                                  payload.needs_copy ? 0 : 1 + payload.count, completion);
}

CHIME_INLINE ucs_status_t chime_put_short(const chime_data_path_t *nic, chime_ep_t *ep,
                                          const void *buffer, unsigned length, chime_wr_t wr)
{
    if (chime_put_short_plain(nic, ep, &wr, buffer, length)) {
        return UCS_OK;
    }
    CHIME_CHECK_LIMIT("a short put's length", length, CHIME_MAX_SHORT);
    if (length == 0) {
        return UCS_OK;
    }
    CHIME_BEGIN(ep);
    return chime_user_write_short(nic, &ep->user, wr, buffer, length);
}

CHIME_INLINE ssize_t chime_put_bcopy(const chime_data_path_t *nic, chime_ep_t *ep,
                                     uct_pack_callback_t pack, void *arg, chime_wr_t wr)
{
    CHIME_BEGIN(ep);
    return chime_user_write_packed(nic, &ep->user, wr, pack, arg);
}

CHIME_INLINE ucs_status_t chime_rma_zcopy(const chime_data_path_t *nic, chime_ep_t *ep,
                                          const uct_iov_t *iov, size_t iov_count,
                                          chime_opcode_t opcode, uint64_t address, uct_rkey_t rkey,
                                          uct_completion_t *completion)
{
    const chime_iface_t *iface = chime_ep_iface(ep);
    struct ibv_sge sges[CHIME_MAX_SGE];
    chime_gathered_t all;

    CHIME_CHECK_LIMIT("the iov count", iov_count,
                      opcode == CHIME_WR_READ ? 1 : iface->link.nic->caps.max_sge);
    all = chime_iov_to_sges(iov, iov_count, opcode == CHIME_WR_READ, sges);
    CHIME_CHECK_LIMIT("a transfer's length", all.length, iface->max_transfer);
    CHIME_INSIDE(chime_ep_link(ep));
    if (chime_unlikely(all.needs_copy)) {
        return chime_bounce_start(ep, iov, iov_count, chime_remote(opcode, address, rkey),
                                  rkey & CHIME_RKEY_REVOCABLE, completion);
    }
    if (all.count == 0) {
        return UCS_OK;
    }
    if (chime_unlikely(rkey & CHIME_RKEY_REVOCABLE)) {
        chime_ep_t *carrier = ep;
        ucs_status_t status = chime_auxiliary_enter(&carrier);

        if (status != UCS_OK) {
            return status;
        }
        ep = carrier;
    }
    CHIME_CHECK_READY(ep);
    return chime_user_rma_gather(nic, &ep->user, chime_remote(opcode, address, rkey), sges,
                                 all.count, all.length, completion);
}

CHIME_INLINE ucs_status_t chime_get_bcopy(const chime_data_path_t *nic, chime_ep_t *ep,
                                          uct_unpack_callback_t unpack, void *arg, size_t length,
                                          chime_wr_t wr, uct_completion_t *completion)
{
    CHIME_CHECK_LIMIT("a buffered get's length", length, CHIME_LARGE_FRAME);
    if (length == 0) {
        return UCS_OK;
    }
    CHIME_BEGIN(ep);
    return chime_user_rma_fetch(nic, &ep->user, wr, length, unpack, arg, completion);
}

void chime_unpack_atomic(void *result, const void *data, size_t length);

/* `result` is NULL for an atomic that fetches nothing. */
CHIME_INLINE ucs_status_t chime_atomic(const chime_data_path_t *nic, chime_ep_t *ep, chime_wr_t wr,
                                       uint64_t operand, uint64_t compare, uint64_t *result,
                                       uct_completion_t *completion)
{
    if (!chime_ep_iface(ep)->link.nic->caps.atomics) {
        return UCS_ERR_UNSUPPORTED;
    }
    CHIME_BEGIN(ep);
    wr.operand = operand;
    wr.compare = compare;
    return chime_user_atomic(nic, &ep->user, wr, result != NULL ? chime_unpack_atomic : NULL,
                             result, completion);
}

#endif
