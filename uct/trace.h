/* SPDX-License-Identifier: BSD-3-Clause */
/* Logs each active message at UCX's level "data", as the user's tracer describes it. */
#ifndef CHIME_UCT_TRACE_H
#define CHIME_UCT_TRACE_H

#include "link/common/message.h"
#include "link/common/wire.h"

typedef struct {
    uct_iface_h iface;
    uint8_t id;
} chime_traced_route_t;

typedef struct {
    uct_iface_ops_t traced;
    chime_traced_route_t routes[CHIME_HANDLERS];
    chime_handler_t handlers[CHIME_HANDLERS];
} chime_message_trace_t;

/* Puts tracing operations in front of the interface's own. Returns handlers that do likewise. */
const chime_handler_t *chime_message_trace_start(uct_iface_h iface);

#endif
