//! An unpacked rkey: what an origin knows of a peer's region, and its ways to reach that.

use crate::base::{Error, ErrorKind, Handle, PeerId, Result, Rights};
use crate::memory::{Region, RegionAddress};
use crate::wire::packed_rkey::PackedRkey;
use crate::wire::rkey::Rkey;
use crate::wire::rma::RegionRkey;

/// One worker's name for a region whose key it has opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteId(pub(super) Handle);

impl RemoteId {
    /// Returns the id as a number, which is never zero.
    pub fn bits(self) -> u64 {
        self.0.bits()
    }

    #[inline(always)]
    pub fn from_bits(bits: u64) -> Option<Self> {
        Handle::from_bits(bits).map(Self)
    }
}

/// What a key says of its region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RemoteInfo {
    /// The address of offset zero, in the owner's memory.
    pub address: u64,
    pub length: usize,
    pub rights: Rights,
}

/// How far the `ATTACH` request has got, which asks for ways to the region other than requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attachment {
    NotAsked,
    Asked,
    /// The target has shared the memory, and this side has yet to map it.
    Shared,
    /// The target has answered, and short operations go by single requests.
    Requests,
    /// The region is mapped, reached by RDMA or in a GPU's memory, so no `try_` function sends it
    /// a request.
    Direct,
}

/// A region that a transport reaches without the target's help.
pub struct Registered<R> {
    pub rkey: Rkey,
    /// For a GPU's region on this host, an empty mapping that is live for as long as the region is.
    pub liveness: Option<R>,
}

pub struct Remote<R> {
    pub rkey: RegionRkey,
    pub info: RemoteInfo,
    pub is_device: bool,
    pub endpoint: PeerId,
    pub queue: Handle,
    pub attachment: Attachment,
    pub mapped: Option<R>,
    /// Where the region lies, if this side may copy to it between the processes.
    pub address: Option<RegionAddress>,
    pub registered: Option<Box<Registered<R>>>,
    /// The rkey's rights, or none after a failure, so that the fast paths test this alone.
    usable_rights: Rights,
    /// Why no more operations may start.
    failure: Option<Error>,
    /// Whether the target has said that the region is gone.
    is_refused: bool,
}

#[cold]
pub fn stale_rkey() -> Error {
    Error::new(ErrorKind::StaleKey, "the key is stale: its owner has destroyed the region")
}

impl<R> Remote<R> {
    pub fn new(packed: &PackedRkey, endpoint: PeerId, queue: Handle) -> Self {
        let rkey = RegionRkey(packed.rkey);
        let rights = rkey.rights();
        Self {
            rkey,
            info: RemoteInfo { address: packed.start, length: packed.length as usize, rights },
            is_device: packed.is_device,
            endpoint,
            queue,
            attachment: Attachment::NotAsked,
            mapped: None,
            address: None,
            registered: None,
            usable_rights: rights,
            failure: None,
            is_refused: false,
        }
    }

    pub fn fail(&mut self, cause: Error) {
        self.usable_rights = Rights::NONE;
        self.failure.get_or_insert(cause);
    }

    pub fn mark_stale(&mut self) {
        self.is_refused = true;
        self.fail(stale_rkey());
    }

    /// The check of rights for every operation. It leaves out whether mapped memory is still live.
    #[inline(always)]
    pub fn allows(&self, needed: Rights) -> bool {
        self.usable_rights.contains(needed)
    }

    pub fn is_attached(&self) -> bool {
        matches!(self.attachment, Attachment::Requests | Attachment::Direct)
    }

    /// Ends the attachment, with the memory if that could be mapped.
    pub fn attach(&mut self, mapping: Option<R>) {
        match &mut self.registered {
            Some(registered) => registered.liveness = mapping,
            None => self.mapped = mapping,
        }
        let is_direct = self.is_device || self.mapped.is_some();
        self.attachment = if is_direct { Attachment::Direct } else { Attachment::Requests };
    }
}

impl<R: Region> Remote<R> {
    pub fn is_stale(&self) -> bool {
        let liveness = self.registered.as_ref().and_then(|it| it.liveness.as_ref());
        self.is_refused || self.mapped.as_ref().or(liveness).is_some_and(|it| !it.is_live())
    }

    #[cold]
    pub fn why_stale(&self) -> Error {
        match self.mapped.as_ref().is_some_and(R::has_owner_died) {
            true => Error::new(ErrorKind::PeerLost, "the process that owns the region has ended"),
            false => stale_rkey(),
        }
    }

    /// Fails with the reason why an operation that needs these rights may not start.
    #[inline(always)]
    pub fn check(&self, needed: Rights) -> Result<()> {
        if let Some(cause) = &self.failure {
            Err(cause.clone())
        } else if self.is_stale() {
            Err(self.why_stale())
        } else if !self.allows(needed) {
            Err(Error::new(
                ErrorKind::Forbidden,
                format_args!("the key lacks the {needed} right; it has {}", self.info.rights),
            ))
        } else {
            Ok(())
        }
    }
}
