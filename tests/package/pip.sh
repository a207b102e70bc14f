#!/usr/bin/env bash
# pip installs the Python package from a git URL, and the manual's programs then run. With --alone,
# no rmcast is installed, and the package builds the library for itself.
# shellcheck source=tests/package/consume.sh
source "$1/tests/package/consume.sh"

commit_source_tree origin
export PKG_CONFIG_PATH=
if [[ ${3:-} != --alone ]]; then
    cmake --install "$build_dir" --prefix "$scratch/prefix" >/dev/null
    PKG_CONFIG_PATH=$(dirname "$(find "$scratch/prefix" -name rmcast.pc)")
fi
CFLAGS=-O0 /usr/bin/python3 -m pip install --quiet --no-build-isolation --no-deps --no-index \
    --no-cache-dir --target site "git+file://$scratch/origin#subdirectory=python"

[[ -f site/rmcast/py.typed ]]
programs=("$build_dir"/tests/snippets/*/*.py)
for program in "${programs[@]}"; do
    PYTHONPATH=site timeout 60 "$build_dir/rmcast" run -n 2 -- /usr/bin/python3 "$program"
done
