//! The origin's part of accesses with late data, or to a region that is exported or a device's.
//!
//! An access to an exported region is a flight, which needs nothing of the target. One that fails
//! goes again by requests, and those find out why.
//!
//! Between two devices on one host the destination's process copies: the origin reads a region's
//! export for a get, and hands over its own for a put. An access that has left stays among its
//! lane's landings until its copies are over, and no fence or flush passes before that.

use super::Origin;
use super::access::{Access, Operands, Role, Work};
use super::lane::Entry;
use super::launch::{Launch, Step};
use super::rows::Rows;
use crate::base::{Blocks, Element, ErrorKind, Handle, Operator, Result, Update};
use crate::endpoint::Platform;
use crate::memory::{Buffer, Region};
use crate::protocol::Completions;
use crate::protocol::State;
use crate::transport::SharedMemory;
use crate::transport::{PostStatus, RemoteOp};
use crate::wire::access::{FETCH, LONGEST_ROWS, MOST_ROWS, Row};
use crate::wire::rkey::Rkey;
use zerocopy::IntoBytes;

/// What the requests that are under way may make a target hold in pinned memory.
const MOST_STAGED: usize = 2 * LONGEST_ROWS;

/// How an access stands with direct copies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exchange {
    Untried,
    /// The target was asked to copy.
    Exported,
    /// This side is copying.
    Imported,
    Flying,
    /// It has no use for one any more.
    Declined,
    /// One has failed, and it has to start again.
    Returned,
}

impl Exchange {
    #[inline(always)]
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Exported | Self::Imported | Self::Flying)
    }
}

fn errand_of(update: Update, operands: [u8; 16]) -> Option<RemoteOp> {
    let [operand, expected]: [u64; 2] = zerocopy::transmute!(operands);
    match (update.element(), update.operator()) {
        (Element::Int64 | Element::Uint64, Operator::Add) => Some(RemoteOp::Add(operand)),
        (Element::Int64 | Element::Uint64, Operator::Read) => Some(RemoteOp::Add(0)),
        (Element::Int64 | Element::Uint64, Operator::CompareSwap) => {
            Some(RemoteOp::CompareSwap { expected, new: operand })
        }
        _ => None,
    }
}

/// A region that this side can reach directly.
pub struct Exhibit<R> {
    pub export: Rkey,
    /// Of a device's region on this host: empty, and live as long as the region is.
    pub token: Option<R>,
}

impl<B: Buffer, T> Access<B, T> {
    #[inline(always)]
    fn buffers(&mut self) -> impl Iterator<Item = &mut B> {
        self.work.source().into_iter().chain(&mut self.results)
    }

    #[inline(always)]
    pub fn note_lateness(&mut self) {
        let is_late = self.buffers().any(|buffer| buffer.is_late());
        self.is_late = is_late;
    }

    /// Also notes whether its data is still late.
    pub fn has_begun(&mut self) -> bool {
        let has_begun = self.buffers().all(|buffer| buffer.has_begun());
        self.note_lateness();
        has_begun
    }

    /// How many of the next bytes can be read and written now, which is none or at least `least`.
    pub fn ready_bytes(&mut self, least: usize) -> usize {
        let at = self.position;
        let readable = self.work.source().map_or(usize::MAX, |it| it.readable(at, least));
        let writable = self.results.as_mut().map_or(usize::MAX, |it| it.writable());
        if readable < at + least || writable <= at {
            return 0;
        }
        (readable.min(writable) - at).max(least)
    }

    /// Whether it has no flight under way.
    fn has_landed(&mut self) -> bool {
        match self.flight.as_ref().map(|flight| flight.outcome()) {
            Some(None) => return false,
            Some(Some(Err(_))) => self.exchange = Exchange::Returned,
            Some(Some(Ok(()))) => {
                self.results.iter_mut().for_each(|it| it.note_written(0..it.length()))
            }
            None => {}
        }
        self.flight = None;
        true
    }

    /// Whether another access may not come between what it has sent and what it has yet to.
    fn is_midway(&self) -> bool {
        self.has_sent || self.position > 0 || self.role != Role::None
    }

    fn settle(&mut self) -> Option<Result<()>> {
        self.has_landed().then_some(())?;
        self.buffers().map(|buffer| buffer.settle()).collect()
    }
}

