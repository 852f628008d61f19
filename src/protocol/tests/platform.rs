//! The simulation's platform: its clock, its addresses, and the transports of a node.

use super::card::Card;
use super::fake::{Block, World};
use super::memory::{FakeRegion, Memory};
use super::port::{Port, SERVICE_FRAME, Scope};
use super::socket::Socket;
use crate::base::{ErrorKind, Outcome, Selector};
use crate::endpoint::{Platform, Transports, contract};
use crate::sys::log::{Level, Log};
use crate::transport::{Costs, Reach, Transport};
use crate::wire::address::{Address, Identity, WorkerId};
use crate::wire::verbs::VerbsEntry;
use std::rc::Rc;

/// The simulation's clock, with a port as the local transport.
pub struct Simulated(Rc<World>);

impl Platform for Simulated {
    type Buffer = Memory;
    type Region = FakeRegion;
    type Local = Port;
    type Other = dyn Transport<FakeRegion>;

    const POLLS_A_TICK: u32 = 2;

    fn upcast(other: &Self::Other) -> &dyn Transport<FakeRegion> {
        other
    }

    fn upcast_mut(other: &mut Self::Other) -> &mut dyn Transport<FakeRegion> {
        other
    }

    fn now(&self) -> u64 {
        self.0.clock.get()
    }

    fn stopwatch() -> u64 {
        0
    }

    fn jiffy(&self) -> u64 {
        0
    }

    fn events(&self) -> Vec<(u8, u64)> {
        Vec::new()
    }
}

pub fn address_of(node: usize) -> Address {
    let identity = Identity::new((node as u128 + 1).to_le_bytes(), [0; 16], "").unwrap();
    let mut address = Address::of_caller(identity);
    // A wire-up takes an address without entries for one that has yet to be told.
    address.add(&VerbsEntry { has_infiniband: 1, has_ethernet: 0 });
    address
}

pub fn node_of(worker: WorkerId) -> usize {
    u128::from_le_bytes(worker) as usize - 1
}

/// In a world with a fabric, a node reaches the others by its card and its socket.
pub fn transports_of(world: &Rc<World>, node: usize) -> Transports<Simulated> {
    let (mut scope, mut log) = (Scope::All, Log { level: Level::Off, worker: String::new() });
    let mut others: Vec<Box<dyn Transport<FakeRegion>>> = Vec::new();
    if world.fabric.is_some() {
        others = vec![Box::new(Card::new(world, node)), Box::new(Socket::new(world, node))];
        (scope, log.level) = (Scope::OwnNode, Level::Warn);
    }
    let local = Port::new(world, node, scope);
    Transports::new(Simulated(world.clone()), address_of(node), local, others, log)
}

impl contract::TestMemory for Simulated {
    fn region(&self, bytes: &[u8]) -> FakeRegion {
        let blocks = &mut self.0.blocks.borrow_mut();
        blocks.push(Block { bytes: bytes.into(), outcome: None });
        FakeRegion { device: Some((self.0.clone(), blocks.len() - 1)), ..FakeRegion::default() }
    }

    fn buffer(region: &FakeRegion) -> Memory {
        let (world, block) = region.device.as_ref().unwrap();
        Memory::new(world, *block, super::memory::Layout::Contiguous)
    }

    fn destroy(region: &FakeRegion) {
        let (world, block) = region.device.as_ref().unwrap();
        world.complete(*block, Outcome::unmatched(&Selector::ANY, ErrorKind::Closed));
    }

    fn contents(region: &FakeRegion) -> Vec<u8> {
        region.contents()
    }
}

#[test]
fn the_fake_keeps_the_contract() {
    use super::fake::{Conditions, Dice, Faults, Network};
    let conditions = Conditions {
        costs: Costs {
            frame: SERVICE_FRAME,
            eager: SERVICE_FRAME,
            shares_memory: false,
            has_rkeys: true,
        },
        queue_length: 16,
        reach: Reach::None,
        faults: Faults { no_room: 10, delay: 5, ..Faults::default() },
        lying: true,
    };
    let open = || {
        let network = Network::new(2, Dice::new(1), conditions, super::CONFIG);
        [0, 1].map(|node| transports_of(&network.world, node))
    };
    contract::check("fake", open);
    contract::check_remote_memory(open);
}
