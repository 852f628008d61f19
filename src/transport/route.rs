//! Picks the transport between two workers from their addresses alone, so that both pick the same.

use super::directory::Route;
use crate::wire::address::Address;

/// Why two workers cannot share memory, if they cannot.
pub fn shm_obstacle(own: &Address, peer: &Address) -> Option<&'static str> {
    // Zero is unknown, and differs from nothing.
    let differ = |ours: u128, theirs: u128| ours != theirs && ours != 0 && theirs != 0;
    let (here, there) = (&own.place, &peer.place);
    let has_other_way = !own.tcp.is_empty() && !peer.tcp.is_empty();
    let shares_folder = own.folder.is_some() && own.folder == peer.folder;
    if !own.shm {
        Some("TAGWIRE_TRANSPORTS leaves out shm")
    } else if !peer.shm {
        Some("its TAGWIRE_TRANSPORTS leaves out shm")
    } else if differ(u128::from_be_bytes(here.host), u128::from_be_bytes(there.host)) {
        Some("it is on another host")
    } else if differ(here.network.get().into(), there.network.get().into()) && !shares_folder {
        Some("it is in another network namespace, and the two share no TAGWIRE_SOCKET_DIR")
    } else if has_other_way && (here.host == [0; 16] || there.host == [0; 16]) {
        Some("/proc does not tell whether it is on this host")
    } else if has_other_way && here.user != there.user {
        // In nested user namespaces the numbers may differ for one user, so shm is worth a try.
        Some("it is another user's")
    } else {
        None
    }
}

/// The error says why each transport will not do.
pub fn choose(own: &Address, peer: &Address) -> Result<Route, String> {
    let Some(not_shm) = shm_obstacle(own, peer) else { return Ok(Route::Local) };
    let not_tcp = match (own.tcp.is_empty(), peer.tcp.is_empty()) {
        (true, _) => "TAGWIRE_TRANSPORTS or TAGWIRE_DEVICES leaves no way for tcp or verbs",
        (_, true) => "its TAGWIRE_TRANSPORTS or TAGWIRE_DEVICES leaves no way for tcp or verbs",
        _ => return Ok(Route::Network),
    };
    Err(format!("{not_shm}, and {not_tcp}"))
}
