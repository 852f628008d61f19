//! A worker's links: which of their rings are read, and when.
//!
//! A few busy rings are read on every poll, and their writers do nothing but write. The others
//! ring the doorbell, at the price of a fence. Taking a ring off the polled list costs a
//! `membarrier`, which interrupts other processes, so it happens only in a sweep or before sleep.

use super::control::{BELLS, ControlSegment, Wants};
use super::link::Link;
use super::ring::{LINE, Reader};
use crate::base::{PeerId, PeerMap, RawSpan};
use crate::sys::barrier::{self, Scope};
use crate::sys::clock::MILLISECOND;
use crate::transport::Sink;
use crate::wire::frame::Head;
use std::sync::atomic::Ordering::Relaxed;

const MOST_POLLED: usize = 16;
/// So many frames by doorbell, between two sweeps, earn a ring its place on the polled list.
const BUSY_FRAMES: u32 = 8;
const SWEEP_PERIOD: u64 = 50 * MILLISECOND;
/// One ring may take this much of a poll.
const EFFORT: i32 = 64;

pub struct Links {
    /// A link has its peer's index.
    links: PeerMap<Link>,
    /// The indices of the links whose rings are read on every poll.
    polled: Vec<usize>,
    /// It is this worker's own.
    pub control: ControlSegment,
    /// Scratch space for the bells that were set.
    rung: Vec<usize>,
    sweeps: u32,
    swept_at: u64,
    /// Whether this process takes part in `membarrier`.
    pub is_enrolled: bool,
    /// Whether a busy ring may get on the polled list, which a thread that soon sleeps must undo.
    pub promotes: bool,
    /// Whether some link may be ending.
    pub has_endings: bool,
}

impl Links {
    pub fn new(control: ControlSegment) -> Self {
        Self {
            links: PeerMap::default(),
            polled: Vec::new(),
            control,
            rung: Vec::new(),
            sweeps: 0,
            swept_at: 0,
            is_enrolled: barrier::enrol(Scope::AllProcesses),
            promotes: true,
            has_endings: false,
        }
    }

    pub fn count(&self) -> usize {
        self.links.count()
    }

