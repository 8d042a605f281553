//! The links, addresses and routes of one network namespace. The names are those of rtnetlink(7).

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};

use super::kernel::route_socket;
use super::netlink::{APPEND, Attributes, CREATE, EXCLUSIVE, Message, Netlink, octets, u32_at};
use crate::model::shared::links::Route;
use crate::model::{Cidr, LinkHardware, NodeAddress, NodeRoute};

const RTM_GETLINK: u16 = 18;
const RTM_SETLINK: u16 = 19;
const RTM_NEWADDR: u16 = 20;
const RTM_GETADDR: u16 = 22;
const RTM_NEWROUTE: u16 = 24;
const RTM_GETROUTE: u16 = 26;
const RTM_GETNEXTHOP: u16 = 106;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;

const IFF_UP: u32 = 0x1;
const IFF_LOOPBACK: u32 = 0x8;
const IFLA_ADDRESS: u16 = 1;
const IFLA_IFNAME: u16 = 3;
const IFLA_MTU: u16 = 4;
const IFLA_LINK: u16 = 5;
const IFLA_MASTER: u16 = 10;
const IFLA_LINKINFO: u16 = 18;
const IFLA_INFO_KIND: u16 = 1;
const IFLA_IFALIAS: u16 = 20;
const IFLA_NET_NS_FD: u16 = 28;
const IFLA_LINK_NETNSID: u16 = 37;
const IFLA_PERM_ADDRESS: u16 = 54;
const IFLA_PARENT_DEV_NAME: u16 = 56;

const IFA_ADDRESS: u16 = 1;
const IFA_LOCAL: u16 = 2;
const IFA_LABEL: u16 = 3;
const IFA_BROADCAST: u16 = 4;
const IFA_FLAGS: u16 = 8;
const IFA_PROTO: u16 = 11;
const IFAPROT_KERNEL_LL: u8 = 3;
const IFA_F_NODAD: u32 = 0x2;
const IFA_F_PERMANENT: u32 = 0x80;
const IFA_F_NOPREFIXROUTE: u32 = 0x200;
const IFA_F_STABLE_PRIVACY: u32 = 0x800;

const NHA_ID: u16 = 1;
const NHA_GROUP: u16 = 2;
const NHA_OIF: u16 = 5;

const RTA_DST: u16 = 1;
const RTA_OIF: u16 = 4;
const RTA_GATEWAY: u16 = 5;
const RTA_PRIORITY: u16 = 6;
const RTA_PREFSRC: u16 = 7;
const RTA_MULTIPATH: u16 = 9;
const RTA_TABLE: u16 = 15;
const RTA_VIA: u16 = 18;
const RTA_NH_ID: u16 = 30;
/// SRC, METRICS, FLOW, VIA, PREF, ENCAP_TYPE and ENCAP. They are put back as they were listed.
const RTA_KEPT: [u16; 7] = [2, 8, 11, RTA_VIA, 20, 21, 22];
const RTN_UNICAST: u8 = 1;
const RTNH_F_ONLINK: u32 = 0x4;
const RTPROT_BOOT: u8 = 3;
const RTPROT_STATIC: u8 = 4;
const RT_SCOPE_UNIVERSE: u8 = 0;
const RT_SCOPE_LINK: u8 = 253;
const RT_TABLE_MAIN: u32 = 254;

/// A link as the kernel lists it.
#[derive(Clone, Default)]
pub struct Interface {
    pub index: u32,
    pub name: String,
    pub hardware: LinkHardware,
    /// In hexadecimal.
    pub hardware_address: String,
    pub mtu: u32,
    pub is_up: bool,
    pub is_loopback: bool,
    pub alias: String,
    /// The bridge or bond that it is a member of.
    pub master: Option<u32>,
    /// The link in this namespace that carries its traffic, as under a VLAN.
    pub lower: Option<u32>,
}

