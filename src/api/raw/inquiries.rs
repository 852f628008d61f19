//! Questions and requests that run no callback, for a front end that waits in a loop of its own.

use super::operations::Message;
use super::worker::{Engine, Worker};
use crate::base::{Envelope, PeerId, Result, Selector};
use crate::wire::address::Address;

/// A number that all but surely differs for every worker.
pub fn worker_number(address: &[u8]) -> Result<u64> {
    Ok(u128::from_le_bytes(Address::decode(address)?.identity.id) as u64)
}

#[doc(hidden)]
impl Worker {
    /// Like [`Self::probe`], among the messages that progress has found.
    pub fn peek(&self, selector: &Selector) -> Result<Option<Envelope>> {
        self.with(|engine| engine.probe(selector))
    }

    /// Like [`Self::claim`], among those.
    pub fn take(&self, selector: &Selector) -> Result<Option<(Envelope, Message)>> {
        let found = self.with(|engine| engine.claim(selector))?;
        Ok(found.map(|(envelope, handle)| (envelope, Message(handle))))
    }

    /// Connects to a peer now, so that its end is noticed before any traffic.
    pub fn open(&self, peer: PeerId) -> Result<()> {
        self.with(|engine| engine.open(peer))
    }

    /// Keeps the id of a message's sender valid until a `close`.
    pub fn hold(&self, peer: PeerId) -> Result<()> {
        self.with(|engine| engine.peer_status(peer).map(|()| engine.hold_peer(peer)))
    }

    /// Why a peer is of no more use, if it is not.
    pub fn peer_status(&self, peer: PeerId) -> Result<()> {
        self.engine.with(|engine| engine.peer_status(peer))?
    }

    /// How many peers have been lost so far.
    pub fn losses(&self) -> Result<u64> {
        self.engine.with(|engine| engine.losses())
    }

    /// Whether the messages to a peer, or to any, have left as far as they can unmatched. For one
    /// that was called, the server must also have answered.
    pub fn is_drained(&self, peer: Option<PeerId>) -> Result<bool> {
        self.engine.with(|engine| {
            let is_calling =
                |peer| engine.peer_status(peer).is_ok() && engine.fabric.is_calling(peer);
            engine.is_drained(peer) && !peer.is_some_and(is_calling)
        })
    }

    /// Waits until the accesses to an endpoint have taken effect, which needs nothing of the
    /// target's own threads. Gives whether those to every other have too.
    pub fn await_accesses(&self, endpoint: PeerId) -> Result<bool> {
        let look = |engine: &mut Engine| {
            engine.progress();
            Ok(engine.accesses_are_done(endpoint).then(|| engine.flush_now(None)))
        };
        loop {
            match self.with(look)? {
                Some(are_all_done) => return Ok(are_all_done),
                None => std::thread::yield_now(),
            }
        }
    }

    /// How many bytes of a peer's stream a receive would get at once.
    pub fn stream_length(&self, peer: PeerId) -> Result<usize> {
        self.engine.with(|engine| engine.stream_length(peer))
    }
}
