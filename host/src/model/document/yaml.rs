//! Turns YAML into JSON text, within limits, without recursion and without building a tree.

use std::collections::{BTreeMap, HashMap};

use granit_parser::{Event, Parser, ScalarStyle};
use serde_json::value::RawValue;
use serde_json::{Number, Value};

use super::{Lines, kubectl};
use crate::model::Limits;
use crate::model::text::quoted;

/// A short value costs far more memory than its text, so the size limit alone would not bound it.
const MAX_VALUES: usize = 1_000_000;

pub(super) struct Error {
    pub line: usize,
    pub message: String,
}

/// A finished key or value.
#[derive(Clone)]
struct Node {
    json: String,
    line: usize,
    /// Its entry in the lines.
    entry: usize,
    size: Size,
}

/// What a node counts for against the limits, with its aliases expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    depth: usize,
    values: usize,
    bytes: usize,
}

/// A list or mapping whose end has not come yet.
struct Collection {
    node: Node,
    anchor: usize,
    contents: Contents,
}

/// Values are held as JSON text.
enum Contents {
    List(Vec<String>),
    Mapping(Mapping),
}

#[derive(Default)]
struct Mapping {
    fields: BTreeMap<String, String>,
    /// The fields that `<<` brought in. The mapping's own take their place.
    merged: BTreeMap<String, String>,
    /// The key whose value comes next, and its line.
    key: Option<(String, usize)>,
}

struct Builder<'a> {
    limits: &'a Limits,
    open: Vec<Collection>,
    anchors: HashMap<usize, Node>,
    /// Whether the text is a stream of Kubernetes manifests.
    is_for_kubectl: bool,
    /// The documents that have content.
    documents: Vec<(String, Lines)>,
    /// Those of the document that is being read.
    lines: Lines,
    total: Size,
}

/// Gives the one document that has content, or else an empty object.
pub(super) fn parse(bytes: &[u8], limits: &Limits) -> Result<(String, Lines), Error> {
    let only = parse_all(bytes, limits, false)?.pop();
    Ok(only.unwrap_or_else(|| ("{}".into(), Lines::default())))
}

/// Gives the documents that have content. Only kubectl's kind of file may have several.
pub(super) fn parse_all(
    bytes: &[u8],
    limits: &Limits,
    is_for_kubectl: bool,
) -> Result<Vec<(String, Lines)>, Error> {
    if bytes.len() > limits.config_size {
        let message = format!(
            "larger than {} bytes; raise --max-config-size",
            limits.config_size
        );
        return Err(Error { line: 1, message });
    }
    // A byte order mark overrides UTF-8, so this also reads the UTF-16 that Windows shells write.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // The parser would take a NUL for the end of the file.
    if let Some(at) = text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER))
    {
        return Err(Error {
            line: 1 + text[..at].matches('\n').count(),
            message: "not UTF-8 text; save the file as UTF-8".into(),
        });
    }
    let mut builder = Builder {
        limits,
        open: Vec::new(),
        anchors: HashMap::new(),
        is_for_kubectl,
        documents: Vec::new(),
        lines: Lines::default(),
        total: Size::default(),
    };
    for event in Parser::new_from_str(&text) {
        let (event, span) = event.map_err(|error| Error {
            line: error.marker().line(),
            message: format!(
                "not valid YAML or JSON: {}{}",
                error.info(),
                no_break_space_hint(&text)
            ),
        })?;
        let line = span.start.line();
        builder
            .take(event, line)
            .map_err(|message| Error { line, message })?;
    }
    Ok(builder.documents)
}

/// Text pasted from a web page may have these in place of spaces, and no editor shows them.
fn no_break_space_hint(text: &str) -> String {
    let found = text.lines().position(|line| line.contains('\u{a0}'));
    found.map_or_else(String::new, |at| {
        format!(
            "; line {} has a no-break space, which may need to be a plain one",
            at + 1
        )
    })
}

/// The JSON for an unquoted scalar. A number must print back as it was written. So `0403`,
/// `0x0403`, `1e10` and `1.10` stay text, and a hex ID or a version keeps every digit.
fn plain_scalar(text: &str) -> String {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => "null".into(),
        "true" | "True" | "TRUE" => "true".into(),
        "false" | "False" | "FALSE" => "false".into(),
        _ if text
            .parse()
            .is_ok_and(|number: Number| number.to_string() == text) =>
        {
            text.into()
        }
        _ => json_string(text),
    }
}

fn json_string(text: &str) -> String {
    Value::from(text).to_string()
}

