//! A peer that connects as it should, and from then on does as it is told.

use rustix::event::{PollFd, PollFlags, poll};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};
use tagwire::internals::address::{Address, Identity};
use tagwire::internals::control::Attention;
use tagwire::internals::entries::{ShmEntry, TcpEntry};
use tagwire::internals::greeting::{FrameHeader, GREETING_BYTES, Greeting, Step};
use tagwire::internals::handshake::Flag;
use tagwire::internals::hello::{Hello, LinkParameters};
use tagwire::internals::log::{Level, Log};
use tagwire::internals::mailbox::{LARGEST_RING, Mailbox};
use tagwire::internals::ring::{Payload, Reader, Writer};
use tagwire::internals::sockets::Sockets;
use tagwire::internals::{Head, Poller};
use tagwire::{Context, Settings, Worker};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// An impostor's end of a link through shared memory.
pub struct LocalEnd {
    victim: Identity,
    sockets: Sockets,
    own: Mailbox,
    theirs: Mailbox,
    writer: Writer,
    reader: Reader,
}

impl LocalEnd {
    fn alert(&self) {
        self.theirs.control.request_attention(Attention::all());
        self.sockets.waker(&self.victim.id, false).wake();
    }
}

impl Drop for LocalEnd {
    fn drop(&mut self) {
        self.writer.header().handshake.raise(Flag::WriterHasLeft);
        self.alert();
    }
}

pub enum Impostor {
    Local(Box<LocalEnd>),
    Network { socket: TcpStream, unread: Vec<u8> },
}

pub fn worker(transports: &str) -> Worker {
    let mut settings = Settings::from_env().unwrap();
    settings.set("transports", transports).unwrap().set("devices", "lo").unwrap();
    settings.set("unexpected_budget", "64k").unwrap().set("cuda", "off").unwrap();
    if transports.contains("ofi") {
        // A peer that is cut off may keep a send's buffer for this long, since it could still read it.
        settings.set("keepalive", "4s").unwrap();
    }
    Context::new(settings).worker().unwrap()
}

/// The address of the victim's impostor with that number. It leads to `port`.
pub fn address(victim: &Address, number: u16, port: &TcpListener) -> Address {
    // An id names sockets, which no other run on this host may have.
    let id = u128::from_be_bytes(victim.identity.id) << 16 | u128::from(number);
    let mut address =
        Address::of_caller(Identity::new(id.to_be_bytes(), [0; 16], "impostor").unwrap());
    address.place = victim.place;
    victim.entries::<ShmEntry>().for_each(|entry| address.add(&entry));
    address.add(&TcpEntry::new(port.local_addr().unwrap(), 0));
    address
}

/// Lets the worker act on what has come. Arming looks at the sockets too.
pub fn take_turn(victim: &Worker) {
    victim.arm().and_then(|_| victim.progress()).unwrap();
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

/// Its connection is closed by then, so only the ring can tell it.
#[test]
fn a_hello_that_comes_by_socket_under_a_wrong_secret_is_turned_away() {
    let victim = worker("shm");
    let to = Address::decode(victim.address()).unwrap().identity;
    let identity = Identity::new(to.id.map(|byte| !byte), [0; 16], "impostor").unwrap();
    let own = Mailbox::create(&identity.id).unwrap();
    let ring = own.allocate_ring(LARGEST_RING, None).unwrap().unwrap();
    let handshake = &ring.header().handshake;
    handshake.hello.store(&Hello::new(identity, &identity, FromZeros::new_zeroed()));
    let mut sockets = Sockets::open(identity.id, None, Poller::new().unwrap()).unwrap();
    let (connection, _) = sockets.dial(&to.id, false).unwrap();
    let log = Log { level: Level::Off, worker: String::new() };
    sockets.send(connection, &ring.mapping().offset().to_le_bytes(), &own.file, &log).unwrap();
    until(&victim, || handshake.is_raised(Flag::ReaderHasLeft).then_some(()));
    assert!(!handshake.is_raised(Flag::Adopted));
}

/// Goes through the greetings of a new connection, or of its lane with that number.
pub fn dial(own: Identity, to: &Address, lane: u32, victim: &Worker) -> TcpStream {
    let (place, secret) = (to.entry::<TcpEntry>().unwrap().socket_address(), &to.identity.secret);
    let greeting = |step, previous| {
        Greeting::new(step, &own, [7; 16], secret, &previous).for_lane(lane, secret, &previous)
    };
    assert!(place.ip().is_loopback());
    let mut socket = TcpStream::connect(place).unwrap();
    socket.set_nodelay(true).and(socket.set_nonblocking(true)).unwrap();
    // A reset leaves no port waiting.
    socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO)).unwrap();
    socket.write_all(greeting(Step::Ask, [0; 16]).as_bytes()).unwrap();
    let mut answer = [0; GREETING_BYTES];
    until(victim, || socket.read_exact(&mut answer).ok());
    let theirs = Greeting::read_from_bytes(&answer).unwrap().nonce;
    socket.write_all(greeting(Step::Confirm, theirs).as_bytes()).unwrap();
    socket
}

