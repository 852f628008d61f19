//! One established connection.

use super::inbox::Inbox;
use super::outbox::{Flusher, Outbox, Queued};
use crate::base::{PeerId, RawSpan};
use crate::sys::clock::{self, MICROSECOND};
use crate::sys::poller::Watched;
use crate::sys::tcp;
use crate::wire::frame::Head;
use crate::wire::greeting::{FrameHeader, HEADER_BYTES};
use std::sync::Arc;
use zerocopy::IntoBytes;

/// So many frames of a burst are written at once, each with a system call.
const PROMPT_FRAMES: u32 = 3;
/// A frame this long after the last write starts a new burst.
const BURST_GAP: u64 = 50 * MICROSECOND;
/// Held bytes are written when there are this many.
const BATCH_BYTES: usize = 16 << 10;
/// No frame is taken while this many wait for room in the socket.
const MOST_QUEUED: usize = 32 << 10;
/// A peer can send this much while this process does not read. Its exit need not wait for that much,
/// which is all that Linux lets a send buffer hold by default.
const UNREAD_BYTES: i32 = 4 << 20;

pub struct Link {
    pub peer: PeerId,
    /// The socket address of the first socket's other end.
    pub place: Option<std::net::SocketAddr>,
    /// Whether its socket leads to a relay, and so is fit for nothing but a wire-up.
    pub is_relayed: bool,
    pub is_on_standby: bool,
    pub outbox: Arc<Outbox>,
    pub inbox: Inbox,
    /// While the link is read on every poll, this counts the reads in a row that found nothing.
    pub misses: Option<u32>,
    /// Whether it is on the list of those with queued bytes.
    pub unflushed: bool,
    /// Whether it has been written since it was last known to have nothing left to send.
    pub is_dirty: bool,
    /// So many frames were sent since the worker last polled or paused.
    pub burst: u32,
    written_at: u64,
    /// Whether the last frame left room for another, which spares a look under the lock.
    had_room: bool,
}

pub fn header(head: Head, length: usize, divisible: bool) -> FrameHeader {
    FrameHeader {
        kind: head.kind,
        divisible: divisible.into(),
        reserved: [0; 2],
        length: (length as u32).into(),
        words: head.words.map(Into::into),
    }
}

impl Link {
    pub fn new(peer: PeerId, outbox: Arc<Outbox>) -> Self {
        tcp::make_room(&*outbox.socket, UNREAD_BYTES);
        Self {
            peer,
            place: tcp::peer_address(&*outbox.socket),
            is_relayed: tcp::local_address(&*outbox.socket).is_none(),
            is_on_standby: false,
            outbox,
            inbox: Inbox::default(),
            misses: None,
            unflushed: false,
            is_dirty: false,
            burst: 0,
            written_at: 0,
            had_room: true,
        }
    }

    /// Whether every frame has left this host, so that not even `_exit` takes it back.
    pub fn is_drained(&mut self) -> bool {
        if self.is_dirty {
            self.is_dirty = self.outbox.flush().left > 0
                || self.outbox.sockets(|socket| tcp::unsent(socket) > 0).contains(&true);
        }
        !self.is_dirty
    }

    /// The side that has accepted a lane tells the dialler that it reads it.
    pub fn add_lane(
        &mut self,
        number: u32,
        socket: Arc<Watched>,
        is_striped: bool,
        is_accepted: bool,
    ) {
        tcp::make_room(&*socket, UNREAD_BYTES);
        self.inbox.lanes(&self.outbox).add(number, socket.clone());
        self.outbox.with_lanes(|sender| {
            sender.add(number, socket, is_striped);
            if is_accepted {
                sender.confirm(number, true);
            }
        });
    }

    /// Queues a frame whether or not there is room.
    pub fn enqueue(&mut self, flusher: &mut Flusher, head: Head, payload: &[u8]) {
        let mut queued = self.outbox.lock();
        queued.bytes.extend_from_slice(header(head, payload.len(), false).as_bytes());
        queued.write(&self.outbox.socket, payload);
        if queued.len() > 0 {
            flusher.flush_soon(&self.outbox, &mut queued);
        }
        self.had_room = has_room(&queued);
    }

    pub fn has_room(&self) -> bool {
        self.had_room || has_room(&self.outbox.lock())
    }

    /// Queues a frame whose payload `fill` writes into `payload`, and writes it out unless it can
    /// wait. `fill` may run the program's code, so it runs unlocked: an exit must reach the earlier
    /// frames meanwhile.
    pub fn send(
        &mut self,
        flusher: &mut Flusher,
        payload: &mut [u8],
        divisible: bool,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool {
        let Some(head) = self.has_room().then(|| fill(payload)).flatten() else { return false };
        let mut queued = self.outbox.lock();
        queued.bytes.extend_from_slice(header(head, payload.len(), divisible).as_bytes());
        if payload.len() >= BATCH_BYTES && !queued.refused {
            queued.write(&self.outbox.socket, &*payload);
        } else {
            queued.bytes.extend_from_slice(payload);
        }
        if self.burst >= PROMPT_FRAMES && clock::now() - self.written_at > BURST_GAP {
            self.burst = 0;
        }
        self.burst = self.burst.saturating_add(1);
        let due = self.burst <= PROMPT_FRAMES || queued.waiting() >= BATCH_BYTES;
        if due && !queued.refused
            || queued.len() == 0
            || !flusher.flush_soon(&self.outbox, &mut queued)
        {
            queued.write(&self.outbox.socket, &[]);
            if self.burst >= PROMPT_FRAMES {
                self.written_at = clock::now();
            }
        }
        if queued.refused || queued.has_lanes() && queued.len() > 0 {
            flusher.flush_soon(&self.outbox, &mut queued);
        }
        self.had_room = has_room(&queued);
        true
    }

    /// Writes a divisible frame from the caller's memory. Only what the socket refuses is copied.
    pub fn send_in_place(&mut self, flusher: &mut Flusher, head: Head, payload: RawSpan) -> bool {
        let mut queued = self.outbox.lock();
        // A socket that is nearly full would take little, and leave the rest to be copied.
        let cramped = || {
            payload.len() > MOST_QUEUED && !queued.has_lanes() && !self.outbox.socket.is_writable()
        };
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
        if queued.refused || queued.has_lanes() && queued.len() > 0 {
            flusher.flush_soon(&self.outbox, &mut queued);
        }
        self.had_room = has_room(&queued);
        true
    }
}

fn has_room(queued: &Queued) -> bool {
    queued.waiting() < MOST_QUEUED && queued.failure.is_none()
}
