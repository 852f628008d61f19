//! One connection that has not proved itself yet. The TCP transport and the listeners share this.
//!
//! ```text
//!   dialler:   Dialled ──▶ Asked ───────────────────▶ Confirmed
//!   acceptor:  Unidentified ──▶ Held ──▶ Answered ──▶ Confirmed
//! ```

use crate::base::Error;
use crate::sys::fork::Unshared;
use crate::sys::poller::{Poller, Watched};
use crate::sys::{clock, host, refused, socket, tcp};
use crate::wire::address::{Identity, Secret, WorkerId};
use crate::wire::greeting::{GREETING_BYTES, Greeting, MAGIC, Nonce, Step};
use crate::wire::refusal::{self, Refusal};
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::io::Errno;
use std::fmt::{self, Display, Formatter};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// A connection that has not asked properly by then is dropped.
const IDENTIFY_TIME: u64 = 5 * clock::SECOND;
/// An address that hangs up is dialled so many times more: it may have taken this side for a stray.
/// Where thousands dial at once, the acceptor keeps only the newest at each try, so one may need many.
pub const REDIALS: u32 = 100;
/// One tick takes at most so many connections from one listening socket.
pub const MOST_ACCEPTS: usize = 256;

/// Returns who has asked on a connection that is about to be refused, if it knows the secret.
pub fn asker(socket: BorrowedFd, secret: &Secret) -> Option<Identity> {
    let mut greeting = Greeting::new_zeroed();
    tcp::receive(socket, greeting.as_mut_bytes()).ok()?;
    (greeting.lane == 0 && greeting.check(Step::Ask, secret, &[0; 16]).is_ok())
        .then_some(greeting.sender)
}

/// Names the other end of a socket for a message.
pub fn show_place(place: Option<SocketAddr>) -> String {
    place.map_or("an unknown address".into(), |place| place.to_string())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// This side has dialled, and the socket is still connecting.
    Dialled,
    /// This side waits for the answer. The peer may be computing, so there is no time limit.
    Asked,
    /// This side has accepted, and waits for the first greeting.
    Unidentified,
    /// A worker that knows the secret has asked with this nonce, and has no answer yet.
    Held(Nonce),
    /// This side has answered, and waits for the confirmation, again without a time limit.
    Answered,
    /// Both sides have proved the secret. What follows on the socket is no greeting.
    Confirmed,
}

/// Why a handshake cannot go on.
pub enum Failure {
    /// The other side hung up, or was never reached.
    Socket(Errno),
    /// The other side is out of resources, and gave this reason.
    Refusal(String),
    Garbage,
    /// A greeting did not prove what it should, for this reason.
    Unproven(&'static str),
}

impl Failure {
    pub fn is_hang_up(&self) -> bool {
        matches!(self, Self::Socket(Errno::PIPE | Errno::CONNRESET))
    }
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self::Socket(errno)
    }
}

impl Display for Failure {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            _ if self.is_hang_up() => out.write_str("it hung up"),
            Self::Socket(errno) => errno.fmt(out),
            Self::Refusal(why) => out.write_str(why),
            Self::Garbage => out.write_str("it does not speak Tagwire's protocol"),
            Self::Unproven(why) => out.write_str(why),
        }
    }
}

/// What all the handshakes of one TCP transport, or of one worker's listeners, have in common.
pub struct Sockets {
    pub poller: Arc<Poller>,
    /// A host that is silent for this long is given up.
    pub keepalive: Duration,
    /// The last token that was given out. They count from one, so their order is their age.
    last_token: u64,
}

impl Sockets {
    pub fn new(poller: Arc<Poller>, keepalive: Duration) -> Self {
        Self { poller, keepalive, last_token: 0 }
    }

    pub fn next_token(&mut self) -> u64 {
        self.last_token += 1;
        self.last_token
    }

    /// Starts a handshake on a socket that is dialling a place, or else was accepted.
    pub fn begin(&mut self, socket: OwnedFd, to: Option<SocketAddr>) -> Result<Handshake, Error> {
        tcp::tune(&socket, self.keepalive).map_err(refused("set a socket's options"))?;
        let place = to.or_else(|| tcp::peer_address(&socket));
        self.begin_on(
            socket.into(),
            if to.is_some() { Stage::Dialled } else { Stage::Unidentified },
            place,
        )
    }

    /// Like [`Self::begin`], on any stream socket.
    pub fn begin_on(
        &mut self,
        socket: Unshared,
        stage: Stage,
        place: Option<SocketAddr>,
    ) -> Result<Handshake, Error> {
        let token = self.next_token();
        Ok(Handshake {
            token,
            stage,
            place,
            socket: self.poller.watch_both_ways(socket, token)?,
            other: None,
            lane: 0,
            alias: None,
            nonce: host::random()?,
            began: clock::now(),
            keepalive: self.keepalive,
            received: Vec::new(),
        })
    }
}

