//! Copies from one device buffer to another on the same host. The destination's process makes them,
//! so no peer's GPU ever writes a buffer of this one.

use super::imports::{self, Origin};
use super::library::call;
use super::spread::Spread;
use super::station::Way;
use super::{DeviceData, Site};
use crate::base::{Blocks, Dimension, Error, MOST_DIMENSIONS, Result, reach};
use crate::memory::{Run, Strided};
use crate::sys::host;
use crate::wire::rkey::Rkey;
use cudarc::driver::sys::CUipcMemHandle;
use std::sync::LazyLock;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

const RKEY_KIND: u8 = 1;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Description {
    origin: Origin,
    /// The first block's offset in the allocation.
    offset: u64,
    block: u64,
    /// Counts and strides, innermost first.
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
    /// A peer or a card waits for no barrier, so it is given the data only once they have passed.
    fn is_exportable(&self) -> bool {
        self.may_export && self.barriers.iter().all(|it| matches!(it.poll(), Some(Ok(()))))
    }

    /// Managed memory moves, so no card is given it.
    pub fn run(&self) -> Option<Run> {
        let (Spread::Strided(strided), site) = (&self.spread, &self.sites[0]) else { return None };
        let (start, length) = (strided.start() as u64, self.length as u64);
        let is_plain =
            strided.contiguous().is_some() && site.station.uses_ipc && !site.allocation.is_managed;
        (is_plain && self.is_exportable()).then_some(Run {
            start,
            length,
            allocation: Some(site.allocation.id),
        })
    }

    /// `None` where that process could not read it directly.
    pub fn export(&self, to_this_process: bool) -> Option<Rkey> {
        static PROCESS: LazyLock<Option<u64>> =
            LazyLock::new(|| host::random().ok().map(u64::from_ne_bytes));
        let Site { station, allocation, .. } = &self.sites[0];
        let Spread::Strided(strided) = &self.spread else { return None };
        let ((block, dimensions), mut handle) =
            (strided.shape(), CUipcMemHandle { reserved: [0; 64] });
        let offset = (strided.start() as u64).wrapping_sub(allocation.start);
        let is_inside = is_within(offset, block, &dimensions, allocation.length);
        if !(station.uses_ipc && is_inside && self.is_exportable()) {
            return None;
        } else if !to_this_process {
            let _entered = allocation.is_exportable.then(|| station.context.enter())?.ok()?;
            // SAFETY: it only writes the handle.
            unsafe { call!(cuIpcGetMemHandle(&mut handle, allocation.start)) }.ok()?;
        }
        let origin = Origin {
            process: (*PROCESS)?,
            allocation: allocation.id,
            start: allocation.start,
            length: allocation.length,
            handle: transmute!(handle.reserved),
        };
        let dimensions = dimensions.map(|level| [level.count, level.stride as u64]);
        let description = Description { origin, offset, block: block as u64, dimensions };
        Some(Rkey::new(RKEY_KIND, &description))
    }

    /// Starts to copy some of the exported bytes to the front of this data. `exporter` is `None` for
    /// this process. On false or an error the data can still be written; an error is worth a log line.
    pub fn import(
        &mut self,
        export: &Rkey,
        exporter: Option<&mut Exporter>,
        wanted: &[Blocks],
    ) -> Result<bool> {
        let Some(Description { origin, offset, block, dimensions }) = export.body(RKEY_KIND) else {
            return Ok(false);
        };
        let dimensions =
            dimensions.map(|[count, stride]| Dimension { count, stride: stride as i64 });
        if !self.may_copy() {
            return Ok(false);
        }
        let (station, block) = (&self.sites[0].station, block as usize);
        let (import, start, length) = match exporter {
            _ if !station.uses_ipc || self.stations().len() > 1 => return Ok(false),
            None => (None, origin.start, origin.length),
            Some(Exporter(process)) => {
                let is_same = *process.get_or_insert(origin.process) == origin.process;
                let found = if is_same { imports::open(&origin, station)? } else { None };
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
        let Some(tiles) = source.pairing(&self.spread, length.min(self.length)) else {
            return Ok(false);
        };
        // SAFETY: the peer keeps its side until it is answered, and `direct` keeps that mapped.
        let queue = |stream| tiles.iter().try_for_each(|tile| unsafe { tile.queue(stream, false) });
        let (mark, queued) = station.launch(Way::ToDevice, queue)?;
        self.direct = Some((mark, import));
        // A driver may refuse a pitch within one device. Staged pieces then follow in this stream.
        Ok(queued.is_ok())
    }
}

/// Any blocks of contiguous data, or the front of any.
fn select(whole: Strided, wanted: &[Blocks]) -> Option<Spread> {
    let is_inside = |it: &Blocks| {
        let level = Dimension { count: it.count as u64, stride: it.stride as i64 };
        is_within(it.offset as u64, it.length, &[level], whole.length() as u64)
    };
    let placed = |it: &Blocks| Blocks { offset: whole.start() as usize + it.offset, ..*it };
    match wanted {
        _ if !wanted.iter().all(is_inside) => None,
        [Blocks { offset: 0, count: 1, .. }] => Some(Spread::Strided(whole)),
        _ => whole.contiguous().map(|_| Spread::of_blocks(wanted.iter().map(placed).collect())),
    }
}
