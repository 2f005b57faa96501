# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# UCP programs with the settings that a cluster gets. CHIME_SEEDS is how many each case draws.
# shellcheck source=test/clusters/common.sh
. "$TEST_SOURCE/clusters/common.sh"

# random_programs MODEL FIRST_SEED COUNT [listener]
random_programs()
{
    enter_scratch
    unset UCX_NET_DEVICES
    carried 1 1000000 chime-run --soft-nic "$1,memlock=unlimited" "$BUILD/test/ucp/random" "${@:2}"
}

# site_listeners MODEL SETTING...: without chime-run, and with what the settings change undone.
site_listeners()
{
    enter_site
    # shellcheck source=/dev/null
    . chime/share/chime/chime.sh
    carried 1 1000000 bare "$1" env UCX_TLS="$UCX_TLS,sm" "${@:2}" "$BUILD/test/ucp/random" 1 4 listener
}
export -f random_programs site_listeners

seeds=${CHIME_SEEDS:-6} first=0
for model in "${MODELS[@]}"; do
    LIMIT=$((120 + seeds)) check "ucp/random/$model" isolated random_programs "$model" $first "$seeds"
    first=$((first + seeds))
done
LIMIT=$((120 + first)) UCX_TLS=tcp UCX_NET_DEVICES=lo check ucp/random/tcp \
    isolated test/ucp/random 0 "$first"

for model in erdma irdma-gen2 mana qedr; do
    check "ucp/listeners/$model" isolated random_programs "$model" 1 4 listener
    check "ucp/listeners/$model/site" isolated site_listeners "$model"
    check "ucp/listeners/$model/rdmacm-first" isolated site_listeners "$model" \
        UCX_SOCKADDR_TLS_PRIORITY=rdmacm,tcp
    check "ucp/forks/$model" chime-run --soft-nic "$model,memlock=unlimited" test/ucp/forks
done
