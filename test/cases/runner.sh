# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# test/run itself.

empty_filter_fails()
{
    local build=$PWD

    cd "$(mktemp -d)" || exit
    echo "check empty '$build/test/uct/suite' --gtest_filter=NoSuchTest" >empty.sh
    CASES=$PWD "$TEST_SOURCE/run" >output && return 1
    grep -x '0 passed, 1 failed, 0 skipped' output
}
export -f empty_filter_fails

check runner/empty-filter empty_filter_fails
