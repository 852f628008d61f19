//! The client's side: it dials a listener, and sends its connection request.

use super::relay;
use super::state::{Accepted, Connector, Listeners, Reply, Way, read_message};
use crate::base::{Error, ErrorKind, PeerId, Result};
use crate::sys::log::Level;
use crate::sys::shortage::lacks_resources;
use crate::sys::{refused, tcp};
use crate::transport::tcp::handshake::{Failure, Handshake, REDIALS, Stage, show_place};
use crate::transport::tcp::interfaces::Attempt;
use crate::wire::address::Identity;
use crate::wire::conn::{self, ConnMessage};
use rustix::io::Errno;
use std::fmt::Display;
use std::net::SocketAddr;

fn server_error(kind: ErrorKind, place: Option<SocketAddr>, why: impl Display) -> Error {
    Error::new(kind, format_args!("the server at {}: {why}", show_place(place)))
}

impl Connector {
    /// Greets the server and sends the request, and returns the reply once there is one.
    fn exchange(&mut self, own: &Identity) -> std::result::Result<Option<ConnMessage>, Failure> {
        let handshake = &mut self.handshake;
        handshake.advance(own, &self.key)?;
        if handshake.stage != Stage::Confirmed {
            return Ok(None);
        }
        if let Some(request) = &self.request
            && tcp::send(&handshake.socket, request, &[])? < request.len()
        {
            return Err(Errno::NOBUFS.into());
        }
        self.request = None;
        Ok(read_message(handshake)?)
    }

    /// Turns the server's reply into the request's outcome.
    fn conclude(self, reply: ConnMessage) -> Result<Accepted> {
        if let (conn::STAY | conn::MOVE, Some(address)) = (reply.kind, reply.address) {
            let socket = (reply.kind == conn::STAY).then(|| self.handshake.socket.release());
            return Ok(Accepted { address, socket });
        }
        let reason = String::from_utf8_lossy(&reply.data).replace(char::is_control, "");
        Err(server_error(ErrorKind::Rejected, self.handshake.place, format!("rejected: {reason}")))
    }

    fn explain(&self, failure: &Failure) -> Error {
        let (kind, why): (_, &dyn Display) = match failure {
            Failure::Socket(Errno::PROTO) => (ErrorKind::Protocol, &"its reply is malformed"),
            Failure::Socket(errno) if self.request.is_none() && *errno != Errno::TIMEDOUT => {
                (ErrorKind::PeerLost, &"it ended without a reply")
            }
            Failure::Socket(errno) => (ErrorKind::Unreachable, errno),
            Failure::Refusal(why) => (ErrorKind::Resource, why),
            Failure::Garbage => (ErrorKind::Unreachable, &"it is no Tagwire listener"),
            Failure::Unproven(_) => (
                ErrorKind::Rejected,
                &"its shared secret or its version of Tagwire is not this side's",
            ),
        };
        server_error(kind, self.handshake.place, why)
    }
}

impl Listeners {
    /// Dials the last of the places that can be dialled, dropping those that cannot.
    fn dial(&mut self, places: &mut Vec<(SocketAddr, Way)>) -> Result<Handshake> {
        let mut failure = Error::invalid("the server's address names no place");
        while let Some(&(place, way)) = places.last() {
            if way == Way::Rdmacm {
                match relay::dial(place, self.sockets.keepalive) {
                    Ok(socket) => {
                        return self.sockets.begin_on(socket, Stage::Dialled, Some(place));
                    }
                    Err(errno) => self
                        .log
                        .line(Level::Info, format_args!("rdmacm cannot dial {place}: {errno}")),
                }
            } else {
                // A connection over loopback is on no device, so no device list rules it out.
                let loopback = place.ip().is_loopback().then(|| Attempt::unconfined(place));
                let attempt = self.interfaces.way_to(place).or(loopback);
                failure = match attempt.map_or(Err(Errno::NETUNREACH), |attempt| attempt.dial()) {
                    Ok(socket) => return self.sockets.begin(socket, Some(place)),
                    Err(errno) if lacks_resources(errno) => refused("open a socket")(errno),
                    Err(errno) => server_error(ErrorKind::Unreachable, Some(place), errno),
                };
            }
            places.pop();
        }
        Err(failure)
    }

    /// Starts a connection request, whose end [`Self::tick`] reports.
    pub fn request(
        &mut self,
        peer: PeerId,
        places: &[SocketAddr],
        secret: &[u8],
        request: &ConnMessage,
    ) -> Result<()> {
        let all = self.ways.iter().flat_map(|&way| places.iter().map(move |&place| (place, way)));
        let mut places = all
            .filter(|(place, way)| *way == Way::Tcp || !place.ip().is_loopback())
            .rev()
            .collect();
        let handshake = self.dial(&mut places)?;
        let (key, request) = (conn::key_of(secret), Some(request.encode()));
        self.keep(Connector {
            peer,
            places,
            tcp_failure: None,
            key,
            request,
            handshake,
            redials: 0,
        });
        Ok(())
    }

    fn keep(&mut self, connector: Connector) {
        self.connectors.insert(connector.handshake.token, connector);
    }

    /// Returns the socket address that a pending request comes from.
    pub fn calling_from(&self, peer: PeerId) -> Option<SocketAddr> {
        // The request that is asked about is usually the newest.
        let connector = self.connectors.values().rev().find(|connector| connector.peer == peer)?;
        tcp::local_address(&connector.handshake.socket)
    }

    pub fn give_up(&mut self, peer: PeerId) {
        let token =
            self.connectors.values().find(|it| it.peer == peer).map(|it| it.handshake.token);
        if let Some(connector) = token.and_then(|token| self.connectors.remove(&token)) {
            connector.handshake.hang_up();
        }
    }

    pub(super) fn serve_connector(&mut self, token: u64) -> Option<Reply> {
        let mut connector = self.connectors.remove(&token)?;
        let peer = connector.peer;
        let failure = match connector.exchange(&self.identity) {
            Ok(Some(reply)) => return Some(Reply { peer, outcome: connector.conclude(reply) }),
            Ok(None) if connector.handshake.overdue().is_none() => {
                self.keep(connector);
                return None;
            }
            Ok(None) => Errno::TIMEDOUT.into(),
            Err(failure) => failure,
        };
        // A request that has left is never sent again, since the server may have accepted it.
        if matches!(failure, Failure::Socket(_)) && connector.request.is_some() {
            let is_tcp = connector.places.last().is_some_and(|it| it.1 == Way::Tcp);
            if is_tcp {
                connector.tcp_failure = Some(connector.explain(&failure));
            }
            // A server that hangs up this early may have taken this side for a stray.
            if is_tcp && failure.is_hang_up() && connector.redials < REDIALS {
                connector.redials += u32::from(connector.handshake.is_young());
            } else {
                connector.places.pop();
            }
            return match self.dial(&mut connector.places) {
                Ok(handshake) => {
                    self.keep(Connector { handshake, ..connector });
                    None
                }
                Err(_) => {
                    let cause = connector.tcp_failure.take();
                    Some(Reply {
                        peer,
                        outcome: Err(cause.unwrap_or_else(|| connector.explain(&failure))),
                    })
                }
            };
        }
        Some(Reply { peer, outcome: Err(connector.explain(&failure)) })
    }
}
