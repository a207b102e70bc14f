#!/usr/bin/env bash
# The services beside their peers on test hosts, in turns. Prints each run, then the medians.
#
#   bench/services.sh BUILD collectives [COUNT [BYTES [ITEMS]]]   µs, beside Open MPI over TCP
#   bench/services.sh BUILD file [MEGABYTES]                      seconds and memory, beside udpcast
#
# HOSTS (8) is the number of hosts, RUNS (3) the number of turns, and ONLY names some of the
# contenders. See hosts.sh for the rest.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
hosts=${HOSTS:-8}

[ -n "${RMC_BENCH_ISOLATED:-}" ] || DRIVER=1 exec "$here/hosts.sh" "$0" "$hosts" "$@"
build=$(realpath "$1") work=$2
shift 2

cp /run/job.json /run/plain.json
"$build/rmcast" keygen /run/job.key
sed 's/"security": "none"/"key_file": "job.key"/' /run/job.json >/run/sealed.json

on() {
    ip netns exec "h$1" timeout 120 "${@:2}"
}

await_all() {
    local job
    for job in $(jobs -p); do wait "$job"; done
}

collectives_rmcast() {
    for ((i = 1; i <= hosts; i++)); do
        RMCAST_CONFIG=/run/$1.json RMCAST_RANK=$((i - 1)) RMCAST_SIZE=$hosts \
            on $i "$build/bench/collectives" "${@:2}" &
    done
    await_all
}

collectives_mpi() {
    [ -x /run/mpi ] || mpicc -O2 -DRMC_BENCH_MPI "$here/collectives.c" -o /run/mpi
    cat >/run/agent <<'END'
#!/bin/bash
host=h${1##*.}
exec ip netns exec "$host" unshare --uts sh -c "hostname $host; ${*:2}"
END
    chmod +x /run/agent
    on 1 mpirun --allow-run-as-root -n "$hosts" -H "$(seq -s , -f 10.77.0.%g "$hosts")" \
        --bind-to none --mca plm_rsh_agent /run/agent --mca plm_rsh_no_tree_spawn 1 \
        --mca mpi_yield_when_idle $((hosts > $(nproc))) --mca pml ob1 --mca btl tcp,self \
        /run/mpi "$@"
}

# Runs the commands `send` and `receive`, in which @ is the receiver's folder. Prints the seconds
# that the sender took and the most megabytes that any process held.
copy() {
    local i start end
    for ((i = 2; i <= hosts; i++)); do
        mkdir "/run/files/$i"
        on $i time -f %M -a -o /run/files/memory "${receive[@]//@//run/files/$i}" >/dev/null &
    done
    sleep 1
    start=$EPOCHREALTIME
    on 1 time -f %M -a -o /run/files/memory "${send[@]}" >/dev/null
    end=$EPOCHREALTIME
    await_all
    sort -n /run/files/memory |
        awk -v start="$start" -v end="$end" 'END { printf "%.2f %.1f\n", end - start, $1 / 1000 }'
    for ((i = 2; i <= hosts; i++)); do
        cmp /run/original "/run/files/$i/original" >&2
    done
    rm -r /run/files/*
}

file_rmcast() {
    send=("$build/rmcast" cp /run/original --wait $((hosts - 1)) --config "/run/$1.json")
    receive=("$build/rmcast" accept @ --count 1 --config "/run/$1.json")
    copy
}

file_udpcast() {
    local both=(--interface eth0 --mcast-rdv-address 224.0.0.1 --nokbd --no-progress)
    for ((i = 1; i <= hosts; i++)); do ip -n "h$i" route replace 224.0.0.0/4 dev eth0; done
    send=(udp-sender "${both[@]}" --file /run/original --min-receivers $((hosts - 1)) --full-duplex)
    receive=(udp-receiver "${both[@]}" --file @/original --nosync --rcvbuf 4M)
    copy 2>/dev/null
}

case $work in
collectives) contenders="plain sealed mpi" columns="barrier allgather allreduce" ;;
file)
    contenders="plain sealed udpcast" columns="seconds megabytes"
    mkdir /run/files
    head -c "${1:-1000}MB" /dev/urandom >/run/original
    ;;
*) sed -n '2,8s/^# \?//p' "$0" >&2 && exit 2 ;;
esac

echo "contender $columns"
for ((run = 0; run < ${RUNS:-3}; run++)); do
    for contender in ${ONLY:-$contenders}; do
        case $contender in
        plain | sealed) "${work}_rmcast" "$contender" "$@" ;;
        *) "${work}_$contender" "$@" ;;
        esac >>"/run/$contender.figures"
        echo "$contender $(tail -n 1 "/run/$contender.figures")"
    done
done

median() {
    cut -d ' ' -f "$2" "/run/$1.figures" | sort -n | sed -n "$(((${RUNS:-3} + 1) / 2))p"
}

for contender in ${ONLY:-$contenders}; do
    printf 'median: %s' "$contender"
    for column in $(seq "$(wc -w <<<"$columns")"); do printf ' %s' "$(median "$contender" "$column")"; done
    echo
done
