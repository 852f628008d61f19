//! Finds which members have entered each collective that holds a thread up, and which have not.

use super::calls;
use super::job::{Job, Node};
use super::labels::{on, verb};
use super::model::{Collective, Members, Operation, Snapshot, State};
use std::collections::BTreeMap;

/// Where the members of a group stand towards its collective of one number.
pub struct Attendance<'a> {
    collective: &'a Collective,
    /// These are in a collective of that number, which may differ in its kind or root.
    entered: BTreeMap<(&'a str, Option<u32>), Vec<Node>>,
    behind: Vec<Node>,
    past: Vec<Node>,
    /// Nothing is known of where these were when the others answered.
    silent: Vec<Node>,
    /// The members wait for it in its own call, so one that is elsewhere has not started it.
    is_blocking: bool,
}

/// They are listed by group and number.
pub type Attendances<'a> = BTreeMap<(&'a str, u64), Attendance<'a>>;

impl<'a> Attendance<'a> {
    fn take(job: &Job<'a>, collective: &'a Collective, call: Option<&str>) -> Self {
        let (group, number) = (&collective.group, collective.number);
        let mut it = Self {
            collective,
            entered: BTreeMap::new(),
            behind: Vec::new(),
            past: Vec::new(),
            silent: Vec::new(),
            is_blocking: !call.is_some_and(calls::is_on_requests),
        };
        for node in job.set_of(&collective.members).nodes {
            let process = job.processes[node];
            let own = process.operations().find_map(|it| match &it.operation {
                Operation::Collective(own) if (&own.group, own.number) == (group, number) => {
                    Some(own)
                }
                _ => None,
            });
            let started =
                process.snapshots.iter().filter_map(|it| it.collectives_started.get(group));
            match own {
                Some(own) => it.entered.entry((&own.kind, own.root)).or_default().push(node),
                None if process.state != State::Answered => it.silent.push(node),
                None if started.max() < Some(&number) => it.behind.push(node),
                None if process.snapshots.iter().all(|it| it.is_steady) => it.past.push(node),
                // It may have come and gone since the others answered.
                None => it.silent.push(node),
            }
        }
        it
    }

    pub fn of_all(job: &Job<'a>) -> Attendances<'a> {
        let mut all = Attendances::new();
        for (_, thread) in job.stalled() {
            for operation in thread.suspects() {
                if let Operation::Collective(it) = operation {
                    all.entry((&it.group, it.number))
                        .or_insert_with(|| Self::take(job, it, thread.call.as_deref()));
                }
            }
        }
        all
    }

    /// Gives the members that have not entered it, and without which this one cannot finish it.
    pub fn needed_by(&self, job: &Job, own: &Collective) -> Vec<Node> {
        let root = own.root.and_then(|root| match &own.members {
            Members::Ranks(_) => job.node_of_rank(root),
            Members::Workers(ids) => job.node_of_worker(ids.get(root as usize)?),
        });
        let is_needed = |node: &Node| own.needs_all || own.needs_root && Some(*node) == root;
        self.behind.iter().chain(&self.silent).copied().filter(is_needed).collect()
    }

    /// Gives the call in which a member has started it, or else its kind.
    fn name(&self, job: &Job, kind: &str, node: Node) -> String {
        let is_in_it = |thread: &&Snapshot| {
            thread.suspects().any(
                |it| matches!(it, Operation::Collective(it) if it.group == self.collective.group),
            )
        };
        let call =
            job.processes[node].snapshots.iter().find(is_in_it).and_then(|it| it.call.as_ref());
        match call.filter(|call| !calls::is_on_requests(call)) {
            Some(call) => call.clone(),
            None => kind.into(),
        }
    }

    /// Says so if the members are not all in the same collective.
    pub fn mismatch(&self, job: &Job) -> Option<String> {
        let Collective { number, communicator, is_synchronizing, .. } = self.collective;
        let part = |(&(kind, root), nodes): (&(&str, Option<u32>), &Vec<Node>)| {
            let root = root.map_or(String::new(), |root| format!(" with root {root}"));
            format!("{} entered {}{root}", job.label_all(nodes), self.name(job, kind, nodes[0]))
        };
        let mut parts: Vec<_> = self.entered.iter().map(part).collect();
        // Nobody leaves such a collective while another member has yet to enter it, or stays in it.
        if *is_synchronizing && self.is_blocking && !self.past.is_empty() {
            parts.push(format!("{} finished a different one", job.label_all(&self.past)));
        }
        let (first, others) = parts.split_first().filter(|it| !it.1.is_empty())?;
        let (place, others) = (on(communicator), others.join(", and "));
        Some(format!("as collective {number}{place}, {first}, but {others}"))
    }

    /// Says which members the others wait for, unless those are in different collectives.
    pub fn absence(&self, job: &Job) -> Option<String> {
        let mut absent = self.needed_by(job, self.collective);
        let is_sure = self.silent.is_empty() || self.is_blocking && !absent.is_empty();
        if absent.is_empty() {
            absent = [&self.behind[..], &self.silent[..]].concat();
        }
        absent.sort_unstable();
        let ((kind, _), entered) = self.entered.first_key_value()?;
        let claim = match is_sure {
            true => verb(&absent, "has not reached", "have not reached"),
            false => verb(&absent, "is not in", "are not in"),
        };
        (!absent.is_empty() && self.entered.len() == 1).then(|| {
            let (absent, waiting) = (job.label_all(&absent), job.label_all(entered));
            let (name, wait) = (self.name(job, kind, entered[0]), verb(entered, "waits", "wait"));
            let place = on(&self.collective.communicator);
            format!("{absent} {claim} the {name}{place} in which {waiting} {wait}")
        })
    }
}
