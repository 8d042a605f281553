//! The least that any driver must do for a claim, done by the benchmark itself.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use wasdra::internal::model::ClaimRef;

use crate::api::Api;
use crate::subject::KUBELET;

/// One GET, and one synced write on the file system of a driver's state.
pub async fn prepare(api: &Api, claim: &ClaimRef) -> Result<()> {
    let content = api.get_claim(claim).await?;
    let mut file = File::create(Path::new(KUBELET).join(&claim.name))?;
    file.write_all(content.as_bytes())?;
    Ok(file.sync_all()?)
}

pub fn unprepare(claim: &ClaimRef) -> Result<()> {
    Ok(fs::remove_file(Path::new(KUBELET).join(&claim.name))?)
}
