//! Links libibverbs, so that libtagwire need not. It holds no protocol.
//!
//! Every handle that a function takes is one that this plugin gave out and has not destroyed.

mod hca;
mod pair;
#[path = "../../../src/transport/verbs/table.rs"]
#[allow(dead_code, reason = "the library uses the rest")]
mod table;

use table::{Errno, Table};

#[unsafe(no_mangle)]
static TAGWIRE_VERBS: Table = Table {
    version: table::VERSION,
    open: hca::open,
    equip: hca::equip,
    close: hca::close,
    register: hca::register,
    deregister: hca::deregister,
    receive: hca::receive,
    poll: hca::poll,
    arm: hca::arm,
    discard_events: hca::discard_events,
    create_pair: pair::create,
    connect: pair::connect,
    post: pair::post,
    halt: pair::halt,
    expected_packet: pair::expected_packet,
    destroy_pair: pair::destroy,
    status_text: ibverbs_sys::ibv_wc_status_str,
};

/// For the functions that give null and set `errno`.
fn made<T>(pointer: *mut T) -> Result<*mut T, Errno> {
    const EIO: Errno = 5;
    let errno = || std::io::Error::last_os_error().raw_os_error().filter(|&errno| errno != 0);
    if pointer.is_null() { Err(errno().unwrap_or(EIO)) } else { Ok(pointer) }
}

/// For the functions that give an error number.
fn done(errno: Errno) -> Result<(), Errno> {
    if errno == 0 { Ok(()) } else { Err(errno.abs()) }
}

fn attempt(work: impl FnOnce() -> Result<(), Errno>) -> Errno {
    work().err().unwrap_or(0)
}
