//! What the worker asks of the peer table: to name a peer, to connect to it, and to disconnect.

use super::state::{State, TransportIndex};
use super::table::{PeerTable, Row};
use super::transports::{Platform, Transports};
use crate::base::{Error, PeerId, Result};
use crate::transport::Contact;
use crate::wire::address::Address;

/// A worker's transports together with its peer table. The two are kept apart otherwise, so that
/// the protocols can change a peer's row while a transport lends them a frame.
pub struct Endpoints<'a, P: Platform, R> {
    pub transports: &'a mut Transports<P>,
    pub table: &'a mut PeerTable<R>,
}

impl<P: Platform, R: Row> Endpoints<'_, P, R> {
    /// Names a peer that some transport could reach. It connects nothing.
    pub fn add(&mut self, address: Address) -> Result<PeerId> {
        self.transports.select(&address)?;
        let is_own = address.identity.id == self.transports.address.identity.id;
        if !is_own && let Some(peer) = self.table.insert_unused(&address) {
            return Ok(peer);
        }
        let peer = self.table.insert(address.identity.id, address.clone());
        let endpoint = self.table[peer].endpoint_mut();
        let known = endpoint.details.address.identity;
        if known != address.identity && known != address.identity.without_secret() {
            return Err(Error::invalid("the address is damaged: its worker is known by another"));
        }
        endpoint.is_own = is_own;
        endpoint.details.address = address;
        Ok(peer)
    }

    /// Starts to connect on a peer's first use. It fails for a peer that is unknown or lost, and
    /// after any other error it can be tried again.
    pub fn connect(&mut self, peer: PeerId) -> Result<()> {
        let endpoint = self.table.make_row(peer)?.endpoint();
        if !matches!(endpoint.state, State::Idle) {
            return endpoint.status();
        }
        let selection = self.transports.select(&endpoint.details.address)?;
        self.connect_by(selection.first, peer)
    }

    pub(super) fn connect_by(&mut self, transport: TransportIndex, peer: PeerId) -> Result<()> {
        let endpoint = self.table[peer].endpoint();
        let (address, alias) = (&endpoint.details.address, endpoint.alias());
        let contact = Contact { address, alias, auxiliary: None };
        let connected = self.transports.get_mut(transport).connect(peer, contact);
        connected.map_err(|it| it.within(format_args!("connecting to {}", endpoint.name())))?;
        self.begin_wireup(transport, peer);
        Ok(())
    }

    /// A transport has made the peer's first connection.
    pub(super) fn begin_wireup(&mut self, transport: TransportIndex, peer: PeerId) {
        self.table[peer].endpoint_mut().begin_wireup(transport);
        self.transports.advance_wireup(self.table, peer);
        self.table.unsettle(peer);
        self.transports.hurry();
    }

    /// Ends the connections to a peer, which is then lost with this cause. It returns false where
    /// that end is under way already.
    pub fn disconnect(&mut self, peer: PeerId, cause: Error) -> bool {
        let Ok(endpoint) = self.table.make_row(peer).map(R::endpoint_mut) else { return false };
        if matches!(endpoint.state, State::Closing { .. } | State::Lost(_)) {
            return false;
        } else if endpoint.path.is_none() {
            endpoint.costs = self.transports.provisional_costs();
        }
        endpoint.state = State::Closing { cause, is_reported: false };
        self.table.unsettle(peer);
        self.transports.hurry();
        true
    }
}
