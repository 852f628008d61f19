//! libfabric behind the transport traits.

use super::completions::Caller;
use super::domains::{self, NAME};
use super::ending::WHILE_ALIVE;
use super::progress::SHORTEST_PAUSE;
use super::sends::LONGEST_PAYLOAD;
use super::state::{Arrival, Payload};
use super::table::BATCH;
use super::worker::{NEWS_TOKEN, Ofi, WAIT_TOKEN};
use crate::base::{Error, PeerId, RawSpan, Result};
use crate::memory::Area;
use crate::sys::clock::MILLISECOND;
use crate::transport::frames::cleared;
use crate::transport::{Activity, Contact, Costs, Description, Driver, Facts, Fill, Frames};
use crate::transport::{Reaches, RemoteMemory, Setup, Sink, Transport, Verdict, Wireup};
use crate::wire::address::Address;
use crate::wire::frame::Head;
use crate::wire::ofi::{OfiEntry, WINDOW};
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const COSTS: Costs =
    Costs { frame: LONGEST_PAYLOAD, eager: 32 << 10, shares_memory: false, has_rkeys: true };

/// After so many polls without a sleep, the wait descriptor is no longer watched.
const POLLS_WATCHED: u32 = 1024;

pub const DRIVER: Driver = Driver { name: NAME, open, survey: domains::rows };

fn open(setup: Setup) -> Result<Option<Box<dyn Transport + Send>>> {
    let Setup { options, address, poller, log, spawn_task, .. } = setup;
    let providers = if options.list.allows(NAME) { domains::providers(options) } else { 0 };
    if providers == 0 {
        return Ok(None);
    }
    address.add(&OfiEntry { providers });
    Ok(Some(Box::new(Ofi {
        opened: None,
        problem: None,
        peers: 0,
        wireups: BTreeMap::new(),
        wireup_events: VecDeque::new(),
        batch: VecDeque::new(),
        watched: None,
        polls_since_arming: 0,
        is_armed: false,
        options: options.clone(),
        poller,
        spawn_task,
        log,
    })))
}

impl Frames for Ofi {
    fn send(&mut self, peer: PeerId, length: usize, fill: Fill) -> bool {
        self.shared().and_then(|shared| shared.lock().send_frame(peer, length, fill)).is_some()
    }

    fn stream(&mut self, peer: PeerId, most: usize, fill: Fill) -> usize {
        let length = most.min(LONGEST_PAYLOAD);
        if self.send(peer, length, &mut cleared(fill)) { length } else { 0 }
    }

    /// The bytes are copied, but they fill the payload, which thus needs no clearing.
    fn stream_in_place(
        &mut self,
        peer: PeerId,
        head: Head,
        bytes: RawSpan,
        _: usize,
    ) -> Option<usize> {
        let (bytes, _) = bytes.split(LONGEST_PAYLOAD);
        let fill = &mut |payload: &mut [u8]| {
            bytes.copy_to(payload);
            Some(head)
        };
        Some(if self.send(peer, bytes.len(), fill) { bytes.len() } else { 0 })
    }

    fn has_room(&mut self, peer: PeerId, length: usize) -> bool {
        self.shared().is_some_and(|shared| shared.lock().has_room(peer, length))
    }
}

impl Ofi {
    /// Runs the engine once, and hands over the frames whose turn has come. It returns whether
    /// anything happened, and whether any connection is ending.
    #[inline(always)]
    fn deliver(&mut self, sink: &mut dyn Sink) -> (bool, bool) {
        let Some(shared) = self.opened.as_ref().map(|it| &it.shared) else { return (false, false) };
        shared.was_polled.store(true, Relaxed);
        let mut engine = shared.lock();
        let worked = engine.progress(Caller::Worker);
        if engine.arrivals.is_empty() {
            return (worked, !engine.ending.is_empty());
        }
        // A frame may end a registration, which takes the lock. The credits bound the batch.
        std::mem::swap(&mut engine.arrivals, &mut self.batch);
        drop(engine);
        let mut rejected = Vec::new();
        for Arrival { peer, head, payload } in &self.batch {
            let payload = match *payload {
                // SAFETY: the slot is not posted again until the frame has been consumed.
                Payload::InSlot { start, length, .. } => unsafe {
                    RawSpan::new(start as _, length)
                },
                Payload::Copied(ref bytes) => bytes.into(),
            };
            if !rejected.iter().any(|(other, _)| other == peer)
                && let Verdict::Reject(what) = sink.frame(*peer, *head, payload)
            {
                rejected.push((*peer, what));
            }
        }
        let mut engine = shared.lock();
        self.batch.drain(..).for_each(|arrival| engine.consume(arrival));
        for (peer, what) in rejected {
            engine.reject(peer, what);
            // These are copies that another thread has taken meanwhile.
            engine.arrivals.retain(|arrival| arrival.peer != peer);
        }
        (true, !engine.ending.is_empty())
    }

    /// Reports the connections whose ending is over, each after its last frames.
    #[cold]
    fn report_losses(&mut self, sink: &mut dyn Sink) -> bool {
        let Some(shared) = self.shared().cloned() else { return false };
        let mut worked = false;
        while let Some(peer) = { shared.lock().next_ended() } {
            // A provider may need a poll that finds nothing before the one that finds a message.
            let mut misses = 0;
            for _ in 0..2 * WINDOW as usize + BATCH {
                misses = if self.deliver(sink).0 { 0 } else { misses + 1 };
                if misses == 2 {
                    break;
                }
            }
            let mut engine = shared.lock();
            engine.arrivals.retain(|arrival| arrival.peer != peer);
            let cause = engine.retire(peer);
            drop(engine);
            cause.into_iter().for_each(|cause| self.lose(peer, cause, sink));
            worked = true;
        }
        worked
    }

