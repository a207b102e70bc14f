#!/usr/bin/env bash
# rmcast cp --to beside one rsync for each host, all at once, over real ssh between test hosts.
# Prints the median seconds of each for a first copy, and for the same again.
#
#   bench/copy.sh BUILD SOURCE
#
# HOSTS (16) is the number of receivers, and RUNS (3) the number of turns. The copies go to a tmpfs,
# or below the directory INTO. It needs root, rsync, ssh, and sshd in the PATH or as SSHD.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
hosts=${HOSTS:-16}

[ -n "${RMC_BENCH_ISOLATED:-}" ] || DRIVER=1 exec "$here/hosts.sh" "$0" $((hosts + 1)) "$@"
rmcast=$(realpath "$1")/rmcast source=$(realpath "$2") sshd=${SSHD:-$(command -v sshd)}
copies=$(mktemp -d "${INTO:-/run}/copies.XXXXXX")
trap 'rm -rf "$copies"' EXIT

# Each host sees its own directory as /run/into.
start_servers() {
    mkdir /run/sshd /run/into
    ssh-keygen -q -t ed25519 -N '' -f /run/key
    { grep -v '^sshd:' /etc/passwd && echo 'sshd:x:65534:65534::/run/sshd:/bin/false'; } >/run/passwd
    mount --bind /run/passwd /etc/passwd
    for ((i = 2; i <= hosts + 1; i++)); do
        mkdir "$copies/$i"
        # shellcheck disable=SC2016 # for the inner shell
        ip netns exec "h$i" sh -c 'mount --bind "$1" /run/into && shift && exec "$@"' sh "$copies/$i" \
            "$sshd" -f /dev/null -h /run/key -o AuthorizedKeysFile=/run/key.pub -o StrictModes=no \
            -o PidFile=none -o UsePAM=no
    done
}

rsh="ssh -F /dev/null -i /run/key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error"

by_rmcast() {
    ip netns exec h1 "$rmcast" cp "$source" --to "10.77.0.[2-$((hosts + 1))]" --into /run/into --rsh "$rsh" >/dev/null
}

by_rsync() {
    seq -f 10.77.0.%g 2 $((hosts + 1)) |
        ip netns exec h1 xargs -P 0 -I @ rsync -aH -e "$rsh" "$source" @:/run/into/
}

timed() {
    local start=$EPOCHREALTIME
    "by_$1"
    awk -v start="$start" -v end="$EPOCHREALTIME" 'BEGIN { printf "%.2f\n", end - start }' >>"/run/$1.$2"
}

start_servers
for ((run = 0; run < ${RUNS:-3}; run++)); do
    for contender in rmcast rsync; do
        timed $contender first
        sync -f "$copies"
        timed $contender again
        diff -r --no-dereference "$source" "$copies/$((2 + run % hosts))/${source##*/}"
        rm -rf "${copies:?}"/*/*
        sync -f "$copies"
    done
done
for figures in /run/{rmcast,rsync}.{first,again}; do
    echo "${figures##*/} $(sort -n "$figures" | sed -n "$(((${RUNS:-3} + 1) / 2))p")"
done
