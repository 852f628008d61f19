//! The causes that can be named for a job's waits.

use super::collectives::Attendance;
use super::deadlock::{Graph, holders};
use super::job::{Job, Node};
use super::labels::{self, verb};
use super::model::{Lock, Operation, State};
use super::near_misses;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub text: String,
}

/// Findings of one kind follow each other, and the gravest kinds come first.
pub fn of(job: &Job) -> Vec<Finding> {
    let attendances = Attendance::of_all(job);
    let graph = Graph::new(job, &attendances);
    let blockers = graph.blockers();
    let kinds = [
        ("deadlock", graph.deadlocks(&blockers)),
        ("mismatch", attendances.values().filter_map(|it| it.mismatch(job)).collect()),
        ("near miss", near_misses::find(job, &blockers)),
        ("ended", losses(job)),
        ("collective", attendances.values().filter_map(|it| it.absence(job)).collect()),
        ("lock", locks(job)),
        ("late", late(job, &graph)),
        ("unseen", unseen(job).into_iter().collect()),
    ];
    let each =
        |(kind, texts): (_, Vec<_>)| texts.into_iter().map(move |text| Finding { kind, text });
    let mut findings: Vec<_> = kinds.into_iter().flat_map(each).collect();
    findings.dedup_by(|one, other| one.text == other.text);
    findings
}

/// Names the peers that are gone, once each.
fn losses(job: &Job) -> Vec<String> {
    let snapshots = job.processes.iter().flat_map(|it| &it.snapshots);
    let losses = snapshots.flat_map(|it| &it.losses).filter(|it| job.node_of(&it.peer).is_none());
    let causes: BTreeMap<_, _> = losses.map(|it| (job.label_peer(&it.peer), &it.cause)).collect();
    causes.into_iter().map(|(peer, cause)| format!("{peer} is dead or has left: {cause}")).collect()
}

fn locks(job: &Job) -> Vec<String> {
    let mut awaited = BTreeMap::new();
    for (node, thread) in job.stalled() {
        for operation in thread.awaited() {
            if let Operation::Lock(it) = operation {
                awaited.entry((&it.context, it.target)).or_insert((it, Vec::new())).1.push(node);
            }
        }
    }
    let explain = |(lock, waiters): (&Lock, Vec<Node>)| {
        let holder = match (lock.holder, holders(job, lock)) {
            (Some(rank), _) => format!("rank {rank} holds"),
            (None, nodes) if nodes.is_empty() => "a rank that has not answered holds".into(),
            (None, nodes) => format!("{} {}", job.label_all(&nodes), verb(&nodes, "holds", "hold")),
        };
        let (target, wait) = (labels::rank(lock.target), verb(&waiters, "waits", "wait"));
        let (window, waiters) = (&lock.window, job.label_all(&waiters));
        format!("{holder} the lock of {target} in {window}, for which {waiters} {wait}")
    };
    awaited.into_values().map(explain).collect()
}

/// Names the processes that others wait for and that do not communicate, and any that is stopped.
fn late(job: &Job, graph: &Graph) -> Vec<String> {
    let (mut waiters, mut by_state) = (graph.waiters(), BTreeMap::<_, [Vec<Node>; 2]>::new());
    for (node, process) in job.processes.iter().enumerate() {
        let waiting = waiters.remove(&node);
        let is_halted = matches!(process.state, State::Stopped | State::Traced | State::Dead);
        if is_halted || waiting.is_some() && process.state != State::Answered {
            let [late, others] = by_state.entry(process.state.label()).or_default();
            late.push(node);
            others.extend(waiting.unwrap_or_default());
        }
    }
    let explain = |(state, [late, mut others]): (&str, [Vec<Node>; 2])| {
        others.sort_unstable();
        let (subject, is) = (job.label_all(&late), verb(&late, "is", "are"));
        match others.is_empty() {
            true => format!("{subject} {is} {state}"),
            false => {
                let (waiting, wait) = (job.label_all(&others), verb(&others, "waits", "wait"));
                format!("{waiting} {wait} for {subject}, which {is} {state}")
            }
        }
    };
    by_state.into_iter().map(explain).collect()
}

fn unseen(job: &Job) -> Option<String> {
    let (runs, launch) = (job.unseen_ranks(), job.launch()?);
    let local_ranks = job.processes.iter().filter_map(|it| Some((&it.host, it.launch.as_ref()?)));
    let by_host: BTreeMap<_, _> = local_ranks.map(|(host, it)| (host, it.local_ranks)).collect();
    let why = match by_host.into_values().map(u64::from).sum::<u64>() == u64::from(launch.ranks) {
        true => "dead, finished, or not started yet",
        false => "on other hosts, or else dead or finished",
    };
    (!runs.is_empty()).then(|| format!("{}: {why}", labels::runs(&runs)))
}
