//! Keeps a closing worker's sockets open until the other hosts have all that was sent.
//!
//! Closing earlier could reset a connection, and lose the rest. A peer that lives and does not read
//! holds this up. If that peer is in this process, it may be waiting for this very thread, so its
//! socket is left to the helper thread.

use super::outbox::Outbox;
use crate::sys::clock;
use crate::sys::exit::{Delivery, Wait};
use crate::sys::task::{Next, SpawnTask};
use crate::transport::in_process;
use crate::wire::address::WorkerId;
use std::sync::Arc;

pub fn close(worker: WorkerId, mut outboxes: Vec<Arc<Outbox>>, spawn_task: SpawnTask) {
    release_delivered(&mut outboxes);
    let (near, far): (Vec<_>, _) = outboxes.into_iter().partition(|it| it.is_within_process());
    let mut task = None;
    if !near.is_empty() {
        let mut step = linger(near);
        task = spawn_task(Box::new(move || step().map_or(Next::Never, Next::After))).ok();
    }
    std::iter::from_fn(linger(far)).for_each(clock::sleep);
    in_process::remove(worker, task);
}

fn release_delivered(outboxes: &mut Vec<Arc<Outbox>>) {
    outboxes.retain(|outbox| {
        outbox.discard_input();
        outbox.is_pending()
    });
}

/// Each call of the result closes the sockets that are done, and returns how many nanoseconds to
/// wait for the next call, or `None` once all are closed.
fn linger(mut outboxes: Vec<Arc<Outbox>>) -> impl FnMut() -> Option<u64> {
    let mut wait = Wait::default();
    move || {
        release_delivered(&mut outboxes);
        Some(wait.next_pause(&**outboxes.first()?))
    }
}
