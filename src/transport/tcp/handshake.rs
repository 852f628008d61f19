//! One connection that has not proved itself yet.

use crate::sys::poller::Watched;
use crate::sys::{socket, tcp};
use crate::wire::address::{Identity, Secret, WorkerId};
use crate::wire::greeting::{GREETING_BYTES, Greeting, MAGIC, Nonce, Step};
use rustix::io::Errno;
use std::net::SocketAddr;
use zerocopy::{FromBytes, IntoBytes};

#[derive(Clone, Copy)]
pub enum Stage {
    /// Dialled, and still connecting.
    Dialled,
    /// Dialled, and waiting for the answer. The peer may be computing, so there is no time limit.
    Asked,
    /// Accepted, and waiting to be asked.
    Stranger,
    /// Asked by a worker that knows the secret, with this nonce.
    Held(Nonce),
    /// Waiting to be confirmed, again without a time limit.
    Answered,
}

/// What came of reading or writing.
pub enum News {
    None,
    Greeting(Greeting),
    /// The other side hung up, or was never reached.
    Ended(Errno),
    Nonsense,
}

pub struct Handshake {
    pub socket: Watched,
    pub stage: Stage,
    pub place: Option<SocketAddr>,
    /// Who is, or should be, at the other end. The secret is there only if this side dialled.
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

    pub fn is_outgoing(&self) -> bool {
        matches!(self.stage, Stage::Dialled | Stage::Asked)
    }

    /// False while the socket is still connecting. A fresh socket takes a greeting whole.
    pub fn say(
        &self,
        step: Step,
        own: &Identity,
        secret: &Secret,
        previous: &Nonce,
    ) -> Result<bool, Errno> {
        let greeting = Greeting::new(step, own, self.nonce, secret, previous);
        match tcp::send(&self.socket, [greeting.as_bytes(), &[]])? {
            0 => Ok(false),
            GREETING_BYTES => Ok(true),
            _ => Err(Errno::NOBUFS),
        }
    }

    /// Reads no further than the end of one greeting, since frames may follow it.
    pub fn listen(&mut self) -> News {
        let mut bytes = [0; GREETING_BYTES];
        while self.received.len() < GREETING_BYTES {
            match tcp::receive(&self.socket, &mut bytes[self.received.len()..]) {
                Ok(0) => return News::None,
                Ok(got) => self.received.extend_from_slice(&bytes[self.received.len()..][..got]),
                Err(errno) => return News::Ended(errno),
            }
            if self.received.iter().zip(MAGIC).any(|(&got, wanted)| got != wanted) {
                return News::Nonsense;
            }
        }
        Greeting::read_from_bytes(&std::mem::take(&mut self.received))
            .map_or(News::Nonsense, News::Greeting)
    }

    pub fn hang_up(self) {
        socket::hang_up(self.socket);
    }
}
