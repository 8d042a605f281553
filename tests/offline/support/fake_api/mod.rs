//! An API server on loopback, for what a real one does not do on cue: fail, stall, forget and drop
//! fields. It has no scheduler and no garbage collector, and validates only slices and claims' status.

mod exec;
mod routes;
mod server;
mod store;
mod validation;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_util::sync::{CancellationToken, DropGuard};
use wasdra::internal::model::ClaimRef;

use self::store::Store;

const CLAIMS: &str = "resourceclaims";
const SLICES: &str = "resourceslices";
const NODES: &str = "nodes";

/// A request as it arrived.
#[derive(Debug, Clone)]
pub struct Seen {
    pub method: String,
    pub path: String,
    pub query: String,
    /// Numbers the client's connections.
    pub connection: usize,
}

impl Seen {
    /// `method` may be empty for any, or `WATCH`. `part` is any part of the path.
    fn matches(&self, method: &str, part: &str) -> bool {
        let is_watch = self.query.contains("watch=true");
        let own = if is_watch { "WATCH" } else { &self.method };
        (method.is_empty() || method == own) && self.path.contains(part)
    }

    fn is_dry_run(&self) -> bool {
        self.query.contains("dryRun=All")
    }
}

/// What happens to the next `times` requests that match.
struct Mishap {
    method: String,
    part: String,
    times: usize,
    delay: Duration,
    status: Option<u16>,
}

#[derive(Default)]
struct State {
    store: Store,
    minor: u32,
    versions: Vec<String>,
    dropped_fields: Vec<String>,
    /// The client's verbs on `resourceclaims/driver`, and its node. `None` allows everything.
    driver_verbs: Option<(Vec<String>, String)>,
    mishaps: Vec<Mishap>,
    seen: Vec<Seen>,
    /// Cancelled during an outage, which closes every connection.
    online: CancellationToken,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Serves on a thread of its own until dropped.
pub struct FakeApi {
    state: Shared,
    node: String,
    folder: TempDir,
    _stop: DropGuard,
}

impl FakeApi {
    /// Kubernetes 1.34 with `resource.k8s.io/v1`, every gate on, and one Node.
    pub fn start(node: &str) -> Self {
        let (state, stop) = (Shared::default(), CancellationToken::new());
        let address = server::spawn(state.clone(), stop.clone());
        let api = Self {
            state,
            node: node.into(),
            folder: TempDir::new().unwrap(),
            _stop: stop.drop_guard(),
        };
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "fake",
            "contexts": [{"name": "fake", "context": {"cluster": "fake", "user": "fake"}}],
            "clusters": [{"name": "fake", "cluster": {"server": format!("http://{address}")}}],
            "users": [{"name": "fake", "user": {}}],
        });
        std::fs::write(api.kubeconfig(), kubeconfig.to_string()).unwrap();
        api.set_version(34, &["v1"]);
        api.add_node(node);
        api
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    /// Becomes Kubernetes 1.`minor`, serving these versions of `resource.k8s.io`.
    pub fn set_version(&self, minor: u32, versions: &[&str]) {
        let mut state = self.state.lock();
        state.minor = minor;
        state.versions = versions.iter().map(ToString::to_string).collect();
    }

    /// The objects of one resource, such as `nodes`, by name.
    pub fn list(&self, resource: &str) -> Vec<Value> {
        self.state.lock().store.list(resource).cloned().collect()
    }

    /// Stores an object as it is, with a UID if it has none, and gives it back.
    pub fn put(&self, resource: &str, object: Value) -> Value {
        self.state.lock().store.put(resource, object)
    }

