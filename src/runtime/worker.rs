//! A worker: its state, the ways to enter it, and its beginning and end.

use super::context::Context;
use super::engine::Engine;
use super::inspection::Inspection;
use super::lock::{Failsafe, Lock};
use super::message::Handler;
use super::queue_slots::QueueSlots;
use super::request::{CallbackQueue, RequestPtr};
use super::service::Service;
use super::settings::Settings;
use super::summary::Summary;
use super::wait_set::{Sleepers, WaitSet};
use crate::base::Result;
use crate::endpoint::Transports;
use crate::memory::cuda::{self, Cuda};
use crate::protocol::{Counters, Delivery};
use crate::sys::clock::SECOND;
use crate::sys::poller::Poller;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Once, OnceLock};

/// How long a worker that is being destroyed waits for room for the answers that it owes.
const LINGER: u64 = 2 * SECOND;

/// The progress function of a runtime around the worker. Waits call it now and then, with the
/// worker unlocked, and keep their sleeps short. It returns true to forbid sleep.
pub type Host = Box<dyn Fn() -> bool + Send + Sync>;

#[derive(Default)]
#[non_exhaustive]
pub struct WorkerOptions {
    /// What logs and errors call the worker, in 32 bytes at most. By default, its process id.
    pub name: Option<String>,
    /// Whether several threads may call it at once.
    pub thread_safe: bool,
    pub host: Option<Host>,
    /// The network devices that it uses, as a comma list. By default, those of `TAGWIRE_DEVICES`.
    pub devices: Option<String>,
    /// Whether an RMA operation takes effect after its target's earlier ones of another kind, and a
    /// message arrives after the puts and atomics before it, with no fence or flush.
    pub ordered: bool,
    /// This option has no effect, since Tagwire learns of released pages from the kernel.
    pub releases_are_reported: bool,
}

/// All that lies under the worker's lock.
pub(super) struct Locked {
    pub engine: Engine,
    pub sleepers: Sleepers,
    /// The handlers of active messages, by number.
    pub handlers: BTreeMap<u32, (Handler, Delivery)>,
    pub summary: Option<Summary>,
    /// The box keeps this apart from what the fast paths read.
    pub queues: Box<QueueSlots>,
}

/// Peers learn of the failure, and none writes a buffer of the caller's after it is reported.
impl Failsafe for Locked {
    fn make_safe(&mut self) {
        self.engine.transports.close();
        cuda::await_copies();
    }
}

/// Sends and receives for one process, which must be the one that made it.
///
/// Dropping it cancels what is pending and runs those callbacks, which must not call it.
// A forked child must leave the fields in `ManuallyDrop` to its parent.
pub struct Worker {
    pub(super) lock: ManuallyDrop<Lock<Locked>>,
    pub(super) wait_set: Arc<WaitSet>,
    /// This grows when yielding lets other threads run, and shrinks when it does not.
    pub(super) crowding: AtomicU32,
    pub(super) untimed_yields: AtomicU32,
    pub(super) outer_progress: Option<Host>,
    /// The first region starts the service.
    pub(super) service: ManuallyDrop<OnceLock<Service>>,
    pub(super) cuda: ManuallyDrop<Option<Cuda>>,
    pub(super) settings: Settings,
    /// The user is told once that a queue grows past its limit.
    pub(super) budget_notice: Once,
    pub(super) backlog_notice: Once,
    pub(super) inspection: Box<Inspection>,
    address: Vec<u8>,
    process: u32,
}

impl Worker {
    /// Makes a worker, which peers can reach from now on.
    ///
    /// # Safety
    /// Unless the options make it thread-safe, no two threads call the worker at once, except
    /// [`Self::wake`], [`Self::give_way`], [`Self::descriptor`] and [`Self::address`].
    pub unsafe fn new(context: &Context, options: WorkerOptions) -> Result<Self> {
        let (mut settings, process) = (context.settings.clone(), std::process::id());
        let name = options.name.unwrap_or_else(|| format!("process {process}"));
        let poller = Poller::new()?;
        if let Some(list) = &options.devices {
            settings.set("devices", list)?;
        }
        settings.transports.rdma.chosen = Some(Arc::default());
        settings.transports.rdma.obstacle = Arc::default();
        let transports = settings.open(&name, poller.clone())?;
        let address = transports.address().encode();
        let inspection = Inspection::new(&transports.address().identity.id, poller.clone());
        let mut engine = Engine::new(transports, CallbackQueue::default(), settings.engine);
        engine.start_remotes_at(u32::from_ne_bytes(crate::sys::host::random()?));
        if options.ordered {
            engine.keep_order();
        }
        let summary = Summary::begin(name, &settings, &engine.transports);
        let wait_set = WaitSet::new(poller);
        let sleepers = Sleepers::new(wait_set.clone());
        let queues = Box::default();
        let locked = Locked { engine, sleepers, handlers: BTreeMap::new(), summary, queues };
        Ok(Self {
            // SAFETY: without `thread_safe` only one thread at a time calls the methods that lock.
            lock: ManuallyDrop::new(unsafe { Lock::new(locked, options.thread_safe) }),
            wait_set,
            crowding: AtomicU32::new(0),
            untimed_yields: AtomicU32::new(0),
            outer_progress: options.host,
            service: ManuallyDrop::default(),
            cuda: ManuallyDrop::new(settings.cuda()),
            settings,
            budget_notice: Once::new(),
            backlog_notice: Once::new(),
            inspection,
            address,
            process,
        })
    }

