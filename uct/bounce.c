/* SPDX-License-Identifier: BSD-3-Clause */
#include "bounce.h"

#include "auxiliary.h"

#include <stdlib.h>

typedef struct chime_bounce {
    uct_completion_t pieces; /* those in flight, and one until all are posted */
    uct_completion_t *completion;
    chime_wr_t wr; /* of the next piece */
    bool revocable;
    struct iovec *next, *end;
    struct iovec parts[CHIME_MAX_SGE];
} bounce_t;

static void on_all_done(uct_completion_t *pieces)
{
    bounce_t *bounce = chime_container_of(pieces, bounce_t, pieces);
    uct_completion_t *completion = bounce->completion;
    const ucs_status_t status = pieces->status;

    free(bounce);
    chime_complete(completion, status);
}

static void copy_in(void *to, const void *from, size_t length)
{
    memcpy(to, from, length);
}

static ucs_status_t post_piece(chime_ep_t *ep, bounce_t *bounce, void *bytes, unsigned length)
{
    const chime_data_path_t *nic = chime_ep_iface(ep)->link.data_path;
    ucs_status_t status = bounce->revocable ? chime_auxiliary_enter(&ep) : UCS_OK;

    if (status != UCS_OK || (status = chime_ep_ready(ep)) != UCS_OK) {
        return status;
    }
    if (bounce->wr.opcode == CHIME_WR_WRITE) {
        return chime_user_write_short(nic, &ep->user, bounce->wr, bytes, length);
    }
    status =
        chime_user_rma_fetch(nic, &ep->user, bounce->wr, length, copy_in, bytes, &bounce->pieces);
    bounce->pieces.count += status == UCS_INPROGRESS;
    return status == UCS_INPROGRESS ? UCS_OK : status;
}

static ucs_status_t post_pieces(chime_ep_t *ep, bounce_t *bounce)
{
    while (bounce->next != bounce->end) {
        struct iovec *part = bounce->next;
        const unsigned length = MIN(part->iov_len, CHIME_LARGE_FRAME);
        const ucs_status_t status = post_piece(ep, bounce, part->iov_base, length);

        if (status != UCS_OK) {
            return status;
        }
        bounce->wr.remote_address += length;
        part->iov_base = (char *)part->iov_base + length;
        part->iov_len -= length;
        bounce->next += part->iov_len == 0;
    }
    return UCS_OK;
}

ucs_status_t chime_bounce_start(chime_ep_t *ep, const uct_iov_t *iov, size_t iov_count,
                                chime_wr_t wr, bool revocable, uct_completion_t *completion)
{
    bounce_t *bounce = malloc(sizeof(*bounce));
    ucs_status_t status;

    if (bounce == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    *bounce = (bounce_t){.pieces = {.func = on_all_done, .count = 1},
                         .completion = completion,
                         .wr = wr,
                         .revocable = revocable,
                         .next = bounce->parts,
                         .end = bounce->parts};
    for (const uct_iov_t *end = iov + iov_count; iov < end; ++iov) {
        *bounce->end = (struct iovec){iov->buffer, iov->length * iov->count};
        bounce->end += bounce->end->iov_len != 0;
    }

    status = post_pieces(ep, bounce);
    if (status == UCS_ERR_NO_RESOURCE && bounce->wr.remote_address != wr.remote_address) {
        ep->bounce = bounce;
        chime_pending_wait(ep);
        return UCS_INPROGRESS;
    }
    if (--bounce->pieces.count == 0) {
        free(bounce);
        return status;
    }
    bounce->pieces.status = status;
    return UCS_INPROGRESS;
}

ucs_status_t chime_bounce_advance(chime_ep_t *ep)
{
    bounce_t *bounce = ep->bounce;
    ucs_status_t status;

    /* Or its pieces would be refused like any other work. */
    ep->bounce = NULL;
    status = post_pieces(ep, bounce);
    ep->bounce = bounce;
    chime_user_block(&ep->user);
    return status;
}

void chime_bounce_end(chime_ep_t *ep, ucs_status_t status)
{
    bounce_t *bounce = ep->bounce;

    if (bounce != NULL) {
        ep->bounce = NULL;
        /* The user may have asked for a fence while pieces were still to come. */
        chime_ep_fence(&ep->super, 0);
        chime_complete(&bounce->pieces, status);
    }
}
