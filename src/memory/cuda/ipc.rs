//! CUDA IPC: copies from one device buffer to another on the same host. The destination's process
//! makes them, so no peer's GPU ever writes a buffer of this one.

use super::Site;
use super::context_state::Direction;
use super::copy_kernel::{CopyKernel, FEW_CALLS};
use super::descriptors::Export;
use super::driver::Allocation;
use super::imports;
use super::layout::{Copy2d, DeviceLayout};
use super::library::call;
use super::mapping::{Import, IpcAllocation};
use super::staged::{DeviceData, DirectCopy};
use crate::base::{Blocks, Dimension, Error, MOST_DIMENSIONS, Result, reach};
use crate::memory::{Run, Strided};
use crate::sys::host;
use crate::sys::process::Pid;
use crate::wire::rkey::Rkey;
use std::sync::{Arc, LazyLock};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

/// The kinds of rkey: with the driver's handle, or with a list of descriptors.
const BY_HANDLE: u8 = 1;
const BY_DESCRIPTOR: u8 = 4;
/// In the time of a call, staging moves about this much.
const WORTH_A_CALL: usize = 32 << 10;
/// Data in more 2D copies than this is staged, which bounds the kernel's tables.
const MOST_COPIES: usize = 32 << 10;

/// The body of an rkey for device data.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PackedRkey {
    exported: IpcAllocation,
    /// The first block's offset in the allocation.
    offset: u64,
    block: u64,
    /// Each has a count and a stride, and the innermost comes first.
    dimensions: [[u64; 2]; MOST_DIMENSIONS],
}

/// The process at the other end of a link. Its handles are closed when this is dropped.
#[derive(Default)]
pub struct Exporter(Option<u64>);

impl Drop for Exporter {
    fn drop(&mut self) {
        self.0.into_iter().for_each(imports::forget);
    }
}

/// Whom an rkey is for.
#[derive(Clone, Copy)]
pub enum Importer {
    ThisProcess,
    /// Descriptors pass only where cross-memory attach may be used.
    Peer {
        has_cma: bool,
    },
}

fn is_within(offset: u64, block: usize, dimensions: &[Dimension], length: u64) -> bool {
    let reach = reach(offset.into(), block, dimensions);
    reach.start >= 0 && reach.end <= length.into()
}

impl DeviceData {
    /// A peer or an adapter waits for no barrier, so it is given the data only once they have passed.
    fn is_exportable(&self) -> bool {
        self.may_export && self.barriers.iter().all(|it| matches!(it.poll(), Some(Ok(()))))
    }

    /// The data's memory, if an adapter may register it. Managed memory moves, so it never may.
    pub fn run(&self) -> Option<Run> {
        let (DeviceLayout::Strided(strided), site) = (&self.layout, &self.sites[0]) else {
            return None;
        };
        let (start, length) = (strided.start() as u64, self.length as u64);
        let is_plain =
            strided.contiguous().is_some() && site.state.uses_ipc && !site.allocation.is_managed;
        (is_plain && self.is_exportable()).then_some(Run {
            start,
            length,
            allocation: Some(site.allocation.id),
        })
    }

