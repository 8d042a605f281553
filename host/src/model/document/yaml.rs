//! Turns YAML events into a JSON value, within limits and without recursion.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle, ScanError};
use serde_json::{Number, Value};

use super::Lines;
use crate::model::text::quoted;
use crate::model::{JsonObject, Limits};

/// A value costs far more memory than its text, so the size limit alone would not bound it.
const MAX_VALUES: usize = 1_000_000;

pub(super) struct Error {
    pub line: usize,
    pub message: String,
}

#[derive(Clone)]
struct Node {
    value: Value,
    lines: Lines,
    depth: usize,
    values: usize,
    bytes: usize,
}

impl Node {
    fn new(value: Value, line: usize, bytes: usize) -> Self {
        let depth = usize::from(value.is_array() || value.is_object());
        Self {
            value,
            lines: Lines {
                line,
                parts: Vec::new(),
            },
            depth,
            values: 1,
            bytes,
        }
    }
}

/// A list or mapping whose end has not come yet.
struct Open {
    node: Node,
    anchor: usize,
    key: Option<(String, usize)>,
    merged: JsonObject,
}

struct Builder<'a> {
    limits: &'a Limits,
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    root: Option<Node>,
    values: usize,
    bytes: usize,
}

/// Gives the one document that has content, if any.
pub(super) fn parse(bytes: &[u8], limits: &Limits) -> Result<Option<(Value, Lines)>, Error> {
    if bytes.len() > limits.config_size {
        let message = format!(
            "larger than {} bytes; raise --max-config-size",
            limits.config_size
        );
        return Err(Error { line: 1, message });
    }
    let text = decode(bytes)?;
    let mut builder = Builder {
        limits,
        open: Vec::new(),
        anchors: HashMap::new(),
        root: None,
        values: 0,
        bytes: 0,
    };
    for event in Parser::new_from_str(&text) {
        let (event, span) = event.map_err(|error| syntax_error(&text, &error))?;
        let line = span.start.line();
        builder
            .take(event, line)
            .map_err(|message| Error { line, message })?;
    }
    Ok(builder.root.map(|root| (root.value, root.lines)))
}

/// What pasting from a page or from JSON with comments leaves behind, with its mend.
fn slip(text: &str) -> Option<&'static str> {
    let start = text.trim_start();
    if text.contains('\u{a0}') {
        Some("it has a no-break space; type a plain one")
    } else if start.starts_with("//") || start.starts_with("/* ") {
        Some("a comment starts with #")
    } else if start.starts_with("```") {
        Some("remove the ``` line")
    } else {
        None
    }
}

/// The parser tells where it stumbled, which for a slip is later than, and unlike, the cause.
fn syntax_error(text: &str, error: &ScanError) -> Error {
    let line = error.marker().line();
    let earlier = (1..=line)
        .zip(text.lines())
        .filter_map(|(line, text)| Some((line, slip(text)?)))
        .last();
    let is_glob = text
        .lines()
        .nth(line.saturating_sub(1))
        .is_some_and(|text| text.contains('*'));
    let (line, cause) = match earlier {
        Some((line, cause)) => (line, cause.to_owned()),
        None if is_glob => (
            line,
            format!("{}; put a value that holds * or [ in quotes", error.info()),
        ),
        None => (line, error.info()),
    };
    Error {
        line,
        message: format!("not valid YAML or JSON: {cause}"),
    }
}

/// Takes UTF-8 with or without a byte order mark, and the UTF-16 that Windows shells write.
fn decode(bytes: &[u8]) -> Result<String, Error> {
    let not_text = |line| Error {
        line,
        message: "not UTF-8 text; save the file as UTF-8".into(),
    };
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| not_text(1))
    };
    let line_at = |end: usize| 1 + bytes[..end].iter().filter(|b| **b == b'\n').count();
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => match (str::from_utf8(bytes), bytes.iter().position(|b| *b == 0)) {
            (Err(error), _) => Err(not_text(line_at(error.valid_up_to()))),
            (_, Some(nul)) => Err(not_text(line_at(nul))),
            (Ok(text), None) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        },
    }
}

/// A number must print back as it was written. So `0403`, `0x0403`, `1e10` and `1.10` stay text,
/// and a hex ID or a version reaches its guest with every digit.
fn plain_scalar(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => match text.parse::<Number>() {
            Ok(number) if number.to_string() == text => number.into(),
            _ => text.into(),
        },
    }
}

