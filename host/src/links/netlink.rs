//! The framing of netlink(7): messages with a fixed part and attributes, in the machine's byte order.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use rustix::io::retry_on_intr;
use rustix::net::{RecvFlags, SendFlags, recv, send};

const HEADER_BYTES: usize = 16;
const ERROR: u16 = 2;
const DONE: u16 = 3;

const REQUEST: u16 = 0x1;
const ACK: u16 = 0x4;
const DUMP_INTERRUPTED: u16 = 0x10;
const DUMP: u16 = 0x300;
pub const EXCLUSIVE: u16 = 0x200;
pub const CREATE: u16 = 0x400;
pub const APPEND: u16 = 0x800;

/// The kernel fills at most 32 KiB at a time.
const BUFFER_BYTES: usize = 64 << 10;
/// A dump may miss entries if others come or go meanwhile, and is then taken again.
const MAX_DUMPS: usize = 20;

/// A request's fixed part and attributes.
pub struct Message(Vec<u8>);

impl Message {
    pub fn new(fixed: &[&[u8]]) -> Self {
        Self(fixed.concat())
    }

    pub fn with(mut self, attribute: u16, value: impl AsRef<[u8]>) -> Self {
        let value = value.as_ref();
        self.0.extend((4 + value.len() as u16).to_ne_bytes());
        self.0.extend(attribute.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn with_some(self, attribute: u16, value: Option<impl AsRef<[u8]>>) -> Self {
        match value {
            Some(value) => self.with(attribute, value),
            None => self,
        }
    }
}

/// A list of attributes in an answer.
#[derive(Clone, Copy)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    pub fn bytes(self, wanted: u16) -> Option<&'a [u8]> {
        // The two highest bits of the type are flags.
        let is_wanted =
            |entry: &&[u8]| u16_at(entry, 2).is_some_and(|kind| kind & 0x3fff == wanted);
        self.entries().find(is_wanted)?.get(4..)
    }

    pub fn number(self, wanted: u16) -> Option<u32> {
        u32_at(self.bytes(wanted)?, 0)
    }

    pub fn text(self, wanted: u16) -> String {
        let text = String::from_utf8_lossy(self.bytes(wanted).unwrap_or_default());
        text.trim_end_matches('\0').into()
    }

    pub fn address(self, wanted: u16) -> Option<IpAddr> {
        let bytes = self.bytes(wanted)?;
        let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
        v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
    }

    /// Each entry whole. A route's next hops are listed in the same way.
    pub fn entries(self) -> impl Iterator<Item = &'a [u8]> {
        split(self.0, |entry| u16_at(entry, 0).map(usize::from))
    }
}

/// Cuts a list of items that each begin with their length, and are padded to four bytes.
fn split(mut rest: &[u8], length: fn(&[u8]) -> Option<usize>) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let item = rest.get(..length(rest).filter(|length| *length >= 4)?)?;
        rest = rest
            .get(item.len().next_multiple_of(4)..)
            .unwrap_or_default();
        Some(item)
    })
}

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

pub struct Netlink(pub OwnedFd);

impl Netlink {
    /// Asks for a change, and waits until it is made.
    pub fn change(&self, kind: u16, flags: u16, message: &Message) -> io::Result<()> {
        self.exchange(kind, flags | ACK, message, |_| {}).map(drop)
    }

    /// Lists all objects of a kind, and keeps what `pick` makes of each.
    pub fn dump<T>(
        &self,
        kind: u16,
        fixed_bytes: usize,
        pick: impl Fn(&[u8], Attributes) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        for _ in 0..MAX_DUMPS {
            let mut picked = Vec::new();
            let keep = |body: &[u8]| {
                let parts = body.split_at_checked(fixed_bytes);
                picked.extend(parts.and_then(|(fixed, rest)| pick(fixed, Attributes(rest))));
            };
            if self.exchange(kind, DUMP, &Message(vec![0; fixed_bytes]), keep)? & DUMP_INTERRUPTED
                == 0
            {
                return Ok(picked);
            }
        }
        Err(io::Error::other(
            "the network changes faster than it can be listed",
        ))
    }

    /// Gives the flags that any of the answers had.
    fn exchange(
        &self,
        kind: u16,
        flags: u16,
        message: &Message,
        mut each: impl FnMut(&[u8]),
    ) -> io::Result<u16> {
        let length = ((HEADER_BYTES + message.0.len()) as u32).to_ne_bytes();
        let flags = (REQUEST | flags).to_ne_bytes();
        let request = [
            &length[..],
            &kind.to_ne_bytes(),
            &flags,
            &[0; 8],
            &message.0,
        ]
        .concat();
        retry_on_intr(|| send(&self.0, &request, SendFlags::empty()))?;

        let (mut buffer, mut all_flags) = (vec![0; BUFFER_BYTES], 0);
        loop {
            let (count, _) = retry_on_intr(|| recv(&self.0, &mut buffer[..], RecvFlags::empty()))?;
            for answer in split(&buffer[..count], |answer| Some(u32_at(answer, 0)? as usize)) {
                let body = answer.get(HEADER_BYTES..).ok_or(ErrorKind::InvalidData)?;
                all_flags |= u16_at(answer, 6).unwrap_or_default();
                match (u16_at(answer, 4), u32_at(body, 0).unwrap_or_default()) {
                    (Some(ERROR | DONE), 0) => return Ok(all_flags),
                    (Some(ERROR | DONE), error) => {
                        return Err(io::Error::from_raw_os_error(error.wrapping_neg() as i32));
                    }
                    _ => each(body),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attributes_are_read_as_they_are_written_and_a_cut_list_just_ends() {
        let message = Message::new(&[])
            .with(3, "eth0\0")
            .with(0x8004, 1500u32.to_ne_bytes());
        let attributes = Attributes(&message.0);
        assert_eq!(
            (attributes.text(3), attributes.number(4)),
            ("eth0".into(), Some(1500))
        );
        for end in 0..message.0.len() {
            assert_eq!(Attributes(&message.0[..end]).number(4), None);
        }
    }
}
