//! A worker's one file of shared memory: its control segment, and then a slot for each ring.
//!
//! A peer that can open the file allocates its outbound ring there, and posts that with its hello.
//! That needs no help from the owner and no socket, and what the peer writes outlives the peer. The
//! posted rings form a lock-free stack, which the owner takes whole. No slot is used twice, so a peer
//! that was cut off cannot reach a later link's ring by mistake.

use super::control::{CONTROL_BYTES, ControlSegment};
use super::ring::{Header, OVERHEAD, Writer};
use crate::base::Result;
use crate::memory::segment::damaged;
use crate::sys::mapping::{Mapping, SharedFile, whole_pages};
use crate::sys::{numa, process};
use crate::wire::address::WorkerId;
use crate::wire::entries::FileAddress;
use rustix::fd::{AsFd, AsRawFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub const LARGEST_RING: usize = 64 << 10;
const SLOT_BYTES: usize = LARGEST_RING + OVERHEAD;

fn file_name(owner: &WorkerId) -> String {
    format!("tagwire-rings-{:032x}", u128::from_be_bytes(*owner))
}

/// A worker keeps its own, and has a peer's only while it connects.
pub struct Mailbox {
    pub file: SharedFile,
    pub control: ControlSegment,
    /// The offset of the next ring that the owner has taken off the stack and not yet mapped, or zero.
    taken: u64,
}

impl Mailbox {
    pub fn create(owner: &WorkerId) -> Result<Self> {
        let file = SharedFile::create(&file_name(owner), CONTROL_BYTES)?;
        file.commit(0, CONTROL_BYTES)?;
        let control = ControlSegment::new(file.map(0, CONTROL_BYTES)?);
        Ok(Self { file, control, taken: 0 })
    }

    /// Returns where peers find this worker's own mailbox.
    pub fn address(&self) -> FileAddress {
        FileAddress {
            pid_namespace: process::pid_namespace().into(),
            pid: std::process::id().into(),
            descriptor: (self.file.as_fd().as_raw_fd() as u32).into(),
        }
    }

    /// Opens a peer's mailbox, unless /proc does not lead there. Success proves its process id.
    pub fn open(own: &FileAddress, peer: &FileAddress, owner: &WorkerId) -> Result<Option<Self>> {
        if own.pid_namespace == 0 || own.pid_namespace != peer.pid_namespace {
            return Ok(None);
        }
        let file = SharedFile::open(peer.pid.get() as _, peer.descriptor.get(), &file_name(owner))?;
        file.map(Self::adopt).transpose()
    }

    pub fn adopt(file: SharedFile) -> Result<Self> {
        let control = ControlSegment::adopt(file.map(0, CONTROL_BYTES)?)?;
        Ok(Self { file, control, taken: 0 })
    }

    /// Lays out a ring, on its reader's NUMA node if the kernel will put it there. It returns `None`
    /// where the file is full, as only a low `ulimit -f` lets it be.
    pub fn allocate_ring(&self, capacity: usize, node: Option<u32>) -> Result<Option<Writer>> {
        let slot = self.control.mailbox().rings.fetch_add(1, Relaxed);
        let offset =
            slot.saturating_mul(whole_pages(SLOT_BYTES)).saturating_add(whole_pages(CONTROL_BYTES));
        if !self.file.holds(offset, SLOT_BYTES) {
            return Ok(None);
        }
        let mapping = self.map_ring(offset)?;
        if let Some(node) = node {
            numa::prefer(&mapping, node);
        }
        self.file.commit(offset, capacity + OVERHEAD)?;
        Writer::new(mapping, capacity).map(Some)
    }

    pub fn map_ring(&self, offset: u64) -> Result<Mapping> {
        if offset < CONTROL_BYTES as u64 {
            return Err(damaged());
        }
        self.file.map(offset, SLOT_BYTES)
    }

    /// Leaves one of this file's rings for its owner, whose attention the caller must then request.
    pub fn post(&self, ring: &Writer) {
        let handshake = &ring.header().handshake;
        // The release pairs with the swap in `take`, and publishes the ring and its hello.
        let _ = self.control.mailbox().head.fetch_update(Release, Relaxed, |head| {
            handshake.next.store(head, Relaxed);
            Some(ring.mapping().offset())
        });
    }

    /// Maps the next ring that was posted to this worker. One that fails for want of memory stays.
    pub fn take(&mut self) -> Result<Option<Mapping>> {
        let is_ring =
            |offset| offset >= CONTROL_BYTES as u64 && self.file.holds(offset, SLOT_BYTES);
        if !is_ring(self.taken) {
            self.taken = self.control.mailbox().head.swap(0, Acquire);
        }
        if !is_ring(self.taken) {
            return Ok(None);
        }
        let mapping = self.map_ring(self.taken)?;
        // Clearing the word ends any loop that a faulty peer has made.
        self.taken = Header::of(&mapping).handshake.next.swap(0, Relaxed);
        Ok(Some(mapping))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::shm::ring::Reader;
    use std::collections::BTreeSet;

    #[test]
    fn rings_that_are_posted_at_once_are_each_taken_once() {
        let id = crate::sys::host::random().unwrap();
        let mut own = Mailbox::create(&id).unwrap();
        let address = own.address();
        assert!(Mailbox::open(&address, &address, &[0; 16]).unwrap().is_none());
        let post_some = move || {
            let peer = Mailbox::open(&address, &address, &id).unwrap().unwrap();
            let post = |_| {
                let ring = peer.allocate_ring(LARGEST_RING, None).unwrap().unwrap();
                peer.post(&ring);
                ring.position()
            };
            (0..100).map(post).collect::<Vec<_>>()
        };
        let peers = [(); 3].map(|()| std::thread::spawn(post_some));
        let (mut taken, mut is_last_look) = (BTreeSet::new(), false);
        while !is_last_look {
            is_last_look = peers.iter().all(|peer| peer.is_finished());
            while let Some(ring) = own.take().unwrap() {
                assert!(taken.insert(Reader::adopt(ring).unwrap().position()));
            }
            std::thread::yield_now();
        }
        assert_eq!(taken, peers.into_iter().flat_map(|peer| peer.join().unwrap()).collect());
    }
}
