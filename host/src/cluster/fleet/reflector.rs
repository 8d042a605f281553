//! Keeps a cache equal to a collection: a list in pages, then a watch, and a list again if that fails.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use http::Method;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};

use super::Informers;
use crate::cluster::api::{ApiError, Media, escaped, with_retries};
use crate::cluster::publisher::{LONGEST_SILENCE, LONGEST_WATCH, events};
use crate::cluster::{Cluster, items, text};
use crate::observe::problems::Problems;
use crate::os::backoff::{Backoff, jittered};
use crate::os::tasks::{self, Task};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
const FAILURES_BEFORE_A_PROBLEM: u32 = 4;
/// A server that ends each watch at once is not asked more often than this.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
const FAILED: &str = "WatchFailed";

pub enum Collection {
    /// Those that a label selector chooses; all if it is empty.
    Nodes(String),
    /// Those that are bound to a node.
    Pods,
    Slices,
    /// The leases of the Nodes that a label selector chooses.
    Leases(String),
}

/// A cache of the part of each object that the fleet needs.
pub trait Store: Send + Sync + 'static {
    type Item: Send;

    fn item(object: &Value) -> Result<Self::Item, serde_json::Error>;

    /// Takes the result of a list.
    fn replace(&self, items: Vec<Self::Item>);

    /// Takes a watch's event, with the item of its object.
    fn apply(&self, item: Self::Item, is_deleted: bool, event: Value);
}

impl Collection {
    fn name(&self) -> &'static str {
        match self {
            Self::Nodes(_) => "Nodes",
            Self::Pods => "pods",
            Self::Slices => "ResourceSlices",
            Self::Leases(_) => "Leases",
        }
    }

    /// A page is held as a JSON tree, which takes some 25 times the bytes of its text.
    fn page_size(&self) -> usize {
        match self {
            Self::Slices => 25,
            _ => 100,
        }
    }

    /// The path, with a query that more parameters can follow.
    async fn path(&self, cluster: &Cluster) -> Result<String, ApiError> {
        Ok(match self {
            Self::Nodes(selector) => format!("/api/v1/nodes?labelSelector={}", escaped(selector)),
            Self::Pods => format!("/api/v1/pods?fieldSelector={}", escaped("spec.nodeName!=")),
            Self::Slices => (cluster.served().await?.version).path("resourceslices?fieldSelector="),
            Self::Leases(selector) => {
                format!(
                    "{}?labelSelector={}",
                    super::leases::PATH,
                    escaped(selector)
                )
            }
        })
    }

    /// What `keep` makes of each object, and the resource version of the list.
    pub async fn list<T>(
        &self,
        cluster: &Cluster,
        keep: impl Fn(&Value) -> Result<T, serde_json::Error>,
    ) -> Result<(Vec<T>, String)> {
        let list = async {
            if matches!(self, Self::Slices) {
                with_retries(|| cluster.rediscover()).await?;
            }
            let first_page = format!("{}&limit={}", self.path(cluster).await?, self.page_size());
            let (mut kept, mut path) = (Vec::new(), first_page.clone());
            loop {
                let get = || cluster.request_as(Media::WHOLE, Method::GET, &path, None);
                let page = with_retries(get).await?;
                anyhow::ensure!(page.get("items").is_some(), "the answer is not a list");
                for object in items(&page["items"]) {
                    kept.push(keep(object)?);
                }
                match text(&page["metadata"]["continue"]) {
                    "" => return Ok((kept, text(&page["metadata"]["resourceVersion"]).to_owned())),
                    token => path = format!("{first_page}&continue={}", escaped(token)),
                }
            }
        };
        (list.await).with_context(|| format!("cannot list the {}", self.name()))
    }
}

/// Fills the store, or fails. After that the task reports failures, and goes on.
pub async fn start<S: Store>(
    cluster: &Cluster,
    collection: Collection,
    informers: &Arc<Informers>,
    store: fn(&Informers) -> &S,
    problems: &Problems,
) -> Result<Task> {
    let mut reflector = Reflector {
        cluster: cluster.clone(),
        collection,
        problems: problems.clone(),
        version: None,
    };
    reflector.list(store(informers)).await?;
    let informers = informers.clone();
    Ok(tasks::spawn("shared watch", async move {
        reflector.run(store(&informers)).await;
    }))
}

struct Reflector {
    cluster: Cluster,
    collection: Collection,
    problems: Problems,
    /// How far the store has come. Without it, a list is due.
    version: Option<String>,
}

impl Reflector {
    async fn run(&mut self, store: &impl Store) {
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        loop {
            let opened = Instant::now();
            let Err(error) = self.watch(store).await else {
                backoff.reset();
                sleep_until(opened + SHORTEST_WATCH).await;
                continue;
            };
            if opened.elapsed() > LONGEST_RETRY * 2 {
                backoff.reset();
            }
            let cause = error.downcast_ref::<ApiError>();
            let wait = backoff.next_wait() + cause.map(ApiError::retry_after).unwrap_or_default();
            // A server that is too busy for a watch must not be sent a list instead.
            if cause.and_then(ApiError::code) != Some(429) {
                self.version = None;
            }
            match backoff.failures() < FAILURES_BEFORE_A_PROBLEM {
                true => tracing::info!("a watch will be opened again: {error:#}"),
                false => (self.problems).report_error(FAILED, self.collection.name(), &error),
            }
            sleep(wait).await;
        }
    }

    async fn list<S: Store>(&mut self, store: &S) -> Result<String> {
        let (items, version) = self.collection.list(&self.cluster, S::item).await?;
        store.replace(items);
        Ok(self.version.insert(version).clone())
    }

    /// Follows one watch until the server ends it.
    async fn watch<S: Store>(&mut self, store: &S) -> Result<()> {
        let version = match self.version.clone() {
            Some(version) => version,
            None => self.list(store).await?,
        };
        let name = self.collection.name();
        let watch = async {
            let path = format!(
                "{}&watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
                self.collection.path(&self.cluster).await?,
                jittered(LONGEST_WATCH).as_secs(),
                escaped(&version),
            );
            let opened = self.cluster.open_as(Media::WHOLE, Method::GET, &path, None);
            let mut events = events(opened.await?.into_body(), LONGEST_SILENCE);
            self.problems.clear(FAILED, name);
            while let Some(event) = events.try_next().await? {
                let (kind, object) = (text(&event["type"]), &event["object"]);
                if kind == "ERROR" {
                    return Err(ApiError::from_watch(object).into());
                }
                self.version = Some(text(&object["metadata"]["resourceVersion"]).to_owned());
                if kind != "BOOKMARK" {
                    store.apply(S::item(object)?, kind == "DELETED", event);
                }
            }
            anyhow::Ok(())
        };
        (watch.await).with_context(|| format!("cannot watch the {name}"))
    }
}
