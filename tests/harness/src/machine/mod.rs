//! A real Linux kernel on hardware that QEMU emulates in software. It needs no root and no KVM.
//!
//! The machine has an IOMMU, an SR-IOV network card and a USB controller, and no network. It sees
//! this machine's files read-only, and can change only the folder that it is given.

mod initramfs;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::folders::entries;
use crate::packages::{debian_with_dependencies, with_own_libraries};
use crate::wait::poll;

/// Where the emulated machine has the folder that it shares with this one.
pub const SHARED: &str = "/run/shared";
/// Where it has this machine's `/`, with the parts that its own `/tmp` and `/run` hide.
pub const OUTSIDE: &str = "/run/outside";
/// The address of the SR-IOV card, an Intel 82576.
pub const CARD: &str = "0000:01:00.0";

/// One boot with all that runs in it. It is generous, since software emulation is slow.
const TIME_LIMIT: Duration = Duration::from_secs(1200);
/// A file in the shared folder that holds a command for QEMU's monitor until it is passed on.
const REQUEST: &str = "request";

/// QEMU, a kernel and BusyBox, unpacked.
pub struct Machine {
    prefix: PathBuf,
}

impl Machine {
    /// Installs what is missing. Debian 13's QEMU is the first there with an SR-IOV network card.
    pub fn prepare() -> Result<Self> {
        ensure!(
            cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "the emulated machine runs this machine's programs, which must be for x86-64 Linux"
        );
        let packages = ["qemu-system-x86", "linux-image-amd64", "busybox-static"];
        debian_with_dependencies("machine", &packages).map(|prefix| Self { prefix })
    }

    /// Boots, runs the shell script as root, and powers off. Gives what the script printed.
    pub fn run(&self, shared: &Path, script: &str) -> Result<String> {
        let files = tempfile::tempdir()?;
        let [initramfs, console] = ["initramfs", "console"].map(|name| files.path().join(name));
        initramfs::build(&self.prefix, &initramfs)?;
        fs::write(shared.join("script"), script)?;
        for result in ["status", "output"] {
            fs::write(shared.join(result), "")?;
        }

        let mut qemu = self.qemu(shared, &initramfs, &console)?;
        let errors = files.path().join("errors");
        qemu.stdin(Stdio::piped()).stdout(Stdio::null());
        let mut qemu = qemu.stderr(File::create(&errors)?).spawn()?;
        let mut monitor = qemu.stdin.take().context("QEMU has no input")?;
        let ended = poll(TIME_LIMIT, "the emulated machine to power off", || {
            if let Ok(command) = fs::read_to_string(shared.join(REQUEST)) {
                writeln!(monitor, "{command}")?;
                fs::remove_file(shared.join(REQUEST))?;
            }
            Ok(qemu.try_wait()?)
        });
        qemu.kill().and_then(|()| qemu.wait())?;

        let text =
            |path: &Path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let (output, status) = (text(&shared.join("output")), text(&shared.join("status")));
        let logs = || {
            format!(
                "{output}\n--- the console\n{}{}",
                text(&console),
                text(&errors)
            )
        };
        ended.with_context(logs)?;
        ensure!(status.trim() == "0", "the script failed:\n{}", logs());
        Ok(output)
    }

    fn qemu(&self, shared: &Path, initramfs: &Path, console: &Path) -> Result<Command> {
        let is_kernel = |path: &PathBuf| path.to_string_lossy().contains("/boot/vmlinuz-");
        let kernel = entries(&self.prefix.join("boot"))?
            .into_iter()
            .find(is_kernel);
        let [loader, arguments @ ..] =
            with_own_libraries(&self.prefix, "usr/bin/qemu-system-x86_64");
        let mut qemu = Command::new(loader);
        qemu.args(arguments);
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(self.prefix.join(firmware));
        }
        qemu.args(["-machine", "q35,accel=tcg", "-cpu", "max", "-m", "1536"]);
        qemu.args(["-nodefaults", "-no-reboot", "-display", "none"]);
        qemu.args(["-monitor", "stdio"]);
        qemu.arg("-serial")
            .arg(format!("file:{}", console.display()));
        qemu.arg("-kernel")
            .arg(kernel.context("there is no kernel")?);
        qemu.arg("-initrd").arg(initramfs);
        // On a busy machine, the kernel's test of its timer fails and ends the boot.
        qemu.arg("-append");
        qemu.arg("intel_iommu=on console=ttyS0 loglevel=4 panic=-1 mitigations=off no_timer_check");
        for device in [
            "intel-iommu,intremap=on",
            "pcie-root-port,id=bay,chassis=1",
            "igb,bus=bay,romfile=",
            "qemu-xhci",
        ] {
            qemu.args(["-device", device]);
        }
        let export = |tag: &str, path: &Path| {
            let path = path.to_string_lossy().replace(',', ",,");
            format!("local,mount_tag={tag},path={path},security_model=none,multidevs=remap")
        };
        qemu.arg("-virtfs")
            .arg(export("outside", Path::new("/")) + ",readonly=on");
        qemu.arg("-virtfs").arg(export("shared", shared));
        Ok(qemu)
    }
}

/// Called inside the emulated machine: has QEMU's monitor run a command, such as `device_del ID`.
#[track_caller]
pub fn ask_qemu(command: &str) {
    let (staged, request) = (
        Path::new(SHARED).join("staged"),
        Path::new(SHARED).join(REQUEST),
    );
    let sent = fs::write(&staged, command).and_then(|()| fs::rename(staged, &request));
    crate::must(sent.context("cannot write to the shared folder"));
    crate::wait_until("the command to reach QEMU", || !request.exists());
}
