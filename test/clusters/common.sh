# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# What the cases on programs, site settings and packages share.

# skip REASON
skip()
{
    echo "skipped: $*"
    exit 77
}

# Moves to an empty folder that goes when the case ends. BUILD is the build folder.
enter_scratch()
{
    export BUILD=$PWD
    cd "$(mktemp -d)" || exit
}

# isolated COMMAND...: in a network that has only lo, where tcp may be allowed.
isolated()
{
    PATH=$PATH:/usr/sbin unshare --map-root-user --net \
        bash -euo pipefail -c 'ip link set lo up && "$@"' isolated "$@"
}

# carried PROCESSES BYTES COMMAND...: that many processes each report at least that many bytes, and
# the soft NIC has counted as many. COMMAND's output is in "output".
carried()
{
    local status=0 moved

    rm -f counters
    UCX_CHIME_REPORT=y CHIME_SOFT_NIC_COUNTERS=$PWD/counters "${@:3}" >output 2>&1 || status=$?
    cat output
    ((status == 0)) || return "$status"
    if grep -E 'UCX +(WARN|ERROR)' output | grep -v "$CHIME_TEST_NOISE"; then
        return 1
    fi

    moved=$(grep -o ' bytes=[0-9]*' counters | awk -F= '{ sum += $2 } END { printf "%.0f", sum }')
    echo "the soft NIC moved $moved bytes"
    ((moved >= $1 * $2))
    sed -n 's/^chime: [^ ]* moved \([0-9]*\) bytes on .*/\1/p' output |
        awk -v processes="$1" -v least="$2" '$1 >= least { ++n } END { exit n != processes }'
}
# Installs the staged tree as "chime" in a scratch folder, which becomes the home folder.
enter_site()
{
    local staged
    staged=$(realpath "$(dirname "$(type -P chime-run)")/..")

    enter_scratch
    cp -a "$staged" chime
    sed -i "s|${staged##*/stage}/|$PWD/chime/|g" chime/share/chime/* chime/share/modules/modulefiles/*
    SOFT_NIC=$(find "$PWD/chime" -name libchime-softnic.so)
    export SOFT_NIC HOME=$PWD PATH=$PWD/chime/bin:$PATH
    unset UCX_NET_DEVICES OMPI_MCA_btl
}

# bare MODEL COMMAND...: on the soft NIC, with none of chime-run's settings.
bare()
{
    CHIME_SOFT_NIC=$1,memlock=unlimited LD_PRELOAD="$SOFT_NIC${LD_PRELOAD:+:$LD_PRELOAD}" "${@:2}"
}

# make_hosts [VARIABLE=VALUE...]: lets mpirun reach hosts of any name, from an isolated case. Each
# has only these variables, a /sys in which UCX's tcp finds the network, and a boot ID of its own,
# so that UCX shares no memory between them.
make_hosts()
{
    cat >ssh <<END
#!/bin/sh
while [ "\${1#-}" != "\$1" ]; do shift; done
host=\$1 own=\$(mktemp -d -p '$PWD')
shift
cat /proc/sys/kernel/random/uuid >"\$own/boot_id"
exec unshare --uts --mount env -i PATH="\$PATH" HOME="\$HOME" TMPDIR="\$own" \\
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 sh -ec "hostname \$host
    mount -t sysfs sysfs /sys
    mount --bind \$own/boot_id /proc/sys/kernel/random/boot_id; export HOSTNAME $*; \$*"
END
    chmod +x ssh
    ip link add near type veth peer name far
    ip address add 192.0.2.1/24 dev near
    ip link set near up
    ip link set far up
    export OMPI_MCA_plm_rsh_agent=$PWD/ssh PRTE_MCA_plm_ssh_agent=$PWD/ssh
    # The hosts share their cores.
    export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_hwloc_base_binding_policy=none
    export PRTE_MCA_hwloc_default_binding_policy=none
}

# example PAGE HEADING [N]: prints the Nth block of commands under a heading of the manual.
example()
{
    awk -v heading="$2" -v wanted="${3:-1}" '
        /^```/ { inside = !inside; copying = inside && here && /sh$/ && ++seen == wanted; next }
        copying { print; found = 1 }
        !inside && sub(/^#+ /, "") { here = $0 == heading }
        END { exit !found }' "$TEST_SOURCE/../docs/$1"
}

# follow PAGE HEADING [N]: runs that block as it is written.
follow()
{
    local commands

    commands=$(example "$@") && bash -exc "$commands"
}
export -f skip enter_scratch isolated carried enter_site bare make_hosts example follow
