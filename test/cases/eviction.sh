# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Jobs with far more peers than QPs, so that connections close all the time.

# with_four_qps MODEL RANKS PROGRAM...
with_four_qps()
{
    local output=$TMPDIR/output

    chime-run --soft-nic "$1,max-qp=4,memlock=unlimited" \
        mpirun --oversubscribe --mca mpi_yield_when_idle 1 -n "$2" "${@:3}" 2>&1 | tee "$output"
    grep -aq "^$2 ranks verified" "$output"
    ! grep -aE 'UCX +(WARN|ERROR)' "$output" | grep -av "$CHIME_TEST_NOISE"
}
export -f with_four_qps

soak=${CHIME_SOAK:-1}
for model in "${MODELS[@]}"; do
    check "eviction/mpi/$model" with_four_qps "$model" 8 test/mpi/exchange 1000000
    LIMIT=$((120 * soak)) UCX_TLS=chime UCX_KEEPALIVE_INTERVAL=200ms UCX_CHIME_MAX_QPS=1 \
        check "eviction/kills/$model" \
        chime-run --soft-nic "$model,memlock=unlimited" test/ucp/kills $((4 * soak))
    UCX_TLS=chime UCX_CHIME_MAX_QPS=1 check "eviction/threads/$model" \
        chime-run --soft-nic "$model,memlock=unlimited" test/ucp/threads
done
for model in erdma irdma-gen2; do
    UCX_TLS=chime check "eviction/churn/$model" \
        chime-run --soft-nic "$model,memlock=8M" test/ucp/churn $((300 * soak))
    CHIME_TEST_BACKENDS=direct check "eviction/stopped/$model" \
        chime-run --soft-nic "$model,memlock=unlimited" test/uct/datagrams '--gtest_filter=Stopped.*'
done
CHIME_TEST_BACKENDS=direct check eviction/hopeless \
    chime-run --soft-nic erdma,max-qp=1,memlock=unlimited test/uct/memory '--gtest_filter=OneQp.*'
