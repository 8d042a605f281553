//! The plain enums that flags take as values, with their lines in `--help`.

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::calls::{Outcome, Point};
use crate::model::Api;

impl ValueEnum for Api {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Dra, Self::DevicePlugin]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.as_str()).help(match self {
            Self::Dra => "Dynamic Resource Allocation",
            Self::DevicePlugin => "The device plugin API",
        }))
    }
}

impl ValueEnum for Outcome {
    fn value_variants<'a>() -> &'a [Self] {
        &[
            Self::InFlight,
            Self::Held,
            Self::Ok,
            Self::Error,
            Self::Abandoned,
        ]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.as_str()).help(match self {
            Self::InFlight => "Not answered yet, whether held or not",
            Self::Held => "Held by the policy",
            Self::Ok => "Answered with no error",
            Self::Error => "The call or one of its claims failed",
            Self::Abandoned => "The caller gave up first",
        }))
    }
}

impl ValueEnum for Point {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_same_names<T: ValueEnum + serde::Serialize>() {
        for value in T::value_variants() {
            let in_flags = value.to_possible_value().unwrap();
            assert_eq!(serde_json::to_value(value).unwrap(), in_flags.get_name());
        }
    }

    #[test]
    fn a_value_has_the_same_name_in_flags_and_in_json() {
        assert_same_names::<Api>();
        assert_same_names::<Outcome>();
        assert_same_names::<Point>();
    }
}
