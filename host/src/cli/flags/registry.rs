//! The `--registry-*` flags.

use std::path::PathBuf;

use crate::guest::source::oci::RegistryArgs;

#[derive(clap::Args)]
#[command(next_help_heading = "Registries")]
pub struct RegistryFlags {
    /// Docker-style credentials [default: config.json in $DOCKER_CONFIG or ~/.docker]
    #[arg(long, env = "WASDRA_REGISTRY_CONFIG", value_name = "FILE")]
    registry_config: Option<PathBuf>,

    /// PEM certificates to trust beside the system's
    #[arg(long, env = "WASDRA_REGISTRY_CA", value_name = "FILE")]
    registry_ca: Option<PathBuf>,

    /// A registry to reach without TLS; one on loopback needs no flag. May be repeated
    #[arg(
        long,
        env = "WASDRA_REGISTRY_PLAIN_HTTP",
        value_name = "HOST:PORT",
        value_delimiter = ','
    )]
    registry_plain_http: Vec<String>,
}

impl RegistryFlags {
    pub fn options(&self) -> RegistryArgs {
        RegistryArgs {
            registry_config: self.registry_config.clone(),
            registry_ca: self.registry_ca.clone(),
            registry_plain_http: self.registry_plain_http.clone(),
        }
    }
}
