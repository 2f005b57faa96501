/* SPDX-License-Identifier: BSD-3-Clause */
/* The kernel's reports of pages that a process gives up. */
#ifndef CHIME_BASE_USERFAULT_H
#define CHIME_BASE_USERFAULT_H

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A descriptor, or -1 and errno. In user-only mode it needs no privilege. */
static inline int chime_userfault_open(void)
{
    struct uffdio_api api = {.api = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                                         UFFD_FEATURE_EVENT_REMAP};
    int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

    /* Ranges are registered for write protection, which is never set, so that no fault waits. */
    if (fd >= 0 &&
        (ioctl(fd, UFFDIO_API, &api) != 0 || !(api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP))) {
        close(fd);
        errno = EOPNOTSUPP;
        return -1;
    }
    return fd;
}

#endif
