use serde::de::DeserializeOwned;

use crate::{Claim, Description, Device, Inventory, Prepared, Result};

/// A device driver. The implementing type is its settings: each call gets a fresh instance of the
/// guest and reads them anew, so nothing is remembered except through the [ledger](crate::ledger).
///
/// Put `#[serde(deny_unknown_fields)]` on the type, and wasdra tells the operator of a misspelt
/// key. The [crate's front page](crate) has an example.
pub trait Driver: DeserializeOwned {
    /// Checks the settings, and says what the driver needs with them. No file is reachable here.
    fn describe(&self) -> Result<Description> {
        Ok(Description::new())
    }

    /// Says what to offer. On failure the last good answer stays published.
    fn discover(&self, context: &Context) -> Result<Inventory>;

    /// Chooses among free devices, by position. Only the device plugin API asks.
    fn select(&self, context: &Context, selection: &Selection) -> Result<Vec<usize>> {
        let _ = context;
        Ok(selection.in_order())
    }

    /// Makes the claim's devices ready, and says what their containers get. If a first attempt
    /// fails after a change to the node, wasdra calls `unprepare`.
    fn prepare(&self, context: &Context, claim: &Claim) -> Result<Prepared> {
        let _ = (context, claim);
        Ok(Prepared::new())
    }

    /// Undoes `prepare`, whether or not that finished. It may run more than once. A driver that
    /// implements it must say [`Description::needs_unprepare`].
    fn unprepare(&self, context: &Context, claim: &Claim) -> Result<()> {
        let _ = (context, claim);
        Ok(())
    }
}

/// The kubelet API through which the devices are offered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Api {
    /// Dynamic Resource Allocation.
    #[default]
    Dra,
    /// The device plugin API.
    DevicePlugin,
}

/// Where and how the driver runs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Context {
    /// The name that the operator gave the driver.
    pub driver_name: String,
    /// The name of the Node.
    pub node_name: String,
    /// Changes when the node reboots.
    pub boot_id: String,
    /// The kubelet API in use.
    pub api: Api,
}

/// The kubelet's question of which devices a container should get.
///
/// ```
/// # use wasdra_sdk::prelude::*;
/// let available = ["a", "a", "b", "c"].map(Device::new).to_vec();
/// let selection = Selection { group: "gpu".into(), available, required: vec![3], count: 3 };
/// assert_eq!(selection.in_order(), [3, 0, 2]);
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Selection {
    /// The group that the devices belong to.
    pub group: String,
    /// The free devices in order of preference; a device appears once for each free replica.
    pub available: Vec<Device>,
    /// Positions in `available` that the answer must hold.
    pub required: Vec<usize>,
    /// How many to choose, the required ones included.
    pub count: usize,
}

impl Selection {
    /// The required positions, then the first free ones. A second replica of a device is taken
    /// only when no other device is left.
    pub fn in_order(&self) -> Vec<usize> {
        self.choose_from(&(0..self.available.len()).collect::<Vec<_>>())
    }

    /// Like [`in_order`](Self::in_order), with these candidates in this order.
    pub fn choose_from(&self, candidates: &[usize]) -> Vec<usize> {
        let name = |position: usize| self.available.get(position).map(|device| &device.name);
        let mut chosen = self.required.clone();
        for allow_replicas in [false, true] {
            for &next in candidates {
                if chosen.len() >= self.count {
                    return chosen;
                }
                let clashes =
                    |&taken: &usize| taken == next || !allow_replicas && name(taken) == name(next);
                if !chosen.iter().any(clashes) {
                    chosen.push(next);
                }
            }
        }
        chosen
    }
}
