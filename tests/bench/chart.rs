//! Draws wasdra's figures as shares of the peer's.

use std::fmt::Write;

use crate::figures::Column;

/// How a figure's name begins, its label in the chart, and its unit.
const BARS: [(&str, &str, &str); 7] = [
    ("Prepare on an empty", "Prepare on an empty node", "ms"),
    (
        "Prepare while filling",
        "Prepare while the node fills",
        "ms",
    ),
    (
        "110 prepares, 32 at a time, median",
        "A burst of 110 prepares",
        "ms",
    ),
    ("CPU for 440", "CPU for 440 claims", "s"),
    ("Start to", "Start", "ms"),
    ("Resident memory, idle", "Memory when idle", "MB"),
    ("Resident memory, peak", "Memory at its peak", "MB"),
];
const LEFT: usize = 200;
const WIDTH: f64 = 360.0;

pub fn svg(ours: &Column, theirs: &Column) -> anyhow::Result<String> {
    let height = 50 + 30 * BARS.len();
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="{LEFT}" y="24"><tspan fill="#2563eb" font-weight="bold">wasdra</tspan> as a share of the Go driver. Shorter is better.</text>
"##
    );
    for (row, (start, label, unit)) in BARS.into_iter().enumerate() {
        let [ours, theirs] =
            [ours, theirs].map(|column| column.iter().find(|(name, _)| name.starts_with(start)));
        let (Some((_, ours)), Some((_, theirs))) = (ours, theirs) else {
            anyhow::bail!("no figure's name begins with {start:?}");
        };
        let (top, bar) = (40 + 30 * row, WIDTH * (ours / theirs).min(1.0));
        let (line, digits) = (top + 15, if *ours < 10.0 { 2 } else { 0 });
        writeln!(
            svg,
            r##"<text x="{}" y="{line}" text-anchor="end">{label}</text>
<rect x="{LEFT}" y="{top}" width="{WIDTH}" height="20" fill="#d4d4d8"/>
<rect x="{LEFT}" y="{top}" width="{bar:.0}" height="20" fill="#2563eb"/>
<text x="570" y="{line}">{ours:.digits$} against {theirs:.digits$} {unit}</text>"##,
            LEFT - 10
        )?;
    }
    Ok(svg + "</svg>\n")
}
