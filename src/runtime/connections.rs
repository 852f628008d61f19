//! Listeners, clients, and closing connections.

use super::wait::FOREVER;
use super::worker::Worker;
use crate::base::{Error, ErrorKind, PeerId, Result};
use crate::endpoint::listener::ConnectionRequest;
use crate::sys::clock;
use std::net::{SocketAddr, ToSocketAddrs};

/// What a client tells a server before it is accepted.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Introduction<'a> {
    pub client_id: u64,
    /// The server sees these bytes, of which there may be 256 at most.
    pub data: &'a [u8],
    /// This is the listener's secret, if it has one. It is never sent.
    pub secret: &'a [u8],
}

impl<'a> Introduction<'a> {
    pub fn new(client_id: u64, data: &'a [u8]) -> Self {
        Self { client_id, data, secret: &[] }
    }

    pub fn with_secret(self, secret: &'a [u8]) -> Self {
        Self { secret, ..self }
    }
}

/// A host name is looked up here, which may block.
fn resolve(address: &str) -> Result<Vec<SocketAddr>> {
    let _stdio = crate::sys::stdio::guard();
    let found = address.trim().to_socket_addrs().map_err(|error| {
        Error::invalid(format_args!(
            "{address:?} is no socket address like host:port or [::1]:port: {error}"
        ))
    })?;
    Ok(found.collect())
}

fn closed_by_force() -> Error {
    Error::new(ErrorKind::Closed, "the connection was closed by force")
}

impl Worker {
    /// Listens on `HOST:PORT`, and gives the listener's number. Port zero means any.
    pub fn listen(&self, address: &str, secret: &[u8]) -> Result<u64> {
        let places = resolve(address)?;
        self.with(|engine| engine.transports.listeners().listen(&places, secret))
    }

    /// Like [`Self::listen`] with no secret. It gives `None` where the port is in use.
    pub fn try_listen(&self, place: SocketAddr) -> Result<Option<u64>> {
        self.with(|engine| engine.transports.listeners().try_listen(place, &[]))
    }

    /// Returns where a listener listens, with the port that it got.
    pub fn listener_address(&self, listener: u64) -> Result<SocketAddr> {
        self.with(|engine| engine.transports.listeners().place(listener))
    }

    /// Takes the next connection request, making progress for up to `timeout` nanoseconds.
    pub fn next_client(&self, listener: u64, timeout: u64) -> Result<Option<ConnectionRequest>> {
        self.find_within(timeout, || self.waiting_client(listener))
    }

    /// Like [`Self::next_client`], among those that progress has found.
    pub fn waiting_client(&self, listener: u64) -> Result<Option<ConnectionRequest>> {
        self.inspect(|engine| engine.transports.listeners().next_request(listener))?
    }

    /// Stops listening, and rejects the clients that have not been taken.
    pub fn close_listener(&self, listener: u64) -> Result<()> {
        self.with(|engine| engine.transports.listeners().stop_listening(listener))
    }

    /// Takes a client of any worker's listener. The id needs a `close`.
    pub fn accept(&self, request: ConnectionRequest) -> Result<PeerId> {
        self.hold_peer(|engine| engine.endpoints().accept(request))
    }

    /// Starts to connect to a listener. The id can be used at once, and needs a `close`.
    pub fn call(&self, address: &str, introduction: Introduction) -> Result<PeerId> {
        let (places, Introduction { client_id, data, secret }) = (resolve(address)?, introduction);
        self.hold_peer(|engine| engine.endpoints().request(&places, secret, client_id, data))
    }

    /// Returns a client's own socket address, until the server has answered its [`Self::call`].
    pub fn local_address(&self, peer: PeerId) -> Result<Option<SocketAddr>> {
        self.inspect(|engine| engine.transports.listeners().calling_from(peer))
    }

    /// Waits until the server has accepted, and says whether it has. An error is why it never will,
    /// or why the connection has ended since.
    pub fn wait_accepted(&self, peer: PeerId, timeout: u64) -> Result<bool> {
        Ok(self.find_within(timeout, || Ok(self.is_accepted(peer)?.then_some(())))?.is_some())
    }

    /// Like [`Self::wait_accepted`], and makes no progress.
    pub fn is_accepted(&self, peer: PeerId) -> Result<bool> {
        self.inspect(|engine| engine.peer_status(peer).map(|()| !engine.is_requesting(peer)))?
    }

    /// Ends the connection, after finishing this side's transfers and hearing that the peer has
    /// them all. After `timeout` nanoseconds it does so by force, and returns false. Every request
    /// that is left completes as `Closed`.
    pub fn disconnect(&self, peer: PeerId, timeout: u64) -> Result<bool> {
        // The peer is held, so that its end can be told from its being forgotten.
        self.hold_peer(|engine| engine.endpoint(peer).map(|_| peer))?;
        let accessed = || self.inspect(|engine| engine.accesses_are_done(peer).then_some(()));
        let began = clock::now();
        let ended = self.find_within(timeout, accessed).and_then(|_| {
            let left = timeout.saturating_sub(clock::now() - began).max(timeout.min(1));
            let in_order =
                self.end_connection(peer, if timeout == FOREVER { timeout } else { left })?;
            let in_order = in_order && accessed()?.is_some();
            self.find_within(FOREVER, accessed).map(|_| in_order)
        });
        self.close(peer).and(ended)
    }

    /// Starts what [`Self::disconnect`] waits for, but for the accesses. It has ended once
    /// [`Self::peer_status`] fails.
    pub fn leave(&self, peer: PeerId, orderly: bool) -> Result<()> {
        self.with(|engine| {
            engine.close(peer, orderly)?;
            if !orderly {
                engine.endpoints().disconnect(peer, closed_by_force());
            }
            Ok(())
        })
    }

    fn end_connection(&self, peer: PeerId, timeout: u64) -> Result<bool> {
        let cause = || self.inspect(|engine| engine.peer_status(peer).err());
        if cause()?.is_none() {
            self.with(|engine| engine.close(peer, timeout > 0))?;
        }
        // A shortage of descriptors is no reason to stop closing.
        let until_ended = |timeout: u64| {
            let began = clock::now();
            loop {
                match self.find_within(timeout.saturating_sub(clock::now() - began), cause) {
                    Err(error) if error.kind() == ErrorKind::Resource => {}
                    found => return found,
                }
            }
        };
        match until_ended(timeout)? {
            Some(_) if timeout == 0 => return Ok(true),
            Some(cause)
                if cause.kind() == ErrorKind::Closed
                    && !self.with(|engine| Ok(engine.dropped_sends(peer)))? =>
            {
                return Ok(true);
            }
            Some(cause) => return Err(cause),
            None => self.with(|it| Ok(it.endpoints().disconnect(peer, closed_by_force())))?,
        };
        until_ended(FOREVER).map(|_| false)
    }
}
