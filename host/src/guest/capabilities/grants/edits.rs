//! Judges what a guest puts into containers. Unchecked, that would be root on the node.
//!
//! The runtime opens these paths later and follows links. So it is handed resolved paths,
//! and none in which a container could have planted a link by then.

use anyhow::{Context, Result, bail, ensure};

use super::{MAX_PATH_BYTES, PathGrant, Pattern, any_covers, components, joined};
use crate::guest::capabilities::files::Files;
use crate::guest::runtime::bindings::device_types as wit;
use crate::guest::runtime::bindings::node::FileKind;
use crate::model::text::quoted;
use crate::model::{DeviceNode, Edits, Hook, Mount};

const HOOK_STAGES: [&str; 6] = [
    "prestart",
    "createRuntime",
    "createContainer",
    "startContainer",
    "poststart",
    "poststop",
];

pub fn check_edits(edits: wit::Edits, files: &Files) -> Result<Edits> {
    for (name, value) in &edits.env {
        ensure!(
            !name.is_empty() && name.bytes().all(|b| matches!(b, b' '..=b'~') && b != b'='),
            "{} is not a valid name for an environment variable; use printable ASCII without =",
            quoted(name)
        );
        ensure!(
            !value.contains('\0'),
            "the value of {} holds a NUL",
            quoted(name)
        );
    }
    for group in &edits.groups {
        ensure!(
            files.rules().groups.contains(group),
            "no `groups` grant covers the group {group}"
        );
    }
    let device_nodes = edits.device_nodes.iter().map(|node| {
        device_node(node, files).with_context(|| format!("the device node {}", quoted(&node.path)))
    });
    let mounts = (edits.mounts.iter()).map(|bind| {
        mount(bind, files).with_context(|| format!("the mount of {}", quoted(&bind.path)))
    });
    let hooks = (edits.hooks.iter()).map(|program| {
        hook(program, files).with_context(|| format!("the hook {}", quoted(&program.path)))
    });
    Ok(Edits {
        device_nodes: device_nodes.collect::<Result<_>>()?,
        mounts: mounts.collect::<Result<_>>()?,
        hooks: hooks.collect::<Result<_>>()?,
        env: edits.env,
        groups: edits.groups,
    })
}

fn device_node(node: &wit::DeviceNode, files: &Files) -> Result<DeviceNode> {
    let (path, kind) = source(&node.path, PathGrant::Device, &files.rules().devices, files)?;
    ensure!(
        matches!(kind, FileKind::CharDevice | FileKind::BlockDevice),
        "it is not a device node"
    );
    let asked = node.permissions.as_deref().unwrap_or("rwm");
    ensure!(
        !asked.is_empty() && asked.chars().all(|letter| "rwm".contains(letter)),
        "its permissions {} are not letters from rwm",
        quoted(asked)
    );
    ensure!(
        node.mode.is_none_or(|mode| mode <= 0o777),
        "its mode has bits beyond 0777"
    );
    Ok(DeviceNode {
        path: joined(&path),
        container_path: container_path(node.container_path.as_ref().unwrap_or(&node.path))?,
        permissions: "rwm"
            .chars()
            .filter(|letter| asked.contains(*letter))
            .collect(),
        mode: node.mode,
    })
}

fn mount(mount: &wit::Mount, files: &Files) -> Result<Mount> {
    let (grant, granted) = match mount.writable {
        true => (PathGrant::WritableMount, &files.rules().writable_mounts),
        false => (PathGrant::Mount, &files.rules().mounts),
    };
    let (path, kind) = source(&mount.path, grant, granted, files)?;
    ensure!(
        !files.holds_protected(&path),
        "it holds the host's own files, which no grant reaches"
    );
    ensure!(
        !matches!(kind, FileKind::CharDevice | FileKind::BlockDevice),
        "it is a device node; pass it as one, under a `devices` grant"
    );
    Ok(Mount {
        path: joined(&path),
        container_path: container_path(&mount.container_path)?,
        writable: mount.writable,
    })
}

/// Resolves the node path of a device or mount, and judges where it leads.
fn source(
    path: &str,
    grant: PathGrant,
    granted: &[Pattern],
    files: &Files,
) -> Result<(Vec<String>, FileKind)> {
    let place = files.judged(path, true, grant, |path| any_covers(granted, path))?;
    let kind = match files.describe(&place) {
        Ok(metadata) => metadata.kind,
        Err(error) => {
            bail!("{error}; if the node has it, mount it into the host's pod under --host-root")
        }
    };
    let drivers = files.all_rules();
    let mut writable = drivers.iter().flat_map(|rules| &rules.writable_mounts);
    ensure!(
        !writable.any(|folder| folder.is_above(&place.path)),
        "it lies below a folder that is granted as a writable mount, where a container could swap \
         it for a link; to mount each child of a folder, grant FOLDER/* instead"
    );
    ensure!(
        !(place.path.split_last()).is_some_and(|(_, folder)| files.is_held_writable(folder)),
        "it lies below a folder that a prepared claim still has as a writable mount, where a \
         container could swap it for a link; end the pods of that claim first"
    );
    Ok((place.path, kind))
}

fn hook(hook: &wit::Hook, files: &Files) -> Result<Hook> {
    ensure!(
        files
            .rules()
            .hooks
            .iter()
            .any(|grant| grant.path == hook.path && grant.args == hook.args),
        "no `hooks` grant names it with exactly these arguments"
    );
    ensure!(
        HOOK_STAGES.contains(&hook.stage.as_str()),
        "its stage {} is none of {}",
        quoted(&hook.stage),
        HOOK_STAGES.join(", ")
    );
    ensure!(
        !hook.args.iter().any(|arg| arg.contains('\0')),
        "an argument holds a NUL"
    );
    // The program need not be visible under the host root; as far as it is, links are followed.
    let paths = [components(&hook.path), files.walk(&hook.path, true)?.path];
    let changeable = files.all_rules().iter().any(|rules| {
        paths
            .iter()
            .any(|path| rules.may_write(path) || any_covers(&rules.writable_mounts, path))
    });
    ensure!(
        !changeable && !paths.iter().any(|path| files.is_held_writable(path)),
        "a `write` grant or a writable mount covers it, so it could be replaced"
    );
    Ok(Hook {
        stage: hook.stage.clone(),
        path: hook.path.clone(),
        args: hook.args.clone(),
    })
}

fn container_path(path: &str) -> Result<String> {
    let names = components(path);
    ensure!(
        path.starts_with('/')
            && path.len() <= MAX_PATH_BYTES
            && !path.contains(char::is_control)
            && !names.is_empty()
            && !names.iter().any(|name| name == ".."),
        "its path in the container, {}, must be absolute, below /, and free of ..",
        quoted(path)
    );
    Ok(joined(&names))
}
