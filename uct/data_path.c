/* SPDX-License-Identifier: BSD-3-Clause */
/* The data operations, compiled once for each back end, so that none makes an indirect call. */
#include "operations.h"

#include "link/progress.h"
#include "link/trace.h"
#include "nic/table.h"

#include <ucs/debug/log_def.h>

ucs_status_t chime_over_limit(const char *what, size_t value, size_t limit)
{
    ucs_error("%s is %zu, and chime's limit is %zu", what, value, limit);
    return UCS_ERR_INVALID_PARAM;
}

void chime_unpack_atomic(void *result, const void *data, size_t length)
{
    memcpy(result, data, sizeof(uint64_t));
}

/*
 * Short operations on one word or none (a number, a flag, a barrier) are most of them. These stand
 * apart, with the length a constant, and so need no stack frame.
 */
#define DEFINE_DATA_PATH(nic)                                                                      \
    static CHIME_NOINLINE ucs_status_t nic##_am_short_any(                                         \
        uct_ep_h ep, uint8_t id, uint64_t header, const void *payload, unsigned length)            \
    {                                                                                              \
        return chime_am_short(&chime_##nic##_data_path, chime_ep(ep), id, header, payload,         \
                              length);                                                             \
    }                                                                                              \
                                                                                                   \
    static ucs_status_t nic##_am_short(uct_ep_h ep, uint8_t id, uint64_t header,                   \
                                       const void *payload, unsigned length)                       \
    {                                                                                              \
        if (length == sizeof(uint64_t)                                                             \
                ? chime_am_short_plain(&chime_##nic##_data_path, chime_ep(ep), id, header,         \
                                       payload, sizeof(uint64_t))                                  \
                : length == 0 && chime_am_short_plain(&chime_##nic##_data_path, chime_ep(ep), id,  \
                                                      header, payload, 0)) {                       \
            return UCS_OK;                                                                         \
        }                                                                                          \
        return nic##_am_short_any(ep, id, header, payload, length);                                \
    }                                                                                              \
                                                                                                   \
    static ucs_status_t nic##_am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t *iov,          \
                                           size_t count)                                           \
    {                                                                                              \
        return chime_am_short_iov(&chime_##nic##_data_path, chime_ep(ep), id, iov, count);         \
    }                                                                                              \
                                                                                                   \
    static ssize_t nic##_am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack, void *arg,    \
                                  unsigned flags)                                                  \
    {                                                                                              \
        return chime_am_bcopy(&chime_##nic##_data_path, chime_ep(ep), id, pack, arg);              \
    }                                                                                              \
                                                                                                   \
    static ucs_status_t nic##_am_zcopy(uct_ep_h ep, uint8_t id, const void *header,                \
                                       unsigned header_length, const uct_iov_t *iov, size_t count, \
                                       unsigned flags, uct_completion_t *completion)               \
    {                                                                                              \
        return chime_am_zcopy(&chime_##nic##_data_path, chime_ep(ep), id, header, header_length,   \
                              iov, count, completion);                                             \
    }                                                                                              \
                                                                                                   \
    static CHIME_NOINLINE ucs_status_t nic##_put_short_any(                                        \
        uct_ep_h ep, const void *buffer, unsigned length, uint64_t address, uct_rkey_t rkey)       \
    {                                                                                              \
        return chime_put_short(&chime_##nic##_data_path, chime_ep(ep), buffer, length,             \
                               chime_remote(CHIME_WR_WRITE, address, rkey));                       \
    }                                                                                              \
                                                                                                   \
    static ucs_status_t nic##_put_short(uct_ep_h ep, const void *buffer, unsigned length,          \
                                        uint64_t address, uct_rkey_t rkey)                         \
    {                                                                                              \
        const chime_wr_t wr = chime_remote(CHIME_WR_WRITE, address, rkey);                         \
                                                                                                   \
        if (length == sizeof(uint64_t) &&                                                          \
            chime_put_short_plain(&chime_##nic##_data_path, chime_ep(ep), &wr, buffer,             \
                                  sizeof(uint64_t))) {                                             \
            return UCS_OK;                                                                         \
        }                                                                                          \
        return nic##_put_short_any(ep, buffer, length, address, rkey);                             \
    }                                                                                              \
                                                                                                   \
    static ssize_t nic##_put_bcopy(uct_ep_h ep, uct_pack_callback_t pack, void *arg,               \
                                   uint64_t address, uct_rkey_t rkey)                              \
    {                                                                                              \
        return chime_put_bcopy(&chime_##nic##_data_path, chime_ep(ep), pack, arg,                  \
                               chime_remote(CHIME_WR_WRITE, address, rkey));                       \
    }                                                                                              \
                                                                                                   \
    static ucs_status_t nic##_put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t count,           \
                                        uint64_t address, uct_rkey_t rkey,                         \
                                        uct_completion_t *completion)                              \
    {                                                                                              \
        return chime_rma_zcopy(&chime_##nic##_data_path, chime_ep(ep), iov, count, CHIME_WR_WRITE, \
                               address, rkey, completion);                                         \
    }                                                                                              \
                                                                                                   \
    static ucs_status_t nic##_get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack, void *arg,      \
                                        size_t length, uint64_t address, uct_rkey_t rkey,          \
                                        uct_completion_t *completion)                              \
    {                                                                                              \
        return chime_get_bcopy(&chime_##nic##_data_path, chime_ep(ep), unpack, arg, length,        \
                               chime_remote(CHIME_WR_READ, address, rkey), completion);            \
    }                                                                                              \
                                                                                                   \
    static ucs_status_t nic##_get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t count,           \
                                        uint64_t address, uct_rkey_t rkey,                         \
                                        uct_completion_t *completion)                              \
    {                                                                                              \
        return chime_rma_zcopy(&chime_##nic##_data_path, chime_ep(ep), iov, count, CHIME_WR_READ,  \
                               address, rkey, completion);                                         \
    }                                                                                              \
                                                                                                   \
    static ucs_status_t nic##_atomic_fetch(uct_ep_h ep, unsigned opcode, uint64_t value,           \
                                           uint64_t *result, uint64_t address, uct_rkey_t rkey,    \
                                           uct_completion_t *completion)                           \
    {                                                                                              \
        if (opcode != UCT_ATOMIC_OP_ADD) {                                                         \
            return UCS_ERR_UNSUPPORTED;                                                            \
        }                                                                                          \
        return chime_atomic(&chime_##nic##_data_path, chime_ep(ep),                                \
                            chime_remote(CHIME_WR_FETCH_ADD, address, rkey), value, 0, result,     \
                            completion);                                                           \
    }                                                                                              \
                                                                                                   \
    static ucs_status_t nic##_atomic_post(uct_ep_h ep, unsigned opcode, uint64_t value,            \
                                          uint64_t address, uct_rkey_t rkey)                       \
    {                                                                                              \
        return nic##_atomic_fetch(ep, opcode, value, NULL, address, rkey, NULL);                   \
    }                                                                                              \
                                                                                                   \
    static ucs_status_t nic##_compare_swap(uct_ep_h ep, uint64_t compare, uint64_t swap,           \
                                           uint64_t address, uct_rkey_t rkey, uint64_t *result,    \
                                           uct_completion_t *completion)                           \
    {                                                                                              \
        return chime_atomic(&chime_##nic##_data_path, chime_ep(ep),                                \
                            chime_remote(CHIME_WR_COMPARE_SWAP, address, rkey), swap, compare,     \
                            result, completion);                                                   \
    }                                                                                              \
                                                                                                   \
    CHIME_DEFINE_PROGRESS(nic##_link, &chime_##nic##_data_path)                                    \
                                                                                                   \
    static unsigned nic##_progress(uct_iface_h iface)                                              \
    {                                                                                              \
        return nic##_link_progress(&chime_iface(iface)->link);                                     \
    }

CHIME_FOR_EACH_NIC(DEFINE_DATA_PATH)
DEFINE_DATA_PATH(traced)

#define SET_DATA_PATH(nic)                                                                         \
    {                                                                                              \
        ops->ep_am_short = nic##_am_short;                                                         \
        ops->ep_am_short_iov = nic##_am_short_iov;                                                 \
        ops->ep_am_bcopy = nic##_am_bcopy;                                                         \
        ops->ep_am_zcopy = nic##_am_zcopy;                                                         \
        ops->ep_put_short = nic##_put_short;                                                       \
        ops->ep_put_bcopy = nic##_put_bcopy;                                                       \
        ops->ep_put_zcopy = nic##_put_zcopy;                                                       \
        ops->ep_get_bcopy = nic##_get_bcopy;                                                       \
        ops->ep_get_zcopy = nic##_get_zcopy;                                                       \
        ops->ep_atomic64_post = nic##_atomic_post;                                                 \
        ops->ep_atomic64_fetch = nic##_atomic_fetch;                                               \
        ops->ep_atomic_cswap64 = nic##_compare_swap;                                               \
        ops->iface_progress = nic##_progress;                                                      \
    }

#define SET_IF_CHOSEN(nic)                                                                         \
    if (backend == &chime_##nic##_ops)                                                             \
    SET_DATA_PATH(nic)

void chime_iface_set_data_path(uct_iface_ops_t *ops, const chime_nic_ops_t *backend, bool is_traced)
{
    if (is_traced) {
        SET_DATA_PATH(traced)
        return;
    }
    CHIME_FOR_EACH_NIC(SET_IF_CHOSEN)
}
