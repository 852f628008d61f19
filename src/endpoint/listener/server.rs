//! Listeners, and the clients that wait at them.

use super::request::ConnectionRequest;
use super::state::{Incoming, Listener, Listeners, read_call};
use crate::base::{Error, ErrorKind, Result};
use crate::sys::log::Level;
use crate::sys::{clock, host, refused, tcp};
use crate::transport::acceptor::Acceptor;
use crate::transport::stall::Escalation;
use crate::transport::tcp::handshake::{Handshake, IDENTIFY_TIME, Received, Stage};
use crate::wire::address::{Identity, Secret};
use crate::wire::call::{self, Call};
use crate::wire::greeting::Step;
use rustix::fd::OwnedFd;
use rustix::io::Errno;
use std::collections::VecDeque;
use std::net::SocketAddr;

/// Past this many connections that have not asked properly, the oldest is dropped.
const MOST_UNIDENTIFIED: usize = 256;
/// Connections taken from one listener in one tick.
const MOST_AT_ONCE: usize = 256;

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
                Ok(Some(number)) => return Ok(number),
                Ok(None) => failure = cannot_listen(place, Errno::ADDRINUSE),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Gives `None` where the port is in use.
    pub fn try_listen(&mut self, place: SocketAddr, secret: &[u8]) -> Result<Option<u64>> {
        let (socket, place) = match tcp::listen(place) {
            Err(Errno::ADDRINUSE) => return Ok(None),
            bound => bound.map_err(|errno| cannot_listen(place, errno))?,
        };
        let number = self.next_number();
        let socket = Acceptor::new(self.poller.watch(socket, number)?)?;
        let listener =
            Listener { socket, place, key: call::key_of(secret), requests: VecDeque::new() };
        self.listeners.insert(number, listener);
        Ok(Some(number))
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
    pub fn stop_listening(&mut self, number: u64) -> Result<()> {
        let listener = self.listeners.remove(&number).ok_or_else(no_such_listener)?;
        listener
            .requests
            .into_iter()
            .for_each(|request| request.reject("the server closed its listener"));
        self.incoming.retain(|_, client| client.listener != number);
        if self.listeners.is_empty() {
            self.stall = Default::default();
        }
        Ok(())
    }

    pub(super) fn admit(&mut self, number: u64) {
        for _ in 0..MOST_AT_ONCE {
            let Some(listener) = self.listeners.get(&number) else { return };
            let Some(accepted) = listener.socket.accept().transpose() else { return };
            if let Err(error) = accepted.and_then(|socket| self.add_incoming(number, socket)) {
                return self.stall.lack(error);
            }
        }
        self.stall.retry_later();
    }

    /// Acts on a shortage that has lasted.
    pub(super) fn escalate(&mut self) {
        match self.stall.escalate() {
            Some(Escalation::Report(why)) => self.log.notice(why),
            Some(Escalation::Refuse(why)) => {
                self.listeners
                    .values()
                    .for_each(|listener| listener.socket.refuse_all(&why, |_| ()));
            }
            None => {}
        }
    }

    fn add_incoming(&mut self, listener: u64, socket: OwnedFd) -> Result<()> {
        let (number, place) = (self.next_number(), tcp::peer_address(&socket));
        tcp::tune(&socket, self.keepalive).map_err(refused("set a socket's options"))?;
        let socket = self.poller.watch(socket, number)?;
        let handshake =
            Handshake::new(socket, Stage::Unidentified, place, host::random()?, clock::now());
        self.incoming.insert(number, Incoming { listener, handshake, confirmed: false });
        self.serve_incoming(number, false);
        if self.incoming.len() > MOST_UNIDENTIFIED {
            let mut unidentified = self
                .incoming
                .iter()
                .rev()
                .filter(|(_, client)| matches!(client.handshake.stage, Stage::Unidentified));
            if let Some((&oldest, _)) = unidentified.nth(MOST_UNIDENTIFIED) {
                self.serve_incoming(oldest, true);
            }
        }
        Ok(())
    }

    /// Reads what a client has sent. If it has still not asked, `last_chance` drops it.
    pub(super) fn serve_incoming(&mut self, number: u64, last_chance: bool) {
        let Some(mut client) = self.incoming.remove(&number) else { return };
        let Some(listener) = self.listeners.get_mut(&client.listener) else { return };
        let heard = client.hear(&listener.key, &self.identity);
        let Incoming { handshake, .. } = &client;
        let overdue = matches!(handshake.stage, Stage::Unidentified)
            && (last_chance || clock::now() - handshake.began > IDENTIFY_TIME);
        let why = match (heard, handshake.place) {
            (Ok(None), _) if !overdue => return drop(self.incoming.insert(number, client)),
            (Ok(None), _) => "it did not say who it is in time",
            (
                Ok(Some(Call {
                    kind: call::REQUEST,
                    client_id,
                    alias,
                    address: Some(address),
                    note,
                })),
                Some(place),
            ) => {
                let socket = Some(client.handshake.socket.release());
                return listener.requests.push_back(ConnectionRequest {
                    socket,
                    address,
                    alias,
                    place,
                    client_id,
                    data: note,
                });
            }
            (Ok(Some(_)), _) => "its request is malformed",
            (Err(why), _) => why,
        };
        let place = handshake.place.map_or("an unknown address".into(), |place| place.to_string());
        self.log.line(Level::Warn, format_args!("dropped a client at {place}: {why}"));
        client.handshake.hang_up();
    }
}

impl Incoming {
    fn hear(
        &mut self,
        key: &Secret,
        own: &Identity,
    ) -> std::result::Result<Option<Call>, &'static str> {
        let handshake = &mut self.handshake;
        while !self.confirmed {
            let greeting = match handshake.listen() {
                Received::None => return Ok(None),
                Received::Ended(_) => return Err("it hung up"),
                Received::Garbage | Received::Refusal(_) => {
                    return Err("it does not speak Tagwire's protocol");
                }
                Received::Greeting(greeting) => greeting,
            };
            if matches!(handshake.stage, Stage::Unidentified) {
                handshake.check_ask(&greeting, key)?;
                handshake.say(Step::Answer, own, key, &greeting.nonce).map_err(|_| "it hung up")?;
                handshake.stage = Stage::Answered;
            } else {
                greeting.check(Step::Confirm, key, &handshake.nonce)?;
                self.confirmed = true;
            }
        }
        read_call(handshake).map_err(|_| "it hung up, or its request is malformed")
    }
}
