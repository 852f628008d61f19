//! The ways to a local peer's memory: mapped segments, CMA, KNEM and CUDA IPC.

use super::cma;
use super::handshake::RegionOffer;
use super::link::{Access, Link};
use super::segments::{self, GroupSegment};
use super::state::Shm;
use crate::base::{Blocks, Error, ErrorKind, PeerId, Result, Rights};
use crate::memory::cuda::Importer;
use crate::memory::{Area, Buffer, Copied, Data, Refused, Region};
use crate::sys::barrier::{self, Scope};
use crate::sys::log::Level;
use crate::sys::process::Pid;
use crate::sys::robust::RobustFutex;
use crate::transport::{Direction, PostStatus, Reach, Registration, RemoteAddress};
use crate::transport::{RemoteCompletion, RemoteMemory, RemoteOp};
use crate::transport::{SegmentOffer, SharedMemory, Sharing};
use crate::wire::address::Address;
use crate::wire::group::Locality;
use crate::wire::hello::SegmentKey;
use crate::wire::rkey::Rkey;
use rustix::io::Errno;
use std::ops::Range;
use std::sync::atomic::AtomicU64;

/// A GPU's driver cannot open its own process's handles, and has no need to.
fn is_in_this_process(link: &Link) -> bool {
    matches!(link.details.access, Access::Own) || link.details.pid == std::process::id() as Pid
}

impl Shm {
    #[inline(always)]
    pub(super) fn open_link(&self, peer: PeerId) -> Option<&Link> {
        self.links.get(peer.index()).filter(|link| link.ending.is_none())
    }

    /// Returns once the copies that peers are making now have ended. A stopped peer holds this up.
    pub fn await_copies(&mut self) {
        self.links.iter().for_each(Link::announce_withdrawal);
        self.links.iter_mut().for_each(Link::await_copy);
        let has_endings = self.links.iter().any(|link| link.ending.is_some());
        self.links.has_endings = has_endings;
    }

    fn map_area(&mut self, peer: PeerId, key: &SegmentKey) -> Result<Area> {
        let area = Area::adopt(self.find_segment(peer, key)?)?;
        Ok(match self.links.get(peer.index()).and_then(|link| link.control.as_ref()) {
            Some(it) => area.owned_by(RobustFutex::new(it.mapping(), it.owner_word())),
            None => area,
        })
    }
}

impl SharedMemory<Area> for Shm {
    type Segment = GroupSegment;

    fn reach(&self, peer: PeerId) -> Reach {
        match self.open_link(peer).map(|link| &link.details.access) {
            Some(Access::Own) => Reach::Own,
            Some(Access::Proven) => Reach::Shared,
            _ => Reach::None,
        }
    }

    fn claims(&self, peer: PeerId, direction: Direction) -> &[AtomicU64] {
        let header = self.links.get(peer.index()).and_then(|link| match direction {
            Direction::Inbound => link.reader.as_ref().map(|reader| reader.header()),
            Direction::Outbound => link.writer.as_ref().map(|writer| writer.header()),
        });
        header.map_or(&[], |header| &header.claims)
    }

    fn copy(
        &mut self,
        peer: PeerId,
        direction: Direction,
        buffer: &mut dyn Buffer,
        range: Range<usize>,
        remote: RemoteAddress,
    ) -> Copied {
        let link = self.links.get_mut(peer.index()).ok_or(Refused)?;
        let local = match direction {
            Direction::Inbound => buffer.window(range.clone()).map(|it| it.as_mut_ptr() as u64),
            Direction::Outbound => buffer.view(range.clone()).map(|it| it.as_ptr() as u64),
        };
        let local = local.ok_or(Refused)?;
        let copied = match link.details.access {
            Access::Own if direction == Direction::Inbound => {
                // SAFETY: only this worker writes its own ring, so the RTS names the buffer of a
                // pending send, and the range is within both.
                unsafe { std::ptr::copy(remote.address as *const u8, local as _, range.len()) };
                Ok(())
            }
            // SAFETY: `local` is the range's place in the buffer, and is a window if it is written.
            Access::Proven => unsafe { link.copy(direction, local, remote, range.len()) },
            _ => return Err(Refused),
        };
        match copied {
            Ok(()) => return Ok(()),
            // Memory that cannot be pinned, or a region that is gone, says nothing about the next.
            Err(Errno::FAULT | Errno::NOMEM | Errno::AGAIN) => {}
            Err(Errno::SRCH) if remote.generation.is_some() => {}
            Err(errno) => {
                link.details.access = Access::Denied(cma::explain(errno));
                self.knem.announce(link.writer.as_ref(), &link.details.access);
                let path = self.knem.path(link);
                self.log.line(Level::Warn, format_args!("path to {} is now {path}", link.name()));
            }
        }
        Err(Refused)
    }