pub struct Handshake {
    /// The socket's events come with this token.
    pub token: u64,
    pub socket: Watched,
    pub stage: Stage,
    pub place: Option<SocketAddr>,
    /// This worker is, or should be, at the other end. Its secret is known only if this side dialled.
    pub other: Option<Identity>,
    /// It is the greetings' field of that name.
    pub lane: u32,
    /// A lane's dialler gives this as its id.
    pub alias: Option<WorkerId>,
    nonce: Nonce,
    began: u64,
    keepalive: Duration,
    received: Vec<u8>,
}

impl Handshake {
    /// Whether it is to make the connection with a worker, and not a further lane.
    pub fn is_with(&self, worker: &WorkerId) -> bool {
        self.lane == 0 && self.other.is_some_and(|other| other.id == *worker)
    }

    pub fn is_outgoing(&self) -> bool {
        matches!(self.stage, Stage::Dialled | Stage::Asked)
    }

    /// If an older handshake is hung up on, that is this side's fault, for having been away.
    pub fn is_young(&self) -> bool {
        clock::now() - self.began < IDENTIFY_TIME
    }

    /// Says why the handshake has taken too long, if it has. This side may have been away, so ask
    /// only after [`Self::advance`].
    pub fn overdue(&self) -> Option<&'static str> {
        let age = Duration::from_nanos(clock::now() - self.began);
        match self.stage {
            Stage::Dialled => {
                (age > self.keepalive).then_some("no answer; a firewall may be in the way")
            }
            Stage::Unidentified if !self.is_young() => Some("it did not say who it is in time"),
            // Keep-alive does not cover a socket with a greeting in flight.
            _ => (tcp::silence(&self.socket) > self.keepalive).then_some("its host fell silent"),
        }
    }

    /// Goes as far as the socket allows, and stops at `Held`. The secret is the accepting side's.
    pub fn advance(&mut self, own: &Identity, secret: &Secret) -> Result<(), Failure> {
        if self.stage == Stage::Dialled {
            match self.send(Step::Ask, own, secret, &[0; 16]) {
                Err(Errno::AGAIN) => return Ok(()),
                sent => sent?,
            }
            self.stage = Stage::Asked;
        } else if self.stage == Stage::Confirmed {
            return Ok(());
        }
        let Some(greeting) = self.receive()? else { return Ok(()) };
        let check = |step, nonce| greeting.check(step, secret, nonce).map_err(Failure::Unproven);
        self.stage = match self.stage {
            Stage::Unidentified => {
                // A client that asks wrongly is told so, which saves it from trying again.
                let refuse =
                    || self.send(Step::Refuse, &Identity::new_zeroed(), &[0; 16], &[0; 16]);
                check(Step::Ask, &[0; 16]).inspect_err(|_| _ = refuse())?;
                (self.other, self.lane) = (Some(greeting.sender), greeting.lane.get());
                Stage::Held(greeting.nonce)
            }
            Stage::Asked => {
                check(Step::Answer, &self.nonce)?;
                self.send(Step::Confirm, own, secret, &greeting.nonce)?;
                Stage::Confirmed
            }
            Stage::Answered if self.other.is_some_and(|it| it.id == greeting.sender.id) => {
                check(Step::Confirm, &self.nonce)?;
                Stage::Confirmed
            }
            _ => return Err(Failure::Unproven("it spoke out of turn")),
        };
        Ok(())
    }

    /// Answers the other side, if it has asked and is held.
    pub fn answer(&mut self, own: &Identity, secret: &Secret) -> Result<(), Errno> {
        let Stage::Held(nonce) = self.stage else { return Ok(()) };
        self.stage = Stage::Answered;
        self.send(Step::Answer, own, secret, &nonce)
    }

    /// A fresh socket takes a greeting whole. One that is still connecting gives `AGAIN`.
    fn send(&self, step: Step, own: &Identity, key: &Secret, nonce: &Nonce) -> Result<(), Errno> {
        let mut own = *own;
        own.id = self.alias.unwrap_or(own.id);
        let greeting =
            Greeting::new(step, &own, self.nonce, key, nonce).for_lane(self.lane, key, nonce);
        match tcp::send(&self.socket, greeting.as_bytes(), &[])? {
            0 => Err(Errno::AGAIN),
            GREETING_BYTES => Ok(()),
            _ => Err(Errno::NOBUFS),
        }
    }

    fn receive(&mut self) -> Result<Option<Greeting>, Failure> {
        let parse = |bytes| Greeting::read_from_bytes(bytes).ok();
        let greeting = self.gather(GREETING_BYTES).map(|bytes| bytes.and_then(parse));
        if self.is_outgoing() && self.received.starts_with(&refusal::MAGIC) {
            let why = self.gather(size_of::<Refusal>())?.and_then(Refusal::read);
            return why.map_or(Ok(None), |why| Err(Failure::Refusal(why)));
        } else if self.received.iter().zip(MAGIC).any(|(&got, wanted)| got != wanted) {
            return Err(Failure::Garbage);
        }
        Ok(greeting?.inspect(|_| self.received.clear()))
    }

    /// Returns what has been read, once that is `length` bytes. It reads no further, since frames
    /// may follow.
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

    pub fn hang_up(self) {
        socket::hang_up(self.socket);
    }
}
