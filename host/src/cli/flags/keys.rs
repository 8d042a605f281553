//! The `--verify-key` flag.

use std::path::PathBuf;

use anyhow::Result;

use crate::guest::source::signature::Keys;
use crate::os::sync::blocking;

#[derive(clap::Args)]
#[command(next_help_heading = "Signatures")]
pub struct KeyFlags {
    /// Refuse any module, other than a bundled one, that none of these public keys has signed. May be repeated
    #[arg(long, env = "WASDRA_VERIFY_KEY", value_name = "FILE")]
    pub verify_key: Vec<PathBuf>,
}

impl KeyFlags {
    pub async fn read(&self) -> Result<Keys> {
        let files = self.verify_key.clone();
        blocking(move || Keys::read(&files)).await
    }
}
