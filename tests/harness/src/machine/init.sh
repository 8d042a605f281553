#!/busybox sh
# shellcheck shell=sh
# The emulated machine's first process. If a step fails, the kernel panics and QEMU ends.
set -eu
/busybox mkdir -p /bin /machine
/busybox --install -s /bin
export PATH=/bin

for module in /*.ko; do
  insmod "$module"
done
ip link set lo up

share() { mount -t 9p -o "trans=virtio,msize=512000,$3" "$1" "$2"; }
share outside /machine ro,cache=loose
mount -t proc none /machine/proc
mount -t sysfs none /machine/sys
mount -t devtmpfs none /machine/dev
mount -t tmpfs none /machine/tmp
mount -t tmpfs none /machine/run
mkdir /machine/run/shared /machine/run/outside
mount -o bind /machine /machine/run/outside
share shared /machine/run/shared rw

cd /machine/run/shared
status=0
PATH=/bin:/usr/bin:/usr/sbin chroot /machine /bin/sh /run/shared/script >output 2>&1 || status=$?
echo "$status" >status
poweroff -f
