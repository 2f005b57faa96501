/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: replace [hooks|heap [WORD]]
 * Two ranks transfer through a buffer, replace its pages in every way there is, and transfer
 * again. Where pages are really pinned, a stale registration shows as wrong bytes. The soft NIC
 * follows addresses, so there it shows as a registration that was not made.
 *
 * Without userfaultfd, "hooks" leaves out the bare system calls, which no hook sees, and "heap"
 * expects no other memory to be cached. The ways with WORD in their names are left out.
 */
#include "verify.h"

#include "softnic/softnic.h"

#include <dlfcn.h>
#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE      (256 << 10)
#define WRITABLE  (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define MOVE      (MREMAP_MAYMOVE | MREMAP_FIXED)

static int rank, failures, file;
static uint32_t seed;
static const char *mode = "";
static void *module;

static uint8_t *map(void *address, size_t size, int flags, int fd)
{
    void *mapped = mmap(address, size, WRITABLE, flags | (address != NULL ? MAP_FIXED : 0), fd, 0);

    expect(mapped != MAP_FAILED, "mmap", size);
    return mapped;
}

static uint8_t *anonymous(void)
{
    return map(NULL, SIZE, ANONYMOUS, -1);
}

static uint8_t *map_file(int flags)
{
    file = memfd_create("replace", MFD_CLOEXEC);
    expect(ftruncate(file, SIZE) == 0, "file size", SIZE);
    return map(NULL, SIZE, flags, file);
}

static uint8_t *in_file(void)
{
    return map_file(MAP_SHARED);
}

/* Written pages are the process's own copies, and truncation takes them all the same. */
static uint8_t *in_private_file(void)
{
    return map_file(MAP_PRIVATE);
}

static uint8_t *in_library(void)
{
    module = dlopen("test/mpi/module.so", RTLD_NOW);
    expect(module != NULL, "library", 0);
    return dlsym(module, "buffer");
}

/* malloc() first gets so much heap that it leaves the break to us. */
static uint8_t *at_break(void)
{
    const void *before = sbrk(0);
    void **held = NULL;
    uint8_t *start;

    mallopt(M_TOP_PAD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, -1);
    while (sbrk(0) == before) {
        void **more = (void **)allocate(4096);

        *more = held;
        held = more;
    }
    for (void **next; held != NULL; held = next) {
        next = *held;
        free(held);
    }

    start = (uint8_t *)(((uintptr_t)sbrk(0) + SIZE) / SIZE * SIZE);
    expect(brk(start + SIZE) == 0, "brk", SIZE);
    return start;
}

