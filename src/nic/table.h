/* SPDX-License-Identifier: BSD-3-Clause */
/* The back ends. Each has chime_NAME_ops, and an inline chime_NAME_data_path. */
#ifndef CHIME_NIC_TABLE_H
#define CHIME_NIC_TABLE_H

#include "nic/erdma/data_path.h"
#include "nic/irdma/data_path.h"
#include "nic/mana/data_path.h"
#include "nic/qedr/data_path.h"
#include "nic/verbs/data_path.h"

/* clang-format off */
#define CHIME_FOR_EACH_DIRECT_NIC(X) \
    X(erdma) \
    X(irdma) \
    X(mana) \
    X(qedr)
/* clang-format on */

#define CHIME_FOR_EACH_NIC(X) CHIME_FOR_EACH_DIRECT_NIC(X) X(verbs)

#endif
