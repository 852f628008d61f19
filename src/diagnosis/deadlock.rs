//! The graph of who waits for whom, and its cycles.
//!
//! Every process whose threads all wait is first taken to be stuck. Then each one is let go whose wait
//! some process that is not stuck could end, until none is. Those that remain wait for each other.

use super::collectives::Attendances;
use super::job::{Job, Node, Set};
use super::labels::list;
use super::model::{Lock, Members, Operation, Snapshot};
use std::collections::BTreeMap;

/// Whom one operation waits for, as an index into the graph's sets.
#[derive(Clone, Copy)]
enum Need {
    /// Each of them must act.
    All(usize),
    /// Any of them could end it.
    Any(usize),
    /// It moves by itself, or nothing is known of it.
    Nobody,
}

/// The alternatives of one operation. It is stuck if one of them is.
type Needs = [Need; 2];

struct Wait {
    operations: Vec<Needs>,
    is_for_any: bool,
}

pub struct Graph<'a> {
    job: &'a Job<'a>,
    sets: Vec<Set>,
    /// A process that may yet act by itself has none.
    waits: Vec<Vec<Wait>>,
}

const EVERYONE: usize = 0;
const NOT_FINALIZING: usize = 1;

/// Gives the holders of a lock that is awaited, as far as they are known.
pub fn holders(job: &Job, wanted: &Lock) -> Vec<Node> {
    if let Some(holder) = wanted.holder {
        return job.node_of_rank(holder).into_iter().collect();
    }
    let holds = |node: &Node| {
        job.processes[*node].operations().any(|it| match &it.operation {
            Operation::Lock(held) if !it.is_awaited => {
                (&held.context, held.target) == (&wanted.context, wanted.target)
            }
            _ => false,
        })
    };
    (0..job.processes.len()).filter(holds).collect()
}

/// Shares one set among the many operations that have it.
struct Builder<'a, 'b> {
    graph: Graph<'a>,
    attendances: &'b Attendances<'a>,
    collectives: BTreeMap<(&'a str, u64, bool, bool), Needs>,
    members: BTreeMap<&'a Members, usize>,
    locks: BTreeMap<(&'a str, Option<u32>), Need>,
}

impl<'a> Builder<'a, '_> {
    fn add(&mut self, set: Set) -> usize {
        self.graph.sets.push(set);
        self.graph.sets.len() - 1
    }

    fn add_members(&mut self, members: &'a Members) -> usize {
        let known = self.members.get(members).copied();
        let set = known.unwrap_or_else(|| self.add(self.graph.job.set_of(members)));
        self.members.insert(members, set);
        set
    }

    fn needs(&mut self, operation: &'a Operation) -> Needs {
        let job = self.graph.job;
        let need = match operation {
            Operation::Receive(it) | Operation::Probe(it) | Operation::Send(it) => match &it.peer {
                _ if it.is_moving => Need::Nobody,
                Some(peer) => Need::All(self.add(job.node_of(peer).into())),
                None => Need::Any(it.senders.as_ref().map_or(EVERYONE, |it| self.add_members(it))),
            },
            Operation::Collective(it) => {
                let Some(attendance) = self.attendances.get(&(it.group.as_str(), it.number)) else {
                    return [Need::Nobody; 2];
                };
                let key = (it.group.as_str(), it.number, it.needs_all, it.needs_root);
                if !self.collectives.contains_key(&key) {
                    let needed = self.add(Set { nodes: attendance.needed_by(job, it), unseen: 0 });
                    let members = self.add_members(&it.members);
                    self.collectives.insert(key, [Need::All(needed), Need::Any(members)]);
                }
                return self.collectives[&key];
            }
            Operation::Lock(it) => {
                let key = (it.context.as_str(), it.target);
                if !self.locks.contains_key(&key) {
                    let holders = self.add(Set { nodes: holders(job, it), unseen: 0 });
                    self.locks.insert(key, Need::All(holders));
                }
                self.locks[&key]
            }
            Operation::Unexpected(_) | Operation::Other(_) => Need::Nobody,
        };
        [need, Need::Nobody]
    }

    fn wait(&mut self, thread: &'a Snapshot) -> Wait {
        let mut operations: Vec<_> = thread.suspects().map(|it| self.needs(it)).collect();
        if thread.is_finalizing {
            operations.push([Need::All(NOT_FINALIZING), Need::Nobody]);
        } else if operations.is_empty() && thread.is_blocked {
            operations.push([Need::Any(EVERYONE), Need::Nobody]);
        }
        // Where it is not known what the thread waits for, the end of any operation may be enough.
        Wait { operations, is_for_any: thread.waits_for_any || !thread.is_wait_known() }
    }
}

/// Which processes are stuck, and for each set its first two that are and whether all are.
struct Round {
    is_stuck: Vec<bool>,
    sets: Vec<([Option<Node>; 2], bool)>,
}

impl Round {
    /// Gives a stuck process that keeps an operation of `own` from ending.
    fn blocker(&self, own: Node, need: Need) -> Option<Node> {
        match need {
            Need::All(set) => self.sets[set].0[0],
            Need::Any(set) if self.sets[set].1 => {
                self.sets[set].0.into_iter().flatten().find(|&it| it != own).or(Some(own))
            }
            _ => None,
        }
    }

