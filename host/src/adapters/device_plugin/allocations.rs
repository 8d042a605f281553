//! What each device was when it was last allocated.
//!
//! The kubelet keeps the answer to `Allocate` and uses it for every later start of the container,
//! even after a reboot. By then its paths may lead to other hardware. So each device's fingerprint
//! is kept on disk, as `plugins/<driver>/allocated/<group>/<ID>`, for `PreStartContainer` to compare.

use anyhow::{Context, Result, ensure};

use super::offers::Replica;
use crate::adapters::endpoint::EndpointContext;
use crate::model::Digest;
use crate::os::folder::{DeletedMount, Durability, Folder};
use crate::os::sync::blocking;

/// The records of one resource.
pub struct Allocations {
    folder: Folder,
}

impl Allocations {
    pub fn of(shared: &EndpointContext, resource: &str) -> Self {
        let group = resource.rsplit('/').next().unwrap_or_default();
        let state = shared.options.driver_folder(shared.gate.name());
        Self {
            folder: Folder::private(state.join("allocated").join(group)),
        }
    }

    /// Whether a host of this driver has ever allocated a device of the resource.
    pub async fn exist(&self) -> Result<bool> {
        let path = self.folder.path().to_owned();
        blocking(move || {
            (path.try_exists()).with_context(|| format!("cannot look at {}", path.display()))
        })
        .await
    }

    /// Returns once the fingerprints are on disk. A record that stays the same costs no write.
    pub async fn record(&self, replicas: Vec<Replica>) -> Result<()> {
        let folder = self.folder.clone();
        let write = move || {
            folder
                .make()
                .map_err(|error| DeletedMount::explain(error, folder.path()))
                .with_context(|| format!("cannot make {}", folder.path().display()))?;
            replicas
                .iter()
                .try_for_each(|replica| match record_of(replica) {
                    Some(record) => folder.write_contended(&replica.id, &record),
                    None => folder.remove(&replica.id, Durability::Synced),
                })
        };
        blocking(write)
            .await
            .context("cannot record the allocation")
    }

    /// Fails if one of the devices is not what it was when it was allocated.
    pub async fn verify(&self, replicas: Vec<Replica>) -> Result<()> {
        let folder = self.folder.clone();
        blocking(move || {
            for replica in &replicas {
                let recorded = folder.read(&replica.id).with_context(|| {
                    format!("cannot read {}", folder.path().join(&replica.id).display())
                })?;
                ensure!(
                    recorded.is_none() || recorded == record_of(replica),
                    "the device {} has changed since it was allocated, and the container's paths \
                     may now lead to another: delete the pod, so that it is allocated anew",
                    replica.id
                );
            }
            Ok(())
        })
        .await
    }
}

/// A device without a fingerprint depends on nothing that can change, and needs no record.
fn record_of(replica: &Replica) -> Option<Vec<u8>> {
    let fingerprint = &replica.device.fingerprint;
    (!fingerprint.is_empty()).then(|| format!("{}\n", Digest::of(fingerprint)).into_bytes())
}
