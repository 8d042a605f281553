//! Rules as they are written, and their checks.

use std::collections::BTreeSet;

use serde::Deserialize;
use wasdra_sdk::prelude::*;
use wasdra_sdk::settings;

use crate::filters::Filters;
use crate::rule::{Delay, Effect, Rule};

const MAX_RULES: usize = 1000;
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_PATTERN_BYTES: usize = 512;
const MAX_TIME_MS: u128 = 365 * 24 * 3600 * 1000;

const POINTS: [&str; 12] = [
    "get-info",
    "notify-registration",
    "prepare",
    "unprepare",
    "watch-health",
    "publish",
    "device",
    "get-options",
    "list-and-watch",
    "preferred-allocation",
    "allocate",
    "pre-start",
];
pub const CLAIM_POINTS: [&str; 2] = ["prepare", "unprepare"];
const DEVICE_POINTS: [&str; 6] = [
    "prepare",
    "unprepare",
    "device",
    "preferred-allocation",
    "allocate",
    "pre-start",
];

/// Reads and checks the policy's settings. Each rule comes with its ID, if it was given one.
pub fn parse(json: &str) -> Result<Vec<(Option<String>, Rule)>> {
    settings::parse::<Settings>(json)?.check()
}

/// The policy's settings.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    rules: Option<Vec<Spec>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
struct Spec {
    id: Option<Text>,
    point: String,

    error: Option<Text>,
    rpc_error: Option<Text>,
    delay: Option<Text>,
    jitter: Option<Text>,
    hold: bool,
    lose_reply: bool,
    crash: bool,
    omit_claim: bool,
    extra_claim: bool,
    bad_cdi_id: bool,
    /// A message, or `true`.
    unhealthy: Option<Text>,
    vanish: bool,
    taint: Option<Text>,

    driver: Option<Text>,
    namespace: Option<Text>,
    claim: Option<Text>,
    device: Option<Text>,
    after: u32,
    times: Option<u32>,
    percent: Option<f64>,
    seed: u64,
    #[serde(rename = "for")]
    lifetime: Option<Text>,
}

impl Settings {
    pub(crate) fn check(&self) -> Result<Vec<(Option<String>, Rule)>> {
        let specs = self.rules.as_deref().unwrap_or_default();
        let too_many = format!("there can be at most {MAX_RULES} rules");
        require(specs.len() <= MAX_RULES, "rules", too_many)?;
        let mut ids = BTreeSet::new();
        let rules = specs.iter().enumerate().map(|(index, spec)| {
            let checked = spec.id(&mut ids).and_then(|id| Ok((id, spec.rule()?)));
            checked.map_err(|error| error.within(&format!("rules[{index}]")))
        });
        rules.collect()
    }
}

