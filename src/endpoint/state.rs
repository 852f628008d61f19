//! One peer's endpoint, and the states that it goes through.
//!
//! ```text
//!            first use, or the peer connects
//!   Idle ──────────────────────────────────▶ WiringUp ──▶ Connected
//!                                               ▲             │ a disconnect, or the end of one
//!   Requesting ─────────────────────────────────┘             ▼ of its connections
//!            the server accepts                            Closing ──▶ Lost ──▶ (forgotten)
//! ```
//!
//! A failover leads from `Connected` back to `WiringUp`. Any state before `Closing` can go there.
//! A peer is `Lost` once no transport has a connection to
//! it, and is forgotten once nothing names it.

use crate::base::{Error, PeerId, Result};
use crate::transport::Costs;
use crate::wire::address::{Address, WorkerId};
use crate::wire::conn::other_alias;
use crate::wire::frame::Head;
use crate::wire::wireup::{ADDRESS, MESSAGE};
use std::collections::VecDeque;

/// A transport's place in a worker's order of preference.
pub type TransportIndex = u8;

/// The index of the transport for peers on this host.
pub const LOCAL: TransportIndex = 0;

#[derive(Default)]
pub(super) enum State {
    /// The peer's address is known, and nothing is connected.
    #[default]
    Idle,
    /// A connection request has gone to a listener, which has not replied.
    Requesting,
    /// A transport has a connection, and the path is not decided. Frames wait.
    WiringUp,
    Connected,
    /// Its connections are ending. The first transport to report an end has the last word on why.
    Closing {
        cause: Error,
        is_reported: bool,
    },
    Lost(Error),
}

pub(super) struct WireupFrame {
    pub head: Head,
    pub payload: Vec<u8>,
}

impl WireupFrame {
    /// Any other is a failover's, or a protocol's that came behind those.
    pub fn is_of_wireup(&self) -> bool {
        matches!(self.head.kind, ADDRESS | MESSAGE)
    }
}

/// What is known of the last failure of a peer's path.
pub(super) struct Failover {
    pub cause: String,
    /// The peer's frames with lower numbers on that path have been handed over.
    pub received: u64,
    /// Whether the peer has yet to say that it has withdrawn too.
    pub awaits_peer: bool,
}

/// The parts of an endpoint that no frame needs.
#[derive(Default)]
pub(super) struct Details {
    /// Of a peer that made contact first, it has only what its handshake and wire-up told.
    pub address: Address,
    /// The peer's worker id, or the alias of a connection that was agreed through a listener.
    pub name: WorkerId,
    /// The transport that made the first connection, and carries any wire-up.
    pub first: TransportIndex,
    /// The better transport that is being wired up, or has been.
    pub upgrade: Option<TransportIndex>,
    /// Why that transport was given up.
    pub declined: Option<String>,
    /// The frames of a wire-up or a failover that it has yet to act on.
    pub inbox: VecDeque<WireupFrame>,
    pub has_sent_address: bool,
    pub failover: Option<Box<Failover>>,
    /// Why the auxiliary connection timed out, until the path has been asked to do without it.
    pub timeout: Option<Error>,
    /// The name of the path that it has, or last had.
    pub path_name: Option<&'static str>,
    /// Whether it is on the table's list of those that need attention.
    pub is_listed: bool,
}

impl Details {
    /// Takes the inbox's next frame, if that is wanted.
    pub fn take_frame(
        &mut self,
        is_wanted: impl FnOnce(&WireupFrame) -> bool,
    ) -> Option<WireupFrame> {
        is_wanted(self.inbox.front()?).then(|| self.inbox.pop_front())?
    }
}

/// What a worker knows of its connection to one peer.
#[derive(Default)]
pub struct Endpoint {
    /// It is `None` in a vacant row.
    pub(super) id: Option<PeerId>,
    pub(super) state: State,
    /// The transport that carries its frames.
    pub(super) path: Option<TransportIndex>,
    /// A bit for each transport that has a connection to it.
    pub(super) connections: u8,
    pub(super) is_own: bool,
    /// How many ids of it the caller holds, and whether the caller has ever given one up.
    pub(super) holders: u32,
    pub(super) was_released: bool,
    pub(super) costs: Costs,
    /// This transport's frames go to the inbox, behind those of a failover that wait there.
    pub(super) held_back: Option<TransportIndex>,
    pub(super) details: Box<Details>,
}

impl Endpoint {
    /// Until the path is decided, these are costs that any path will meet.
    #[inline(always)]
    pub fn costs(&self) -> Costs {
        self.costs
    }

    /// Whether the peer is this worker, so that waiting for its answer is waiting for nobody.
    pub fn is_own(&self) -> bool {
        self.is_own
    }

    pub fn is_held(&self) -> bool {
        self.holders > 0
    }

    pub fn was_released(&self) -> bool {
        self.was_released
    }

    pub fn is_requesting(&self) -> bool {
        matches!(self.state, State::Requesting)
    }

    /// Why the peer was lost, if it was.
    pub fn loss(&self) -> Option<&Error> {
        if let State::Lost(cause) = &self.state { Some(cause) } else { None }
    }

    pub fn status(&self) -> Result<()> {
        self.loss().cloned().map_or(Ok(()), Err)
    }

    pub fn worker_id(&self) -> WorkerId {
        self.details.address.identity.id
    }

    pub fn name(&self) -> String {
        self.details.address.identity.name()
    }

    /// The name of the path that it has, or last had.
    pub fn last_path_name(&self) -> Option<&'static str> {
        self.details.path_name
    }

    /// Gives it a path's name to be reported by, unless it has had a path of its own.
    pub fn name_missing_path(&mut self, name: &'static str) {
        self.details.path_name.get_or_insert(name);
    }

    /// What the peer calls this connection, if it was agreed through a listener.
    pub(super) fn alias(&self) -> Option<WorkerId> {
        (self.details.name != self.worker_id()).then(|| other_alias(self.details.name))
    }

    pub(super) fn has_connection(&self, transport: TransportIndex) -> bool {
        self.connections & 1 << transport != 0
    }

    /// Notes that a transport has made the first connection.
    pub(super) fn begin_wireup(&mut self, transport: TransportIndex) {
        self.state = State::WiringUp;
        self.connections = 1 << transport;
        self.details.first = transport;
    }

    pub(super) fn set_path(&mut self, transport: TransportIndex, name: &'static str, costs: Costs) {
        self.state = State::Connected;
        self.path = Some(transport);
        // Operations under way were planned by the costs of the path that failed, which this one meets.
        if self.details.failover.is_none() {
            self.costs = costs;
        }
        self.details.path_name = Some(name);
    }
}
