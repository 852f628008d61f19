//! The RMA service, which serves a worker's regions whether or not its threads are in the library.
//!
//! The service has connections of its own, on which the helper thread sleeps. A request wakes the
//! helper and makes the service warm; while it is, each progress call of the worker polls it too. If
//! those calls come often enough, the helper stops listening and only looks in now and then, so that
//! a request costs no system call. Without requests it goes cold, and costs a progress call one load.

use super::helper;
use super::settings::Settings;
use super::wait_set::WaitSet;
use crate::base::{Handle, Result, Rights};
use crate::endpoint::Linux;
use crate::memory::{Area, Region};
use crate::protocol::rma::Target;
use crate::sys::clock::{self, MICROSECOND, MILLISECOND};
use crate::sys::poller::Poller;
use crate::sys::task::{Next, TaskHandle};
use crate::sys::{host, mutex};
use crate::wire::address::{LONGEST_NAME, WorkerId};
use crate::wire::packed_rkey::PackedRkey;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

/// The longest that a request waits where the worker has just stopped polling.
const CHECK_INTERVAL: u64 = 500 * MICROSECOND;
/// For how long the helper stands back, so that the worker can run or release the lock.
const BACKOFF: u64 = 20 * MICROSECOND;
/// How long the service stays warm after a request.
const WARM_TIME: u64 = 20 * MILLISECOND;
/// The worker counts as polling if it earns a point this often. A poll earns one, and one that
/// finds work as many as the longest copy may take.
const POINT_TIME: u64 = 2 * MICROSECOND;
const POINTS_FOR_WORK: u64 = 128;
/// For how long after a request the helper polls a GPU without sleeping.
const DEVICE_SPIN_TIME: u64 = MILLISECOND;
/// How often the worker polls right after a request. That takes less than a microsecond.
const POLLS_AFTER_WORK: usize = 48;
/// The most polls that the helper makes before it looks again at what the worker does.
const MOST_POLLS: usize = 64;

struct Shared {
    target: Mutex<Target<Linux>>,
    is_warm: AtomicBool,
    /// The worker's points, and its polls that found work. Both change under the lock.
    points: AtomicU64,
    requests: AtomicU64,
    just_worked: AtomicBool,
    /// Whether the helper sleeps on the descriptors. It changes under the lock.
    is_listening: AtomicBool,
    /// The helper has served something that the worker has not heard of.
    has_news: AtomicBool,
    poller: Arc<Poller>,
    wait_set: Arc<WaitSet>,
}

/// What the helper remembers from one call of the service's task to the next.
#[derive(Default)]
struct History {
    looked_at: u64,
    /// When a request was last served, or zero.
    worked_at: u64,
    /// The worker's counts at the last look.
    points: u64,
    requests: u64,
    /// Whether the worker may be waiting for the helper's core in order to poll.
    should_back_off: bool,
    has_backed_off: bool,
}

struct Look {
    worked: bool,
    /// For how many nanoseconds the helper may sleep on the descriptors.
    sleep: u64,
}

pub struct Service {
    shared: Arc<Shared>,
    task: Option<Box<dyn TaskHandle>>,
}

impl Service {
    pub fn start(worker: &str, settings: &Settings, wait_set: Arc<WaitSet>) -> Result<Self> {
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
            poller,
            wait_set,
        });
        // From here on a failure drops the service, which closes its connections.
        let mut service = Self { shared: shared.clone(), task: None };
        let futex = service.target().transports.owner_futex()?;
        let mut history = History { looked_at: clock::now(), ..History::default() };
        let task = move || {
            let next = catch_unwind(AssertUnwindSafe(|| shared.serve(&mut history)));
            // After a panic on any thread, origins must not wait for good.
            next.ok().flatten().unwrap_or_else(|| {
                shared.close();
                Next::Never
            })
        };
        service.task = Some(helper::spawn_owning(Box::new(task), Some(futex))?);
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
        let (rkey, area) = (target.rkey(region, rights)?.0, target.region(region)?);
        let (start, length) = (area.start() as u64, area.length() as u64);
        let (is_device, service) = (area.takes_devices(), target.transports.address().clone());
        Ok(PackedRkey { owner, rkey, start, length, is_device, service }.encode())
    }

    /// Asks origins to report their signals, since the worker is about to sleep.
    pub fn watch(&self) {
        self.target().watch();
    }

    /// Polls the service for one of the worker's progress calls, and returns whether
    /// a region may have changed.
    #[inline(always)]
    pub fn progress(&self) -> bool {
        self.is_warm() && self.shared.poll()
    }

    #[inline(always)]
    pub fn is_warm(&self) -> bool {
        self.shared.is_warm.load(Relaxed)
    }
}

