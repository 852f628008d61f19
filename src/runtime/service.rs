//! Serves a worker's regions, whether or not its threads are in the library.
//!
//! The service has connections of its own, on which a helper thread sleeps. A request wakes the
//! helper and makes the service warm; while it is, each turn of the worker polls it too. If those
//! turns come often enough, the helper stops listening and only looks in now and then, so that a
//! request costs no system call. Without requests the service goes cold, and costs a turn one load.

use super::settings::Settings;
use super::wait_set::Bedroom;
use crate::base::{Error, ErrorKind, Handle, Result, Rights};
use crate::endpoint::Linux;
use crate::memory::Area;
use crate::memory::Region;
use crate::protocol::rma::Target;
use crate::sys::clock::{self, MICROSECOND, MILLISECOND};
use crate::sys::mutex;
use crate::sys::poller::Poller;
use crate::sys::{host, thread};
use crate::wire::address::{LONGEST_NAME, WorkerId};
use crate::wire::key::RegionKey;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::thread::JoinHandle;
use std::time::Duration;

/// The longest that a request waits where the worker has just stopped polling.
const NAP: u64 = 500 * MICROSECOND;
const TRIAL: u64 = 20 * MICROSECOND;
/// How long the service stays warm after a request.
const WARMTH: u64 = 20 * MILLISECOND;
/// The worker attends to the service if it earns a point this often. A poll earns one, and one
/// that finds work as many as the longest copy may take.
const POINT_TIME: u64 = 2 * MICROSECOND;
const POINTS_FOR_WORK: u64 = 128;
/// For how long after a request the helper watches a GPU without sleeping.
const VIGIL: u64 = MILLISECOND;
/// Less than a microsecond.
const HOPEFUL_POLLS: usize = 48;
/// The helper's turns between two looks at what the worker does.
const MOST_TURNS: usize = 64;

struct Shared {
    target: Mutex<Target<Linux>>,
    is_warm: AtomicBool,
    /// Changed under the lock: the worker's points, and its polls that found work.
    points: AtomicU64,
    requests: AtomicU64,
    just_worked: AtomicBool,
    /// Changed under the lock: whether the helper sleeps on the descriptors.
    is_listening: AtomicBool,
    /// The helper has served something that the worker has not heard of.
    has_news: AtomicBool,
    is_dismissed: AtomicBool,
    poller: Arc<Poller>,
    bedroom: Arc<Bedroom>,
}

pub struct Service {
    shared: Arc<Shared>,
    helper: Option<JoinHandle<()>>,
}

impl Service {
    pub fn start(worker: &str, settings: &Settings, bedroom: Arc<Bedroom>) -> Result<Self> {
        const SUFFIX: &str = " service";
        let mut name = String::from(worker);
        while name.len() + SUFFIX.len() > LONGEST_NAME {
            name.pop();
        }
        let poller = Poller::new()?;
        let shared = Arc::new(Shared {
            target: Mutex::new(Target::new(settings.open(&(name + SUFFIX), poller.clone())?)),
            is_warm: false.into(),
            points: 0.into(),
            requests: 0.into(),
            just_worked: false.into(),
            is_listening: false.into(),
            has_news: false.into(),
            is_dismissed: false.into(),
            poller,
            bedroom,
        });
        let mut service = Self { shared: shared.clone(), helper: None };
        let owner = service.target().transports.owner_futex();
        let helper = thread::spawn("tagwire-serve", move || {
            // After a panic on any thread, origins must not wait for good.
            owner.own_during(|| drop(catch_unwind(AssertUnwindSafe(|| shared.serve()))));
            shared.close();
        });
        service.helper = Some(helper.map_err(|error| {
            Error::new(ErrorKind::Resource, format_args!("cannot start a thread: {error}"))
        })?);
        Ok(service)
    }

    pub fn target(&self) -> MutexGuard<'_, Target<Linux>> {
        mutex::lock(&self.shared.target)
    }

    pub fn expose(&self, area: Area, rights: Rights) -> Result<Handle> {
        self.target().expose(area, rights, zerocopy::transmute!(host::random::<64>()?))
    }

    /// Afterwards no peer touches the memory. One that is stopped in mid-copy holds this up.
    pub fn withdraw(&self, region: Handle) -> Result<Area> {
        let mut target = self.target();
        let (area, is_granted) = target.withdraw(region)?;
        area.retire();
        if is_granted {
            target.transports.await_copies();
        }
        Ok(area)
    }

    pub fn key(&self, owner: WorkerId, region: Handle, rights: Rights) -> Result<Vec<u8>> {
        let mut target = self.target();
        let (pass, area) = (target.pass(region, rights)?.0, target.region(region)?);
        let (start, length) = (area.start() as u64, area.length() as u64);
        let (is_device, service) = (area.is_device(), target.transports.address().clone());
        Ok(RegionKey { owner, pass, start, length, is_device, service }.encode())
    }

    /// The worker is about to sleep.
    pub fn watch(&self) {
        self.target().watch();
    }

    /// The service's part of one of the worker's turns. True if a region may have changed.
    #[inline(always)]
    pub fn help(&self) -> bool {
        self.wants_help() && self.shared.poll()
    }

    #[inline(always)]
    pub fn wants_help(&self) -> bool {
        self.shared.is_warm.load(Relaxed)
    }
}

