# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# The VM tier. Each case has a guest of its own, and its function runs in there.

ADDRESS=192.0.2.1

# in_guest DEVICE/NAME COMMAND...
in_guest()
{
    local device=${1%%/*} backend=verbs name
    name=${device}0
    if [[ $device == erdma ]]; then
        backend=direct name=erdma_0
    fi

    LIMIT=$((GUEST_LIMIT + 20)) check "vm/$1" \
        env UCX_NET_DEVICES="$name:1" CHIME_TEST_BACKENDS=$backend "$TEST_SOURCE/vm/run" \
        --device "$device" --limit "$GUEST_LIMIT" -- bash -euo pipefail -c '"$@"' "$@"
}

# reported EXPECTED COMMAND...: shows the output, which must have that line, and name the back end.
reported()
{
    local backend='library back end verbs'
    [[ $CHIME_TEST_BACKENDS != direct ]] || backend='direct back end erdma'

    UCX_CHIME_REPORT=y "${@:2}" 2>&1 | tee /run/output
    grep -qx "$1" /run/output
    grep -q "$backend" /run/output
}

mpi_programs()
{
    reported '2 ranks verified up to 4000000 bytes' chime-run mpirun -n 2 test/mpi/exchange 4000000
    grep -q ' get_zcopy=' /run/output
    reported '4 ranks verified up to 100000 bytes' chime-run mpirun -n 4 test/mpi/exchange 100000
    chime-run mpirun -n 2 test/mpi/threads
    chime-run mpirun -n 3 test/mpi/skew
}

# Only where pages are really pinned does a stale registration move the wrong bytes.
replaced_pages()
{
    chime-run mpirun -n 2 test/mpi/replace
}

# With Open MPI's memory hooks and with UCX's, the bytes are right, and are so thanks to chime.
each_hook()
{
    local hooks

    for hooks in 1 0; do
        export OMPI_MCA_opal_common_ucx_opal_mem_hooks=$hooks
        replaced_pages
        UCX_CHIME_RCACHE_WATCH=n replaced_pages >/run/output 2>&1 && return 1
        grep -a 'wrong bytes after by_mremap_onto' /run/output
    done
}

await_listener()
{
    until ss -Hltn "sport = $1" | grep -q . || rdma resource show cm_id | grep -q "LISTEN.*:$1 "; do
        sleep 0.1
    done
}

# both_ends PORT COMMAND...: as a server, then with the server's address as a client.
both_ends()
{
    "${@:2}" >/run/server &
    await_listener "$1"
    "${@:2}" "$ADDRESS"
    wait $!
}

perftest()
{
    local test size

    for test in tag_lat tag_bw ucp_am_lat ucp_am_bw ucp_put_bw ucp_get; do
        for size in 1 8000 1048576; do
            echo "$test-$size -t $test -s $size -n $((size > 8000 ? 10 : 200))"
        done
    done >/run/ucp
    for test in 'am_lat -D short -s 8' 'am_bw -D bcopy -s 4000' 'am_bw -D zcopy -s 4000' \
        'put_bw -D short -s 8' 'put_bw -D zcopy -s 65536' 'get -D zcopy -s 65536'; do
        echo "${test// /} -t $test -n 200"
    done >/run/uct

    UCX_TLS=chime both_ends 13337 chime-run ucx_perftest -p 13337 -w 10 -f -b /run/ucp |
        tee /run/output
    both_ends 13338 chime-run ucx_perftest -p 13338 -w 10 -f -b /run/uct -x chime \
        -d "$UCX_NET_DEVICES" | tee -a /run/output
    # It goes on after a test that it cannot run.
    cut -d ' ' -f 1 /run/ucp /run/uct | while read -r test; do
        grep -qE "^ *$test +[0-9]+ " /run/output
    done
}

# Where no device is named, each rank must choose the one that its namespace can use.
two_namespaces()
{
    local host
    unset UCX_NET_DEVICES

    ip link add veth1 type veth peer name veth2
    for host in 1 2; do
        ip netns add "198.51.100.$host"
        ip link set "veth$host" netns "198.51.100.$host"
        ip -n "198.51.100.$host" -batch - <<<"link set lo up
            address add 198.51.100.$host/24 dev veth$host
            link set veth$host up"
        ip netns exec "198.51.100.$host" rdma link add "siw$host" type siw netdev "veth$host"
    done

    reported '2 ranks verified up to 4000000 bytes' "$TEST_SOURCE/vm/enter" 198.51.100.1 \
        chime-run mpirun --prtemca plm_ssh_agent "$(printf %q "$TEST_SOURCE/vm/enter")" \
        --host 198.51.100.1,198.51.100.2 --map-by node -n 2 test/mpi/exchange 4000000
    grep -q 'siw1:1.*198.51.100.1' /run/output
    grep -q 'siw2:1.*198.51.100.2' /run/output
    (($(ip netns exec 198.51.100.2 cat /sys/class/net/veth2/statistics/rx_bytes) > 4000000))
}

# With a wire between them, both ends have READs in flight at once.
delayed()
{
    tc qdisc add dev lo root netem delay 10ms
    "$@"
}

# As nobody, who keeps only the right to read our files, under the kernel's default limit.
unprivileged()
{
    local as_nobody=(setpriv --reuid=65534 --regid=65534 --clear-groups
        --inh-caps=+dac_read_search --ambient-caps=+dac_read_search)

    [[ $(ulimit -l) == 8192 ]]
    chmod 666 /dev/infiniband/*
    export HOME=/dev/shm TMPDIR=/dev/shm
    reported '64 buffers of 1048576 bytes verified' \
        "${as_nobody[@]}" chime-run mpirun -n 2 test/vm/buffers 64 1048576
    grep -q ' get_zcopy=' /run/output
    grep -q 'zero-copy is lost' /run/output && return 1
    reported '1 buffers of 16777216 bytes verified' \
        "${as_nobody[@]}" chime-run mpirun -n 2 test/vm/buffers 1 16777216
}

# Not chime: the vendor's provider shows that the emulated function is an erdma.
provider()
{
    local test counters=/sys/class/infiniband/erdma_0/ports/1/hw_counters

    rping -s -a "$ADDRESS" -p 7174 -C 100 -S 4000 -V &
    await_listener 7174
    bash "$TEST_SOURCE/softnic/rping-client" 100 rping -a "$ADDRESS" -p 7174 -S 4000
    wait $!
    for test in ib_send_bw ib_write_bw ib_read_bw 'ib_send_lat --events'; do
        # shellcheck disable=SC2086 # A command and its option.
        both_ends 18515 $test --rdma_cm -F -n 200 -s 65536
    done
    (($(<$counters/tx_bytes_cnt) > 4 * 200 * 65536))
}

# agrees MODEL PART...: both run in the guest, where the soft NIC hides the real device.
agrees()
{
    local part

    for part in "${@:2}"; do
        test/vm/probe "$part" "$ADDRESS" >/run/linux
        chime-run --soft-nic "$1" test/vm/probe "$part" 127.0.0.1 >/run/soft-nic
        diff -U 100 /run/linux /run/soft-nic
    done
}

# Clients connect by socket address, on the port's own netdev. A forked child has its own context.
ucp_programs()
{
    UCX_TLS=chime reported 'the child and its parent are verified' chime-run test/ucp/forks
    unset UCX_TLS
    UCX_NET_DEVICES+=,eth0 UCX_SHM_DEVICES='' CHIME_TEST_ADDRESS=$ADDRESS \
        reported '3 seeds verified' chime-run test/ucp/random 1 3 listener
    grep -q ' am_[a-z]*=' /run/output
}

# random_traffic SECONDS
random_traffic()
{
    reported '2 ranks verified' chime-run mpirun -n 2 test/mpi/random "$1" "$RANDOM"
}

export ADDRESS
export -f ucp_programs random_traffic reported mpi_programs replaced_pages await_listener both_ends perftest two_namespaces \
    each_hook delayed unprivileged provider agrees

for device in erdma rxe siw; do
    in_guest "$device/mpi" mpi_programs
    in_guest "$device/replaced-pages" replaced_pages
    in_guest "$device/transport" chime-run test/uct/suite
    in_guest "$device/rights" chime-run test/uct/memory --gtest_filter='Rights.*'
    in_guest "$device/perftest" perftest
    in_guest "$device/unprivileged" unprivileged
    in_guest "$device/ucp" ucp_programs
    GUEST_LIMIT=$((GUEST_LIMIT + ${CHIME_SOAK_SECONDS:-0})) \
        in_guest "$device/random" random_traffic "${CHIME_SOAK_SECONDS:-10}"
done
in_guest rxe/each-hook each_hook
in_guest rxe/datagrams chime-run test/uct/datagrams --gtest_filter='Datagrams.*-*SameVector*'
in_guest siw/delayed delayed chime-run test/uct/suite --gtest_filter='*Fence*:*ALaterPut*'
in_guest siw/buffers-in-tcp delayed chime-run test/uct/suite --gtest_filter='*AStreamOfLarge*'
in_guest siw/two-namespaces two_namespaces
in_guest erdma/provider provider
in_guest erdma/soft-nic-agrees agrees erdma verbs cm
in_guest rxe/soft-nic-agrees agrees erdma-roce cm
