//! An informer's cache of one publisher's slices. It lists them once, and is then kept current by a
//! watch and by the answers to its own writes.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::Method;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio_util::codec::{Decoder, LinesCodec};

use super::OwnedSlices;
use crate::cluster::api::{ApiError, escaped};
use crate::cluster::discovery::ServerVersions;
use crate::cluster::fleet::RELISTED;
use crate::cluster::slices::{FieldSupport, ReceivedSlice, Step, StoredSlice, to_wire};
use crate::cluster::{Cluster, text};
use crate::os::backoff::jittered;

pub const LONGEST_WATCH: Duration = Duration::from_secs(600);
/// The server sends a bookmark each minute. A watch that is silent for longer may hang on a proxy
/// that answers keep-alives but has lost the server, so it is opened again.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(70);
const MAX_EVENT_BYTES: usize = 16 << 20;

pub struct SliceCache {
    cluster: Cluster,
    pub served: ServerVersions,
    /// Found out again after each list, since a server that restarted may have other feature gates.
    pub support: FieldSupport,
    selector: String,
    slices: BTreeMap<String, Arc<StoredSlice>>,
    /// The UIDs of slices that we deleted, until the watch has caught up with that.
    deleted: HashSet<String>,
    resource_version: String,
    events: Option<BoxStream<'static, Result<Value, ApiError>>>,
}

/// The slices stay text until they are read one by one.
#[derive(Deserialize)]
struct SliceList {
    #[serde(default)]
    metadata: Value,
    /// An empty list may be null, but must not be absent.
    #[serde(deserialize_with = "Option::deserialize")]
    items: Option<Vec<Box<RawValue>>>,
}

/// What a watch's event means for the publisher.
#[derive(PartialEq, Eq)]
pub enum WatchEvent {
    /// Somebody else changed a slice.
    Changed,
    /// Our own write, or a bookmark.
    Unchanged,
    /// The server ended the watch, as it does after some minutes, or the watch fell silent.
    Ended,
}

impl SliceCache {
    /// A cache that is about to be kept current. In a fleet its events come from the shared watch,
    /// which also knows whether there is anything to list.
    pub async fn follow(owned: &OwnedSlices) -> Result<Self, ApiError> {
        let Some((informers, node)) = owned.cluster.informers.as_ref().zip(owned.scope.node())
        else {
            return Self::list(owned).await;
        };
        let (has_slices, events) = informers.slices.subscribe(node, &owned.driver);
        let mut cache = match has_slices {
            true => Self::list(owned).await?,
            false => Self::empty(owned, owned.cluster.served().await?),
        };
        cache.events = Some(events);
        Ok(cache)
    }

    fn empty(owned: &OwnedSlices, served: ServerVersions) -> Self {
        let node = owned.scope.node().map_or("", |node| node.as_str());
        let selector = escaped(&format!(
            "spec.driver={},spec.nodeName={node}",
            owned.driver
        ));
        Self {
            cluster: owned.cluster.clone(),
            served,
            support: FieldSupport::default(),
            selector,
            slices: BTreeMap::new(),
            deleted: HashSet::new(),
            resource_version: String::new(),
            events: None,
        }
    }

    pub async fn list(owned: &OwnedSlices) -> Result<Self, ApiError> {
        // A fleet's shared watch asks again for all nodes.
        let served = match owned.cluster.informers {
            Some(_) => owned.cluster.served().await?,
            None => owned.cluster.rediscover().await?,
        };
        let mut cache = Self::empty(owned, served);
        let path = format!("resourceslices?fieldSelector={}", cache.selector);
        let list: SliceList = owned.cluster.get_as(&served.version.path(&path)).await?;
        text(&list.metadata["resourceVersion"]).clone_into(&mut cache.resource_version);
        for object in list.items.into_iter().flatten() {
            let object = serde_json::from_str(object.get()).map_err(ApiError::no_answer)?;
            let slice = ReceivedSlice::from_wire(object);
            cache.support.note_stored(&slice.spec);
            cache.insert(slice.into_stored());
            tokio::task::yield_now().await;
        }
        Ok(cache)
    }

