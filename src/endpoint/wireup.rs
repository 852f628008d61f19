//! Takes a peer from its first connection to its path.
//!
//! Most transports connect by themselves, and are the path once they have. One that cannot, such as
//! verbs, borrows an auxiliary connection, which has already proved who the peer is. Over it the two
//! workers exchange their addresses, select the same transport, and pass its messages until it has
//! connected or declined. No other frame is sent meanwhile, so none is reordered or lost. The
//! auxiliary connection stays, and tells of the peer's end. [`super::failover`] uses it too.

use super::inbound::Protocols;
use super::state::{Endpoint, LOCAL, State, TransportIndex, WireupFrame};
use super::table::{PeerTable, Row};
use super::transports::{Platform, Transports};
use crate::base::{Error, ErrorKind, PeerId, Result};
use crate::sys::log::Level;
use crate::transport::{Contact, Reaches, WireupEvent};
use crate::wire::address::Address;
use crate::wire::frame::Head;
use crate::wire::wireup::{ADDRESS, MESSAGE};

impl<P: Platform> Transports<P> {
    /// Does what a peer's wire-up allows now, and returns whether that was anything.
    pub(super) fn advance_wireup(&mut self, table: &mut PeerTable<impl Row>, peer: PeerId) -> bool {
        let endpoint = table[peer].endpoint_mut();
        if !matches!(endpoint.state, State::WiringUp | State::Connected) {
            return false;
        }
        let progress = |endpoint: &Endpoint| {
            (endpoint.path, endpoint.details.upgrade, endpoint.details.inbox.len())
        };
        let before = progress(endpoint);
        if let Err(cause) = self.step_wireup(peer, endpoint) {
            endpoint.details.inbox.clear();
            endpoint.state = State::Closing { cause, is_reported: true };
            return true;
        }
        let worked = progress(endpoint) != before;
        if endpoint.path.is_none() {
            table.unsettle(peer);
        }
        worked
    }

    fn step_wireup(&mut self, peer: PeerId, endpoint: &mut Endpoint) -> Result<()> {
        self.choose_path(peer, endpoint)?;
        while let Some(frame) = endpoint.details.take_frame(WireupFrame::is_of_wireup) {
            if frame.head.kind == ADDRESS {
                self.take_address(peer, endpoint, &frame.payload)?;
                self.choose_path(peer, endpoint)?;
            } else {
                self.take_message(peer, endpoint, &frame)?;
            }
        }
        Ok(())
    }

    /// Passes a message on to the transport that is being wired up.
    pub(super) fn take_message(
        &mut self,
        peer: PeerId,
        endpoint: &Endpoint,
        frame: &WireupFrame,
    ) -> Result<()> {
        let upgrade = endpoint.details.upgrade.filter(|_| endpoint.path.is_none());
        let taken = match upgrade.and_then(|index| self.get_mut(index).wireup()) {
            Some(wireup) => wireup.receive(peer, frame.head.words, &frame.payload),
            None => Err("a wire-up message out of turn"),
        };
        taken.map_err(|what| Error::cut_off(endpoint.name(), what))
    }

    fn send_wireup_frame(&mut self, peer: PeerId, endpoint: &Endpoint, head: Head, payload: &[u8]) {
        if let Some(auxiliary) = self.get_mut(endpoint.details.first).auxiliary() {
            auxiliary.enqueue(peer, head, payload);
        }
    }

    /// Makes the first connection the path, or starts the wire-up of a better transport.
    fn choose_path(&mut self, peer: PeerId, endpoint: &mut Endpoint) -> Result<()> {
        let first = endpoint.details.first;
        if endpoint.path.is_some() || endpoint.details.upgrade.is_some() {
            return Ok(());
        } else if first == LOCAL {
            self.set_path(peer, endpoint, LOCAL);
            return Ok(());
        }
        if endpoint.details.failover.is_none() {
            endpoint.costs = self.provisional_costs();
        }
        if self.get(first).describe(peer).is_none() {
            return Ok(());
        }
        let could_upgrade = self.get_mut(first).auxiliary().is_some()
            && (LOCAL..first).any(|better| self.get_mut(better).wireup().is_some());
        if !could_upgrade {
            return self.settle_for_first(peer, endpoint, Level::Info);
        } else if !endpoint.details.address.has_entries() {
            self.send_address(peer, endpoint);
            return Ok(());
        }
        let address = endpoint.details.address.clone();
        let selection = self.select_from(LOCAL + 1, &address);
        let Some(upgrade) = selection.map_err(|why| self.no_path(&address, why))?.upgrade else {
            return self.settle_for_first(peer, endpoint, Level::Warn);
        };
        self.send_address(peer, endpoint);
        let auxiliary = self.get_mut(first).auxiliary().and_then(|it| it.share(peer));
        self.get_mut(upgrade)
            .connect(peer, Contact { address: &address, alias: None, auxiliary })?;
        endpoint.details.upgrade = Some(upgrade);
        endpoint.connections |= 1 << upgrade;
        Ok(())
    }