/// A route as the kernel lists it.
pub struct ListedRoute {
    pub route: NodeRoute,
    pub links: Vec<u32>,
    /// The nexthop object that names its links.
    pub nexthop: Option<u32>,
    pub is_multipath: bool,
}

/// One change to a link.
pub enum Setting<'a> {
    /// Moves it to a namespace, under a name.
    Home(&'a File, &'a str),
    Name(&'a str),
    Alias(&'a str),
    Mtu(u32),
    HardwareAddress(&'a [u8]),
    Up(bool),
}

pub struct Network(Netlink);

impl Network {
    /// That of `namespace`, or without one that of this process.
    pub fn open(namespace: Option<&File>) -> Result<Self> {
        let socket = route_socket(namespace).context("cannot enter the network namespace")?;
        Ok(Self(Netlink(socket)))
    }

    pub fn links(&self) -> Result<Vec<Interface>> {
        let link = |fixed: &[u8], more: Attributes| {
            let hex = |attribute| hex::encode(more.bytes(attribute).unwrap_or_default());
            let (flags, info) = (
                u32_at(fixed, 8)?,
                more.bytes(IFLA_LINKINFO).unwrap_or_default(),
            );
            Some(Interface {
                index: u32_at(fixed, 4)?,
                name: more.text(IFLA_IFNAME),
                hardware: LinkHardware {
                    kind: Attributes(info).text(IFLA_INFO_KIND),
                    permanent_address: hex(IFLA_PERM_ADDRESS),
                    parent: more.text(IFLA_PARENT_DEV_NAME),
                },
                hardware_address: hex(IFLA_ADDRESS),
                mtu: more.number(IFLA_MTU)?,
                is_up: flags & IFF_UP != 0,
                is_loopback: flags & IFF_LOOPBACK != 0,
                alias: more.text(IFLA_IFALIAS),
                master: more.number(IFLA_MASTER),
                lower: more
                    .number(IFLA_LINK)
                    .filter(|_| more.bytes(IFLA_LINK_NETNSID).is_none()),
            })
        };
        self.0
            .dump(RTM_GETLINK, 16, link)
            .context("cannot list the links")
    }

    /// The addresses that somebody has set for good, each with its link. The kernel, DHCP and
    /// routers' advertisements bring the others back by themselves.
    pub fn static_addresses(&self) -> Result<Vec<(u32, NodeAddress)>> {
        let address = |fixed: &[u8], more: Attributes| {
            let (other_end, flags) = (more.address(IFA_ADDRESS)?, more.number(IFA_FLAGS)?);
            let own = more.address(IFA_LOCAL).unwrap_or(other_end);
            let address = NodeAddress {
                address: Cidr::new(own, fixed[1])?,
                peer: Some(other_end).filter(|peer| *peer != own),
                broadcast: more.address(IFA_BROADCAST),
                label: more.bytes(IFA_LABEL).map(|_| more.text(IFA_LABEL)),
                scope: fixed[3],
                flags: flags & (IFA_F_NODAD | IFA_F_NOPREFIXROUTE),
            };
            let is_the_kernels = flags & IFA_F_STABLE_PRIVACY != 0
                || more.bytes(IFA_PROTO) == Some(&[IFAPROT_KERNEL_LL]);
            (flags & IFA_F_PERMANENT != 0 && !is_the_kernels)
                .then_some((u32_at(fixed, 4)?, address))
        };
        self.0
            .dump(RTM_GETADDR, 8, address)
            .context("cannot list the addresses")
    }

    /// The routes in any table that are [default](is_default) or [static](is_static).
    pub fn routes(&self) -> Result<Vec<ListedRoute>> {
        let route = |fixed: &[u8], more: Attributes| {
            let anywhere: IpAddr = match (fixed[0], fixed[7]) {
                (AF_INET, RTN_UNICAST) => Ipv4Addr::UNSPECIFIED.into(),
                (AF_INET6, RTN_UNICAST) => Ipv6Addr::UNSPECIFIED.into(),
                _ => return None,
            };
            let route = NodeRoute {
                destination: Cidr::new(more.address(RTA_DST).unwrap_or(anywhere), fixed[1])?,
                gateway: more.address(RTA_GATEWAY),
                source: more.address(RTA_PREFSRC),
                metric: more.number(RTA_PRIORITY),
                table: more.number(RTA_TABLE)?,
                protocol: fixed[5],
                scope: fixed[6],
                flags: u32_at(fixed, 8)? & RTNH_F_ONLINK,
                tos: fixed[3],
                from_prefix: fixed[2],
                attributes: (RTA_KEPT.into_iter())
                    .filter_map(|kind| Some((kind, hex::encode(more.bytes(kind)?))))
                    .collect(),
            };
            let hops = Attributes(more.bytes(RTA_MULTIPATH).unwrap_or_default()).entries();
            let links = hops
                .filter_map(|hop| u32_at(hop, 4))
                .chain(more.number(RTA_OIF));
            (is_default(&route) || is_static(&route)).then(|| ListedRoute {
                route,
                links: links.collect(),
                nexthop: more.number(RTA_NH_ID),
                is_multipath: more.bytes(RTA_MULTIPATH).is_some(),
            })
        };
        let mut routes =
            (self.0.dump(RTM_GETROUTE, 12, route)).context("cannot list the routes")?;
        // Only newer kernels have nexthop objects, and can be asked for them.
        if routes.iter().any(|route| route.nexthop.is_some()) {
            let links = self.links_of_nexthops()?;
            for route in &mut routes {
                let own = links.iter().filter(|(id, _)| Some(*id) == route.nexthop);
                route.links.extend(own.map(|(_, link)| link));
            }
        }
        Ok(routes)
    }

    /// Pairs of a nexthop object's ID and one of its links. A group has the links of its members.
    fn links_of_nexthops(&self) -> Result<Vec<(u32, u32)>> {
        let nexthop = |_: &[u8], more: Attributes| {
            let group = more.bytes(NHA_GROUP).unwrap_or_default().chunks(8);
            let members: Vec<_> = group.filter_map(|member| u32_at(member, 0)).collect();
            Some((more.number(NHA_ID)?, more.number(NHA_OIF), members))
        };
        let all = (self.0.dump(RTM_GETNEXTHOP, 8, nexthop)).context("cannot list the nexthops")?;
        let link_of: HashMap<_, _> = (all.iter())
            .filter_map(|(id, link, _)| Some((*id, (*link)?)))
            .collect();
        let pairs = all.iter().flat_map(|(id, _, members)| {
            let links = members.iter().chain([id]).filter_map(|id| link_of.get(id));
            links.map(|link| (*id, *link))
        });
        Ok(pairs.collect())
    }

    pub fn set(&self, link: u32, setting: Setting) -> Result<()> {
        let (flags, mask) = match setting {
            Setting::Up(is_up) => (if is_up { IFF_UP } else { 0 }, IFF_UP),
            _ => (0, 0),
        };
        let message = Message::new(&[
            &[0; 4],
            &link.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &mask.to_ne_bytes(),
        ]);
        let (message, what) = match setting {
            Setting::Home(namespace, name) => (
                (message.with(IFLA_NET_NS_FD, namespace.as_raw_fd().to_ne_bytes()))
                    .with(IFLA_IFNAME, name),
                format!("move it to another network namespace as {name}"),
            ),
            Setting::Name(name) => (message.with(IFLA_IFNAME, name), format!("name it {name}")),
            Setting::Alias(alias) => (message.with(IFLA_IFALIAS, alias), "set its alias".into()),
            Setting::Mtu(mtu) => (
                message.with(IFLA_MTU, mtu.to_ne_bytes()),
                format!("set its MTU to {mtu}"),
            ),
            Setting::HardwareAddress(bytes) => (
                message.with(IFLA_ADDRESS, bytes),
                "set its hardware address".into(),
            ),
            Setting::Up(_) => (message, "bring it up or down".into()),
        };
        (self.0.change(RTM_SETLINK, 0, &message))
            .with_context(|| format!("the kernel refuses to {what}"))
    }

    pub fn add_address(&self, link: u32, address: &NodeAddress) -> io::Result<()> {
        let own = address.address.address();
        let message = Message::new(&[
            &[family(own), address.address.prefix(), 0, address.scope],
            &link.to_ne_bytes(),
        ])
        .with(IFA_LOCAL, octets(own))
        .with(IFA_ADDRESS, octets(address.peer.unwrap_or(own)))
        .with_some(IFA_BROADCAST, address.broadcast.map(octets))
        .with_some(IFA_LABEL, address.label.as_ref())
        .with(IFA_FLAGS, address.flags.to_ne_bytes());
        self.0.change(RTM_NEWADDR, CREATE | EXCLUSIVE, &message)
    }

    /// Fails if there is a route to the same destination with the same metric.
    pub fn add_route(&self, link: u32, route: &NodeRoute) -> io::Result<()> {
        self.new_route(link, route, EXCLUSIVE)
    }

    /// Adds the route after any others to the same destination. Fails only if the very same exists.
    pub fn append_route(&self, link: u32, route: &NodeRoute) -> io::Result<()> {
        self.new_route(link, route, APPEND)
    }

    fn new_route(&self, link: u32, route: &NodeRoute, flag: u16) -> io::Result<()> {
        let to = route.destination;
        let fixed = [
            family(to.address()),
            to.prefix(),
            route.from_prefix,
            route.tos,
            0,
            route.protocol,
            route.scope,
            RTN_UNICAST,
        ];
        let mut message = Message::new(&[&fixed, &route.flags.to_ne_bytes()])
            .with(RTA_DST, octets(to.address()))
            .with(RTA_OIF, link.to_ne_bytes())
            .with(RTA_TABLE, route.table.to_ne_bytes())
            .with_some(RTA_GATEWAY, route.gateway.map(octets))
            .with_some(RTA_PREFSRC, route.source.map(octets))
            .with_some(RTA_PRIORITY, route.metric.map(u32::to_ne_bytes));
        for (kind, value) in &route.attributes {
            message = message.with(*kind, hex::decode(value).map_err(io::Error::other)?);
        }
        self.0.change(RTM_NEWROUTE, CREATE | flag, &message)
    }
}

fn family(address: IpAddr) -> u8 {
    if address.is_ipv4() { AF_INET } else { AF_INET6 }
}

/// A VPN overrides the default route with two routes that each cover half of all addresses.
pub fn is_default(route: &NodeRoute) -> bool {
    route.destination.prefix() <= 1
}

/// A gateway must be reachable before a route can use it, so the routes without one go first.
pub fn has_gateway(route: &NodeRoute) -> bool {
    route.gateway.is_some() || route.attributes.iter().any(|(kind, _)| *kind == RTA_VIA)
}

/// Whether an administrator has set the route, so that nothing would bring it back.
pub fn is_static(route: &NodeRoute) -> bool {
    matches!(route.protocol, RTPROT_BOOT | RTPROT_STATIC)
}

/// An address for a pod. It skips the search for duplicates, during which no container could bind it.
pub fn pod_address(address: Cidr) -> NodeAddress {
    NodeAddress {
        address,
        peer: None,
        broadcast: None,
        label: None,
        scope: RT_SCOPE_UNIVERSE,
        flags: if address.address().is_ipv6() {
            IFA_F_NODAD
        } else {
            0
        },
    }
}

pub fn pod_route(route: &Route) -> NodeRoute {
    NodeRoute {
        destination: route.destination,
        gateway: route.gateway,
        source: None,
        metric: route.metric,
        table: RT_TABLE_MAIN,
        protocol: RTPROT_STATIC,
        scope: route.gateway.map_or(RT_SCOPE_LINK, |_| RT_SCOPE_UNIVERSE),
        flags: 0,
        tos: 0,
        from_prefix: 0,
        attributes: Vec::new(),
    }
}
