//! File systems that hang, fill up, are replaced or lose power.
//!
//! These tests need root but no cluster, so they use the offline tests' made-up node.

mod power_cut;
mod sockets;
mod trouble;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::host::succeed;

/// Runs the calling test again in a process with its own mounts, which all go when that ends.
fn in_private_mounts(test: impl FnOnce()) {
    const INSIDE: &str = "WASDRA_TEST_HAS_PRIVATE_MOUNTS";
    if std::env::var_os(INSIDE).is_some() {
        return test();
    }
    assert!(rustix::process::geteuid().is_root(), "this test needs root");
    let mut again = Command::new("unshare");
    again.args(["--mount", "--propagation", "private"]);
    again.arg(std::env::current_exe().unwrap()).env(INSIDE, "1");
    again.args([
        "--exact",
        "--show-output",
        std::thread::current().name().unwrap(),
    ]);
    let printed = succeed(&mut again);
    assert!(printed.contains("1 passed"), "{printed}");
    print!("{printed}");
}

/// A mount that lasts until it is dropped.
struct Mount {
    target: PathBuf,
    /// Closing it fails every request that waits on a FUSE mount.
    fuse: Option<File>,
}

impl Mount {
    fn new(options: &[&str], source: impl AsRef<Path>, target: &Path) -> Self {
        fs::create_dir_all(target).unwrap();
        succeed(
            Command::new("mount")
                .args(options)
                .arg(source.as_ref())
                .arg(target),
        );
        Self {
            target: target.into(),
            fuse: None,
        }
    }

    /// A FUSE mount whose server never answers, which blocks as a lost NFS server does.
    fn hung(target: &Path) -> Self {
        let fuse = File::options()
            .read(true)
            .write(true)
            .open("/dev/fuse")
            .unwrap();
        let mut mount = Command::new("mount");
        mount.args([
            "--internal-only",
            "--no-canonicalize",
            "--no-mtab",
            "--types",
            "fuse",
        ]);
        mount.args([
            "--options",
            "fd=0,rootmode=40000,user_id=0,group_id=0",
            "hung",
        ]);
        succeed(mount.arg(target).stdin(fuse.try_clone().unwrap()));
        Self {
            target: target.into(),
            fuse: Some(fuse),
        }
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        drop(self.fuse.take());
        let mut umount = Command::new("umount");
        umount
            .args(["--lazy", "--no-canonicalize"])
            .arg(&self.target)
            .status()
            .ok();
    }
}
