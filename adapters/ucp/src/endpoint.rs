//! Endpoints, and their error handlers.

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
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU64;
use std::ptr::{null, null_mut};
use std::rc::Rc;
use tagwire::{Introduction, PeerId};

/// What a client tells its server where it sends its id.
pub const WITH_CLIENT_ID: &[u8] = b"id";

/// All endpoints to one address share a peer, and so a stream.
pub struct Endpoint {
    worker: *const Worker,
    pub peer: PeerId,
    pub serial: NonZeroU64,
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
    /// It was made for a reply, and is the one that the caller gets for that address.
    is_implicit: Cell<bool>,
}

#[derive(Default)]
pub struct Endpoints {
    all: RefCell<BTreeMap<(PeerId, NonZeroU64), Rc<Endpoint>>>,
    made: Cell<u64>,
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

    pub fn newest(&self, peer: PeerId) -> Option<Rc<Endpoint>> {
        let range = (peer, NonZeroU64::MIN)..=(peer, NonZeroU64::MAX);
        self.all.borrow().range(range).next_back().map(|entry| entry.1.clone())
    }

    fn take_handler(&self, ep: &Endpoint) -> Option<ErrorHook> {
        ep.handler.take().inspect(|_| self.watched.set(self.watched.get() - 1))
    }

    /// The caller's handle stays valid while the result lasts. Its peer is still held.
    pub fn remove(&self, ep: &Endpoint) -> Result<Rc<Endpoint>> {
        self.take_handler(ep);
        let removed = self.all.borrow_mut().remove(&(ep.peer, ep.serial));
        removed.ok_or_else(|| Failure::invalid("the endpoint is closed already"))
    }
}

impl Endpoint {
    #[inline(always)]
    pub fn worker<'a>(&self) -> &'a Worker {
        // SAFETY: the worker owns its endpoints.
        unsafe { &*self.worker }
    }

    fn path(&self) -> Result<String> {
        let worker = self.worker();
        let _inside = worker.enter();
        worker.raw.open(self.peer)?;
        Ok(worker.raw.path(self.peer)?)
    }
}

/// The caller has entered the worker.
impl Worker {
    /// Takes over one hold on the peer.
    pub fn add_endpoint(&self, (peer, places): (PeerId, Option<[SocketAddr; 2]>)) -> Rc<Endpoint> {
        let made = &self.endpoints.made;
        let serial = NonZeroU64::MIN.saturating_add(made.replace(made.get() + 1));
        let ep = Rc::new(Endpoint {
            worker: self,
            peer,
            serial,
            places,
            minds_failure: places.is_some().into(),
            handler: None.into(),
            user_data: Cell::new(null_mut()),
            name: name_of(&format!("endpoint {serial}")).into(),
            last_access: None.into(),
            is_implicit: false.into(),
        });
        self.endpoints.all.borrow_mut().insert((peer, serial), ep.clone());
        ep
    }

    /// # Safety
    /// UCP's contract for `params`.
    unsafe fn configure(&self, ep: &Endpoint, params: &EpParams) {
        let named = |field| has(params.field_mask, field);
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

    /// The newest endpoint to a peer, or one that is made for it. Null where the peer is gone.
    pub fn reply_endpoint(&self, peer: PeerId) -> *const Endpoint {
        let make = || {
            let ep = self.raw.hold(peer).ok().map(|()| self.add_endpoint((peer, None)));
            ep.inspect(|ep| ep.is_implicit.set(true))
        };
        self.endpoints.newest(peer).or_else(make).as_ref().map_or(null(), Rc::as_ptr)
    }

    /// Calls the handler of each endpoint whose peer is lost. True if there was any.
    pub fn report_losses(&self) -> Result<bool> {
        let (endpoints, losses) = (&self.endpoints, Some(self.raw.losses()?));
        if !endpoints.are_watched() || endpoints.losses.replace(losses) == losses {
            return Ok(false);
        }
        let mut reported = false;
        for ep in endpoints.list().into_iter().filter(|ep| ep.handler.get().is_some()) {
            if let Err(cause) = self.raw.peer_status(ep.peer)
                && let Some(Hook { cb: Some(cb), arg }) = endpoints.take_handler(&ep)
            {
                // SAFETY: the caller's own function and argument.
                unsafe { cb(arg, Rc::as_ptr(&ep), code_of(cause.kind())) };
                reported = true;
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
                let any = if server.is_ipv4() {
                    Ipv4Addr::UNSPECIFIED.into()
                } else {
                    Ipv6Addr::UNSPECIFIED.into()
                };
                Ok((peer, Some([SocketAddr::new(any, 0), server])))
            } else if named(EpParams::CONN_REQUEST) {
                given(params.conn_request.as_ref(), "conn_request")?;
                Box::from_raw(params.conn_request).accept(self)
            } else if named(EpParams::REMOTE_ADDRESS) {
                let peer = self.raw.connect(packed(params.address, "address")?)?;
                // A peer that is lost already is for the handler to report.
                if named(EpParams::ERR_HANDLER)
                    && self.raw.peer_status(peer).is_ok()
                    && let Err(error) = self.raw.open(peer)
                {
                    self.raw.close(peer)?;
                    return Err(error.into());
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
        let ep = match worker.endpoints.newest(peer).filter(|ep| ep.is_implicit.take()) {
            Some(implicit) => worker.raw.close(peer).map(|()| implicit)?,
            None => worker.add_endpoint((peer, places)),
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
unsafe extern "C" fn ucp_ep_print_info(ep: Option<&Endpoint>, stream: *mut FILE) {
    // SAFETY: UCP's contract.
    guard("ucp_ep_print_info", || unsafe {
        print(stream, &format!("#\n# UCP endpoint on Tagwire: {}\n#\n", given(ep, "ep")?.path()?))
    })
}
