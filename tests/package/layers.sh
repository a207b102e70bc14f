#!/usr/bin/env bash
# The build's check of the layers refuses each kind of breach, and only those.
set -euo pipefail
source_dir=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# expect passes|fails FOLDER CODE
expect() {
    local tree outcome=passes
    tree=$(mktemp -d -p "$scratch")
    mkdir -p "$tree/$2"
    echo "$3" >"$tree/$2/file.c"
    cmake -DSRC="$tree" -P "$source_dir/cmake/check_layers.cmake" 2>/dev/null || outcome=fails
    [[ $outcome == "$1" ]] || { echo "In $2, this $outcome: $3"; exit 1; }
}

expect passes engine '#include "core/log/log.h"'
expect passes cli '#include <rmcast/rmcast.h>'
expect passes transports/udp '#include <sys/socket.h>'
expect passes core '/* sleep(1) */ int wait = clock->time(x) + rmc_time(x);'
expect fails core/log '#include "engine/engine.h"'
expect fails core/log '#include "../../engine/engine.h"'
expect fails dss '#include "core/log/log.h"'
expect fails cli '#include "core/log/log.h"'
expect fails services '#include "runtime/node.h"'
expect fails engine '#include <pthread.h>'
expect fails channels 'int rc = clock_gettime(0, &now);'
expect fails elsewhere ''
