//! Peers on the network: each has a socket, and its frames go over that or over verbs.

use crate::base::{Error, PeerId, RawSpan, RawSpanMut, Result};
use crate::fabric::{Costs, Head, Sink, Verdict};
use crate::sys::clock;
use crate::sys::devices::DeviceKind;
use crate::sys::exit::Wait;
use crate::sys::log::{Level, Log};
use crate::sys::poller::Poller;
use crate::transport::Transports;
use crate::transport::directory::Directory;
use crate::transport::tcp::{self, Network};
use crate::transport::verbs::{self, Verbs, ports};
use crate::wire::address::Address;
use crate::wire::verbs::NOTE;
use std::sync::Arc;
use zerocopy::IntoBytes;

pub struct Remote {
    pub sockets: Network,
    pub verbs: Verbs,
}

/// Stands between the sockets and the engine, and takes what concerns verbs.
struct Escort<'a, S>(&'a mut Verbs, &'a mut S);

impl<S: Sink> Sink for Escort<'_, S> {
    fn joined(&mut self, peer: PeerId) {
        self.1.joined(peer);
    }

    #[inline(always)]
    fn frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Verdict {
        match head.kind {
            NOTE => self
                .0
                .hear(peer, head.words, &payload.to_vec())
                .map_or_else(Verdict::Reject, |()| Verdict::Continue),
            // The peer has no port, and both sides are about to find that they have no path.
            _ if !self.0.takes_tcp => Verdict::Continue,
            _ => self.1.frame(peer, head, payload),
        }
    }

    fn frame_quickly(&mut self, _: PeerId, _: Head, _: RawSpan) -> Option<Verdict> {
        None
    }

    fn land(
        &mut self,
        peer: PeerId,
        head: Head,
        most: usize,
        read: impl FnOnce(RawSpanMut) -> usize,
    ) -> Option<Verdict> {
        self.1.land(peer, head, most, read)
    }

    fn lost(&mut self, peer: PeerId, cause: Error) {
        // The socket's end may only be the peer's answer to what verbs has found.
        let found = self.0.failures.iter().find(|failure| failure.0 == peer).map(|it| it.1.clone());
        self.0.end(peer, self.1);
        self.1.lost(peer, found.unwrap_or(cause));
    }
}

/// Takes frames for a worker that is closing.
struct Nobody;

impl Sink for Nobody {
    fn joined(&mut self, _: PeerId) {}

    fn frame(&mut self, _: PeerId, _: Head, _: RawSpan) -> Verdict {
        Verdict::Continue
    }

    fn frame_quickly(&mut self, _: PeerId, _: Head, _: RawSpan) -> Option<Verdict> {
        None
    }

    fn land(
        &mut self,
        _: PeerId,
        _: Head,
        _: usize,
        _: impl FnOnce(RawSpanMut) -> usize,
    ) -> Option<Verdict> {
        None
    }

    fn lost(&mut self, _: PeerId, _: Error) {}
}

impl Remote {
    /// `None` where the worker has no use for a network.
    pub fn new(
        address: &mut Address,
        allowed: Transports,
        (options, site): (&tcp::Options, verbs::Options),
        poller: &Arc<Poller>,
        log: &Log,
    ) -> Result<Option<Self>> {
        let is_named = !options.devices.wanted.is_empty();
        let surveys =
            if allowed.verbs { ports::survey(&options.devices, &site)? } else { Vec::new() };
        let places = ports::choose(&surveys, is_named)?;
        if let (true, Some(ports::Survey { port, place: Err(why), .. })) =
            (places.is_empty(), surveys.first())
        {
            log.line(
                if is_named && allowed.tcp { Level::Info } else { Level::Warn },
                format_args!("verbs is off: {port}: {why}"),
            );
        }
        if !allowed.tcp && places.is_empty() {
            return Ok(None);
        }
        // Where only adapters are named, sockets may use any interface, and carry no data.
        let has_interface =
            !is_named || options.devices.select()?.iter().any(|it| it.kind != DeviceKind::Rdma);
        let mut devices = options.devices.clone();
        if !has_interface && !places.is_empty() {
            devices.wanted.clear();
        }
        let sockets = Network::new(
            address,
            &tcp::Options { devices, ..options.clone() },
            poller.clone(),
            log.clone(),
        )?;
        let verbs =
            Verbs::new(places, site, allowed.tcp && has_interface, poller.clone(), log.clone());
        Ok(Some(Self { sockets, verbs }))
    }

