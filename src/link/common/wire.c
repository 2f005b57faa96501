/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/common/wire.h"

#include <string.h>

static chime_verdict_t read_prefix(const void *data, size_t length, chime_handshake_t *handshake)
{
    *handshake = (chime_handshake_t){0};
    if (length < offsetof(chime_handshake_t, recv_depth)) {
        return CHIME_VERDICT_MALFORMED;
    }
    memcpy(handshake, data, MIN(length, sizeof(*handshake)));
    if (handshake->magic != CHIME_HANDSHAKE_MAGIC) {
        return CHIME_VERDICT_MALFORMED;
    }
    return handshake->version == CHIME_WIRE_VERSION ? CHIME_VERDICT_ACCEPTED
                                                    : CHIME_VERDICT_WRONG_VERSION;
}

static chime_verdict_t check_terms(const chime_handshake_t *handshake, size_t length)
{
    return length >= sizeof(*handshake) && handshake->recv_depth >= CHIME_FIRST_CREDITS &&
                   handshake->mtu != 0 && (handshake->source_id & ~CHIME_ID_PATH) != 0
               ? CHIME_VERDICT_ACCEPTED
               : CHIME_VERDICT_MALFORMED;
}

chime_verdict_t chime_handshake_read_request(const void *data, size_t length, uint64_t own_token,
                                             chime_handshake_t *handshake)
{
    chime_verdict_t verdict = read_prefix(data, length, handshake);

    if (verdict != CHIME_VERDICT_ACCEPTED) {
        return verdict;
    }
    if (handshake->target_token != own_token) {
        return CHIME_VERDICT_WRONG_TOKEN;
    }
    return handshake->purpose == CHIME_PURPOSE_CHECK ? CHIME_VERDICT_ALIVE
                                                     : check_terms(handshake, length);
}

chime_verdict_t chime_handshake_read_answer(const void *data, size_t length,
                                            chime_handshake_t *handshake)
{
    chime_verdict_t verdict = read_prefix(data, length, handshake);

    if (verdict != CHIME_VERDICT_ACCEPTED) {
        return verdict;
    }
    switch (handshake->verdict) {
    case CHIME_VERDICT_ACCEPTED:
        return check_terms(handshake, length);
    case CHIME_VERDICT_LATER ... CHIME_VERDICT_ALIVE:
        return (chime_verdict_t)handshake->verdict;
    default:
        return CHIME_VERDICT_MALFORMED;
    }
}

const char *chime_verdict_text(chime_verdict_t verdict)
{
    static const char *const texts[] = {
        [CHIME_VERDICT_ACCEPTED] = "it accepted",
        [CHIME_VERDICT_LATER] = "it still holds an earlier connection from this interface",
        [CHIME_VERDICT_WRONG_TOKEN] = "another interface listens at that address now",
        [CHIME_VERDICT_WRONG_VERSION] = "it speaks another version of chime's protocol",
        [CHIME_VERDICT_MALFORMED] = "its handshake is not chime's",
        [CHIME_VERDICT_NO_RESOURCES] = "it cannot create a QP or pin memory; its log says which",
        [CHIME_VERDICT_OVER_BUDGET] = "it has all the QPs that its UCX_CHIME_MAX_QPS allows",
        [CHIME_VERDICT_BUSY] = "it is making room for the connection",
        [CHIME_VERDICT_ALIVE] = "it is alive",
    };

    return texts[verdict];
}
