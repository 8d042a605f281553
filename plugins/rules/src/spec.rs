//! Rules as they are written, and their checks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::UNIX_EPOCH;

use serde::Deserialize;
use wasdra_sdk::prelude::*;
use wasdra_sdk::settings;
use wasdra_sdk::shared::faults::{Effect, Point};
use wasdra_sdk::shared::names::{is_label_name, parse_taint};

use crate::filters::{Draw, Filters, Start};
use crate::rule::{Delay, Rule};

const EMPTY: &str = "has no value; give one, or leave it out";

const MAX_RULES: usize = 1000;
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_PATTERN_BYTES: usize = 512;
const MAX_NODES: usize = 1000;
/// As many as a device can have.
const MAX_ATTRIBUTES: usize = 32;
const MAX_TIME_MS: u128 = 365 * 24 * 3600 * 1000;

/// Reads and checks the policy's settings. Each rule comes with its ID, if it was given one.
pub fn parse(json: &str) -> Result<Vec<(Option<String>, Rule)>> {
    settings::parse::<Settings>(json)?.check()
}

/// The policy's settings.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    rules: Option<Vec<Object>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
struct Spec {
    id: Option<Text>,
    point: Option<Point>,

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
    pod: Option<Text>,
    device: Option<Text>,
    attributes: Option<BTreeMap<String, Text>>,
    /// A pattern, or a list of them.
    nodes: Option<Value>,
    node_percent: Option<f64>,
    after: u32,
    times: Option<u32>,
    percent: Option<f64>,
    seed: u64,
    draw: Option<Draw>,
    start: Option<Text>,
    #[serde(rename = "for")]
    lifetime: Option<Text>,
}

impl Settings {
    pub(crate) fn check(&self) -> Result<Vec<(Option<String>, Rule)>> {
        let specs = self.rules.as_deref().unwrap_or_default();
        let too_many = format!("there can be at most {MAX_RULES} rules");
        require(specs.len() <= MAX_RULES, "rules", too_many)?;
        let mut ids = BTreeSet::new();
        let rules = specs.iter().enumerate().map(|(index, fields)| {
            let checked = Spec::of(fields).and_then(|spec| Ok((spec.id(&mut ids)?, spec.rule()?)));
            checked.map_err(|error| error.within(&format!("rules[{index}]")))
        });
        rules.collect()
    }
}

impl Spec {
    /// An unset variable in a template leaves a key without a value. Read as a key that is not
    /// there, it would widen the fault to everything.
    fn of(fields: &Object) -> Result<Self> {
        match fields.iter().find(|(_, value)| value.is_null()) {
            Some((key, _)) => Err(Error::setting(key, EMPTY)),
            None => settings::from_value(&fields.clone().into()),
        }
    }

    fn id(&self, taken: &mut BTreeSet<String>) -> Result<Option<String>> {
        let Some(id) = self.id.as_deref() else {
            return Ok(None);
        };
        let rule = "use at most 63 letters, digits and inner '-', '_' or '.'";
        require(is_label_name(id), "id", rule)?;
        require(
            taken.insert(id.to_owned()),
            "id",
            format!("another rule is named {id}"),
        )?;
        Ok(Some(id.to_owned()))
    }

    fn rule(&self) -> Result<Rule> {
        let missing = || Error::setting("point", "say where the rule strikes, such as prepare");
        let point = self.point.ok_or_else(missing)?;
        let (effect, message) = self.effect(point)?.unzip();
        let rule = Rule {
            point,
            effect,
            message: message.unwrap_or_default().to_owned(),
            delay: self.delay(point)?,
            filters: self.filters(point)?,
        };
        if rule.effect.is_none() && rule.delay.is_none() {
            bail!("the rule has no effect; give one, such as error, delay or hold");
        }
        Ok(rule)
    }

    /// The one effect other than a delay, with its message.
    fn effect(&self, point: Point) -> Result<Option<(Effect, &str)>> {
        let flag = |set: bool| set.then_some("");
        let unhealthy = match self.unhealthy.as_deref() {
            Some(word @ ("true" | "false")) => flag(word == "true"),
            message => message,
        };
        let effects = [
            ("error", Effect::Error, self.error.as_deref()),
            ("rpcError", Effect::RpcError, self.rpc_error.as_deref()),
            ("hold", Effect::Hold, flag(self.hold)),
            ("loseReply", Effect::LoseReply, flag(self.lose_reply)),
            ("crash", Effect::Crash, flag(self.crash)),
            ("omitClaim", Effect::OmitClaim, flag(self.omit_claim)),
            ("extraClaim", Effect::ExtraClaim, flag(self.extra_claim)),
            ("badCdiId", Effect::BadCdiId, flag(self.bad_cdi_id)),
            ("unhealthy", Effect::Unhealthy, unhealthy),
            ("vanish", Effect::Vanish, flag(self.vanish)),
            ("taint", Effect::Taint, self.taint.as_deref()),
        ];
        let mut chosen = None;
        for (field, effect, message) in effects {
            let Some(message) = message else { continue };
            require_point(point, field, "works", |point| effect.fits(point))?;
            let too_long = format!("use at most {MAX_MESSAGE_BYTES} bytes");
            require(message.len() <= MAX_MESSAGE_BYTES, field, too_long)?;
            if let Some((first, _)) = chosen.replace((effect, message)) {
                let message = format!("the rule already has the effect {first}; add a second rule");
                return Err(Error::setting(field, message));
            }
        }
        // A taint that the API server refuses would stop the whole driver from publishing.
        let is_taint = |text| parse_taint(text).is_some();
        let taint = "write KEY[=VALUE]:EFFECT, with a label's key and value, \
                     and NoSchedule, NoExecute or None";
        require(self.taint.as_deref().is_none_or(is_taint), "taint", taint)?;
        Ok(chosen)
    }

