/* SPDX-License-Identifier: BSD-3-Clause */
/* For a node of UCX's lists that points to itself while it is on none. */
#ifndef CHIME_LINK_COMMON_LIST_H
#define CHIME_LINK_COMMON_LIST_H

#include "base/compiler.h"

#include <ucs/datastruct/list.h>

/* UCX 1.13's own takes no constant list. */
CHIME_INLINE bool chime_list_is_empty(const ucs_list_link_t *list)
{
    return list->next == list;
}

CHIME_INLINE void chime_enlist(ucs_list_link_t *list, ucs_list_link_t *node)
{
    if (ucs_list_is_empty(node)) {
        ucs_list_add_tail(list, node);
    }
}

CHIME_INLINE void chime_delist(ucs_list_link_t *node)
{
    ucs_list_del(node);
    ucs_list_head_init(node);
}

/* Appends all of `from`, and leaves it empty. */
CHIME_INLINE void chime_list_move(ucs_list_link_t *to, ucs_list_link_t *from)
{
    ucs_list_splice_tail(to, from);
    ucs_list_head_init(from);
}

#define chime_lists_init(...)                                                                      \
    do {                                                                                           \
        ucs_list_link_t *const lists[] = {__VA_ARGS__};                                            \
        for (size_t i = 0; i < CHIME_COUNT_OF(lists); ++i) {                                       \
            ucs_list_head_init(lists[i]);                                                          \
        }                                                                                          \
    } while (0)

#endif
