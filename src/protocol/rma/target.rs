//! A worker's regions, and the progress of the requests on them.

use super::jobs::Job;
use super::replies::Line;
use super::serving::{Caller, Served};
use crate::base::{Error, ErrorKind, Handle, Queue, Result, Rights};
use crate::endpoint::{Path, Platform, Transports};
use crate::memory::Region;
use crate::transport::Registration;
use crate::wire::access::Pass;
use crate::wire::rkey::Rkey;

/// What was asked for, and the export unless it could not be made.
type Made = ((u8, Rights), Option<(Rkey, Registration)>);

pub struct Exposed<R> {
    pub region: R,
    rights: Rights,
    /// For each set of rights.
    secrets: [u64; 8],
    /// Whether an origin was told where it lies.
    pub is_granted: bool,
    /// The last job that updated it.
    pub modifier: Option<Handle>,
    exports: Vec<Made>,
}

impl<R> Exposed<R> {
    /// What lets a peer use these rights by itself, until the region is withdrawn.
    pub fn exhibit(
        &mut self,
        path: &mut Path<impl Platform<Region = R>>,
        rights: Rights,
    ) -> Option<Rkey> {
        let wanted = (path.rkey_domain()?, rights);
        let at = self.exports.iter().position(|made| made.0 == wanted).unwrap_or_else(|| {
            self.exports.push((wanted, path.register_region(&self.region, rights)));
            self.exports.len() - 1
        });
        self.exports[at].1.as_ref().map(|made| made.0)
    }
}

pub struct Regions<R: Region> {
    pub jobs: Queue<Job<R::Buffer>>,
    exposed: Queue<Exposed<R>>,
}

impl<R: Region> Regions<R> {
    #[inline(always)]
    pub fn find(
        &mut self,
        pass: Pass,
        needed: Rights,
    ) -> std::result::Result<&mut Exposed<R>, ErrorKind> {
        let (slot, rights) = (pass.slot(), pass.rights());
        let is_named = |found: &&mut Exposed<R>| {
            Pass::new(slot, rights, found.secrets[rights.bits() as usize]) == pass
        };
        let found = self.exposed.at_mut(slot).filter(is_named).ok_or(ErrorKind::StaleKey)?;
        if rights.contains(needed) { Ok(found) } else { Err(ErrorKind::Forbidden) }
    }
}

pub struct Target<P: Platform> {
    pub transports: Transports<P>,
    served: Served<P::Region>,
    /// Whether the kernel put off a descriptor. No event tells when it will take one.
    pub is_stalled: bool,
}

#[cold]
fn unknown() -> Error {
    Error::invalid("the region is not one of this worker's, or it was destroyed")
}

impl<P: Platform> Target<P> {
    pub fn new(transports: Transports<P>) -> Self {
        let regions = Regions { jobs: Queue::default(), exposed: Queue::default() };
        Self { transports, served: Served::new(regions), is_stalled: false }
    }

    /// The secrets are random.
    pub fn expose(
        &mut self,
        region: P::Region,
        rights: Rights,
        secrets: [u64; 8],
    ) -> Result<Handle> {
        let regions = &mut self.served.regions.exposed;
        if regions.len() == Pass::SLOTS {
            let message = format!("a worker has at most {} regions", Pass::SLOTS);
            return Err(Error::new(ErrorKind::Resource, message));
        }
        self.served.is_watching = false;
        Ok(regions.push(Exposed {
            region,
            rights,
            secrets,
            is_granted: false,
            modifier: None,
            exports: Vec::new(),
        }))
    }

    /// No request reaches the region any more. Also tells whether an origin may be copying into it.
    pub fn withdraw(&mut self, handle: Handle) -> Result<(P::Region, bool)> {
        let exposed = self.served.regions.exposed.take(handle).ok_or_else(unknown)?;
        self.served.regions.end_jobs_on(handle.slot());
        Ok((exposed.region, exposed.is_granted))
    }

    pub fn regions(&self) -> impl Iterator<Item = &P::Region> {
        self.served.regions.exposed.iter().map(|(_, exposed)| &exposed.region)
    }

    pub fn region(&mut self, handle: Handle) -> Result<&mut P::Region> {
        Ok(&mut self.served.regions.exposed.get_mut(handle).ok_or_else(unknown)?.region)
    }

    pub fn pass(&mut self, handle: Handle, rights: Rights) -> Result<Pass> {
        let exposed = self.served.regions.exposed.get_mut(handle).ok_or_else(unknown)?;
        if !exposed.rights.contains(rights) {
            let message = format!("the region's rights are only: {}", exposed.rights);
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        Ok(Pass::new(handle.slot(), rights, exposed.secrets[rights.bits() as usize]))
    }

    /// The region that a key of this worker's own names.
    pub fn resolve(&mut self, pass: Pass) -> Result<&P::Region> {
        let found = self.served.regions.find(pass, Rights::NONE);
        found.map(|exposed| &exposed.region).map_err(|_| super::remote::stale())
    }

    /// Has origins that signal in mapped memory send a request as well.
    pub fn watch(&mut self) {
        if !std::mem::replace(&mut self.served.is_watching, true) {
            self.regions().for_each(|region| region.set_watched(true));
        }
    }

    /// Whether answers wait for room.
    pub fn is_blocked(&self) -> bool {
        !self.served.busy.is_empty()
    }

    /// Whether a device may have work, whose end no descriptor will tell.
    pub fn has_jobs(&self) -> bool {
        !self.served.regions.jobs.is_empty()
    }

    /// Does a bounded amount of work. True if there was any. `away` is what origins are told.
    #[inline(always)]
    pub fn progress(&mut self, away: bool) -> bool {
        let mut worked = self.transports.poll(&mut self.served);
        let Served { regions, clients, busy, .. } = &mut self.served;
        if worked && clients.has_lost_peers() {
            clients.forget_lost(|_, _| false);
        }
        if !regions.jobs.is_empty() {
            regions.tend_jobs(&mut self.transports.local);
        }
        let mut at = 0;
        self.is_stalled = false;
        while let Some(&peer) = busy.get(at) {
            let Caller { endpoint, client } = &mut clients[peer];
            let path = self.transports.path(peer, endpoint);
            let mut line = Line { path, away, stalled: &mut self.is_stalled };
            worked |= client.answer(&mut line, regions);
            client.is_listed = client.told < client.finished;
            if client.is_listed {
                at += 1;
            } else {
                busy.swap_remove(at);
            }
        }
        worked
    }
}
