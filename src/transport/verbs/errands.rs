//! Exports, and the reads, writes and atomics on a peer's.
//!
//! Short data goes through a buffer of the adapter's. Longer data is registered where it lies, and
//! is striped over the connection's rails.

use super::queue::Cargo;
use super::registrar::Registered;
use super::table::{LOCAL_WRITE, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE, Slice, Verb, Work};
use super::{Rail, Stage, Verbs};
use crate::base::{Blocks, PeerId, Rights};
use crate::memory::Refused;
use crate::memory::{Area, Data, Run};
use crate::sys::host;
use crate::transport::RemoteMemory;
use crate::transport::{PostStatus, Registration, RemoteCompletion, RemoteOp};
use crate::wire::rkey::Rkey;
use crate::wire::verbs::{BUFFER_BYTES, Exported, READ_BACK, RKEY_KIND};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use zerocopy::FromZeros;

/// Below these, frames are quicker than a registration that is kept, and than one that is not.
const SHORTEST_EXPORT: u64 = 32 << 10;
const SHORTEST_UNKEPT: u64 = 64 << 10;
const SHORTEST_STRIPE: usize = 64 << 10;
const LARGEST_PAGE: u64 = 1 << 30;

/// One errand. It ends when its last leg is dropped, and fails unless each was finished.
struct Trip {
    flight: RemoteCompletion,
    unfinished: AtomicUsize,
    memory: Option<Arc<Registered>>,
}

impl Drop for Trip {
    fn drop(&mut self) {
        self.memory = None;
        self.flight.end(if *self.unfinished.get_mut() == 0 { Ok(()) } else { Err(Refused) });
    }
}

/// The part of a trip that one piece of work does.
pub struct Leg {
    trip: Arc<Trip>,
    /// Where the bytes in its cargo's buffer belong.
    delivery: Option<Run>,
}

impl Leg {
    pub fn finish(self, buffer: Option<Slice>) {
        if let Some((from, to)) = buffer.zip(self.delivery) {
            // SAFETY: the buffer holds so many bytes, and the caller's is in use until the trip ends.
            unsafe {
                (to.start as *mut u8).copy_from(from.address as *const u8, to.length as usize)
            };
        }
        self.trip.unfinished.fetch_sub(1, Relaxed);
    }
}

fn export(run: Run, access: u32, registered: Arc<Registered>) -> (Rkey, Registration) {
    let address = registered.alias.wrapping_add(run.start - registered.run.start).into();
    let length = run.length.into();
    let mut body = Exported { address, length, access: access.into(), ..Exported::new_zeroed() };
    body.keys.iter_mut().zip(&registered.parts).for_each(|(key, it)| key.set(it.keys.remote));
    (Rkey::new(RKEY_KIND, &body), Some(registered))
}

/// Each run's offset and length, unless they are too many for their bytes or outside the export.
fn runs_of(blocks: &[Blocks], exported: &Exported) -> Option<Vec<(usize, usize)>> {
    let length: usize = blocks.iter().map(|blocks| blocks.bytes()).sum();
    let count: usize = blocks.iter().map(|blocks| blocks.count).sum();
    let runs = blocks.iter().flat_map(|&blocks| {
        (0..blocks.count).map(move |at| (blocks.part(at * blocks.length, 1).offset, blocks.length))
    });
    let is_inside = |run: &(usize, usize)| (run.0 + run.1) as u64 <= exported.length.get();
    (count <= 4 + length / 4096).then(|| runs.map(|run| Some(run).filter(is_inside)).collect())?
}

impl Rail {
    /// Adds a leg behind the trip's writes on this rail, if there are any and they need it.
    fn read_back(&mut self, trip: &Arc<Trip>, exported: &Exported, sink: Slice) {
        if let Some((write, Cargo { leg: Some(leg), .. })) = self.waiting.back()
            && exported.access.get() & READ_BACK != 0
            && write.verb == Verb::Write
            && Arc::ptr_eq(&leg.trip, trip)
        {
            let last = write.remote_address.wrapping_add(u64::from(write.local.length.max(1) - 1));
            let local = Slice { length: 1, ..sink };
            let read = Work { verb: Verb::Read, local, remote_address: last, ..*write };
            trip.unfinished.fetch_add(1, Relaxed);
            let leg = Some(Leg { trip: trip.clone(), delivery: None });
            self.waiting.push_back((read, Cargo { buffer: None, leg }));
        }
    }
}

