//! Legal names from any text.

/// Makes a DNS label, as a device's name must be: lower case, with `-` for each run of other
/// characters. Beyond 63 bytes it is cut and ends in a hash. Texts that differ only in case or
/// punctuation give the same label; add [`hash`] where that can happen.
///
/// ```
/// # use wasdra_sdk::names::dns_label;
/// assert_eq!(dns_label("/dev/ttyUSB0"), "dev-ttyusb0");
/// assert_eq!(dns_label(&"x".repeat(100)).len(), 63);
/// ```
pub fn dns_label(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let label = words.join("-").to_ascii_lowercase();
    match label.len() {
        0 => format!("{:016x}", hash(text)),
        1..=63 => label,
        _ => format!("{}-{:016x}", &label[..46], hash(text)),
    }
}

/// Makes a part of an environment variable's name: upper case, with `_` for other characters.
///
/// ```
/// assert_eq!(wasdra_sdk::names::env_name("gpu-0"), "GPU_0");
/// ```
pub fn env_name(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
        .to_ascii_uppercase()
}

/// The 64-bit FNV-1a hash. It is the same in every release, so names may be made of it, but it
/// does not resist forgery.
///
/// ```
/// assert_eq!(wasdra_sdk::names::hash("a"), 0xaf63_dc4c_8601_ec8c);
/// ```
pub fn hash(bytes: impl AsRef<[u8]>) -> u64 {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.as_ref().iter().fold(0xcbf2_9ce4_8422_2325, step)
}