impl Builder<'_> {
    fn take(&mut self, event: Event, line: usize) -> Result<(), String> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_key = self
                    .open
                    .last()
                    .is_some_and(|open| open.node.value.is_object() && open.key.is_none());
                // Inside braces a slip is valid YAML, and would become part of the next key.
                if let Some(cause) = slip(&text).filter(|_| is_key && style == ScalarStyle::Plain) {
                    return Err(format!("not a key: {cause}"));
                }
                let is_text = is_key
                    || style != ScalarStyle::Plain
                    || tag.is_some_and(|tag| tag.suffix() == "str");
                let value = if is_text {
                    text.as_ref().into()
                } else {
                    plain_scalar(&text)
                };
                let node = Node::new(value, line, text.len());
                self.charge(&node)?;
                self.finish(node, anchor)
            }
            Event::SequenceStart(_, anchor, _) => {
                self.begin(Value::Array(Vec::new()), anchor, line)
            }
            Event::MappingStart(_, anchor, _) => self.begin(JsonObject::new().into(), anchor, line),
            Event::SequenceEnd | Event::MappingEnd => {
                let Open {
                    mut node,
                    anchor,
                    merged,
                    ..
                } = self.open.pop().ok_or("unbalanced brackets")?;
                if let Value::Object(fields) = &mut node.value {
                    for (key, value) in merged {
                        fields.entry(key).or_insert(value);
                    }
                }
                self.finish(node, anchor)
            }
            Event::Alias(anchor) => {
                let node = self
                    .anchors
                    .get(&anchor)
                    .ok_or("an alias may not stand inside its own anchor")?
                    .clone();
                self.charge(&node)?;
                self.finish(node, 0)
            }
            _ => Ok(()),
        }
    }

    fn begin(&mut self, value: Value, anchor: usize, line: usize) -> Result<(), String> {
        let node = Node::new(value, line, 0);
        self.charge(&node)?;
        self.open.push(Open {
            node,
            anchor,
            key: None,
            merged: JsonObject::new(),
        });
        Ok(())
    }

    fn charge(&mut self, node: &Node) -> Result<(), String> {
        let Limits {
            config_depth,
            config_size,
            ..
        } = *self.limits;
        self.values += node.values;
        self.bytes += node.bytes;
        if self.open.len() + node.depth > config_depth.into() {
            Err(format!(
                "nested deeper than {config_depth} levels; raise --max-config-depth"
            ))
        } else if self.bytes > config_size {
            Err(format!(
                "larger than {config_size} bytes with its aliases expanded; raise --max-config-size"
            ))
        } else if self.values > MAX_VALUES {
            Err(format!(
                "more than {MAX_VALUES} values with its aliases expanded; make the file smaller"
            ))
        } else {
            Ok(())
        }
    }

    fn finish(&mut self, node: Node, anchor: usize) -> Result<(), String> {
        if anchor != 0 {
            self.charge(&node)?;
            self.anchors.insert(anchor, node.clone());
        }
        match (self.open.last_mut(), &self.root) {
            (Some(parent), _) => return parent.add(node),
            (None, _) if node.value.is_null() => {}
            (None, None) => self.root = Some(node),
            (None, Some(_)) => {
                return Err(format!(
                    "a second YAML document begins on line {}; join the documents into one",
                    node.lines.line
                ));
            }
        }
        Ok(())
    }
}

impl Open {
    fn add(&mut self, child: Node) -> Result<(), String> {
        let Node {
            value,
            mut lines,
            depth,
            values,
            bytes,
        } = child;
        self.node.depth = self.node.depth.max(depth + 1);
        self.node.values += values;
        self.node.bytes += bytes;
        match (&mut self.node.value, self.key.take(), value) {
            (Value::Array(items), _, value) => {
                self.node
                    .lines
                    .parts
                    .push((items.len().to_string().into(), lines));
                items.push(value);
            }
            (Value::Object(fields), None, Value::String(key)) => {
                if fields.contains_key(&key) {
                    return Err(format!(
                        "the key {} is given twice; remove one",
                        quoted(&key)
                    ));
                }
                self.key = Some((key, lines.line));
            }
            (_, Some((key, _)), value) if key == "<<" => self.merge(value)?,
            (Value::Object(fields), Some((key, line)), value) => {
                lines.line = line;
                self.node.lines.parts.push((key.as_str().into(), lines));
                fields.insert(key, value);
            }
            _ => return Err("a key must be plain text".into()),
        }
        Ok(())
    }

    fn merge(&mut self, sources: Value) -> Result<(), String> {
        let sources = if let Value::Array(list) = sources {
            list
        } else {
            vec![sources]
        };
        for source in sources {
            let Value::Object(fields) = source else {
                return Err("`<<` takes a mapping or a list of mappings".into());
            };
            for (key, value) in fields {
                self.merged.entry(key).or_insert(value);
            }
        }
        Ok(())
    }
}
