#!/usr/bin/env bash
# The plug-in is found from an installed, then moved, copy, and its absence is explained.
# shellcheck source=tests/package/consume.sh
source "$1/tests/package/consume.sh"

cmake --install "$build_dir" --prefix "$scratch/installed" >/dev/null
mv installed prefix
export RMCAST_CONFIG=$scratch/job.json
echo '{"hosts": "127.0.0.1", "security": "none", "transports": ["fabric"],
       "udp": {"multicast": "off"}}' >job.json

# This program only starts a node.
cp consumer/main.c consumer/hello.c
build_with_pkg_config "$scratch/prefix"
build_with_cmake -DCMAKE_PREFIX_PATH="$scratch/prefix"

# loads_plugin PROGRAM FOLDER
loads_plugin() {
    LD_DEBUG=libs "$1" 2>trace
    grep "calling init: $(realpath "$2")/.*librmcast-fabric.so.1" trace
}
for program in bin/{cmake_shared,cmake_static,pkg_static}_c; do
    loads_plugin "$program" prefix
done

mv "$(find prefix -name librmcast-fabric.so.1)" bin
loads_plugin bin/pkg_static_c bin
if without_other_plugin bin/cmake_shared_c 2>message; then
    exit 1
fi
grep 'librmcast-fabric.so.1.*available transports: shm, udp' message