/// A frame as it goes over TCP.
pub fn frame_bytes(head: Head, payload: &[u8], divisible: u8) -> Vec<u8> {
    let (length, words) = ((payload.len() as u32).into(), head.words.map(Into::into));
    let header = FrameHeader { kind: head.kind, divisible, reserved: [0; 2], length, words };
    [header.as_bytes(), payload].concat()
}

impl Impostor {
    pub fn connect(own: Identity, to: &Address, victim: &Worker) -> Self {
        if to.entry::<ShmEntry>().is_some() {
            Self::local(own, to, victim)
        } else {
            Self::Network { socket: dial(own, to, 0, victim), unread: Vec::new() }
        }
    }

    /// It allows no direct copies, which would reach this process's memory at wild addresses.
    fn local(identity: Identity, to: &Address, victim: &Worker) -> Self {
        let mut own = Mailbox::create(&identity.id).unwrap();
        let sockets = Sockets::open(identity.id, None, Poller::new().unwrap()).unwrap();
        let (here, there) = (own.address(), to.entry::<ShmEntry>().unwrap().file);
        let theirs = Mailbox::open(&here, &there, &to.identity.id).unwrap().unwrap();
        let writer = theirs.allocate_ring(LARGEST_RING, None).unwrap().unwrap();
        let link =
            LinkParameters { entry: ShmEntry::new(None, None, here), ..FromZeros::new_zeroed() };
        writer.header().handshake.hello.store(&Hello::new(identity, &to.identity, link));
        theirs.post(&writer);
        sockets.waker(&to.identity.id, false).wake();
        let reader = Reader::adopt(until(victim, || own.take().unwrap())).unwrap();
        let victim = to.identity;
        Self::Local(LocalEnd { victim, sockets, own, theirs, writer, reader }.into())
    }

    /// `in_parts` has a local frame name a staging block, and lets a network's be divided.
    pub fn send(&mut self, head: Head, payload: &[u8], in_parts: bool) {
        let bytes = match self {
            Self::Local(end) => {
                let writer = &mut end.writer;
                if in_parts && writer.has_room(64) {
                    writer.write_reference(head, payload.len() as u8 % 65, payload.len());
                } else {
                    writer.write(payload.len(), |into: &mut [u8]| {
                        into.copy_from_slice(payload);
                        Some(head)
                    });
                }
                return end.alert();
            }
            Self::Network { .. } => frame_bytes(head, payload, in_parts.into()),
        };
        self.send_raw(&bytes);
    }

    /// Local bytes go to the worker's listener, with the impostor's file.
    pub fn send_raw(&mut self, bytes: &[u8]) {
        match self {
            Self::Local(end) => {
                let (connection, _) = end.sockets.dial(&end.victim.id, false).unwrap();
                let log = Log { level: Level::Off, worker: String::new() };
                _ = end.sockets.send(connection, bytes, &end.own.file, &log);
            }
            Self::Network { socket, .. } => _ = socket.write(bytes),
        }
    }

    pub fn is_cut_off(&self) -> bool {
        match self {
            Self::Local(end) => end.reader.header().handshake.is_raised(Flag::WriterHasLeft),
            Self::Network { socket, .. } => {
                poll(&mut [PollFd::new(socket, PollFlags::RDHUP)], Some(&Default::default()))
                    == Ok(1)
            }
        }
    }

    /// The last of the four segments is the worker's own control segment.
    pub fn scribble(&mut self, segment: usize, offset: usize, bytes: &[u8]) {
        let Self::Local(end) = self else { return };
        let (own, theirs) = (end.own.control.mapping(), end.theirs.control.mapping());
        let segment = [end.writer.mapping(), own, end.reader.mapping(), theirs][segment % 4];
        let offset = offset % segment.length();
        for (at, &byte) in (offset..segment.length()).zip(bytes) {
            // SAFETY: it is within the mapping, which is only ever used as another process's is.
            unsafe { segment.start().add(at).write_volatile(byte) };
        }
        end.alert();
    }

    /// The words of the frames that have come, and the first of each one's payload.
    pub fn listen(&mut self) -> Vec<u64> {
        let words = |(head, payload): (Head, Vec<u8>)| {
            head.words.into_iter().chain(payload.first_chunk().map(|&it| u64::from_le_bytes(it)))
        };
        self.frames().into_iter().flat_map(words).collect()
    }

    /// The frames that have come. A payload in a staging block is left out.
    pub fn frames(&mut self) -> Vec<(Head, Vec<u8>)> {
        let mut heard = Vec::new();
        match self {
            Self::Local(end) => {
                let reader = &mut end.reader;
                while reader.is_ready() {
                    let size = match reader.peek() {
                        (_, Payload::Impossible, _) => break,
                        (head, Payload::Here(payload), size) => {
                            (heard.push((head, payload.to_vec())), size).1
                        }
                        (head, Payload::Block(..), size) => {
                            (heard.push((head, Vec::new())), size).1
                        }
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
                    let head = Head { kind: header.kind, words: header.words.map(Into::into) };
                    heard.push((head, payload.into()));
                    unread.drain(..unread.len() - rest.len());
                }
            }
        }
        heard
    }
}
