//! Picks the way for the access at the front of a lane, and takes it as far as it can go.

use super::Origin;
use super::access::{Access, Role, Work};
use super::copies::SHORTEST_SHARED;
use super::lane::Lane;
use super::remote::{Contact, Remote};
use crate::base::{ErrorKind, Handle};
use crate::endpoint::{Path, Platform};
use crate::memory::Region;
use crate::protocol::Completions;
use crate::protocol::tuning::Tuner;
use crate::protocol::{Counters, Engine, State};
use crate::transport::Costs;
use crate::transport::SharedMemory;
use crate::wire::access::{ATTACH, CHECK, MOST_AWAITED, POUR, WAKE};
use crate::wire::frame::Head;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Moved,
    Waits,
    /// All of it has left, or it has failed.
    Left,
}

/// An access, and all that it needs on its way.
pub struct Launch<'a, P: Platform, T> {
    pub access: &'a mut Access<P::Buffer, T>,
    pub handle: Handle,
    pub remote: &'a mut Remote<P::Region>,
    pub lane: &'a mut Lane,
    pub path: Path<'a, P>,
    pub tuner: &'a mut Option<Box<Tuner>>,
    pub counters: &'a mut Counters,
    pub always_single_copy: bool,
    pub costs: Costs,
    scratch: &'a mut Vec<u8>,
}

