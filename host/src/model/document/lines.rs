//! Remembers the line on which each value of a file was written.

use std::ops::Range;

/// All values in the order of the file, so each list or mapping is followed by its contents. A
/// file may hold a million values, so none has an allocation of its own.
#[derive(Debug, Default)]
pub(super) struct Lines {
    entries: Vec<Entry>,
    /// The keys and list indexes of all entries, end to end.
    keys: String,
    root: usize,
}

#[derive(Debug, Clone)]
struct Entry {
    key: Range<usize>,
    line: usize,
    /// How many of the following entries lie inside this one.
    contents: usize,
}

impl Lines {
    /// Adds a value, and gives its entry. Until that is closed, further values lie inside it.
    pub fn open(&mut self, key: &str, line: usize) -> usize {
        let start = self.keys.len();
        self.keys += key;
        self.entries.push(Entry {
            key: start..self.keys.len(),
            line,
            contents: 0,
        });
        self.entries.len() - 1
    }

    pub fn close(&mut self, entry: usize) {
        self.entries[entry].contents = self.entries.len() - entry - 1;
    }

    /// Removes the newest entry, with its contents.
    pub fn discard(&mut self, entry: usize) {
        self.entries.truncate(entry);
    }

    /// Adds the contents of an earlier entry again, for an alias.
    pub fn repeat_contents(&mut self, entry: usize) {
        self.entries.extend_from_within(self.contents(entry));
    }

    /// Makes paths start at this entry. Empty YAML documents may come before it.
    pub fn set_root(&mut self, entry: usize) {
        self.root = entry;
    }

    /// The line of the deepest part of `path` that exists.
    pub fn find(&self, mut path: &str) -> usize {
        const SEPARATORS: [char; 3] = ['.', '[', ']'];
        let mut entry = self.root;
        if self.entries.is_empty() {
            return 1;
        }
        loop {
            path = path.trim_start_matches(SEPARATORS);
            let fitting = self.children(entry).filter_map(|child| {
                let rest = path.strip_prefix(&self.keys[self.entries[child].key.clone()])?;
                (rest.is_empty() || rest.starts_with(SEPARATORS)).then_some((child, rest))
            });
            // Keys may hold dots, so the longest key that fits wins.
            match fitting.min_by_key(|(_, rest)| rest.len()) {
                Some(deeper) => (entry, path) = deeper,
                None => return self.entries[entry].line,
            }
        }
    }

    fn contents(&self, entry: usize) -> Range<usize> {
        entry + 1..entry + 1 + self.entries[entry].contents
    }

    fn children(&self, entry: usize) -> impl Iterator<Item = usize> {
        let Range { start, end } = self.contents(entry);
        let inside = move |child: usize| (child < end).then_some(child);
        std::iter::successors(inside(start), move |child| {
            inside(self.contents(*child).end)
        })
    }
}
