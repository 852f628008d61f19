//! The state of a worker's completion queues, and the storage of their requests.
//!
//! A slot is free, then unused, then started, then ready, and is free again once its entry is taken.
//! Slots last as long as the worker and are reused oldest first, so a stale request is still
//! readable, and is mostly recognized as stale.

use super::request::{Record, Report, RequestPtr};
use crate::base::{Error, Result};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What a queue's request has in place of a callback. No function has this address, and x86-64
/// compares memory with it in one instruction.
const MARK: isize = -0x7461_6777;

/// How the operation of a queue's request ended.
pub struct CompletionEntry {
    pub argument: u64,
    pub result: Report,
    pub error: Option<Error>,
}

#[repr(C)]
struct Slot {
    /// The caller sees this record. It keeps the mark, and completes when the entry is made.
    outer: Record,
    /// The operation runs with this record.
    inner: Record,
    /// The address of the worker, and the slot's place in it. Neither ever changes.
    worker: *const (),
    index: usize,
}

/// A slot whose worker is alive.
#[derive(Clone, Copy)]
pub struct SlotPtr(NonNull<Slot>);

// SAFETY: the records are reached as any request's are, and the other fields are only read.
unsafe impl Send for SlotPtr {}

impl Record {
    /// Returns whether this is the request of a completion queue.
    ///
    /// # Safety
    /// The pointer is null or valid.
    #[inline(always)]
    pub unsafe fn is_of_queue(record: *const Self) -> bool {
        // SAFETY: the callback is a valid record's first word, and is set before any operation.
        !record.is_null() && unsafe { record.cast::<isize>().read() } == MARK
    }
}

impl SlotPtr {
    fn new(worker: *const (), index: usize) -> Self {
        let slot = Slot { outer: Record::new(None), inner: Record::new(None), worker, index };
        let slot = NonNull::from(Box::leak(Box::new(slot)));
        // SAFETY: the slot begins with the outer record's callback, which is never called.
        unsafe { slot.cast::<isize>().write(MARK) };
        Self(slot)
    }

    /// # Safety
    /// The record is a queue's request, and its worker is alive.
    pub unsafe fn from_outer(record: NonNull<Record>) -> Self {
        Self(record.cast())
    }

    /// # Safety
    /// The record came from [`Self::inner`], and its worker is alive.
    pub unsafe fn from_inner(record: NonNull<Record>) -> Self {
        // SAFETY: the record lies at that offset of a slot.
        Self(unsafe { record.byte_sub(std::mem::offset_of!(Slot, inner)) }.cast())
    }

    pub fn outer(self) -> NonNull<Record> {
        self.0.cast()
    }

    pub fn inner(self) -> NonNull<Record> {
        // SAFETY: the offset is inside the slot.
        unsafe { self.0.byte_add(std::mem::offset_of!(Slot, inner)) }.cast()
    }

    pub fn worker(self) -> *const () {
        // SAFETY: the slot lasts as long as its worker, and this field never changes.
        unsafe { (*self.0.as_ptr()).worker }
    }

    fn index(self) -> usize {
        // SAFETY: the slot lasts as long as its worker, and this field never changes.
        unsafe { (*self.0.as_ptr()).index }
    }
}

pub enum SlotState {
    Free,
    /// The caller has the request, and has not given it to an operation.
    Unused,
    Started,
    /// The entry waits to be taken.
    Ready(Report, Option<Error>),
}

struct Occupant {
    slot: SlotPtr,
    state: SlotState,
    queue: u64,
    argument: u64,
}

#[derive(Default)]
struct QueueState {
    /// The argument and the index of each started slot.
    started: BTreeSet<(u64, usize)>,
    /// The indices of the ready slots, oldest first.
    ready: VecDeque<usize>,
}

/// It lies under the worker's lock, and owns the slots.
#[derive(Default)]
pub struct QueueSlots {
    queues: BTreeMap<u64, QueueState>,
    slots: Vec<Occupant>,
    free: VecDeque<usize>,
}

fn find(queues: &mut BTreeMap<u64, QueueState>, queue: u64) -> Result<&mut QueueState> {
    queues
        .get_mut(&queue)
        .ok_or_else(|| Error::invalid("the queue is not this worker's, or has been destroyed"))
}

impl QueueSlots {
    pub fn create(&mut self) -> u64 {
        // No two queues of a process share an id. The count orders nothing else.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let queue = NEXT.fetch_add(1, Relaxed);
        self.queues.insert(queue, QueueState::default());
        queue
    }

