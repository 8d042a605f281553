//! The bounds on guests and on input, each a flag with a default.

use std::time::Duration;

use clap::{Args, FromArgMatches};

/// How much a guest or an input may take.
#[derive(Debug, Clone, Copy, Args)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// Time for one call of a driver guest
    #[arg(long = "max-call-time", env = "WASDRA_MAX_CALL_TIME", value_name = "TIME", default_value = "10s", value_parser = parse_time)]
    pub call_time: Duration,

    /// Time for one decision of a policy guest
    #[arg(long = "max-policy-time", env = "WASDRA_MAX_POLICY_TIME", value_name = "TIME", default_value = "250ms", value_parser = parse_time)]
    pub policy_time: Duration,

    /// Memory of one guest instance
    #[arg(long = "max-memory", env = "WASDRA_MAX_MEMORY", value_name = "SIZE", default_value = "128Mi", value_parser = parse_size)]
    pub memory: usize,

    /// Size of a guest's answer, and of a file that it reads or writes
    #[arg(long = "max-answer-size", env = "WASDRA_MAX_ANSWER_SIZE", value_name = "SIZE", default_value = "32Mi", value_parser = parse_size)]
    pub answer_size: usize,

    /// Size of a module
    #[arg(long = "max-module-size", env = "WASDRA_MAX_MODULE_SIZE", value_name = "SIZE", default_value = "64Mi", value_parser = parse_size)]
    pub module_size: usize,

    /// Time to compile a module
    #[arg(long = "max-compile-time", env = "WASDRA_MAX_COMPILE_TIME", value_name = "TIME", default_value = "5m", value_parser = parse_time)]
    pub compile_time: Duration,

    /// Size of a config, settings or grants file, with YAML aliases expanded
    #[arg(long = "max-config-size", env = "WASDRA_MAX_CONFIG_SIZE", value_name = "SIZE", default_value = "16Mi", value_parser = parse_size)]
    pub config_size: usize,

    /// Nesting of a config, settings or grants file
    #[arg(long = "max-config-depth", env = "WASDRA_MAX_CONFIG_DEPTH", value_name = "LEVELS", default_value = "64", value_parser = clap::value_parser!(u8).range(4..=100))]
    pub config_depth: u8,
}

impl Default for Limits {
    /// The flags' defaults, whatever the environment says.
    fn default() -> Self {
        let flags =
            Self::augment_args(clap::Command::new("limits")).mut_args(|flag| flag.env(None));
        Self::from_arg_matches(&flags.get_matches_from(["limits"])).expect("the defaults parse")
    }
}

/// Reads a time such as `250ms` or `2m`, above zero and at most a year so that no deadline overflows.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    humantime::parse_duration(text)
        .ok()
        .filter(|time| !time.is_zero() && *time <= YEAR)
        .ok_or_else(|| "give a time above zero and at most a year, such as 250ms, 10s or 5m".into())
}

/// Reads a number of bytes such as `4096`, `512Ki` or `64Mi`.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (number, unit) = text.split_at(digits);
    let unit = match unit.trim_start().trim_end_matches('B') {
        "" => Some(1),
        "k" | "K" => Some(1000),
        "M" => Some(1_000_000),
        "G" => Some(1_000_000_000),
        "Ki" => Some(1 << 10),
        "Mi" => Some(1 << 20),
        "Gi" => Some(1 << 30),
        _ => None,
    };
    unit.and_then(|unit| number.parse::<usize>().ok()?.checked_mul(unit))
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
        assert_eq!(Limits::default().memory, 128 << 20);
        for bad in ["", "0", "Mi", "-1", "1.5Gi", "99999999999999999999Gi"] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
    }
}
