//! Device metadata: a file for each request of a claim, which tells its containers what they got.
//!
//! The paths, the content and the CDI file that mounts it are those of Kubernetes' own DRA helper.
//! All are derived from the claim's record.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::claims::ledger::{DeviceMetadata, Record};
use crate::model::text::quoted;
use crate::model::{AnsweredDevice, Claim, ClaimUid, DriverName, is_dns_label, is_dns_subdomain};
use crate::os::folder::{Durability, Folder, absent_as_none};

const FILE_NAME: &str = "metadata.json";
const CONTAINER_FOLDER: &str = "/var/run/kubernetes.io/dra-device-attributes";
/// On a claim that was made from a template, this holds the pod's own name for it.
const POD_CLAIM_NAME: &str = "resource.kubernetes.io/pod-claim-name";
const MAX_FOLDER_NAME_BYTES: usize = 255;

/// One driver's metadata files, and their CDI files. Its methods block.
pub struct MetadataFiles {
    root: Folder,
    cdi: Folder,
    driver: DriverName,
}

struct File {
    folder: Folder,
    name: String,
    content: Vec<u8>,
}

impl File {
    fn new(folder: Folder, name: String, content: &Value) -> Self {
        let content = format!("{content:#}\n").into();
        Self {
            folder,
            name,
            content,
        }
    }

    fn is_on_disk(&self) -> bool {
        let found = self.folder.read(&self.name);
        found.is_ok_and(|found| found.as_ref() == Some(&self.content))
    }
}

impl DeviceMetadata {
    /// Checks the names that become paths, and chooses a folder that no other record has.
    pub fn plan(claim: &Claim, records: &[Arc<Record>]) -> Result<Self> {
        let id = &claim.id;
        let pod_claim_name = claim.annotations.get(POD_CLAIM_NAME);
        let requests = claim
            .allocations
            .iter()
            .map(|it| ("request", it.base_request()));
        let labels = requests.chain([("namespace", id.namespace.as_str())]);
        for (what, name) in labels.chain(pod_claim_name.map(|name| (POD_CLAIM_NAME, name.as_str())))
        {
            ensure!(
                is_dns_label(name),
                "its {what} {} is not a DNS label, and so cannot be in the path of its device metadata",
                quoted(name)
            );
        }
        ensure!(
            is_dns_subdomain(&id.name),
            "its name is not a DNS subdomain"
        );
        let usual = format!("{}_{}", id.namespace, id.name);
        // An earlier claim of the same name may still await its unprepare.
        let mut others = records
            .iter()
            .filter_map(|record| record.device_metadata.as_ref());
        let is_usable =
            usual.len() <= MAX_FOLDER_NAME_BYTES && others.all(|other| other.folder != usual);
        Ok(Self {
            folder: if is_usable { usual } else { id.uid.to_string() },
            generation: 1,
        })
    }
}

impl MetadataFiles {
    pub fn new(state_dir: &Path, cdi_dir: &Path, driver: &DriverName) -> Self {
        Self {
            root: Folder::public(state_dir.join("dra-device-metadata")),
            cdi: Folder::public(cdi_dir),
            driver: driver.clone(),
        }
    }

    /// Gives the first device of each request the ID that mounts the request's file.
    pub fn add_ids(&self, record: &Record, answer: &mut [AnsweredDevice]) {
        for (request, positions) in requests(record) {
            let id = format!("{}={}_{request}", self.kind(), record.uid());
            answer[positions[0]].cdi_ids.push(id);
        }
    }

    /// Nothing is synced, since the ledger can restore it.
    pub fn write(&self, record: &Record) -> Result<()> {
        for file in self.files(record).iter().filter(|file| !file.is_on_disk()) {
            file.folder
                .write(&file.name, &file.content, Durability::Cached)?;
        }
        Ok(())
    }

    /// Whether [`Self::write`] would change nothing.
    pub fn holds(&self, record: &Record) -> bool {
        self.files(record).iter().all(File::is_on_disk)
    }

    /// Removes the claim's files. If its record was lost, they are found by their content.
    pub fn remove(&self, uid: &ClaimUid, record: Option<&Record>) -> Result<()> {
        let folder = match record.and_then(|record| record.device_metadata.as_ref()) {
            Some(metadata) => Some(metadata.folder.clone()),
            None => self.find_folder(uid)?,
        };
        let Some(path) = folder.map(|folder| self.root.path().join(folder)) else {
            return Ok(());
        };
        for name in self.cdi.names()? {
            if self.claim_of(name.as_ref()).as_ref() == Some(uid) {
                self.cdi.remove(&name, Durability::Cached)?;
            }
        }
        absent_as_none(std::fs::remove_dir_all(&path))
            .with_context(|| format!("cannot remove {}", path.display()))?;
        Ok(())
    }

