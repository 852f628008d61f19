//! Lets an exiting process wait until its peers' HCAs have the frames of its completed sends.
//!
//! The worker may be in use by another thread, or by a later destructor, so its completions are left
//! to it. Instead the exit reads one byte of the peer's memory over the pair that carries the frames.
//! The peer's HCA answers only once it has taken all of them, and the byte's arrival shows that.

use super::hca::QueuePair;
use super::inbound::Inbound;
use super::queue::SendQueue;
use super::table::{Opcode, WorkRequest};
use crate::sys::exit::{self, Delivery};
use crate::sys::log::Log;
use crate::transport::{Liveness, in_process};
use crate::wire::address::WorkerId;
use crate::wire::verbs::PortOffer;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

/// What the transport knows of a peer from the auxiliary connection.
pub struct Remote {
    pub worker: WorkerId,
    pub name: String,
    /// Whether the peer has closed the socket, which an HCA would find out only after seconds.
    pub has_hung_up: Liveness,
    /// Whether the socket has timed out, and so tells nothing any more.
    pub is_alone: AtomicBool,
}

impl Remote {
    pub fn is_gone(&self) -> bool {
        !self.is_alone.load(Relaxed) && (self.has_hung_up)()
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
    log: Log,
}

impl Posted {
    /// An exit waits for the pair's frames for as long as the result lasts.
    pub fn new(
        remote: Arc<Remote>,
        frames: &SendQueue,
        inbound: Arc<Inbound>,
        theirs: PortOffer,
        log: Log,
    ) -> Arc<Self> {
        let (pair, id, slot) = (Arc::downgrade(&frames.pair), frames.id, OnceLock::new());
        let posted = Arc::new(Self { remote, pair, id, inbound, theirs, slot, log });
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
}

impl Delivery for Posted {
    /// It is not called again once it has returned false.
    fn is_pending(&self) -> bool {
        let Some(pair) = self.pair.upgrade().filter(|_| !self.remote.is_gone()) else {
            return false;
        };
        if self.slot.get().is_none() {
            // With more peers than slots, this one waits its turn.
            let Some(slot) = self.inbound.claim_slot() else { return true };
            self.slot.get_or_init(|| self.post_read(&pair, slot));
        }
        let Some(&Some(slot)) = self.slot.get() else { return false };
        !self.inbound.take_marker(slot) && !self.inbound.has_failed(pair.plan.number)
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
