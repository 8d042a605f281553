use serde::de::DeserializeOwned;

use crate::{Description, Result, Value, json};

/// A fault policy. It keeps its value, and so its counts, until it is replaced or traps.
///
/// ```
/// use wasdra_sdk::prelude::*;
///
/// /// Fails the first `times` prepares.
/// #[derive(Default)]
/// struct Flaky { times: u32, seen: u32 }
///
/// #[derive(serde::Deserialize)]
/// struct Settings { times: u32 }
///
/// impl Policy for Flaky {
///     type Settings = Settings;
///
///     fn configure(&mut self, settings: Settings, _now_ms: u64) -> Result<()> {
///         self.times = settings.times;
///         Ok(())
///     }
///
///     fn decide(&mut self, event: &Event) -> Decision {
///         if event.point != "prepare" || self.seen >= self.times {
///             return Decision::pass();
///         }
///         self.seen += 1;
///         Action::error("not yet").into()
///     }
/// }
///
/// export!(Flaky as Policy);
///
/// let mut flaky: Flaky = wasdra_sdk::testing::policy(json!({ "times": 1 }))?;
/// assert_eq!(flaky.decide(&Event::new("prepare")).actions[0].effect, "error");
/// assert_eq!(flaky.decide(&Event::new("prepare")), Decision::pass());
/// # Ok::<(), Error>(())
/// ```
pub trait Policy: Default {
    /// What the operator writes.
    type Settings: DeserializeOwned;

    /// Checks the settings, and says what the policy is.
    fn describe(settings: &Self::Settings) -> Result<Description> {
        let _ = settings;
        Ok(Description::new())
    }

    /// Takes settings: once after loading, then at each change. On failure the earlier ones must
    /// stay in force. `now_ms` counts milliseconds since 1970.
    fn configure(&mut self, settings: Self::Settings, now_ms: u64) -> Result<()> {
        let _ = (settings, now_ms);
        Ok(())
    }

    /// Decides one event. If this panics or overruns, the call passes.
    fn decide(&mut self, event: &Event) -> Decision;

    /// Describes the active faults and their hits, for `wasdra fault list`.
    fn report(&mut self, now_ms: u64) -> Value {
        let _ = now_ms;
        json!({})
    }
}

/// A call about to be served, or the device list about to be offered.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Milliseconds since 1970.
    pub now_ms: u64,
    /// `get-info`, `notify-registration`, `prepare`, `unprepare`, `watch-health`, `publish`,
    /// `device`, `get-options`, `list-and-watch`, `preferred-allocation`, `allocate`, `pre-start`,
    /// `synchronize`, `run-pod-sandbox`, `create-container` or `stop-pod-sandbox`. More may come:
    /// pass what you do not know.
    pub point: String,
    /// The driver's name.
    pub driver: String,
    /// The same each time that one call is decided.
    pub call_id: u64,
    /// The labels of the actions that held this call, when it is decided again.
    pub held_by: Vec<String>,
    /// The claims that the call names.
    pub claims: Vec<ClaimRef>,
    /// The devices that the call names, or at the point `device` all of them.
    pub devices: Vec<DeviceRef>,
}

impl Event {
    /// An event at `point` with nothing else in it, for a test to fill in.
    pub fn new(point: &str) -> Self {
        Self {
            point: point.into(),
            ..Self::default()
        }
    }
}

/// A claim named in a call.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClaimRef {
    /// The claim's UID.
    pub uid: String,
    /// The claim's namespace.
    pub namespace: String,
    /// The claim's name.
    pub name: String,
    /// The names of its devices, as far as wasdra knows them.
    pub devices: Vec<String>,
}

/// A device named in an event.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DeviceRef {
    /// The name of its pool.
    pub pool: String,
    /// Its own name.
    pub name: String,
}

/// A policy's answer. One [`Action`] converts into it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Decision {
    /// None lets the call pass.
    pub actions: Vec<Action>,
    /// For a held call or the device list: decide again after this long.
    pub ask_again_ms: Option<u64>,
}

impl Decision {
    /// Lets the call pass, or leaves the devices as they are.
    pub fn pass() -> Self {
        Self::default()
    }

    /// Adds an action.
    pub fn action(mut self, action: Action) -> Self {
        self.actions.push(action);
        self
    }

    /// Has a held call or the device list decided again. The shortest time given counts.
    pub fn ask_again_ms(mut self, ms: u64) -> Self {
        self.ask_again_ms = Some(self.ask_again_ms.map_or(ms, |earlier| earlier.min(ms)));
        self
    }
}

impl From<Action> for Decision {
    fn from(action: Action) -> Self {
        Self::pass().action(action)
    }
}

/// One thing for wasdra to do.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Action {
    /// The effect's name.
    pub effect: String,
    /// A position in the event's `claims`, or on `device` in its `devices`. Absent means all.
    pub target: Option<usize>,
    /// The error's text, the reason for ill health, or the taint.
    pub message: String,
    /// How long a delay lasts.
    pub duration_ms: u64,
    /// Names the cause in the journal.
    pub label: String,
}

impl Action {
    /// Any effect by name, such as `lose-reply`, `crash`, `omit-claim`, `extra-claim` or
    /// `bad-cdi-id`.
    pub fn new(effect: impl Into<String>) -> Self {
        Self {
            effect: effect.into(),
            ..Self::default()
        }
    }

    /// Fails the target claim; at a point without claims, the call.
    pub fn error(message: impl Into<String>) -> Self {
        Self::new("error").message(message)
    }

    /// Fails the whole call.
    pub fn rpc_error(message: impl Into<String>) -> Self {
        Self::new("rpc-error").message(message)
    }

    /// Waits before serving the call.
    pub fn delay_ms(ms: u64) -> Self {
        Self::new("delay").duration_ms(ms)
    }

    /// Does nothing yet. The call is decided again when the settings change, or
    /// [when asked](Decision::ask_again_ms).
    pub fn hold() -> Self {
        Self::new("hold")
    }

    /// Reports the target device unhealthy.
    pub fn unhealthy(message: impl Into<String>) -> Self {
        Self::new("unhealthy").message(message)
    }

    /// Stops offering the target device.
    pub fn vanish() -> Self {
        Self::new("vanish")
    }

    /// Taints the target device with `key[=value]:Effect`.
    pub fn taint(taint: impl Into<String>) -> Self {
        Self::new("taint").message(taint)
    }

    /// Narrows the action to one of the event's claims or devices.
    pub fn target(mut self, position: usize) -> Self {
        self.target = Some(position);
        self
    }

    /// Sets the message.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.message = message.into();
        self
    }

    /// Sets the duration.
    pub fn duration_ms(mut self, ms: u64) -> Self {
        self.duration_ms = ms;
        self
    }

    /// Names the cause in the journal, such as a rule's ID.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = label.into();
        self
    }
}
