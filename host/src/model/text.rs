//! Keeps text from users and guests from acting as anything but text.

/// `text` on one line, with control characters and direction overrides escaped.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// Like [`one_line`], but line breaks stay: for a whole message bound for a terminal.
pub fn lines(text: &str) -> String {
    text.split('\n')
        .map(one_line)
        .collect::<Vec<_>>()
        .join("\n")
}

/// `text` cut to at most `max_bytes`, ending in three dots if anything was lost.
pub fn clipped(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(max_bytes.saturating_sub(3));
    format!("{}...", &text[..end])
}

/// `text` escaped, shortened and in quotes, for naming a bad value in a message.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", one_line(&clipped(text, 300)))
}

/// The first few of `items`, for one line.
pub fn abridged(items: &[String]) -> String {
    const SHOWN: usize = 8;
    match items.len().saturating_sub(SHOWN) {
        0 => items.join(", "),
        more => format!("{} and {more} more", items[..SHOWN].join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_a_terminal_would_obey() {
        assert_eq!(one_line("a\n\x1b[0m\u{202e}é"), r"a\n\u{1b}[0m\u{202e}é");
        assert_eq!(lines("a\nb\r"), "a\nb\\r");
    }

    #[test]
    fn clips_between_characters() {
        assert_eq!(clipped("ééééé", 8), "éé...");
        assert_eq!(clipped("abc", 3), "abc");
    }
}
