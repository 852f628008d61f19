//! The kind, root and length of a pending collective.

use super::collective::{Collective, Kind};

/// What is kept of a pending collective for a person to read.
#[derive(Clone, Copy)]
pub struct Outline {
    kind: Kind,
    root: usize,
    /// The bytes of one block, or zero if the blocks differ.
    pub length: usize,
}

impl Outline {
    pub(super) fn of(Collective { kind, root, send, receive, .. }: &Collective) -> Self {
        let is_even = !send.is_list()
            && !receive.is_list()
            && !matches!(kind, Kind::Gatherv | Kind::Scatterv);
        Self { kind: *kind, root: *root, length: if is_even { send.longest() } else { 0 } }
    }

    pub fn name(self) -> &'static str {
        match self.kind {
            Kind::Barrier => "barrier",
            Kind::Broadcast => "broadcast",
            Kind::Gather => "gather",
            Kind::Gatherv => "gatherv",
            Kind::Scatter => "scatter",
            Kind::Scatterv => "scatterv",
            Kind::Allgather => "allgather",
            Kind::Alltoall => "alltoall",
            Kind::Reduce => "reduce",
            Kind::Allreduce => "allreduce",
            Kind::ReduceScatter => "reduce-scatter",
            Kind::Scan => "scan",
            Kind::Exscan => "exscan",
        }
    }

    pub fn root(self) -> Option<usize> {
        use Kind::*;
        matches!(self.kind, Broadcast | Gather | Gatherv | Scatter | Scatterv | Reduce)
            .then_some(self.root)
    }

    /// Whether this member's result depends on every other member, and on the root.
    pub fn needs_all(self, member: usize) -> bool {
        let gathers = matches!(self.kind, Kind::Gather | Kind::Reduce) && self.length > 0;
        self.is_synchronizing() || gathers && member == self.root
    }

    pub fn needs_root(self, member: usize) -> bool {
        matches!(self.kind, Kind::Broadcast | Kind::Scatter)
            && self.length > 0
            && member != self.root
    }

    /// Whether every member's result depends on every other member.
    pub fn is_synchronizing(self) -> bool {
        use Kind::*;
        let has_data = self.length > 0;
        self.kind == Barrier
            || has_data && matches!(self.kind, Allgather | Alltoall | Allreduce | ReduceScatter)
    }
}
