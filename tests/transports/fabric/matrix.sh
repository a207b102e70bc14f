#!/usr/bin/env bash
# Runs the fabric's tests on each provider: as it is, with FI_MR_BASIC, and under the shim.
#
#   tests/transports/fabric/matrix.sh BUILD [FOLDER]
#
# FOLDER holds the libfabric.so.1 of libfabric 2, to run beside the system's 1.17.
set -uo pipefail
root=$(dirname "$(realpath "$0")")/../../..
build=$1
failures=0

run() {
    local variant program
    for variant in plain basic strict,again,errors; do
        for program in fabric transports api rma; do
            local filter='*/*_fabric'
            [[ $program != fabric ]] || filter='*'
            echo "=== $* RMC_TEST_FABRIC=$variant test_$program"
            env "$@" RMC_TEST_FABRIC=$variant bash "$root/cmake/run_criterion.sh" \
                "$build/tests/test_$program" --jobs 4 --filter "$filter" || ((++failures))
        done
    done
}

run FI_PROVIDER=tcp,ofi_rxm
run FI_PROVIDER=net
(($# < 2)) || run FI_PROVIDER=tcp LD_LIBRARY_PATH="$2"
echo "$failures runs failed."
((failures == 0))
