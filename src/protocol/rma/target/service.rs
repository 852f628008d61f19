//! The service as its worker sees it: exposing regions, and making progress on requests.

use super::regions::Exposed;
use super::replies::Responder;
use super::requests::Server;
use crate::base::{Error, ErrorKind, Handle, Result, Rights};
use crate::endpoint::{Platform, Transports};
use crate::memory::Region;
use crate::protocol::rma::origin::stale_rkey;
use crate::wire::rma::RegionRkey;

pub struct Target<P: Platform> {
    pub transports: Transports<P>,
    server: Server<P::Region>,
    /// Whether the transport could not share a region yet. No event tells when it can.
    pub is_stalled: bool,
}

#[cold]
fn unknown_region() -> Error {
    Error::invalid("the region is not one of this worker's, or it was destroyed")
}

impl<P: Platform> Target<P> {
    pub fn new(transports: Transports<P>) -> Self {
        Self { transports, server: Server::new(), is_stalled: false }
    }

    /// `secrets` are random, and there is one for each set of rights.
    pub fn expose(
        &mut self,
        region: P::Region,
        rights: Rights,
        secrets: [u64; 8],
    ) -> Result<Handle> {
        if self.server.regions.0.len() == RegionRkey::SLOTS {
            let message = format!("a worker has at most {} regions", RegionRkey::SLOTS);
            return Err(Error::new(ErrorKind::Resource, message));
        }
        self.server.is_watching = false;
        Ok(self.server.regions.0.push(Exposed::new(region, rights, secrets)))
    }

    /// Stops requests from reaching a region. It returns the region, and whether an origin may be
    /// copying into it by itself.
    pub fn withdraw(&mut self, handle: Handle) -> Result<(P::Region, bool)> {
        let exposed = self.server.regions.0.take(handle).ok_or_else(unknown_region)?;
        self.server.jobs.end_on_region(handle.slot(), 0..usize::MAX);
        Ok((exposed.region, exposed.is_granted))
    }

    /// Ends the requests that are under way on a range that has been detached from a region.
    pub fn end_jobs(&mut self, handle: Handle, range: std::ops::Range<usize>) {
        self.server.jobs.end_on_region(handle.slot(), range);
    }

    pub fn regions(&self) -> impl Iterator<Item = &P::Region> {
        self.server.regions.0.iter().map(|(_, exposed)| &exposed.region)
    }

    pub fn region(&mut self, handle: Handle) -> Result<&mut P::Region> {
        Ok(&mut self.server.regions.0.get_mut(handle).ok_or_else(unknown_region)?.region)
    }

    /// Makes the rkey that gives some of a region's rights.
    pub fn rkey(&mut self, handle: Handle, rights: Rights) -> Result<RegionRkey> {
        let exposed = self.server.regions.0.get(handle).ok_or_else(unknown_region)?;
        if !exposed.rights.contains(rights) {
            let message = format!("the region's rights are only: {}", exposed.rights);
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        Ok(exposed.rkey(handle.slot(), rights))
    }

    /// Finds the region that one of this worker's own rkeys names.
    pub fn resolve(&mut self, rkey: RegionRkey) -> Result<&P::Region> {
        let found = self.server.regions.find(rkey, Rights::NONE);
        found.map(|exposed| &exposed.region).map_err(|_| stale_rkey())
    }

    /// Asks origins that store a signal in mapped memory to send a `WAKE` request as well.
    pub fn watch(&mut self) {
        if !std::mem::replace(&mut self.server.is_watching, true) {
            self.regions().for_each(|region| region.set_watched(true));
        }
    }

    /// Whether answers wait for room.
    pub fn is_blocked(&self) -> bool {
        !self.server.owed.is_empty()
    }

    /// Whether a GPU may have work. No descriptor tells when that ends.
    pub fn has_jobs(&self) -> bool {
        !self.server.jobs.is_empty()
    }

    /// Does a bounded amount of work, and returns whether there was any. Each answer tells its
    /// origin whether the worker's own threads are away from the library.
    #[inline(always)]
    pub fn progress(&mut self, is_away: bool) -> bool {
        let mut worked = self.transports.poll(&mut self.server);
        let Server { regions, jobs, clients, owed, .. } = &mut self.server;
        if worked && clients.has_lost_peers() {
            clients.forget_lost(|_, _| false);
        }
        if !jobs.is_empty() {
            jobs.progress(&mut self.transports.local);
        }
        self.is_stalled = false;
        let mut at = 0;
        while let Some(&peer) = owed.get(at) {
            let client = &mut clients[peer];
            let path = self.transports.path(peer, &mut client.endpoint);
            let is_stalled = &mut self.is_stalled;
            let mut responder = Responder { path, regions, jobs, is_away, is_stalled };
            worked |= responder.answer(&mut client.answers);
            client.is_listed = client.answers.answered < client.answers.received;
            if client.is_listed {
                at += 1;
            } else {
                owed.swap_remove(at);
            }
        }
        worked
    }
}
