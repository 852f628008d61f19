//! Accesses by loads and stores.

use super::access::{Access, Work};
use crate::base::ErrorKind;
use crate::memory::{Buffer, Refused, Region};

/// What passes through the scratch space at a time.
const PIECE: usize = 8 << 10;

impl<B: Buffer, T> Access<B, T> {
    pub fn suits(&self, region: &impl Region) -> bool {
        match self.work {
            Work::Put(_) | Work::Get => true,
            Work::Update(update, _) => region.can_update(self.rows.offsets, update),
            Work::Attach | Work::Wake | Work::Cancelled { .. } => false,
        }
    }

    /// Does the next `length` bytes of the access on mapped memory.
    pub fn touch(
        &mut self,
        region: &mut impl Region,
        scratch: &mut Vec<u8>,
        length: usize,
    ) -> Result<(), ErrorKind> {
        const HOLE: ErrorKind = ErrorKind::OutOfBounds;
        let packing = |Refused| ErrorKind::Packing;
        let (start, rows) = (self.position, &mut self.rows);
        self.position += length;
        if let Work::Put(source) = &mut self.work {
            source.sent = self.position;
        }
        self.unchecked.take().map_or(Some(()), |rows| rows.find(region)).ok_or(HOLE)?;
        let (offset, run) = rows.next_run();
        match (&mut self.work, &mut self.results) {
            (Work::Put(source), _) if run >= length => {
                rows.walk(length, |_, _| Some(()));
                let window = region.window(offset, length).ok_or(HOLE)?;
                return source.buffer.read(start, window).map_err(packing);
            }
            (Work::Get, Some(results)) if run >= length => {
                rows.walk(length, |_, _| Some(()));
                let view = region.view(offset, length).ok_or(HOLE)?;
                return results.write(start, view).map_err(packing);
            }
            _ => scratch.resize(2 * PIECE, 0),
        }
        let (outward, inward) = scratch.split_at_mut(PIECE);
        let step = PIECE - PIECE % self.work.grain();
        for at in (start..start + length).step_by(step) {
            let piece = step.min(start + length - at);
            let fetched = &mut inward[..if self.results.is_some() { piece } else { 0 }];
            let done = match &mut self.work {
                Work::Put(source) => {
                    source.buffer.read(at, (&mut outward[..piece]).into()).map_err(packing)?;
                    rows.scatter(region, (&outward[..piece]).into())
                }
                Work::Update(update, operands) => {
                    let given = &mut outward[..update.operand_bytes(piece)];
                    operands.read(at, given).map_err(packing)?;
                    rows.update(region, (piece, *update), given, fetched)
                }
                _ => rows.gather(region, fetched),
            };
            done.ok_or(HOLE)?;
            self.results
                .as_mut()
                .map_or(Ok(()), |into| into.write(at, (&*fetched).into()))
                .map_err(packing)?;
        }
        Ok(())
    }
}