    /// Enters the worker for work that may give sleeping threads something to do, and wakes them.
    #[inline(always)]
    pub(super) fn with<R>(&self, work: impl FnOnce(&mut Engine) -> Result<R>) -> Result<R> {
        self.with_locked(|locked| work(&mut locked.engine))?
    }

    /// Like [`Self::with`], for work that needs more than the engine.
    #[inline(always)]
    pub(super) fn with_locked<R>(&self, work: impl FnOnce(&mut Locked) -> R) -> Result<R> {
        self.lock.with(|locked| {
            locked.sleepers.interrupt(&mut locked.engine.transports);
            work(locked)
        })
    }

    /// Enters the worker for a question, which leaves sleeping threads asleep.
    #[inline(always)]
    pub(super) fn inspect<R>(&self, question: impl FnOnce(&mut Engine) -> R) -> Result<R> {
        self.lock.with(|locked| question(&mut locked.engine))
    }

    /// Enters the worker for a fast path. It declines where that would take the mutex, or where a
    /// sleeping thread would have to be woken.
    #[inline(always)]
    pub(super) fn try_with<R>(&self, work: impl FnOnce(&mut Engine) -> Option<R>) -> Option<R> {
        self.lock.try_with(
            #[inline(always)]
            |locked| if locked.sleepers.is_armed() { None } else { work(&mut locked.engine) },
        )
    }

    /// Returns what a peer needs to reach this worker. It holds a secret: give it to peers alone.
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// Returns the counts since the worker's start.
    pub fn counters(&self) -> Result<Counters> {
        self.inspect(|engine| engine.counters())
    }

    /// Whether `TAGWIRE_SUMMARY` is on for this worker.
    pub fn prints_summary(&self) -> bool {
        self.settings.summary
    }

    /// Prints now what `TAGWIRE_SUMMARY` would have the worker print as it is dropped, and nothing
    /// later. It is for a worker that is still alive as the process ends.
    pub fn print_summary(&self) {
        let _ = self.lock.with(|Locked { engine, summary, .. }| {
            if let Some(summary) = summary.take() {
                summary.finish(engine);
            }
        });
    }

    /// A forked child shares the sockets and the memory, and must leave them to its parent.
    fn is_in_own_process(&self) -> bool {
        std::process::id() == self.process
    }

    /// Drops the handlers, and sends the answers that peers are waiting for.
    fn prepare_to_close(&self) {
        drop(self.lock.with(|locked| std::mem::take(&mut locked.handlers)));
        let _ = self.poll(Transports::hurry);
        let _ = self.wait(LINGER, || self.inspect(|engine| !engine.owes_frames()).unwrap_or(true));
    }

    /// Ends every connection and cancels what is pending, as dropping the worker does. Here the
    /// callbacks may still call it. Afterwards it can only be dropped.
    pub fn shut_down(&self) -> Result<()> {
        if !self.is_in_own_process() {
            return Ok(());
        }
        self.prepare_to_close();
        let due = self.with(|engine| {
            engine.transports.close();
            engine.abandon();
            Ok(engine.completions().pop())
        })?;
        due.map_or(Ok(()), |request| self.run_callbacks(request))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if !self.is_in_own_process() {
            return;
        }
        self.outer_progress = None;
        self.inspection.describer.take();
        self.lock.get_mut().queues.detach();
        self.prepare_to_close();
        drop(self.service.take());
        let is_sound = !self.lock.is_poisoned();
        let Locked { engine, summary, .. } = self.lock.get_mut();
        if let Some(summary) = summary.take().filter(|_| is_sound) {
            summary.finish(engine);
        }
        engine.transports.close();
        if is_sound {
            engine.abandon();
            std::iter::from_fn(|| engine.completions().pop()).for_each(RequestPtr::call_back);
        }
        // SAFETY: the worker is being dropped, and nothing below uses its lock.
        unsafe { ManuallyDrop::drop(&mut self.lock) };
        drop(self.cuda.take());
    }
}
