#!/usr/bin/env bash
# Checks the models exhaustively:  check.sh [quick|full]
set -euo pipefail
models=$(dirname "$(realpath "$0")")
command -v spin >/dev/null || {
    echo "# SKIP spin is not installed"
    exit 77
}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# verify MODEL ERRORS DEFINITION...
# With cycles=1, a run that never ends is an error too.
verify() {
    local model=$1 errors=$2 search=-DSAFETY
    shift 2
    [[ -z ${cycles:-} ]] || search=-DNP
    spin "${@/#/-D}" -a "$models/$model.pml" >/dev/null
    cc "${optimise:--O0}" -w "$search" -DNOREDUCE -DMEMLIM=4096 -o pan pan.c
    ./pan ${cycles:+-l} -m10000 -w"${bits:-22}" >result || true
    if ! grep -q "errors: $errors$" result || grep -qE 'too small|out of memory|MEMLIM' result ||
        { [[ $errors == 1 ]] && ! grep -q 'assertion violated' result; }; then
        cat result
        echo "$model $*: expected $errors errors" >&2
        exit 1
    fi
    echo "$model $*: $errors errors, $(awk '/states, stored/ {print $1}' result) states"
}

verify view_change 0 N=3 ENTRIES=2 BALLOTS=2
verify voter_change 0 ENTRIES=2 CHANGES=1
optimise=-O1 verify membership 0 N=3 FAULTS=2
optimise=-O1 verify membership 0 N=4 FAULTS=1
verify membership 0 N=4 FAULTS=2 CRASHES_ONLY
cycles=1 verify membership 0 N=3 FAULTS=1
for broken in NO_GATHERING CONTESTED_PASSES_UP; do
    verify membership 1 N=3 FAULTS=1 "$broken"
done
[[ ${1:-quick} == full ]] || exit 0
for broken in NO_WEDGE NO_ADOPT NO_FETCH; do
    verify view_change 1 N=3 "$broken"
done
for broken in EARLY_VOTER NO_TRUNCATE; do
    verify voter_change 1 "$broken"
done
verify voter_change 1 ENTRIES=1 CHANGES=2 OLD_VOTERS
for broken in STALE_WEIGHT SHRUNK_MAJORITY NO_WITNESS IGNORE_LIGHTER_RIVAL REFUSE_OWN_TERM \
    YIELD_PASSES_NOTHING PASS_UP_ONLY_ROOTLESS ATTACH_BELOW; do
    verify membership 1 N=3 FAULTS=2 "$broken"
done
verify membership 1 N=3 FAULTS=2 YIELD_TO_ANY PARENT_APPLIES
optimise=-O1 cycles=1 verify membership 0 N=3 FAULTS=2
bits=26 optimise=-O2
verify view_change 0 N=3 ENTRIES=2 BALLOTS=3
verify view_change 0 N=4 ENTRIES=2 BALLOTS=2
