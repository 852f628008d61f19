//! What is known of one process. These types are also the JSON of `tagwire status`.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Process {
    pub host: String,
    pub pid: u32,
    pub user: u32,
    pub program: String,
    pub launch: Option<Launch>,
    /// The ids of its workers, by which other processes name it.
    pub workers: Vec<String>,
    pub state: State,
    /// There is one for each thread that has answered.
    pub snapshots: Vec<Snapshot>,
}

/// What a launcher has told a process of its place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub job: String,
    /// The launcher gives the job no name, so the one above holds on one host alone.
    pub is_name_local: bool,
    pub rank: u32,
    /// How many ranks the job has, and how many of them this host has. Zero is unknown.
    pub ranks: u32,
    pub local_ranks: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Answered,
    /// It runs, and makes no progress call.
    #[default]
    Computing,
    /// It is blocked in the kernel outside Tagwire, such as in `sleep`, a read or a mutex.
    Sleeping,
    Stopped,
    /// A debugger holds it.
    Traced,
    Dead,
    /// Its answer is that of another release.
    Unreadable,
}

/// One thread's view of one worker.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub worker: Peer,
    pub thread: u32,
    /// The function of MPI, UCX or Tagwire that the thread is in, and the place that called it.
    pub call: Option<String>,
    pub caller: Option<String>,
    /// Otherwise the thread polls.
    pub is_waiting: bool,
    /// For how long it has waited. If it polls, for how long no message has started or arrived.
    pub seconds: f64,
    /// The wait ends with any one of its operations, and not with the last.
    pub waits_for_any: bool,
    /// The wait ends once all ranks are in such a wait, as `MPI_Finalize` does.
    pub is_finalizing: bool,
    /// Only a peer can end the wait: there is no time limit, and no other thread that could.
    pub is_blocked: bool,
    /// No data is on its way to or from the worker, as far as it can tell.
    pub is_idle: bool,
    /// It changes whenever the worker moves a message or a collective.
    pub fingerprint: String,
    /// The thread had the same fingerprint when it was asked a moment before.
    pub is_steady: bool,
    pub operations: Vec<Pending>,
    /// How many more operations there are.
    pub omitted: u64,
    /// How many collectives the worker has started on each of its groups.
    pub collectives_started: BTreeMap<String, u64>,
    pub losses: Vec<Loss>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub id: String,
    pub name: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Loss {
    pub peer: Peer,
    pub cause: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub is_awaited: bool,
    /// How many alike follow each other.
    pub count: u64,
    pub operation: Operation,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Receive(Message),
    Probe(Message),
    Send(Message),
    Unexpected(Message),
    Collective(Collective),
    /// The process waits for it, or else holds it.
    Lock(Lock),
    /// It is of another sort, which the text names.
    Other(String),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// A receive or a probe has none if it accepts any sender, and no tag if it accepts any tag.
    pub peer: Option<Peer>,
    pub tag: Option<String>,
    /// These are the ranks that could send to an awaited receive that has no peer, if that is known.
    pub senders: Option<Members>,
    /// Where nobody has named the key, this is its low word, of which a mask may ignore some bits.
    pub key: Option<u64>,
    pub is_masked: bool,
    pub communicator: Option<String>,
    /// This tells communicators of one name apart.
    pub context: String,
    /// The length of a message, or of a receive's buffer.
    pub bytes: u64,
    /// Its data is on its way, so it does not wait for the peer's program.
    pub is_moving: bool,
    /// Its tag is the MPI's own.
    pub is_internal: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Collective {
    pub group: String,
    /// The group's first collective has the number one.
    pub number: u64,
    pub kind: String,
    /// It is a rank of the job where `members` has ranks, and otherwise an index into those.
    pub root: Option<u32>,
    /// This member cannot finish it before all have started it, or before the root has.
    pub needs_all: bool,
    pub needs_root: bool,
    /// No member can finish it before all have started it.
    pub is_synchronizing: bool,
    pub communicator: Option<String>,
    pub bytes: u64,
    pub members: Members,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Members {
    /// The first and the last of each run of the job's ranks.
    Ranks(Vec<[u32; 2]>),
    Workers(Vec<String>),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    pub window: String,
    /// This tells windows of one name apart.
    pub context: String,
    /// These are ranks of the job. A waiter knows the holder of an exclusive lock.
    pub target: Option<u32>,
    pub holder: Option<u32>,
    pub is_exclusive: bool,
}

impl Process {
    pub fn rank(&self) -> Option<u32> {
        self.launch.as_ref().map(|launch| launch.rank)
    }

    /// Adds a thread's answer. A wait may make progress calls, so its answer replaces theirs.
    pub fn add(&mut self, snapshot: Snapshot) {
        self.state = State::Answered;
        let is_same = |it: &Snapshot| it.thread == snapshot.thread && it.worker == snapshot.worker;
        match self.snapshots.iter_mut().find(|it| is_same(it)) {
            Some(earlier) if snapshot.is_waiting => *earlier = snapshot,
            Some(_) => {}
            None => self.snapshots.push(snapshot),
        }
    }

    /// Gives a snapshot for each thread. One that waits on a worker may poll the others meanwhile.
    pub fn threads(&self) -> Vec<&Snapshot> {
        let mut threads: Vec<_> = self.snapshots.iter().collect();
        threads.sort_by_key(|it| {
            (it.thread, !it.is_waiting, it.awaited().next().is_none(), it.operations.is_empty())
        });
        threads.dedup_by_key(|it| it.thread);
        threads
    }

    /// Gives the operations of all its workers, as one thread of each has seen them.
    pub fn operations(&self) -> impl Iterator<Item = &Pending> {
        let mut workers: Vec<_> = self.snapshots.iter().collect();
        workers.sort_by_key(|it| (&it.worker.id, !it.is_waiting));
        workers.dedup_by_key(|it| &it.worker.id);
        workers.into_iter().flat_map(|it| &it.operations)
    }
}

impl Snapshot {
    /// A shorter wait is the normal course of a job, and needs no explanation.
    pub fn is_long(&self) -> bool {
        self.seconds >= 1.0
    }

    pub fn is_stalled(&self) -> bool {
        self.is_long() && self.is_steady
    }

    pub fn position(&self) -> (&str, u32, &str) {
        (&self.worker.id, self.thread, &self.fingerprint)
    }

    pub fn awaited(&self) -> impl Iterator<Item = &Operation> {
        self.operations.iter().filter(|it| it.is_awaited).map(|it| &it.operation)
    }

    pub fn awaits_lock(&self) -> bool {
        self.awaited().any(|it| matches!(it, Operation::Lock(_)))
    }

    /// Whether it is known what the thread waits for.
    pub fn is_wait_known(&self) -> bool {
        self.is_finalizing || self.awaited().next().is_some()
    }

    /// Gives what holds the thread up. Where that is not known, any of the worker's operations may.
    pub fn suspects(&self) -> impl Iterator<Item = &Operation> {
        let is_known = self.is_wait_known();
        let is_suspect = move |it: &&Pending| match it.operation {
            Operation::Unexpected(_) | Operation::Lock(_) => it.is_awaited,
            _ => it.is_awaited || !is_known,
        };
        self.operations.iter().filter(is_suspect).map(|it| &it.operation)
    }
}
