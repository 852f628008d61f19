//! Takes a peer from its first connection to its path.
//!
//! Most transports connect by themselves, and are the path once they have. One that cannot, such as
//! verbs, borrows an auxiliary connection, which has already proved who the peer is. Over it the two
//! workers exchange their addresses, select the same transport, and pass its messages until it has
//! connected or declined. No other frame is sent meanwhile, so none is reordered or lost. The
//! auxiliary connection stays, and its end is the peer's end.

use super::state::{Endpoint, LOCAL, State, TransportIndex, WireupFrame};
use super::table::{PeerTable, Row};
use super::transports::{Platform, Transports};
use crate::base::{Error, ErrorKind, PeerId, Result};
use crate::sys::log::Level;
use crate::transport::{Contact, Reaches, WireupEvent};
use crate::wire::address::Address;
use crate::wire::frame::Head;
use crate::wire::wireup::{ADDRESS, MESSAGE};
use zerocopy::IntoBytes;

fn cut_off(endpoint: &Endpoint, what: &str) -> Error {
    Error::new(ErrorKind::Protocol, format_args!("{} was cut off: it sent {what}", endpoint.name()))
}

impl<P: Platform> Transports<P> {
    /// Does what a peer's wire-up allows now, and returns whether that was anything.
    pub(super) fn advance_wireup(&mut self, table: &mut PeerTable<impl Row>, peer: PeerId) -> bool {
        let endpoint = table[peer].endpoint_mut();
        if !matches!(endpoint.state, State::WiringUp | State::Connected) {
            endpoint.details.wireup.inbox.clear();
            // A wire-up that has failed still owes the peer the message that says why.
            self.send_wireup_frames(peer, endpoint);
            return false;
        }
        let progress = |endpoint: &Endpoint| {
            let queues = &endpoint.details.wireup;
            (endpoint.path, endpoint.details.upgrade, queues.inbox.len(), queues.outbox.len())
        };
        let before = progress(endpoint);
        let stepped = self.step_wireup(peer, endpoint);
        self.send_wireup_frames(peer, endpoint);
        if let Err(cause) = stepped {
            endpoint.state = State::Closing { cause, is_reported: true };
            return true;
        }
        let worked = progress(endpoint) != before;
        if endpoint.path.is_none() || !endpoint.details.wireup.outbox.is_empty() {
            table.unsettle(peer);
        }
        worked
    }

    fn step_wireup(&mut self, peer: PeerId, endpoint: &mut Endpoint) -> Result<()> {
        self.choose_path(peer, endpoint)?;
        while let Some(WireupFrame { head, payload }) = endpoint.details.wireup.inbox.pop_front() {
            if head.kind == ADDRESS {
                self.take_address(endpoint, &payload)?;
                self.choose_path(peer, endpoint)?;
                continue;
            }
            let upgrade = endpoint.details.upgrade.filter(|_| endpoint.path.is_none());
            let taken = match upgrade.and_then(|index| self.get_mut(index).wireup()) {
                Some(wireup) => wireup.receive(peer, head.words, &payload),
                None => Err("a wire-up message out of turn"),
            };
            taken.map_err(|what| cut_off(endpoint, what))?;
        }
        Ok(())
    }

