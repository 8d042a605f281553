//! Follows the Node's labels and what the API server supports, for the guests that ask.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, ready};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use http::Method;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tokio_stream::wrappers::WatchStream;

use super::api::{ApiError, NODES, escaped};
use super::discovery::minor_version;
use super::node::left_the_fleet;
use super::publisher::{LONGEST_WATCH, events};
use super::slices::FieldSupport;
use super::{Cluster, NodeMetadata, text};
use crate::model::{ApiSupport, FactSource, FactStream, NodeLabels, NodeName};
use crate::os::backoff::{Backoff, jittered};

/// A stream that has lasted so long counts as a success, whatever ended it.
const STEADY: Duration = Duration::from_secs(30);

type States<T> = BoxStream<'static, Result<T, ApiError>>;

struct ClusterFacts {
    cluster: Cluster,
    node: Option<NodeName>,
}

impl FactSource for ClusterFacts {
    fn node_labels(&self) -> FactStream<NodeLabels> {
        let Some(node) = self.node.clone() else {
            return stream::iter([Err("`wasdra publish` runs for no Node".into())]).boxed();
        };
        let cluster = self.cluster.clone();
        Reopening::stream(move || Box::pin(cluster.clone().watch_labels(node.clone())))
    }

    fn api_support(&self) -> FactStream<ApiSupport> {
        let cluster = self.cluster.clone();
        Reopening::stream(move || Box::pin(cluster.clone().watch_support()))
    }
}

impl Cluster {
    /// The facts of this cluster, and of `node` in it.
    pub fn facts(&self, node: Option<NodeName>) -> Arc<dyn FactSource> {
        Arc::new(ClusterFacts {
            cluster: self.clone(),
            node,
        })
    }

    /// Adds what a publisher has found out. Nothing is forgotten: a guest stops offering a dropped
    /// field, and if that erased the finding, it would offer the field again and again.
    pub(super) fn note_features(&self, support: &FieldSupport) {
        self.features.send_if_modified(|features| {
            let before = features.clone();
            features.extend(support.by_gate());
            *features != before
        });
    }

    async fn watch_labels(self, node: NodeName) -> Result<States<NodeLabels>, ApiError> {
        if let Some(informers) = &self.informers {
            let states = informers.nodes.follow(&node).ok_or_else(left_the_fleet)?;
            let labels = WatchStream::new(states).map(|node| Ok(node.metadata.labels.clone()));
            return Ok(labels.boxed());
        }
        // With no resource version, a watch begins with the object as it is now.
        let path = format!(
            "{}?watch=true&timeoutSeconds={}&fieldSelector={}",
            NODES.trim_end_matches('/'),
            jittered(LONGEST_WATCH).as_secs(),
            escaped(&format!("metadata.name={node}")),
        );
        let watch = self.open(Method::GET, &path, None).await?.into_body();
        // A watch would only be silent about a Node that does not exist.
        let now = self.node(&node).await?.labels;
        let changes = events(watch, LONGEST_WATCH).and_then(|event| ready(labels_in(&event)));
        Ok(stream::iter([Ok(now)]).chain(changes).boxed())
    }

    /// It ends after some minutes, so that an upgrade of the server is noticed.
    async fn watch_support(self) -> Result<States<ApiSupport>, ApiError> {
        let info = self.get("/version").await?;
        let (major, minor) = (text(&info["major"]).parse().ok())
            .zip(minor_version(&info))
            .ok_or_else(|| ApiError::NoAnswer("it sent no valid version".into()))?;
        Ok(WatchStream::new(self.features.subscribe())
            .map(move |features| {
                Ok(ApiSupport {
                    major,
                    minor,
                    features,
                })
            })
            .take_until(sleep(jittered(LONGEST_WATCH)))
            .boxed())
    }
}

fn labels_in(event: &Value) -> Result<NodeLabels, ApiError> {
    match text(&event["type"]) {
        "ADDED" | "MODIFIED" => NodeMetadata::deserialize(&event["object"]["metadata"])
            .map(|node| node.labels)
            .map_err(ApiError::no_answer),
        "DELETED" => Err(ApiError::NotFound("the Node was deleted".into())),
        _ => Err(ApiError::from_status(500, &event["object"])),
    }
}

/// Opens a stream again whenever it ends or fails, with a back-off. Only a failure to open it is
/// passed on, since a watch may break off at any time without anything being wrong.
struct Reopening<T> {
    open: Box<dyn Fn() -> BoxFuture<'static, Result<States<T>, ApiError>> + Send>,
    current: Option<(States<T>, Instant)>,
    backoff: Backoff,
    pause: Duration,
}

impl<T: Send + 'static> Reopening<T> {
    fn stream(
        open: impl Fn() -> BoxFuture<'static, Result<States<T>, ApiError>> + Send + 'static,
    ) -> FactStream<T> {
        let this = Self {
            open: Box::new(open),
            current: None,
            backoff: Backoff::new(Duration::from_millis(200), STEADY),
            pause: Duration::ZERO,
        };
        stream::unfold(this, |mut this| async move {
            Some((this.next().await.map_err(|error| error.to_string()), this))
        })
        .boxed()
    }

    async fn next(&mut self) -> Result<T, ApiError> {
        loop {
            if let Some((mut states, opened)) = self.current.take() {
                if let Some(Ok(state)) = states.next().await {
                    self.current = Some((states, opened));
                    return Ok(state);
                }
                if opened.elapsed() > STEADY {
                    self.backoff.reset();
                }
                self.pause = self.backoff.next_wait();
            }
            sleep(self.pause).await;
            let opening = (self.open)();
            let states = opening
                .await
                .inspect_err(|error| self.pause = self.backoff.next_wait() + error.retry_after())?;
            self.current = Some((states, Instant::now()));
        }
    }
}
