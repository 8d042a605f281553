use crate::{Object, Quantity, Value, json};

/// One device to offer.
///
/// ```
/// # use wasdra_sdk::prelude::*;
/// let gpu = Device::new("gpu-0")
///     .attribute("index", 0)
///     .attribute("model", "A100")
///     .attribute("driverVersion", Attribute::Version("1.2.0".into()))
///     .capacity("memory", Quantity::gibi(80));
/// assert_eq!(gpu.published["capacity"]["memory"]["value"], "80Gi");
/// assert_eq!(gpu.attribute_value("model"), Some(&json!("A100")));
/// ```
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Device {
    /// A DNS label, unique in its pool, that stays the same across replug and reboot.
    pub name: String,
    /// The other fields of a `resource.k8s.io/v1` Device, published untouched.
    pub published: Object,
    /// Whether the device works.
    pub health: Health,
    /// Why it does not.
    pub health_message: String,
    /// Under the device plugin API, the resource is `<driver-name>/<group>`.
    pub group: String,
    /// Under the device plugin API, how many containers may use the device at once.
    pub replicas: u32,
    /// The NUMA nodes that the device is close to.
    pub numa_nodes: Vec<u32>,
    /// Node-wide names of what the device uses exclusively.
    pub hardware: Vec<String>,
    /// Whatever `prepare` depends on.
    pub fingerprint: String,
    /// For the guest's own use in `prepare`. Never published.
    pub private: String,
}

/// Whether a device works.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Health {
    /// It works.
    #[default]
    Healthy,
    /// It does not, and new pods are kept off it.
    Unhealthy,
    /// The driver cannot tell.
    Unknown,
}

/// A value for CEL selectors. Integers, booleans and strings convert into one.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Attribute {
    /// A whole number.
    Int(i64),
    /// True or false.
    Bool(bool),
    /// At most 64 bytes of text.
    String(String),
    /// A semantic version, such as `1.2.0`.
    Version(String),
}

