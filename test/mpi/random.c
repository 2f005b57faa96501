/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: random SECONDS [SEED]
 * Rounds of random traffic, every byte checked: bursts of messages in derived datatypes,
 * collectives, and puts and gets. All ranks draw the same rounds.
 */
#include "../draw.h"
#include "verify.h"

#include <stdbool.h>
#include <string.h>

#define LARGEST (4 << 20)
#define BURST   16
#define GAP     0xa5

static int rank, ranks;
static uint64_t draws;

/* Blocks with gaps between them, which no transfer may touch. */
typedef struct {
    size_t blocks, length, gap;
    bool backwards;
    uint8_t *memory;
    MPI_Datatype type;
} shape_t;

static size_t place_of(const shape_t *shape, size_t block)
{
    return (shape->backwards ? shape->blocks - 1 - block : block) * (shape->length + shape->gap);
}

static shape_t draw_shape(size_t blocks, size_t length)
{
    shape_t shape = {blocks, length, .gap = draw(&draws, 3) != 0 ? draw(&draws, 32) : 0};
    int *places = (int *)allocate(blocks * sizeof(int));

    shape.backwards = shape.gap != 0 && draw(&draws, 2);
    shape.memory =
        memset(allocate(blocks * (length + shape.gap)), GAP, blocks * (length + shape.gap));
    for (size_t block = 0; block < blocks; ++block) {
        places[block] = (int)place_of(&shape, block);
    }
    if (shape.backwards) {
        MPI_Type_create_indexed_block((int)blocks, (int)length, places, MPI_BYTE, &shape.type);
    } else {
        MPI_Type_vector((int)blocks, (int)length, (int)(length + shape.gap), MPI_BYTE, &shape.type);
    }
    MPI_Type_commit(&shape.type);
    free(places);
    return shape;
}

static void fill_shape(const shape_t *shape, uint32_t seed)
{
    for (size_t block = 0; block < shape->blocks; ++block) {
        fill(shape->memory + place_of(shape, block), shape->length, seed + block);
    }
}

static void verify_and_free(shape_t *shape, uint32_t seed)
{
    for (size_t block = 0; block < shape->blocks; ++block) {
        const uint8_t *bytes = shape->memory + place_of(shape, block);

        verify(bytes, shape->length, seed + block, "block");
        for (size_t i = 0; i < shape->gap; ++i) {
            expect(bytes[shape->length + i] == GAP, "gap", block);
        }
    }
    MPI_Type_free(&shape->type);
    free(shape->memory);
}

static size_t draw_length(size_t bound)
{
    return 1 + (draw(&draws, 3) == 0 ? draw(&draws, bound) : draw_size(&draws, bound));
}

static void pass_messages(int to, int from, uint32_t seed)
{
    const size_t count = 1 + draw_size(&draws, BURST);
    MPI_Request *requests = calloc(2 * count, sizeof(MPI_Request));
    shape_t out[BURST], in[BURST];

    for (size_t i = 0; i < count; ++i) {
        const size_t size = draw_length(LARGEST / count), length = 1 + draw_size(&draws, size);
        const size_t blocks = size / length < 60000 ? size / length : 60000;

        out[i] = draw_shape(blocks, length);
        in[i] = draw_shape(blocks, length);
        fill_shape(&out[i], seed + i + rank);
    }
    for (size_t i = 0; i < count; ++i) {
        MPI_Irecv(in[i].memory, 1, in[i].type, draw(&draws, 2) ? from : MPI_ANY_SOURCE, 0,
                  MPI_COMM_WORLD, &requests[2 * i]);
        (draw(&draws, 4) != 0 ? MPI_Isend : MPI_Issend)(out[i].memory, 1, out[i].type, to, 0,
                                                        MPI_COMM_WORLD, &requests[2 * i + 1]);
    }
    MPI_Waitall(2 * (int)count, requests, MPI_STATUSES_IGNORE);
    free(requests);
    for (size_t i = 0; i < count; ++i) {
        verify_and_free(&out[i], seed + i + rank);
        verify_and_free(&in[i], seed + i + from);
    }
}

static void run_collectives(uint32_t seed)
{
    const size_t share = draw_length(LARGEST / 4 / ranks), length = 1 + draw_size(&draws, 4096);
    const int root = (int)draw(&draws, ranks);
    shape_t shape = draw_shape(1 + share / length % 60000, length);
    uint8_t *out = allocate(share * ranks), *in = allocate(share * ranks);

    if (rank == root) {
        fill_shape(&shape, seed);
    }
    MPI_Bcast(shape.memory, 1, shape.type, root, MPI_COMM_WORLD);
    verify_and_free(&shape, seed);

    for (int peer = 0; peer < ranks; ++peer) {
        fill(out + peer * share, share, seed + rank * ranks + peer);
    }
    MPI_Alltoall(out, (int)share, MPI_BYTE, in, (int)share, MPI_BYTE, MPI_COMM_WORLD);
    for (int peer = 0; peer < ranks; ++peer) {
        verify(in + peer * share, share, seed + peer * ranks + rank, "all-to-all");
    }
    free(out);
    free(in);
}

static void put_and_get(MPI_Win window, int target, uint32_t seed)
{
    const size_t size = draw_length(LARGEST / 2),
                 blocks = 1 + draw_size(&draws, size < 64 ? size : 64);
    const int length = (int)(size / blocks * blocks);
    const MPI_Aint place = (MPI_Aint)draw(&draws, LARGEST / 2);
    shape_t out = draw_shape(blocks, size / blocks), in = draw_shape(blocks, size / blocks);

    fill_shape(&out, seed + rank);
    MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window);
    MPI_Put(out.memory, 1, out.type, target, place, length, MPI_BYTE, window);
    MPI_Win_flush(target, window);
    MPI_Get(in.memory, 1, in.type, target, place, length, MPI_BYTE, window);
    MPI_Win_unlock(target, window);
    verify_and_free(&out, seed + rank);
    verify_and_free(&in, seed + rank);
}

int main(int argc, char **argv)
{
    uint8_t *exposed;
    unsigned rounds = 0;
    MPI_Win window;
    double end;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    expect(argc > 1 && ranks > 1, "usage", 0);
    end = MPI_Wtime() + strtod(argv[1], NULL);
    draws = argc > 2 ? strtoul(argv[2], NULL, 0) : 1;
    exposed = allocate(LARGEST);
    MPI_Win_create(exposed, LARGEST, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);

    for (int goes_on = 1; goes_on; ++rounds) {
        const int step = 1 + (int)draw(&draws, ranks - 1);
        const uint32_t seed = draw(&draws, UINT32_MAX);
        const uint64_t kind = draw(&draws, 6);

        if (kind == 0) {
            run_collectives(seed);
        } else if (kind == 1) {
            put_and_get(window, (rank + step) % ranks, seed);
        } else {
            pass_messages((rank + step) % ranks, (rank + ranks - step) % ranks, seed);
        }
        /* Also keeps one round's messages from the next one's wildcard receives. */
        goes_on = MPI_Wtime() < end;
        MPI_Allreduce(MPI_IN_PLACE, &goes_on, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    }

    MPI_Win_free(&window);
    free(exposed);
    if (rank == 0) {
        printf("%u rounds\n%d ranks verified\n", rounds, ranks);
    }
    return MPI_Finalize();
}
