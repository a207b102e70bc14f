#!/usr/bin/env bash
# The Debian packages install, serve the README's program, and leave nothing behind when removed.
command -v dpkg-shlibdeps >/dev/null || exit 77
# shellcheck source=tests/package/consume.sh
source "$1/tests/package/consume.sh"

cpack --config "$build_dir/CPackConfig.cmake" -B debs >/dev/null
dpkg-deb --field debs/librmcast1_*.deb Depends | grep libjansson4 | grep -v libfabric
[[ $(dpkg-deb --info debs/librmcast1_*.deb triggers) == 'activate-noawait ldconfig' ]]
apt-get --simulate --quiet --allow-downgrades install ./debs/*.deb

# Their dependencies are this system's, as apt has just confirmed, and not this root's.
mkdir -p root/var/lib/dpkg
dpkg=(dpkg --root="$scratch/root" --log=/dev/null "--force-not-root,depends")
"${dpkg[@]}" --install debs/*.deb
[[ -f root/usr/share/doc/rmcast/copyright && -f root/usr/share/man/man3/rmc_send.3.gz ]]
consume "$scratch/root/usr"
PYTHONPATH=root/usr/lib/python3/dist-packages root/usr/bin/rmcast run -n 2 -- \
    /usr/bin/python3 -B "$build_dir/tests/snippets/python/a-first-program-1.py"

"${dpkg[@]}" --purge rmcast python3-rmcast librmcast-dev librmcast-fabric1 librmcast1
[[ ! -e root/usr ]]
