# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Unmodified MPI programs, with no transport flags.

# mpi_exchange MODEL BACKEND RANKS LARGEST
mpi_exchange()
{
    local counters moved
    counters=$(mktemp)
    # shellcheck disable=SC2064 # The name is known now, and gone by then.
    trap "rm -f '$counters'" EXIT

    CHIME_SOFT_NIC_COUNTERS=$counters UCX_CHIME_BACKEND=$2 \
        chime-run --soft-nic "$1,memlock=unlimited" \
        mpirun --oversubscribe -n "$3" test/mpi/exchange "$4" | tee /dev/stderr |
        grep -av "$CHIME_TEST_NOISE" | diff - <(echo "$3 ranks verified up to $4 bytes")

    # Each rank passes, puts and gets the largest size, at the least.
    moved=$(grep -o ' bytes=[0-9]*' "$counters" | awk -F= '{ sum += $2 } END { printf "%.0f", sum }')
    echo "the soft NIC moved $moved bytes"
    ((moved >= 3 * $3 * $4))
}
export -f mpi_exchange

for model in "${MODELS[@]}"; do
    for backend in direct verbs; do
        check "mpi/$model/$backend" mpi_exchange "$model" "$backend" 2 4000000
        check "mpi/$model,strict/$backend" mpi_exchange "$model,strict" "$backend" 3 100000
    done
done
for model in erdma irdma-gen2 mana qedr; do
    check "mpi/$model/random" chime-run --soft-nic "$model,memlock=unlimited" \
        mpirun --oversubscribe -n 3 test/mpi/random 2
done
check mpi/erdma/8-ranks mpi_exchange erdma direct 8 1000000
check mpi/erdma-roce/5-ranks mpi_exchange erdma-roce direct 5 1000000
