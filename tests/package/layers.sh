#!/usr/bin/env bash
# The build's check of the layers refuses each kind of breach, says why, and refuses nothing else.
set -euo pipefail
source_dir=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# check FILE CODE [FILE CODE]...: checks a tree of these files, and leaves the report in $output.
check() {
    local tree objects=''
    tree=$(mktemp -d -p "$scratch")
    mkdir -p "$tree/include/rmcast"
    printf '\nRMC_API int\nrmc_public(void);\n' >"$tree/include/rmcast/api.h"
    set -- dss/empty.c 'int empty;' "$@"
    while (($#)); do
        mkdir -p "$(dirname "$tree/src/$1")" "$(dirname "$tree/x.dir/src/$1")"
        echo "$2" >"$tree/src/$1"
        if [[ $1 == *.c ]]; then
            "${CC:-cc}" -w -c "$tree/src/$1" -o "$tree/x.dir/src/$1.o" || exit
            objects+="$tree/x.dir/./src/$1.o;" # as Ninja spells it
        fi
        shift 2
    done
    output=$(cmake -DROOT="$tree" -DNM=nm -DOBJECTS="$objects" \
        -P "$source_dir/cmake/check_layers.cmake" 2>&1)
}

passes() {
    check "$@" || { printf 'Refused: %s\n%s\n' "$*" "$output" && exit 1; }
}

# fails TEXT FILE CODE...: the check fails, and its report has TEXT.
fails() {
    if check "${@:2}" || [[ $output != *"$1"* ]]; then
        printf 'Not refused with "%s": %s\n%s\n' "$1" "${*:2}" "$output" && exit 1
    fi
}

# defines NAME [CALLEE]: a function, which may call another.
defines() {
    echo "${2:+void $2(void);} void $1(void) { ${2:+$2();} }"
}

includes() {
    echo "#include \"$1\""
}

# Each layer may use the next, and not the other way round.
layers=(cli services api runtime transports agreed channels core/{stream,membership,link,wire,log,base} dss)
for ((i = 1; i < ${#layers[@]}; i++)); do
    upper=${layers[i - 1]} lower=${layers[i]}
    passes "$upper/a.c" "$(defines a rmc_public)" "$lower/b.c" "$(defines rmc_public)"
    fails "src/$lower/b.c uses a of src/$upper/a.c: $upper is above $lower" \
        "$upper/a.c" "$(defines a)" "$lower/b.c" "$(defines b a)"
    fails "src/$lower/b.h includes $upper/a.h: $upper is above $lower" \
        "$upper/a.h" '' "$lower/b.h" "$(includes "$upper/a.h")"
done
fails 'runtime is above transports/fabric' runtime/a.h '' transports/fabric/b.h '#include <runtime/a.h>'
fails 'api is above dss' api/a.c 'int data = 1;' dss/b.c 'extern int data; int *b = &data;'

# Every folder is in the table, and includes cannot get round it.
for folder in . elsewhere core core/elsewhere transports/elsewhere; do
    fails 'a.h: its folder is not in the table' "$folder/a.h" ''
done
fails 'name the headers of src/ from there' api/a.h '' dss/b.h "$(includes ../api/a.h)"
fails 'name the headers of src/ from there' api/send/a.h '' api/b.h "$(includes send/a.h)"

# The command and the services use the public API alone.
passes cli/common/a.h '#include <rmcast/api.h>' cli/bench/b.h "$(includes cli/common/a.h)"
for folder in cli cli/watch services services/files; do
    fails "$folder uses the public API alone" dss/a.h '' "$folder/b.h" "$(includes dss/a.h)"
    fails "$folder uses the public API alone" api/a.c "$(defines a)" "$folder/b.c" "$(defines b a)"
done
passes core/base/window_queue.h '' services/a.h "$(includes core/base/window_queue.h)"
fails 'services uses the public API alone' core/base/list.h '' services/a.h "$(includes core/base/list.h)"
fails 'cli uses the public API alone' services/a.c "$(defines a)" cli/b.c "$(defines b a)"

# Folders of one row form no cycle, by includes, by symbols or by both.
passes rma/a.c "$(defines a b)" stats/b.c "$(defines b c)" agreed/c.c "$(defines c)"
fails 'agreed, rma, stats: these folders form a cycle' \
    rma/a.c "$(defines a b)" stats/b.c "$(defines b c)" agreed/c.c "$(defines c a)"
fails 'config, runtime: these folders form a cycle' \
    config/a.h "$(includes runtime/b.h)" runtime/b.h '' runtime/c.h "$(includes config/a.h)"
fails 'src/api/a.c uses b of src/api/send/b.c' \
    api/a.c "$(defines a b)" api/a.h '' api/send/b.c "$(defines b)" api/send/b.h "$(includes api/a.h)"

# Three files of a folder may form a cycle, and four may not.
passes dss/a.c "$(defines a b)" dss/b.c "$(defines b c)" dss/c.c "$(defines c a)" dss/d.c "$(defines d a)"
fails 'src/dss/a.c, src/dss/b.c, src/dss/c.c, src/dss/d.c: more than 3 files' \
    dss/a.c "$(defines a b)" dss/b.c "$(defines b c)" dss/c.c "$(defines c d)" dss/d.c "$(defines d a)"

# internal.h is private to its folder and that folder's sub-folders.
passes api/internal.h '' api/a.h "$(includes api/internal.h)" api/send/b.h "$(includes api/internal.h)"
fails 'private to core/link' core/link/internal.h '' core/stream/a.h "$(includes core/link/internal.h)"
fails 'private to api/send' api/send/internal.h '' api/a.h "$(includes api/send/internal.h)"

# The code that the simulator runs has no socket, clock or thread.
passes transports/udp/a.h '#include <sys/socket.h>' runtime/a.c "$(defines a clock_gettime)"
passes dss/a.c "$(defines a timegm)" runtime/engine.c "$(defines b a)"
for file in {agreed,rma,stats,channels,core/stream,core/base,dss}/a runtime/engine; do
    fails "src/$file.h includes pthread.h: this file may use no socket" "$file.h" '#include <pthread.h>'
    fails "src/$file.c uses clock_gettime: this file may use no socket" "$file.c" "$(defines a clock_gettime)"
done
for header in sys/socket.h time.h event2/event.h; do
    fails 'no socket, clock or thread' channels/a.h "#include <$header>"
done
for symbol in sendmsg __poll_chk nanosleep pthread_mutex_lock; do
    fails "uses $symbol: this file may use no socket" channels/a.c "$(defines a $symbol)"
done
fails 'only code that has no socket' runtime/a.c "$(defines a)" runtime/engine.c "$(defines b a)"
fails 'only code that has no socket' transports/a.h '' runtime/engine.h "$(includes transports/a.h)"