macro_rules! attribute_from {
    ($($variant:ident: $($from:ty),+;)+) => {$($(
        impl From<$from> for Attribute {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)+};
}

attribute_from! {
    Int: i64, i32, u32, u16, u8;
    Bool: bool;
    String: String, &String, &str;
}

/// What a taint does to pods that do not tolerate it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TaintEffect {
    /// Keeps new pods off the device.
    NoSchedule,
    /// Also evicts the pods that use it.
    NoExecute,
    /// Only informs. Needs Kubernetes 1.35.
    None,
}

/// How much of a shared capacity one claim may take.
///
/// ```
/// # use wasdra_sdk::prelude::*;
/// let policy = RequestPolicy::range(10, 10, Some(100.into()), Some(10.into()));
/// let nic = Device::new("nic-0").shared_capacity("bandwidth", 100, policy);
/// assert_eq!(nic.published["allowMultipleAllocations"], true);
/// assert_eq!(nic.published["capacity"]["bandwidth"]["requestPolicy"]["validRange"]["step"], "10");
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct RequestPolicy(Value);

impl RequestPolicy {
    /// Any amount, and `default` for a claim that names none.
    pub fn any(default: impl Into<Quantity>) -> Self {
        Self(json!({ "default": default.into() }))
    }

    /// A request is rounded up to one of `values`, which must ascend and hold `default`.
    pub fn values(default: impl Into<Quantity>, values: &[Quantity]) -> Self {
        Self(json!({ "default": default.into(), "validValues": values }))
    }

    /// A request is rounded up to `min` plus a multiple of `step`, and may not exceed `max`.
    pub fn range(
        default: impl Into<Quantity>,
        min: impl Into<Quantity>,
        max: Option<Quantity>,
        step: Option<Quantity>,
    ) -> Self {
        let mut range = json!({ "min": min.into() });
        for (key, bound) in [("max", max), ("step", step)] {
            if let Some(bound) = bound {
                range[key] = json!(bound);
            }
        }
        Self(json!({ "default": default.into(), "validRange": range }))
    }
}

impl Device {
    /// A healthy device with one replica, in the group `device`.
    /// [`names::dns_label`](crate::names::dns_label) makes a legal name of any text.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            published: Object::new(),
            health: Health::Healthy,
            health_message: String::new(),
            group: "device".into(),
            replicas: 1,
            numa_nodes: Vec::new(),
            hardware: Vec::new(),
            fingerprint: String::new(),
            private: String::new(),
        }
    }

    /// Sets an attribute. Its name is a C identifier, with an optional `domain/` before it.
    pub fn attribute(self, name: &str, value: impl Into<Attribute>) -> Self {
        let (kind, value) = match value.into() {
            Attribute::Int(value) => ("int", Value::from(value)),
            Attribute::Bool(value) => ("bool", value.into()),
            Attribute::String(value) => ("string", value.into()),
            Attribute::Version(value) => ("version", value.into()),
        };
        self.put("attributes", name, single(kind, value))
    }

    /// Sets an attribute if there is a value for it.
    pub fn optional_attribute(self, name: &str, value: Option<impl Into<Attribute>>) -> Self {
        match value {
            Some(value) => self.attribute(name, value),
            None => self,
        }
    }

    /// The value of an attribute, whatever its type.
    pub fn attribute_value(&self, name: &str) -> Option<&Value> {
        let typed = self.published.get("attributes")?.get(name)?.as_object()?;
        typed.values().next()
    }

    /// Sets a capacity.
    pub fn capacity(self, name: &str, amount: impl Into<Quantity>) -> Self {
        self.put("capacity", name, json!({ "value": amount.into() }))
    }

    /// Sets a capacity that several claims consume, and so makes the device
    /// [`shareable`](Self::shareable).
    pub fn shared_capacity(
        self,
        name: &str,
        amount: impl Into<Quantity>,
        policy: RequestPolicy,
    ) -> Self {
        let capacity = json!({ "value": amount.into(), "requestPolicy": policy.0 });
        self.put("capacity", name, capacity).shareable()
    }

    /// Lets several claims hold the device at once under DRA.
    pub fn shareable(self) -> Self {
        self.field("allowMultipleAllocations", true)
    }

    /// Adds a taint. `value` may be empty.
    pub fn taint(mut self, key: &str, value: &str, effect: TaintEffect) -> Self {
        let effect = match effect {
            TaintEffect::NoSchedule => "NoSchedule",
            TaintEffect::NoExecute => "NoExecute",
            TaintEffect::None => "None",
        };
        let mut taint = json!({ "key": key, "effect": effect });
        if !value.is_empty() {
            taint["value"] = value.into();
        }
        push(&mut self.published, "taints", taint);
        self
    }

    /// Makes the device a partition, which draws on one of its pool's
    /// [counter sets](crate::Pool::counter_set).
    pub fn consumes<'a>(
        mut self,
        counter_set: &str,
        amounts: impl IntoIterator<Item = (&'a str, Quantity)>,
    ) -> Self {
        let consumption = json!({ "counterSet": counter_set, "counters": counters(amounts) });
        push(&mut self.published, "consumesCounters", consumption);
        self
    }

    /// Keeps a pod from being bound until all of `ready` are true in the device's claim status.
    /// Any of `failed` makes the scheduler give up the allocation.
    pub fn binding_conditions(self, ready: &[&str], failed: &[&str]) -> Self {
        self.field("bindingConditions", ready)
            .field("bindingFailureConditions", failed)
    }

    /// Ties an allocation from a shared pool to the node for which it was made.
    pub fn binds_to_node(self) -> Self {
        self.field("bindsToNode", true)
    }

    /// Sets any field of the published Device, such as `nodeName` or one newer than this SDK.
    pub fn field(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.published.insert(name.into(), value.into());
        self
    }

    /// Reports the device as broken.
    pub fn unhealthy(self, why: impl Into<String>) -> Self {
        self.health(Health::Unhealthy, why)
    }

    /// Sets the health, with a reason.
    pub fn health(mut self, health: Health, why: impl Into<String>) -> Self {
        self.health = health;
        self.health_message = why.into();
        self
    }

    /// Names the device plugin API's resource: `<driver-name>/<group>`.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = group.into();
        self
    }

    /// Lets this many containers use the device at once under the device plugin API.
    pub fn replicas(mut self, replicas: u32) -> Self {
        self.replicas = replicas;
        self
    }

    /// Adds a NUMA node for the kubelet's topology manager. It sets no attribute.
    pub fn numa_node(mut self, node: u32) -> Self {
        self.numa_nodes.push(node);
        self
    }

    /// Names something that the device uses exclusively, such as its path, so that wasdra can
    /// refuse to offer it through both APIs.
    pub fn hardware(mut self, name: impl Into<String>) -> Self {
        self.hardware.push(name.into());
        self
    }

    /// Sets what `prepare` depends on. When that of a held device changes, `prepare` runs again,
    /// and no container starts with the device until it has.
    pub fn fingerprint(mut self, fingerprint: impl Into<String>) -> Self {
        self.fingerprint = fingerprint.into();
        self
    }

    /// Keeps text, such as a path or JSON, for `prepare`.
    pub fn private(mut self, private: impl Into<String>) -> Self {
        self.private = private.into();
        self
    }

    fn put(mut self, field: &str, name: &str, value: Value) -> Self {
        match self.published.get_mut(field) {
            Some(Value::Object(entries)) => {
                entries.insert(name.into(), value);
                self
            }
            _ => self.field(field, single(name, value)),
        }
    }
}

fn single(key: &str, value: Value) -> Value {
    let mut object = Object::new();
    object.insert(key.into(), value);
    object.into()
}

pub(crate) fn push(object: &mut Object, field: &str, item: Value) {
    match object.get_mut(field) {
        Some(Value::Array(items)) => items.push(item),
        _ => {
            object.insert(field.into(), Value::Array(vec![item]));
        }
    }
}

pub(crate) fn counters<'a>(amounts: impl IntoIterator<Item = (&'a str, Quantity)>) -> Value {
    let mut counters = Object::new();
    for (name, amount) in amounts {
        counters.insert(name.into(), json!({ "value": amount }));
    }
    counters.into()
}
