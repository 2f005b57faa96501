/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What tests may ask of the soft NIC in their own process. The functions are weak: a test links
 * against nothing, and finds them NULL unless it runs under "chime-run --soft-nic".
 */
#ifndef CHIME_SOFTNIC_SOFTNIC_H
#define CHIME_SOFTNIC_SOFTNIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CHIME_SOFT_NIC_API __attribute__((weak, visibility("default")))

/* A uverbs command before it is executed. Extended commands have bit 31 set in their number. */
struct chime_soft_nic_command {
    uint32_t number;
    const void *core;
    size_t core_size;
    const void *vendor;
    size_t vendor_size;
};

/* A store to a device page. A vendor's provider shows its stores only when the NIC is strict. */
struct chime_soft_nic_doorbell {
    const char *page;
    uint32_t offset;
    uint32_t width;
    uint64_t value;
};

/* Called on the thread that acted, with the NIC locked: they must not call verbs or this API. */
struct chime_soft_nic_observer {
    void (*command)(void *arg, const struct chime_soft_nic_command *command);
    void (*doorbell)(void *arg, const struct chime_soft_nic_doorbell *doorbell);
    void *arg;
};

enum chime_soft_nic_queue {
    CHIME_SOFT_NIC_QP,
    CHIME_SOFT_NIC_SEND_CQ,
    CHIME_SOFT_NIC_RECV_CQ,
};

struct chime_soft_nic_area {
    const char *name;
    void *address;
    size_t size;
};

/* A NULL device sums all devices. Returns false for an unknown device or counter. */
CHIME_SOFT_NIC_API bool chime_soft_nic_counter(const char *device, const char *name,
                                               uint64_t *value);

/* Copies the observer. NULL removes it. */
CHIME_SOFT_NIC_API void chime_soft_nic_observe(const struct chime_soft_nic_observer *observer);

/*
 * Makes destroying a QP take as long as `wait` does, which is called first, on the destroying
 * thread, while the NIC goes on working. NULL removes it.
 */
CHIME_SOFT_NIC_API void chime_soft_nic_delay_qp_destroy(void (*wait)(void *arg), void *arg);

/* Lists the rings and doorbell records of a QP or of one of its CQs. Returns how many it wrote. */
CHIME_SOFT_NIC_API size_t chime_soft_nic_memory(uint32_t qp_number, enum chime_soft_nic_queue queue,
                                                struct chime_soft_nic_area *list, size_t room);

/*
 * The next PDs, MRs, CQs and QPs get the lowest free numbers, so that two runs can be compared.
 * Connection ids stay low.
 */
CHIME_SOFT_NIC_API void chime_soft_nic_renumber(void);

/* Gives every open context an ibv_event_type of port 1 or of the device. Nothing else changes. */
CHIME_SOFT_NIC_API void chime_soft_nic_announce(unsigned event_type);

/* The UDP source port of a QP on erdma-roce, once it has its address vector. Otherwise 0. */
CHIME_SOFT_NIC_API uint16_t chime_soft_nic_source_port(uint32_t qp_number);

/* For chime-run. The first judges MODEL[,OPTION...], and says on stderr what is wrong with it. */
CHIME_SOFT_NIC_API bool chime_soft_nic_check(const char *setting);
CHIME_SOFT_NIC_API void chime_soft_nic_usage(FILE *stream);

#ifdef __cplusplus
}
#endif

#endif
