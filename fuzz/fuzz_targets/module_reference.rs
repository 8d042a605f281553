//! A reference or a pin that is accepted prints back as what it means.

#![no_main]

use wasdra_fuzz::config::parse_pin;
use wasdra_fuzz::reference::ModuleRef;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match text.parse::<ModuleRef>() {
        Ok(reference) => assert_eq!(reference.to_string(), text),
        Err(message) => assert!(!message.contains(char::is_control)),
    }
    if let Ok(pin) = parse_pin(text) {
        assert!(text.to_ascii_lowercase().ends_with(pin.as_str()));
    }
});
