//! Reads the config file again when it changes.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Config, ConfigCopy};
use crate::model::{Digest, Limits};
use crate::observe::problems::Problems;
use crate::os::sync::blocking;
use crate::os::watch::PathWatch;

/// How long to wait after a change, so that an editor can finish saving.
const SETTLE: Duration = Duration::from_millis(200);
/// How often the file is read anyway, since some file systems give no events.
const POLL: Duration = Duration::from_secs(10);

/// A config file that is being followed.
pub struct ConfigFile {
    path: PathBuf,
    limits: Limits,
    copy: ConfigCopy,
    watch: PathWatch,
    /// The config that the host was last given.
    last: Config,
    parsed: Option<ParsedFile>,
}

/// What one content of the file meant, so that the same content is never parsed twice.
#[derive(Clone)]
struct ParsedFile {
    digest: Digest,
    config: Result<Config, String>,
}

impl ConfigFile {
    /// `current` is what the file held when it was last read.
    pub fn follow(path: &Path, limits: Limits, current: Config) -> Self {
        Self {
            path: path.into(),
            limits,
            copy: ConfigCopy::default(),
            watch: PathWatch::changes(),
            parsed: current.text_digest().map(|digest| ParsedFile {
                digest: digest.clone(),
                config: Ok(current.clone()),
            }),
            last: current,
        }
    }

    pub fn with_copy(self, copy: ConfigCopy) -> Self {
        Self { copy, ..self }
    }

    /// Waits until the file is saved anew, and is valid. A bad file is reported and passed over.
    pub async fn changed(&mut self, problems: &Problems) -> Config {
        loop {
            let (path, watch) = (self.path.clone(), self.watch.clone());
            let set = blocking(move || Ok(paths_to_watch(&path).map(|paths| watch.set(paths))));
            let watch_began = match set.await {
                Ok(Some(began)) => began,
                Ok(None) => std::future::pending().await,
                // The poll finds changes until the next round sets the watch.
                Err(_) => false,
            };
            let saved = !watch_began
                && tokio::time::timeout(POLL, self.watch.changed())
                    .await
                    .is_ok()
                && !self.watch.is_polling();
            tokio::time::sleep(SETTLE).await;
            self.watch.take();

            let read = self.read().await.context("the config was not reloaded");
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

    async fn read(&mut self) -> Result<Config> {
        let (path, limits, known) = (self.path.clone(), self.limits, self.parsed.clone());
        let copy = self.copy.clone();
        let parsed = blocking(move || {
            let bytes = copy.read(&path, &limits)?;
            let digest = Digest::of(&bytes);
            let known = known.filter(|known| known.digest == digest);
            Ok(known.unwrap_or_else(|| ParsedFile {
                digest,
                config: copy
                    .parse(&path, &bytes, &limits)
                    .map_err(|error| format!("{error:#}")),
            }))
        });
        let parsed = self.parsed.insert(parsed.await?);
        parsed.config.clone().map_err(anyhow::Error::msg)
    }
}

/// Gives nothing for a pipe, as from `<(...)`, which can be read only once.
fn paths_to_watch(path: &Path) -> Option<Vec<PathBuf>> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
        return None;
    }
    // The kubelet updates a ConfigMap by flipping the link `..data` beside the file.
    let paths = [path.to_owned(), path.with_file_name("..data")];
    let paths = paths.into_iter().chain(path.canonicalize());
    Some(paths.flat_map(std::path::absolute).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_file_is_parsed_again_only_when_its_content_has_changed() {
        let folder = tempfile::tempdir().unwrap();
        let (path, limits) = (folder.path().join("c.yaml"), Limits::default());
        let save = |count: &str| {
            let text =
                format!("drivers: [{{module: 'builtin:sim', settings: {{count: {count}}}}}]");
            fs::write(&path, text).unwrap();
        };
        let address = |config: &Config| config.drivers[0].settings.as_json().as_ptr();
        save("1");
        let first = Config::read(&path, &limits).unwrap();
        let mut file = ConfigFile::follow(&path, limits, first.clone());

        save("1");
        assert_eq!(address(&file.read().await.unwrap()), address(&first));
        fs::remove_file(&path).unwrap();
        assert!(file.read().await.is_err());
        save("[");
        assert!(file.read().await.is_err() && file.read().await.is_err());
        save("2");
        let second = file.read().await.unwrap();
        assert_eq!(second.drivers[0].settings.json(), r#"{"count":2}"#);
        assert_eq!(address(&file.read().await.unwrap()), address(&second));
    }
}
