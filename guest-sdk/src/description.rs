use std::collections::BTreeMap;

use serde_json::Value;

/// What a guest says of itself.
///
/// ```
/// # use wasdra_sdk::prelude::*;
/// let description = Description::new()
///     .driver_name("scratch.example.com")
///     .grants(Grants::new().write("/var/lib/scratch").writable_mount("/var/lib/scratch/*"))
///     .needs_unprepare();
/// assert_eq!(description.grants.write, ["/var/lib/scratch"]);
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    /// The guest's name, if not that of its crate.
    pub name: Option<String>,
    /// The driver name that the guest suggests.
    pub driver_name: Option<String>,
    /// What the guest asks to be allowed.
    pub grants: Grants,
    /// Whether `prepare` does something that must be undone.
    pub needs_unprepare: bool,
    /// Whether no two `prepare` or `unprepare` calls may overlap.
    pub one_at_a_time: bool,
}

impl Description {
    /// A guest with its crate's name and version, which asks for nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the crate's name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Suggests a driver name. The operator has the last word.
    pub fn driver_name(mut self, name: impl Into<String>) -> Self {
        self.driver_name = Some(name.into());
        self
    }

    /// Asks for grants. The guest is refused at load until it has them all.
    pub fn grants(mut self, grants: Grants) -> Self {
        self.grants = grants;
        self
    }

    /// Says that `prepare` must be undone. This rules out the device plugin API, which never
    /// releases a device.
    pub fn needs_unprepare(mut self) -> Self {
        self.needs_unprepare = true;
        self
    }

    /// Keeps all `prepare` and `unprepare` calls apart, not only those that share a device.
    pub fn one_at_a_time(mut self) -> Self {
        self.one_at_a_time = true;
        self
    }
}

/// What a guest asks to be allowed. A path is absolute, covers all below it, and may be a
/// [glob](crate::glob), in which the component `**` stands for any number of folders. Asking twice
/// for the same thing lists it once.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grants {
    /// Paths to read, list and stat.
    pub read: Vec<String>,
    /// Paths to change as well.
    pub write: Vec<String>,
    /// Device nodes to put into containers.
    pub devices: Vec<String>,
    /// Paths to bind into containers.
    pub mounts: Vec<MountGrant>,
    /// Programs for the container runtime to run.
    pub hooks: Vec<HookGrant>,
    /// Group IDs to give containers.
    pub groups: Vec<u32>,
    /// Prefixes of node labels.
    pub labels: Vec<String>,
    /// The grants of the optional interfaces, by their keys in the operator's config.
    pub(crate) optional: BTreeMap<&'static str, Vec<Value>>,
}

/// A node path that may be bound into containers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MountGrant {
    /// Covers all below it.
    pub path: String,
    /// Whether containers may write there.
    pub writable: bool,
}

/// A program that the container runtime may run on the node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HookGrant {
    /// The program.
    pub path: String,
    /// Its exact arguments, without its own name.
    pub args: Vec<String>,
}

impl Grants {
    /// Asks for nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks to read a path. Paths are judged after their links are resolved, so reading
    /// `/sys/class/net/eth0/mtu` takes `/sys/devices` too.
    pub fn read(mut self, path: impl Into<String>) -> Self {
        add(&mut self.read, path.into());
        self
    }

    /// Asks to read and change a path.
    pub fn write(mut self, path: impl Into<String>) -> Self {
        add(&mut self.write, path.into());
        self
    }

    /// Asks to put device nodes into containers.
    pub fn device(mut self, path: impl Into<String>) -> Self {
        add(&mut self.devices, path.into());
        self
    }

    /// Asks to bind a path into containers, read-only.
    pub fn mount(self, path: impl Into<String>) -> Self {
        self.bind(path.into(), false)
    }

    /// Asks to bind a path into containers that may write to it. Nothing below such a path can be
    /// bound, since a container could have put a link there: for a folder per claim, ask for
    /// `/var/lib/example/*`.
    pub fn writable_mount(self, path: impl Into<String>) -> Self {
        self.bind(path.into(), true)
    }

    fn bind(mut self, path: String, writable: bool) -> Self {
        add(&mut self.mounts, MountGrant { path, writable });
        self
    }

    /// Asks to have a program run on the node with exactly these arguments.
    pub fn hook(mut self, path: impl Into<String>, args: &[&str]) -> Self {
        let hook = HookGrant {
            path: path.into(),
            args: args.iter().map(|&arg| arg.into()).collect(),
        };
        add(&mut self.hooks, hook);
        self
    }

    /// Asks to give containers a group ID.
    pub fn group(mut self, gid: u32) -> Self {
        add(&mut self.groups, gid);
        self
    }

    /// Asks to set node labels that start with `prefix`.
    pub fn label(mut self, prefix: impl Into<String>) -> Self {
        add(&mut self.labels, prefix.into());
        self
    }

    /// Asks for a grant of an optional interface.
    pub(crate) fn ask(mut self, key: &'static str, entry: Value) -> Self {
        add(self.optional.entry(key).or_default(), entry);
        self
    }
}

fn add<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
