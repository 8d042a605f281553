//! How a user names a module.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::model::text::quoted;

/// Where a module comes from, as the user names it.
#[derive(Debug, Clone, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum ModuleRef {
    Builtin(String),
    Path(PathBuf),
    /// The part after `oci://`.
    Oci(String),
    Stdin,
}

impl FromStr for ModuleRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(name) = text.strip_prefix("builtin:") {
            Ok(Self::Builtin(name.into()))
        } else if let Some(reference) = text.strip_prefix("oci://") {
            Ok(Self::Oci(reference.into()))
        } else if text == "-" {
            Ok(Self::Stdin)
        } else if text.is_empty() || text.contains("://") {
            Err(format!(
                "{} names no module; give builtin:NAME, a path or oci://REFERENCE",
                quoted(text)
            ))
        } else {
            Ok(Self::Path(text.into()))
        }
    }
}

impl TryFrom<String> for ModuleRef {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for ModuleRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Builtin(name) => write!(f, "builtin:{name}"),
            Self::Path(path) => path.display().fmt(f),
            Self::Oci(reference) => write!(f, "oci://{reference}"),
            Self::Stdin => f.write_str("-"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_prints_as_it_was_written() {
        for text in ["builtin:sim", "./a.wasm", "oci://localhost:5000/a:1", "-"] {
            assert_eq!(text.parse::<ModuleRef>().unwrap().to_string(), text);
        }
        assert!("https://example.com/a.wasm".parse::<ModuleRef>().is_err());
    }
}
