//! Peers on this host, the worker itself among them: shared memory, and direct copies.

mod cma;
mod connect;
mod devices;
mod folder;
mod knem;
mod lending;
mod link;
mod polling;
pub mod ring;
mod shortage;
mod staging;
pub mod station;
mod stores;
mod transport;

pub use connect::socket_of;
pub use transport::survey;

use super::Options;
use super::acceptor::Acceptor;
use super::stall::Stall;
use crate::base::{Error, ErrorKind, PeerId, Result};
use crate::sys::barrier::{self, Scope};
use crate::sys::log::{Level, Log};
use crate::sys::poller::{Poller, Watched};
use crate::sys::robust;
use crate::sys::robust_list::RobustEntry;
use crate::sys::{clock, numa, refused, socket};
use crate::transport::Sink;
use crate::wire::address::{Address, Identity, WorkerId};
use crate::wire::entries::ShmEntry;
use crate::wire::frame::Head;
use folder::Folder;
use knem::Knem;
use link::Link;
use rustix::fd::OwnedFd;
use shortage::InFlight;
use staging::Loans;
use station::Station;
use std::sync::Arc;

/// Which of its parts the settings allow.
#[derive(Clone, Copy)]
struct Allowed {
    /// A worker's messages to itself, large ones in one copy.
    own: bool,
    cma: bool,
    knem: bool,
}

/// Whose descriptor an event is about.
enum Token {
    /// The listener, or a connection that has not said who it is.
    Newcomers,
    Link(usize),
}

impl Token {
    fn bits(self) -> u64 {
        match self {
            Self::Newcomers => 0,
            Self::Link(index) => index as u64 + 1,
        }
    }

    fn from_bits(bits: u64) -> Self {
        (bits as usize).checked_sub(1).map_or(Self::Newcomers, Self::Link)
    }
}

pub struct Shm {
    /// By the peer's index.
    links: Vec<Option<Link>>,
    /// The links whose rings are read on every turn.
    polled: Vec<usize>,
    station: Station,
    station_file: OwnedFd,
    loans: Loans,
    /// Scratch space for the doorbell.
    rung: Vec<usize>,
    sweeps: u32,
    swept: u64,
    /// Whether this process takes part in `membarrier`.
    enrolled: bool,
    /// Whether a busy ring may get on the polled list, which a thread that soon sleeps must undo.
    pub promotes: bool,
    /// Whether this process may name a ptracer, so that peers can copy its memory under Yama.
    names_ptracer: bool,
    /// Whether some link may be ending.
    has_endings: bool,
    listeners: Vec<Arc<Acceptor>>,
    folder: Option<Folder>,
    /// Whether a listener had more connections than one tick takes.
    backlogged: bool,
    strangers: Vec<Watched>,
    stall: Stall,
    in_flight: InFlight,
    /// This worker's id, where peers can read it.
    probe: Box<WorkerId>,
    knem: Knem,
    identity: Identity,
    /// The NUMA node on which peers are to put the rings that this worker reads.
    node: Option<u32>,
    allowed: Allowed,
    poller: Arc<Poller>,
    log: Log,
}

/// Why this process cannot use shared memory, if it cannot.
fn obstacle() -> Option<String> {
    let listening = || listen(&crate::sys::host::random()?);
    Station::create().and_then(|_| listening()).err().map(|error| error.to_string())
}

fn listen(worker: &WorkerId) -> Result<OwnedFd> {
    socket_of(worker).and_then(|at| socket::listen(&at)).map_err(refused("listen on a Unix socket"))
}

impl Shm {
    /// Listens for local peers, and adds its entry to the worker's address. Where the settings leave
    /// out shared memory, it still serves the worker itself.
    pub fn new(
        options: &Options,
        address: &mut Address,
        poller: Arc<Poller>,
        log: Log,
    ) -> Result<Self> {
        let (identity, has_shm) = (address.identity, options.list.allows("shm"));
        let copies = |name| options.single_copy && options.list.allows(name);
        let allowed =
            Allowed { own: options.list.allows("self"), cma: copies("cma"), knem: copies("knem") };
        let (station, station_file) = Station::create()?;
        let folder = options.socket_folder.as_ref().filter(|_| has_shm);
        let folder = folder.map(|path| Folder::enter(path, identity.id));
        let (folder, in_folder) = folder.transpose()?.unzip();
        let listeners = [has_shm.then(|| listen(&identity.id)).transpose()?, in_folder];
        let node = numa::home_among_several();
        if has_shm {
            address.add(&ShmEntry::new(node, folder.as_ref().map(|folder| folder.id)));
        }
        let watch = |listener| Acceptor::new(poller.watch(listener, Token::Newcomers.bits())?);
        Ok(Self {
            links: Vec::new(),
            polled: Vec::new(),
            station,
            station_file,
            loans: Loans::default(),
            rung: Vec::new(),
            sweeps: 0,
            swept: 0,
            enrolled: barrier::enrol(Scope::AllProcesses),
            promotes: true,
            names_ptracer: options.names_ptracer,
            has_endings: false,
            listeners: listeners.into_iter().flatten().map(watch).collect::<Result<_>>()?,
            folder,
            backlogged: false,
            strangers: Vec::new(),
            stall: Stall::default(),
            in_flight: InFlight::default(),
            probe: Box::new(identity.id),
            knem: Knem::new(allowed),
            identity,
            node,
            allowed,
            poller,
            log,
        })
    }

