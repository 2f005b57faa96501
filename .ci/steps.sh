# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# What .ci/run and .ci/full share. Both work from the checkout's top folder, on Debian 12.

packages=(g++ make clang-14 libclang-rt-14-dev clang-format-14 clang-tidy-14 shellcheck
    spin perftest valgrind iproute2 environment-modules gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
    apt-get update -q
    DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "${packages[@]}"
fi

passed=0 failed=0 skipped=0
output=$(mktemp)
trap 'rm -f "$output"' EXIT

# step COMMAND...: counts as the tests of its last line, or else as one.
step()
{
    local status=0 start=$SECONDS totals='^([0-9]+) passed, ([0-9]+) failed, ([0-9]+) skipped$'

    echo "== $*"
    "$@" 2>&1 | tee "$output" || status=$?
    if [[ $(tail -n 1 "$output") =~ $totals ]]; then
        passed=$((passed + BASH_REMATCH[1]))
        failed=$((failed + BASH_REMATCH[2] + (status != 0 && BASH_REMATCH[2] == 0)))
        skipped=$((skipped + BASH_REMATCH[3]))
    else
        passed=$((passed + (status == 0)))
        failed=$((failed + (status != 0)))
    fi
    echo "== exit status $status after $((SECONDS - start)) s"
}

summarize()
{
    echo "$passed passed, $failed failed, $skipped skipped"
    ((failed == 0))
}
