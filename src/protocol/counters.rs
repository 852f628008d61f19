//! What a worker has done so far. Each message is counted once, by its sender.

/// A number of operations, and the bytes of their data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
}

impl Tally {
    /// A cancelled rendezvous can have any length, so the bytes may wrap around.
    #[inline(always)]
    pub(super) fn add(&mut self, bytes: usize) {
        self.count += 1;
        self.bytes = self.bytes.wrapping_add(bytes as u64);
    }
}

/// What a worker has started towards one peer, or towards all, by protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Tagged and active messages that left in one frame.
    pub short_messages: Tally,
    /// Messages that left as fragments, with no wait for their receive.
    pub eager_messages: Tally,
    /// Messages whose data waited for their receive.
    pub rendezvous_messages: Tally,
    pub stream_sends: Tally,
    /// Puts, gets and atomics.
    pub accesses: Tally,
}

impl Traffic {
    pub(crate) fn by_name(&self) -> [(&'static str, Tally); 5] {
        [
            ("short", self.short_messages),
            ("eager", self.eager_messages),
            ("rendezvous", self.rendezvous_messages),
            ("stream", self.stream_sends),
            ("one-sided", self.accesses),
        ]
    }

    pub(crate) fn add(&mut self, other: &Self) {
        let Self { short_messages, eager_messages, rendezvous_messages, stream_sends, accesses } =
            self;
        let ours = [short_messages, eager_messages, rendezvous_messages, stream_sends, accesses];
        for (ours, (_, Tally { count, bytes })) in ours.into_iter().zip(other.by_name()) {
            *ours = Tally { count: ours.count + count, bytes: ours.bytes.wrapping_add(bytes) };
        }
    }
}

/// What a worker has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// What it has started towards all peers, living or not.
    pub traffic: Traffic,
    /// Bytes of large messages and of gets that this worker copied from other workers' memory.
    pub bytes_read: u64,
    /// Bytes of large messages and of puts that this worker copied into other workers' memory.
    pub bytes_written: u64,
    /// Rendezvous bytes that this worker sent as frames.
    pub bytes_streamed: u64,
    /// Direct copies that were refused and finished another way.
    pub refused_copies: u64,
    /// How often this worker was past its budget, and told a peer to keep its data.
    pub throttles: u64,
    /// Memory that unexpected messages hold now, and the most that they have held.
    pub unexpected_bytes: u64,
    pub peak_unexpected_bytes: u64,
}
