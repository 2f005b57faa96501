/* SPDX-License-Identifier: BSD-3-Clause */
#include "link/common/statistics.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static int64_t launcher_rank(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                        "SLURM_PROCID"};

    for (size_t i = 0; i < CHIME_COUNT_OF(names); ++i) {
        const char *rank = getenv(names[i]);

        if (rank != NULL) {
            return strtol(rank, NULL, 10);
        }
    }
    return -1;
}

chime_statistics_t *chime_statistics_open(int *fd_p)
{
    const int fd = memfd_create(CHIME_STATISTICS_FILE, MFD_CLOEXEC);
    chime_statistics_t *statistics;

    if (fd < 0) {
        return NULL;
    }
    statistics = ftruncate(fd, sizeof(*statistics)) != 0
                     ? MAP_FAILED
                     : mmap(NULL, sizeof(*statistics), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (statistics == MAP_FAILED) {
        close(fd);
        return NULL;
    }
    statistics->rank = launcher_rank();
    *fd_p = fd;
    return statistics;
}

void chime_statistics_close(chime_statistics_t *statistics, int fd)
{
    munmap(statistics, sizeof(*statistics));
    close(fd);
}
