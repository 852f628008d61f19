//! Verbs behind the transport trait.

use super::cache::RegistrationCache;
use super::delivery::{Posted, Remote};
use super::frames::LONGEST_PAYLOAD;
use super::hca::refused;
use super::ports;
use super::state::{Connection, Rail, Stage, Verbs};
use super::table::BATCH;
use crate::base::{Error, PeerId, Result};
use crate::memory::{Area, cuda};
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::sys::exit::{Delivery, Wait};
use crate::sys::locality::Locality;
use crate::sys::log::Level;
use crate::transport::{Activity, Contact, Costs, Description, Driver, Facts, Frames};
use crate::transport::{Reaches, RemoteMemory, Setup, Sink, Transport, Verdict, Wireup};
use crate::wire::address::Address;
use crate::wire::frame::Head;
use crate::wire::verbs::{SIGNALLED, VerbsEntry};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

const COSTS: Costs =
    Costs { frame: LONGEST_PAYLOAD, eager: 64 << 10, shares_memory: false, has_rkeys: true };

pub const DRIVER: Driver = Driver { name: "verbs", open, survey: ports::rows };

fn open(setup: Setup) -> Result<Option<Box<dyn Transport + Send>>> {
    let Setup { options, address, poller, log, .. } = setup;
    if !options.list.allows(DRIVER.name) {
        return Ok(None);
    }
    let is_named = !options.devices.wanted.is_empty();
    let surveys = ports::survey(&options.devices, &options.rdma)?;
    let locality = || Locality::find((!options.rdma.ignores_gpus).then(cuda::current_bus_id));
    let places = ports::choose(&surveys, is_named, locality)?;
    if places.is_empty() {
        if let Some(ports::Survey { port, place: Err(why), .. }) = surveys.first() {
            let is_meant = is_named && options.list.allows("tcp");
            let level = if is_meant { Level::Info } else { Level::Warn };
            log.line(level, format_args!("verbs is off: {port}: {why}"));
        }
        return Ok(None);
    }
    let has = |is_ethernet| places.iter().any(|place| place.is_ethernet == is_ethernet).into();
    address.add(&VerbsEntry { has_infiniband: has(false), has_ethernet: has(true) });
    Ok(Some(Box::new(Verbs {
        connections: Vec::new(),
        up: 0,
        wiring_up: Vec::new(),
        backlogged: Vec::new(),
        serial: 0,
        cache: RegistrationCache::new(options.rdma.uses_userfaultfd, log.clone()),
        adapters: Vec::new(),
        unopened: places,
        problem: None,
        wireup_events: VecDeque::new(),
        failures: BTreeMap::new(),
        options: options.rdma,
        poller,
        log,
    })))
}

impl Verbs {
    /// Delivers a peer's last frames, and reports it lost once no HCA touches memory on its behalf.
    fn end(&mut self, peer: PeerId, cause: Error, sink: &mut dyn Sink) {
        let Some(connection) = self.connections.get_mut(peer.index()).and_then(Option::as_mut)
        else {
            return;
        };
        self.up -= usize::from(connection.stage == Stage::Up);
        (connection.stage, connection.wireup) = (Stage::Broken, None);
        // The pairs are halted first, so that a receive that is half done gives its buffer back.
        connection.rails.iter().flat_map(|rail| &rail.frames).for_each(|queue| queue.pair.halt());
        if !connection.rails.is_empty() {
            let most = self.adapters.iter().map(|it| it.hca.limits.completions).max().unwrap_or(0);
            for _ in 0..=most as usize / BATCH {
                if !self.poll_adapters(sink) {
                    break;
                }
            }
        }
        let rails = self.connections[peer.index()].take().into_iter().flat_map(|it| it.rails);
        rails.for_each(|rail| rail.destroy(&mut self.adapters));
        self.wiring_up.retain(|&index| index != peer.index());
        self.wireup_events.retain(|(other, _)| *other != peer);
        self.failures.remove(&peer);
        // The room that its work held comes back with no completion to tell of it.
        self.post_backlog();
        sink.lost(peer, cause);
    }

    /// Whether a peer's HCA has acknowledged every frame. If not, a completion will come.
    fn is_acknowledged(&mut self, index: usize) -> bool {
        let connection = self.connections.get(index).and_then(Option::as_ref);
        let Some(connection) = connection.filter(|it| it.stage == Stage::Up) else { return true };
        let Rail { adapter, frames: Some(frames), .. } = &connection.rails[0] else { return true };
        // An exit that takes the completions does the waiting too.
        if frames.is_idle() || self.adapters[*adapter].inbound.is_discarding() {
            return true;
        } else if frames.unsignalled > 0 {
            self.send(connection.peer, 0, &mut |_| Some(Head { kind: SIGNALLED, words: [0; 2] }));
        }
        false
    }

