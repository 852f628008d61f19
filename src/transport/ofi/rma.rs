//! Reads and writes of a peer's registered memory.
//!
//! Where the provider wants local memory registered, short host data goes through the slots'
//! buffers, and all other data is registered for its request. A provider's atomics are not atomic
//! with what the target's processors do, so those are left to frames.

use super::sends::MOST_SLOTS;
use super::slots::{Purpose, SlotId};
use super::state::{Connection, Engine, Lease, Part, Request};
use super::table::{AGAIN, DESTINATION, Opcode, Operation, Registered, SOURCE};
use crate::base::{Blocks, PeerId};
use crate::memory::{Refused, Run};
use crate::sys::log::Level;
use crate::transport::{PostStatus, RemoteCompletion};
use crate::wire::ofi::{BUFFER_BYTES, OfiRkey};
use std::ops::Range;

const LONGEST_PART: u64 = 1 << 30;

/// Gives the offsets of each run, unless the runs are too many for their bytes or lie outside the
/// registration.
fn runs_of(blocks: &[Blocks], remote: &OfiRkey) -> Option<Vec<Range<usize>>> {
    let length: usize = blocks.iter().map(|blocks| blocks.bytes()).sum();
    let count: usize = blocks.iter().map(|blocks| blocks.count).sum();
    if length == 0 || count > 4 + length / 4096 {
        return None;
    }
    let starts = blocks.iter().flat_map(|it| {
        (0..it.count).map(|at| it.part(at * it.length, 1).offset).map(|start| (start, it.length))
    });
    let run = |(start, length): (usize, usize)| {
        Some(start..start.checked_add(length).filter(|&end| end as u64 <= remote.length.get())?)
    };
    starts.map(run).collect()
}

impl Engine {
    /// Registers the caller's memory. Where that fails it says so once, and frames carry the data.
    ///
    /// # Safety
    /// The provider may use the memory as `access` allows, until it is deregistered.
    pub unsafe fn register(&mut self, run: Run, access: u32) -> Option<Registered> {
        let why = if run.allocation.is_some() && !self.endpoint.limits.takes_device_memory {
            "the provider takes no device memory".into()
        } else {
            // SAFETY: the caller has exposed the memory.
            match unsafe { self.endpoint.register(run, access) } {
                Ok(registered) => return Some(registered),
                Err(status) => self.endpoint.table.explain(status),
            }
        };
        if !std::mem::replace(&mut self.has_complained, true) {
            let text =
                format!("data goes through buffers: cannot register {} bytes: {why}", run.length);
            self.log.line(Level::Warn, text);
        }
        None
    }

    pub fn takes_rma(&mut self, peer: PeerId) -> bool {
        self.connections.get(peer).is_some_and(|it| it.is_up() && !it.origin.is_stopped)
    }

    /// Starts a read or a write, or gives `None` where the data must go another way.
    ///
    /// # Safety
    /// The provider may use `local` for this operation, until its completion has ended.
    pub unsafe fn start_rma(
        &mut self,
        peer: PeerId,
        opcode: Opcode,
        local: Run,
        remote: &OfiRkey,
        blocks: &[Blocks],
    ) -> Option<PostStatus> {
        let limits = &self.endpoint.limits;
        let (is_allowed, access) = match opcode {
            Opcode::Read => (remote.is_readable != 0, DESTINATION),
            _ => (remote.is_writable != 0 && limits.has_delivery_complete, SOURCE),
        };
        let runs = runs_of(blocks, remote).filter(|_| is_allowed)?;
        let length = runs.iter().map(|run| run.len() as u64).sum();
        let is_on_host = local.allocation.is_none();
        let is_buffered = is_on_host && limits.needs_descriptors && length <= BUFFER_BYTES as u64;
        let needs_registration = !is_on_host || limits.needs_descriptors && !is_buffered;
        let longest = limits.longest_message.min(LONGEST_PART) as usize;
        if local.length < length || !self.takes_rma(peer) {
            return None;
        }
        let region = remote.region.get();
        match if region == 0 { Lease::Granted } else { self.lease(peer, region) } {
            Lease::Denied => return None,
            Lease::Granted if self.connections.get(peer)?.origin.waiting.is_empty() => {}
            _ => return Some(PostStatus::Retry),
        }
        let registered = match needs_registration {
            // SAFETY: the caller has lent the memory, and the request deregisters it as it ends.
            true => Some(unsafe { self.register(Run { length, ..local }, access) }?),
            false => None,
        };
        self.serial += 1;
        let (origin, request) = (&mut self.connections.get(peer)?.origin, self.serial);
        let (descriptor, key) =
            (registered.as_ref().map_or(0, |it| it.descriptor), remote.key.get());
        let mut operation = Operation {
            start: local.start as usize,
            descriptor,
            key,
            opcode,
            ..Operation::default()
        };
        for run in runs {
            for offset in run.clone().step_by(longest) {
                operation.length = longest.min(run.end - offset);
                operation.remote_address = remote.address.get().wrapping_add(offset as u64);
                origin.waiting.push_back(Part { request, operation, is_buffered });
                operation.start += operation.length;
            }
        }
        let (completion, parts_left) = (RemoteCompletion::default(), origin.waiting.len());
        let status = PostStatus::Pending(completion.clone());
        let started = Request { completion, parts_left, has_failed: false, registered, region };
        origin.requests.insert(request, started);
        self.post_waiting(peer);
        Some(status)
    }