    fn delay(&self, point: Point) -> Result<Option<Delay>> {
        let jitter_ms = time_ms("jitter", &self.jitter)?;
        let Some(least_ms) = time_ms("delay", &self.delay)? else {
            require(jitter_ms.is_none(), "jitter", "needs a delay")?;
            return Ok(None);
        };
        require_point(point, "delay", "works", |point| Effect::Delay.fits(point))?;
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

    fn filters(&self, point: Point) -> Result<Filters> {
        let pattern = |field, pattern: &Option<Text>, fits: fn(Point) -> bool| -> Result<_> {
            let Some(pattern) = pattern.as_deref() else {
                return Ok(None);
            };
            require_point(point, field, "can match", fits)?;
            checked_pattern(field, pattern).map(Some)
        };
        let is_share = |percent| (0.0..=100.0).contains(&percent);
        let share = "give a number from 0 to 100";
        require(self.percent.is_none_or(is_share), "percent", share)?;
        require(self.node_percent.is_none_or(is_share), "nodePercent", share)?;
        require(self.times != Some(0), "times", "must be at least 1")?;
        let for_ms = time_ms("for", &self.lifetime)?;
        require(for_ms != Some(0), "for", "must be at least 1ms")?;
        Ok(Filters {
            driver: pattern("driver", &self.driver, |_| true)?,
            namespace: pattern("namespace", &self.namespace, Point::names_claims)?,
            claim: pattern("claim", &self.claim, Point::names_claims)?,
            pod: pattern("pod", &self.pod, Point::names_claims)?,
            device: pattern("device", &self.device, names_devices)?,
            attributes: self.attributes(point)?,
            nodes: self.nodes()?,
            node_percent: self.node_percent,
            after: self.after,
            times: self.times,
            percent: self.percent,
            seed: self.seed,
            draw: self.draw.unwrap_or(Draw::Sequence),
            start: self.start()?,
            for_ms,
        })
    }

    fn attributes(&self, point: Point) -> Result<Vec<(String, String)>> {
        const FIELD: &str = "attributes";
        let Some(attributes) = &self.attributes else {
            return Ok(Vec::new());
        };
        require_point(point, FIELD, "can match", names_devices)?;
        require(!attributes.is_empty(), FIELD, EMPTY)?;
        let too_many = format!("give at most {MAX_ATTRIBUTES}");
        require(attributes.len() <= MAX_ATTRIBUTES, FIELD, too_many)?;
        let checked = |(name, value): (&String, &Text)| {
            let name = checked_pattern(FIELD, name)?;
            let value = checked_pattern(FIELD, value).map_err(|error| error.context(&name))?;
            Ok((name, value))
        };
        attributes.iter().map(checked).collect()
    }

    fn nodes(&self) -> Result<Vec<String>> {
        const FIELD: &str = "nodes";
        let patterns: Vec<Text> = match &self.nodes {
            None => return Ok(Vec::new()),
            Some(list @ Value::Array(_)) => settings::from_value(list),
            Some(one) => settings::from_value(&json!([one])),
        }
        .map_err(|_| Error::setting(FIELD, "give a node's name, or a list of them"))?;
        require(!patterns.is_empty(), FIELD, EMPTY)?;
        require(
            patterns.len() <= MAX_NODES,
            FIELD,
            format!("give at most {MAX_NODES}"),
        )?;
        patterns
            .iter()
            .map(|pattern| checked_pattern(FIELD, pattern))
            .collect()
    }

    fn start(&self) -> Result<Option<Start>> {
        let moment = self.start.as_deref().map(humantime::parse_rfc3339);
        if let Some(Ok(moment)) = moment {
            let since_1970 = moment.duration_since(UNIX_EPOCH).unwrap_or_default();
            return Ok(Some(Start::At(since_1970.as_millis() as u64)));
        }
        let mend = "give a wait of at most a year, such as 30s, or a time in UTC, such as \
                    2030-01-31T09:00:00Z";
        let wait = time_ms("start", &self.start).map_err(|_| Error::setting("start", mend))?;
        Ok(wait.map(Start::After))
    }
}

fn checked_pattern(field: &str, pattern: &str) -> Result<String> {
    require(!pattern.trim().is_empty(), field, EMPTY)?;
    let size = format!("use at most {MAX_PATTERN_BYTES} bytes");
    require(pattern.len() <= MAX_PATTERN_BYTES, field, size)?;
    Ok(pattern.to_owned())
}

fn require(holds: bool, field: &str, message: impl Into<String>) -> Result<()> {
    if holds {
        return Ok(());
    }
    Err(Error::setting(field, message))
}

/// Refuses a field that has no meaning at `point`, and says where it has one.
fn require_point(
    point: Point,
    field: &str,
    verb: &str,
    fits: impl Fn(Point) -> bool,
) -> Result<()> {
    if fits(point) {
        return Ok(());
    }
    let points = Point::ALL.into_iter().filter(|point| fits(*point));
    let points: Vec<_> = points.map(Point::as_str).collect();
    let message = match points[..] {
        [only] => format!("{verb} only on the point {only}"),
        _ => format!("{verb} only on the points {}", points.join(", ")),
    };
    Err(Error::setting(field, message))
}

/// Whether the events at `point` list any devices.
fn names_devices(point: Point) -> bool {
    use Point::{Allocate, Device, PreStart, PreferredAllocation};
    point.names_claims() || matches!(point, Device | PreferredAllocation | Allocate | PreStart)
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