impl Shared {
    #[inline(never)]
    fn poll(&self) -> bool {
        let Ok(mut target) = self.target.try_lock() else { return false };
        // An origin that has just had an answer often has its next request ready.
        let polls = if self.just_worked.load(Relaxed) { HOPEFUL_POLLS } else { 1 };
        let worked = (0..polls).any(|_| target.progress(false));
        self.just_worked.store(worked, Relaxed);
        // This poll may have taken the event that was to wake the helper.
        if worked && self.is_listening.load(Relaxed) {
            self.is_listening.store(false, Relaxed);
            self.poller.wake();
        }
        let add = |count: &AtomicU64, more| count.store(count.load(Relaxed) + more, Relaxed);
        add(&self.points, if worked { POINTS_FOR_WORK } else { 1 });
        add(&self.requests, worked.into());
        worked | (self.has_news.load(Relaxed) && self.has_news.swap(false, Relaxed))
    }

    fn serve(&self) {
        let (mut looked_at, mut worked_at, mut points, mut requests) = (clock::now(), 0, 0, 0);
        let (mut may_be_back, mut trial_is_over) = (false, false);
        while !self.is_dismissed.load(Relaxed) {
            let mut target = match self.target.try_lock() {
                Ok(target) => Some(target),
                Err(TryLockError::WouldBlock) => None,
                Err(TryLockError::Poisoned(_)) => return,
            };
            let (now, was_warm) = (clock::now(), self.is_warm.load(Relaxed));
            let earned = self.points.load(Relaxed) - points;
            let is_attended = earned * POINT_TIME > now - looked_at;
            let mut worked = self.requests.load(Relaxed) != requests;
            (looked_at, points, requests) = (now, points + earned, self.requests.load(Relaxed));
            if target.is_none() && !is_attended {
                target = self.target.lock().ok();
            }
            let (mut sleep, mut has_jobs) = (0, false);
            if let Some(mut target) = target {
                let away = was_warm && !is_attended && !self.bedroom.is_occupied();
                let served;
                (served, sleep) = self.look(&mut target, is_attended, away);
                (worked, has_jobs) = (worked | served, target.has_jobs());
            }
            worked_at = if worked { now } else { worked_at };
            let is_warm = worked_at != 0 && now - worked_at < WARMTH;
            self.is_warm.store(is_warm, Relaxed);
            may_be_back |= !std::mem::take(&mut trial_is_over) && (earned > 0 || !was_warm);
            if is_attended {
                std::thread::park_timeout(Duration::from_nanos(NAP));
            } else if sleep == 0 && std::mem::take(&mut may_be_back) {
                // Requests keep coming, and a worker that would poll may be waiting for this core.
                std::thread::park_timeout(Duration::from_nanos(TRIAL));
                trial_is_over = true;
            } else if has_jobs && now - worked_at < VIGIL {
                std::thread::yield_now();
            } else if sleep > 0 {
                self.poller.sleep(Duration::from_nanos(if is_warm {
                    sleep.min(WARMTH)
                } else {
                    sleep
                }));
            }
        }
    }

    /// Serves what is there. Returns whether there was anything, and how long the helper may sleep.
    fn look(&self, target: &mut Target<Linux>, is_attended: bool, away: bool) -> (bool, u64) {
        target.transports.disarm();
        target.transports.set_polling(false);
        let turns = if is_attended { 1 } else { MOST_TURNS };
        let busy_turns = (0..turns).take_while(|_| target.progress(away)).count();
        let (mut worked, mut sleep) = (busy_turns > 0, 0);
        if !is_attended && busy_turns < turns {
            // A lasting shortage has nobody to be reported to, and is tried again.
            let is_armed = target.transports.arm(target.is_blocked()).is_ok();
            if target.progress(away) {
                worked = true;
            } else if is_armed && !target.is_stalled && !target.has_jobs() {
                sleep = target.transports.longest_sleep();
            } else {
                sleep = MILLISECOND;
            }
        }
        target.transports.set_polling(is_attended);
        self.is_listening.store(sleep > 0, Relaxed);
        if worked {
            self.has_news.store(true, Relaxed);
            self.is_warm.store(true, Relaxed);
            if self.bedroom.is_occupied() {
                self.bedroom.wake();
            }
        }
        (worked, sleep)
    }

    /// Returns once no peer can write this process's memory.
    fn close(&self) {
        let mut target = mutex::lock(&self.target);
        self.is_warm.store(false, Relaxed);
        target.regions().for_each(Area::retire);
        target.transports.close();
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.shared.is_dismissed.store(true, Relaxed);
        self.shared.poller.wake();
        match self.helper.take() {
            Some(helper) => {
                helper.thread().unpark();
                let _ = helper.join();
            }
            None => self.shared.close(),
        }
    }
}
