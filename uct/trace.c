/* SPDX-License-Identifier: BSD-3-Clause */
#include "iface.h"

#include "link/trace.h"

typedef struct {
    chime_traced_route_t route;
    uct_pack_callback_t pack;
    void *arg;
} packing_t;

static void trace(uct_iface_h iface, uct_am_trace_type_t type, uint8_t id, const void *data,
                  size_t length)
{
    const ucx_base_iface_t *base = &chime_iface(iface)->base;
    char description[256] = "";

    if (base->tracer != NULL) {
        base->tracer(base->tracer_arg, type, id, data, length, description, sizeof(description));
    }
    chime_trace("%s message %u, %zu bytes: %s",
                type == UCT_AM_TRACE_TYPE_SEND ? "sent" : "received", id, length, description);
}

/* A tracer reads a message in one piece. */
static ucs_status_t trace_sent(uct_ep_h ep, chime_pieces_t pieces, size_t iov_count,
                               ucs_status_t status)
{
    chime_spare_messages_t none = {0};
    chime_message_t *message;

    pieces.length = pieces.header_length;
    for (size_t i = 0; i < iov_count; ++i) {
        pieces.length += pieces.iov[i].length * pieces.iov[i].count;
    }
    if (!UCS_STATUS_IS_ERR(status) && (message = chime_message_gather(&none, &pieces)) != NULL) {
        trace(ep->iface, UCT_AM_TRACE_TYPE_SEND, pieces.id, message->bytes, message->length);
        free(message);
    }
    return status;
}

static const uct_iface_ops_t *traced(uct_ep_h ep)
{
    return &chime_iface(ep->iface)->trace.traced;
}

static ucs_status_t am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload,
                             unsigned length)
{
    const uct_iov_t iov = {.buffer = (void *)payload, .length = length, .count = 1};

    return trace_sent(ep, (chime_pieces_t){id, &header, sizeof(header), &iov, 0}, 1,
                      traced(ep)->ep_am_short(ep, id, header, payload, length));
}

static ucs_status_t am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t *iov, size_t iov_count)
{
    return trace_sent(ep, (chime_pieces_t){.id = id, .iov = iov}, iov_count,
                      traced(ep)->ep_am_short_iov(ep, id, iov, iov_count));
}

static size_t pack_and_trace(void *destination, void *arg)
{
    const packing_t *packing = arg;
    const size_t length = packing->pack(destination, packing->arg);

    trace(packing->route.iface, UCT_AM_TRACE_TYPE_SEND, packing->route.id, destination, length);
    return length;
}

static ssize_t am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack, void *arg,
                        unsigned flags)
{
    return traced(ep)->ep_am_bcopy(ep, id, pack_and_trace, &(packing_t){{ep->iface, id}, pack, arg},
                                   flags);
}

static ucs_status_t am_zcopy(uct_ep_h ep, uint8_t id, const void *header, unsigned header_length,
                             const uct_iov_t *iov, size_t iov_count, unsigned flags,
                             uct_completion_t *completion)
{
    return trace_sent(
        ep, (chime_pieces_t){id, header, header_length, iov, 0}, iov_count,
        traced(ep)->ep_am_zcopy(ep, id, header, header_length, iov, iov_count, flags, completion));
}

static ucs_status_t receive(void *arg, void *data, size_t length, unsigned flags)
{
    const chime_traced_route_t *route = arg;
    const chime_handler_t *handler = &chime_iface(route->iface)->base.handlers[route->id];

    trace(route->iface, UCT_AM_TRACE_TYPE_RECV, route->id, data, length);
    return handler->callback(handler->arg, data, length, flags);
}

const chime_handler_t *chime_message_trace_start(uct_iface_h iface)
{
    chime_message_trace_t *state = &chime_iface(iface)->trace;

    state->traced = iface->ops;
    iface->ops.ep_am_short = am_short;
    iface->ops.ep_am_short_iov = am_short_iov;
    iface->ops.ep_am_bcopy = am_bcopy;
    iface->ops.ep_am_zcopy = am_zcopy;
    for (unsigned id = 0; id < CHIME_HANDLERS; ++id) {
        state->routes[id] = (chime_traced_route_t){iface, id};
        state->handlers[id] = (chime_handler_t){.callback = receive, .arg = &state->routes[id]};
    }
    return state->handlers;
}
