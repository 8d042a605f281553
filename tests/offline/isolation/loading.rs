//! Modules that take long to pull or to compile.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, slice, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::drivers::{SUBJECT, bystander};
use crate::support::host::{Host, Node, wait_for, wait_until};

#[test]
fn a_slow_pull_delays_no_start_and_no_reload_and_a_newer_config_cancels_it() {
    let (node, registry) = (Node::start(), SlowRegistry::start());
    let slow = json!({"module": format!("oci://{}/slow:1", registry.address), "name": SUBJECT});
    node.configure(&[slow.clone(), bystander(1)]);
    let host = node.spawn_configured(&[]);
    wait_until("the pull to begin", || registry.pulls() == 1);

    node.assert_bystander_is_served(&host, slice::from_ref(&slow));
    wait_until("one pull to be under way", || registry.pulls() == 1);

    node.configure(&[bystander(1)]);
    wait_until("the pull to be cancelled", || registry.pulls() == 0);
}

/// The test pauses the compiler, which makes it slow without costing any CPU time.
#[test]
fn a_slow_compile_delays_no_other_compile_and_no_reload_and_a_newer_config_cancels_it() {
    let node = Node::start();
    let host = node.run_drivers(&[], &["--cache-dir", "empty-cache"]);
    let module = fs::read(wasdra_harness::test_guest("misbehave")).unwrap();
    // A custom section named "x" makes it another module than the bystander's.
    let module = node.write("slow.wasm", [&module[..], b"\0\x02\x01x"].concat());
    let slow = json!({"module": module, "name": SUBJECT});
    node.configure(slice::from_ref(&slow));
    let compiler = Paused::new(&host, wait_for("the compiler", || compilers(&host).pop()));

    node.configure(&[slow.clone(), bystander(1)]);
    node.assert_bystander_is_served(&host, slice::from_ref(&slow));
    assert!(
        compiler.is_alive(),
        "an entry that did not change is compiled only once"
    );

    node.configure(&[bystander(1)]);
    wait_until("the compiler to be ended", || !compiler.is_alive());
}

/// The host's child processes that have begun to run the compiler, and have not ended.
fn compilers(host: &Host) -> Vec<i32> {
    let children = host.of_each_thread("children").join(" ");
    let is_compiler = |pid: &&str| {
        fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| line.contains("compile-module"))
    };
    let pids = children.split_whitespace().filter(is_compiler);
    pids.map(|pid| pid.parse().unwrap()).collect()
}

/// A paused compiler. It would outlive a failed test, so dropping this ends it.
struct Paused<'a>(&'a Host, i32);

impl<'a> Paused<'a> {
    fn new(host: &'a Host, pid: i32) -> Self {
        kill_process(Pid::from_raw(pid).unwrap(), Signal::STOP).unwrap();
        Self(host, pid)
    }

    fn is_alive(&self) -> bool {
        compilers(self.0).contains(&self.1)
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        if self.is_alive() {
            kill_process(Pid::from_raw(self.1).unwrap(), Signal::KILL).ok();
        }
    }
}

/// A registry that sends each manifest a byte at a time, and so is never silent and never done.
struct SlowRegistry {
    address: String,
    pulls: Arc<AtomicUsize>,
}

impl SlowRegistry {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry = Self {
            address: listener.local_addr().unwrap().to_string(),
            pulls: Arc::default(),
        };
        let pulls = registry.pulls.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let pulls = pulls.clone();
                thread::spawn(move || Self::answer(stream, &pulls));
            }
        });
        registry
    }

    fn answer(mut stream: TcpStream, pulls: &AtomicUsize) -> io::Result<()> {
        let mut request = [0; 4096];
        let length = stream.read(&mut request)?;
        if !String::from_utf8_lossy(&request[..length]).contains("/manifests/") {
            return stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n");
        }
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n")?;
        pulls.fetch_add(1, Ordering::SeqCst);
        while stream.write_all(b" ").is_ok() {
            thread::sleep(Duration::from_millis(100));
        }
        pulls.fetch_sub(1, Ordering::SeqCst);
        Ok(())
    }

    /// How many pulls are under way.
    fn pulls(&self) -> usize {
        self.pulls.load(Ordering::SeqCst)
    }
}
