//! One file for each driver in Node Feature Discovery's `features.d`.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Labels;
use crate::model::DriverName;

/// Node Feature Discovery ignores a larger file.
const MAX_BYTES: usize = 65536;

/// Makes the driver's file hold exactly `labels`. Without labels there is no file.
pub fn write(dir: &Path, driver: &DriverName, labels: &Labels) -> Result<()> {
    let path = dir.join(format!("wasdra-{driver}"));
    if labels.is_empty() {
        if path.exists() {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        return Ok(());
    }
    let lines = labels.iter().map(|(key, value)| format!("{key}={value}\n"));
    let text: String = lines.collect();
    ensure!(
        text.len() <= MAX_BYTES,
        "{} labels take {} bytes, and a feature file may have {MAX_BYTES}: return fewer",
        labels.len(),
        text.len()
    );
    if fs::read(&path).is_ok_and(|found| found == text.as_bytes()) {
        return Ok(());
    }
    replace(dir, &path, &text).map_err(|error| {
        let mend = match error.kind() {
            ErrorKind::NotFound => "; point --nfd-dir at features.d, or give --label-node",
            _ => "",
        };
        // The error's own text names the temporary file, which differs at each attempt.
        anyhow::anyhow!("cannot write {}: {}{mend}", path.display(), error.kind())
    })
}

fn replace(dir: &Path, path: &Path, text: &str) -> std::io::Result<()> {
    // Only a name that starts with a dot is ignored while it is half written.
    let mut file = tempfile::Builder::new()
        .prefix(".wasdra-")
        .tempfile_in(dir)?;
    file.write_all(text.as_bytes())?;
    file.as_file()
        .set_permissions(Permissions::from_mode(0o644))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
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
    fn a_missing_folder_matters_only_when_there_are_labels() {
        let dir = tempfile::tempdir().unwrap();
        let (missing, driver) = (dir.path().join("features.d"), "d".parse().unwrap());
        write(&missing, &driver, &labels(0)).unwrap();
        let error = write(&missing, &driver, &labels(1)).unwrap_err();
        assert!(error.to_string().contains("--label-node"), "{error}");
    }
}
