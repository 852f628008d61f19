//! Verbs behind the transport trait.

use super::adapter::{self, PORT_TOKEN};
use super::cache::RegistrationCache;
use super::delivery::{Posted, Remote};
use super::doubts::Doubts;
use super::frames::LONGEST_PAYLOAD;
use super::hca::refused;
use super::ports;
use super::state::{Connection, Rail, Stage, Verbs};
use crate::base::{Error, PeerId, PeerMap, Result};
use crate::memory::{Area, cuda};
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::sys::exit::{Delivery, Wait};
use crate::sys::locality::Locality;
use crate::sys::log::Level;
use crate::transport::{Activity, Contact, Costs, Description, Driver, Facts};
use crate::transport::{Reaches, RemoteMemory, Setup, Sink, Transport, Verdict, Wireup, Withdrawn};
use crate::wire::address::Address;
use crate::wire::verbs::VerbsEntry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

const COSTS: Costs =
    Costs { frame: LONGEST_PAYLOAD, eager: 64 << 10, shares_memory: false, has_rkeys: true };

pub const DRIVER: Driver =
    Driver { name: "verbs", open, survey: |options| ports::rows(options, adapter::probe) };

fn open(setup: Setup) -> Result<Option<Box<dyn Transport + Send>>> {
    let Setup { options, address, poller, log, .. } = setup;
    if !options.list.allows(DRIVER.name) {
        return Ok(None);
    }
    let is_named = !options.devices.wanted.is_empty();
    let mut surveys = ports::survey(options)?;
    let locality = || Locality::find((!options.rdma.ignores_gpus).then(cuda::current_bus_id));
    let chosen = options.rdma.chosen.as_deref();
    let inherited = chosen.and_then(OnceLock::get);
    surveys.retain(|it| inherited.is_none_or(|names| names.contains(&it.port.to_string())));
    let places = ports::choose(&surveys, is_named || inherited.is_some(), locality)?;
    chosen.map(|it| it.get_or_init(|| places.iter().map(|it| it.port.to_string()).collect()));
    if places.is_empty() {
        if let Some(ports::Survey { port, place: Err(why), .. }) = surveys.first() {
            let is_meant = is_named && options.list.allows("tcp");
            let level = if is_meant { Level::Info } else { Level::Warn };
            let text = format!("verbs is off: {port}: {why}");
            log.line(level, &text);
            if !is_meant {
                options.rdma.obstacle.get_or_init(|| text);
            }
        }
        return Ok(None);
    }
    let has = |is_ethernet| places.iter().any(|place| place.is_ethernet == is_ethernet).into();
    address.add(&VerbsEntry { has_infiniband: has(false), has_ethernet: has(true) });
    Ok(Some(Box::new(Verbs {
        connections: PeerMap::default(),
        up: 0,
        wiring_up: Vec::new(),
        backlogged: Vec::new(),
        owing: Vec::new(),
        histories: BTreeMap::new(),
        has_port_events: false,
        probes_due_at: None,
        has_one_way_in: surveys.iter().filter(|it| it.place.is_ok()).count() == 1,
        serial: 0,
        cache: RegistrationCache::new(options.rdma.uses_userfaultfd, log.clone()),
        adapters: Vec::new(),
        unopened: places,
        problem: None,
        wireup_events: VecDeque::new(),
        failures: BTreeMap::new(),
        options: options.rdma.clone(),
        poller,
        log,
    })))
}

impl Verbs {
    /// Delivers a peer's last frames, and reports it lost once no HCA touches memory on its behalf.
    fn end(&mut self, peer: PeerId, cause: Error, sink: &mut dyn Sink) {
        let Some(connection) = self.connections.get_mut(peer.index()) else {
            return;
        };
        self.up -= usize::from(connection.stage == Stage::Up);
        (connection.stage, connection.wireup) = (Stage::Broken, None);
        self.halt(peer, sink);
        self.forget(peer);
        self.histories.remove(&peer);
        sink.lost(peer, cause);
    }

