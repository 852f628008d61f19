//! Endpoints, and their error handlers.
//!
//! All endpoints to one address share a peer, and so a connection. As on UCX, the nth that one
//! worker makes to another is paired with the nth that the other makes to it. A pair has its own
//! stream, and a reply or a forced close concerns the paired endpoint alone.

use crate::abi::*;
use crate::boundary::{
    Failure, Result, attempt, code_of, given, guard, name_of, packed, place_of, print, storage_of,
    text,
};
use crate::context::ucx_name;
use crate::rma::Access;
use crate::worker::Worker;
use libc::FILE;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU64;
use std::ptr::{null, null_mut};
use std::rc::Rc;
use tagwire::raw::{PathInfo, StreamId};
use tagwire::{Error, ErrorKind, Introduction, PeerId};

/// What a client tells its server where it sends its id.
pub const WITH_CLIENT_ID: &[u8] = b"id";

pub struct Endpoint {
    worker: *const Worker,
    pub peer: PeerId,
    /// No other endpoint of the worker has had it.
    pub serial: NonZeroU64,
    /// Among the endpoints to its peer: its own number, and that of the one it is paired with.
    number: u32,
    pub paired: Cell<u32>,
    /// Whether the peer has closed that one by force.
    is_reset: Cell<bool>,
    path_info: Cell<Option<PathInfo>>,
    /// The local and the remote address, where it was made through a listener.
    pub places: Option<[SocketAddr; 2]>,
    /// Whether the caller asked to hear of the peer's failure.
    pub minds_failure: Cell<bool>,
    /// Until it has been called.
    handler: Cell<Option<ErrorHook>>,
    pub user_data: Cell<Argument>,
    /// Of those that were not done at once.
    pub last_access: Cell<Option<Access>>,
    name: Cell<Name>,
}

#[derive(Default)]
pub struct Endpoints {
    /// By peer and number.
    all: RefCell<BTreeMap<(PeerId, u32), Rc<Endpoint>>>,
    made: Cell<u64>,
    /// How many the caller has made to each address.
    numbers: RefCell<BTreeMap<PeerId, u32>>,
    /// How many are reset.
    resets: Cell<usize>,
    /// How many have a handler.
    watched: Cell<usize>,
    /// Tagwire's count of lost peers, when the handlers were last looked at.
    losses: Cell<Option<u64>>,
}

impl Endpoints {
    pub fn are_watched(&self) -> bool {
        self.watched.get() > 0
    }

    pub fn list(&self) -> Vec<Rc<Endpoint>> {
        self.all.borrow().values().cloned().collect()
    }

    pub fn any_is_reset(&self) -> bool {
        self.resets.get() > 0
    }

    fn get(&self, peer: PeerId, number: u32) -> Option<Rc<Endpoint>> {
        self.all.borrow().get(&(peer, number)).cloned()
    }

    /// Whether the endpoint was made for a reply, and the caller may yet make one of its number.
    pub fn may_return(&self, ep: &Endpoint) -> bool {
        ep.places.is_none()
            && self.numbers.borrow().get(&ep.peer).is_none_or(|&made| ep.number >= made)
    }

    pub fn any_leads_to(&self, peer: PeerId) -> bool {
        self.all.borrow().range((peer, 0)..=(peer, u32::MAX)).next().is_some()
    }

    /// Calls the endpoint's handler, unless that has been done. Gives whether it did.
    fn report(&self, ep: &Endpoint, status: Code) -> bool {
        let Some(Hook { cb: Some(cb), arg }) = self.take_handler(ep) else { return false };
        // SAFETY: the function and its argument are those that the caller gave for this endpoint.
        unsafe { cb(arg, ep, status) };
        true
    }

    fn take_handler(&self, ep: &Endpoint) -> Option<ErrorHook> {
        ep.handler.take().inspect(|_| self.watched.set(self.watched.get() - 1))
    }

    /// The caller's handle stays valid while the result lasts. Its peer is still held.
    pub fn remove(&self, ep: &Endpoint) -> Result<Rc<Endpoint>> {
        self.take_handler(ep);
        self.resets.set(self.resets.get() - usize::from(ep.is_reset.take()));
        let removed = self.all.borrow_mut().remove(&(ep.peer, ep.number));
        removed.ok_or_else(|| Failure::invalid("the endpoint is closed already"))
    }
}

