//! Executes the steps of the groups that have collectives pending.

use super::collective::Collective;
use super::group::{Arrival, Group, Stage};
use super::hierarchy::Planner;
use super::rounds::{self, Advance};
use super::setup::can_precede_setup;
use super::step::Step;
use super::team::{Cursor, DirectCopier, Mismatch};
use super::topology::Topology;
use crate::base::{Error, ErrorKind, Handle, Key, Outcome, PeerId, RawSpanMut, Result, Slice};
use crate::endpoint::{Endpoints, Platform, Row};
use crate::protocol::am::Header;
use crate::protocol::completion::{Completions, Request, Started};
use crate::protocol::engine::{Engine, StepFunction};
use crate::protocol::flow::Control;
use crate::protocol::sends::SendMode;
use crate::transport::{Direction, Reach, RemoteAddress, SharedMemory};
use crate::wire::frame::WAKE;
use crate::wire::group::{Failure, HANDLER, MessageHeader, Reason};
use zerocopy::IntoBytes;

/// Past so many bytes of cells in all of a worker's groups, those of the oldest idle ones are freed.
const MOST_RESIDENT: usize = 16 << 20;
/// A member that has been awaited for so many nanoseconds is connected to, so that its death is seen.
const LONGEST_UNWATCHED: u64 = 5_000_000;

struct Copier<'a, P: Platform, R> {
    endpoints: Endpoints<'a, P, R>,
    members: &'a [PeerId],
    is_preferred: bool,
}

