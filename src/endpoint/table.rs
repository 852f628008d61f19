//! The peer table: one row for each worker that this one knows.

use super::state::{Endpoint, State};
use crate::base::{Error, PeerId, Result};
use crate::wire::address::{Address, WorkerId};
use std::collections::BTreeMap;

/// A row of the table: the peer's endpoint, and beside it whatever the protocols keep for the peer.
pub trait Row: Default {
    fn endpoint(&self) -> &Endpoint;
    fn endpoint_mut(&mut self) -> &mut Endpoint;
}

#[derive(Default)]
pub struct PeerTable<R> {
    rows: Vec<R>,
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
    #[inline(always)]
    pub fn get(&self, id: PeerId) -> Option<&R> {
        self.rows.get(id.index()).filter(|row| row.endpoint().id == Some(id))
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: PeerId) -> Option<&mut R> {
        self.rows.get_mut(id.index()).filter(|row| row.endpoint().id == Some(id))
    }

    /// Fails for an id that this table never gave, or has forgotten.
    pub fn endpoint(&self, id: PeerId) -> Result<&Endpoint> {
        self.get(id).map(R::endpoint).ok_or_else(unknown_peer)
    }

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
        self.get(id).is_some_and(|row| row.endpoint().loss().is_none())
    }

    /// Counts one more holder of an id, which keeps a lost peer from being forgotten.
    pub fn hold(&mut self, id: PeerId) {
        self[id].endpoint_mut().holders += 1;
    }

    pub fn release(&mut self, id: PeerId) -> Result<()> {
        let endpoint = self.get_mut(id).ok_or_else(unknown_peer)?.endpoint_mut();
        endpoint.was_released = true;
        endpoint.holders = endpoint.holders.checked_sub(1).ok_or_else(|| {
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

    pub(super) fn find(&self, name: &WorkerId) -> Option<PeerId> {
        self.ids.get(name).copied()
    }

    /// Returns the id that goes with a worker's id or an alias, and makes a row if there is none.
    pub(super) fn insert(&mut self, name: WorkerId, address: Address) -> PeerId {
        if let Some(id) = self.find(&name) {
            return id;
        }
        let id = self.spare.pop().unwrap_or_else(|| {
            self.rows.push(R::default());
            PeerId::first(self.rows.len() - 1)
        });
        self.ids.insert(name, id);
        let endpoint = self[id].endpoint_mut();
        endpoint.id = Some(id);
        endpoint.details.name = name;
        endpoint.details.address = address;
        id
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
        &self.rows[id.index()]
    }
}

impl<R> std::ops::IndexMut<PeerId> for PeerTable<R> {
    #[inline(always)]
    fn index_mut(&mut self, id: PeerId) -> &mut R {
        &mut self.rows[id.index()]
    }
}
