//! What `check` knows about the kernel's files, which do not always read as they were written.

use std::path::Path;

pub const DRIVER_LINK: &str = "driver";
const DRIVER_OVERRIDE: &str = "driver_override";

/// Whether the kernel serves the file, so that a write acts on a device and stores nothing.
pub fn is_kernel_file(path: &str) -> bool {
    (["/sys", "/proc"].iter()).any(|folder| Path::new(path).starts_with(folder))
}

/// The bus's folder, if `path` is one of the commands that bind and unbind its devices.
pub fn bus_of_command(path: &str) -> Option<String> {
    match path.split('/').collect::<Vec<_>>()[..] {
        ["", "sys", "bus", bus, "drivers_probe"]
        | ["", "sys", "bus", bus, "drivers", _, "bind" | "unbind"] => {
            Some(format!("/sys/bus/{bus}"))
        }
        _ => None,
    }
}

/// Whether a file that holds `content` is write-only on a real node. A capture saves such a file
/// empty, while an attribute holds at least a line break.
pub fn stands_for_command(path: &str, content: &[u8]) -> bool {
    content.is_empty() && is_kernel_file(path) && !Path::new(path).ends_with(DRIVER_OVERRIDE)
}

/// The value in a file, as a driver would write it back.
pub fn value<'a>(path: &str, content: &'a [u8]) -> &'a [u8] {
    let content = content.trim_ascii_end();
    if !is_kernel_file(path) {
        return content;
    }
    if content == b"(null)" {
        return b"";
    }
    // A file with choices lists them all, and puts the one in force in brackets.
    let mut words = content.split(|byte| *byte == b' ');
    let chosen = words.find_map(|word| word.strip_prefix(b"[")?.strip_suffix(b"]"));
    chosen
        .filter(|_| !content.contains(&b'\n'))
        .unwrap_or(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_what_a_driver_would_write_back() {
        assert_eq!(value("/sys/a/driver_override", b"(null)\n"), b"");
        assert_eq!(value("/sys/a/scheduler", b"none [bfq] kyber\n"), b"bfq");
        assert_eq!(value("/sys/a/table", b"a [b] c\nd\n"), b"a [b] c\nd");
        assert_eq!(value("/system/a", b"[section]\n"), b"[section]");
    }
}