impl Endpoint {
    #[inline(always)]
    pub fn worker<'a>(&self) -> &'a Worker {
        // SAFETY: the worker owns its endpoints.
        unsafe { &*self.worker }
    }

    /// Fails once the peer has closed the paired endpoint by force.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        if self.is_reset.get() { Err(Code::ERR_CONNECTION_RESET.into()) } else { Ok(()) }
    }

    pub fn inbound(&self) -> StreamId {
        StreamId { peer: self.peer, number: self.number.into() }
    }

    pub fn outbound(&self) -> StreamId {
        StreamId { peer: self.peer, number: self.paired.get().into() }
    }

    /// Returns `None` until a path is chosen. The caller has entered the worker.
    pub fn path_info(&self) -> Result<Option<PathInfo>> {
        if self.path_info.get().is_none() {
            self.worker().raw.establish(self.peer)?;
            self.path_info.set(self.worker().raw.path_info(self.peer)?);
        }
        Ok(self.path_info.get())
    }

    fn path(&self) -> Result<String> {
        let worker = self.worker();
        let _inside = worker.enter();
        self.path_info()?;
        Ok(worker.raw.path(self.peer)?)
    }
}

/// The caller has entered the worker.
impl Worker {
    /// Takes over one hold on the peer.
    pub fn add_endpoint(
        &self,
        peer: PeerId,
        number: u32,
        places: Option<[SocketAddr; 2]>,
    ) -> Rc<Endpoint> {
        let made = &self.endpoints.made;
        let serial = NonZeroU64::MIN.saturating_add(made.replace(made.get() + 1));
        let ep = Rc::new(Endpoint {
            worker: self,
            peer,
            serial,
            number,
            paired: number.into(),
            is_reset: false.into(),
            path_info: None.into(),
            places,
            minds_failure: places.is_some().into(),
            handler: None.into(),
            user_data: Cell::new(null_mut()),
            name: name_of(&format!("endpoint {serial}")).into(),
            last_access: None.into(),
        });
        self.endpoints.all.borrow_mut().insert((peer, number), ep.clone());
        ep
    }

    /// # Safety
    /// UCP's contract for `params`.
    unsafe fn configure(&self, ep: &Endpoint, params: &EpParams) {
        let named = |field| has(params.field_mask, field);
        // Such endpoints of a worker to itself pair up with each other, and not each with itself.
        let avoids_itself = named(EpParams::FLAGS) && has(params.flags, EP_NO_LOOPBACK);
        if avoids_itself && ep.places.is_none() && self.raw.is_self(ep.peer) {
            ep.paired.set(ep.number ^ 1);
        }
        if named(EpParams::USER_DATA) {
            ep.user_data.set(params.user_data);
        }
        if named(EpParams::ERR_HANDLING_MODE) && params.err_mode != 0 {
            ep.minds_failure.set(true);
        }
        if named(EpParams::ERR_HANDLER) && params.err_handler.cb.is_some() {
            // UCX keeps the two arguments in one place.
            let arg =
                if named(EpParams::USER_DATA) { params.user_data } else { params.err_handler.arg };
            ep.handler.set(Some(Hook { arg, ..params.err_handler }));
            ep.minds_failure.set(true);
            self.endpoints.watched.set(self.endpoints.watched.get() + 1);
            self.endpoints.losses.set(None);
            self.expect_chores();
        }
        // SAFETY: the caller promises it.
        if let Some(name) = named(EpParams::NAME).then(|| unsafe { text(params.name) }).flatten() {
            ep.name.set(name_of(&name));
        }
    }

    fn next_number(&self, peer: PeerId) -> u32 {
        let mut numbers = self.endpoints.numbers.borrow_mut();
        // Peers that Tagwire has forgotten are dropped each time that the table has doubled.
        if !numbers.contains_key(&peer) && numbers.len().is_power_of_two() {
            numbers.retain(|&known, _| {
                !self
                    .raw
                    .peer_status(known)
                    .is_err_and(|it| it.kind() == ErrorKind::InvalidArgument)
            });
        }
        let count = numbers.entry(peer).or_default();
        std::mem::replace(count, count.wrapping_add(1))
    }

