//! The made-up cluster that a guest is told about where there is none.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::model::{ApiSupport, FactSource, FixedFacts, is_label_key, is_label_value};

#[derive(clap::Args)]
pub struct ClusterFlags {
    /// A label that the guest finds on its Node; may be repeated
    #[arg(long, env = "WASDRA_NODE_LABEL", value_name = "NAME=VALUE", value_delimiter = ',', value_parser = parse_label)]
    node_label: Vec<(String, String)>,

    /// The version that the guest is told the API server has, and that slices are made for [default: 1.34]
    #[arg(long, env = "WASDRA_KUBERNETES", value_name = "VERSION", value_parser = parse_version)]
    kubernetes: Option<(u32, u32)>,
}

impl ClusterFlags {
    pub fn kubernetes(&self) -> Option<(u32, u32)> {
        self.kubernetes
    }

    pub fn facts(self) -> Arc<dyn FactSource> {
        let (major, minor) = self.kubernetes.unwrap_or((1, 34));
        let support = ApiSupport {
            major,
            minor,
            features: Default::default(),
        };
        Arc::new(FixedFacts(Ok((
            self.node_label.into_iter().collect(),
            support,
        ))))
    }
}

fn parse_label(text: &str) -> Result<(String, String)> {
    let (name, value) = text
        .split_once('=')
        .context("write it as in example.com/pool=a")?;
    ensure!(
        is_label_key(name) && is_label_value(value),
        "Kubernetes allows no such label"
    );
    Ok((name.into(), value.into()))
}

fn parse_version(text: &str) -> Result<(u32, u32)> {
    let numbers = text
        .split_once('.')
        .and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
    numbers.context("write it as in 1.34")
}
