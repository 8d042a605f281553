//! The export of `wasdra:validate`.

use std::marker::PhantomData;

use bindings::exports::wasdra::validate::parameters as wit;

use crate::{Config, ConfigSource, Result, Validate, settings};

pub mod bindings {
    include!("generated/validate.rs");
}

pub struct Exports<D>(PhantomData<D>);

impl<D: Validate> wit::Guest for Exports<D> {
    fn validate(settings: String, config: wit::Config) -> Result<(), wit::Rejection> {
        super::log_panics();
        let verdict = || {
            settings::parse::<D>(&settings)?.validate(&Config {
                source: match config.source.as_str() {
                    "class" => ConfigSource::Class,
                    _ => ConfigSource::Claim,
                },
                parameters: serde_json::from_str(&config.parameters)?,
            })
        };
        verdict().map_err(|error| wit::Rejection {
            message: error.message,
            field: error.field,
        })
    }
}
