//! The end of a connection, and of the endpoint.
//!
//! libfabric cannot cancel one peer's operations. So a connection that ends waits until its own
//! reads and writes have completed, and the peer has released this side's memory. Some providers
//! never complete an operation on a dead peer, so the wait ends soon after the peer has closed the
//! auxiliary connection. A peer that is stopped holds it up. In case it is the fabric that stands
//! still, this side hangs up after a while, and a peer that runs then does so too.

use super::state::{Connection, Ending, Engine};
use crate::base::{Error, ErrorKind, PeerId};
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::wire::ofi::{ALL_MEMORY, REVOKE};

/// What a peer had sent before it ended has arrived after this time.
pub const GRACE: u64 = SECOND;
/// As the limit of an ending: none but the peer's end.
pub const WHILE_ALIVE: u64 = u64::MAX;
/// A connection is kept so long after its peer is lost, for the last control messages.
const RETIREMENT: u64 = 2 * SECOND;

impl Connection {
    /// Whether the peer may be reading or writing this side's memory.
    fn is_exposed(&self) -> bool {
        !self.target.is_released && (self.target.buffers > 0 || !self.target.leases.is_empty())
    }

    /// Whether no memory of the caller's is in use on this connection, and a peer that has asked
    /// has been told so.
    pub fn is_quiet(&self) -> bool {
        let has_unsent = self.outbound.unsent.len() + self.outbound.controls.len() > 0;
        self.origin.requests.is_empty()
            && !self.is_exposed()
            && !(self.origin.is_revoked && has_unsent)
    }

    /// Whether it is ending, and is to wait for its peer no longer.
    pub fn is_overdue(&mut self, now: u64) -> bool {
        let Some(ending) = &mut self.ending else { return false };
        if now >= ending.next_check {
            ending.next_check = now + MILLISECOND;
            if self.auxiliary.is_gone() {
                ending.deadline = ending.deadline.min(now + GRACE);
            } else if ending.hang_up_at.take_if(|time| now >= *time).is_some() {
                self.auxiliary.hang_up();
            }
        }
        now >= ending.deadline
    }
}

impl Engine {
    /// Stops a connection's frames and RMA. It waits for the provider for at most `limit` from now.
    #[cold]
    pub fn begin_ending(&mut self, peer: PeerId, cause: Error, limit: u64) {
        let Some(connection) = self.connections.get(peer) else { return };
        let deadline = clock::now().saturating_add(limit);
        if let Some(ending) = &mut connection.ending {
            ending.deadline = ending.deadline.min(deadline);
            return;
        }
        let hang_up_at = Some(clock::now().saturating_add(self.patience));
        connection.ending = Some(Ending { cause, deadline, hang_up_at, next_check: 0 });
        self.ending.push(peer);
        // A provider may try to connect again for a message to a peer that has closed.
        if connection.is_wired_up && !(connection.is_quiet() && connection.auxiliary.is_gone()) {
            if !connection.origin.is_revoked {
                self.send_control(peer, REVOKE, ALL_MEMORY);
            }
            self.give_up(peer, ALL_MEMORY);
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
        let cause = Error::cut_off(&connection.name, what);
        self.begin_ending(peer, cause, self.patience);
    }

    /// Finds a connection that is ending, and has nothing more to wait for.
    pub fn next_ended(&mut self) -> Option<PeerId> {
        let (is_closed, now) = (self.endpoint.is_closed(), clock::now());
        let is_over = |it: &mut Connection| is_closed || it.is_quiet() || it.is_overdue(now);
        self.ending.iter().copied().find(|&peer| self.connections.get(peer).is_some_and(is_over))
    }

    /// Gives back all that a connection holds, and returns why it has ended, if it has. For a while
    /// it still answers a revocation, which the end of the auxiliary connection may have overtaken.
    pub fn retire(&mut self, peer: PeerId) -> Option<Error> {
        let connection = self.connections.get(peer)?;
        let Connection { outbound, inbound, origin, target, .. } = connection;
        outbound.unsent.drain(..).for_each(|(slot, _)| self.slots.give_back(slot));
        outbound.controls.clear();
        inbound.early.clear();
        target.leases.clear();
        (connection.is_wired_up, inbound.is_rejected, target.is_released) = (false, true, true);
        let requests = std::mem::take(origin).requests;
        let cause = connection.ending.as_ref().map(|ending| ending.cause.clone());
        requests.into_values().for_each(|request| self.end_request(request));
        self.ending.retain(|&other| other != peer);
        self.retired.push_back((peer, clock::now()));
        cause
    }

    /// Forgets a retired connection. Slots that the provider has come back with their completions.
    pub fn forget(&mut self, peer: PeerId) -> Option<()> {
        self.connections.get(peer)?;
        let Connection { outbound, address, .. } = *self.connections.0.remove(peer.index())?;
        self.posted -= outbound.posted;
        outbound.unsent.into_iter().for_each(|(slot, _)| self.slots.give_back(slot));
        // Two connections to one worker may have been given the same number.
        if outbound.posted == 0 && self.connections.iter().all(|it| it.address != address) {
            // SAFETY: no connection has the number, and this one has left no operation.
            unsafe { self.endpoint.remove(address?) };
        }
        Some(())
    }

    pub fn forget_retired(&mut self) {
        while let Some(&(peer, time)) = self.retired.front()
            && clock::now() - time >= RETIREMENT
        {
            self.retired.pop_front();
            self.forget(peer);
        }
    }

    /// Closes the endpoint, which breaks every connection.
    #[cold]
    pub fn shut(&mut self, why: &str) {
        self.endpoint.close();
        self.connections.peers().into_iter().for_each(|peer| self.break_connection(peer, why));
    }
}
