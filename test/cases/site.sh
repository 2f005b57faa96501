# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# The site settings, with which a job needs no chime-run, and what chime-run shares with them.
# shellcheck source=test/clusters/common.sh
. "$TEST_SOURCE/clusters/common.sh"

# Takes the site settings in the way that is named.
take_files()
{
    # After a section that applies to no CPU, as in UCX's own file.
    printf '[Other]\nCPU model=none\n' | cat - chime/share/chime/ucx.conf >ucx.conf
    mkdir .openmpi
    cp chime/share/chime/openmpi-mca-params.conf .openmpi/mca-params.conf
    grep -q UCX_PLUGIN_PATH ucx.conf || export LD_PRELOAD="${SOFT_NIC%/*}/../ucx/libchime-preload.so"
}

take_script()
{
    # shellcheck source=/dev/null
    . chime/share/chime/chime.sh
}

take_module()
{
    type -P modulecmd >/dev/null || skip "there is no modulecmd"
    eval "$(MODULEPATH=$PWD/chime/share/modules/modulefiles modulecmd bash load chime)"
}

# worker_is_rescued MODEL WAY
worker_is_rescued()
{
    enter_site
    bare "$1" ucx_info -w -u t >stock.out 2>&1 || true
    cat stock.out
    grep -q 'Failed to create UCP worker' stock.out

    "take_$2"
    bare "$1" chime-info --check
    UCX_LOG_LEVEL=info bare "$1" ucx_info -p -w -u t | tee output
    sed -i "/$CHIME_TEST_NOISE/d" output
    grep -q '^# UCP worker' output
    grep -q 'INFO  *chime on soft0:1' output
    # Only the stock verbs transports have gone.
    for transport in chime self posix sysv tcp; do
        grep -q "^#  *resource .* $transport/" output
    done
    ! grep -E 'UCX +(WARN|ERROR)|resource .* (rc|ud)_verbs/' output
}

# plain_mpirun WAY: shared memory is left out, since it would win on one host.
plain_mpirun()
{
    enter_site
    # Keeps chime-run out of it.
    export OMPI_MCA_orte_fork_agent=env
    "take_$1"
    UCX_SHM_DEVICES=none UCX_WARN_INVALID_CONFIG=n carried 2 100000 bare erdma-roce \
        mpirun --oversubscribe -n 2 "$BUILD/test/mpi/exchange" 100000
}

# The far host has no NIC but the one that chime-run gives it.
far_ranks_through_chime_run()
{
    enter_scratch
    make_hosts UCX_NET_DEVICES=soft0:1
    UCX_CHIME_BACKEND=verbs carried 2 100000 chime-run --soft-nic erdma,memlock=unlimited \
        mpirun --host far:2 -x OTHER=1 "$BUILD/test/mpi/exchange" 100000
    [[ $(grep -c '^chime: far:.*library back end verbs' output) == 2 ]]
}

gpu_buffers_are_staged()
{
    enter_scratch
    # UCX's own hooks would tell its cache of real GPU memory.
    UCX_TLS=chime,gpu UCX_MEMTYPE_CACHE=n carried 1 12000000 \
        chime-run --soft-nic "$1,memlock=unlimited" "$BUILD/test/clusters/gpu"
    grep -x 'GPU buffers verified' output
}

# The pretended GPU is of no use without its transport, so it shows that one of each name stays.
other_transports_stay()
{
    local status=0

    enter_site
    take_script
    for name in cuda_copy cuda_ipc gdr_copy rocm_copy rc_mlx5 dc_mlx5 ud_mlx5 srd; do
        UCX_MEMTYPE_CACHE=n bare erdma-roce "$BUILD/test/clusters/gpu" "$name"
    done
    # One that is left out is not asked about the buffers, and the CPU touches them.
    UCX_MEMTYPE_CACHE=n bare erdma-roce "$BUILD/test/clusters/gpu" rc_verbs || status=$?
    ((status == 128 + $(kill -l SEGV)))
}

# The plugin registers itself, and the preloaded library stands in for one function.
exports()
{
    local folder
    folder=$(dirname "$(find stage -name libuct_chime.so.0)")

    nm --dynamic --defined-only --just-symbols "$folder/libuct_chime.so.0" | diff /dev/null -
    if [[ -e $folder/libchime-preload.so ]]; then
        nm --dynamic --defined-only --just-symbols "$folder/libchime-preload.so" |
            diff - <(echo uct_query_components)
    fi
}
export -f take_files take_script take_module worker_is_rescued plain_mpirun \
    far_ranks_through_chime_run gpu_buffers_are_staged other_transports_stay exports

for model in erdma-roce mana qedr; do
    check "site/worker/$model/files" isolated worker_is_rescued "$model" files
done
for way in script module; do
    check "site/worker/erdma-roce/$way" isolated worker_is_rescued erdma-roce "$way"
done
for way in files script module; do
    check "site/mpirun/$way" isolated plain_mpirun "$way"
done
check site/other-host isolated far_ranks_through_chime_run
check site/gpu gpu_buffers_are_staged erdma
check site/other-transports isolated other_transports_stay
check site/exports exports
