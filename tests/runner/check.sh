#!/usr/bin/env bash
# Each bad teardown in teardown.c fails the run, among tests that pass, and the good ones do not.
set -euo pipefail
run=(bash "$(dirname "$0")/../../cmake/run_criterion.sh" "$1")
ulimit -c 0

"${run[@]}" --filter 'good/*'
mapfile -t names < <(sed -n 's/^Test(bad, \(\w*\).*/\1/p' "$(dirname "$0")/teardown.c")
((${#names[@]} > 0))
for name in "${names[@]}"; do
    status=0
    "${run[@]}" --filter "@(good/*|bad/$name)" || status=$?
    ((status == 1)) || { echo "bad/$name gave the exit status $status, not 1"; exit 1; }
done
