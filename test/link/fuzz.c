/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * For libFuzzer: whatever comes as an address, a handshake, or a run of frames or datagrams, the
 * worst outcome is that the connection or the UD endpoint ends, once.
 */
#include "pair.h"

#include "../../uct/iface.h"
#include "link/progress.h"
#include "link/ud/state.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *receiving;
static size_t received_length;

static ucs_status_t read_message(void *arg, void *data, size_t length, unsigned flags)
{
    const char *start = data;

    /* Buffers lie side by side, where a sanitizer sees no overrun. The rest is in a heap block. */
    if (start >= receiving && start < receiving + CHIME_LARGE_FRAME) {
        REQUIRE(start + length <= receiving + received_length);
    }
    REQUIRE(length <= CHIME_MAX_PAYLOAD);
    return UCS_OK;
}

/* The first byte says where the interface's address begins. Both are copied, to be no longer. */
static void read_addresses(const uint8_t *data, size_t size)
{
    static const chime_nic_t nic;
    static const chime_port_t port = {.address.any.sa_family = AF_INET};
    static chime_iface_t iface = {.link = {.nic = (chime_nic_t *)&nic, .port = &port}};
    const size_t device_size = 1 + data[0] % (size - 2), iface_size = size - 1 - device_size;
    void *device = memcpy(malloc(device_size), data + 1, device_size);
    chime_iface_address_t *address = memcpy(malloc(iface_size), data + 1 + device_size, iface_size);
    char why[64] = "";
    const ucx_reachable_params_t params = {.field_mask = ~UCX_REACHABLE_FIELD_SCOPE,
                                           .device_addr = device,
                                           .device_addr_length = device_size,
                                           .iface_addr = (uct_iface_addr_t *)address,
                                           .iface_addr_length = iface_size,
                                           .info_string = why,
                                           .info_string_length = sizeof(why)};

    if (chime_iface_is_reachable_v2(&iface.base.super, &params)) {
        REQUIRE(address->version == CHIME_WIRE_VERSION && address->port != 0 &&
                address->token > CHIME_ID_PATH);
    } else {
        REQUIRE(why[0] != '\0');
    }
    free(device);
    free(address);
}

static void read_handshakes(const uint8_t *data, size_t size)
{
    const uint64_t token = 0x1230;
    chime_handshake_t handshake;
    chime_verdict_t verdict = chime_handshake_read_request(data, size, token, &handshake);

    REQUIRE(chime_verdict_text(verdict) != NULL);
    REQUIRE(verdict != CHIME_VERDICT_ACCEPTED ||
            (handshake.target_token == token && handshake.version == CHIME_WIRE_VERSION &&
             handshake.source_id != 0 && handshake.recv_depth >= CHIME_FIRST_CREDITS));
    REQUIRE(chime_verdict_text(chime_handshake_read_answer(data, size, &handshake)) != NULL);
}

/* Each frame is given as how often it comes, how many zeros pad it, its length, and its bytes. */
static void read_frames(side_t *side, const uint8_t *data, size_t size)
{
    while (size >= 3) {
        const size_t given = MIN(data[2], size - 3);
        const size_t length = given + (size_t)data[1] * 34;
        uint8_t frame[UINT8_MAX * 35] = {0};

        memcpy(frame, data + 3, given);
        for (unsigned count = 1 + data[0] % 40; count > 0 && side->conn != NULL; --count) {
            const chime_rx_t *rx = &side->conn->rx;

            receiving = rx->ring[rx->consumed & rx->mask]->data;
            received_length = length;
            side_inject(side, frame, length);
            chime_progress_indirect(&side->link);
            side_manage(side);
        }
        data += 3 + given;
        size -= 3 + given;
    }
}

/* Acts as the link would, so that acknowledgements have something to acknowledge. */
static void use_endpoint(chime_ud_t *ud, chime_ud_ep_t *ep, uint8_t action)
{
    chime_datagram_t out;

    REQUIRE(ep->tx.next - ep->tx.acknowledged <= CHIME_DATAGRAM_WINDOW);
    REQUIRE(ep->rx.held <= CHIME_DATAGRAM_WINDOW);
    if ((action & 1) && ep->status == UCS_OK && chime_ud_ep_room(ep) >= CHIME_MESSAGE_ROOM) {
        const size_t length = (size_t)action * 32;
        chime_message_t *message = chime_message_new(&ud->spares, 0, length);

        REQUIRE(message != NULL);
        memset(message->bytes, 0, length);
        chime_ud_ep_push(ud, ep, message);
    }
    if (action & 2) {
        REQUIRE(chime_ud_ep_compose(ud, ep, &out) <= sizeof(out));
    }
    if (action & 4) {
        chime_ud_deliver(ud);
    }
}

/* Each is given as an action, its payload's length, and the header from the epochs on. */
static void read_datagrams(chime_link_t *link, const uint8_t *data, size_t size)
{
    const size_t skipped = offsetof(chime_datagram_header_t, source_epoch);
    const size_t step = 3 + sizeof(chime_datagram_header_t) - skipped;
    chime_ud_t ud = {.lock = PTHREAD_MUTEX_INITIALIZER,
                     .link = link,
                     .statistics = link->statistics,
                     .ticking = true};

    chime_lists_init(&ud.live, &ud.ended, &ud.ready, &ud.timed, &ud.unrouted, &ud.inbox, &ud.news,
                     &ud.owing, &ud.spares.list);
    receiving = NULL;
    pthread_mutex_lock(&ud.lock);
    for (; size >= step; data += step, size -= step) {
        const size_t length = (data[1] | data[2] << 8) % (CHIME_DATAGRAM_SIZE + 64);
        chime_datagram_header_t header = {.target_token = link->address.token,
                                          .source_id = CHIME_NEXT_TOKEN + data[0] / 128};
        /* No longer than it is, for the sanitizer. */
        void *datagram = calloc(1, MAX(length, 1));
        chime_ud_ep_t *ep;

        memcpy((char *)&header + skipped, data + 3, step - 3);
        memcpy(datagram, &header, MIN(length, sizeof(header)));
        if ((ep = chime_ud_receive(&ud, datagram, length)) != NULL) {
            use_endpoint(&ud, ep, data[0]);
        }
        free(datagram);
    }
    chime_ud_deliver(&ud);
    chime_ud_eps_end(&ud, UCS_ERR_CANCELED, "the input is over");
    chime_ud_eps_reap(&ud, true);
    chime_messages_discard(&ud.spares.list);
    pthread_mutex_unlock(&ud.lock);
    link->polls_datagrams = false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const side_config_t config = {
        .send_depth = 256, .recv_depth = CHIME_MIN_DEPTH, .max_inline = 96, .recv_budget = 1 << 20};
    static side_t sides[2];

    if (size > 2) {
        read_addresses(data, size);
    }
    read_handshakes(data, size);

    pair_open(sides, (side_config_t[]){config, config}, read_message);
    read_datagrams(&sides[1].link, data, size);
    read_frames(&sides[0], data, size);
    chime_progress_indirect(&sides[0].link);
    chime_progress_indirect(&sides[0].link);
    REQUIRE(sides[0].failures <= (sides[0].conn == NULL));
    REQUIRE(sides[0].conn == NULL || chime_tx_credits(sides[0].conn) < (int)config.recv_depth);
    pair_close(sides);
    return 0;
}
