# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Address vectors, datagrams and the QP budget.

lossy=ud-drop=5,ud-double=5,ud-reorder=5
# The tests of the transport that need no connection.
no_rma='Connections.*:Messages.*:Ordering.*-*BothSides*:*Early*:*ItsOwn*:*SeveralCqs*:*Kept*'
no_rma+=':*Replies*:*LargeBuffers*:*ShareWqes*:*AStream*:*FlushWorks*:*Cancel*:*Fence*:*CostsNoQp*'

# on MODEL PROGRAM FILTER
on()
{
    chime-run --soft-nic "$1,memlock=unlimited" "$2" "--gtest_filter=$3"
}

# lossy_mpi MODEL RANKS LARGEST [two-sided]
lossy_mpi()
{
    local counters
    counters=$(mktemp)
    # shellcheck disable=SC2064 # The name is known now, and gone by then.
    trap "rm -f '$counters'" EXIT

    CHIME_SOFT_NIC_COUNTERS=$counters UCX_CHIME_DATAGRAMS=y \
        chime-run --soft-nic "$1,memlock=unlimited" \
        mpirun --oversubscribe -n "$2" test/mpi/exchange "${@:3}" | tee /dev/stderr |
        diff - <(echo "$2 ranks verified up to $3 bytes")
    grep -q ' faults=[1-9]' "$counters"
}
export -f on lossy_mpi

check datagrams/erdma-vector on erdma-roce,strict test/nic/gtest 'ErdmaVector.*'
for model in irdma-gen2 irdma-gen3; do
    check "datagrams/$model/provider" on "$model,strict" test/nic/gtest 'IrdmaDatagrams.*:Handles.*'
done

export CHIME_TEST_DIVISOR=4
CHIME_TEST_BACKENDS=mixed check datagrams/irdma-gen2 \
    on irdma-gen2 test/uct/datagrams '-*OnConnections*:*KilledAtOnce*:*TakesTurns*:*OneBusyPeer*:*FewQps*:Stopped.*'
CHIME_TEST_BACKENDS=direct check datagrams/irdma-gen3,strict,lossy \
    on "irdma-gen3,strict,$lossy" test/uct/datagrams '-*Malformed*:*Stopped*:Crowd.*'
CHIME_TEST_BACKENDS=mixed UCX_CHIME_DATAGRAMS=y UCX_CHIME_MAX_QPS=0 check datagrams/no-qps,lossy \
    on "irdma-gen2,$lossy" test/uct/suite "$no_rma"
CHIME_TEST_BACKENDS=mixed UCX_CHIME_DATAGRAMS=n check datagrams/off on irdma-gen2 test/uct/suite '*'
unset CHIME_TEST_DIVISOR

check datagrams/mpi/all-lost lossy_mpi irdma-gen2,ud-drop=100 3 100000
check datagrams/mpi/lossy lossy_mpi "irdma-gen2,$lossy" 3 100000
UCX_CHIME_MAX_QPS=0 UCX_RNDV_SCHEME=am check datagrams/mpi/no-qps,lossy \
    lossy_mpi "irdma-gen3,$lossy" 3 100000 two-sided
