//! A network link that goes into a pod, and the `links` grant that allows it.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::cidr::Cidr;
use super::glob::{self, tokens};
use super::json::FieldError;
use super::pci::{Operation, PciGrant, Sysfs, check_address, last_name};

/// Holds a symbolic link to each of the node's network links.
pub const LINKS: &str = "/sys/class/net";
/// How the alias of a link starts while wasdra has it out, or has not finished putting it back.
pub const ALIAS_PREFIX: &str = "wasdra:";

/// Why a link that the node lacks cannot be moved.
pub const ABSENT: &str = "the node has no such link";
/// Why a link outside the grants cannot be moved.
pub const NOT_GRANTED: &str = "no `links` grant covers it";
/// Why `lo` cannot be moved.
pub const LOOPBACK: &str = "it is the loopback link";
/// Why the node's way out cannot be moved.
pub const DEFAULT_ROUTE: &str = "it carries the node's default route";

/// As many as a claim's `networkData` holds.
const MAX_ADDRESSES: usize = 16;
const MAX_ROUTES: usize = 64;

/// A route in the pod, by way of the link.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// The network that it leads to.
    pub destination: Cidr,
    /// The next hop. Without one, the destination is on the link itself.
    pub gateway: Option<IpAddr>,
    /// Of two routes to one destination, the kernel uses the one with the lower metric.
    pub metric: Option<u32>,
}

/// How a link is set up in the pod. It reads from a claim's parameters as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
pub struct LinkSettings {
    /// The link's name in the pod, if not its name on the node.
    pub interface_name: Option<String>,
    /// Its MTU, if not the one that it has on the node.
    pub mtu: Option<u32>,
    /// Its MAC address, if not the one that it has on the node.
    pub hardware_address: Option<String>,
    /// Its IP addresses.
    pub addresses: Vec<Cidr>,
    /// The pod's routes by way of it.
    pub routes: Vec<Route>,
}

impl LinkSettings {
    /// Says which setting is malformed, or has an address outside `ranges`.
    pub fn check(&self, ranges: &[Cidr]) -> Result<(), FieldError> {
        let fail = |field: &str, message: String| {
            let field = Some(field.into());
            Err(FieldError { field, message })
        };
        if let Some(Err(message)) = self.interface_name.as_deref().map(check_name) {
            return fail("interfaceName", message);
        }
        if self.mtu.is_some_and(|mtu| !(68..=65535).contains(&mtu)) {
            return fail("mtu", "give a number from 68 to 65535".into());
        }
        if self.hardware_address.is_some() && self.hardware_bytes().is_none() {
            let message = "give a unicast MAC address, as in 02:00:00:00:00:01";
            return fail("hardwareAddress", message.into());
        }
        if self.addresses.len() > MAX_ADDRESSES {
            return fail("addresses", format!("give at most {MAX_ADDRESSES}"));
        }
        for (index, cidr) in self.addresses.iter().enumerate() {
            if !ranges.iter().any(|range| range.contains(cidr.address())) {
                let ranges: Vec<_> = ranges.iter().map(Cidr::to_string).collect();
                let message = match ranges.is_empty() {
                    true => {
                        format!("{cidr} is not allowed, since the driver is granted no `addresses`")
                    }
                    false => format!(
                        "{cidr} is outside the granted ranges: {}",
                        ranges.join(", ")
                    ),
                };
                return fail(&format!("addresses[{index}]"), message);
            }
        }
        if self.routes.len() > MAX_ROUTES {
            return fail("routes", format!("give at most {MAX_ROUTES}"));
        }
        for (index, route) in self.routes.iter().enumerate() {
            let is_v4 = route.destination.address().is_ipv4();
            if !route.destination.is_network() {
                let message = "give the network's own address, as in 198.51.100.0/24";
                return fail(&format!("routes[{index}].destination"), message.into());
            }
            if route.gateway.is_some_and(|next| next.is_ipv4() != is_v4) {
                let message = "give an address of the destination's IP version";
                return fail(&format!("routes[{index}].gateway"), message.into());
            }
        }
        Ok(())
    }

    /// The hardware address, if there is one and it is a unicast MAC address.
    pub fn hardware_bytes(&self) -> Option<[u8; 6]> {
        let byte = |digits: &str| {
            let is_hex = digits.len() == 2 && digits.bytes().all(|b| b.is_ascii_hexdigit());
            u8::from_str_radix(digits, 16).ok().filter(|_| is_hex)
        };
        let parts = self.hardware_address.as_ref()?.split(':');
        let bytes: [u8; 6] = parts
            .map(byte)
            .collect::<Option<Vec<_>>>()?
            .try_into()
            .ok()?;
        (bytes[0] & 1 == 0 && bytes != [0; 6]).then_some(bytes)
    }
}

