//! One connection that has not proved itself yet.

use crate::sys::poller::Watched;
use crate::sys::{clock, socket, tcp};
use crate::wire::address::{Identity, Secret, WorkerId};
use crate::wire::greeting::{GREETING_BYTES, Greeting, MAGIC, Nonce, Step};
use crate::wire::refusal::{self, Refusal};
use rustix::fd::BorrowedFd;
use rustix::io::Errno;
use std::net::SocketAddr;
use std::time::Duration;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// A connection that has not asked properly by then is dropped.
pub const IDENTIFY_TIME: u64 = 5 * clock::SECOND;
/// How often an address is dialled again after hanging up: it may have taken this side for a stray.
pub const REDIALS: u32 = 5;

/// Who has asked on a connection that is about to be refused, if that worker knows the secret.
pub fn asker(socket: BorrowedFd, secret: &Secret) -> Option<Identity> {
    let mut greeting = Greeting::new_zeroed();
    tcp::receive(socket, greeting.as_mut_bytes()).ok()?;
    greeting.check(Step::Ask, secret, &[0; 16]).ok().map(|()| greeting.sender)
}

#[derive(Clone, Copy)]
pub enum Stage {
    /// This side has dialled, and the socket is still connecting.
    Dialled,
    /// This side has dialled, and waits for the answer. The peer may be computing, so there is no time limit.
    Asked,
    /// This side has accepted, and waits for the first greeting.
    Unidentified,
    /// A worker that knows the secret has asked with this nonce, and has no answer yet.
    Held(Nonce),
    /// This side has answered, and waits for the confirmation, again without a time limit.
    Answered,
}

/// What a read of the socket has brought.
pub enum Received {
    None,
    Greeting(Greeting),
    /// The other side hung up, or was never reached.
    Ended(Errno),
    /// The other side is out of resources, and gave this reason.
    Refusal(String),
    Garbage,
}

pub struct Handshake {
    pub socket: Watched,
    pub stage: Stage,
    pub place: Option<SocketAddr>,
    /// This worker is, or should be, at the other end. Its secret is known only if this side dialled.
    pub other: Option<Identity>,
    pub nonce: Nonce,
    pub began: u64,
    received: Vec<u8>,
}

impl Handshake {
    pub fn new(
        socket: Watched,
        stage: Stage,
        place: Option<SocketAddr>,
        nonce: Nonce,
        began: u64,
    ) -> Self {
        Self { socket, stage, place, other: None, nonce, began, received: Vec::new() }
    }

    pub fn is_with(&self, worker: &WorkerId) -> bool {
        self.other.is_some_and(|other| other.id == *worker)
    }

    /// A hang-up on an older one is this side's fault, for being away.
    pub fn is_young(&self) -> bool {
        clock::now() - self.began < IDENTIFY_TIME
    }

    /// Keep-alive does not cover a socket with a greeting in flight.
    pub fn is_silent(&self, keepalive: Duration) -> bool {
        !matches!(self.stage, Stage::Dialled) && tcp::silence(&self.socket) > keepalive
    }

    pub fn is_outgoing(&self) -> bool {
        matches!(self.stage, Stage::Dialled | Stage::Asked)
    }

    /// Sends a greeting, or returns false while the socket is still connecting. A fresh socket takes a greeting whole.
    pub fn say(
        &self,
        step: Step,
        own: &Identity,
        secret: &Secret,
        previous: &Nonce,
    ) -> Result<bool, Errno> {
        let greeting = Greeting::new(step, own, self.nonce, secret, previous);
        match tcp::send(&self.socket, greeting.as_bytes(), &[])? {
            0 => Ok(false),
            GREETING_BYTES => Ok(true),
            _ => Err(Errno::NOBUFS),
        }
    }

    /// Tells an unidentified client that asks wrongly so, which saves it from trying again.
    pub fn check_ask(&self, greeting: &Greeting, secret: &Secret) -> Result<(), &'static str> {
        greeting.check(Step::Ask, secret, &[0; 16]).inspect_err(|_| {
            _ = self.say(Step::Refuse, &Identity::new_zeroed(), &[0; 16], &[0; 16]);
        })
    }

    /// Returns what has been read, once that is `length` bytes. It reads no further, since frames may follow.
    pub fn gather(&mut self, length: usize) -> Result<Option<&[u8]>, Errno> {
        while self.received.len() < length {
            let mut bytes = vec![0; length - self.received.len()];
            match tcp::receive(&self.socket, &mut bytes)? {
                0 => return Ok(None),
                got => self.received.extend_from_slice(&bytes[..got]),
            }
        }
        Ok(Some(&self.received[..length]))
    }

    pub fn listen(&mut self) -> Received {
        let gathered = self
            .gather(GREETING_BYTES)
            .map(|bytes| bytes.and_then(|bytes| Greeting::read_from_bytes(bytes).ok()));
        match gathered {
            _ if self.is_outgoing() && self.received.starts_with(&refusal::MAGIC) => {
                match self.gather(size_of::<Refusal>()) {
                    Ok(bytes) => {
                        bytes.and_then(Refusal::read).map_or(Received::None, Received::Refusal)
                    }
                    Err(errno) => Received::Ended(errno),
                }
            }
            _ if self.received.iter().zip(MAGIC).any(|(&got, wanted)| got != wanted) => {
                Received::Garbage
            }
            Ok(Some(greeting)) => {
                self.received.clear();
                Received::Greeting(greeting)
            }
            Ok(None) => Received::None,
            Err(errno) => Received::Ended(errno),
        }
    }

    pub fn hang_up(self) {
        socket::hang_up(self.socket);
    }
}
