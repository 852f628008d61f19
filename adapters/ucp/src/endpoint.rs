//! Making an endpoint, and asking about one.

use crate::abi::*;
use crate::boundary::{
    Failure, Result, guard, guard_status, non_null, print, read_packed, read_sockaddr, read_string,
    to_name, to_storage,
};
use crate::context::ucx_name;
use crate::state::{ConnRequest, Endpoint, Sockaddrs, Worker};
use libc::FILE;
use std::net::{Ipv4Addr, SocketAddr};
use std::ptr::NonNull;
use std::rc::Rc;
use tagwire::{ErrorKind, Introduction, PeerId};

impl EpParams {
    fn names(&self, field: u64) -> bool {
        has(self.field_mask, field)
    }

    fn has_flag(&self, flag: u32) -> bool {
        self.names(Self::FLAGS) && has(self.flags, flag)
    }
}

fn connect_to_listener(
    worker: &Worker,
    server: SocketAddr,
    params: &EpParams,
) -> Result<Rc<Endpoint>> {
    // As on UCX, the server sees zero for a client that sends no id.
    let id = if params.has_flag(EP_SEND_CLIENT_ID) { worker.config.client_id } else { 0 };
    let peer = worker.raw.call(&server.to_string(), Introduction::new(id, &[]))?;
    let local = worker.raw.local_address(peer)?.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
    Ok(worker.add_endpoint(peer, 0, Some(Sockaddrs { local, remote: server })))
}

fn connect_to_address(worker: &Worker, address: &[u8], params: &EpParams) -> Result<Rc<Endpoint>> {
    let peer = worker.raw.connect(address)?;
    if params.names(EpParams::ERR_HANDLER)
        && let Err(failure) = check_reachable(worker, peer)
    {
        worker.raw.close(peer)?;
        return Err(failure);
    }
    let number = worker.endpoints.next_number(&worker.raw, peer);
    let ep = match worker.endpoints.get(peer, number) {
        // It was made for a reply, and holds the peer already.
        Some(ep) => {
            worker.raw.close(peer)?;
            ep
        }
        None => worker.add_endpoint(peer, number, None),
    };
    // Such endpoints of a worker to itself pair up with each other, and not each with itself.
    if params.has_flag(EP_NO_LOOPBACK) && worker.raw.is_self(peer) {
        ep.paired.set(number ^ 1);
    }
    Ok(ep)
}

/// Connects now to a peer that has not been in contact, and fails if it is gone. The end of any
/// other peer is for the error handler to report.
fn check_reachable(worker: &Worker, peer: PeerId) -> Result<()> {
    let raw = &worker.raw;
    if !matches!(raw.path_info(peer), Ok(None)) {
        return Ok(());
    }
    match raw.establish(peer).and_then(|()| raw.check_peer(peer)) {
        Err(error) if error.kind() == ErrorKind::PeerLost => {
            Err(Failure::new(Code::ERR_UNREACHABLE, error))
        }
        checked => Ok(checked?),
    }
}

