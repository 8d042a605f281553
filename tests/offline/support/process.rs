//! What the kernel says of a running host.

use std::fs;

use super::host::Host;

impl Host {
    /// A number from a file of `/proc/PID`, such as `Threads` from `status`.
    pub fn kernel_count(&self, file: &str, key: &str) -> usize {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.pid())).unwrap();
        let mut lines = text.lines().filter_map(|line| line.split_once(':'));
        let (_, value) = lines.find(|(name, _)| *name == key).unwrap();
        value.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// The text of one file of `/proc/PID/task/*`, for each thread.
    pub fn of_each_thread(&self, file: &str) -> Vec<String> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        // A thread may end before it is read.
        let read = |thread: fs::DirEntry| fs::read_to_string(thread.path().join(file)).ok();
        threads.flatten().filter_map(read).collect()
    }
}
