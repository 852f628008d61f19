//! What becomes of operations when an endpoint or its service is lost.

use super::queue::Entry;
use super::remote::Remote;
use super::state::PeerState;
use crate::base::{Error, ErrorKind, Handle, PeerId};
use crate::endpoint::Platform;
use crate::protocol::{Completions, Engine, State};
use std::mem::take;

impl<B, R, C: Completions> State<B, R, C> {
    /// Fails what goes to a lost peer, be it an endpoint or a service. Returns what its row keeps.
    pub(in crate::protocol) fn lose_rma(&mut self, peer: PeerId, cause: &Error) -> PeerState {
        let Some(id) = self.peers[peer].rma.queue else { return PeerState::default() };
        self.name_paths_by_services();
        self.fail_remotes(|remote| remote.endpoint == peer, cause);
        match self.origin.queues.get(id) {
            Some(queue) if queue.service == peer => self.lose_service(id, cause),
            Some(_) => self.lose_endpoint(id, peer, cause),
            None => {}
        }
        PeerState { service: None, ..take(&mut self.peers[peer].rma) }
    }

    /// An endpoint that gets only one-sided traffic is never connected, since that goes to its
    /// service. This gives each such endpoint the name of its service's path, for the summary.
    pub(in crate::protocol) fn name_paths_by_services(&mut self) {
        let peers = &mut self.peers;
        for id in peers.ids() {
            let service = peers[id].rma.service.and_then(|service| peers.get(service));
            if let Some(name) = service.and_then(|it| it.endpoint.last_path_name()) {
                peers[id].endpoint.name_missing_path(name);
            }
        }
    }

    fn fail_remotes(&mut self, wanted: impl Fn(&Remote<R>) -> bool, cause: &Error) {
        let remotes = self.origin.remotes.values_mut().filter(|remote| wanted(remote));
        remotes.for_each(|remote| remote.fail(cause.clone()));
    }

    fn lose_service(&mut self, id: Handle, cause: &Error) {
        self.fail_remotes(|remote| remote.queue == id, cause);
        let (queue, error) = (&mut self.origin.queues[id], cause.kind());
        if queue.done < queue.sent {
            queue.failure.get_or_insert(error);
        }
        queue.done = queue.sent;
        queue.is_lost = true;
        if let Some(endpoint) = self.peers.get_mut(queue.endpoint) {
            endpoint.rma.last_error = Some(cause.clone());
        }
        let waiting = take(&mut queue.waiting);
        let awaited = take(&mut queue.awaited).into_iter().map(|awaited| awaited.operation);
        for operation in awaited.chain(take(&mut queue.outstanding)) {
            self.release_operation(id, operation, Some(error));
        }
        for entry in waiting {
            match entry {
                Entry::Operation(operation) => self.release_operation(id, operation, Some(error)),
                other => drop(self.origin.try_pass(id, other)),
            }
        }
        self.complete_flushes(id);
    }

    /// Has the service cut off if nothing needs it any more. One that is in use reports its own
    /// end, after its last answers.
    fn lose_endpoint(&mut self, id: Handle, endpoint: PeerId, cause: &Error) {
        let (peers, queue) = (&mut self.peers, &mut self.origin.queues[id]);
        let service = queue.service;
        let is_user = |other: PeerId| {
            ![endpoint, service].contains(&other)
                && peers[other].rma.queue == Some(id)
                && peers.is_alive(other)
        };
        let is_in_use = peers.is_open(service) && (queue.sent > 0 || queue.has_work());
        let is_cut_short = !queue.is_idle() && cause.kind() == ErrorKind::Closed;
        if queue.is_lost || is_in_use && !is_cut_short || peers.ids().into_iter().any(is_user) {
            return;
        }
        // Even an unused service may have connected by itself, so only its transport may end it.
        queue.closure = Some(cause.clone());
        peers.enlist(service);
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Returns why a peer is to be cut off, if it is a service that no endpoint needs any more.
    pub(in crate::protocol) fn closure(&self, peer: PeerId) -> Option<Error> {
        let queue = self.state.origin.queue_of(&self.state.peers[peer].rma)?;
        queue.closure.clone().filter(|_| queue.service == peer)
    }
}
