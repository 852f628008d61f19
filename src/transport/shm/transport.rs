//! Shared memory behind the transport traits.

use super::{Shm, cma, knem, obstacle, ring};
use crate::base::{Blocks, Error, PeerId, RawSpan, Result};
use crate::memory::{Area, Buffer, Copied, Data};
use crate::sys::host;
use crate::transport::{Activity, Contact, Costs, Description, Direction, Facts, Fill, Frames};
use crate::transport::{Local, Options, Reach, Reaches, RemoteAddress, RemoteMemory};
use crate::transport::{SharedMemory, Sharing, Sink, Transport, TransportInfo};
use crate::wire::address::Address;
use crate::wire::entries::{ShmEntry, TcpEntry};
use crate::wire::frame::Head;
use crate::wire::rkey::Rkey;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

const COSTS: Costs =
    Costs { frame: ring::LONGEST_PAYLOAD, eager: 256 << 10, shares_memory: true, has_rkeys: false };

/// The rows of `tagwire info` for this transport and its ways of copying.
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

impl Frames for Shm {
    fn send(&mut self, peer: PeerId, length: usize, fill: Fill) -> bool {
        Shm::send(self, peer, length, fill)
    }

    fn stream(&mut self, peer: PeerId, most: usize, fill: Fill) -> usize {
        Shm::stream(self, peer, most, fill)
    }

    fn stream_in_place(
        &mut self,
        peer: PeerId,
        head: Head,
        bytes: RawSpan,
        piece: usize,
    ) -> Option<usize> {
        Some(Shm::stream_in_place(self, peer, head, bytes.split(piece).0))
    }

    fn has_room(&mut self, peer: PeerId, length: usize) -> bool {
        Shm::has_room(self, peer, length)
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
        self.open(peer, contact.address, contact.alias.unwrap_or_default())
    }

    fn describe(&self, peer: PeerId) -> Option<Description> {
        self.link(peer).map(|link| self.knem.path(link))
    }

    fn disconnect(&mut self, peer: PeerId, cause: Error, _sink: &mut dyn Sink) {
        self.cut(peer, cause);
    }

    fn activity(&self) -> Activity {
        Activity { needs_polls: true, ..Activity::default() }
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        Shm::poll(self, sink)
    }

    fn tick(&mut self, events: &[u64], sink: &mut dyn Sink) -> bool {
        Shm::tick(self, events, sink)
    }

    fn arm(&mut self, is_blocked: bool) -> Result<()> {
        Shm::arm(self, is_blocked)
    }

    fn longest_sleep(&self) -> u64 {
        Shm::longest_sleep(self)
    }

    fn close(&mut self) {
        Shm::close(self);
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
        Shm::send(self, peer, length, fill)
    }

    #[inline(always)]
    fn send_long(&mut self, peer: PeerId, head: Head, bytes: RawSpan) -> bool {
        Shm::send_long(self, peer, head, bytes)
    }

    #[inline(always)]
    fn poll_inline(&mut self, sink: &mut impl Sink) -> bool {
        Shm::poll(self, sink)
    }

    #[inline(always)]
    fn take_next<T>(
        &mut self,
        peer: PeerId,
        length: usize,
        spins: u32,
        take: impl FnOnce(Head, RawSpan) -> Option<T>,
    ) -> Option<T> {
        Shm::take_next(self, peer, length, spins, take)
    }

    fn is_polled(&self, peer: PeerId) -> bool {
        self.link(peer).is_some_and(|link| link.inbound.is_some())
    }

    fn is_busy(&self) -> bool {
        Shm::is_busy(self)
    }

    #[inline(always)]
    fn is_running(&self, peer: PeerId) -> Option<bool> {
        Shm::is_running(self, peer)
    }
}

impl SharedMemory<Area> for Shm {
    fn reach(&self, peer: PeerId) -> Reach {
        Shm::reach(self, peer)
    }

    fn claims(&self, peer: PeerId, direction: Direction) -> &[AtomicU64] {
        Shm::claims(self, peer, direction)
    }

    fn copy(
        &mut self,
        peer: PeerId,
        direction: Direction,
        buffer: &mut dyn Buffer,
        range: Range<usize>,
        remote: RemoteAddress,
    ) -> Copied {
        Shm::copy(self, peer, direction, buffer, range, remote)
    }

    fn share(&mut self, peer: PeerId, ticket: u64, area: &Area) -> Sharing {
        self.lend(peer, ticket, area)
    }

    fn map(&mut self, peer: PeerId, ticket: u64, length: usize) -> Option<Area> {
        self.borrow(peer, ticket, length)
    }

    fn import(&mut self, peer: PeerId, into: &mut Data, rkey: &Rkey, blocks: &[Blocks]) -> bool {
        Shm::import(self, peer, into, rkey, blocks).is_some()
    }

    fn is_intact(&self, peer: PeerId) -> bool {
        Shm::is_intact(self, peer)
    }
}
