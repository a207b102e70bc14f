# The Debian and Ubuntu packages that the project needs, and a way to install them.
# shellcheck shell=bash disable=SC2034 # the lists are for the script that sources this

build_packages=(gcc libc6-dev binutils cmake ninja-build pkg-config
    libevent-dev libjansson-dev libssl-dev libmsgpack-dev libfabric-dev libpmix-dev)
[[ $(uname -m) != x86_64 ]] || build_packages+=(libipsec-mb-dev)
package_packages=(python3 python3-dev python3-cffi python3-cbor2 lowdown dpkg-dev file)
test_packages=("${package_packages[@]}" g++ clang git mandoc bsdutils
    libcriterion-dev python3-pip python3-setuptools python3-wheel abigail-tools
    iproute2 nftables spin tshark)
launcher_packages=(openmpi-bin libopenmpi-dev mpich libmpich-dev slurmctld slurmd slurm-client)
lint_packages=(clang libclang-rt-dev clang-format clang-tidy shellcheck flake8 mypy)
aarch64_packages=(gcc-aarch64-linux-gnu qemu-user)
guest_packages=(qemu-system-x86 busybox-static cpio kmod ibverbs-providers)
fuzz_packages=(clang libclang-rt-dev)

# Installs those of the named packages that are missing.
install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "dev: this is not Debian or Ubuntu; assuming the equivalents of: $*" >&2
        return
    fi

    local package missing=() as_root=()
    for package; do
        dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0

    echo "dev: installing ${missing[*]}" >&2
    ((EUID == 0)) || as_root=(sudo)
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive
        apt-get -qq -o DPkg::Lock::Timeout=120)
    if ! { "${apt[@]}" update && "${apt[@]}" install --no-install-recommends "${missing[@]}"; } >&2
    then
        echo "dev: cannot install packages. As root, run: apt-get install ${missing[*]}" >&2
        exit 1
    fi
}

# unpack_packages FOLDER ARCHITECTURE PACKAGE... unpacks packages into FOLDER, unless it exists,
# and installs nothing. For a foreign architecture it brings their dependencies too.
unpack_packages() {
    local folder=$1 architecture=$2 work=$1.partial deb
    [[ -d $folder ]] && return
    echo "dev: unpacking ${*:3} into $folder" >&2
    rm -rf "$work"
    mkdir -p "$work"/{lists,archives}/partial "$work/root"
    touch "$work/status"

    local apt=(apt-get -qq -o APT::Sandbox::User=root)
    if [[ $architecture == "$(dpkg --print-architecture)" ]]; then
        (cd "$work/archives" && "${apt[@]}" download "${@:3}")
    else
        apt+=(-o "APT::Architecture=$architecture" -o "APT::Architectures::=$architecture"
            -o "Dir::State=$work" -o "Dir::State::status=$work/status" -o "Dir::Cache=$work"
            -o Acquire::Languages=none)
        "${apt[@]}" update && "${apt[@]}" install --download-only --no-install-recommends "${@:3}"
    fi >&2 || return
    for deb in "$work"/archives/*.deb; do
        dpkg --extract "$deb" "$work/root" || return
    done
    mv "$work/root" "$folder"
    rm -r "$work"
}
