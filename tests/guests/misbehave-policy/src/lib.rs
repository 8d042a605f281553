//! A fault policy for tests, whose settings say what it does wrong. With none it passes every call.
//!
//! ```json
//! {"points": ["prepare"], "decide": "loop"}
//! {"points": ["prepare"], "actions": [{"effect": "no-such-effect", "target": 9}]}
//! ```

#![cfg(target_arch = "wasm32")]
#![allow(unsafe_code, reason = "the generated bindings need it")]

use std::cell::{Cell, RefCell};
use std::hint::black_box;

use serde::Deserialize;

wit_bindgen::generate!({ path: "../../../wit", world: "policy" });

use exports::wasdra::guest::{faults, identity};
use wasdra::guest::log;
use wasdra::guest::types::{Description, Error, Grants};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Settings {
    describe: Option<Misdeed>,
    configure: Option<Misdeed>,
    decide: Option<Misdeed>,
    /// Whether the next settings cause a panic if they are malformed.
    panic_on_bad_settings: bool,
    /// Where `decide` and `actions` apply; everywhere if absent.
    points: Option<Vec<String>>,
    actions: Vec<Action>,
    ask_again_ms: Option<u64>,
    /// The answer to `report`; `{"decisions": N}` for this instance if absent.
    report: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Misdeed {
    Loop,
    Allocate,
    Panic,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Action {
    effect: String,
    target: Option<u32>,
    message: String,
    duration_ms: u64,
    label: String,
}

thread_local! {
    static SETTINGS: RefCell<Settings> = RefCell::default();
    static DECISIONS: Cell<u64> = const { Cell::new(0) };
}

fn commit(misdeed: Option<Misdeed>) {
    match misdeed {
        None => {}
        Some(Misdeed::Loop) => loop {
            black_box(());
        },
        Some(Misdeed::Allocate) => loop {
            std::mem::forget(black_box(Vec::<u8>::with_capacity(1 << 20)));
        },
        Some(Misdeed::Panic) => panic!("the policy panics on purpose"),
    }
}

fn parse(text: &str) -> Result<Settings, Error> {
    std::panic::set_hook(Box::new(|panic| {
        log::log(log::Level::Error, &panic.to_string())
    }));
    serde_json::from_str(text).map_err(|error| {
        assert!(
            !SETTINGS.with_borrow(|old| old.panic_on_bad_settings),
            "{error}"
        );
        Error {
            message: error.to_string(),
            retry: false,
            field: None,
        }
    })
}

struct Misbehave;

export!(Misbehave);

impl identity::Guest for Misbehave {
    fn describe(settings: String) -> Result<Description, Error> {
        commit(parse(&settings)?.describe);
        Ok(Description {
            name: "misbehave-policy".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            driver_name: None,
            grants: Grants {
                read: Vec::new(),
                write: Vec::new(),
                devices: Vec::new(),
                mounts: Vec::new(),
                hooks: Vec::new(),
                groups: Vec::new(),
                labels: Vec::new(),
            },
            needs_unprepare: false,
            one_at_a_time: false,
            extra: String::new(),
        })
    }
}

impl faults::Guest for Misbehave {
    fn configure(settings: String, _now_ms: u64) -> Result<(), Error> {
        let settings = parse(&settings)?;
        commit(settings.configure);
        SETTINGS.set(settings);
        Ok(())
    }

    fn decide(event: faults::Event) -> faults::Decision {
        DECISIONS.set(DECISIONS.get() + 1);
        SETTINGS.with_borrow(|settings| {
            if settings
                .points
                .as_ref()
                .is_some_and(|points| !points.contains(&event.point))
            {
                return faults::Decision {
                    actions: Vec::new(),
                    ask_again_ms: None,
                };
            }
            commit(settings.decide);
            let actions = settings.actions.iter().map(|action| faults::Action {
                effect: action.effect.clone(),
                target: action.target,
                message: action.message.clone(),
                duration_ms: action.duration_ms,
                label: action.label.clone(),
                extra: String::new(),
            });
            faults::Decision {
                actions: actions.collect(),
                ask_again_ms: settings.ask_again_ms,
            }
        })
    }

    fn report(_now_ms: u64) -> String {
        let fixed = SETTINGS.with_borrow(|settings| settings.report.clone());
        fixed.unwrap_or_else(|| format!(r#"{{"decisions": {}}}"#, DECISIONS.get()))
    }
}
