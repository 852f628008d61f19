//! The client's side: it dials a listener, and sends its connection request.

use super::request::local_address;
use super::state::{Accepted, Connector, Listeners, read_call};
use crate::base::{Error, ErrorKind, PeerId, Result};
use crate::sys::shortage::lacks_resources;
use crate::sys::{clock, host, refused, tcp};
use crate::transport::tcp::handshake::{Handshake, REDIALS, Received, Stage};
use crate::wire::address::Identity;
use crate::wire::call::{self, Call};
use crate::wire::greeting::Step;
use rustix::io::Errno;
use std::net::SocketAddr;

enum ConnectError {
    /// Another try may do better.
    Socket(Errno),
    Final(ErrorKind, String),
}

impl Connector {
    pub(super) fn hang_up(self) {
        self.handshake.hang_up();
    }

    /// Gives the server's reply once there is one.
    fn exchange(&mut self, own: &Identity) -> std::result::Result<Option<Call>, ConnectError> {
        let handshake = &mut self.handshake;
        if matches!(handshake.stage, Stage::Dialled) {
            if !handshake.say(Step::Ask, own, &self.key, &[0; 16]).map_err(ConnectError::Socket)? {
                return Ok(None);
            }
            handshake.stage = Stage::Asked;
        }
        if !self.requested {
            let greeting = match handshake.listen() {
                Received::None => return Ok(None),
                Received::Ended(errno) => return Err(ConnectError::Socket(errno)),
                Received::Refusal(why) => {
                    return Err(ConnectError::Final(ErrorKind::Resource, why));
                }
                Received::Garbage => {
                    return Err(ConnectError::Final(
                        ErrorKind::Unreachable,
                        "it is no Tagwire listener".into(),
                    ));
                }
                Received::Greeting(greeting) => greeting,
            };
            if greeting.check(Step::Answer, &self.key, &handshake.nonce).is_err() {
                return Err(ConnectError::Final(
                    ErrorKind::Rejected,
                    "its shared secret or its version of Tagwire is not this side's".into(),
                ));
            }
            handshake
                .say(Step::Confirm, own, &self.key, &greeting.nonce)
                .map_err(ConnectError::Socket)?;
            if tcp::send(&handshake.socket, &self.request, &[]).map_err(ConnectError::Socket)?
                < self.request.len()
            {
                return Err(ConnectError::Socket(Errno::NOBUFS));
            }
            self.requested = true;
        }
        read_call(handshake).map_err(|errno| match errno {
            Errno::PROTO => {
                ConnectError::Final(ErrorKind::Protocol, "its reply is malformed".into())
            }
            _ => ConnectError::Final(ErrorKind::PeerLost, "it ended without a reply".into()),
        })
    }
}

impl Listeners {
    /// Dials the last of the places that can be dialled, dropping those that cannot.
    fn dial(&mut self, places: &mut Vec<SocketAddr>) -> Result<(u64, Handshake)> {
        loop {
            let place = *places
                .last()
                .ok_or_else(|| Error::invalid("the server's address names no place"))?;
            // A call on loopback is on no device.
            let way = self
                .interfaces
                .way_to(place.ip())
                .or(place.ip().is_loopback().then_some((true, None)));
            let dial = |(_, from): (bool, Option<(_, String)>)| {
                tcp::dial(place, from.as_ref().map(|(address, device)| (*address, &device[..])))
            };
            match way
                .ok_or(Errno::NETUNREACH)
                .and_then(dial)
                .and_then(|socket| tcp::tune(&socket, self.keepalive).map(|()| socket))
            {
                Ok(socket) => {
                    let number = self.next_number();
                    let socket = self.poller.watch_both_ways(socket, number)?;
                    return Ok((
                        number,
                        Handshake::new(
                            socket,
                            Stage::Dialled,
                            Some(place),
                            host::random()?,
                            clock::now(),
                        ),
                    ));
                }
                Err(_) if places.len() > 1 => drop(places.pop()),
                Err(errno) if lacks_resources(errno) => {
                    return Err(refused("open a socket")(errno));
                }
                Err(errno) => {
                    return Err(Error::new(
                        ErrorKind::Unreachable,
                        format_args!("the server at {place}: {errno}"),
                    ));
                }
            }
        }
    }

    /// Starts a call, which [`Self::tick`] reports the end of.
    pub fn request(
        &mut self,
        peer: PeerId,
        places: &[SocketAddr],
        secret: &[u8],
        request: &Call,
    ) -> Result<()> {
        let mut places = places.iter().rev().copied().collect();
        let (number, handshake) = self.dial(&mut places)?;
        let (key, request) = (call::key_of(secret), request.encode());
        self.connectors.insert(
            number,
            Connector { peer, places, key, request, handshake, requested: false, redials: 0 },
        );
        Ok(())
    }

    /// The socket address that a call under way comes from.
    pub fn calling_from(&self, peer: PeerId) -> Option<SocketAddr> {
        // The call that is asked about is usually the newest.
        let connector = self.connectors.values().rev().find(|connector| connector.peer == peer)?;
        local_address(&connector.handshake.socket)
    }

    pub fn give_up(&mut self, peer: PeerId) {
        let number = self
            .connectors
            .iter()
            .find(|(_, connector)| connector.peer == peer)
            .map(|(&number, _)| number);
        number
            .and_then(|number| self.connectors.remove(&number))
            .into_iter()
            .for_each(Connector::hang_up);
    }

    pub(super) fn serve_connector(&mut self, number: u64) -> Option<(PeerId, Result<Accepted>)> {
        let mut connector = self.connectors.remove(&number)?;
        let (peer, place, heard) =
            (connector.peer, connector.handshake.place?, connector.exchange(&self.identity));
        let overdue = matches!(connector.handshake.stage, Stage::Dialled)
            && clock::now() - connector.handshake.began > self.keepalive.as_nanos() as u64
            || connector.handshake.is_silent(self.keepalive);
        let (kind, why) = match heard.and_then(|reply| {
            if overdue && reply.is_none() {
                Err(ConnectError::Socket(Errno::TIMEDOUT))
            } else {
                Ok(reply)
            }
        }) {
            Ok(None) => {
                self.connectors.insert(number, connector);
                return None;
            }
            Ok(Some(Call {
                kind: kind @ (call::STAY | call::MOVE),
                address: Some(address),
                ..
            })) => {
                let socket = (kind == call::STAY).then(|| connector.handshake.socket.release());
                return Some((peer, Ok(Accepted { address, socket })));
            }
            Ok(Some(Call { note, .. })) => {
                let reason: String = String::from_utf8_lossy(&note)
                    .chars()
                    .filter(|letter| !letter.is_control())
                    .collect();
                (ErrorKind::Rejected, format!("rejected: {reason}"))
            }
            Err(ConnectError::Final(kind, why)) => (kind, why),
            Err(ConnectError::Socket(errno)) => {
                // A server that hangs up this early may have taken this side for a stray.
                if [Errno::PIPE, Errno::CONNRESET].contains(&errno) && connector.redials < REDIALS {
                    connector.redials += u32::from(connector.handshake.is_young());
                } else if connector.requested {
                    connector.places.clear();
                } else {
                    connector.places.pop();
                }
                if let Ok((number, handshake)) = self.dial(&mut connector.places) {
                    self.connectors.insert(number, Connector { handshake, ..connector });
                    return None;
                }
                (ErrorKind::Unreachable, errno.to_string())
            }
        };
        Some((peer, Err(Error::new(kind, format_args!("the server at {place}: {why}")))))
    }
}
