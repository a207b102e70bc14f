#!/usr/bin/env bash
# What runs inside the guest of boot.sh.
#
#   tests/vm/suites.sh BUILD [FOLDER]
#
# FOLDER holds a libfabric.so.1 to use in place of the system's. ONLY is a regular expression that
# picks among the steps' names.
set -uo pipefail
root=$(dirname "$(realpath "$0")")/../..
build=$1
failed=()
export FI_PROVIDER=verbs,ofi_rxm
(($# < 2)) || export LD_LIBRARY_PATH=$2

# step NAME COMMAND...
step() {
    local start=$SECONDS
    [[ $1 =~ ${ONLY:-} ]] || return 0
    echo "=== $1"
    "${@:2}" || failed+=("$1")
    echo "=== $1 took $((SECONDS - start)) s"
}

# suite PROGRAM FILTER. One test runs at a time: those on verbs share the device's counters, and the
# host's UDP ports.
suite() {
    bash "$root/cmake/run_criterion.sh" "$build/tests/test_$1" --jobs 1 --filter "$2"
}

on_verbs() {
    local before
    before=$(<"$RMC_LAB_RDMA_PACKETS")
    "$@" || return
    (($(<"$RMC_LAB_RDMA_PACKETS") > before)) || { echo "The RDMA device sent nothing." && false; }
}

echo "Linux $(uname -r), net.core.rmem_max $(</proc/sys/net/core/rmem_max)"
step fabric on_verbs suite fabric '*'
for program in transports rma api; do
    step "$program" on_verbs suite "$program" '*/*_fabric'
done
step verbs on_verbs suite vm 'verbs/*'
for check in first_job copy_without_key copy_with_key; do
    step "$check" on_verbs bash "$root/tests/vm/commands.sh" "$build" "$check"
done
step little_locked_memory bash "$root/tests/vm/commands.sh" "$build" little_locked_memory
step netem suite vm 'netem/*'
step bond suite vm 'bond/*'

((${#failed[@]} == 0)) || { echo "Failed in the guest: ${failed[*]}" && exit 1; }
