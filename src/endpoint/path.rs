//! The way to one peer, whichever transport it has.

use super::state::{Endpoint, LOCAL, TransportIndex};
use super::transports::{Platform, Transports};
use crate::base::{Blocks, PeerId, RawSpan, Rights};
use crate::transport::{Costs, Frames, LONG_FRAME, Local, PostStatus, Registration, RemoteMemory};
use crate::transport::{RemoteOp, SharedMemory, Transport};
use crate::wire::frame::Head;
use crate::wire::rkey::Rkey;

/// One peer's transport. Its methods are those of [`Frames`] and [`RemoteMemory`]. Each declines until the peer's path is
/// decided, and once the peer is lost.
pub struct Path<'a, P: Platform> {
    pub transports: &'a mut Transports<P>,
    endpoint: &'a mut Endpoint,
    peer: PeerId,
}

impl<P: Platform> Transports<P> {
    /// Gives the way to a peer, whose row has this endpoint.
    #[inline(always)]
    pub fn path<'a>(&'a mut self, peer: PeerId, endpoint: &'a mut Endpoint) -> Path<'a, P> {
        Path { transports: self, endpoint, peer }
    }
}

impl<P: Platform> Path<'_, P> {
    #[inline(always)]
    pub fn peer(&self) -> PeerId {
        self.peer
    }

    #[inline(always)]
    pub fn costs(&self) -> Costs {
        self.endpoint.costs
    }

    #[inline(always)]
    fn is_local(&self) -> bool {
        self.endpoint.path == Some(LOCAL)
    }

    /// The peer's transport, which is about to be given work.
    fn transport(&mut self) -> Option<&mut dyn Transport<P::Region>> {
        let index = self.endpoint.path?;
        self.transports.others_need_polls |= index != LOCAL;
        Some(self.transports.get_mut(index))
    }

    #[inline(always)]
    pub fn send(&mut self, length: usize, fill: impl FnOnce(&mut [u8]) -> Option<Head>) -> bool {
        if self.is_local() {
            return self.transports.local.try_send(self.peer, length, fill);
        }
        let (peer, mut fill) = (self.peer, Some(fill));
        let fill = &mut |payload: &mut [u8]| fill.take()?(payload);
        self.transport().is_some_and(|it| it.send(peer, length, fill))
    }

    /// Like `send`, for a payload that is ready.
    #[inline(always)]
    pub fn send_bytes(&mut self, head: Head, bytes: RawSpan) -> bool {
        self.send(bytes.len(), |payload| {
            bytes.copy_to(payload);
            Some(head)
        })
    }

    /// Like `send_bytes`, and not inlined. A long payload is copied in the transport's own way.
    #[inline(never)]
    pub fn send_long(&mut self, head: Head, bytes: RawSpan) -> bool {
        match self.is_local() && bytes.len() >= LONG_FRAME {
            true => self.transports.local.send_long(self.peer, head, bytes),
            false => self.send_bytes(head, bytes),
        }
    }

    pub fn stream(&mut self, most: usize, fill: impl FnOnce(&mut [u8]) -> Head) -> usize {
        let (peer, mut fill) = (self.peer, Some(fill));
        let fill = &mut |payload: &mut [u8]| fill.take().map(|fill| fill(payload));
        self.transport().map_or(0, |it| it.stream(peer, most, fill))
    }

    pub fn stream_in_place(&mut self, head: Head, bytes: RawSpan, piece: usize) -> Option<usize> {
        let peer = self.peer;
        self.transport()?.stream_in_place(peer, head, bytes, piece)
    }

    pub fn has_room(&mut self, length: usize) -> bool {
        let peer = self.peer;
        self.transport().is_some_and(|it| Frames::has_room(it, peer, length))
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory<P::Region>> {
        self.transport()?.remote_memory()
    }

    pub fn register_buffer(&mut self, buffer: &P::Buffer) -> Option<(Rkey, Registration)> {
        let peer = self.peer;
        self.remote_memory()?.register_buffer(peer, buffer)
    }

    /// If the peer takes the rkeys of regions, gives a number that is equal for all peers that take the
    /// same ones. A region is registered once for each such number.
    pub fn rkey_domain(&mut self) -> Option<TransportIndex> {
        let peer = self.peer;
        self.remote_memory()?.takes_region_rkeys(peer).then_some(self.endpoint.path?)
    }

    pub fn register_region(
        &mut self,
        region: &P::Region,
        rights: Rights,
    ) -> Option<(Rkey, Registration)> {
        self.remote_memory()?.register_region(region, rights)
    }

    pub fn post(
        &mut self,
        op: RemoteOp,
        buffer: Option<&mut P::Buffer>,
        rkey: &Rkey,
        blocks: &[Blocks],
    ) -> PostStatus {
        let peer = self.peer;
        match self.remote_memory() {
            Some(memory) => memory.post(peer, op, buffer, rkey, blocks),
            None => PostStatus::Unsupported,
        }
    }

    /// Whether the peer still stands by the buffers that it has registered. Over a network, a read
    /// of one that it has withdrawn fails instead.
    pub fn is_intact(&self) -> bool {
        !self.is_local() || self.transports.local.is_intact(self.peer)
    }
}
