//! A connection request that a listener has received.

use crate::sys::fork::Unshared;
use crate::sys::tcp;
use crate::wire::address::{Address, WorkerId};
use crate::wire::conn::{self, ConnMessage, LONGEST_DATA};
use std::net::SocketAddr;

/// A client that waits to be accepted. Dropping it rejects the client.
pub struct ConnectionRequest {
    /// The socket is taken when the request is answered.
    pub(super) socket: Option<Unshared>,
    pub(in crate::endpoint) address: Address,
    pub(in crate::endpoint) alias: WorkerId,
    pub(super) place: SocketAddr,
    pub(super) client_id: u64,
    pub(super) data: Vec<u8>,
}

impl ConnectionRequest {
    pub fn client_id(&self) -> u64 {
        self.client_id
    }

    /// The socket address that the client called from.
    pub fn client_address(&self) -> SocketAddr {
        self.place
    }

    /// The socket address that the client called, which is no wildcard even if the listener's is.
    pub fn server_address(&self) -> Option<SocketAddr> {
        self.socket.as_ref().and_then(tcp::local_address)
    }

    /// The client's own bytes.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The client gets the first 256 bytes of the reason.
    pub fn reject(mut self, reason: &str) {
        self.refuse(reason);
    }

    pub(in crate::endpoint) fn refuse(&mut self, reason: &str) {
        let data = reason.bytes().take(LONGEST_DATA).collect();
        self.reply(&ConnMessage { kind: conn::REJECT, data, ..ConnMessage::default() });
    }

    /// Sends the reply, and gives the socket up. A client that has gone shows later, as a lost peer.
    pub(in crate::endpoint) fn reply(&mut self, reply: &ConnMessage) -> Option<Unshared> {
        self.socket.take().inspect(|socket| _ = tcp::send(socket, &reply.encode(), &[]))
    }
}

impl Drop for ConnectionRequest {
    fn drop(&mut self) {
        self.refuse("the server dropped the request");
    }
}
