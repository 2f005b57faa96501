# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# chime-info. Reports are read as JSON, which json_pp checks and puts on one line.

# info_report STATUS COMMAND...: sets `report`, and insists on that exit status.
info_report()
{
    local wanted=$1 status=0
    shift

    report=$("$@" --json) || status=$?
    echo "$report"
    report=$(json_pp -json_opt canonical <<<"$report" 2>/dev/null)
    ((status == wanted))
}

# info_on MODEL[,OPTION...] ARGUMENT...
info_on()
{
    local nic=$1

    [[ $nic == *memlock=* ]] || nic+=,memlock=unlimited
    UCX_NET_DEVICES=${NET_DEVICES:-soft0:1,lo} chime-run --soft-nic "$nic" chime-info "${@:2}"
}

info_has()
{
    local pattern

    for pattern; do
        grep -qE -- "$pattern" <<<"$report" || { echo "missing: $pattern" && return 1; }
    done
}

info_scratch()
{
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
}

# info_finds FAULT WORDS COMMAND...: that error alone, and these words in its problem or remedy.
info_finds()
{
    info_report 1 "${@:3}" --check
    info_has "^\{\"faults\":\[\{\"fault\":\"$1\",[^{]*$2[^{]*\"severity\":\"error\"\}\]\}$"
}

# info_finds_with SETTING FAULT WORDS [MODEL]
info_finds_with()
{
    export "${1?}"
    info_finds "$2" "$3" info_on "${4:-mana}"
}

info_describes()
{
    info_report 0 info_on mana,devices=2
    info_has '"plugin_loaded":true' '"back_end":"mana".*"name":"soft0".*"name":"soft1"' \
        '"address":"127.0.0.2"' '"message_bytes":16777216' '"protocol":"RoCEv2"' \
        '"push_where_granted":false' '"usable":true' '"locality":'
    info_report 0 info_on erdma,devices=2 --device soft1:1
    info_has '"protocol":"iWARP"' '"devices":\[\{[^[]*"name":"soft1"'
    UCX_CHIME_BACKEND=verbs info_report 0 info_on qedr
    info_has '"back_end":"verbs"' '"reason":"UCX_CHIME_BACKEND asks for it"'
    UCX_CHIME_PUSH=y info_report 0 info_on erdma,push
    info_has '"push_where_granted":true'

    report=$(info_on mana,linux=6.12)
    info_has '^  - name: soft0$' '^        usable: no$' 'reason: .* before Linux 6.15$'
}

info_refuses()
{
    local status=0 message

    message=$("${@:2}" 2>&1) || status=$?
    echo "$message"
    [[ $status == 2 && $message == *"$1"* ]]
}

info_refuses_bad_usage()
{
    info_refuses --chek chime-info --chek
    info_refuses '"soft0"' chime-info soft0
    info_refuses 'need --selftest' chime-info --listen 127.0.0.1:0
    info_refuses 'exclude each other' chime-info --selftest --listen a:1 --connect a:1
    info_refuses 'no other option' chime-info --counters 1 --check
    info_refuses 'not HOST:PORT' info_on mana --selftest --listen 127.0.0.1
    info_refuses 'not HOST:PORT' info_on mana --selftest --listen 127.0.0.1:65536
    info_refuses 'no device "soft1"' info_on mana --device soft1
    info_refuses 'no port "soft0:2"' info_on mana --device soft0:2
    UCX_CHIME_BACKEND=fast info_refuses BACKEND info_on mana
    UCX_CHIME_PATHS=0 info_refuses 'UCX_CHIME_PATHS is "0"' info_on mana

    UCX_CHIME_PATHS=0 info_report 2 info_on mana
    info_has '^\{"error":"a UCX_CHIME_. setting is invalid'
    info_report 2 info_on mana --device 'so"ft'
    info_has '^\{"error":"this host has no device'
}

info_warns()
{
    NET_DEVICES=soft0:1 info_report 0 info_on mana --check
    info_has '"fault":"no-listeners".*UCX_NET_DEVICES","severity":"warning"'
    UCX_NET_DEVICES=soft0:1,lo info_report 0 test/mpi/contained \
        chime-run --soft-nic mana,memlock=unlimited chime-info --check
    info_has '"fault":"no-userfaultfd".*seccomp.*"severity":"warning"'
}

