//! One file for each driver in Node Feature Discovery's `features.d`.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Labels;
use crate::model::DriverName;
use crate::os::folder::{Durability, Folder, absent_as_none};

/// Node Feature Discovery ignores a larger file.
const MAX_BYTES: usize = 65536;

/// Makes the driver's file hold exactly `labels`. Without labels there is no file.
pub fn write(dir: &Path, driver: &DriverName, labels: &Labels) -> Result<()> {
    let (folder, name) = (Folder::public(dir), format!("wasdra-{driver}"));
    if labels.is_empty() {
        // A host with no labels to give must not need a writable folder.
        let path = dir.join(&name);
        if path
            .try_exists()
            .with_context(|| format!("cannot look at {}", path.display()))?
        {
            folder.remove(&name, Durability::Synced)?;
        }
        return Ok(());
    }
    // In a folder that the host made for itself, nobody would read the file.
    let found = absent_as_none(dir.metadata())
        .with_context(|| format!("cannot look at {}", dir.display()))?;
    ensure!(
        found.is_some_and(|found| found.is_dir()),
        "{} is no folder: point --nfd-dir at Node Feature Discovery's features.d, or give --label-node",
        dir.display()
    );
    let lines = labels.iter().map(|(key, value)| format!("{key}={value}\n"));
    let text: String = lines.collect();
    ensure!(
        text.len() <= MAX_BYTES,
        "{} labels take {} bytes, and a feature file may have {MAX_BYTES}: return fewer",
        labels.len(),
        text.len()
    );
    folder.write_contended(&name, text.as_bytes())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    fn labels(count: usize) -> Labels {
        let label = |n| (format!("example.com/l{n}"), "true".to_owned());
        (0..count).map(label).collect()
    }

    #[test]
    fn the_file_is_replaced_only_on_a_change_and_other_files_stay() {
        let dir = tempfile::tempdir().unwrap();
        let driver = "d.example.com".parse().unwrap();
        let path = dir.path().join("wasdra-d.example.com");
        fs::write(dir.path().join("other"), "a=b").unwrap();

        write(dir.path(), &driver, &labels(1)).unwrap();
        let inode = path.metadata().unwrap().ino();
        write(dir.path(), &driver, &labels(1)).unwrap();
        assert_eq!(path.metadata().unwrap().ino(), inode);

        let error = write(dir.path(), &driver, &labels(5000)).unwrap_err();
        assert!(error.to_string().contains("65536"), "{error}");
        assert_eq!(fs::read_to_string(&path).unwrap(), "example.com/l0=true\n");

        write(dir.path(), &driver, &labels(0)).unwrap();
        let names = fs::read_dir(&dir).unwrap().map(|e| e.unwrap().file_name());
        assert_eq!(names.collect::<Vec<_>>(), ["other"]);
    }

    #[test]
    fn a_folder_that_cannot_be_read_does_not_count_as_holding_no_file() {
        let dir = tempfile::tempdir().unwrap();
        let endless = dir.path().join("loop");
        std::os::unix::fs::symlink(&endless, &endless).unwrap();
        assert!(write(&endless, &"d".parse().unwrap(), &labels(0)).is_err());
    }

    #[test]
    fn a_missing_folder_matters_only_when_there_are_labels() {
        let dir = tempfile::tempdir().unwrap();
        let (missing, driver) = (dir.path().join("features.d"), "d".parse().unwrap());
        write(&missing, &driver, &labels(0)).unwrap();
        let error = write(&missing, &driver, &labels(1)).unwrap_err();
        assert!(error.to_string().contains("--label-node"), "{error}");
    }
}
