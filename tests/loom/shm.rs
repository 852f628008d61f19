//! The part of a worker's shared-memory transport that its rings and doorbell need.

#[path = "../../src/transport/shm/control.rs"]
mod control;
#[path = "../../src/transport/shm/handshake.rs"]
mod handshake;
#[path = "../../src/transport/shm/link.rs"]
mod link;
#[path = "../../src/transport/shm/links.rs"]
mod links;
#[path = "../../src/transport/shm/ring.rs"]
mod ring;
#[path = "../../src/transport/shm/stores.rs"]
mod stores;

mod live_regions {
    #[derive(Default)]
    pub struct LiveRegions(());
}

use crate::base::PeerId;
use crate::sys::mapping::Mapping;
use crate::sys::poller::Poller;
use crate::sys::socket::Waker;
use control::{CONTROL_BYTES, ControlSegment};
use link::{Details, Link};
use links::Links;
use ring::{OVERHEAD, Reader, Writer};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::FromZeros;

pub const RING_BYTES: usize = 16 << 10;

pub struct Shm {
    pub links: Links,
    pub poller: Arc<Poller>,
}

impl Shm {
    pub fn new() -> Self {
        let control = ControlSegment::new(Mapping::zeroed(CONTROL_BYTES));
        Self { links: Links::new(control), poller: Arc::default() }
    }

    /// Makes a new worker, whose first peer is this one.
    pub fn new_peer(&mut self) -> Self {
        let mut peer = Self::new();
        let new_ring =
            |()| Writer::new(Mapping::zeroed(RING_BYTES + OVERHEAD), RING_BYTES).unwrap();
        let [ours, theirs] = [(); 2].map(new_ring);
        let [from_us, from_them] =
            [&ours, &theirs].map(|writer| Reader::adopt(writer.mapping().clone()).unwrap());
        let bell = self.links.count();
        self.add_link(ours, from_them, &peer, 0);
        peer.add_link(theirs, from_us, self, bell);
        peer
    }

    fn add_link(&mut self, writer: Writer, reader: Reader, peer: &Self, bell: usize) {
        let waker = Some(Waker(peer.poller.clone()));
        let details =
            Details::new(FromZeros::new_zeroed(), FromZeros::new_zeroed(), [0; 16], waker);
        let mut link = Link::new(PeerId::first(self.links.count()), details);
        writer.header().writer.enrolled.store(1, Relaxed);
        link.writer = Some(writer);
        link.set_control(&peer.links.control);
        link.set_reader(reader, bell);
        self.links.put(link.into());
    }
}
