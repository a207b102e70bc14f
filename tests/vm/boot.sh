#!/usr/bin/env bash
# Runs a command as root in a throwaway qemu guest, and exits with its status.
#
#   tests/vm/boot.sh KERNEL FOLDER... -- COMMAND...
#
# KERNEL holds an unpacked Debian kernel package. The guest reads this host's /usr, /etc and each
# FOLDER under the same paths, and can write to none of them. It has no network card: its eth0 is a
# dummy interface, with the Soft-RoCE device rxe0 on it. Its sysctls are the kernel's defaults.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin

kernel=$(realpath "$1")
shift
folders=(/usr /etc "$kernel")
while [[ $1 != -- ]]; do
    folders+=("$(realpath "$1")")
    shift
done
shift

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
initrd=$scratch/initrd
mkdir -p "$initrd"/{early,dev,proc,sys,run,tmp,root}
ln -s usr/{bin,sbin,lib,lib64} "$initrd"
cp "$(command -v busybox)" "$initrd/early"
cp "$(dirname "$0")/init.sh" "$initrd/init"

# The modules that it takes to mount the host's folders, in the order of loading.
[[ -e $kernel/lib ]] || ln -s usr/lib "$kernel/lib"
release=$(ls "$kernel/lib/modules")
[[ -f $kernel/lib/modules/$release/modules.dep ]] || depmod --basedir "$kernel" "$release"
mapfile -t modules < <(modprobe --dirname "$kernel" --set-version "$release" --show-depends \
    --all virtio_pci 9pnet_virtio 9p | awk '$1 == "insmod" && !listed[$2]++ { print $2 }')
cp "${modules[@]}" "$initrd/early"
printf '%s\n' "${modules[@]##*/}" >"$initrd/early/modules"

# The kernel calls this for each module that it needs later.
printf '#!/bin/sh\nexec /sbin/modprobe --dirname %q "$@"\n' "$kernel" >"$initrd/early/load"
printf '%q ' "$@" >"$initrd/early/command"
printf '%s\n' "${folders[@]}" >"$initrd/early/folders"
chmod +x "$initrd/init" "$initrd/early/load"
(cd "$initrd" && find . | cpio --quiet --create --format newc --owner 0:0) >"$scratch/initrd.cpio"

shares=()
for i in "${!folders[@]}"; do
    options=mount_tag=folder$i,readonly=on,security_model=none,multidevs=remap
    shares+=(-virtfs "local,path=${folders[i]//,/,,},$options")
done

# Emulation needs no rights on the host. On a busy host, a second processor makes the guest several
# times slower. The serial ports carry the kernel's log, the command's output and its status.
timeout --foreground "${GUEST_SECONDS:-1200}" qemu-system-x86_64 -accel tcg -smp 1 -m 3G \
    -cpu max,la57=off -nodefaults -nic none -display none -no-reboot "${shares[@]}" \
    -kernel "$kernel/boot/vmlinuz-$release" -initrd "$scratch/initrd.cpio" \
    -append 'console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 cryptomgr.notests' \
    -serial "file:$scratch/log" -serial stdio -serial "file:$scratch/status" </dev/null | cat || true

status=$(tr -dc 0-9 <"$scratch/status")
if [[ $status != 0 ]]; then
    echo "The guest's command ended with ${status:-no status}. The end of the kernel's log:"
    tail -n 30 "$scratch/log"
fi >&2
exit "${status:-1}"
