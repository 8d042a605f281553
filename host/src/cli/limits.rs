//! The `--max-*` flags.

use std::time::Duration;

use crate::model::{Limits, parse_call_count, parse_size, parse_time};

/// Lets two calls use all of their memory while a third of the whole stays free for other drivers.
const INSTANCES_BY_DEFAULT: usize = 3;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitArgs {
    /// Time for one call of a driver guest
    #[arg(long = "max-call-time", env = "WASDRA_MAX_CALL_TIME", value_name = "TIME", default_value = "10s", value_parser = parse_time)]
    call_time: Duration,
    /// Time for one decision of a policy guest
    #[arg(long = "max-policy-time", env = "WASDRA_MAX_POLICY_TIME", value_name = "TIME", default_value = "250ms", value_parser = parse_time)]
    policy_time: Duration,
    /// Memory of one guest instance
    #[arg(long = "max-memory", env = "WASDRA_MAX_MEMORY", value_name = "SIZE", default_value = "128Mi", value_parser = parse_size)]
    memory: usize,
    /// Memory of all guests together [default: three times --max-memory]
    #[arg(long = "max-total-memory", env = "WASDRA_MAX_TOTAL_MEMORY", value_name = "SIZE", value_parser = parse_size)]
    total_memory: Option<usize>,
    /// Calls of one driver that run at the same time
    #[arg(long = "max-concurrent-calls", env = "WASDRA_MAX_CONCURRENT_CALLS", value_name = "COUNT", default_value = "64", value_parser = parse_call_count)]
    concurrent_calls: usize,
    /// Size of a guest's answer, and of a file that it reads or writes
    #[arg(long = "max-answer-size", env = "WASDRA_MAX_ANSWER_SIZE", value_name = "SIZE", default_value = "32Mi", value_parser = parse_size)]
    answer_size: usize,
    /// Size of a module
    #[arg(long = "max-module-size", env = "WASDRA_MAX_MODULE_SIZE", value_name = "SIZE", default_value = "64Mi", value_parser = parse_size)]
    module_size: usize,
    /// Time to compile a module
    #[arg(long = "max-compile-time", env = "WASDRA_MAX_COMPILE_TIME", value_name = "TIME", default_value = "5m", value_parser = parse_time)]
    compile_time: Duration,
    /// Memory to compile modules
    #[arg(long = "max-compile-memory", env = "WASDRA_MAX_COMPILE_MEMORY", value_name = "SIZE", default_value = "1Gi", value_parser = parse_size)]
    compile_memory: usize,
    /// Size of a config, settings or grants file, with YAML aliases expanded
    #[arg(long = "max-config-size", env = "WASDRA_MAX_CONFIG_SIZE", value_name = "SIZE", default_value = "16Mi", value_parser = parse_size)]
    config_size: usize,
    /// Nesting of a config, settings or grants file
    #[arg(long = "max-config-depth", env = "WASDRA_MAX_CONFIG_DEPTH", value_name = "LEVELS", default_value = "64", value_parser = clap::value_parser!(u8).range(4..=100))]
    config_depth: u8,
}

impl LimitArgs {
    pub fn limits(&self) -> Limits {
        let default_total = self.memory.saturating_mul(INSTANCES_BY_DEFAULT);
        Limits {
            call_time: self.call_time,
            policy_time: self.policy_time,
            memory: self.memory,
            own: Default::default(),
            total_memory: self.total_memory.unwrap_or(default_total),
            concurrent_calls: self.concurrent_calls,
            answer_size: self.answer_size,
            module_size: self.module_size,
            compile_time: self.compile_time,
            compile_memory: self.compile_memory,
            config_size: self.config_size,
            config_depth: self.config_depth,
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    #[test]
    fn the_flags_have_the_same_defaults_as_the_library() {
        let flags =
            LimitArgs::augment_args(clap::Command::new("x")).mut_args(|flag| flag.env(None));
        let args = LimitArgs::from_arg_matches(&flags.get_matches_from(["x"])).unwrap();
        assert_eq!(args.limits(), Limits::default());
    }
}
