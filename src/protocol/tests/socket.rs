//! The auxiliary transport of a node's card. It has a port's wires and faults, and no remote memory.

use super::fake::World;
use super::memory::FakeRegion;
use super::port::{Port, Scope};
use crate::base::{Error, ErrorKind, PeerId, Result};
use crate::transport::{Activity, Auxiliary, Contact, Costs, Description, Facts, Fill, Frames};
use crate::transport::{AuxiliaryLink, Reaches, Sink, Transport};
use crate::wire::address::Address;
use crate::wire::frame::Head;
use std::rc::Rc;

pub struct Socket {
    world: Rc<World>,
    port: Port,
}

impl Socket {
    pub fn new(world: &Rc<World>, node: usize) -> Self {
        Self { world: world.clone(), port: Port::new(world, node, Scope::OtherNodes) }
    }
}

impl Frames for Socket {
    fn send(&mut self, peer: PeerId, length: usize, fill: Fill) -> bool {
        self.port.send(peer, length, fill)
    }

    fn stream(&mut self, peer: PeerId, most: usize, fill: Fill) -> usize {
        self.port.stream(peer, most, fill)
    }

    fn has_room(&mut self, peer: PeerId, length: usize) -> bool {
        self.port.has_room(peer, length)
    }
}

impl Transport<FakeRegion> for Socket {
    fn facts(&self) -> Facts {
        self.port.facts()
    }

    fn costs(&self, peer: PeerId) -> Costs {
        self.port.costs(peer)
    }

    fn reaches(&self, own: &Address, peer: &Address) -> Reaches {
        self.port.reaches(own, peer)
    }

    fn connect(&mut self, peer: PeerId, contact: Contact) -> Result<()> {
        self.port.connect(peer, contact)
    }

    fn describe(&self, peer: PeerId) -> Option<Description> {
        self.port.describe(peer)
    }

    fn disconnect(&mut self, peer: PeerId, cause: Error, sink: &mut dyn Sink) {
        self.port.disconnect(peer, cause, sink);
    }

    fn activity(&self) -> Activity {
        self.port.activity()
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        let mut worked = self.port.poll(sink);
        // A socket's end may come in the same poll as its last frames.
        for peer in self.port.departed() {
            worked |= self.world.dice.percent(50)
                && self.port.end(peer, ErrorKind::PeerLost.into(), sink);
        }
        worked
    }

    fn tick(&mut self, events: &[u64], sink: &mut dyn Sink) -> bool {
        self.port.tick(events, sink)
    }

    fn is_drained(&mut self, _: Option<PeerId>) -> bool {
        self.port.is_quiet()
    }

    fn close(&mut self) {
        self.port.close();
    }

    fn auxiliary(&mut self) -> Option<&mut dyn Auxiliary> {
        Some(self)
    }
}

impl Auxiliary for Socket {
    fn share(&self, _: PeerId) -> Option<Box<dyn AuxiliaryLink>> {
        None
    }

    fn stand_by(&mut self, _: PeerId, _: bool) {}

    fn enqueue(&mut self, peer: PeerId, head: Head, payload: &[u8]) {
        if let Some(wire) = self.port.outbound(peer) {
            wire.frames.borrow_mut().push_back((head, payload.into()));
        }
    }

    fn is_relayed(&self, _: PeerId) -> bool {
        false
    }
}
