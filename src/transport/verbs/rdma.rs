//! Rkeys, and the RDMA reads, writes and atomics on a peer's registered memory.
//!
//! Short data goes through a buffer of the adapter's. Longer data is registered where it lies, and
//! is striped over the connection's rails.

use super::cache::Registered;
use super::queue::Work;
use super::request::{RdmaRequest, RequestPart};
use super::state::{Rail, Verbs};
use super::table::{
    LOCAL_WRITE, Opcode, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE, Sge, WorkRequest,
};
use crate::base::{Blocks, PeerId, Rights};
use crate::memory::{Area, Data, Run};
use crate::sys::host;
use crate::transport::{PostStatus, Registration, RemoteMemory, RemoteOp};
use crate::wire::rkey::Rkey;
use crate::wire::verbs::{BUFFER_BYTES, READ_BACK, RKEY_KIND, VerbsRkey};
use std::ops::Range;
use std::sync::Arc;
use zerocopy::FromZeros;

/// Frames are quicker than a cached registration below the first length, and than a new one below
/// the second.
const SHORTEST_REGISTERED: u64 = 32 << 10;
const SHORTEST_UNKEPT: u64 = 64 << 10;
const SHORTEST_STRIPE: usize = 64 << 10;
const LARGEST_PAGE: u64 = 1 << 30;

fn rkey_of(run: Run, access: u32, registered: Arc<Registered>) -> (Rkey, Registration) {
    let address = registered.alias.wrapping_add(run.start - registered.run.start).into();
    let length = run.length.into();
    let mut body = VerbsRkey { address, length, access: access.into(), ..VerbsRkey::new_zeroed() };
    body.keys.iter_mut().zip(&registered.parts).for_each(|(key, it)| key.set(it.keys.remote));
    (Rkey::new(RKEY_KIND, &body), Some(registered))
}

/// Gives the offsets of each run, unless the runs are too many for their bytes or lie outside the
/// registration.
fn runs_of(blocks: &[Blocks], remote: &VerbsRkey) -> Option<Vec<Range<usize>>> {
    let length: usize = blocks.iter().map(|blocks| blocks.bytes()).sum();
    let count: usize = blocks.iter().map(|blocks| blocks.count).sum();
    if count > 4 + length / 4096 {
        return None;
    }
    let mut runs = Vec::with_capacity(count);
    for blocks in blocks {
        for at in 0..blocks.count {
            let start = blocks.part(at * blocks.length, 1).offset;
            runs.push(start..start.checked_add(blocks.length)?);
        }
    }
    runs.iter().all(|run| run.end as u64 <= remote.length.get()).then_some(runs)
}

/// An operation that has been checked, and is ready to be cut into work requests.
struct Operation {
    /// Each work request takes its opcode and its operands from this.
    template: WorkRequest,
    remote: VerbsRkey,
    runs: Vec<Range<usize>>,
}

impl Rail {
    /// Queues the part of a request that goes between `local` and an offset in the peer's memory.
    fn queue(&mut self, operation: &Operation, local: Sge, offset: usize, part: RequestPart) {
        let request = WorkRequest {
            local,
            remote_address: operation.remote.address.get().wrapping_add(offset as u64),
            remote_key: operation.remote.keys[self.their_port].get(),
            ..operation.template
        };
        self.waiting.push_back(Work { request, buffer: None, part: Some(part) });
    }

    /// Adds a read behind the request's writes on this rail, if there are any and they need it.
    fn read_back(&mut self, request: &Arc<RdmaRequest>, remote: &VerbsRkey, sink: Sge) {
        if let Some(Work { request: write, part: Some(part), .. }) = self.waiting.back()
            && remote.access.get() & READ_BACK != 0
            && write.opcode == Opcode::Write
            && Arc::ptr_eq(&part.request, request)
        {
            let last = write.remote_address.wrapping_add(u64::from(write.local.length.max(1) - 1));
            let local = Sge { length: 1, ..sink };
            let read = WorkRequest { opcode: Opcode::Read, local, remote_address: last, ..*write };
            self.waiting.push_back(Work {
                request: read,
                buffer: None,
                part: Some(request.part(None)),
            });
        }
    }
}

impl RemoteMemory<Area> for Verbs {
    fn takes_region_rkeys(&self, peer: PeerId) -> bool {
        self.connection_if_up(peer).is_some_and(|connection| !connection.is_rdma_in_error)
    }

