//! Device data, which the host reads or writes in pinned pieces, once, front to back.
//!
//! Reading fetches a few pieces ahead, and writing sends each off when it is full, so the GPU copies
//! some pieces while the host transfers others.

use super::Site;
use super::imports::Import;
use super::order::Barrier;
use super::spread::{Spread, Tile};
use super::station::{LONGEST_PINNED, Mark, Pinned, Station, Way};
use crate::base::{Error, RawSpan, RawSpanMut, Result};
use crate::memory::{Copied, Refused};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

/// Pieces grow from this, so that a transfer starts early and a long one takes few calls.
const FIRST_PIECE: usize = 64 << 10;
const PIECES_AHEAD: usize = 4;
/// How far writing should be ahead of the device.
const WINDOW: usize = 8 * LONGEST_PINNED;

struct Piece {
    memory: Pinned,
    /// The bytes of the data that it has.
    range: Range<usize>,
    /// The end of its copies in each context, until that is reached.
    marks: Vec<Mark>,
    /// Those of its copies that fetch their rows in reverse order.
    reversed: Vec<Tile>,
}

pub struct DeviceData {
    /// One at least.
    pub(super) sites: Vec<Site>,
    pub(super) spread: Spread,
    pub(super) length: usize,
    /// The program's earlier copies, which must be over before the memory is touched.
    pub(super) barriers: Vec<Barrier>,
    pub(super) may_export: bool,
    /// Pieces that were written while there were barriers, and are not launched yet.
    held: Vec<Piece>,
    pieces: VecDeque<Piece>,
    /// The piece that is being written.
    open: Option<Piece>,
    /// Where the next piece begins.
    next: usize,
    /// A copy from another device buffer, and what keeps that mapped.
    pub(super) direct: Option<(Mark, Option<Arc<Import>>)>,
    failure: Option<Error>,
}

/// Turns the packed side of a tile upside down.
///
/// # Safety
/// That side is valid, and no copy is using it.
unsafe fn reverse(tile: Tile) {
    for index in 0..tile.height / 2 {
        let [upper, lower] = [index, tile.height - 1 - index].map(|at| tile.row(at).1 as *mut u8);
        // SAFETY: the caller promises it, and packed rows do not overlap.
        unsafe { std::ptr::swap_nonoverlapping(upper, lower, tile.width) };
    }
}

fn distinct<'a>(all: impl Iterator<Item = &'a Arc<Station>>) -> Vec<Arc<Station>> {
    let mut stations = Vec::new();
    for station in all {
        if !stations.iter().any(|known| Arc::ptr_eq(known, station)) {
            stations.push(station.clone());
        }
    }
    stations
}

impl DeviceData {
    pub(super) fn new(sites: Vec<Site>, spread: Spread, length: usize) -> Self {
        let unordered = distinct(sites.iter().flat_map(|site| &site.unordered));
        let barriers: Result<_> =
            unordered.iter().filter_map(|station| Barrier::new(station).transpose()).collect();
        Self {
            sites,
            spread,
            length,
            may_export: barriers.is_ok(),
            failure: barriers.as_ref().err().cloned(),
            barriers: barriers.unwrap_or_default(),
            held: Vec::new(),
            pieces: VecDeque::new(),
            open: None,
            next: 0,
            direct: None,
        }
    }

