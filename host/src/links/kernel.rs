//! The system calls for network namespaces, which only Linux has.

pub use self::calls::*;

#[cfg(target_os = "linux")]
mod calls {
    use std::fs::File;
    use std::io;
    use std::os::fd::{AsFd, OwnedFd};
    use std::path::Path;

    use nix::mount::{MntFlags, MsFlags, mount, umount2};
    use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
    use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

    const NSFS_MAGIC: u64 = 0x6e73_6673;

    /// An rtnetlink socket in the namespace, or without one in that of this process.
    pub fn route_socket(namespace: Option<&File>) -> io::Result<OwnedFd> {
        let open = || {
            socket_with(
                AddressFamily::NETLINK,
                SocketType::RAW,
                SocketFlags::CLOEXEC,
                None,
            )
        };
        let Some(namespace) = namespace else {
            return Ok(open()?);
        };
        // A socket stays in the namespace in which it was made, so the thread can end at once.
        let enter = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            Ok(open()?)
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, enter)?;
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Whether the file is a namespace, and not just the empty file on which one was mounted.
    pub fn is_namespace(file: &File) -> io::Result<bool> {
        Ok(u64::try_from(rustix::fs::fstatfs(file)?.f_type) == Ok(NSFS_MAGIC))
    }

    pub fn bind_mount(from: &Path, to: &Path) -> io::Result<()> {
        Ok(mount(
            Some(from),
            to,
            None::<&str>,
            MsFlags::MS_BIND,
            None::<&str>,
        )?)
    }

    pub fn unmount(path: &Path) -> io::Result<()> {
        Ok(umount2(path, MntFlags::MNT_DETACH)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod calls {
    use std::fs::File;
    use std::io::{self, ErrorKind::Unsupported};
    use std::os::fd::OwnedFd;
    use std::path::Path;

    pub fn route_socket(_: Option<&File>) -> io::Result<OwnedFd> {
        Err(Unsupported.into())
    }

    pub fn is_namespace(_: &File) -> io::Result<bool> {
        Err(Unsupported.into())
    }

    pub fn bind_mount(_: &Path, _: &Path) -> io::Result<()> {
        Err(Unsupported.into())
    }

    pub fn unmount(_: &Path) -> io::Result<()> {
        Err(Unsupported.into())
    }
}
