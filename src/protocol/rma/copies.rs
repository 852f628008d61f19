//! Puts and gets that are copied straight between two processes.
//!
//! The origin copies alone while the target is away. With a target that polls, each side copies
//! half of a long access where that has been faster than the other way: streaming it, or in mapped
//! memory copying alone.

use super::access::{Access, Work};
use super::launch::{Launch, Step};
use crate::endpoint::{Path, Platform};
use crate::memory::{Buffer, Region};
use crate::protocol::tuning::Way;
use crate::transport::{Direction, Reach};
use crate::transport::{RemoteAddress, SharedMemory};
use crate::wire::access::{ASSIST, Assist, LONGEST_ROWS};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use zerocopy::IntoBytes;

pub const SHORTEST_SHARED: usize = 256 << 10;
/// What an answer from a target that is away lets the origin copy, and the least that a copy costs.
pub const AWAY_CREDIT: usize = 64 << 20;
const LEAST_CHARGE: usize = 256 << 10;

/// The claim word that holds the number of the request for a target's half. Whichever side clears it
/// first decides whether the target copies. It hands over no data, so its accesses are relaxed.
fn assist_word<'a>(path: &'a Path<impl Platform>, direction: Direction) -> Option<&'a AtomicU64> {
    path.transports.local.claims(path.peer(), direction).first()
}

/// `direction` is that of the request: outbound at the origin, and inbound at the target.
pub fn claim_assist(path: &Path<impl Platform>, direction: Direction, number: u64) -> bool {
    assist_word(path, direction)
        .is_some_and(|word| word.compare_exchange(number, 0, Relaxed, Relaxed).is_ok())
}

/// The request for the target's half.
pub struct Share {
    pub number: u64,
    started: u64,
    /// What this side has copied, and what will have been once the target has answered.
    own: usize,
    done: usize,
}

impl Share {
    pub fn decline(&mut self) {
        self.done = self.own;
    }

    /// True if the target will not touch the origin's buffer.
    pub fn withdraw(&self, path: &Path<impl Platform>) -> bool {
        claim_assist(path, Direction::Outbound, self.number)
    }
}

/// A transfer that ends with this request, and when it began.
pub struct Timed {
    pub number: u64,
    pub way: Way,
    pub length: usize,
    pub started: u64,
}

impl<B: Buffer, T> Access<B, T> {
    /// The buffer of a put or a get, and the way that its bytes go.
    fn buffer(&mut self) -> Option<(&mut B, Direction)> {
        match &mut self.work {
            Work::Put(source) => Some((&mut source.buffer, Direction::Outbound)),
            Work::Get => Some((self.results.as_mut()?, Direction::Inbound)),
            _ => None,
        }
    }

    fn skip(&mut self, length: usize) {
        self.rows.walk(length, |_, _| Some(()));
        self.position += length;
        if let Work::Put(source) = &mut self.work {
            source.sent = self.position;
        }
    }
}