info_passes_a_sound_host()
{
    info_report 0 info_on mana --check
    info_has '^\{"faults":\[\]\}$'
    info_report 0 info_on mana,devices=2,host=down --check
    info_has '"fault":"port-down","problem":"soft1:1.*"severity":"warning"'
}

# A kernel's device that libibverbs passes over: no provider takes ABI version 99.
info_finds_hidden_devices()
{
    local name=$'odd "\\\t\xff'

    info_scratch
    export SYSFS_PATH=$scratch
    info_finds no-device 'no RoCE or iWARP device' info_on mana,abi=99

    mkdir -p "$scratch/class/infiniband/$name" "$scratch/class/infiniband_verbs/uverbs0"
    info_finds no-device-file 'odd \\"\\\\\\t.*ib_uverbs' info_on mana,abi=99

    echo "$name" >"$scratch/class/infiniband_verbs/uverbs0/ibdev"
    info_finds no-provider ibverbs-providers info_on mana,abi=99
}

# info_finds_with_stub C_SOURCE FAULT WORDS [MODEL]: with a library that stands in for a function.
info_finds_with_stub()
{
    info_scratch
    cc -shared -fPIC -x c -o "$scratch/stub.so" - <<<"$1"
    info_finds_with "LD_PRELOAD=$scratch/stub.so" "${@:2}"
}

info_finds_no_direct_back_end()
{
    # No driver answers to its number, as if it were one that chime has never heard of.
    UCX_CHIME_BACKEND=direct info_finds_with_stub '
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <errno.h>
        int ioctl(int fd, unsigned long request, unsigned short *header) {
            int (*next)(int, unsigned long, void *) = dlsym(RTLD_NEXT, "ioctl");
            int result = next(fd, request, header);
            if (result != 0 && errno == EPROTONOSUPPORT && header[1] == 0xfff) errno = EINVAL;
            return result;
        }' no-direct-back-end 'unset UCX_CHIME_BACKEND'
}

# On the soft NIC, with nothing else of chime-run's.
info_finds_no_plugin()
{
    # shellcheck disable=SC2016 # The inner shell expands it.
    info_finds plugin-not-loaded chime-run chime-run --soft-nic mana,memlock=unlimited sh -c \
        'UCX_PLUGIN_PATH= LD_PRELOAD=${LD_PRELOAD%:*preload.so} exec chime-info "$@"' sh
}

info_finds_mpi_without_ucx()
{
    info_scratch
    printf '#!/bin/sh\necho mca:pml:base:param:pml:value:\n' >"$scratch/ompi_info"
    chmod +x "$scratch/ompi_info"
    info_finds_with "PATH=$scratch:$PATH" mpi-without-ucx with-ucx
}

info_finds_mpi_preferring_ob1()
{
    OMPI_MCA_pml=ob1,ucx info_finds_with 'OMPI_MCA_opal_common_ucx_devices=mlx*' \
        mpi-excludes-chime 'prefers ob1'
}

