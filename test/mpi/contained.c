/* SPDX-License-Identifier: BSD-3-Clause */
/* Usage: contained COMMAND...    with userfaultfd denied, as Docker denies it */
#include "../seccomp.h"

#include <err.h>
#include <errno.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (filter_system_calls(SYS_userfaultfd, SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW)) {
        execvp(argv[1], argv + 1);
    }
    err(1, "cannot run %s", argv[1]);
}
