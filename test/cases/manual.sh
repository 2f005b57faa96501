# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# The manual's commands, as they are written. test/clusters/packages has those that install.
# shellcheck source=test/clusters/common.sh
. "$TEST_SOURCE/clusters/common.sh"

# A cluster as the manual supposes it: each host has chime and a NIC, and there is an ./app.
enter_cluster()
{
    enter_site
    printf '#!/bin/sh\nUCX_CHIME_REPORT=y exec %s 100000\n' "$BUILD/test/mpi/exchange" >app
    chmod +x app
    make_hosts LD_PRELOAD="$SOFT_NIC" CHIME_SOFT_NIC=erdma-roce,memlock=unlimited \
        CHIME_SOFT_NIC_FABRIC="$CHIME_SOFT_NIC_FABRIC" CHIME_SOFT_NIC_COUNTERS="$PWD/counters"
}

# on_one_host HEADING [N]
on_one_host()
{
    enter_cluster
    # The machine may have one core.
    export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    carried 2 100000 follow running.md "$@"
    grep -x '2 ranks verified up to 100000 bytes' output
}

# on_two_hosts HEADING [N]: UCX could take tcp as well.
on_two_hosts()
{
    enter_cluster
    carried 2 100000 bare erdma-roce follow running.md "$@"
    grep -x '2 ranks verified up to 100000 bytes' output
    grep -q '^chime: node1:' output
    grep -q '^chime: node2:' output
}

reporting()
{
    on_one_host 'Did chime carry the data?'
    grep -q '^chime: .*; rank 0; calls/bytes: ' output
    grep -q '^chime: .*; rank 1; calls/bytes: ' output
}

with_the_module()
{
    type -P modulecmd >/dev/null || skip "there is no modulecmd"
    # shellcheck disable=SC2317 # The manual calls it.
    module() { eval "$(modulecmd bash "$@")"; }
    export -f module
    on_two_hosts 'Without a wrapper' 1
}

with_the_files()
{
    grep -q 'UCX_TRAITS.*scan' config.h || skip "files alone cannot load a plugin into this UCX"
    on_two_hosts 'Without a wrapper' 3
}

turning_off()
{
    enter_cluster
    # UCX would warn that nothing reads it.
    sed -i 's/UCX_CHIME_REPORT=y //' app
    # shellcheck source=/dev/null
    . chime/share/chime/chime.sh
    bare erdma-roce follow running.md 'Turning chime off' 2>&1 | tee output
    grep -x '2 ranks verified up to 100000 bytes' output
    touch counters
    ! cat output counters | grep -E 'UCX +(WARN|ERROR)| wqes=[1-9]'
}

inspecting()
{
    enter_site
    follow chime-info.md chime-info | tee output
    grep -x 'faults: none' output
    grep -x '  passed: yes' output
    PATH=/usr/bin:/bin follow install.md Checking | grep -x '  passed: yes'
}

testing_between_hosts()
{
    local commands server

    enter_cluster
    mapfile -t commands < <(example chime-info.md 'The self-test')
    bare erdma-roce bash -c "${commands[0]}" &
    server=$!
    until ss -Hltn | grep -q .; do
        kill -0 "$server"
        sleep 0.05
    done
    bare erdma-roce bash -c "${commands[1]}" | grep -x '  passed: yes'
    wait "$server"
}
export -f enter_cluster on_one_host on_two_hosts reporting with_the_module with_the_files \
    turning_off inspecting testing_between_hosts

check manual/chime-run isolated on_two_hosts 'With chime-run'
check manual/soft-nic isolated on_one_host 'With chime-run' 2
check manual/report isolated reporting
check manual/module isolated with_the_module
check manual/script isolated on_two_hosts 'Without a wrapper' 2
check manual/files isolated with_the_files
check manual/off isolated turning_off
check manual/chime-info inspecting
check manual/two-hosts isolated testing_between_hosts