    pub fn costs(&self) -> Costs {
        if self.verbs.has_ports { verbs::COSTS } else { tcp::COSTS }
    }

    #[inline(always)]
    pub fn is_active(&self) -> bool {
        let has_news = self.verbs.notes.len() | self.verbs.failures.len() != 0;
        self.sockets.is_active() || self.verbs.is_active() || has_news
    }

    /// How many sockets could have a frame that only a look at the descriptors would find.
    pub fn unread_sockets(&self) -> usize {
        self.sockets.unread_sockets().saturating_sub(self.verbs.up)
    }

    /// Returns whether the sockets had anything, and whether the cards had.
    pub fn poll(&mut self, directory: &mut Directory, sink: &mut impl Sink) -> (bool, bool) {
        while let Some((peer, outbox, path)) = self.sockets.take_newcomer() {
            let (worker, name) = (outbox.identity.id, outbox.identity.name());
            let outbox = Arc::downgrade(outbox);
            let is_gone =
                Box::new(move || outbox.upgrade().is_none_or(|it| it.socket.is_hung_up()));
            self.verbs.begin(peer, verbs::Contact { worker, name, is_gone }, path);
        }
        let mut heard = self.sockets.is_active()
            && self.sockets.poll(directory, &mut Escort(&mut self.verbs, sink));
        let completed = self.verbs.is_active() && self.verbs.poll(sink);
        if self.verbs.notes.len() | self.verbs.failures.len() != 0 {
            heard |= self.act_for_verbs(directory, sink);
        }
        (heard, completed)
    }

    #[cold]
    fn act_for_verbs(&mut self, directory: &mut Directory, sink: &mut impl Sink) -> bool {
        let (mut full, before) = (Vec::new(), self.verbs.notes.len());
        self.verbs.notes.retain(|&(peer, head, ref bytes)| {
            let fill = |payload: &mut [u8]| bytes.write_to(payload).ok().map(|()| head);
            let is_sent = !full.contains(&peer) && self.sockets.send(peer, bytes.len(), fill);
            full.extend((!is_sent).then_some(peer));
            !is_sent
        });
        let acted = self.verbs.notes.len() < before || !self.verbs.failures.is_empty();
        while let Some((peer, cause)) = self.verbs.failures.pop() {
            self.cut(peer, cause, directory, sink);
        }
        acted
    }

    pub fn tick(
        &mut self,
        events: &[u64],
        directory: &mut Directory,
        sink: &mut impl Sink,
    ) -> bool {
        self.verbs.tick();
        self.sockets.tick(events, directory, &mut Escort(&mut self.verbs, sink))
    }

    pub fn cut(
        &mut self,
        peer: PeerId,
        cause: Error,
        directory: &mut Directory,
        sink: &mut impl Sink,
    ) {
        self.sockets.cut(peer, cause, directory, &mut Escort(&mut self.verbs, sink));
    }

    pub fn arm(&mut self) -> Result<()> {
        self.verbs.arm().and_then(|()| self.sockets.arm())
    }

    pub fn longest_sleep(&self) -> u64 {
        self.sockets.longest_sleep().min(self.verbs.longest_sleep())
    }

    /// Returns once each living peer's host has all that was sent.
    pub fn close(&mut self) {
        let (began, mut wait) = (clock::now(), Wait::default());
        while let Some((_, posted)) = self
            .verbs
            .unacknowledged()
            .into_iter()
            .find(|&(peer, _)| self.sockets.may_yet_read(peer, began))
        {
            // A peer that is closing too waits for this side's receives.
            if !self.verbs.poll(&mut Nobody) {
                wait.pause(&*posted);
            }
        }
        self.verbs.close();
        self.sockets.close();
    }
}