    fn register_buffer(&mut self, peer: PeerId, data: &Data) -> Option<(Rkey, Registration)> {
        let run = data.run()?;
        if run.length < SHORTEST_REGISTERED || !self.takes_region_rkeys(peer) {
            return None;
        }
        // SAFETY: the run is a send's buffer, which stays valid and unwritten until the send ends.
        let registered = unsafe { self.cache.find(&self.adapters, run, REMOTE_READ) }?;
        Some(rkey_of(run, REMOTE_READ, registered))
    }

    /// An HCA updates a region only where that is atomic with what the processors do to it.
    ///
    /// It acknowledges a write before memory has it. What comes later through the same HCA waits
    /// for host memory; otherwise the write must be read back, which takes the right to read.
    fn register_region(&mut self, area: &Area, rights: Rights) -> Option<(Rkey, Registration)> {
        let run = area.run().filter(|_| area.takes_direct_copies())?;
        let are_global = self.adapters.iter().all(|it| it.hca.limits.has_global_atomics);
        let reads_back = !self.has_one_way_in || run.allocation.is_some();
        let to_write = if reads_back { Rights::WRITE | Rights::READ } else { Rights::WRITE };
        let takes_atomics = are_global && run.allocation.is_none();
        let grant = |needed, flags| if rights.contains(needed) { flags } else { 0 };
        let access = grant(Rights::READ, REMOTE_READ)
            | grant(to_write, REMOTE_WRITE | LOCAL_WRITE)
            | grant(Rights::ATOMIC, if takes_atomics { REMOTE_ATOMIC | LOCAL_WRITE } else { 0 });
        if access == 0 || run.length == 0 {
            return None;
        }
        // HCAs give a key out again, so it is the address that makes a stale one miss.
        let alias = u64::from(u32::from_ne_bytes(host::random().ok()?)) * LARGEST_PAGE;
        let alias = alias + run.start % LARGEST_PAGE;
        // SAFETY: the region is exposed with these rights for as long as it keeps the registration.
        let registered = unsafe { self.cache.register(&self.adapters, run, alias, access) }?;
        Some(rkey_of(run, access | if reads_back { READ_BACK } else { 0 }, registered))
    }

    fn post(
        &mut self,
        peer: PeerId,
        op: RemoteOp,
        data: Option<&mut Data>,
        rkey: &Rkey,
        blocks: &[Blocks],
    ) -> PostStatus {
        let status = self.start(peer, op, data, rkey, blocks).unwrap_or(PostStatus::Unsupported);
        self.post_waiting(peer.index());
        status
    }

    fn pin(&mut self, addresses: Range<u64>) {
        self.cache.pin(addresses);
    }

    fn unpin(&mut self, addresses: Range<u64>) {
        self.cache.unpin(addresses);
    }
}

impl Verbs {
    /// Queues an operation's work requests, or gives `None` where RDMA cannot do it.
    fn start(
        &mut self,
        peer: PeerId,
        op: RemoteOp,
        data: Option<&mut Data>,
        rkey: &Rkey,
        blocks: &[Blocks],
    ) -> Option<PostStatus> {
        let remote: VerbsRkey = rkey.body(RKEY_KIND).filter(|_| self.takes_region_rkeys(peer))?;
        let runs = runs_of(blocks, &remote)?;
        let length = runs.iter().map(|run| run.len() as u64).sum();
        let (opcode, needed, operands) = match op {
            RemoteOp::Read => (Opcode::Read, REMOTE_READ, [0; 2]),
            RemoteOp::Write => (Opcode::Write, REMOTE_WRITE, [0; 2]),
            RemoteOp::Add(operand) => (Opcode::Add, REMOTE_ATOMIC, [operand, 0]),
            RemoteOp::CompareSwap { expected, new } => {
                (Opcode::CompareSwap, REMOTE_ATOMIC, [expected, new])
            }
        };
        let local = match data {
            Some(data) => Some(Run { length, ..data.run().filter(|it| it.length >= length)? }),
            None => None,
        };
        let address = remote.address.get().wrapping_add(runs.first()?.start as u64);
        let is_word = runs.len() == 1 && length == 8 && address.is_multiple_of(8);
        let limits = self.adapters[self.connection(peer)?.rails[0].adapter].hca.limits;
        let suits =
            if needed == REMOTE_ATOMIC { is_word && limits.has_atomics } else { local.is_some() };
        if !suits || remote.access.get() & needed == 0 {
            return None;
        }
        let template = WorkRequest { opcode, operands, ..WorkRequest::default() };
        let operation = Operation { template, remote, runs };
        match local {
            Some(local) if local.allocation.is_some() || length > BUFFER_BYTES as u64 => {
                self.start_in_place(peer, &operation, local)
            }
            _ => self.start_buffered(peer, &operation, local),
        }
    }

