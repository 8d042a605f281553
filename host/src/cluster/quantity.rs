//! Kubernetes quantities by value. The server respells them: `1024Mi` comes back as `1Gi`.

use serde_json::Value;

/// The quantity in billionths, rounded away from zero as the server does. `None` if it is no
/// quantity, or far beyond the 64 bits that the server keeps.
pub fn nanos(quantity: &Value) -> Option<i128> {
    match quantity {
        Value::String(text) => parse(text),
        Value::Number(number) => parse(&number.to_string()),
        _ => None,
    }
}

fn parse(text: &str) -> Option<i128> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let text = text.strip_prefix(['-', '+']).unwrap_or(text);
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, suffix) = text.split_at(end.unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let (twos, tens) = scale(suffix)?;
    let value = digits.checked_mul(1 << twos)?;
    let tens = i64::from(tens) + 9 - i64::try_from(fraction.len()).ok()?;
    let power = 10u128.checked_pow(tens.unsigned_abs().try_into().ok()?);
    let nanos = match tens {
        0.. => value.checked_mul(power?)?,
        _ => value.div_ceil(power.unwrap_or(u128::MAX)),
    };
    Some(sign * i128::try_from(nanos).ok()?)
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(usize, i32)> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    if let Some(position) = BINARY.iter().position(|unit| *unit == suffix) {
        return Some((10 * (position + 1), 0));
    }
    let tens = match DECIMAL.iter().zip(-3..).find(|(unit, _)| **unit == suffix) {
        Some((_, thousands)) => 3 * thousands,
        None => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
    };
    Some((0, tens))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_value_are_equal() {
        for (a, b) in [
            ("1024Mi", "1Gi"),
            ("1.5Gi", "1536Mi"),
            ("1000", "1k"),
            ("1e3", "+1k"),
            ("0.5", "500m"),
            (".1n", "1n"),
            ("1E", "1E18"),
        ] {
            assert_eq!(parse(a).unwrap(), parse(b).unwrap(), "{a}");
        }
        assert_eq!(nanos(&100.into()), parse("100"));
        assert_ne!(parse("1G"), parse("1Gi"));
    }

    #[test]
    fn anything_else_is_refused() {
        for bad in [
            "",
            ".",
            "Gi",
            "1GB",
            "1K",
            "1 Gi",
            "1.2.3",
            "--1",
            "1e",
            "1e999999999",
            "１",
        ] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
