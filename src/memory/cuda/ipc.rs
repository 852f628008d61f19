//! CUDA IPC: copies from one device buffer to another on the same host. The destination's process
//! makes them, so no peer's GPU ever writes a buffer of this one.

use super::Site;
use super::context_state::Direction;
use super::imports::{self, IpcAllocation};
use super::layout::{Copy2d, DeviceLayout};
use super::library::call;
use super::staged::{DeviceData, DirectCopy};
use crate::base::{Blocks, Dimension, Error, MOST_DIMENSIONS, Result, reach};
use crate::memory::{Run, Strided};
use crate::sys::host;
use crate::wire::rkey::Rkey;
use cudarc::driver::sys::CUipcMemHandle;
use std::sync::LazyLock;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

const RKEY_KIND: u8 = 1;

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
    pub fn export(&self, to_this_process: bool) -> Option<Rkey> {
        static PROCESS: LazyLock<Option<u64>> =
            LazyLock::new(|| host::random().ok().map(u64::from_ne_bytes));
        let Site { state, allocation, .. } = &self.sites[0];
        let DeviceLayout::Strided(strided) = &self.layout else { return None };
        let (block, dimensions) = (strided.block(), strided.dimensions());
        let mut handle = CUipcMemHandle { reserved: [0; 64] };
        let offset = (strided.start() as u64).wrapping_sub(allocation.start);
        let is_inside = is_within(offset, block, &dimensions, allocation.length);
        if !(state.uses_ipc && is_inside && self.is_exportable()) {
            return None;
        } else if !to_this_process {
            // Some drivers say of `cuMemAlloc`'s memory that it cannot be exported, so that is not asked.
            if !allocation.has_context || allocation.is_managed {
                return None;
            }
            let _entered = state.context.enter().ok()?;
            // SAFETY: the call only writes the handle, through a reference.
            unsafe { call!(cuIpcGetMemHandle(&mut handle, allocation.start)) }.ok()?;
        }
        let exported = IpcAllocation {
            process: (*PROCESS)?,
            allocation: allocation.id,
            start: allocation.start,
            length: allocation.length,
            handle: transmute!(handle.reserved),
        };
        let dimensions = dimensions.map(|level| [level.count, level.stride as u64]);
        let packed = PackedRkey { exported, offset, block: block as u64, dimensions };
        Some(Rkey::new(RKEY_KIND, &packed))
    }

    /// Starts to copy some of the exported bytes to the front of this data. `exporter` is `None` for
    /// this process. On false or an error the data can still be written; an error is worth a log line.
    pub fn import(
        &mut self,
        rkey: &Rkey,
        exporter: Option<&mut Exporter>,
        wanted: &[Blocks],
    ) -> Result<bool> {
        let Some(PackedRkey { exported, offset, block, dimensions }) = rkey.body(RKEY_KIND) else {
            return Ok(false);
        };
        let dimensions =
            dimensions.map(|[count, stride]| Dimension { count, stride: stride as i64 });
        if !self.may_copy() {
            return Ok(false);
        }
        let (state, block) = (&self.sites[0].state, block as usize);
        let (import, start, length) = match exporter {
            _ if !state.uses_ipc || self.states().len() > 1 => return Ok(false),
            // This process's memory may be another GPU's, which only a copy is sure to reach.
            None if self.combining.is_some() => return Ok(false),
            None => (None, exported.start, exported.length),
            Some(Exporter(process)) => {
                let is_same = *process.get_or_insert(exported.process) == exported.process;
                let found = if is_same { imports::open(&exported, state)? } else { None };
                let Some(import) = found else { return Ok(false) };
                (Some(import.clone()), import.start, import.length)
            }
        };
        let outside = || Error::invalid("the peer's device data lies outside its allocation");
        // SAFETY: only the driver reads it, and only once it is known to be within the allocation.
        let whole =
            unsafe { Strided::new(start.wrapping_add(offset) as *const u8, block, &dimensions) }?;
        if !is_within(offset, block, &dimensions, length) {
            return Err(outside());
        }
        let source = select(whole, wanted).ok_or_else(outside)?;
        let length: usize = wanted.iter().map(|blocks| blocks.bytes()).sum();
        let Some(copies) = source.copies_to(&self.layout, length.min(self.length)) else {
            return Ok(false);
        };
        let incoming = copies.first().map_or(0, |copy| copy.from.start);
        let is_one_run = matches!(copies[..], [Copy2d { height: 1, .. }]);
        if self.combining.is_some_and(|it| !is_one_run || !incoming.is_multiple_of(it.kernel.size))
        {
            return Ok(false);
        }
        // SAFETY: the peer keeps its side until it is answered, and `direct` keeps that mapped. The
        // handle was opened with peer access, so a kernel reaches it too.
        let queue = |stream| unsafe {
            match self.combining {
                Some(combining) => combining.enqueue(stream, incoming, 0..copies[0].width),
                None => copies.iter().try_for_each(|copy| copy.enqueue(stream, false)),
            }
        };
        let (event, queued) = state.enqueue(Direction::ToDevice, queue)?;
        self.direct = Some(DirectCopy { event, _import: import });
        // A driver may refuse a pitch within one device. Staged pieces then follow in this stream.
        Ok(queued.is_ok())
    }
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
