/* SPDX-License-Identifier: BSD-3-Clause */
/* A hit in the registration cache makes no system call, and chime rewrites no program's table. */
#include "../seccomp.h"
#include "require.h"

#include <dlfcn.h>

#define SIZE (1 << 20)

static void map_and_pack(ucp_context_h context, char *buffer)
{
    ucp_mem_h memh = map_memory(context, buffer, SIZE);
    size_t size;
    void *key;

    REQUIRE(ucp_rkey_pack(context, memh, &key, &size) == UCS_OK);
    ucp_rkey_buffer_release(key);
    REQUIRE(ucp_mem_unmap(context, memh) == UCS_OK);
}

int main(void)
{
    static char in_program[SIZE] = {1};
    ucp_context_h context = open_context(UCP_FEATURE_RMA);
    char *buffers[] = {calloc(1, SIZE), in_program};

    for (int i = 0; i < 4; ++i) {
        map_and_pack(context, buffers[i % 2]);
    }
    REQUIRE((void *)syscall == dlsym(RTLD_DEFAULT, "syscall"));

    REQUIRE(filter_system_calls(SYS_exit_group, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS));
    for (int i = 0; i < 1000; ++i) {
        map_and_pack(context, buffers[i % 2]);
    }
    _exit(0);
}
