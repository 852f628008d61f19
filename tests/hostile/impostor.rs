//! A peer that connects as it should, and from then on does as it is told.

use rustix::event::{PollFd, PollFlags, poll};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};
use tagwire::Worker;
use tagwire::internals::address::{Address, Identity};
use tagwire::internals::entries::{ShmEntry, TcpEntry};
use tagwire::internals::greeting::{FrameHeader, GREETING_BYTES, Greeting, Step};
use tagwire::internals::hello::Hello;
use tagwire::internals::ring::{Payload, Reader, Writer};
use tagwire::internals::{Head, Mapping, Station, socket, socket_of};
use zerocopy::{FromBytes, IntoBytes};

pub enum Impostor {
    Local {
        socket: OwnedFd,
        writer: Writer,
        reader: Reader,
        /// Both rings and both stations.
        segments: Vec<Mapping>,
    },
    Network {
        socket: TcpStream,
        unread: Vec<u8>,
    },
}

/// Makes progress until `step` gives something.
pub fn until<T>(victim: &Worker, mut step: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(20);
    loop {
        victim.arm().unwrap();
        if let Some(found) = step() {
            return found;
        }
        assert!(Instant::now() < deadline, "the worker hangs");
        victim.progress().unwrap();
        std::thread::yield_now();
    }
}

impl Impostor {
    pub fn connect(own: Identity, to: &Address, victim: &Worker) -> Self {
        if to.entry::<ShmEntry>().is_some() {
            Self::local(own, to, victim)
        } else {
            Self::network(own, to, victim)
        }
    }

    /// It allows no direct copies, which would reach this process's memory at wild addresses.
    fn local(own: Identity, to: &Address, victim: &Worker) -> Self {
        let (writer, ring) = Writer::create(64 << 10, None).unwrap();
        let (_, station) = Station::create().unwrap();
        let socket = socket::connect(&socket_of(&to.identity.id).unwrap()).unwrap();
        let hello = Hello::new(own, &to.identity, 0, 0, [0; 16], None);
        socket::send(&socket, hello.as_bytes(), &[ring.as_fd(), station.as_fd()]).unwrap();
        let theirs = until(victim, || socket::peek(&socket).ok()).1.unwrap();
        let map = |file| Mapping::adopt(file, 0..=usize::MAX).unwrap();
        let segments = [&ring, &station, &theirs[0], &theirs[1]].map(map).into();
        Self::Local { socket, writer, reader: Reader::adopt(&theirs[0]).unwrap(), segments }
    }

    fn network(own: Identity, to: &Address, victim: &Worker) -> Self {
        let (place, secret, nonce) =
            (to.entry::<TcpEntry>().unwrap().socket_address(), &to.identity.secret, [7; 16]);
        assert!(place.ip().is_loopback());
        let mut socket = TcpStream::connect(place).unwrap();
        socket.set_nodelay(true).and(socket.set_nonblocking(true)).unwrap();
        // A reset leaves no port waiting.
        socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO)).unwrap();
        socket
            .write_all(Greeting::new(Step::Ask, &own, nonce, secret, &[0; 16]).as_bytes())
            .unwrap();
        let mut answer = [0; GREETING_BYTES];
        until(victim, || socket.read_exact(&mut answer).ok());
        let theirs = Greeting::read_from_bytes(&answer).unwrap().nonce;
        let confirm = Greeting::new(Step::Confirm, &own, nonce, secret, &theirs);
        socket.write_all(confirm.as_bytes()).unwrap();
        Self::Network { socket, unread: Vec::new() }
    }

    /// `in_parts` has a local frame name a staging block, and lets a network's be divided.
    pub fn send(&mut self, head: Head, payload: &[u8], in_parts: bool) {
        let bytes = match self {
            Self::Local { writer, .. } => {
                if in_parts && writer.has_room(64) {
                    writer.write_reference(head, payload.len() as u8 % 65, payload.len());
                } else {
                    writer.write(payload.len(), |into| {
                        into.copy_from_slice(payload);
                        Some(head)
                    });
                }
                vec![0]
            }
            Self::Network { .. } => {
                let header = FrameHeader {
                    kind: head.kind,
                    divisible: in_parts.into(),
                    reserved: [0; 2],
                    length: (payload.len() as u32).into(),
                    words: head.words.map(Into::into),
                };
                [header.as_bytes(), payload].concat()
            }
        };
        self.send_raw(&bytes, None);
    }

    /// A local packet may bring new memory of some length.
    pub fn send_raw(&mut self, bytes: &[u8], memory: Option<usize>) {
        match self {
            Self::Local { socket, .. } => {
                let file = memory.map(|length| Mapping::create("loan", length).unwrap().1);
                _ = socket::send(socket, bytes, file.as_ref().map(AsFd::as_fd).as_slice());
            }
            Self::Network { socket, .. } => _ = socket.write(bytes),
        }
    }

    pub fn is_cut_off(&self) -> bool {
        let socket = match self {
            Self::Local { socket, .. } => socket.as_fd(),
            Self::Network { socket, .. } => socket.as_fd(),
        };
        poll(&mut [PollFd::new(&socket, PollFlags::RDHUP)], Some(&Default::default())) == Ok(1)
    }

    pub fn scribble(&mut self, segment: usize, offset: usize, bytes: &[u8]) {
        let Self::Local { segments, socket, .. } = self else { return };
        let segment = &segments[segment % segments.len()];
        let offset = offset % segment.length();
        for (at, &byte) in (offset..segment.length()).zip(bytes) {
            // SAFETY: it is within the mapping, which is only ever used as another process's is.
            unsafe { segment.start().add(at).write_volatile(byte) };
        }
        _ = socket::send(socket, &[0], &[]);
    }

    /// The words of the frames that have come, and the first of each one's payload.
    pub fn listen(&mut self) -> Vec<u64> {
        let mut heard = Vec::new();
        let mut note = |words: [u64; 2], payload: &[u8]| {
            heard.extend(
                words.into_iter().chain(payload.first_chunk().map(|&it| u64::from_le_bytes(it))),
            );
        };
        match self {
            Self::Local { reader, .. } => {
                while reader.is_ready() {
                    let size = match reader.peek() {
                        (_, Payload::Impossible, _) => break,
                        (head, Payload::Here(payload), size) => {
                            (note(head.words, &payload.to_vec()), size).1
                        }
                        (head, Payload::Block(..), size) => (note(head.words, &[]), size).1,
                    };
                    reader.advance(size);
                }
                reader.publish();
            }
            Self::Network { socket, unread } => {
                _ = socket.read_to_end(unread);
                while let Ok((header, rest)) = FrameHeader::read_from_prefix(unread)
                    && let Some((payload, rest)) =
                        rest.split_at_checked(header.length.get() as usize)
                {
                    note(header.words.map(Into::into), payload);
                    unread.drain(..unread.len() - rest.len());
                }
            }
        }
        heard
    }
}
