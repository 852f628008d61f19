//! The life of the transport and of its links, and its fast paths.
//!
//! A peer that leaves a link says so in the rings. Nothing tells of one that dies, since a link holds
//! no descriptor. So a worker asks the kernel about a few of its peers in each period, and sleeps no
//! longer than that while it has any.

use super::control::Attention;
use super::link::Link;
use super::mailbox::Mailbox;
use super::sockets::{PACKETS, Sockets, WAKEUPS};
use super::state::Shm;
use super::{cma, knem, ring};
use crate::base::{Error, ErrorKind, PeerId, RawSpan, Result};
use crate::memory::Area;
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::sys::log::Level;
use crate::sys::poller::Poller;
use crate::sys::{host, robust};
use crate::transport::{Activity, Contact, Costs, Description, Facts, Local, Options, Reaches};
use crate::transport::{RemoteMemory, Sink, Transport, TransportInfo};
use crate::wire::address::Address;
use crate::wire::entries::{ShmEntry, TcpEntry};
use crate::wire::frame::Head;
use std::time::Duration;

const LIVENESS_PERIOD: u64 = 100 * MILLISECOND;
/// Each period checks so many links, or as many more as it takes to check all within the longest time.
const FEWEST_CHECKS: usize = 8;
const LONGEST_UNCHECKED: u64 = 2 * SECOND;

const COSTS: Costs =
    Costs { frame: ring::LONGEST_PAYLOAD, eager: 256 << 10, shares_memory: true, has_rkeys: false };

/// Returns the rows of `tagwire info` for this transport and its ways of copying.
pub fn survey(options: &Options) -> Vec<TransportInfo> {
    let copying = |name, device: String, obstacle: &dyn Fn() -> Option<String>| {
        let mut row = TransportInfo::new(options, name, device, obstacle);
        if !options.single_copy {
            row.unusable = Some("TAGWIRE_SINGLE_COPY is off".into());
        }
        row
    };
    let no_cma = || cma::obstacle().or_else(|| cma::yama_obstacle(options.names_ptracer));
    vec![
        TransportInfo::new(options, "self", "this process", || None),
        TransportInfo::new(options, "shm", format!("memory of {}", host::name()), obstacle),
        copying("cma", format!("processes of {}", host::name()), &no_cma),
        copying("knem", crate::sys::knem::PATH.into(), &knem::obstacle),
    ]
}

/// Says why this process cannot use shared memory, if it cannot.
fn obstacle() -> Option<String> {
    let open = || {
        let id = host::random()?;
        Mailbox::create(&id)?;
        Sockets::open(id, None, Poller::new()?)
    };
    open().err().map(|error| error.to_string())
}

impl Shm {
    fn check_liveness(&mut self, now: u64) {
        let (elapsed, count) = (now - self.liveness.checked_at, self.links.count());
        if elapsed < LIVENESS_PERIOD {
            return;
        }
        self.liveness.checked_at = now;
        self.abandoned.retain(|rings| !rings.try_free(&self.mailbox));
        let share = (count as u64 * elapsed.min(LONGEST_UNCHECKED)).div_ceil(LONGEST_UNCHECKED);
        for _ in 0..FEWEST_CHECKS.max(share as usize).min(count) {
            let next = self.links.next_index(self.liveness.next_index);
            let Some(index) = next.or_else(|| self.links.next_index(0)) else { return };
            self.liveness.next_index = index + 1;
            // Putting it back also finds a record whose wake-up the kernel had no room for.
            if let Some(mut link) = self.links.take(index) {
                link.check_liveness();
                self.links.put(link);
            }
        }
    }

