# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# CHIME_SOAK=N multiplies the kills and the skewed jobs, and adds the cases that take long.

# every_command_fails MODEL BACKEND: fails each of the scenario's commands in its turn.
every_command_fails()
{
    local commands descriptors nth report
    # Putting in UCX's memory hooks would take most of each run.
    export CHIME_TEST_BACKENDS=$2 UCX_MEM_EVENTS=n

    read -r _ commands _ descriptors < <(chime-run --soft-nic "$1" test/uct/faults | grep '^commands')
    ((commands > 50))
    for ((nth = 1; nth <= commands; nth++)); do
        report=$(chime-run --soft-nic "$1,fail=$nth" test/uct/faults 2>&1) &&
            (($(sed -n 's/^commands.*descriptors //p' <<<"$report") <= descriptors)) && continue
        echo "with command $nth failing, and at most $descriptors descriptors expected:"
        tail -n 30 <<<"$report"
        return 1
    done
}

# skewed_jobs MODEL COUNT
skewed_jobs()
{
    for ((seed = 1; seed <= $2; seed++)); do
        chime-run --soft-nic "$1" timeout 60 mpirun --oversubscribe -n 3 test/mpi/skew "$seed"
    done
}
export -f every_command_fails skewed_jobs

soak=${CHIME_SOAK:-1}
for model in "${MODELS[@]}"; do
    LIMIT=$((120 * soak)) UCX_TLS=chime UCX_KEEPALIVE_INTERVAL=200ms check "failures/kills/$model" \
        chime-run --soft-nic "$model,memlock=unlimited" test/ucp/kills $((8 * soak))
    LIMIT=$((120 * soak)) check "failures/skew/$model" skewed_jobs "$model" $((2 * soak))
    UCX_TLS=chime check "failures/threads/$model" \
        chime-run --soft-nic "$model,memlock=unlimited" test/ucp/threads
    for scheme in get_zcopy put_zcopy; do
        UCX_TLS=chime UCX_KEEPALIVE_INTERVAL=200ms UCX_RNDV_SCHEME=$scheme \
            check "failures/twins/$model/$scheme" \
            chime-run --soft-nic "$model,memlock=unlimited" test/ucp/twins
    done
done
for model in "${MODELS[@]}"; do
    for backend in direct verbs; do
        if ((soak > 1)) || [[ $model == @(erdma|irdma-gen2) || $model/$backend == @(mana|qedr)/direct ]]; then
            LIMIT=600 check "failures/commands/$model/$backend" every_command_fails "$model" "$backend"
        fi
    done
done

# limited MODEL,OPTIONS SUITE
limited()
{
    CHIME_TEST_BACKENDS=direct chime-run --soft-nic "$1,memlock=unlimited" \
        test/uct/memory --gtest_filter="$2.*"
}
export -f limited

for model in erdma irdma-gen2; do
    check "failures/short-cqs/$model" limited "$model,max-cqe=256" ShortCqs
    check "failures/bad-calls/$model" limited "$model,connect-timeouts=2,connect-refusals=2" BadCalls
    check "failures/no-answer/$model" limited "$model,connect-timeouts=1000" NoAnswer
done

check mpi/threads chime-run --soft-nic erdma-roce,memlock=unlimited \
    mpirun --oversubscribe --bind-to none -n 2 test/mpi/threads

# without_races MODEL COMMAND...: in the build with ThreadSanitizer, if there is one.
without_races()
{
    [[ -d ${CHIME_TSAN_BUILD:-} ]] || { echo "there is no build with ThreadSanitizer" && exit 77; }
    cd "$CHIME_TSAN_BUILD" || exit
    # Memory hooks would overwrite its mmap(), and it cannot do with every random address layout.
    UCX_MEM_EVENTS=n OMPI_MCA_memory=^patcher OMPI_MCA_opal_common_ucx_opal_mem_hooks=0 \
        TSAN_OPTIONS="suppressions='$TEST_SOURCE/mpi/tsan.supp'" \
        setarch -R stage/usr/local/bin/chime-run --soft-nic "$1,memlock=unlimited" "${@:2}"
}
export -f without_races

for model in irdma-gen2 qedr-iwarp; do
    UCX_TLS=chime check "failures/races/$model" without_races "$model" test/ucp/threads
    UCX_TLS=chime UCX_CHIME_MAX_QPS=1 check "failures/races/$model/evicting" \
        without_races "$model" test/ucp/threads
    if ((soak > 1)); then
        check "failures/races/$model/mpi" without_races "$model" \
            mpirun --oversubscribe --bind-to none -n 2 test/mpi/threads
    fi
done
