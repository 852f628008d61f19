//! Listeners, and the clients that come to them.

use crate::abi::*;
use crate::boundary::{Failure, Result, attempt, given, guard, place_of, storage_of};
use crate::endpoint::WITH_CLIENT_ID;
use crate::worker::Worker;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use tagwire::{ConnectionRequest, PeerId};

#[derive(Clone, Copy)]
enum Greeter {
    /// Every client is accepted.
    Accepting(AcceptHook),
    Choosing(ClientHook),
}

#[derive(Clone, Copy)]
pub struct Listener {
    worker: *const Worker,
    number: u64,
    place: SocketAddr,
    greeter: Greeter,
}

/// By their numbers.
#[derive(Default)]
pub struct Listeners(RefCell<BTreeMap<u64, Box<Listener>>>);

impl Listeners {
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    fn after(&self, number: u64) -> Option<Listener> {
        self.0.borrow().range(number + 1..).next().map(|(_, listener)| **listener)
    }
}

/// `ucp_conn_request_h`. It is the caller's until it is accepted or rejected.
pub struct Client {
    request: ConnectionRequest,
    listener: SocketAddr,
}

impl Client {
    /// Gives the peer, and the two socket addresses.
    pub fn accept(self, worker: &Worker) -> Result<(PeerId, Option<[SocketAddr; 2]>)> {
        let local = self.request.server_address().unwrap_or(self.listener);
        let places = [local, self.request.client_address()];
        Ok((worker.raw.accept(self.request)?, Some(places)))
    }
}

impl Worker {
    /// Passes each waiting client to its listener's handler. True if there was any.
    pub fn greet_clients(&self) -> Result<bool> {
        let (mut greeted, mut done) = (false, 0);
        // A handler may destroy any listener.
        while let Some(Listener { number, place, greeter, .. }) = self.listeners.after(done) {
            let Some(request) = self.raw.waiting_client(number)? else {
                done = number;
                continue;
            };
            let client = Client { request, listener: place };
            greeted = true;
            // SAFETY: the caller's own functions and arguments.
            unsafe {
                match greeter {
                    Greeter::Choosing(Hook { cb: Some(cb), arg }) => {
                        cb(Box::into_raw(client.into()), arg)
                    }
                    Greeter::Accepting(Hook { cb: Some(cb), arg }) => match client.accept(self) {
                        Ok((peer, places)) => {
                            cb(Rc::as_ptr(&self.add_endpoint(peer, 0, places)), arg)
                        }
                        Err(failure) => _ = failure.report("accepting a client"),
                    },
                    _ => {}
                }
            }
        }
        Ok(greeted)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_listener_create(
    worker: Option<&Worker>,
    params: Option<&ListenerParams>,
    listener_p: Option<&mut *const Listener>,
) -> Code {
    attempt("ucp_listener_create", || {
        let (worker, params) = (given(worker, "worker")?, given(params, "params")?);
        let (listener_p, named) =
            (given(listener_p, "listener_p")?, |it| has(params.field_mask, it));
        let greeter =
            match [ListenerParams::ACCEPT_HANDLER, ListenerParams::CONN_HANDLER].map(named) {
                [true, false] if params.accept_handler.cb.is_some() => {
                    Greeter::Accepting(params.accept_handler)
                }
                [false, true] if params.conn_handler.cb.is_some() => {
                    Greeter::Choosing(params.conn_handler)
                }
                _ => return Err(Failure::invalid("`params` must have exactly one handler")),
            };
        given(named(ListenerParams::SOCK_ADDR).then_some(()), "sockaddr")?;
        // SAFETY: UCP's contract.
        let (_inside, wanted) = (worker.enter(), unsafe { place_of(params.sockaddr) }?);
        let number = worker
            .raw
            .try_listen(wanted)
            .map_err(|error| Failure::new(Code::ERR_IO_ERROR, error))?;
        // Programs try another port for as long as they get this status.
        let number = number
            .ok_or_else(|| Failure::new(Code::ERR_BUSY, format_args!("{wanted} is in use")))?;
        let place = worker.raw.listener_address(number)?;
        let listener = Box::new(Listener { worker, number, place, greeter });
        *listener_p = &**worker.listeners.0.borrow_mut().entry(number).or_insert(listener);
        worker.expect_chores();
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_listener_destroy(listener: *const Listener) {
    // SAFETY: UCP's contract, and the worker owns its listeners.
    guard("ucp_listener_destroy", || unsafe {
        let Listener { worker, number, .. } = *given(listener.as_ref(), "listener")?;
        let _inside = (*worker).enter();
        (*worker).listeners.0.borrow_mut().remove(&number);
        Ok((*worker).raw.close_listener(number)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_listener_query(
    listener: Option<&Listener>,
    attr: Option<&mut ListenerAttr>,
) -> Code {
    attempt("ucp_listener_query", || {
        let (listener, attr) = (given(listener, "listener")?, given(attr, "attr")?);
        if has(attr.field_mask, ListenerAttr::SOCKADDR) {
            attr.sockaddr = storage_of(listener.place);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_listener_reject(_: *const Listener, client: Option<Box<Client>>) -> Code {
    attempt("ucp_listener_reject", || {
        given(client, "conn_request").map(|it| it.request.reject("ucp_listener_reject was called"))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_conn_request_query(
    client: Option<&Client>,
    attr: Option<&mut ConnRequestAttr>,
) -> Code {
    attempt("ucp_conn_request_query", || {
        let (request, attr) = (&given(client, "conn_request")?.request, given(attr, "attr")?);
        if has(attr.field_mask, ConnRequestAttr::CLIENT_ADDR) {
            attr.client_address = storage_of(request.client_address());
        }
        if has(attr.field_mask, ConnRequestAttr::CLIENT_ID) {
            let id = (request.data() == WITH_CLIENT_ID).then(|| request.client_id());
            attr.client_id = id.ok_or(Code::ERR_UNSUPPORTED)?;
        }
        Ok(())
    })
}
