//! Listeners, clients, and closing connections.

use super::convert::nanoseconds;
use super::worker::{Endpoint, Worker};
use crate::api::{ConnectionRequest, Introduction};
use crate::base::Result;
use std::net::SocketAddr;
use std::time::Duration;

/// Keeps its worker alive. Dropping it stops listening, and rejects the clients that wait.
#[derive(Debug)]
pub struct Listener {
    worker: Worker,
    number: u64,
    address: SocketAddr,
}

impl Worker {
    /// Listens on `HOST:PORT`. Port zero means any, and an empty secret none.
    pub fn listen(&self, address: &str, secret: &[u8]) -> Result<Listener> {
        let number = self.0.listen(address, secret)?;
        Ok(Listener { worker: self.clone(), number, address: self.0.listener_address(number)? })
    }

    /// Takes a client of any worker's listener.
    pub fn accept(&self, request: ConnectionRequest) -> Result<Endpoint> {
        Ok(Endpoint::new(self, self.0.accept(request)?))
    }

    /// Starts to connect to the listener at `HOST:PORT`. The endpoint can be used at once.
    pub fn call(&self, address: &str, introduction: Introduction) -> Result<Endpoint> {
        Ok(Endpoint::new(self, self.0.call(address, introduction)?))
    }
}

impl Listener {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Makes progress until a client waits or the time is up.
    pub fn next(&self, timeout: Duration) -> Result<Option<ConnectionRequest>> {
        self.worker.0.next_client(self.number, nanoseconds(timeout))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = self.worker.0.close_listener(self.number);
    }
}

impl Endpoint {
    /// Waits until the server has accepted, and says whether it has. An error is why it never will,
    /// or why the connection has ended since.
    pub fn wait_accepted(&self, timeout: Duration) -> Result<bool> {
        self.worker()?.wait_accepted(self.id(), nanoseconds(timeout))
    }

    /// Ends the connection, after finishing this side's transfers and hearing that the peer has
    /// them all. When the time is up it does so by force, and returns false. Every request that is
    /// left completes as `Closed`. So do the peer's sends that wait for a receive here, and a side that
    /// has had such a send gets that error from this call.
    pub fn disconnect(&self, timeout: Duration) -> Result<bool> {
        self.worker()?.disconnect(self.id(), nanoseconds(timeout))
    }
}
