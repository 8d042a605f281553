//! A policy that uses the SDK of wasdra 0.1.0.

#![allow(deprecated, reason = "a later SDK may deprecate what it must keep")]

use wasdra_sdk::prelude::*;
use wasdra_sdk::{ClaimRef, DeviceRef};

#[derive(Default)]
struct Grumpy {
    namespace: String,
    since_ms: u64,
    hits: u32,
}

#[derive(Default, serde::Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Settings {
    namespace: String,
}

impl Policy for Grumpy {
    type Settings = Settings;

    fn describe(settings: &Settings) -> Result<Description> {
        if settings.namespace == "kube-system" {
            bail!("not in {}", settings.namespace);
        }
        Ok(Description::new().name("grumpy"))
    }

    fn configure(&mut self, settings: Settings, now_ms: u64) -> Result<()> {
        (self.namespace, self.since_ms) = (settings.namespace, now_ms);
        Ok(())
    }

    fn decide(&mut self, event: &Event) -> Decision {
        let is_ours = |claim: &ClaimRef| claim.namespace == self.namespace;
        let is_first = |device: &DeviceRef| device.name.ends_with("-0");
        let action = match event.point.as_str() {
            "prepare" => (event.claims.iter().position(is_ours))
                .map(|position| Action::error(format!("call {} of {}", event.call_id, event.driver)).target(position)),
            "device" => (event.devices.iter().position(is_first)).map(|position| Action::vanish().target(position)),
            "unprepare" if event.held_by.is_empty() && event.now_ms >= self.since_ms => {
                return Decision::pass().action(Action::hold().label("wait")).ask_again_ms(10);
            }
            _ => None,
        };
        self.hits += u32::from(action.is_some());
        action.map_or(Decision::pass(), Decision::from)
    }

    fn report(&mut self, _now_ms: u64) -> Value {
        json!({ "hits": self.hits })
    }
}

export!(Grumpy as Policy);

#[cfg(test)]
mod tests {
    use wasdra_sdk::testing;

    use super::*;

    #[test]
    fn it_decides_and_reports() -> Result<()> {
        assert!(testing::policy::<Grumpy>(json!({ "namespace": "kube-system" })).is_err());
        let mut policy: Grumpy = testing::policy(json!({ "namespace": "ci" }))?;
        let mut event = Event::new("prepare");
        assert_eq!(policy.decide(&event), Decision::pass());
        event.claims.push(ClaimRef { uid: "u".into(), namespace: "ci".into(), name: "c".into(), devices: vec![] });
        let Decision { actions, ask_again_ms } = policy.decide(&event);
        assert_eq!((actions[0].effect.as_str(), actions[0].target, ask_again_ms), ("error", Some(0), None));

        let mut event = Event::new("device");
        event.devices.push(DeviceRef { pool: "node".into(), name: "gpu-0".into() });
        assert_eq!(policy.decide(&event).actions[0].effect, "vanish");
        assert_eq!(policy.decide(&Event::new("unprepare")).ask_again_ms, Some(10));
        assert_eq!(policy.report(0), json!({ "hits": 2 }));
        Ok(())
    }

    #[test]
    fn actions_name_the_hosts_effects() {
        let actions = [Action::rpc_error("a"), Action::delay_ms(5), Action::unhealthy("b"), Action::taint("c:NoSchedule")];
        assert_eq!(actions.map(|action| action.effect), ["rpc-error", "delay", "unhealthy", "taint"]);
        let action = Action::new("lose-reply").message("lost").duration_ms(7).label("r1");
        assert_eq!((action.message.as_str(), action.duration_ms, action.label.as_str()), ("lost", 7, "r1"));
    }
}
