//! Memory that a worker exposes to its peers.

use super::worker::Worker;
use crate::api::raw::RegionId;
use crate::base::{Error, ErrorKind, Result, Rights};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};
use std::time::Duration;

/// Bytes that peers with a key put to, get from and update, at any time. It keeps its worker alive.
///
/// Dropping it makes its keys stale, and waits for a peer that is in the middle of a copy.
#[derive(Debug)]
pub struct Region {
    worker: Worker,
    id: RegionId,
    start: *mut u8,
    length: usize,
    /// The vector behind a registered region.
    bytes: Option<Vec<u8>>,
}

// SAFETY: the pointer belongs to no thread, and the region keeps its memory alive.
unsafe impl Send for Region {}
// SAFETY: the methods reach the memory only through atomics.
unsafe impl Sync for Region {}

/// A worker's first region starts a thread, which serves peers while the worker's own are away.
impl Worker {
    pub fn register(&self, mut bytes: Vec<u8>, rights: Rights) -> Result<Region> {
        let (start, length) = (bytes.as_mut_ptr(), bytes.len());
        // SAFETY: the region keeps the vector, whose bytes do not move with it, until it is destroyed.
        let id = unsafe { self.0.register(start, length, rights) }?;
        Ok(Region { worker: self.clone(), id, start, length, bytes: Some(bytes) })
    }

    /// Exposes zeroed memory, aligned to 4,096 bytes, that peers on this host reach by loads and stores.
    pub fn allocate(&self, length: usize, rights: Rights) -> Result<Region> {
        let (id, start) = self.0.allocate(length, rights)?;
        Ok(Region { worker: self.clone(), id, start: start.as_ptr(), length, bytes: None })
    }
}

impl Region {
    /// Returns the key that gives a peer some or all of the region's rights. It holds a secret.
    pub fn key(&self, rights: Rights) -> Result<Vec<u8>> {
        self.worker.0.key(self.id, rights)
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// Returns the memory, which peers and the helper thread may change at any time.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// Lends out some of the bytes while the worker's threads keep away. Those who have the memory
    /// mapped do not.
    fn with<R>(
        &self,
        offset: usize,
        length: usize,
        work: impl FnOnce(&[AtomicU8]) -> R,
    ) -> Result<R> {
        // SAFETY: the memory lasts as long as the region, and atomic cells let others write it.
        let cells = unsafe { std::slice::from_raw_parts(self.start.cast(), self.length) };
        let part = cells.get(offset..).and_then(|rest| rest.get(..length));
        let part = part.ok_or(ErrorKind::OutOfBounds)?;
        self.worker.0.with_regions_still(|| work(part))
    }

    /// Copies bytes out. Those that a peer is writing may be old or new.
    pub fn read(&self, offset: usize, length: usize) -> Result<Vec<u8>> {
        let bytes =
            self.with(offset, length, |cells| cells.iter().map(|it| it.load(Relaxed)).collect());
        fence(Acquire);
        bytes
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        fence(Release);
        self.with(offset, bytes.len(), |cells| {
            cells.iter().zip(bytes).for_each(|(cell, &byte)| cell.store(byte, Relaxed))
        })
    }

    /// Makes progress until the aligned word at `offset` is as wanted, and says whether it was in
    /// time. A put's signal wakes it; other changes may be seen late.
    pub fn wait_for_signal(
        &self,
        offset: usize,
        timeout: Duration,
        wanted: impl Fn(u64) -> bool,
    ) -> Result<bool> {
        let word = self.with(offset, 8, |cells| cells.as_ptr().cast::<AtomicU64>())?;
        if !word.is_aligned() {
            return Err(Error::invalid("the signal's word is not aligned"));
        }
        // SAFETY: the word lies within the region, and its alignment was just checked.
        let load = || self.with(offset, 8, |_| unsafe { &*word }.load(Acquire));
        self.worker.0.wait(super::convert::nanoseconds(timeout), || load().is_ok_and(&wanted))
    }

    /// Ends the region, and gives its bytes: the vector that was registered, or a copy.
    pub fn into_bytes(mut self) -> Result<Vec<u8>> {
        let Some(bytes) = self.bytes.take() else { return self.read(0, self.length) };
        match self.worker.0.destroy_region(self.id) {
            Ok(()) => Ok(bytes),
            Err(error) => {
                self.bytes = Some(bytes);
                Err(error)
            }
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.worker.0.destroy_region(self.id).is_err() {
            // Peers may still reach it.
            std::mem::forget(self.bytes.take());
        }
    }
}
