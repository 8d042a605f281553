//! Single settings, read in the forms that people write them.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use wasdra_sdk::{Value, glob};

/// Reads a key with nothing after it as if it were absent.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Trimmed text. Unquoted digits arrive as a number, and count as those digits.
#[derive(Default, PartialEq)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text.trim().to_owned())),
            Value::Number(number) => Ok(Self(number.to_string())),
            Value::Null => Err(D::Error::custom("give a value")),
            _ => Err(D::Error::custom("expected text or a number")),
        }
    }
}

impl Text {
    /// The lower-case hex digits, without `0x`.
    fn hex_digits(&self) -> Option<String> {
        let text = self.0.to_ascii_lowercase();
        let digits = text.strip_prefix("0x").unwrap_or(&text);
        (!digits.is_empty() && digits.bytes().all(|b| b.is_ascii_hexdigit())).then(|| digits.into())
    }
}

/// A whole number. Templates write one as `"3"` or `3.0` too.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Text")]
pub struct Whole(pub u32);

impl TryFrom<Text> for Whole {
    type Error = String;

    fn try_from(Text(text): Text) -> Result<Self, String> {
        let number = text.strip_suffix(".0").unwrap_or(&text).parse();
        number
            .map(Self)
            .map_err(|_| format!("{text:?} is no whole number from 0 to {}", u32::MAX))
    }
}

/// A USB or PCI ID, as four lower-case hex digits.
#[derive(Deserialize)]
#[serde(try_from = "Text")]
pub struct Id(pub String);

impl TryFrom<Text> for Id {
    type Error = String;

    fn try_from(text: Text) -> Result<Self, String> {
        (text.hex_digits().filter(|digits| digits.len() <= 4))
            .map(|digits| Self(format!("{digits:0>4}")))
            .ok_or_else(|| format!("{:?} is no ID: give four hex digits, as in 1a86", text.0))
    }
}

/// The start of a PCI class code.
#[derive(Deserialize)]
#[serde(try_from = "Text")]
pub struct Class(pub String);

impl TryFrom<Text> for Class {
    type Error = String;

    fn try_from(text: Text) -> Result<Self, String> {
        (text.hex_digits().filter(|d| matches!(d.len(), 2 | 4 | 6)))
            .map(Self)
            .ok_or_else(|| format!("{:?} is no class: give 2, 4 or 6 hex digits", text.0))
    }
}

/// A PCI address in lower case, in which `*` and `?` may stand for digits.
#[derive(Deserialize)]
#[serde(try_from = "Text")]
pub struct Address(String);

impl TryFrom<Text> for Address {
    type Error = String;

    fn try_from(Text(text): Text) -> Result<Self, String> {
        // `lspci` leaves the domain out.
        let lacks_domain = text.matches(':').count() == 1 && text.find(':') <= Some(2);
        let domain = if lacks_domain { "0000:" } else { "" };
        let mut address = format!("{domain}{text}").to_ascii_lowercase();
        // nvidia-smi pads the domain to eight digits.
        while address.starts_with('0') && address.find(':') > Some(4) {
            address.remove(0);
        }
        let is_valid = match address.contains('*') {
            true => {
                address.matches(':').count() == 2
                    && (address.chars()).all(|c| c.is_ascii_hexdigit() || ":.*?".contains(c))
            }
            false => crate::pci::is_address(&address.replace('?', "0")),
        };
        is_valid.then_some(Self(address)).ok_or_else(|| {
            format!("{text:?} is no PCI address: write it as in 0000:41:00.0 or 0000:41:*")
        })
    }
}

impl Address {
    pub fn matches(&self, address: &str) -> bool {
        glob::matches(&self.0, address)
    }
}

/// Permission bits.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Text")]
pub struct Mode(pub u32);

impl TryFrom<Text> for Mode {
    type Error = String;

    /// The zero is required because Kubernetes writes modes in decimal too, where 420 is 0644.
    fn try_from(text: Text) -> Result<Self, String> {
        (text.0.strip_prefix("0o").or(text.0.strip_prefix('0')))
            .filter(|digits| digits.len() == 3 && !digits.starts_with('+'))
            .and_then(|digits| u32::from_str_radix(digits, 8).ok())
            .map(Self)
            .ok_or_else(|| format!("{:?} is no mode: give octal digits, as in 0660", text.0))
    }
}

/// Letters from `rwm`, in that order.
#[derive(Deserialize)]
#[serde(try_from = "Text")]
pub struct Permissions(pub String);

impl Default for Permissions {
    fn default() -> Self {
        Self("rwm".into())
    }
}

impl TryFrom<Text> for Permissions {
    type Error = String;

    fn try_from(Text(text): Text) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        if !text.chars().all(|letter| "rwm".contains(letter)) {
            return Err(format!("{text:?} has letters other than r, w and m"));
        }
        let given = |letter: &char| text.is_empty() || text.contains(*letter);
        Ok(Self("rwm".chars().filter(given).collect()))
    }
}

/// Where a match appears in the container. Empty means at its path on the node.
#[derive(Default, Deserialize)]
#[serde(try_from = "Text")]
pub struct ContainerPath(String);

impl TryFrom<Text> for ContainerPath {
    type Error = String;

    fn try_from(Text(path): Text) -> Result<Self, String> {
        if !path.is_empty() {
            check_absolute(&path)?;
        }
        Ok(Self(path))
    }
}

impl ContainerPath {
    pub fn of(&self, node_path: &str) -> String {
        match self.0.as_str() {
            "" => node_path.to_owned(),
            folder if folder.ends_with('/') => [folder, crate::files::name(node_path)].concat(),
            path => path.to_owned(),
        }
    }
}

pub fn check_absolute(path: &str) -> Result<(), String> {
    let wanders = path.split('/').any(|part| part == "." || part == "..");
    if !path.starts_with('/') || wanders || path.contains(char::is_control) {
        return Err(format!(
            "{path:?} must start with '/', and hold no '.' or '..' part and no control character"
        ));
    }
    Ok(())
}
