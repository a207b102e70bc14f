#!/usr/bin/env bash
# Both libraries define exactly the functions that the public headers mark with RMC_API or RMC_INLINE.
set -euo pipefail
source_dir=$1 build_dir=$2

declared() {
    "${CC:-cc}" -E -DRMC_INLINE=RMC_API -I "$source_dir/include" "$source_dir/include/rmcast/rmcast.h" |
        grep -v '^#' | tr '\n' ' ' | grep -oP '"default"\)\)\)[^;(]*?\b\Krmc_\w+(?=\()' | sort -u
}

defined() {
    nm --defined-only --extern-only "$@" | awk 'NF == 3 && $2 != "A" { print $3 }' |
        sed 's/@.*//' | sort -u
}

echo "Lines with < are declared and not defined; lines with > are leaked."
diff <(declared) <(defined --dynamic "$build_dir/librmcast.so")
diff <(declared) <(defined "$build_dir/librmcast.a")
readelf --dynamic "$build_dir/librmcast.so" | grep 'SONAME.*librmcast\.so\.[0-9]'
echo "Symbols without a version:"
nm --defined-only --dynamic "$build_dir/librmcast.so" | awk '$2 != "A" && $3 !~ /@@RMCAST_/ { print; exit 1 }'
