use wasdra_sdk::prelude::*;
use wasdra_sdk::testing::{FakeNode, TestHost};

use crate::Features;

fn discover(settings: Value) -> Inventory {
    let host = TestHost::<Features>::new(settings).unwrap();
    host.discover().unwrap()
}

fn labels(settings: Value) -> Vec<String> {
    let line = |(name, value): &(String, String)| {
        let name = name.strip_prefix("feature.node.kubernetes.io/").unwrap();
        format!("{name}={value}")
    };
    discover(settings).labels.iter().map(line).collect()
}

#[test]
fn a_two_socket_gpu_server_gets_node_feature_discoverys_names() {
    let tree = FakeNode::new();
    let cpu = |flags| {
        format!(
            "vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 143\nmodel name\t: X\nflags\t\t: {flags}\nvmx flags\t: ept\n\n"
        )
    };
    let cpus = cpu("fpu aes avx512_vnni amx_tile") + &cpu("fpu aes avx512_vnni");
    tree.file("/proc/cpuinfo", cpus)
        .file("/proc/sys/kernel/osrelease", "6.1.0-18+rpt+\n")
        .file(
            "/usr/lib/os-release",
            "# ID=no\nID=ubuntu\nVERSION_ID=\"24.04\"\nID_LIKE=debian\n",
        )
        .symlink("/etc/os-release", "../usr/lib/os-release")
        .dir("/sys/devices/system/node/node0")
        .dir("/sys/devices/system/node/node1")
        .file("/sys/devices/system/node/online", "0-1\n");
    for (address, class) in [("0000:00:01.0", "0x030200"), ("0000:00:02.0", "0x060400")] {
        let folder = format!("devices/pci0000:00/{address}");
        tree.file(format!("/sys/{folder}/class"), class)
            .file(format!("/sys/{folder}/vendor"), "0x10de\n")
            .symlink(
                format!("/sys/bus/pci/devices/{address}"),
                format!("../../../{folder}"),
            );
    }
    let expected = [
        "cpu-cpuid.AESNI=true",
        "cpu-cpuid.AVX512VNNI=true",
        "cpu-model.family=6",
        "cpu-model.id=143",
        "cpu-model.vendor_id=Intel",
        "kernel-version.full=6.1.0-18_rpt",
        "kernel-version.major=6",
        "kernel-version.minor=1",
        "kernel-version.revision=0",
        "memory-numa=true",
        "memory-numa.node_count=2",
        "pci-0302_10de.present=true",
        "system-os_release.ID=ubuntu",
        "system-os_release.VERSION_ID=24.04",
        "system-os_release.VERSION_ID.major=24",
        "system-os_release.VERSION_ID.minor=04",
    ];
    assert_eq!(labels(json!({})), expected);
    let bridges = json!({"sources": ["pci"], "pciClasses": ["0x06"]});
    assert_eq!(labels(bridges), ["pci-0604_10de.present=true"]);
}

#[test]
fn arm_flags_keep_their_own_names() {
    FakeNode::new().file("/proc/cpuinfo", "Features\t: fp aes sve2\n");
    let expected = ["cpu-cpuid.AES=true", "cpu-cpuid.SVE2=true"];
    assert_eq!(labels(json!({"sources": ["cpu"]})), expected);
    let chosen = json!({"sources": ["cpu"], "cpuFlags": ["FP"]});
    assert_eq!(labels(chosen), ["cpu-cpuid.FP=true"]);
}

#[test]
fn a_source_that_cannot_be_read_is_a_note_and_costs_no_other() {
    FakeNode::new().file("/usr/lib/os-release", "ID=arch\n");
    let inventory = discover(json!({"sources": ["kernel", "os"], "prefix": "example.com"}));
    assert_eq!(
        inventory.labels,
        [("example.com/system-os_release.ID".into(), "arch".into())]
    );
    assert!(inventory.notes[0].contains("/proc/sys/kernel/osrelease"));
    assert!(inventory.pools.is_empty());
}

#[test]
fn it_asks_to_read_only_its_sources() {
    let host = TestHost::<Features>::new(json!({"sources": ["kernel"]})).unwrap();
    let expected = Grants::new().read("/proc/sys/kernel/osrelease");
    assert_eq!(
        host.description.grants,
        expected.label("feature.node.kubernetes.io/")
    );
}

#[test]
fn a_bad_setting_is_named() {
    for (settings, field) in [
        (json!({"prefix": "Example.com/"}), "prefix"),
        (json!({"prefix": ""}), "prefix"),
        (json!({"sources": ["gpu"]}), "sources[0]"),
        (json!({"pciClasses": [12, 3]}), "pciClasses[1]"),
        (json!({"rescanSeconds": 0}), "rescanSeconds"),
    ] {
        let error = TestHost::<Features>::new(settings).err().unwrap();
        assert_eq!(error.field.as_deref(), Some(field));
    }
}