    /// Whether a peer's HCA has acknowledged every frame. If not, a completion will come.
    fn is_acknowledged(&mut self, index: usize) -> bool {
        let Some(connection) = self.connections.get(index) else { return true };
        if connection.stage != Stage::Up {
            return connection.stage != Stage::Failed;
        }
        let Rail { adapter, frames: Some(frames), .. } = &connection.rails[0] else { return true };
        // An exit that takes the completions does the waiting too.
        if frames.is_idle() || self.adapters[*adapter].inbound.is_discarding() {
            return true;
        } else if frames.unsignalled > 0 {
            self.signal(index);
        }
        false
    }

    /// Finds frames that a closing worker must still wait for, if there are any.
    fn unacknowledged(&mut self, began: u64) -> Option<Arc<Posted>> {
        let (mut owed, mut next) = (None, 0);
        while let Some(index) = self.connections.next_index(next) {
            next = index + 1;
            if !self.is_acknowledged(index)
                && let Some(Connection { remote, posted: Some(posted), stage: Stage::Up, .. }) = self.connections.get(index)
                && !remote.is_gone()
                // A peer in this process may be waiting for this very thread.
                && (clock::now() - began < 2 * SECOND || !posted.is_within_process())
            {
                owed = Some(posted.clone());
            }
        }
        owed
    }

    /// Does the work of [`Wireup::drain`].
    pub(super) fn await_delivery(&mut self) -> Vec<(PeerId, Withdrawn)> {
        let (began, mut wait) = (clock::now(), Wait::default());
        // A peer that is closing too waits for this side's receives, so its frames are dropped.
        while let Some(posted) = self.unacknowledged(began) {
            if !self.take_completions(&mut |_, _, _| Verdict::Continue) {
                wait.pause(&*posted);
            }
        }
        let peers: Vec<_> = self.connections.iter().map(|connection| connection.peer).collect();
        peers.into_iter().filter_map(|peer| Some((peer, self.salvage(peer)?))).collect()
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
        let auxiliary = contact.auxiliary.expect("a wire-up has an auxiliary connection");
        self.begin(
            peer,
            Remote {
                worker: identity.id,
                name: identity.name(),
                auxiliary,
                is_alone: false.into(),
            },
        );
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
        let needs_polls =
            self.up | self.wiring_up.len() | self.failures.len() | self.wireup_events.len() != 0;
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

    fn tick(&mut self, events: &[u64], _sink: &mut dyn Sink) -> bool {
        self.cache.tick();
        self.wiring_up.clone().into_iter().for_each(|index| self.conclude(index));
        let has_events = std::mem::take(&mut self.has_port_events) || events.contains(&PORT_TOKEN);
        for history in self.histories.values_mut() {
            if !history.doubts.iter().any(Doubts::are_awaited) {
                history.doubts.clear();
            }
        }
        self.probe_lone_peers();
        self.watch_ports(has_events)
    }

    fn arm(&mut self, _is_blocked: bool) -> Result<()> {
        let mut armed = self.adapters.iter().map(|adapter| adapter.hca.arm());
        armed.try_for_each(|armed| armed.map_err(|errno| refused("arm a completion queue", errno)))
    }

    fn longest_sleep(&self) -> u64 {
        let is_timing = !self.wiring_up.is_empty()
            || self.probes_due_at.is_some()
            || self.adapters.iter().any(|it| it.down_since.is_some());
        if is_timing { 100 * MILLISECOND } else { u64::MAX }
    }

    fn is_drained(&mut self, only: Option<PeerId>) -> bool {
        if let Some(peer) = only {
            return self.is_acknowledged(peer.index());
        }
        // Each is asked, so that each has a completion coming.
        let (mut are_all, mut next) = (true, 0);
        while let Some(index) = self.connections.next_index(next) {
            are_all &= self.is_acknowledged(index);
            next = index + 1;
        }
        are_all
    }

    fn close(&mut self) {
        for connection in std::mem::take(&mut self.connections).iter_mut() {
            connection.rails.drain(..).for_each(|rail| rail.destroy(&mut self.adapters));
        }
        (self.up, self.wiring_up, self.backlogged) = Default::default();
        (self.failures, self.wireup_events, self.histories) = Default::default();
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory<Area>> {
        Some(self)
    }

    fn wireup(&mut self) -> Option<&mut dyn Wireup> {
        Some(self)
    }
}
