//! Making and destroying a group, and starting a collective on it.

use super::collective::Collective;
use super::group::{Group, GroupId, Queued, Stage};
use super::hierarchy::takes_whole_host;
use super::outline::Outline;
use super::rounds::Advance;
use super::segment::Shared;
use super::short;
use super::step::Step;
use super::team::Cursor;
use crate::base::{Error, Handle, Key, Outcome, PeerId, Result};
use crate::endpoint::Platform;
use crate::protocol::completion::{Completions, OperationId, Started};
use crate::protocol::engine::Engine;
use crate::transport::Segment;
use siphasher::sip128::{Hasher128, SipHasher13};
use std::collections::VecDeque;
use std::hash::Hasher;

#[cold]
fn unknown_group() -> Error {
    Error::invalid("the group is not one of this worker's, or was destroyed")
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Makes a group whose ranks are the indices of `members`, and holds those. It sends nothing.
    pub fn create_group(&mut self, members: &[PeerId], id: Key) -> Result<GroupId> {
        if u32::try_from(members.len()).is_err() {
            return Err(Error::invalid("a group has fewer than 2^32 members"));
        }
        let (mut hasher, mut workers) = (SipHasher13::new_with_keys(id.high, id.low), Vec::new());
        for &member in members {
            let worker = self.worker_id(member)?;
            if self.is_requesting(member) {
                return Err(Error::invalid("a member's server has not accepted this worker yet"));
            }
            hasher.write(&worker);
            workers.push(worker);
        }
        let (context, own) = (hasher.finish128().as_bytes(), self.transports.address().identity.id);
        let rank = (workers.iter().position(|&worker| worker == own))
            .ok_or_else(|| Error::invalid("the worker is not among the group's members"))?;
        workers.sort_unstable();
        if workers.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(Error::invalid("a worker is among the group's members twice"));
        } else if self.coll.by_context.contains_key(&context) {
            return Err(Error::invalid("another group with these members has the same id"));
        }
        members.iter().for_each(|&member| self.state.peers.hold(member));
        let handle = self.coll.groups.push(Box::new(Group {
            id,
            context,
            members: members.into(),
            rank,
            stage: Stage::Apart(0),
            shared: None,
            is_on_one_host: false,
            has_tree: false,
            started: 0,
            queue: VecDeque::new(),
            steps: VecDeque::new(),
            receives: Vec::new(),
            transfers: 0,
            recipients: Vec::new(),
            is_truncated: false,
            is_blocked: false,
            unwatched_since: None,
            failure: self.coll.failures.get(&context).copied(),
            resident_bytes: 0,
            is_destroyed: false,
        }));
        self.coll.by_context.insert(context, handle);
        Ok(GroupId(handle))
    }

    /// Returns this worker's rank in a group, and the group's size.
    #[inline(always)]
    pub fn group_rank(&self, id: GroupId) -> Result<(usize, usize)> {
        let group = self.coll.groups.get(id.0).filter(|group| !group.is_destroyed);
        group.map(|group| (group.rank, group.members.len())).ok_or_else(unknown_group)
    }

    /// Gives up a group's id. Its pending collectives go on.
    pub fn destroy_group(&mut self, id: GroupId) -> Result<()> {
        self.group_rank(id)?;
        self.coll.groups[id.0].is_destroyed = true;
        if self.coll.groups[id.0].queue.is_empty() {
            self.remove_group(id.0);
        }
        Ok(())
    }

    pub(super) fn remove_group(&mut self, id: Handle) {
        let Group { context, members, stage, shared, resident_bytes, .. } =
            *self.coll.groups.remove(id.slot());
        self.coll.by_context.remove(&context);
        if resident_bytes > 0 {
            self.coll.resident.retain(|&other| other != id);
            self.coll.resident_bytes -= resident_bytes;
        }
        match (shared, stage) {
            (Some(shared), _) => {
                shared.leave(|rank| !self.state.peers.is_alive(members[rank as usize]))
            }
            (_, Stage::Mapping(mapping)) => mapping.segment.iter().for_each(Segment::discard),
            _ => {}
        }
        members.iter().for_each(|&member| _ = self.state.peers.release(member));
    }

    /// Starts a short collective on an idle group's host, and declines any other. It looks for the other
    /// members' slots again for as long as `pause` returns true, and then leaves the collective pending.
    #[inline(always)]
    pub fn try_start_short(
        &mut self,
        GroupId(id): GroupId,
        collective: &Collective,
        token: C::Token,
        mut pause: impl FnMut() -> bool,
    ) -> Option<Result<Started>> {
        let may_pause = !self.is_busy();
        let group = &mut **self.coll.groups.get_mut(id)?;
        let is_idle = group.is_on_one_host && group.queue.is_empty();
        let Shared { teams, state, .. } = group.shared.as_mut().filter(|_| is_idle)?;
        let slots = &mut teams.first_mut()?.slots;
        let touched = slots.touched;
        let has_begun = short::is_short(collective, slots)
            && takes_whole_host(collective, group.has_tree)
            && collective.check(slots.me, slots.size).is_ok()
            && short::write(collective, slots);
        if !has_begun {
            return None;
        }
        // A member that sleeps must be woken first, and new memory must be counted.
        let (is_plain, mut next) = (!slots.has_sleepers() && slots.touched == touched, 0);
        group.is_blocked = false;
        group.started += 1;
        while is_plain && !short::has_arrived(collective, slots, &mut next) {
            if !(may_pause && pause()) {
                group.is_blocked = true;
                break;
            }
        }
        let is_done = is_plain
            && !group.is_blocked
            && state.failure().is_none()
            && short::read(collective, slots);
        let own = group.members[slots.me];
        if slots.has_sleepers() {
            self.wake_sleepers(id, 0);
        }
        Some(match is_done {
            true => Ok(Started::Done(Outcome {
                key: Key::default(),
                peer: Some(own),
                length: 0,
                error: None,
            })),
            false => self.enqueue(id, collective.clone_even(), Some(Cursor::short()), token),
        })
    }

    /// Starts a collective. If it is one step on an idle group's team, that runs here, and looks for
    /// the other members' slots up to `spins` times more before it is left pending.
    #[inline(always)]
    pub fn start_collective(
        &mut self,
        id: GroupId,
        collective: Collective,
        token: C::Token,
        mut spins: u32,
    ) -> Result<Started> {
        let (rank, size) = self.group_rank(id)?;
        collective.check(rank, size)?;
        let group = &mut self.coll.groups[id.0];
        group.started += 1;
        if !(group.is_on_one_host
            && group.queue.is_empty()
            && takes_whole_host(&collective, group.has_tree)
            && !collective.overwrites_blocks(rank, size))
        {
            return self.enqueue(id.0, collective, None, token);
        }
        let mut cursor = Cursor::default();
        loop {
            match self.advance_on_team(id.0, 0, &collective, &mut cursor) {
                Some(Advance::Done) => {
                    let group = &mut self.coll.groups[id.0];
                    group.is_truncated = cursor.is_truncated;
                    return Ok(Started::Done(self.take_outcome(id.0)));
                }
                Some(Advance::Blocked) if self.spin(id.0, &mut spins) => {}
                _ => return self.enqueue(id.0, collective, Some(cursor), token),
            }
        }
    }

    /// Returns whether the host's team became ready before the spins were spent.
    #[inline(always)]
    fn spin(&self, id: Handle, spins: &mut u32) -> bool {
        let Some(shared) = &self.coll.groups[id].shared else { return false };
        while *spins > 0 {
            if shared.teams[0].slots.is_ready() {
                return true;
            }
            std::hint::spin_loop();
            *spins -= 1;
        }
        false
    }

    /// Leaves a collective pending. It has a cursor if it has begun on the host's team.
    #[inline(never)]
    fn enqueue(
        &mut self,
        id: Handle,
        collective: Collective,
        cursor: Option<Cursor>,
        token: C::Token,
    ) -> Result<Started> {
        let group = &mut self.coll.groups[id];
        let is_first = group.queue.is_empty();
        if let Some(failure) = group.failure.filter(|_| is_first) {
            return Err(self.explain_failure(id, failure));
        }
        let (has_begun, outline) = (cursor.is_some(), Outline::of(&collective));
        if let Some(cursor) = cursor {
            group.steps.push_back(Step::OnTeam { team: 0, collective, cursor });
            group.queue.push_back(Queued { collective: None, outline, token });
        } else {
            group.queue.push_back(Queued { collective: Some(collective.into()), outline, token });
        }
        if is_first {
            self.coll.active.push(id);
        }
        // The first messages leave before this returns, since the caller may go off to compute.
        if is_first && !has_begun {
            self.progress_collectives();
        }
        Ok(Started::Pending(OperationId::Matched))
    }
}
