//! The regions whose keys an origin has opened.

use super::lane::{Entry, Lane};
use super::late::Exhibit;
use crate::base::{Error, ErrorKind, Handle, PeerId, Result, Rights};
use crate::endpoint::Platform;
use crate::memory::{Region, RegionAddress};
use crate::protocol::Completions;
use crate::protocol::{Engine, State};
use crate::wire::access::Pass;
use crate::wire::key::RegionKey;

/// One worker's name for a region whose key it has opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteId(pub(super) Handle);

impl RemoteId {
    /// Never zero.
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
    /// Of offset zero, in the owner's memory.
    pub address: u64,
    pub length: usize,
    pub rights: Rights,
}

/// How much is known of the ways to a region other than requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contact {
    Unasked,
    Asked,
    /// Its descriptor has come, and is not mapped yet.
    Lent,
    Made,
    /// Made, with a region in a device's memory or behind a card. No shortcut sends it a request.
    Apart,
}

pub struct Remote<R> {
    pub mapped: Option<R>,
    pub witness: Option<RegionAddress>,
    pub is_device: bool,
    pub exhibit: Option<Box<Exhibit<R>>>,
    pub contact: Contact,
    pub pass: Pass,
    pub info: RemoteInfo,
    pub endpoint: PeerId,
    pub lane: Handle,
    /// Why nothing more may start.
    failure: Option<Error>,
    is_refused: bool,
}

#[cold]
pub fn stale() -> Error {
    Error::new(ErrorKind::StaleKey, "the key is stale: its owner has destroyed the region")
}

#[cold]
fn unknown() -> Error {
    Error::invalid("the remote region is not one of this worker's, or it was closed")
}

impl<R> Remote<R> {
    pub fn fail(&mut self, cause: Error) {
        self.failure.get_or_insert(cause);
    }

    /// The target has said that the region is gone.
    pub fn go_stale(&mut self) {
        self.is_refused = true;
        self.fail(stale());
    }

    /// Leaves out whether mapped memory is still exposed.
    #[inline(always)]
    pub fn allows(&self, needed: Rights) -> bool {
        self.failure.is_none() && self.info.rights.contains(needed)
    }

    pub fn is_contacted(&self) -> bool {
        matches!(self.contact, Contact::Made | Contact::Apart)
    }

    /// Of a device's region, only the token is mapped.
    pub fn set_mapped(&mut self, mapped: Option<R>) {
        self.contact = if self.is_device { Contact::Apart } else { Contact::Made };
        match &mut self.exhibit {
            Some(exhibit) => exhibit.token = mapped,
            None => self.mapped = mapped,
        }
    }
}

impl<R: Region> Remote<R> {
    pub fn is_stale(&self) -> bool {
        let token = || self.exhibit.as_ref()?.token.as_ref();
        self.is_refused
            || self.mapped.as_ref().or_else(token).is_some_and(|region| !region.is_live())
    }

    #[cold]
    pub fn why_stale(&self) -> Error {
        match self.mapped.as_ref().is_some_and(R::has_owner_died) {
            true => Error::new(ErrorKind::PeerLost, "the process that owns the region has ended"),
            false => stale(),
        }
    }

    #[inline(always)]
    fn check(&self, needed: Rights) -> Result<()> {
        if let Some(cause) = &self.failure {
            Err(cause.clone())
        } else if self.is_stale() {
            Err(self.why_stale())
        } else if !self.info.rights.contains(needed) {
            Err(Error::new(
                ErrorKind::Forbidden,
                format_args!("the key lacks the {needed} right; it has {}", self.info.rights),
            ))
        } else {
            Ok(())
        }
    }
}

impl<B, R, C: Completions> State<B, R, C> {
    pub(super) fn fail_remotes(&mut self, wanted: impl Fn(&Remote<R>) -> bool, cause: &Error) {
        let remotes = &mut self.origin.remotes;
        for slot in remotes.slots_where(wanted) {
            remotes.at_mut(slot).into_iter().for_each(|remote| remote.fail(cause.clone()));
        }
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// `own` is the memory, where the region is this worker's; then `service` is the endpoint.
    pub fn open_remote(
        &mut self,
        endpoint: PeerId,
        service: PeerId,
        key: &RegionKey,
        own: Option<P::Region>,
    ) -> Result<RemoteId> {
        self.peer_status(service)?;
        self.closure(service).map_or(Ok(()), Err)?;
        let (peers, origin) = (&mut self.state.peers, &mut self.state.origin);
        // A worker's own regions share a lane, though only those on a device need its service.
        let own_lane = peers[endpoint].rma.lane.filter(|&lane| {
            origin
                .lanes
                .get(lane)
                .is_some_and(|lane| lane.service == endpoint && endpoint != service)
        });
        if let Some(lane) = own_lane.filter(|_| peers[service].rma.lane.is_none()) {
            (origin.lanes[lane].service, peers.enlist(service).rma.lane) = (service, own_lane);
        }
        let current = peers[endpoint].rma.lane.and_then(|lane| origin.lanes.get(lane));
        if own.is_none() && current.is_some_and(|lane| ![service, endpoint].contains(&lane.service))
        {
            return Err(Error::invalid("the key has another owner than the endpoint's other keys"));
        }
        let lane =
            *peers[service].rma.lane.get_or_insert_with(|| origin.lanes.push(Lane::new(service)));
        (peers[endpoint].rma.lane, peers[endpoint].rma.service) = (Some(lane), Some(service));
        origin.lanes[lane].endpoint = endpoint;
        let pass = Pass(key.pass);
        let mut remote = Remote {
            mapped: None,
            witness: None,
            is_device: key.is_device,
            exhibit: None,
            contact: Contact::Unasked,
            pass,
            info: RemoteInfo {
                address: key.start,
                length: key.length as usize,
                rights: pass.rights(),
            },
            endpoint,
            lane,
            failure: None,
            is_refused: false,
        };
        if own.is_some() {
            remote.set_mapped(own);
        }
        Ok(RemoteId(origin.remotes.push(remote)))
    }

    /// Its accesses go on.
    pub fn close_remote(&mut self, id: RemoteId) -> Result<()> {
        let origin = &mut self.state.origin;
        let remote = origin.remotes.get_mut(id.0).ok_or_else(unknown)?;
        match origin.lanes.get_mut(remote.lane).filter(|lane| lane.has_work()) {
            Some(lane) => {
                remote.fail(unknown());
                lane.waiting.push_back(Entry::Close(id.0));
            }
            None => drop(origin.remotes.take(id.0)),
        }
        Ok(())
    }

    pub fn remote_info(&mut self, id: RemoteId) -> Result<RemoteInfo> {
        Ok(self.state.origin.remotes.get_mut(id.0).ok_or_else(unknown)?.info)
    }

    /// The region, if an access with these rights may start.
    #[inline(always)]
    pub(super) fn usable(&mut self, id: RemoteId, needed: Rights) -> Result<&Remote<P::Region>> {
        let remote = self.state.origin.remotes.get_mut(id.0).ok_or_else(unknown)?;
        remote.check(needed)?;
        Ok(remote)
    }

    /// `None` until the target has said whether the memory can be mapped; see [`Self::attach`].
    pub fn mapping(&mut self, id: RemoteId) -> Result<Option<Option<&P::Region>>> {
        let remote = self.usable(id, Rights::NONE)?;
        Ok(remote.is_contacted().then_some(remote.mapped.as_ref()))
    }
}
