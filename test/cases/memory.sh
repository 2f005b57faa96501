# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Registration and its caches. The VM tier repeats some where pages are really pinned.

# memory_gtest NIC BACKENDS FILTER
memory_gtest()
{
    CHIME_TEST_BACKENDS=$2 chime-run --soft-nic "$1" test/uct/memory --gtest_filter="$3"
}

# needs_mremap OPEN_MPI_HOOKS
needs_mremap()
{
    if [[ $1 == 0 && -z ${LEAVE_OUT:-} ]] && pkg-config --exists 'ucx < 1.15'; then
        echo "this UCX's hook breaks mremap with MREMAP_FIXED"
        exit 77
    fi
}

# replaced_pages OPEN_MPI_HOOKS [SETTING...]: with MODE, without userfaultfd.
# LEAVE_OUT is a word in the names of the ways that are not tried.
replaced_pages()
{
    needs_mremap "$1"
    env OMPI_MCA_opal_common_ucx_opal_mem_hooks="$1" "${@:2}" ${MODE:+test/mpi/contained} \
        chime-run --soft-nic qedr,memlock=unlimited mpirun --oversubscribe -n 2 test/mpi/replace \
        "${MODE:-}" ${LEAVE_OUT:+"$LEAVE_OUT"}
}

unwatched_pages_go_stale()
{
    local output

    output=$(replaced_pages 1 UCX_CHIME_RCACHE_WATCH=n) && return 1
    grep -a 'a stale region after by_mremap_onto' <<<"$output"
    ! grep -a 'no caching' <<<"$output"
}

# runs_short MODEL,LIMIT WORDS PROGRAM...: each of two ranks says once which limit it has met.
runs_short()
{
    local output=$TMPDIR/output

    chime-run --soft-nic "$1" mpirun --oversubscribe -n 2 "${@:3}" 2>&1 | tr -d '\0' |
        grep -av "$CHIME_TEST_NOISE" | tee "$output"
    grep -q '^2 ranks verified' "$output"
    (($(grep -cE 'UCX +(WARN|ERROR)' "$output") == 2))
    (($(grep -c "zero-copy is lost.* bytes: [^.]*\. $2[^.]*\.[^ ]*$" "$output") == 2))
}
export -f needs_mremap memory_gtest replaced_pages unwatched_pages_go_stale runs_short

for model in "${MODELS[@]}"; do
    check "memory/rights/$model" memory_gtest "$model,memlock=unlimited" direct 'Rights.*'
done
check memory/rights/qedr,strict memory_gtest qedr,strict,memlock=unlimited verbs 'Rights.*'
check memory/cache memory_gtest erdma,memlock=unlimited direct 'Cache.*'
for model in erdma qedr; do
    check "memory/locked/$model" memory_gtest "$model,memlock=8M" direct,verbs 'LockedMemory.*'
    check "memory/keys/$model" memory_gtest "$model,max-mr=32" direct,verbs 'Keys.*'
done
# These wait for deregistrations, which the cache that serves before UCX 1.16 would put off.
export UCX_CHIME_RCACHE=n
check memory/drain memory_gtest qedr,drain=1,drain-ms=400,memlock=8M direct 'Drain.*'
check memory/short-drain memory_gtest qedr,drain=1,drain-ms=20,memlock=8M direct,verbs 'ShortDrain.*'
check memory/bad-state memory_gtest qedr,bad-state=1 direct 'BadState.*'
unset UCX_CHIME_RCACHE

for model in erdma qedr; do
    check "memory/tiny-lock/$model" memory_gtest "$model,memlock=64K" direct,verbs 'TinyLock.*'
done
check memory/exhausted memory_gtest erdma,memlock=unlimited direct 'Exhausted.*'

for hooks in 1 0; do
    check "memory/replaced/hooks=$hooks" replaced_pages "$hooks"
done
check memory/replaced/own-cache replaced_pages 1 UCX_CHIME_RCACHE=y UCX_RCACHE_ENABLE=n
check memory/replaced/unwatched unwatched_pages_go_stale
MODE=hooks check memory/replaced/contained/hooks=0 replaced_pages 0
MODE=hooks LEAVE_OUT=mremap check memory/replaced/contained/no-mremap replaced_pages 0
MODE=heap check memory/replaced/contained/hooks=1 replaced_pages 1

UCX_TLS=chime check memory/hits chime-run --soft-nic erdma,memlock=unlimited test/ucp/hits
UCX_TLS=chime UCX_CHIME_RCACHE=y UCX_RCACHE_ENABLE=n check memory/hits/own-cache \
    chime-run --soft-nic erdma,memlock=unlimited test/ucp/hits

for model in erdma irdma-gen2 mana qedr; do
    check "memory/short/locked/$model" runs_short "$model,memlock=8M" \
        'The locked-memory limit is 8192 KiB' test/mpi/random 2
    check "memory/short/keys/$model" runs_short "$model,memlock=unlimited,max-mr=32" \
        'The device holds 32 regions' test/mpi/random 2
done
# Older releases cannot emulate a window safely, so there it must fit, with the reserve.
if pkg-config --exists 'ucx >= 1.16'; then
    check memory/short/window runs_short erdma,memlock=8M 'The locked-memory' test/mpi/exchange 9000000
else
    check memory/short/window runs_short erdma,memlock=8M 'The locked-memory' test/mpi/exchange 5600000
fi
