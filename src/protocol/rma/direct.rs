//! Accesses that need nothing of the target: loads and stores, and direct copies.

use super::access::{Access, Work};
use super::lane::Lane;
use super::remote::Remote;
use crate::base::ErrorKind;
use crate::fabric::{Buffer, Direction, Fabric, Refused, Region};
use crate::protocol::Counters;

/// What passes through the scratch space at a time.
const PIECE: usize = 8 << 10;
const LONGEST_COPY: usize = 2 << 20;
/// What an answer from a target that is away lets the origin copy, and the least that a copy costs.
pub const AWAY_CREDIT: usize = 64 << 20;
const LEAST_CHARGE: usize = 256 << 10;

impl<B: Buffer, T> Access<B, T> {
    pub fn suits(&self, region: &impl Region) -> bool {
        match self.work {
            Work::Put(_) | Work::Get => true,
            Work::Update(update, _) => region.can_update(self.rows.offsets, update),
            Work::Attach | Work::Wake => false,
        }
    }

    /// Does all of the access on mapped memory.
    pub fn touch(
        &mut self,
        region: &mut impl Region,
        scratch: &mut Vec<u8>,
    ) -> Result<(), ErrorKind> {
        const HOLE: ErrorKind = ErrorKind::OutOfBounds;
        let packing = |Refused| ErrorKind::Packing;
        let (length, rows) = (self.rows.left(), &mut self.rows);
        self.unchecked.take().map_or(Some(()), |rows| rows.find(region)).ok_or(HOLE)?;
        let (offset, run) = rows.next_run();
        match (&mut self.work, &mut self.results) {
            (Work::Put(source), _) if run == length => {
                let window = region.window(offset, run).ok_or(HOLE)?;
                return source.buffer.read(0, window).map_err(packing);
            }
            (Work::Get, Some(results)) if run == length => {
                return results.write(0, region.view(offset, run).ok_or(HOLE)?).map_err(packing);
            }
            _ => scratch.resize(2 * PIECE, 0),
        }
        let (outward, inward) = scratch.split_at_mut(PIECE);
        for at in (0..length).step_by(PIECE) {
            let piece = PIECE.min(length - at);
            let fetched = &mut inward[..if self.results.is_some() { piece } else { 0 }];
            let done = match &mut self.work {
                Work::Put(source) => {
                    source.buffer.read(at, &mut outward[..piece]).map_err(packing)?;
                    rows.scatter(region, &outward[..piece])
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
                .map_or(Ok(()), |into| into.write(at, fetched))
                .map_err(packing)?;
        }
        Ok(())
    }

    /// Copies the next part straight between the two processes, if both sides have it in one run.
    pub fn copy<F: Fabric<Buffer = B>>(
        &mut self,
        fabric: &mut F,
        (lane, remote): (&mut Lane, &mut Remote<F::Region>),
        counters: &mut Counters,
    ) -> bool {
        let (buffer, direction) = match (&mut self.work, &mut self.results) {
            (Work::Put(source), _) => (&mut source.buffer, Direction::Outbound),
            (Work::Get, Some(results)) => (results, Direction::Inbound),
            _ => return false,
        };
        let (offset, run) = self.rows.next_run();
        let plain = run == self.rows.left() && buffer.address().is_some();
        let Some(witness) = remote.witness.filter(|_| plain) else { return false };
        let part = self.position..self.position + run.min(LONGEST_COPY);
        let (end, length) = (part.end, part.len());
        if fabric.copy_region(lane.service, direction, buffer, part, (&witness, offset)).is_err() {
            // Requests take over, and find out why.
            remote.witness = None;
            counters.refused_copies += 1;
            return false;
        }
        self.rows.take_row(length);
        self.position = end;
        if let Work::Put(source) = &mut self.work {
            source.sent = end;
            counters.bytes_written += length as u64;
        } else {
            counters.bytes_read += length as u64;
        }
        lane.away_credit = lane.away_credit.saturating_sub(length.max(LEAST_CHARGE));
        true
    }
}
