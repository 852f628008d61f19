//! What waits to leave for one peer, and why.

use super::credits::{Credits, Hold};
use crate::base::Handle;
use crate::endpoint::{Path, Platform};
use crate::wire::frame::{self, Cts, Head};
use std::collections::VecDeque;
use zerocopy::IntoBytes;

/// A frame that carries no message data.
#[derive(Clone, Copy)]
pub struct Control {
    head: Head,
    /// No other control frame has a payload.
    cts: Option<Cts>,
}

impl Control {
    pub fn words(kind: u8, first: u64, second: u64) -> Self {
        Self { head: Head { kind, words: [first, second] }, cts: None }
    }

    pub fn fin(send: Handle) -> Self {
        Self::words(frame::FIN, send.bits(), 0)
    }

    pub fn cts(send: Handle, receive: Handle, cts: Cts) -> Self {
        Self { cts: Some(cts), ..Self::words(frame::CTS, send.bits(), receive.bits()) }
    }
}

#[derive(Default)]
pub struct PeerState {
    credits: Credits,
    /// These frames go before all others.
    control: VecDeque<Control>,
    /// These sends have an envelope or eager data that has not left yet. The oldest is first.
    backlog: VecDeque<Handle>,
    fences_started: u64,
    fences_done: u64,
    /// While this side throttles the peer, this is how many unexpected bytes the peer has added
    /// since, less those that have been received.
    pub(super) excess: Option<usize>,
}

impl PeerState {
    #[inline(always)]
    pub fn credits(&mut self) -> &mut Credits {
        &mut self.credits
    }

    /// Whether the peer has asked this side for no eager data.
    pub fn is_throttled(&self) -> bool {
        self.credits.is_held(Hold::Throttle)
    }

    pub fn set_throttled(&mut self, is_throttled: bool) {
        match is_throttled {
            true => self.credits.hold(Hold::Throttle),
            false => self.credits.release(Hold::Throttle),
        }
    }

    /// Whether this side has asked the peer for no eager data.
    pub fn is_throttling(&self) -> bool {
        self.excess.is_some()
    }

    /// Lets no new send start, for good.
    pub fn close(&mut self) {
        self.credits.hold(Hold::Close);
    }

    pub fn is_closed(&self) -> bool {
        self.credits.is_held(Hold::Close)
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn backlog(&self) -> &VecDeque<Handle> {
        &self.backlog
    }

    pub fn push_backlog(&mut self, send: Handle) {
        self.backlog.push_back(send);
        self.credits.hold(Hold::Backlog);
    }

    pub fn pop_backlog(&mut self) {
        self.backlog.pop_front();
        if self.backlog.is_empty() {
            self.credits.release(Hold::Backlog);
        }
    }

    /// Has the next send start a message fence, so that it follows the RMA operations so far.
    #[inline(always)]
    pub fn request_fence(&mut self) {
        self.credits.hold(Hold::FenceRequest);
    }

    pub fn take_fence_request(&mut self) -> bool {
        let is_requested = self.credits.is_held(Hold::FenceRequest);
        self.credits.release(Hold::FenceRequest);
        is_requested
    }

    /// Holds later sends back until the matching call of [`Self::end_fence`].
    pub fn start_fence(&mut self) {
        self.fences_started += 1;
        self.credits.hold(Hold::Fence);
    }

    /// A fence covers all that the earlier ones cover, so it does not matter which one has ended.
    pub fn end_fence(&mut self) {
        self.fences_done += 1;
        if !self.is_fenced(self.fences_started) {
            self.credits.release(Hold::Fence);
        }
    }

    pub fn fences_started(&self) -> u64 {
        self.fences_started
    }

    /// Whether a send that started after this many fences must still wait.
    pub fn is_fenced(&self, fences: u64) -> bool {
        self.fences_done < fences
    }

    pub fn queue_control(&mut self, control: Control) {
        self.control.push_back(control);
    }

    pub fn has_control(&self) -> bool {
        !self.control.is_empty()
    }

    pub(super) fn control_bytes(&self) -> usize {
        self.control.len() * size_of::<Control>()
    }

    /// Sends as many control frames as there is room for, and returns whether any left.
    pub fn flush_control(&mut self, path: &mut Path<impl Platform>) -> bool {
        let before = self.control.len();
        while let Some(Control { head, cts }) = self.control.front()
            && path.send_bytes(*head, cts.as_slice().as_bytes().into())
        {
            self.control.pop_front();
        }
        self.control.len() != before
    }
}
