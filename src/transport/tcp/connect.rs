//! Finds the one connection between two workers.
//!
//! A dialler tries a peer's addresses in order, a short while apart, and confirms the first that
//! proves to be the peer. No frame is written before that, so a lost attempt loses nothing.
//!
//! Where both dial at once, the worker with the lower id holds back its answer until its own attempts
//! have failed, and a worker that has answered does not dial. So at most one connection is confirmed.

use super::handshake::{Handshake, IDENTIFY_TIME, REDIALS, Received, Stage, asker};
use super::link::Link;
use super::outbox::Outbox;
use super::state::{PendingConnect, Tcp, Token};
use crate::base::{Error, ErrorKind, PeerId, Result};
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::sys::fork::Unshared;
use crate::sys::log::Level;
use crate::sys::poller::Watched;
use crate::sys::shortage::lacks_resources;
use crate::sys::{host, refused, socket, tcp};
use crate::transport::Sink;
use crate::transport::Transport;
use crate::transport::stall::Escalation;
use crate::wire::address::{Address, Identity, WorkerId};
use crate::wire::entries::TcpEntry;
use crate::wire::greeting::{Greeting, Step};
use rustix::fd::OwnedFd;
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::net::SocketAddr;

/// How long one address has before the next is tried as well.
const HEAD_START: u64 = 50 * MILLISECOND;
/// Past this many connections that have not asked properly, the oldest is dropped.
const MOST_UNIDENTIFIED: usize = 64;
/// Connections taken from one listener in one tick.
const MOST_AT_ONCE: usize = 256;
/// What a peer can send while this process does not read. Its exit need not wait for that much,
/// which is all that Linux lets a send buffer hold by default.
const UNREAD_BYTES: i32 = 4 << 20;

