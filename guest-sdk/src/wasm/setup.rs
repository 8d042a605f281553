//! `wasdra:setup`. Only a guest that calls `export_setup!` exports or imports any of it.

use std::marker::PhantomData;

use super::convert;
use super::wit::{device_types, types};
use crate::Setup;

pub mod bindings {
    include!("generated/setup.rs");
}

pub struct Exports<D>(PhantomData<D>);

impl<D: Setup> bindings::exports::wasdra::setup::setup::Guest for Exports<D> {
    fn setup(context: device_types::Context) -> Result<(), types::Error> {
        let (driver, context) = super::driver::begin::<D>(context)?;
        let in_use = bindings::wasdra::setup::holders::in_use().into_iter();
        let in_use: Vec<_> = in_use
            .map(|held| convert::claim(held.claim, held.state))
            .collect();
        Ok(driver.setup(&context, &in_use)?)
    }
}
