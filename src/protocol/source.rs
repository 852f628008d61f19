//! Outgoing data, cut into fragments.

use crate::endpoint::{Path, Platform};
use crate::memory::Buffer;
use crate::wire::frame::Head;

const SHORTEST_FRAGMENT: usize = 8 << 10;

/// The data of a send, which is read once from front to back.
pub struct Source<B> {
    pub buffer: B,
    pub sent: usize,
    /// Packing has failed. The frames still go, and say so, in order that the receive ends too.
    pub damaged: bool,
}

impl<B: Buffer> Source<B> {
    pub fn new(buffer: B) -> Self {
        Self { buffer, sent: 0, damaged: false }
    }

    /// Sends one frame of the bytes before `end`, whose words are `word` and whether packing has
    /// failed. It returns false where there is no room, or an asynchronous buffer is not ready.
    pub fn send_fragment(
        &mut self,
        path: &mut Path<impl Platform>,
        kind: u8,
        word: u64,
        end: usize,
    ) -> bool {
        let heads = [0, 1].map(|damaged| Head { kind, words: [word, damaged] });
        self.stream_as(path, heads, end)
    }

    /// Like [`Self::send_fragment`], with the heads of a sound frame and of a damaged one.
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
        let contiguous = self.buffer.view(self.sent..end).filter(|_| !self.damaged);
        // The receiver starts after the first fragment. Plain copies are quick and gain from long
        // fragments. Packing is slow, so both sides should be at it at once.
        let preferred = if contiguous.is_some() { self.sent.max(end / 4) } else { 0 };
        let most = (end - self.sent).min(preferred.max(SHORTEST_FRAGMENT));
        let taken = match contiguous.and_then(|bytes| path.stream_in_place(heads[0], bytes, most)) {
            Some(taken) => taken,
            None => path.stream(most, |payload| {
                self.damaged = self.damaged || self.buffer.read(self.sent, payload.into()).is_err();
                heads[usize::from(self.damaged)]
            }),
        };
        self.sent += taken;
        taken > 0
    }
}