    /// Packs an rkey, unless the process that it is for could not read the data directly.
    pub fn export(&self, to: Importer) -> Option<Rkey> {
        static PROCESS: LazyLock<Option<u64>> =
            LazyLock::new(|| host::random().ok().map(u64::from_ne_bytes));
        let Site { state, allocation, export, .. } = &self.sites[0];
        let DeviceLayout::Strided(strided) = &self.layout else { return None };
        let (first, block, dimensions) =
            (strided.start() as u64, strided.block(), strided.dimensions());
        let offset = first.wrapping_sub(allocation.start);
        if !(state.uses_ipc
            && is_within(offset, block, &dimensions, allocation.length)
            && self.is_exportable())
        {
            return None;
        }
        let Allocation { id, start, length, .. } = *allocation;
        let mut exported =
            IpcAllocation { process: (*PROCESS)?, allocation: id, start, length, handle: [0; 64] };
        let kind = match to {
            Importer::ThisProcess => BY_HANDLE,
            _ if allocation.is_managed => return None,
            // Some drivers say of `cuMemAlloc`'s memory that it cannot be exported, so that is not asked.
            _ if allocation.has_context => {
                let _entered = state.context.enter().ok()?;
                // SAFETY: the call only writes the handle, which has that length.
                unsafe { call!(cuIpcGetMemHandle((&raw mut exported.handle).cast(), start)) }
                    .ok()?;
                BY_HANDLE
            }
            Importer::Peer { has_cma: false } => return None,
            Importer::Peer { has_cma: true } => {
                let reach = reach(first.into(), block, &dimensions);
                let addresses = reach.start as u64..reach.end as u64;
                let made = Export::of(allocation, addresses, self.length, exported.process)?;
                // A region's first export is the one that is kept open.
                Arc::ptr_eq(export.get_or_init(|| made.clone()), &made).then_some(())?;
                (exported.allocation, exported.handle) = (made.id(), transmute!(made.place()));
                (exported.start, exported.length) =
                    (made.range.start, made.range.end - made.range.start);
                BY_DESCRIPTOR
            }
        };
        let offset = first - exported.start;
        let dimensions = dimensions.map(|level| [level.count, level.stride as u64]);
        let packed = PackedRkey { exported, offset, block: block as u64, dimensions };
        Some(Rkey::new(kind, &packed))
    }

    /// Starts to copy some of the exported bytes to the front of this data. `exporter` is `None` for
    /// this process, and has a process id where cross-memory attach may be used. On false or an error the data can still be written; an error is worth a log line.
    pub fn import(
        &mut self,
        rkey: &Rkey,
        exporter: Option<(&mut Exporter, Option<Pid>)>,
        wanted: &[Blocks],
    ) -> Result<bool> {
        let by_handle = rkey.body(BY_HANDLE);
        let has_handle = by_handle.is_some();
        let Some(PackedRkey { exported, offset, block, dimensions }) =
            by_handle.or_else(|| rkey.body(BY_DESCRIPTOR))
        else {
            return Ok(false);
        };
        let dimensions =
            dimensions.map(|[count, stride]| Dimension { count, stride: stride as i64 });
        if !self.may_copy() {
            return Ok(false);
        }
        let (state, block) = (&self.sites[0].state, block as usize);
        let borrowed = match exporter {
            _ if !state.uses_ipc || self.states().len() > 1 => return Ok(false),
            // This process's memory may be another GPU's, which only a copy is sure to reach.
            None if self.combining.is_some() || !has_handle => return Ok(false),
            None => None,
            Some((_, None)) if !has_handle => return Ok(false),
            Some((Exporter(process), pid)) => {
                let is_same = *process.get_or_insert(exported.process) == exported.process;
                let pid = pid.filter(|_| !has_handle);
                let found = if is_same { imports::open(&exported, pid, state)? } else { None };
                let Some(borrowed) = found.map_or(Ok(None), Import::borrow)? else {
                    return Ok(false);
                };
                Some(borrowed)
            }
        };
        let (start, length) = borrowed.as_ref().map_or((exported.start, exported.length), |it| {
            (it.range.start, exported.length.min(it.range.end - it.range.start))
        });
        let source = locate(start, length, offset, block, &dimensions, wanted)?;
        let length: usize = wanted.iter().map(|blocks| blocks.bytes()).sum();
        let length = length.min(self.length);
        let Some(copies) = source.copies_to(&self.layout, length, MOST_COPIES) else {
            return Ok(false);
        };
        let incoming = copies.first().map_or(0, |copy| copy.from.start);
        let is_one_run = matches!(copies[..], [Copy2d { height: 1, .. }]);
        if self.combining.is_some_and(|it| !is_one_run || !incoming.is_multiple_of(it.kernel.size))
        {
            return Ok(false);
        }
        let is_valid = || match &self.sites[..] {
            [site] => {
                site.allocation.admits_kernel(copies.iter().map(|it| it.backwards().source()))
            }
            _ => false,
        };
        let kernel = || (borrowed.is_some() && is_valid()).then(|| CopyKernel::of(state))?;
        let calls: usize = copies.iter().map(|copy| copy.calls()).sum();
        let first_choice = (calls > FEW_CALLS).then(kernel).flatten();
        if first_choice.is_none() && calls > FEW_CALLS + length / WORTH_A_CALL {
            return Ok(false);
        }
        let mut tables = Vec::new();
        // SAFETY: the peer keeps its side until it is answered, and `direct` keeps that mapped. It
        // was mapped with access for this GPU, so a kernel reaches it too.
        let queue = |stream| unsafe {
            if let Some(combining) = self.combining {
                return combining.enqueue(stream, incoming, 0..copies[0].width);
            }
            let mut by_kernel = |it: CopyKernel| it.enqueue(state, stream, &copies, &mut tables);
            match first_choice {
                Some(kernel) => by_kernel(kernel),
                // A driver may refuse a pitch within one device.
                None => (copies.iter().try_for_each(|copy| copy.enqueue(stream, false))).or_else(
                    |error| kernel().filter(|_| !is_one_run).map_or(Err(error), by_kernel),
                ),
            }
        };
        let (event, queued) = state.enqueue(Direction::ToDevice, queue)?;
        self.direct = Some(DirectCopy { event, _borrowed: borrowed, _tables: tables });
        // After a refusal, staged pieces follow in this stream.
        Ok(queued.is_ok())
    }
}

