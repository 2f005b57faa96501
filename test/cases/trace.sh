# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# What an owner gets to see of a job.

# logged_job MODEL LEVEL
logged_job()
{
    UCX_LOG_LEVEL=$2 UCX_LOG_FILE=$TMPDIR/log.%p UCX_CHIME_REPORT=y \
        chime-run --soft-nic "$1,memlock=unlimited" \
        mpirun --oversubscribe -n 2 test/mpi/exchange 10000 >"$TMPDIR/output" 2>&1
    cat "$TMPDIR"/log.* >"$TMPDIR/all"
    rm "$TMPDIR"/log.*
}

traces_by_level()
{
    logged_job "$1" debug
    grep -q 'peer 0x.*: connecting -> on RC' "$TMPDIR/all"
    (($(grep -cE ' (WQE|CQE)' "$TMPDIR/all") == 0))

    logged_job "$1" data
    for line in WQE CQE 'sent message [0-9]*, [0-9]* bytes: ' 'received message [0-9]*, '; do
        grep -m 1 -e "$line" "$TMPDIR/all"
    done
    for rank in 0 1; do
        grep -E "^chime: .*; rank $rank\b" "$TMPDIR/output"
    done
}
export -f logged_job traces_by_level

for model in erdma irdma-gen2; do
    check "trace/$model" traces_by_level "$model"
done
