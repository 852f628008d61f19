//! What the transports report: it changes the peer table, and frames go on to the protocols.

use super::state::{Endpoint, LOCAL, State, TransportIndex, WireupFrame};
use super::table::{PeerTable, Row};
use crate::base::{Error, PeerId, RawSpan, RawSpanMut};
use crate::memory::Refused;
use crate::transport::{Sink, Verdict};
use crate::wire::address::{Address, Identity, WorkerId};
use crate::wire::frame::Head;
use crate::wire::wireup::{ADDRESS, FAILOVER, MESSAGE, REPLAY};

/// The owner of a peer table, which takes the peers' frames. The frame methods are those of [`Sink`].
pub trait Protocols {
    type Row: Row;

    fn table(&self) -> &PeerTable<Self::Row>;
    fn table_mut(&mut self) -> &mut PeerTable<Self::Row>;

    fn handle_frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Verdict;
    fn try_handle_frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Option<Verdict>;
    fn handle_in_place(
        &mut self,
        peer: PeerId,
        head: Head,
        most: usize,
        read: impl FnOnce(RawSpanMut) -> usize,
    ) -> Option<Verdict>;

    /// May give the end of a connection another cause, such as a close that both sides agreed on.
    fn explain_loss(&self, _peer: PeerId, cause: Error) -> Error {
        cause
    }

    /// Comes once for a peer, after its last frame, when its endpoint has become lost.
    fn handle_loss(&mut self, peer: PeerId, cause: &Error);
}

/// Makes a peer lost, unless it is. No transport may be able to write memory on its behalf.
pub fn lose(protocols: &mut impl Protocols, peer: PeerId, cause: Error) {
    if !protocols.table().is_alive(peer) {
        return;
    }
    let cause = protocols.explain_loss(peer, cause);
    let table = protocols.table_mut();
    table.lost.push(peer);
    table.losses += 1;
    let endpoint = table[peer].endpoint_mut();
    endpoint.state = State::Lost(cause.clone());
    endpoint.path = None;
    (endpoint.details.inbox, endpoint.held_back) = Default::default();
    protocols.handle_loss(peer, &cause);
}

fn may_connect(endpoint: &Endpoint, transport: TransportIndex) -> bool {
    matches!(endpoint.state, State::Idle | State::Requesting) || endpoint.has_connection(transport)
}

fn would_admit(
    table: &PeerTable<impl Row>,
    transport: TransportIndex,
    worker: &WorkerId,
) -> Result<Option<PeerId>, Refused> {
    match table.find(worker) {
        Some(peer) if !may_connect(table[peer].endpoint(), transport) => Err(Refused),
        known => Ok(known),
    }
}

fn admit(
    table: &mut PeerTable<impl Row>,
    transport: TransportIndex,
    caller: Identity,
    alias: Option<WorkerId>,
) -> Option<PeerId> {
    let known = would_admit(table, transport, &alias.unwrap_or(caller.id)).ok()?;
    let peer = match alias {
        None => table.insert(caller.id, Address::of_caller(caller)),
        // An alias is good only for a request of this side's, or for one that it has accepted.
        Some(_) => known.filter(|&peer| table[peer].endpoint().alias().is_some())?,
    };
    let endpoint = table[peer].endpoint_mut();
    if alias.is_some() {
        endpoint.details.address.identity = caller;
    }
    if !endpoint.has_connection(transport) {
        endpoint.begin_wireup(transport);
        table.unsettle(peer);
    }
    Some(peer)
}

fn end_connection(
    protocols: &mut impl Protocols,
    transport: TransportIndex,
    peer: PeerId,
    cause: Error,
) {
    let table = protocols.table_mut();
    let endpoint = table[peer].endpoint_mut();
    endpoint.connections &= !(1 << transport);
    let cause = match &endpoint.state {
        State::Lost(_) => return,
        State::Closing { cause: first, is_reported: true } => first.clone(),
        _ => cause,
    };
    if endpoint.connections == 0 && endpoint.held_back.is_none() {
        return lose(protocols, peer, cause);
    }
    endpoint.state = State::Closing { cause, is_reported: true };
    table.unsettle(peer);
}