    /// The endpoint of this number, which is made if there is none. Null where the peer is gone.
    pub fn reply_endpoint(&self, peer: PeerId, number: u32) -> *const Endpoint {
        let make = || self.raw.hold(peer).ok().map(|()| self.add_endpoint(peer, number, None));
        self.endpoints.get(peer, number).or_else(make).as_ref().map_or(null(), Rc::as_ptr)
    }

    /// Fails an endpoint whose pair the peer has closed by force, if its caller minds failures.
    pub fn reset_endpoint(&self, peer: PeerId, number: u32) -> Result<()> {
        let endpoints = &self.endpoints;
        let is_affected = |ep: &Rc<Endpoint>| ep.minds_failure.get() && !ep.is_reset.get();
        let Some(ep) = endpoints.get(peer, number).filter(is_affected) else { return Ok(()) };
        ep.is_reset.set(true);
        endpoints.resets.set(endpoints.resets.get() + 1);
        self.checks_sends.set(true);
        self.requests.cancel_on(ep.serial, Code::ERR_CONNECTION_RESET, |_| true)?;
        endpoints.report(&ep, Code::ERR_CONNECTION_RESET);
        Ok(())
    }

    /// Looks at the connections. What that finds for other requests is left to the next progress.
    pub fn check_peer(&self, peer: PeerId) -> tagwire::Result<()> {
        self.is_stirred.set(true);
        self.raw.check_peer(peer)
    }

    /// Why a peer has failed whose endpoint's handler has yet to hear of it, if there is one.
    pub fn unreported_loss(&self) -> Option<Error> {
        let mut watched = self.endpoints.list();
        watched.retain(|ep| ep.handler.get().is_some());
        // One check looks at the connections of all peers.
        let _ = self.check_peer(watched.first()?.peer);
        let mut causes = watched.iter().filter_map(|ep| self.raw.peer_status(ep.peer).err());
        causes.find(|cause| cause.kind() != ErrorKind::Closed)
    }

    /// Calls the handler of each endpoint whose peer is lost. True if there was any.
    pub fn report_losses(&self) -> Result<bool> {
        let (endpoints, losses) = (&self.endpoints, Some(self.raw.losses()?));
        if !endpoints.are_watched() || endpoints.losses.replace(losses) == losses {
            return Ok(false);
        }
        let mut reported = false;
        for ep in endpoints.list().into_iter().filter(|ep| ep.handler.get().is_some()) {
            if let Err(cause) = self.raw.peer_status(ep.peer) {
                reported |= endpoints.report(&ep, code_of(cause.kind()));
            }
        }
        Ok(reported)
    }