    fn send_wireup_frames(&mut self, peer: PeerId, endpoint: &mut Endpoint) {
        let auxiliary = self.get_mut(endpoint.details.first);
        let outbox = &mut endpoint.details.wireup.outbox;
        while let Some(WireupFrame { head, payload }) = outbox.front()
            && auxiliary
                .send(peer, payload.len(), &mut |into| payload.write_to(into).ok().map(|()| *head))
        {
            outbox.pop_front();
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
        endpoint.costs = self.provisional_costs();
        if self.get(first).describe(peer).is_none() {
            return Ok(());
        }
        let could_upgrade = self.get_mut(first).auxiliary().is_some()
            && (LOCAL..first).any(|better| self.get_mut(better).wireup().is_some());
        if !could_upgrade {
            self.settle_for_first(peer, endpoint, Level::Info);
            return Ok(());
        } else if !endpoint.details.address.has_entries() {
            self.send_address(endpoint);
            return Ok(());
        }
        let address = endpoint.details.address.clone();
        let selection = self.select_from(LOCAL + 1, &address);
        let Some(upgrade) = selection.map_err(|why| self.no_path(&address, why))?.upgrade else {
            self.settle_for_first(peer, endpoint, Level::Warn);
            return Ok(());
        };
        self.send_address(endpoint);
        let is_gone = self.get_mut(first).auxiliary().and_then(|it| it.liveness(peer));
        self.get_mut(upgrade).connect(peer, Contact { address: &address, alias: None, is_gone })?;
        endpoint.details.upgrade = Some(upgrade);
        endpoint.connections |= 1 << upgrade;
        Ok(())
    }

    fn set_path(&self, peer: PeerId, endpoint: &mut Endpoint, index: TransportIndex) {
        let transport = self.get(index);
        endpoint.set_path(index, transport.facts().name, transport.costs(peer));
    }

    fn settle_for_first(&self, peer: PeerId, endpoint: &mut Endpoint, level: Level) {
        self.set_path(peer, endpoint, endpoint.details.first);
        self.log_path(endpoint, level);
    }

    fn log_path(&self, endpoint: &Endpoint, level: Level) {
        let path = self.describe(endpoint);
        self.log.line(level, format_args!("path to {} is {path}", endpoint.name()));
    }

    fn send_address(&self, endpoint: &mut Endpoint) {
        let queues = &mut endpoint.details.wireup;
        if !std::mem::replace(&mut queues.has_sent_address, true) {
            let mut address = self.address.clone();
            address.identity = address.identity.without_secret();
            let head = Head { kind: ADDRESS, words: [0; 2] };
            queues.outbox.push_back(WireupFrame { head, payload: address.encode() });
        }
    }

    fn take_address(&self, endpoint: &mut Endpoint, bytes: &[u8]) -> Result<()> {
        let told = Address::decode(bytes).ok().filter(Address::has_entries);
        let mut told = told.ok_or_else(|| cut_off(endpoint, "a malformed address"))?;
        let known = &mut endpoint.details.address;
        if !known.has_entries() {
            told.identity = known.identity;
            *known = told;
        }
        self.send_address(endpoint);
        Ok(())
    }

    /// Acts on what the transports' wire-ups ask for, and returns whether there was anything.
    pub(super) fn take_wireup_events(&mut self, table: &mut PeerTable<impl Row>) -> bool {
        let mut worked = false;
        for index in self.indices() {
            while let Some((peer, event)) =
                self.get_mut(index).wireup().and_then(|wireup| wireup.next_event())
            {
                let endpoint = table[peer].endpoint_mut();
                let (first, facts) = (endpoint.details.first, self.get(index).facts());
                let is_wiring_up = matches!(endpoint.state, State::WiringUp);
                match event {
                    WireupEvent::Send { words, payload } => {
                        let head = Head { kind: MESSAGE, words };
                        endpoint.details.wireup.outbox.push_back(WireupFrame { head, payload });
                    }
                    WireupEvent::Connected if is_wiring_up => {
                        self.set_path(peer, endpoint, index);
                        if let Some(auxiliary) = self.get_mut(first).auxiliary() {
                            auxiliary.stand_by(peer);
                        }
                        self.log_path(endpoint, Level::Info);
                    }
                    WireupEvent::Connected => {}
                    WireupEvent::Declined(why) => {
                        endpoint.connections &= !(1 << index);
                        if is_wiring_up {
                            self.fall_back(peer, endpoint, facts.name, &why);
                        }
                    }
                }
                table.unsettle(peer);
                worked = true;
            }
        }
        worked
    }

    /// The auxiliary connection becomes the path, unless it may carry nothing but wire-up.
    fn fall_back(&self, peer: PeerId, endpoint: &mut Endpoint, declined: &str, why: &str) {
        let (first, address) = (endpoint.details.first, &endpoint.details.address);
        if matches!(self.reaches(first, address), Reaches::Yes) {
            endpoint.details.declined = Some(format!("{declined} is off: {why}"));
            return self.settle_for_first(peer, endpoint, Level::Warn);
        }
        let auxiliary = self.get(first).facts().name;
        let why = format!("{declined} is off ({why}), and {auxiliary} is left out");
        endpoint.state = State::Closing { cause: self.no_path(address, why), is_reported: true };
    }
}
