//! Tells the other hosts of a driver which records changed, so that they read only those.
//!
//! A host writes a log into its file in `hosts/`: a header, then `+<uid>` before it changes a record
//! and `-<uid>` after. The log is only a shortcut. Whoever finds no header, or not the header that
//! it knows, reads every record instead.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use crate::model::ClaimUid;

const STARTING: &str = "starting";
const SERVING: &str = "serving ";
const HEADER_BYTES: usize = STARTING.len() + " 0123456789abcdef\n".len();
/// A longer log starts over, which costs each peer one look at every record.
const MAX_BYTES: u64 = 256 << 10;

type Header = [u8; HEADER_BYTES];

/// This host's log.
pub struct ChangeLog {
    file: File,
    /// Zero while the log has no header.
    length: u64,
    is_serving: bool,
    unfinished: BTreeSet<ClaimUid>,
}

impl ChangeLog {
    pub fn new(file: File) -> io::Result<Self> {
        let mut log = Self {
            file,
            length: 0,
            is_serving: false,
            unfinished: BTreeSet::new(),
        };
        log.start_over().map(|()| log)
    }

    /// Goes on in another file, since the last one was deleted.
    pub fn move_to(&mut self, file: File) -> io::Result<()> {
        self.file = file;
        self.start_over()
    }

    pub fn set_serving(&mut self) -> io::Result<()> {
        self.is_serving = true;
        self.start_over()
    }

    /// The record may change once this has succeeded.
    pub fn begin(&mut self, uid: &ClaimUid) -> io::Result<()> {
        self.unfinished.insert(uid.clone());
        self.note(&format!("+{uid}\n"))
    }

    pub fn end(&mut self, uid: &ClaimUid) {
        self.unfinished.remove(uid);
        // Without this line, peers only go on checking the record.
        self.note(&format!("-{uid}\n")).ok();
    }

    fn note(&mut self, line: &str) -> io::Result<()> {
        match self.length {
            1..MAX_BYTES => self.append(line),
            _ => self.start_over(),
        }
    }

    fn start_over(&mut self) -> io::Result<()> {
        self.empty()?;
        let state = if self.is_serving { SERVING } else { STARTING };
        let unfinished: String = self
            .unfinished
            .iter()
            .map(|uid| format!("+{uid}\n"))
            .collect();
        self.append(&format!("{state} {:016x}\n{unfinished}", fastrand::u64(..)))
    }

    fn append(&mut self, text: &str) -> io::Result<()> {
        let written = self.file.write_all_at(text.as_bytes(), self.length);
        self.length += text.len() as u64;
        // A log with a gap would mislead. Emptying it works on a full disk too.
        written.or_else(|_| self.empty())
    }

    fn empty(&mut self) -> io::Result<()> {
        self.length = 0;
        self.file.set_len(0)
    }
}

/// Whether the host that writes this log has yet to bind its sockets.
pub fn is_starting(log: &File) -> io::Result<bool> {
    Ok(header(log)?.is_some_and(|header| header.starts_with(STARTING.as_bytes())))
}

/// How far another host's log has been read.
#[derive(Clone, Default)]
pub struct Bookmark {
    header: Option<Header>,
    offset: u64,
    /// These may change with no further line, if the host is killed.
    unfinished: BTreeSet<ClaimUid>,
}

impl Bookmark {
    /// The records that may have changed since the last call, or `None` if the log does not tell.
    pub fn advance(&mut self, mut log: &File) -> io::Result<Option<BTreeSet<ClaimUid>>> {
        let found = header(log)?;
        let continues = found.is_some() && found == self.header;
        if !continues {
            *self = Self {
                header: found,
                offset: HEADER_BYTES as u64,
                unfinished: BTreeSet::new(),
            };
        }
        let mut text = Vec::new();
        log.seek(SeekFrom::Start(self.offset))?;
        log.take(MAX_BYTES * 2).read_to_end(&mut text)?;
        let changed = self.read_lines(&String::from_utf8_lossy(&text));
        if changed.is_none() || header(log)? != found {
            *self = Self::default();
            return Ok(None);
        }
        Ok(changed.filter(|_| continues))
    }

    fn read_lines(&mut self, text: &str) -> Option<BTreeSet<ClaimUid>> {
        let mut changed = self.unfinished.clone();
        for line in text
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
        {
            let (sign, uid) = line.split_at_checked(1)?;
            let uid: ClaimUid = uid.parse().ok()?;
            match sign {
                "+" => self.unfinished.insert(uid.clone()),
                _ => self.unfinished.remove(&uid),
            };
            changed.insert(uid);
            self.offset += line.len() as u64 + 1;
        }
        Some(changed)
    }
}

fn header(log: &File) -> io::Result<Option<Header>> {
    let mut header = [0; HEADER_BYTES];
    match log.read_exact_at(&mut header, 0) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        read => read.map(|()| Some(header)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uid(text: &str) -> ClaimUid {
        text.parse().unwrap()
    }

    /// A log, and a function that reads on in it.
    fn open() -> (ChangeLog, impl FnMut() -> Option<Vec<String>>) {
        let file = tempfile::tempfile().unwrap();
        let (log, mut bookmark) = (
            ChangeLog::new(file.try_clone().unwrap()).unwrap(),
            Bookmark::default(),
        );
        (log, move || {
            Some(
                bookmark
                    .advance(&file)
                    .unwrap()?
                    .iter()
                    .map(ToString::to_string)
                    .collect(),
            )
        })
    }

    #[test]
    fn a_record_counts_as_changed_until_its_change_is_seen_to_end() {
        let (mut log, mut read) = open();
        log.begin(&uid("a")).unwrap();
        assert_eq!(read(), None, "the first look must be at every record");
        assert_eq!(read().unwrap(), ["a"]);
        log.end(&uid("a"));
        log.begin(&uid("b")).unwrap();
        log.end(&uid("b"));
        assert_eq!(read().unwrap(), ["a", "b"]);
        assert_eq!(read().unwrap(), [""; 0]);
    }

    #[test]
    fn a_log_that_is_empty_or_started_over_tells_nothing_and_loses_no_open_change() {
        let (mut log, mut read) = open();
        log.begin(&uid("open")).unwrap();
        log.empty().unwrap();
        assert_eq!((read(), read()), (None, None));
        let busy = uid(&"b".repeat(50));
        for _ in 0..2 {
            for _ in 0..MAX_BYTES / 100 + 1 {
                log.begin(&busy).unwrap();
                log.end(&busy);
            }
            assert_eq!(read(), None);
            assert_eq!(read().unwrap(), ["open"]);
        }
        assert!(log.file.metadata().unwrap().len() < MAX_BYTES);
    }
}