impl Shared {
    #[inline(never)]
    fn poll(&self) -> bool {
        let Ok(mut target) = self.target.try_lock() else { return false };
        // An origin that has just had an answer often has its next request ready.
        let polls = if self.just_worked.load(Relaxed) { POLLS_AFTER_WORK } else { 1 };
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

    /// This is one call of the helper's task. It returns `None` once a panic has poisoned the lock.
    fn serve(&self, history: &mut History) -> Option<Next> {
        let target = match self.target.try_lock() {
            Ok(target) => Some(target),
            Err(TryLockError::WouldBlock) => None,
            Err(TryLockError::Poisoned(_)) => return None,
        };
        let (now, was_warm) = (clock::now(), self.is_warm.load(Relaxed));
        let earned = self.points.load(Relaxed) - history.points;
        let worker_polls = earned * POINT_TIME > now - history.looked_at;
        let requests = self.requests.load(Relaxed);
        if requests != std::mem::replace(&mut history.requests, requests) {
            history.worked_at = now;
        }
        history.points += earned;
        history.looked_at = now;
        let (is_locked, mut sleep, mut has_jobs) = (target.is_none(), 0, false);
        if let Some(mut target) = target {
            let is_away = was_warm && !worker_polls && !self.wait_set.is_armed();
            let look = self.look(&mut target, worker_polls, is_away);
            if look.worked {
                history.worked_at = now;
            }
            sleep = look.sleep;
            has_jobs = target.has_jobs();
        }
        let is_warm = history.worked_at != 0 && now - history.worked_at < WARM_TIME;
        self.is_warm.store(is_warm, Relaxed);
        if !std::mem::take(&mut history.has_backed_off) && (earned > 0 || !was_warm) {
            history.should_back_off = true;
        }
        Some(if worker_polls {
            Next::After(CHECK_INTERVAL)
        } else if is_locked {
            // Waiting for the lock would hold up the other tasks.
            Next::After(BACKOFF)
        } else if sleep == 0 && std::mem::take(&mut history.should_back_off) {
            // Requests keep coming, and a worker that would poll may be waiting for this core.
            history.has_backed_off = true;
            Next::After(BACKOFF)
        } else if has_jobs && now - history.worked_at < DEVICE_SPIN_TIME {
            std::thread::yield_now();
            Next::After(0)
        } else if sleep == 0 {
            Next::After(0)
        } else {
            Next::OnEvent(self.poller.clone(), if is_warm { sleep.min(WARM_TIME) } else { sleep })
        })
    }

    /// Serves the requests that have come. `is_away` tells origins that the worker is not polling.
    fn look(&self, target: &mut Target<Linux>, worker_polls: bool, is_away: bool) -> Look {
        target.transports.disarm();
        target.transports.set_polling(false);
        let polls = if worker_polls { 1 } else { MOST_POLLS };
        let busy_polls = (0..polls).take_while(|_| target.progress(is_away)).count();
        let (mut worked, mut sleep) = (busy_polls > 0, 0);
        if !worker_polls && busy_polls < polls {
            // A lasting shortage has nobody to be reported to, and is tried again.
            let is_armed = target.transports.arm(target.is_blocked()).is_ok();
            if target.progress(is_away) {
                worked = true;
            } else if is_armed && !target.is_stalled && !target.has_jobs() {
                sleep = target.transports.longest_sleep();
            } else {
                sleep = MILLISECOND;
            }
        }
        target.transports.set_polling(worker_polls);
        self.is_listening.store(sleep > 0, Relaxed);
        if worked {
            self.has_news.store(true, Relaxed);
            self.is_warm.store(true, Relaxed);
            if self.wait_set.is_armed() {
                self.wait_set.wake();
            }
        }
        Look { worked, sleep }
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
        drop(self.task.take());
        self.shared.close();
    }
}