impl<P: Platform, T> Launch<'_, P, T> {
    pub fn head(&self, kind: u8, offset: usize) -> Head {
        Head { kind, words: [self.remote.pass.0, offset as u64] }
    }

    pub fn may_await(&self) -> bool {
        self.lane.awaited.len() < MOST_AWAITED
    }

    fn send_bare(&mut self, kind: u8) -> bool {
        let head = self.head(kind, 0);
        self.lane.request(&mut self.path, head, 0, |_, _| true)
    }

    /// Sends the data that a put's last request announced, if some is left.
    fn pour(&mut self) -> Option<Step> {
        if let Work::Cancelled { unsent: unsent @ 1.. } = &mut self.access.work {
            // The target drops bytes that are marked as damaged.
            let head = Head { kind: POUR, words: [0, 1] };
            let sent = self.path.stream(*unsent, |_| head);
            *unsent -= sent;
            return Some(if sent > 0 { Step::Moved } else { Step::Waits });
        }
        let Work::Put(source) = &mut self.access.work else { return None };
        if source.sent < self.access.position {
            let sent = source.stream(&mut self.path, (POUR, 0), self.access.position);
            return Some(if sent { Step::Moved } else { Step::Waits });
        }
        self.access.error = self.access.error.or(source.damaged.then_some(ErrorKind::Packing));
        None
    }

    /// Finds out the ways to the region, unless they are known.
    fn make_contact(&mut self) -> Option<Step> {
        match self.remote.contact {
            Contact::Made | Contact::Apart => return None,
            // Nothing may come between a put's last request and its signal.
            _ if self.access.role == Role::FollowingSignal => return None,
            Contact::Unasked if !(self.costs.shares_memory || self.costs.has_rkeys) => {
                self.remote.set_mapped(None)
            }
            Contact::Unasked => {
                if !(self.may_await() && self.send_bare(ATTACH)) {
                    return Some(Step::Waits);
                }
                self.lane.await_last((self.access, self.handle), 0..0);
                self.remote.contact = Contact::Asked;
            }
            Contact::Asked => return Some(Step::Waits),
            Contact::Lent => {
                let length = if self.remote.is_device { 0 } else { self.remote.info.length };
                let ticket = self.remote.pass.0;
                self.remote.set_mapped(self.path.transports.local.map(
                    self.lane.service,
                    ticket,
                    length,
                ));
            }
        }
        Some(Step::Moved)
    }

    /// Asks whether all the rows are in a sparse region, if that is still open.
    fn check(&mut self) -> Option<Step> {
        let head = self.head(CHECK, 0);
        let rows = self.access.unchecked.as_mut().filter(|_| self.remote.mapped.is_none())?;
        self.lane.cut(rows, self.costs.frame, false, 1);
        if self.lane.segment.1 == 0 && self.access.parts == 1 {
            self.access.unchecked = None;
        } else if self.lane.segment.1 > 0
            && self.may_await()
            && self.lane.request_rows(&mut self.path, head)
        {
            self.lane.drop_segment();
            self.lane.await_last((self.access, self.handle), 0..0);
        } else {
            return Some(Step::Waits);
        }
        Some(Step::Moved)
    }

    /// Uses loads and stores or a direct copy, if one may overtake the requests before it.
    fn go_directly(&mut self) -> Option<Step> {
        let (access, lane) = (&*self.access, &*self.lane);
        let is_long = access.position + access.rows.left() >= SHORTEST_SHARED;
        if lane.segment.1 > 0 || lane.done < lane.fenced || access.role == Role::FollowingSignal {
            return None;
        } else if self.remote.is_device {
            return self.exchange();
        } else if let Some(step) = self.remote.exhibit.is_some().then(|| self.exchange()).flatten()
        {
            return Some(step);
        }
        if let Some(step) = (is_long || self.remote.mapped.is_none()).then(|| self.copy()).flatten()
        {
            return Some(step);
        }
        let (access, region) = (&mut *self.access, self.remote.mapped.as_mut()?);
        if access.has_sent || access.position > 0 && !access.is_late || !access.suits(region) {
            return None;
        }
        let mut length = access.rows.left();
        if access.is_late {
            let size = access.work.element_size();
            length = length.min(access.ready_bytes(size) / size * size);
            if length == 0 {
                return Some(Step::Waits);
            }
        }
        access.error = access.touch(region, self.scratch, length).err();
        if access.role == Role::Signal && region.is_watched() {
            access.work = Work::Wake;
        }
        Some(Step::Moved)
    }

    fn request(&mut self) -> Step {
        let (fetches, on_device) = (self.access.results.is_some(), self.remote.is_device);
        let (access, lane, frame) = (&mut *self.access, &mut *self.lane, self.costs.frame);
        if lane.segment.1 == 0 {
            let has_operands = matches!(access.work, Work::Update(..));
            if has_operands && lane.has_updates_in_flight {
                return Step::Waits;
            }
            lane.cut(&mut access.rows, frame, has_operands, access.work.grain());
        }
        if (fetches || on_device) && !self.may_await()
            || (on_device || self.access.is_late) && self.is_held_back()
        {
            return Step::Waits;
        }
        let (access, lane) = (&mut *self.access, &mut *self.lane);
        if !access.send(&mut self.path, lane, (self.remote.pass, on_device), frame) {
            return if access.error.is_some() { Step::Moved } else { Step::Waits };
        }
        let bytes = access.position..access.position + lane.segment.1;
        (access.position, access.has_sent) = (bytes.end, true);
        lane.drop_segment();
        if on_device || matches!(access.work, Work::Get) {
            lane.last_get = lane.sent;
        }
        if fetches || on_device {
            lane.await_last((access, self.handle), if fetches { bytes } else { 0..0 });
        }
        if self.remote.mapped.is_some() || !self.remote.is_contacted() {
            // The next update of these elements may go by loads and stores.
            lane.fenced = lane.sent;
        }
        Step::Moved
    }

    fn step(&mut self) -> Step {
        if let Some(step) = self.pour() {
            return step;
        }
        let stale = self.remote.is_stale().then(|| self.remote.why_stale().kind());
        self.access.error = self.access.error.or(stale);
        if self.access.is_late && self.access.error.is_none() && !self.access.has_begun() {
            return Step::Waits;
        }
        match self.access.work {
            _ if self.access.exchange.is_under_way() => self.after_exchange(),
            // The grant is for the remote, which must not be closed before it comes.
            Work::Cancelled { .. }
                if self.remote.contact == Contact::Asked && self.access.parts > 1 =>
            {
                Step::Waits
            }
            _ if self.access.error.is_some() => {
                self.lane.drop_segment();
                self.lane.share = None;
                Step::Left
            }
            Work::Wake => {
                if self.send_bare(WAKE) {
                    Step::Left
                } else {
                    Step::Waits
                }
            }
            Work::Attach => self.make_contact().unwrap_or(Step::Left),
            _ if self.access.rows.left() + self.lane.segment.1 > 0 => (self.make_contact())
                .or_else(|| self.check())
                .or_else(|| self.go_directly())
                .unwrap_or_else(|| self.request()),
            // A device may write the data after it has come.
            _ if self.remote.is_device && self.access.has_signal() && self.access.parts > 1 => {
                Step::Waits
            }
            _ => {
                if self.access.go_on_to_signal() {
                    Step::Moved
                } else {
                    Step::Left
                }
            }
        }
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// `Moved` where the access got further, and must now wait.
    pub(super) fn launch_access(&mut self, id: Handle, handle: Handle) -> Step {
        let State { origin, peers, counters, always_single_copy, .. } = &mut self.state;
        let Origin { remotes, accesses, lanes, scratch, .. } = origin;
        let (access, lane) = (&mut accesses[handle], &mut lanes[id]);
        let id_of_service = lane.service;
        let (service, mut outcome) = (&mut peers[lane.service], Step::Waits);
        loop {
            let mut launch = Launch {
                remote: &mut remotes[access.remote],
                access,
                handle,
                lane,
                tuner: &mut service.tuner,
                counters,
                always_single_copy: *always_single_copy,
                costs: service.endpoint.costs(),
                path: self.transports.path(id_of_service, &mut service.endpoint),
                scratch,
            };
            match launch.step() {
                Step::Moved => outcome = Step::Moved,
                Step::Waits => return outcome,
                Step::Left => {
                    if access.is_late || access.flight.is_some() {
                        access.parts += 1;
                        lane.landings.push_back(handle);
                    }
                    return Step::Left;
                }
            }
        }
    }
}