impl<P: Platform, T> Launch<'_, P, T> {
    /// Copies the next bytes, and returns how many. After a refusal requests find out why.
    fn copy_part(&mut self, length: usize) -> usize {
        let (at, offset) = (self.access.position, self.access.rows.next_run().0);
        let (Some((buffer, direction)), Some(witness)) =
            (self.access.buffer(), self.remote.witness)
        else {
            return 0;
        };
        if let Some(region) = &mut self.remote.mapped {
            let copied = match direction {
                Direction::Outbound => region.window(offset, length).map(|to| buffer.read(at, to)),
                Direction::Inbound => region.view(offset, length).map(|it| buffer.write(at, it)),
            };
            return if copied == Some(Ok(())) { length } else { 0 };
        }
        let address = witness.start.wrapping_add(offset as u64);
        let remote = RemoteAddress { address, generation: Some(witness.generation) };
        let local = &mut self.path.transports.local;
        if local.copy(self.lane.service, direction, buffer, at..at + length, remote).is_err() {
            self.remote.witness = None;
            self.counters.refused_copies += 1;
            return 0;
        }
        match direction {
            Direction::Outbound => self.counters.bytes_written += length as u64,
            Direction::Inbound => self.counters.bytes_read += length as u64,
        }
        length
    }

    fn copy_alone(&mut self, length: usize) -> Option<Step> {
        let copied = self.copy_part(length);
        self.access.skip(copied);
        (copied > 0).then_some(Step::Moved)
    }

    /// `None` where the next part goes another way. Both sides must have the rest in one run.
    pub fn copy(&mut self) -> Option<Step> {
        let (access, lane) = (&mut *self.access, &mut *self.lane);
        if let Some(share) = lane.share.take_if(|share| share.number <= lane.done) {
            let written = access.position..access.position + share.done;
            access.results.iter_mut().for_each(|results| results.note_written(written.clone()));
            access.skip(share.done);
            if self.remote.mapped.is_some() && share.done > share.own {
                self.time_mapped(Way::Direct, share.done, share.started);
            }
            return Some(Step::Moved);
        } else if lane.share.is_some() {
            return Some(Step::Waits);
        }
        let (offset, run) = access.rows.next_run();
        let is_plain = run == access.rows.left() && self.remote.witness.is_some();
        let (buffer, direction) = access.buffer().filter(|_| is_plain)?;
        let address = buffer.address()? + access.position as u64;
        let (length, is_away) = (run.min(LONGEST_ROWS), lane.away_credit > 0);
        let may_share = length >= SHORTEST_SHARED && !is_away && lane.can_share;
        if may_share && self.path.transports.local.reach(lane.service) == Reach::Shared {
            let own = (length / 2).next_multiple_of(4096);
            let assist = Assist {
                length: ((length - own) as u64).into(),
                address: (address + own as u64).into(),
                is_put: (direction == Direction::Outbound).into(),
            };
            return self.share(own, offset + own, assist);
        } else if !is_away && !self.always_single_copy && self.remote.mapped.is_none() {
            return None;
        }
        let least = if self.remote.mapped.is_some() { 0 } else { LEAST_CHARGE };
        lane.away_credit = lane.away_credit.saturating_sub(length.max(least));
        self.copy_alone(length)
    }

    fn time_mapped(&mut self, way: Way, length: usize, started: u64) {
        let tuner = self.lane.mapped_tuner.get_or_insert_default();
        tuner.finished(way, length, started);
        tuner.note_time(self.path.transports.now());
    }

    /// Copies `own` bytes while the target copies from `offset` on, if that is the faster way.
    fn share(&mut self, own: usize, offset: usize, assist: Assist) -> Option<Step> {
        if !self.may_await() {
            return Some(Step::Waits);
        }
        let (length, number) = (own + assist.length.get() as usize, self.lane.sent + 1);
        let (is_mapped, started) = (self.remote.mapped.is_some(), self.path.transports.now());
        let tuner = if is_mapped { &mut self.lane.mapped_tuner } else { &mut *self.tuner };
        let way = match self.always_single_copy {
            true => Way::Direct,
            false => tuner.get_or_insert_default().choose(length),
        };
        if way == Way::Direct {
            assist_word(&self.path, Direction::Outbound)?.store(number, Relaxed);
        }
        let (head, fill) =
            (self.head(ASSIST, offset), |_: &_, into: &mut _| assist.write_to(into).is_ok());
        if way == Way::Direct && !self.lane.request(&mut self.path, head, size_of::<Assist>(), fill)
        {
            return Some(Step::Waits);
        } else if !is_mapped {
            self.lane.timed.push_back(Timed { number, way, length, started });
        }
        if way == Way::Staged {
            let step = is_mapped.then(|| self.copy_alone(length))?;
            self.time_mapped(way, length, started);
            return step;
        }
        self.lane.await_last((self.access, self.handle), 0..0);
        let own = self.copy_part(own);
        self.lane.share =
            Some(Share { number, started, own, done: if own > 0 { length } else { 0 } });
        Some(Step::Moved)
    }
}
