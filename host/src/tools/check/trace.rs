//! A record of what the guest under test did with its grants.
//!
//! A check that runs claims is made of trials. Each trial starts from the same node, since what the
//! last one left changed is put back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::baseline::{Baseline, Difference, Role};
use super::progress::Progress;
use super::put_back::put_back;
use crate::guest::{FileState, FileUse, Grants, Inspector, Observer};
use crate::model::text::quoted;
use crate::os::sync::{blocking, lock};

/// How long a real node may take to show the effect of a change.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const SETTLING_STEP: Duration = Duration::from_millis(50);
const MAX_EFFECTS: usize = 200_000;

pub struct Trace {
    files: Inspector,
    /// Whether the guest works on the node itself, which also changes while no guest runs.
    is_on_node: bool,
    progress: Arc<Progress>,
    unused: Mutex<Grants>,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    /// The node as `check` found it.
    run: Baseline,
    trial: Baseline,
    /// The changes of this trial, in order.
    effects: Vec<Effect>,
    has_called_helper: bool,
    /// Files that change by themselves, such as counters.
    volatile: BTreeSet<String>,
    /// While `setup` runs, the effects of the trial wait here. What `setup` changes is meant to last,
    /// so it counts towards the run and towards no trial.
    effects_before_setup: Option<Vec<Effect>>,
    is_closed: bool,
}

/// One change that a guest made.
#[derive(Clone, PartialEq)]
pub enum Effect {
    File {
        verb: &'static str,
        path: String,
    },
    /// What it changed cannot be seen.
    HelperCall,
}

/// What is left after `check` has tried to leave the node as it found it.
pub struct Remains {
    /// How many paths were still changed, and are back now.
    pub put_back: usize,
    /// A sentence for each thing that is, or may be, still changed.
    pub left: Vec<String>,
}

impl Trace {
    pub fn new(
        grants: Grants,
        files: Inspector,
        is_on_node: bool,
        progress: Arc<Progress>,
    ) -> Self {
        Self {
            files,
            is_on_node,
            progress,
            unused: Mutex::new(grants),
            record: Mutex::default(),
        }
    }

    /// The grants that nothing has needed so far.
    pub fn unused_grants(&self) -> Grants {
        lock(&self.unused).clone()
    }

    /// Runs `work`, and then puts back what it left changed.
    pub async fn trial<T>(self: &Arc<Self>, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.with_record(|record, files| {
            record.trial = Baseline::after(&record.trial, files)?;
            record.has_called_helper |= record.effects.contains(&Effect::HelperCall);
            record.effects.clear();
            Ok(())
        })
        .await?;
        let result = work.await;
        // What cannot be put back stays in the record of the whole run, which `close` reports.
        self.with_record(|record, files| put_back(&record.trial, files))
            .await?;
        result
    }

    /// Has the next trial watch the paths that were used in the last trial of `other`.
    pub async fn learn_from(self: &Arc<Self>, other: &Arc<Self>) -> Result<()> {
        let take = |record: &mut Record, _: &Inspector| Ok(std::mem::take(&mut record.trial));
        let learnt = other.with_record(take).await?;
        self.with_record(|record, _| {
            record.trial = learnt;
            Ok(())
        })
        .await
    }

    /// The changes of this trial so far.
    pub async fn effects(self: &Arc<Self>) -> Result<Vec<Effect>> {
        self.with_record(|record, _| Ok(record.effects.clone()))
            .await
    }

    /// The paths that are not as they were when this trial began.
    pub async fn differences(self: &Arc<Self>) -> Result<Vec<Difference>> {
        self.differences_in(|record| &record.trial).await
    }

    /// Like [`Self::differences`], for those that `counts` accepts, once a real node has had time to
    /// catch up.
    pub async fn lasting_differences(
        self: &Arc<Self>,
        counts: impl Fn(&Difference) -> bool,
    ) -> Result<Vec<Difference>> {
        self.settle(|record| &record.trial, counts).await
    }