    /// Posts a connection's next part, or gives `None` if there is none or no room for it.
    pub fn post_part(&mut self, peer: PeerId) -> Option<()> {
        let Connection { origin, outbound, address, .. } = self.connections.get(peer)?;
        let &Part { request, mut operation, is_buffered } = origin.waiting.front()?;
        let mut posted = Err(0);
        if !origin.is_stopped {
            let Operation { start, length, opcode, .. } = operation;
            let local = Run { start: start as u64, length: length as u64, allocation: None };
            let destination = (is_buffered && opcode == Opcode::Read).then_some(local);
            operation.peer = address.filter(|_| outbound.posted < MOST_SLOTS)?;
            let purpose = Purpose::Part { peer, request, destination };
            let slot = self.slots.take(&mut self.endpoint, purpose)?;
            let own = self.slots.all[slot].operation(opcode, length);
            operation.context = own.context;
            if is_buffered {
                (operation.start, operation.descriptor) = (own.start, own.descriptor);
            }
            // SAFETY: a buffered part fits its slot, which is kept until the completion, and so is
            // the request's own memory.
            posted = unsafe {
                if is_buffered && opcode == Opcode::Write {
                    self.slots.all[slot].buffer().copy_from(start as *const u8, length);
                }
                self.endpoint.post(&operation).inspect_err(|_| self.slots.give_back(slot))
            };
        }
        if posted == Err(AGAIN) {
            return None;
        }
        origin.waiting.pop_front();
        match posted {
            Ok(()) => (outbound.posted, self.posted) = (outbound.posted + 1, self.posted + 1),
            Err(_) => self.complete_part(peer, request, None, false),
        }
        Some(())
    }

    /// A read through a slot's buffer has that slot, and the place for its bytes.
    pub fn complete_part(
        &mut self,
        peer: PeerId,
        number: u64,
        buffered: Option<(SlotId, Run)>,
        has_succeeded: bool,
    ) {
        let Some(Connection { origin, .. }) = self.connections.get(peer) else { return };
        let Some(request) = origin.requests.get_mut(&number) else { return };
        if let Some((slot, Run { start, length, .. })) = buffered.filter(|_| has_succeeded) {
            // SAFETY: the buffer holds so many bytes, and the caller's is in use until the request ends.
            unsafe { (start as *mut u8).copy_from(self.slots.all[slot].buffer(), length as usize) };
        }
        origin.is_stopped |= !has_succeeded;
        request.has_failed |= !has_succeeded;
        request.parts_left -= 1;
        if request.parts_left == 0
            && let Some(request) = origin.requests.remove(&number)
        {
            self.end_request(request);
            self.release_unused(peer);
        }
    }

    /// Gives a request's memory back. It has failed unless each of its parts has succeeded.
    pub fn end_request(&mut self, request: Request) {
        let Request { completion, parts_left, has_failed, registered, .. } = request;
        registered.into_iter().for_each(|it| self.endpoint.deregister(it));
        completion.end(if has_failed || parts_left > 0 { Err(Refused) } else { Ok(()) });
    }
}
