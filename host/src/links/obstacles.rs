//! Which of the node's links may leave it.

use std::collections::BTreeSet;

use anyhow::Result;

use super::network::{Interface, Network, is_default, is_static};
use crate::model::shared::links::{ABSENT, ALIAS_PREFIX, DEFAULT_ROUTE, LOOPBACK, member_of};
use crate::model::text::one_line;
use crate::model::{NodeAddress, NodeRoute, OriginalLink};

/// The node's network at one moment.
pub struct Survey {
    pub links: Vec<Interface>,
    addresses: Vec<(u32, NodeAddress)>,
    routes: Vec<(Vec<u32>, NodeRoute)>,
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
            .filter(|(links, route)| *links == [link.index] && is_static(route));
        Ok(OriginalLink {
            name: link.name.clone(),
            hardware: link.hardware.clone(),
            hardware_address: link.hardware_address.clone(),
            mtu: link.mtu,
            is_up: link.is_up,
            alias: link.alias.clone(),
            addresses: addresses.map(|(_, address)| address.clone()).collect(),
            routes: routes.map(|(_, route)| route.clone()).collect(),
        })
    }

    /// Says why the node cannot do without the link, if it cannot.
    pub fn check_may_leave(&self, link: &Interface) -> Result<(), String> {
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
        } else {
            Ok(())
        }
    }

    /// The links of the default routes, and all links below them.
    fn under_default_routes(&self) -> BTreeSet<u32> {
        let defaults = self.routes.iter().filter(|(_, route)| is_default(route));
        let mut found = BTreeSet::new();
        let mut to_follow: Vec<u32> = defaults.flat_map(|(links, _)| links.clone()).collect();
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
            routes: vec![(vec![1], pod_route(&route))],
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
