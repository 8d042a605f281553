//! Decides whether a container may start with the answer to `Allocate` that the kubelet has kept.

use anyhow::{Context, Result, bail, ensure};

use super::allocations::{Allocations, Record, fingerprint_record};
use super::offers::Offer;
use crate::adapters::endpoint::EndpointContext;
use crate::adapters::plugin_device_ids;
use crate::claims::Allocated;
use crate::model::text::quoted;

pub async fn check(
    shared: &EndpointContext,
    resource: &str,
    offer: &Offer,
    ids: &[String],
) -> Result<()> {
    let allocations = Allocations::of(shared, resource);
    let gone = |id: &str| format!("the device {} of {resource} is gone", quoted(id));
    let mut answers: Vec<(Allocated, Vec<String>)> = Vec::new();
    let mut fingerprints = Vec::new();
    for id in ids {
        match (allocations.read(id).await?, offer.find(id)) {
            (Record::Answer(answer), replica) => {
                ensure!(
                    replica.is_some() || !is_hidden(shared, &answer, id),
                    gone(id)
                );
                match answers.iter_mut().find(|(known, _)| *known == answer) {
                    Some((_, its_ids)) => its_ids.push(id.clone()),
                    None => answers.push((answer, vec![id.clone()])),
                }
            }
            (Record::Fingerprint(recorded), Some(replica)) => {
                fingerprints.push((replica, recorded))
            }
            (Record::None, Some(_)) => {}
            (Record::None, None) if is_generic_device_plugins(id) => tracing::warn!(
                resource,
                id,
                "a container starts unchecked, with a device that generic-device-plugin allocated"
            ),
            (_, None) => bail!(gone(id)),
        }
    }
    if !fingerprints.is_empty() {
        // A container often restarts because its device was replugged, and the file events for
        // that may not have arrived yet. So the devices are discovered again first.
        shared.gate.devices().refresh().await;
    }
    let catalog = shared.gate.devices().catalog();
    for (replica, recorded) in fingerprints {
        ensure!(
            fingerprint_record(&*catalog.device(&replica.device_id)?) == Some(recorded),
            "the device {} has changed since it was allocated, and the container's paths may now \
             lead to another: delete the pod, so that it is allocated anew",
            replica.id
        );
    }
    for (answer, its_ids) in answers {
        let now = shared.gate.claims().confirm(answer).await.context(
            "the container waits until its devices are as they were, or the pod is deleted",
        )?;
        allocations.update(its_ids, now).await?;
    }
    Ok(())
}

/// Whether the guest finds the device of this ID, although it is not offered: a fault hides it. For
/// a device that the guest no longer finds, the guest decides, since it may only have renamed it.
fn is_hidden(shared: &EndpointContext, answer: &Allocated, id: &str) -> bool {
    let (catalog, node) = (
        shared.gate.devices().catalog(),
        shared.gate.claims().node_name(),
    );
    answer.devices.iter().any(|(device_id, _)| {
        (catalog.device(device_id))
            .is_ok_and(|now| plugin_device_ids(node, device_id, &now).any(|own| own == id))
    })
}

/// That plugin's IDs are SHA-1 digests. Its pods go on running when a host takes its resources over.
fn is_generic_device_plugins(id: &str) -> bool {
    id.len() == 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}