impl Builder<'_> {
    fn take(&mut self, event: Event, line: usize) -> Result<(), String> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_text = self.expects_key()
                    || style != ScalarStyle::Plain
                    || tag.is_some_and(|tag| tag.suffix() == "str");
                let json = if is_text {
                    json_string(&text)
                } else if self.is_for_kubectl {
                    kubectl::plain_scalar(&text)
                } else {
                    plain_scalar(&text)
                };
                let size = Size {
                    depth: 0,
                    values: 1,
                    bytes: text.len(),
                };
                let node = self.begin(json, line, size)?;
                self.finish(node, anchor)
            }
            Event::SequenceStart(_, anchor, _) => {
                self.begin_collection(Contents::List(Vec::new()), anchor, line)
            }
            Event::MappingStart(_, anchor, _) => {
                self.begin_collection(Contents::Mapping(Mapping::default()), anchor, line)
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let ended = self.open.pop().ok_or("unbalanced brackets")?;
                let json = match ended.contents {
                    Contents::List(items) => format!("[{}]", items.join(",")),
                    Contents::Mapping(mapping) => mapping.into_json(),
                };
                self.finish(Node { json, ..ended.node }, ended.anchor)
            }
            Event::Alias(anchor) => {
                let original = self.anchors.get(&anchor).cloned();
                let original = original.ok_or("an alias may not stand inside its own anchor")?;
                let node = self.begin(original.json, line, original.size)?;
                self.lines.repeat_contents(original.entry);
                self.finish(node, 0)
            }
            _ => Ok(()),
        }
    }

    fn expects_key(&self) -> bool {
        let contents = self.open.last().map(|parent| &parent.contents);
        matches!(contents, Some(Contents::Mapping(Mapping { key: None, .. })))
    }

    fn begin(&mut self, json: String, line: usize, size: Size) -> Result<Node, String> {
        self.charge(size)?;
        let entry = match self.open.last().map(|parent| &parent.contents) {
            Some(Contents::List(items)) => self.lines.open(&items.len().to_string(), line),
            Some(Contents::Mapping(Mapping {
                key: Some((key, line)),
                ..
            })) => self.lines.open(key, *line),
            // A key or a whole document has no name for a path to reach it by.
            _ => self.lines.open("\0", line),
        };
        Ok(Node {
            json,
            line,
            entry,
            size,
        })
    }

    fn begin_collection(
        &mut self,
        contents: Contents,
        anchor: usize,
        line: usize,
    ) -> Result<(), String> {
        let size = Size {
            depth: 1,
            values: 1,
            bytes: 0,
        };
        let node = self.begin(String::new(), line, size)?;
        self.open.push(Collection {
            node,
            anchor,
            contents,
        });
        Ok(())
    }

    fn charge(&mut self, size: Size) -> Result<(), String> {
        let (max_depth, max_bytes) = (self.limits.config_depth, self.limits.config_size);
        self.total.values += size.values;
        self.total.bytes += size.bytes;
        if self.open.len() + size.depth > max_depth.into() {
            Err(format!(
                "nested deeper than {max_depth} levels; raise --max-config-depth"
            ))
        } else if self.total.bytes > max_bytes {
            Err(format!(
                "larger than {max_bytes} bytes with its aliases expanded; raise --max-config-size"
            ))
        } else if self.total.values > MAX_VALUES {
            Err(format!(
                "more than {MAX_VALUES} values with its aliases expanded; make the file smaller"
            ))
        } else {
            Ok(())
        }
    }

    fn finish(&mut self, node: Node, anchor: usize) -> Result<(), String> {
        self.lines.close(node.entry);
        if anchor != 0 {
            self.charge(node.size)?;
            self.anchors.insert(anchor, node.clone());
        } else if self.expects_key() {
            // The value's entry gets the key's line, so only an alias could need the key's own.
            self.lines.discard(node.entry);
        }
        match self.open.last_mut() {
            Some(parent) => return parent.add(node),
            None if node.json == "null" => {}
            None if self.is_for_kubectl || self.documents.is_empty() => {
                self.lines.set_root(node.entry);
                // An anchor holds an entry of these lines, and ends with its document.
                self.anchors.clear();
                let lines = std::mem::take(&mut self.lines);
                self.documents.push((node.json, lines));
            }
            None => {
                return Err(format!(
                    "a second YAML document begins on line {}; join the documents into one",
                    node.line
                ));
            }
        }
        Ok(())
    }
}

impl Collection {
    fn add(&mut self, child: Node) -> Result<(), String> {
        let size = &mut self.node.size;
        size.depth = size.depth.max(child.size.depth + 1);
        size.values += child.size.values;
        size.bytes += child.size.bytes;
        match &mut self.contents {
            Contents::List(items) => items.push(child.json),
            Contents::Mapping(mapping) => mapping.add(child)?,
        }
        Ok(())
    }
}

impl Mapping {
    /// Takes keys and values in turn.
    fn add(&mut self, child: Node) -> Result<(), String> {
        match self.key.take() {
            Some((key, _)) if key == "<<" => {
                self.merge(&child.json)
                    .map_err(|_| "`<<` takes a mapping or a list of mappings")?;
            }
            Some((key, _)) => drop(self.fields.insert(key, child.json)),
            None => {
                let key: String =
                    serde_json::from_str(&child.json).map_err(|_| "a key must be plain text")?;
                if self.fields.contains_key(&key) {
                    return Err(format!(
                        "the key {} is given twice; remove one",
                        quoted(&key)
                    ));
                }
                self.key = Some((key, child.line));
            }
        }
        Ok(())
    }

    fn merge(&mut self, json: &str) -> serde_json::Result<()> {
        let sources: Vec<BTreeMap<String, &RawValue>> = match json.starts_with('[') {
            true => serde_json::from_str(json)?,
            false => vec![serde_json::from_str(json)?],
        };
        for (key, value) in sources.into_iter().flatten() {
            self.merged.entry(key).or_insert_with(|| value.get().into());
        }
        Ok(())
    }

    fn into_json(mut self) -> String {
        self.merged.append(&mut self.fields);
        let field = |(key, value): (String, String)| json_string(&key) + ":" + &value;
        let fields: Vec<_> = self.merged.into_iter().map(field).collect();
        format!("{{{}}}", fields.join(","))
    }
}
