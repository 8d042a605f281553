//! Remembers which link is in which pod, and keeps that pod's network namespace alive.
//!
//! When a namespace ends, the kernel destroys its virtual links, and returns the others without their
//! names and addresses. While the namespace is kept, a link can be taken back however the pod ended.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::{Loan, kernel};
use crate::model::shared::links::check_name;
use crate::os::folder::{Durability, Folder, absent_as_none};
use crate::os::sync::lock;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub loan: Loan,
    /// Whether the link is in the pod with all of its settings.
    pub is_complete: bool,
    boot_id: String,
}

/// A file for each link that is out, named after the link.
#[derive(Debug)]
pub struct Loans {
    folder: Folder,
    /// The open namespaces, by link and sandbox. Without this map they are mounted in the folder.
    open: Option<Mutex<HashMap<String, (String, File)>>>,
}

impl Loans {
    /// Keeps the namespaces by mounts, which outlast this process.
    pub fn mounting(folder: PathBuf) -> Self {
        Self {
            folder: Folder::private(folder),
            open: None,
        }
    }

    /// Keeps the namespaces by open files. It is for a container, whose mounts would end with it too.
    pub fn opening(folder: PathBuf) -> Self {
        Self {
            open: Some(Mutex::default()),
            ..Self::mounting(folder)
        }
    }

    /// Keeps other threads and processes away until the result is dropped.
    pub fn lock(&self) -> Result<File> {
        let lock = || {
            fs::create_dir_all(self.folder.path())?;
            let folder = File::open(self.folder.path())?;
            folder.lock().map(|()| folder)
        };
        lock().with_context(|| format!("cannot lock {}", self.folder.path().display()))
    }

    pub fn links(&self) -> Result<Vec<String>> {
        let names = self.folder.names()?;
        Ok(names
            .iter()
            .filter_map(|name| Some(name.strip_suffix(".json")?.into()))
            .collect())
    }

    pub fn get(&self, link: &str) -> Result<Option<Entry>> {
        check_name(link).map_err(Error::msg)?;
        let Some(bytes) = self.folder.read(&format!("{link}.json"))? else {
            return Ok(None);
        };
        // A reboot ends every loan, and only a power cut can leave a file unreadable.
        match serde_json::from_slice::<Entry>(&bytes) {
            Ok(entry) if entry.boot_id == boot_id()? => Ok(Some(entry)),
            _ => self.remove(link).map(|()| None),
        }
    }

    pub fn put(&self, loan: &Loan, is_complete: bool) -> Result<()> {
        let entry = Entry {
            loan: loan.clone(),
            is_complete,
            boot_id: boot_id()?,
        };
        let name = format!("{}.json", loan.original.name);
        self.folder
            .write(&name, &serde_json::to_vec(&entry)?, Durability::Cached)
    }

    pub fn remove(&self, link: &str) -> Result<()> {
        self.release(link)?;
        self.folder
            .remove(&format!("{link}.json"), Durability::Cached)
    }

    /// The network namespace of the loan's pod, which is kept from now on. `None` if it has ended.
    pub fn namespace(&self, loan: &Loan) -> Result<Option<File>> {
        let link = &loan.original.name;
        let kept = match &self.open {
            Some(open) => (lock(open).get(link))
                .filter(|(sandbox, _)| *sandbox == loan.pod.id)
                .map(|(_, namespace)| namespace.try_clone())
                .transpose()?,
            None => open_namespace(&self.mount_point(link))?,
        };
        if kept.is_some() {
            return Ok(kept);
        }
        let Some(namespace) = open_namespace(&loan.pod.network)? else {
            return Ok(None);
        };
        match &self.open {
            Some(open) => {
                lock(open).insert(link.clone(), (loan.pod.id.clone(), namespace.try_clone()?));
            }
            None => (fs::write(self.mount_point(link), ""))
                .and_then(|()| kernel::bind_mount(&loan.pod.network, &self.mount_point(link)))
                .context("cannot mount the pod's network namespace, which needs CAP_SYS_ADMIN")?,
        }
        Ok(Some(namespace))
    }

    /// Closes the namespaces of the loans that another mover has ended, as in a rolling update.
    pub fn close_ended(&self) -> Result<()> {
        if let Some(open) = &self.open {
            let (_alone, links) = (self.lock()?, self.links()?);
            lock(open).retain(|link, _| links.contains(link));
        }
        Ok(())
    }

    /// Lets the namespace end.
    pub fn release(&self, link: &str) -> Result<()> {
        if let Some(open) = &self.open {
            lock(open).remove(link);
            return Ok(());
        }
        let path = self.mount_point(link);
        let failed = || format!("cannot remove {}", path.display());
        if open_namespace(&path)?.is_some() {
            kernel::unmount(&path).with_context(failed)?;
        }
        absent_as_none(fs::remove_file(&path))
            .map(drop)
            .with_context(failed)
    }

    fn mount_point(&self, link: &str) -> PathBuf {
        self.folder.path().join(format!("{link}.netns"))
    }
}

/// The namespace that is mounted at `path`, if there is one.
pub fn open_namespace(path: &Path) -> Result<Option<File>> {
    let open = || match absent_as_none(File::open(path))? {
        Some(file) if kernel::is_namespace(&file)? => Ok(Some(file)),
        _ => std::io::Result::Ok(None),
    };
    open().with_context(|| format!("cannot open {}", path.display()))
}

fn boot_id() -> Result<String> {
    fs::read_to_string(BOOT_ID).context(BOOT_ID)
}
