use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::settings::Text;
use crate::shared::quantity::{BINARY, DECIMAL, NANOS, parse_nanos};
use crate::{Error, Result};

const MAX_NANOS: i128 = u64::MAX as i128 * NANOS;

/// A Kubernetes quantity, such as `80Gi`, `2.5k` or `100m`. It is exact to a billionth, compares by
/// value, and in settings may be a string or a number.
///
/// ```
/// # use wasdra_sdk::prelude::*;
/// let memory: Quantity = "1.5Gi".parse()?;
/// assert_eq!(memory, Quantity::mebi(1536));
/// assert_eq!(memory.divided_by(3).unwrap().to_string(), "512Mi");
/// assert_eq!("2500m".parse::<Quantity>()?.to_u64(), Some(3));
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity {
    nanos: i128,
}

impl Quantity {
    /// So many thousandths.
    pub fn milli(count: u32) -> Self {
        let nanos = i128::from(count) * (NANOS / 1000);
        Self { nanos }
    }

    /// So many times 2²⁰.
    pub fn mebi(count: u32) -> Self {
        Self::from(u64::from(count) << 20)
    }

    /// So many times 2³⁰.
    pub fn gibi(count: u32) -> Self {
        Self::from(u64::from(count) << 30)
    }

    /// The value rounded up to a whole number, unless it is negative.
    pub fn to_u64(self) -> Option<u64> {
        let nanos = u128::try_from(self.nanos).ok()?;
        nanos.div_ceil(NANOS.unsigned_abs()).try_into().ok()
    }

    /// One of `parts` equal shares, unless there are none. It is rounded down: to a whole number
    /// if the value is whole and there is enough to go round, else to a thousandth.
    pub fn divided_by(self, parts: u32) -> Option<Self> {
        let share = self.nanos.checked_div(parts.into())?;
        let whole = self.nanos % NANOS == 0 && share.abs() >= NANOS;
        let nanos = share - share % if whole { NANOS } else { NANOS / 1000 };
        Some(Self { nanos })
    }
}

macro_rules! quantity_from {
    ($($integer:ty),+) => {$(
        impl From<$integer> for Quantity {
            fn from(value: $integer) -> Self {
                Self { nanos: i128::from(value) * NANOS }
            }
        }
    )+};
}

quantity_from!(i32, u32, i64, u64);

impl std::iter::Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(quantities: I) -> Self {
        let nanos = quantities.map(|quantity| quantity.nanos).sum();
        Self { nanos }
    }
}

impl FromStr for Quantity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let nanos = parse_nanos(text).filter(|nanos| nanos.abs() <= MAX_NANOS);
        let nanos = nanos.ok_or_else(|| {
            Error::new(format!(
                "`{text}` is not a quantity below 16Ei: write one such as 100, 500m, 10G or 80Gi"
            ))
        })?;
        Ok(Self { nanos })
    }
}

impl fmt::Display for Quantity {
    /// Uses whichever suffix gives the smallest whole number.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reduce = |mut number: i128, base: i128, units: &[&'static str]| {
            let mut step = 0;
            while number % base == 0 && step + 1 < units.len() {
                number /= base;
                step += 1;
            }
            (number, units[step])
        };
        if self.nanos == 0 {
            return f.write_str("0");
        }
        let mut best = reduce(self.nanos, 1000, &DECIMAL);
        if self.nanos % NANOS == 0 {
            let binary = reduce(self.nanos / NANOS, 1024, &BINARY);
            if binary.0.abs() < best.0.abs() {
                best = binary;
            }
        }
        write!(f, "{}{}", best.0, best.1)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Text::deserialize(deserializer)?;
        text.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kubernetes_notation_is_read_and_printed_in_its_shortest_form() {
        let cases = [
            ("80Gi", "80Gi"),
            ("0.5Ki", "512"),
            ("1e3", "1k"),
            ("1E", "1E"),
            ("12E-3", "12m"),
            ("+10G", "10G"),
            ("-.5", "-500m"),
            ("5.", "5"),
            ("0Mi", "0"),
            ("0.1n", "1n"),
            ("1048576", "1Mi"),
        ];
        for (written, printed) in cases {
            let quantity: Quantity = written.parse().unwrap();
            assert_eq!(quantity.to_string(), printed);
            assert_eq!(printed.parse(), Ok(quantity));
        }
    }

    #[test]
    fn anything_else_is_refused_without_overflow() {
        let huge = "9".repeat(60);
        for bad in [
            "", ".", "Gi", "1GB", "1K", "1 Gi", "1.2.3", "--1", "16Ei", "1e99", &huge,
        ] {
            assert!(bad.parse::<Quantity>().is_err(), "{bad}");
        }
    }

    #[test]
    fn shares_never_add_up_to_more_than_the_whole() {
        assert_eq!(Quantity::from(100).divided_by(3), Some(33.into()));
        assert_eq!(Quantity::from(1).divided_by(3), Some(Quantity::milli(333)));
        assert_eq!(Quantity::from(1).divided_by(0), None);
    }
}
