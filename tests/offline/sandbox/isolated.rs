//! Tests that mount file systems or use up file descriptors. Each runs in a process and a mount
//! namespace of its own.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use super::cage::{Cage, assert_all_say, assert_says, module};
use crate::support::host::succeed;

/// Runs the calling test again in isolation, where this calls `test`.
fn in_isolation(test: impl FnOnce()) {
    const INSIDE: &str = "WASDRA_TEST_ISOLATED";
    if std::env::var_os(INSIDE).is_some() {
        return test();
    }
    // The guest is built out here, by the real user.
    module("misbehave");
    let mut again = Command::new("unshare");
    again.args(["--map-root-user", "--mount"]).env(INSIDE, "1");
    again.arg(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]);
    assert_says(succeed(&mut again), " 1 passed");
}

#[test]
fn remove_crosses_no_mount() {
    in_isolation(|| {
        let cage = Cage::new();
        let deep = format!("/data/deep/{}", "d/".repeat(32));
        let mounts = [
            ("/ungranted/a", "/data/top"),
            ("/ungranted/b", "/data/claim/below"),
            ("/ungranted/c", &deep),
            ("/ungranted/d/kept", "/data/file/kept"),
        ];
        for name in ["a", "b", "c", "d"] {
            cage.file(&format!("/ungranted/{name}/kept"), "precious");
        }
        cage.dir("/data/top")
            .dir("/data/claim/below")
            .dir(&deep)
            .file("/data/file/kept", "")
            .dir("/data/disk");
        for (source, target) in mounts {
            succeed(
                Command::new("mount")
                    .arg("--bind")
                    .args([source, target].map(|path| cage.real(path))),
            );
        }
        succeed(
            Command::new("mount")
                .args(["-t", "tmpfs", "tmpfs"])
                .arg(cage.real("/data/disk")),
        );
        cage.file("/data/disk/kept", "precious");

        let steps = ["top", "claim", "deep", "file", "disk"]
            .map(|name| json!({"remove": format!("/data/{name}")}));
        assert_all_say(
            &cage.try_steps(json!({"write": ["/data"]}), steps),
            5,
            "is a mount point",
        );
        for folder in [
            "/ungranted/a",
            "/ungranted/b",
            "/ungranted/c",
            "/ungranted/d",
            "/data/disk",
        ] {
            assert_eq!(
                fs::read_to_string(cage.real(folder).join("kept")).unwrap(),
                "precious"
            );
        }
        for target in mounts
            .map(|(_, target)| target)
            .into_iter()
            .chain(["/data/disk"])
        {
            succeed(Command::new("umount").arg(cage.real(target)));
        }
    });
}

#[test]
fn a_lack_of_file_descriptors_is_never_taken_for_an_answer() {
    in_isolation(|| {
        let cage = Cage::new();
        // Each of these takes several descriptors to resolve.
        cage.file("/run/cdi/spec", "secret")
            .link("/var/run", "../run")
            .file("/run/data/id", "7")
            .link("/a/b/c/d/e/f/g/link", "/run/data");
        let program = "/a/b/c/d/e/f/g/link/setup";
        let hooks = json!([{"path": program}]);
        let reader = cage.guest(json!({
            "grants": {"read": ["/run"]},
            "prepare": [{"try": {"read": "/run/cdi/spec"}}, {"try": {"read": "/a/b/c/d/e/f/g/link/id"}}],
        }));
        let with_hook = cage.guest(
            json!({"grants": {"write": ["/run/data"], "hooks": hooks}, "edits": {"hooks": hooks}}),
        );
        cage.prepare_with(&reader).unwrap();

        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(128),
                ..getrlimit(Resource::Nofile)
            },
        )
        .unwrap();
        let mut taken: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        let is_failure = |text: &str| text.contains("Too many open files");
        let mut outcomes = Vec::new();
        for _ in 0..16 {
            let env = cage.prepare_with(&reader).unwrap().edits.env.into_iter();
            let outputs: Vec<_> = env
                .filter(|(name, _)| name.starts_with("OUTPUT_"))
                .map(|(_, text)| text)
                .collect();
            assert!(
                is_failure(&outputs[0]) || outputs[0].starts_with("denied: "),
                "{outputs:?}"
            );
            assert!(is_failure(&outputs[1]) || outputs[1] == "7", "{outputs:?}");
            let refusal = cage.prepare_with(&with_hook).unwrap_err().message;
            assert!(
                is_failure(&refusal) || refusal.contains("could be replaced"),
                "{refusal}"
            );
            outcomes.push(outputs[1] == "7");
            taken.pop();
        }
        assert!(
            outcomes.contains(&true) && outcomes.contains(&false),
            "{outcomes:?}"
        );
    });
}
