# What the packaging tests share. Each is given the source and build folders, and works in a scratch
# folder that holds a project whose program is the README's first.
# shellcheck shell=bash disable=SC2034 # the folders are for the script that sources this
set -euxo pipefail
if [[ ${RMC_LAB_ISOLATED:-} == yes && ${RMC_PRIVATE_MOUNTS:-} != yes ]]; then
    RMC_PRIVATE_MOUNTS=yes exec unshare --mount bash "$0" "$@"
fi
source_dir=$1 build_dir=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Whoever has followed the README has rmcast installed. So each test runs beside such a copy, which
# is in the dynamic linker's cache for this mount namespace alone.
if [[ ${RMC_PRIVATE_MOUNTS:-} == yes ]]; then
    mkdir system
    cp -P "$build_dir"/librmcast*.so* system
    ldconfig -X -C ld.so.cache "$scratch/system"
    mount --bind ld.so.cache /etc/ld.so.cache
fi

# Nor may the user's environment lead to another copy, or to a running job.
unset rmcast_ROOT rmcast_DIR "${!RMCAST_@}"
IFS=: read -ra folders <<<"${LD_LIBRARY_PATH:-}"
unset LD_LIBRARY_PATH
for folder in "${folders[@]}"; do
    [[ -e $folder/librmcast.so.1 ]] || export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder
done

cp -r "$source_dir/tests/package/consumer" .
cp "$build_dir/tests/snippets/readme/a-first-program-1.c" consumer/hello.c
cp consumer/hello.c consumer/hello.cpp
mkdir bin

# commit_source_tree FOLDER makes a repository that holds the working tree, changes and all.
commit_source_tree() {
    git init --quiet --initial-branch=main "$1"
    git -C "$1" --work-tree="$source_dir" add --all
    git -C "$1" -c user.name=test -c user.email=test@example.org commit --quiet --no-gpg-sign -m tree
}

# build_with_cmake CMAKE_OPTION...
build_with_cmake() {
    cmake -S consumer -B build -G Ninja -DCMAKE_RUNTIME_OUTPUT_DIRECTORY="$scratch/bin" "$@"
    cmake --build build
}

# build_with_pkg_config PREFIX
build_with_pkg_config() {
    local shared static language compiler
    PKG_CONFIG_PATH=$(dirname "$(find "$1" -name rmcast.pc)")
    export PKG_CONFIG_PATH
    read -ra shared < <(pkg-config --cflags --libs rmcast)
    read -ra static < <(pkg-config --cflags --libs --static rmcast)
    for language in c cpp; do
        [[ $language == c ]] && compiler=("${CC:-cc}" -std=c99) || compiler=(c++ -std=c++11)
        compiler+=(-Wall -Wextra -Wpedantic -Werror "consumer/hello.$language")
        "${compiler[@]}" -o "bin/pkg_shared_$language" "${shared[@]}" \
            -Wl,-rpath,"$(pkg-config --variable=libdir rmcast)"
        "${compiler[@]}" -o "bin/pkg_static_$language" "${static[@]/#-lrmcast/-l:librmcast.a}"
    done
}

# without_other_plugin PROGRAM: the dynamic linker's search for the plug-in ends at an empty file,
# before it reaches the system's folders.
without_other_plugin() {
    mkdir -p empty
    touch empty/librmcast-fabric.so.1
    LD_LIBRARY_PATH=$scratch/empty${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} timeout 60 "$1"
}

# run_hello RMCAST PROGRAM...: each program runs as the README says, and is linked as its name says.
run_hello() {
    local program uses
    for program in "${@:2}"; do
        [[ $(timeout 60 "$1" run -n 2 -- "$program") == $'heard: hello\nheard: hello' ]]
        uses=$(readelf --dynamic "$program" | grep -c 'NEEDED.*\[librmcast\.so\.1\]' || true)
        [[ $program == *_shared_* && $uses == 1 || $program == *_static_* && $uses == 0 ]]
    done
}

# consume PREFIX: all eight ways to use an installed copy.
consume() {
    build_with_pkg_config "$1"
    build_with_cmake -DCMAKE_PREFIX_PATH="$1"
    run_hello "$1/bin/rmcast" bin/{pkg,cmake}_{shared,static}_{c,cpp}
}
