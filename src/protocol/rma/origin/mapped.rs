//! Issues an operation as loads and stores, on a region that this process has mapped.

use super::issue::{Issue, Step};
use super::operation::{Operation, Phase, Work};
use crate::base::ErrorKind;
use crate::endpoint::Platform;
use crate::memory::{Buffer, Refused, Region};

/// This many bytes pass through the scratch space at a time.
const PIECE: usize = 8 << 10;

impl<P: Platform, T> Issue<'_, P, T> {
    pub fn load_and_store(&mut self) -> Option<Step> {
        let (operation, region) = (&mut *self.operation, self.remote.mapped.as_mut()?);
        let suits = match operation.work {
            Work::Amo(update, _) => region.can_update(operation.segments.offset_bits, update),
            _ => true,
        };
        if !suits || operation.has_sent || operation.position > 0 && !operation.is_async {
            return None;
        }
        let mut length = operation.segments.left();
        if operation.is_async {
            let size = operation.work.element_size();
            length = length.min(operation.ready_bytes(size) / size * size);
            if length == 0 {
                return Some(Step::Waits);
            }
        }
        operation.error = apply(operation, region, self.scratch, length).err();
        if operation.phase == Phase::Signal && region.is_watched() {
            operation.work = Work::Wake;
        }
        Some(Step::Moved)
    }
}

/// Does the next `length` bytes of an operation.
fn apply<T>(
    operation: &mut Operation<impl Buffer, T>,
    region: &mut impl Region,
    scratch: &mut Vec<u8>,
    length: usize,
) -> Result<(), ErrorKind> {
    const HOLE: ErrorKind = ErrorKind::OutOfBounds;
    let packing = |Refused| ErrorKind::Packing;
    let start = operation.position;
    operation.advance(length);
    let Operation { work, results, segments, unchecked, .. } = operation;
    if let Some(unchecked) = unchecked.take() {
        unchecked.check(region).ok_or(HOLE)?;
    }
    let run = segments.next_run();
    match (&mut *work, &mut *results) {
        (Work::Put(source), _) if run.length >= length => {
            segments.skip(length);
            let window = region.window(run.offset, length).ok_or(HOLE)?;
            return source.buffer.read(start, window).map_err(packing);
        }
        (Work::Get, Some(results)) if run.length >= length => {
            segments.skip(length);
            let view = region.view(run.offset, length).ok_or(HOLE)?;
            return results.write(start, view).map_err(packing);
        }
        _ => scratch.resize(2 * PIECE, 0),
    }
    let (outward, inward) = scratch.split_at_mut(PIECE);
    let step = PIECE - PIECE % work.grain();
    for at in (start..start + length).step_by(step) {
        let piece = step.min(start + length - at);
        let fetched = &mut inward[..if results.is_some() { piece } else { 0 }];
        let done = match work {
            Work::Put(source) => {
                source.buffer.read(at, (&mut outward[..piece]).into()).map_err(packing)?;
                segments.scatter(region, (&outward[..piece]).into())
            }
            Work::Amo(update, operands) => {
                let given = &mut outward[..update.operand_bytes(piece)];
                operands.read(at, given).map_err(packing)?;
                segments.update(region, piece, *update, given, fetched)
            }
            _ => segments.gather(region, fetched),
        };
        done.ok_or(HOLE)?;
        if let Some(results) = results {
            results.write(at, (&*fetched).into()).map_err(packing)?;
        }
    }
    Ok(())
}