    fn set_path(&self, peer: PeerId, endpoint: &mut Endpoint, index: TransportIndex) {
        let transport = self.get(index);
        endpoint.set_path(index, transport.facts().name, transport.costs(peer));
    }

    fn is_relayed(&mut self, peer: PeerId, endpoint: &Endpoint) -> bool {
        self.get_mut(endpoint.details.first).auxiliary().is_some_and(|it| it.is_relayed(peer))
    }

    fn settle_for_first(
        &mut self,
        peer: PeerId,
        endpoint: &mut Endpoint,
        level: Level,
    ) -> Result<()> {
        if self.is_relayed(peer, endpoint) {
            let why = endpoint.details.declined.as_deref().unwrap_or("verbs is off");
            return Err(
                self.no_path(&endpoint.details.address, format!("it came by rdmacm, and {why}"))
            );
        }
        self.set_path(peer, endpoint, endpoint.details.first);
        self.log_path(endpoint, level);
        Ok(())
    }

    fn log_path(&self, endpoint: &Endpoint, level: Level) {
        let (name, path) = (endpoint.name(), self.describe(endpoint));
        match &endpoint.details.failover {
            None => self.log.line(level, format_args!("path to {name} is {path}")),
            Some(it) => self.log.notice_once(
                "failover",
                format_args!("path to {name} is now {path}, since {}", it.cause),
            ),
        }
    }

    fn send_address(&mut self, peer: PeerId, endpoint: &mut Endpoint) {
        if !std::mem::replace(&mut endpoint.details.has_sent_address, true) {
            let mut address = self.address.clone();
            address.identity = address.identity.without_secret();
            self.send_wireup_frame(
                peer,
                endpoint,
                Head { kind: ADDRESS, words: [0; 2] },
                &address.encode(),
            );
        }
    }

    fn take_address(&mut self, peer: PeerId, endpoint: &mut Endpoint, bytes: &[u8]) -> Result<()> {
        let told = Address::decode(bytes).ok().filter(Address::has_entries);
        let mut told =
            told.ok_or_else(|| Error::cut_off(endpoint.name(), "a malformed address"))?;
        let known = &mut endpoint.details.address;
        if !known.has_entries() {
            told.identity = known.identity;
            *known = told;
        }
        self.send_address(peer, endpoint);
        Ok(())
    }

    /// Acts on what the transports' wire-ups ask for, and returns whether there was anything.
    pub(super) fn take_wireup_events(&mut self, protocols: &mut impl Protocols) -> bool {
        let mut worked = false;
        for index in self.indices() {
            while let Some((peer, event)) =
                self.get_mut(index).wireup().and_then(|wireup| wireup.next_event())
            {
                let endpoint = protocols.table_mut()[peer].endpoint_mut();
                let (first, facts) = (endpoint.details.first, self.get(index).facts());
                let is_wiring_up = matches!(endpoint.state, State::WiringUp);
                match event {
                    WireupEvent::Send { words, payload } => {
                        self.send_wireup_frame(
                            peer,
                            endpoint,
                            Head { kind: MESSAGE, words },
                            &payload,
                        );
                    }
                    WireupEvent::Connected if is_wiring_up => {
                        self.set_path(peer, endpoint, index);
                        if let Some(auxiliary) = self.get_mut(first).auxiliary() {
                            auxiliary.stand_by(peer, true);
                        }
                        self.log_path(endpoint, Level::Info);
                    }
                    WireupEvent::Connected => {}
                    WireupEvent::Declined(why) => {
                        endpoint.connections &= !(1 << index);
                        if is_wiring_up
                            && let Err(cause) = self.fall_back(peer, endpoint, facts.name, &why)
                        {
                            endpoint.state = State::Closing { cause, is_reported: true };
                        }
                    }
                    WireupEvent::Failed(why) => self.leave_path(protocols, peer, why),
                }
                protocols.table_mut().unsettle(peer);
                worked = true;
            }
        }
        worked
    }

    /// The auxiliary connection becomes the path, unless it may carry nothing but wire-up.
    fn fall_back(
        &mut self,
        peer: PeerId,
        endpoint: &mut Endpoint,
        declined: &str,
        why: &str,
    ) -> Result<()> {
        let (first, address) = (endpoint.details.first, &endpoint.details.address);
        if matches!(self.reaches(first, address), Reaches::Yes) {
            endpoint.details.declined = Some(format!("{declined} is off: {why}"));
            return self.settle_for_first(peer, endpoint, Level::Warn);
        }
        let auxiliary = self.get(first).facts().name;
        let why = format!("{declined} is off ({why}), and {auxiliary} is left out");
        Err(match &endpoint.details.failover {
            Some(it) => Error::new(
                ErrorKind::PeerLost,
                format_args!("{} is gone: {}; now {why}", endpoint.name(), it.cause),
            ),
            None => self.no_path(address, why),
        })
    }
}