/// The local transport reports straight to the protocols, so that a frame costs nothing here.
impl<S: Protocols> Sink for S {
    fn admit(&mut self, caller: Identity, alias: Option<WorkerId>) -> Option<PeerId> {
        admit(self.table_mut(), LOCAL, caller, alias)
    }

    fn would_admit(&self, worker: &WorkerId) -> Result<Option<PeerId>, Refused> {
        would_admit(self.table(), LOCAL, worker)
    }

    #[inline(always)]
    fn frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Verdict {
        self.handle_frame(peer, head, payload)
    }

    #[inline(always)]
    fn try_frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Option<Verdict> {
        self.try_handle_frame(peer, head, payload)
    }

    fn land(
        &mut self,
        peer: PeerId,
        head: Head,
        most: usize,
        read: &mut dyn FnMut(RawSpanMut) -> usize,
    ) -> Option<Verdict> {
        self.handle_in_place(peer, head, most, read)
    }

    fn rename_path(&mut self, peer: PeerId, name: &'static str) {
        self.table_mut()[peer].endpoint_mut().details.path_name = Some(name);
    }

    fn lost(&mut self, peer: PeerId, cause: Error) {
        end_connection(self, LOCAL, peer, cause);
    }
}

/// The sink of any other transport. It keeps the frames of a wire-up or a failover.
pub(super) struct Outer<'a, S> {
    pub protocols: &'a mut S,
    pub transport: TransportIndex,
}

impl<S: Protocols> Sink for Outer<'_, S> {
    fn admit(&mut self, caller: Identity, alias: Option<WorkerId>) -> Option<PeerId> {
        admit(self.protocols.table_mut(), self.transport, caller, alias)
    }

    fn would_admit(&self, worker: &WorkerId) -> Result<Option<PeerId>, Refused> {
        would_admit(self.protocols.table(), self.transport, worker)
    }

    fn frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Verdict {
        let table = self.protocols.table_mut();
        let endpoint = table[peer].endpoint_mut();
        if matches!(head.kind, FAILOVER | REPLAY) {
            endpoint.held_back = Some(self.transport);
        }
        if matches!(head.kind, ADDRESS | MESSAGE) || endpoint.held_back == Some(self.transport) {
            endpoint.details.inbox.push_back(WireupFrame { head, payload: payload.to_vec() });
            table.unsettle(peer);
            return Verdict::Continue;
        }
        self.protocols.handle_frame(peer, head, payload)
    }

    fn try_frame(&mut self, _: PeerId, _: Head, _: RawSpan) -> Option<Verdict> {
        None
    }

    fn land(
        &mut self,
        peer: PeerId,
        head: Head,
        most: usize,
        read: &mut dyn FnMut(RawSpanMut) -> usize,
    ) -> Option<Verdict> {
        if self.protocols.table()[peer].endpoint().held_back.is_some() {
            return None;
        }
        self.protocols.handle_in_place(peer, head, most, read)
    }

    fn rename_path(&mut self, peer: PeerId, name: &'static str) {
        self.protocols.rename_path(peer, name);
    }

    fn lost(&mut self, peer: PeerId, cause: Error) {
        end_connection(self.protocols, self.transport, peer, cause);
    }

    fn timed_out(&mut self, peer: PeerId, cause: Error) {
        let table = self.protocols.table_mut();
        let endpoint = table[peer].endpoint_mut();
        if !matches!(endpoint.state, State::Connected) || endpoint.held_back.is_some() {
            return self.lost(peer, cause);
        }
        endpoint.connections &= !(1 << self.transport);
        endpoint.details.timeout = Some(cause);
        table.unsettle(peer);
    }
}
