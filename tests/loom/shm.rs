//! The part of a worker's shared-memory transport that its rings and doorbell need.

#[path = "../../src/transport/shm/link.rs"]
mod link;
#[path = "../../src/transport/shm/polling.rs"]
mod polling;
#[path = "../../src/transport/shm/ring.rs"]
mod ring;
#[path = "../../src/transport/stall.rs"]
mod stall;
#[path = "../../src/transport/shm/station.rs"]
mod station;
#[path = "../../src/transport/shm/stores.rs"]
mod stores;

mod cma {
    pub enum Access {
        Untried,
    }
}

mod lending {
    pub struct Loan;
}

use crate::base::PeerId;
use crate::sys::poller::Poller;
use crate::wire::address::Identity;
use link::{Inbound, Link};
use ring::{Reader, Writer};
use station::Station;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub const RING_BYTES: usize = 16 << 10;

pub struct Shm {
    links: Vec<Option<Link>>,
    polled: Vec<usize>,
    station: Station,
    station_file: OwnedFd,
    rung: Vec<usize>,
    sweeps: u32,
    swept: u64,
    enrolled: bool,
    promotes: bool,
    has_endings: bool,
    stall: stall::Stall,
    pub poller: Arc<Poller>,
}

impl Shm {
    pub fn new() -> Self {
        let (station, station_file) = Station::create().unwrap();
        Self {
            links: Vec::new(),
            polled: Vec::new(),
            station,
            station_file,
            rung: Vec::new(),
            sweeps: 0,
            swept: 0,
            enrolled: true,
            promotes: true,
            has_endings: false,
            stall: Default::default(),
            poller: Arc::default(),
        }
    }

    pub fn link_mut(&mut self, peer: PeerId) -> Option<&mut Link> {
        self.links.get_mut(peer.index())?.as_mut()
    }

    /// A new worker, whose first peer is this one.
    pub fn new_peer(&mut self) -> Self {
        let mut peer = Self::new();
        let [ours, theirs] = [(); 2].map(|()| Writer::create(RING_BYTES, None).unwrap());
        let bell = self.links.len();
        self.add_link(ours.0, &theirs.1, &peer, 0);
        peer.add_link(theirs.0, &ours.1, self, bell);
        peer
    }

    fn add_link(&mut self, writer: Writer, ring: &OwnedFd, peer: &Self, bell: usize) {
        let identity = Identity::new([0; 16], [0; 16], "").unwrap();
        let mut link = Link::new(PeerId::first(self.links.len()), identity, None, [0; 16]);
        writer.header().writer.enrolled.store(1, Relaxed);
        let station = Station::adopt(&peer.station_file).unwrap();
        link.writer = Some(writer);
        link.inbound = Some(Inbound { reader: Reader::adopt(ring).unwrap(), station, bell });
        link.sockets.push(peer.poller.clone());
        self.links.push(Some(link));
    }
}