fn configure(worker: &Worker, ep: &Endpoint, params: &EpParams) {
    if params.names(EpParams::USER_DATA) {
        ep.user_data.set(params.user_data);
    }
    if params.names(EpParams::ERR_HANDLING_MODE) && params.err_mode != 0 {
        ep.handles_errors.set(true);
    }
    if params.names(EpParams::ERR_HANDLER) && params.err_handler.cb.is_some() {
        // UCX keeps the two arguments in one place.
        let arg = if params.names(EpParams::USER_DATA) {
            params.user_data
        } else {
            params.err_handler.arg
        };
        worker.endpoints.set_error_handler(ep, Hook { arg, ..params.err_handler });
        worker.expect_callbacks();
    }
    if params.names(EpParams::NAME)
        // SAFETY: the mask names the field, so it is a C string or null.
        && let Some(name) = unsafe { read_string(params.name) }
    {
        ep.name.set(to_name(&name));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_create(
    worker: Option<&Worker>,
    params: Option<&EpParams>,
    ep_p: Option<&mut EpHandle>,
) -> Code {
    guard_status("ucp_ep_create", || {
        let worker = non_null(worker, "worker")?;
        let (params, ep_p) = (non_null(params, "params")?, non_null(ep_p, "ep_p")?);
        let _inside = worker.enter();
        let ep = if params.names(EpParams::SOCK_ADDR) {
            // SAFETY: the mask names the field, so the address is as long as it says.
            connect_to_listener(worker, unsafe { read_sockaddr(params.sockaddr) }?, params)?
        } else if params.names(EpParams::CONN_REQUEST) {
            let client = non_null(NonNull::new(params.conn_request), "conn_request")?;
            // SAFETY: it was boxed for the listener's handler, and the caller gives it up here.
            worker.accept(*unsafe { Box::from_raw(client.cast::<ConnRequest>().as_ptr()) })?
        } else if params.names(EpParams::REMOTE_ADDRESS) {
            // SAFETY: the mask names the field, so it is a whole copy of a worker's address.
            connect_to_address(worker, unsafe { read_packed(params.address, "address") }?, params)?
        } else {
            return Err(Failure::invalid("`params` names no address, socket address or request"));
        };
        configure(worker, &ep, params);
        *ep_p = ep.to_c();
        Ok(())
    })
}

/// Fills in the endpoint's one transport, or none while it has no path.
fn list_transports(ep: &Endpoint, list: &mut Transports) -> Result<()> {
    let _inside = ep.worker().enter();
    let Some(path) = ep.path(&ep.worker().raw)?.filter(|_| list.num_entries > 0) else {
        list.num_entries = 0;
        return Ok(());
    };
    let device = if path.shares_memory { c"memory" } else { c"network" };
    let names = [ucx_name(path.transport).as_ptr(), device.as_ptr()];
    let count = names.len().min(list.entry_size / size_of::<usize>());
    // SAFETY: the caller's array has at least one entry, and `count` names fit in that.
    unsafe { list.entries.copy_from(names.as_ptr(), count) };
    list.num_entries = 1;
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_query(ep: Option<&Endpoint>, attr: *mut EpAttr) -> Code {
    guard_status("ucp_ep_query", || {
        let ep = non_null(ep, "ep")?;
        // SAFETY: the struct begins with its mask in every version of UCX.
        let mask = *non_null(unsafe { attr.cast::<u64>().as_ref() }, "attr")?;
        let sockaddrs = ep.sockaddrs.ok_or(Code::ERR_NOT_CONNECTED);
        // SAFETY: the caller's struct may be shorter than `EpAttr`, but it has each field that its
        // mask names, and no other is touched.
        unsafe {
            if has(mask, EpAttr::NAME) {
                (*attr).name = ep.name.get();
            }
            if has(mask, EpAttr::LOCAL_SOCKADDR) {
                (*attr).local_sockaddr = to_storage(sockaddrs?.local);
            }
            if has(mask, EpAttr::REMOTE_SOCKADDR) {
                (*attr).remote_sockaddr = to_storage(sockaddrs?.remote);
            }
            if has(mask, EpAttr::USER_DATA) {
                (*attr).user_data = ep.user_data.get();
            }
            if has(mask, EpAttr::TRANSPORTS) {
                list_transports(ep, &mut (*attr).transports)?;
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
    guard_status("ucp_ep_evaluate_perf", || {
        let ep = non_null(ep, "ep")?;
        let (param, attr) = (non_null(param, "param")?, non_null(attr, "attr")?);
        let _inside = ep.worker().enter();
        let length =
            if has(param.field_mask, EpPerfParam::MESSAGE_SIZE) { param.message_size } else { 0 };
        if has(attr.field_mask, EpPerfAttr::ESTIMATED_TIME) {
            // Like UCX's, these are typical figures. A client is on TCP until its server has answered.
            let (latency, bandwidth) = match ep.path(&ep.worker().raw)? {
                Some(path) => (path.latency.as_secs_f64(), path.bandwidth as f64),
                None => (10e-6, 2e9),
            };
            attr.estimated_time = latency + length as f64 / bandwidth;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_print_info(ep: Option<&Endpoint>, stream: *mut FILE) {
    guard("ucp_ep_print_info", || {
        let ep = non_null(ep, "ep")?;
        let raw = &ep.worker().raw;
        let _inside = ep.worker().enter();
        raw.establish(ep.peer)?;
        let text = format!("#\n# UCP endpoint on Tagwire: {}\n#\n", raw.path(ep.peer)?);
        // SAFETY: UCP prints to a stream that the caller has open.
        unsafe { print(stream, &text) }
    })
}
