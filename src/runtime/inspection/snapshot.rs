//! Makes a thread's snapshot of its worker. It has envelopes and names, and never a payload.

use super::describer::{Awaited, Describer, KeyFlags, LockDescription};
use super::describer::{WaitFlags, text_of};
use super::launch;
use super::socket_name::id_of;
use super::stay::Stay;
use crate::base::{ErrorKind, Key, PeerId, Selector};
use crate::diagnosis::{self, Launch, Lock, Loss, Members, Message, Operation, Peer, Pending};
use crate::diagnosis::{Process, Snapshot, State};
use crate::protocol::{Outline, Role};
use crate::runtime::engine::Engine;
use crate::runtime::request::RequestPtr;
use crate::runtime::worker::Worker;
use crate::sys::clock::{self, MILLISECOND};
use crate::sys::{host, process, stack};
use std::collections::BTreeMap;

/// A snapshot lists so many operations of each role, besides those that are awaited.
const MOST_LISTED: usize = 1000;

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
    own: usize,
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

fn message(
    describer: Option<&Describer>,
    selector: Selector,
    peer: Option<Peer>,
    is_awaited: bool,
) -> Message {
    let Some(name) = describer.and_then(|it| it.name(selector.key, selector.mask)) else {
        let (tag, is_masked) = (plain_tag(selector), selector.mask.low != u64::MAX);
        return Message { peer, tag, key: Some(selector.key.low), is_masked, ..Message::default() };
    };
    let has = |flag: KeyFlags| name.flags & flag as u64 != 0;
    let rank = |member| describer?.rank_of(selector.key, member);
    let senders = (peer.is_none() && is_awaited && name.ranks > 0)
        .then(|| (0..name.ranks as usize).map(rank).collect::<Option<_>>());
    Message {
        senders: senders.flatten().map(|ranks| Members::Ranks(diagnosis::runs_of(ranks))),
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
            ..message(describer, selector, peer.clone(), is_awaited)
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

/// Describes this process as `tagwire status` would have found it. The proof of the deadlock has shown
/// it to be steady and idle, whatever lock it is reading just now.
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
        snapshots: vec![Snapshot { is_steady: true, is_idle: true, ..snapshot }],
    }
}

impl Worker {
    fn named_collective(&self, found: FoundCollective) -> Pending {
        let FoundCollective { id, group, number, outline, members, own, is_awaited } = found;
        let describer = self.inspection.describer.get();
        let ranks: Option<Vec<_>> =
            (0..members.len()).map(|member| describer?.rank_of(id, member)).collect();
        let rank = |member: usize| Some(ranks.as_ref()?[member]);
        let workers = |engine: &mut Engine| {
            members.iter().map(|&id| peer_of(engine, id).unwrap_or_default().id).collect()
        };
        let name = describer.and_then(|describer| describer.name(id, Key::ALL));
        let operation = Operation::Collective(diagnosis::Collective {
            group,
            number,
            kind: outline.name().into(),
            root: outline.root().map(|root| rank(root).unwrap_or(root as u32)),
            needs_all: outline.needs_all(own),
            needs_root: outline.needs_root(own),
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
        let lock_serial = stay.lock_serial();
        let Stay { awaited, mut description, is_waiting, since, is_blocked } = stay;
        let describer = self.inspection.describer.get();
        describer.inspect(|describer| describer.add_locks(&mut description));
        description.requests.sort_unstable();
        let is_awaited = |it: RequestPtr| description.requests.binary_search(&it.as_ptr()).is_ok();
        let (call, caller) = stack::current_call();
        let mut snapshot = Snapshot {
            thread: rustix::thread::gettid().as_raw_nonzero().get() as u32,
            is_waiting: is_waiting || call.as_deref().is_some_and(diagnosis::calls::is_blocking),
            call,
            caller,
            seconds: (clock::now().saturating_sub(since) / MILLISECOND) as f64 / 1000.0,
            waits_for_any: description.has(WaitFlags::WAIT_FOR_ANY),
            is_finalizing: description.has(WaitFlags::WAIT_FOR_END),
            is_blocked,
            ..Snapshot::default()
        };
        let probe = if let Awaited::Probe(selector) = awaited { Some(selector) } else { None };
        let (found, collectives, probed) = (self.inspect(|engine| {
            describe_worker(engine, &mut snapshot);
            snapshot.fingerprint = format!("{:x}", engine.fingerprint(lock_serial));
            let collectives = find_collectives(engine, is_awaited, &mut snapshot);
            let probed = probe.and_then(|it| peer_of(engine, it.source?));
            (find(engine, is_awaited, &mut snapshot.omitted), collectives, probed)
        }))
        .ok()?;
        let probe =
            probe.map(|selector| Operation::Probe(message(describer, selector, probed, true)));
        let operations = &mut snapshot.operations;
        operations.extend(probe.map(|operation| Pending { is_awaited: true, count: 1, operation }));
        operations.extend(description.locks.iter().map(lock_of));
        operations.extend(collectives.into_iter().map(|it| self.named_collective(it)));
        // The access that a wait for a lock awaits is only its next look at that lock.
        let is_shown = |it: &Found| !(lock_serial != 0 && it.is_awaited && it.role == Role::Access);
        operations.extend(found.into_iter().filter(is_shown).map(|it| it.named(describer)));
        Some(snapshot)
    }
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
        let (id, own, group) = (listed.id, listed.rank, id_of(&listed.context));
        let first = listed.started + 1 - listed.pending.len() as u64;
        for (number, (outline, request)) in (first..).zip(listed.pending) {
            let is_awaited = is_awaited(request);
            if is_awaited && number == first || found.len() < MOST_LISTED {
                let (group, members) = (group.clone(), listed.members.to_vec());
                found.push(FoundCollective {
                    id,
                    group,
                    number,
                    outline,
                    members,
                    own,
                    is_awaited,
                });
            } else {
                snapshot.omitted += 1;
            }
        }
        snapshot.collectives_started.insert(group, listed.started);
    }
    found
}
