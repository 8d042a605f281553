//! The notation of Kubernetes quantities, such as `80Gi`, `2.5k` or `100m`.

/// The suffixes for the powers of 1024, from 1 up.
pub const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// The suffixes for the powers of 1000, from a billionth up.
pub const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// The billionths in one.
pub const NANOS: i128 = 1_000_000_000;

/// The quantity in billionths, rounded away from zero as the API server does. Gives `None` if the
/// text is no quantity, or is far beyond the 64 bits that the server keeps.
pub fn parse_nanos(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &unsigned[..unsigned.len() - suffix.len()];
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = [whole, fraction].concat().parse().ok()?;

    let position = |units: &[&str]| units.iter().position(|&unit| unit == suffix);
    let (twos, tens) = match (position(&BINARY), position(&DECIMAL)) {
        (Some(step), _) => (10 * step, 0),
        (_, Some(step)) => (0, 3 * step as i32 - 9),
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
    };
    let scaled = digits.checked_mul(1 << twos)?;
    let exponent = i64::from(tens) + 9 - fraction.len() as i64;
    let power = 10u128.checked_pow(exponent.unsigned_abs().try_into().ok()?);
    let nanos = match exponent {
        0.. => scaled.checked_mul(power?)?,
        _ => scaled.div_ceil(power.unwrap_or(u128::MAX)),
    };
    let nanos = i128::try_from(nanos).ok()?;
    Some(if text.starts_with('-') { -nanos } else { nanos })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_gives_its_value() {
        for (text, nanos) in [
            ("1.5Ki", 1536 * NANOS),
            ("+1k", 1000 * NANOS),
            ("1e3", 1000 * NANOS),
            ("1E", NANOS.pow(3)),
            ("-.5", -NANOS / 2),
            ("500m", NANOS / 2),
            (".1n", 1),
            ("1e-200", 1),
        ] {
            assert_eq!(parse_nanos(text), Some(nanos), "{text}");
        }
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
            assert_eq!(parse_nanos(bad), None, "{bad}");
        }
    }
}
