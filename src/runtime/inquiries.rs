//! Questions and requests that run no callback, for a front end that waits in a loop of its own.

use super::operations::Message;
use super::worker::{Engine, Worker};
use crate::base::{Envelope, PeerId, Result, Selector};
use crate::memory::Buffer;
use crate::memory::{Area, Data};
use crate::protocol::StreamId;
use crate::protocol::rma::RemoteId;
use crate::sys::clock;
use crate::sys::log::{Level, Log};
use crate::transport::Costs;
use crate::wire::address::Address;

/// The kinds of path between two workers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    SharedMemory,
    Rdma,
    Tcp,
}

/// A number that all but surely differs for every worker.
pub fn worker_number(address: &[u8]) -> Result<u64> {
    Ok(u128::from_le_bytes(Address::decode(address)?.identity.id) as u64)
}

/// How many bytes the data has, once it is packed.
pub fn length_of(data: &Data) -> usize {
    data.length()
}

/// Prints a line on standard error, in a way that harms no program that has closed it.
pub fn notice(source: &str, text: &str) {
    Log { level: Level::Off, worker: source.into() }.notice(text);
}

#[doc(hidden)]
impl Worker {
    /// Like [`Self::probe`], among the messages that progress has found.
    pub fn peek(&self, selector: &Selector) -> Result<Option<Envelope>> {
        self.with(|engine| engine.probe(selector))
    }

    /// Like [`Self::claim`], among those.
    pub fn take(&self, selector: &Selector) -> Result<Option<(Envelope, Message)>> {
        let found = self.with(|engine| engine.mprobe(selector))?;
        Ok(found.map(|(envelope, handle)| (envelope, Message(handle))))
    }

    /// Connects to a peer now, so that its end is noticed before any traffic.
    pub fn open(&self, peer: PeerId) -> Result<()> {
        self.with(|engine| engine.open(peer))
    }

    /// Whether the peer is this worker itself.
    pub fn is_self(&self, peer: PeerId) -> bool {
        let is_self = |engine: &mut Engine| {
            let own = engine.transports.address().identity.id;
            engine.endpoint(peer).is_ok_and(|it| it.loss().is_none() && it.worker_id() == own)
        };
        self.engine.with(is_self).unwrap_or(false)
    }

    /// Keeps the id of a message's sender valid until a `close`.
    pub fn hold(&self, peer: PeerId) -> Result<()> {
        self.with(|engine| engine.peer_status(peer).map(|()| engine.endpoints().table.hold(peer)))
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
            let is_calling = |peer| engine.endpoint(peer).is_ok_and(|it| it.is_requesting());
            engine.is_drained(peer)
                && !peer.is_some_and(is_calling)
                && engine.transports.is_drained(peer)
        })
    }

    /// Whether every access to an endpoint has taken effect or failed.
    pub fn accesses_are_done(&self, endpoint: PeerId) -> Result<bool> {
        self.engine.with(|engine| engine.accesses_are_done(endpoint))
    }

    /// Later messages and stream bytes to an endpoint are queued until the accesses to it that have
    /// started have taken effect. Gives whether no endpoint has any such access.
    pub fn fence_messages(&self, endpoint: PeerId) -> Result<bool> {
        self.with(|engine| engine.fence_messages(endpoint))
    }

    /// Like [`Self::remote_pointer`]. It needs nothing of the owner but its helper thread.
    pub fn map_remote(&self, remote: RemoteId, timeout: u64) -> Result<Option<*mut u8>> {
        const PAUSE: u64 = 50 * clock::MICROSECOND;
        let began = clock::now();
        let look = |engine: &mut Engine| {
            engine.transports.hurry();
            engine.progress();
            let mapping = engine.mapping(remote)?;
            Ok(mapping.map(|area| area.map_or(std::ptr::null_mut(), Area::start)))
        };
        self.with(|engine| engine.attach(remote))?;
        loop {
            match self.with(look)? {
                None if clock::now() - began < timeout => clock::sleep(PAUSE),
                found => return Ok(found),
            }
        }
    }

    /// What carries a peer's messages. It connects to the peer, and has no answer for a server that
    /// has yet to accept.
    pub fn medium(&self, peer: PeerId) -> Result<Option<Medium>> {
        self.with(|engine| {
            engine.open(peer)?;
            let endpoint = engine.endpoint(peer)?;
            if endpoint.is_requesting() {
                return Ok(None);
            }
            Ok(Some(match endpoint.costs() {
                Costs { shares_memory: true, .. } => Medium::SharedMemory,
                Costs { has_rkeys: true, .. } => Medium::Rdma,
                _ => Medium::Tcp,
            }))
        })
    }

    /// How many bytes of a peer's stream a receive would get at once.
    pub fn stream_length(&self, stream: StreamId) -> Result<usize> {
        self.engine.with(|engine| engine.stream_length(stream))
    }
}
