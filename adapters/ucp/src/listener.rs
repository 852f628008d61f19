//! UCP's functions on listeners and on connection requests.

use crate::abi::*;
use crate::boundary::{Failure, guard, guard_status, non_null, read_sockaddr, to_storage};
use crate::state::{ConnRequest, Listener, ListenerHandler, Worker};

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_listener_create(
    worker: Option<&Worker>,
    params: Option<&ListenerParams>,
    listener_p: Option<&mut *const Listener>,
) -> Code {
    guard_status("ucp_listener_create", || {
        let worker = non_null(worker, "worker")?;
        let (params, listener_p) =
            (non_null(params, "params")?, non_null(listener_p, "listener_p")?);
        let named = |field| has(params.field_mask, field);
        let handler =
            match (named(ListenerParams::ACCEPT_HANDLER), named(ListenerParams::CONN_HANDLER)) {
                (true, false) if params.accept_handler.cb.is_some() => {
                    ListenerHandler::Accept(params.accept_handler)
                }
                (false, true) if params.conn_handler.cb.is_some() => {
                    ListenerHandler::Conn(params.conn_handler)
                }
                _ => return Err(Failure::invalid("`params` must have exactly one handler")),
            };
        if !named(ListenerParams::SOCK_ADDR) {
            return Err(Failure::invalid("`params` names no socket address"));
        }
        // SAFETY: the mask names the field, so the address is as long as it says.
        let wanted = unsafe { read_sockaddr(params.sockaddr) }?;
        let _inside = worker.enter();
        let id = match worker.raw.try_listen(wanted) {
            Ok(Some(id)) => id,
            // Programs try another port for as long as they get this status.
            Ok(None) => {
                return Err(Failure::new(Code::ERR_BUSY, format_args!("{wanted} is in use")));
            }
            Err(error) => return Err(Failure::new(Code::ERR_IO_ERROR, error)),
        };
        let sockaddr = worker.raw.listener_address(id)?;
        *listener_p =
            worker.listeners.insert(Listener { worker: worker.to_c(), id, sockaddr, handler });
        worker.expect_callbacks();
        Ok(())
    })
}

/// Takes a pointer, since the listener is freed within the call.
#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_listener_destroy(listener: *const Listener) {
    guard("ucp_listener_destroy", || {
        // SAFETY: UCP has the caller destroy a listener once, so it is still in its worker's table.
        let Listener { worker, id, .. } = *non_null(unsafe { listener.as_ref() }, "listener")?;
        // SAFETY: the worker owns its listeners, so it is alive while one is.
        let worker = unsafe { Worker::from_c(worker) };
        let _inside = worker.enter();
        worker.listeners.remove(id);
        Ok(worker.raw.close_listener(id)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_listener_query(
    listener: Option<&Listener>,
    attr: Option<&mut ListenerAttr>,
) -> Code {
    guard_status("ucp_listener_query", || {
        let (listener, attr) = (non_null(listener, "listener")?, non_null(attr, "attr")?);
        if has(attr.field_mask, ListenerAttr::SOCKADDR) {
            attr.sockaddr = to_storage(listener.sockaddr);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_listener_reject(_: *const Listener, client: Option<Box<ConnRequest>>) -> Code {
    guard_status("ucp_listener_reject", || {
        non_null(client, "conn_request")?.request.reject("ucp_listener_reject was called");
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_conn_request_query(
    client: Option<&ConnRequest>,
    attr: Option<&mut ConnRequestAttr>,
) -> Code {
    guard_status("ucp_conn_request_query", || {
        let (request, attr) = (&non_null(client, "conn_request")?.request, non_null(attr, "attr")?);
        if has(attr.field_mask, ConnRequestAttr::CLIENT_ADDR) {
            attr.client_address = to_storage(request.client_address());
        }
        if has(attr.field_mask, ConnRequestAttr::CLIENT_ID) {
            attr.client_id = request.client_id();
        }
        Ok(())
    })
}