    /// Removes a queue unless an operation of it is pending, and returns whether it did.
    pub fn try_destroy(&mut self, queue: u64) -> Result<bool> {
        if !find(&mut self.queues, queue)?.started.is_empty() {
            return Ok(false);
        }
        self.queues.remove(&queue);
        for (index, occupant) in self.slots.iter_mut().enumerate() {
            if occupant.queue == queue && !matches!(occupant.state, SlotState::Free) {
                occupant.state = SlotState::Free;
                self.free.push_back(index);
            }
        }
        Ok(true)
    }

    pub fn allocate(&mut self, worker: *const (), queue: u64, argument: u64) -> Result<SlotPtr> {
        find(&mut self.queues, queue)?;
        let index = self.free.pop_front().unwrap_or(self.slots.len());
        let occupy = |slot| Occupant { slot, state: SlotState::Unused, queue, argument };
        match self.slots.get_mut(index) {
            Some(occupant) => *occupant = occupy(occupant.slot),
            None => self.slots.push(occupy(SlotPtr::new(worker, index))),
        }
        let slot = self.slots[index].slot;
        // SAFETY: the slot lasts as long as this table.
        unsafe { RequestPtr::pending(slot.outer()) };
        Ok(slot)
    }

    /// Returns the state of a slot of this table, and refuses a free one.
    pub fn state(&self, slot: SlotPtr) -> Result<&SlotState> {
        match &self.slots[slot.index()].state {
            SlotState::Free => Err(Error::invalid(
                "the request's entry has been taken, or its queue destroyed; get a new request \
                 from a queue for each operation",
            )),
            state => Ok(state),
        }
    }

    /// Makes an unused slot a started one, whose inner record has this callback.
    pub fn start(
        &mut self,
        slot: SlotPtr,
        callback: unsafe extern "C" fn(*mut Record),
    ) -> Result<()> {
        if !matches!(self.state(slot)?, SlotState::Unused) {
            return Err(Error::invalid(
                "the request has had its operation, or was cancelled; get a new request from its \
                 queue for each operation",
            ));
        }
        let occupant = &mut self.slots[slot.index()];
        find(&mut self.queues, occupant.queue)?.started.insert((occupant.argument, slot.index()));
        occupant.state = SlotState::Started;
        // SAFETY: the slot was unused, so no operation has its inner record.
        unsafe { slot.inner().write(Record::new(Some(callback))) };
        Ok(())
    }

    /// Makes the entry of a slot that is unused, or whose operation has ended.
    pub fn finish(&mut self, slot: SlotPtr, result: Report, error: Option<Error>) -> Result<()> {
        let occupant = &mut self.slots[slot.index()];
        let queue = find(&mut self.queues, occupant.queue)?;
        queue.started.remove(&(occupant.argument, slot.index()));
        queue.ready.push_back(slot.index());
        occupant.state = SlotState::Ready(result, error);
        // SAFETY: the slot lasts as long as this table, and its outer record is pending until now.
        unsafe { Record::end(slot.outer(), result) };
        Ok(())
    }

    /// Returns the started slots of a queue that have this argument, or any.
    pub fn started(&mut self, queue: u64, argument: Option<u64>) -> Result<Vec<SlotPtr>> {
        let range = (argument.unwrap_or(0), 0)..=(argument.unwrap_or(u64::MAX), usize::MAX);
        let started = find(&mut self.queues, queue)?.started.range(range);
        Ok(started.map(|&(_, index)| self.slots[index].slot).collect())
    }

    /// Takes a queue's oldest entry, and frees its slot.
    pub fn take(&mut self, queue: u64) -> Result<Option<CompletionEntry>> {
        let Some(index) = find(&mut self.queues, queue)?.ready.pop_front() else { return Ok(None) };
        let Occupant { state, argument, .. } = &mut self.slots[index];
        let SlotState::Ready(result, error) = std::mem::replace(state, SlotState::Free) else {
            unreachable!("only ready slots are listed as ready")
        };
        self.free.push_back(index);
        Ok(Some(CompletionEntry { argument: *argument, result, error }))
    }

    pub fn has_entries(&self) -> bool {
        self.queues.values().any(|queue| !queue.ready.is_empty())
    }

    /// Lets pending operations end without a callback, which must not enter a worker that is being
    /// dropped.
    pub fn detach(&mut self) {
        for occupant in &self.slots {
            // SAFETY: the slot is alive, and no other thread is in a worker that is being dropped.
            unsafe { (*occupant.slot.inner().as_ptr()).callback = None };
        }
    }
}

impl Drop for QueueSlots {
    fn drop(&mut self) {
        for occupant in &self.slots {
            // SAFETY: the slot came from a box, and the worker has let go of all requests.
            drop(unsafe { Box::from_raw(occupant.slot.0.as_ptr()) });
        }
    }
}
