//! Placeholders such as `{index}` in the texts of the settings.

use wasdra_sdk::prelude::*;

use crate::parameters;
use crate::settings::Capacities;

const OF_CLAIM: [&str; 6] = [
    "request",
    "adminAccess",
    "shareID",
    "claim",
    "claimUID",
    "namespace",
];
const OF_DEVICE: [&str; 6] = ["name", "index", "suffix", "parent", "numaNode", "node"];

/// What is known of a device when it is made.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub name: &'a str,
    /// The whole device's name.
    pub parent: &'a str,
    pub prefix: &'a str,
    pub index: u32,
    pub numa_node: Option<u32>,
    pub node: &'a str,
    pub in_shared_pool: bool,
    /// The whole device's, so that one `env` serves it and all its parts.
    pub capacity: &'a Capacities,
}

/// Where a text stands, which decides what its placeholders can mean.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// A field of a pool, with the node's name unless the pool is shared.
    Pool(Option<&'a str>),
    /// A field that goes into the ResourceSlice.
    Published(&'a Facts<'a>),
    /// `env` or `status` at discovery. What only a claim can tell is left for [`Scope::Claim`].
    Kept(&'a Facts<'a>),
    /// `env` or `status` at prepare.
    Claim(&'a Claim, &'a AllocatedDevice),
}

enum Meaning {
    Text(String),
    /// The claim has no such value.
    Absent,
    /// The text stays as it is written.
    Unchanged,
}

impl Scope<'_> {
    /// Fills the keys and strings of `value`. What the claim does not have becomes empty.
    pub fn fill(self, value: &Value) -> Result<Value> {
        let text = |text: &str| Ok::<_, Error>(self.text(text)?.unwrap_or_default());
        Ok(match value {
            Value::String(written) => text(written)?.into(),
            Value::Array(items) => {
                let items = items.iter().enumerate();
                let fill = |(at, item)| self.fill(item).map_err(|e| e.within(&format!("[{at}]")));
                Value::Array(items.map(fill).collect::<Result<_>>()?)
            }
            Value::Object(fields) => {
                refuse_unquoted(fields)?;
                let mut filled = Object::new();
                for (key, value) in fields {
                    let within = |error: Error| error.within(key);
                    filled.insert(
                        text(key).map_err(within)?,
                        self.fill(value).map_err(within)?,
                    );
                }
                filled.into()
            }
            other => other.clone(),
        })
    }

    /// Gives `None` if the text asks for something that the claim does not have.
    pub fn text(self, text: &str) -> Result<Option<String>> {
        self.replace(text, str::to_owned)
    }

    /// Like [`Self::text`], with each value in the form of a variable's name.
    pub fn variable_name(self, text: &str) -> Result<Option<String>> {
        self.replace(text, names::env_name)
    }

    fn replace(self, text: &str, shape: fn(&str) -> String) -> Result<Option<String>> {
        let (mut filled, mut rest) = (String::new(), text);
        while let Some(brace) = rest.find('{') {
            let before = &rest[..brace];
            filled += before;
            rest = &rest[brace..];
            let Some((written, word, fallback)) = placeholder(rest) else {
                filled.push('{');
                rest = &rest[1..];
                continue;
            };
            rest = &rest[written.len()..];
            let meaning = if before.ends_with('\\') {
                // A kept text is filled once more, and needs its backslash until then.
                if !matches!(self, Self::Kept(_)) {
                    filled.pop();
                }
                Meaning::Unchanged
            } else if before.ends_with('$') && !is_known(word) {
                // A shell's variable.
                Meaning::Unchanged
            } else {
                self.meaning(word)?
            };
            match (meaning, fallback) {
                (Meaning::Text(value), _) => filled += &shape(&value),
                (Meaning::Absent, Some(fallback)) => filled += &shape(fallback),
                (Meaning::Absent, None) => return Ok(None),
                (Meaning::Unchanged, _) => filled += written,
            }
        }
        Ok(Some(filled + rest))
    }

    fn meaning(self, word: &str) -> Result<Meaning> {
        const SHARED: &str = "{node} cannot stand in what a shared pool publishes, since every \
                              node must see that alike";
        if !is_known(word) {
            let known = [OF_DEVICE, OF_CLAIM].concat().join("}, {");
            bail!(
                "{{{word}}} is no placeholder: use {{{known}}}, {{consumed.CAPACITY}} or \
                 {{parameters.KEY}}, or write \\{{{word}}} for the text itself"
            );
        }
        let is_of_device = OF_DEVICE.contains(&word);
        Ok(match self {
            Self::Pool(Some(node)) if word == "node" => Meaning::Text(node.into()),
            Self::Pool(None) if word == "node" => bail!("{SHARED}"),
            Self::Pool(_) => bail!("{{{word}}} has no value for a whole pool"),
            Self::Published(facts) if word == "node" && facts.in_shared_pool => bail!("{SHARED}"),
            Self::Published(facts) | Self::Kept(facts) if is_of_device => {
                Meaning::Text(facts.value(word)?)
            }
            Self::Published(_) => {
                bail!("{{{word}}} comes from a claim, so it can stand only in `env` and `status`")
            }
            Self::Kept(facts) => match word.strip_prefix("consumed.") {
                Some(name) if !facts.capacity.contains_key(name) => {
                    bail!("{{{word}}}: the device has no capacity {name}")
                }
                _ => Meaning::Unchanged,
            },
            Self::Claim(claim, held) => {
                of_claim(word, claim, held)?.map_or(Meaning::Absent, Meaning::Text)
            }
        })
    }
}

