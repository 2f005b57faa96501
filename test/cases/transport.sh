# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# The gtest suites of test/uct on every model, and in the sanitized build if there is one.

# sanitized MODEL PROGRAM [ARGUMENT...]
sanitized()
{
    [[ -d ${CHIME_SANITIZED_BUILD:-} ]] || { echo "there is no sanitized build" && exit 77; }
    cd "$CHIME_SANITIZED_BUILD" || exit
    # The soft NIC is preloaded, and so comes before the sanitizer's runtime.
    # GCC 12's LeakSanitizer guesses the bounds of a plugin's thread-local data, and may crash on them.
    ASAN_OPTIONS=verify_asan_link_order=0:intercept_tls_get_addr=0 \
        LSAN_OPTIONS="suppressions='$TEST_SOURCE/uct/leaks.supp'" \
        stage/usr/local/bin/chime-run --soft-nic "$@"
}
export -f sanitized

for model in "${MODELS[@]}"; do
    check "transport/$model" chime-run --soft-nic "$model,memlock=unlimited" test/uct/suite
    check "transport/$model,strict" env CHIME_TEST_DIVISOR=4 CHIME_TEST_BACKENDS=direct,verbs \
        chime-run --soft-nic "$model,strict,memlock=unlimited" test/uct/suite
    CHIME_TEST_DIVISOR=4 CHIME_TEST_BACKENDS=mixed \
        check "transport/$model/sanitized" sanitized "$model,memlock=unlimited" test/uct/suite
done
