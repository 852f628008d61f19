//! Keeps a closing worker's sockets open until the other hosts have all that was sent.
//!
//! Closing earlier could reset a connection, and lose the rest. A peer that lives and does not read
//! holds this up. If that peer is in this process, it may be waiting for this very thread, so its
//! socket is left to a thread of its own.

use super::outbox::Outbox;
use crate::sys::exit::{Delivery, Wait};
use crate::sys::thread;
use crate::transport::residents;
use crate::wire::address::WorkerId;
use std::sync::Arc;

pub fn close(worker: WorkerId, mut outboxes: Vec<Arc<Outbox>>) {
    release_delivered(&mut outboxes);
    let (near, far): (Vec<_>, _) = outboxes.into_iter().partition(|it| it.is_within_process());
    let helper = (!near.is_empty()).then(|| thread::spawn("tagwire-linger", || linger(near)));
    linger(far);
    residents::remove(worker, helper.and_then(Result::ok));
}

fn release_delivered(outboxes: &mut Vec<Arc<Outbox>>) {
    outboxes.retain(|outbox| {
        outbox.discard_input();
        outbox.is_pending()
    });
}

fn linger(mut outboxes: Vec<Arc<Outbox>>) {
    let mut wait = Wait::default();
    while let Some(first) = outboxes.first() {
        wait.pause(&**first);
        release_delivered(&mut outboxes);
    }
}
