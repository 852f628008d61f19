//! Makes a thread's snapshot of its worker. It has envelopes and names, and never a payload.

use super::describer::{Awaited, Describer, Description, KeyFlags, LockDescription};
use super::describer::{WaitFlags, text_of};
use super::launch;
use super::socket_name::id_of;
use crate::base::{ErrorKind, Key, PeerId, Selector};
use crate::diagnosis::{self, Launch, Lock, Loss, Members, Message, Operation, Peer, Pending};
use crate::diagnosis::{Process, Snapshot, State};
use crate::protocol::{Outline, Role};
use crate::runtime::engine::Engine;
use crate::runtime::request::RequestPtr;
use crate::runtime::worker::Worker;
use crate::sys::clock::{self, SECOND};
use crate::sys::{host, mutex, process, stack};
use std::collections::BTreeMap;

/// A snapshot lists so many operations of each role, besides those that are awaited.
const MOST_LISTED: usize = 1000;

/// What a thread is doing in a worker.
pub struct Stay {
    pub awaited: Awaited,
    pub description: Description,
    /// A thread that polls has none.
    pub began: Option<u64>,
    pub is_blocked: bool,
}

/// These two hold what the engine knows, until the describer has named their keys.
struct Found {
    role: Role,
    selector: Selector,
    peer: Option<Peer>,
    length: usize,
    is_awaited: bool,
    count: u64,
}

struct FoundCollective {
    id: Key,
    group: String,
    number: u64,
    outline: Outline,
    members: Vec<PeerId>,
    is_awaited: bool,
}

fn peer_of(engine: &Engine, id: PeerId) -> Option<Peer> {
    let identity = engine.identity(id)?;
    Some(Peer { id: id_of(&identity.id), name: identity.name() })
}

/// Lists the operations, with those that are alike and follow each other as one.
fn find(engine: &Engine, is_awaited: impl Fn(RequestPtr) -> bool, omitted: &mut u64) -> Vec<Found> {
    let (mut found, mut counts) = (Vec::<Found>::new(), BTreeMap::new());
    for listed in engine.list_operations() {
        let (role, selector, length) = (listed.role, listed.selector, listed.length);
        let is_awaited = listed.token.is_some_and(&is_awaited);
        let count = counts.entry((role, is_awaited)).or_insert(0);
        match found.last_mut() {
            Some(last)
                if (last.role, last.selector, last.length, last.is_awaited)
                    == (role, selector, length, is_awaited) =>
            {
                last.count += 1
            }
            _ if *count == MOST_LISTED => *omitted += 1,
            _ => {
                let peer = selector.source.and_then(|id| peer_of(engine, id));
                found.push(Found { role, selector, peer, length, is_awaited, count: 1 });
                *count += 1;
            }
        }
    }
    found
}

/// Writes a key as its caller may have: a small number as such, and a mask only where there is one.
fn plain_tag(Selector { key, mask, .. }: Selector) -> Option<String> {
    let word = |word: u64| if word >> 32 == 0 { word.to_string() } else { format!("{word:#x}") };
    let text = match key.high {
        0 => word(key.low),
        high => format!("{}:{}", word(high), word(key.low)),
    };
    match mask {
        Key::ALL => Some(text),
        Key { low: 0, high } if high & key.high == 0 => None,
        Key { low, high: u64::MAX } => Some(format!("{text} under the mask {low:#x}")),
        Key { low, high } => Some(format!("{text} under the mask {high:#x}:{low:#x}")),
    }
}

fn message(describer: Option<&Describer>, selector: Selector, peer: Option<Peer>) -> Message {
    let Some(name) = describer.and_then(|it| it.name(selector.key, selector.mask)) else {
        return Message { peer, tag: plain_tag(selector), ..Message::default() };
    };
    let has = |flag: KeyFlags| name.flags & flag as u64 != 0;
    Message {
        peer,
        tag: (!has(KeyFlags::KEY_ANY_TAG)).then(|| name.tag.to_string()),
        communicator: Some(text_of(&name.communicator)),
        context: format!("{:x}", name.context),
        is_internal: has(KeyFlags::KEY_INTERNAL),
        ..Message::default()
    }
}

impl Found {
    fn named(self, describer: Option<&Describer>) -> Pending {
        let Self { role, selector, peer, length, is_awaited, count } = self;
        let other = |what: &str| {
            let name = peer.as_ref().map_or("its peers", |peer| &peer.name);
            Operation::Other(format!("{what} {name}"))
        };
        let is_moving = matches!(role, Role::Receiving | Role::Sending);
        let message = || Message {
            bytes: length as u64,
            is_moving,
            ..message(describer, selector, peer.clone())
        };
        let operation = match role {
            Role::Posted | Role::Receiving => Operation::Receive(message()),
            Role::Offered | Role::Sending => Operation::Send(message()),
            Role::Unexpected => Operation::Unexpected(message()),
            Role::ActiveMessage => other("active message to"),
            Role::StreamReceive => other("stream receive from"),
            Role::Flush => other("flush to"),
            Role::Access => other("one-sided access to"),
        };
        Pending { is_awaited, count, operation }
    }
}

fn lock_of(lock: &LockDescription) -> Pending {
    let operation = Operation::Lock(Lock {
        window: text_of(&lock.window),
        context: format!("{:x}", lock.context),
        target: lock.target.try_into().ok(),
        holder: lock.holder.try_into().ok(),
        is_exclusive: lock.is_exclusive != 0,
    });
    Pending { is_awaited: lock.awaited_since_ns != 0, count: 1, operation }
}

