#!/bin/sh
# Assemble a lab host's filesystem inside its new namespaces, then become its process 1.
# Usage: boot.sh NAME OVERLAY_OPTIONS [tmpfs SIZE PATH | bind SOURCE PATH | robind SOURCE PATH]...
# The working directory is the host's folder, in which `lab` holds init and the SSH keys.
set -eu
hostname "$1"
mount -n -t overlay -o "$2" overlay root
shift 2
cd root

mkdir -p sys/devices/system/cpu sys/bus/pci/devices var/lib/lab/proc-driver var/lib/lab/dev
mount -n -t proc proc proc
# These two reach the real kernel.
mount -n -o bind,ro proc/sys proc/sys
[ ! -e proc/sysrq-trigger ] || mount -n --bind /dev/null proc/sysrq-trigger
mount -n --bind var/lib/lab/proc-driver proc/driver
mount -n -o bind,ro /sys/devices/system/cpu sys/devices/system/cpu

mount -n -t tmpfs -o mode=755 tmpfs dev
mount -n -t tmpfs -o mode=755 tmpfs run
mkdir dev/pts run/sshd run/lab
mkdir -m 1777 dev/shm run/lock
for node in null zero full random urandom tty; do
    : >"dev/$node"
    mount -n --bind "/dev/$node" "dev/$node"
done
mount -n -t devpts -o newinstance,ptmxmode=666,gid=5 devpts dev/pts
ln -s pts/ptmx /proc/self/fd dev/
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
cp -a var/lib/lab/dev/. dev/
mount -n -o bind,ro ../lab/ run/lab

if [ -n "${BINFMT:-}" ]; then
    # In this host's own user namespace the table is its own too (Linux 6.7), or the mount fails.
    mkdir run/binfmt
    mount -n -t binfmt_misc binfmt_misc run/binfmt
    printf %s "$BINFMT" >run/binfmt/register
    printf %s "$CPUINFO" >run/cpuinfo
    mount -n --bind run/cpuinfo proc/cpuinfo
fi

while [ $# -gt 0 ]; do
    # Inside the chroot, so that a link in the host cannot point the path at this machine.
    if [ "$1" = tmpfs ] || [ -d "$2" ]; then
        chroot . mkdir -p "$3"
    else
        chroot . mkdir -p "$(dirname "$3")"
        chroot . touch -a "$3"
    fi
    target=.$(chroot . realpath "$3")
    case $1 in
    tmpfs) mount -n -t tmpfs -o "size=$2,mode=$(stat -c %a "$target")" tmpfs "$target" ;;
    bind) mount -n --bind "$2" "$target" ;;
    robind) mount -n -o bind,ro "$2" "$target" ;;
    esac
    shift 3
done

[ -z "${OFFLINE:-}" ] || ip link set lo up
[ ! -e var/lib/lab/control-group ] || echo 0 >"$(cat var/lib/lab/control-group)/cgroup.procs"
# Stacks the old root on the new one, to be dropped at once.
pivot_root . .
umount -n -l .
cd /
set -- env -i /run/lab/init /usr/sbin/sshd -i -e -f /run/lab/sshd_config
[ -e /var/lib/lab/control-group ] || exec "$@"

# For systemd.py. systemd would mount the real /sys if nothing were mounted there.
mkdir -p /sys/fs/cgroup
mount -n --bind /sys /sys
exec 3<&0
{ "$@" <&3; kill -s RTMIN+14 1; } & # the signal powers the host off
exec 3<&- </dev/null >/dev/null
without=-sys_module,-sys_time,-sys_boot,-sys_rawio,-net_admin,-mknod,-audit_control,-syslog
exec unshare --cgroup sh -ec "mount -n -t cgroup2 cgroup2 /sys/fs/cgroup
    exec setpriv --bounding-set=$without env -i container=lab /lib/systemd/systemd"
