//! Reads the config file again when it changes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Config;
use crate::model::Limits;
use crate::observe::problems::Problems;
use crate::os::sync::blocking;
use crate::os::watch::PathWatch;

/// Lets an editor finish saving.
const SETTLE: Duration = Duration::from_millis(200);
/// For file systems that give no events.
const POLL: Duration = Duration::from_secs(10);

/// A config file that is being followed.
pub struct ConfigFile {
    path: PathBuf,
    limits: Limits,
    watch: PathWatch,
    last: Config,
}

impl ConfigFile {
    /// `current` is what the file held when it was last read.
    pub fn follow(path: &Path, limits: Limits, current: Config) -> Self {
        Self {
            path: path.into(),
            limits,
            watch: PathWatch::changes(),
            last: current,
        }
    }

    /// Waits until the file is saved anew, and is valid. A bad file is reported and passed over.
    pub async fn changed(&mut self, problems: &Problems) -> Config {
        // A pipe, as from `<(...)`, can be read only once.
        if self.path.exists() && !self.path.is_file() {
            std::future::pending::<()>().await;
        }
        loop {
            // The kubelet updates a ConfigMap by flipping the link `..data` beside the file.
            let paths = [
                Ok(self.path.clone()),
                Ok(self.path.with_file_name("..data")),
                self.path.canonicalize(),
            ];
            let watch_began = self.watch.set(
                paths
                    .into_iter()
                    .flatten()
                    .flat_map(std::path::absolute)
                    .collect(),
            );
            let saved = !watch_began
                && tokio::time::timeout(POLL, self.watch.changed())
                    .await
                    .is_ok();
            tokio::time::sleep(SETTLE).await;
            self.watch.take();

            let (path, limits) = (self.path.clone(), self.limits);
            let read = blocking(move || Config::read(&path, &limits)).await;
            let read = read.map_err(|error| error.context("the config was not reloaded"));
            // A save that leaves the text alone may still have brought a new module file.
            if let Some(config) = problems
                .track("ConfigInvalid", "", read)
                .filter(|new| saved || *new != self.last)
            {
                self.last = config.clone();
                return config;
            }
        }
    }
}
