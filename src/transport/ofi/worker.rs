//! What the worker alone keeps of the transport, and the opening of its engine.

use super::domains;
use super::endpoint::Endpoint;
use super::progress::Helper;
use super::slots::{Purpose, Slots};
use super::state::{Arrival, Engine, Shared, SharedEngine};
use super::table::Domain;
use super::waits;
use crate::base::PeerId;
use crate::memory::cuda;
use crate::sys::log::Log;
use crate::sys::poller::{Poller, Watched};
use crate::sys::stdio;
use crate::sys::task::{SpawnTask, TaskHandle};
use crate::transport::{Options, WireupEvent};
use crate::wire::ofi::BUFFER_BYTES;
use rustix::event::{EventfdFlags, eventfd};
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

/// These are the tokens of the provider's wait descriptor, and of the engine's news.
pub const WAIT_TOKEN: u64 = 0;
pub const NEWS_TOKEN: u64 = 1;
/// So many receives are posted. The provider keeps the messages that find none.
const RECEIVES: u64 = 64;

/// How far a peer's wire-up has got.
#[derive(Default)]
pub struct WireupState {
    /// These are the steps of the peer's last message, and of this side's.
    pub heard: u64,
    pub told: u64,
    /// The trial has failed if it has not arrived by then. It is zero until the trial begins.
    pub deadline: u64,
    /// The first thing that went wrong, on either side.
    pub problem: Option<String>,
}

pub struct Opened {
    pub shared: SharedEngine,
    pub domain: Domain,
    pub task: Box<dyn TaskHandle>,
    _news: Watched,
}

pub struct Ofi {
    /// The engine is opened for the first peer.
    pub opened: Option<Opened>,
    /// This says why it could not be, and there is no second attempt.
    pub problem: Option<String>,
    /// So many peers have a connection or a wire-up.
    pub peers: usize,
    pub wireups: BTreeMap<PeerId, WireupState>,
    pub wireup_events: VecDeque<(PeerId, WireupEvent)>,
    /// The frames that are being handed over, with the engine unlocked.
    pub batch: VecDeque<Arrival>,
    /// The wait descriptor is watched only around sleeps, since that slows each message.
    pub watched: Option<Watched>,
    pub polls_since_arming: u32,
    /// Whether that descriptor will tell when the provider next needs a poll.
    pub is_armed: bool,
    pub options: Options,
    pub poller: Arc<Poller>,
    pub spawn_task: SpawnTask,
    pub log: Log,
}

impl Ofi {
    #[inline(always)]
    pub fn shared(&self) -> Option<&SharedEngine> {
        self.opened.as_ref().map(|opened| &opened.shared)
    }

    /// Opens the engine, unless that has been tried. A failure is told unasked, since the job loses
    /// its network.
    pub fn open_engine(&mut self) {
        if self.opened.is_some() || self.problem.is_some() {
            return;
        }
        let open = |domain: Domain| {
            self.open_on(domain).map_err(|why| format!("{}: {why}", domain.describe()))
        };
        match domains::choose(&self.options).and_then(open) {
            Ok(opened) => self.opened = Some(opened),
            Err(why) => {
                self.log.notice(format_args!("libfabric is not used: {why}"));
                self.problem = Some(why);
            }
        }
    }

    fn new_engine(&self, domain: &Domain) -> Result<Engine, String> {
        let wants_device_memory = !self.options.rdma.ignores_gpus && cuda::obstacle().is_none();
        let mut engine = Engine {
            endpoint: Endpoint::open(domain, wants_device_memory)?,
            slots: Slots::default(),
            connections: Default::default(),
            arrivals: VecDeque::new(),
            unposted: Vec::new(),
            backlog: Vec::new(),
            posted: 0,
            ending: Vec::new(),
            retired: VecDeque::new(),
            exposed: BTreeMap::new(),
            serial: 0,
            patience: self.options.keepalive.as_nanos().try_into().unwrap_or(u64::MAX),
            review_at: 0,
            has_complained: false,
            log: self.log.clone(),
        };
        let Engine { endpoint, slots, unposted, .. } = &mut engine;
        if endpoint.limits.longest_message < BUFFER_BYTES as u64 {
            return Err(format!("it takes no message of {BUFFER_BYTES} bytes"));
        }
        let receives = endpoint.limits.receives.clamp(1, RECEIVES) as usize;
        while slots.all.len() <= receives {
            slots.grow(endpoint)?;
        }
        unposted.extend((0..receives).filter_map(|_| slots.take(endpoint, Purpose::Receive)));
        engine.post_receives();
        match engine.endpoint.is_closed() {
            true => Err("it takes no receives".into()),
            false => Ok(engine),
        }
    }

    fn open_on(&self, domain: Domain) -> Result<Opened, String> {
        let engine = Mutex::new(self.new_engine(&domain)?);
        let start = || -> crate::base::Result<Opened> {
            let (_stdio, failed) = (stdio::guard(), crate::sys::refused("create an eventfd"));
            let news =
                eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(&failed)?;
            let copy = rustix::io::fcntl_dupfd_cloexec(&news, 3).map_err(&failed)?;
            let _news = self.poller.watch(copy, NEWS_TOKEN)?;
            let shared = Arc::new(Shared { engine, was_polled: true.into(), news });
            let mut helper = Helper::new(shared.clone(), Poller::new()?);
            let task = (self.spawn_task)(Box::new(move || helper.run()))?;
            waits::register(&shared);
            Ok(Opened { shared, domain, task, _news })
        };
        start().map_err(|error| error.to_string())
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        waits::unregister(&self.shared);
    }
}
