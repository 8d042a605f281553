//! A device's request policy, cut to the size of one of its parts.

use wasdra_sdk::prelude::*;
use wasdra_sdk::shared::quantity::parse_nanos;

/// The policy with no amount above `size`, in a form that the API server accepts. What is no
/// quantity stays, so that the host names it.
pub fn cut(policy: &Value, size: Quantity) -> Value {
    let mut policy = policy.clone();
    let size = parse_nanos(&size.to_string()).unwrap_or_default();
    let mut largest = size;
    let values = policy.get_mut("validValues").and_then(Value::as_array_mut);
    if let Some(values) = values.filter(|values| !values.is_empty()) {
        values.retain(|value| nanos(value).is_none_or(|value| value <= size));
        if values.is_empty() {
            values.push(quantity(size));
        }
        largest = values.last().and_then(nanos).unwrap_or(size);
    }
    if let Some(range) = policy.get_mut("validRange").and_then(Value::as_object_mut) {
        lower(range.get_mut("min"), size);
        let [min, step] = ["min", "step"].map(|key| range.get(key).and_then(nanos));
        if let (Some(min @ 0..), Some(step @ 1..)) = (min, step) {
            largest = size - (size - min) % step;
            // The server refuses a step that does not fit once, so the range becomes its one value.
            if largest == min {
                range.remove("step");
                range.insert("max".into(), quantity(min));
            }
        }
        lower(range.get_mut("max"), largest);
    }
    lower(policy.get_mut("default"), largest);
    policy
}

fn lower(amount: Option<&mut Value>, most: i128) {
    if let Some(amount) = amount.filter(|amount| nanos(amount).is_some_and(|given| given > most)) {
        *amount = quantity(most);
    }
}

fn nanos(amount: &Value) -> Option<i128> {
    parse_nanos(amount.as_str()?)
}

fn quantity(nanos: i128) -> Value {
    json!(format!("{nanos}n").parse::<Quantity>().ok())
}
