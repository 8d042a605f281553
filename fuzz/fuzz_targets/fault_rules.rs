//! No settings make `builtin:rules` panic.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    wasdra_rules::parse(text).ok();
});