    /// Queues everything on the first rail and in order, so that the last part stands for them all.
    fn start_buffered(
        &mut self,
        peer: PeerId,
        operation: &Operation,
        local: Option<Run>,
    ) -> Option<PostStatus> {
        let rail = &mut self.connections.get_mut(peer.index())?.rails[0];
        let adapter = &mut self.adapters[rail.adapter];
        let Some(buffer) = rail.waiting.is_empty().then(|| adapter.borrow()).flatten() else {
            // With no buffer left, nothing of this peer's may be under way to bring one back.
            return (!rail.bulk.is_idle()).then_some(PostStatus::Retry);
        };
        let is_write = operation.template.opcode == Opcode::Write;
        if let Some(Run { start, length, .. }) = local.filter(|_| is_write) {
            // SAFETY: the run is the operation's own host memory, and `start` found that it fits.
            unsafe { (buffer.address as *mut u8).copy_from(start as *const u8, length as usize) };
        }
        let (request, mut address) = (RdmaRequest::new(None), buffer.address);
        for (index, run) in operation.runs.iter().enumerate() {
            let delivery = local.filter(|_| !is_write && index + 1 == operation.runs.len());
            let slice = Sge { address, length: run.len() as u32, ..buffer };
            rail.queue(operation, slice, run.start, request.part(delivery));
            address += run.len() as u64;
        }
        rail.waiting.back_mut()?.buffer = Some(buffer);
        rail.read_back(&request, &operation.remote, adapter.sink);
        Some(PostStatus::Pending(request.completion.clone()))
    }

    fn start_in_place(
        &mut self,
        peer: PeerId,
        operation: &Operation,
        local: Run,
    ) -> Option<PostStatus> {
        let access = if operation.template.opcode == Opcode::Write { 0 } else { LOCAL_WRITE };
        // SAFETY: the data is an operation's own, and is written only where that is its purpose.
        let memory = unsafe {
            match local.length >= SHORTEST_UNKEPT {
                true => self.cache.find(&self.adapters, local, access),
                false => self.cache.keep(&self.adapters, local),
            }
        }?;
        let rails = &mut self.connections.get_mut(peer.index())?.rails;
        let limits = self.adapters.iter().map(|it| it.hca.limits.longest_message as usize);
        let longest = limits.min()?.clamp(SHORTEST_STRIPE, 1 << 30);
        let (request, mut address) = (RdmaRequest::new(Some(memory.clone())), local.start);
        let mut turns = (0..rails.len()).cycle();
        for run in &operation.runs {
            let stripe = run.len().div_ceil(rails.len()).next_multiple_of(SHORTEST_STRIPE);
            let stripe = stripe.clamp(SHORTEST_STRIPE, longest);
            for (offset, turn) in run.clone().step_by(stripe).zip(&mut turns) {
                let length = stripe.min(run.end - offset) as u32;
                let key = memory.parts[rails[turn].adapter].keys.local;
                rails[turn].queue(
                    operation,
                    Sge { address, length, key },
                    offset,
                    request.part(None),
                );
                address += u64::from(length);
            }
        }
        for rail in rails {
            rail.read_back(&request, &operation.remote, self.adapters[rail.adapter].sink);
        }
        Some(PostStatus::Pending(request.completion.clone()))
    }

    /// Goes on with every connection whose work waits for room.
    pub(super) fn post_backlog(&mut self) {
        std::mem::take(&mut self.backlogged).into_iter().for_each(|index| self.post_waiting(index));
    }

    /// Posts a connection's waiting work, as far as there is room.
    fn post_waiting(&mut self, index: usize) {
        let Some(connection) = self.connections.get_mut(index) else { return };
        for rail in &mut connection.rails {
            let adapter = &mut self.adapters[rail.adapter];
            while (connection.is_rdma_in_error || rail.bulk.has_room(adapter))
                && let Some(work) = rail.waiting.pop_front()
            {
                if !connection.is_rdma_in_error {
                    // SAFETY: the request's last work has the buffer, or the part has the registration.
                    connection.is_rdma_in_error = unsafe { rail.bulk.post(adapter, work) }.is_err();
                } else if rail.bulk.is_idle() {
                    // Otherwise an earlier part that is still posted might be using the buffer.
                    adapter.spare.extend(work.buffer);
                }
            }
            if !rail.waiting.is_empty() && !self.backlogged.contains(&index) {
                self.backlogged.push(index);
            }
        }
    }
}
