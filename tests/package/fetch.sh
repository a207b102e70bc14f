#!/usr/bin/env bash
# A project fetches rmcast from a git URL and builds the README's program. It does so with clang, and
# where pkg-config finds neither libfabric nor PMIx.
# shellcheck source=tests/package/consume.sh
source "$1/tests/package/consume.sh"

commit_source_tree origin

mkdir pkgconfig
for package in libevent_core jansson libcrypto; do
    cp "$(pkg-config --variable=pcfiledir "$package")/$package.pc" pkgconfig
done
PKG_CONFIG_PATH='' PKG_CONFIG_LIBDIR=$scratch/pkgconfig CC=clang CXX=clang++ \
    build_with_cmake -DURL="file://$scratch/origin" -DRMC_WERROR=ON >log ||
    { grep -v '^\[' log && false; }
grep 'Without the fabric transport' log
grep 'Without PMIx' log
run_hello bin/rmcast bin/cmake_{shared,static}_{c,cpp}

# What was left out is refused by name.
echo '{"hosts": "127.0.0.1", "security": "none", "transports": ["fabric"]}' >fabric.json
(RMCAST_CONFIG=fabric.json without_other_plugin bin/cmake_shared_c 2>&1 || true) | grep 'needs libfabric'
