//! Gives each worker that this one knows a peer id, and remembers which transport has it.

use crate::base::PeerId;
use crate::wire::address::{Address, Identity, WorkerId};
use crate::wire::call::other_alias;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Undecided,
    /// A listener has been called, and has not replied.
    Calling,
    Local,
    Network,
    /// It was reported lost, and cannot connect again until it is forgotten.
    Ended,
}

pub struct Entry {
    /// Of a peer that made contact first, only what its handshake told.
    pub address: Address,
    pub route: Route,
    /// The name of the path that it last had.
    pub path: &'static str,
    /// Its worker's id, or the alias of a connection through a listener.
    name: WorkerId,
}

impl Entry {
    /// What the peer calls this connection if it came through a listener, or else zeros.
    pub fn other_alias(&self) -> WorkerId {
        if self.name == self.address.identity.id { [0; 16] } else { other_alias(self.name) }
    }
}

#[derive(Default)]
pub struct Directory {
    entries: Vec<Entry>,
    ids: BTreeMap<WorkerId, PeerId>,
    /// Ids ready for use, whose indices are vacant.
    spare: Vec<PeerId>,
}

impl Directory {
    pub fn find(&self, worker: &WorkerId) -> Option<PeerId> {
        self.ids.get(worker).copied()
    }

    /// The worker's id, which is new only if it had none.
    pub fn add(&mut self, address: Address) -> PeerId {
        self.add_as(address.identity.id, address)
    }

    pub fn add_as(&mut self, name: WorkerId, address: Address) -> PeerId {
        *self.ids.entry(name).or_insert_with(|| {
            let entry = Entry { address, route: Route::Undecided, path: "none", name };
            match self.spare.pop() {
                Some(id) => {
                    self.entries[id.index()] = entry;
                    id
                }
                None => {
                    self.entries.push(entry);
                    PeerId::first(self.entries.len() - 1)
                }
            }
        })
    }

    /// The id of a worker that connected by `route`, unless it has another or has ended.
    pub fn admit(&mut self, address: Address, route: Route) -> Option<PeerId> {
        let id = self.add(address);
        [Route::Undecided, route].contains(&self[id].route).then(|| {
            self[id].route = route;
            id
        })
    }

    /// Like [`Self::admit`], for the shared memory of a connection that came through a listener.
    pub fn admit_alias(&mut self, alias: &WorkerId, identity: Identity) -> Option<PeerId> {
        let id = self
            .find(alias)
            .filter(|&id| [Route::Calling, Route::Local].contains(&self[id].route))?;
        (self[id].route, self[id].address.identity) = (Route::Local, identity);
        Some(id)
    }

    pub fn remove(&mut self, id: PeerId) {
        self.ids.remove(&self.entries[id.index()].name);
        self.spare.push(id.successor());
    }
}

impl std::ops::Index<PeerId> for Directory {
    type Output = Entry;

    fn index(&self, id: PeerId) -> &Entry {
        &self.entries[id.index()]
    }
}

impl std::ops::IndexMut<PeerId> for Directory {
    fn index_mut(&mut self, id: PeerId) -> &mut Entry {
        &mut self.entries[id.index()]
    }
}
