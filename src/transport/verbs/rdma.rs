//! Rkeys, and the RDMA reads, writes and atomics on a peer's registered memory.
//!
//! Short data goes through a buffer of the adapter's. Longer data is registered where it lies, and
//! is striped over the connection's rails.

use super::cache::Registered;
use super::queue::WrContext;
use super::request::{RdmaRequest, RequestPart};
use super::state::{Rail, Stage, Verbs};
use super::table::{
    LOCAL_WRITE, Opcode, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE, Sge, WorkRequest,
};
use crate::base::{Blocks, PeerId, Rights};
use crate::memory::{Area, Data, Run};
use crate::sys::host;
use crate::transport::RemoteMemory;
use crate::transport::{PostStatus, Registration, RemoteCompletion, RemoteOp};
use crate::wire::rkey::Rkey;
use crate::wire::verbs::{BUFFER_BYTES, READ_BACK, RKEY_KIND, VerbsRkey};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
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

/// Gives the offset and the length of each run, unless the runs are too many for their bytes or lie
/// outside the registration.
fn runs_of(blocks: &[Blocks], remote: &VerbsRkey) -> Option<Vec<(usize, usize)>> {
    let length: usize = blocks.iter().map(|blocks| blocks.bytes()).sum();
    let count: usize = blocks.iter().map(|blocks| blocks.count).sum();
    let runs = blocks.iter().flat_map(|&blocks| {
        (0..blocks.count).map(move |at| (blocks.part(at * blocks.length, 1).offset, blocks.length))
    });
    let is_inside = |run: &(usize, usize)| (run.0 + run.1) as u64 <= remote.length.get();
    (count <= 4 + length / 4096).then(|| runs.map(|run| Some(run).filter(is_inside)).collect())?
}

impl Rail {
    /// Adds a part behind the request's writes on this rail, if there are any and they need it.
    fn read_back(&mut self, request: &Arc<RdmaRequest>, remote: &VerbsRkey, sink: Sge) {
        if let Some((write, WrContext { part: Some(part), .. })) = self.waiting.back()
            && remote.access.get() & READ_BACK != 0
            && write.opcode == Opcode::Write
            && Arc::ptr_eq(&part.request, request)
        {
            let last = write.remote_address.wrapping_add(u64::from(write.local.length.max(1) - 1));
            let local = Sge { length: 1, ..sink };
            let read = WorkRequest { opcode: Opcode::Read, local, remote_address: last, ..*write };
            request.unfinished.fetch_add(1, Relaxed);
            let part = Some(RequestPart { request: request.clone(), delivery: None });
            self.waiting.push_back((read, WrContext { buffer: None, part }));
        }
    }
}

impl RemoteMemory<Area> for Verbs {
    fn takes_region_rkeys(&self, peer: PeerId) -> bool {
        self.connection(peer).is_some_and(|it| it.stage == Stage::Up && !it.is_rdma_in_error)
    }

