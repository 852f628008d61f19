//! One worker's end of the transport.

use super::control::{BLOCKS, ControlSegment};
use super::knem::Knem;
use super::links::Links;
use super::mailbox::Mailbox;
use super::ring::Reader;
use super::sockets::Sockets;
use crate::base::Result;
use crate::sys::log::Log;
use crate::sys::mapping::Mapping;
use crate::sys::poller::Poller;
use crate::sys::process::Pid;
use crate::sys::robust_list::RobustEntry;
use crate::sys::socket::Waker;
use crate::sys::{numa, yama};
use crate::transport::Options;
use crate::transport::stall::Stall;
use crate::wire::address::{Address, Identity, WorkerId};
use crate::wire::entries::ShmEntry;
use crate::wire::hello::{Hello, SegmentPacket};
use std::sync::Arc;

/// What this worker tells its peers of itself, and what its settings let them do.
pub(super) struct Own {
    pub identity: Identity,
    pub entry: ShmEntry,
    /// This worker's id, at an address where peers can read it. It is `None` where CMA is left out.
    pub probe: Option<Box<WorkerId>>,
    /// Whether its large messages to itself go in one copy.
    pub copies_to_itself: bool,
    /// Whether it must and may name a ptracer, so that peers can copy its memory under Yama.
    pub names_ptracer: bool,
}

/// The link that holds a staging block, and the position in its ring at which the block is free again.
#[derive(Clone, Copy, Default)]
pub(super) struct Holder {
    pub index: usize,
    pub until: u64,
}

pub(super) struct StagingBlocks {
    /// It has a bit for each block that is in use.
    pub used: u64,
    pub holders: [Holder; BLOCKS],
}

/// A peer's hello and its ring, which have no link yet.
pub(super) struct Arrival {
    pub hello: Hello,
    pub reader: Reader,
    /// It is present where the hello came through a socket.
    pub sender: Option<SocketSender>,
}

/// What a socket's hello brings besides.
pub(super) struct SocketSender {
    pub control: ControlSegment,
    pub pid: Pid,
}

/// A segment whose file came through a socket, and whose key has yet to come in a frame.
pub(super) struct ReceivedSegment {
    pub packet: SegmentPacket,
    pub mapping: Mapping,
}

/// The rings in this worker's file that the peer of an ended link has yet to leave. If it dies
/// instead, they would take memory for as long as the file lasts, so this side watches them.
pub(super) struct AbandonedRings {
    pub offsets: Vec<u64>,
    pub waker: Waker,
    pub pid: Pid,
}

/// How far the checks of the peers' lives have come.
#[derive(Default)]
pub(super) struct LivenessChecks {
    pub checked_at: u64,
    pub next_index: usize,
}

pub struct Shm {
    pub(super) links: Links,
    pub(super) blocks: StagingBlocks,
    pub(super) own: Own,
    pub(super) mailbox: Mailbox,
    /// There are none where the settings leave shared memory out, and after closing.
    pub(super) sockets: Option<Sockets>,
    pub(super) arrivals: Vec<Arrival>,
    pub(super) segments: Vec<ReceivedSegment>,
    pub(super) abandoned: Vec<AbandonedRings>,
    pub(super) liveness: LivenessChecks,
    pub(super) stall: Stall,
    pub(super) knem: Knem,
    pub(super) log: Log,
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
        let identity = address.identity;
        let copies_by = |name| options.single_copy && options.list.allows(name);
        let mailbox = Mailbox::create(&identity.id)?;
        let open = || Sockets::open(identity.id, options.socket_folder.as_deref(), poller);
        let sockets = options.list.allows("shm").then(open).transpose()?;
        let folder = sockets.as_ref().and_then(Sockets::folder).map(|folder| folder.id);
        let entry = ShmEntry::new(numa::home_among_several(), folder, mailbox.address());
        if sockets.is_some() {
            address.add(&entry);
        }
        Ok(Self {
            links: Links::new(mailbox.control.clone()),
            blocks: StagingBlocks { used: 0, holders: [Holder::default(); BLOCKS] },
            own: Own {
                identity,
                entry,
                probe: copies_by("cma").then(|| Box::new(identity.id)),
                copies_to_itself: options.list.allows("self"),
                names_ptracer: copies_by("cma") && options.names_ptracer && yama::scope() == 1,
            },
            mailbox,
            sockets,
            arrivals: Vec::new(),
            segments: Vec::new(),
            abandoned: Vec::new(),
            liveness: LivenessChecks::default(),
            stall: Stall::default(),
            knem: Knem::new(copies_by("knem"), copies_by("cma"), log.clone()),
            log,
        })
    }

    /// Returns the word from which peers learn of this process's death at once, if a thread owns it.
    pub fn owner_futex(&self) -> Result<RobustEntry> {
        RobustEntry::new(&self.mailbox.file, ControlSegment::OWNER_OFFSET)
    }

    /// Says whether busy rings may get on the polled list.
    pub fn set_promoting(&mut self, promotes: bool) {
        self.links.promotes = promotes;
    }

    pub fn disarm(&mut self) {
        self.links.disarm();
    }
}
