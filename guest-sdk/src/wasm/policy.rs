use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;

use bindings::exports::wasdra::guest::faults;

use super::wit::{identity, types};
use super::{Package, convert, log_panics};
use crate::{ClaimRef, DeviceRef, Event, Policy, settings};

pub mod bindings {
    include!("generated/policy.rs");
}

pub struct Exports<P>(PhantomData<P>);

fn with_policy<P: Policy + 'static, T>(call: impl FnOnce(&mut P) -> T) -> T {
    thread_local!(static POLICY: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) });
    POLICY.with_borrow_mut(|policy| {
        let policy = policy.get_or_insert_with(|| {
            log_panics();
            Box::new(P::default())
        });
        call(policy.downcast_mut().expect("a module exports one policy"))
    })
}

impl<P: Package<Guest: Policy>> identity::Guest for Exports<P> {
    fn describe(settings: String) -> Result<types::Description, types::Error> {
        log_panics();
        let description = P::Guest::describe(&settings::parse(&settings)?)?;
        Ok(convert::description(description, P::NAME, P::VERSION))
    }
}

impl<P: Package<Guest: Policy + 'static>> faults::Guest for Exports<P> {
    fn configure(settings: String, now_ms: u64) -> Result<(), types::Error> {
        with_policy(|policy: &mut P::Guest| {
            Ok(policy.configure(settings::parse(&settings)?, now_ms)?)
        })
    }

    fn decide(event: faults::Event) -> faults::Decision {
        let decision = with_policy(|policy: &mut P::Guest| policy.decide(&event.into()));
        let actions = decision.actions.into_iter().map(|action| faults::Action {
            effect: action.effect,
            target: action.target.map(|at| at as u32),
            message: action.message,
            duration_ms: action.duration_ms,
            label: action.label,
            extra: String::new(),
        });
        faults::Decision {
            actions: actions.collect(),
            ask_again_ms: decision.ask_again_ms,
        }
    }

    fn report(now_ms: u64) -> String {
        with_policy(|policy: &mut P::Guest| policy.report(now_ms)).to_string()
    }
}

impl From<faults::Event> for Event {
    fn from(event: faults::Event) -> Self {
        let claims = event.claims.into_iter().map(|claim| ClaimRef {
            uid: claim.uid,
            namespace: claim.namespace,
            name: claim.name,
            devices: claim.devices,
        });
        let devices = event.devices.into_iter().map(|device| DeviceRef {
            pool: device.pool,
            name: device.name,
        });
        Self {
            now_ms: event.now_ms,
            point: event.point,
            driver: event.driver,
            call_id: event.call_id,
            held_by: event.held_by,
            claims: claims.collect(),
            devices: devices.collect(),
        }
    }
}