/// One of the node's network links, and how it is set up in the pod.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// Its name on the node.
    pub name: String,
    /// How it is set up in the pod.
    pub settings: LinkSettings,
}

impl Link {
    /// Its name in the pod.
    pub fn interface_name(&self) -> &str {
        self.settings.interface_name.as_ref().unwrap_or(&self.name)
    }

    /// Says why wasdra refuses the link under the grants that [cover](covering) it, if it does.
    pub fn check(&self, grants: &[&LinkGrant]) -> Result<(), String> {
        if grants.is_empty() {
            return Err(NOT_GRANTED.into());
        }
        let ranges = grants.iter().flat_map(|grant| &grant.addresses);
        let checked = self.settings.check(&ranges.copied().collect::<Vec<_>>());
        checked.map_err(|error| format!("{}: {}", error.field.unwrap_or_default(), error.message))
    }
}

/// Says why one pod cannot have all of these links, if it cannot.
pub fn check_together(links: &[&Link]) -> Result<(), String> {
    for (index, link) in links.iter().enumerate() {
        for earlier in &links[..index] {
            let is_taken = |cidr: &&Cidr| earlier.settings.addresses.contains(cidr);
            let clash = if link.name == earlier.name {
                return Err(format!("the link {} is given twice", link.name));
            } else if link.interface_name() == earlier.interface_name() {
                format!("be named {}", link.interface_name())
            } else if let Some(address) = link.settings.addresses.iter().find(is_taken) {
                format!("have the address {address}")
            } else {
                continue;
            };
            return Err(format!(
                "the links {} and {} would both {clash}; give each a request and parameters of its own",
                earlier.name, link.name
            ));
        }
    }
    Ok(())
}

/// Accepts a name that the kernel takes as it is.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_allowed = |b: u8| b.is_ascii_graphic() && !b"/:%".contains(&b);
    match (1..=15).contains(&name.len()) && name.bytes().all(is_allowed) && !name.starts_with('.') {
        true => Ok(()),
        false => {
            Err("a link's name is up to 15 characters with no space, /, : or %, as in net1".into())
        }
    }
}

/// One entry of the `links` grant. A link must match `name` and `pci`, as far as they are set.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct LinkGrant {
    /// The link's name on the node. It may hold wildcards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The PCI function that the link belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pci: Option<PciGrant>,
    /// The ranges in which the link's addresses must lie.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<Cidr>,
}

impl LinkGrant {
    /// Says what is wrong with the grant, if anything.
    pub fn check(&self) -> Result<(), String> {
        let is_pattern = |name: &String| {
            (1..=64).contains(&name.len())
                && name.bytes().all(|b| b.is_ascii_graphic() && b != b'/')
        };
        match &self.pci {
            _ if !self.name.iter().all(is_pattern) => {
                Err("give a link's name, or a pattern such as \"ens1f0v*\"".into())
            }
            None if self.name.is_none() => Err("give `name`, `pci` or both".into()),
            Some(pci) if !pci.drivers.is_empty() => {
                Err("`drivers` belongs in a `pci` grant".into())
            }
            pci => pci.iter().try_for_each(PciGrant::check),
        }
    }

    /// Whether this grant allows all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let has_name = |ours: &String| {
            (other.name.as_ref()).is_some_and(|theirs| glob::includes(tokens(ours), tokens(theirs)))
        };
        let has_pci = |ours: &PciGrant| {
            other
                .pci
                .as_ref()
                .is_some_and(|theirs| ours.includes(theirs))
        };
        let has_range = |theirs: &Cidr| self.addresses.iter().any(|ours| ours.includes(*theirs));
        self.check().is_ok()
            && self.name.iter().all(has_name)
            && self.pci.iter().all(has_pci)
            && other.addresses.iter().all(has_range)
    }

    /// Whether the name fits. The PCI function is not looked at.
    pub fn has_name(&self, name: &str) -> bool {
        (self.name.iter()).all(|pattern| glob::name_matches(pattern, name))
    }
}

/// The address of the nearest PCI function above a folder in sysfs.
pub fn pci_address(folder: &str) -> Option<&str> {
    folder.rsplit('/').find(|part| check_address(part).is_ok())
}

