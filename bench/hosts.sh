#!/usr/bin/env bash
# Runs rmcast_bench with a rank on each of several test hosts: network namespaces on a private
# bridge, which have no route out and vanish with this script.
#
#   bench/hosts.sh PROGRAM RANKS [ARGUMENT...]
#
#   ONE_HOST=1       put all ranks on the first host, where they use shared memory
#   SEALED=1         give the job a key
#   SPLIT=1          cut GSO batches into single packets, as a real link does
#   NO_MULTICAST=1   the switch drops multicast
#   LOSS=PERMILLE    each host drops this share of its UDP packets
#   MBIT=200         a bottleneck towards the host of rank 1, with a queue of QUEUE bytes (250000)
#   TCP=cubic        beside it, one iperf3 flow with this congestion control, for TCP_SECONDS (10)
#   CONFIG='"k": v'  more settings
#   DRIVER=1         run PROGRAM once, beside the hosts h1, h2 and so on, to start what it likes
set -euo pipefail

if [ -z "${RMC_BENCH_ISOLATED:-}" ]; then
    as_root=()
    [ "$(id -u)" = 0 ] || as_root=(--user --map-root-user)
    RMC_BENCH_ISOLATED=1 exec unshare "${as_root[@]}" --net --mount --pid --fork --kill-child --mount-proc \
        bash "$0" "$@"
fi
PATH=$PATH:/usr/sbin:/sbin
program=$1 ranks=$2
shift 2

mount -t tmpfs run /run
mount -t tmpfs shm /dev/shm
hosts=$ranks
[ -z "${ONE_HOST:-}" ] || hosts=1
ip link add br0 up type bridge mcast_snooping 0
for ((i = 1; i <= hosts; i++)); do
    ip netns add "h$i"
    ip link add "p$i" master br0 up type veth peer name eth0 netns "h$i"
    ip -n "h$i" addr add "10.77.0.$i/24" dev eth0
    ip -n "h$i" link set lo up
    ip -n "h$i" link set eth0 up ${SPLIT:+gso_max_segs 1}
    ip -n "h$i" route add 224.0.0.0/4 dev eth0
    [ -z "${LOSS:-}" ] || ip netns exec "h$i" nft "add table ip bench;
        add chain ip bench in { type filter hook prerouting priority -450; };
        add rule ip bench in ip protocol udp numgen random mod 1000 < $LOSS drop"
done
[ -z "${NO_MULTICAST:-}" ] || nft "add table bridge bench;
    add chain bridge bench switch { type filter hook prerouting priority 0; };
    add rule bridge bench switch ip daddr 224.0.0.0/4 drop"
[ -z "${MBIT:-}" ] || tc qdisc add dev p2 root tbf rate "${MBIT}mbit" burst 32k limit "${QUEUE:-250000}"

if [ -n "${TCP:-}" ]; then
    hash iperf3
    ip netns exec h2 iperf3 --server --one-off >/dev/null &
    until ip netns exec h2 ss -Hlnt | grep -q 5201; do sleep 0.01; done
    ip netns exec h1 iperf3 --client 10.77.0.2 --congestion "$TCP" --time "${TCP_SECONDS:-10}" \
        --format M | grep receiver &
fi

security='"security": "none"'
if [ -n "${SEALED:-}" ]; then
    (umask 077 && od -An -vN32 -tx1 /dev/urandom | tr -d ' \n' >/run/job.key && echo >>/run/job.key)
    security='"key_file": "job.key"'
fi
network="\"hosts\": \"10.77.0.[1-$ranks]\", $security"
[ -z "${ONE_HOST:-}" ] || network='"job": "bench"'
echo "{$network${CONFIG:+, $CONFIG}}" >/run/job.json
[ -z "${DRIVER:-}" ] || exec "$program" "$@"
for ((i = 1; i <= ranks; i++)); do
    RMCAST_CONFIG=/run/job.json RMCAST_RANK=$((i - 1)) \
        ip netns exec "h$((i <= hosts ? i : 1))" timeout 120 "$program" --ranks "$ranks" "$@" &
done
status=0
for job in $(jobs -p); do wait "$job" || status=1; done
exit $status
