//! Any file is a config, or gives one line of error that names the file.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use wasdra_fuzz::config::Config;

use wasdra_fuzz::model::Limits;

static LIMITS: LazyLock<Limits> = LazyLock::new(|| Limits {
    config_size: 1 << 16,
    ..Limits::default()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(error) = Config::parse(Path::new("c.yaml"), bytes, &LIMITS) {
        let message = error.to_string();
        assert!(message.starts_with("c.yaml") && !message.contains(char::is_control));
    }
});
