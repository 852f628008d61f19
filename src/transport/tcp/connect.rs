//! Finds the one connection between two workers.
//!
//! A dialler tries a peer's addresses in order, a short while apart, and confirms the first that
//! proves to be the peer. No frame is written before that, so a lost attempt loses nothing.
//!
//! Where both dial at once, the worker with the lower id holds back its answer until its own attempts
//! have failed, and a worker that has answered does not dial. So at most one connection is confirmed.

use super::handshake::{Failure, Handshake, MOST_ACCEPTS, REDIALS, Stage, asker, show_place};
use super::link::Link;
use super::outbox::Outbox;
use super::state::{LINK_TOKEN, PendingConnect, Tcp};
use crate::base::{Error, ErrorKind, PeerId, Result};
use crate::sys::clock::{MILLISECOND, SECOND};
use crate::sys::fork::Unshared;
use crate::sys::log::Level;
use crate::sys::poller::Watched;
use crate::sys::shortage::lacks_resources;
use crate::sys::{refused, socket};
use crate::transport::stall::Escalation;
use crate::transport::{Sink, Transport};
use crate::wire::address::{Address, Identity, WorkerId};
use crate::wire::entries::TcpEntry;
use rustix::io::Errno;
use std::collections::BTreeMap;

/// One address has this long before the next is tried as well.
const HEAD_START: u64 = 50 * MILLISECOND;
/// Past this many connections that have not asked properly, the oldest is dropped.
const MOST_UNIDENTIFIED: usize = 64;

