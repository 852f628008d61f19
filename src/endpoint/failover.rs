//! Moves a peer to another path when the one that a wire-up made has failed.
//!
//! Each side withdraws from the path: it stops it, takes the frames that did arrive, and gets back
//! its own frames that were not acknowledged. It sends those again over the auxiliary connection,
//! each with its number, and the peer drops the ones that it has had. Both then wire up anew, and
//! so get the rails that still work, or else the auxiliary connection itself. New frames wait until
//! that wire-up ends, and its messages follow the replayed frames, so nothing overtakes those.

use super::inbound::{Outer, Protocols};
use super::state::{Endpoint, Failover, State, TransportIndex, WireupFrame};
use super::table::Row;
use super::transports::{Platform, Transports};
use crate::base::{Error, ErrorKind, PeerId};
use crate::transport::{Verdict, Withdrawn};
use crate::wire::frame::Head;
use crate::wire::wireup::{FAILOVER, MESSAGE, REPLAY, ReplayHeader};
use std::fmt::Display;
use zerocopy::FromBytes;

impl<P: Platform> Transports<P> {
    /// Leaves a peer's path for this reason, unless there is none that a wire-up made.
    pub(super) fn leave_path(
        &mut self,
        protocols: &mut impl Protocols,
        peer: PeerId,
        why: impl Display,
    ) {
        let endpoint = protocols.table()[peer].endpoint();
        // A wire-up that ends while its peer is closing gives no path, and may have had frames.
        let Some(transport) = endpoint.details.upgrade.filter(|&it| endpoint.has_connection(it))
        else {
            return;
        };
        let (name, sink) = (self.get(transport).facts().name, &mut Outer { protocols, transport });
        let Some(withdrawn) =
            self.get_mut(transport).wireup().and_then(|it| it.withdraw(peer, sink))
        else {
            return;
        };
        let table = protocols.table_mut();
        let endpoint = table[peer].endpoint_mut();
        (endpoint.path, endpoint.details.upgrade) = (None, None);
        endpoint.connections &= !(1 << transport);
        let (cause, received) = (format!("{name} failed: {why}"), withdrawn.received);
        endpoint.details.failover = Some(Failover { cause, received, awaits_peer: true }.into());
        if matches!(endpoint.state, State::Connected) {
            let how =
                format!("{} is gone: it is silent on every path ({name}: {why})", endpoint.name());
            endpoint.state = match endpoint.has_connection(endpoint.details.first) {
                true => State::WiringUp,
                false => State::Closing {
                    cause: Error::new(ErrorKind::PeerLost, how),
                    is_reported: true,
                },
            };
        }
        self.replay(endpoint.details.first, peer, withdrawn, &why.to_string());
        table.unsettle(peer);
    }

    /// Keeps a peer whose auxiliary connection has timed out, if its path can tell of its end.
    pub(super) fn outlive_auxiliary(&mut self, peer: PeerId, endpoint: &mut Endpoint) {
        let Some(cause) = endpoint.details.timeout.take() else { return };
        let path = endpoint.path.and_then(|path| self.get_mut(path).wireup());
        if !path.is_some_and(|it| it.stand_alone(peer))
            && matches!(endpoint.state, State::Connected)
        {
            endpoint.state = State::Closing { cause, is_reported: true };
        }
    }

    /// Tells a peer that this side has withdrawn, and sends the unacknowledged frames again.
    pub(super) fn replay(
        &mut self,
        over: TransportIndex,
        peer: PeerId,
        left: Withdrawn,
        why: &str,
    ) {
        let Some(auxiliary) = self.get_mut(over).auxiliary() else { return };
        auxiliary.stand_by(peer, false);
        for (head, payload) in left.into_frames(why) {
            auxiliary.enqueue(peer, head, &payload);
        }
    }

    /// Acts on the frames of a failover that are next in a peer's inbox, and on any that came behind
    /// them. It does so for a closing peer too, whose last frames they may be.
    pub(super) fn advance_failover(
        &mut self,
        protocols: &mut impl Protocols,
        peer: PeerId,
    ) -> bool {
        let mut worked = false;
        loop {
            let endpoint = protocols.table_mut()[peer].endpoint_mut();
            let is_closing = matches!(endpoint.state, State::Closing { .. });
            let Some(frame) = endpoint.details.take_frame(|it| is_closing || !it.is_of_wireup())
            else {
                endpoint.held_back.take_if(|_| endpoint.details.inbox.is_empty());
                return worked;
            };
            worked = true;
            if frame.is_of_wireup() {
                // Only a connection that is up can be withdrawn from, so its wire-up must still end.
                if frame.head.kind == MESSAGE {
                    _ = self.take_message(peer, endpoint, &frame);
                }
            } else if let Err(cause) = self.take_failover_frame(protocols, peer, frame) {
                let endpoint = protocols.table_mut()[peer].endpoint_mut();
                endpoint.details.inbox.clear();
                // A frame that is replayed after those would follow a gap.
                endpoint.details.failover = None;
                // This side may have ended the path already, which is no fault of the peer's.
                if !is_closing {
                    endpoint.state = State::Closing { cause, is_reported: true };
                }
            }
        }
    }

    fn take_failover_frame(
        &mut self,
        protocols: &mut impl Protocols,
        peer: PeerId,
        WireupFrame { head, payload }: WireupFrame,
    ) -> Result<(), Error> {
        let verdict = match head.kind {
            FAILOVER => {
                // The peer's last wire-up message may have come with this frame.
                self.take_wireup_events(protocols);
                let why = String::from_utf8_lossy(&payload).replace(char::is_control, " ");
                self.leave_path(protocols, peer, format_args!("at the peer, {why}"));
                return pair_failover(protocols.table_mut()[peer].endpoint_mut(), head.words[0]);
            }
            REPLAY => {
                let failover = &mut protocols.table_mut()[peer].endpoint_mut().details.failover;
                match (failover, ReplayHeader::read_from_prefix(&payload)) {
                    (Some(it), Ok((header, _))) if header.number.get() < it.received => {
                        Verdict::Continue
                    }
                    (Some(it), Ok((header, rest))) => {
                        it.received = header.number.get().saturating_add(1);
                        protocols.handle_frame(
                            peer,
                            Head { kind: header.kind, ..head },
                            rest.into(),
                        )
                    }
                    _ => Verdict::Reject("a replayed frame out of turn"),
                }
            }
            _ => protocols.handle_frame(peer, head, (&payload).into()),
        };
        match verdict {
            Verdict::Reject(what) => {
                Err(Error::cut_off(protocols.table()[peer].endpoint().name(), what))
            }
            _ => Ok(()),
        }
    }
}

/// Matches the peer's withdrawal with this side's. The peer can replay no frame that was acknowledged.
fn pair_failover(endpoint: &mut Endpoint, acknowledged: u64) -> Result<(), Error> {
    let name = endpoint.name();
    match endpoint.details.failover.as_deref_mut() {
        Some(Failover { cause, received, awaits_peer: true }) if *received < acknowledged => {
            let how = format!("{name} is gone: {cause}, and frames were lost with it");
            Err(Error::new(ErrorKind::PeerLost, how))
        }
        Some(Failover { awaits_peer: awaits_peer @ true, .. }) => {
            *awaits_peer = false;
            Ok(())
        }
        _ => Err(Error::cut_off(name, "a failover out of turn")),
    }
}
