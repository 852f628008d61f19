//! The end of a connection, and of the endpoint.
//!
//! libfabric cannot cancel one peer's operations. So a connection that ends waits until its own
//! reads and writes have completed, and the peer has released this side's memory. Some providers
//! never complete an operation on a dead peer, so the wait has a deadline.

use super::state::{Connection, Ending, Engine};
use crate::base::{Error, ErrorKind, PeerId};
use crate::sys::clock::{self, SECOND};
use crate::wire::ofi::{ALL_MEMORY, REVOKE};

/// What a peer had sent before it ended has arrived after this time.
pub const GRACE: u64 = SECOND;
/// An address stays in the address vector so long after its connection, for the last messages.
const RETIREMENT: u64 = 10 * SECOND;

impl Connection {
    /// Whether the peer may be reading or writing this side's memory.
    fn is_exposed(&self) -> bool {
        !self.target.is_released && (self.target.buffers > 0 || !self.target.leases.is_empty())
    }

    /// Whether no memory of the caller's, on either side, is in use on this connection.
    pub fn is_quiet(&self) -> bool {
        self.origin.requests.is_empty() && !self.is_exposed()
    }
}

impl Engine {
    /// Stops a connection's frames and RMA. It waits for the provider for at most `patience` from now.
    #[cold]
    pub fn begin_ending(&mut self, peer: PeerId, cause: Error, patience: u64) {
        let Some(connection) = self.connections.get(peer) else { return };
        let deadline = clock::now().saturating_add(patience);
        if let Some(ending) = &mut connection.ending {
            ending.deadline = ending.deadline.min(deadline);
            return;
        }
        connection.ending = Some(Ending { cause, deadline, is_disconnected: false });
        self.ending.push(peer);
        let (is_exposed, is_wired_up) = (connection.is_exposed(), connection.is_wired_up);
        // A provider may try to connect again for a message to a peer that has closed.
        if is_wired_up && !(connection.is_quiet() && (connection.is_gone)()) {
            self.give_up(peer, ALL_MEMORY);
        }
        if is_exposed {
            self.send_control(peer, REVOKE, ALL_MEMORY);
        }
    }

    /// Ends a connection at the worker's wish, or because the auxiliary one has ended.
    pub fn disconnect(&mut self, peer: PeerId, cause: Error) {
        let Some(connection) = self.connections.get(peer) else { return };
        // From the second call on, it may be this side that has closed the auxiliary connection.
        if !connection.ending.as_ref().is_some_and(|ending| ending.is_disconnected) {
            let patience = if (connection.is_gone)() { GRACE } else { self.patience };
            self.begin_ending(peer, cause, patience);
        }
        if let Some(Connection { ending: Some(ending), .. }) = self.connections.get(peer) {
            ending.is_disconnected = true;
        }
    }

    /// Ends a connection that the provider has given up on. During the wire-up it only fails the trial.
    #[cold]
    pub fn break_connection(&mut self, peer: PeerId, why: &str) {
        let Some(connection) = self.connections.get(peer) else { return };
        if !connection.is_wired_up && connection.ending.is_none() {
            connection.trial_problem.get_or_insert_with(|| why.into());
            return;
        }
        let cause = format!("{} is gone: {why}", connection.name);
        self.begin_ending(peer, Error::new(ErrorKind::PeerLost, cause), GRACE);
    }

    /// Ends the connection of a peer that has broken the protocol.
    #[cold]
    pub fn reject(&mut self, peer: PeerId, what: &str) {
        let Some(connection) = self.connections.get(peer) else { return };
        connection.inbound.is_rejected = true;
        let cause = format!("{} was cut off: it sent {what}", connection.name);
        self.begin_ending(peer, Error::new(ErrorKind::Protocol, cause), self.patience);
    }

    /// Finds a connection that is ending, and has nothing more to wait for.
    pub fn next_ended(&mut self) -> Option<PeerId> {
        let (is_closed, now) = (self.endpoint.is_closed(), clock::now());
        let is_over = |it: &mut Connection| {
            is_closed || it.is_quiet() || it.ending.as_ref().is_some_and(|it| now >= it.deadline)
        };
        self.ending.iter().copied().find(|&peer| self.connections.get(peer).is_some_and(is_over))
    }

    /// Forgets a connection, and returns why it has ended, if it has. Slots that the provider has
    /// come back with their completions.
    pub fn forget(&mut self, peer: PeerId) -> Option<Error> {
        self.connections.get(peer)?;
        let Connection { outbound, origin, address, ending, .. } =
            *self.connections.0[peer.index()].take()?;
        self.ending.retain(|&other| other != peer);
        self.posted -= outbound.posted;
        outbound.unsent.into_iter().for_each(|(slot, _)| self.slots.give_back(slot));
        origin.requests.into_values().for_each(|request| self.end_request(request));
        // An address that operations still name stays for as long as the endpoint does.
        let address = address.filter(|_| outbound.posted == 0);
        self.retired.extend(address.map(|address| (address, clock::now())));
        ending.map(|ending| ending.cause)
    }

    /// Frees the provider's state for the peers that have long been lost.
    pub fn remove_retired(&mut self) {
        while let Some(&(address, time)) = self.retired.front()
            && clock::now() - time >= RETIREMENT
        {
            self.retired.pop_front();
            // Two connections to one worker may have been given the same number.
            let is_in_use = self.retired.iter().any(|&(other, _)| other == address)
                || self.connections.iter().any(|it| it.address == Some(address));
            if !is_in_use {
                // SAFETY: no connection has the number, and the last that had it left no operation.
                unsafe { self.endpoint.remove(address) };
            }
        }
    }

    /// Closes the endpoint, which breaks every connection.
    #[cold]
    pub fn shut(&mut self, why: &str) {
        self.endpoint.close();
        self.connections.peers().into_iter().for_each(|peer| self.break_connection(peer, why));
    }
}
