//! Opens and closes packed rkeys.

use super::queue::{Entry, OrderingQueue};
use super::remote::{Remote, RemoteId, RemoteInfo};
use crate::base::{Error, Handle, PeerId, Queue, Result, Rights};
use crate::endpoint::Platform;
use crate::protocol::{Completions, Engine};
use crate::wire::packed_rkey::PackedRkey;

#[cold]
fn unknown_remote() -> Error {
    Error::invalid("the remote region is not one of this worker's, or it was closed")
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Numbers the remotes from here on, so that another engine's ids are refused.
    pub fn start_remotes_at(&mut self, number: u32) {
        self.state.origin.remotes = Queue::starting_at(number.into());
    }

    /// `own` is the memory if the region is this worker's, and then `service` is the endpoint.
    pub fn open_remote(
        &mut self,
        endpoint: PeerId,
        service: PeerId,
        packed: &PackedRkey,
        own: Option<P::Region>,
    ) -> Result<RemoteId> {
        self.state.peers.make_row(service)?.endpoint.status()?;
        self.state.peers.make_row(endpoint)?;
        self.closure(service).map_or(Ok(()), Err)?;
        let queue = self.queue_for(endpoint, service, own.is_some())?;
        let mut remote = Remote::new(packed, endpoint, queue);
        if own.is_some() {
            remote.attach(own);
        }
        Ok(RemoteId(self.state.origin.remotes.push(remote)))
    }

    /// Finds or makes the ordering queue that an endpoint shares with its service.
    fn queue_for(&mut self, endpoint: PeerId, service: PeerId, is_own: bool) -> Result<Handle> {
        let (peers, queues) = (&mut self.state.peers, &mut self.state.origin.queues);
        if let Some(id) = peers[endpoint].rma.queue.filter(|_| !is_own)
            && let Some(queue) = queues.get_mut(id)
        {
            if ![service, endpoint].contains(&queue.service) {
                let message = "the key has another owner than the endpoint's other keys";
                return Err(Error::invalid(message));
            }
            // A worker's own regions share one queue, though only those on a GPU need its service.
            if queue.service == endpoint && peers[service].rma.queue.is_none() {
                queue.service = service;
                peers.enlist(service).rma.queue = Some(id);
            }
        }
        let new = || queues.push(OrderingQueue::new(service));
        let id = *peers[service].rma.queue.get_or_insert_with(new);
        peers[endpoint].rma.queue = Some(id);
        peers[endpoint].rma.service = Some(service);
        queues[id].endpoint = endpoint;
        Ok(id)
    }

    /// The operations that have started on the remote go on.
    pub fn close_remote(&mut self, id: RemoteId) -> Result<()> {
        let origin = &mut self.state.origin;
        let remote = origin.remotes.get_mut(id.0).ok_or_else(unknown_remote)?;
        match origin.queues.get_mut(remote.queue).filter(|queue| queue.has_work()) {
            Some(queue) => {
                remote.fail(unknown_remote());
                queue.waiting.push_back(Entry::Close(id.0));
            }
            None => drop(origin.remotes.take(id.0)),
        }
        Ok(())
    }

    pub fn remote_info(&mut self, id: RemoteId) -> Result<RemoteInfo> {
        Ok(self.state.origin.remotes.get(id.0).ok_or_else(unknown_remote)?.info)
    }

    /// Returns the remote, if an operation that needs these rights may start on it.
    #[inline(always)]
    pub(super) fn usable(&self, id: RemoteId, needed: Rights) -> Result<&Remote<P::Region>> {
        let remote = self.state.origin.remotes.get(id.0).ok_or_else(unknown_remote)?;
        remote.check(needed)?;
        Ok(remote)
    }

    /// Returns `None` until the target has said whether the memory can be mapped, which
    /// [`Self::attach`] asks it.
    pub fn mapping(&mut self, id: RemoteId) -> Result<Option<Option<&P::Region>>> {
        let remote = self.usable(id, Rights::NONE)?;
        Ok(remote.is_attached().then_some(remote.mapped.as_ref()))
    }
}