/* Fills a hole without a call that would itself be reported. */
static bool refill(uint8_t *address, size_t size)
{
    return mmap(address, size, WRITABLE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == address;
}

static bool by_munmap(uint8_t *buffer)
{
    return munmap(buffer, SIZE) == 0 && refill(buffer, SIZE);
}

static bool by_munmap_of_a_page(uint8_t *buffer)
{
    return munmap(buffer + SIZE / 2, 1) == 0 && refill(buffer + SIZE / 2, 1);
}

static bool by_mmap_fixed(uint8_t *buffer)
{
    return map(buffer, SIZE, ANONYMOUS, -1) == buffer;
}

static bool by_madvise(uint8_t *buffer)
{
    return madvise(buffer, SIZE, MADV_DONTNEED) == 0;
}

static bool by_mremap_onto(uint8_t *buffer)
{
    return mremap(anonymous(), SIZE, SIZE, MOVE, buffer) == buffer;
}

static bool by_mremap_through_dlsym(uint8_t *buffer)
{
    void *(*function)(void *, size_t, size_t, int, ...) = dlsym(RTLD_DEFAULT, "mremap");

    return function(anonymous(), SIZE, SIZE, MOVE, buffer) == buffer;
}

static bool by_mremap_away(uint8_t *buffer)
{
    uint8_t *elsewhere = anonymous();

    return mremap(buffer, SIZE, SIZE, MOVE, elsewhere) == elsewhere && refill(buffer, SIZE);
}

static bool by_shmat(uint8_t *buffer)
{
    int segment = shmget(IPC_PRIVATE, SIZE, 0600);
    bool attached = shmat(segment, buffer, SHM_REMAP) == buffer;

    return shmctl(segment, IPC_RMID, NULL) == 0 && attached;
}

static bool by_syscall_munmap(uint8_t *buffer)
{
    return syscall(SYS_munmap, buffer, SIZE) == 0 && refill(buffer, SIZE);
}

static bool by_syscall_mremap(uint8_t *buffer)
{
    return syscall(SYS_mremap, anonymous(), SIZE, SIZE, MOVE, buffer) == (long)buffer;
}

static bool by_process_madvise(uint8_t *buffer)
{
    const struct iovec range = {buffer, SIZE};
    const int self = (int)syscall(SYS_pidfd_open, getpid(), 0);
    const bool done = syscall(SYS_process_madvise, self, &range, 1, MADV_DONTNEED, 0) == SIZE;

    close(self);
    /* Before Linux 6.13 it takes no such advice. */
    return done || syscall(SYS_madvise, buffer, SIZE, MADV_DONTNEED) == 0;
}

static bool by_dlclose(uint8_t *buffer)
{
    return dlclose(module) == 0 && refill(buffer, SIZE);
}

static bool by_truncation(uint8_t *buffer)
{
    return ftruncate(file, 0) == 0 && ftruncate(file, SIZE) == 0 && close(file) == 0;
}

static bool by_brk(uint8_t *buffer)
{
    return sbrk(0) == buffer + SIZE && brk(buffer) == 0 && brk(buffer + SIZE) == 0;
}

static bool by_fork(uint8_t *buffer)
{
    pid_t child = fork();
    int status = 1;

    if (child == 0) {
        _exit(0);
    }
    memset(buffer, 0, SIZE);
    return waitpid(child, &status, 0) == child && status == 0;
}

static uint64_t registrations(void)
{
    uint64_t count = 0;

    if (chime_soft_nic_counter != NULL) {
        chime_soft_nic_counter(NULL, "mrs_created", &count);
    }
    return count;
}

/* Each rank's buffer is a source and then a target. Returns whether the right bytes came. */
static bool exchange(uint8_t *buffer)
{
    bool right = true;

    for (int sender = 0; sender < 2; ++sender, ++seed) {
        if (rank == sender) {
            fill(buffer, SIZE, seed);
            MPI_Send(buffer, SIZE, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
            continue;
        }
        MPI_Recv(buffer, SIZE, MPI_BYTE, sender, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (size_t i = 0; i < SIZE; ++i) {
            right &= buffer[i] == byte_at(i, seed);
        }
    }
    return right;
}

/* Tries thrice, since the transport registers buffers of its own as traffic grows. */
static bool is_cached(uint8_t *buffer)
{
    bool cached = false;

    for (int i = 0; i < 3; ++i) {
        uint64_t before = registrations();

        expect(exchange(buffer), "bytes in a used buffer", SIZE);
        cached |= registrations() == before;
    }
    return cached;
}

static void report(bool good, const char *what, const char *name)
{
    if (!good) {
        printf("rank %d: %s after %s\n", rank, what, name);
        ++failures;
    }
}

static bool should_be_cached(uint8_t *(*make)(void))
{
    if (make == in_file || make == in_private_file) {
        return false;
    }
    return make == at_break || mode[0] == '\0' || (make == anonymous && strcmp(mode, "hooks") == 0);
}

static void try_replacing(const char *name, uint8_t *(*make)(void), bool (*replace)(uint8_t *))
{
    uint8_t *buffer = make();
    uint64_t before;

    expect(exchange(buffer), "bytes in a new buffer", SIZE);
    report(!should_be_cached(make) || is_cached(buffer), "no caching", "nothing");

    expect(replace(buffer), name, 0);
    before = registrations();
    report(exchange(buffer), "wrong bytes", name);
    report(before == 0 || replace == by_fork || registrations() > before, "a stale region", name);
    if (make != at_break) {
        munmap(buffer, SIZE);
    }
}

/* UCP asks to write to the source of a rendezvous, which the kernel refuses for these. */
static void send_from_unwritable_pages(void)
{
    FILE *stream = tmpfile();
    uint8_t *received = anonymous();
    uint8_t *sources[2] = {anonymous()};

    expect(stream != NULL && ftruncate(fileno(stream), SIZE) == 0, "temporary file", SIZE);
    sources[1] = map(NULL, SIZE, MAP_SHARED, fileno(stream));
    for (int i = 0; i < 4; ++i, ++seed) {
        uint8_t *source = sources[i % 2];

        mprotect(source, SIZE, WRITABLE);
        fill(source, SIZE, seed);
        mprotect(source, SIZE, i == 3 ? WRITABLE : PROT_READ);
        MPI_Sendrecv(source, SIZE, MPI_BYTE, 1 - rank, 0, received, SIZE, MPI_BYTE, 1 - rank, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        verify(received, SIZE, seed, "bytes from unwritable pages");
    }
    mprotect(sources[0], SIZE, WRITABLE);
    report(exchange(sources[0]), "wrong bytes", "mprotect");
    fclose(stream);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    mode = argc > 1 ? argv[1] : mode;

#define TRY(make, replace)                                                                         \
    if (argc < 3 || strstr(#replace, argv[2]) == NULL) {                                           \
        try_replacing(#replace, make, replace);                                                    \
    }
    TRY(anonymous, by_munmap);
    TRY(anonymous, by_munmap_of_a_page);
    TRY(anonymous, by_mmap_fixed);
    TRY(anonymous, by_madvise);
    TRY(anonymous, by_mremap_onto);
    TRY(anonymous, by_mremap_through_dlsym);
    TRY(anonymous, by_mremap_away);
    TRY(anonymous, by_shmat);
    if (strcmp(mode, "hooks") != 0) {
        TRY(anonymous, by_syscall_munmap);
        TRY(anonymous, by_syscall_mremap);
        TRY(anonymous, by_process_madvise);
    }
    TRY(anonymous, by_fork);
    TRY(in_file, by_truncation);
    TRY(in_private_file, by_truncation);
    TRY(in_library, by_dlclose);
    send_from_unwritable_pages();
    TRY(at_break, by_brk);

    MPI_Finalize();
    return failures != 0;
}
