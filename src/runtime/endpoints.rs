//! A worker's endpoints: naming a peer, and asking about it. None of these calls runs a callback.

use super::engine::Engine;
use super::worker::Worker;
use crate::base::{PeerId, Result};
use crate::endpoint::Endpoint;
use crate::protocol::Traffic;
use crate::transport::Local;
use crate::wire::address::Address;
use std::time::Duration;

/// What carries a peer's messages, and what that costs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PathInfo {
    /// The transport's name, as `TAGWIRE_TRANSPORTS` spells it.
    pub transport: &'static str,
    /// A typical time for a short message. Like the bandwidth, it is an estimate and no measurement.
    pub latency: Duration,
    /// Typical bytes a second for long messages.
    pub bandwidth: u64,
    /// Whether the peer's regions can be mapped, or copied to by address.
    pub shares_memory: bool,
    /// Whether a network adapter can read and write the peer's memory without its processor.
    pub has_rdma: bool,
}

/// Returns a number for the worker at an address, which all but surely differs for every worker.
pub fn worker_uid(address: &[u8]) -> Result<u64> {
    Ok(u128::from_le_bytes(Address::decode(address)?.identity.id) as u64)
}

/// Whether a living peer is this worker itself. It fails for any other id.
pub(super) fn is_own(engine: &Engine, peer: PeerId) -> Result<bool> {
    engine.peer_status(peer)?;
    Ok(engine.worker_id(peer)? == engine.transports.address().identity.id)
}

impl Worker {
    /// Names the worker at an address, this one included. The connection is made on first use.
    /// An address always gives the same id while it is open, and each call needs its own `close`.
    pub fn connect(&self, address: &[u8]) -> Result<PeerId> {
        let address = Address::decode(address)?;
        self.hold_peer(|engine| engine.endpoints().add(address))
    }

    /// Has `find` name a peer, and keeps that id valid until a `close`.
    pub(super) fn hold_peer(
        &self,
        find: impl FnOnce(&mut Engine) -> Result<PeerId>,
    ) -> Result<PeerId> {
        self.with(|engine| find(engine).inspect(|&peer| engine.endpoints().table.hold(peer)))
    }

    /// Keeps the id of a message's sender valid until a `close`, even after the peer is gone.
    pub fn hold(&self, peer: PeerId) -> Result<()> {
        self.hold_peer(|engine| engine.peer_status(peer).map(|()| peer)).map(drop)
    }

    /// Gives up an id. Its requests go on, and the connection lasts while both workers do.
    pub fn close(&self, peer: PeerId) -> Result<()> {
        self.with(|engine| engine.endpoints().table.release(peer))
    }

    /// Starts to make the connection now, so that the peer's end is noticed before any traffic.
    pub fn establish(&self, peer: PeerId) -> Result<()> {
        self.with(|engine| engine.open(peer))
    }

    /// Whether the peer is this worker itself.
    pub fn is_self(&self, peer: PeerId) -> bool {
        self.inspect(|engine| is_own(engine, peer)) == Ok(Ok(true))
    }

    /// Says which path a peer has and why it has no better. It fails as [`Self::peer_status`] does.
    pub fn path(&self, peer: PeerId) -> Result<String> {
        self.with(|engine| {
            engine.peer_status(peer)?;
            Ok(engine.transports.describe(engine.endpoint(peer)?.unwrap_or(&Endpoint::default())))
        })
    }

    /// Describes a peer's path, once one has been chosen. It makes no connection, and fails as
    /// [`Self::peer_status`] does.
    pub fn path_info(&self, peer: PeerId) -> Result<Option<PathInfo>> {
        self.inspect(|engine| {
            engine.peer_status(peer)?;
            let Some(endpoint) = engine.endpoint(peer)? else { return Ok(None) };
            Ok(engine.transports.facts(endpoint).map(|facts| PathInfo {
                transport: facts.name,
                latency: facts.latency,
                bandwidth: facts.bandwidth,
                shares_memory: endpoint.costs().shares_memory,
                has_rdma: endpoint.costs().has_rkeys,
            }))
        })?
    }

    /// Fails with the cause if the peer is known to be lost or closed, or if the id is stale.
    pub fn peer_status(&self, peer: PeerId) -> Result<()> {
        self.inspect(|engine| engine.peer_status(peer))?
    }

    /// Asks the system now whether these peers live, so that [`Self::peer_status`] is up to date.
    /// That takes system calls for each peer on this host.
    pub fn check_peers(&self, peers: impl IntoIterator<Item = PeerId>) -> Result<()> {
        self.with(|engine| {
            peers.into_iter().for_each(|peer| engine.transports.local.check_peer(peer));
            engine.transports.hurry();
            engine.progress();
            Ok(())
        })
    }

    /// Like [`Self::peer_status`], after [`Self::check_peers`].
    pub fn check_peer(&self, peer: PeerId) -> Result<()> {
        self.check_peers([peer])?;
        self.peer_status(peer)
    }

    /// Counts the peers that have been lost so far. A caller that watches many peers need ask for
    /// their status only when this has grown.
    pub fn losses(&self) -> Result<u64> {
        self.inspect(|engine| engine.losses())
    }

    /// Whether the messages to a peer, or to any, have left as far as they can unmatched. For a
    /// client's endpoint, the server must also have answered.
    pub fn is_drained(&self, peer: Option<PeerId>) -> Result<bool> {
        self.inspect(|engine| {
            engine.is_drained(peer)
                && !peer.is_some_and(|peer| engine.is_requesting(peer))
                && engine.transports.is_drained(peer)
        })
    }

    /// Returns what has gone to one peer.
    pub fn traffic(&self, peer: PeerId) -> Result<Traffic> {
        self.inspect(|engine| engine.traffic(peer))?
    }
}
