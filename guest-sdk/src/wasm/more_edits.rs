//! The `wasdra:edits` import.

use bindings::wasdra::edits::more_edits as wit;

use crate::{Edits, Error, Prepared, Result};

mod bindings {
    include!("generated/more_edits.rs");
}

/// Hands the host what the answer's own record cannot hold. It links no import by itself.
pub fn attach_all(prepared: &Prepared) -> Result<()> {
    let devices = prepared.devices.iter();
    let devices = devices.map(|device| (Some(device.index as u32), &device.edits));
    for (device, edits) in devices.chain([(None, &prepared.edits)]) {
        let of_nodes = || edits.device_nodes.iter().find_map(|node| node.attach.0);
        let more = &edits.more;
        let imports = [
            more.attach.0.or_else(of_nodes),
            more.attach_cpus.0,
            more.attach_links.0,
        ];
        for attach in imports.into_iter().flatten() {
            attach(device, edits)?;
        }
    }
    Ok(())
}

pub fn attach(device: Option<u32>, edits: &Edits) -> Result<()> {
    let more = edits.more.clone();
    let owners = (0..)
        .zip(&edits.device_nodes)
        .filter_map(|(position, node)| {
            node.attach.0.map(|_| wit::Owner {
                device_node: position,
                uid: node.owner.0,
                gid: node.owner.1,
            })
        });
    let mount_options = more.mount_options.into_iter();
    let mount_options = mount_options.map(|(position, options)| wit::MountOptions {
        mount: position as u32,
        options,
    });
    let hook_envs = more
        .hook_envs
        .into_iter()
        .map(|(position, env)| wit::HookEnv {
            hook: position as u32,
            env,
        });
    let additions = wit::Additions {
        cdi_devices: more.cdi_devices,
        groups_of: more.groups_of,
        owners: owners.collect(),
        mount_options: mount_options.collect(),
        hook_envs: hook_envs.collect(),
    };
    wit::attach(device, &additions).map_err(Error::new)
}