impl<P: Platform, T> Launch<'_, P, T> {
    /// Whether a request for the lane's segment must wait for a device.
    pub fn is_held_back(&mut self) -> bool {
        let (access, bytes) = (&mut *self.access, self.lane.segment.1);
        let needed = match access.work {
            Work::Put(_) if self.remote.is_device => {
                return self.lane.awaited.len() * bytes >= MOST_STAGED;
            }
            Work::Put(_) if access.has_sent || bytes > self.costs.frame => return false,
            _ => bytes,
        };
        access.is_late && access.ready_bytes(needed) == 0
    }

    /// `None` where the access goes another way.
    pub fn exchange(&mut self) -> Option<Step> {
        let access = &mut *self.access;
        if access.exchange != Exchange::Untried || access.has_sent || access.role != Role::None {
            return None;
        }
        let mut rows = access.rows.clone();
        let blocks = rows.take_blocks(MOST_ROWS);
        let is_between_devices =
            access.is_late && self.remote.is_device && self.costs.shares_memory;
        let exchange = match rows.left() {
            0 if is_between_devices => self.between_devices(&blocks),
            0 => self.fly(&blocks),
            _ => Some(Exchange::Declined),
        };
        let Some(exchange) = exchange else { return Some(Step::Waits) };
        self.access.exchange = exchange;
        exchange.is_under_way().then_some(Step::Moved)
    }

    /// This and the next give `None` where there is no room now.
    fn between_devices(&mut self, blocks: &[Blocks]) -> Option<Exchange> {
        let service = self.lane.service;
        if let Work::Put(source) = &self.access.work
            && let Some((export, _)) = self.path.register_buffer(&source.buffer)
        {
            let rows: Vec<Row> = blocks.iter().map(|&blocks| blocks.into()).collect();
            let is_sent = self.send_export(&[export.as_bytes(), rows.as_bytes()].concat());
            return is_sent.then_some(Exchange::Exported);
        } else if let (Work::Get, Some(results)) = (&self.access.work, &mut self.access.results)
            && let Some(Exhibit { export, token: Some(_) }) = self.remote.exhibit.as_deref()
            && self.path.transports.local.import(service, results, export, blocks)
        {
            return Some(Exchange::Imported);
        }
        Some(Exchange::Declined)
    }

    fn fly(&mut self, blocks: &[Blocks]) -> Option<Exchange> {
        let (access, lane) = (&mut *self.access, &mut *self.lane);
        let (errand, buffer) = match &mut access.work {
            Work::Put(source) => (Some(RemoteOp::Write), Some(&mut source.buffer)),
            Work::Get => (Some(RemoteOp::Read), access.results.as_mut()),
            // It must not overtake an update that went by request.
            Work::Update(update, Operands::Inline(operands)) if lane.done == lane.sent => {
                (errand_of(*update, *operands), access.results.as_mut())
            }
            _ => (None, None),
        };
        let (Some(errand), Some(exhibit)) = (errand, &self.remote.exhibit) else {
            return Some(Exchange::Declined);
        };
        match self.path.post(errand, buffer, &exhibit.export, blocks) {
            PostStatus::Pending(flight) => {
                let length = access.rows.left() as u64;
                match errand {
                    RemoteOp::Read => self.counters.bytes_read += length,
                    RemoteOp::Write => self.counters.bytes_written += length,
                    _ => lane.has_updates_in_flight = true,
                }
                access.flight = Some(flight);
                Some(Exchange::Flying)
            }
            PostStatus::Retry => None,
            PostStatus::Unsupported => Some(Exchange::Declined),
        }
    }

    fn send_export(&mut self, payload: &[u8]) -> bool {
        let (head, fill) =
            (self.head(FETCH, 0), |_: &_, into: &mut _| payload.write_to(into).is_ok());
        let sent = self.may_await() && self.lane.request(&mut self.path, head, payload.len(), fill);
        if sent {
            self.lane.await_last((self.access, self.handle), 0..0);
        }
        sent
    }

    /// The step of an access that has begun a direct copy.
    pub fn after_exchange(&mut self) -> Step {
        if !self.access.has_signal() {
            return Step::Left;
        } else if self.access.parts > 1 || !self.access.has_landed() {
            return Step::Waits;
        } else if self.access.exchange != Exchange::Returned {
            (self.access.rows, self.access.exchange) = (Rows::default(), Exchange::Declined);
        }
        Step::Moved
    }
}

impl<B: Buffer, R: Region, C: Completions> State<B, R, C> {
    /// Ends the accesses whose copies are over. True if there were any.
    #[inline(never)]
    pub(super) fn land(&mut self, id: Handle) -> bool {
        let mut landed = false;
        while let Some(&handle) = self.origin.lanes[id].landings.front() {
            let (lane, access) = (&mut self.origin.lanes[id], &mut self.origin.accesses[handle]);
            let Some(settled) = (access.parts == 1).then(|| access.settle()).flatten() else {
                break;
            };
            lane.landings.pop_front();
            landed = true;
            let is_stale = self.origin.remotes[access.remote].is_stale();
            match settled {
                Err(cause) => {
                    access.error = Some(cause.kind());
                    self.peers.get_mut(lane.endpoint).into_iter().for_each(|peer| {
                        peer.trouble = Some(cause.clone());
                    });
                }
                Ok(()) if access.exchange == Exchange::Imported && is_stale => {
                    access.error = Some(ErrorKind::StaleKey);
                }
                Ok(())
                    if access.exchange == Exchange::Returned
                        && access.error.is_none()
                        && access.rows.left() > 0 =>
                {
                    self.origin.start_again(id, handle);
                    continue;
                }
                Ok(()) => {}
            }
            self.end_part(id, handle, None);
        }
        self.origin.lanes[id].has_updates_in_flight &= !self.origin.lanes[id].landings.is_empty();
        landed
    }
}

impl<B: Buffer, R, T> Origin<B, R, T> {
    /// Puts an access before all that began later, and not into the middle of another.
    fn start_again(&mut self, id: Handle, handle: Handle) {
        let lane = &mut self.lanes[id];
        let is_cut = lane.segment.1 > 0 || lane.share.is_some();
        let goes_first = |(index, entry): &(usize, &Entry)| {
            let Entry::Access(other) = entry else { return false };
            let other = &self.accesses[*other];
            other.exchange == Exchange::Returned || *index == 0 && (is_cut || other.is_midway())
        };
        let at = lane.waiting.iter().enumerate().take_while(goes_first).count();
        lane.waiting.insert(at, Entry::Access(handle));
    }
}
