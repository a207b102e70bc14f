#!/early/busybox sh
# The guest's first process. boot.sh has put what it needs in /early.
# shellcheck shell=dash
set -e
/early/busybox --install -s /early
export PATH=/early HOME=/root

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir -m 1777 /dev/shm
ln -s /proc/self/fd /dev/fd
chmod 755 /
chmod 1777 /tmp

while read -r module; do insmod "/early/$module"; done </early/modules
i=0
while read -r folder; do
    mkdir -p "$folder"
    mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 "folder$i" "$folder"
    i=$((i + 1))
done </early/folders
echo /early/load >/proc/sys/kernel/modprobe

/early/load --all crc32_generic rdma_rxe rdma_ucm
ip link set lo up
ip link add eth0 type dummy
ip address add 10.88.0.1/24 dev eth0
ip link set eth0 multicast on up
/usr/bin/rdma link add rxe0 type rxe netdev eth0
chmod a+rw /dev/infiniband/*

# The tests' programs stay in the first network namespace, the only one where Soft-RoCE works.
export RMC_LAB_ISOLATED=yes RMC_LAB_RDMA_HOST=10.88.0.1
export RMC_LAB_RDMA_PACKETS=/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts

# The PID namespace ends whatever the command leaves running. Two things save seconds for each test:
# at fixed addresses, qemu translates a library once; and the verbs provider, which looks for GPU
# drivers among the kernel's symbols, is given none to read.
stty -opost </dev/ttyS1
{
    status=0
    PATH=/usr/bin:/usr/sbin /usr/bin/unshare --pid --fork --mount-proc /bin/sh -ec \
        'mount --bind /dev/null /proc/kallsyms; setarch --addr-no-randomize bash /early/command' \
        </dev/null 2>&1 || status=$?
    echo "$status" >/dev/ttyS2
} | cat >/dev/ttyS1
reboot -f