    fn blocker_of_process(&self, own: Node, waits: &[Wait]) -> Option<Node> {
        let of_wait = |wait: &Wait| {
            let of = |needs: &Needs| needs.iter().find_map(|&need| self.blocker(own, need));
            let mut blockers = wait.operations.iter().map(of);
            match wait.is_for_any {
                true => blockers.reduce(|first, next| next.and(first))?,
                false => blockers.find_map(|it| it),
            }
        };
        waits.iter().map(of_wait).reduce(|first, next| next.and(first))?
    }
}

impl<'a> Graph<'a> {
    pub fn new(job: &'a Job<'a>, attendances: &Attendances<'a>) -> Self {
        let (everyone, processes) = (job.everyone(), &job.processes);
        let is_working =
            |node: &&Node| !processes[**node].snapshots.iter().any(|it| it.is_finalizing);
        let nodes = everyone.nodes.iter().filter(is_working).copied().collect();
        let sets = vec![everyone, Set { nodes, unseen: 0 }];
        let graph = Self { job, sets, waits: Vec::new() };
        let (collectives, members, locks) = Default::default();
        let mut builder = Builder { graph, attendances, collectives, members, locks };
        for process in processes {
            let threads = process.threads();
            let is_waiting =
                threads.iter().all(|it| it.is_waiting && it.is_stalled() && it.is_idle);
            let waits = threads.iter().filter(|_| is_waiting).map(|it| builder.wait(it)).collect();
            builder.graph.waits.push(waits);
        }
        builder.graph
    }

    /// Gives, for each process that some others cannot go on without, those others.
    pub fn waiters(&self) -> BTreeMap<Node, Vec<Node>> {
        let mut by_set: BTreeMap<usize, Vec<Node>> = BTreeMap::new();
        for (node, waits) in self.waits.iter().enumerate() {
            for need in waits.iter().flat_map(|wait| &wait.operations).flatten() {
                if let Need::All(set) = need {
                    by_set.entry(*set).or_default().push(node);
                }
            }
        }
        let mut waiters: BTreeMap<Node, Vec<Node>> = BTreeMap::new();
        for (set, nodes) in by_set {
            for &awaited in self.sets[set].nodes.iter().filter(|&&it| self.waits[it].is_empty()) {
                waiters.entry(awaited).or_default().extend(&nodes);
            }
        }
        waiters
    }

    /// Gives each process that is stuck for good the one that it waits for.
    pub fn blockers(&self) -> Vec<Option<Node>> {
        let mut round = Round { is_stuck: vec![true; self.waits.len()], sets: Vec::new() };
        loop {
            let judge = |set: &Set| {
                let mut stuck = set.nodes.iter().copied().filter(|&node| round.is_stuck[node]);
                let are_all = set.unseen == 0 && stuck.clone().count() == set.nodes.len();
                ([stuck.next(), stuck.next()], are_all)
            };
            round.sets = self.sets.iter().map(judge).collect();
            let blockers: Vec<_> = (self.waits.iter().enumerate())
                .map(|(node, waits)| round.blocker_of_process(node, waits))
                .collect();
            let is_stuck: Vec<_> = blockers.iter().map(Option::is_some).collect();
            if is_stuck == std::mem::replace(&mut round.is_stuck, is_stuck.clone()) {
                return blockers;
            }
        }
    }

    /// Gives a sentence for each cycle.
    pub fn deadlocks(&self, blockers: &[Option<Node>]) -> Vec<String> {
        let (mut walks, mut found) = (vec![None; blockers.len()], Vec::new());
        for start in 0..blockers.len() {
            let (mut path, mut next) = (Vec::new(), Some(start));
            while let Some(node) = next.filter(|&node| walks[node].is_none()) {
                walks[node] = Some(start);
                path.push(node);
                next = blockers[node];
            }
            let entry = path.iter().position(|&node| Some(node) == next);
            found.extend(entry.map(|entry| self.describe(&path[entry..])));
        }
        found
    }

    fn describe(&self, cycle: &[Node]) -> String {
        let threads = |node: Node| self.job.processes[node].threads();
        let step = |&node: &Node| match threads(node).first().and_then(|it| it.call.as_ref()) {
            Some(call) => format!("{} in {call}", self.job.label(node)),
            None => self.job.label(node),
        };
        let (first, others) = (self.job.label(cycle[0]), cycle[1..].iter().map(step));
        let mut text = match cycle.len() {
            1 => format!("{} waits for itself", step(&cycle[0])),
            2 => format!(
                "{} waits for {}, which waits for {first}",
                step(&cycle[0]),
                step(&cycle[1])
            ),
            length => {
                let steps = list(&others.collect::<Vec<_>>(), " -> ");
                format!("{length} wait in a cycle: {} -> {steps} -> {first}", step(&cycle[0]))
            }
        };
        if !cycle.iter().flat_map(|&node| threads(node)).all(|it| it.is_blocked) {
            text += ", unless another thread, a time limit or another library ends a wait";
        }
        text
    }
}
