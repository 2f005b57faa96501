# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# shellcheck source=test/clusters/common.sh
. "$TEST_SOURCE/clusters/common.sh"

# run_refuses STATUS WORDS ARGUMENT...
run_refuses()
{
    local status=0 output
    output=$(chime-run "${@:3}" 2>&1) || status=$?
    echo "$output"
    ((status == $1))
    [[ $output == *"$2"* && $output != *ran ]]
}

run_bad_input()
{
    run_refuses 2 "no soft-NIC model 'mlx5'; there are: erdma" --soft-nic mlx5 echo ran
    run_refuses 2 "no option 'stirct'; it has: strict" --soft-nic erdma,stirct echo ran
    run_refuses 2 "'memlock' cannot be '8Q'" --soft-nic erdma,memlock=8Q echo ran
    run_refuses 2 "'seed' cannot be '-1'" --soft-nic erdma,seed=-1 echo ran
    run_refuses 2 "from 1 to 4" --soft-nic erdma,devices=5 echo ran
    run_refuses 2 "give sdb=page|entry|shared" --soft-nic erdma,sdb echo ran
    run_refuses 2 "takes no value" --soft-nic erdma,strict=0 echo ran
    run_refuses 2 "no command" --soft-nic erdma
    run_refuses 127 "cannot run no-such-command" no-such-command
}

run_environment()
{
    local soft=(chime-run --soft-nic erdma)

    [[ $(UCX_TLS=tcp "${soft[@]}" printenv UCX_TLS) == tcp ]]
    [[ $(OMPI_MCA_pml=ob1 chime-run printenv OMPI_MCA_pml) == ob1 ]]
    if grep -q 'UCX_TRAITS.*scan' config.h; then
        [[ $(UCX_PLUGIN_PATH=/mine chime-run chime-run printenv UCX_PLUGIN_PATH) =~ ^/mine:[^:]*/ucx$ ]]
    else
        [[ $(LD_PRELOAD=libm.so.6 chime-run chime-run printenv LD_PRELOAD) =~ ^libm.so.6:[^:]*preload.so$ ]]
    fi
    [[ $(chime-run --soft-nic erdma,abi=7 \
        cat /sys/class/infiniband_verbs/uverbs0/abi_version) == 7 ]]
    chime-run --help | grep 'sdb=page'
    chime-run --version | grep '^chime-run [0-9]'
}

run_moved()
{
    local folder
    folder=$(mktemp -d -t 'chime moved.XXXXXX')
    # shellcheck disable=SC2064 # The name is known now, and gone by then.
    trap "rm -rf '$folder'" EXIT

    cp -a "$(dirname "$(command -v chime-run)")/.." "$folder/to here"
    "$folder/to here/bin/chime-run" --soft-nic erdma ucx_info -d | grep 'Transport: chime'
}

# settings_of COMMAND...: those that choose something, and not where files are or how ranks start.
settings_of()
{
    env -i PATH="$PATH" "$@" env | grep -E '^(UCX|OMPI|MPIR)_' |
        grep -vE '^UCX_PLUGIN_PATH=|_env_list|_fork_agent=' | sort
}

run_chooses_as_the_site()
{
    enter_site
    settings_of sh -c '. chime/share/chime/chime.sh && exec "$@"' sh >site
    grep -x UCX_SOCKADDR_TLS_PRIORITY=tcp site
    settings_of prlimit --memlock=65536 chime-run | diff site -
    settings_of chime-run --soft-nic erdma,memlock=8M |
        diff <(sed '/^UCX_TLS=/s/$/,sm/; 1i MPIR_CVAR_NOLOCAL=1' site) -
}

export -f run_refuses run_bad_input run_environment run_moved settings_of run_chooses_as_the_site

check chime-run/bad-input run_bad_input
check chime-run/environment run_environment
check chime-run/moved run_moved
check chime-run/as-the-site run_chooses_as_the_site
