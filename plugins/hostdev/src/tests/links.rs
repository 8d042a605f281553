use super::*;

#[test]
fn the_ordinary_links_in_dev_need_no_target() {
    for (link, node) in [
        ("block/8:0", "sda"),
        ("cdrom", "sr0"),
        ("char/226:128", "dri/renderD128"),
        ("disk/by-id/nvme-A", "nvme0n1"),
        ("disk/by-uuid/1234", "zd16"),
        ("dri/by-path/pci-0000:00:02.0-render", "dri/renderD128"),
        ("dvdrw1", "sr1"),
        ("gpiochip4", "gpiochip0"),
        ("input/by-id/usb-A-event-kbd", "input/event3"),
        ("mapper/data", "dm-0"),
        ("md/home", "md127"),
        ("ptp_kvm", "ptp0"),
        ("rbd/pool/image", "rbd0"),
        ("rtc", "rtc0"),
        ("sdb-volumes/data", "dm-2"),
        ("serial0", "ttyAMA0"),
        ("sgx/enclave", "sgx_enclave"),
        ("tape/by-id/scsi-A-nst", "nst0"),
        ("v4l/by-id/usb-A-video-index0", "video0"),
        ("virtio-ports/org.qemu.guest_agent.0", "vport1p1"),
        ("zvol/tank/vm", "zd0"),
    ] {
        let [link, node] = [link, node].map(|name| format!("/dev/{name}"));
        FakeNode::new()
            .char_device(&node, 240, 0)
            .symlink(&link, &node);
        let mut host = host(json!({"paths": [{"path": link}]}));
        assert_eq!(offered(&mut host), [format!("{node}:{link}")]);
    }
}

#[test]
fn the_ordinary_links_on_the_way_to_a_mount_need_no_target() {
    let card = "/sys/devices/pci0000:00/0000:00:02.0";
    let port = format!("{card}/infiniband/mlx5_0");
    FakeNode::new()
        .dir("/run/dbus")
        .symlink("/var/run", "../run")
        .dir("/usr/lib/firmware")
        .symlink("/lib", "usr/lib")
        .dir("/sys/devices/system/cpu/cpufreq/policy0")
        .symlink("/sys/devices/system/cpu/cpu0/cpufreq", "../cpufreq/policy0")
        .dir("/sys/fs/cgroup/cpu,cpuacct")
        .symlink("/sys/fs/cgroup/cpu", "cpu,cpuacct")
        .symlink(format!("{port}/device"), "../..")
        .symlink("/sys/class/infiniband/mlx5_0", &port)
        .symlink("/sys/bus/pci/devices/0000:00:02.0", card);
    for (path, source) in [
        ("/var/run/dbus", "/run/dbus"),
        ("/var/run/db*", "/run/dbus"),
        ("/lib/firmware", "/usr/lib/firmware"),
        (
            "/sys/devices/system/cpu/cpu0/cpufreq",
            "/sys/devices/system/cpu/cpufreq/policy0",
        ),
        ("/sys/fs/cgroup/cpu", "/sys/fs/cgroup/cpu,cpuacct"),
        ("/sys/class/infiniband", "/sys/class/infiniband"),
        ("/sys/class/infiniband/*", &port),
        ("/sys/class/infiniband/*/device", card),
        ("/sys/bus/pci/devices/0000:00:02.0", card),
    ] {
        let mut host = host(json!({"paths": [{"path": path, "type": "Mount"}]}));
        let edits = host
            .prepare(&Claim::of(devices(&host)))
            .unwrap()
            .all_edits();
        let sources: Vec<_> = edits.mounts.iter().map(|mount| &mount.path).collect();
        assert_eq!(sources, [source], "{path}");
    }
}

#[test]
fn what_no_container_could_use_is_left_out_with_a_note() {
    FakeNode::new()
        .char_device("/dev/kvm", 10, 232)
        .dir("/dev/snd");
    for (path, words) in [
        (
            json!({"path": "/dev/kvm", "type": "Mount"}),
            "use type Device",
        ),
        (json!({"path": "/dev/snd"}), "a folder without device nodes"),
    ] {
        let inventory = host(json!({"paths": [path]})).discover().unwrap();
        assert_eq!(inventory.devices().count(), 0);
        assert!(inventory.notes[0].ends_with(words), "{:?}", inventory.notes);
    }
}
