//! The state of a worker's groups.

use super::collective::Collective;
use super::outline::Outline;
use super::segment::Shared;
use super::step::Step;
use super::topology::{Members, Topology};
use crate::base::{Handle, Key, PeerId, Queue, Slice};
use crate::wire::group::{Context, Failure, Locality, MessageHeader};
use std::collections::{BTreeMap, VecDeque};

/// A group of one worker's. An id is never valid again once its group is destroyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupId(pub(super) Handle);

impl GroupId {
    /// Returns a number for the group, which is never zero.
    pub fn bits(self) -> u64 {
        self.0.bits()
    }

    /// Undoes [`Self::bits`].
    #[inline(always)]
    pub fn from_bits(bits: u64) -> Option<Self> {
        Handle::from_bits(bits).map(Self)
    }
}

/// A message of some group's, whose data is among the probed messages.
pub struct Arrival {
    pub header: MessageHeader,
    pub message: Handle,
}

/// What a member has worked out while its host's segment is being mapped.
pub struct Mapping<S> {
    pub localities: Vec<Locality>,
    pub topology: Topology,
    pub teams: Vec<Members>,
    pub segment: Option<S>,
    /// It gets a byte from each member, which is one if that has no segment and needs one.
    pub failures: Slice,
}

/// How far a group's set-up has come.
pub enum Stage<S> {
    /// So many collectives have run as if each member had a host of its own.
    Apart(u32),
    /// The members are gathering each other's localities into this memory.
    Locating(Slice),
    Mapping(Box<Mapping<S>>),
    Ready(Box<Topology>),
}

/// A collective that has been started.
pub struct Queued<T> {
    /// It is taken when its steps are made.
    pub collective: Option<Box<Collective>>,
    pub outline: Outline,
    pub token: T,
}

pub struct Group<S, T> {
    pub id: Key,
    pub context: Context,
    pub members: Box<[PeerId]>,
    pub rank: usize,
    pub stage: Stage<S>,
    pub shared: Option<Shared<S>>,
    /// Whether all members share this one's segment, and the group has not failed.
    pub is_on_one_host: bool,
    pub has_tree: bool,
    /// How many collectives have been started on it, by which members tell who is behind.
    pub started: u64,
    pub queue: VecDeque<Queued<T>>,
    /// These are left of the set-up, or of the first collective in the queue.
    pub steps: VecDeque<Step>,
    /// The receives whose messages have not come, with their senders' ranks.
    pub receives: Vec<(u32, Slice)>,
    /// How many sends and matched receives are pending.
    pub transfers: usize,
    /// The ranks that have been sent to since there were last none.
    pub recipients: Vec<u32>,
    pub is_truncated: bool,
    /// Whether the first step is on a team, and has nothing to do until the slots are ready.
    pub is_blocked: bool,
    /// When it first found itself waiting for a member that it has no connection to.
    pub unwatched_since: Option<u64>,
    pub failure: Option<Failure>,
    /// How many bytes of its cells count toward the worker's limit.
    pub resident_bytes: usize,
    pub is_destroyed: bool,
}

pub struct Collectives<S, T> {
    pub(super) groups: Queue<Box<Group<S, T>>>,
    pub(super) by_context: BTreeMap<Context, Handle>,
    /// The groups whose queues are not empty.
    pub(super) active: Vec<Handle>,
    /// The messages that no receive has taken yet, by group and sender, oldest first.
    pub(super) inbox: BTreeMap<(Context, u32), VecDeque<Handle>>,
    /// The groups that have failed, made here or not. Their late messages are rejected.
    pub(super) failures: BTreeMap<Context, Failure>,
    pub(super) failed_in_order: VecDeque<Context>,
    /// The groups whose cells take memory, in the order in which they began to, and how much in all.
    pub(super) resident: VecDeque<Handle>,
    pub(super) resident_bytes: usize,
    /// Starting a send may make progress, which must then leave the groups alone.
    pub(super) is_running: bool,
    pub(super) has_reported_fallback: bool,
}

impl<S, T> Default for Collectives<S, T> {
    fn default() -> Self {
        Self {
            groups: Queue::default(),
            by_context: BTreeMap::new(),
            active: Vec::new(),
            inbox: BTreeMap::new(),
            failures: BTreeMap::new(),
            failed_in_order: VecDeque::new(),
            resident: VecDeque::new(),
            resident_bytes: 0,
            is_running: false,
            has_reported_fallback: false,
        }
    }
}

impl<S, T> Collectives<S, T> {
    #[inline(always)]
    pub fn active_count(&self) -> usize {
        self.active.len()
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.inbox.is_empty() && self.resident_bytes == 0
    }
}