    fn locality(&self, own: &Address) -> Locality {
        segments::locality(own, self.links.is_enrolled)
    }

    fn create_segment(&mut self, length: usize) -> Result<GroupSegment> {
        self.with_reserve(|_| GroupSegment::create(length))
    }

    fn offer_segment(&mut self, peer: PeerId, segment: &GroupSegment) -> SegmentOffer {
        self.offer(peer, segment.allocation())
    }

    fn map_segment(&mut self, peer: PeerId, key: &SegmentKey) -> Result<GroupSegment> {
        self.find_segment(peer, key).map(GroupSegment::from)
    }

    fn fence_peers(&self) {
        barrier::fence(Scope::AllProcesses);
    }

    fn share(&mut self, peer: PeerId, ticket: u64, area: &Area) -> Sharing {
        let key = match self.offer(peer, area.allocation()) {
            SegmentOffer::Made(key) => key,
            SegmentOffer::Retry => return Sharing::Retry,
            SegmentOffer::Unsupported => return Sharing::Unsupported,
        };
        let writer = self.open_link(peer).and_then(|link| link.writer.as_ref());
        let handshake = &writer.expect("the offer was made").header().handshake;
        handshake.region.store(&RegionOffer { ticket: ticket.into(), key });
        Sharing::Shared
    }

    fn map(&mut self, peer: PeerId, ticket: u64, length: usize) -> Option<Area> {
        let link = self.links.get(peer.index())?;
        let (name, offer) = (link.name(), link.reader.as_ref()?.header().handshake.region.load());
        let error = match self.map_area(peer, &offer.key) {
            Ok(area) if offer.ticket == ticket && area.length() == length => return Some(area),
            Ok(_) => Error::new(ErrorKind::Protocol, "it offered other memory"),
            Err(error) => error,
        };
        self.log.line(Level::Warn, format_args!("a region of {name} is not mapped: {error}"));
        None
    }

    fn import(&mut self, peer: PeerId, into: &mut Data, rkey: &Rkey, blocks: &[Blocks]) -> bool {
        let (Some(link), Some(into)) = (self.links.get_mut(peer.index()), into.on_device_mut())
        else {
            return false;
        };
        let pid = matches!(link.details.access, Access::Proven).then_some(link.details.pid);
        let exporter = (!is_in_this_process(link)).then_some((&mut link.details.exporter, pid));
        into.import(rkey, exporter, blocks).unwrap_or_else(|error| {
            let name = link.name();
            self.log.line(Level::Warn, format_args!("device data of {name} is staged: {error}"));
            false
        })
    }

    fn is_intact(&self, peer: PeerId) -> bool {
        self.open_link(peer).is_some_and(Link::is_peer_open)
    }
}

impl RemoteMemory<Area> for Shm {
    fn register_buffer(&mut self, peer: PeerId, data: &Data) -> Option<(Rkey, Registration)> {
        if data.is_late() {
            let link = self.links.get(peer.index())?;
            let importer = match is_in_this_process(link) {
                true => Importer::ThisProcess,
                false => {
                    Importer::Peer { has_cma: !matches!(link.details.access, Access::Denied(_)) }
                }
            };
            return Some((data.on_device()?.export(importer)?, None));
        }
        self.knem.register_buffer(&self.links, peer, data)
    }

    fn takes_region_rkeys(&self, peer: PeerId) -> bool {
        self.knem.device_for(&self.links, peer).is_some()
    }

    fn register_region(&mut self, area: &Area, rights: Rights) -> Option<(Rkey, Registration)> {
        self.knem.register_region(&self.links, area, rights)
    }

    /// The operation has ended when this returns.
    fn post(
        &mut self,
        peer: PeerId,
        op: RemoteOp,
        data: Option<&mut Data>,
        rkey: &Rkey,
        blocks: &[Blocks],
    ) -> PostStatus {
        if data.and_then(|data| self.knem.copy(&self.links, peer, op, data, rkey, blocks)).is_none()
        {
            return PostStatus::Unsupported;
        }
        let completion = RemoteCompletion::default();
        completion.end(Ok(()));
        PostStatus::Pending(completion)
    }
}