impl RemoteMemory<Area> for Verbs {
    fn takes_region_rkeys(&self, peer: PeerId) -> bool {
        self.connection(peer).is_some_and(|it| it.stage == Stage::Up && !it.is_grounded)
    }

    fn register_buffer(&mut self, peer: PeerId, data: &Data) -> Option<(Rkey, Registration)> {
        let run = data
            .run()
            .filter(|run| run.length >= SHORTEST_EXPORT && self.takes_region_rkeys(peer))?;
        // SAFETY: the data is a send's.
        let registered = unsafe { self.registrar.find(&self.adapters, run, REMOTE_READ) }?;
        Some(export(run, REMOTE_READ, registered))
    }

    /// A card updates a region only where that is atomic with what the processors do to it.
    ///
    /// It acknowledges a write before memory has it. What comes later through the same card waits
    /// for host memory; otherwise the write must be read back, which takes the right to read.
    fn register_region(&mut self, area: &Area, rights: Rights) -> Option<(Rkey, Registration)> {
        let run = area.run().filter(|_| area.takes_direct_copies())?;
        let are_global = self.adapters.iter().all(|it| it.card.limits.has_global_atomics);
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
        // Cards give a key out again, so it is the address that makes a stale one miss.
        let alias = u64::from(u32::from_ne_bytes(host::random().ok()?)) * LARGEST_PAGE;
        let place = (run, alias + run.start % LARGEST_PAGE);
        // SAFETY: the region is exposed with these rights for as long as it keeps the hold.
        let registered = unsafe { self.registrar.register(&self.adapters, place, access) }?;
        Some(export(run, access | if reads_back { READ_BACK } else { 0 }, registered))
    }

    fn post(
        &mut self,
        peer: PeerId,
        errand: RemoteOp,
        data: Option<&mut Data>,
        export: &Rkey,
        blocks: &[Blocks],
    ) -> PostStatus {
        let started = || {
            let exported: Exported =
                export.body(RKEY_KIND).filter(|_| self.takes_region_rkeys(peer))?;
            let runs = runs_of(blocks, &exported)?;
            let length = runs.iter().map(|run| run.1 as u64).sum();
            let local = match data {
                Some(data) => Some(Run { length, ..data.run().filter(|it| it.length >= length)? }),
                None => None,
            };
            let (verb, needed, operands) = match errand {
                RemoteOp::Read => (Verb::Read, REMOTE_READ, [0; 2]),
                RemoteOp::Write => (Verb::Write, REMOTE_WRITE, [0; 2]),
                RemoteOp::Add(operand) => (Verb::Add, REMOTE_ATOMIC, [operand, 0]),
                RemoteOp::CompareSwap { expected, new } => {
                    (Verb::CompareSwap, REMOTE_ATOMIC, [expected, new])
                }
            };
            let first = &self.adapters[self.connection(peer)?.rails[0].adapter];
            let is_word =
                exported.address.get().wrapping_add(runs.first()?.0 as u64).is_multiple_of(8)
                    && matches!(runs[..], [(_, 8)]);
            let suits = needed != REMOTE_ATOMIC || is_word && first.card.limits.has_atomics;
            (suits && exported.access.get() & needed != 0).then_some(())?;
            let work = Work { verb, operands, ..Work::default() };
            match local {
                Some(local) if local.allocation.is_some() || length > BUFFER_BYTES as u64 => {
                    self.start_in_place(peer, work, local, (&exported, &runs))
                }
                _ => self.start_buffered(peer, work, local, (&exported, &runs)),
            }
        };
        let takeoff = started().unwrap_or(PostStatus::Unsupported);
        self.pump(peer.index());
        takeoff
    }

    fn pin(&mut self, addresses: Range<u64>) {
        self.registrar.vouch(addresses);
    }

    fn unpin(&mut self, addresses: Range<u64>) {
        self.registrar.retract(addresses);
    }
}