    /// Removes what the guest made in this trial below any of `folders`.
    pub async fn remove_made_below(self: &Arc<Self>, folders: &'static [&str]) -> Result<()> {
        self.with_record(move |record, files| {
            for made in record.trial.differences(files)?.iter().rev() {
                let path = std::path::Path::new(&made.path);
                if made.is_leftover() && folders.iter().any(|folder| path.starts_with(folder)) {
                    files.remove(&made.path)?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Refuses all further changes, and puts the node back as `check` found it.
    pub async fn close(self: &Arc<Self>) -> Result<Remains> {
        let (changed, causes, mut blind) = self
            .with_record(|record, files| {
                record.is_closed = true;
                let changed = record.run.differences(files)?;
                let causes = put_back(&record.run, files)?;
                let mut blind: Vec<_> = (record.run.blind_writes().iter())
                    .map(|path| format!("the writes to {} cannot be taken back", quoted(path)))
                    .collect();
                if record.has_called_helper || record.effects.contains(&Effect::HelperCall) {
                    blind.push("what the helper changed cannot be seen or taken back".into());
                }
                Ok((changed, causes, blind))
            })
            .await?;
        let lasting = self.settle(|record| &record.run, |_| true).await?;
        let mut left: Vec<_> = (lasting.iter())
            .map(|difference| match causes.get(&difference.path) {
                Some(cause) => format!("{difference}: {cause}"),
                None => difference.to_string(),
            })
            .collect();
        left.append(&mut blind);
        let is_back = |old: &&Difference| {
            old.role != Role::Seen
                && old.matters()
                && lasting.iter().all(|new| new.path != old.path)
        };
        Ok(Remains {
            put_back: changed.iter().filter(is_back).count(),
            left,
        })
    }

    async fn settle(
        self: &Arc<Self>,
        baseline: fn(&Record) -> &Baseline,
        counts: impl Fn(&Difference) -> bool,
    ) -> Result<Vec<Difference>> {
        let (start, mut last_seen) = (Instant::now(), BTreeMap::new());
        loop {
            let mut differences = self.differences_in(baseline).await?;
            differences.retain(&counts);
            if differences.is_empty() || !self.is_on_node || start.elapsed() > SETTLING_TIME {
                return Ok(differences);
            }
            let mut volatile = Vec::new();
            for Difference {
                path, now, role, ..
            } in differences
            {
                if role == Role::Seen
                    && matches!(now, FileState::File { .. })
                    && (last_seen.insert(path.clone(), now.clone())).is_some_and(|last| last != now)
                {
                    volatile.push(path);
                }
            }
            self.with_record(|record, _| {
                record.volatile.extend(volatile);
                Ok(())
            })
            .await?;
            tokio::time::sleep(SETTLING_STEP).await;
        }
    }

    async fn differences_in(
        self: &Arc<Self>,
        baseline: fn(&Record) -> &Baseline,
    ) -> Result<Vec<Difference>> {
        self.with_record(move |record, files| {
            let mut differences = baseline(record).differences(files)?;
            differences.retain(|found| found.matters() && !record.volatile.contains(&found.path));
            Ok(differences)
        })
        .await
    }

    /// Guests hold the record's lock while they wait for files, so the async thread never takes it.
    async fn with_record<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Record, &Inspector) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        blocking(move || work(&mut lock(&this.record), &this.files)).await
    }
}

impl Observer for Trace {
    fn used_grant(&self, remove_used: &dyn Fn(&mut Grants)) {
        remove_used(&mut lock(&self.unused));
    }

    fn before_change(&self) -> Result<()> {
        let mut record = lock(&self.record);
        ensure!(!record.is_closed, "`wasdra check` has ended");
        ensure!(
            record.effects.len() < MAX_EFFECTS,
            "`wasdra check` cannot follow more than {MAX_EFFECTS} changes"
        );
        // If it is a file that changes, `before_file_use` follows and corrects this.
        record.effects.push(Effect::HelperCall);
        record.run.changes += 1;
        if record.effects_before_setup.is_none() {
            record.trial.changes += 1;
        }
        Ok(())
    }

    fn before_file_use(&self, path: &str, file_use: FileUse) -> Result<()> {
        let Record {
            run,
            trial,
            effects,
            effects_before_setup,
            ..
        } = &mut *lock(&self.record);
        let verb = match file_use {
            FileUse::Lookup | FileUse::Read => None,
            FileUse::Write(_) => Some("writing to"),
            FileUse::MakeFolder => Some("making"),
            FileUse::SetMode => Some("setting the mode of"),
            FileUse::Remove => Some("removing"),
        };
        if let Some(verb) = verb
            && let Some(effect) = effects
                .iter_mut()
                .rfind(|effect| **effect == Effect::HelperCall)
        {
            let path = path.into();
            *effect = Effect::File { verb, path };
        }
        let trial = effects_before_setup.is_none().then_some(trial);
        for baseline in [run].into_iter().chain(trial) {
            baseline.before_use(&self.files, path, file_use)?;
        }
        Ok(())
    }

    fn setting_up(&self, is_running: bool) {
        let record = &mut *lock(&self.record);
        if is_running {
            record.effects_before_setup = Some(std::mem::take(&mut record.effects));
        } else {
            record.has_called_helper |= record.effects.contains(&Effect::HelperCall);
            record.effects = record.effects_before_setup.take().unwrap_or_default();
        }
    }

    fn asked_for_retry(&self, call: &str, message: &str) {
        (self.progress).note(&format!(
            "{call} asks to be called again: {}",
            quoted(message)
        ));
    }
}

impl std::fmt::Display for Effect {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::File { verb, path } => write!(f, "{verb} {}", quoted(path)),
            Self::HelperCall => f.write_str("a call to its helper"),
        }
    }
}
