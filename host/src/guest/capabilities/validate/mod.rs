//! The optional export through which a driver judges a claim's parameters. It needs no grant.

use serde_json::Value;

use crate::guest::runtime::bindings::types;
use crate::guest::runtime::instance::{self, TimeLimit};
use crate::guest::{Compiled, GuestError, Turn};
use crate::model::ConfigSource;

mod bindings {
    wasmtime::component::bindgen!({ path: "wit/optional/validate.wit", world: "validator" });
}

use bindings::ValidatorPre;
use bindings::exports::wasdra::validate::parameters::Config;

const EXPORT: &str = "wasdra:validate/parameters@1.0.0";

impl Compiled {
    /// Whether the module is a driver that exports `validate`.
    pub fn can_validate(&self) -> bool {
        (self.driver_instance())
            .is_some_and(|pre| pre.component().get_export_index(None, EXPORT).is_some())
    }

    /// Has the guest judge one entry of parameters, with nothing of the node in reach.
    ///
    /// The inner error is the guest's rejection. The outer one means that it gave no verdict.
    pub async fn validate(
        &self,
        turn: Turn,
        settings: &str,
        source: ConfigSource,
        parameters: &Value,
    ) -> Result<Result<(), GuestError>, GuestError> {
        let pre = self
            .driver_instance()
            .cloned()
            .and_then(|pre| ValidatorPre::new(pre).ok());
        let pre = pre.ok_or_else(|| {
            GuestError::new(format!("the guest has no export that fits {EXPORT}"))
        })?;
        let (origin, settings) = (self.origin.clone(), settings.to_owned());
        let config = Config {
            source: match source {
                ConfigSource::Class => "class".into(),
                ConfigSource::Claim => "claim".into(),
            },
            parameters: parameters.to_string(),
            extra: "{}".into(),
        };
        turn.run(move |turn| {
            let mut store = instance::store(turn, origin, turn.memory.clone());
            let time_limit = TimeLimit::for_call(turn.limits());
            let verdict = instance::run(turn, &mut store, "validate", time_limit, |store| {
                let guest = pre.instantiate(&mut *store)?;
                (guest.wasdra_validate_parameters()).call_validate(store, &settings, &config)
            })?;
            Ok(verdict.map_err(|rejection| {
                GuestError::from(types::Error {
                    message: rejection.message,
                    retry: false,
                    field: rejection.field,
                })
            }))
        })
        .await
    }
}
