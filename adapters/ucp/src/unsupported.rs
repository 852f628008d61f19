//! The rest of UCP's public functions, so that every program links. None reads its arguments.

use crate::abi::{Code, StatusPtr};
use crate::boundary::{Failure, guard};

macro_rules! unsupported {
    ($($name:ident -> $answer:ty;)*) => {
        $(#[unsafe(no_mangle)]
        extern "C" fn $name() -> $answer {
            guard(stringify!($name), || Err(Failure::unsupported("this function")))
        })*
    };
}

unsupported! {
    ucp_ep_modify_nb -> StatusPtr;
    ucp_mem_print_info -> ();
    ucp_request_alloc -> u64;
    ucp_device_counter_init -> Code;
    ucp_device_counter_read -> u64;
    ucp_device_get_mem_list_length -> u32;
    ucp_device_local_mem_list_create -> Code;
    ucp_device_mem_list_release -> ();
    ucp_device_remote_mem_list_create -> Code;
}