    pub fn length(&self) -> usize {
        self.length
    }

    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.failure.get_or_insert(error)).ok()
    }

    /// Empty, at the offset where the last one ended.
    fn new_piece(&mut self) -> Option<Piece> {
        let length = self.next.clamp(FIRST_PIECE, LONGEST_PINNED).min(self.length - self.next);
        let memory = self.note(self.sites[0].station.pinned(length))?;
        Some(Piece { memory, range: self.next..self.next, marks: Vec::new(), reversed: Vec::new() })
    }

    pub(super) fn stations(&self) -> Vec<Arc<Station>> {
        distinct(self.sites.iter().map(|site| &site.station))
    }

    fn launch(&mut self, mut piece: Piece, way: Way) {
        let tiles = self.spread.packing(piece.range.clone(), piece.memory.as_mut_ptr() as usize);
        let directed = |tile: Tile| if way == Way::ToHost { tile } else { tile.backwards() };
        for tile in tiles.iter().filter(|tile| tile.1.is_none()).map(|tile| directed(tile.0)) {
            for (from, to) in (0..tile.height).map(|index| tile.row(index)) {
                // SAFETY: one side is the caller's data, and the other the piece.
                unsafe { std::ptr::copy(from as *const u8, to as *mut u8, tile.width) };
            }
        }
        for station in self.stations() {
            let is_here = |site: usize| Arc::ptr_eq(&self.sites[site].station, &station);
            // SAFETY: as above, and the piece waits for its marks.
            let launched = station.launch(way, |stream| unsafe {
                for &(mut tile, _) in tiles.iter().filter(|tile| tile.1.is_some_and(is_here)) {
                    // No pitch is negative, so the host turns such rows round.
                    if tile.height > 1 && tile.from.1 <= -(tile.width as isize) {
                        tile.from = (tile.row(tile.height - 1).0, -tile.from.1);
                        if way == Way::ToHost { piece.reversed.push(tile) } else { reverse(tile) }
                    }
                    directed(tile).queue(stream, true)?;
                }
                Ok(())
            });
            if let Some((mark, queued)) = self.note(launched) {
                piece.marks.push(mark);
                self.note(queued);
            }
        }
        self.next = piece.range.end;
        self.pieces.push_back(piece);
    }

    /// Whether the barriers have passed. The pieces that waited for that are then launched.
    pub(super) fn may_copy(&mut self) -> bool {
        while let Some(barrier) = self.barriers.last() {
            let Some(passed) = barrier.poll() else { return false };
            self.barriers.pop();
            self.may_export &= self.note(passed).is_some();
        }
        for piece in std::mem::take(&mut self.held) {
            self.launch(piece, Way::ToDevice);
        }
        true
    }

    /// Sends a written piece to the device, now or after the barriers.
    fn store(&mut self, piece: Piece) {
        if self.may_copy() {
            self.launch(piece, Way::ToDevice);
        } else {
            self.next = piece.range.end;
            self.held.push(piece);
        }
    }

    /// Whether the copies of a piece are over.
    fn has_arrived(&mut self, index: usize) -> bool {
        let Some(piece) = self.pieces.get_mut(index) else { return false };
        while let Some(mark) = piece.marks.last() {
            let Some(ended) = mark.poll() else { return false };
            self.failure = self.failure.take().or(ended.err());
            piece.marks.pop();
        }
        // SAFETY: the rows are in the piece, whose copies are over.
        piece.reversed.drain(..).for_each(|tile| unsafe { reverse(tile) });
        true
    }

    fn let_go_before(&mut self, offset: usize) {
        while self.pieces.front().is_some_and(|it| it.range.end <= offset) && self.has_arrived(0) {
            self.pieces.pop_front();
        }
    }

    pub fn readable(&mut self, offset: usize, least: usize) -> usize {
        if !self.may_copy() {
            return offset;
        }
        self.let_go_before(offset);
        while self.failure.is_none() && self.next < self.length && self.pieces.len() < PIECES_AHEAD
        {
            if let Some(mut piece) = self.new_piece() {
                piece.range.end = self.length.min(self.next + piece.memory.len());
                self.launch(piece, Way::ToHost);
            }
        }
        let (mut end, mut index) = (offset, 0);
        while end < offset + least && self.has_arrived(index) {
            (end, index) = (self.pieces[index].range.end, index + 1);
        }
        if self.failure.is_some() { self.length } else { end }
    }

    /// The bytes from an offset to the end of their piece, if that has arrived.
    fn fetched(&self, offset: usize) -> Option<&[u8]> {
        let piece = self.pieces.iter().find(|piece| piece.range.contains(&offset))?;
        (piece.marks.is_empty() && self.failure.is_none())
            .then(|| &piece.memory[offset - piece.range.start..piece.range.len()])
    }

    pub fn view(&self, range: Range<usize>) -> Option<&[u8]> {
        self.fetched(range.start)?.get(..range.len())
    }

    pub fn read(&self, offset: usize, mut into: RawSpanMut) -> Copied {
        let mut done = 0;
        while done < into.len() {
            let fetched = self.fetched(offset + done).ok_or(Refused)?;
            let (part, _) = RawSpan::from(fetched).split(into.len() - done);
            part.copy_to(into.part(done..done + part.len()));
            done += part.len();
        }
        Ok(())
    }

    pub fn writable(&mut self) -> usize {
        let may_copy = self.may_copy();
        self.let_go_before(self.length);
        match self.failure {
            Some(_) => self.length,
            None if !may_copy => WINDOW,
            None => self.pieces.front().map_or(self.next, |piece| piece.range.start) + WINDOW,
        }
    }

    pub fn write(&mut self, mut from: RawSpan) -> Copied {
        while !from.is_empty() && self.failure.is_none() {
            if self.open.is_none() {
                self.let_go_before(self.length);
            }
            let Some(mut piece) = self.open.take().or_else(|| self.new_piece()) else { break };
            let room = &mut piece.memory[piece.range.len()..];
            let (part, rest) = from.split(room.len());
            part.copy_to(&mut room[..part.len()]);
            (piece.range.end, from) = (piece.range.end + part.len(), rest);
            if piece.range.len() == piece.memory.len() || piece.range.end == self.length {
                self.store(piece);
            } else {
                self.open = Some(piece);
            }
        }
        if self.failure.is_some() { Err(Refused) } else { Ok(()) }
    }

    fn is_idle(&mut self) -> bool {
        self.let_go_before(self.length);
        if let Some(ended) = self.direct.as_ref().and_then(|direct| direct.0.poll()) {
            self.direct = None;
            self.note(ended);
        }
        self.pieces.is_empty() && self.direct.is_none()
    }

    pub fn settle(&mut self) -> Option<Result<()>> {
        if let Some(piece) = self.open.take() {
            self.store(piece);
        }
        if !self.held.is_empty() && !self.may_copy() {
            return None;
        }
        self.is_idle().then(|| self.failure.clone().map_or(Ok(()), Err))
    }
}

impl Drop for DeviceData {
    fn drop(&mut self) {
        if !self.is_idle() {
            self.stations().iter().for_each(|station| station.drain());
        }
    }
}
