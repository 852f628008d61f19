//! The peer table: an id for each worker that this one knows, and a row for each that is in use.
//!
//! A peer that was opened from an address has only a small record until its first use or contact, and
//! keeps its id when that becomes a row. Indexing by the id of such a peer panics.

use super::state::{Endpoint, State};
use super::unused::UnusedPeers;
use crate::base::{Error, PeerId, PeerMap, Result};
use crate::wire::address::{Address, Identity, WorkerId};
use std::collections::BTreeMap;

/// A row of the table: the peer's endpoint, and beside it whatever the protocols keep for the peer.
pub trait Row: Default {
    fn endpoint(&self) -> &Endpoint;
    fn endpoint_mut(&mut self) -> &mut Endpoint;
}

#[derive(Default)]
pub struct PeerTable<R> {
    /// An index keeps its row once it has had one. The row is vacant while no peer has the index.
    rows: PeerMap<R>,
    unused: UnusedPeers,
    /// Why the unused peers are lost, if they are.
    unused_loss: Option<Error>,
    /// So many indices have been given out.
    indices: usize,
    /// The names of the peers that have rows.
    ids: BTreeMap<WorkerId, PeerId>,
    /// Ids that are ready for use, whose rows are vacant.
    spare: Vec<PeerId>,
    /// The peers whose wire-up or closing has steps left.
    pub(super) unsettled: Vec<PeerId>,
    /// The lost peers that are not forgotten yet.
    pub(super) lost: Vec<PeerId>,
    /// How many peers have been lost so far.
    pub(super) losses: u64,
}

#[cold]
fn unknown_peer() -> Error {
    Error::invalid(
        "the endpoint is not one of this worker's, or its peer is gone and it was closed",
    )
}

impl<R: Row> PeerTable<R> {
    /// Gives `None` for an unused peer too.
    #[inline(always)]
    pub fn get(&self, id: PeerId) -> Option<&R> {
        self.rows.get(id.index()).filter(|row| row.endpoint().id == Some(id))
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: PeerId) -> Option<&mut R> {
        self.rows.get_mut(id.index()).filter(|row| row.endpoint().id == Some(id))
    }

    /// Fails for an id that this table never gave, or has forgotten. An unused peer has no endpoint.
    #[inline(always)]
    pub fn endpoint(&self, id: PeerId) -> Result<Option<&Endpoint>> {
        match self.get(id) {
            Some(row) => Ok(Some(row.endpoint())),
            None => self.check_unused(id).map(|()| None),
        }
    }

    #[cold]
    fn check_unused(&self, id: PeerId) -> Result<()> {
        self.unused.get(id).map(drop).ok_or_else(unknown_peer)
    }

    /// Fails with the reason why a peer is of no more use, if there is one.
    pub fn status(&self, id: PeerId) -> Result<()> {
        match self.endpoint(id)? {
            Some(endpoint) => endpoint.status(),
            None => self.unused_loss.clone().map_or(Ok(()), Err),
        }
    }

    pub fn identity(&self, id: PeerId) -> Option<Identity> {
        let of_row = self.get(id).map(|row| row.endpoint().details.address.identity);
        of_row.or_else(|| Some(self.unused.address(id)?.identity))
    }

    pub fn worker_id(&self, id: PeerId) -> Result<WorkerId> {
        self.identity(id).map(|identity| identity.id).ok_or_else(unknown_peer)
    }

    /// Returns a peer's row, which it makes for an unused peer.
    pub fn make_row(&mut self, id: PeerId) -> Result<&mut R> {
        if let Some((record, address)) = self.unused.remove(id) {
            let state = self.unused_loss.clone().map_or(State::Idle, State::Lost);
            let endpoint = self.occupy(id, address.identity.id, address);
            endpoint.state = state;
            endpoint.holders = record.holders;
            endpoint.was_released = record.was_released;
        }
        self.get_mut(id).ok_or_else(unknown_peer)
    }

    /// Makes all unused peers lost at once, without a row for each.
    pub fn lose_unused(&mut self, cause: Error) {
        self.unused_loss = Some(cause);
    }

    /// Lists the peers that have rows.
    pub fn ids(&self) -> Vec<PeerId> {
        self.rows.iter().filter_map(|row| row.endpoint().id).collect()
    }

    /// Whether a peer needs no connecting, and has not been lost.
    #[inline(always)]
    pub fn is_open(&self, id: PeerId) -> bool {
        self.get(id)
            .is_some_and(|row| !matches!(row.endpoint().state, State::Idle | State::Lost(_)))
    }

    pub fn is_alive(&self, id: PeerId) -> bool {
        match self.get(id) {
            Some(row) => row.endpoint().loss().is_none(),
            None => self.unused.get(id).is_some() && self.unused_loss.is_none(),
        }
    }

