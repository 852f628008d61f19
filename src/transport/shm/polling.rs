//! Which rings are read, and when.
//!
//! A few busy rings are polled on every turn, and their writers do nothing but write. The others
//! ring the doorbell, at the price of a fence. Taking a ring off the polled list costs a
//! `membarrier`, which interrupts other processes, so it happens only in a sweep or before sleep.

use super::Shm;
use super::link::Link;
use super::ring::{LINE, Payload};
use super::station::{BELLS, Wants};
use crate::base::{PeerId, RawSpan, Result};
use crate::sys::barrier::{self, Scope};
use crate::sys::clock::{MILLISECOND, SECOND};
use crate::transport::Sink;
use crate::wire::frame::Head;
use std::sync::atomic::Ordering::Relaxed;

const MOST_POLLED: usize = 16;
/// Frames by doorbell, between two sweeps, that earn a ring its place on the polled list.
const BUSY_FRAMES: u32 = 8;
const SWEEP_PERIOD: u64 = 50 * MILLISECOND;
/// What one ring may take of a turn.
const EFFORT: i32 = 64;

impl Shm {
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut (impl Sink + ?Sized)) -> bool {
        let mut worked = false;
        for &index in &self.polled {
            if let Some(Some(link)) = self.links.get_mut(index)
                && link.is_ready()
            {
                link.drain(sink, EFFORT);
                worked = true;
                self.has_endings |= link.rejected;
            }
        }
        (self.station.is_rung() && self.answer_doorbell(sink)) | worked
    }

    /// Whether a poll would find nothing.
    #[inline(always)]
    pub fn is_silent(&self) -> bool {
        let is_ready = |&index: &usize| matches!(self.links.get(index), Some(Some(link)) if Link::is_ready(link));
        !self.station.is_rung() && !self.polled.iter().any(is_ready)
    }

    #[inline(never)]
    fn answer_doorbell(&mut self, sink: &mut (impl Sink + ?Sized)) -> bool {
        self.station.take_rung(&mut self.rung);
        let mut worked = false;
        for bell in self.rung.drain(..) {
            for index in (bell..self.links.len()).step_by(BELLS) {
                let Some(link) = self.links[index].as_mut().filter(|link| link.is_ready()) else {
                    continue;
                };
                let spent = link.drain(sink, EFFORT);
                worked = true;
                self.has_endings |= link.rejected;
                if link.is_ready() {
                    self.station.ring(bell);
                }
                let before = if link.traffic.0 == self.sweeps { link.traffic.1 } else { 0 };
                link.traffic = (self.sweeps, before.saturating_add(spent));
                let Some(header) = link.inbound.as_ref().map(|inbound| inbound.reader.header())
                else {
                    continue;
                };
                let possible = self.enrolled && header.writer.enrolled.load(Relaxed) != 0;
                if possible
                    && self.promotes
                    && !link.polled
                    && link.traffic.1 >= BUSY_FRAMES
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

    /// Serves polled rings alone: a ring that is read here earns no place on the list.
    #[inline(always)]
    pub fn take_next<T>(
        &mut self,
        peer: PeerId,
        length: usize,
        mut spins: u32,
        take: impl FnOnce(Head, RawSpan) -> Option<T>,
    ) -> Option<T> {
        let link = self
            .link_mut(peer)
            .filter(|link| link.peer == peer && link.polled && !link.rejected)?;
        let reader = &mut link.inbound.as_mut()?.reader;
        while !reader.is_ready() {
            spins = spins.checked_sub(1)?;
            std::hint::spin_loop();
            reader.look_ahead(length);
        }
        // An answer often follows, and its line can cross while the caller works it out.
        if let Some(writer) = &mut link.writer {
            writer.warm(length);
        }
        let (taken, size) = match reader.peek_line() {
            Some((head, payload)) => (take(head, payload)?, LINE as u64),
            None => {
                let (head, Payload::Here(payload), size) = reader.peek() else { return None };
                (take(head, payload)?, size)
            }
        };
        if reader.advance(size) {
            link.publish();
        }
        Some(taken)
    }

    /// Stops polling the rings that were idle since the last sweep.
    pub(super) fn sweep(&mut self, now: u64) {
        if now - self.swept < SWEEP_PERIOD {
            return;
        }
        (self.swept, self.sweeps) = (now, self.sweeps.wrapping_add(1));
        let mut idle = self.polled.clone();
        idle.retain(|&index| {
            let Some(link) = &mut self.links[index] else { return false };
            let position = link.inbound.as_ref().map_or(0, |inbound| inbound.reader.position());
            std::mem::replace(&mut link.swept_at, position) == position
        });
        if self.polled.len() > 1 {
            self.stop_polling(&idle);
        }
    }

    fn stop_polling(&mut self, indices: &[usize]) {
        for inbound in
            indices.iter().filter_map(|&index| self.links[index].as_ref()?.inbound.as_ref())
        {
            inbound.reader.header().polled.store(0, Relaxed);
        }
        // Pairs with `Writer::is_polled`. If it is refused, the rings stay on the list for good.
        if indices.is_empty() || !barrier::fence(Scope::AllProcesses) {
            return;
        }
        self.polled.retain(|index| !indices.contains(index));
        for &index in indices {
            if let Some(link) = &mut self.links[index] {
                (link.polled, link.traffic.1) = (false, 0);
                if link.is_ready() {
                    self.station.ring(index);
                }
            }
        }
    }

    /// Whether some ring is polled.
    pub fn is_busy(&self) -> bool {
        !self.polled.is_empty()
    }

    /// Fails with the reason why peers cannot connect.
    pub fn arm(&mut self, blocked: bool) -> Result<()> {
        self.stall.complain()?;
        self.stop_polling(&self.polled.clone());
        self.station.set_wants(if blocked { Wants::Room } else { Wants::Frames });
        Ok(())
    }

    pub fn longest_sleep(&self) -> u64 {
        let unwatched = self.stall.is_stalled() || self.has_endings || !self.polled.is_empty();
        if unwatched { MILLISECOND } else { 3600 * SECOND }
    }

    pub fn disarm(&mut self) {
        self.station.set_wants(Wants::Nothing);
    }
}
