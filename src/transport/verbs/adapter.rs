//! An open port: its HCA, and the buffers that all its peers share.

use super::hca::{self, Hca, refused};
use super::inbound::{Inbound, MOST_RECEIVES, RECEIVES_A_SLAB};
use super::ports::Place;
use super::slab::Slab;
use super::table::{LOCAL_WRITE, Limits, Sge};
use crate::base::{Error, ErrorKind, Result};
use crate::sys::clock::{self, SECOND};
use crate::sys::log::{Level, Log};
use crate::sys::poller::{Poller, Watched};
use crate::sys::stdio;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fd::OwnedFd;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The tokens of every port's descriptors. A completion's event only ends a sleep.
pub const COMPLETION_TOKEN: u64 = 0;
pub const PORT_TOKEN: u64 = 1;

/// Send buffers are added so many at a time.
const GROWTH: usize = 16;
/// More are added once so few are left.
const RESERVE: usize = GROWTH / 2;
/// Opening a port takes up to so many descriptors at once, and keeps five of them.
const DESCRIPTORS: usize = 6;

pub fn lockable_bytes() -> u64 {
    getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX)
}

/// Out of descriptors, libibverbs finds no device or no provider, and does not say why.
fn check_descriptors() -> Result<()> {
    let _stdio = stdio::guard();
    let spare = (0..DESCRIPTORS).map(|_| eventfd(0, EventfdFlags::CLOEXEC));
    spare.collect::<rustix::io::Result<Vec<_>>>().map(drop).map_err(|it| refused("open it", it))
}

/// Opens a port with the least queues and closes it again, to learn whether it can be used.
pub fn probe(place: &Place) -> Result<()> {
    open_hca(place, 2, 1).map(drop)
}

fn open_hca(place: &Place, completions: u32, receives: u32) -> Result<(Arc<Hca>, [OwnedFd; 2])> {
    check_descriptors()?;
    let table = hca::table().map_err(|why| Error::new(ErrorKind::Resource, why))?;
    let most = Limits { completions, receives, ..Limits::default() };
    Hca::open(table, &place.port, most).map_err(|errno| match errno {
        Errno::OPNOTSUPP | Errno::NOSYS => {
            Error::new(ErrorKind::Unreachable, "it has no shared receive queue")
        }
        _ => refused("open it", errno),
    })
}

pub struct Adapter {
    pub hca: Arc<Hca>,
    pub place: Place,
    pub inbound: Arc<Inbound>,
    outboxes: Vec<Slab>,
    pub spare: Vec<Sge>,
    /// Reads whose bytes nobody wants go here.
    pub sink: Sge,
    /// This is when more buffers were last refused, unless they have been granted since.
    refused_at: Option<u64>,
    log: Log,
    /// So many work requests are posted, and the completion queue has `room` for so many.
    pub posted: usize,
    pub room: usize,
    /// This maps a queue pair's number to its peer's index.
    pub owners: BTreeMap<u32, usize>,
    /// The windows of its peers add up to this.
    pub granted: u32,
    /// This is when the port was found to be down, until its connections have moved.
    pub down_since: Option<u64>,
    _events: [Watched; 2],
}

impl Adapter {
    pub fn open(place: &Place, poller: &Arc<Poller>, log: &Log) -> Result<Self> {
        // The queues are locked memory too, and a process may have several ports and workers.
        let (completions, receives) = match lockable_bytes() >> 20 {
            1024.. => (3 * MOST_RECEIVES, MOST_RECEIVES),
            64.. => (8192, RECEIVES_A_SLAB),
            4.. => (1024, 64),
            _ => (256, 8),
        };
        let (hca, [completions, events]) = open_hca(place, completions, receives)?;
        let room = hca.limits.completions.saturating_sub(hca.limits.receives) as usize;
        let (inbound, outbox) = (Inbound::new(&hca)?, Slab::new(&hca, GROWTH + 1, LOCAL_WRITE)?);
        let mut spare: Vec<_> = outbox.buffers().collect();
        Ok(Self {
            hca,
            place: place.clone(),
            inbound,
            sink: spare.remove(GROWTH),
            spare,
            outboxes: vec![outbox],
            refused_at: None,
            log: log.clone(),
            posted: 0,
            room,
            owners: BTreeMap::new(),
            granted: 0,
            down_since: None,
            _events: [
                poller.watch(completions, COMPLETION_TOKEN)?,
                poller.watch(events, PORT_TOKEN)?,
            ],
        })
    }

    /// Takes a send buffer. There are more as long as memory can be locked, so that peers who do not
    /// read cannot keep them all.
    #[inline(always)]
    pub fn borrow(&mut self) -> Option<Sge> {
        if self.spare.len() <= RESERVE {
            self.grow();
        }
        self.spare.pop()
    }

    /// Whether the buffers that are left are for peers that hold none.
    #[inline(always)]
    pub fn is_scarce(&self) -> bool {
        self.refused_at.is_some() && self.spare.len() <= RESERVE
    }

    #[cold]
    fn grow(&mut self) {
        if self.refused_at.is_some_and(|time| clock::now() - time < SECOND) {
            return;
        }
        match Slab::new(&self.hca, GROWTH, LOCAL_WRITE) {
            Ok(slab) => {
                self.refused_at = None;
                self.spare.extend(slab.buffers());
                self.outboxes.push(slab);
            }
            Err(error) if self.refused_at.replace(clock::now()).is_none() => {
                self.log.line(Level::Warn, error.within("sends share few buffers"));
            }
            Err(_) => {}
        }
    }
}
