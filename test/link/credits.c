/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: credits [RUNS [FIRST_SEED]]
 * Credits, windows, and closing and reopening, under random schedules. No frame may find its
 * receive missing or short, messages keep their order and bytes, and at rest either side can send
 * the largest.
 */
#include "pair.h"

#include "link/background.h"
#include "link/progress.h"

#define STEPS 4000

static side_t sides[2];
static uint64_t sent[2], received[2];
static unsigned reply_percent;
static bool evicts;
static unsigned short state[3];

static unsigned below(unsigned limit)
{
    return nrand48(state) % limit;
}

typedef struct {
    uint64_t number;
    size_t length;
} message_t;

static uint8_t byte_at(uint64_t number, size_t offset)
{
    return number * 31 + offset;
}

static size_t pack(void *to, void *arg)
{
    const message_t *message = arg;

    memcpy(to, &message->number, sizeof(uint64_t));
    for (size_t i = sizeof(uint64_t); i < message->length; ++i) {
        ((uint8_t *)to)[i] = byte_at(message->number, i);
    }
    return message->length;
}

static bool send_message(side_t *side, size_t length)
{
    const chime_data_path_t *nic = side->link.data_path;
    message_t message = {sent[side - sides], length};
    bool done;
    char bytes[CHIME_MAX_SHORT];
    CHIME_INSIDE(&side->link);

    chime_user_unblock(&side->user);
    if (length <= CHIME_MAX_SHORT && below(3) != 0) {
        chime_inline_t data = {.word_count = 1,
                               .words = {chime_record_header(below(CHIME_HANDLERS), length)},
                               .bytes = bytes,
                               .byte_count = pack(bytes, &message)};

        done = (!side->link.batching && chime_user_send_plain(nic, &side->user, &data)) ||
               chime_user_send_short(nic, &side->user, data) == UCS_OK;
    } else {
        done = chime_user_send_packed(nic, &side->user, 0, pack, &message) >= 0;
    }
    /* Or a pending request would be turned away for ever. */
    REQUIRE(done || !chime_peer_takes_any(side->user.peer));
    sent[side - sides] += done;
    return done;
}

static void send_some(side_t *side)
{
    const unsigned most = below(4) == 0 ? CHIME_MAX_PAYLOAD : below(2) == 0 ? 1100 : 100;

    for (unsigned count = 1 + below(below(5) == 0 ? 100 : 3); count > 0; --count) {
        send_message(side, sizeof(uint64_t) + below(most - 7));
    }
}

static ucs_status_t check_message(void *arg, void *data, size_t length, unsigned flags)
{
    side_t *side = arg;
    uint64_t number = received[side - sides]++;

    REQUIRE(length >= sizeof(number) && chime_load64(data) == number);
    for (size_t i = sizeof(number); i < length; ++i) {
        REQUIRE(((uint8_t *)data)[i] == byte_at(number, i));
    }
    if (below(100) < reply_percent) {
        send_message(side, sizeof(number) + below(below(4) == 0 ? CHIME_MAX_PAYLOAD - 7 : 64));
    }
    return UCS_OK;
}

/* As a second peer that wants the buffers would. */
static void demote(side_t *side)
{
    const chime_rx_t *rx = side->conn != NULL ? &side->conn->rx : NULL;

    if (rx != NULL && rx->size == CHIME_LARGE_FRAME && rx->wanted_size == rx->size &&
        !rx->resizing) {
        chime_window_demote(side->conn);
    }
}

static void put_word(side_t *side)
{
    const chime_wr_t write = {.opcode = CHIME_WR_WRITE};
    const uint64_t word = 0;
    CHIME_INSIDE(&side->link);

    chime_user_unblock(&side->user);
    if (!chime_user_write_plain(side->link.data_path, &side->user, &write, &word, sizeof(word))) {
        chime_user_write_short(side->link.data_path, &side->user, write, &word, sizeof(word));
    }
}

static void step(side_t *side)
{
    unsigned choice = below(100);

    side_manage(side);
    if (choice < 25) {
        send_some(side);
    } else if (choice < 30 && evicts) {
        chime_background_serve(&side->link);
    } else if (choice < 32 && evicts && side->conn != NULL) {
        chime_events_post(&side->link.events, &side->conn->evict, CHIME_EVENT_EVICT);
    } else if (choice < 55) {
        chime_progress_indirect(&side->link);
    } else if (choice < 90) {
        for (unsigned count = 1 + below(40); count > 0 && side_move(side); --count) {
        }
    } else if (choice < 96) {
        put_word(side);
    } else if (choice < 97) {
        chime_link_flush(&side->link);
    } else if (choice < 98) {
        chime_link_fence(&side->link);
    } else {
        demote(side);
    }
}

/* Fails if the two go on answering each other's credits. */
static void come_to_rest(void)
{
    for (unsigned quiet = 0, rounds = 0; quiet < 4; ++rounds) {
        side_t *side = &sides[rounds % 2];
        bool moved = chime_progress_indirect(&side->link) != 0;

        while (side_move(side) || side_manage(side)) {
            moved = true;
        }
        quiet = moved ? 0 : quiet + 1;
        REQUIRE(rounds < 1000);
    }
}

static void run(unsigned seed)
{
    side_config_t configs[2];

    memcpy(state, (unsigned short[]){0x330e, seed, seed >> 16}, sizeof(state));
    for (unsigned i = 0; i < 2; ++i) {
        configs[i] = (side_config_t){.send_depth = CHIME_MIN_DEPTH << below(3),
                                     .recv_depth = CHIME_MIN_DEPTH << below(3),
                                     .max_inline = below(3) * 64,
                                     .recv_budget = below(4) == 0 ? 0 : 4 << 20};
        sent[i] = received[i] = 0;
    }
    evicts = seed % 2 == 0;
    pair_open(sides, configs, check_message);
    come_to_rest();

    for (unsigned done = 0; done < STEPS;) {
        const unsigned first_percent = below(3) == 0 ? 50 : below(101);

        reply_percent = below(2) * below(90);
        for (unsigned count = below(400); count > 0; --count, ++done) {
            step(&sides[below(100) < first_percent ? 0 : 1]);
        }
        reply_percent = 0;
        come_to_rest();
        for (unsigned i = 0; i < 2; ++i) {
            REQUIRE(received[1 - i] == sent[i] && sides[i].failures == 0);
            if (sides[i].user.peer->state != CHIME_PEER_ON_RC) {
                REQUIRE(evicts);
                continue;
            }
            REQUIRE(chime_conn_takes_any(sides[i].conn));
            REQUIRE(sides[i].conn->rx.size == sides[i].conn->rx.wanted_size);
            REQUIRE(sides[i].conn->rx.size == CHIME_LARGE_FRAME || !sides[i].conn->rx.resizing ||
                    chime_ahead(sides[i].conn->rx.consumed, sides[i].conn->rx.resize_end) >= 0);
        }
    }

    while (chime_link_flush(&sides[0].link) != UCS_OK ||
           chime_link_flush(&sides[1].link) != UCS_OK) {
        come_to_rest();
    }
    REQUIRE(evicts == (sides[0].link.statistics->closed_by_agreement != 0));
    pair_close(sides);
}

int main(int argc, char **argv)
{
    const unsigned runs = argc > 1 ? strtoul(argv[1], NULL, 0) : 100;
    const unsigned first = argc > 2 ? strtoul(argv[2], NULL, 0) : 1;

    for (unsigned seed = first; seed < first + runs; ++seed) {
        fprintf(stderr, "seed %u\n", seed);
        run(seed);
    }
    return 0;
}