    fn register_buffer(&mut self, peer: PeerId, data: &Data) -> Option<(Rkey, Registration)> {
        let run = data
            .run()
            .filter(|run| run.length >= SHORTEST_REGISTERED && self.takes_region_rkeys(peer))?;
        // SAFETY: the data is a send's.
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
        let reads_back = self.adapters.len() > 1 || run.allocation.is_some();
        let to_write = if reads_back { Rights::WRITE | Rights::READ } else { Rights::WRITE };
        let granted = [
            (Rights::READ, REMOTE_READ),
            (to_write, REMOTE_WRITE | LOCAL_WRITE),
            (
                Rights::ATOMIC,
                if are_global && run.allocation.is_none() {
                    REMOTE_ATOMIC | LOCAL_WRITE
                } else {
                    0
                },
            ),
        ];
        let access =
            granted.iter().filter(|it| rights.contains(it.0)).fold(0, |all, it| all | it.1);
        (access != 0 && run.length > 0).then_some(())?;
        // HCAs give a key out again, so it is the address that makes a stale one miss.
        let alias = u64::from(u32::from_ne_bytes(host::random().ok()?)) * LARGEST_PAGE;
        let place = (run, alias + run.start % LARGEST_PAGE);
        // SAFETY: the region is exposed with these rights for as long as it keeps the hold.
        let registered = unsafe { self.cache.register(&self.adapters, place, access) }?;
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
        let started = || {
            let remote: VerbsRkey =
                rkey.body(RKEY_KIND).filter(|_| self.takes_region_rkeys(peer))?;
            let runs = runs_of(blocks, &remote)?;
            let length = runs.iter().map(|run| run.1 as u64).sum();
            let local = match data {
                Some(data) => Some(Run { length, ..data.run().filter(|it| it.length >= length)? }),
                None => None,
            };
            let (opcode, needed, operands) = match op {
                RemoteOp::Read => (Opcode::Read, REMOTE_READ, [0; 2]),
                RemoteOp::Write => (Opcode::Write, REMOTE_WRITE, [0; 2]),
                RemoteOp::Add(operand) => (Opcode::Add, REMOTE_ATOMIC, [operand, 0]),
                RemoteOp::CompareSwap { expected, new } => {
                    (Opcode::CompareSwap, REMOTE_ATOMIC, [expected, new])
                }
            };
            let first = &self.adapters[self.connection(peer)?.rails[0].adapter];
            let is_word =
                remote.address.get().wrapping_add(runs.first()?.0 as u64).is_multiple_of(8)
                    && matches!(runs[..], [(_, 8)]);
            let suits = needed != REMOTE_ATOMIC || is_word && first.hca.limits.has_atomics;
            (suits && remote.access.get() & needed != 0).then_some(())?;
            let work = WorkRequest { opcode, operands, ..WorkRequest::default() };
            match local {
                Some(local) if local.allocation.is_some() || length > BUFFER_BYTES as u64 => {
                    self.start_in_place(peer, work, local, (&remote, &runs))
                }
                _ => self.start_buffered(peer, work, local, (&remote, &runs)),
            }
        };
        let status = started().unwrap_or(PostStatus::Unsupported);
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
    /// Posts everything on the first rail and in order, so that the last part stands for them all.
    fn start_buffered(
        &mut self,
        peer: PeerId,
        work: WorkRequest,
        local: Option<Run>,
        (remote, runs): (&VerbsRkey, &[(usize, usize)]),
    ) -> Option<PostStatus> {
        let rail = &mut self.connections[peer.index()].as_mut()?.rails[0];
        let Some(buffer) =
            rail.waiting.is_empty().then(|| self.adapters[rail.adapter].borrow()).flatten()
        else {
            // With no buffer left, nothing of this peer's may be under way to bring one back.
            return (!rail.bulk.is_idle()).then_some(PostStatus::Retry);
        };
        if let Some(from) = local.filter(|_| work.opcode == Opcode::Write) {
            // SAFETY: the data is an operation's own, and fits the buffer.
            unsafe {
                (buffer.address as *mut u8).copy_from(from.start as *const u8, from.length as usize)
            };
        }
        let (completion, mut address) = (RemoteCompletion::default(), buffer.address);
        let request = Arc::new(RdmaRequest {
            completion: completion.clone(),
            unfinished: runs.len().into(),
            memory: None,
        });
        for (index, &(offset, length)) in runs.iter().enumerate() {
            let is_last = index + 1 == runs.len();
            let work = WorkRequest {
                local: Sge { address, length: length as u32, key: buffer.key },
                remote_address: remote.address.get().wrapping_add(offset as u64),
                remote_key: remote.keys[rail.their_port].get(),
                ..work
            };
            let delivery = local.filter(|_| is_last && work.opcode != Opcode::Write);
            let part = Some(RequestPart { request: request.clone(), delivery });
            rail.waiting.push_back((work, WrContext { buffer: is_last.then_some(buffer), part }));
            address += length as u64;
        }
        rail.read_back(&request, remote, self.adapters[rail.adapter].sink);
        Some(PostStatus::Pending(completion))
    }

    fn start_in_place(
        &mut self,
        peer: PeerId,
        work: WorkRequest,
        local: Run,
        (remote, runs): (&VerbsRkey, &[(usize, usize)]),
    ) -> Option<PostStatus> {
        let access = if work.opcode == Opcode::Write { 0 } else { LOCAL_WRITE };
        // SAFETY: the data is an operation's own, and is written only where that is its purpose.
        let memory = unsafe {
            match local.length >= SHORTEST_UNKEPT {
                true => self.cache.find(&self.adapters, local, access),
                false => self.cache.keep(&self.adapters, local),
            }
        }?;
        let connection = self.connections[peer.index()].as_mut()?;
        let (completion, mut address) = (RemoteCompletion::default(), local.start);
        let unfinished = 0.into();
        let request = Arc::new(RdmaRequest {
            completion: completion.clone(),
            unfinished,
            memory: Some(memory.clone()),
        });
        let limits = self.adapters.iter().map(|it| it.hca.limits.longest_message as usize);
        let longest = limits.min()?.clamp(SHORTEST_STRIPE, 1 << 30);
        for &(offset, length) in runs {
            let stripe = length
                .div_ceil(connection.rails.len())
                .next_multiple_of(SHORTEST_STRIPE)
                .min(longest);
            for at in (0..length).step_by(stripe) {
                let turn = request.unfinished.fetch_add(1, Relaxed) % connection.rails.len();
                let (rail, length) = (&mut connection.rails[turn], stripe.min(length - at) as u32);
                let work = WorkRequest {
                    local: Sge { address, length, key: memory.parts[rail.adapter].keys.local },
                    remote_address: remote.address.get().wrapping_add((offset + at) as u64),
                    remote_key: remote.keys[rail.their_port].get(),
                    ..work
                };
                let part = Some(RequestPart { request: request.clone(), delivery: None });
                rail.waiting.push_back((work, WrContext { buffer: None, part }));
                address += u64::from(length);
            }
        }
        for rail in &mut connection.rails {
            rail.read_back(&request, remote, self.adapters[rail.adapter].sink);
        }
        Some(PostStatus::Pending(completion))
    }

    /// Posts a connection's waiting work, as far as there is room.
    pub(super) fn post_waiting(&mut self, index: usize) {
        let Some(Some(connection)) = self.connections.get_mut(index) else { return };
        for rail in &mut connection.rails {
            let adapter = &mut self.adapters[rail.adapter];
            while (connection.is_rdma_in_error || rail.bulk.has_room(adapter))
                && let Some((work, context)) = rail.waiting.pop_front()
            {
                // An earlier request that is still posted may use the buffer, so it is not given back.
                if !connection.is_rdma_in_error {
                    // SAFETY: the context has the buffer, or the part has the registration.
                    connection.is_rdma_in_error =
                        unsafe { rail.bulk.post(adapter, work, context) }.is_err();
                } else if rail.bulk.is_idle() {
                    adapter.spare.extend(context.buffer);
                }
            }
            if !rail.waiting.is_empty() && !self.backlogged.contains(&index) {
                self.backlogged.push(index);
            }
        }
    }
}
