//! Outgoing data, cut into frames.

use crate::endpoint::{Path, Platform};
use crate::memory::Buffer;
use crate::wire::frame::Head;

const SHORTEST_PIECE: usize = 8 << 10;

/// The data of a send, read once from front to back.
pub struct Source<B> {
    pub buffer: B,
    pub sent: usize,
    /// Packing failed. The frames still go, marked, so that the receive ends too.
    pub damaged: bool,
}

impl<B: Buffer> Source<B> {
    pub fn new(buffer: B) -> Self {
        Self { buffer, sent: 0, damaged: false }
    }

    /// Sends one frame of the bytes before `end`. False where there is no room, or they are late.
    pub fn stream(
        &mut self,
        path: &mut Path<impl Platform>,
        (kind, word): (u8, u64),
        end: usize,
    ) -> bool {
        let heads = [0, 1].map(|damaged| Head { kind, words: [word, damaged] });
        self.stream_as(path, heads, end)
    }

    /// Like [`Self::stream`], with the heads of a sound frame and of a damaged one.
    #[inline(always)]
    pub fn stream_as(
        &mut self,
        path: &mut Path<impl Platform>,
        heads: [Head; 2],
        end: usize,
    ) -> bool {
        let end = if self.damaged { end } else { end.min(self.buffer.readable(self.sent, 1)) };
        if end == self.sent {
            return false;
        }
        let whole = self.buffer.view(self.sent..end).filter(|_| !self.damaged);
        // The receiver starts after the first piece. Plain copies are quick and gain from long
        // pieces; packing is slow, and both sides should be at it at once.
        let plain = if whole.is_some() { self.sent.max(end / 4) } else { 0 };
        let most = (end - self.sent).min(plain.max(SHORTEST_PIECE));
        if let Some(taken) = whole.and_then(|bytes| path.stream_in_place(heads[0], bytes, most)) {
            self.sent += taken;
            return taken > 0;
        }
        let taken = path.stream(most, |payload| {
            self.damaged = self.damaged || self.buffer.read(self.sent, payload.into()).is_err();
            heads[usize::from(self.damaged)]
        });
        self.sent += taken;
        taken > 0
    }
}
