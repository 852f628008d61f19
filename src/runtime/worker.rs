//! A worker's life, its endpoints, and progress.

use super::backpressure::Notices;
use super::context::Context;
use super::lock::{Failsafe, Lock};
use super::request::{Finished, Token};
use super::service::Service;
use super::settings::Settings;
use super::summary::Summary;
use super::wait::Host;
use super::wait_set::Sleepers;
use crate::base::{PeerId, Result};
use crate::endpoint::{Linux, Transports};
use crate::memory::cuda::Cuda;
use crate::protocol::{self, Counters, Traffic};
use crate::sys::clock::SECOND;
use crate::sys::poller::Poller;
use crate::wire::address::Address;
use std::mem::ManuallyDrop;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;

pub(super) type Engine = protocol::Engine<Linux, Finished>;

/// Peers learn of the failure, and none writes a buffer of the caller's after it is reported.
impl Failsafe for Engine {
    fn make_safe(&mut self) {
        self.transports.close();
        crate::memory::cuda::await_copies();
    }
}

/// How long a worker that is being destroyed waits for room for the answers that it owes.
const LINGER: u64 = 2 * SECOND;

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
    /// It has no effect, since Tagwire learns of released pages from the kernel.
    pub releases_are_reported: bool,
}

/// Sends and receives for one process, which must be the one that made it.
///
/// Dropping it cancels what is pending and runs those callbacks, which must not call it.
pub struct Worker {
    pub(super) engine: ManuallyDrop<Lock<Engine>>,
    pub(super) sleepers: Sleepers,
    /// Grows when yielding lets other threads run, and shrinks when it does not.
    pub(super) crowding: AtomicU32,
    pub(super) untimed_yields: AtomicU32,
    pub(super) host: Option<Host>,
    /// Started for the first region.
    pub(super) service: ManuallyDrop<OnceLock<Service>>,
    pub(super) cuda: ManuallyDrop<Option<Cuda>>,
    pub(super) settings: Settings,
    pub(super) notices: Notices,
    address: Vec<u8>,
    process: u32,
}

/// What one turn of progress found.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub worked: bool,
    /// It was the turn in many that does the rare chores.
    pub chores: bool,
}

