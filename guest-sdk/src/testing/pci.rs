//! The `pci` import on the fake node. `wasm::pci` is the real twin.

use super::imports::{self, CALL};
use crate::node::{self, Cause, ErrorKind, FileError, FileResult};
use crate::settings;
use crate::shared::pci::{Operation, PciGrant, Sysfs};

pub(super) struct FakeSysfs;

impl Sysfs for FakeSysfs {
    type Error = FileError;

    fn text(&self, path: &str) -> FileResult<Option<String>> {
        node::optional(node::read_text(path))
    }

    fn link(&self, path: &str) -> FileResult<Option<String>> {
        node::optional(node::read_link(path))
    }
}

pub fn apply(address: &str, operation: Operation) -> FileResult<()> {
    let fail = |kind, cause: &str| {
        let message = format!("cannot {} {address}: {cause}", operation.verb());
        FileError::new(kind, address, &message)
    };
    // The host works on its own behalf, so the call's grants of files do not apply meanwhile.
    let call = CALL.take();
    let result = (|| {
        (operation.check(address)).map_err(|cause| fail(ErrorKind::Other, &cause))?;
        if let Some(call) = &call {
            (operation.check_call(call.may_change, call.is_setup))
                .map_err(|cause| fail(ErrorKind::Denied, cause))?;
            let needs = operation.needs(address, &FakeSysfs)?;
            let granted = call.optional_grants.get("pci").into_iter().flatten();
            let mut granted = granted.flat_map(settings::from_value::<PciGrant>);
            if !granted.any(|grant| needs.iter().any(|need| grant.includes(need))) {
                return Err(fail(ErrorKind::Denied, &operation.denial(address)));
            }
        }
        if node::optional(crate::pci::device(address))?.is_none() {
            let cause = Some(Cause::NoDevice);
            let error = fail(ErrorKind::Other, "there is no such PCI function");
            return Err(FileError { cause, ..error });
        }
        match operation.write(address, &FakeSysfs)? {
            Some((path, content)) => imports::write_existing(&path, content.as_bytes()),
            None => Ok(()),
        }
    })();
    CALL.set(call);
    result
}
