//! Says what `check` is doing while it runs.

use std::sync::Mutex;
use std::time::Duration;

use crate::model::text::one_line;
use crate::os::progress::while_slow;
use crate::os::sync::lock;

/// One line for the user, which is safe to print.
pub enum Update {
    /// The next update makes it worthless.
    Began(String),
    Note(String),
}

pub struct Progress {
    show: fn(Update),
    position: Mutex<Position>,
}

#[derive(Default)]
struct Position {
    check: &'static str,
    step: String,
    last_note: String,
}

impl Progress {
    pub fn new(show: fn(Update)) -> Self {
        Self {
            show,
            position: Mutex::default(),
        }
    }

    /// Runs a check's work, and speaks up now and then for as long as it lasts.
    pub async fn during<T>(&self, check: &'static str, work: impl Future<Output = T>) -> T {
        *lock(&self.position) = Position {
            check,
            ..Position::default()
        };
        (self.show)(Update::Began(format!("checking {check}")));
        let note = |time: Duration| self.note(&format!("still running after {} s", time.as_secs()));
        while_slow(work, note).await
    }

    /// Names the part of the check that runs now, for later notes.
    pub fn step(&self, step: String) {
        lock(&self.position).step = format!(", {step}");
    }

    /// Shows `text`, unless it is what was shown last.
    pub fn note(&self, text: &str) {
        let mut position = lock(&self.position);
        let note = one_line(&format!("{}{}: {text}", position.check, position.step));
        if note != position.last_note {
            position.last_note.clone_from(&note);
            drop(position);
            (self.show)(Update::Note(note));
        }
    }
}
