//! A fault's lifetime does not depend on the wall clock.

use std::process::Command;

use wasdra_harness::command::CommandExt;

use crate::support::host::{Node, wait_until};

/// A library that stops the wall clock, in January 2030, for the one process that preloads it.
const STOPPED_CLOCK: &str = r#"
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (clock != CLOCK_REALTIME) {
        return syscall(SYS_clock_gettime, clock, time);
    }
    *time = (struct timespec){.tv_sec = 1893456000};
    return 0;
}
"#;

#[test]
#[cfg_attr(
    not(all(target_os = "linux", target_env = "gnu")),
    ignore = "it needs LD_PRELOAD"
)]
fn a_rule_expires_while_the_wall_clock_stands_still() {
    let node = Node::start();
    let (source, library) = (node.write("clock.c", STOPPED_CLOCK), node.path("clock.so"));
    let mut compile = Command::new("cc");
    compile
        .args(["-shared", "-fPIC", &source, "-o"])
        .arg(&library)
        .run()
        .unwrap();
    let mut command = node.command(&["--module", "builtin:sim", "--allow-faults"]);
    command.env("LD_PRELOAD", library);
    let mut host = node.spawn_command(command);
    host.wait_serving();
    let journal = host.json(&["calls", "--wait", "--timeout", "90s"]);
    assert_eq!(journal["calls"][0]["time"], "2030-01-01T00:00:00.000Z");

    host.cli(&["fault", "add", "prepare", "--error", "no", "--for", "200ms"]);

    wait_until("the rule has expired", || {
        host.json(&["fault", "list"])["faults"][0]["state"] == "expired"
    });
}
