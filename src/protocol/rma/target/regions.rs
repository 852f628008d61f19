//! The regions that a service exposes, and the check of a request's rkey.

use crate::base::{ErrorKind, Handle, Queue, Rights};
use crate::endpoint::{Path, Platform};
use crate::memory::Region;
use crate::transport::Registration;
use crate::wire::rkey::Rkey;
use crate::wire::rma::RegionRkey;

/// The error is the reason for refusing a request that is well formed.
pub type Checked<T> = Result<T, ErrorKind>;

/// The result of registering a region with one transport, for one set of rights.
struct Registered {
    domain: u8,
    rights: Rights,
    /// A failure is kept too, so that the region is not registered again for each origin.
    made: Option<(Rkey, Registration)>,
}

pub struct Exposed<R> {
    pub region: R,
    pub rights: Rights,
    /// The secret in the rkey of each set of rights.
    secrets: [u64; 8],
    /// Whether an origin was told how to reach the region without requests.
    pub is_granted: bool,
    /// The last job that applied an AMO to it. No other AMO may start while that job exists.
    pub amo_job: Option<Handle>,
    registered: Vec<Registered>,
}

impl<R: Region> Exposed<R> {
    pub fn new(region: R, rights: Rights, secrets: [u64; 8]) -> Self {
        Self { region, rights, secrets, is_granted: false, amo_job: None, registered: Vec::new() }
    }

    #[inline(always)]
    pub fn rkey(&self, slot: u32, rights: Rights) -> RegionRkey {
        RegionRkey::new(slot, rights, self.secrets[rights.bits() as usize])
    }

    /// Returns an rkey of the path's transport. It works until the region is withdrawn.
    pub fn register(
        &mut self,
        path: &mut Path<impl Platform<Region = R>>,
        rights: Rights,
    ) -> Option<Rkey> {
        let domain = path.rkey_domain()?;
        let is_wanted = |it: &Registered| it.domain == domain && it.rights == rights;
        if !self.registered.iter().any(is_wanted) {
            let made = path.register_region(&self.region, rights);
            self.registered.push(Registered { domain, rights, made });
        }
        let (rkey, _) = self.registered.iter().find(|it| is_wanted(it))?.made.as_ref()?;
        Some(*rkey)
    }
}

pub struct Regions<R>(pub Queue<Exposed<R>>);

impl<R: Region> Regions<R> {
    /// Finds the region that an rkey names, if the rkey is genuine and has the needed rights.
    #[inline(always)]
    pub fn find(&mut self, rkey: RegionRkey, needed: Rights) -> Checked<&mut Exposed<R>> {
        let found = self.0.at_mut(rkey.slot()).ok_or(ErrorKind::StaleKey)?;
        if found.rkey(rkey.slot(), rkey.rights()) != rkey {
            return Err(ErrorKind::StaleKey);
        }
        if rkey.rights().contains(needed) { Ok(found) } else { Err(ErrorKind::Forbidden) }
    }
}