    pub fn slices(&self) -> Vec<Arc<StoredSlice>> {
        self.slices.values().cloned().collect()
    }

    /// Call it only when every slice is as it should be.
    pub fn mark_verified(&mut self) {
        (self.slices.values_mut()).for_each(|slice| Arc::make_mut(slice).mark_verified());
    }

    pub fn slice_count(&self) -> usize {
        self.slices.len()
    }

    /// Tries a step that has fields not yet seen on this server, without storing it. True if some
    /// were dropped. A real write would offer an unhealthy device without its taint, and start
    /// a new generation at each restart.
    pub async fn probe(&mut self, step: &Step) -> Result<bool, ApiError> {
        match step.object() {
            Some(object) if !self.support.keeps_all(&object["spec"]) => {
                match self.send(step, "?dryRun=All").await {
                    Ok(stored) => Ok(self.support.learn(&object["spec"], &stored.spec)),
                    Err(error) => self.blame_dropped_fields(&object, error),
                }
            }
            _ => Ok(false),
        }
    }

    /// Carries out a step. True if the server dropped fields that it was thought to keep.
    pub async fn apply(&mut self, step: &Step) -> Result<bool, ApiError> {
        let result = self.send(step, "").await;
        let Some(object) = step.object() else {
            if !matches!(result, Err(ApiError::NotFound(_))) {
                result?;
            }
            let gone = self.slices.remove(step.name());
            self.deleted
                .extend(gone.map(|slice| slice.uid().to_owned()));
            return Ok(false);
        };
        let stored = match result {
            Ok(stored) => stored,
            Err(error) => return self.blame_dropped_fields(&object, error),
        };
        let dropped = self.support.learn(&object["spec"], &stored.spec);
        self.insert(stored.into_verified());
        Ok(dropped)
    }

    /// Waits for the watch's next event. Cancelling it loses nothing.
    pub async fn next_event(&mut self) -> Result<WatchEvent, ApiError> {
        let events = match &mut self.events {
            Some(events) => events,
            None => {
                let lifetime = jittered(LONGEST_WATCH);
                let path = self.served.version.path(&format!(
                    "resourceslices?watch=true&allowWatchBookmarks=true&timeoutSeconds={}\
                     &resourceVersion={}&fieldSelector={}",
                    lifetime.as_secs(),
                    escaped(&self.resource_version),
                    self.selector,
                ));
                let response = self.cluster.open(Method::GET, &path, None).await?;
                self.events
                    .insert(events(response.into_body(), LONGEST_SILENCE))
            }
        };
        match events.try_next().await? {
            Some(event) => self.absorb(event),
            None => {
                self.events = None;
                Ok(WatchEvent::Ended)
            }
        }
    }

    fn absorb(&mut self, mut event: Value) -> Result<WatchEvent, ApiError> {
        let object = event.get_mut("object").map(Value::take).unwrap_or_default();
        if event["type"] == "ERROR" {
            return Err(ApiError::from_watch(&object));
        }
        if event["type"] == RELISTED {
            let versions = self
                .slices
                .iter()
                .map(|(name, slice)| (name, slice.resource_version()));
            self.deleted.clear();
            return match object == versions.collect::<Value>() {
                true => Ok(WatchEvent::Unchanged),
                false => Err(ApiError::missed_events()),
            };
        }
        let slice = ReceivedSlice::from_wire(object).into_stored();
        slice
            .resource_version()
            .clone_into(&mut self.resource_version);
        let known = self.slices.get(slice.name());
        let changed = match text(&event["type"]) {
            "ADDED" | "MODIFIED" => {
                let is_new = !self.deleted.contains(slice.uid())
                    && known.is_none_or(|known| is_newer(&slice, known));
                is_new.then(|| self.insert(slice)).is_some()
            }
            "DELETED" => {
                self.deleted.remove(slice.uid());
                known.is_some_and(|known| known.uid() == slice.uid())
                    && self.slices.remove(slice.name()).is_some()
            }
            _ => false,
        };
        Ok(if changed {
            WatchEvent::Changed
        } else {
            WatchEvent::Unchanged
        })
    }

