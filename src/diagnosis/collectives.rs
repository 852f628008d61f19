//! Finds which members have entered each collective that holds a thread up, and which have not.

use super::job::{Job, Node, Set};
use super::labels::{on, verb};
use super::model::{Collective, Operation, State};
use std::collections::BTreeMap;

/// Where the members of a group stand towards its collective of one number.
pub struct Attendance<'a> {
    pub collective: &'a Collective,
    pub members: Set,
    /// These are in a collective of that number, which may differ in its kind or root.
    entered: BTreeMap<(&'a str, Option<u32>), Vec<Node>>,
    pub behind: Vec<Node>,
    past: Vec<Node>,
    /// These have not answered.
    pub silent: Vec<Node>,
    /// The members wait for it in its own call, so one that is elsewhere has not started it.
    is_blocking: bool,
}

/// They are listed by group and number.
pub type Attendances<'a> = BTreeMap<(&'a str, u64), Attendance<'a>>;

impl<'a> Attendance<'a> {
    fn take(job: &Job<'a>, collective: &'a Collective, call: Option<&str>) -> Self {
        let (group, number) = (&collective.group, collective.number);
        let is_elsewhere = |it: &str| it.starts_with("MPI_Wait") || it.starts_with("MPI_Test");
        let mut it = Self {
            collective,
            members: job.set_of(&collective.members),
            entered: BTreeMap::new(),
            behind: Vec::new(),
            past: Vec::new(),
            silent: Vec::new(),
            is_blocking: !call.is_some_and(is_elsewhere),
        };
        for &node in &it.members.nodes {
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
                None if started.max() >= Some(&number) => it.past.push(node),
                None => it.behind.push(node),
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

    /// Says so if the members are not all in the same collective.
    pub fn mismatch(&self, job: &Job) -> Option<String> {
        let Collective { number, communicator, is_synchronizing, .. } = self.collective;
        let part = |(&(kind, root), nodes): (&(&str, Option<u32>), &Vec<Node>)| {
            let root = root.map_or(String::new(), |root| format!(" with root {root}"));
            format!("{} entered {kind}{root}", job.label_all(nodes))
        };
        let mut parts: Vec<_> = self.entered.iter().map(part).collect();
        // Nobody leaves such a collective while another member has yet to enter it, or stays in it.
        if *is_synchronizing && self.is_blocking && !self.past.is_empty() {
            parts.push(format!("{} finished a different one", job.label_all(&self.past)));
        }
        let place = on(communicator);
        (parts.len() > 1)
            .then(|| format!("as collective {number}{place}, {}", parts.join(", but ")))
    }

    /// Says which members the others wait for.
    pub fn absence(&self, job: &Job) -> Option<String> {
        let Collective { kind, communicator, is_synchronizing, .. } = self.collective;
        let mut absent = [&self.behind[..], &self.silent[..]].concat();
        absent.sort_unstable();
        let entered: Vec<_> = self.entered.values().flatten().copied().collect();
        let is_sure = self.silent.is_empty() || *is_synchronizing && self.is_blocking;
        let claim = match is_sure {
            true => verb(&absent, "has not reached", "have not reached"),
            false => verb(&absent, "is not in", "are not in"),
        };
        (!absent.is_empty() && !entered.is_empty()).then(|| {
            let (absent, waiting) = (job.label_all(&absent), job.label_all(&entered));
            let wait = verb(&entered, "waits", "wait");
            format!("{absent} {claim} the {kind}{} in which {waiting} {wait}", on(communicator))
        })
    }
}