    /// Adds a Node, or replaces it by one with a new UID. Gives the UID.
    pub fn add_node(&self, name: &str) -> String {
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}});
        store::text(&self.put(NODES, node)["metadata"]["uid"]).into()
    }

    /// The Node that the server started with.
    pub fn node(&self) -> Value {
        let state = self.state.lock();
        state.store.get(NODES, "", &self.node).unwrap().clone()
    }

    pub fn remove_node(&self, name: &str) {
        self.state.lock().store.remove(NODES, "", name);
    }

    /// Adds a claim in `default`, reserved for the pod `<name>-pod`. Its request `req` has these
    /// devices, each `pool/device` or just `device` in the node's own pool.
    pub fn add_claim(&self, name: &str, driver: &str, devices: &[&str]) -> ClaimRef {
        let result = |device: &&str| {
            let (pool, device) = device.rsplit_once('/').unwrap_or((&self.node, device));
            json!({"request": "req", "driver": driver, "pool": pool, "device": device})
        };
        let pod = format!("{name}-pod");
        let claim = json!({
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaim",
            "metadata": {"namespace": "default", "name": name},
            "status": {
                "allocation": {"devices": {"results": devices.iter().map(result).collect::<Value>()}},
                "reservedFor": [{"resource": "pods", "name": pod, "uid": format!("{pod}-uid")}],
            },
        });
        let claim = self.put(CLAIMS, claim);
        ClaimRef {
            uid: store::text(&claim["metadata"]["uid"]).parse().unwrap(),
            namespace: "default".into(),
            name: name.into(),
        }
    }

    pub fn claim(&self, claim: &ClaimRef) -> Value {
        let state = self.state.lock();
        let found = state.store.get(CLAIMS, &claim.namespace, &claim.name);
        found.expect("the claim exists").clone()
    }

    pub fn edit_claim(&self, claim: &ClaimRef, edit: impl FnOnce(&mut Value)) {
        let mut object = self.claim(claim);
        edit(&mut object);
        self.put(CLAIMS, object);
    }

    pub fn remove_claim(&self, claim: &ClaimRef) {
        let mut state = self.state.lock();
        state.store.remove(CLAIMS, &claim.namespace, &claim.name);
    }

    /// The slices by name, in the shape in which they were sent.
    pub fn slices(&self) -> Vec<Value> {
        self.list(SLICES)
    }

    /// The names of a driver's published devices, in the scheduler's order.
    pub fn device_names(&self, driver: &str) -> Vec<String> {
        let slices = self.slices();
        (slices.iter())
            .filter(|slice| slice["spec"]["driver"] == driver)
            .flat_map(|slice| slice["spec"]["devices"].as_array().into_iter().flatten())
            .map(|device| store::text(&device["name"]).into())
            .collect()
    }

    /// Deletes every slice, as a kubelet does when it starts.
    pub fn wipe_slices(&self) {
        let mut state = self.state.lock();
        let slices: Vec<_> = state.store.list(SLICES).cloned().collect();
        for slice in slices {
            let name = store::text(&slice["metadata"]["name"]);
            state.store.remove(SLICES, "", name);
        }
    }

    /// The fewest slices that there have been, at any moment, since the last call.
    pub fn fewest_slices(&self) -> usize {
        self.state.lock().store.take_fewest_slices()
    }

    pub fn events(&self) -> Vec<Value> {
        self.list("events")
    }

    pub fn requests(&self) -> Vec<Seen> {
        self.state.lock().seen.clone()
    }

    /// Counts requests. `method` may be empty for any, or `WATCH`. `part` is any part of the path.
    pub fn count(&self, method: &str, part: &str) -> usize {
        let seen = self.requests();
        seen.iter().filter(|s| s.matches(method, part)).count()
    }

    /// Counts attempts to change something below `part`. A dry run is none.
    pub fn writes(&self, part: &str) -> usize {
        let is_write = |s: &&Seen| s.method != "GET" && !s.is_dry_run() && s.matches("", part);
        self.requests().iter().filter(is_write).count()
    }

    /// Answers the next `times` requests that match, as for [`Self::count`], with `status`.
    pub fn fail(&self, method: &str, part: &str, status: u16, times: usize) {
        self.arrange(method, part, times, Duration::ZERO, Some(status));
    }

    /// Holds back the answer to the next `times` requests that match. They take effect at once.
    pub fn delay(&self, method: &str, part: &str, delay: Duration, times: usize) {
        self.arrange(method, part, times, delay, None);
    }

    /// Ends what [`Self::fail`] and [`Self::delay`] began.
    pub fn heal(&self) {
        self.state.lock().mishaps.clear();
    }

    /// While it is down, the server closes each connection, old or new.
    pub fn set_down(&self, down: bool) {
        let mut state = self.state.lock();
        if down {
            state.online.cancel();
        } else if state.online.is_cancelled() {
            state.online = CancellationToken::new();
        }
    }

    /// Ends each watch with 410 Gone, as does any attempt to resume one.
    pub fn expire_watches(&self) {
        self.state.lock().store.compact();
    }

    /// Silently drops fields with these names from what is written, as when their gate is off.
    pub fn drop_fields(&self, names: &[&str]) {
        self.state.lock().dropped_fields = names.iter().map(ToString::to_string).collect();
    }

    /// Gives the client only these verbs on `resourceclaims/driver`, which counts from 1.36.
    pub fn allow_driver_verbs(&self, verbs: &[&str]) {
        let verbs = verbs.iter().map(ToString::to_string).collect();
        self.state.lock().driver_verbs = Some((verbs, self.node.clone()));
    }

    fn arrange(
        &self,
        method: &str,
        part: &str,
        times: usize,
        delay: Duration,
        status: Option<u16>,
    ) {
        let (method, part) = (method.into(), part.into());
        let mishap = Mishap {
            method,
            part,
            times,
            delay,
            status,
        };
        self.state.lock().mishaps.push(mishap);
    }
}