impl Tcp {
    /// Fails only where no address of the peer's can be reached from this worker's devices.
    pub(super) fn start_dialling(&mut self, peer: PeerId, address: &Address) -> Result<()> {
        let identity = address.identity;
        if self.link(peer).is_some() || self.connecting.contains_key(&identity.id) {
            return Ok(());
        }
        let attempts = self.interfaces.attempts(&self.address, address);
        if attempts.is_empty() && !self.has_handshake(&identity.id, |_| true) {
            let show = |entry: TcpEntry| entry.socket_address().to_string();
            let theirs: Vec<_> = address.entries().map(show).collect();
            let message = format!(
                "none of its addresses ({}) can be reached from this worker's devices; check TAGWIRE_DEVICES on both sides",
                theirs.join(", ")
            );
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        let pending = PendingConnect {
            peer,
            address: address.clone(),
            attempts,
            next_at: 0,
            redials: 0,
            failures: Vec::new(),
            verdict: ErrorKind::Unreachable,
        };
        self.connecting.insert(identity.id, pending);
        self.due_at = 0;
        Ok(())
    }

    fn handshakes_where(&self, wanted: impl Fn(&Handshake) -> bool) -> Vec<u64> {
        self.handshakes.values().filter(|it| wanted(it)).map(|it| it.token).collect()
    }

    fn has_handshake(&self, worker: &WorkerId, wanted: impl Fn(&Handshake) -> bool) -> bool {
        self.handshakes.values().any(|it| it.is_with(worker) && wanted(it))
    }

    pub(super) fn start(&mut self, handshake: Handshake, sink: &mut dyn Sink) {
        let token = handshake.token;
        self.handshakes.insert(token, handshake);
        self.due_at = 0;
        self.advance(token, sink);
    }

    /// Takes the connections that wait at one of the listening sockets.
    pub(super) fn accept_all(&mut self, listener: usize, sink: &mut dyn Sink) {
        let is_unidentified = |it: &Handshake| it.stage == Stage::Unidentified;
        for _ in 0..MOST_ACCEPTS {
            let Some(accepted) = self.listeners[listener].accept().transpose() else { return };
            match accepted.and_then(|socket| self.sockets.begin(socket, None)) {
                Ok(handshake) => self.start(handshake, sink),
                Err(error) => return self.stall.lack(error),
            }
            let unidentified = self.handshakes_where(is_unidentified);
            for &token in unidentified.iter().rev().skip(MOST_UNIDENTIFIED) {
                // This side may have been away, and the other may have asked by now.
                self.advance(token, sink);
                if self.handshakes.get(&token).is_some_and(is_unidentified) {
                    self.abandon(token, "too many others wait behind it");
                }
            }
        }
        self.stall.retry_later();
    }

    /// Acts on a shortage that has lasted.
    pub(super) fn escalate(&mut self, sink: &mut dyn Sink) {
        let why = match self.stall.escalate() {
            None => return,
            Some(Escalation::Report(why)) => return self.log.notice(why),
            Some(Escalation::Refuse(why)) => why,
        };
        let (secret, mut askers) = (self.address.identity.secret, Vec::new());
        for listener in &self.listeners {
            listener.refuse_all(&why, |socket| askers.extend(asker(socket, &secret)));
        }
        let admit = |asker| Some((sink.admit(asker, None)?, asker));
        let mut peers: BTreeMap<_, _> = askers.into_iter().filter_map(admit).collect();
        peers.extend(
            self.connecting.values().map(|pending| (pending.peer, pending.address.identity)),
        );
        for (peer, identity) in peers {
            // A peer that has another connection, or is getting one, has no need of this one.
            if self.link(peer).is_none() && !self.has_handshake(&identity.id, |_| true) {
                let cause = why.clone().within(format_args!("connecting to {}", identity.name()));
                self.disconnect(peer, cause, sink);
            }
        }
    }

    /// Ends a handshake. If this side had dialled, it goes on to the peer's next address.
    fn abandon(&mut self, token: u64, why: &str) {
        let Some(handshake) = self.handshakes.remove(&token) else { return };
        let place = show_place(handshake.place);
        self.lane_dials.remove(&token);
        let dialled = self.dialled.remove(&token).and(handshake.other);
        if let Some(pending) = dialled.and_then(|other| self.connecting.get_mut(&other.id)) {
            pending.next_at = 0;
            pending.failures.push(format!("{place}: {why}"));
        } else if handshake.stage == Stage::Unidentified {
            self.log.line(Level::Warn, format_args!("dropped a connection from {place}: {why}"));
        }
        self.due_at = 0;
        handshake.hang_up();
    }

    /// Notes what a handshake's failure says about the peer, and ends the handshake.
    fn fail(&mut self, token: u64, failure: Failure) {
        let handshake = &self.handshakes[&token];
        if let Some(pending) = handshake
            .other
            .filter(|_| handshake.lane == 0)
            .and_then(|it| self.connecting.get_mut(&it.id))
        {
            let seems_ended =
                failure.is_hang_up() || matches!(failure, Failure::Socket(Errno::CONNREFUSED));
            if let Failure::Refusal(_) = failure {
                pending.verdict = ErrorKind::Resource;
                pending.attempts.clear();
            } else if seems_ended && pending.verdict == ErrorKind::Unreachable {
                pending.verdict = ErrorKind::PeerLost;
            }
            if failure.is_hang_up() && handshake.is_outgoing() && pending.redials < REDIALS {
                pending.redials += u32::from(handshake.is_young());
                pending.attempts.extend(self.dialled.remove(&token));
                pending.next_at = 0;
            }
        }
        self.abandon(token, &failure.to_string());
    }

    /// Takes a handshake as far as its socket allows.
    pub(super) fn advance(&mut self, token: u64, sink: &mut dyn Sink) {
        let own = self.address.identity;
        let Some(handshake) = self.handshakes.get_mut(&token) else { return };
        let acceptor = handshake.other.filter(|_| handshake.is_outgoing()).unwrap_or(own);
        match handshake.advance(&own, &acceptor.secret).map(|()| handshake.stage) {
            Err(failure) => self.fail(token, failure),
            Ok(Stage::Confirmed) => self.establish(token, sink),
            Ok(Stage::Held(_)) => self.due_at = 0,
            Ok(_) => {}
        }
    }

    fn establish(&mut self, token: u64, sink: &mut dyn Sink) {
        let (socket, other) = match self.handshakes.remove(&token) {
            Some(Handshake { socket, other: Some(other), lane: 0, .. }) => (socket, other),
            Some(handshake) => return self.join_lane(handshake, sink),
            None => return,
        };
        let dialled = self.dialled.remove(&token).and(self.connecting.get(&other.id));
        let dialled = dialled.map(|pending| pending.address.clone());
        let Some(peer) = sink.admit(other, None).filter(|&peer| self.link(peer).is_none()) else {
            return socket::hang_up(socket);
        };
        self.stop_dialling(&other.id);
        // Without its events the link could wait for good.
        let renamed = socket.rename(LINK_TOKEN | peer.index() as u64);
        self.link_up(peer, other, socket);
        if let Err(error) = renamed {
            self.remove(peer.index(), &error);
            sink.lost(peer, error);
        } else if let Some(address) = dialled {
            self.plan_lanes(peer, &address, None);
        }
    }

    fn link_up(&mut self, peer: PeerId, identity: Identity, socket: Watched) {
        let outbox = Outbox::new(socket, identity, self.sockets.keepalive, self.log.clone());
        self.put(Link::new(peer, outbox));
    }

    /// Makes a link of a socket that came through a listener.
    pub fn adopt(&mut self, peer: PeerId, identity: Identity, socket: Unshared) -> Result<()> {
        let socket =
            self.sockets.poller.watch_both_ways(socket, LINK_TOKEN | peer.index() as u64)?;
        self.link_up(peer, identity, socket);
        Ok(())
    }

    /// Ends every handshake with a worker, and makes no more attempts.
    pub(super) fn stop_dialling(&mut self, worker: &WorkerId) {
        self.connecting.remove(worker);
        for token in self.handshakes_where(|handshake| handshake.is_with(worker)) {
            self.abandon(token, "");
        }
    }

    /// Does what the state of the handshakes and the clock call for.
    pub(super) fn reconcile(&mut self, now: u64, sink: &mut dyn Sink) {
        for token in self.handshakes_where(|handshake| handshake.overdue().is_some()) {
            self.advance(token, sink);
            if let Some(why) = self.handshakes.get(&token).and_then(Handshake::overdue) {
                self.abandon(token, why);
            }
        }
        self.due_at = if self.handshakes.is_empty() { u64::MAX } else { now + SECOND };
        for token in self.handshakes_where(|handshake| matches!(handshake.stage, Stage::Held(_))) {
            self.answer_held(token, sink);
        }
        for worker in self.connecting.keys().copied().collect::<Vec<_>>() {
            self.dial_next(worker, now, sink);
        }
    }

    fn answer_held(&mut self, token: u64, sink: &dyn Sink) {
        let own = self.address.identity;
        let other = self.handshakes[&token].other.expect("it has asked").id;
        let has_no_link = |peer: Option<_>| peer.is_none_or(|peer| self.link(peer).is_none());
        let is_lane = self.handshakes[&token].lane != 0;
        if !is_lane && !sink.would_admit(&other).is_ok_and(has_no_link) {
            self.abandon(token, "");
        } else if (is_lane || own.id > other || !self.has_handshake(&other, Handshake::is_outgoing))
            && let Some(handshake) = self.handshakes.get_mut(&token)
            && handshake.answer(&own, &own.secret).is_err()
        {
            self.abandon(token, "");
        }
    }

    /// Dials a peer's next address if that is due, or gives the peer up.
    fn dial_next(&mut self, worker: WorkerId, now: u64, sink: &mut dyn Sink) {
        while !self.has_handshake(&worker, |handshake| handshake.stage == Stage::Answered) {
            let Some(pending) = self.connecting.get_mut(&worker) else { return };
            if pending.next_at > now && !pending.attempts.is_empty() {
                self.due_at = self.due_at.min(pending.next_at);
                return;
            }
            let Some(attempt) = pending.attempts.pop() else { break };
            let begun = match attempt.dial() {
                Ok(socket) => self.sockets.begin(socket, Some(attempt.to)),
                Err(errno) if lacks_resources(errno) => {
                    pending.attempts.push(attempt);
                    return self.stall.lack(refused("open a socket")(errno));
                }
                Err(errno) => Err(refused("dial")(errno)),
            };
            match begun {
                Ok(mut handshake) => {
                    pending.next_at = now + HEAD_START;
                    handshake.other = Some(pending.address.identity);
                    self.dialled.insert(handshake.token, attempt);
                    self.start(handshake, sink);
                }
                Err(error) => pending.failures.push(format!("{}: {error}", attempt.to)),
            }
        }
        if !self.has_handshake(&worker, |_| true)
            && let Some(pending) = self.connecting.remove(&worker)
        {
            let what = match pending.verdict {
                ErrorKind::Resource => "refused the connection",
                ErrorKind::PeerLost => "does not answer; it may have ended",
                _ => "cannot be reached",
            };
            let (name, failures) = (pending.address.identity.name(), pending.failures.join("; "));
            let cause = Error::new(pending.verdict, format_args!("{name} {what} ({failures})"));
            self.log.line(Level::Warn, &cause);
            sink.lost(pending.peer, cause);
        }
    }
}
