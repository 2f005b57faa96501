/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A process that is stopped answers no connect request, just like a host that is gone. Its kernel
 * tells them apart: it refuses a connect to port 0, which nobody can have. While such a host check
 * is refused and one to the listener is not, the peer is there, and is waited for.
 */
#include "link/cm/state.h"

#define HOST_CHECKS_IN_TIMEOUT 4

static void check_host(chime_cm_t *cm, chime_cm_request_t *request)
{
    const struct in6_addr ip = chime_sockaddr_ip(&request->address);
    chime_cm_request_t *check = malloc(sizeof(*check));

    if (check != NULL) {
        *check = (chime_cm_request_t){.purpose = CHIME_PURPOSE_CHECK,
                                      .address = chime_link_peer_address(cm->link, &ip, 0),
                                      .parent = request};
        request->host_check = check;
        chime_connect_begin(cm, check);
    }
}

bool chime_liveness_tick(chime_cm_t *cm, chime_cm_request_t *request, double now)
{
    const double timeout = cm->link->config.connect_timeout;

    if (request->parent != NULL) {
        return true;
    }
    if (request->is_unanswered && request->host_check == NULL &&
        now - MAX(request->heard_at, request->host_checked_at) >=
            timeout / HOST_CHECKS_IN_TIMEOUT) {
        request->host_checked_at = now;
        check_host(cm, request);
    }
    if (request->host_check != NULL && request->host_check->awaits_qp && !request->host_is_silent) {
        request->heard_at = now;
    }
    return now - request->heard_at < timeout;
}

void chime_liveness_host_answers(chime_cm_t *cm, const chime_cm_request_t *host_check)
{
    chime_cm_request_t *request = host_check->parent;

    request->host_is_silent = false;
    if (!request->is_unanswered) {
        return;
    }
    request->heard_at = chime_timer_clock(&cm->timer);
    if (++request->host_answers == HOST_CHECKS_IN_TIMEOUT) {
        ucs_warn("%s: waiting for the peer at %s, whose host answers: it is stopped, or a firewall "
                 "hides it",
                 cm->link->nic->device.name, chime_sockaddr_name(&request->address).text);
    }
}
