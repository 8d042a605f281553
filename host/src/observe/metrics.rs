//! The process's metrics. Recording one is cheap and cannot fail.

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};

use super::problems::Problems;
use super::{DriverGauges, gauges};
use crate::model::WIT_VERSION;
use crate::model::text::{clipped, one_line};

/// Drivers and guests come and go, so the number of series needs a bound of its own.
const MAX_SERIES: usize = 512;
/// Enough for a pool's name, or a registry reference with its digest.
const MAX_LABEL_BYTES: usize = 256;
const OVERFLOW: &str = "_other";
/// From a repeated call that is answered from memory to one that the kubelet gives up on.
const LATENCY_BUCKETS: [f64; 12] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 15.0, 60.0,
];

type Labels = Vec<(&'static str, String)>;

/// A family of at most [`MAX_SERIES`] series, and one more that collects the rest.
pub(super) struct Series<M> {
    family: Family<Labels, M, fn() -> M>,
    count: AtomicUsize,
}

impl<M: Clone> Series<M> {
    pub fn register(registry: &mut Registry, name: &str, help: &str, new: fn() -> M) -> Self
    where
        Family<Labels, M, fn() -> M>: Metric,
    {
        let family = Family::new_with_constructor(new);
        registry.register(name, help, family.clone());
        let count = AtomicUsize::new(0);
        Self { family, count }
    }

    pub fn with(&self, labels: &[(&'static str, &str)]) -> M {
        let mut labels: Labels = labels
            .iter()
            .map(|(name, value)| (*name, one_line(&clipped(value, MAX_LABEL_BYTES))))
            .collect();
        let is_new = self.family.get(&labels).is_none();
        if is_new && self.count.fetch_add(1, Ordering::Relaxed) >= MAX_SERIES {
            for (_, value) in &mut labels {
                *value = OVERFLOW.to_owned();
            }
        }
        self.family.get_or_create_owned(&labels)
    }
}

struct Metrics {
    registry: Registry,
    calls: Series<Counter>,
    latency: Series<Histogram>,
    traps: Series<Counter>,
    faults: Series<Counter>,
    policy_failures: Counter,
    dropped_log_lines: Counter,
    publish_errors: Series<Counter>,
    swaps: Series<Counter>,
    load_failures: Series<Counter>,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let mut registry = Registry::with_prefix("wasdra");
    let mut counter = |name, help| Series::register(&mut registry, name, help, Counter::default);
    let calls = counter("calls", "Calls from the kubelet");
    let traps = counter("guest_traps", "Guest calls that trapped or hit a limit");
    let faults = counter("faults", "Faults injected");
    let publish_errors = counter("publish_errors", "Failures to publish ResourceSlices");
    let swaps = counter("swaps", "Attempts to replace a module or its settings");
    let load_failures = counter(
        "load_failures",
        "Failed attempts to put a config entry in force",
    );

    let latency = Series::register(
        &mut registry,
        "call_duration_seconds",
        "Time to answer the kubelet, injected delays included",
        || Histogram::new(LATENCY_BUCKETS),
    );
    let policy_failures = Counter::default();
    registry.register(
        "policy_failures",
        "Decisions that the policy failed to make",
        policy_failures.clone(),
    );
    let dropped_log_lines = Counter::default();
    registry.register(
        "dropped_log_lines",
        "Log lines dropped because standard error was not read in time",
        dropped_log_lines.clone(),
    );
    let build = vec![("version", env!("CARGO_PKG_VERSION")), ("wit", WIT_VERSION)];
    registry.register("build", "Versions of wasdra", Info::new(build));

    Metrics {
        registry,
        calls,
        latency,
        traps,
        faults,
        policy_failures,
        dropped_log_lines,
        publish_errors,
        swaps,
        load_failures,
    }
});

/// A call from the kubelet was answered.
pub fn call(driver: &str, method: &str, ok: bool, took: Duration) {
    let labels = [("driver", driver), ("method", method), result(ok)];
    METRICS.calls.with(&labels).inc();
    METRICS
        .latency
        .with(&labels[..2])
        .observe(took.as_secs_f64());
}

/// A guest trapped or ran into a limit.
pub fn guest_trap(guest: &str) {
    METRICS.traps.with(&[("guest", guest)]).inc();
}

/// A fault was injected.
pub fn fault(driver: &str, point: &str, effect: &str) {
    let labels = [("driver", driver), ("point", point), ("effect", effect)];
    METRICS.faults.with(&labels).inc();
}

/// The policy gave no decision.
pub fn policy_failure() {
    METRICS.policy_failures.inc();
}

/// A log line did not fit in the log's queue.
pub fn dropped_log_line() {
    METRICS.dropped_log_lines.inc();
}

/// A round of publishing failed.
pub fn publish_error(driver: &str) {
    METRICS.publish_errors.with(&[("driver", driver)]).inc();
}

/// A driver's module or settings were replaced, or the new ones were refused.
pub fn swap(driver: &str, ok: bool) {
    METRICS.swaps.with(&[("driver", driver), result(ok)]).inc();
}

/// An entry of the config did not load. `driver` is empty for the policy, or if no name is known.
pub fn load_failure(driver: &str) {
    METRICS.load_failures.with(&[("driver", driver)]).inc();
}

/// Every metric as OpenMetrics text.
pub(super) fn render(
    drivers: &[DriverGauges],
    problems: &[Problems],
) -> Result<String, fmt::Error> {
    // Prometheus sees no increase in a counter that first appears with the value 1.
    for driver in drivers {
        METRICS.load_failures.with(&[("driver", &driver.driver)]);
    }
    let mut text = String::new();
    encode_registry(&mut text, &METRICS.registry)?;
    encode(&mut text, &gauges::registry(drivers, problems))?;
    Ok(text)
}

fn result(ok: bool) -> (&'static str, &'static str) {
    ("result", if ok { "ok" } else { "error" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_forge_a_sample() {
        guest_trap("a\"} 1\nforged 2");
        let text = render(&[], &[]).unwrap();
        let sample = r#"wasdra_guest_traps_total{guest="a\"} 1\\nforged 2"} 1"#;
        assert!(text.lines().any(|line| line == sample), "{text}");
        assert_eq!(text.matches("# EOF").count(), 1);
    }

    #[test]
    fn series_beyond_the_bound_are_counted_together() {
        let family =
            Series::<Counter>::register(&mut Registry::default(), "a", "", Counter::default);
        for number in 0..MAX_SERIES + 10 {
            family.with(&[("guest", &number.to_string())]).inc();
        }
        assert_eq!(family.with(&[("guest", OVERFLOW)]).get(), 10);
        assert_eq!(family.with(&[("guest", "0")]).get(), 1);
    }
}
