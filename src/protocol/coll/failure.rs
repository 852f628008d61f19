//! The failure of a group, which is for good.
//!
//! A lost member fails a group only once another waits for it, since a member may end as soon as its
//! own part is over. The member that finds a failure tells all the others. Each of those tells a few
//! more, in case the first one ends before its messages have left.

use super::group::Collectives;
use crate::base::{Error, ErrorKind, Handle, Key, Outcome, Slice};
use crate::endpoint::Platform;
use crate::protocol::completion::Completions;
use crate::protocol::engine::Engine;
use crate::wire::group::{Context, Failure, MessageHeader, Reason};

/// A worker remembers so many failed groups, since a peer could name any number.
const MOST_FAILURES: usize = 1 << 16;

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Fails a group because a connection to a member, or a message, has failed.
    #[cold]
    pub(super) fn fail_for(&mut self, id: Handle, rank: u32, why: &Error) {
        let own = self.coll.groups[id].rank as u32;
        match why.kind() {
            ErrorKind::Resource => {
                self.fail_group(id, Failure { reason: Reason::Resource, culprit: own }, true)
            }
            // That member has had word of a failure, and has passed it on.
            ErrorKind::Rejected => {
                self.fail_group(id, Failure { reason: Reason::Lost, culprit: own }, false)
            }
            _ => self.fail_group(id, Failure { reason: Reason::Lost, culprit: rank }, true),
        }
    }

    /// Takes another member's word of a failure.
    #[cold]
    pub(super) fn take_failure(&mut self, header: &MessageHeader) {
        let failure = Failure::from_numbers(header.failure, header.culprit.get());
        match self.coll.by_context.get(&header.context) {
            Some(&id) => self.fail_group(id, failure, false),
            None => self.reject_messages(header.context, failure),
        }
    }

    fn reject_messages(&mut self, context: Context, failure: Failure) {
        let Collectives { failures, failed_in_order, by_context, .. } = &mut self.coll;
        failures.entry(context).or_insert_with(|| {
            failed_in_order.push_back(context);
            failure
        });
        if failed_in_order.len() > MOST_FAILURES {
            // A group that is still here must go on rejecting its messages.
            match failed_in_order.pop_front().expect("it is not empty") {
                oldest if by_context.contains_key(&oldest) => failed_in_order.push_back(oldest),
                oldest => drop(failures.remove(&oldest)),
            }
        }
        let senders = self.coll.inbox.range((context, 0)..=(context, u32::MAX));
        for sender in senders.map(|(&key, _)| key).collect::<Vec<_>>() {
            for message in self.coll.inbox.remove(&sender).into_iter().flatten() {
                let _ = self.reject(message, 0);
            }
        }
    }

    /// `is_first` says that this member has found the failure by itself.
    #[cold]
    pub(super) fn fail_group(&mut self, id: Handle, failure: Failure, is_first: bool) {
        let group = &mut self.coll.groups[id];
        if group.failure.is_some() {
            return;
        }
        group.failure = Some(failure);
        group.is_on_one_host = false;
        group.shared.iter().for_each(|shared| shared.state.mark_failed(failure));
        let (context, rank, size) = (group.context, group.rank, group.members.len());
        // A send that waits for its receiver ends only once that knows of the failure.
        let mut told = std::mem::take(&mut group.recipients);
        let is_told =
            |distance: &usize| is_first || distance.is_power_of_two() || size - distance == 1;
        told.extend((1..size).filter(is_told).map(|distance| ((rank + distance) % size) as u32));
        told.sort_unstable();
        told.dedup();
        self.reject_messages(context, failure);
        let was_running = std::mem::replace(&mut self.coll.is_running, true);
        for to in told {
            let _ = self.send_message(id, to, Some(failure), Slice::EMPTY, |_, _, _| ());
        }
        self.coll.is_running = was_running;
    }

    /// Returns the error of a failed group's collectives, and keeps it for whoever asks for the cause.
    #[cold]
    pub(super) fn explain_failure(
        &mut self,
        id: Handle,
        Failure { reason, culprit }: Failure,
    ) -> Error {
        let group = &self.coll.groups[id];
        let is_own = culprit as usize == group.rank;
        let peer = *group.members.get(culprit as usize).unwrap_or(&group.members[group.rank]);
        let error = match reason {
            Reason::Lost if is_own => {
                Error::new(ErrorKind::PeerLost, "another member has found the group broken")
            }
            Reason::Lost => {
                let cause = self.peer_status(peer).err();
                let cause =
                    cause.map_or("another member cannot reach it".into(), |it| it.to_string());
                Error::new(
                    ErrorKind::PeerLost,
                    format_args!("member {culprit} of the group is lost: {cause}"),
                )
            }
            Reason::Mismatch => Error::invalid(format_args!(
                "member {culprit} of the group has started another collective than some other member, or one of another length"
            )),
            Reason::Resource => Error::new(
                ErrorKind::Resource,
                format_args!("member {culprit} of the group has run out of memory or descriptors"),
            ),
        };
        let own = self.coll.groups[id].members[self.coll.groups[id].rank];
        self.state.completions.note_error(own, error.clone());
        error
    }

    /// Completes a failed group's collectives, once no message uses their memory. Returns whether it did.
    #[cold]
    pub(super) fn fail_queued(&mut self, id: Handle) -> bool {
        let group = &self.coll.groups[id];
        let Some(failure) = group.failure.filter(|_| group.transfers == 0) else { return false };
        let kind = self.explain_failure(id, failure).kind();
        self.complete_queued(id, kind);
        true
    }

    fn complete_queued(&mut self, id: Handle, kind: ErrorKind) {
        let group = &mut self.coll.groups[id];
        group.steps.clear();
        group.receives.clear();
        let own = Some(group.members[group.rank]);
        let outcome = Outcome { key: Key::default(), peer: own, length: 0, error: Some(kind) };
        for queued in group.queue.drain(..) {
            drop(queued.collective);
            self.state.completions.complete(queued.token, outcome);
        }
    }

    /// Leaves every group of a worker that is being destroyed, before it takes all its peers for lost.
    /// The collectives that are pending stay so until [`Self::cancel_collectives`].
    pub(in crate::protocol) fn leave_groups(&mut self) {
        for id in self.coll.by_context.values().copied().collect::<Vec<_>>() {
            let group = &mut self.coll.groups[id];
            let failure = *group
                .failure
                .get_or_insert(Failure { reason: Reason::Lost, culprit: group.rank as u32 });
            group.is_on_one_host = false;
            if group.queue.is_empty() {
                self.remove_group(id);
            } else if let Some(shared) = group.shared.take() {
                shared.state.mark_failed(failure);
                shared.leave(|_| false);
            }
        }
    }

    /// Cancels the collectives of such a worker, once all its messages have ended.
    pub(in crate::protocol) fn cancel_collectives(&mut self) {
        for id in std::mem::take(&mut self.coll.active) {
            self.complete_queued(id, ErrorKind::Cancelled);
            self.remove_group(id);
        }
    }
}
