/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/rc/rma.h"

static size_t piece_size(const chime_link_t *link, chime_opcode_t opcode, size_t length)
{
    const chime_nic_caps_t *caps = &link->nic->caps;
    unsigned in_flight = MIN(chime_rma_max_pieces(link), MAX(caps->max_reads_out, 1));

    if (opcode != CHIME_WR_READ) {
        return caps->max_message;
    }
    return MIN(chime_align_up(chime_div_up(length, in_flight), CHIME_READ_PIECE),
               caps->max_message);
}

ucs_status_t chime_rma_in_pieces(chime_conn_t *conn, chime_wr_t wr, const struct ibv_sge *sges,
                                 size_t length, chime_finish_t finish)
{
    const size_t size = piece_size(conn->link, wr.opcode, length);
    uint32_t taken = 0; /* from the current SGE */

    if (!chime_rma_begin(conn, wr.opcode, chime_div_up(length, size))) {
        return UCS_ERR_NO_RESOURCE;
    }

    while (length > 0) {
        struct ibv_sge piece[CHIME_MAX_SGE];
        const size_t piece_length = MIN(length, size);
        unsigned count = 0;

        for (size_t missing = piece_length; missing > 0; missing -= piece[count++].length) {
            piece[count] = (struct ibv_sge){sges->addr + taken, MIN(sges->length - taken, missing),
                                            sges->lkey};
            taken += piece[count].length;
            if (taken == sges->length) {
                taken = 0;
                ++sges;
            }
        }

        length -= piece_length;
        wr.flags = length > 0 ? CHIME_WR_MORE : 0;
        if (length == 0) {
            chime_rma_finish_with_next(conn, finish);
        }
        chime_post_gather(conn->link->data_path, conn, wr, piece, count);
        wr.remote_address += piece_length;
    }
    chime_tx_update_limits(conn);
    return UCS_INPROGRESS;
}
