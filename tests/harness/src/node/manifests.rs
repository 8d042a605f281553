//! Builds the pods and claims that most tests need.

use serde_json::{Value, json};

use super::BUSYBOX;

/// A pod with one container, `main`, which waits until it is stopped.
#[derive(Clone, Debug)]
pub struct Pod(Value);

impl Pod {
    pub fn new(name: &str) -> Pod {
        Pod(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name},
            "spec": {
                "containers": [{"name": "main", "image": BUSYBOX}],
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 2,
                "automountServiceAccountToken": false,
            },
        }))
    }

    /// Gives the container every device of a ResourceClaim.
    pub fn claim(mut self, claim: &str) -> Pod {
        push(
            &mut self.0["spec"]["resourceClaims"],
            json!({"name": claim, "resourceClaimName": claim}),
        );
        push(
            &mut self.container()["resources"]["claims"],
            json!({"name": claim}),
        );
        self
    }

    /// Sets a limit, and so a request: of a device plugin's resource, `cpu` or `memory`.
    pub fn limit(mut self, resource: &str, quantity: impl ToString) -> Pod {
        self.container()["resources"]["limits"][resource] = quantity.to_string().into();
        self
    }

    /// Runs a shell script instead of waiting.
    pub fn script(mut self, script: &str) -> Pod {
        self.container()["command"] = json!(["sh", "-c", script]);
        self
    }

    /// Confines the pod to one node. The scheduler still places it, and allocates its claims.
    pub fn on(mut self, node: &str) -> Pod {
        self.0["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node});
        self
    }

    /// Confines the pod to the nodes that the fleet of this name made.
    pub fn on_fleet(mut self, fleet: &str) -> Pod {
        self.0["spec"]["nodeSelector"]["wasdra.local/fleet"] = fleet.into();
        self.spec(
            "tolerations",
            json!([{"key": "wasdra.local/fleet", "operator": "Exists"}]),
        )
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Pod {
        self.0["metadata"]["annotations"][key] = value.into();
        self
    }

    /// Sets any field of the pod's spec.
    pub fn spec(mut self, field: &str, value: impl Into<Value>) -> Pod {
        self.0["spec"][field] = value.into();
        self
    }

    fn container(&mut self) -> &mut Value {
        &mut self.0["spec"]["containers"][0]
    }
}

impl From<Pod> for Value {
    fn from(pod: Pod) -> Value {
        pod.0
    }
}

/// A ResourceClaim, for any version of the API.
#[derive(Clone, Debug)]
pub struct Claim {
    name: String,
    requests: Vec<(String, Value)>,
    config: Vec<Value>,
}

impl Claim {
    pub fn new(name: &str) -> Claim {
        Claim {
            name: name.to_owned(),
            requests: Vec::new(),
            config: Vec::new(),
        }
    }

    /// Asks for one device of a class.
    pub fn request(self, name: &str, class: &str) -> Claim {
        self.request_exactly(name, json!({"deviceClassName": class}))
    }

    /// Adds a request with any of the fields of `exactly`.
    pub fn request_exactly(mut self, name: &str, exactly: Value) -> Claim {
        self.requests.push((name.to_owned(), exactly));
        self
    }

    /// Adds opaque parameters for a driver.
    pub fn config(mut self, driver: &str, parameters: Value) -> Claim {
        self.config
            .push(json!({"opaque": {"driver": driver, "parameters": parameters}}));
        self
    }

    pub(super) fn render(self, api_version: &str) -> Value {
        let flat = api_version.ends_with("/v1beta1");
        let requests = self.requests.into_iter().map(|(name, exactly)| {
            let mut request = if flat {
                exactly
            } else {
                json!({"exactly": exactly})
            };
            request["name"] = name.into();
            request
        });
        json!({
            "apiVersion": api_version,
            "kind": "ResourceClaim",
            "metadata": {"name": self.name},
            "spec": {"devices": {"requests": requests.collect::<Vec<_>>(), "config": self.config}},
        })
    }
}

fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}
