//! Cuts an access into requests, and sends them.

use super::access::{Access, Role, Work};
use super::lane::{Awaited, Lane};
use super::rows::Rows;
use crate::base::{ErrorKind, Handle};
use crate::endpoint::{Path, Platform};
use crate::memory::{Buffer, Copied};
use crate::wire::access::{self, LONGEST_ROWS, LONGEST_UPDATE, MOST_ROWS, Pass, Recipe, Row};
use crate::wire::frame::Head;
use std::ops::Range;
use zerocopy::IntoBytes;

impl Lane {
    /// Sends a request, if there is room. `fill` writes its payload, and returns whether it could.
    #[inline(always)]
    pub(super) fn request(
        &mut self,
        path: &mut Path<impl Platform>,
        head: Head,
        length: usize,
        fill: impl FnOnce(&[Row], &mut [u8]) -> bool,
    ) -> bool {
        let rows = &self.segment.0;
        let sent = path.send(length, |payload| fill(rows, payload).then_some(head));
        self.sent += u64::from(sent);
        sent
    }

    pub(super) fn request_rows(&mut self, path: &mut Path<impl Platform>, head: Head) -> bool {
        self.request(path, head, self.segment.0.as_bytes().len(), |rows, payload| {
            payload.copy_from_slice(rows.as_bytes());
            true
        })
    }

    /// Takes the rows of the next request. They fit a frame, with their operands if it has any,
    /// and hold a multiple of `grain` bytes.
    #[inline(always)]
    pub(super) fn cut(&mut self, from: &mut Rows, frame: usize, has_operands: bool, grain: usize) {
        let (rows, bytes) = &mut self.segment;
        // So many bytes may be needed to round up, each in a row of its own.
        let spare = grain - 1;
        while from.left() > 0 && rows.len() + spare < MOST_ROWS {
            let used = size_of::<Recipe>() + (rows.len() + 1 + spare) * size_of::<Row>() + spare;
            // Whole words, so that no simple element is cut.
            let room = frame.min(LONGEST_UPDATE).saturating_sub(used) & !7;
            let longest = if has_operands || room == 0 { room } else { LONGEST_ROWS };
            if longest <= *bytes {
                break;
            }
            let (row, length) = from.take_row(longest - *bytes);
            rows.push(row);
            *bytes += length;
        }
        while spare > 0 && *bytes % grain != 0 {
            let (row, length) = from.take_row(grain - *bytes % grain);
            rows.push(row);
            *bytes += length;
        }
    }

    /// Notes that an access waits for the answer to the last request.
    #[inline(always)]
    pub(super) fn await_last<B, T>(
        &mut self,
        (access, handle): (&mut Access<B, T>, Handle),
        bytes: Range<usize>,
    ) {
        self.awaited.push_back(Awaited { number: self.sent, access: handle, bytes });
        access.parts += 1;
    }

    pub(super) fn drop_segment(&mut self) {
        self.segment.0.clear();
        self.segment.1 = 0;
    }
}

impl<B: Buffer, T> Access<B, T> {
    /// Sends the request for the lane's segment. On false there was no room, or packing failed.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        path: &mut Path<impl Platform>,
        lane: &mut Lane,
        (pass, on_device): (Pass, bool),
        frame: usize,
    ) -> bool {
        let (at, bytes, first) = (self.position, lane.segment.1, lane.segment.0[0]);
        let row_bytes = lane.segment.0.as_bytes().len();
        let is_one_run = first.length.get() == bytes as u64;
        let head = |kind| Head { kind, words: [pass.0, first.offset.get()] };
        let mut packed = |copied: Copied| {
            self.error = self.error.or(copied.err().map(|_| ErrorKind::Packing));
            copied.is_ok()
        };
        match &mut self.work {
            Work::Put(_) if on_device => lane.request_rows(path, head(access::STORE)),
            Work::Get if on_device => lane.request_rows(path, head(access::LOAD)),
            Work::Put(source) if is_one_run && !self.has_sent && bytes <= frame => {
                let fill =
                    |_: &_, payload: &mut [u8]| packed(source.buffer.read(at, payload.into()));
                let sent = lane.request(path, head(access::PUT), bytes, fill);
                source.sent += if sent { bytes } else { 0 };
                sent
            }
            Work::Update(update, operands) => {
                let is_atomic = bytes == update.element().size() && !update.element().is_compound();
                let row_bytes = if is_atomic && !on_device { 0 } else { row_bytes };
                let recipe = Recipe {
                    follows: (self.role == Role::FollowingSignal).into(),
                    rows: ((row_bytes / size_of::<Row>()) as u16).into(),
                    ..Recipe::new(*update, self.results.is_some())
                };
                let length = size_of::<Recipe>() + row_bytes + update.operand_bytes(bytes);
                let kind = if on_device { access::MODIFY } else { access::UPDATE };
                lane.request(path, head(kind), length, |rows, payload| {
                    let (front, rest) = payload.split_at_mut(size_of::<Recipe>());
                    front.copy_from_slice(recipe.as_bytes());
                    rest[..row_bytes].copy_from_slice(&rows.as_bytes()[..row_bytes]);
                    packed(operands.read(at, &mut rest[row_bytes..]))
                })
            }
            Work::Put(_) => {
                let words = [pass.0, self.has_sent.into()];
                lane.request_rows(path, Head { kind: access::SCATTER, words })
            }
            _ => lane.request_rows(path, head(access::GET)),
        }
    }
}
