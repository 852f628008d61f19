//! Puts and gets that are copied straight between two processes.
//!
//! The origin copies alone while the target is away. With a target that polls, a long access is
//! either streamed or copied half by each side, whichever has been the faster.

use super::access::{Access, Work};
use super::lane::Lane;
use super::remote::Remote;
use crate::base::Handle;
use crate::fabric::{Buffer, Direction, Fabric, Head, Reach};
use crate::protocol::Counters;
use crate::protocol::tuning::{Tuner, Way};
use crate::wire::access::{ASSIST, Assist, LONGEST_ROWS, MOST_AWAITED};
use zerocopy::IntoBytes;

pub const SHORTEST_SHARED: usize = 256 << 10;
/// What an answer from a target that is away lets the origin copy, and the least that a copy costs.
pub const AWAY_CREDIT: usize = 64 << 20;
const LEAST_CHARGE: usize = 256 << 10;

/// The request for the target's half, and how much is done if the target does that or declines.
pub struct Share {
    number: u64,
    with_target: usize,
    without_target: usize,
}

/// A transfer that ends with this request, and when it began.
pub struct Timed {
    pub number: u64,
    pub way: Way,
    pub length: usize,
    pub started: u64,
}

pub enum Copying {
    /// The next part goes by a request.
    No,
    Moved,
    Waits,
}

/// All but the access that a copy needs.
pub struct Copier<'a, F: Fabric> {
    pub fabric: &'a mut F,
    pub lane: &'a mut Lane,
    pub remote: &'a mut Remote<F::Region>,
    pub tuner: &'a mut Option<Box<Tuner>>,
    pub counters: &'a mut Counters,
    /// Whether to copy directly wherever that is possible.
    pub always: bool,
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

impl<F: Fabric> Copier<'_, F> {
    /// Copies the next bytes, and returns how many. After a refusal requests find out why.
    fn copy<T>(&mut self, access: &mut Access<F::Buffer, T>, length: usize) -> usize {
        let (part, offset) = (access.position..access.position + length, access.rows.next_run().0);
        let (Some((buffer, direction)), Some(witness)) = (access.buffer(), self.remote.witness)
        else {
            return 0;
        };
        if self
            .fabric
            .copy_region(self.lane.service, direction, buffer, part, (&witness, offset))
            .is_err()
        {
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

    /// Moves an access on, if both sides have the rest of it in one run.
    pub fn step<T>(&mut self, access: &mut Access<F::Buffer, T>, handle: Handle) -> Copying {
        let done = self.lane.done;
        if let Some(share) = self.lane.share.take_if(|share| share.number <= done) {
            access.skip(if self.lane.can_share { share.with_target } else { share.without_target });
            return Copying::Moved;
        } else if self.lane.share.is_some() {
            return Copying::Waits;
        }
        let (offset, run) = access.rows.next_run();
        let is_plain = run == access.rows.left() && self.remote.witness.is_some();
        let place = access.buffer().and_then(|(buffer, way)| Some((buffer.address()?, way)));
        let Some((address, direction)) = place.filter(|_| is_plain) else { return Copying::No };
        let (length, is_away) = (run.min(LONGEST_ROWS), self.lane.away_credit > 0);
        let may_share = length >= SHORTEST_SHARED && !is_away && self.lane.can_share;
        if may_share && self.fabric.reach(self.lane.service) == Reach::Shared {
            let own = (length / 2).next_multiple_of(4096);
            let assist = Assist {
                length: ((length - own) as u64).into(),
                address: (address + (access.position + own) as u64).into(),
                is_put: (direction == Direction::Outbound).into(),
            };
            return self.share((access, handle), (offset + own, assist), own);
        } else if !is_away && !self.always {
            return Copying::No;
        }
        let copied = self.copy(access, length);
        access.skip(copied);
        self.lane.away_credit = self.lane.away_credit.saturating_sub(length.max(LEAST_CHARGE));
        if copied > 0 { Copying::Moved } else { Copying::No }
    }

    /// Has the target copy from `offset` on while this side copies `own` bytes, if that is the way.
    fn share<T>(
        &mut self,
        (access, handle): (&mut Access<F::Buffer, T>, Handle),
        (offset, assist): (usize, Assist),
        own: usize,
    ) -> Copying {
        if self.lane.awaited.len() == MOST_AWAITED {
            return Copying::Waits;
        }
        let (length, number) = (own + assist.length.get() as usize, self.lane.sent + 1);
        let tuner = self.tuner.get_or_insert_default();
        let way = if self.always { Way::Direct } else { tuner.choose(length) };
        let head = Head { kind: ASSIST, words: [self.remote.pass.0, offset as u64] };
        let fill = |_: &_, payload: &mut [u8]| assist.write_to(payload).is_ok();
        if way == Way::Direct && !self.lane.request(self.fabric, head, size_of::<Assist>(), fill) {
            return Copying::Waits;
        }
        self.lane.timed.push_back(Timed { number, way, length, started: self.fabric.now() });
        if way == Way::Staged {
            return Copying::No;
        }
        self.lane.await_last((access, handle), 0..0);
        let copied = self.copy(access, own);
        let with_target = if copied > 0 { length } else { 0 };
        self.lane.share = Some(Share { number, with_target, without_target: copied });
        Copying::Moved
    }
}