    /// # Safety
    /// UCP's contract for `params`.
    unsafe fn connect(&self, params: &EpParams) -> Result<(PeerId, Option<[SocketAddr; 2]>)> {
        let named = |field| has(params.field_mask, field);
        // SAFETY: the caller promises it.
        unsafe {
            if named(EpParams::SOCK_ADDR) {
                let server = place_of(params.sockaddr)?;
                let sends_id = named(EpParams::FLAGS) && has(params.flags, EP_SEND_CLIENT_ID);
                let (client_id, data) =
                    if sends_id { (self.client_id, WITH_CLIENT_ID) } else { (0, &[][..]) };
                let peer =
                    self.raw.call(&server.to_string(), Introduction::new(client_id, data))?;
                let local =
                    self.raw.local_address(peer)?.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
                Ok((peer, Some([local, server])))
            } else if named(EpParams::CONN_REQUEST) {
                given(params.conn_request.as_ref(), "conn_request")?;
                Box::from_raw(params.conn_request).accept(self)
            } else if named(EpParams::REMOTE_ADDRESS) {
                let peer = self.raw.connect(packed(params.address, "address")?)?;
                // The end of a peer that has been in contact is for the handler to report.
                if named(EpParams::ERR_HANDLER)
                    && self.raw.path(peer).is_ok_and(|path| path.starts_with("not connected"))
                    && let Err(error) =
                        self.raw.establish(peer).and_then(|()| self.check_peer(peer))
                {
                    self.raw.close(peer)?;
                    return Err(match error.kind() {
                        ErrorKind::PeerLost => Failure::new(Code::ERR_UNREACHABLE, error),
                        _ => error.into(),
                    });
                }
                Ok((peer, None))
            } else {
                Err(Failure::invalid("`params` names no address, socket address or request"))
            }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_create(
    worker: Option<&Worker>,
    params: Option<&EpParams>,
    ep_p: Option<&mut *const Endpoint>,
) -> Code {
    // SAFETY: UCP's contract.
    attempt("ucp_ep_create", || unsafe {
        let (worker, params, ep_p) =
            (given(worker, "worker")?, given(params, "params")?, given(ep_p, "ep_p")?);
        let _inside = worker.enter();
        let (peer, places) = worker.connect(params)?;
        let number = if places.is_some() { 0 } else { worker.next_number(peer) };
        let ep = match worker.endpoints.get(peer, number) {
            Some(made_for_reply) => worker.raw.close(peer).map(|()| made_for_reply)?,
            None => worker.add_endpoint(peer, number, places),
        };
        worker.configure(&ep, params);
        *ep_p = Rc::as_ptr(&ep);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_query(ep: Option<&Endpoint>, attr: *mut EpAttr) -> Code {
    // SAFETY: UCP's contract: the fields that the mask names are there.
    attempt("ucp_ep_query", || unsafe {
        let (ep, mask) = (given(ep, "ep")?, *given(attr.cast::<u64>().as_ref(), "attr")?);
        let places = || ep.places.ok_or(Code::ERR_NOT_CONNECTED);
        if has(mask, EpAttr::NAME) {
            (*attr).name = ep.name.get();
        }
        if has(mask, EpAttr::LOCAL_SOCKADDR) {
            (*attr).local_sockaddr = storage_of(places()?[0]);
        }
        if has(mask, EpAttr::REMOTE_SOCKADDR) {
            (*attr).remote_sockaddr = storage_of(places()?[1]);
        }
        if has(mask, EpAttr::USER_DATA) {
            (*attr).user_data = ep.user_data.get();
        }
        if has(mask, EpAttr::TRANSPORTS) {
            let (path, list) = (ep.path()?, &mut (*attr).transports);
            let word =
                path.split(|letter: char| !letter.is_alphabetic()).next().unwrap_or_default();
            let device = match word {
                "self" | "shm" => Some(c"memory"),
                "tcp" | "verbs" => Some(c"network"),
                _ => None,
            };
            list.num_entries = list.num_entries.min(device.is_some().into());
            if let Some(device) = device.filter(|_| list.num_entries > 0) {
                let names = [ucx_name(word).as_ptr(), device.as_ptr()];
                list.entries.copy_from(
                    names.as_ptr(),
                    names.len().min(list.entry_size / size_of::<usize>()),
                );
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_ep_evaluate_perf(
    ep: Option<&Endpoint>,
    param: Option<&EpPerfParam>,
    attr: Option<&mut EpPerfAttr>,
) -> Code {
    attempt("ucp_ep_evaluate_perf", || {
        let (ep, param, attr) = (given(ep, "ep")?, given(param, "param")?, given(attr, "attr")?);
        let _inside = ep.worker().enter();
        let length =
            if has(param.field_mask, EpPerfParam::MESSAGE_SIZE) { param.message_size } else { 0 };
        if has(attr.field_mask, EpPerfAttr::ESTIMATED_TIME) {
            // A path that is not chosen yet counts as a network without RDMA.
            let cost = |path: PathInfo| (path.latency.as_secs_f64(), path.bandwidth as f64);
            let (latency, bandwidth) = ep.path_info()?.map_or((10e-6, 2e9), cost);
            attr.estimated_time = latency + length as f64 / bandwidth;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_print_info(ep: Option<&Endpoint>, stream: *mut FILE) {
    // SAFETY: UCP's contract.
    guard("ucp_ep_print_info", || unsafe {
        print(stream, &format!("#\n# UCP endpoint on Tagwire: {}\n#\n", given(ep, "ep")?.path()?))
    })
}
