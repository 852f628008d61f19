//! Cuts one socket's bytes into frames.
//!
//! Bytes are read into a buffer that all links share, and a link keeps only the start of a frame
//! that is not whole yet. The data of a long message goes on to its receive as it comes, and is
//! read straight into the receive's buffer where there is much of it.

use super::lanes::Receiver;
use super::outbox::Outbox;
use crate::base::{PeerId, RawSpanMut};
use crate::sys::tcp;
use crate::transport::{Sink, Verdict};
use crate::wire::frame::Head;
use crate::wire::greeting::{FrameHeader, HEADER_BYTES, LONGEST_WHOLE};
use crate::wire::lanes::SEGMENTS_FOLLOW;
use rustix::io::Errno;
use zerocopy::FromBytes;

/// The length of the shared buffer.
pub const SCRATCH_BYTES: usize = 64 << 10;
/// Less than this is cheaper to copy than to read with a call of its own.
const WORTH_LANDING: usize = 8 << 10;

pub enum ReadError {
    Socket(Errno),
    /// The peer sent this, which breaks the protocol.
    Protocol(&'static str),
}

fn judge(verdict: Verdict) -> Result<(), ReadError> {
    if let Verdict::Reject(what) = verdict { Err(ReadError::Protocol(what)) } else { Ok(()) }
}

/// A divisible frame of which some bytes are still to come.
#[derive(Clone, Copy)]
struct OpenFrame {
    head: Head,
    left: usize,
}

impl OpenFrame {
    fn with(head: Head, left: usize) -> Option<Self> {
        (left > 0).then_some(Self { head, left })
    }
}

#[derive(Default)]
pub struct Inbox {
    partial: Vec<u8>,
    open: Option<OpenFrame>,
    /// The last frame was read in place, and the next is likely of the same message.
    landing: bool,
    lanes: Option<Box<Receiver>>,
}

impl From<Errno> for ReadError {
    fn from(errno: Errno) -> Self {
        if errno == Errno::PROTO {
            Self::Protocol("a malformed segment")
        } else {
            Self::Socket(errno)
        }
    }
}

impl Inbox {
    pub fn lanes(&mut self, outbox: &Outbox) -> &mut Receiver {
        self.lanes.get_or_insert_with(|| Box::new(Receiver::new(outbox.socket.clone())))
    }

    pub fn has_lane(&self, number: u32) -> bool {
        self.lanes.as_ref().map_or(number == 0, |lanes| lanes.numbers().any(|it| it == number))
    }

    pub fn lane_count(&self) -> usize {
        self.lanes.as_ref().map_or(1, |lanes| lanes.numbers().count())
    }

    /// Reads the stream, which seems to stay empty once another thread's exit discards from it.
    #[inline(always)]
    fn receive(&mut self, outbox: &Outbox, into: RawSpanMut) -> Result<usize, Errno> {
        let got = match &mut self.lanes {
            Some(_) if outbox.is_discarding() => Ok(0),
            Some(lanes) if lanes.has_begun() => lanes.receive(outbox, into),
            _ => tcp::receive(&*outbox.socket, into),
        };
        if outbox.is_discarding() { Ok(0) } else { got }
    }

    /// Reads once. Returns whether there was anything.
    pub fn read(
        &mut self,
        peer: PeerId,
        socket: &Outbox,
        scratch: &mut [u8],
        sink: &mut dyn Sink,
    ) -> Result<bool, ReadError> {
        if let Some(OpenFrame { head, left }) = self.open.filter(|open| open.left >= WORTH_LANDING)
        {
            let mut got = Ok(0);
            let landed = sink.land(peer, head, left, &mut |window| {
                got = self.receive(socket, window);
                got.unwrap_or(0)
            });
            if let Some(verdict) = landed {
                let got = got?;
                self.open = OpenFrame::with(head, left - got);
                self.landing = true;
                return judge(verdict).map(|()| got > 0);
            }
        }
        let kept = self.partial.len();
        let end = if self.landing {
            kept + self.open.map_or(0, |open| open.left).min(WORTH_LANDING) + HEADER_BYTES
        } else {
            scratch.len()
        };
        let got = self.receive(socket, (&mut scratch[kept..end]).into())?;
        if got > 0 {
            scratch[..kept].copy_from_slice(&self.partial);
            let rest = self.deliver(peer, socket, &scratch[..kept + got], sink)?;
            self.partial.clear();
            self.partial.extend_from_slice(rest);
            self.landing = false;
        }
        Ok(got > 0)
    }

    /// Returns the bytes that make no frame yet.
    fn deliver<'a>(
        &mut self,
        peer: PeerId,
        outbox: &Outbox,
        mut bytes: &'a [u8],
        sink: &mut dyn Sink,
    ) -> Result<&'a [u8], ReadError> {
        while !bytes.is_empty() {
            if let Some(OpenFrame { head, left }) = self.open {
                let (part, rest) = bytes.split_at(left.min(bytes.len()));
                self.open = OpenFrame::with(head, left - part.len());
                bytes = rest;
                judge(sink.frame(peer, head, part.into()))?;
                continue;
            }
            let Ok((header, rest)) = FrameHeader::read_from_prefix(bytes) else { break };
            let head = Head { kind: header.kind, words: header.words.map(u64::from) };
            let length = header.length.get() as usize;
            if header.divisible == SEGMENTS_FOLLOW {
                if self.lanes(outbox).has_begun() {
                    return Err(Errno::PROTO.into());
                }
                self.lanes(outbox).begin(rest);
                outbox.with_lanes(|sender| sender.hears_segments = true);
                return Ok(&[]);
            } else if header.divisible != 0 {
                self.open = OpenFrame::with(head, length);
                bytes = rest;
            } else if length > LONGEST_WHOLE {
                return Err(ReadError::Protocol("a frame that is too long"));
            } else if let Some((payload, rest)) = rest.split_at_checked(length) {
                judge(sink.frame(peer, head, payload.into()))?;
                bytes = rest;
            } else {
                break;
            }
        }
        Ok(bytes)
    }
}
