//! Whether calls reach real helpers, or a recording of them.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::recording::{Recorder, Recording};
use crate::guest::SandboxOptions;
use crate::guest::capabilities::Backend;

#[derive(Clone)]
pub struct HelperSockets {
    /// With a recording, no call connects.
    pub(super) replay: Option<Arc<Recording>>,
    pub(super) recorder: Option<Arc<Recorder>>,
}

impl Backend for HelperSockets {
    fn open(options: &SandboxOptions) -> Result<Self> {
        let recording = match options.host_root.canonicalize()? == Path::new("/") {
            true => None,
            false => Recording::read(&options.host_root, &options.limits)?,
        };
        let replay = recording.or_else(|| (!options.may_reach_helpers).then(Recording::default));
        Ok(Self {
            replay: replay.map(Arc::new),
            recorder: None,
        })
    }

    fn stand_in(&self, _: &Path) -> Result<Self> {
        Ok(Self {
            replay: Some(self.replay.clone().unwrap_or_default()),
            recorder: None,
        })
    }

    fn capturing(&self, folder: &Path) -> Result<Self> {
        Ok(Self {
            replay: self.replay.clone(),
            recorder: Some(Arc::new(Recorder::new(folder))),
        })
    }

    fn finish_capture(&self) -> Result<()> {
        (self.recorder.iter()).try_for_each(|recorder| recorder.save(self.replay.as_deref()))
    }
}
