//! Keeps a closing worker's sockets open until the other hosts have all that was sent.
//!
//! Closing earlier could reset a connection, and lose the rest. A peer that lives and does not read
//! holds this up. If that peer is in this process, it may be waiting for this very thread, so its
//! socket is left to a thread of its own; the two end together in any case.

use super::inbox::SCRATCH_BYTES;
use super::link::Link;
use crate::sys::{clock, tcp, thread};
use crate::wire::address::WorkerId;
use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// With the process id, since a forked child inherits the set.
fn residents() -> MutexGuard<'static, BTreeSet<(u32, WorkerId)>> {
    static RESIDENTS: Mutex<BTreeSet<(u32, WorkerId)>> = Mutex::new(BTreeSet::new());
    RESIDENTS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn move_in(worker: WorkerId) {
    residents().insert((std::process::id(), worker));
}

pub fn is_resident(worker: WorkerId) -> bool {
    residents().contains(&(std::process::id(), worker))
}

pub fn move_out(worker: WorkerId, mut links: Vec<Link>, patience: Duration) {
    residents().remove(&(std::process::id(), worker));
    release_delivered(&mut links, patience);
    let (near, far): (Vec<_>, _) = links.into_iter().partition(|link| is_resident(link.worker));
    if !near.is_empty() {
        let _ = thread::spawn("tagwire-linger", move || linger(near, patience));
    }
    linger(far, patience);
}

fn release_delivered(links: &mut Vec<Link>, patience: Duration) {
    let mut scratch = vec![0; SCRATCH_BYTES];
    links.retain(|link| {
        let socket = &link.outbox.socket;
        // A peer that is closing too waits for the same.
        let heard =
            (0..64).map(|_| tcp::receive(socket, &mut scratch)).find(|got| !matches!(got, Ok(1..)));
        let owes = !link.outbox.flush().1 || tcp::has_unacknowledged(socket);
        owes && !matches!(heard, Some(Err(_))) && tcp::silence(socket) <= patience
    });
}

fn linger(mut links: Vec<Link>, patience: Duration) {
    let mut nap = 50 * clock::MICROSECOND;
    while !links.is_empty() {
        clock::sleep(nap);
        nap = (nap * 2).min(2 * clock::MILLISECOND);
        release_delivered(&mut links, patience);
    }
}