/// Those of `grants` that cover the node's link of this name.
pub fn covering<'a, S: Sysfs>(
    grants: &'a [LinkGrant],
    name: &str,
    sysfs: &S,
) -> Result<Vec<&'a LinkGrant>, S::Error> {
    let mut named: Vec<_> = grants.iter().filter(|grant| grant.has_name(name)).collect();
    if named.iter().any(|grant| grant.pci.is_some()) {
        let folder = sysfs.link(&format!("{LINKS}/{name}"))?;
        let matches = match folder.as_deref().and_then(pci_address) {
            Some(address) => Operation::Unbind.needs(address, sysfs)?,
            None => Vec::new(),
        };
        let fits = |pci: &PciGrant| matches.iter().any(|exact| pci.includes(exact));
        named.retain(|grant| grant.pci.iter().all(fits));
    }
    Ok(named)
}

/// Why a port of a bridge or a bond cannot be moved.
pub fn member_of(master: &str) -> String {
    format!("it is a member of {master}")
}

/// Why the link cannot be moved, as far as a node's files tell. A real node's kernel is asked instead.
pub fn obstacle_in_files<S: Sysfs>(name: &str, sysfs: &S) -> Result<Option<String>, S::Error> {
    if sysfs.text(&format!("{LINKS}/{name}/address"))?.is_none() {
        return Ok(Some(ABSENT.into()));
    }
    if name == "lo" {
        return Ok(Some(LOOPBACK.into()));
    }
    // The columns of the link's name and of the prefix length or mask.
    for (table, link, prefix) in [("/proc/net/route", 0, 7), ("/proc/net/ipv6_route", 9, 1)] {
        for line in sysfs.text(table)?.unwrap_or_default().lines() {
            let column = |at| line.split_whitespace().nth(at);
            if column(link) == Some(name) && matches!(column(prefix), Some("00000000" | "00")) {
                return Ok(Some(DEFAULT_ROUTE.into()));
            }
        }
    }
    let master = sysfs.link(&format!("{LINKS}/{name}/master"))?;
    Ok(master.map(|master| member_of(last_name(&master))))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn malformed_settings_name_their_field() {
        let check = |settings: Value| {
            let settings: LinkSettings = serde_json::from_value(settings).unwrap();
            let checked = settings.check(&["192.0.2.0/24".parse().unwrap()]);
            checked.err().and_then(|error| error.field)
        };
        let route = |to, via| json!({"routes": [{"destination": to, "gateway": via}]});
        for (settings, field) in [
            (json!({"interfaceName": "eth%d"}), "interfaceName"),
            (
                json!({"interfaceName": "sixteen-letters-"}),
                "interfaceName",
            ),
            (json!({"mtu": 67}), "mtu"),
            (
                json!({"hardwareAddress": "01:00:00:00:00:01"}),
                "hardwareAddress",
            ),
            (
                json!({"hardwareAddress": "02:00:00:00:00:+1"}),
                "hardwareAddress",
            ),
            (
                json!({"addresses": ["192.0.2.5/8", "192.0.3.5/24"]}),
                "addresses[1]",
            ),
            (route("10.0.0.1/8", "192.0.2.1"), "routes[0].destination"),
            (route("10.0.0.0/8", "::1"), "routes[0].gateway"),
        ] {
            assert_eq!(check(settings).as_deref(), Some(field));
        }
        assert_eq!(check(route("10.0.0.0/8", "192.0.2.1")), None);
    }

    #[test]
    fn a_grant_includes_only_narrower_names_cards_and_ranges() {
        let grant = |value| serde_json::from_value::<LinkGrant>(value).unwrap();
        let granted = grant(json!({"name": "ens1*", "addresses": ["10.0.0.0/8"]}));
        for (asked, is_included) in [
            (
                json!({"name": "ens1f0v*", "addresses": ["10.1.0.0/16"]}),
                true,
            ),
            (json!({"name": "ens1", "pci": {"vendor": "8086"}}), true),
            (json!({"name": "ens*"}), false),
            (json!({"pci": {"vendor": "8086"}}), false),
            (json!({"name": "ens1", "addresses": ["10.0.0.0/7"]}), false),
        ] {
            assert_eq!(
                granted.includes(&grant(asked.clone())),
                is_included,
                "{asked}"
            );
        }
        assert!(!LinkGrant::default().includes(&granted));
    }
}