impl Tcp {
    /// Fails only where no address of the peer's can be reached from this worker's devices.
    pub(super) fn start_dialling(&mut self, peer: PeerId, address: &Address) -> Result<()> {
        let identity = address.identity;
        if self.link(peer).is_some() || self.connecting.contains_key(&identity.id) {
            return Ok(());
        }
        let attempts = self.interfaces.attempts(&self.address, address);
        if attempts.is_empty()
            && !self.handshakes.values().any(|handshake| handshake.is_with(&identity.id))
        {
            let theirs: Vec<_> = address
                .entries()
                .map(|entry: TcpEntry| entry.socket_address().to_string())
                .collect();
            let message = format!(
                "none of its addresses ({}) can be reached from this worker's devices; check TAGWIRE_DEVICES on both sides",
                theirs.join(", ")
            );
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        let pending = PendingConnect {
            peer,
            identity,
            attempts,
            next_at: 0,
            redials: 0,
            failures: Vec::new(),
            seems_ended: false,
            is_refused: false,
        };
        self.connecting.insert(identity.id, pending);
        self.due_at = 0;
        Ok(())
    }

    fn begin(&mut self, socket: OwnedFd, stage: Stage, place: Option<SocketAddr>) -> Result<u64> {
        self.handshake_count += 1;
        tcp::tune(&socket, self.keepalive).map_err(refused("set a socket's options"))?;
        let socket =
            self.poller.watch_both_ways(socket, Token::Handshake(self.handshake_count).bits())?;
        self.handshakes.insert(
            self.handshake_count,
            Handshake::new(socket, stage, place, host::random()?, clock::now()),
        );
        self.due_at = 0;
        Ok(self.handshake_count)
    }

    fn handshakes_where(&self, wanted: impl Fn(&Handshake) -> bool) -> Vec<u64> {
        self.handshakes
            .iter()
            .filter(|(_, handshake)| wanted(handshake))
            .map(|(&number, _)| number)
            .collect()
    }

    pub(super) fn accept_all(&mut self, sink: &mut dyn Sink) {
        for at in 0..self.listeners.len() {
            for taken in 1..=MOST_AT_ONCE {
                let Some(accepted) = self.listeners[at].accept().transpose() else { break };
                let begun = accepted.and_then(|socket| {
                    let place = tcp::peer_address(&socket);
                    self.begin(socket, Stage::Unidentified, place)
                });
                match begun {
                    Ok(number) => self.advance(number, sink),
                    Err(error) => {
                        self.stall.lack(error);
                        break;
                    }
                }
                if self.handshakes.len() > MOST_UNIDENTIFIED {
                    let unidentified = self.handshakes_where(|handshake| {
                        matches!(handshake.stage, Stage::Unidentified)
                    });
                    for &number in unidentified.iter().rev().skip(MOST_UNIDENTIFIED) {
                        self.dismiss(number, "too many others wait behind it", sink);
                    }
                }
                if taken == MOST_AT_ONCE {
                    self.stall.retry_later();
                }
            }
        }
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
        peers.extend(self.connecting.values().map(|pending| (pending.peer, pending.identity)));
        for (peer, identity) in peers {
            // A peer that has another connection, or is getting one, has no need of this one.
            let is_connecting = self.handshakes.values().any(|it| it.is_with(&identity.id));
            if self.link(peer).is_none() && !is_connecting {
                let cause = why.clone().within(format_args!("connecting to {}", identity.name()));
                self.disconnect(peer, cause, sink);
            }
        }
    }

    /// Drops an unidentified client, unless it has asked by now: this side may have been away.
    fn dismiss(&mut self, number: u64, why: &str, sink: &mut dyn Sink) {
        self.advance(number, sink);
        if self
            .handshakes
            .get(&number)
            .is_some_and(|handshake| matches!(handshake.stage, Stage::Unidentified))
        {
            self.abandon(number, why, false);
        }
    }

    fn abandon(&mut self, number: u64, why: &str, may_redial: bool) {
        let Some(handshake) = self.handshakes.remove(&number) else { return };
        let place = handshake.place.map_or("an unknown address".into(), |place| place.to_string());
        self.due_at = 0;
        if let Some(pending) = handshake
            .other
            .filter(|_| handshake.is_outgoing())
            .and_then(|other| self.connecting.get_mut(&other.id))
        {
            pending.next_at = 0;
            if may_redial && pending.redials < REDIALS {
                pending.redials += u32::from(handshake.is_young());
                pending.attempts.extend(self.dialled.remove(&number));
            } else {
                pending.failures.push(format!("{place}: {why}"));
            }
        } else if matches!(handshake.stage, Stage::Unidentified) {
            self.log.line(Level::Warn, format_args!("dropped a connection from {place}: {why}"));
        }
        self.dialled.remove(&number);
        handshake.hang_up();
    }

    fn abandon_ended(&mut self, number: u64, errno: Errno) {
        let hung_up = [Errno::PIPE, Errno::CONNRESET].contains(&errno);
        let other = self.handshakes.get(&number).and_then(|handshake| handshake.other);
        if let Some(pending) = other.and_then(|other| self.connecting.get_mut(&other.id)) {
            pending.seems_ended |= hung_up || errno == Errno::CONNREFUSED;
        }
        self.abandon(
            number,
            &if hung_up { "it hung up".into() } else { errno.to_string() },
            hung_up,
        );
    }

    /// Takes a handshake as far as its socket allows.
    pub(super) fn advance(&mut self, number: u64, sink: &mut dyn Sink) {
        let own = self.address.identity;
        let Some(handshake) = self.handshakes.get_mut(&number) else { return };
        if let (Stage::Dialled, Some(other)) = (handshake.stage, handshake.other) {
            match handshake.say(Step::Ask, &own, &other.secret, &[0; 16]) {
                Ok(false) => return,
                Ok(true) => handshake.stage = Stage::Asked,
                Err(errno) => return self.abandon_ended(number, errno),
            }
        }
        let greeting = match handshake.listen() {
            Received::None => return,
            Received::Ended(errno) => return self.abandon_ended(number, errno),
            Received::Garbage => {
                return self.abandon(number, "it does not speak Tagwire's protocol", false);
            }
            Received::Refusal(why) => {
                if let Some(pending) =
                    handshake.other.and_then(|it| self.connecting.get_mut(&it.id))
                {
                    pending.is_refused = true;
                    pending.attempts.clear();
                }
                return self.abandon(number, &why, false);
            }
            Received::Greeting(greeting) => greeting,
        };
        match handle(handshake, &greeting, &own) {
            Err(why) => self.abandon(number, why, false),
            Ok(false) => self.due_at = 0,
            Ok(true) => self.establish(number, sink),
        }
    }

    fn establish(&mut self, number: u64, sink: &mut dyn Sink) {
        let Some(Handshake { socket, other: Some(other), .. }) = self.handshakes.remove(&number)
        else {
            return;
        };
        self.dialled.remove(&number);
        let admitted = sink.admit(other, None);
        let Some(peer) = admitted.filter(|&peer| self.link(peer).is_none()) else {
            return socket::hang_up(socket);
        };
        self.connecting.remove(&other.id);
        for number in self.handshakes_where(|handshake| handshake.is_with(&other.id)) {
            self.abandon(number, "", false);
        }
        // Without its events the link could wait for good.
        let renamed = socket.rename(Token::Link(peer.index()).bits());
        self.link_up(peer, other, socket);
        if let Err(error) = renamed {
            self.end(peer.index(), error, sink);
        }
    }

    fn link_up(&mut self, peer: PeerId, identity: Identity, socket: Watched) {
        tcp::make_room(&socket, UNREAD_BYTES);
        self.put(Link::new(peer, Outbox::new(socket, identity, self.keepalive, self.log.clone())));
    }

    /// Makes a link of a socket that came through a listener.
    pub fn adopt(&mut self, peer: PeerId, identity: Identity, socket: Unshared) -> Result<()> {
        let socket = self.poller.watch_both_ways(socket, Token::Link(peer.index()).bits())?;
        self.link_up(peer, identity, socket);
        Ok(())
    }

    pub(super) fn stop_dialling(&mut self, peer: PeerId) {
        let pending = self.connecting.values().find(|pending| pending.peer == peer);
        let Some(worker) = pending.map(|pending| pending.identity.id) else { return };
        self.connecting.remove(&worker);
        for number in self.handshakes_where(|handshake| handshake.is_with(&worker)) {
            self.abandon(number, "", false);
        }
    }

    /// Does what the state of the handshakes and the clock call for.
    pub(super) fn reconcile(&mut self, now: u64, sink: &mut dyn Sink) {
        for number in self.handshakes_where(|handshake| {
            matches!(handshake.stage, Stage::Unidentified) && now > handshake.began + IDENTIFY_TIME
        }) {
            self.dismiss(number, "it did not say who it is in time", sink);
        }
        let keepalive = self.keepalive.as_nanos() as u64;
        for number in self.handshakes_where(|handshake| {
            matches!(handshake.stage, Stage::Dialled) && now > handshake.began + keepalive
        }) {
            self.advance(number, sink);
            if self
                .handshakes
                .get(&number)
                .is_some_and(|handshake| matches!(handshake.stage, Stage::Dialled))
            {
                self.abandon(number, "no answer; a firewall may be in the way", false);
            }
        }
        for number in self.handshakes_where(|handshake| handshake.is_silent(self.keepalive)) {
            self.abandon(number, "its host fell silent", false);
        }
        self.due_at = if self.handshakes.is_empty() { u64::MAX } else { now + SECOND };
        self.answer_held(sink);
        for worker in self.connecting.keys().copied().collect::<Vec<_>>() {
            self.dial_next(worker, now, sink);
        }
    }

    fn is_dialling(&self, worker: &WorkerId) -> bool {
        self.handshakes
            .values()
            .any(|handshake| handshake.is_outgoing() && handshake.is_with(worker))
    }

    fn answer_held(&mut self, sink: &dyn Sink) {
        let own = self.address.identity;
        for number in self.handshakes_where(|handshake| matches!(handshake.stage, Stage::Held(_))) {
            let Handshake { stage: Stage::Held(nonce), other: Some(other), .. } =
                self.handshakes[&number]
            else {
                continue;
            };
            let has_no_link = |peer: Option<_>| peer.is_none_or(|peer| self.link(peer).is_none());
            if !sink.would_admit(&other.id).is_ok_and(has_no_link) {
                self.abandon(number, "", false);
            } else if own.id > other.id || !self.is_dialling(&other.id) {
                let Some(handshake) = self.handshakes.get_mut(&number) else { continue };
                handshake.stage = Stage::Answered;
                if handshake.say(Step::Answer, &own, &own.secret, &nonce) != Ok(true) {
                    self.abandon(number, "", false);
                }
            }
        }
    }

    /// Dials a peer's next address if that is due, or gives the peer up.
    fn dial_next(&mut self, worker: WorkerId, now: u64, sink: &mut dyn Sink) {
        let answered = |handshake: &Handshake| {
            matches!(handshake.stage, Stage::Answered) && handshake.is_with(&worker)
        };
        while !self.handshakes.values().any(answered) {
            let Some(pending) = self.connecting.get_mut(&worker) else { return };
            if pending.next_at > now && !pending.attempts.is_empty() {
                self.due_at = self.due_at.min(pending.next_at);
                return;
            }
            let Some(attempt) = pending.attempts.pop() else { break };
            let identity = pending.identity;
            pending.next_at = now + HEAD_START;
            let dialled = tcp::dial(
                attempt.to,
                attempt.from.as_ref().map(|(address, device)| (*address, &device[..])),
            );
            if let Some(&errno) = dialled.as_ref().err().filter(|&&errno| lacks_resources(errno)) {
                pending.attempts.push(attempt);
                pending.next_at = 0;
                return self.stall.lack(refused("open a socket")(errno));
            }
            match dialled
                .map_err(refused("dial"))
                .and_then(|socket| self.begin(socket, Stage::Dialled, Some(attempt.to)))
            {
                Ok(number) => {
                    self.handshakes
                        .entry(number)
                        .and_modify(|handshake| handshake.other = Some(identity));
                    self.dialled.insert(number, attempt);
                    self.advance(number, sink);
                }
                Err(error) => {
                    let Some(pending) = self.connecting.get_mut(&worker) else { return };
                    pending.failures.push(format!("{}: {error}", attempt.to));
                    pending.next_at = 0;
                }
            }
        }
        if self.handshakes.values().any(|handshake| handshake.is_with(&worker)) {
            return;
        }
        if let Some(PendingConnect { peer, identity, failures, seems_ended, is_refused, .. }) =
            self.connecting.remove(&worker)
        {
            let (kind, what) = if is_refused {
                (ErrorKind::Resource, "refused the connection")
            } else if seems_ended {
                (ErrorKind::PeerLost, "does not answer; it may have ended")
            } else {
                (ErrorKind::Unreachable, "cannot be reached")
            };
            let cause = Error::new(
                kind,
                format_args!("{} {what} ({})", identity.name(), failures.join("; ")),
            );
            self.log.line(Level::Warn, &cause);
            sink.lost(peer, cause);
        }
    }
}

/// Acts on the other side's greeting. True where the connection is now the peer's.
fn handle(
    handshake: &mut Handshake,
    greeting: &Greeting,
    own: &Identity,
) -> std::result::Result<bool, &'static str> {
    match (handshake.stage, handshake.other) {
        (Stage::Unidentified, _) => {
            handshake.check_ask(greeting, &own.secret)?;
            (handshake.stage, handshake.other) =
                (Stage::Held(greeting.nonce), Some(greeting.sender));
            Ok(false)
        }
        (Stage::Asked, Some(other)) => {
            greeting.check(Step::Answer, &other.secret, &handshake.nonce)?;
            let confirmed = handshake.say(Step::Confirm, own, &other.secret, &greeting.nonce);
            if confirmed == Ok(true) { Ok(true) } else { Err("it hung up") }
        }
        (Stage::Answered, Some(other)) if greeting.sender.id == other.id => {
            greeting.check(Step::Confirm, &own.secret, &handshake.nonce).map(|()| true)
        }
        _ => Err("it spoke out of turn"),
    }
}