impl Worker {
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
        let transports = settings.open(&name, poller.clone())?;
        let address = transports.address().encode();
        let mut engine = Engine::new(transports, Finished::default(), settings.engine);
        engine.start_remotes_at(u32::from_ne_bytes(crate::sys::host::random()?));
        engine.completions().summary = settings.summary.then(|| Summary::new(name));
        let cuda = settings.cuda();
        Ok(Self {
            // SAFETY: the caller promises it.
            engine: ManuallyDrop::new(unsafe { Lock::new(engine, options.thread_safe) }),
            sleepers: Sleepers::new(poller, cuda.is_some()),
            crowding: AtomicU32::new(0),
            untimed_yields: AtomicU32::new(0),
            host: options.host,
            service: ManuallyDrop::default(),
            cuda: ManuallyDrop::new(cuda),
            settings,
            notices: Notices::default(),
            address,
            process,
        })
    }

    /// For work that may give sleeping threads something to do.
    #[inline(always)]
    pub(super) fn with<R>(&self, work: impl FnOnce(&mut Engine) -> Result<R>) -> Result<R> {
        self.engine.with(|engine| {
            self.sleepers.disturb(&mut engine.transports);
            work(engine)
        })?
    }

    /// For a shortcut, which is taken only where no other thread needs a thought.
    #[inline(always)]
    pub(super) fn quickly<R>(&self, work: impl FnOnce(&mut Engine) -> Option<R>) -> Option<R> {
        self.engine.with_favour(
            #[inline(always)]
            |engine| if self.sleepers.are_asleep() { None } else { work(engine) },
        )
    }

    /// For a shortcut that touches the caller's memory without asking where it is.
    #[inline(always)]
    pub(super) fn plainly<R>(&self, work: impl FnOnce(&mut Engine) -> Option<R>) -> Option<R> {
        self.engine.with_favour(
            #[inline(always)]
            |engine| if self.sleepers.are_awake_without_cuda() { work(engine) } else { None },
        )
    }

    /// What a peer needs to reach this worker. It holds a secret: give it to peers alone.
    pub fn address(&self) -> &[u8] {
        &self.address
    }

    /// Names the worker at an address, this one included. The connection is made on first use.
    /// An address always gives the same id while it is open, and each call needs its own `close`.
    pub fn connect(&self, address: &[u8]) -> Result<PeerId> {
        let address = Address::decode(address)?;
        self.with(|engine| {
            engine.endpoints().add(address).inspect(|&peer| engine.endpoints().table.hold(peer))
        })
    }

    /// Gives up an id. Its requests go on, and the connection lasts while both workers do.
    pub fn close(&self, peer: PeerId) -> Result<()> {
        self.with(|engine| engine.endpoints().table.release(peer))
    }

    /// Which path a peer has and why it has no better; or why it is of no more use.
    pub fn path(&self, peer: PeerId) -> Result<String> {
        self.with(|engine| {
            let endpoint = engine.endpoint(peer)?;
            endpoint.status().map(|()| engine.transports.describe(endpoint))
        })
    }

    /// Why a peer is of no more use, if it is not, after a look at the descriptors. That takes a
    /// system call. No callback runs.
    #[doc(hidden)]
    pub fn check_peer(&self, peer: PeerId) -> Result<()> {
        self.with(|engine| {
            engine.transports.hurry();
            engine.progress();
            engine.peer_status(peer)
        })
    }

    pub fn counters(&self) -> Result<Counters> {
        self.engine.with(|engine| engine.counters())
    }

    pub fn traffic(&self, peer: PeerId) -> Result<Traffic> {
        self.engine.with(|engine| engine.traffic(peer))?
    }

    /// Does a bounded amount of work without blocking. True if there was any.
    #[inline]
    pub fn progress(&self) -> Result<bool> {
        let is_idle = |engine: &mut Engine| {
            let has_work =
                engine.is_busy() || engine.has_active() || !engine.completions().is_empty();
            (!has_work && engine.transports.try_skip_poll()).then_some(())
        };
        if !self.service.get().is_some_and(Service::is_warm)
            && self.engine.with_favour(is_idle).is_some()
        {
            return Ok(false);
        }
        self.progress_in_full()
    }

    #[inline(never)]
    fn progress_in_full(&self) -> Result<bool> {
        Ok(self.turn(Transports::hurry_if_stale)?.worked)
    }

    #[inline(always)]
    pub(super) fn turn(&self, prepare: impl FnOnce(&mut Transports<Linux>)) -> Result<Turn> {
        let served = self.service.get().is_some_and(Service::progress);
        let (turn, due, active) = self.engine.with(
            #[inline(always)]
            |engine| {
                prepare(&mut engine.transports);
                let chores = engine.transports.is_due();
                if chores {
                    forget_lost_peers(engine);
                    self.review_deferred(engine, false);
                }
                let worked = engine.progress() | served;
                let due = engine.completions().pop();
                if worked {
                    self.sleepers.disturb(&mut engine.transports);
                }
                let active = engine.has_active();
                (Turn { worked: worked || due.is_some() || active, chores }, due, active)
            },
        )?;
        if let Some(token) = due {
            self.call_back(token)?;
        }
        if active {
            self.run_handlers()?;
        }
        Ok(turn)
    }

    fn send_owed_answers(&self) {
        let _ = self.turn(Transports::hurry);
        let _ =
            self.wait(LINGER, || self.engine.with(|engine| !engine.owes_frames()).unwrap_or(true));
    }

    /// A forked child shares the sockets and the memory, and must leave them to its parent.
    fn is_in_own_process(&self) -> bool {
        std::process::id() == self.process
    }

    fn drop_handlers(&self) {
        drop(self.engine.with(|engine| std::mem::take(&mut engine.completions().handlers)));
    }

    /// Ends every connection and cancels what is pending, as dropping the worker does, while the
    /// callbacks may still call it.
    #[doc(hidden)]
    pub fn shut_down(&self) -> Result<()> {
        if !self.is_in_own_process() {
            return Ok(());
        }
        self.drop_handlers();
        self.send_owed_answers();
        let due = self.with(|engine| {
            engine.transports.close();
            engine.abandon();
            Ok(engine.completions().pop())
        })?;
        due.map_or(Ok(()), |token| self.call_back(token))
    }

    /// One at a time, so that a callback which waits can still see the later ones run.
    #[inline(never)]
    pub(super) fn call_back(&self, first: Token) -> Result<()> {
        let mut due = Some(first);
        while let Some(token) = due {
            token.call_back();
            due = match self.quickly(
                #[inline(always)]
                |engine| Some(engine.completions().pop()),
            ) {
                Some(next) => next,
                None => self.next_due()?,
            };
        }
        Ok(())
    }

    #[inline(never)]
    fn next_due(&self) -> Result<Option<Token>> {
        self.with(|engine| Ok(engine.completions().pop()))
    }
}

#[cold]
fn forget_lost_peers(engine: &mut Engine) {
    // A callback that is due may still ask why its peer was lost.
    if engine.completions().is_empty() {
        let mut summary = engine.completions().summary.take();
        for (endpoint, traffic) in engine.forget_lost_peers() {
            summary
                .iter_mut()
                .for_each(|summary| summary.add(&engine.transports, &endpoint, &traffic));
        }
        engine.completions().summary = summary;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if !self.is_in_own_process() {
            return;
        }
        self.host = None;
        self.drop_handlers();
        self.send_owed_answers();
        drop(self.service.take());
        let (engine, sound) = self.engine.get_mut();
        if let Some(summary) = engine.completions().summary.take().filter(|_| sound) {
            summary.finish(engine);
        }
        engine.transports.close();
        if sound {
            engine.abandon();
            std::iter::from_fn(|| engine.completions().pop()).for_each(Token::call_back);
        }
        // SAFETY: this is its last use.
        unsafe { ManuallyDrop::drop(&mut self.engine) };
        drop(self.cuda.take());
    }
}
