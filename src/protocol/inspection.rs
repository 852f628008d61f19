//! Lists what an engine has pending, for `tagwire status` and the proof of a deadlock.

use super::coll::ListedGroup;
use super::completion::Completions;
use super::engine::Engine;
use super::listed::{Listed, Role};
use super::sends::Stage;
use crate::base::{Envelope, Error, PeerId};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use siphasher::sip::SipHasher13;
use std::hash::{Hash, Hasher};

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Gives all but the collectives.
    pub fn list_operations(&self) -> impl Iterator<Item = Listed<C::Token>> {
        let state = &self.state;
        let sends = state.sends.queue().iter().filter_map(|(_, send)| {
            let role = match send.stage {
                _ if send.header.is_some() => Role::ActiveMessage,
                Stage::AwaitsAnswer => Role::Offered,
                _ => Role::Sending,
            };
            let message = Envelope::new(send.key, send.peer, send.source.buffer.length());
            Listed::of(role, message, send.completion())
        });
        (state.rendezvous.list().chain(sends))
            .chain(state.streams.list())
            .chain(state.origin.list())
            .chain(state.tags.list())
    }

    pub fn list_groups(&self) -> impl Iterator<Item = ListedGroup<'_, C::Token>> {
        self.coll.list()
    }

    /// Gives the peers that were lost and are not forgotten, with the cause.
    pub fn list_losses(&self) -> impl Iterator<Item = (PeerId, &Error)> {
        let peers = &self.state.peers;
        peers.ids().into_iter().filter_map(|id| Some((id, peers[id].endpoint.loss()?)))
    }

    pub fn has_sends_or_collectives(&self) -> bool {
        self.state.sends.queue().len() + self.coll.active_count() > 0
    }

    /// Whether nothing will happen here until a peer sends more, and all that was sent has arrived.
    pub fn is_quiescent(&mut self) -> bool {
        let state = &self.state;
        let is_offered = |stage: &Stage| matches!(stage, Stage::AwaitsAnswer);
        state.peers.busy().is_empty()
            && state.peers.is_settled()
            && state.arrivals.is_empty()
            && state.sends.queue().iter().all(|(_, send)| is_offered(&send.stage))
            && state.rendezvous.is_empty()
            && state.origin.is_quiescent()
            && !state.tags.has_assemblies()
            && !self.has_async_transfers()
            && !self.has_deferred()
            && !self.has_active()
            && self.transports.is_drained(None)
    }

    /// Returns a number that changes with `wait`, when a message starts, is queued or is matched from a
    /// queue, and when a collective gets further. It takes time for each peer and group.
    pub fn fingerprint(&self, wait: u64) -> u64 {
        let (mut hasher, sends) = (SipHasher13::new(), self.state.sends.queue());
        let short_messages = self.counters().traffic.short_messages.count;
        (wait, short_messages, sends.next_order(), sends.len()).hash(&mut hasher);
        self.state.tags.positions().hash(&mut hasher);
        self.coll.hash_positions(&mut hasher);
        hasher.finish()
    }
}