impl Verbs {
    /// All on the first rail, in order, so that the last leg stands for them all.
    fn start_buffered(
        &mut self,
        peer: PeerId,
        work: Work,
        local: Option<Run>,
        (exported, runs): (&Exported, &[(usize, usize)]),
    ) -> Option<PostStatus> {
        let rail = &mut self.connections[peer.index()].as_mut()?.rails[0];
        let Some(buffer) =
            rail.waiting.is_empty().then(|| self.adapters[rail.adapter].borrow()).flatten()
        else {
            // With no buffer left, nothing of this peer's may be under way to bring one back.
            return (!rail.bulk.is_idle()).then_some(PostStatus::Retry);
        };
        if let Some(from) = local.filter(|_| work.verb == Verb::Write) {
            // SAFETY: the data is an operation's own, and fits the buffer.
            unsafe {
                (buffer.address as *mut u8).copy_from(from.start as *const u8, from.length as usize)
            };
        }
        let (flight, mut address) = (RemoteCompletion::default(), buffer.address);
        let trip =
            Arc::new(Trip { flight: flight.clone(), unfinished: runs.len().into(), memory: None });
        for (index, &(offset, length)) in runs.iter().enumerate() {
            let is_last = index + 1 == runs.len();
            let work = Work {
                local: Slice { address, length: length as u32, key: buffer.key },
                remote_address: exported.address.get().wrapping_add(offset as u64),
                remote_key: exported.keys[rail.their_port].get(),
                ..work
            };
            let delivery = local.filter(|_| is_last && work.verb != Verb::Write);
            let leg = Some(Leg { trip: trip.clone(), delivery });
            rail.waiting.push_back((work, Cargo { buffer: is_last.then_some(buffer), leg }));
            address += length as u64;
        }
        rail.read_back(&trip, exported, self.adapters[rail.adapter].sink);
        Some(PostStatus::Pending(flight))
    }

    fn start_in_place(
        &mut self,
        peer: PeerId,
        work: Work,
        local: Run,
        (exported, runs): (&Exported, &[(usize, usize)]),
    ) -> Option<PostStatus> {
        let access = if work.verb == Verb::Write { 0 } else { LOCAL_WRITE };
        // SAFETY: the data is an operation's own, and is written only where that is its purpose.
        let memory = unsafe {
            match local.length >= SHORTEST_UNKEPT {
                true => self.registrar.find(&self.adapters, local, access),
                false => self.registrar.keep(&self.adapters, local),
            }
        }?;
        let connection = self.connections[peer.index()].as_mut()?;
        let (flight, mut address) = (RemoteCompletion::default(), local.start);
        let unfinished = 0.into();
        let trip =
            Arc::new(Trip { flight: flight.clone(), unfinished, memory: Some(memory.clone()) });
        let limits = self.adapters.iter().map(|it| it.card.limits.longest_message as usize);
        let longest = limits.min()?.clamp(SHORTEST_STRIPE, 1 << 30);
        for &(offset, length) in runs {
            let stripe = length
                .div_ceil(connection.rails.len())
                .next_multiple_of(SHORTEST_STRIPE)
                .min(longest);
            for at in (0..length).step_by(stripe) {
                let turn = trip.unfinished.fetch_add(1, Relaxed) % connection.rails.len();
                let (rail, length) = (&mut connection.rails[turn], stripe.min(length - at) as u32);
                let work = Work {
                    local: Slice { address, length, key: memory.parts[rail.adapter].keys.local },
                    remote_address: exported.address.get().wrapping_add((offset + at) as u64),
                    remote_key: exported.keys[rail.their_port].get(),
                    ..work
                };
                let leg = Some(Leg { trip: trip.clone(), delivery: None });
                rail.waiting.push_back((work, Cargo { buffer: None, leg }));
                address += u64::from(length);
            }
        }
        for rail in &mut connection.rails {
            rail.read_back(&trip, exported, self.adapters[rail.adapter].sink);
        }
        Some(PostStatus::Pending(flight))
    }

    /// Posts a connection's waiting work, as far as there is room.
    pub(super) fn pump(&mut self, index: usize) {
        let Some(Some(connection)) = self.connections.get_mut(index) else { return };
        for rail in &mut connection.rails {
            let adapter = &mut self.adapters[rail.adapter];
            while (connection.is_grounded || rail.bulk.has_room(adapter))
                && let Some((work, cargo)) = rail.waiting.pop_front()
            {
                // Work before it that is still posted may use its buffer, so that is not given back.
                if !connection.is_grounded {
                    // SAFETY: the cargo has the buffer, or the leg has the registration.
                    connection.is_grounded =
                        unsafe { rail.bulk.post(adapter, work, cargo) }.is_err();
                } else if rail.bulk.is_idle() {
                    adapter.spare.extend(cargo.buffer);
                }
            }
            if !rail.waiting.is_empty() && !self.backlogged.contains(&index) {
                self.backlogged.push(index);
            }
        }
    }
}