    /// Returns the lowest index from `start` on that has a link.
    pub fn next_index(&self, start: usize) -> Option<usize> {
        self.links.next_index(start)
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&Link> {
        self.links.get(index)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut Link> {
        self.links.get_mut(index)
    }

    /// Returns a link together with this worker's control segment.
    #[inline(always)]
    pub fn with_control(&mut self, index: usize) -> Option<(&mut Link, &mut ControlSegment)> {
        Some((self.links.get_mut(index)?, &mut self.control))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Link> {
        self.links.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Link> {
        self.links.iter_mut()
    }

    pub fn indices_where(&self, is_wanted: impl Fn(&Link) -> bool) -> Vec<usize> {
        self.iter().filter(|link| is_wanted(link)).map(|link| link.peer.index()).collect()
    }

    /// Takes a link out for a change, after which [`Self::put`] brings it back.
    pub fn take(&mut self, index: usize) -> Option<Box<Link>> {
        self.links.remove(index)
    }

    /// Puts a link in, and has the next poll read any records that no bell has announced.
    pub fn put(&mut self, link: Box<Link>) {
        let index = link.peer.index();
        if link.is_ready() {
            self.control.ring(index);
        }
        self.has_endings |= link.ending.is_some();
        self.links.insert(index, link);
    }

    pub fn remove(&mut self, index: usize) -> Option<Box<Link>> {
        self.polled.retain(|&other| other != index);
        self.take(index)
    }

    #[inline(always)]
    pub fn poll(&mut self, sink: &mut (impl Sink + ?Sized)) -> bool {
        let mut worked = false;
        for &index in &self.polled {
            if let Some(link) = self.links.get_mut(index)
                && link.is_ready()
            {
                link.drain(sink, EFFORT);
                worked = true;
                self.has_endings |= link.rejected;
            }
        }
        (self.control.is_rung() && self.answer_doorbell(sink)) | worked
    }

    /// Whether a poll would find nothing.
    #[inline(always)]
    pub fn is_silent(&self) -> bool {
        for &index in &self.polled {
            if self.get(index).is_some_and(Link::is_ready) {
                return false;
            }
        }
        !self.control.is_rung()
    }

    #[inline(never)]
    fn answer_doorbell(&mut self, sink: &mut (impl Sink + ?Sized)) -> bool {
        self.control.take_rung(&mut self.rung);
        let mut worked = false;
        for bell in self.rung.drain(..) {
            for index in (bell..self.links.bound()).step_by(BELLS) {
                let Some(link) = self.links.get_mut(index).filter(|link| link.is_ready()) else {
                    continue;
                };
                let spent = link.drain(sink, EFFORT);
                worked = true;
                self.has_endings |= link.rejected;
                if link.is_ready() {
                    self.control.ring(bell);
                }
                let traffic = &mut link.traffic;
                let before = if traffic.sweep == self.sweeps { traffic.frames } else { 0 };
                traffic.frames = before.saturating_add(spent);
                traffic.sweep = self.sweeps;
                let Some(header) = link.reader.as_ref().map(Reader::header) else { continue };
                let possible = self.is_enrolled && header.writer.enrolled.load(Relaxed) != 0;
                if possible
                    && self.promotes
                    && !link.polled
                    && link.traffic.frames >= BUSY_FRAMES
                    && self.polled.len() < MOST_POLLED
                {
                    header.polled.store(1, Relaxed);
                    link.polled = true;
                    self.polled.push(index);
                }
            }
        }
        worked
    }

    /// Serves polled rings alone, since a ring that is read here would earn no place on the list.
    #[inline(always)]
    pub fn take_next<T>(
        &mut self,
        peer: PeerId,
        length: usize,
        mut spins: u32,
        take: impl FnOnce(Head, RawSpan) -> Option<T>,
    ) -> Option<T> {
        let link = self
            .get_mut(peer.index())
            .filter(|link| link.peer == peer && link.polled && !link.rejected)?;
        let reader = link.reader.as_mut()?;
        while !reader.is_ready() {
            spins = spins.checked_sub(1)?;
            std::hint::spin_loop();
            reader.look_ahead(length);
        }
        // An answer often follows, and its line can cross while the caller works it out.
        if let Some(writer) = &mut link.writer {
            writer.warm(length);
        }
        let Some((head, payload)) = reader.peek_line() else {
            return Some(link.take_record(take)?.0);
        };
        let taken = take(head, payload)?;
        if reader.advance(LINE as u64) {
            link.publish();
        }
        Some(taken)
    }

    /// Stops polling the rings that were idle since the last sweep.
    pub fn sweep(&mut self, now: u64) {
        if now - self.swept_at < SWEEP_PERIOD {
            return;
        }
        self.swept_at = now;
        self.sweeps = self.sweeps.wrapping_add(1);
        let mut idle = self.polled.clone();
        idle.retain(|&index| {
            let Some(link) = self.links.get_mut(index) else { return false };
            let position = link.reader.as_ref().map_or(0, Reader::position);
            std::mem::replace(&mut link.traffic.swept_position, position) == position
        });
        if self.polled.len() > 1 {
            self.stop_polling(&idle);
        }
    }

    fn stop_polling(&mut self, indices: &[usize]) {
        for reader in indices.iter().filter_map(|&index| self.get(index)?.reader.as_ref()) {
            reader.header().polled.store(0, Relaxed);
        }
        // This pairs with `Writer::is_polled`. If it is refused, the rings stay on the list for good.
        if indices.is_empty() || !barrier::fence(Scope::AllProcesses) {
            return;
        }
        self.polled.retain(|index| !indices.contains(index));
        for &index in indices {
            if let Some(link) = self.links.get_mut(index) {
                link.polled = false;
                link.traffic.frames = 0;
                if link.is_ready() {
                    self.control.ring(index);
                }
            }
        }
    }

    /// Whether some ring is polled.
    pub fn is_busy(&self) -> bool {
        !self.polled.is_empty()
    }

    /// Asks the peers to wake this worker for a frame, and for room too if it `is_blocked`.
    pub fn arm(&mut self, is_blocked: bool) {
        self.stop_polling(&self.polled.clone());
        self.control.set_wants(if is_blocked { Wants::Room } else { Wants::Frames });
    }

    pub fn disarm(&mut self) {
        self.control.set_wants(Wants::Nothing);
    }
}
