use std::marker::PhantomData;

use bindings::exports::wasdra::guest::devices;

use super::convert::{self, all};
use super::wit::{device_types as wit, identity, types};
use super::{Package, log_panics};
use crate::{Api, Context, Driver, Repeat, Result, Selection, settings};

pub mod bindings {
    include!("generated/driver.rs");
}

pub struct Exports<P>(PhantomData<P>);

fn load<D: Driver>(settings: &str) -> Result<D> {
    log_panics();
    settings::parse(settings)
}

pub(super) fn begin<D: Driver>(context: wit::Context) -> Result<(D, Context)> {
    let driver = load(&context.settings)?;
    let context = Context {
        driver_name: context.driver_name,
        node_name: context.node_name,
        boot_id: context.boot_id,
        api: match context.api.as_str() {
            "device-plugin" => Api::DevicePlugin,
            _ => Api::Dra,
        },
    };
    Ok((driver, context))
}

impl<P: Package<Guest: Driver>> identity::Guest for Exports<P> {
    fn describe(settings: String) -> Result<types::Description, types::Error> {
        let description = load::<P::Guest>(&settings)?.describe()?;
        Ok(convert::description(description, P::NAME, P::VERSION))
    }
}

impl<P: Package<Guest: Driver>> devices::Guest for Exports<P> {
    fn discover(context: wit::Context) -> Result<wit::Inventory, types::Error> {
        let (driver, context) = begin::<P::Guest>(context)?;
        Ok(driver.discover(&context)?.into())
    }

    fn select(context: wit::Context, selection: wit::Selection) -> Result<Vec<u32>, types::Error> {
        let (driver, context) = begin::<P::Guest>(context)?;
        let selection = Selection {
            group: selection.group,
            available: all(selection.available),
            required: selection.required.iter().map(|&at| at as usize).collect(),
            count: selection.count as usize,
        };
        let chosen = driver.select(&context, &selection)?;
        Ok(chosen.into_iter().map(|at| at as u32).collect())
    }

    fn prepare(
        context: wit::Context,
        claim: wit::Claim,
        repeat: Option<wit::Repeat>,
    ) -> Result<wit::Prepared, types::Error> {
        let (driver, context) = begin::<P::Guest>(context)?;
        let reason = repeat.as_ref().map(|repeat| match repeat.reason.as_str() {
            "device-changed" => Repeat::DeviceChanged,
            "not-finished" => Repeat::NotFinished,
            _ => Repeat::Reboot,
        });
        let mut claim = convert::claim(claim, repeat.and_then(|repeat| repeat.state));
        claim.repeat = reason;
        let prepared = driver.prepare(&context, &claim)?;
        super::more_edits::attach_all(&prepared)?;
        Ok(prepared.into())
    }

    fn unprepare(
        context: wit::Context,
        claim: wit::Claim,
        state: Option<String>,
    ) -> Result<(), types::Error> {
        let (driver, context) = begin::<P::Guest>(context)?;
        Ok(driver.unprepare(&context, &convert::claim(claim, state))?)
    }
}
