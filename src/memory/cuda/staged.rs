//! Device data, which the host reads or writes through pinned bounce buffers, once, front to back.
//!
//! Reading fetches a few fragments ahead, and writing sends each off when it is full, so the GPU copies
//! some fragments while the host transfers others.

use super::Site;
use super::barrier::Barrier;
use super::combining::Combining;
use super::context_state::{ContextState, Direction, Event, LONGEST_PINNED, Pinned};
use super::copy_kernel::{CopyKernel, FEW_CALLS};
use super::gdrcopy;
use super::layout::{Copy2d, DeviceLayout, Packing};
use super::mapping::Borrowed;
use crate::base::{Error, RawSpan, RawSpanMut, Result};
use crate::memory::{Copied, Refused};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

/// Fragments grow from this, so that a transfer starts early and a long one takes few calls.
const FIRST_FRAGMENT: usize = 64 << 10;
const FRAGMENTS_AHEAD: usize = 4;
/// How far writing should be ahead of the device.
const WINDOW: usize = 8 * LONGEST_PINNED;

/// A part of the data, in a bounce buffer.
struct Fragment {
    memory: Pinned,
    /// The bytes of the data that it has.
    range: Range<usize>,
    /// Each context has an event behind its copies, which is removed once it is reached.
    events: Vec<Event>,
    /// What the copying kernel reads meanwhile.
    tables: Vec<Pinned>,
}

/// A copy from another device buffer, with no staging.
pub(super) struct DirectCopy {
    pub event: Event,
    /// This keeps another process's buffer mapped until the copy is over.
    pub _borrowed: Option<Borrowed>,
    pub _tables: Vec<Pinned>,
}

pub struct DeviceData {
    /// There is always at least one.
    pub(super) sites: Vec<Site>,
    pub(super) layout: DeviceLayout,
    pub(super) length: usize,
    /// The program's earlier copies, which must be over before the memory is touched.
    pub(super) barriers: Vec<Barrier>,
    pub(super) may_export: bool,
    /// Where this is set, a kernel takes the place of each copy to the device.
    pub(super) combining: Option<Combining>,
    /// Fragments that were written while there were barriers, and are not enqueued yet.
    held: Vec<Fragment>,
    fragments: VecDeque<Fragment>,
    /// The fragment that is being written.
    open: Option<Fragment>,
    /// Where the next fragment begins.
    next: usize,
    pub(super) direct: Option<DirectCopy>,
    failure: Option<Error>,
}

fn distinct<'a>(all: impl Iterator<Item = &'a Arc<ContextState>>) -> Vec<Arc<ContextState>> {
    let mut states = Vec::new();
    for state in all {
        if !states.iter().any(|known| Arc::ptr_eq(known, state)) {
            states.push(state.clone());
        }
    }
    states
}

