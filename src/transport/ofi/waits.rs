//! The waits for peers' answers: at `exit`, as a worker closes, and as a region ends.
//!
//! A peer answers from its helper thread, so only one that is stopped holds these up. The peer may
//! be in this process, and the waiting thread the helper, so a wait runs all the process's engines.

use super::completions::Caller;
use super::ending::{GRACE, WHILE_ALIVE};
use super::state::{Connection, Engine, Shared, SharedEngine, has_reached};
use crate::base::ErrorKind;
use crate::sys::clock;
use crate::sys::exit::{self, Delivery, Wait};
use crate::sys::fork::PerProcess;
use crate::wire::ofi::WINDOW;
use std::sync::Arc;

static OPEN: PerProcess<Vec<SharedEngine>> = PerProcess::new();

/// Has an exit wait for an engine's frames, until [`unregister`].
pub fn register(shared: &SharedEngine) {
    let table = shared.lock().endpoint.table;
    exit::register(Arc::<Shared>::downgrade(shared));
    let mut open = OPEN.lock();
    open.push(shared.clone());
    (table.set_exit_hook)(Some(before_libfabric_ends));
}

/// The plugin outlasts this library, so it keeps no hook after the last engine.
pub fn unregister(shared: &SharedEngine) {
    let table = shared.lock().endpoint.table;
    let mut open = OPEN.lock();
    open.retain(|other| !Arc::ptr_eq(other, shared));
    if open.is_empty() {
        (table.set_exit_hook)(None);
    }
}

fn open_engines() -> Vec<SharedEngine> {
    OPEN.get().and_then(exit::lock_briefly).map(|open| open.clone()).unwrap_or_default()
}

/// Runs each engine that no other thread is running, and returns whether anything happened.
fn run_all() -> bool {
    let mut worked = false;
    for shared in open_engines() {
        if shared.try_lock().is_some_and(|mut engine| engine.progress(Caller::Other)) {
            shared.tell_worker();
            worked = true;
        }
    }
    worked
}

/// libfabric's destructor may run before this library's. No thread may call it afterwards.
extern "C" fn before_libfabric_ends() {
    let engines = open_engines();
    engines.iter().for_each(|shared| shared.wait_while(|| shared.is_pending()));
    for shared in engines {
        if let Some(mut engine) = exit::lock_briefly(&shared.engine) {
            engine.shut("this process is ending");
            shared.tell_worker();
        }
    }
}

impl Engine {
    /// Whether a living peer lacks any of the frames that were sent before the first call.
    fn owes_frames(&mut self) -> bool {
        let mut owes = false;
        // Each is asked, so that all answer at once.
        for peer in self.connections.peers() {
            let Some(Connection { outbound, auxiliary, .. }) = self.connections.get(peer) else {
                continue;
            };
            let owed = *outbound.owed.get_or_insert(outbound.sent);
            let is_gone = !has_reached(outbound.acknowledged, owed) && auxiliary.is_gone();
            owes |= !is_gone && !self.is_acknowledged(peer, Some(owed));
        }
        owes
    }
}

impl Shared {
    fn wait_while(&self, mut is_waiting: impl FnMut() -> bool) {
        let mut wait = Wait::default();
        while is_waiting() {
            if !run_all() {
                wait.pause(self);
            }
        }
    }

    /// Returns once peers have all that was sent, and the provider has let go of all memory.
    pub fn close(&self) {
        self.wait_while(|| self.lock().owes_frames());
        let mut engine = self.lock();
        for peer in engine.connections.peers() {
            engine.begin_ending(peer, ErrorKind::Closed.into(), WHILE_ALIVE);
        }
        drop(engine);
        // The shm provider's peers copy this process's memory themselves, even after it has closed.
        // A peer's last message is awaited too, since ofi_rxm crashes if one arrives as it closes.
        let began = clock::now();
        let is_in_use = |it: &mut Connection| {
            let may_send = it.is_wired_up && !it.target.is_released && clock::now() - began < GRACE;
            (may_send || !it.is_quiet()) && !it.is_overdue(clock::now()) && !it.auxiliary.is_gone()
        };
        self.wait_while(|| self.lock().connections.0.iter_mut().any(is_in_use));
        let mut engine = self.lock();
        (0..WINDOW).take_while(|_| engine.progress(Caller::Other)).for_each(drop);
        engine.endpoint.close();
        engine.connections.peers().into_iter().for_each(|peer| _ = engine.retire(peer));
    }

    /// Deregisters a region, once no peer has an operation on it or will start one.
    pub fn withdraw(&self, region: u64) {
        let mut engine = self.lock();
        let Some(registered) = engine.exposed.remove(&region) else { return };
        let holders = engine.revoke(region);
        drop(engine);
        let mut holders: Vec<_> = holders.into_iter().map(|peer| (peer, u64::MAX)).collect();
        self.wait_while(|| {
            let (mut engine, now) = (self.lock(), clock::now());
            holders.retain_mut(|(peer, deadline)| {
                let Some(connection) = engine.connections.get(*peer) else { return false };
                if connection.auxiliary.is_gone() {
                    *deadline = (now + GRACE).min(*deadline);
                }
                if now >= *deadline || connection.is_overdue(now) {
                    connection.target.leases.remove(&region);
                }
                connection.target.leases.contains(&region)
            });
            !holders.is_empty() && !engine.endpoint.is_closed()
        });
        self.lock().endpoint.deregister(registered);
    }
}

impl Delivery for Shared {
    fn is_pending(&self) -> bool {
        run_all();
        exit::lock_briefly(&self.engine).is_some_and(|mut engine| engine.owes_frames())
    }

    fn report_wait(&self) {
        let Some(engine) = exit::lock_briefly(&self.engine) else { return };
        let is_owed = |it: &&Connection| it.outbound.flushed.is_some() && !it.auxiliary.is_gone();
        let in_use = || engine.connections.iter().find(|it| !it.is_quiet());
        if let Some(Connection { name, .. }) = engine.connections.iter().find(is_owed) {
            engine
                .log
                .notice(format_args!("cannot end until {name} reads the messages sent to it"));
        } else if let Some(Connection { name, .. }) = in_use() {
            engine.log.notice(format_args!("waits for {name} to end its one-sided operations"));
        }
    }
}
