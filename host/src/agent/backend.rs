//! Where a host gets its claims, and whether it has a cluster at all.

use std::collections::{BTreeSet, HashMap};
use std::future::ready;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use futures::future::BoxFuture;

use crate::cluster::Cluster;
use crate::model::{
    Api, Claim, ClaimRef, ClaimSource, ClaimUid, DeviceStatus, DriverName, FactSource, FetchError,
    FixedFacts, NodeName,
};

pub enum Backend {
    Cluster(Cluster),
    /// `wasdra publish`, which writes the slices of shared pools and has no kubelet.
    Publisher(Cluster),
    /// No credentials, for this reason. The device plugin API needs none.
    NoCluster(String),
    /// A rehearsal, in which neither slices nor labels are written.
    Claims(Arc<dyn ClaimSource>),
}

impl Backend {
    pub(super) fn cluster(&self) -> Option<&Cluster> {
        match self {
            Self::Cluster(cluster) | Self::Publisher(cluster) => Some(cluster),
            _ => None,
        }
    }

    pub(super) fn is_publisher(&self) -> bool {
        matches!(self, Self::Publisher(_))
    }

    pub(super) fn claims(&self) -> Arc<dyn ClaimSource> {
        match self {
            Self::Cluster(cluster) | Self::Publisher(cluster) => Arc::new(cluster.clone()),
            Self::NoCluster(why) => Arc::new(NoClaims(why.clone())),
            Self::Claims(claims) => claims.clone(),
        }
    }

    pub(super) fn facts(&self, node: &NodeName) -> Arc<dyn FactSource> {
        match self {
            Self::Cluster(cluster) => cluster.facts(Some(node.clone())),
            Self::Publisher(cluster) => cluster.facts(None),
            Self::NoCluster(why) => Arc::new(FixedFacts(Err(why.clone()))),
            Self::Claims(_) => Arc::new(FixedFacts::no_cluster()),
        }
    }

    pub(super) fn check_serves(&self, api: Api) -> Result<()> {
        match self {
            Self::NoCluster(why) if api == Api::Dra => bail!("DRA needs the API server: {why}"),
            _ => Ok(()),
        }
    }
}

struct NoClaims(String);

impl ClaimSource for NoClaims {
    fn fetch<'a>(
        &'a self,
        _: &'a DriverName,
        _: &'a ClaimRef,
    ) -> BoxFuture<'a, Result<Claim, FetchError>> {
        Box::pin(ready(Err(FetchError::Unavailable(self.0.clone()))))
    }

    fn find<'a>(
        &'a self,
        _: &'a DriverName,
        _: &'a BTreeSet<ClaimUid>,
    ) -> BoxFuture<'a, Result<HashMap<ClaimUid, Claim>, FetchError>> {
        Box::pin(ready(Err(FetchError::Unavailable(self.0.clone()))))
    }

    fn write_status<'a>(
        &'a self,
        _: &'a DriverName,
        _: &'a ClaimRef,
        _: &'a [DeviceStatus],
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(ready(Err(anyhow!(self.0.clone()))))
    }
}
