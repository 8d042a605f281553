//! The host's `wasdra:cluster`. `testing::cluster` is the native twin.

use bindings::wasdra::cluster::facts as wit;

use crate::cluster::ApiSupport;
use crate::{Error, Result};

mod bindings {
    include!("generated/cluster.rs");
}

pub fn node_labels() -> Result<Vec<(String, String)>> {
    wit::node_labels().map_err(error)
}

pub fn api_support() -> Result<ApiSupport> {
    Ok(serde_json::from_str(&wit::api_support().map_err(error)?)?)
}

fn error(error: wit::FactError) -> Error {
    match error.kind.as_str() {
        "denied" => Error::new(error.message),
        _ => Error::retry(error.message),
    }
}
