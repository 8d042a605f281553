//! The framing of NRI: two ttrpc connections that share one socket.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio_util::codec::{Decoder, Encoder};

/// A connection's number and a length.
const CHUNK_HEADER: usize = 8;
/// A length, a stream's number, a type and flags.
const FRAME_HEADER: usize = 10;
/// The limit of ttrpc.
const MAX_FRAME_BYTES: usize = 4 << 20;
/// The runtime reads each chunk whole into a buffer of this size, and fails on a larger one.
const MAX_SENT_CHUNK_BYTES: usize = 4096;

/// Who serves the calls on a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Server {
    Plugin = 1,
    Runtime = 2,
}

/// A call or its answer.
#[derive(Debug, Clone, PartialEq)]
pub struct Frame {
    pub server: Server,
    /// An odd number that the caller picks, and the answer repeats.
    pub stream: u32,
    pub is_answer: bool,
    pub body: Bytes,
}

#[derive(Default)]
pub struct Codec {
    /// What has come so far of each connection's next frames.
    plugin: BytesMut,
    runtime: BytesMut,
}

impl Decoder for Codec {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, socket: &mut BytesMut) -> io::Result<Option<Frame>> {
        loop {
            for (server, received) in [
                (Server::Plugin, &mut self.plugin),
                (Server::Runtime, &mut self.runtime),
            ] {
                if let Some(mut frame) = take(received, FRAME_HEADER, 0)? {
                    let (_, stream, kind, _) = (
                        frame.get_u32(),
                        frame.get_u32(),
                        frame.get_u8(),
                        frame.get_u8(),
                    );
                    return Ok(Some(Frame {
                        server,
                        stream,
                        is_answer: kind == 2,
                        body: frame,
                    }));
                }
            }
            let Some(mut chunk) = take(socket, CHUNK_HEADER, 4)? else {
                return Ok(None);
            };
            match (chunk.get_u32(), chunk.get_u32()) {
                (1, _) => self.plugin.put(chunk),
                (2, _) => self.runtime.put(chunk),
                _ => return Err(io::Error::other("it does not speak NRI")),
            }
        }
    }
}

/// Takes a header and the bytes that it counts, once all of them have come.
fn take(buffer: &mut BytesMut, header: usize, length_at: usize) -> io::Result<Option<Bytes>> {
    if buffer.len() < header {
        return Ok(None);
    }
    let length = (&buffer[length_at..]).get_u32() as usize;
    if length > MAX_FRAME_BYTES + FRAME_HEADER {
        return Err(io::Error::other(
            "it sent a message of over 4 MiB, which NRI does not allow",
        ));
    }
    Ok((buffer.len() >= header + length).then(|| buffer.split_to(header + length).freeze()))
}

impl Encoder<Frame> for Codec {
    type Error = io::Error;

    fn encode(&mut self, frame: Frame, socket: &mut BytesMut) -> io::Result<()> {
        let mut whole = Vec::with_capacity(FRAME_HEADER + frame.body.len());
        whole.put_u32(frame.body.len() as u32);
        whole.put_u32(frame.stream);
        whole.put_slice(&[if frame.is_answer { 2 } else { 1 }, 0]);
        whole.put(frame.body);
        for chunk in whole.chunks(MAX_SENT_CHUNK_BYTES) {
            socket.put_u32(frame.server as u32);
            socket.put_u32(chunk.len() as u32);
            socket.put_slice(chunk);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_come_whole_however_the_bytes_are_cut() {
        let frames = [
            (Server::Plugin, 10_000),
            (Server::Runtime, 0),
            (Server::Plugin, 3),
        ]
        .map(|(server, size)| Frame {
            server,
            stream: 7,
            is_answer: size == 0,
            body: vec![9; size].into(),
        });
        let mut sent = BytesMut::new();
        for frame in &frames {
            Codec::default().encode(frame.clone(), &mut sent).unwrap();
        }
        for step in [1, 7, 4096, 20_000] {
            let (mut codec, mut socket, mut found) =
                (Codec::default(), BytesMut::new(), Vec::new());
            for piece in sent.chunks(step) {
                socket.put_slice(piece);
                found.extend(std::iter::from_fn(|| codec.decode(&mut socket).unwrap()));
            }
            assert_eq!(found, frames);
        }
    }

    #[test]
    fn another_protocol_is_refused_at_once() {
        assert!(
            Codec::default()
                .decode(&mut "HTTP/1.1 400 Bad Request".into())
                .is_err()
        );
    }
}
