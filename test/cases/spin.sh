# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Exhaustive searches of test/link/connections.pml, which explains the definitions.

# spin_search OPTIMIZATION DEFINITION...: leaves the verifier's report in $TMPDIR/report.
spin_search()
{
    local definitions=("${@:2}")

    if ! command -v spin >/dev/null; then
        echo "spin is not installed"
        exit 77
    fi
    cd "$TMPDIR" || exit
    spin "${definitions[@]/#/-D}" -a "$TEST_SOURCE/link/connections.pml"
    # Every step is on shared state, so partial order reduction would gain nothing.
    cc "$1" -w -DNP -DNOREDUCE -DNOFAIR -DMEMLIM=1024 -o pan pan.c
    ./pan -l -n -m10000 -w22 | tee report
}

# spin_holds DEFINITION...
spin_holds()
{
    spin_search -O1 "$@"
    grep -q 'errors: 0$' report
    ! grep -E 'Search not completed|depth too small|MEMLIM|out of memory' report
}

# spin_finds ERROR DEFINITION...: ERROR is a regular expression.
spin_finds()
{
    spin_search -O0 "${@:2}"
    grep -Eq "^pan:1: .*($1)" report
}
export -f spin_search spin_holds spin_finds

check spin/crossing spin_holds PAIR QPS=2 UPSETS=3
check spin/crossing-with-one-qp spin_holds PAIR QPS=1 UPSETS=3
check spin/crash spin_holds PAIR QPS=2 UPSETS=1 CRASH
check spin/no-qps/ring spin_holds RING QPS=1 UPSETS=1
check spin/no-qps/third-party spin_holds THIRD_PARTY QPS=1 UPSETS=0
check spin/no-qps/crash spin_holds RING QPS=1 UPSETS=0 CRASH

check spin/broken/agreement spin_finds 'dead==' PAIR QPS=2 UPSETS=1 BROKEN_NO_AGREEMENT
check spin/broken/tie-break spin_finds 'non-progress cycle' PAIR QPS=2 UPSETS=0 BROKEN_NO_TIE_BREAK
check spin/broken/reopening spin_finds 'received==' PAIR QPS=2 UPSETS=1 BROKEN_NO_REOPENING
check spin/broken/eviction spin_finds 'non-progress cycle|received==' \
    RING QPS=1 UPSETS=0 BROKEN_NO_EVICTION
check spin/broken/first-use spin_finds 'non-progress cycle' \
    RING QPS=1 UPSETS=0 BROKEN_NO_FIRST_USE
check spin/broken/liveness spin_finds 'state==' \
    PAIR QPS=2 UPSETS=1 CRASH BROKEN_NO_LIVENESS_CHECK
