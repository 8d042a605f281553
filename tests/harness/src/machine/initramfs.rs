//! Builds the emulated machine's first file system: BusyBox, `init.sh` and the kernel's modules.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::CommandExt;
use crate::folders::entries;

/// The modules to load, besides those that they depend on.
const MODULES: [&str; 9] = [
    "virtio_pci",
    "9pnet_virtio",
    "9p",
    "xhci_pci",
    "ftdi_sio",
    "igb",
    "igbvf",
    "vfio_iommu_type1",
    "vfio_pci",
];

pub fn build(prefix: &Path, archive: &Path) -> Result<()> {
    let root = tempfile::tempdir()?;
    let root = root.path();
    fs::copy(prefix.join("usr/bin/busybox"), root.join("busybox"))?;
    fs::write(root.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;

    let kernel = entries(&prefix.join("usr/lib/modules"))?.pop();
    let kernel = kernel.context("there are no kernel modules")?;
    let files = Command::new("find")
        .arg(&kernel)
        .args(["-name", "*.ko.xz"])
        .read()?;
    let mut modules = Modules {
        busybox: prefix.join("usr/bin/busybox"),
        files: files + &fs::read_to_string(kernel.join("modules.builtin"))?,
        root,
        added: Vec::new(),
    };
    MODULES.iter().try_for_each(|name| modules.add(name))?;

    let mut cpio = Command::new("sh");
    cpio.args(["-c", r#"find . | "$0" cpio -o -H newc"#])
        .arg(modules.busybox);
    cpio.current_dir(root)
        .stdout(File::create(archive)?)
        .read()
        .map(drop)
}

struct Modules<'a> {
    busybox: PathBuf,
    /// The path of each module on a line. Those that are built into the kernel end in `.ko`.
    files: String,
    root: &'a Path,
    added: Vec<String>,
}

impl Modules<'_> {
    /// Unpacks a module after those that it depends on, under a name that sorts in that order.
    fn add(&mut self, name: &str) -> Result<()> {
        // The kernel takes - and _ in a module's name for the same.
        let name = name.replace('-', "_");
        let is_it = |file: &&str| file.replace('-', "_").contains(&format!("/{name}.ko"));
        let file = self.files.lines().find(is_it);
        let file = file.with_context(|| format!("the kernel has no module {name}"))?;
        if self.added.contains(&name) || file.ends_with(".ko") {
            return Ok(());
        }
        let module = Command::new(&self.busybox).args(["xzcat", file]).output()?;
        ensure!(module.status.success(), "cannot unpack {file}");
        let mut strings = module.stdout.split(|byte| *byte == 0);
        let needs = strings.find_map(|text| text.strip_prefix(b"depends="));
        let needs = String::from_utf8_lossy(needs.unwrap_or_default());
        needs
            .split_terminator(',')
            .try_for_each(|need| self.add(need))?;

        let numbered = format!("{:03}-{name}.ko", self.added.len());
        self.added.push(name);
        Ok(fs::write(self.root.join(numbered), &module.stdout)?)
    }
}
