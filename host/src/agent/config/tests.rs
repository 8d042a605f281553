use std::path::Path;

use anyhow::Result;

use super::*;
use crate::guest::source::ModuleRef;
use crate::model::{DriverLimits, Limits};

fn parse(text: &str) -> Result<Config> {
    Config::parse(Path::new("c.yaml"), text.as_bytes(), &Limits::default())
}

#[test]
fn a_relative_module_is_found_beside_the_file() {
    let text = b"drivers: [{module: a.wasm, name: a.example.com}]";
    let config = Config::parse(Path::new("/etc/w/c.yaml"), text, &Limits::default()).unwrap();
    assert_eq!(
        config.drivers[0].module,
        ModuleRef::Path("/etc/w/a.wasm".into())
    );
    assert_eq!(config.drivers[0].settings.json(), "{}");
}

#[test]
fn a_driver_may_set_any_of_its_own_limits() {
    let limits = |text: &str| {
        let config = parse(&format!(
            "drivers: [{{module: 'builtin:sim', limits: {text}}}]"
        ));
        config.unwrap().drivers[0].limits
    };
    assert_eq!(
        limits("{callTime: 250ms, memory: 64Mi, answerSize: 4096, concurrentCalls: 2}"),
        DriverLimits {
            call_time: Some(std::time::Duration::from_millis(250)),
            memory: Some(64 << 20),
            answer_size: Some(4096),
            concurrent_calls: Some(2),
        }
    );
    assert_eq!(limits("{}"), DriverLimits::default());
}

#[test]
fn a_bad_limit_is_named_with_its_line_and_mend() {
    for (key, value, mend) in [
        ("callTime", "5", "such as 250ms"),
        ("callTime", "0s", "above zero"),
        ("memory", "-1", "such as 4096"),
        ("memory", "[1]", "such as 4096"),
        ("answerSize", "lots", "such as 4096"),
        ("concurrentCalls", "0", "from 1 to 1024"),
        ("concurrentCalls", "1025", "from 1 to 1024"),
        ("concurrentCalls", "1.5", "from 1 to 1024"),
        ("calltime", "5s", "`callTime`"),
    ] {
        let text = format!("drivers:\n- module: builtin:sim\n  limits:\n    {key}: {value}");
        let error = parse(&text).unwrap_err().to_string();
        let place = format!("c.yaml:4: drivers[0].limits.{key}: ");
        assert!(error.starts_with(&place) && error.contains(mend), "{error}");
    }
}

#[test]
fn each_mistake_is_named_with_its_line_and_mend() {
    for (text, place, mend) in [
        ("", "c.yaml:", "missing field `drivers`"),
        (
            "drivers:\n- module: builtin:sim\n  setings: {}",
            "c.yaml:3:",
            "`settings`",
        ),
        (
            "drivers:\n- module: builtin:sim\n  api: deviceplugin",
            "c.yaml:3:",
            "`device-plugin`",
        ),
        (
            "drivers:\n- module: builtin:sim\n  name: GPU",
            "c.yaml:3:",
            "lower-case",
        ),
        ("drivers:\n- module: a.wasm", "c.yaml:2:", "needs a `name`"),
        (
            "drivers:\n- module: builtin:sim\n- module: builtin:sim",
            "c.yaml:3:",
            "its own `name`",
        ),
        (
            "drivers: []\npolicy: {module: '-'}",
            "c.yaml:2:",
            "standard input",
        ),
    ] {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.starts_with(place) && error.contains(mend), "{error}");
    }
}

#[test]
fn a_bad_selector_or_override_is_named_with_its_line_and_mend() {
    let pin = format!("name: a.io\n  sha256: {}\n  ", "a".repeat(64));
    let many = format!("overrides: [{}]", "{percent: 1},".repeat(101));
    for (keys, field, mend) in [
        ("nodeSelector: {gpu: true}", "nodeSelector", "in quotes"),
        ("nodeSelector: {'a b': c}", "nodeSelector", "no label named"),
        ("nodeSelector: {a: 'x,y'}", "nodeSelector", "with the value"),
        (
            "nodeSelector: {matchLabels: {a: b}}",
            "nodeSelector",
            "plain labels",
        ),
        (
            "overrides: [{settings: {}}]",
            "overrides[0]",
            "choose its nodes",
        ),
        (
            "overrides: [{percent: 101}]",
            "overrides[0].percent",
            "0 to 100",
        ),
        (
            "overrides: [{percent: 5%}]",
            "overrides[0].percent",
            "0 to 100",
        ),
        (
            "overrides: [{nodeSelector: {a: b}, percent: null}]",
            "overrides[0].percent",
            "0 to 100",
        ),
        (
            "overrides: [{nodeSelector: {}, percent: 5}]",
            "overrides[0].nodeSelector",
            "one label",
        ),
        (
            "overrides: [{percent: 5, api: dra}]",
            "overrides[0].api",
            "unknown field",
        ),
        (
            "overrides: [{percent: 5, module: '-'}]",
            "overrides[0].module",
            "standard input",
        ),
        (
            "overrides: [{percent: 5, module: a.wasm}]",
            "overrides[0]",
            "a `name`",
        ),
        (
            &format!("{pin}overrides: [{{percent: 5, module: a.wasm}}]"),
            "overrides[0]",
            "`sha256`",
        ),
        (&many, "overrides", "at most 100"),
    ] {
        let text = format!("drivers:\n- module: builtin:sim\n  {keys}");
        let error = parse(&text).unwrap_err().to_string();
        let place = format!("c.yaml:{}: drivers[0].{field}: ", text.lines().count());
        assert!(error.starts_with(&place) && error.contains(mend), "{error}");
    }
}
