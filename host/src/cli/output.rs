//! Tables and JSON on standard output.

use std::io::{self, Write};

use crate::model::text::one_line;

/// Makes a terminal erase the line that the cursor is on.
pub const CLEAR_LINE: &str = "\x1b[2K";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(clap::Args)]
pub struct OutputArgs {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    pub output: Format,
}

/// Standard output was closed, as by `| head`.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
struct OutputClosed;

pub fn is_output_closed(error: &anyhow::Error) -> bool {
    error.is::<OutputClosed>()
}

/// Prints `text` and a line break. Unlike `println!`, it does not panic on a closed pipe.
pub fn print(text: impl std::fmt::Display) -> anyhow::Result<()> {
    writeln!(io::stdout(), "{text}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => OutputClosed.into(),
        _ => error.into(),
    })
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

/// Lines up the rows under the header. Cells are escaped, so they may hold any text.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<String> {
    let rows = std::iter::once(header.map(str::to_owned)).chain(rows);
    columns(rows.map(Vec::from))
}

/// Like [`table`], for rows whose length is not known beforehand. The first is the header.
pub fn columns(rows: impl IntoIterator<Item = Vec<String>>) -> anyhow::Result<String> {
    let mut writer = tabwriter::TabWriter::new(Vec::new());
    for row in rows {
        let cells: Vec<_> = row.iter().map(|cell| one_line(cell)).collect();
        writeln!(writer, "{}", cells.join("\t"))?;
    }
    let text = String::from_utf8(writer.into_inner()?)?;
    Ok(text
        .lines()
        .map(str::trim_end)
        .collect::<Vec<_>>()
        .join("\n"))
}