impl Facts<'_> {
    fn value(&self, word: &str) -> Result<String> {
        Ok(match word {
            "name" => self.name.into(),
            "parent" => self.parent.into(),
            "index" => self.index.to_string(),
            "suffix" => {
                let after_prefix = self.name.strip_prefix(self.prefix);
                let suffix = after_prefix.and_then(|rest| rest.strip_prefix('-'));
                suffix.unwrap_or(self.name).into()
            }
            "numaNode" => match self.numa_node {
                Some(numa_node) => numa_node.to_string(),
                None => bail!("{{numaNode}} needs `numaNodes`"),
            },
            _ => self.node.into(),
        })
    }
}

fn of_claim(word: &str, claim: &Claim, held: &AllocatedDevice) -> Result<Option<String>> {
    let if_any = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    Ok(match word.split_once('.').unwrap_or((word, "")) {
        ("request", _) => if_any(&held.request),
        ("adminAccess", _) => Some(held.admin_access.to_string()),
        ("shareID", _) => held.share_id.clone(),
        ("claim", _) => if_any(&claim.name),
        ("claimUID", _) => if_any(&claim.uid),
        ("namespace", _) => if_any(&claim.namespace),
        ("consumed", capacity) => {
            let amount = held.allocation["consumedCapacity"][capacity].as_str();
            amount.map(str::to_owned)
        }
        ("parameters", path) => parameters::at(&held.config()?, path),
        _ => None,
    })
}

fn is_known(word: &str) -> bool {
    match word.split_once('.') {
        Some((kind, name)) => matches!(kind, "consumed" | "parameters") && !name.is_empty(),
        None => OF_DEVICE.contains(&word) || OF_CLAIM.contains(&word),
    }
}

/// The `{word}` or `{word|fallback}` that `text` begins with: as written, and its two parts.
/// Other braces, such as those of JSON, are plain text.
fn placeholder(text: &str) -> Option<(&str, &str, Option<&str>)> {
    let inside = &text[1..];
    let inside = &inside[..inside
        .find(['{', '}'])
        .filter(|&end| inside[end..].starts_with('}'))?];
    let (word, fallback) = match inside.split_once('|') {
        Some((word, fallback)) => (word, Some(fallback)),
        None => (inside, None),
    };
    let is_word = word.starts_with(|c: char| c.is_ascii_alphabetic())
        && (word.chars()).all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c));
    is_word.then(|| (&text[..inside.len() + 2], word, fallback))
}

/// YAML reads a placeholder without quotes as a mapping with one empty key.
pub fn refuse_unquoted(fields: &Object) -> Result<()> {
    match fields.iter().next() {
        Some((word, Value::Null)) if fields.len() == 1 && is_known(word) => {
            bail!("put the placeholder in quotes, as in \"{{{word}}}\"")
        }
        _ => Ok(()),
    }
}
