//! `builtin:features`: node labels for the CPU, kernel, OS, PCI devices and NUMA. No devices.
//!
//! Labels have the names that Node Feature Discovery gives them, so that selectors carry over.

mod cpu;
mod hardware;
mod system;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use wasdra_sdk::prelude::*;
use wasdra_sdk::shared::names::{is_dns_subdomain, is_label_char};

const MAX_RESCAN_SECONDS: u32 = 86_400;

/// Names without their prefix, and values.
type Labels = Vec<(String, String)>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
struct Features {
    prefix: String,
    sources: Vec<Source>,
    /// Patterns for the kernel's names of the flags to label.
    cpu_flags: Vec<Text>,
    /// The starts of the class codes to label.
    pci_classes: Vec<Text>,
    rescan_seconds: u32,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Source {
    Cpu,
    Kernel,
    Os,
    Pci,
    Numa,
}

impl Default for Features {
    fn default() -> Self {
        let texts = |words: &str| words.split(' ').map(|word| Text(word.into())).collect();
        Self {
            prefix: "feature.node.kubernetes.io".into(),
            sources: vec![
                Source::Cpu,
                Source::Kernel,
                Source::Os,
                Source::Pci,
                Source::Numa,
            ],
            cpu_flags: texts(cpu::NOTABLE_FLAGS),
            // Network, display, co-processor and accelerator.
            pci_classes: texts("02 03 0b40 12"),
            rescan_seconds: 300,
        }
    }
}

impl Source {
    fn reads(self) -> &'static [&'static str] {
        match self {
            Self::Cpu => &[cpu::INFO],
            Self::Kernel => &[system::KERNEL_RELEASE],
            Self::Os => &system::OS_RELEASE,
            Self::Pci => &[hardware::PCI_BUS, "/sys/devices"],
            Self::Numa => &[hardware::NUMA_NODES],
        }
    }
}

impl Features {
    fn pci_classes(&self) -> Result<Vec<String>> {
        let class = |(index, text): (usize, &Text)| {
            let text = text.to_ascii_lowercase();
            let digits = text.strip_prefix("0x").unwrap_or(&text);
            if matches!(digits.len(), 2 | 4) && digits.bytes().all(|b| b.is_ascii_hexdigit()) {
                return Ok(digits.to_owned());
            }
            let mend = "give 2 or 4 hex digits, as in 03 or 0b40";
            Err(Error::setting(format!("pciClasses[{index}]"), mend))
        };
        self.pci_classes.iter().enumerate().map(class).collect()
    }

    fn read(&self, source: Source) -> Result<Labels> {
        match source {
            Source::Cpu => cpu::labels(&self.cpu_flags),
            Source::Kernel => system::kernel_labels(),
            Source::Os => system::os_labels(),
            Source::Pci => hardware::pci_labels(&self.pci_classes()?),
            Source::Numa => hardware::numa_labels(),
        }
    }
}

impl Driver for Features {
    fn describe(&self) -> Result<Description> {
        if !is_dns_subdomain(&self.prefix) {
            return Err(Error::setting(
                "prefix",
                "give a DNS name, as in example.com",
            ));
        }
        if !(1..=MAX_RESCAN_SECONDS).contains(&self.rescan_seconds) {
            let mend = format!("give 1 to {MAX_RESCAN_SECONDS}");
            return Err(Error::setting("rescanSeconds", mend));
        }
        self.pci_classes()?;
        let paths = self.sources.iter().flat_map(|source| source.reads());
        let grants = Grants::new().label(format!("{}/", self.prefix));
        Ok(Description::new()
            .name("features")
            .driver_name("features.wasdra.local")
            .grants(paths.fold(grants, |grants, path| grants.read(*path))))
    }

    fn discover(&self, _: &Context) -> Result<Inventory> {
        let rescan = Duration::from_secs(self.rescan_seconds.into());
        let mut inventory = Inventory::new().rescan_after(rescan);
        let mut labels = BTreeMap::new();
        for source in &self.sources {
            match self.read(*source) {
                Ok(found) => labels.extend(found),
                Err(error) => inventory
                    .notes
                    .push(format!("labels are left out: {error}")),
            }
        }
        for (name, value) in labels {
            let name = format!("{}/{}", self.prefix, label_text(&name));
            inventory.labels.push((name, label_text(&value)));
        }
        Ok(inventory)
    }
}

/// `text` as a label's name or value may be: `6.1.0+rpt` becomes `6.1.0_rpt`.
fn label_text(text: &str) -> String {
    let replaced = text.chars().map(|c| if is_label_char(c) { c } else { '_' });
    let text: String = replaced.take(63).collect();
    text.trim_matches(['-', '_', '.']).to_owned()
}

export!(Features as Driver);
