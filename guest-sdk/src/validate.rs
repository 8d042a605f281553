use serde::de::DeserializeOwned;

use crate::{AllocatedDevice, Claim, Config, Driver, Error, Result, Value, settings};

/// A driver that can refuse a claim's parameters before any pod depends on them. Name it in
/// [`export_validate!`](crate::export_validate) too.
///
/// ```
/// use wasdra_sdk::{Config, prelude::*};
/// use wasdra_sdk::testing::TestHost;
/// # #[derive(serde::Deserialize)]
/// # struct Serial {}
/// # impl Driver for Serial {
/// #     fn discover(&self, _: &Context) -> Result<Inventory> { Ok(Inventory::new()) }
/// # }
///
/// #[derive(serde::Deserialize)]
/// #[serde(deny_unknown_fields)]
/// struct Line { baud: Option<u32> }
///
/// impl ConfigKind for Line {
///     const API_VERSION: &str = "serial.example.com/v1";
///     const KIND: &str = "Line";
/// }
///
/// impl Validate for Serial {
///     fn validate(&self, config: &Config) -> Result<()> {
///         match config.read::<Line>()?.baud {
///             Some(0) => Err(Error::setting("baud", "must be at least 1")),
///             _ => Ok(()),
///         }
///     }
/// }
///
/// export_validate!(Serial);
///
/// let parameters = json!({"apiVersion": "serial.example.com/v1", "kind": "Line", "baud": 0});
/// let verdict = TestHost::<Serial>::new(json!({}))?.validate(ConfigSource::Claim, parameters);
/// assert_eq!(verdict.unwrap_err().field.as_deref(), Some("baud"));
/// # Ok::<(), Error>(())
/// ```
pub trait Validate: Driver {
    /// Judges one entry, which may be only a part of what a device gets. No file, helper or label is
    /// reachable here. [`Error::setting`] names the parameter at fault.
    fn validate(&self, config: &Config) -> Result<()>;

    /// Judges every entry of a claim. Call it in `prepare`, since nothing ensures that wasdra has
    /// called [`validate`](Self::validate()).
    fn validate_claim(&self, claim: &Claim) -> Result<()> {
        for held in &claim.devices {
            let mut entries = held.config.iter();
            entries
                .try_for_each(|config| self.validate(config))
                .map_err(|error| held.explain(error))?;
        }
        Ok(())
    }
}

/// A type of parameters that is known by its `apiVersion` and `kind`, as Kubernetes objects are.
pub trait ConfigKind: DeserializeOwned {
    /// Such as `gpu.example.com/v1`.
    const API_VERSION: &'static str;
    /// Such as `GpuConfig`.
    const KIND: &'static str;
}

impl Config {
    /// Whether the parameters have the `apiVersion` and `kind` of `T`.
    pub fn is<T: ConfigKind>(&self) -> bool {
        self.parameters["apiVersion"] == T::API_VERSION && self.parameters["kind"] == T::KIND
    }

    /// Reads this entry alone as `T`. It fails if the entry is of another kind.
    pub fn read<T: ConfigKind>(&self) -> Result<T> {
        for (field, wanted) in [("apiVersion", T::API_VERSION), ("kind", T::KIND)] {
            if self.parameters.is_object() && self.parameters[field] != wanted {
                return Err(Error::setting(field, format!("expected {wanted}")));
            }
        }
        self.read_any_kind()
    }

    /// Reads this entry alone as `T`, whatever its `apiVersion` and `kind` are.
    pub fn read_any_kind<T: DeserializeOwned>(&self) -> Result<T> {
        let Value::Object(mut fields) = self.parameters.clone() else {
            return Err(Error::new("expected an object"));
        };
        fields.retain(|field, _| field != "apiVersion" && field != "kind");
        settings::from_value(&fields.into())
    }
}

impl AllocatedDevice {
    /// Like [`config`](Self::config()), from the entries of `T`'s kind only. It passes over all
    /// others, so have [`Validate::validate_claim`] refuse the kinds that you do not know.
    pub fn config_of<T: ConfigKind>(&self) -> Result<T> {
        self.read_config(Config::is::<T>)
    }
}

/// Exports a driver's [`Validate`], beside `export!(MyDriver as Driver)`.
#[cfg(target_arch = "wasm32")]
#[macro_export]
macro_rules! export_validate {
    ($guest:ty) => {
        const _: () = {
            type WasdraExports = $crate::wasm::validate::Exports<$guest>;
            $crate::wasm::validate::bindings::export!(
                WasdraExports with_types_in $crate::wasm::validate::bindings
            );
        };
    };
}

/// Exports a driver's [`Validate`], beside `export!(MyDriver as Driver)`.
#[cfg(not(target_arch = "wasm32"))]
#[macro_export]
macro_rules! export_validate {
    ($guest:ty) => {
        const _: fn(&$guest, &$crate::Config) -> $crate::Result<()> = $crate::Validate::validate;
    };
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ConfigSource, Device, json};

    #[derive(Debug, PartialEq, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Line {
        baud: Option<u32>,
        bits: Option<u8>,
    }

    impl ConfigKind for Line {
        const API_VERSION: &str = "a/v1";
        const KIND: &str = "Line";
    }

    #[test]
    fn only_the_entries_of_a_kind_are_merged_into_it() {
        let claim = Claim::of([Device::new("port")])
            .with_config(
                ConfigSource::Class,
                json!({"apiVersion": "a/v1", "kind": "Line", "baud": 1, "bits": 8}),
            )
            .with_config(
                ConfigSource::Claim,
                json!({"apiVersion": "a/v1", "kind": "Line", "baud": 2}),
            )
            .with_config(
                ConfigSource::Claim,
                json!({"apiVersion": "a/v2", "kind": "Line", "baud": 3}),
            )
            .with_config(
                ConfigSource::Claim,
                json!({"apiVersion": "a/v1", "kind": "Power", "on": true}),
            );
        let held = &claim.devices[0];
        assert_eq!(
            held.config_of(),
            Ok(Line {
                baud: Some(2),
                bits: Some(8)
            })
        );

        let faults = held
            .config
            .iter()
            .map(|entry| entry.read::<Line>().err()?.field);
        assert_eq!(
            faults.collect::<Vec<_>>(),
            [None, None, Some("apiVersion".into()), Some("kind".into())]
        );
    }
}