    /// Delivers a link's last frames and reports it lost, unless the peer is still writing a buffer.
    fn end(&mut self, index: usize, sink: &mut dyn Sink) -> bool {
        let Some(link) = self.links.get_mut(index) else { return false };
        if !link.withdraw() {
            link.check_liveness();
            return false;
        }
        for _ in 0..link.reader.as_ref().map_or(0, |reader| reader.most_records()) {
            if link.is_ready() {
                link.drain(sink, 1);
            }
        }
        let mut link = self.links.remove(index).expect("it was just read");
        let (peer, id) = (link.peer, link.details.identity.id);
        let cause = link.ending.take().expect("the link is ending");
        let level = if cause.kind() == ErrorKind::Protocol { Level::Warn } else { Level::Info };
        self.log.line(level, &cause);
        sink.rename_path(peer, self.knem.path(&link).name);
        self.leave(*link);
        self.reclaim_blocks();
        if !self.segments.is_empty() && self.links.iter().all(|it| it.details.identity.id != id) {
            self.segments.retain(|segment| segment.packet.sender != id);
        }
        sink.lost(peer, cause);
        true
    }
}

impl Transport for Shm {
    fn facts(&self) -> Facts {
        Facts {
            name: "shm",
            costs: COSTS,
            latency: Duration::from_nanos(200),
            bandwidth: 12_000_000_000,
        }
    }

    fn reaches(&self, own: &Address, peer: &Address) -> Reaches {
        let Some(ours) = own.entry::<ShmEntry>() else {
            return Reaches::No("TAGWIRE_TRANSPORTS leaves out shm");
        };
        let Some(theirs) = peer.entry::<ShmEntry>() else {
            return Reaches::No("its TAGWIRE_TRANSPORTS leaves out shm");
        };
        // Zero is unknown, and differs from nothing.
        let differ = |ours: u128, theirs: u128| ours != theirs && ours != 0 && theirs != 0;
        let (here, there) = (&own.place, &peer.place);
        let has_other_way = own.entry::<TcpEntry>().and(peer.entry::<TcpEntry>()).is_some();
        let shares_folder = ours.folder().is_some() && ours.folder() == theirs.folder();
        if differ(u128::from_be_bytes(here.host), u128::from_be_bytes(there.host)) {
            Reaches::No("it is on another host")
        } else if differ(here.network.get().into(), there.network.get().into()) && !shares_folder {
            Reaches::No(
                "it is in another network namespace, and the two share no TAGWIRE_SOCKET_DIR",
            )
        } else if has_other_way && (here.host == [0; 16] || there.host == [0; 16]) {
            Reaches::No("/proc does not tell whether it is on this host")
        } else if has_other_way && here.user != there.user {
            // In nested user namespaces the numbers may differ for one user, so shm is worth a try.
            Reaches::No("it is another user's")
        } else {
            Reaches::Yes
        }
    }

    fn connect(&mut self, peer: PeerId, contact: Contact) -> Result<()> {
        if self.links.get(peer.index()).is_some() {
            return Ok(());
        }
        self.open(peer, contact.address, contact.alias.unwrap_or_default())
    }

    fn describe(&self, peer: PeerId) -> Option<Description> {
        self.links.get(peer.index()).map(|link| self.knem.path(link))
    }

    /// The link ends in the next tick, and nothing more of it is read.
    fn disconnect(&mut self, peer: PeerId, cause: Error, _sink: &mut dyn Sink) {
        if let Some(link) = self.links.get_mut(peer.index()).filter(|link| link.ending.is_none()) {
            link.rejected = true;
            link.ending = Some(cause);
            self.links.has_endings = true;
        }
    }

    fn activity(&self) -> Activity {
        Activity { needs_polls: true, ..Activity::default() }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        self.links.poll(sink)
    }

