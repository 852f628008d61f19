//! Peers that come through a listener: the client's request, and the server's answer.
//!
//! Such a connection is a peer of its own, which each side knows by a random alias. The request's
//! socket goes on as its TCP connection, unless the two workers can share memory.

use super::connections::Endpoints;
use super::inbound::{Protocols, lose};
use super::listener::{Accepted, ConnectionRequest, Listeners, Reply};
use super::state::{LOCAL, State, TransportIndex};
use super::table::Row;
use super::transports::{Platform, Transports};
use crate::base::{Error, ErrorKind, PeerId, Result};
use crate::sys::fork::Unshared;
use crate::sys::host;
use crate::sys::log::Level;
use crate::transport::Reaches;
use crate::transport::tcp::Tcp;
use crate::wire::address::{Address, Identity};
use crate::wire::conn::{self, ConnMessage, LONGEST_DATA};
use std::any::Any;
use std::net::SocketAddr;

impl<P: Platform> Transports<P> {
    pub fn listeners(&mut self) -> &mut Listeners {
        self.listeners.as_mut().expect("a real worker has listeners")
    }

    pub(super) fn tcp(&mut self) -> Option<(TransportIndex, &mut Tcp)> {
        (1..).zip(&mut self.others).find_map(|(index, other)| {
            let other: &mut dyn Any = P::upcast_mut(other);
            Some((index, other.downcast_mut()?))
        })
    }

    /// Whether a connection through a listener can move to the local transport. A worker's own
    /// rings have only one end, so its connection to itself cannot.
    fn is_local_client(&self, peer: &Address) -> bool {
        peer.identity.id != self.address.identity.id
            && matches!(self.reaches(LOCAL, peer), Reaches::Yes)
    }

    /// Acts on the servers' replies, and returns whether anything happened.
    pub(super) fn tick_listeners(
        &mut self,
        events: &[u64],
        protocols: &mut impl Protocols,
    ) -> bool {
        let replies = self.listeners.as_mut().map_or(Vec::new(), |it| it.tick(events));
        let worked = !(events.is_empty() && replies.is_empty());
        for Reply { peer, outcome } in replies {
            let table = protocols.table_mut();
            // The server's shared memory may have come before its reply.
            if !table.get(peer).is_some_and(|row| row.endpoint().is_requesting()) {
                continue;
            }
            let joined = outcome.and_then(|Accepted { address, socket }| {
                table[peer].endpoint_mut().details.address = address;
                Endpoints { transports: self, table }.join(peer, socket)
            });
            if let Err(cause) = joined {
                lose(protocols, peer, cause);
            }
        }
        worked
    }
}

impl<P: Platform, R: Row> Endpoints<'_, P, R> {
    /// Sends a connection request to a listener. Sends to the peer wait until the server accepts.
    pub fn request(
        &mut self,
        places: &[SocketAddr],
        secret: &[u8],
        client_id: u64,
        data: &[u8],
    ) -> Result<PeerId> {
        if data.len() > LONGEST_DATA {
            return Err(Error::invalid(format_args!(
                "a client's data has at most {LONGEST_DATA} bytes"
            )));
        }
        let alias = host::random()?;
        let unknown = Address::of_caller(Identity::new([0; 16], [0; 16], "the server")?);
        let peer = self.table.insert(alias, unknown);
        let endpoint = self.table[peer].endpoint_mut();
        endpoint.state = State::Requesting;
        endpoint.costs = self.transports.provisional_costs();
        let request = ConnMessage {
            kind: conn::REQUEST,
            client_id,
            alias: conn::other_alias(alias),
            address: Some(self.transports.address.clone()),
            data: data.into(),
        };
        self.transports.hurry();
        let sent = self.transports.listeners().request(peer, places, secret, &request);
        sent.map(|()| peer).inspect_err(|_| drop(self.table.remove(peer)))
    }

    /// Makes a peer of a client. On failure the client is rejected, with the reason.
    pub fn accept(&mut self, mut request: ConnectionRequest) -> Result<PeerId> {
        let accepted = self.try_accept(&mut request);
        accepted.inspect_err(|error| request.refuse(&error.to_string()))
    }

    fn try_accept(&mut self, request: &mut ConnectionRequest) -> Result<PeerId> {
        let (transports, client) = (&mut *self.transports, request.address.clone());
        let is_own = client.identity.id == transports.address.identity.id;
        let is_local = transports.is_local_client(&client);
        let tcp = transports.tcp().map(|(index, _)| index);
        let has_tcp =
            tcp.is_some_and(|it| !matches!(transports.reaches(it, &client), Reaches::No(_)));
        if self.table.is_taken(&request.alias) {
            return Err(transports.no_path(&client, "its connection's name is taken"));
        } else if !is_local && !has_tcp {
            transports.select(&client)?;
            let why = match is_own {
                true => "a worker needs tcp to be its own client",
                false => "a listener's clients need shm or tcp",
            };
            return Err(transports.no_path(&client, why));
        }
        let peer = self.table.insert(request.alias, client);
        let address = Some(transports.address.clone());
        let reply = |kind| ConnMessage { kind, address, ..ConnMessage::default() };
        // Shared memory is set up before the reply. It takes more resources than the socket, which
        // can stay where those are short.
        let joined = match is_local.then(|| self.join(peer, None)) {
            Some(Ok(())) => {
                request.reply(&reply(conn::MOVE));
                Ok(())
            }
            Some(Err(error)) if !has_tcp => Err(error),
            Some(Err(error)) => {
                self.transports.log.line(Level::Warn, error.within("a local client stays on tcp"));
                self.join(peer, request.reply(&reply(conn::STAY)))
            }
            None => self.join(peer, request.reply(&reply(conn::STAY))),
        };
        joined.map(|()| peer).inspect_err(|_| drop(self.table.remove(peer)))
    }

    /// Gives a peer its first connection: the socket, or else shared memory.
    fn join(&mut self, peer: PeerId, socket: Option<Unshared>) -> Result<()> {
        let endpoint = self.table[peer].endpoint();
        let address = &endpoint.details.address;
        let is_local = self.transports.is_local_client(address);
        match (socket, self.transports.tcp()) {
            (None, _) if is_local => self.connect_by(LOCAL, peer),
            (Some(socket), Some((index, tcp))) => {
                tcp.adopt(peer, address.identity, socket)?;
                if endpoint.is_requesting() {
                    tcp.plan_lanes(peer, address, endpoint.alias());
                }
                self.begin_wireup(index, peer);
                Ok(())
            }
            _ => Err(Error::new(
                ErrorKind::Protocol,
                "the server chose a transport that this worker lacks",
            )),
        }
    }
}
