//! An active message's header, at both ends.
//!
//! A header rides in the frame that opens its message. What does not fit there goes ahead of that
//! frame, as AM_HEADER frames.

use crate::base::RawSpan;
use crate::endpoint::{Path, Platform};
use crate::protocol::handled::Handled;
use crate::wire::frame::{AM_HEADER, Head, LONGEST_AM_HEADER, Rts};
use crate::wire::rkey::Rkey;

/// An opening frame must have this much room beside the header, whichever protocol is chosen.
const LONGEST_BODY: usize = size_of::<Rts>() + size_of::<Rkey>();
const IMPOSSIBLE: &str = "an impossible header";

/// The sender's copy of a header.
pub struct Header {
    bytes: Box<[u8]>,
    sent: usize,
}

impl Header {
    pub fn new(bytes: &[u8]) -> Self {
        Self { bytes: bytes.into(), sent: 0 }
    }

    pub fn into_length(self) -> usize {
        self.bytes.len()
    }

    pub fn unsent(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    pub fn has_begun(&self) -> bool {
        self.sent > 0
    }

    /// Sends bytes ahead until the rest fits an opening frame, and returns whether it does.
    pub fn send_ahead(&mut self, path: &mut Path<impl Platform>) -> bool {
        while self.unsent().len() > path.costs().frame.saturating_sub(LONGEST_BODY) {
            let taken = path.stream(self.unsent().len(), |payload| {
                payload.copy_from_slice(&self.unsent()[..payload.len()]);
                Head { kind: AM_HEADER, words: [0; 2] }
            });
            if taken == 0 {
                return false;
            }
            self.sent += taken;
        }
        true
    }
}

/// The active messages' part of a row of the peer table.
#[derive(Default)]
pub struct PeerState {
    /// These bytes have come ahead of the peer's next active message.
    header: Vec<u8>,
}

impl PeerState {
    pub fn handle_header(&mut self, bytes: RawSpan) -> Handled {
        if self.header.len() + bytes.len() > LONGEST_AM_HEADER {
            return Err(IMPOSSIBLE);
        }
        bytes.append_to(&mut self.header);
        Ok(())
    }

    /// Completes a header of this length from an opening frame, and returns it with what follows it.
    /// The next header goes into `spare`, which is empty.
    pub fn take_header<'a>(
        &mut self,
        length: u64,
        payload: RawSpan<'a>,
        spare: Vec<u8>,
    ) -> Handled<(Vec<u8>, RawSpan<'a>)> {
        let missing = (length as usize).checked_sub(self.header.len()).ok_or(IMPOSSIBLE)?;
        if missing > payload.len() {
            return Err(IMPOSSIBLE);
        }
        let (end, rest) = payload.split(missing);
        self.handle_header(end)?;
        Ok((std::mem::replace(&mut self.header, spare), rest))
    }
}
