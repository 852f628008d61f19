//! Listeners, and the clients that wait at them.

use super::relay;
use super::request::ConnectionRequest;
use super::state::{Incoming, Listener, Listeners, Way, read_message};
use crate::base::{Error, ErrorKind, Result};
use crate::sys::log::Level;
use crate::sys::poller::Watched;
use crate::sys::{refused, tcp};
use crate::transport::acceptor::Acceptor;
use crate::transport::tcp::handshake::{Failure, Handshake, MOST_ACCEPTS, Stage, show_place};
use crate::wire::address::{Identity, Secret};
use crate::wire::conn::{self, ConnMessage};
use rustix::io::Errno;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::mpsc::Receiver;

/// Past this many connections that have not asked properly, the oldest is dropped.
const MOST_UNIDENTIFIED: usize = 256;

/// Callers try again on `Resource`, which would not help with another host's address or a
/// privileged port.
fn cannot_listen(place: SocketAddr, errno: Errno) -> Error {
    let is_wrong = [Errno::ADDRNOTAVAIL, Errno::INVAL, Errno::ACCESS].contains(&errno);
    let kind = if is_wrong { ErrorKind::InvalidArgument } else { ErrorKind::Resource };
    Error::new(kind, format_args!("{place}: {}", refused("listen")(errno)))
}

fn no_such_listener() -> Error {
    Error::invalid("the listener is not one of this worker's, or was closed")
}

impl Listeners {
    /// Listens on the first of the places that works.
    pub fn listen(&mut self, places: &[SocketAddr], secret: &[u8]) -> Result<u64> {
        let mut failure = Error::invalid("the address to listen on names no place");
        for &place in places {
            match self.try_listen(place, secret) {
                Ok(Some(token)) => return Ok(token),
                Ok(None) => failure = cannot_listen(place, Errno::ADDRINUSE),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Like [`Self::listen`] on one place, but gives `None` where the port is in use.
    pub fn try_listen(&mut self, place: SocketAddr, secret: &[u8]) -> Result<Option<u64>> {
        let (socket, place) = match tcp::listen(place) {
            Err(Errno::ADDRINUSE) => return Ok(None),
            bound => bound.map_err(|errno| cannot_listen(place, errno))?,
        };
        let token = self.sockets.next_token();
        let socket = Acceptor::new(self.sockets.poller.watch(socket, token)?)?;
        let relay = self.listen_by_rdmacm(place, token);
        let listener =
            Listener { socket, relay, place, key: conn::key_of(secret), requests: VecDeque::new() };
        self.listeners.insert(token, listener);
        Ok(Some(token))
    }

    /// TCP is enough for most clients, so a failure here is only logged.
    fn listen_by_rdmacm(
        &self,
        place: SocketAddr,
        token: u64,
    ) -> Option<(Watched, Receiver<relay::Arrival>)> {
        if !self.ways.contains(&Way::Rdmacm) || place.ip().is_loopback() {
            return None;
        }
        let listening =
            relay::listen(place, self.sockets.keepalive).map_err(refused("listen by rdmacm"));
        let watched = listening.and_then(|(socket, arrivals)| {
            Ok((self.sockets.poller.watch(socket, token)?, arrivals))
        });
        watched
            .inspect_err(|error| self.log.line(Level::Warn, format_args!("{place}: {error}")))
            .ok()
    }

    pub fn place(&self, listener: u64) -> Result<SocketAddr> {
        self.listeners.get(&listener).map(|listener| listener.place).ok_or_else(no_such_listener)
    }

    pub fn next_request(&mut self, listener: u64) -> Result<Option<ConnectionRequest>> {
        let request =
            self.listeners.get_mut(&listener).ok_or_else(no_such_listener)?.requests.pop_front();
        if request.is_none() {
            self.stall.complain()?;
        }
        Ok(request)
    }

    /// Rejects the clients that wait there.
    pub fn stop_listening(&mut self, token: u64) -> Result<()> {
        let listener = self.listeners.remove(&token).ok_or_else(no_such_listener)?;
        listener.requests.into_iter().for_each(|it| it.reject("the server closed its listener"));
        self.incoming.retain(|_, client| client.listener != token);
        if self.listeners.is_empty() {
            self.stall = Default::default();
        }
        Ok(())
    }

    /// Takes the connections that wait at a listener, if the token is a listener's.
    pub(super) fn accept_all(&mut self, listener: u64) {
        for _ in 0..MOST_ACCEPTS {
            let Some(Listener { socket, relay, .. }) = self.listeners.get(&listener) else {
                return;
            };
            let relayed = relay.as_ref().and_then(|(signal, arrivals)| {
                tcp::discard(signal);
                arrivals.try_recv().ok()
            });
            let begun = match relayed {
                Some((socket, from)) => self.sockets.begin_on(socket, Stage::Unidentified, from),
                None => match socket.accept().transpose() {
                    Some(accepted) => accepted.and_then(|socket| self.sockets.begin(socket, None)),
                    None => return,
                },
            };
            let handshake = match begun {
                Ok(handshake) => handshake,
                Err(error) => return self.stall.lack(error),
            };
            let token = handshake.token;
            self.incoming.insert(token, Incoming { listener, handshake });
            self.serve_incoming(token, false);
            let newest_first = self.incoming.values().rev().map(|client| &client.handshake);
            let mut unidentified = newest_first.filter(|it| it.stage == Stage::Unidentified);
            if let Some(oldest) = unidentified.nth(MOST_UNIDENTIFIED) {
                self.serve_incoming(oldest.token, true);
            }
        }
        self.stall.retry_later();
    }

    /// Reads what a client has sent. If it has still not asked, `is_crowded_out` drops it.
    pub(super) fn serve_incoming(&mut self, token: u64, is_crowded_out: bool) {
        let Some(mut client) = self.incoming.remove(&token) else { return };
        let Some(listener) = self.listeners.get_mut(&client.listener) else { return };
        let handshake = &mut client.handshake;
        let why = match (read_request(handshake, &self.identity, &listener.key), handshake.place) {
            (Ok(None), _) if is_crowded_out && handshake.stage == Stage::Unidentified => {
                "it did not say who it is in time".into()
            }
            (Ok(None), _) => match handshake.overdue() {
                Some(why) => why.into(),
                None => return drop(self.incoming.insert(token, client)),
            },
            (
                Ok(Some(ConnMessage { kind, client_id, alias, address: Some(address), data })),
                Some(place),
            ) if kind == conn::REQUEST => {
                let socket = Some(client.handshake.socket.release());
                let request = ConnectionRequest { socket, address, alias, place, client_id, data };
                return listener.requests.push_back(request);
            }
            (Ok(Some(_)), _) | (Err(Failure::Socket(Errno::PROTO)), _) => {
                "its request is malformed".into()
            }
            (Err(failure), _) => failure.to_string(),
        };
        let place = show_place(handshake.place);
        self.log.line(Level::Warn, format_args!("dropped a client at {place}: {why}"));
        client.handshake.hang_up();
    }
}

/// Answers a client's greetings, and returns its request once that has come.
fn read_request(
    handshake: &mut Handshake,
    own: &Identity,
    key: &Secret,
) -> std::result::Result<Option<ConnMessage>, Failure> {
    handshake.advance(own, key)?;
    handshake.answer(own, key)?;
    Ok(if handshake.stage == Stage::Confirmed { read_message(handshake)? } else { None })
}