impl Spec {
    fn id<'a>(&'a self, taken: &mut BTreeSet<&'a str>) -> Result<Option<String>> {
        let Some(id) = self.id.as_deref() else {
            return Ok(None);
        };
        let rule = "use at most 63 letters, digits and inner '-', '_' or '.'";
        require(is_label_name(id), "id", rule)?;
        require(
            taken.insert(id),
            "id",
            format!("another rule is named {id}"),
        )?;
        Ok(Some(id.to_owned()))
    }

    fn rule(&self) -> Result<Rule> {
        let point = POINTS.into_iter().find(|point| *point == self.point);
        let point = point.ok_or_else(|| {
            // In serde's words, from which the host suggests the likely one.
            let (found, points) = (&self.point, POINTS.join("`, `"));
            let message = format!("unknown variant `{found}`, expected one of `{points}`");
            Error::setting("point", message)
        })?;
        let rule = Rule {
            point,
            effect: self.effect()?,
            delay: self.delay()?,
            filters: self.filters()?,
        };
        if rule.effect.is_none() && rule.delay.is_none() {
            bail!("the rule has no effect; give one, such as error, delay or hold");
        }
        Ok(rule)
    }

    fn effect(&self) -> Result<Option<Effect>> {
        let point = self.point.as_str();
        let (on_devices, on_claims) = (point == "device", CLAIM_POINTS.contains(&point));
        let on_calls = (!on_devices, "works on calls, not on `device`");
        let with_reply = (on_calls.0 && point != "publish", "needs a kubelet's call");
        let on_claims = (on_claims, "works only on `prepare` and `unprepare`");
        let on_prepare = (point == "prepare", "works only on `prepare`");
        let on_devices = (on_devices, "works only on the point `device`");
        let flag = |set: bool| set.then_some("");
        let unhealthy = match self.unhealthy.as_deref() {
            Some(word @ ("true" | "false")) => flag(word == "true"),
            message => message,
        };
        let effects = [
            ("error", "error", self.error.as_deref(), on_calls),
            ("rpcError", "rpc-error", self.rpc_error.as_deref(), on_calls),
            ("hold", "hold", flag(self.hold), on_calls),
            ("loseReply", "lose-reply", flag(self.lose_reply), with_reply),
            ("crash", "crash", flag(self.crash), on_calls),
            ("omitClaim", "omit-claim", flag(self.omit_claim), on_claims),
            (
                "extraClaim",
                "extra-claim",
                flag(self.extra_claim),
                on_claims,
            ),
            ("badCdiId", "bad-cdi-id", flag(self.bad_cdi_id), on_prepare),
            ("unhealthy", "unhealthy", unhealthy, on_devices),
            ("vanish", "vanish", flag(self.vanish), on_devices),
            ("taint", "taint", self.taint.as_deref(), on_devices),
        ];
        let mut chosen: Option<Effect> = None;
        for (field, name, message, (fits, where_it_fits)) in effects {
            let Some(message) = message else { continue };
            require(fits, field, where_it_fits)?;
            let too_long = format!("use at most {MAX_MESSAGE_BYTES} bytes");
            require(message.len() <= MAX_MESSAGE_BYTES, field, too_long)?;
            let message = message.to_owned();
            if let Some(Effect { name, .. }) = chosen.replace(Effect { name, message }) {
                let message = format!("the rule already has the effect {name}; add a second rule");
                return Err(Error::setting(field, message));
            }
        }
        let taint = "write KEY[=VALUE]:EFFECT, with a label's key and value, \
                     and NoSchedule, NoExecute or None";
        require(self.taint.as_deref().is_none_or(is_taint), "taint", taint)?;
        Ok(chosen)
    }

    fn delay(&self) -> Result<Option<Delay>> {
        let jitter_ms = time_ms("jitter", &self.jitter)?;
        let Some(least_ms) = time_ms("delay", &self.delay)? else {
            require(jitter_ms.is_none(), "jitter", "needs a delay")?;
            return Ok(None);
        };
        let on_calls = "works on calls, not on `device`";
        require(self.point != "device", "delay", on_calls)?;
        require(
            !self.hold,
            "delay",
            "cannot go with hold; add a second rule",
        )?;
        Ok(Some(Delay {
            least_ms,
            jitter_ms: jitter_ms.unwrap_or_default(),
        }))
    }

    fn filters(&self) -> Result<Filters> {
        let pattern = |field, pattern: &Option<Text>, points: &[&str]| -> Result<_> {
            let Some(pattern) = pattern.as_deref() else {
                return Ok(None);
            };
            let useless = format!("can match only on {}", points.join(", "));
            require(points.contains(&self.point.as_str()), field, useless)?;
            let size = format!("use 1 to {MAX_PATTERN_BYTES} bytes");
            require(
                (1..=MAX_PATTERN_BYTES).contains(&pattern.len()),
                field,
                size,
            )?;
            Ok(Some(pattern.to_owned()))
        };
        let is_share = |percent| (0.0..=100.0).contains(&percent);
        let share = "give a number from 0 to 100";
        require(self.percent.is_none_or(is_share), "percent", share)?;
        require(self.times != Some(0), "times", "must be at least 1")?;
        let for_ms = time_ms("for", &self.lifetime)?;
        require(for_ms != Some(0), "for", "must be at least 1ms")?;
        Ok(Filters {
            driver: pattern("driver", &self.driver, &POINTS)?,
            namespace: pattern("namespace", &self.namespace, &CLAIM_POINTS)?,
            claim: pattern("claim", &self.claim, &CLAIM_POINTS)?,
            device: pattern("device", &self.device, &DEVICE_POINTS)?,
            after: self.after,
            times: self.times,
            percent: self.percent,
            seed: self.seed,
            for_ms,
        })
    }
}

fn require(holds: bool, field: &str, message: impl Into<String>) -> Result<()> {
    if holds {
        return Ok(());
    }
    Err(Error::setting(field, message))
}

fn time_ms(field: &str, text: &Option<Text>) -> Result<Option<u64>> {
    let Some(text) = text else { return Ok(None) };
    match humantime::parse_duration(text).map(|time| time.as_millis()) {
        Ok(ms @ ..=MAX_TIME_MS) => Ok(Some(ms as u64)),
        _ => Err(Error::setting(
            field,
            "give a time with its unit and at most a year, such as 250ms, 10s or 5m",
        )),
    }
}

/// A taint that the API server refuses would stop the whole driver from publishing.
fn is_taint(text: &str) -> bool {
    let Some((pair, "NoSchedule" | "NoExecute" | "None")) = text.rsplit_once(':') else {
        return false;
    };
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    let is_key = match key.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_label_name(name),
        None => is_label_name(key),
    };
    is_key && (value.is_empty() || is_label_name(value))
}

fn is_label_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    name.len() <= 63
        && name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || "-_.".contains(c))
}

fn is_dns_subdomain(name: &str) -> bool {
    let is_part = |part: &str| {
        is_label_name(part) && !part.contains(|c: char| c == '_' || c.is_ascii_uppercase())
    };
    name.len() <= 253 && name.split('.').all(is_part)
}