/// Checks a peer's description of its data against the `length` bytes that are mapped at `start`, and
/// returns where the wanted blocks lie.
fn locate(
    start: u64,
    length: u64,
    offset: u64,
    block: usize,
    dimensions: &[Dimension],
    wanted: &[Blocks],
) -> Result<DeviceLayout> {
    let outside = || Error::invalid("the peer's device data lies outside its allocation");
    // SAFETY: only the driver reads it, and only once it is known to be within the allocation.
    let whole =
        unsafe { Strided::new(start.wrapping_add(offset) as *const u8, block, dimensions) }?;
    if !is_within(offset, block, dimensions, length) {
        return Err(outside());
    }
    select(whole, wanted).ok_or_else(outside)
}

/// Picks the wanted blocks out of the data. Only the front can be picked unless it is contiguous.
fn select(whole: Strided, wanted: &[Blocks]) -> Option<DeviceLayout> {
    let is_inside = |it: &Blocks| {
        let level = Dimension { count: it.count as u64, stride: it.stride as i64 };
        is_within(it.offset as u64, it.length, &[level], whole.length() as u64)
    };
    let placed = |it: &Blocks| Blocks { offset: whole.start() as usize + it.offset, ..*it };
    match wanted {
        _ if !wanted.iter().all(is_inside) => None,
        [Blocks { offset: 0, count: 1, .. }] => Some(DeviceLayout::Strided(whole)),
        _ => {
            whole.contiguous().map(|_| DeviceLayout::of_blocks(wanted.iter().map(placed).collect()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const START: u64 = 1 << 40;
    const LENGTH: u64 = 400;

    /// Most are small, since those are the valid ones. The others lie near where arithmetic overflows.
    fn word() -> impl Strategy<Value = u64> {
        let near_power = (0..=64u32, -8..8i64)
            .prop_map(|(power, off)| 1u64.unbounded_shl(power).wrapping_add_signed(off));
        prop_oneof![8 => 1..4u64, 3 => 0..LENGTH, 2 => near_power, 1 => any::<u64>()]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(20_000)
        })]

        #[test]
        fn no_rkey_leads_a_copy_outside_the_allocation(
            (offset, block) in (word(), word()),
            levels in prop::collection::vec((word(), word()), 0..=MOST_DIMENSIONS),
            (first, length, count, stride) in (0..3usize, 1..40usize, 1..3usize, 0..40isize),
        ) {
            let level = |(count, stride)| Dimension { count, stride: stride as i64 };
            let dimensions: Vec<_> = levels.into_iter().map(level).collect();
            let wanted = Blocks { offset: first, length, count, stride };
            if let Ok(source) = locate(START, LENGTH, offset, block as usize, &dimensions, &[wanted]) {
                let target = DeviceLayout::of_blocks(vec![Blocks::run(4096, wanted.bytes())]);
                for copy in source.copies_to(&target, wanted.bytes(), MOST_COPIES).unwrap() {
                    prop_assert!(START <= copy.source().start && copy.source().end <= START + LENGTH);
                }
            }
        }
    }
}
