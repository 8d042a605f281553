//! Which of the node's links may leave it.

use std::collections::BTreeSet;

use anyhow::Result;

use super::network::{Interface, ListedRoute, Network, is_default, is_static};
use crate::model::shared::links::{ABSENT, ALIAS_PREFIX, DEFAULT_ROUTE, LOOPBACK, member_of};
use crate::model::text::one_line;
use crate::model::{NodeAddress, OriginalLink};

/// The kinds of link that only join other links.
const JOINING_KINDS: [&str; 5] = ["bridge", "bond", "team", "vrf", "openvswitch"];

/// The node's network at one moment.
pub struct Survey {
    pub links: Vec<Interface>,
    addresses: Vec<(u32, NodeAddress)>,
    routes: Vec<ListedRoute>,
}

impl Survey {
    pub fn of(node: &Network) -> Result<Self> {
        Ok(Self {
            links: node.links()?,
            addresses: node.static_addresses()?,
            routes: node.routes()?,
        })
    }

    /// The link of this name with all that must come back to it, or why it cannot be lent.
    pub fn original(&self, name: &str) -> Result<OriginalLink, String> {
        let link = (self.links.iter().find(|link| link.name == name)).ok_or(ABSENT)?;
        if link.alias.starts_with(ALIAS_PREFIX) {
            return Err("it is on its way to or from a pod".into());
        }
        self.check_may_leave(link)?;
        let addresses = self
            .addresses
            .iter()
            .filter(|(index, _)| *index == link.index);
        let routes = (self.routes.iter())
            .filter(|listed| listed.links.contains(&link.index) && is_static(&listed.route));
        let has_other_parts =
            |listed: &&ListedRoute| listed.is_multipath || listed.nexthop.is_some();
        if let Some(listed) = routes.clone().find(has_other_parts) {
            return Err(format!(
                "its route to {} has several paths or a nexthop object, and could not be put back",
                listed.route.destination
            ));
        }
        Ok(OriginalLink {
            name: link.name.clone(),
            hardware: link.hardware.clone(),
            hardware_address: link.hardware_address.clone(),
            mtu: link.mtu,
            is_up: link.is_up,
            alias: link.alias.clone(),
            addresses: addresses.map(|(_, address)| address.clone()).collect(),
            routes: routes.map(|listed| listed.route.clone()).collect(),
        })
    }

    /// Says why the node cannot do without the link, if it cannot.
    pub fn check_may_leave(&self, link: &Interface) -> Result<(), String> {
        // The two ends of a veth name each other too, but neither lies on the other.
        let lies_on_it =
            |other: &&Interface| other.lower == Some(link.index) && link.lower != Some(other.index);
        if link.is_loopback {
            Err(LOOPBACK.into())
        } else if self.under_default_routes().contains(&link.index) {
            Err(DEFAULT_ROUTE.into())
        } else if let Some(master) = link.master.and_then(|index| self.link(index)) {
            Err(member_of(&one_line(&master.name)))
        } else if self
            .links
            .iter()
            .any(|other| other.master == Some(link.index))
        {
            Err("other links are its members".into())
        } else if JOINING_KINDS.contains(&link.hardware.kind.as_str()) {
            Err(format!("it is a {}", link.hardware.kind))
        } else if let Some(upper) = self.links.iter().find(lies_on_it) {
            Err(format!("it carries {}", one_line(&upper.name)))
        } else {
            Ok(())
        }
    }

    /// The links of the default routes, and all links below them.
    fn under_default_routes(&self) -> BTreeSet<u32> {
        let defaults = self
            .routes
            .iter()
            .filter(|listed| is_default(&listed.route));
        let mut found = BTreeSet::new();
        let mut to_follow: Vec<u32> = defaults.flat_map(|listed| listed.links.clone()).collect();
        while let Some(index) = to_follow.pop() {
            if found.insert(index) {
                to_follow.extend(self.link(index).and_then(|link| link.lower));
                let members = self.links.iter().filter(|link| link.master == Some(index));
                to_follow.extend(members.map(|link| link.index));
            }
        }
        found
    }

    fn link(&self, index: u32) -> Option<&Interface> {
        self.links.iter().find(|link| link.index == index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::links::network::pod_route;

    #[test]
    fn no_link_below_the_default_route_may_leave_however_deep() {
        let link = |index: u32, master, lower| Interface {
            index,
            name: format!("l{index}"),
            master,
            lower,
            ..Interface::default()
        };
        let route = serde_json::from_str(r#"{"destination": "::/0"}"#).unwrap();
        // A bridge over a VLAN on a card, and beside them a pair of veths and a second bridge.
        let survey = Survey {
            links: vec![
                link(1, None, None),
                link(2, Some(1), Some(3)),
                link(3, None, None),
                link(4, None, Some(5)),
                link(5, Some(6), Some(4)),
                link(6, None, None),
            ],
            addresses: Vec::new(),
            routes: vec![ListedRoute {
                route: pod_route(&route),
                links: vec![1],
                nexthop: None,
                is_multipath: false,
            }],
        };
        let obstacle = |name| survey.original(name).err();
        for name in ["l1", "l2", "l3"] {
            assert_eq!(obstacle(name).unwrap(), DEFAULT_ROUTE);
        }
        assert_eq!(obstacle("l4"), None);
        assert_eq!(obstacle("l5").unwrap(), "it is a member of l6");
        assert!(obstacle("l6").unwrap().contains("members"));
        assert_eq!(obstacle("l7").unwrap(), ABSENT);
    }
}
