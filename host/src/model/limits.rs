//! The bounds on guests and on input.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::shared::quantity::{NANOS, parse_nanos};

/// How much a guest or an input may take. Each is a flag, which `docs/security.md` explains.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub call_time: Duration,
    pub policy_time: Duration,
    /// For one instance.
    pub memory: usize,
    /// For all instances together.
    pub total_memory: usize,
    /// For one driver.
    pub concurrent_calls: usize,
    pub answer_size: usize,
    pub module_size: usize,
    pub compile_time: Duration,
    pub compile_memory: usize,
    pub config_size: usize,
    pub config_depth: u8,
    /// The limits above that come from a driver's entry, not from a flag.
    pub own: DriverLimits,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            call_time: Duration::from_secs(10),
            policy_time: Duration::from_millis(250),
            memory: 128 << 20,
            total_memory: 384 << 20,
            concurrent_calls: 64,
            answer_size: 32 << 20,
            module_size: 64 << 20,
            compile_time: Duration::from_secs(300),
            compile_memory: 1 << 30,
            config_size: 16 << 20,
            config_depth: 64,
            own: DriverLimits::default(),
        }
    }
}

impl Limits {
    /// The flag or config key that sets `call_time`, for messages.
    pub fn call_time_setting(&self) -> &'static str {
        self.own
            .call_time
            .map_or("--max-call-time", |_| "limits.callTime")
    }

    pub fn memory_setting(&self) -> &'static str {
        self.own.memory.map_or("--max-memory", |_| "limits.memory")
    }

    pub fn answer_size_setting(&self) -> &'static str {
        self.own
            .answer_size
            .map_or("--max-answer-size", |_| "limits.answerSize")
    }

    /// These limits with one driver's own in their place.
    pub fn for_driver(&self, own: &DriverLimits) -> Result<Self> {
        let limits = Self {
            call_time: own.call_time.unwrap_or(self.call_time),
            memory: own.memory.unwrap_or(self.memory),
            answer_size: own.answer_size.unwrap_or(self.answer_size),
            concurrent_calls: own.concurrent_calls.unwrap_or(self.concurrent_calls),
            own: *own,
            ..*self
        };
        ensure!(
            // Otherwise one call could keep every other from starting.
            limits.memory <= limits.total_memory - limits.total_memory / 3,
            "one call may take {} of memory, which is over two thirds of the {} that all guests share; raise --max-total-memory",
            format_size(limits.memory),
            format_size(limits.total_memory)
        );
        Ok(limits)
    }
}

/// The limits that a driver's config entry sets for that driver alone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DriverLimits {
    pub call_time: Option<Duration>,
    pub memory: Option<usize>,
    pub answer_size: Option<usize>,
    pub concurrent_calls: Option<usize>,
}

impl DriverLimits {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A number of bytes as the limits' flags take it.
pub fn format_size(bytes: usize) -> String {
    [(30, "Gi"), (20, "Mi"), (10, "Ki")]
        .into_iter()
        .find(|(shift, _)| bytes.trailing_zeros() >= *shift)
        .map_or_else(
            || format!("{bytes} bytes"),
            |(shift, unit)| format!("{}{unit}", bytes >> shift),
        )
}

/// Reads a time such as `250ms` or `2m`, above zero and at most a year so that no deadline overflows.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    humantime::parse_duration(text)
        .ok()
        .filter(|time| !time.is_zero() && *time <= YEAR)
        .ok_or_else(|| "give a time above zero and at most a year, such as 250ms, 10s or 5m".into())
}

/// Reads how many of a driver's calls may run at the same time.
pub fn parse_call_count(text: &str) -> Result<usize, String> {
    text.parse()
        .ok()
        .filter(|count| (1..=1024).contains(count))
        .ok_or_else(|| "give a whole number from 1 to 1024".into())
}

/// Reads a number of bytes such as `4096`, `512Ki` or `64Mi`.
pub fn parse_size(text: &str) -> Result<usize, String> {
    // A size is a Kubernetes quantity that may also be written as in `2 KB` or `64MiB`. As a
    // quantity `500m` would be half a byte, but whoever writes it means `500M`.
    let quantity = text.trim_end_matches('B');
    let (number, unit) = quantity.split_at(quantity.trim_end_matches(char::is_alphabetic).len());
    let unit = if unit == "K" { "k" } else { unit };
    parse_nanos(&[number.trim_end(), unit].concat())
        .filter(|nanos| nanos % NANOS == 0 && !matches!(unit, "m" | "u" | "n"))
        .and_then(|nanos| usize::try_from(nanos / NANOS).ok())
        .filter(|size| *size > 0)
        .ok_or_else(|| "give a size above zero, such as 4096, 512Ki or 64Mi".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_kubernetes_units() {
        assert_eq!(parse_size("64Mi"), Ok(64 << 20));
        assert_eq!(parse_size("2MB"), Ok(2_000_000));
        assert_eq!(parse_size("2 KB"), Ok(2000));
        assert_eq!(parse_size("1.5GiB"), Ok(3 << 29));
        for bad in [
            "",
            "0",
            "Mi",
            "-1",
            "1.5",
            "2000m",
            "1 2",
            "99999999999999999999Gi",
        ] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
    }
}
