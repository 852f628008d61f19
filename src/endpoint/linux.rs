//! The transports of a real worker.

use super::listener::Listeners;
use super::state::LOCAL;
use super::transports::{Dynamic, LISTENERS, Platform, Transports};
use crate::base::{Error, ErrorKind, Result};
use crate::memory::{Area, Data};
use crate::sys::log::{Level, Log};
use crate::sys::poller::Poller;
use crate::sys::robust_list::RobustEntry;
use crate::sys::task::SpawnTask;
use crate::sys::{clock, host, shortage};
use crate::transport::shm::Shm;
use crate::transport::tcp::handshake::Sockets;
use crate::transport::{DRIVERS, Local, Options, Setup, Transport};
use crate::wire::address::{Address, Identity, Place};
use std::sync::Arc;

pub struct Linux {
    poller: Arc<Poller>,
}

impl Platform for Linux {
    type Buffer = Data;
    type Region = Area;
    type Local = Shm;
    type Other = dyn Transport + Send;

    const POLLS_A_TICK: u32 = 4096;

    fn upcast(other: &Self::Other) -> &dyn Transport {
        other
    }

    fn upcast_mut(other: &mut Self::Other) -> &mut dyn Transport {
        other
    }

    fn now(&self) -> u64 {
        clock::now()
    }

    fn stopwatch() -> u64 {
        clock::now()
    }

    #[inline(always)]
    fn jiffy(&self) -> u64 {
        clock::jiffy()
    }

    fn events(&self) -> Vec<(u8, u64)> {
        self.poller.ready()
    }
}

/// Whether a worker can do without a transport that failed to open. A sandbox that has no network
/// still has shared memory, which is enough as long as nobody asked for more.
fn can_do_without(options: &Options, error: &Error) -> bool {
    options.list.allows("shm")
        && options.devices.is_all()
        && options.ports == (0..=0)
        && error.kind() != ErrorKind::InvalidSetting
        && !shortage::is_about_descriptors(error)
}

impl Transports<Linux> {
    /// Opens each transport that the options allow, for a new worker with this name.
    pub fn open(
        name: &str,
        options: &Options,
        level: Level,
        poller: Arc<Poller>,
        spawn_task: SpawnTask,
    ) -> Result<Self> {
        let identity = Identity::new(host::random()?, host::random()?, name)?;
        let log = Log { level, worker: identity.name() };
        if log.is_enabled(Level::Warn) {
            for entry in options.devices.absent() {
                log.line(Level::Warn, format_args!("no device that is up here matches {entry}"));
            }
        }
        let mut address = Address::of_caller(identity);
        address.place = Place {
            host: host::boot_id(),
            network: host::network_namespace().into(),
            user: host::user().into(),
        };
        let local = Shm::new(options, &mut address, poller.for_owner(LOCAL), log.clone())?;
        let mut others: Vec<Dynamic<Linux>> = Vec::new();
        for driver in DRIVERS {
            let setup = Setup {
                options,
                address: &mut address,
                poller: poller.for_owner(others.len() as u8 + 1),
                log: log.clone(),
                spawn_task,
                needs_auxiliary: others.iter_mut().any(|other| other.wireup().is_some()),
            };
            match (driver.open)(setup) {
                Err(error) if can_do_without(options, &error) => {
                    log.line(Level::Warn, error.within(format_args!("{} is off", driver.name)));
                }
                opened => others.extend(opened?),
            }
        }
        let sockets = Sockets::new(poller.for_owner(LISTENERS), options.keepalive);
        let mut transports = Self::new(Linux { poller }, address, local, others, log.clone());
        let interfaces = transports.tcp().map(|(_, tcp)| tcp.interfaces.clone());
        let interfaces = interfaces.unwrap_or_default();
        transports.listeners = Some(Listeners::new(&transports.address, interfaces, sockets, log));
        Ok(transports)
    }

    /// Takes the place of a poll where that would plainly find nothing, and returns whether it did.
    /// A caller that has long done nothing else reads the clock on every 32nd call alone. One
    /// that may not read it is declined then, and so makes no call.
    #[inline(always)]
    pub fn try_skip_poll(&mut self, may_read_clock: bool) -> bool {
        let is_spinning = self.idle_checks >= 64 && !self.idle_checks.is_multiple_of(32);
        let is_idle = (is_spinning || may_read_clock)
            && self.polls_until_tick > 0
            && !self.others_need_polls
            && self.local.is_silent()
            && (is_spinning || clock::jiffy() == self.jiffy);
        if is_idle {
            self.polls_until_tick -= 1;
            self.idle_checks += 1;
        }
        is_idle
    }

    /// Undoes [`Self::arm`].
    pub fn disarm(&mut self) {
        self.hurry();
        self.local.disarm();
    }

    /// Says whether the caller will go on polling. Busy local peers then stop signalling each frame,
    /// which makes the next sleep cost a `membarrier`.
    pub fn set_polling(&mut self, keeps_polling: bool) {
        self.local.set_promoting(keeps_polling);
    }

    /// The word that local peers read to learn of this process's death, once a thread owns it.
    pub fn owner_futex(&self) -> Result<RobustEntry> {
        self.local.owner_futex()
    }

    /// Returns once the copies that peers are making into this process now have ended.
    pub fn await_copies(&mut self) {
        self.local.await_copies();
    }
}
