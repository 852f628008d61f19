//! Reads, writes and atomics on memory that a peer has registered, with no part for that peer's CPU.

use crate::base::{Blocks, PeerId, Rights};
use crate::memory::{Copied, Refused, Region};
use crate::wire::rkey::Rkey;
use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

/// Keeps an rkey working. Once a region's is dropped and the region destroyed, its rkey reaches
/// nothing. A buffer's may stay in a registration cache.
pub type Registration = Option<Arc<dyn Any + Send + Sync>>;

/// What is done to registered memory. An atomic works on one aligned 64-bit word, and fetches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemoteOp {
    Read,
    Write,
    Add(u64),
    CompareSwap { expected: u64, new: u64 },
}

/// Tells of the end of a posted operation. Its buffer is in use until then, or until its peer is
/// reported lost. An operation that fails on a living peer can be done again with frames, unless it
/// is in doubt.
#[derive(Clone, Default)]
pub struct RemoteCompletion(Arc<AtomicU8>);

impl RemoteCompletion {
    const SUCCEEDED: u8 = 1;
    const FAILED: u8 = 2;
    const IN_DOUBT: u8 = 3;

    /// The release store pairs with the load in `outcome`.
    pub fn end(&self, copied: Copied) {
        self.0.store(if copied.is_ok() { Self::SUCCEEDED } else { Self::FAILED }, Release);
    }

    /// Ends an atomic that failed, and that the peer's HCA may have carried out all the same.
    pub fn end_in_doubt(&self) {
        self.0.store(Self::IN_DOUBT, Release);
    }

    /// Whether anything but the transport still holds it.
    pub fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub fn is_in_doubt(&self) -> bool {
        self.0.load(Acquire) == Self::IN_DOUBT
    }

    pub fn outcome(&self) -> Option<Copied> {
        match self.0.load(Acquire) {
            Self::SUCCEEDED => Some(Ok(())),
            Self::FAILED | Self::IN_DOUBT => Some(Err(Refused)),
            _ => None,
        }
    }
}

pub enum PostStatus {
    Pending(RemoteCompletion),
    /// There is no room now.
    Retry,
    /// Nothing was done, and the data must go another way.
    Unsupported,
}

/// Every method may decline, and the protocols then use frames.
pub trait RemoteMemory<R: Region> {
    /// Lets a peer read a send's buffer, where that is the best way for it to travel.
    fn register_buffer(&mut self, peer: PeerId, buffer: &R::Buffer)
    -> Option<(Rkey, Registration)>;

    /// Whether a peer could use what [`Self::register_region`] gives.
    fn takes_region_rkeys(&self, peer: PeerId) -> bool;

    /// Registers a region with these rights, for every peer that takes such rkeys.
    fn register_region(&mut self, region: &R, rights: Rights) -> Option<(Rkey, Registration)>;

    /// Starts an operation between some blocks of a peer's memory and the front of a buffer. An
    /// atomic has a buffer only if it wants the old value.
    fn post(
        &mut self,
        peer: PeerId,
        op: RemoteOp,
        buffer: Option<&mut R::Buffer>,
        rkey: &Rkey,
        blocks: &[Blocks],
    ) -> PostStatus;

    /// Tells a registration cache that these addresses keep their pages until they are unpinned.
    fn pin(&mut self, _addresses: Range<u64>) {}

    fn unpin(&mut self, _addresses: Range<u64>) {}
}
