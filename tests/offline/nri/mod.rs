//! CPUs and links against a fake container runtime. tests/node has a real one.

mod chart;
mod check;
mod cpus;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

/// Gives a made-up tree four CPUs on two NUMA nodes, and the links `lent0` and `eth0`. The second has
/// the default route.
pub fn add_hardware(root: &Path) {
    let write = |path: &str, text: &str| {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), text).unwrap();
    };
    write("sys/devices/system/cpu/online", "0-3\n");
    write("sys/devices/system/node/node0/cpulist", "0-1\n");
    write("sys/devices/system/node/node1/cpulist", "2-3\n");
    write(
        "proc/net/route",
        "eth0 00000000 010200C0 0003 0 0 0 00000000\n",
    );
    fs::create_dir_all(root.join("sys/class/net")).unwrap();
    for link in ["lent0", "eth0"] {
        write(
            &format!("sys/devices/virtual/net/{link}/address"),
            "02:00:00:00:00:01\n",
        );
        symlink(
            format!("../../devices/virtual/net/{link}"),
            root.join("sys/class/net").join(link),
        )
        .unwrap();
    }
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug, E: std::fmt::Display>(result: Result<T, E>, part: &str) {
    let error = format!("{:#}", result.unwrap_err());
    assert!(error.contains(part), "{part:?} is not in: {error}");
}
