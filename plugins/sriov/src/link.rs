//! A virtual function as the network link that its own driver makes.

use wasdra_sdk::links::{self, Link};
use wasdra_sdk::pci;
use wasdra_sdk::prelude::*;
use wasdra_sdk::sysfs::SysDevice;

use crate::offer::Function;

/// For each function, why it cannot be given as a link, if it cannot.
pub fn obstacles(functions: &[(u16, SysDevice)]) -> Result<Vec<Option<String>>> {
    // The ledger is read before and after the node, since a claim may begin or end in between.
    let mut claims = ledger::other_claims();
    let (mut obstacles, mut on_node) = (Vec::new(), Vec::new());
    for (position, (_, function)) in functions.iter().enumerate() {
        obstacles.push(match function.link_name("driver")? {
            None => {
                Some("it has no driver; load the driver of the card's virtual functions".into())
            }
            Some(driver) if driver.contains("vfio") => Some(format!("it is bound to {driver}")),
            Some(_) => None,
        });
        // A function with a driver and no link is in a pod, or its driver is still starting.
        on_node.extend(name(function)?.map(|name| (position, name)));
    }
    let names: Vec<_> = on_node.iter().map(|(_, name)| name.as_str()).collect();
    let of_links = links::obstacles(&names)?;
    claims.extend(ledger::other_claims());
    let held = claims.iter().flat_map(|claim| &claim.devices);
    let held: Vec<_> =
        (held.map(|held| Ok(Function::of(&held.device)?.address))).collect::<Result<_>>()?;
    for ((position, _), obstacle) in on_node.iter().zip(of_links) {
        // A claimed link may be on its way into its pod or back, and that is no reason to drop it.
        let address = functions[*position].1.name();
        if obstacle.is_some() && held.iter().all(|held| held != address) {
            obstacles[*position] = obstacle;
        }
    }
    Ok(obstacles)
}

/// The function's link, set up as the claim's parameters say.
pub fn of(held: &AllocatedDevice, address: &str) -> Result<Link> {
    let settings = held.config()?;
    match name(&pci::device(address)?)? {
        Some(name) => Ok(Link { name, settings }),
        None => Err(Error::retry(format!(
            "{address} has no network link on the node"
        ))),
    }
}

fn name(function: &SysDevice) -> Result<Option<String>> {
    let entries = node::optional(node::list(node::join(&function.path, "net")))?;
    Ok(entries.into_iter().flatten().next().map(|entry| entry.name))
}