    /// Gives true if a slice was invalid only because the server had dropped fields, else the error.
    fn blame_dropped_fields(&mut self, sent: &Value, error: ApiError) -> Result<bool, ApiError> {
        let is_explained = error.code() == Some(422)
            && (self.support).learn_from_rejection(&sent["spec"], &error.to_string());
        if is_explained { Ok(true) } else { Err(error) }
    }

    fn insert(&mut self, slice: StoredSlice) {
        self.slices.insert(slice.name().to_owned(), Arc::new(slice));
    }

    async fn send(&mut self, step: &Step, query: &str) -> Result<ReceivedSlice, ApiError> {
        let version = self.served.version;
        let named = format!("resourceslices/{}{query}", escaped(step.name()));
        let (method, path, body) = match step {
            Step::Create(slice) => (
                Method::POST,
                format!("resourceslices{query}"),
                to_wire(slice.object(), version),
            ),
            Step::Update(slice) => (Method::PUT, named, to_wire(slice.object(), version)),
            Step::Delete(slice) => {
                let unchanged =
                    json!({"uid": slice.uid(), "resourceVersion": slice.resource_version()});
                (Method::DELETE, named, json!({"preconditions": unchanged}))
            }
        };
        let answer = self
            .cluster
            .request(method, &version.path(&path), Some(&body))
            .await?;
        Ok(ReceivedSlice::from_wire(answer))
    }
}

/// A watch lags behind the answers to our writes, and must not undo them.
fn is_newer(slice: &StoredSlice, known: &StoredSlice) -> bool {
    let (new, old) = (slice.resource_version(), known.resource_version());
    match (new.parse::<u128>(), old.parse::<u128>()) {
        (Ok(new), Ok(old)) => new > old,
        _ => new != old,
    }
}

/// The JSON lines of a watch. They end with the body, or after `longest_silence` without data.
pub fn events<B>(body: B, longest_silence: Duration) -> BoxStream<'static, Result<Value, ApiError>>
where
    B: hyper::body::Body<Data = bytes::Bytes> + Unpin + Send + 'static,
    B::Error: Into<anyhow::Error> + Send,
{
    let reader = (
        body,
        LinesCodec::new_with_max_length(MAX_EVENT_BYTES),
        bytes::BytesMut::new(),
    );
    futures::stream::try_unfold(
        reader,
        move |(mut body, mut lines, mut buffer)| async move {
            loop {
                if let Some(line) = lines.decode(&mut buffer).map_err(ApiError::no_answer)? {
                    let event = serde_json::from_str(&line).map_err(ApiError::no_answer)?;
                    return Ok(Some((event, (body, lines, buffer))));
                }
                let frame = tokio::time::timeout(longest_silence, body.frame()).await;
                let Ok(Some(frame)) = frame else {
                    return Ok(None);
                };
                let data = frame.map_err(ApiError::no_answer)?.into_data();
                buffer.extend_from_slice(&data.unwrap_or_default());
            }
        },
    )
    .boxed()
}

#[cfg(test)]
mod tests {
    use futures::stream;
    use http_body_util::StreamBody;
    use hyper::body::Frame;

    use super::*;

    #[tokio::test]
    async fn a_watch_that_falls_silent_ends() {
        let bookmark = Frame::data("{\"type\": \"BOOKMARK\"}\n".into());
        let frames = stream::iter([Ok::<_, std::io::Error>(bookmark)]).chain(stream::pending());
        let all = events(StreamBody::new(frames), Duration::from_millis(10)).try_collect();
        let all: Vec<_> = (tokio::time::timeout(Duration::from_secs(60), all).await)
            .expect("the watch is still open")
            .unwrap();
        assert_eq!(all, [json!({"type": "BOOKMARK"})]);
    }
}
