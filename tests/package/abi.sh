#!/usr/bin/env bash
# A program that was built with the ABI in abi/rmcast.abi runs with this library, and that file is up
# to date. With --update, a compatible ABI, or one with a new soname, replaces the stored one.
set -euo pipefail
[[ $(uname -m) == x86_64 ]] || exit 77
source_dir=$1 library=$2/tests/librmcast_described.so
stored=$source_dir/abi/rmcast.abi
now=$(mktemp)
trap 'rm "$now"' EXIT

abidw --headers-dir "$source_dir/include/rmcast" --drop-private-types --exported-interfaces-only \
    --no-corpus-path --no-comp-dir-path --no-elf-needed --no-show-locs --short-locs \
    --no-parameter-names --type-id-style hash "$library" >"$now"
soname() { grep -so "soname='[^']*'" "$1" || true; }

if [[ $(soname "$stored") == "$(soname "$now")" ]] &&
    ! abidiff --leaf-changes-only --no-added-syms --suppressions "$source_dir/abi/growth.ini" "$stored" "$now"; then
    echo "This change breaks programs that are already built. Undo it, or raise RMC_SOVERSION."
    exit 1
elif [[ ${3:-} == --update ]]; then
    cp "$now" "$stored"
elif ! abidiff --leaf-changes-only --harmless "$stored" "$now"; then
    echo "The ABI has grown. Store it with: ./dev abi"
    exit 1
fi
