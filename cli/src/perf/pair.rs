//! The two sides as a group, for timing collectives.

use tagwire::raw::{Collective, GroupId, Parts, Reduction, Slice, Worker};
use tagwire::{Element, Key, Operator, PeerId, Update};

use super::memory::Slots;
use super::options::Operation;
use crate::failure::Failure;

pub struct Pair {
    group: GroupId,
    /// The root of the last broadcast.
    root: usize,
}

impl Pair {
    pub fn new(worker: &Worker, peer: PeerId, is_first: bool) -> Result<Self, Failure> {
        let own = worker.connect(worker.address())?;
        let members = if is_first { [own, peer] } else { [peer, own] };
        Ok(Self { group: worker.create_group(&members, Key::default())?, root: 0 })
    }

    /// Runs a collective from the first slot into the second. A slot holds two blocks.
    pub fn run(
        &mut self,
        worker: &Worker,
        operation: Operation,
        slots: &Slots,
    ) -> Result<(), Failure> {
        // SAFETY: the slots are apart, and nothing else uses them until the collective is over.
        let [send, receive] =
            [0, 1].map(|slot| unsafe { Slice::new(slots.bytes(slot).start(), slots.size) });
        let length = slots.size / 2;
        let collective = match operation {
            Operation::Broadcast => {
                self.root ^= 1;
                Collective::broadcast(receive.part(0..length), self.root)
            }
            Operation::Allreduce => {
                let sum = Reduction::new(Update::new(Operator::Add, Element::Float64)?)?;
                Collective::allreduce(send.part(0..length), receive.part(0..length), sum)
            }
            Operation::Allgather => {
                Collective::allgather(send.part(0..length), Parts::even(receive, length))
            }
            Operation::Alltoall => {
                Collective::alltoall(Parts::even(send, length), Parts::even(receive, length))
            }
            _ => Collective::barrier(),
        };
        Ok(worker.collective_blocking(self.group, collective)?)
    }
}