    /// Finds frames that a closing worker must still wait for, if there are any.
    fn unacknowledged(&mut self, began: u64) -> Option<Arc<Posted>> {
        let mut owed = None;
        for index in 0..self.connections.len() {
            if !self.is_acknowledged(index)
                && let Some(Connection { remote, posted: Some(posted), .. }) = &self.connections[index]
                && !(remote.is_gone)()
                // A peer in this process may be waiting for this very thread.
                && (clock::now() - began < 2 * SECOND || !posted.is_within_process())
            {
                owed = Some(posted.clone());
            }
        }
        owed
    }
}

impl Transport for Verbs {
    fn facts(&self) -> Facts {
        let latency = Duration::from_nanos(1500);
        Facts { name: DRIVER.name, costs: COSTS, latency, bandwidth: 11_000_000_000 }
    }

    fn reaches(&self, own: &Address, peer: &Address) -> Reaches {
        let Some((ours, theirs)) = own.entry::<VerbsEntry>().zip(peer.entry::<VerbsEntry>()) else {
            return Reaches::No("verbs is off: the peer has no port");
        };
        match ours.has_ethernet & theirs.has_ethernet | ours.has_infiniband & theirs.has_infiniband
        {
            0 => Reaches::No("verbs is off: no two ports are of one kind"),
            _ => Reaches::Yes,
        }
    }

    fn connect(&mut self, peer: PeerId, contact: Contact) -> Result<()> {
        let identity = contact.address.identity;
        let is_gone = contact.is_gone.expect("a wire-up has an auxiliary connection");
        self.begin(peer, Remote { worker: identity.id, name: identity.name(), is_gone });
        Ok(())
    }

    fn describe(&self, peer: PeerId) -> Option<Description> {
        let connection = self.connection(peer).filter(|it| it.stage != Stage::WiringUp)?;
        let describe = |rail: &Rail| {
            let place = &self.adapters[rail.adapter].place;
            format!("{}, GID {}", place.port, place.gid.index)
        };
        let ports: Vec<_> = connection.rails.iter().map(describe).collect();
        Some(Description { name: DRIVER.name, details: ports.join("; ") })
    }

    fn disconnect(&mut self, peer: PeerId, cause: Error, sink: &mut dyn Sink) {
        self.end(peer, cause, sink);
    }

    fn activity(&self) -> Activity {
        let needs_polls = self.up | self.wiring_up.len() | self.failures.len() != 0;
        Activity { needs_polls, ..Activity::default() }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        let mut worked = self.activity().needs_polls && self.poll_adapters(sink);
        while let Some((peer, cause)) = self.failures.pop_first() {
            self.end(peer, cause, sink);
            worked = true;
        }
        worked
    }

    fn tick(&mut self, _events: &[u64], _sink: &mut dyn Sink) -> bool {
        self.cache.tick();
        self.wiring_up.clone().into_iter().for_each(|index| self.conclude(index));
        false
    }

    fn arm(&mut self, _is_blocked: bool) -> Result<()> {
        let mut armed = self.adapters.iter().map(|adapter| adapter.hca.arm());
        armed.try_for_each(|armed| armed.map_err(|errno| refused("arm a completion queue", errno)))
    }

    fn longest_sleep(&self) -> u64 {
        if self.wiring_up.is_empty() { u64::MAX } else { 100 * MILLISECOND }
    }

    fn is_drained(&mut self, only: Option<PeerId>) -> bool {
        let wanted = only.map_or(0..self.connections.len(), |it| it.index()..it.index() + 1);
        // Each is asked, so that each has a completion coming.
        wanted.filter(|&index| !self.is_acknowledged(index)).count() == 0
    }

    fn close(&mut self) {
        let (began, mut wait) = (clock::now(), Wait::default());
        // A peer that is closing too waits for this side's receives, so its frames are dropped.
        while let Some(posted) = self.unacknowledged(began) {
            if !self.take_completions(&mut |_, _, _| Verdict::Continue) {
                wait.pause(&*posted);
            }
        }
        let rails = self.connections.drain(..).flatten().flat_map(|connection| connection.rails);
        rails.for_each(|rail| rail.destroy(&mut self.adapters));
        (self.up, self.wiring_up, self.backlogged) = Default::default();
        (self.failures, self.wireup_events) = Default::default();
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory<Area>> {
        Some(self)
    }

    fn wireup(&mut self) -> Option<&mut dyn Wireup> {
        Some(self)
    }
}
