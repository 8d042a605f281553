//! What each device was when it was last allocated.
//!
//! The kubelet keeps the answer to `Allocate` and uses it for every later start of the container,
//! even after a reboot. By then its paths may lead to other hardware. So a [`Record`] for each ID
//! is kept below `plugins/<driver>/allocated/<group>`, for `PreStartContainer` to check.

use anyhow::{Context, Result};

use super::offers::Replica;
use crate::adapters::endpoint::EndpointContext;
use crate::claims::Allocated;
use crate::model::{Device, Digest};
use crate::os::folder::{DeletedMount, Durability, Folder};
use crate::os::sync::blocking;

/// How an ID was last allocated.
pub enum Record {
    /// The file `<ID>`: the device's fingerprint, which must stay the same. Release 0.1.0 knows
    /// only this file, so it wins over an answer, which it may have outdated after a rollback.
    Fingerprint(Vec<u8>),
    /// The file `<ID>@answer`: an answer that the guest must give again.
    Answer(Allocated),
    None,
}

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

    /// Returns once the records are on disk. A record that stays the same costs no write.
    pub async fn record(&self, replicas: Vec<Replica>, allocated: Allocated) -> Result<()> {
        let folder = self.folder.clone();
        let write = move || {
            folder
                .make()
                .map_err(|error| DeletedMount::explain(error, folder.path()))
                .with_context(|| format!("cannot make {}", folder.path().display()))?;
            let answer = (allocated.state.is_some()).then(|| serde_json::to_vec(&allocated));
            let answer = answer.transpose()?;
            let put = |name: &str, content: Option<&[u8]>| match content {
                Some(content) => folder.write_contended(name, content),
                None => folder.remove(name, Durability::Synced),
            };
            replicas.iter().try_for_each(|Replica { id, device, .. }| {
                let fingerprint = fingerprint_record(device).filter(|_| answer.is_none());
                put(&answer_name(id), answer.as_deref())?;
                put(id, fingerprint.as_deref())
            })
        };
        blocking(write)
            .await
            .context("cannot record the allocation")
    }

    /// Replaces the answer of IDs that have one.
    pub async fn update(&self, ids: Vec<String>, allocated: Allocated) -> Result<()> {
        let folder = self.folder.clone();
        blocking(move || {
            let answer = serde_json::to_vec(&allocated)?;
            (ids.iter()).try_for_each(|id| folder.write_contended(&answer_name(id), &answer))
        })
        .await
        .context("cannot record the allocation")
    }

    pub async fn read(&self, id: &str) -> Result<Record> {
        // The kubelet may ask about an ID that another plugin made up.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if !id.starts_with(|c: char| c.is_ascii_alphanumeric()) || !id.chars().all(is_plain) {
            return Ok(Record::None);
        }
        let (folder, id) = (self.folder.clone(), id.to_owned());
        blocking(move || {
            let unreadable =
                |name: &str| format!("cannot read {}", folder.path().join(name).display());
            if let Some(fingerprint) = folder.read(&id).with_context(|| unreadable(&id))? {
                return Ok(Record::Fingerprint(fingerprint));
            }
            let name = answer_name(&id);
            let Some(answer) = folder.read(&name).with_context(|| unreadable(&name))? else {
                return Ok(Record::None);
            };
            let answer = serde_json::from_slice(&answer).with_context(|| {
                format!(
                    "{}; delete the pod, so that it is allocated anew",
                    unreadable(&name)
                )
            })?;
            Ok(Record::Answer(answer))
        })
        .await
    }
}

fn answer_name(id: &str) -> String {
    format!("{id}@answer")
}

/// A device without a fingerprint depends on nothing that can change, and needs no record.
pub fn fingerprint_record(device: &Device) -> Option<Vec<u8>> {
    let fingerprint = &device.fingerprint;
    (!fingerprint.is_empty()).then(|| format!("{}\n", Digest::of(fingerprint)).into_bytes())
}