    fn lose(&mut self, peer: PeerId, cause: Error, sink: &mut dyn Sink) {
        self.peers -= 1;
        self.wireups.remove(&peer);
        self.wireup_events.retain(|(other, _)| *other != peer);
        sink.lost(peer, cause);
    }

    #[cold]
    fn conclude_all(&mut self) -> bool {
        let peers: Vec<_> = self.wireups.keys().copied().collect();
        peers.into_iter().filter(|&peer| self.conclude(peer)).count() > 0
    }
}

impl Transport for Ofi {
    fn facts(&self) -> Facts {
        let latency = Duration::from_micros(2);
        Facts { name: NAME, costs: COSTS, latency, bandwidth: 11_000_000_000 }
    }

    /// A read costs more where its buffer must be registered, so longer messages are eager there.
    fn costs(&self, _peer: PeerId) -> Costs {
        let registers = self.shared().is_some_and(|it| it.lock().endpoint.limits.needs_descriptors);
        Costs { eager: if registers { 2 * COSTS.eager } else { COSTS.eager }, ..COSTS }
    }

    fn reaches(&self, own: &Address, peer: &Address) -> Reaches {
        let providers = |it: &Address| it.entry::<OfiEntry>().map_or(0, |entry| entry.providers);
        match providers(own) & providers(peer) {
            0 => Reaches::No("ofi is off: the peer has no adapter of the same kind"),
            _ => Reaches::Yes,
        }
    }

    fn connect(&mut self, peer: PeerId, contact: Contact) -> Result<()> {
        let auxiliary = contact.auxiliary.expect("a wire-up has an auxiliary connection");
        self.begin(peer, contact.address.identity.name(), auxiliary)
    }

    fn describe(&self, peer: PeerId) -> Option<Description> {
        let opened = self.opened.as_ref()?;
        let is_wired_up = opened.shared.lock().connections.get(peer)?.is_wired_up;
        is_wired_up.then(|| Description { name: NAME, details: opened.domain.describe() })
    }

    fn disconnect(&mut self, peer: PeerId, cause: Error, sink: &mut dyn Sink) {
        let was_wiring_up = self.wireups.remove(&peer).is_some();
        if let Some(shared) = self.shared() {
            shared.lock().begin_ending(peer, cause, WHILE_ALIVE);
            self.report_losses(sink);
        } else if was_wiring_up {
            self.lose(peer, cause, sink);
        }
    }

    fn activity(&self) -> Activity {
        Activity { needs_polls: self.peers > 0, ..Activity::default() }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        if self.peers == 0 {
            return false;
        }
        self.polls_since_arming = self.polls_since_arming.wrapping_add(1);
        if self.polls_since_arming == POLLS_WATCHED {
            self.watched = None;
        }
        let (worked, is_any_ending) = self.deliver(sink);
        // Only a completion, or the time that a tick looks at, takes a wire-up further.
        if worked && !self.wireups.is_empty() {
            self.conclude_all();
        }
        worked | (is_any_ending && self.report_losses(sink))
    }

    fn tick(&mut self, events: &[u64], _sink: &mut dyn Sink) -> bool {
        // Some providers give one event for each arming, which may have had no completion behind it.
        self.is_armed &= !events.contains(&WAIT_TOKEN);
        let Some(shared) = self.shared() else { return false };
        let has_news = events.contains(&NEWS_TOKEN);
        if has_news {
            let _ = rustix::io::read(&shared.news, &mut [0; 8]);
        }
        shared.lock().review();
        has_news | (!self.wireups.is_empty() && self.conclude_all())
    }

    fn arm(&mut self, _is_blocked: bool) -> Result<()> {
        let Some(opened) = self.opened.as_ref().filter(|_| self.peers > 0) else { return Ok(()) };
        let mut engine = opened.shared.lock();
        engine.post_receives();
        if self.watched.is_none() {
            let descriptor = engine.endpoint.wait_descriptor();
            self.watched = descriptor.and_then(|it| self.poller.watch(it, WAIT_TOKEN).ok());
        }
        self.is_armed = self.watched.is_some() && engine.endpoint.try_wait();
        self.polls_since_arming = 0;
        Ok(())
    }

    fn longest_sleep(&self) -> u64 {
        let Some(shared) = self.shared().filter(|_| self.peers > 0) else { return u64::MAX };
        match self.watched {
            Some(_) if !self.is_armed => SHORTEST_PAUSE,
            Some(_) if self.wireups.is_empty() && !shared.lock().has_work_under_way() => u64::MAX,
            _ => MILLISECOND,
        }
    }

    fn is_drained(&mut self, only: Option<PeerId>) -> bool {
        let Some(mut engine) = self.shared().map(|shared| shared.lock()) else { return true };
        let peers = only.map_or_else(|| engine.connections.peers(), |peer| vec![peer]);
        // Each is asked, so that each has an answer coming.
        peers.into_iter().filter(|&peer| !engine.is_acknowledged(peer, None)).count() == 0
    }

    fn close(&mut self) {
        self.watched = None;
        if let Some(opened) = self.opened.take() {
            opened.shared.close();
        }
        self.problem = Some("its worker is closed".into());
        (self.peers, self.wireups, self.wireup_events) = Default::default();
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory<Area>> {
        Some(self)
    }

    fn wireup(&mut self) -> Option<&mut dyn Wireup> {
        Some(self)
    }
}