    #[inline(always)]
    fn link(&self, peer: PeerId) -> Option<&Link> {
        self.links.get(peer.index())?.as_ref()
    }

    #[inline(always)]
    fn link_mut(&mut self, peer: PeerId) -> Option<&mut Link> {
        self.links.get_mut(peer.index())?.as_mut()
    }

    fn put(&mut self, link: Link) {
        let index = link.peer.index();
        if self.links.len() <= index {
            self.links.resize_with(index + 1, || None);
        }
        self.has_endings |= link.ending.is_some();
        self.links[index] = Some(link);
    }

    #[inline(always)]
    pub fn send(
        &mut self,
        peer: PeerId,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<Head>,
    ) -> bool {
        if length > ring::LONGEST_PAYLOAD {
            return self.can_stage(peer, length) && self.stage(peer, length, fill);
        }
        let Some(link) = self.link_mut(peer) else { return false };
        link.send(length, fill)
    }

    fn indices_where(&self, wanted: impl Fn(&Link) -> bool) -> Vec<usize> {
        self.links
            .iter()
            .flatten()
            .filter(|link| wanted(link))
            .map(|link| link.peer.index())
            .collect()
    }

    /// All that is off the fast path. True if anything happened.
    pub fn tick(&mut self, events: &[u64], sink: &mut dyn Sink) -> bool {
        let (now, mut newcomers, mut worked) = (clock::now(), false, !events.is_empty());
        for &event in events {
            match Token::from_bits(event) {
                Token::Newcomers => newcomers = true,
                Token::Link(index) => self.attend(index),
            }
        }
        let retry = self.stall.take_due(now);
        if retry {
            for index in self.indices_where(|link| !link.is_complete()) {
                self.attend(index);
                worked |= self.links[index].as_ref().is_some_and(Link::is_complete);
            }
            self.admit(sink);
            self.escalate(sink);
        }
        // What a peer sent before it ended may still be among the newcomers.
        let ending = if self.has_endings {
            self.indices_where(|link| link.ending.is_some())
        } else {
            Vec::new()
        };
        if newcomers || !ending.is_empty() {
            self.admit(sink);
        }
        for index in ending {
            worked |= self.end(index, sink);
        }
        if self.has_endings {
            self.has_endings = !self.indices_where(|link| link.ending.is_some()).is_empty();
        }
        self.sweep(now);
        worked
    }

    /// What peers read to learn of this process's death at once, if a thread owns it.
    pub fn owner_futex(&self) -> Result<RobustEntry> {
        RobustEntry::new(&self.station_file, Station::OWNER_OFFSET)
    }

    #[inline(always)]
    pub fn is_running(&self, peer: PeerId) -> Option<bool> {
        let link = self.link(peer).filter(|link| link.peer == peer)?;
        robust::is_running(link.inbound.as_ref()?.station.owner_word())
    }

    /// Ends a link in the next tick, reading nothing more of it.
    pub fn cut(&mut self, peer: PeerId, cause: Error) {
        if let Some(link) = self.link_mut(peer).filter(|link| link.ending.is_none()) {
            (link.rejected, link.ending) = (true, Some(cause));
            self.has_endings = true;
        }
    }

    /// Delivers a link's last frames and reports it lost, unless that must wait.
    fn end(&mut self, index: usize, sink: &mut dyn Sink) -> bool {
        self.attend(index);
        let Some(link) = &mut self.links[index] else { return false };
        let hello_may_wait = link.inbound.is_none()
            && !link.rejected
            && (self.backlogged || self.stall.lacks_resources());
        if hello_may_wait || !link.withdraw() {
            return false;
        }
        for _ in 0..link.inbound.as_ref().map_or(0, |inbound| inbound.reader.most_records()) {
            if link.is_ready() {
                link.drain(sink, 1);
            }
        }
        let (peer, cause) = (link.peer, link.ending.take().expect("the link is ending"));
        self.log.line(
            if cause.kind() == ErrorKind::Protocol { Level::Warn } else { Level::Info },
            &cause,
        );
        sink.rename_path(peer, self.knem.path(link).name);
        self.links[index] = None;
        self.polled.retain(|&other| other != index);
        self.recall_blocks();
        sink.lost(peer, cause);
        true
    }

    /// Ends every link. A peer that is stopped in the middle of a copy holds this up.
    pub fn close(&mut self) {
        self.knem.close();
        self.folder = None;
        self.listeners.clear();
        self.strangers.iter().for_each(socket::hang_up);
        loop {
            let writing = self.indices_where(|link| !link.withdraw());
            if writing.is_empty() {
                break;
            }
            clock::sleep(100 * clock::MICROSECOND);
            writing.into_iter().for_each(|index| self.attend(index));
        }
        self.links.clear();
        self.polled.clear();
    }
}
