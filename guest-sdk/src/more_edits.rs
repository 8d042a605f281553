//! The edits that only a wasdra release with an optional interface takes.

use crate::cpus::Pinning;
use crate::links::Link;
use crate::{DeviceNode, Edits, Grants, Object, Result, json};

/// The part of [`Edits`] that travels beside the answer. Mounts and hooks are named by position.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct MoreEdits {
    pub cdi_devices: Vec<String>,
    pub groups_of: Vec<String>,
    pub mount_options: Vec<(usize, Vec<String>)>,
    pub hook_envs: Vec<(usize, Vec<(String, String)>)>,
    pub attach: Attach,
    pub pinnings: Vec<Pinning>,
    pub attach_cpus: Attach,
    pub links: Vec<Link>,
    pub attach_links: Attach,
}

type AttachFn = fn(Option<u32>, &Edits) -> Result<()>;

/// The call of an import. Only the builders that need it name it, so a guest that uses none of
/// them does not import it, and still loads on a wasdra release that lacks it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Attach(pub Option<AttachFn>);

#[cfg(target_arch = "wasm32")]
impl Attach {
    const NEEDED: Self = Self(Some(crate::wasm::more_edits::attach));
    pub const CPUS: Self = Self(Some(crate::wasm::cpus::attach));
    pub const LINKS: Self = Self(Some(crate::wasm::links::attach));
}

#[cfg(not(target_arch = "wasm32"))]
impl Attach {
    const NEEDED: Self = Self(Some(|_, _| Ok(())));
    pub const CPUS: Self = Self::NEEDED;
    pub const LINKS: Self = Self::NEEDED;
}

impl PartialEq for Attach {
    fn eq(&self, other: &Self) -> bool {
        self.0.is_some() == other.0.is_some()
    }
}

impl Eq for Attach {}

impl MoreEdits {
    /// Adds `other`, whose mounts and hooks will follow this many earlier ones.
    pub fn append(&mut self, other: Self, mounts: usize, hooks: usize) {
        self.cdi_devices.extend(other.cdi_devices);
        self.groups_of.extend(other.groups_of);
        let (options, envs) = (other.mount_options.into_iter(), other.hook_envs.into_iter());
        (self.mount_options).extend(options.map(|(at, options)| (at + mounts, options)));
        (self.hook_envs).extend(envs.map(|(at, env)| (at + hooks, env)));
        self.pinnings.extend(other.pinnings);
        self.links.extend(other.links);
        self.attach.0 = self.attach.0.or(other.attach.0);
        self.attach_cpus.0 = self.attach_cpus.0.or(other.attach_cpus.0);
        self.attach_links.0 = self.attach_links.0.or(other.attach_links.0);
    }
}

/// A guest that uses any of these builders needs a wasdra release that has `wasdra:edits`. The device plugin
/// API can carry only CDI devices.
///
/// ```
/// # use wasdra_sdk::prelude::*;
/// let mut edits = Edits::new().mount("/opt/lib", "/lib/vendor");
/// edits.append(Edits::new().mount_with_options("/opt/data", "/data", &["noexec"]));
/// assert!(edits.mount_options(0).is_empty());
/// assert_eq!(edits.mount_options(1), ["noexec"]);
/// ```
impl Edits {
    /// Adds a device of a vendor's own CDI spec, such as `nvidia.com/gpu=0`. It needs
    /// [`Grants::cdi_kind`]. A repeated prepare must give the same IDs, since the kubelet keeps them.
    pub fn cdi_device(mut self, id: impl Into<String>) -> Self {
        self.more().cdi_devices.push(id.into());
        self
    }

    /// Adds the container's processes to the group that owns a device node on this node. It needs
    /// [`Grants::group_of`].
    pub fn group_of(mut self, device_node: impl Into<String>) -> Self {
        self.more().groups_of.push(device_node.into());
        self
    }

    /// Like [`mount`](Self::mount), with some of `noatime`, `nodiratime`, `noexec`, `nosymfollow`
    /// and `rprivate`.
    pub fn mount_with_options(
        self,
        path: impl Into<String>,
        container_path: impl Into<String>,
        options: &[&str],
    ) -> Self {
        self.mount(path, container_path).options_of_last(options)
    }

    /// Like [`mount_with_options`](Self::mount_with_options), but the container may write there.
    pub fn writable_mount_with_options(
        self,
        path: impl Into<String>,
        container_path: impl Into<String>,
        options: &[&str],
    ) -> Self {
        self.writable_mount(path, container_path)
            .options_of_last(options)
    }

    /// Like [`hook`](Self::hook), with the hook's whole environment. It needs
    /// [`Grants::hook_with_env`].
    pub fn hook_with_env(
        mut self,
        stage: &str,
        path: impl Into<String>,
        args: &[&str],
        env: &[(&str, &str)],
    ) -> Self {
        let env = env.iter().map(|&(name, value)| (name.into(), value.into()));
        let position = self.hooks.len();
        self.more().hook_envs.push((position, env.collect()));
        self.hook(stage, path, args)
    }

    /// The IDs given to [`cdi_device`](Self::cdi_device).
    pub fn cdi_devices(&self) -> &[String] {
        &self.more.cdi_devices
    }

    /// The paths given to [`group_of`](Self::group_of).
    pub fn groups_of(&self) -> &[String] {
        &self.more.groups_of
    }

    /// The options of the mount at this position in `mounts`.
    pub fn mount_options(&self, position: usize) -> &[String] {
        at(&self.more.mount_options, position)
    }

    /// The environment of the hook at this position in `hooks`.
    pub fn hook_env(&self, position: usize) -> &[(String, String)] {
        at(&self.more.hook_envs, position)
    }

    fn options_of_last(mut self, options: &[&str]) -> Self {
        let options = options.iter().map(|&option| option.into()).collect();
        let position = self.mounts.len() - 1;
        self.more().mount_options.push((position, options));
        self
    }

    fn more(&mut self) -> &mut MoreEdits {
        self.more.attach = Attach::NEEDED;
        &mut self.more
    }
}

fn at<T>(lists: &[(usize, Vec<T>)], position: usize) -> &[T] {
    let found = lists.iter().find(|(at, _)| *at == position);
    found.map_or(&[], |(_, list)| list)
}

/// A guest that sets an owner needs a wasdra release that has `wasdra:edits`. The device plugin API cannot
/// carry one.
impl DeviceNode {
    /// Sets the user that owns the node in the container.
    pub fn uid(mut self, uid: u32) -> Self {
        (self.owner.0, self.attach) = (Some(uid), Attach::NEEDED);
        self
    }

    /// Sets the group that owns the node in the container.
    pub fn gid(mut self, gid: u32) -> Self {
        (self.owner.1, self.attach) = (Some(gid), Attach::NEEDED);
        self
    }

    /// The user and the group, as far as they were set.
    pub fn owner(&self) -> (Option<u32>, Option<u32>) {
        self.owner
    }
}

impl Grants {
    /// Asks to give containers the group that owns a device node, whichever that is on each node.
    pub fn group_of(self, device_node: impl Into<String>) -> Self {
        self.ask("groupsOf", device_node.into().into())
    }

    /// Asks to have a program run on the node with exactly these arguments and this environment.
    pub fn hook_with_env(
        self,
        path: impl Into<String>,
        args: &[&str],
        env: &[(&str, &str)],
    ) -> Self {
        let env = env.iter().map(|&(name, value)| (name.into(), value.into()));
        let env: Object = env.collect();
        self.ask(
            "hooks",
            json!({"path": path.into(), "args": args, "env": env}),
        )
    }
}