impl DeviceData {
    pub(super) fn new(sites: Vec<Site>, layout: DeviceLayout, length: usize) -> Self {
        let unordered = distinct(sites.iter().flat_map(|site| &site.unordered));
        let barriers: Result<_> =
            unordered.iter().filter_map(|state| Barrier::new(state).transpose()).collect();
        Self {
            sites,
            layout,
            length,
            may_export: barriers.is_ok(),
            failure: barriers.as_ref().err().cloned(),
            barriers: barriers.unwrap_or_default(),
            combining: None,
            held: Vec::new(),
            fragments: VecDeque::new(),
            open: None,
            next: 0,
            direct: None,
        }
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// Remembers the first error, which fails the whole operation.
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.failure.get_or_insert(error)).ok()
    }

    /// Makes an empty fragment, at the offset where the last one ended.
    fn new_fragment(&mut self) -> Option<Fragment> {
        let length = self.next.clamp(FIRST_FRAGMENT, LONGEST_PINNED).min(self.length - self.next);
        let memory = self.note(self.sites[0].state.pinned(length))?;
        Some(Fragment {
            memory,
            range: self.next..self.next,
            events: Vec::new(),
            tables: Vec::new(),
        })
    }

    pub(super) fn states(&self) -> Vec<Arc<ContextState>> {
        distinct(self.sites.iter().map(|site| &site.state))
    }

    /// Copies short, contiguous data by the CPU, where gdrcopy has mapped it.
    fn copy_directly(&self, fragment: &mut Fragment, direction: Direction) -> bool {
        let (DeviceLayout::Strided(strided), Site { state, allocation, .. }) =
            (&self.layout, &self.sites[0])
        else {
            return false;
        };
        let start = strided.start() as u64;
        (fragment.range.start == 0 && self.combining.is_none())
            && strided.contiguous().is_some()
            && gdrcopy::try_copy(
                state,
                allocation,
                start,
                &mut fragment.memory[..fragment.range.end],
                direction,
            )
    }

    fn enqueue(&mut self, mut fragment: Fragment, direction: Direction) {
        if !self.copy_directly(&mut fragment, direction) {
            self.start_copies(&mut fragment, direction);
        }
        self.next = fragment.range.end;
        self.fragments.push_back(fragment);
    }

    /// Starts the copies between a fragment and the data. Parts on the host are copied at once.
    fn start_copies(&mut self, fragment: &mut Fragment, direction: Direction) {
        let copies =
            self.layout.packing(fragment.range.clone(), fragment.memory.as_mut_ptr() as usize);
        let directed =
            |copy: Copy2d| if direction == Direction::ToHost { copy } else { copy.backwards() };
        for on_host in copies.iter().filter(|it| it.site.is_none()) {
            let Copy2d { from, to, width, height } = directed(on_host.copy);
            for row in 0..height {
                // SAFETY: one side is the caller's data, and the other the fragment.
                unsafe { std::ptr::copy(from.at(row) as *const u8, to.at(row) as *mut u8, width) };
            }
        }
        for state in self.states() {
            let site_of = |it: &Packing| it.site.map(|site| &self.sites[site]);
            let is_here =
                |it: &&Packing| site_of(it).is_some_and(|it| Arc::ptr_eq(&it.state, &state));
            let here: Vec<_> = copies.iter().filter(is_here).map(|it| directed(it.copy)).collect();
            let is_valid = || {
                let mut at_sites = copies.chunk_by(|a, b| a.site == b.site);
                at_sites.all(|same| {
                    let spans = same.iter().map(|it| it.copy.source());
                    site_of(&same[0]).is_none_or(|site| site.allocation.admits_kernel(spans))
                })
            };
            let calls: usize = here.iter().map(|copy| copy.calls()).sum();
            let kernel = (calls > FEW_CALLS && is_valid()).then(|| CopyKernel::of(&state));
            let combining = self.combining.filter(|_| direction == Direction::ToDevice);
            let Fragment { memory, range, tables, .. } = fragment;
            // SAFETY: one side is the caller's data, and the other the fragment. Both are kept until the
            // fragment's events are reached, and `enqueue` makes the context current.
            let enqueued = state.enqueue(direction, |stream| unsafe {
                match (combining, kernel.flatten()) {
                    (Some(it), _) => it.enqueue(stream, memory.as_ptr() as usize, range.clone()),
                    (_, Some(kernel)) => kernel.enqueue(&state, stream, &here, tables),
                    _ => here.iter().try_for_each(|copy| copy.enqueue(stream, true)),
                }
            });
            if let Some((event, queued)) = self.note(enqueued) {
                fragment.events.push(event);
                self.note(queued);
            }
        }
    }

    /// Whether the barriers have passed. The fragments that waited for that are then enqueued.
    pub(super) fn may_copy(&mut self) -> bool {
        while let Some(barrier) = self.barriers.last() {
            let Some(passed) = barrier.poll() else { return false };
            self.barriers.pop();
            self.may_export &= self.note(passed).is_some();
        }
        for fragment in std::mem::take(&mut self.held) {
            self.enqueue(fragment, Direction::ToDevice);
        }
        true
    }

    /// Sends a written fragment to the device, now or after the barriers.
    fn store(&mut self, fragment: Fragment) {
        if self.may_copy() {
            self.enqueue(fragment, Direction::ToDevice);
        } else {
            self.next = fragment.range.end;
            self.held.push(fragment);
        }
    }

    /// Whether the copies of a fragment are over.
    fn has_arrived(&mut self, index: usize) -> bool {
        let Some(fragment) = self.fragments.get_mut(index) else { return false };
        while let Some(event) = fragment.events.last() {
            let Some(ended) = event.poll() else { return false };
            self.failure = self.failure.take().or(ended.err());
            fragment.events.pop();
        }
        fragment.tables.clear();
        true
    }

    /// Frees the fragments that end before an offset, once their copies are over.
    fn free_before(&mut self, offset: usize) {
        while self.fragments.front().is_some_and(|it| it.range.end <= offset) && self.has_arrived(0)
        {
            self.fragments.pop_front();
        }
    }

    pub fn readable(&mut self, offset: usize, least: usize) -> usize {
        if !self.may_copy() {
            return offset;
        }
        self.free_before(offset);
        while self.failure.is_none()
            && self.next < self.length
            && self.fragments.len() < FRAGMENTS_AHEAD
        {
            if let Some(mut fragment) = self.new_fragment() {
                fragment.range.end = self.length.min(self.next + fragment.memory.len());
                self.enqueue(fragment, Direction::ToHost);
            }
        }
        let (mut end, mut index) = (offset, 0);
        while end < offset + least && self.has_arrived(index) {
            end = self.fragments[index].range.end;
            index += 1;
        }
        if self.failure.is_some() { self.length } else { end }
    }

    /// The bytes from an offset to the end of their fragment, if that has arrived.
    fn fetched(&self, offset: usize) -> Option<&[u8]> {
        let fragment = self.fragments.iter().find(|fragment| fragment.range.contains(&offset))?;
        (fragment.events.is_empty() && self.failure.is_none())
            .then(|| &fragment.memory[offset - fragment.range.start..fragment.range.len()])
    }

    pub fn view(&self, range: Range<usize>) -> Option<&[u8]> {
        self.fetched(range.start)?.get(..range.len())
    }

    pub fn read(&self, offset: usize, mut into: RawSpanMut) -> Copied {
        let mut done = 0;
        while done < into.len() {
            let fetched = self.fetched(offset + done).ok_or(Refused)?;
            let (part, _) = RawSpan::from(fetched).split(into.len() - done);
            part.copy_to(into.part(done..done + part.len()));
            done += part.len();
        }
        Ok(())
    }

    pub fn writable(&mut self) -> usize {
        let may_copy = self.may_copy();
        self.free_before(self.length);
        match self.failure {
            Some(_) => self.length,
            None if !may_copy => WINDOW,
            None => {
                self.fragments.front().map_or(self.next, |fragment| fragment.range.start) + WINDOW
            }
        }
    }

    pub fn write(&mut self, mut from: RawSpan) -> Copied {
        while !from.is_empty() && self.failure.is_none() {
            if self.open.is_none() {
                self.free_before(self.length);
            }
            let Some(mut fragment) = self.open.take().or_else(|| self.new_fragment()) else {
                break;
            };
            let room = &mut fragment.memory[fragment.range.len()..];
            let (part, rest) = from.split(room.len());
            part.copy_to(&mut room[..part.len()]);
            fragment.range.end += part.len();
            from = rest;
            if fragment.range.len() == fragment.memory.len() || fragment.range.end == self.length {
                self.store(fragment);
            } else {
                self.open = Some(fragment);
            }
        }
        if self.failure.is_some() { Err(Refused) } else { Ok(()) }
    }

    fn is_idle(&mut self) -> bool {
        self.free_before(self.length);
        if let Some(ended) = self.direct.as_ref().and_then(|direct| direct.event.poll()) {
            self.direct = None;
            self.note(ended);
        }
        self.fragments.is_empty() && self.direct.is_none()
    }

    pub fn settle(&mut self) -> Option<Result<()>> {
        if let Some(fragment) = self.open.take() {
            self.store(fragment);
        }
        if !self.held.is_empty() && !self.may_copy() {
            return None;
        }
        self.is_idle().then(|| self.failure.clone().map_or(Ok(()), Err))
    }
}

impl Drop for DeviceData {
    fn drop(&mut self) {
        if !self.is_idle() {
            self.states().iter().for_each(|state| state.synchronize());
        }
    }
}
