//! An open port: its card, and the buffers that all its peers share.

use super::card::{self, Card, refused};
use super::inbound::Inbound;
use super::ports::Place;
use super::slab::Slab;
use super::table::{LOCAL_WRITE, Slice};
use crate::base::{Error, ErrorKind, Result};
use crate::sys::clock::{self, SECOND};
use crate::sys::log::{Level, Log};
use crate::sys::poller::{Poller, Watched};
use crate::sys::stdio;
use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Resource, getrlimit};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Buffers for sending are added so many at a time.
const GROWTH: usize = 16;
/// And that is tried once so few are left.
const RESERVE: usize = GROWTH / 2;
/// The most that opening a port has open at once. It keeps four of them.
const DESCRIPTORS: usize = 5;

pub fn lockable_bytes() -> u64 {
    getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX)
}

/// Out of descriptors, libibverbs finds no device or no provider, and does not say why.
fn check_descriptors() -> Result<()> {
    let _stdio = stdio::guard();
    let spare = (0..DESCRIPTORS).map(|_| eventfd(0, EventfdFlags::CLOEXEC));
    spare.collect::<rustix::io::Result<Vec<_>>>().map(drop).map_err(|it| refused("open it", it))
}

pub struct Adapter {
    pub card: Arc<Card>,
    pub place: Place,
    pub inbound: Arc<Inbound>,
    outboxes: Vec<Slab>,
    pub spare: Vec<Slice>,
    /// Where reads go whose bytes nobody wants.
    pub sink: Slice,
    /// When more buffers were refused, unless they have been granted since.
    refused_at: Option<u64>,
    log: Log,
    /// Work that is posted, and how much the completion queue has room for.
    pub posted: usize,
    pub room: usize,
    /// The index of each pair's peer, by the pair's number.
    pub owners: BTreeMap<u32, usize>,
    _events: Watched,
}

impl Adapter {
    pub fn open(place: &Place, poller: &Arc<Poller>, token: u64, log: &Log) -> Result<Self> {
        // The queues are locked memory too, and a process may have several ports and workers.
        let sizes = match lockable_bytes() >> 20 {
            64.. => (8192, 512),
            4.. => (1024, 64),
            _ => (256, 8),
        };
        check_descriptors()?;
        let table = card::table().map_err(|why| Error::new(ErrorKind::Resource, why))?;
        let (card, events) = Card::open(table, (&place.port.device, place.port.number), sizes)
            .map_err(|errno| refused("open it", errno))?;
        let (completions, receives) = (card.limits.completions, card.limits.receives);
        let (inbound, outbox) = (Inbound::new(&card)?, Slab::new(&card, GROWTH + 1, LOCAL_WRITE)?);
        let mut spare: Vec<_> = outbox.buffers().collect();
        let buffers: Vec<_> = inbound.inbox.buffers().collect();
        // SAFETY: nothing reads one before its completion.
        unsafe { card.receive(&buffers) }.map_err(|errno| refused("post receives", errno))?;
        Ok(Self {
            card,
            place: place.clone(),
            inbound,
            sink: spare.remove(GROWTH),
            spare,
            outboxes: vec![outbox],
            refused_at: None,
            log: log.clone(),
            posted: 0,
            room: completions.saturating_sub(receives) as usize,
            owners: BTreeMap::new(),
            _events: poller.watch(events, token)?,
        })
    }

    /// A buffer for sending. There are more as long as memory can be locked, so that peers who do not
    /// read cannot keep them all.
    #[inline(always)]
    pub fn borrow(&mut self) -> Option<Slice> {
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
        match Slab::new(&self.card, GROWTH, LOCAL_WRITE) {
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
