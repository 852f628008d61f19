//! Segments that local peers map: how one gets to a peer, and those of groups.

use super::link::Route;
use super::state::{ReceivedSegment, Shm};
use super::wireup::is_in_folder;
use crate::base::{Error, ErrorKind, PeerId, Result, Slice};
use crate::memory::arena::{self, Allocation};
use crate::sys::mapping::{self, Mapping};
use crate::sys::process::{self, Pid};
use crate::sys::{numa, refused, shortage};
use crate::transport::{Segment, SegmentOffer};
use crate::wire::address::Address;
use crate::wire::entries::ShmEntry;
use crate::wire::group::Locality;
use crate::wire::hello::{SegmentKey, SegmentPacket};
use rustix::io::Errno;
use siphasher::sip::SipHasher13;
use std::hash::Hasher;
use std::ops::Range;
use std::sync::OnceLock;
use zerocopy::IntoBytes;

pub struct GroupSegment {
    mapping: Mapping,
    /// Only its maker has it.
    allocation: Option<Allocation>,
}

impl GroupSegment {
    pub(super) fn create(length: usize) -> Result<Self> {
        let allocation = Allocation::new(length)?;
        allocation.file().commit(allocation.mapping.offset(), length)?;
        Ok(Self {
            mapping: allocation.mapping.clone(),
            allocation: Some(allocation.keeping_pages()),
        })
    }

    pub(super) fn allocation(&self) -> Option<&Allocation> {
        self.allocation.as_ref()
    }
}

impl From<Mapping> for GroupSegment {
    fn from(mapping: Mapping) -> Self {
        Self { mapping, allocation: None }
    }
}

impl Segment for GroupSegment {
    fn memory(&self) -> Slice {
        self.mapping.slice()
    }

    fn trim(&self, range: Range<usize>) {
        if !mapping::is_overcommit_off() {
            self.mapping.discard_part(range);
        }
    }

    fn discard(&self) {
        self.mapping.discard();
    }
}

/// Workers that have the same host here are sure to reach each other by shared memory.
pub(super) fn locality(own: &Address, is_enrolled: bool) -> Locality {
    // A process is bound before it starts, and its groups must not depend on which thread comes first.
    static HOME: OnceLock<[Option<u32>; 2]> = OnceLock::new();
    let [node, cache] = HOME
        .get_or_init(|| [numa::home_among_several(), numa::home_cache()])
        .map(|it| it.map_or(0, |it| it + 1).into());
    let host = own.entry::<ShmEntry>().filter(|_| own.place.host != [0; 16]).map_or(0, |entry| {
        let mut hasher = SipHasher13::new();
        hasher.write(&own.place.host);
        hasher.write(own.place.user.as_bytes());
        match entry.folder() {
            Some(folder) => hasher.write(folder.as_bytes()),
            None => hasher.write(own.place.network.as_bytes()),
        }
        hasher.finish() | 1
    });
    Locality { host: host.into(), node, cache, is_enrolled: is_enrolled.into() }
}

impl Shm {
    pub(super) fn offer(&mut self, peer: PeerId, allocation: Option<&Allocation>) -> SegmentOffer {
        let (Some(link), Some(allocation)) = (self.open_link(peer), allocation) else {
            return SegmentOffer::Unsupported;
        };
        let key = allocation.key();
        if link.writer.is_none() || link.reader.is_none() {
            return SegmentOffer::Retry;
        }
        // A process that has changed its user since it connected has shut its peers out of /proc.
        let can_open = link.details.received_by == Some(Route::Mailbox) && process::is_dumpable();
        if can_open || link.details.waker.is_none() {
            return SegmentOffer::Made(key);
        }
        let (receiver, is_in_folder) = (link.details.identity.id, is_in_folder(link));
        let packet = SegmentPacket { sender: self.own.identity.id, key };
        let offer = self.with_reserve(|this| {
            let sockets = this.sockets.as_mut().expect("a worker with local peers has sockets");
            let sent = sockets.dial(&receiver, is_in_folder).and_then(|(connection, _)| {
                sockets.send(connection, packet.as_bytes(), allocation.file(), &this.log)
            });
            match sent {
                Ok(()) => Ok(SegmentOffer::Made(key)),
                Err(Errno::AGAIN | Errno::INTR) => Ok(SegmentOffer::Retry),
                Err(errno) if shortage::lacks_resources(errno) => Err(refused("share")(errno)),
                Err(_) => Ok(SegmentOffer::Unsupported),
            }
        });
        offer.unwrap_or(SegmentOffer::Unsupported)
    }

    /// Maps a peer's segment from the file that came through the listener, or else through /proc.
    pub(super) fn find_segment(&mut self, peer: PeerId, key: &SegmentKey) -> Result<Mapping> {
        let missing = || Error::new(ErrorKind::StaleKey, "its segment is gone or out of reach");
        let details = &self.links.get(peer.index()).ok_or_else(missing)?.details;
        let sender = details.identity.id;
        let pid = if details.waker.is_some() { details.pid } else { std::process::id() as Pid };
        self.take_packets();
        let is_wanted = |it: &ReceivedSegment| it.packet.sender == sender && it.packet.key == *key;
        if let Some(found) = self.segments.iter().position(is_wanted) {
            return Ok(self.segments.remove(found).mapping);
        }
        self.with_reserve(|_| {
            let file = arena::open(pid, key)?.ok_or_else(missing)?;
            file.map(key.offset.get(), key.length.get() as usize)
        })
    }
}
