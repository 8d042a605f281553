#!/usr/bin/env bash
# Holds the namespaces of one test cluster. Usage: namespaces.sh STEP FOLDER [ARGUMENT...]
#
# Standard input is a pipe from the test. When it closes, for whatever reason, the first process of
# the PID namespace ends, the kernel ends all the others, and `keep` removes what is left.
set -euo pipefail
step=$1 folder=$2
shift 2

# Prints the folder for this cluster's cgroup in each hierarchy.
cgroup_folders() {
  local name=${folder##*/} controllers path hierarchy
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    # A version 2 cgroup that holds processes, as ours does, cannot hand controllers down.
    echo "/sys/fs/cgroup/$name"
    return
  fi
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    hierarchy=/sys/fs/cgroup/${controllers:-unified}
    # A container may see its own cgroup as the root.
    [[ -d $hierarchy$path ]] || path=/
    if [[ -d $hierarchy ]]; then echo "$hierarchy${path%/}/$name"; fi
  done </proc/self/cgroup
}

make_cgroup() {
  mkdir "$1"
  if [[ -e $1/cpuset.cpus && ! -e $1/cgroup.controllers ]]; then
    cat "$1/../cpuset.cpus" >"$1/cpuset.cpus"
    cat "$1/../cpuset.mems" >"$1/cpuset.mems"
  fi
}

join_cgroups() {
  local group
  while read -r group; do echo 0 >"$group$1/cgroup.procs"; done <"$folder/cgroups"
}

clean_up() {
  local group
  while read -r group; do
    for _ in {1..100}; do
      if [[ ! -d $group ]] || find "$group" -depth -type d -delete; then break; fi
      sleep 0.1
    done
  done <"$folder/cgroups"
  rm -rf --one-file-system "$folder"
}

# Gives a node its own name and its own copy of every folder that its programs write.
become_node() {
  local name=$1 address=$2
  mount -t tmpfs -o mode=755 tmpfs /run
  mkdir -p /run/etc/{upper,work} "$folder/$name"/{lib/containerd,log}
  mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work overlay /etc
  mount --bind "$folder/$name/lib" /var/lib
  mount --bind "$folder/$name/log" /var/log
  mount -t tmpfs tmpfs /var/lib/containerd
  mount --make-rshared /
  busybox hostname "$name"
  busybox ip address add "$address/32" dev lo
  touch "$folder/$name/ready"
}

# The kubelet sets these for the whole machine unless they already have its values.
cover_sysctls() {
  local path value
  while read -r path value; do
    echo "$value" >"$folder/sysctl-${path##*/}"
    mount --bind "$folder/sysctl-${path##*/}" "/proc/sys/$path"
  done <<'END'
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
END
}

# sysfs shows the links of the network namespace in which it was mounted.
show_own_links() {
  local path
  mkdir "$folder/sys"
  mount -t sysfs -o ro sysfs "$folder/sys"
  for path in class/net devices/virtual/net; do mount --bind "$folder/sys/$path" "/sys/$path"; done
  umount "$folder/sys"
}

case $step in
keep)
  trap '' HUP INT TERM
  cgroup_folders >"$folder/cgroups"
  trap clean_up EXIT
  while read -r group; do
    make_cgroup "$group"
    make_cgroup "$group/system"
  done <"$folder/cgroups"
  unshare --mount --net --pid --uts --fork --kill-child bash "$0" confine "$folder" "$@"
  ;;
confine)
  join_cgroups ""
  exec unshare --cgroup bash "$0" init "$folder" "$@"
  ;;
init)
  join_cgroups /system
  mount -t proc proc /proc
  # Mounted anew, each hierarchy starts at this cluster's cgroup, so pods get theirs below it.
  hierarchies=$(findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS)
  while read -r target type options; do
    umount --lazy "$target"
    mount -t "$type" -o "$options" "$type" "$target"
  done <<<"$hierarchies"
  cover_sysctls
  show_own_links
  busybox ip link set lo up
  echo 1 >/proc/sys/net/ipv4/ip_forward
  # With no kube-proxy, the API server itself answers at its service's address.
  busybox ip address add "$3/32" dev lo
  become_node "$1" "$2"
  # The shell reaps orphans while it waits.
  cat >/dev/null
  ;;
node)
  become_node "$@"
  exec sleep infinity
  ;;
join)
  join_cgroups /system
  exec "$@"
  ;;
esac