    /// The claim whose CDI file this is, if it is one for this driver's metadata.
    pub fn claim_of(&self, file: &Path) -> Option<ClaimUid> {
        let name = file.file_name()?.to_str()?;
        let (uid, _request) = name.strip_prefix(&self.prefix())?.rsplit_once('_')?;
        uid.parse().ok()
    }

    fn find_folder(&self, uid: &ClaimUid) -> Result<Option<String>> {
        for name in self.root.names()? {
            let folder = Folder::public(self.root.path().join(&name));
            for request in folder.names()? {
                let content = folder
                    .read(&format!("{request}/{FILE_NAME}"))?
                    .unwrap_or_default();
                let content = serde_json::from_slice::<Value>(&content);
                if content.is_ok_and(|content| content["metadata"]["uid"] == uid.as_str()) {
                    return Ok(Some(name));
                }
            }
        }
        Ok(None)
    }

    /// Each metadata file comes before the CDI file that mounts it.
    fn files(&self, record: &Record) -> Vec<File> {
        let Some(metadata) = &record.device_metadata else {
            return Vec::new();
        };
        let (claim, uid, driver) = (&record.bound.claim, record.uid(), &self.driver);
        let in_container = match claim.annotations.get(POD_CLAIM_NAME) {
            Some(name) => format!("{CONTAINER_FOLDER}/resourceclaimtemplates/{name}"),
            None => format!("{CONTAINER_FOLDER}/resourceclaims/{}", claim.id.name),
        };
        let mut files = Vec::new();
        for (request, positions) in requests(record) {
            let folder = self.root.path().join(&metadata.folder).join(request);
            let mount = json!({
                "hostPath": folder.join(FILE_NAME).to_string_lossy(),
                "containerPath": format!("{in_container}/{request}/{driver}-metadata.json"),
                "options": ["bind", "ro", "nosuid", "nodev"],
            });
            let device =
                json!({"name": format!("{uid}_{request}"), "containerEdits": {"mounts": [mount]}});
            // A name that starts with a digit needs 0.5.0.
            let spec = json!({"cdiVersion": "0.5.0", "kind": self.kind(), "devices": [device]});
            let content = self.content(record, metadata.generation, &positions);
            let spec_name = format!("{}{uid}_{request}.json", self.prefix());
            files.push(File::new(
                Folder::public(folder),
                FILE_NAME.into(),
                &content,
            ));
            files.push(File::new(self.cdi.clone(), spec_name, &spec));
        }
        files
    }

    fn content(&self, record: &Record, generation: u64, positions: &[usize]) -> Value {
        let claim = &record.bound.claim;
        let device = |&position: &usize| {
            let id = &claim.allocations[position].device;
            let mut device = json!({"driver": self.driver, "pool": id.pool, "name": id.name});
            let status = record.prepared.devices[position].status.as_ref();
            let published = record.bound.devices[position].published.read();
            for (key, source) in [("attributes", Some(&*published)), ("networkData", status)] {
                if let Some(value) = source.and_then(|fields| fields.get(key)) {
                    device[key] = value.clone();
                }
            }
            device
        };
        let devices: Value = positions.iter().map(device).collect();
        let id = &claim.id;
        let mut content = json!({
            "apiVersion": "metadata.resource.k8s.io/v1alpha1",
            "kind": "DeviceMetadata",
            "metadata": {"name": id.name, "namespace": id.namespace, "uid": id.uid, "generation": generation},
            "requests": [{"name": claim.allocations[positions[0]].request, "devices": devices}],
        });
        if let Some(name) = claim.annotations.get(POD_CLAIM_NAME) {
            content["podClaimName"] = name.as_str().into();
        }
        content
    }

    /// A vendor must start with a letter, which a driver name need not.
    fn kind(&self) -> String {
        match self.driver.as_str().starts_with(char::is_alphabetic) {
            true => format!("{}/metadata", self.driver),
            false => format!("wasdra.{}/metadata", self.driver),
        }
    }

    fn prefix(&self) -> String {
        format!("{}_metadata_", self.driver)
    }
}

/// The requests that get a file, each with the positions of its devices in the claim.
fn requests(record: &Record) -> BTreeMap<&str, Vec<usize>> {
    let mut requests = BTreeMap::<_, Vec<_>>::new();
    if record.device_metadata.is_some() {
        for (position, allocation) in record.bound.claim.allocations.iter().enumerate() {
            requests
                .entry(allocation.base_request())
                .or_default()
                .push(position);
        }
    }
    requests
}
