//! The CPU's model and instruction sets.

use std::collections::BTreeSet;

use wasdra_sdk::glob;
use wasdra_sdk::prelude::*;

use crate::Labels;

pub const INFO: &str = "/proc/cpuinfo";

/// What workloads are commonly built for, on x86, Arm and s390x. Every CPU has most other flags.
pub const NOTABLE_FLAGS: &str = "adx aes amx* avx* f16c fma gfni hypervisor sha_ni svm vaes vmx \
     vpclmulqdq asimd* atomics bf16 crc32 i8mm neon sha[123] sha512 sme* sve* vx*";

/// Where the CPUID name is more than the kernel's in upper case and without `_`.
const RENAMED: [(&str, &str); 6] = [
    ("aes", "AESNI"),
    ("fma", "FMA3"),
    ("pclmulqdq", "CLMUL"),
    ("pni", "SSE3"),
    ("sha_ni", "SHA"),
    ("sse4_1", "SSE4"),
];

pub fn labels(wanted: &[Text]) -> Result<Labels> {
    let info = node::read_text(INFO)?;
    let first = |key| values(&info, key).next();
    let is_x86 = first("flags").is_some();

    let mut labels = Labels::new();
    let is_wanted = |flag: &&str| {
        (wanted.iter()).any(|pattern| glob::matches(&pattern.to_ascii_lowercase(), flag))
    };
    for flag in common_flags(&info).into_iter().filter(is_wanted) {
        let renamed = RENAMED.iter().find(|(name, _)| is_x86 && *name == flag);
        let name = renamed.map_or_else(
            || flag.to_ascii_uppercase().replace('_', ""),
            |r| r.1.into(),
        );
        labels.push((format!("cpu-cpuid.{name}"), "true".into()));
    }
    let vendor = first("vendor_id").map(|vendor| match vendor {
        "GenuineIntel" => "Intel",
        "AuthenticAMD" => "AMD",
        other => other,
    });
    let model = [
        ("vendor_id", vendor),
        ("family", first("cpu family")),
        ("id", first("model")),
    ];
    for (name, value) in model {
        labels.extend(value.map(|value| (format!("cpu-model.{name}"), value.into())));
    }
    Ok(labels)
}

/// The flags that every CPU has, since a pod may run on any of them.
fn common_flags(info: &str) -> BTreeSet<&str> {
    let keys = ["flags", "Features", "features"];
    let lists: BTreeSet<_> = keys.iter().flat_map(|key| values(info, key)).collect();
    let sets = lists
        .into_iter()
        .map(|list| list.split_whitespace().collect());
    (sets.reduce(|common: BTreeSet<_>, next| &common & &next)).unwrap_or_default()
}

fn values<'a>(info: &'a str, key: &str) -> impl Iterator<Item = &'a str> {
    let fields = info.lines().filter_map(|line| line.split_once(':'));
    let wanted = fields.filter(move |(name, _)| name.trim() == key);
    wanted.map(|(_, value)| value.trim())
}
