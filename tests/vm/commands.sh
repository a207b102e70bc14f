#!/usr/bin/env bash
# The command on verbs, as a user runs it: commands.sh BUILD CHECK
set -euo pipefail
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill 2>/dev/null; wait; rm -rf "$scratch"' EXIT
cd "$scratch"

# A copy, since another user may have no access to the build folder.
chmod 755 .
cp -P "$1/rmcast" "$1"/librmcast*.so* .
export PATH=$scratch:$PATH RMCAST_CONFIG=$scratch/job.json
export LD_LIBRARY_PATH=$scratch${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
rmcast=(timeout 300 rmcast)

# configure TRANSPORTS SECURITY
configure() {
    echo "{\"hosts\": \"$RMC_LAB_RDMA_HOST\", \"transports\": $1, $2}" >job.json
}

# Passes the lines of the file "sent" from pub to sub, both of which must exit with 0.
pass_lines() {
    "${rmcast[@]}" sub news --count "$(wc -l <sent)" >received &
    "${rmcast[@]}" pub news --wait 1 <sent
    wait $!
    cmp sent received
}

first_job() {
    configure '["fabric"]' '"security": "none"'
    echo hello >sent
    for _ in 1 2; do pass_lines; done
}

# An ordinary user may lock 8 MiB, or 64 KiB on older systems. UDP may stand in for the fabric.
little_locked_memory() {
    local limit
    configure '["udp", "fabric"]' '"security": "none"'
    printf '%100000s\n' long >sent
    for limit in 8388608 65536; do
        rmcast=(prlimit "--memlock=$limit" setpriv --reuid 1000 --regid 1000 --clear-groups
            timeout 120 rmcast)
        pass_lines
    done
}

copy() {
    local size=$((${COPY_MB:-100} * 1000000)) rank
    head -c "$size" /dev/urandom >file
    for rank in 1 2 3; do
        mkdir "$rank"
        RMCAST_RANK=$rank "${rmcast[@]}" accept "$rank" >/dev/null &
    done
    RMCAST_RANK=0 "${rmcast[@]}" cp file --wait 3
    for rank in 1 2 3; do cmp file "$rank/file"; done

    "${rmcast[@]}" stats --json >members
    python3 -I -S - "$size" <<'END'
import json, sys
members = [json.loads(line) for line in open("members")]
seen = sorted((each["name"]["rank"], each["provider"], each["bytes_pulled"]) for each in members)
print("rank, provider, bytes_pulled:", *seen)
assert [rank for rank, provider, pulled in seen
        if provider.startswith("verbs") and pulled > int(sys.argv[1]) / 2] == [1, 2, 3]
END
}

copy_without_key() {
    configure '["fabric"]' '"security": "none"'
    copy
}

copy_with_key() {
    rmcast keygen job.key
    configure '["fabric"]' '"key_file": "job.key"'
    copy
}

"$2"
