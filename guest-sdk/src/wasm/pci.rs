//! `wasdra:pci`. `testing::pci` is the native twin.

use self::bindings::wasdra::pci::pci;
use crate::node::FileResult;
use crate::shared::pci::Operation;

mod bindings {
    include!("generated/pci.rs");
}

pub fn apply(address: &str, operation: Operation) -> FileResult<()> {
    let result = match operation {
        Operation::SetOverride(driver) => pci::set_override(address, driver),
        Operation::Bind(driver) => pci::bind(address, driver),
        Operation::Unbind => pci::unbind(address),
        Operation::Probe => pci::probe(address),
        Operation::SetFunctionCount(count) => pci::set_function_count(address, count),
    };
    super::imports::at(address, result)
}
