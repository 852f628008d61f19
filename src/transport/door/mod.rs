//! Connections without a launcher: a server listens on a socket address, and clients call it.
//!
//! The greetings prove the shared secret. The client then sends its request, and the server its
//! reply. The socket goes on as the TCP link, unless the two can share memory.

mod client;
mod server;

pub use client::{Answered, Caller};
pub use server::Request;

use super::stall::Stall;
use super::tcp::handshake::Handshake;
use super::tcp::interfaces::Interfaces;
use crate::base::{PeerId, Result};
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::sys::log::Log;
use crate::sys::poller::Poller;
use crate::wire::address::Identity;
use crate::wire::call::{Call, LENGTH_BYTES, LONGEST_CALL};
use rustix::fd::AsFd;
use rustix::io::Errno;
use server::{Door, Visitor};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// The top two bits of this module's tokens; the rest is the socket's number.
const TOKENS: u64 = 1 << 62;

pub fn owns_event(token: u64) -> bool {
    token >> 62 == 1
}

pub struct Doors {
    /// All three by numbers from one count.
    doors: BTreeMap<u64, Door>,
    visitors: BTreeMap<u64, Visitor>,
    callers: BTreeMap<u64, Caller>,
    count: u64,
    swept: u64,
    stall: Stall,
    identity: Identity,
    interfaces: Interfaces,
    patience: Duration,
    poller: Arc<Poller>,
    log: Log,
}

fn local_address(socket: impl AsFd) -> Option<SocketAddr> {
    rustix::net::getsockname(socket).ok()?.try_into().ok()
}

/// Reads a request or a reply, and nothing behind it. `PROTO` means a malformed one.
fn read_call(handshake: &mut Handshake) -> std::result::Result<Option<Call>, Errno> {
    let Some(length) = handshake.gather(LENGTH_BYTES)?.and_then(|bytes| bytes.first_chunk()) else {
        return Ok(None);
    };
    let length = u32::from_le_bytes(*length) as usize;
    if length > LONGEST_CALL {
        return Err(Errno::PROTO);
    }
    let Some(bytes) = handshake.gather(LENGTH_BYTES + length)? else { return Ok(None) };
    Call::decode(&bytes[LENGTH_BYTES..]).map(Some).ok_or(Errno::PROTO)
}

impl Doors {
    pub fn new(
        identity: Identity,
        interfaces: Interfaces,
        patience: Duration,
        poller: Arc<Poller>,
        log: Log,
    ) -> Self {
        let (doors, visitors, callers) = Default::default();
        Self {
            doors,
            visitors,
            callers,
            count: 0,
            swept: 0,
            stall: Stall::default(),
            identity,
            interfaces,
            patience,
            poller,
            log,
        }
    }

    fn next_number(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    pub fn is_unused(&self) -> bool {
        self.doors.is_empty() && self.callers.is_empty()
    }

    /// Whether a connection is halfway made, so that its events should not wait.
    pub fn is_busy(&self) -> bool {
        !(self.visitors.is_empty() && self.callers.is_empty())
    }

    /// Gives the calls that have come to an end.
    pub fn tick(&mut self, events: &[u64]) -> Vec<(PeerId, Result<Answered>)> {
        let now = clock::now();
        let mut numbers: Vec<_> = events.iter().map(|token| token & !TOKENS).collect();
        if self.stall.take_due(now) {
            numbers.extend(self.doors.keys());
        }
        if now - self.swept >= SECOND {
            self.swept = now;
            numbers.extend(self.visitors.keys().chain(self.callers.keys()));
        }
        let mut ended = Vec::new();
        for number in numbers {
            self.admit(number);
            self.serve_visitor(number, false);
            ended.extend(self.serve_caller(number));
        }
        self.escalate();
        ended
    }

    pub fn longest_sleep(&self) -> u64 {
        match (self.stall.is_stalled(), self.is_busy()) {
            (true, _) => MILLISECOND,
            (_, true) => SECOND,
            _ => u64::MAX,
        }
    }

    pub fn close(&mut self) {
        self.doors
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|door| drop(self.stop_listening(door)));
        std::mem::take(&mut self.callers).into_values().for_each(Caller::hang_up);
    }
}
