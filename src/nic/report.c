/* SPDX-License-Identifier: BSD-3-Clause */
#include "nic/report.h"

#include "base/pages.h"
#include "nic/budget.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

static bool may_be_locked_memory(const chime_nic_t *nic, chime_resource_t resource, int error)
{
    int disguise = resource == CHIME_RESOURCE_CQ ? EINVAL : EFAULT;

    return error == ENOMEM || (nic->device.quirks->disguises_pin_failures && error == disguise);
}

bool chime_may_be_shortage(const chime_nic_t *nic, int error)
{
    return error != EFAULT || may_be_locked_memory(nic, CHIME_RESOURCE_MR, error);
}

static bool is_out_of_mappings(void)
{
    chime_pages_t page;

    if (chime_pages_alloc(&page, 1) != 0) {
        return true;
    }
    chime_pages_free(&page);
    return false;
}

void chime_log_refusal(const chime_nic_t *nic, ucs_log_level_t level, chime_resource_t resource,
                       size_t bytes, int error)
{
    const struct ibv_device_attr *attr = &nic->device.attr;
    const struct {
        const char *action;
        const char *plural;
        int limit;
        const char *remedy;
    } words[] = {
        [CHIME_RESOURCE_MR] = {"register", "regions", attr->max_mr,
                               "lower UCX_RCACHE_MAX_REGIONS or UCX_RCACHE_MAX_SIZE"},
        [CHIME_RESOURCE_ZERO_COPY] = {"register", "regions", attr->max_mr,
                                      "run fewer ranks per NIC, or keep fewer buffers in use"},
        [CHIME_RESOURCE_CQ] = {"create a CQ of", "CQs", attr->max_cq, "run fewer ranks per NIC"},
        [CHIME_RESOURCE_QP] = {"create a QP of about", "QPs", attr->max_qp,
                               "run fewer ranks per NIC"},
    };
    const bool is_region = resource == CHIME_RESOURCE_MR || resource == CHIME_RESOURCE_ZERO_COPY;
    size_t memlock = chime_budget_refresh();
    char locked[160] = "";
    char advice[384] = "";

    if (may_be_locked_memory(nic, resource, error) && memlock != SIZE_MAX) {
        snprintf(locked, sizeof(locked),
                 " The locked-memory limit is %zu KiB: raise it with \"ulimit -l\" or in "
                 "/etc/security/limits.conf.",
                 memlock / 1024);
    }
    if (is_region && bytes > attr->max_mr_size) {
        snprintf(advice, sizeof(advice),
                 " The device's largest region has %" PRIu64 " bytes: register it in parts.",
                 attr->max_mr_size);
    } else if (is_out_of_mappings()) {
        snprintf(advice, sizeof(advice),
                 " The process can map no more memory: raise the sysctl vm.max_map_count, or "
                 "\"ulimit -v\".");
    } else if (locked[0] != '\0' && !chime_budget_has_bytes(bytes)) {
        snprintf(advice, sizeof(advice), "%s", locked);
    } else if (error == EFAULT) {
        snprintf(advice, sizeof(advice), "%s %s range is not mapped with the rights asked for.",
                 locked, locked[0] != '\0' ? "Or else the" : "The");
    } else if (error == EINVAL && is_region && nic->device.quirks->max_pages_per_tid != 0 &&
               bytes <= nic->device.quirks->max_pages_per_tid * chime_page_size()) {
        snprintf(advice, sizeof(advice),
                 " The device is out of TIDs. It has %d, one for each region of all processes: %s.",
                 attr->max_mr, words[resource].remedy);
    } else {
        snprintf(advice, sizeof(advice),
                 "%s The device holds %d %s for all processes: at that, %s.",
                 is_region && !chime_budget_has_key(nic) ? "" : locked, words[resource].limit,
                 words[resource].plural, words[resource].remedy);
    }
    ucs_log(level, "%s: %scannot %s %zu bytes: %s.%s", nic->device.name,
            resource == CHIME_RESOURCE_ZERO_COPY ? "zero-copy is lost for some transfers: " : "",
            words[resource].action, bytes, strerror(error), advice);
}

void chime_log_leftover(const chime_nic_t *nic, const char *what, int error)
{
    /* EIO: the device has gone, and its objects with it. */
    if (error != 0 && error != EIO) {
        ucs_warn("%s: cannot destroy a %s: %s", nic->device.name, what, strerror(error));
    }
}
