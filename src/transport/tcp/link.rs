//! One established connection.

use super::inbox::Inbox;
use super::outbox::{Helper, Outbox, Queued};
use crate::base::{PeerId, RawSpan};
use crate::fabric::Head;
use crate::sys::clock::{self, MICROSECOND};
use crate::sys::poller::Watched;
use crate::sys::{socket, tcp};
use crate::wire::address::{Identity, WorkerId};
use crate::wire::greeting::{FrameHeader, HEADER_BYTES};
use std::sync::Arc;
use zerocopy::IntoBytes;

/// Frames of a burst that are written at once, each with a system call.
const PROMPT_FRAMES: u32 = 3;
/// A frame this long after the last write starts a new burst.
const BURST_GAP: u64 = 50 * MICROSECOND;
/// Held bytes are written when there are this many.
const BATCH_BYTES: usize = 16 << 10;
/// No frame is taken while this many wait for room in the socket.
const MOST_QUEUED: usize = 32 << 10;

pub struct Link {
    pub peer: PeerId,
    pub worker: WorkerId,
    pub name: String,
    pub path: String,
    pub outbox: Arc<Outbox>,
    pub inbox: Inbox,
    /// Reads in a row that found nothing, while the link is on the list of those being read.
    pub misses: Option<u32>,
    /// Whether it is on the list of those with queued bytes.
    pub unflushed: bool,
    /// Frames since the worker last polled or paused.
    pub burst: u32,
    written_at: u64,
}

fn header(head: Head, length: usize, divisible: bool) -> FrameHeader {
    FrameHeader {
        kind: head.kind,
        divisible: divisible.into(),
        reserved: [0; 2],
        length: (length as u32).into(),
        words: head.words.map(Into::into),
    }
}

impl Link {
    pub fn new(peer: PeerId, identity: &Identity, socket: Watched, why: &str) -> Self {
        let place =
            tcp::peer_address(&socket).map_or(String::new(), |address| format!("at {address}; "));
        Self {
            peer,
            worker: identity.id,
            name: identity.name(),
            path: format!("tcp ({place}{why})"),
            outbox: Outbox::new(socket),
            inbox: Inbox::default(),
            misses: None,
            unflushed: false,
            burst: 0,
            written_at: 0,
        }
    }

    pub fn has_room(&self) -> bool {
        has_room(&self.outbox.lock())
    }

    /// Queues a frame whose payload `fill` writes, and writes it out unless it can wait.
    pub fn send(
        &mut self,
        helper: &mut Helper,
        length: usize,
        divisible: bool,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool {
        let mut queued = self.outbox.lock();
        if !has_room(&queued) {
            return false;
        }
        let start = queued.bytes.len();
        queued.bytes.resize(start + HEADER_BYTES + length, 0);
        let (front, payload) = queued.bytes[start..].split_at_mut(HEADER_BYTES);
        let Some(head) = fill(payload) else {
            queued.bytes.truncate(start);
            return false;
        };
        front.copy_from_slice(header(head, length, divisible).as_bytes());
        if self.burst >= PROMPT_FRAMES && clock::now() - self.written_at > BURST_GAP {
            self.burst = 0;
        }
        self.burst = self.burst.saturating_add(1);
        let due = self.burst <= PROMPT_FRAMES || queued.len() >= BATCH_BYTES;
        if due && !queued.refused || !helper.entrust(&self.outbox, &mut queued) {
            queued.write(&self.outbox.socket, &[]);
            if self.burst >= PROMPT_FRAMES {
                self.written_at = clock::now();
            }
        }
        if queued.refused {
            helper.entrust(&self.outbox, &mut queued);
        }
        true
    }

    /// Writes a divisible frame from the caller's memory. Only what the socket refuses is copied.
    pub fn send_in_place(&mut self, helper: &mut Helper, head: Head, payload: RawSpan) -> bool {
        let mut queued = self.outbox.lock();
        // A socket that is nearly full would take little, and leave the rest to be copied.
        let cramped = || payload.len() > MOST_QUEUED && !self.outbox.socket.is_writable();
        if queued.refused || queued.failure.is_some() || cramped() {
            return false;
        }
        // An idle socket takes bytes at the start of a page, and on Zen 3 and 4 the kernel's copy is
        // slow to a place just past its source's. Empty frames move the data on.
        if payload.len() > MOST_QUEUED
            && HEADER_BYTES.wrapping_sub(payload.as_ptr().addr()) % 4096 < 32
        {
            queued.bytes.extend_from_slice([header(head, 0, true); 2].as_bytes());
        }
        queued.bytes.extend_from_slice(header(head, payload.len(), true).as_bytes());
        queued.write(&self.outbox.socket, payload);
        if queued.refused {
            helper.entrust(&self.outbox, &mut queued);
        }
        true
    }
}

fn has_room(queued: &Queued) -> bool {
    queued.len() < MOST_QUEUED && queued.failure.is_none()
}

impl Drop for Link {
    fn drop(&mut self) {
        socket::hang_up(&self.outbox.socket);
    }
}