    fn tick(&mut self, events: &[u64], sink: &mut dyn Sink) -> bool {
        let now = clock::now();
        let is_retry = self.stall.take_due(now);
        let is_woken = is_retry || events.contains(&WAKEUPS);
        if is_woken && self.sockets.as_ref().is_some_and(Sockets::take_wakeups) {
            self.stall.retry_later();
        }
        let mut worked = !events.is_empty();
        let attention = self.links.control.take_attention();
        let looks_at_all = is_retry || attention.contains(Attention::LINKS);
        if looks_at_all || is_woken {
            for index in self.links.indices_where(|link| looks_at_all || !link.is_settled) {
                worked |= self.advance(index);
            }
        }
        self.check_liveness(now);
        let mut ending = Vec::new();
        if self.links.has_endings {
            ending = self.links.indices_where(|link| link.ending.is_some());
        }
        // A peer that has ended may have left its hello and its last frames with this worker.
        let mut has_all_hellos = true;
        if is_woken || attention.contains(Attention::MAILBOX) || !ending.is_empty() {
            has_all_hellos &= self.take_posted();
        }
        if is_retry || events.contains(&PACKETS) || !ending.is_empty() {
            has_all_hellos &= self.take_packets();
        }
        worked |= self.admit_arrivals(sink);
        if is_retry {
            self.escalate();
        }
        for index in ending {
            let is_known = |link: &Link| link.reader.is_some() || link.rejected;
            if has_all_hellos || self.links.get(index).is_some_and(is_known) {
                worked |= self.end(index, sink);
            }
        }
        if self.links.has_endings {
            let has_endings = self.links.iter().any(|link| link.ending.is_some());
            self.links.has_endings = has_endings;
        }
        self.links.sweep(now);
        worked
    }

    fn arm(&mut self, is_blocked: bool) -> Result<()> {
        self.stall.complain()?;
        self.links.arm(is_blocked);
        Ok(())
    }

    fn longest_sleep(&self) -> u64 {
        let has_work = self.links.has_endings || !self.arrivals.is_empty();
        if has_work || self.stall.is_stalled() || self.links.is_busy() {
            MILLISECOND
        } else if self.links.iter().any(|link| link.details.waker.is_some())
            || !self.abandoned.is_empty()
        {
            LIVENESS_PERIOD
        } else if self.sockets.is_some() {
            // A first peer's wake-up is lost if that peer dies just then, or has no room to send it.
            LONGEST_UNCHECKED
        } else {
            3600 * SECOND
        }
    }

    /// A peer that is stopped in the middle of a copy holds this up.
    fn close(&mut self) {
        self.knem.close();
        // No peer can start a copy while this side waits for another's.
        self.links.iter().for_each(|link| _ = link.withdraw());
        for index in self.links.indices_where(|_| true) {
            let Some(mut link) = self.links.remove(index) else { continue };
            link.await_copy();
            link.leave();
        }
        self.abandoned.clear();
        self.sockets = None;
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory<Area>> {
        Some(self)
    }
}

impl Local<Area> for Shm {
    #[inline(always)]
    fn try_send(
        &mut self,
        peer: PeerId,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool {
        self.write_frame(peer, length, fill)
    }

    #[inline(never)]
    fn send_long(&mut self, peer: PeerId, head: Head, bytes: RawSpan) -> bool {
        self.write_frame(peer, bytes.len(), ring::Ready(head, bytes))
    }

    #[inline(always)]
    fn poll_inline(&mut self, sink: &mut impl Sink) -> bool {
        self.links.poll(sink)
    }

    #[inline(always)]
    fn take_next<T>(
        &mut self,
        peer: PeerId,
        length: usize,
        spins: u32,
        take: impl FnOnce(Head, RawSpan) -> Option<T>,
    ) -> Option<T> {
        self.links.take_next(peer, length, spins, take)
    }

    fn is_polled(&self, peer: PeerId) -> bool {
        self.links.get(peer.index()).is_some_and(|link| link.reader.is_some())
    }

    #[inline(always)]
    fn is_silent(&self) -> bool {
        self.links.is_silent()
    }

    fn is_busy(&self) -> bool {
        self.links.is_busy()
    }

    fn check_peer(&mut self, peer: PeerId) {
        if let Some(link) = self.links.get_mut(peer.index()).filter(|link| link.peer == peer) {
            link.check_liveness();
            self.links.has_endings |= link.ending.is_some();
        }
    }

    #[inline(always)]
    fn is_running(&self, peer: PeerId) -> Option<bool> {
        let link = self.links.get(peer.index()).filter(|link| link.peer == peer)?;
        robust::is_running(link.control.as_ref()?.owner_word())
    }
}