/// Describes this process as `tagwire status` would have found it.
pub fn own_process(describer: &Describer, snapshot: Snapshot) -> Process {
    let (pid, launch) = (std::process::id(), launch::of_this_process().unwrap_or_default());
    let (rank, ranks) = (describer.rank, describer.ranks);
    Process {
        host: host::name(),
        pid,
        user: 0,
        program: process::program(pid),
        launch: Some(Launch { rank, ranks, ..launch }),
        workers: vec![snapshot.worker.id.clone()],
        state: State::Answered,
        snapshots: vec![snapshot],
    }
}

impl Worker {
    /// Gives the time for which no message has started or arrived, as far as reviews have seen.
    pub(super) fn seconds_unchanged(&self) -> f64 {
        let (fingerprint, now) = (self.inspect(|engine| engine.fingerprint(0)), clock::now());
        let (last, since) = &mut *mutex::lock(&self.inspection.last_change);
        if fingerprint != Ok(*last) {
            (*last, *since) = (fingerprint.unwrap_or(0), now);
        }
        seconds_between(*since, now)
    }

    fn named_collective(&self, found: FoundCollective) -> Pending {
        let FoundCollective { id, group, number, outline, members, is_awaited } = found;
        let describer = self.inspection.describer.get();
        let ranks = (0..members.len()).map(|member| describer?.rank_of(id, member)).collect();
        let workers = |engine: &mut Engine| {
            members.iter().map(|&id| peer_of(engine, id).unwrap_or_default().id).collect()
        };
        let name = describer.and_then(|describer| describer.name(id, Key::ALL));
        let operation = Operation::Collective(diagnosis::Collective {
            group,
            number,
            kind: outline.name().into(),
            root: outline.root().map(|root| root as u32),
            is_synchronizing: outline.is_synchronizing(),
            communicator: name.map(|name| text_of(&name.communicator)),
            bytes: outline.length as u64,
            members: match ranks {
                Some(ranks) => Members::Ranks(diagnosis::runs_of(ranks)),
                None => Members::Workers(self.inspect(workers).unwrap_or_default()),
            },
        });
        Pending { is_awaited, count: 1, operation }
    }

    /// It gives nothing for a worker that has failed.
    pub(super) fn snapshot(&self, stay: Stay) -> Option<Snapshot> {
        let Stay { awaited, mut description, began, is_blocked } = stay;
        let describer = self.inspection.describer.get();
        describer.inspect(|describer| describer.add_locks(&mut description));
        description.requests.sort_unstable();
        let is_awaited = |it: RequestPtr| description.requests.binary_search(&it.as_ptr()).is_ok();
        let (call, caller) = stack::current_call();
        let mut snapshot = Snapshot {
            thread: rustix::thread::gettid().as_raw_nonzero().get() as u32,
            call,
            caller,
            is_waiting: began.is_some(),
            seconds: began
                .map_or_else(|| self.seconds_unchanged(), |it| seconds_between(it, clock::now())),
            waits_for_any: description.has(WaitFlags::WAIT_FOR_ANY),
            is_finalizing: description.has(WaitFlags::WAIT_FOR_END),
            is_blocked,
            ..Snapshot::default()
        };
        let probe = if let Awaited::Probe(selector) = awaited { Some(selector) } else { None };
        let (found, collectives, probed) = (self.inspect(|engine| {
            describe_worker(engine, &mut snapshot);
            let collectives = find_collectives(engine, is_awaited, &mut snapshot);
            let probed = probe.and_then(|it| peer_of(engine, it.source?));
            (find(engine, is_awaited, &mut snapshot.omitted), collectives, probed)
        }))
        .ok()?;
        let probe = probe.map(|selector| Operation::Probe(message(describer, selector, probed)));
        let operations = &mut snapshot.operations;
        operations.extend(probe.map(|operation| Pending { is_awaited: true, count: 1, operation }));
        operations.extend(description.locks.iter().map(lock_of));
        operations.extend(collectives.into_iter().map(|it| self.named_collective(it)));
        operations.extend(found.into_iter().map(|it| it.named(describer)));
        Some(snapshot)
    }
}

/// The result is in whole milliseconds.
fn seconds_between(earlier: u64, later: u64) -> f64 {
    (later.saturating_sub(earlier) / (SECOND / 1000)) as f64 / 1000.0
}

fn describe_worker(engine: &mut Engine, snapshot: &mut Snapshot) {
    let identity = &engine.transports.address().identity;
    snapshot.worker = Peer { id: id_of(&identity.id), name: identity.name() };
    snapshot.is_idle = engine.is_quiescent();
    let losses = engine.list_losses().filter(|(_, cause)| cause.kind() != ErrorKind::Closed);
    let loss = |(id, cause)| Some(Loss { peer: peer_of(engine, id)?, cause: format!("{cause}") });
    snapshot.losses = losses.filter_map(loss).take(MOST_LISTED).collect();
}

fn find_collectives(
    engine: &Engine,
    is_awaited: impl Fn(RequestPtr) -> bool,
    snapshot: &mut Snapshot,
) -> Vec<FoundCollective> {
    let mut found = Vec::new();
    for listed in engine.list_groups().filter(|listed| listed.started > 0) {
        let (id, group) = (listed.id, id_of(&listed.context));
        let first = listed.started + 1 - listed.pending.len() as u64;
        for (number, (outline, request)) in (first..).zip(listed.pending) {
            let is_awaited = is_awaited(request);
            if is_awaited && number == first || found.len() < MOST_LISTED {
                let (group, members) = (group.clone(), listed.members.to_vec());
                found.push(FoundCollective { id, group, number, outline, members, is_awaited });
            } else {
                snapshot.omitted += 1;
            }
        }
        snapshot.collectives_started.insert(group, listed.started);
    }
    found
}
