use crate::claim::find;
use crate::more_edits::{Attach, MoreEdits};

/// Changes to a container. All but `env` need a [grant](crate::Grants).
///
/// ```
/// # use wasdra_sdk::prelude::*;
/// let edits = Edits::new()
///     .env("PORT", "/dev/modem")
///     .device_node(DeviceNode::new("/dev/ttyUSB0").at("/dev/modem").permissions("rw"))
///     .mount("/usr/share/modem", "/firmware");
/// assert_eq!(edits.env_value("PORT"), Some("/dev/modem"));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edits {
    /// Environment variables.
    pub env: Vec<(String, String)>,
    /// Device nodes.
    pub device_nodes: Vec<DeviceNode>,
    /// Bind mounts.
    pub mounts: Vec<Mount>,
    /// Programs for the container runtime to run.
    pub hooks: Vec<Hook>,
    /// Further group IDs.
    pub groups: Vec<u32>,
    pub(crate) more: MoreEdits,
}

impl Edits {
    /// No changes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// The value last set for an environment variable.
    pub fn env_value(&self, name: &str) -> Option<&str> {
        find(&self.env, name)
    }

    /// Adds a device node, given as its path or as a [`DeviceNode`].
    pub fn device_node(mut self, node: impl Into<DeviceNode>) -> Self {
        self.device_nodes.push(node.into());
        self
    }

    /// Binds a node path into the container, read-only.
    pub fn mount(self, path: impl Into<String>, container_path: impl Into<String>) -> Self {
        self.bind(path.into(), container_path.into(), false)
    }

    /// Binds a node path into the container, which may write to it.
    pub fn writable_mount(
        self,
        path: impl Into<String>,
        container_path: impl Into<String>,
    ) -> Self {
        self.bind(path.into(), container_path.into(), true)
    }

    fn bind(mut self, path: String, container_path: String, writable: bool) -> Self {
        self.mounts.push(Mount {
            path,
            container_path,
            writable,
        });
        self
    }

    /// Has the runtime run a program on the node at an OCI stage, such as `createContainer`.
    /// The device plugin API cannot carry it.
    pub fn hook(mut self, stage: &str, path: impl Into<String>, args: &[&str]) -> Self {
        self.hooks.push(Hook {
            stage: stage.into(),
            path: path.into(),
            args: args.iter().map(|&arg| arg.into()).collect(),
        });
        self
    }

    /// Adds the container's processes to a group. The device plugin API cannot carry it.
    pub fn group(mut self, gid: u32) -> Self {
        self.groups.push(gid);
        self
    }

    /// Adds `other` after these edits.
    pub fn append(&mut self, other: Self) {
        (self.more).append(other.more, self.mounts.len(), self.hooks.len());
        self.env.extend(other.env);
        self.device_nodes.extend(other.device_nodes);
        self.mounts.extend(other.mounts);
        self.hooks.extend(other.hooks);
        self.groups.extend(other.groups);
    }
}

/// A device node for a container.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceNode {
    /// The path on the node.
    pub path: String,
    /// The path in the container, if it differs.
    pub container_path: Option<String>,
    /// Letters from `rwm`; all three if absent.
    pub permissions: Option<String>,
    /// Permission bits inside the container.
    pub mode: Option<u32>,
    pub(crate) owner: (Option<u32>, Option<u32>),
    pub(crate) attach: Attach,
}

impl DeviceNode {
    /// The node at `path`, at the same path in the container.
    pub fn new(path: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            container_path: None,
            permissions: None,
            mode: None,
            owner: (None, None),
            attach: Attach::default(),
        }
    }

    /// Gives it another path in the container.
    pub fn at(mut self, container_path: impl Into<String>) -> Self {
        self.container_path = Some(container_path.into());
        self
    }

    /// Limits the container to some of `rwm`: read, write, mknod.
    pub fn permissions(mut self, letters: impl Into<String>) -> Self {
        self.permissions = Some(letters.into());
        self
    }

    /// Sets the permission bits in the container, such as `0o666` for one that is not root.
    /// The device plugin API cannot carry them.
    pub fn mode(mut self, mode: u32) -> Self {
        self.mode = Some(mode);
        self
    }
}

impl<P: Into<String>> From<P> for DeviceNode {
    fn from(path: P) -> Self {
        Self::new(path)
    }
}

/// A bind mount.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    /// The path on the node.
    pub path: String,
    /// The path in the container.
    pub container_path: String,
    /// Whether the container may write there.
    pub writable: bool,
}

/// A program that the container runtime runs on the node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hook {
    /// An OCI hook name, such as `createContainer`.
    pub stage: String,
    /// The program.
    pub path: String,
    /// Its arguments, without its own name.
    pub args: Vec<String>,
}
