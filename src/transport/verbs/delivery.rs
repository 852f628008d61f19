//! Lets an exiting process wait until its peers' HCAs have the frames of its completed sends.
//!
//! The worker may be in use by another thread, or by a later destructor, so its completions are left
//! to it. Instead the exit reads one byte of the peer's memory over the pair that carries the frames.
//! The peer's HCA answers only once it has taken all of them, and the byte's arrival shows that.
//! If the read fails, the exit sends the frames again over the auxiliary connection, as a failover would.

use super::hca::QueuePair;
use super::inbound::Inbound;
use super::queue::SendQueue;
use super::sent::SentFrames;
use super::table::{Opcode, WorkRequest};
use crate::sys::exit::{self, Delivery};
use crate::sys::log::Log;
use crate::transport::{AuxiliaryLink, Withdrawn, in_process};
use crate::wire::address::WorkerId;
use crate::wire::verbs::PortOffer;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once, OnceLock, Weak};

/// What the transport knows of a peer from the auxiliary connection.
pub struct Remote {
    pub worker: WorkerId,
    pub name: String,
    /// It tells at once of the peer's end, which an HCA would find out only after seconds.
    pub auxiliary: Box<dyn AuxiliaryLink>,
    /// Whether the socket has timed out, and so tells nothing any more.
    pub is_alone: AtomicBool,
}

impl Remote {
    pub fn is_gone(&self) -> bool {
        !self.is_alone.load(Relaxed) && self.auxiliary.is_gone()
    }
}

/// The frames that were posted to one peer.
pub struct Posted {
    remote: Arc<Remote>,
    pair: Weak<QueuePair>,
    /// The read has the id of the queue pair's other work. It is not signalled, so it completes only if it fails.
    id: u64,
    inbound: Arc<Inbound>,
    theirs: PortOffer,
    /// The slot that the read was posted for, or `None` if it could not be posted.
    slot: OnceLock<Option<usize>>,
    sent: Arc<SentFrames>,
    replay: Once,
    log: Log,
}

impl Posted {
    /// An exit waits for the pair's frames for as long as the result lasts.
    pub fn new(
        remote: Arc<Remote>,
        frames: &mut SendQueue,
        inbound: Arc<Inbound>,
        theirs: PortOffer,
        log: Log,
    ) -> Arc<Self> {
        let (pair, id, slot) = (Arc::downgrade(&frames.pair), frames.id, OnceLock::new());
        let (sent, replay) = (frames.record_frames(), Once::new());
        let posted = Arc::new(Self { remote, pair, id, inbound, theirs, slot, sent, replay, log });
        exit::register(Arc::<Self>::downgrade(&posted));
        posted
    }

    fn post_read(&self, pair: &QueuePair, slot: usize) -> Option<usize> {
        let read = WorkRequest {
            id: self.id,
            opcode: Opcode::Read,
            local: self.inbound.slot(slot),
            remote_address: self.theirs.marker_address.get(),
            remote_key: self.theirs.marker_key.get(),
            ..WorkRequest::default()
        };
        if self.inbound.hca.posting.is_interrupted() {
            return None;
        }
        // SAFETY: the slot is registered and is this read's alone. Each pair has room for one.
        unsafe { pair.post(&read) }.ok().map(|()| slot)
    }

    /// Returns whether the frames have yet to arrive, or `None` if the pair will never tell.
    fn ask_hca(&self) -> Option<bool> {
        let pair = self.pair.upgrade()?;
        if self.slot.get().is_none() {
            // With more peers than slots, this one waits its turn.
            let Some(slot) = self.inbound.claim_slot() else { return Some(true) };
            self.slot.get_or_init(|| self.post_read(&pair, slot));
        }
        match self.inbound.take_marker((*self.slot.get()?)?) {
            true => Some(false),
            false => (!self.inbound.has_failed(pair.plan.number)).then_some(true),
        }
    }

    /// A worker that has withdrawn from the pair has replayed the frames itself.
    fn replay(&self) {
        let frames = self.sent.unacknowledged().map(|(acknowledged, frames)| {
            let withdrawn = Withdrawn { received: 0, acknowledged, frames };
            withdrawn.into_frames("it failed as the process ended")
        });
        self.remote.auxiliary.send_at_exit(frames.unwrap_or_default());
    }
}

impl Delivery for Posted {
    /// It is not called again once it has returned false.
    fn is_pending(&self) -> bool {
        if self.remote.is_gone() {
            return false;
        } else if !self.replay.is_completed()
            && let Some(is_pending) = self.ask_hca()
        {
            return is_pending;
        }
        self.replay.call_once(|| self.replay());
        self.remote.auxiliary.is_delivering()
    }

    fn discard_input(&self) {
        self.inbound.poll_and_discard();
    }

    fn report_wait(&self) {
        let name = &self.remote.name;
        self.log.notice(format_args!("cannot end until {name} reads the messages sent to it"));
    }

    fn is_within_process(&self) -> bool {
        in_process::contains(self.remote.worker)
    }
}
