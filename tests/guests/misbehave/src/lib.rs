//! A driver for tests, whose settings say what each call does and answers. With none it behaves.
//!
//! ```json
//! {"grants": {"write": ["/data"]}, "prepare": [{"makeDir": "/data/{uid}"}, "loop"]}
//! ```

#![cfg(target_arch = "wasm32")]
#![allow(unsafe_code, reason = "the generated bindings need it")]

mod bindings;
mod script;
mod settings;

use bindings::device_types::{
    Claim, Context, Device, Health, Inventory, Pool, Prepared, PreparedDevice, Repeat, Selection,
};
use bindings::types::Description;
use script::{Call, Failure};
use settings::{Edits, Settings};

struct Misbehave;

bindings::export!(Misbehave with_types_in bindings);

impl bindings::identity::Guest for Misbehave {
    fn describe(settings: String) -> Result<Description, Failure> {
        let settings = Settings::parse(&settings)?;
        Call::default().run(&settings.describe)?;
        Ok(Description {
            name: "misbehave".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            driver_name: Some("misbehave.example.com".into()),
            grants: settings.grants.into(),
            needs_unprepare: settings.needs_unprepare,
            one_at_a_time: settings.one_at_a_time,
            extra: String::new(),
        })
    }
}

impl bindings::devices::Guest for Misbehave {
    fn discover(context: Context) -> Result<Inventory, Failure> {
        let settings = Settings::parse(&context.settings)?;
        let call = Call {
            boot_id: &context.boot_id,
            ..Call::default()
        };
        let notes = call.run(&settings.discover)?;
        let published = settings
            .published
            .map(|fields| fields.to_string())
            .unwrap_or_default();
        let names = settings
            .devices
            .unwrap_or(vec!["dev-0".into(), "dev-1".into()]);
        let devices = names.iter().map(|name| Device {
            name: call.fill(name),
            published: call.fill(&published),
            health: Health::Healthy,
            health_message: String::new(),
            group: "device".into(),
            replicas: 1,
            numa_nodes: Vec::new(),
            hardware: Vec::new(),
            fingerprint: call.fill(&settings.fingerprint),
            private: String::new(),
        });
        Ok(Inventory {
            pools: vec![Pool {
                name: String::new(),
                devices: devices.collect(),
                published: settings.pool.map(|it| it.to_string()).unwrap_or_default(),
            }],
            labels: settings.labels.into_iter().collect(),
            notes,
            watch: settings.watch,
            rescan_ms: settings.rescan_ms,
            extra: " ".repeat(settings.padding),
        })
    }

    fn select(context: Context, selection: Selection) -> Result<Vec<u32>, Failure> {
        let settings = Settings::parse(&context.settings)?;
        Call::default().run(&settings.select)?;
        let others = (0..).filter(|position| !selection.required.contains(position));
        let valid = selection
            .required
            .iter()
            .copied()
            .chain(others)
            .take(selection.count as usize);
        Ok(settings.chosen.unwrap_or_else(|| valid.collect()))
    }

    fn prepare(
        context: Context,
        claim: Claim,
        repeat: Option<Repeat>,
    ) -> Result<Prepared, Failure> {
        let settings = Settings::parse(&context.settings)?;
        let call = Call {
            boot_id: &context.boot_id,
            claim: Some(&claim),
            repeat_reason: repeat.as_ref().map(|repeat| repeat.reason.as_str()),
            state: repeat.as_ref().and_then(|repeat| repeat.state.as_deref()),
        };
        let mut shared = Edits::default().filled(&call);
        for (n, text) in call.run(&settings.prepare)?.into_iter().enumerate() {
            shared.env.push((format!("OUTPUT_{n}"), text));
        }
        shared
            .env
            .push(("MISBEHAVE".into(), " ".repeat(settings.padding)));
        let indexes = settings
            .indexes
            .unwrap_or_else(|| (0..claim.devices.len() as u32).collect());
        let device = |index| PreparedDevice {
            index,
            edits: settings.edits.filled(&call),
            status: None,
        };
        Ok(Prepared {
            devices: indexes.into_iter().map(device).collect(),
            edits: shared,
            state: settings.state.map(|state| call.fill(&state)),
        })
    }

    fn unprepare(context: Context, claim: Claim, state: Option<String>) -> Result<(), Failure> {
        let call = Call {
            boot_id: &context.boot_id,
            claim: Some(&claim),
            repeat_reason: None,
            state: state.as_deref(),
        };
        call.run(&Settings::parse(&context.settings)?.unprepare)
            .map(drop)
    }
}
