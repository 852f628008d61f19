//! An open port: its card, and the buffers that all its peers share.

use super::card::{self, Card, Registration};
use super::ports::Place;
use super::table::{LOCAL_WRITE, Slice};
use crate::base::{Error, ErrorKind, Result};
use crate::sys::clock::{self, SECOND};
use crate::sys::log::{Level, Log};
use crate::sys::mapping::Mapping;
use crate::sys::poller::{Poller, Watched};
use crate::wire::verbs::BUFFER_BYTES;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Buffers for sending are added so many at a time.
const GROWTH: usize = 16;
/// And that is tried once so few are left.
const RESERVE: usize = GROWTH / 2;

pub fn lockable_bytes() -> u64 {
    getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX)
}

/// Says what to do about a refusal of the kernel's or the card's.
pub fn refused(doing: &str, errno: Errno) -> Error {
    let limit = getrlimit(Resource::Memlock).current;
    let remedy = match limit.filter(|_| [Errno::NOMEM, Errno::PERM].contains(&errno)) {
        Some(bytes) => format!("; raise `ulimit -l`, which is {} KiB", bytes >> 10),
        None => String::new(),
    };
    Error::new(ErrorKind::Resource, format_args!("cannot {doing}: {errno}{remedy}"))
}

/// Shared memory, so that a fork leaves its pages where they are.
struct Slab {
    registration: Registration,
    mapping: Mapping,
}

impl Slab {
    fn new(card: &Arc<Card>, buffers: usize) -> Result<Self> {
        let (mapping, _) = Mapping::create("tagwire-verbs", buffers * BUFFER_BYTES)?;
        let (start, length) = (mapping.start() as u64, mapping.length() as u64);
        // SAFETY: the memory is the slab's own, and outlives the registration.
        let registered = unsafe { card.register(start, length, start, LOCAL_WRITE) };
        Ok(Self {
            registration: registered.map_err(|it| refused("register buffers", it))?,
            mapping,
        })
    }

    fn buffer(&self, address: u64) -> Slice {
        Slice { address, length: BUFFER_BYTES as u32, key: self.registration.keys.local }
    }

    fn buffers(&self) -> impl Iterator<Item = Slice> {
        let offsets = (0..self.mapping.length() as u64).step_by(BUFFER_BYTES);
        offsets.map(|offset| self.buffer(self.mapping.start() as u64 + offset))
    }
}

pub struct Adapter {
    pub card: Arc<Card>,
    pub place: Place,
    inbox: Slab,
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
        let table = card::table().map_err(|why| Error::new(ErrorKind::Resource, why))?;
        let (card, events) = Card::open(table, (&place.port.device, place.port.number), sizes)
            .map_err(|errno| refused("open it", errno))?;
        let (completions, receives) = (card.limits.completions, card.limits.receives);
        let (inbox, outbox) = (Slab::new(&card, receives as usize)?, Slab::new(&card, GROWTH + 1)?);
        let mut spare: Vec<_> = outbox.buffers().collect();
        let buffers: Vec<_> = inbox.buffers().collect();
        // SAFETY: nothing reads one before its completion.
        unsafe { card.receive(&buffers) }.map_err(|errno| refused("post receives", errno))?;
        Ok(Self {
            card,
            place: place.clone(),
            inbox,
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

    /// The buffer of a receive's id. `None` for any other work's.
    #[inline(always)]
    pub fn received(&self, id: u64) -> Option<Slice> {
        let offset = id.wrapping_sub(self.inbox.mapping.start() as u64);
        (offset < self.inbox.mapping.length() as u64).then(|| self.inbox.buffer(id))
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
        match Slab::new(&self.card, GROWTH) {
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
