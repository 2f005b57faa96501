/* SPDX-License-Identifier: BSD-3-Clause */
/* A device's address is one of its netdev's, so lo must show every device's. */
#include "softnic/kernel/kernel.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <pthread.h>

/* freeifaddrs() frees a list as one block, and leaves these alone. */
static struct {
    struct ifaddrs entry;
    struct sockaddr_in address;
    struct sockaddr_in mask;
} aliases[SOFT_MAX_DEVICES];

static void make_aliases(void)
{
    for (unsigned i = 1; i < soft_option(SOFT_DEVICES); i++) {
        aliases[i].address = (struct sockaddr_in){AF_INET, 0, soft_device_address(i), {0}};
        aliases[i].mask = (struct sockaddr_in){AF_INET, 0, {htonl(IN_CLASSA_NET)}, {0}};
        aliases[i].entry = (struct ifaddrs){.ifa_name = "lo",
                                            .ifa_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING,
                                            .ifa_addr = (struct sockaddr *)&aliases[i].address,
                                            .ifa_netmask = (struct sockaddr *)&aliases[i].mask};
        aliases[i - 1].entry.ifa_next = &aliases[i].entry;
    }
}

CHIME_EXPORT int getifaddrs(struct ifaddrs **list)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int outcome = SOFT_NEXT(getifaddrs)(list);
    struct ifaddrs *last = outcome == 0 ? *list : NULL;

    if (last != NULL && soft_enabled()) {
        pthread_once(&once, make_aliases);
        while (last->ifa_next != NULL) {
            last = last->ifa_next;
        }
        last->ifa_next = aliases[0].entry.ifa_next;
    }
    return outcome;
}