    /// Counts one more holder of an id, which keeps a lost peer from being forgotten.
    pub fn hold(&mut self, id: PeerId) {
        match self.unused.get_mut(id) {
            Some(record) => record.holders += 1,
            None => self[id].endpoint_mut().holders += 1,
        }
    }

    #[cfg(test)]
    pub fn is_held(&self, id: PeerId) -> bool {
        self.unused.get(id).map_or_else(|| self[id].endpoint().is_held(), |it| it.holders > 0)
    }

    pub fn release(&mut self, id: PeerId) -> Result<()> {
        let (holders, was_released) = match self.unused.get_mut(id) {
            Some(record) => (&mut record.holders, &mut record.was_released),
            None => {
                let endpoint = self.get_mut(id).ok_or_else(unknown_peer)?.endpoint_mut();
                (&mut endpoint.holders, &mut endpoint.was_released)
            }
        };
        *was_released = true;
        *holders = holders.checked_sub(1).ok_or_else(|| {
            Error::invalid("the endpoint was closed more often than it was opened")
        })?;
        Ok(())
    }

    pub fn losses(&self) -> u64 {
        self.losses
    }

    pub fn has_lost_peers(&self) -> bool {
        !self.lost.is_empty()
    }

    /// Whether no peer's wire-up or closing has steps left.
    pub fn is_settled(&self) -> bool {
        self.unsettled.is_empty()
    }

    /// Forgets the lost peers that nobody holds and that are not `needed`, and returns their rows.
    /// Their ids are never valid again.
    pub fn forget_lost(&mut self, needed: impl Fn(PeerId, &R) -> bool) -> Vec<R> {
        let is_kept = |&id: &PeerId| self[id].endpoint().is_held() || needed(id, &self[id]);
        let (kept, forgotten): (_, Vec<_>) = self.lost.iter().copied().partition(is_kept);
        self.lost = kept;
        forgotten.into_iter().map(|id| self.remove(id)).collect()
    }

    /// Finds only a peer that has a row.
    pub(super) fn find(&self, name: &WorkerId) -> Option<PeerId> {
        self.ids.get(name).copied()
    }

    /// Whether any peer has this name, used or not.
    pub(super) fn is_taken(&self, name: &WorkerId) -> bool {
        self.find(name).or_else(|| self.unused.find(name)).is_some()
    }

    /// Returns the id of the unused peer at this address, and adds it if it is new. It declines where
    /// the peer has a row, could have a vacant one, or is known by another address.
    pub(super) fn insert_unused(&mut self, address: &Address) -> Option<PeerId> {
        if let Some(id) = self.unused.find(&address.identity.id) {
            return (self.unused.address(id)? == *address).then_some(id);
        } else if self.find(&address.identity.id).is_some() || !self.spare.is_empty() {
            return None;
        }
        let id = self.new_id();
        self.unused.insert(id.index(), address);
        Some(id)
    }

    fn new_id(&mut self) -> PeerId {
        self.indices += 1;
        PeerId::first(self.indices - 1)
    }

    /// Returns the id that goes with a worker's id or an alias, and makes a row if there is none.
    pub(super) fn insert(&mut self, name: WorkerId, address: Address) -> PeerId {
        if let Some(id) = self.find(&name) {
            return id;
        } else if let Some(id) = self.unused.find(&name) {
            self.make_row(id).expect("the peer was just found");
            return id;
        }
        let id = self.spare.pop().unwrap_or_else(|| self.new_id());
        self.occupy(id, name, address);
        id
    }

    fn occupy(&mut self, id: PeerId, name: WorkerId, address: Address) -> &mut Endpoint {
        if self.rows.get(id.index()).is_none() {
            self.rows.insert(id.index(), Box::default());
        }
        self.ids.insert(name, id);
        let endpoint = self[id].endpoint_mut();
        endpoint.id = Some(id);
        endpoint.details.name = name;
        endpoint.details.address = address;
        endpoint
    }

    pub(super) fn remove(&mut self, id: PeerId) -> R {
        let row = std::mem::take(&mut self[id]);
        self.ids.remove(&row.endpoint().details.name);
        self.unsettled.retain(|&other| other != id);
        self.spare.push(id.successor());
        row
    }

    /// Has the peer's wire-up or closing looked at after the next poll.
    pub(super) fn unsettle(&mut self, id: PeerId) {
        if !std::mem::replace(&mut self[id].endpoint_mut().details.is_listed, true) {
            self.unsettled.push(id);
        }
    }
}

impl<R> std::ops::Index<PeerId> for PeerTable<R> {
    type Output = R;

    #[inline(always)]
    fn index(&self, id: PeerId) -> &R {
        self.rows.get(id.index()).expect("the peer has a row")
    }
}

impl<R> std::ops::IndexMut<PeerId> for PeerTable<R> {
    #[inline(always)]
    fn index_mut(&mut self, id: PeerId) -> &mut R {
        self.rows.get_mut(id.index()).expect("the peer has a row")
    }
}