# info_selftest MODEL ROUTE...: exactly these trials pass, and the NIC has seen their traffic.
info_selftest()
{
    local route pushed

    info_scratch
    CHIME_SOFT_NIC_COUNTERS=$scratch/counters info_report 0 info_on "$1" --selftest
    for route in "${@:2}"; do
        info_has "\"get_zcopy\":\"passed[^}]*\"here\":\"soft0:1, $route\",\"passed\":true"
    done
    (($(grep -o '"here"' <<<"$report" | wc -l) == $# - 1))

    (($(grep -c ' writes=[1-9].* reads=[1-9]' "$scratch/counters") == 2))
    pushed=$(grep -c ' pushed_wqes=[1-9]' "$scratch/counters" || true)
    [[ $1 == *,push* && $pushed == 2 || $1 != *,push* && $pushed == 0 ]]
}

info_finds_old_providers()
{
    info_finds old-provider 'release 64' info_on irdma-gen3
    info_finds_with UCX_CHIME_BACKEND=verbs old-provider 'needs 62'
}

info_leaves_verbs_untested()
{
    info_selftest mana,strict mana
    info_has '"untested":\["soft0:1, verbs: [^"]*too old[^"]*"\]'
}

# info_two_hosts STATUS SERVER_MODEL CLIENT_MODEL: sets `report` to the client's.
info_two_hosts()
{
    local server port='' status=0

    info_scratch
    mkfifo "$scratch/messages"
    info_on "$2" --selftest --listen 127.0.0.1:0 >"$scratch/report" 2>"$scratch/messages" &
    server=$!
    exec 3<"$scratch/messages"
    read -r _ _ _ _ port <&3
    cat <&3 &

    UCX_CHIME_BACKEND=verbs info_report "$1" info_on "$3" --selftest --connect "127.0.0.1:$port"
    wait "$server" || status=$?
    cat "$scratch/report"
    ((status == $1))
}

info_tests_between_two_hosts()
{
    info_two_hosts 0 erdma-roce erdma-roce
    info_has '"here":"soft0:1, verbs","passed":true[^}]*"there":"soft0:1, erdma"' \
        '"here":"soft0:1, verbs","passed":true[^}]*"there":"soft0:1, verbs"'
}

info_two_hosts_fail()
{
    info_two_hosts 1 "erdma-roce,$1" erdma-roce
    info_has "\"failure\":\"[^\"]*$2"
}

# A stub spoils the last byte of each long message as it is delivered.
info_selftest_sees_wrong_data()
{
    info_scratch
    cc -shared -fPIC -x c -o "$scratch/stub.so" - <<<'
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stddef.h>
        typedef int (*handler_t)(void *, char *, size_t, unsigned);
        static handler_t real;
        static int spoil(void *arg, char *data, size_t length, unsigned flags) {
            data[length - 1] ^= length > 4000;
            return real(arg, data, length, flags);
        }
        int uct_iface_set_am_handler(void *iface, int id, handler_t handler, void *arg, int flags) {
            int (*next)(void *, int, handler_t, void *, int) = dlsym(RTLD_NEXT, __func__);
            real = handler;
            return next(iface, id, handler ? spoil : NULL, arg, flags);
        }'
    LD_PRELOAD=$scratch/stub.so info_report 1 info_on mana --selftest
    info_has '"am_bcopy":"failed","am_short":"passed[^}]*"failure":"[^"]*wrong data'
}

info_selftest_needs_a_port()
{
    info_report 1 info_on mana,linux=6.12 --selftest
    info_has 'before Linux 6.15' '"failure":"UCX has no chime port[^}]*"passed":false'
}

# Rank 1 of a job that runs until it is ended.
info_counts_a_running_job()
{
    local pid counted='"(accepted|connected)":[1-9]'

    # shellcheck disable=SC2016 # Each rank's shell expands it.
    chime-run --soft-nic erdma,memlock=unlimited mpirun --oversubscribe \
        --mca mpi_yield_when_idle 1 -n 2 \
        sh -c 'echo $$ >"$0/rank$OMPI_COMM_WORLD_RANK"; exec test/mpi/random 1000' "$TMPDIR" &
    job=$!
    trap 'kill "$job"; wait' EXIT
    until [[ -s $TMPDIR/rank1 ]] && pid=$(<"$TMPDIR/rank1") &&
        info_report 0 chime-info --counters "$pid" &>/dev/null &&
        [[ $report =~ $counted && $report =~ \"connections\":[1-9] ]]; do
        kill -0 "$job"
        sleep 0.1
    done
    echo "$report"
    info_has '^\{"interfaces":\[\{' '"rank":1,' '"peers":[1-9]' '"lost_peers":0,' \
        '"route":"soft0:1: direct back end erdma, iWARP, address 127.0.0.1"'

    report=$(chime-info --counters "$pid")
    info_has '^  - route: soft0:1: direct' '^    rank: 1$' '^    closed by agreement: 0$'
}

# info_cannot_count STATUS WORDS COMMAND...: the words are in the JSON, and on standard error.
info_cannot_count()
{
    info_report "$1" "${@:3}" 2>"$TMPDIR/errors"
    info_has "^\{\"error\":\".*$2.*\"\}$"
    grep -- "$2" "$TMPDIR/errors"
}

info_counters_refuse_bad_pids()
{
    local text

    for text in '' abc 12x -1 0 ' 1' 'a"b' self ../1 4294967297 99999999999999999999; do
        info_cannot_count 2 'is not a process id' chime-info --counters "$text"
    done
    info_cannot_count 1 'there is no process 2147483647' chime-info --counters 2147483647
    info_cannot_count 1 "process $$ has no chime interface" chime-info --counters $$
    # From another user namespace, not even root may look into this shell.
    info_cannot_count 1 'Permission denied. Run chime-info as its owner' \
        unshare --user chime-info --counters $$
}

# The program becomes chime-info, which so inherits a file of that size and reads itself.
info_counters_refuse_other_versions()
{
    cc -x c -o "$TMPDIR/other" - <<<'
        #define _GNU_SOURCE
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/mman.h>
        #include <unistd.h>
        int main(int argc, char **argv) {
            char pid[16];
            sprintf(pid, "%d", getpid());
            return ftruncate(memfd_create("chime-statistics", 0), atoi(argv[1])) ||
                   execlp("chime-info", "chime-info", "--counters", pid, argv[2], NULL);
        }'
    info_cannot_count 1 'another version of chime' "$TMPDIR/other" 8
    info_cannot_count 1 'another version of chime' "$TMPDIR/other" 4096
    info_cannot_count 1 'no chime interface' "$TMPDIR/other" 0
}

mapfile -t info_functions < <(compgen -A function info_)
export -f "${info_functions[@]}"

check info/describe info_describes
check info/usage info_refuses_bad_usage

check info/counters/running info_counts_a_running_job
check info/counters/bad-pid info_counters_refuse_bad_pids
check info/counters/other-version info_counters_refuse_other_versions

check info/check/sound info_passes_a_sound_host
check info/check/old-kernel info_finds old-kernel 'boot Linux 6.15' info_on mana,linux=6.12
check info/check/locked-memory info_finds locked-memory '8192 KiB' info_on mana,memlock=8M
check info/check/port-down info_finds port-down soft0:1 info_on mana,host=down
check info/check/no-address info_finds no-address GID info_on mana,host=no-gid
check info/check/small-mtu info_finds small-mtu '512 bytes' info_on mana,host=small-mtu
check info/check/no-rdma-cm info_finds no-rdma-cm rdma_ucm info_on mana,host=no-cm
check info/check/permissions info_finds device-permissions denied info_on mana,host=no-access
check info/check/device-error info_finds device-error memory info_on mana,fail=1
check info/check/hidden-devices info_finds_hidden_devices
check info/check/no-direct-back-end info_finds_no_direct_back_end
check info/check/ucx-version info_finds_with_stub \
    'void ucp_get_version(int *a, int *b, int *c) { *a = 1; *b = 9; *c = 0; }' \
    ucx-version 'load UCX 1.9'
check info/check/plugin info_finds_no_plugin
check info/check/not-selected info_finds_with UCX_TLS=self not-selected UCX_TLS
check info/check/no-worker info_finds_with UCX_TLS=chime,ud_verbs,self no-worker ud_verbs
check info/check/no-listeners info_finds_with UCX_SOCKADDR_TLS_PRIORITY=rdmacm no-listeners 127.0.0.1
check info/check/warnings info_warns
check info/check/mpi-without-ucx info_finds_mpi_without_ucx
check info/check/mpi-pml info_finds_with OMPI_MCA_pml=^ucx mpi-excludes-chime 'leaves out ucx'
check info/check/mpi-transports info_finds_with OMPI_MCA_opal_common_ucx_tls=rc_verbs \
    mpi-excludes-chime 'leaves out chime'
check info/check/mpi-devices info_finds_mpi_preferring_ob1

if [[ -n ${CHIME_TEST_OLD_PROVIDERS:-} ]]; then
    check info/old-provider/fault info_finds_old_providers
    check info/old-provider/untested info_leaves_verbs_untested
fi

check info/selftest/mana,strict info_selftest mana,strict mana verbs
UCX_CHIME_PUSH=y check info/selftest/erdma,push \
    info_selftest erdma,push 'erdma, push where granted' erdma verbs
check info/selftest/irdma-gen3,push \
    info_selftest irdma-gen3,push 'irdma, push where granted' irdma verbs
check info/selftest/qedr,push info_selftest qedr,push 'qedr, push where granted' qedr verbs
check info/selftest/wrong-data info_selftest_sees_wrong_data
check info/selftest/no-port info_selftest_needs_a_port
check info/selftest/two-hosts info_tests_between_two_hosts
check info/selftest/two-mtus info_two_hosts_fail host=small-mtu 'MTU is 4096 here and 512'
check info/selftest/other-host-down info_two_hosts_fail host=down 'on the other host'
