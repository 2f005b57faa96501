# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Addresses and routes on Linux's own stack. tier.sh, which is read first, has the helpers.

# Connections and datagrams, on a port that has IPv6 alone.
ipv6()
{
    ip address add 2001:db8::1/64 dev eth0 nodad
    ip address del "$ADDRESS/24" dev eth0
    until grep -qs ^2001 /sys/class/infiniband/rxe0/ports/1/gids/* &&
        ! grep -qs ffff:c000 /sys/class/infiniband/rxe0/ports/1/gids/*; do
        sleep 0.1
    done

    reported '2 ranks verified' chime-run mpirun -n 2 test/mpi/alltoall 8 1000000
    grep -q 'address 2001:db8::1;.* get_zcopy=' /run/output
    chime-run test/uct/datagrams --gtest_filter='Datagrams.PeersOnThem*:Datagrams.PeersThatAreSentMany*'
}

# Two hosts on two rails, which they list in opposite orders, as they do the subnets of rail 1.
# No packet passes between subnets.
rails()
{
    local host rail subnet subnets=([1]='1 3' [2]=2)
    unset UCX_NET_DEVICES

    for host in 1 2; do
        ip netns add "10.1.0.$host"
        ip -n "10.1.0.$host" link set lo up
    done
    for rail in 1 2; do
        ip link add "rail$rail" netns 10.1.0.1 type veth peer name "rail$rail" netns 10.1.0.2
    done
    for host in 1 2; do
        for rail in "$host" $((3 - host)); do
            for subnet in ${subnets[rail]}; do
                ip -n "10.1.0.$host" -batch - <<<"address add 10.$subnet.0.$host/24 dev rail$rail
                    rule add from 10.$subnet.0.0/24 to 10.$((4 - subnet)).0.0/24 priority 9 prohibit
                    rule add from 10.$subnet.0.0/24 to 10.$subnet.0.0/24 priority 8 table main"
            done
            ip -n "10.1.0.$host" link set "rail$rail" up
            ip netns exec "10.1.0.$host" \
                rdma link add "siw$host$((rail != host))" type siw netdev "rail$rail"
        done
        subnets[1]='3 1'
    done

    reported '2 ranks verified' "$TEST_SOURCE/vm/enter" 10.1.0.1 \
        chime-run mpirun --prtemca plm_ssh_agent "$(printf %q "$TEST_SOURCE/vm/enter")" \
        --host 10.1.0.1,10.1.0.2 --map-by node -n 2 test/mpi/alltoall 8 4000000
    for rail in 1 2; do
        (($(ip netns exec 10.1.0.2 cat "/sys/class/net/rail$rail/statistics/rx_bytes") > 1000000))
    done
}

# Two rxe devices on the ends of a wire. rxe needs the first namespace, so rules send the traffic
# between its two addresses over the wire.
wire_two_ports()
{
    local end

    ip link add end1 mtu 9000 type veth peer name end2 mtu "$1"
    ip rule add priority 100 lookup local
    ip rule del priority 0
    for end in 1 2; do
        echo 1 >"/proc/sys/net/ipv4/conf/end$end/accept_local"
        ip -batch - <<<"link set end$end up
            address add 10.9.0.$end/24 dev end$end
            rule add priority 10 iif end$end lookup local
            rule add priority 20 from 10.9.0.$end to 10.9.0.$((3 - end)) lookup $end"
    done
    for end in 1 2; do
        ip route add "10.9.0.$((3 - end))" dev "end$end" table "$end"
        rdma link add "wired$end" type rxe netdev "end$end"
        until grep -qs ffff:0a09 "/sys/class/infiniband/wired$end/ports/1/gids/1"; do
            sleep 0.1
        done
    done
}

# between FIRST_END SECOND_END PROGRAM...
between()
{
    chime-run mpirun -n 1 env "UCX_NET_DEVICES=wired$1:1" "${@:3}" : \
        -n 1 env "UCX_NET_DEVICES=wired$2:1" "${@:3}"
}

unequal_mtus()
{
    wire_two_ports 1500
    reported '2 ranks verified up to 100000 bytes' between 1 2 test/mpi/exchange 100000
    reported '2 ranks verified up to 100000 bytes' between 2 1 test/mpi/exchange 100000
    (($(</sys/class/net/end2/statistics/rx_bytes) > 1000000))
}

# A transfer ends in an error once its packets are lost, rather than retry for ever.
lost_packets()
{
    wire_two_ports 9000
    UCX_CHIME_DATAGRAMS=n between 1 2 test/mpi/random 200 >/run/output 2>&1 &
    until (($(</sys/class/net/end2/statistics/rx_bytes) > 5000000)); do
        sleep 0.1
    done
    tc qdisc add dev end1 root netem loss 100%
    until grep 'lost the peer.*retry counter exceeded' /run/output; do
        sleep 0.5
    done
    # UCP tells an MPI job nothing of it.
    pkill -x random
    wait $! || true
}

# The overlay's GID comes before the port's own once that address has been set anew.
overlay()
{
    ip -batch - <<<"address del $ADDRESS/24 dev eth0
        link add overlay type vxlan id 1 dev eth0 dstport 4789
        address add 10.244.0.1/32 dev overlay
        link set overlay up"
    until grep -qs ffff:0af4 /sys/class/infiniband/rxe0/ports/1/gids/*; do
        sleep 0.1
    done
    ip address add "$ADDRESS/24" dev eth0
    reported '2 ranks verified' chime-run mpirun -n 2 test/mpi/alltoall 8 100000
    grep -q "address $ADDRESS;" /run/output
}
export -f ipv6 rails wire_two_ports between unequal_mtus lost_packets overlay

in_guest rxe/ipv6 ipv6
in_guest siw/rails rails
in_guest rxe/unequal-mtus unequal_mtus
in_guest rxe/lost-packets lost_packets
in_guest rxe/overlay overlay