impl<P: Platform, R: Row> DirectCopier for Copier<'_, P, R> {
    fn reaches(&mut self, rank: u32) -> bool {
        let peer = self.members[rank as usize];
        (self.endpoints.table.is_open(peer) || self.endpoints.connect(peer).is_ok())
            && self.endpoints.transports.local.reach(peer) == Reach::Shared
    }

    fn read(&mut self, rank: u32, address: u64, mut into: RawSpanMut) -> bool {
        let (peer, range) = (self.members[rank as usize], 0..into.len());
        let remote = RemoteAddress::in_buffer(address, 0);
        self.reaches(rank)
            && (self.endpoints.transports.local)
                .copy(peer, Direction::Inbound, &mut into, range, remote)
                .is_ok()
    }

    fn is_preferred(&self) -> bool {
        self.is_preferred
    }

    fn now(&self) -> u64 {
        self.endpoints.transports.now()
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Returns whether any collective got further.
    #[inline(always)]
    pub(in crate::protocol) fn progress_collectives(&mut self) -> bool {
        self.coll.active.len() | self.state.arrivals.len() != 0 && self.run_groups()
    }

    #[inline(never)]
    fn run_groups(&mut self) -> bool {
        if std::mem::replace(&mut self.coll.is_running, true) {
            return false;
        }
        let (mut worked, mut index) = (self.sort_arrivals(), 0);
        while let Some(&id) = self.coll.active.get(index) {
            worked |= self.run_group(id);
            let group = &self.coll.groups[id];
            if !group.queue.is_empty() {
                index += 1;
                continue;
            }
            self.coll.active.swap_remove(index);
            if group.is_destroyed {
                self.remove_group(id);
            }
        }
        self.coll.is_running = false;
        worked || !self.state.arrivals.is_empty()
    }

    /// Puts the messages that have come into the inbox, and returns whether there were any.
    #[inline(always)]
    fn sort_arrivals(&mut self) -> bool {
        if self.state.arrivals.is_empty() {
            return false;
        }
        for Arrival { header, message } in std::mem::take(&mut self.state.arrivals) {
            if header.failure != 0 {
                self.take_failure(&header);
            }
            if self.coll.failures.contains_key(&header.context) {
                let _ = self.reject(message, 0);
            } else {
                self.coll
                    .inbox
                    .entry((header.context, header.sender.get()))
                    .or_default()
                    .push_back(message);
            }
        }
        true
    }

    #[inline(always)]
    fn run_group(&mut self, id: Handle) -> bool {
        let mut worked = false;
        loop {
            let group = &mut self.coll.groups[id];
            if group.failure.is_some() {
                return self.fail_queued(id) || worked;
            }
            let advance = match group.steps.front() {
                None if group.queue.is_empty() => return worked,
                None => {
                    self.take_next_collective(id);
                    worked = true;
                    continue;
                }
                Some(&Step::OnTeam { team, .. }) if group.is_blocked && !group.is_ready(team) => {
                    return self.watch_awaited(id, team, false) || worked;
                }
                Some(Step::OnTeam { .. }) => {
                    worked = true;
                    self.run_on_team(id)
                }
                Some(Step::Wait) => {
                    worked |= self.match_receives(id);
                    self.end_wait(id)
                }
                Some(_) => self.run_simple_step(id),
            };
            if advance != Advance::Done && self.coll.groups[id].failure.is_none() {
                return worked;
            }
            worked = true;
        }
    }

    /// Completes the collective whose steps are over, or makes the steps of what comes next.
    fn take_next_collective(&mut self, id: Handle) {
        let group = &mut *self.coll.groups[id];
        let planned = match (&group.stage, &mut group.queue[0].collective) {
            (_, None) => {
                let (done, outcome) = (group.queue.pop_front(), self.take_outcome(id));
                return done
                    .into_iter()
                    .for_each(|it| self.state.completions.complete(it.token, outcome));
            }
            (Stage::Ready(topology), collective) => {
                let mut planner = Planner { topology, rank: group.rank, steps: &mut group.steps };
                collective.take().map_or(Ok(()), |collective| planner.plan(*collective))
            }
            (&Stage::Apart(count), collective)
                if collective.as_ref().is_some_and(|it| can_precede_setup(it, count)) =>
            {
                let topology = &Topology::apart(group.members.len(), group.rank);
                let mut planner = Planner { topology, rank: group.rank, steps: &mut group.steps };
                group.stage = Stage::Apart(count + 1);
                collective.take().map_or(Ok(()), |collective| planner.plan(*collective))
            }
            _ => self.continue_setup(id),
        };
        if planned.is_err() {
            let culprit = self.coll.groups[id].rank as u32;
            self.fail_group(id, Failure { reason: Reason::Resource, culprit }, true);
        }
    }

    /// Returns the outcome of a collective that has run to its end.
    #[inline(always)]
    pub(super) fn take_outcome(&mut self, id: Handle) -> Outcome {
        let group = &mut self.coll.groups[id];
        let (own, is_truncated) =
            (group.members[group.rank], std::mem::take(&mut group.is_truncated));
        if group
            .shared
            .as_ref()
            .is_some_and(|shared| shared.resident_bytes() != group.resident_bytes)
        {
            self.limit_resident(id);
        }
        if is_truncated {
            let why = "a member's block is longer than this member's place for it";
            self.state.completions.note_error(own, Error::new(ErrorKind::Truncated, why));
        }
        let error = is_truncated.then_some(ErrorKind::Truncated);
        Outcome { key: Key::default(), peer: Some(own), length: 0, error }
    }

    /// Counts a group's cells anew, and frees those of other groups that are past the limit.
    #[cold]
    fn limit_resident(&mut self, id: Handle) {
        self.count_resident(id);
        for _ in 0..self.coll.resident.len() {
            if self.coll.resident_bytes <= MOST_RESIDENT {
                break;
            }
            let Some(oldest) = self.coll.resident.pop_front() else { break };
            let group = &mut self.coll.groups[oldest];
            self.coll.resident_bytes -= std::mem::take(&mut group.resident_bytes);
            if let Some(shared) =
                group.shared.as_mut().filter(|_| oldest != id && group.queue.is_empty())
            {
                shared.trim();
            }
            self.count_resident(oldest);
        }
    }

    fn count_resident(&mut self, id: Handle) {
        let group = &mut self.coll.groups[id];
        let bytes = group.shared.as_ref().map_or(0, |shared| shared.resident_bytes());
        let before = std::mem::replace(&mut group.resident_bytes, bytes);
        self.coll.resident_bytes += bytes - before;
        if before == 0 && bytes > 0 {
            self.coll.resident.push_back(id);
        }
    }

    #[inline(always)]
    fn run_on_team(&mut self, id: Handle) -> Advance {
        // The list is taken out so that its first step can be used together with the engine.
        let mut steps = std::mem::take(&mut self.coll.groups[id].steps);
        let Some(Step::OnTeam { team, collective, cursor }) = steps.front_mut() else {
            unreachable!("the first step is on a team")
        };
        let Some(advance) = self.advance_on_team(id, *team, collective, cursor) else {
            return Advance::Blocked;
        };
        let group = &mut self.coll.groups[id];
        if advance == Advance::Done {
            group.is_truncated |= cursor.is_truncated;
            if let Some(Step::OnTeam { collective, .. }) = steps.pop_front() {
                collective.discard();
            }
        }
        std::mem::swap(&mut group.steps, &mut steps);
        advance
    }

    /// Takes a collective on a team as far as it goes. It returns `None` if the group has failed.
    #[inline(always)]
    pub(super) fn advance_on_team(
        &mut self,
        id: Handle,
        team: usize,
        collective: &Collective,
        cursor: &mut Cursor,
    ) -> Option<Advance> {
        let Group { shared, members, is_blocked, .. } = &mut *self.coll.groups[id];
        let shared = shared.as_mut().expect("a group with a team has a segment");
        let endpoints =
            Endpoints { transports: &mut self.transports, table: &mut *self.state.peers };
        let advanced = rounds::advance(
            collective,
            cursor,
            &mut shared.teams[team],
            &mut Copier { endpoints, members, is_preferred: self.state.always_single_copy },
        );
        *is_blocked = matches!(advanced, Ok(Advance::Blocked));
        match (advanced, shared.state.failure()) {
            (_, Some(failure)) => self.fail_group(id, failure, false),
            (Ok(advance), None) => {
                if shared.teams[team].slots.has_sleepers() {
                    self.wake_sleepers(id, team);
                }
                return Some(advance);
            }
            (Err(Mismatch(member)), None) => {
                let culprit = shared.teams[team].ranks[member];
                self.fail_group(id, Failure { reason: Reason::Mismatch, culprit }, true);
            }
        }
        None
    }

    #[cold]
    pub(super) fn wake_sleepers(&mut self, id: Handle, team: usize) {
        let group = &self.coll.groups[id];
        let Some(team) = group.shared.as_ref().map(|shared| &shared.teams[team]) else { return };
        let sleepers = team.slots.take_sleepers().into_iter();
        let peers: Vec<_> =
            sleepers.map(|member| group.members[team.ranks[member] as usize]).collect();
        for peer in peers {
            if self.open(peer).is_ok() {
                self.state.peers.send_control(peer, Control::words(WAKE, 0, 0));
                self.flush_control(peer);
            }
        }
    }

    /// Sees to it that the death of the member that a team waits for is noticed, and returns whether
    /// the group has failed. Most waits are short, so the connection for that is made late.
    #[inline(always)]
    fn watch_awaited(&mut self, id: Handle, team: usize, is_urgent: bool) -> bool {
        let group = &mut self.coll.groups[id];
        let Some(team) = group.shared.as_ref().map(|shared| &shared.teams[team]) else {
            return false;
        };
        let (rank, is_ready) = (team.ranks[team.slots.awaited_member()], team.slots.is_ready());
        let peer = group.members[rank as usize];
        if self.state.peers.is_open(peer) || is_ready {
            return false;
        }
        let now = self.transports.now();
        let since = *group.unwatched_since.get_or_insert(now);
        if !is_urgent && self.state.peers.is_alive(peer) && now - since < LONGEST_UNWATCHED {
            return false;
        }
        group.unwatched_since = None;
        // A connection that is refused at once is judged on the next call, after a look at the slots.
        let was_alive = self.state.peers.is_alive(peer);
        match self.open(peer) {
            Err(why) if !was_alive || self.state.peers.is_alive(peer) => {
                self.fail_for(id, rank, &why)
            }
            opened => return opened.is_err(),
        }
        true
    }

    /// Asks the members that this worker's collectives wait for to wake it. The caller must make
    /// progress once more before it sleeps.
    pub fn arm_collectives(&mut self) {
        let mut needs_fence = false;
        for id in self.coll.active.clone() {
            let group = &self.coll.groups[id];
            if let (Some(&Step::OnTeam { team, .. }), Some(shared), true) =
                (group.steps.front(), &group.shared, group.is_blocked)
            {
                let slots = &shared.teams[team].slots;
                needs_fence |= slots.request_wake() && slots.is_enrolled;
                self.watch_awaited(id, team, true);
            }
        }
        if needs_fence {
            self.transports.local.fence_peers();
        }
    }

    fn run_simple_step(&mut self, id: Handle) -> Advance {
        let group = &mut self.coll.groups[id];
        match group.steps.pop_front().expect("there is a step") {
            Step::Send { to, data } => {
                group.recipients.push(to);
                let started = self.send_message(id, to, None, data, Self::end_transfer);
                self.note_transfer(id, to, started);
            }
            Step::Receive { from, into } => group.receives.push((from, into)),
            Step::Copy { from, into } => {
                group.is_truncated |= from.len() > into.len();
                into.write(0, from.span().split(into.len()).0);
            }
            Step::Combine { reduction, left, right, into } => {
                reduction.combine(left.span(), right.span(), into.window(0..into.len()))
            }
            Step::Offer { to, key } => {
                let peer = group.members[to as usize];
                if let Err(why) = self.open(peer) {
                    self.fail_for(id, to, &why);
                } else if !self.offer_segment(id, to, &key) {
                    self.coll.groups[id].steps.push_front(Step::Offer { to, key });
                    return Advance::Blocked;
                }
            }
            Step::Map { from, key, has_failed } => self.map_segment(id, from, &key, &has_failed),
            Step::OnTeam { .. } | Step::Wait => unreachable!("these steps take several calls"),
        }
        Advance::Done
    }

    /// Sends a member data, or word of a failure. `then` follows if the send is pending.
    pub(super) fn send_message(
        &mut self,
        id: Handle,
        to: u32,
        failure: Option<Failure>,
        data: Slice,
        then: StepFunction<P, C>,
    ) -> Result<Started> {
        let group = &self.coll.groups[id];
        let header = MessageHeader {
            context: group.context,
            sender: (group.rank as u32).into(),
            failure: failure.map_or(0, |failure| failure.reason as u8),
            culprit: failure.map_or(0, |failure| failure.culprit).into(),
        };
        let (peer, key) =
            (group.members[to as usize], Key::new(size_of::<MessageHeader>() as u64, HANDLER));
        self.chain(then, id.bits(), |engine, completion| {
            let request = Request { buffer: data.into(), completion };
            engine.start_send(
                peer,
                key,
                Some(Header::new(header.as_bytes())),
                request,
                SendMode::Standard,
            )
        })
    }

    /// Starts the receives whose messages have come, and returns whether there were any.
    fn match_receives(&mut self, id: Handle) -> bool {
        let mut receives = std::mem::take(&mut self.coll.groups[id].receives);
        let before = receives.len();
        receives.retain(|(from, into)| {
            let group = &self.coll.groups[id];
            let (peer, key) = (group.members[*from as usize], (group.context, *from));
            if group.failure.is_some() {
                return false;
            }
            let Some(queued) = self.coll.inbox.get_mut(&key) else {
                // A lost peer's last messages may not have been sorted yet.
                if self.state.arrivals.is_empty()
                    && let Err(why) = self.open(peer)
                {
                    self.fail_for(id, *from, &why);
                }
                return true;
            };
            let message = queued.pop_front().expect("no queue of the inbox is empty");
            if queued.is_empty() {
                self.coll.inbox.remove(&key);
            }
            let started = self.chain(Self::end_transfer, id.bits(), |engine, completion| {
                engine.start_mrecv(message, Request { buffer: into.clone().into(), completion })
            });
            self.note_transfer(id, *from, started);
            false
        });
        let has_matched = receives.len() < before;
        self.coll.groups[id].receives = receives;
        has_matched
    }

    fn end_wait(&mut self, id: Handle) -> Advance {
        let group = &mut self.coll.groups[id];
        if group.transfers + group.receives.len() > 0 {
            return Advance::Blocked;
        }
        group.recipients.clear();
        group.steps.pop_front();
        Advance::Done
    }

    fn note_transfer(&mut self, id: Handle, rank: u32, started: Result<Started>) {
        match started {
            Ok(Started::Pending(_)) => self.coll.groups[id].transfers += 1,
            Ok(Started::Done(outcome)) => self.note_outcome(id, outcome),
            Err(why) => self.fail_for(id, rank, &why),
        }
    }

    /// It is the step that follows a pending send or receive.
    fn end_transfer(&mut self, id: u64, outcome: Outcome) {
        let id = Handle::from_bits(id).expect("it is a group's handle");
        self.coll.groups[id].transfers -= 1;
        self.note_outcome(id, outcome);
    }

    fn note_outcome(&mut self, id: Handle, outcome: Outcome) {
        let group = &mut self.coll.groups[id];
        match outcome.error {
            None => {}
            Some(ErrorKind::Truncated) => group.is_truncated = true,
            Some(kind) => {
                let rank = group.members.iter().position(|&member| Some(member) == outcome.peer);
                let rank = rank.unwrap_or(group.rank) as u32;
                self.fail_for(id, rank, &kind.into());
            }
        }
    }
}

impl<S, T> Group<S, T> {
    #[inline(always)]
    fn is_ready(&self, team: usize) -> bool {
        self.shared.as_ref().is_none_or(|shared| shared.teams[team].slots.is_ready())
    }
}
