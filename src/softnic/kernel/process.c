/* SPDX-License-Identifier: BSD-3-Clause */
/* The soft NIC's life in a process: its setting, its devices, fork and exit, and the test API. */
#include "base/step.h"
#include "softnic/kernel/kernel.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNTER_NAME(name) #name,

struct soft_kernel soft_kernel;

static const char *const counter_names[] = {SOFT_COUNTERS(COUNTER_NAME)};

static int cancel_state;

static CHIME_NOINLINE void step_doorbell(const volatile void *doorbell, uint64_t value)
{
    soft_lock();
    if (!soft_option(SOFT_STRICT)) {
        soft_doorbell((uintptr_t)doorbell, 0, value);
    }
    soft_unlock();
}

static void step(const volatile void *doorbell, uint64_t value)
{
    if (doorbell == NULL) {
        soft_poll();
    } else {
        step_doorbell(doorbell, value);
    }
}

/* A library whose constructor runs before ours may read it; when strict, it then does nothing. */
CHIME_EXPORT chime_step_t chime_soft_nic_step = step;

static void after_fork_in_child(void)
{
    /* The parent's objects stay reachable, for the sake of leak checkers. */
    static volatile struct soft_kernel parent __attribute__((used));

    /* The descriptors stay open, as mere memfds and eventfds. */
    memset(soft_files, 0, soft_kernel.fd_end * sizeof(void *));
    if (soft.started) {
        parent = soft_kernel;
    }
    soft_kernel = (struct soft_kernel){.pid = getpid()};
    soft_forget();
}

static void read_setting(void)
{
    const char *setting = getenv("CHIME_SOFT_NIC");

    if (setting != NULL && *setting != '\0' && !soft_options_parse(setting, &soft_options)) {
        _exit(2);
    }
    if (soft_options.model == NULL || soft_option(SOFT_STRICT)) {
        chime_soft_nic_step = NULL;
    }
    soft_kernel.pid = getpid();
    pthread_atfork(soft_lock, soft_unlock, after_fork_in_child);
}

bool soft_enabled(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_setting);
    return soft_options.model != NULL;
}

static __attribute__((constructor)) void at_load(void)
{
    soft_enabled();
}

void soft_enter(void)
{
    int state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    soft_lock();
    cancel_state = state;
}

void soft_leave(void)
{
    int state = cancel_state, error = errno;

    soft_unlock();
    pthread_setcancelstate(state, NULL);
    errno = error;
}

bool soft_command_fails(struct soft_device *device)
{
    bool fails = ++soft_kernel.commands == soft_option(SOFT_FAIL);

    device->count.commands++;
    device->count.faults += fails;
    return fails;
}

uint64_t soft_device_guid(unsigned index)
{
    return UINT64_C(0x026368fffe696d00) + index; /* a locally administered EUI-64 */
}

struct in_addr soft_device_address(unsigned index)
{
    return (struct in_addr){htonl(INADDR_LOOPBACK + index)};
}

void soft_device_gid(unsigned index, void *gid)
{
    struct in6_addr mapped = {
        .s6_addr32 = {0, 0, htonl(0xffff), soft_device_address(index).s_addr}};
    uint8_t mac[sizeof(mapped)] = {0x02, 0x63, 0x68, 0x69, 0x6d, index};

    memcpy(gid, soft_options.model->iwarp ? mac : mapped.s6_addr, sizeof(mapped));
}

static uint64_t counter(unsigned device, unsigned index)
{
    return ((const uint64_t *)&soft.devices[device].count)[index];
}

static void append_counters(const char *path)
{
    FILE *file = fopen(path, "ae");

    if (file == NULL) {
        soft_say("cannot append counters to %s: %s", path, strerror(errno));
        return;
    }
    for (unsigned device = 0; device < soft_option(SOFT_DEVICES); device++) {
        fprintf(file, "pid=%d model=%s device=soft%u", getpid(), soft_options.model->name, device);
        for (unsigned i = 0; i < CHIME_COUNT_OF(counter_names); i++) {
            fprintf(file, " %s=%" PRIu64, counter_names[i], counter(device, i));
        }
        fputc('\n', file);
        /* One write for each line keeps those of other processes apart. */
        fflush(file);
    }
    fclose(file);
}

static __attribute__((destructor)) void at_exit(void)
{
    const char *path = getenv("CHIME_SOFT_NIC_COUNTERS");

    if (!soft_peek(soft.started)) {
        return;
    }
    soft_enter();
    while (!LIST_EMPTY(&soft.owing)) {
        soft_responder_acknowledge(LIST_FIRST(&soft.owing));
    }
    if (path != NULL && *path != '\0') {
        append_counters(path);
    }
    soft_leave();
}

bool chime_soft_nic_counter(const char *device, const char *name, uint64_t *value)
{
    bool found = false;
    uint64_t sum = 0;

    soft_enter();
    for (unsigned d = 0; d < soft_option(SOFT_DEVICES); d++) {
        char own[16];

        snprintf(own, sizeof(own), "soft%u", d);
        for (unsigned i = 0; i < CHIME_COUNT_OF(counter_names); i++) {
            if ((device == NULL || strcmp(device, own) == 0) &&
                strcmp(name, counter_names[i]) == 0) {
                sum += counter(d, i);
                found = true;
            }
        }
    }
    soft_leave();
    *value = sum;
    return found;
}

void chime_soft_nic_observe(const struct chime_soft_nic_observer *observer)
{
    soft_enter();
    soft_kernel.observer = observer != NULL ? *observer : (struct chime_soft_nic_observer){0};
    soft_leave();
}

void chime_soft_nic_delay_qp_destroy(void (*wait)(void *arg), void *arg)
{
    soft_enter();
    soft_kernel.qp_destroy_delay = (struct soft_delay){wait, arg};
    soft_leave();
}

void chime_soft_nic_renumber(void)
{
    soft_enter();
    soft.pds.last = soft.mrs.last = soft.cqs.last = soft.qps.last = soft.ahs.last = 0;
    /* Ours and librdmacm's tables grow with these. A recent one may have an event on its way. */
    soft_kernel.cm_ids.last %= 1024;
    soft.watches.last %= 1024;
    soft_leave();
}

uint16_t chime_soft_nic_source_port(uint32_t qp_number)
{
    const struct soft_qp *qp;
    uint16_t port;

    soft_enter();
    qp = soft.started ? soft_qp_by_number(qp_number) : NULL;
    port = qp != NULL ? qp->source_port : 0;
    soft_leave();
    return port;
}

size_t chime_soft_nic_memory(uint32_t qp_number, enum chime_soft_nic_queue queue,
                             struct chime_soft_nic_area *list, size_t room)
{
    const struct soft_qp *qp;
    size_t count = 0;

    soft_enter();
    qp = soft.started ? soft_qp_by_number(qp_number) : NULL;
    if (qp != NULL) {
        const struct soft_object *object = queue == CHIME_SOFT_NIC_QP        ? &qp->object
                                           : queue == CHIME_SOFT_NIC_SEND_CQ ? &qp->send_cq->object
                                                                             : &qp->recv_cq->object;

        for (; count < MIN(room, object->area_count); count++) {
            const struct soft_area *area = &object->areas[count];

            list[count] = (struct chime_soft_nic_area){area->name, area->bytes, area->size};
        }
    }
    soft_leave();
    return count;
}
